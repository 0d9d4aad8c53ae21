"""The pixels on which a table model is fitted: its own ranges, or those about its lines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from linenest.absorbers.infer.window import first_cut
from linenest.absorbers.options import MAX_WINDOW_KMS, AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import with_resolutions, within
from linenest.absorbers.prepare.continuum import LEVEL_PRIOR, Continuum, looks_normalised
from linenest.absorbers.prepare.damped import DampedLine
from linenest.absorbers.prepare.direct import absorbed_range_kms
from linenest.absorbers.prepare.normalised import binned
from linenest.absorbers.prepare.region import Region, Setting, cut_region
from linenest.absorbers.prepare.system import MARGIN_KMS, MAX_PIXELS, cut_system
from linenest.absorbers.prepare.transitions import LYMAN_ALPHA_AA, MIN_PIXELS, forest_edge_aa
from linenest.absorbers.table.components import (
    LEVEL,
    Component,
    Range,
    TableModel,
    applies,
    mean_z,
    systems_of,
)
from linenest.arrays import Floats
from linenest.atomic import lyman
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest.io.spectrum import Spectrum

_SLACK_KMS = 50.0  # of a window, beyond the components as they are given
_GAP_KMS = 500.0
_LEAST_CLEAR = 60  # pixels
_DRAWN_ERROR = 0.01  # of a continuum that the user gives, where the pixels say no more
_DAMPED_LOGN = 19.5


def sources_of(rows: Sequence[Component], z: float) -> Floats:
    """Return each row's log N, velocity about `z` and b."""
    return np.array([[r.logn, C_KMS * math.log((1.0 + r.z) / (1.0 + z)), r.b] for r in rows])


def window_about(sources: Floats) -> Pair:
    """Return the velocities that hold the cores of some components."""
    reach_kms = 3.0 * sources[:, 2] + _SLACK_KMS
    return float(np.min(sources[:, 1] - reach_kms)), float(np.max(sources[:, 1] + reach_kms))


def cut_about_lines(
    arms: Sequence[Spectrum], model: TableModel, line_list: LineList, options: AbsorberOptions
) -> list[Region]:
    """Cut out each system as a fit with no model would. A blend may have no usable line."""
    regions: list[Region] = []
    refusals = []
    for own in systems_of(model.rows):
        rows = [model.rows[k] for k in own]
        z, ions = mean_z(rows), list(dict.fromkeys(row.ion for row in rows))
        low, high = window_about(sources_of(rows, z))
        if options.window and not regions:
            low, high = min(low, options.window[0]), max(high, options.window[1])
        narrowed = options.model_copy(update={"window": (low, high)})
        if regions:  # the lines that the user names are the main system's
            narrowed = narrowed.model_copy(update={"lines": (), "skip_lines": ()})
        try:
            plan, system = first_cut(arms, ions, z, line_list, narrowed)
        except InputError as error:
            refusals.append(error)
            continue
        reach_kms = max(
            np.abs(absorbed_range_kms(row.lines(line_list)[0], sources_of([row], z), 0.0)).max()
            for row in rows
        )
        if not plan.wings_kms and reach_kms > max(-low, high) + MARGIN_KMS:
            plan = replace(plan, wings_kms=min(reach_kms, MAX_WINDOW_KMS))
            system = cut_system(arms, plan, line_list, narrowed)
        regions += system.regions
    if not regions:
        raise refusals[0]
    return regions


def once_each(regions: Sequence[Region]) -> list[Region | None]:
    """Take from each region the pixels that an earlier one has, since they would count twice."""
    taken: dict[int, list[Pair]] = {}
    kept: list[Region | None] = []
    for region in regions:
        pixels = region.pixels
        spans = taken.setdefault(int(pixels["arm"][0]), [])
        is_new = ~within(pixels["wave"], spans)
        spans.append((pixels["wave"][0], pixels["wave"][-1]))
        kept.append(region.keeping(is_new) if np.count_nonzero(is_new) >= MIN_PIXELS else None)
    return kept


def cut_ranges(
    arms: Sequence[Spectrum], model: TableModel, line_list: LineList, options: AbsorberOptions
) -> tuple[list[Region], TableModel]:
    """Return the regions, and the model with one range for each, in the same order."""
    pairs = [
        (number, each, index)
        for number, each in enumerate(model.ranges, 1)
        for index in _arms_of(each, arms, model.ranges)
    ]
    spans = [np.searchsorted(arms[k].wave_aa, [r.wave_min, r.wave_max]) for _, r, k in pairs]
    if (n_pixels := sum(last - first for first, last in spans)) > MAX_PIXELS:
        raise InputError(
            f"{model.ranges[-1].place}: the regions hold {n_pixels} pixels, and the limit is "
            f"{MAX_PIXELS}. Fit the model in parts."
        )
    setting, ready, cut = _setting(arms, model, line_list, options), {}, []
    for (number, each, index), (first, last) in zip(pairs, spans, strict=True):
        if (key := (index, str(each.fwhm))) not in ready:
            ready[key] = _resolved(arms, index, each, options)
        if last - first < MIN_PIXELS or not np.isfinite(arms[index].error[first:last]).any():
            continue
        has_level = any(row.ion == LEVEL and applies(row, number, each) for row in model.rows)
        if region := _cut(ready[key], (int(first), int(last)), each, setting, options, has_level):
            region.pixels["arm"] = index
            own = replace(range_of(region, arms), has_continuum=each.has_continuum)
            own = replace(own, wave_min=each.wave_min, wave_max=each.wave_max)
            cut.append((number, own, region))
    kept = once_each([region for *_, region in cut])
    cut = [(n, each, region) for (n, each, _), region in zip(cut, kept, strict=True) if region]
    if not cut:
        raise InputError(
            f"{model.ranges[0].place}: no region of the model holds good pixels of "
            f"{', '.join(arm.name for arm in arms[:4])}. Check the spectra and their unit."
        )
    numbers, ranges, regions = zip(*cut, strict=True)
    return list(regions), _renumbered(model, numbers, ranges)


def range_of(region: Region, arms: Sequence[Spectrum]) -> Range:
    """Return the range that would cut a region again."""
    pixels, arm = region.pixels, int(region.pixels["arm"][0])
    fwhm_kms = (
        region.resolution.node_fwhm_kms[0] if region.resolution.origin == "given" else math.nan
    )
    ends_aa = pixels["wave_low"][0], pixels["wave_high"][-1]
    return Range(file_name(arms[arm]), *ends_aa, fwhm_kms, arm=arm)


def file_name(arm: Spectrum) -> str:
    """Return the file of an arm, or nothing if it came from memory."""
    name = arm.name.rpartition("[")[0] if arm.name.endswith("]") else arm.name
    return str(Path(name).absolute()) if Path(name).is_file() else ""


def _arms_of(each: Range, arms: Sequence[Spectrum], ranges: Sequence[Range]) -> list[int]:
    """Return the arms that a range means. Given spectra replace named ones by name or in order."""
    covering = [
        index
        for index, arm in enumerate(arms)
        if arm.wave_aa[0] < each.wave_max and each.wave_min < arm.wave_aa[-1]
    ]
    files = [file_name(arm) or arm.name + str(index) for index, arm in enumerate(arms)]
    given, named = list(dict.fromkeys(files)), list(dict.fromkeys(r.spectrum for r in ranges))
    in_order = given[named.index(each.spectrum)] if len(given) == len(named) else ""
    for own in (
        [k for k in covering if Path(files[k]) == Path(each.spectrum)],
        [k for k in covering if Path(files[k]).name == Path(each.spectrum).name],
        [k for k in covering if files[k] == in_order],
    ):
        if own:
            return own
    is_named = any(Path(file).name == Path(each.spectrum).name for file in given)
    return [] if is_named else covering


def _resolved(
    arms: Sequence[Spectrum], index: int, each: Range, options: AbsorberOptions
) -> Spectrum:
    """Return an arm with the user's resolution, or else the model's, or else the file's."""
    if options.fwhm or options.resolving_power or options.lsf:
        return with_resolutions(arms, options)[index]
    arm = arms[index]
    if not math.isnan(each.fwhm):
        arm = replace(arm, resolution=Resolution.constant(each.fwhm))
    return with_resolutions([arm], options)[0]


def _setting(
    arms: Sequence[Spectrum], model: TableModel, line_list: LineList, options: AbsorberOptions
) -> Setting:
    systems = [[model.rows[k] for k in own] for own in systems_of(model.rows)]
    windows_aa, z = [], mean_z(systems[0])
    for rows in systems:
        ratios = np.exp(np.array(window_about(sources_of(rows, 0.0))) / C_KMS)
        lines = {line for row in rows for line in row.lines(line_list)}
        windows_aa += [tuple(line.wavelength_aa * ratios) for line in lines]
    setting = Setting(windows_aa, forest_edge_aa(arms, z, options))
    hydrogen = [row for row in systems[0] if row.ion == "HI"]
    if not hydrogen:
        return setting
    centre_aa, edge_aa = np.array([LYMAN_ALPHA_AA, lyman.EDGE_AA]) * (1.0 + mean_z(hydrogen))
    for each in model.ranges:
        if each.wave_min < edge_aa < each.wave_max:
            setting = replace(setting, limit_aa=edge_aa)
        is_damped = max(row.logn for row in hydrogen) > _DAMPED_LOGN
        if is_damped and each.wave_min < centre_aa < each.wave_max and not each.has_continuum:
            wings_kms = 0.5 * C_KMS * math.log(each.wave_max / each.wave_min)
            beyond_kms = C_KMS * math.log(max(setting.forest_edge_aa / centre_aa, 1.0))
            emission_kms = beyond_kms if beyond_kms > 600.0 else math.inf
            setting = replace(setting, damped=DampedLine(centre_aa, 300.0, wings_kms, emission_kms))
    return setting


def _cut(
    arm: Spectrum,
    span: tuple[int, int],
    each: Range,
    setting: Setting,
    options: AbsorberOptions,
    has_level: bool,
) -> Region | None:
    """Cut a region, about the file's own continuum if the model takes that as given.

    That continuum's level is then as uncertain as it is at odds with the pixels beside it. With
    no clear pixels, neither it nor the errors can be checked, and both are believed.
    """
    is_given = (each.has_continuum or has_level) and not options.levels
    if is_given and arm.continuum is None:
        is_given = looks_normalised(float(np.percentile(binned(arm, 0, len(arm.flux))[0], 75)))
        arm = replace(arm, continuum=np.ones(len(arm.flux))) if is_given else arm
    arm = _unbroken(arm, span)
    beside_aa = arm.wave_aa[np.isfinite(arm.error)]
    beside_aa = beside_aa[:: 1 + len(beside_aa) // 5000]
    is_checked = np.count_nonzero(~within(beside_aa, setting.windows_aa)) > _LEAST_CLEAR
    if options.error_scale == "auto" and not is_checked:
        options = options.model_copy(update={"error_scale": 1.0})
    region = cut_region(arm, span, setting, options)
    if not (region and is_given):
        return region
    pixels, found = region.pixels, region.continuum
    for name in ("flux", "error"):
        pixels[name] *= found.unit
    pixels["continuum"] /= found.unit
    variance = float(np.mean(np.sum(found.modes**2, axis=0)))
    excess = float(np.mean((found.unit * found.level - 1.0) ** 2)) - variance
    doubt = is_checked * math.sqrt(max(excess, 0.0) + min(variance, _DRAWN_ERROR**2))
    continuum = Continuum.fixed(len(pixels))
    if doubt and not has_level:
        continuum = replace(continuum, modes=np.full((1, len(pixels)), min(doubt, LEVEL_PRIOR)))
    return replace(region, continuum=continuum)


def _unbroken(arm: Spectrum, span: tuple[int, int]) -> Spectrum:
    """Blank what lies across a wide gap. Beside one, a cut-out region would pass for emission."""
    (good,) = np.nonzero(np.isfinite(arm.error))
    after = good[1:][C_KMS * np.diff(np.log(arm.wave_aa[good])) > _GAP_KMS]
    start = good[np.searchsorted(good, span[0])]
    first, last = (
        after[after <= start].max(initial=0),
        after[after >= span[1]].min(initial=good[-1] + 1),
    )
    error = np.full(len(arm.error), np.nan)
    error[first:last] = arm.error[first:last]
    return replace(arm, error=error)


def _renumbered(model: TableModel, numbers: Sequence[int], ranges: Sequence[Range]) -> TableModel:
    """Return the model with the ranges that hold pixels, which were these `numbers`."""
    rows, notes = [], list(model.notes)
    if lost := [each for n, each in enumerate(model.ranges, 1) if n not in numbers]:
        spans = ", ".join(f"{each.wave_min:.1f} to {each.wave_max:.1f}" for each in lost[:3])
        notes.append(
            f"{len(lost)} of the model's regions hold no good pixels of their own, and are left "
            f"out with the rows that name them: {spans}{', ...' * (len(lost) > 3)} A."
        )
    for row in model.rows:
        if numbers.count(row.region) > 1:
            raise row.refusal(f"region {row.region} lies in several spectra. Name one for it.")
        if not row.region or row.region in numbers:
            rows.append(replace(row, region=row.region and 1 + numbers.index(row.region)))
    return TableModel(tuple(rows), tuple(ranges), tuple(notes))
