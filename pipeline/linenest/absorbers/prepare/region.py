"""A run of fitted pixels in one arm, with the continuum and the noise found around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import good_pixels, resolution_of, within
from linenest.absorbers.prepare.continuum import (
    Continuum,
    Trace,
    fit_locally,
    looks_normalised,
    trace,
)
from linenest.absorbers.prepare.noise import (
    AS_STATED,
    Noise,
    has_noise,
    impossible_pixels,
    measure_noise,
    median,
    pixel_scatter,
    spikes,
)
from linenest.absorbers.prepare.normalised import require_normalised
from linenest.absorbers.prepare.transitions import MIN_PIXELS
from linenest.absorbers.records import PIXEL
from linenest.arrays import Bools, Floats, Records
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest.io.spectrum import Spectrum

# Each of these is the larger of a velocity and a number of pixels, to either side of a region.
_SURROUNDINGS_KMS, _SURROUNDINGS_PIXELS = 4000.0, 150  # for the noise
_SIDES_KMS, _SIDES_PIXELS = 800.0, 25  # for the continuum
_WIDEST_DIP_KMS, _WIDEST_DIP_PIXELS = 1200.0, 25
_LINE_SIGMA_KMS = 14.0  # of a usual component, before the instrument
_MIN_ERROR = 1e-6  # of the continuum: single precision resolves no less
_DEPTH_ERROR, _SHIFT_ERROR = 0.015, 0.04  # shares of the absorption, and of the FWHM
_DAMPED_ORDER = 4
_WILD = 1e4  # times the usual flux: no continuum, even if several such pixels lie together
_SKY_POWER = 0.2
_MIN_POOL = 30  # pixels outside the windows, for the noise to rest on them alone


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

    @property
    def error_scale(self) -> float:
        """The true error of a usual line's depth over what the stated errors give."""
        return self.noise.scale / math.sqrt(self.line_weight)

    def keeping(self, is_kept: Bools) -> Region:
        own = self.continuum
        continuum = Continuum(own.unit[is_kept], own.level[is_kept], own.modes[:, is_kept])
        return replace(self, pixels=self.pixels[is_kept], continuum=continuum)


@dataclass(frozen=True)
class Setting:
    """What lies around a region, in observed Angstrom."""

    windows_aa: Sequence[Pair]  # in which the system itself may absorb
    fitted_aa: Sequence[Pair]
    forest_edge_aa: float
    is_damped: bool  # its wings reach beyond the fitted pixels


@dataclass(frozen=True)
class _Pixels:
    """The good pixels of a region and its surroundings, over the file's own continuum."""

    index: NDArray[np.intp]
    wave_aa: Floats
    flux: Floats
    error: Floats

    def keeping(self, is_kept: Bools) -> _Pixels:
        values = (own[is_kept] for own in (self.wave_aa, self.flux, self.error))
        return _Pixels(self.index[is_kept], *values)


def cut_region(
    arm: Spectrum, span: tuple[int, int], setting: Setting, options: AbsorberOptions
) -> Region | None:
    """Return the region of a span of pixels, or None if it has no continuum to absorb."""
    edges_aa = _pixel_edges(arm.wave_aa[slice(*span)])
    pixel_kms = C_KMS * math.log(median(edges_aa[1] / edges_aa[0]))
    fwhm_kms = resolution_of(arm).fwhm_kms(arm.wave_aa[slice(*span)])
    _require_sampled(arm.name, float(fwhm_kms.min()), pixel_kms)
    if options.levels:
        require_normalised(arm, span, options.levels)
    blur_pixels = math.hypot(median(fwhm_kms) * SIGMA_PER_FWHM / pixel_kms, 0.29)
    line_pixels = math.hypot(blur_pixels, _LINE_SIGMA_KMS / pixel_kms)
    widest = int(max(_WIDEST_DIP_KMS / pixel_kms, _WIDEST_DIP_PIXELS))

    every = _surroundings(arm, span, pixel_kms, setting, options)
    near, scatter = _without_strays(every, blur_pixels, widest, options)
    is_fitted = (span[0] <= near.index) & (near.index < span[1])
    if is_fitted.sum() < MIN_PIXELS:
        return None
    velocity_kms = C_KMS * np.log(near.wave_aa / near.wave_aa[0])
    traced = trace(velocity_kms, near.flux, near.error, scatter or 1.0, line_pixels, widest)
    is_outside = ~within(near.wave_aa, setting.windows_aa)
    if setting.is_damped and options.finds_neighbours:
        is_fitted &= ~_forest(traced.is_clear, is_outside)
    is_exact = resolution_of(arm).origin == "mock"  # its continuum and its errors are the truth
    is_doubted = bool(scatter) and not is_exact
    noise = _noise(near, traced, is_outside, line_pixels, options, is_doubted=is_doubted)

    continuum: Continuum | None = Continuum.fixed(int(is_fitted.sum()))
    if not (options.levels or is_exact):
        side = max(_SIDES_KMS / pixel_kms, _SIDES_PIXELS) * (not setting.is_damped)
        is_near = (span[0] - side <= near.index) & (near.index < span[1] + side)
        continuum = _continuum(arm, near, traced, noise, is_near, is_fitted, setting)
    if continuum is None:
        return None
    pixels = _records(arm, near.keeping(is_fitted), continuum.unit, options)
    rows = near.index[is_fitted] - span[0]
    pixels["wave_low"], pixels["wave_high"] = edges_aa[:, rows]
    pixels["fwhm_kms"] = fwhm_kms[rows]
    if options.error_scale == "auto" and noise != AS_STATED:
        raised = near.error[is_fitted] / median(near.error[traced.is_clear | is_fitted])
        pixels["error"] = _instrument_error(pixels, raised, noise)
    return Region(
        pixels,
        resolution_of(arm),
        continuum,
        noise,
        noise.line_weight(line_pixels),
        n_dips=int(is_outside[traced.line_starts].sum()),
        searched_kms=pixel_kms * int(is_outside.sum()),
        dimming=_dimming(near, traced, is_outside, sum(span) // 2) * options.finds_neighbours,
        has_rejects=len(pixels) < np.diff(np.searchsorted(every.index, span))[0],
    )


def _pixel_edges(wave_aa: Floats) -> Floats:
    steps_aa = np.diff(wave_aa)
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
    pixel_kms: float,
    setting: Setting,
    options: AbsorberOptions,
) -> _Pixels:
    reach = int(max(_SURROUNDINGS_KMS / pixel_kms, _SURROUNDINGS_PIXELS))
    ratio = math.exp(1.2 * reach * pixel_kms / C_KMS)  # bounds them across a gap in the rows
    blue_aa, red_aa = arm.wave_aa[span[0]] / ratio, arm.wave_aa[span[1] - 1] * ratio
    if setting.forest_edge_aa < arm.wave_aa[span[0]]:
        blue_aa = max(blue_aa, setting.forest_edge_aa)
    first, last = np.searchsorted(arm.wave_aa, [blue_aa, red_aa])
    index = good_pixels(arm, max(first, span[0] - reach), min(last, span[1] + reach), options)
    unit = 1.0 if arm.continuum is None else arm.continuum[index]
    return _Pixels(index, arm.wave_aa[index], arm.flux[index] / unit, arm.error[index] / unit)


def _without_strays(
    near: _Pixels, blur_pixels: float, widest: int, options: AbsorberOptions
) -> tuple[_Pixels, float]:
    """Return the pixels that an absorbed continuum can give, and their scatter (0 if none)."""
    ceiling = 1.2 * options.levels[1] if options.levels else 0.0
    for is_fine in (False, True) if options.preset.clips_outliers else (False,):
        if len(near.flux) < MIN_PIXELS:
            return near, 0.0
        scatter = pixel_scatter(near.flux, near.error)
        error = near.error * min(max(scatter, 1.0), _WILD)
        running = ndimage.median_filter(near.flux, 7, mode="mirror")
        top = ndimage.maximum_filter1d(running, widest, mode="mirror")
        top = np.minimum(top, _WILD * median(np.abs(near.flux) + error))
        if is_fine:
            is_stray = spikes(near.flux, error, top, blur_pixels)
            is_stray[1:-1] &= near.index[2:] - near.index[:-2] == 2
        else:
            is_stray = impossible_pixels(near.flux, error, np.maximum(top, ceiling))
        near = near.keeping(~is_stray) if is_stray.any() else near
    return near, scatter * has_noise(scatter)


def _forest(is_clear: Bools, is_outside: Bools) -> Bools:
    """Return the dips that do not reach a window. Damping wings cross too many to fit them."""
    run = np.cumsum(is_clear)
    return np.asarray(~is_clear & ~np.isin(run, run[~is_clear & ~is_outside]))


def _dimming(near: _Pixels, traced: Trace, is_outside: Bools, middle: int) -> float:
    """A forest dims both sides of a region, where one strong system dims only its own."""
    weight = np.maximum(traced.curve, 0.0) / near.error**2
    sides = weight * is_outside * [near.index < middle, near.index > middle]
    shares = [
        1.0 - float(own @ near.flux / (own @ traced.curve))
        for own in sides
        if np.count_nonzero(own) >= _MIN_POOL
    ]
    return max(min(shares, default=0.0), 0.0)


def _noise(
    near: _Pixels,
    traced: Trace,
    is_outside: Bools,
    line_pixels: float,
    options: AbsorberOptions,
    *,
    is_doubted: bool,
) -> Noise:
    if options.error_scale != "auto":
        return Noise(options.error_scale)
    if not options.preset.rescales_errors or not is_doubted:
        return AS_STATED
    n_clear = int(traced.is_clear.sum())
    residual = (near.flux - traced.curve) / near.error
    residual *= math.sqrt(n_clear / max(n_clear - traced.n_terms, 0.5 * n_clear))
    is_clear = traced.is_clear & (residual < 7.0 * median(np.abs(residual[traced.is_clear])))
    is_apart = is_clear & is_outside
    pool = is_apart if is_apart.sum() >= _MIN_POOL else is_clear
    return measure_noise(residual, pool, line_pixels)


def _continuum(
    arm: Spectrum,
    near: _Pixels,
    traced: Trace,
    noise: Noise,
    is_near: Bools,
    is_fitted: Bools,
    setting: Setting,
) -> Continuum | None:
    is_clear, is_fitted, near = traced.is_clear[is_near], is_fitted[is_near], near.keeping(is_near)
    curve = traced.curve[is_near]
    if setting.is_damped:
        is_clear = is_clear & (curve > 0.8 * np.percentile(curve, 90))
    counted = is_clear if is_clear.any() else ~is_clear
    weight = near.error[counted] ** -2.0
    level = float(weight @ near.flux[counted] / weight.sum())
    level_error = noise.pixel_scale / math.sqrt(weight.sum())
    is_unseen = level < 3.0 * level_error
    order = None
    if setting.is_damped:  # no pixel is clear of its wings, so the fit itself finds the shape
        order, is_clear = 1 if looks_normalised(level) else _DAMPED_ORDER, np.zeros_like(is_clear)
    if (arm.continuum is not None and level < 0.5) or (is_unseen and 6.0 * level_error > 1.0):
        # The data hide the continuum, so that of the file, or of a normalised spectrum, stands.
        level, is_clear, order = 1.0, np.zeros_like(is_clear), 0
    elif is_unseen:
        return None
    is_beside = is_clear & ~within(near.wave_aa, setting.fitted_aa) & ~is_fitted
    velocity_kms, pixels = C_KMS * np.log(near.wave_aa), (is_clear, is_beside, is_fitted)
    return fit_locally(velocity_kms, near.flux, near.error, noise, level, pixels, order)


def _instrument_error(pixels: Records, raised: Floats, noise: Noise) -> Floats:
    """Return the errors, with what a real spectrograph leaves unknown.

    Where sky lines have `raised` the errors, residuals are larger still. And at a high S/N the zero
    level, wings and wavelengths exceed the noise in a strong line, and would pass for components.
    """
    slope = np.gradient(pixels["flux"], C_KMS * np.log(pixels["wave"]))
    extra = np.hypot(
        _DEPTH_ERROR * (1.0 - pixels["flux"]), _SHIFT_ERROR * pixels["fwhm_kms"] * slope
    )
    stated = pixels["error"] * np.maximum(raised, 1.0) ** _SKY_POWER
    return np.asarray(np.hypot(stated, extra / noise.scale))


def _records(arm: Spectrum, fitted: _Pixels, unit: Floats, options: AbsorberOptions) -> Records:
    if np.min(fitted.error / unit) < _MIN_ERROR:
        raise InputError(
            f"{arm.name} has errors under {_MIN_ERROR:g} of the continuum near "
            f"{fitted.wave_aa[0]:.0f} A. Give them in the unit of the flux, and set those of bad "
            "pixels to 0."
        )
    pixels = np.zeros(len(unit), PIXEL)
    pixels["wave"], pixels["flux"] = fitted.wave_aa, fitted.flux / unit
    pixels["error"] = np.minimum(fitted.error / unit, 1e12)
    has_own = arm.continuum is not None and not options.levels
    pixels["continuum"] = unit * (arm.continuum[fitted.index] if has_own else 1.0)  # type: ignore[index]
    return pixels
