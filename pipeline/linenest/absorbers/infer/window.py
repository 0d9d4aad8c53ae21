"""Settling what to fit: the window, the pixels, the lines and the neighbours.

The initial fit shows what the first cut missed, and the cut is made again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from linenest.absorbers.infer.alignment import alignments
from linenest.absorbers.infer.companions import find_companions
from linenest.absorbers.infer.initial_fit import LN_DECISIVE, SEEN_SNR, InitialFit, InitialFitter
from linenest.absorbers.infer.zero_level import with_zero_level
from linenest.absorbers.model.apparent import apparent_columns
from linenest.absorbers.model.population import GAP_KMS
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import good_pixels
from linenest.absorbers.prepare.filters import find_dips, gaussian
from linenest.absorbers.prepare.normalised import binned
from linenest.absorbers.prepare.system import FOREST_DIMMING, Plan, System, aim_kms, cut_system
from linenest.absorbers.prepare.transitions import span_about
from linenest.arrays import Bools, Floats
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum

DEFAULT_WINDOW_KMS = (-300.0, 300.0)
_MAX_REVISIONS = 5
WING_DEPTH = 0.06  # the fitted pixels reach to where damping wings are this faint
_MAX_WINGS_KMS = 20_000.0
_DAMPED_LOGN = 19.0
_BESIDE_LIMIT_AA = (860.0, 905.0), (925.0, 970.0)
_WEAKER = "weaker than a damped line"
_OUTLIER_SIGMAS = 5.0


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    fitter: InitialFitter
    fit: InitialFit
    has_grown: bool
    has_rejects: bool


def first_cut(
    arms: Sequence[Spectrum],
    ions: Sequence[str],
    z: float,
    line_list: LineList,
    options: AbsorberOptions,
    room_kms: Pair = (-math.inf, math.inf),
) -> tuple[Plan, System]:
    """Do what needs none of the fit's kernels, so that bad input is refused at once."""
    plan = Plan(
        tuple(ions), z, options.window or _inside(DEFAULT_WINDOW_KMS, room_kms), room_kms=room_kms
    )
    if "HI" in ions and not options.fit_range:
        centre_aa = line_list.by_ion["HI"][0].wavelength_aa * (1.0 + z)
        plan = replace(plan, wings_kms=max(_trough_kms(a, centre_aa, options) for a in arms))
        if plan.wings_kms and not options.lines:
            weaker = line_list.by_ion["HI"][1:]
            plan = replace(plan, left_out=dict.fromkeys(weaker, _WEAKER))
    return plan, cut_system(arms, plan, line_list, options)


def _inside(window_kms: Pair, room_kms: Pair) -> Pair:
    return max(window_kms[0], room_kms[0]), min(window_kms[1], room_kms[1])


def prepare(
    arms: Sequence[Spectrum],
    plan: Plan,
    system: System,
    line_list: LineList,
    options: AbsorberOptions,
) -> Prepared:
    first_window_kms, core_kms = plan.window_kms, system.window_kms
    may_be_offset = True
    for n_revisions in range(_MAX_REVISIONS + 1):
        fitter, fit = _fit_initially(system, core_kms, options, aligns=may_be_offset)
        may_be_offset = any(region.shift_kms for region in fit.model.system.regions)
        core_kms = fit.core_kms
        revised = _grown(plan, fit, options)
        if _WEAKER in plan.left_out.values() and not _is_damped(
            arms, plan, fit, line_list, options
        ):
            revised = replace(plan, wings_kms=0.0, left_out={})
        if revised == plan and options.finds_neighbours and options.preset.finds_companions:
            found = plan.companions or find_companions(arms, plan, fit, line_list, options)
            revised = replace(plan, companions=found)
        if revised == plan or n_revisions == _MAX_REVISIONS:
            break
        plan, system = revised, cut_system(arms, revised, line_list, options)
    has_grown = plan.window_kms != first_window_kms or plan.wings_kms > 0.0
    has_rejects = len(fit.model.kernel.flux) < len(system.pixels)
    has_rejects |= any(region.has_rejects for region in system.regions)
    return Prepared(plan, fitter, fit, has_grown, has_rejects)


def _fit_initially(
    system: System, core_kms: Pair, options: AbsorberOptions, *, aligns: bool
) -> tuple[InitialFitter, InitialFit]:
    """Fit a system, and again without the pixels that no model explains."""
    ratios = np.zeros(1)
    if len(system.ions) > 1:
        columns, _, snrs = apparent_columns(system, core_kms)
        order = np.argsort(-snrs, kind="stable")  # the best measured ion leads
        system = replace(system, ions=tuple(system.ions[k] for k in order))
        ratios = np.log10(columns[order] / columns[order[0]])
    systems = alignments(system, ratios, options) if aligns else [system]

    def fitter_of(one: System) -> InitialFitter:
        return InitialFitter(Model.of(one, options, ratios), options)

    for n_left in (2, 1, 0):
        searched = [(fitter, fitter.search()) for fitter in map(fitter_of, systems)]
        fitter, fit = searched[0]
        if searched[-1][1].ln_posterior > fit.ln_posterior + LN_DECISIVE:
            fitter, fit = searched[-1]
        if not fit.model.system.zero_level and options.preset.finds_zero_level:
            fitter, fit = with_zero_level((fitter, fit), fitter_of)
        is_stray, found = _unexplained(fitter, fit, options), _ratios(fit, ratios)
        if not n_left or not (is_stray.any() or np.abs(found - ratios).max() > 0.15):
            break
        systems, ratios = [fit.model.system.keeping(~is_stray)], found
    return fitter, fit


def _ratios(fit: InitialFit, expected: Floats) -> Floats:
    if not fit.n_components or not fit.model.layout.follows:
        return expected
    totals = np.log10(np.sum(10.0 ** fit.sources[..., 0], axis=0))
    return np.asarray(totals - totals[0])


def _unexplained(fitter: InitialFitter, fit: InitialFit, options: AbsorberOptions) -> Bools:
    """Return lone outliers, and dips outside the windows for which no filler was left."""
    system = fit.model.system
    pixels, best = system.pixels, fit.best
    error = pixels["error"] * system.by_region(
        [region.noise.pixel_scale for region in system.regions]
    )
    misfit = (pixels["flux"] - best.continuum[0] * best.passed[0]) / error
    if not options.preset.clips_outliers or np.abs(misfit).max() < 3.0:
        return np.zeros(len(misfit), bool)
    # A line that the model lacks is blurred, so it stands less far from the pixels beside it.
    size, bend = np.abs(misfit), np.abs(np.convolve(misfit, [-0.5, 1.0, -0.5], "same"))
    is_stray = (size > _OUTLIER_SIGMAS) & (bend > 0.85 * size)
    is_stray &= size >= ndimage.maximum_filter1d(size, 3)
    is_stray |= pixels["flux"] > best.continuum[0] + _OUTLIER_SIGMAS * error
    if is_stray.mean() > 0.05:  # then the model is at fault
        is_stray[:] = False
    if fitter.zones and fit.model.kernel.n_fillers >= fitter.most_fillers:
        in_dip = find_dips(ndimage.correlate1d(misfit, gaussian(2.0)) / 1.88)
        in_dip |= np.prod(fit.model.fillers_alone(fit.theta), axis=0) < 1.0 - error
        is_stray |= in_dip & ~np.any([system.near(line) for line in system.used], axis=0)
    return np.asarray(is_stray)


def edges_crossed(fit: InitialFit) -> tuple[bool, bool]:
    """Return whether absorption that two of the lines show runs across the blue and red edges."""
    model, system = fit.model, fit.model.system
    spans, centres_kms = [], fit.sources[:, 0, 1]
    for index, (_, velocity_kms, b_kms) in enumerate(fit.sources[:, 0]):
        if min(abs(velocity_kms - edge) for edge in system.window_kms) < 1.5 * b_kms:
            passed = fit.alone[index]
            spans.append((velocity_kms - 1.5 * b_kms, velocity_kms + 1.5 * b_kms, passed))
    for index, (_, place_kms, b_kms) in enumerate(fit.neighbours):
        if (zone := model.zone_of(place_kms)).ion in system.ions:
            velocity_kms = float(system.velocity_kms(zone.line, zone.wave_aa(place_kms)))
            clump_kms = centres_kms[np.abs(centres_kms - velocity_kms) < 1.5 * GAP_KMS]
            ends_kms = [velocity_kms - 1.5 * b_kms, velocity_kms + 1.5 * b_kms, *clump_kms]
            spans.append((min(ends_kms), max(ends_kms), model.fillers_alone(fit.theta)[index]))
    confirmed = [
        (low, high) for low, high, passed in spans if fit.is_confirmed(passed, (low, high))
    ]
    blue, red = (any(low < edge < high for low, high in confirmed) for edge in system.window_kms)
    return blue, red


def _grown(plan: Plan, fit: InitialFit, options: AbsorberOptions) -> Plan:
    """Widen a default window that the system crosses, and the margins for damping wings."""
    system, (low, high) = fit.model.system, plan.window_kms
    if options.window is None:
        blue, red = edges_crossed(fit)
        step_kms = 0.25 * (high - low)
        low -= step_kms * (blue and system.window_kms[0] == low)
        high += step_kms * (red and system.window_kms[1] == high)
        low, high = _inside((low, high), plan.room_kms)
    columns = np.sum(10.0 ** fit.sources[..., 0], axis=0)
    depth_kms2 = max(  # times 1 / v^2
        column * line.area_kms_cm2 * line.damping_kms / math.pi
        for column, line in zip(columns, system.strongest, strict=True)
    )
    reach_kms = min(math.sqrt(depth_kms2 / WING_DEPTH), _MAX_WINGS_KMS)
    is_cut_off = reach_kms > 1.5 * plan.wings_kms + high - low and not options.fit_range
    return replace(
        plan, window_kms=(low, high), wings_kms=reach_kms if is_cut_off else plan.wings_kms
    )


def _trough_kms(arm: Spectrum, centre_aa: float, options: AbsorberOptions) -> float:
    """Return how far the wings of a black trough reach, or 0. So wide a one hides the continuum."""
    first, last = span_about(arm, centre_aa, (-_MAX_WINGS_KMS, _MAX_WINGS_KMS))
    wave_aa = arm.wave_aa[good_pixels(arm, first, last, AbsorberOptions())]
    if len(wave_aa) < 50 or not wave_aa[0] < centre_aa < wave_aa[-1]:
        return 0.0
    velocity_kms = C_KMS * np.log(wave_aa / centre_aa) - aim_kms(options.window or (0.0, 0.0))
    n_pixels = math.ceil(100.0 / np.median(np.diff(velocity_kms)))
    level = binned(arm, first, last, n_pixels)[0]
    # The quasar's own Lyman-alpha may tower over one side.
    sides = np.split(level, [np.sum(velocity_kms[::n_pixels] < 0)])
    tops = [np.percentile(side, 85) for side in sides if side.size > len(level) // 3]
    bright_kms = velocity_kms[::n_pixels][level > 0.5 * min(tops)]
    sides_kms = [
        np.abs(side).min() for side in np.split(bright_kms, [np.sum(bright_kms < 0)]) if side.size
    ]
    half_kms = float(np.mean(sides_kms)) if sides_kms else 0.0
    reach_kms = half_kms * math.sqrt(math.log(2.0) / WING_DEPTH)
    return min(reach_kms, _MAX_WINGS_KMS) if half_kms > 300.0 else 0.0


def _is_damped(
    arms: Sequence[Spectrum],
    plan: Plan,
    fit: InitialFit,
    line_list: LineList,
    options: AbsorberOptions,
) -> bool:
    """Whether Lyman-alpha fits as a damped line, and no higher line absorbs too little for one."""
    column = float(np.sum(10.0 ** fit.sources[:, fit.model.system.ions.index("HI"), 0]))
    if column < 10.0**_DAMPED_LOGN:
        return False
    without_alpha = {line_list.by_ion["HI"][0]: "fitted already"}
    try:
        higher = Plan(("HI",), plan.z, plan.window_kms, left_out=without_alpha)
        series = cut_system(arms, higher, line_list, options)
    except InputError:  # no higher line can be seen
        return True
    # In a dense forest the whole series has more neighbours than a fit can hold.
    is_sparse = np.median([region.dimming for region in series.regions]) < FOREST_DIMMING
    if is_sparse and any(_passes_limit(arm, plan.z, options) for arm in arms):
        return False
    pixels = series.pixels
    step_kms = C_KMS * np.log(pixels["wave_high"] / pixels["wave_low"])
    for line in series.used:
        # Its wings alone give a line this width, and the forest can only add to it.
        least_kms = 2.0 * math.sqrt(column * line.area_kms_cm2 * line.damping_kms)
        near = series.near(line)
        deficit = np.average(1.0 - pixels["flux"][near], weights=step_kms[near])
        error = np.linalg.norm(pixels["error"][near]) / near.sum()
        span_kms = plan.window_kms[1] - plan.window_kms[0]
        if least_kms < span_kms and (deficit + SEEN_SNR * error) * span_kms < 0.5 * least_kms:
            return False
    return True


def _passes_limit(arm: Spectrum, z: float, options: AbsorberOptions) -> bool:
    """Whether light comes through the Lyman continuum, which any damped column makes black."""
    blue, red = (
        good_pixels(arm, first, last, options)
        for first, last in np.searchsorted(arm.wave_aa, np.multiply(_BESIDE_LIMIT_AA, 1.0 + z))
    )
    if not (blue.size and red.size):
        return False
    error = 1.25 * np.median(arm.error[blue]) / math.sqrt(blue.size)  # of a median
    return bool(np.median(arm.flux[blue]) > 0.2 * np.median(arm.flux[red]) + 5.0 * error)
