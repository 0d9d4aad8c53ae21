"""Cutting one system out of a spectrum: its transitions, its window and its pixels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.priors import continuum_range
from linenest.absorbers.records import PIXEL, Records
from linenest.atomic.instrument import Floats
from linenest.atomic.lines import C_KMS, LineList, Transition
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum

LYMAN_ALPHA_AA = 1215.67
MAX_PIXELS = 50_000
_MIN_PIXELS = 3  # in a window, for a transition to be used
_IMPOSSIBLE_SIGMAS = 6.0  # below zero, or above any continuum
_MIN_ERROR = 1e-6  # single precision resolves no less
_SURROUNDINGS_KMS = 10_000.0  # in which the continuum must show, even beside a damped line
_OUTSIDE, _MASKED = "outside the spectrum", "masked"


@dataclass(frozen=True)
class System:
    """All that a fit sees. Velocities are c ln(wavelength / that of the line at z)."""

    z: float
    window_kms: Pair
    fwhm_kms: Pair  # equal unless the resolution is fitted
    lines: tuple[Transition, ...]  # all of the ion's, the strongest first
    reasons: tuple[str, ...]  # why each is left out; empty if it is used
    pixels: Records  # `PIXEL`, the good ones only, by increasing wavelength
    has_rejects: bool = False  # pixels that no absorber could give were left out

    @property
    def used(self) -> list[Transition]:
        return [line for line, reason in zip(self.lines, self.reasons, strict=True) if not reason]

    def velocity_kms(self, line: Transition, wave_aa: Floats) -> Floats:
        return np.asarray(C_KMS * np.log(wave_aa / (line.wavelength_aa * (1.0 + self.z))))

    def redshift(self, velocity_kms: Floats) -> Floats:
        return np.asarray((1.0 + self.z) * np.exp(velocity_kms / C_KMS) - 1.0)

    def regions(self) -> list[Records]:
        """Return the runs of pixels that share a continuum and a grid."""
        return np.split(self.pixels, np.flatnonzero(np.diff(self.pixels["region"])) + 1)


def resolution_kms(options: AbsorberOptions, name: str) -> Pair:
    fwhm = C_KMS / options.resolving_power if options.resolving_power else options.fwhm
    if fwhm is not None:
        return fwhm, fwhm
    if options.fwhm_range is None:
        raise InputError(
            f"{name}: no resolution is given, and it is never guessed. Give --fwhm in km/s or "
            "--resolving-power; a catalogue may have a column fwhm_kms."
        )
    return options.fwhm_range


def cut_system(
    spectrum: Spectrum,
    ion: str,
    z: float,
    window_kms: Pair,
    wings_kms: float,
    line_list: LineList,
    options: AbsorberOptions,
) -> System:
    """Return the pixels within a margin, or `wings_kms` if that is more, of each line's window."""
    lines, fwhm_kms = line_list.of_ion(ion), resolution_kms(options, spectrum.name)
    if not 0.0 <= z + 0.01 <= 20.0:
        raise InputError(f"{spectrum.name}: z = {z} is not a redshift. Give one from -0.01 to 20.")
    error = spectrum.error * options.error_scale
    for low, high in options.exclude:
        error[(low <= spectrum.wave_aa) & (spectrum.wave_aa <= high)] = np.nan
    spectrum = Spectrum(spectrum.name, spectrum.wave_aa, spectrum.flux, error)

    centres_aa = np.array([line.wavelength_aa for line in lines]) * (1.0 + z)
    blurred_kms = window_kms[0] - fwhm_kms[0], window_kms[1] + fwhm_kms[0]
    reasons = _choose_lines(spectrum, lines, centres_aa, blurred_kms, line_list, options)
    centres_aa = centres_aa[[not reason for reason in reasons]]
    margin_kms = max(100.0, 2.0 * fwhm_kms[1], wings_kms)
    spans = _spans(spectrum, centres_aa, (window_kms[0] - margin_kms, window_kms[1] + margin_kms))
    pixels = _gather(spectrum, spans)
    _require_fittable(spectrum.name, pixels, fwhm_kms[0])
    levels = continuum_range(options)
    _require_normalised(spectrum, spans, levels)
    slack = _IMPOSSIBLE_SIGMAS * pixels["error"]
    is_possible = (pixels["flux"] > -slack) & (pixels["flux"] < 1.2 * levels[1] + slack)
    if np.mean(is_possible) < 0.8:
        raise not_normalised(spectrum.name, np.median(pixels["flux"]), centres_aa[0])
    pixels = pixels[is_possible]

    # Where no line has data nothing is known, and components there would only echo the prior.
    seen = C_KMS * np.log(pixels["wave"] / centres_aa[:, None])
    seen = seen[(blurred_kms[0] <= seen) & (seen <= blurred_kms[1])]
    low = float(seen.min(initial=np.inf)) - 0.5 * fwhm_kms[0]
    high = float(seen.max(initial=-np.inf)) + 0.5 * fwhm_kms[0]
    if not low < aim_kms(window_kms) < high:
        raise InputError(
            f"{spectrum.name}: the lines of {lines[0].ion} at z = {z} are masked or outside the "
            f"spectrum, but for {low:.0f} to {high:.0f} km/s. Check z, or give that --window."
        )
    window_kms = max(window_kms[0], low), min(window_kms[1], high)
    return System(z, window_kms, fwhm_kms, lines, reasons, pixels, not is_possible.all())


def aim_kms(window_kms: Pair) -> float:
    """Return where the absorber is expected: at z, unless the window lies to one side of it."""
    low, high = window_kms
    return 0.0 if low < 0.0 < high else 0.5 * (low + high)


def _spans(spectrum: Spectrum, centres_aa: Floats, range_kms: Pair) -> list[list[int]]:
    """Return the first and the end pixel of a range of velocity about each centre."""
    limits_aa = centres_aa[:, None] * np.exp(np.array(range_kms) / C_KMS)
    spans: list[list[int]] = np.searchsorted(spectrum.wave_aa, limits_aa).tolist()
    return spans


def _named(names: tuple[str, ...], ion: str, line_list: LineList) -> list[Transition | None]:
    """Return those of the `names` that are this ion's. A bare wavelength is taken to be."""
    lines = [line_list.named(f"{ion} {name}" if name[:1].isdigit() else name) for name in names]
    if None in lines:
        raise InputError(f"'{names[lines.index(None)]}' names no line. Write it as 'CIV 1548'.")
    return [line for line in lines if line and line.ion == ion]


def _choose_lines(
    spectrum: Spectrum,
    lines: tuple[Transition, ...],
    centres_aa: Floats,
    window_kms: Pair,
    line_list: LineList,
    options: AbsorberOptions,
) -> tuple[str, ...]:
    ion = lines[0].ion
    wanted, skipped = (
        _named(names, ion, line_list) for names in (options.lines, options.skip_lines)
    )
    reasons = []
    for line, (first, last) in zip(lines, _spans(spectrum, centres_aa, window_kms), strict=True):
        n_good = np.count_nonzero(np.isfinite(spectrum.error[first:last]))
        if line in skipped or (wanted and line not in wanted):
            reasons.append("left out by the user")
        elif n_good < _MIN_PIXELS:
            reasons.append(_OUTSIDE if last - first < _MIN_PIXELS else _MASKED)
        else:
            reasons.append("")
    if all(reasons):
        fates = [
            f"{line.name} at {centre_aa:.1f} A is {reason}"
            for line, centre_aa, reason in zip(lines, centres_aa, reasons, strict=True)
        ]
        raise InputError(
            f"{spectrum.name} ({spectrum.wave_aa[0]:.6g} to {spectrum.wave_aa[-1]:.6g} A) has no "
            f"line of {ion} with {_MIN_PIXELS} good pixels in its window: {'; '.join(fates[:4])}. "
            "Check z and the window, that wavelengths are in Angstrom and that errors are above 0."
        )
    if options.z_qso is not None and not wanted:
        in_forest = centres_aa < LYMAN_ALPHA_AA * (1.0 + options.z_qso)
        stricter = [
            reason or ("in the Lyman-alpha forest" if is_in else "")
            for reason, is_in in zip(reasons, in_forest, strict=True)
        ]
        reasons = reasons if all(stricter) else stricter
    return tuple(reasons)


def _gather(spectrum: Spectrum, spans: list[list[int]]) -> Records:
    """Return the good pixels of the spans, each once: spans that meet form one region."""
    merged: list[list[int]] = []
    for first, last in sorted(spans):
        if merged and first < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    pixels = np.empty(sum(last - first for first, last in merged), PIXEL)
    start = 0
    for index, (first, last) in enumerate(merged):
        region, wave_aa = pixels[start : start + last - first], spectrum.wave_aa[first:last]
        steps_aa = np.diff(wave_aa)
        # A long step is a gap in the rows, not a wide pixel.
        usual_aa = np.sort(steps_aa)[(steps_aa.size - 1) // 2]
        steps_aa[steps_aa > 1.8 * usual_aa] = usual_aa
        region["region"], region["wave"] = index, wave_aa
        region["wave_low"] = wave_aa - 0.5 * np.concatenate([steps_aa[:1], steps_aa])
        region["wave_high"] = wave_aa + 0.5 * np.concatenate([steps_aa, steps_aa[-1:]])
        with np.errstate(over="ignore"):
            region["flux"], region["error"] = spectrum.flux[first:last], spectrum.error[first:last]
        start += last - first
    return np.compress(~np.isnan(pixels["error"]), pixels)


def _require_fittable(name: str, pixels: Records, fwhm_kms: float) -> None:
    pixel_kms = C_KMS * math.log(np.mean(pixels["wave_high"] / pixels["wave_low"]))
    if fwhm_kms < 0.5 * pixel_kms:
        raise InputError(
            f"{name}: a FWHM of {fwhm_kms:.3g} km/s is under half of its {pixel_kms:.3g} km/s "
            "pixels. Give the resolution in km/s."
        )
    if len(pixels) > MAX_PIXELS:
        raise InputError(
            f"{name}: the fit would take {len(pixels)} pixels, and the limit is {MAX_PIXELS}. "
            "Narrow the --window, or choose fewer --lines."
        )


def not_normalised(name: str, level: float, wave_aa: float) -> InputError:
    return InputError(
        f"{name} is not normalised: near {wave_aa:.0f} A its continuum does not stay near 1 (the "
        f"flux is about {level:.3g}). Divide the flux and its error by the continuum."
    )


def _require_normalised(spectrum: Spectrum, spans: list[list[int]], levels: Pair) -> None:
    """Refuse a flux that plainly stays under, or over, the levels that the continuum may take."""
    centres_aa = spectrum.wave_aa[[(first + last) // 2 for first, last in spans]]
    wide = _spans(spectrum, centres_aa, (-_SURROUNDINGS_KMS, _SURROUNDINGS_KMS))
    low, high = min(levels[0], 0.8 * levels[1]), max(levels[1], 1.2 * levels[0])
    for centre_aa, near, far in zip(centres_aa, spans, wide, strict=True):
        level, error = _binned(spectrum, *near)
        if np.mean(level - 2.0 * error > high) > 0.25:
            raise not_normalised(spectrum.name, float(np.median(level)), centre_aa)
        if np.mean(level + 2.0 * error > low) < 0.2:  # or it is mostly absorbed: look around
            level, error = _binned(spectrum, *far)
            if np.mean(level + 2.0 * error > low) < 0.1:
                raise not_normalised(spectrum.name, float(np.median(level)), centre_aa)
        if np.nanmin(spectrum.error[slice(*near)]) < _MIN_ERROR:
            raise InputError(
                f"{spectrum.name} has errors under {_MIN_ERROR:g} near {centre_aa:.0f} A. Divide "
                "them by the continuum, like the flux, and set those of bad pixels to 0."
            )


def _binned(spectrum: Spectrum, first: int, last: int) -> tuple[Floats, Floats]:
    """Return the weighted mean flux, and its error, in runs of 8 good pixels."""
    is_good = np.isfinite(spectrum.error[first:last])
    flux, error = spectrum.flux[first:last][is_good], spectrum.error[first:last][is_good]
    starts, weight = np.arange(0, flux.size, 8), (error.min() / error) ** 2 + 1e-100
    total = np.add.reduceat(weight, starts)
    return np.add.reduceat(weight * flux, starts) / total, error.min() / np.sqrt(total)
