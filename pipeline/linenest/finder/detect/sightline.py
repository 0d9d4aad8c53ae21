"""From a quasar's arms, as observed, to the normalised pixels that are searched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Floats
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.finder.detect.continuum import Bins, fit_continuum, running_median, wary_level
from linenest.finder.detect.filters import (
    Filtered,
    clipped_scatter,
    matched,
    noise_scale,
    widths_kms,
)
from linenest.finder.detect.spans import inside
from linenest.finder.detect.species import INFALL_KMS, Doublet, position_kms, shift_kms
from linenest.finder.detect.troughs import Troughs, absorbing_bands, find_outflows
from linenest.io.spectrum import Spectrum

LYMAN_ALPHA_KMS = float(position_kms(1215.67))
_LEAST_PIXELS, _LEAST_SPAN_KMS = 30, 1000.0
_FOREST_MARGIN_KMS = 1000.0
_N_ROUNDS = 3
_LINE_SNR, _SPIKE_SNR = 3.3, 4.5
_LEAST_SCALE, _SCALE_DOUBT = 0.8, 1.1  # of the file's errors
_SKY_EXCESS, _SKY_FLOOR_KMS = 1.25, 3000.0
_WORST_CONTINUUM = 0.3  # relative error

PIXEL = np.dtype(
    [
        *[(name, float) for name in ("position_kms", "depth", "weight", "sigma_kms")],
        *[(name, float) for name in ("continuum_error", "continuum_length_kms")],
        *[(name, bool) for name in ("is_line", "is_sky", "is_spike")],
        ("arm", np.intp),
    ],
    align=True,
)
"""`depth` is 1 - flux / continuum, `weight` its inverse variance and `sigma_kms` the width of an
unresolved line."""


@dataclass(frozen=True)
class Sightline:
    """The usable pixels of all arms, by increasing wavelength, from Lyman-alpha emission on."""

    pixels: NDArray[np.void]
    quasar_kms: float  # c ln(1 + z)
    outflows_kms: Floats  # the velocities of broad absorption lines, about the quasar

    @classmethod
    def of(cls, arms: Sequence[Spectrum], z_qso: float) -> Sightline:
        """Normalise arms, each of which has its resolution."""
        quasar_kms = float(shift_kms(z_qso))
        raw = [_Arm.of(arm, LYMAN_ALPHA_KMS + quasar_kms) for arm in arms]
        usable = {index: arm for index, arm in enumerate(raw) if arm.is_usable()}
        found = [Troughs.of(arm.bins(arm.weight), quasar_kms) for arm in usable.values()]
        outflows_kms = find_outflows(found, quasar_kms)
        parts = [np.empty(0, PIXEL)]
        for (index, arm), troughs in zip(usable.items(), found, strict=True):
            arm = arm.without(
                inside(arm.position_kms, troughs.with_echoes(outflows_kms, quasar_kms))
            )
            if arm.is_usable():
                parts.append(_normalise(arm, LYMAN_ALPHA_KMS + quasar_kms))
                parts[-1]["arm"] = index
        pixels = np.concatenate(parts)
        return cls(
            pixels[np.argsort(pixels["position_kms"], kind="stable")], quasar_kms, outflows_kms
        )

    def searched_kms(self, doublet: Doublet) -> tuple[float, float]:
        """Return the positions between which a doublet's stronger line is sought."""
        return (
            LYMAN_ALPHA_KMS + self.quasar_kms + _FOREST_MARGIN_KMS,
            doublet.rest_kms + self.quasar_kms + INFALL_KMS,
        )


@dataclass(frozen=True)
class _Arm:
    """Good pixels, in a unit of flux that makes the usual error 1."""

    position_kms: Floats
    flux: Floats
    weight: Floats
    sigma_kms: Floats
    is_bright_sky: Bools

    @classmethod
    def of(cls, spectrum: Spectrum, bluest_kms: float) -> _Arm:
        assert spectrum.resolution is not None
        position = position_kms(spectrum.wave_aa)
        pixel_kms = ndimage.minimum_filter1d(np.gradient(position), 3)
        blur_kms = SIGMA_PER_FWHM * spectrum.resolution.fwhm_kms(spectrum.wave_aa)
        sigma_kms = np.hypot(blur_kms, pixel_kms / math.sqrt(12.0))
        is_kept = np.isfinite(spectrum.error) & (position > bluest_kms)
        unit = np.median(spectrum.error[is_kept]) if is_kept.any() else 1.0
        weight = np.clip(spectrum.error / unit, 1e-4, 1e8) ** -2
        is_sky = np.zeros_like(is_kept) if spectrum.bright_sky is None else spectrum.bright_sky
        return cls(position, spectrum.flux / unit, weight, sigma_kms, is_sky).without(~is_kept)

    def is_usable(self) -> bool:
        return (
            self.flux.size >= _LEAST_PIXELS and float(np.ptp(self.position_kms)) > _LEAST_SPAN_KMS
        )

    def without(self, is_dropped: Bools) -> _Arm:
        return _Arm(*(values[~is_dropped] for values in vars(self).values()))

    def bins(self, weight: Floats) -> Bins:
        return Bins.of(self.position_kms, self.flux, weight)


def _normalise(arm: _Arm, lyman_alpha_kms: float) -> NDArray[np.void]:
    """Find the continuum, the lines and the noise, each in turn with the help of the others."""
    position, is_sky = arm.position_kms, _find_sky(arm)
    bins = arm.bins(arm.weight)
    level = reference = running_median(bins.flux)
    is_line = np.zeros(position.size, bool)
    narrowest_kms = float(np.median(arm.sigma_kms))
    for _ in range(_N_ROUNDS):
        deficit = np.interp(position, bins.centre_kms, reference) - arm.flux
        # A misfit taken for noise would stiffen the spline, and so last.
        quiet = matched(position, deficit, arm.weight * ~is_line, narrowest_kms).sharpened()
        weight = _true_weight(arm, quiet, is_sky, is_line)
        is_line = _find_lines(position, deficit, weight, narrowest_kms)
        unabsorbed = arm.bins(np.where(is_line, 1e-6, 1.0) * weight)
        continuum = fit_continuum(unabsorbed, level, lyman_alpha_kms)
        level = continuum.level
        reference = wary_level(level, bins, np.interp(bins.centre_kms, position, is_line) > 0)
    level, error, length_kms = (
        np.interp(position, bins.centre_kms, values) for values in vars(continuum).values()
    )
    quiet = matched(position, level - arm.flux, arm.weight * ~is_line, narrowest_kms)
    weight = _true_weight(arm, quiet, is_sky, is_line)
    sharp = matched(position, level - arm.flux, weight, narrowest_kms)
    is_impossible = arm.flux * np.sqrt(weight) < -_SPIKE_SNR - 0.2 * level * np.sqrt(weight)

    pixels = np.zeros(position.size, PIXEL)
    pixels["position_kms"], pixels["sigma_kms"] = position, arm.sigma_kms
    pixels["depth"] = 1.0 - arm.flux / np.where(level > 0, level, 1.0)
    pixels["is_spike"] = sharp.covers(sharp.snr < -_SPIKE_SNR, position, 0.5) | is_impossible
    pixels["weight"] = weight * level**2 * np.where(pixels["is_spike"], 1e-4, 1.0)
    pixels["continuum_error"], pixels["continuum_length_kms"] = error, length_kms
    pixels["is_line"], pixels["is_sky"] = is_line, is_sky
    is_air = inside(position, absorbing_bands(position, is_line))
    return np.compress((level > 0) & (error < _WORST_CONTINUUM) & ~is_air, pixels)


def _find_sky(arm: _Arm) -> Bools:
    """Return the pixels whose errors stand out, as they do on sky lines and telluric lines."""
    size = round(_SKY_FLOOR_KMS / np.median(np.diff(arm.position_kms))) | 1
    best = ndimage.percentile_filter(arm.weight, 70, min(size, arm.weight.size), mode="reflect")
    return np.asarray(arm.is_bright_sky | (arm.weight * _SKY_EXCESS**2 < best))


def _true_weight(arm: _Arm, quiet: Filtered, is_sky: Bools, is_line: Bools) -> Floats:
    """Return the weights that give the narrowest lines their true S/N, on sky lines and off."""
    scale = np.interp(arm.position_kms, quiet.grid_kms, noise_scale(quiet))
    # The measured scale has an error of its own, so the file's errors get the benefit of the doubt.
    scale = np.maximum(scale, np.clip(_SCALE_DOUBT * scale, _LEAST_SCALE, 1.0))
    on_sky = is_sky & ~is_line
    excess = clipped_scatter(quiet.at(quiet.snr, arm.position_kms[on_sky]) / scale[on_sky])
    return np.asarray(arm.weight / (scale * np.where(is_sky, max(excess, 1.0), 1.0)) ** 2)


def _find_lines(
    position_kms: Floats, deficit: Floats, weight: Floats, narrowest_kms: float
) -> Bools:
    """Return the pixels of absorption lines. A wide filter sees only what narrow ones leave."""
    is_line = np.zeros(position_kms.size, bool)
    for sigma_kms in widths_kms(narrowest_kms, 2.0):
        filtered = matched(position_kms, deficit, weight * ~is_line, sigma_kms)
        scale = max(clipped_scatter(filtered.snr[filtered.precision > 0]), 1.0)
        is_line |= filtered.covers(filtered.snr > _LINE_SNR * scale, position_kms, 1.5)
    return is_line
