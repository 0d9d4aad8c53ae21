"""A run of fitted pixels in one arm, with the continuum and the noise found around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import good_pixels, resolution_of, within
from linenest.absorbers.prepare.background import TROUGH_DEPTH, WIDEST_DIP_KMS, Background, Stretch
from linenest.absorbers.prepare.continuum import Continuum
from linenest.absorbers.prepare.damped import DampedLine, under_wings
from linenest.absorbers.prepare.filters import DIP_SIGMAS, median
from linenest.absorbers.prepare.noise import AS_STATED, Noise
from linenest.absorbers.prepare.normalised import require_normalised
from linenest.absorbers.prepare.transitions import MIN_PIXELS
from linenest.absorbers.records import PIXEL
from linenest.arrays import Bools, Floats, Records
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest.io.spectrum import Spectrum

_SURROUNDINGS = 4000.0, 150  # to either side of a region: in km/s or in pixels, whichever is more
_MIN_ERROR = 1e-6  # of the continuum: single precision resolves no less
_DEPTH_ERROR, _SHIFT_ERROR = 0.015, 0.04  # shares of the absorption, and of the FWHM


@dataclass(frozen=True)
class Region:
    pixels: Records  # `PIXEL`, with the flux and the stated error divided by the continuum's unit
    resolution: Resolution
    continuum: Continuum
    noise: Noise = AS_STATED
    line_weight: float = 1.0  # the share of a usual line's squared S/N that whitening leaves
    n_dips: int = 0  # in the surroundings, outside the windows
    searched_kms: float = 0.0  # the length of those surroundings
    dimming: float = 0.0  # the share of the light that lines take there, on the clearer side
    has_rejects: bool = False
    shift_kms: float = 0.0  # added to its velocities, to match another arm
    zero_level: float = 0.0  # the share of the continuum that was taken out of both it and the flux

    @property
    def error_scale(self) -> float:
        """The true error of a usual line's depth over what the stated errors give."""
        return self.noise.scale / math.sqrt(self.line_weight)

    def keeping(self, is_kept: Bools) -> Region:
        old = self.continuum
        continuum = Continuum(old.unit[is_kept], old.level[is_kept], old.modes[:, is_kept])
        return replace(self, pixels=self.pixels[is_kept], continuum=continuum)


@dataclass(frozen=True)
class Setting:
    """What lies around a region, in observed Angstrom."""

    windows_aa: Sequence[Pair]  # in which the system itself may absorb
    forest_edge_aa: float
    damped: DampedLine | None = None  # whose wings reach beyond the fitted pixels
    limit_aa: float = 0.0  # under which the system's Lyman continuum absorbs, if it is fitted


def cut_region(
    arm: Spectrum, span: tuple[int, int], setting: Setting, options: AbsorberOptions
) -> Region | None:
    """Return the region of a span of pixels, or None if it has no continuum to absorb."""
    wave_aa, resolution = arm.wave_aa[slice(*span)], resolution_of(arm)
    edges_aa, fwhm_kms = _pixel_edges(wave_aa), resolution.fwhm_kms(wave_aa)
    pixel_kms = C_KMS * math.log(median(edges_aa[1] / edges_aa[0]))
    _require_sampled(arm.name, float(fwhm_kms.min()), pixel_kms)
    if options.levels:
        require_normalised(arm, span, options.levels)
    blur_kms = math.hypot(median(fwhm_kms) * SIGMA_PER_FWHM, pixel_kms / math.sqrt(12.0))
    every = _surroundings(arm, span, (pixel_kms, blur_kms), setting, options)
    ceiling = 1.2 * options.levels[1] if options.levels else 0.0
    near = every.without_strays(ceiling, drops_spikes=options.preset.clips_outliers)
    is_fitted, near_aa = (span[0] <= near.index) & (near.index < span[1]), arm.wave_aa[near.index]
    if np.count_nonzero(is_fitted) < MIN_PIXELS:
        return None
    is_outside = ~within(near_aa, setting.windows_aa)
    is_exact = resolution.origin == "mock"  # its continuum and its errors are the truth
    is_hidden = None
    if wave_aa[0] < setting.limit_aa < wave_aa[-1]:  # where the Lyman series runs together
        is_hidden = (near_aa < setting.limit_aa) | (is_fitted & ~is_outside)
    seen = Background.of(near, ~is_outside, is_hidden)
    is_plain = is_hidden is None and not setting.damped
    if is_plain and (in_trough := _trough(near, seen, is_fitted & ~is_outside)) is not None:
        seen = Background.of(near, ~is_outside, in_trough)
    error, noise = _chosen_noise(near, seen, options, is_exact=is_exact)
    if options.preset.clips_outliers and not is_exact:
        is_fitted &= ~seen.is_airglow
    line_pixels = near.line_kms / pixel_kms
    is_real = options.error_scale == "auto" and noise != AS_STATED

    continuum: Continuum | None = Continuum.fixed(int(np.count_nonzero(is_fitted)))
    if options.levels or is_exact or np.count_nonzero(is_fitted) < MIN_PIXELS:
        pass
    elif setting.damped and wave_aa[0] < setting.damped.centre_aa < wave_aa[-1]:
        scale = noise.line_scale(line_pixels)
        if is_real and (roughness := near.roughness):
            # The forest is in that scale, and gets a term of its own.
            scale = max(roughness, min(scale, 1.0 / roughness))
        true = replace(near, error=near.error * np.where(seen.is_airglow, 1e6, scale))
        wings = under_wings(true, setting.damped, is_fitted, is_outside & options.finds_neighbours)
        continuum, is_fitted, error = wings.continuum, wings.is_fitted, wings.error / scale
        noise = Noise(scale, chi2_per_pixel=wings.chi2_per_pixel)
    else:
        weight = (error * noise.line_scale(line_pixels)) ** -2.0
        continuum = _continuum(near, seen, weight, is_fitted, is_outside, arm.continuum is not None)
    if continuum is None or np.count_nonzero(is_fitted) < MIN_PIXELS:
        return None
    fitted = replace(near, error=error).keeping(is_fitted)
    pixels, rows = _records(arm, fitted, continuum.unit, options), fitted.index - span[0]
    pixels["wave_low"], pixels["wave_high"] = edges_aa[:, rows]
    pixels["fwhm_kms"] = fwhm_kms[rows]
    if is_real:
        pixels["error"] = np.hypot(pixels["error"], _instrument_error(pixels) / noise.scale)
    n_good = int(every.index.searchsorted(span[1]) - every.index.searchsorted(span[0]))
    begins_dip = seen.is_feature[1:] & ~seen.is_feature[:-1]
    return Region(
        pixels,
        resolution,
        continuum,
        noise,
        noise.line_weight(line_pixels),
        n_dips=int(np.count_nonzero(begins_dip & is_outside[:-1])),
        searched_kms=pixel_kms * np.count_nonzero(is_outside),
        dimming=_dimming(near, seen, is_outside, sum(span) // 2) * options.finds_neighbours,
        has_rejects=len(pixels) < n_good,
    )


def _pixel_edges(wave_aa: Floats) -> Floats:
    steps_aa = wave_aa[1:] - wave_aa[:-1]
    # A long step is a gap in the rows, not a wide pixel.
    usual_aa = np.sort(steps_aa)[(steps_aa.size - 1) // 2]
    steps_aa[steps_aa > 1.8 * usual_aa] = usual_aa
    halves_aa = 0.5 * np.concatenate([steps_aa[:1], steps_aa, steps_aa[-1:]])
    return np.array([wave_aa - halves_aa[:-1], wave_aa + halves_aa[1:]])


def _require_sampled(name: str, fwhm_kms: float, pixel_kms: float) -> None:
    if not fwhm_kms >= 0.5 * pixel_kms:
        raise InputError(
            f"{name}: a FWHM of {fwhm_kms:.3g} km/s is under half of its {pixel_kms:.3g} km/s "
            "pixels. Give the resolution in km/s."
        )


def _surroundings(
    arm: Spectrum,
    span: tuple[int, int],
    widths_kms: Pair,
    setting: Setting,
    options: AbsorberOptions,
) -> Stretch:
    """Return the good pixels of a region and around it, over the file's own continuum."""
    reach = int(max(_SURROUNDINGS[0] / widths_kms[0], _SURROUNDINGS[1]))
    ratio = math.exp(1.2 * reach * widths_kms[0] / C_KMS)  # bounds them across a gap in the rows
    blue_aa, red_aa = arm.wave_aa[span[0]] / ratio, arm.wave_aa[span[1] - 1] * ratio
    for edge_aa in (setting.forest_edge_aa, setting.limit_aa):
        if edge_aa < arm.wave_aa[span[0]]:
            blue_aa = max(blue_aa, edge_aa)
    first, last = arm.wave_aa.searchsorted((blue_aa, red_aa)).tolist()
    index = good_pixels(arm, max(first, span[0] - reach), min(last, span[1] + reach), options)
    unit = 1.0 if arm.continuum is None else arm.continuum[index]
    flux, error = arm.flux[index] / unit, arm.error[index] / unit
    return Stretch(index, C_KMS * np.log(arm.wave_aa[index]), flux, error, *widths_kms)


def _trough(near: Stretch, seen: Background, in_window: Bools) -> Bools | None:
    """Return the pixels of a deep trough across the window, if the continuum has sunk into it."""
    if not in_window.any():
        return None
    first, last = np.flatnonzero(in_window)[[0, -1]]
    n_pixels = int(0.25 * WIDEST_DIP_KMS / near.pixel_kms) + 1
    smoothed = ndimage.uniform_filter1d(near.flux, n_pixels)
    # A curve that has sunk into a black trough overshoots beside it, where the flux does not.
    level = min(
        curve[side].max() for curve in (seen.level, smoothed) for side in np.s_[: first + 1, last:]
    )
    if level <= 0.0 or seen.level[in_window].min() > (1.0 - TROUGH_DEPTH) * level:
        return None
    passed = smoothed / level
    is_deep = in_window & (passed < 0.5)
    run = np.cumsum(passed > 1.0 - 0.3 * TROUGH_DEPTH)
    in_trough = np.isin(run, run[is_deep])
    # With no continuum on one side, it could be a step.
    return in_trough if is_deep.any() and not in_trough[[0, -1]].any() else None


def _chosen_noise(
    near: Stretch, seen: Background, options: AbsorberOptions, *, is_exact: bool
) -> tuple[Floats, Noise]:
    if options.error_scale != "auto":
        return near.error, Noise(options.error_scale)
    if is_exact or not options.preset.rescales_errors:
        return near.error, AS_STATED
    return seen.error, seen.noise


def _dimming(near: Stretch, seen: Background, is_outside: Bools, middle: int) -> float:
    """A forest dims both sides of a region, where one strong system dims only its own."""
    weight = np.maximum(seen.level, 0.0) / near.error**2
    sides = weight * is_outside * [near.index < middle, near.index > middle]
    shares = [
        1.0 - float(side @ near.flux / (side @ seen.level))
        for side in sides
        if np.count_nonzero(side) >= 0.2 * _SURROUNDINGS[1]
    ]
    return max(min(shares, default=0.0), 0.0)


def _continuum(
    near: Stretch,
    seen: Background,
    weight: Floats,
    is_fitted: Bools,
    is_outside: Bools,
    has_own: bool,
) -> Continuum | None:
    """Return the continuum as the pixels beside a region leave it, or None if it has no flux."""
    is_clear, (fitted,) = seen.weight > 0.0, np.nonzero(is_fitted)
    level = float(seen.level[fitted].sum()) / len(fitted)
    level_error = 1.0 / math.sqrt(weight[fitted].sum())
    is_unseen = level < DIP_SIGMAS * level_error
    if (has_own and level < 0.5) or (is_unseen and 2.0 * DIP_SIGMAS * level_error > 1.0):
        # The data hide the continuum, so that of the file, or of a normalised spectrum, stands.
        return Continuum.unseen(len(fitted))
    if is_unseen:
        return None
    beside = weight * (is_clear & is_outside & ~is_fitted)
    return seen.spline.prior(near.flux, beside, weight[fitted], fitted)


def _instrument_error(pixels: Records) -> Floats:
    """Return what a real spectrograph leaves unknown: its zero level, wings and wavelengths.

    At a high S/N they exceed the noise in a strong line, and would pass for components.
    """
    slope = np.gradient(pixels["flux"], C_KMS * np.log(pixels["wave"]))
    depth = _DEPTH_ERROR * (1.0 - pixels["flux"])
    return np.asarray(np.hypot(depth, _SHIFT_ERROR * pixels["fwhm_kms"] * slope))


def _records(arm: Spectrum, fitted: Stretch, unit: Floats, options: AbsorberOptions) -> Records:
    if (fitted.error / unit).min() < _MIN_ERROR:
        raise InputError(
            f"{arm.name} has errors under {_MIN_ERROR:g} of the continuum near "
            f"{arm.wave_aa[fitted.index[0]]:.0f} A. Give them in the unit of the flux, and set "
            "those of bad pixels to 0."
        )
    pixels = np.zeros(len(unit), PIXEL)
    pixels["wave"], pixels["flux"] = arm.wave_aa[fitted.index], fitted.flux / unit
    pixels["error"] = np.minimum(fitted.error / unit, 1e12)
    has_own = arm.continuum is not None and not options.levels
    pixels["continuum"] = unit * (arm.continuum[fitted.index] if has_own else 1.0)  # type: ignore[index]
    return pixels
