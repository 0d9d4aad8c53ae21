"""Which of an ion's transitions are fitted, and why the others are not."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import good_pixels, resolution_of, within
from linenest.absorbers.prepare.filters import LineFilter, median
from linenest.absorbers.prepare.tellurics import TELLURIC_BANDS_AA, is_uncorrected
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum

LYMAN_ALPHA_AA = 1215.67
MIN_PIXELS = 3  # in a window, for a transition to be used
USEFUL = 0.03  # of the optical depth of the strongest line
NO_CONTINUUM = "without a continuum"
_SIDE_KMS = 100.0  # beyond a window, which gives coarse pixels room
IN_FOREST = "in the Lyman-alpha forest"
_OUTSIDE, _MASKED = "outside the spectrum", "masked"
_UNNEEDED = "a minor line, and the others are not saturated"
_UNCORRECTED = "in an uncorrected telluric band"


@dataclass(frozen=True)
class Choice:
    line: Transition
    reason: str  # why it is left out; empty if it is used
    arms: tuple[int, ...] = ()  # in which it has pixels


def span_about(arm: Spectrum, centre_aa: float, range_kms: Pair) -> tuple[int, int]:
    """Return the first and the end pixel of a range of velocity."""
    ends_aa = [centre_aa * math.exp(end_kms / C_KMS) for end_kms in range_kms]
    first, last = arm.wave_aa.searchsorted(ends_aa).tolist()
    return first, last


def forest_edge_aa(arms: Sequence[Spectrum], z: float, options: AbsorberOptions) -> float:
    """Return where the Lyman-alpha forest ends. The quasar is at least as far as its absorber."""
    stated = [arm.z_qso for arm in arms if arm.z_qso is not None and not arm.is_z_doubtful]
    if options.z_qso is None and not options.preset.infers_forest:
        return 0.0
    z_qso = max([z, *stated]) if options.z_qso is None else options.z_qso
    return LYMAN_ALPHA_AA * (1.0 + z_qso)


def choose_lines(
    arms: Sequence[Spectrum],
    lines: Sequence[Transition],
    z: float,
    window_kms: Pair,
    wanted: Collection[Transition],
    unwanted: dict[Transition, str],
    options: AbsorberOptions,
) -> list[Choice]:
    """Decide on each of one ion's lines. If any is `wanted`, only coverage can overrule that."""
    is_chosen = any(line in wanted for line in lines)
    if is_chosen:
        unwanted = {line: "left out by the user" for line in lines if line not in wanted} | unwanted

    def located(line: Transition) -> Choice:
        if line in unwanted:
            return Choice(line, unwanted[line])
        return _locate(arms, line, z, window_kms, options)

    choices = [located(line) for line in lines if not line.is_minor]
    minor = lines[len(choices) :]
    if minor and not (is_chosen or _are_saturated(arms, choices, z, window_kms)):
        choices += [Choice(line, unwanted.get(line, _UNNEEDED)) for line in minor]
    else:
        choices += map(located, minor)
    if is_chosen:
        return choices
    centres_aa = np.array([line.wavelength_aa for line in lines]) * (1.0 + z)
    if lines[0].ion != "HI":
        in_forest = centres_aa < forest_edge_aa(arms, z, options)
        choices = _drop(choices, in_forest.tolist(), IN_FOREST, 1)
    if options.preset.local_continuum and sum(not choice.reason for choice in choices) > 2:
        # Its continuum would rest on one side, where the wavelengths are least sure too.
        is_cut = [_is_cut_off(arms, choice, z, window_kms, options) for choice in choices]
        choices = _drop(choices, is_cut, "cut off by a gap or an end of the spectrum", 2)
    if options.preset.avoids_tellurics:
        # One line alone cannot tell an absorber from an unrelated line, so a doublet stays whole.
        in_band = within(centres_aa, TELLURIC_BANDS_AA)
        choices = _drop(choices, in_band.tolist(), "in a telluric band", 2)
        rest = [choice for choice in choices if not choice.reason]
        if lines[0].ion != "HI" and all(
            is_uncorrected(arms[index], choice.line.wavelength_aa * (1.0 + z))
            for choice in rest
            for index in choice.arms
        ):
            choices = [
                choice if choice.reason else Choice(choice.line, _UNCORRECTED) for choice in choices
            ]
    return choices


def _is_cut_off(
    arms: Sequence[Spectrum], choice: Choice, z: float, window_kms: Pair, options: AbsorberOptions
) -> bool:
    """Whether every arm lacks the outer third of a line's window, to one side or the other."""
    centre_aa, edges_kms = choice.line.wavelength_aa * (1.0 + z), np.linspace(*window_kms, 4)
    sides_kms = (edges_kms[0] - _SIDE_KMS, edges_kms[1]), (edges_kms[2], edges_kms[3] + _SIDE_KMS)
    return not any(
        all(good_pixels(arm, *span_about(arm, centre_aa, side), options).size for side in sides_kms)
        for arm in (arms[index] for index in choice.arms)
    )


def _are_saturated(
    arms: Sequence[Spectrum], choices: Sequence[Choice], z: float, window_kms: Pair
) -> bool:
    """Whether all of the usable lines, if there are any, take half the light at one velocity."""
    grid_kms = np.linspace(*window_kms, 61)
    is_dark = np.ones(len(grid_kms), bool)
    for choice in reversed(choices):
        if choice.arms and is_dark.any():
            arm, centre_aa = arms[choice.arms[0]], choice.line.wavelength_aa * (1.0 + z)
            part = slice(*span_about(arm, centre_aa, (window_kms[0] - 2e3, window_kms[1] + 2e3)))
            is_good = np.isfinite(arm.error[part])
            velocity_kms = C_KMS * np.log(arm.wave_aa[part][is_good] / centre_aa)
            line = LineFilter(velocity_kms, 10.0 + median(np.diff(velocity_kms)) / 2.0)
            flux = line.sum(arm.flux[part][is_good]) / (line.sum(np.ones(is_good.sum())) + 1e-30)
            is_dark &= np.interp(grid_kms, line.grid_kms, flux) < 0.5 * np.percentile(flux, 80)
    return bool(is_dark.any())


def _locate(
    arms: Sequence[Spectrum], line: Transition, z: float, window_kms: Pair, options: AbsorberOptions
) -> Choice:
    centre_aa, reason, holders = line.wavelength_aa * (1.0 + z), _OUTSIDE, []
    for index, arm in enumerate(arms):
        if not 0.9 * arm.wave_aa[0] < centre_aa < 1.1 * arm.wave_aa[-1]:
            continue
        blur_kms = float(resolution_of(arm).fwhm_kms(np.array(centre_aa)))
        span = span_about(arm, centre_aa, (window_kms[0] - blur_kms, window_kms[1] + blur_kms))
        wave_aa = arm.wave_aa[good_pixels(arm, *span, options)]
        fitted_aa = wave_aa[within(wave_aa, options.fit_range)] if options.fit_range else wave_aa
        if len(fitted_aa) >= MIN_PIXELS:
            holders.append(index)
        elif span[1] - span[0] >= MIN_PIXELS:
            reason = _MASKED if len(wave_aa) < MIN_PIXELS else "outside --fit-range"
    return Choice(line, "" if holders else reason, tuple(holders))


def _drop(choices: list[Choice], is_bad: list[bool], reason: str, least: int) -> list[Choice]:
    """Leave out the bad lines, if at least `least` others serve."""
    if not any(is_bad):
        return choices
    used = [choice.line for choice in choices if not choice.reason]
    bad = [
        choice.line
        for choice, flag in zip(choices, is_bad, strict=True)
        if flag and choice.line in used
    ]
    if not can_spare(used, bad, least):
        return choices
    return [replace(choice, reason=reason) if choice.line in bad else choice for choice in choices]


def can_spare(used: Sequence[Transition], bad: Collection[Transition], least: int) -> bool:
    """Whether enough of an ion's lines remain, that are not far weaker than its first."""
    rest = [line for line in used if line not in bad]
    return sum(line.area_kms_cm2 > USEFUL * used[0].area_kms_cm2 for line in rest) >= least


def lines_named(names: Sequence[str], ions: Sequence[str], line_list: LineList) -> set[Transition]:
    """Return the lines that `names` mean. A bare wavelength means any of the ions' that has it."""
    found: set[Transition] = set()
    for name in names:
        matches, causes = [], []
        for full in [f"{ion} {name}" for ion in ions] if name[:1].isdigit() else [name]:
            try:
                matches.append(line_list.named(full))
            except InputError as error:
                causes.append(error)
        if not matches:
            raise causes[0]
        if None in matches:
            raise InputError(f"'{name}' names no line. Write it as 'CIV 1548'.")
        found.update(filter(None, matches))
    return found


def explain_absence(arms: Sequence[Spectrum], choices: Sequence[Choice], z: float) -> str:
    """Say why none of an ion's lines can be fitted."""
    where = ", ".join(f"{a.name} ({a.wave_aa[0]:.6g} to {a.wave_aa[-1]:.6g} A)" for a in arms[:4])
    fates = [
        f"{choice.line.name} at {choice.line.wavelength_aa * (1.0 + z):.1f} A is {choice.reason}"
        for choice in sorted(choices, key=lambda choice: choice.reason == _OUTSIDE)[:4]
    ]
    if any(choice.reason == _UNCORRECTED for choice in choices):
        return (
            f"{where} has no usable line of {choices[0].line.ion}: {'; '.join(fates)}. Give a "
            "spectrum that is corrected for the air, or name the lines with --lines to fit them "
            "as they are."
        )
    return (
        f"{where} has no line of {choices[0].line.ion} with {MIN_PIXELS} good pixels in its "
        f"window: {'; '.join(fates)}. Check z and the window, that wavelengths are in Angstrom "
        "and that errors are above 0."
    )


def intruding_ions(used: Sequence[Transition], range_kms: Pair, line_list: LineList) -> list[str]:
    """Return the other ions that, at the same redshift, have a line in a range about a used one."""
    ions, wavelengths_aa = line_list.noticeable
    ratios = wavelengths_aa / np.array([[line.wavelength_aa] for line in used])
    low, high = (math.exp(velocity / C_KMS) for velocity in range_kms)
    found = np.flatnonzero(((low < ratios) & (ratios < high)).any(axis=0))
    fitted = {line.ion for line in used}
    return [ion for ion in dict.fromkeys(ions[k] for k in found) if ion not in fitted]
