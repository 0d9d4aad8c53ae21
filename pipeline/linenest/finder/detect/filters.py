"""Matched filters for lines of any width, and the noise that they really show."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Floats
from linenest.constants import RMS_PER_MAD

STEPS_PER_SIGMA = 2
WIDEST_SIGMA_KMS = 230.0
_NARROWEST_SIGMA_KMS = 5.0
_KERNEL = np.exp(-0.5 * (np.arange(-7, 8) / STEPS_PER_SIGMA) ** 2)
_STEPS_PER_DRAW = 5  # of the filtered noise, between values that are nearly independent
_MANY_DRAWS, _FEW_DRAWS = 400, 40
_TREND_STEPS, _CORRELATED_STEPS = 31, 2.0 * math.sqrt(math.pi) * STEPS_PER_SIGMA
_CLIP, _CLIPPED_VARIANCE = 2.5, 0.911


@dataclass(frozen=True)
class Filtered:
    """The best Gaussian line of one width at each point of an even grid."""

    sigma_kms: float
    grid_kms: Floats
    snr: Floats  # positive for absorption
    precision: Floats  # 1 / the error of the line's central depth; 0 where there are no data
    scale: Floats  # by which the errors were multiplied

    def at(self, values: Floats, position_kms: Floats | float) -> Floats:
        return np.asarray(np.interp(position_kms, self.grid_kms, values, left=0.0, right=0.0))

    def scaled(self, scale: Floats) -> Filtered:
        return replace(self, snr=self.snr / scale, precision=self.precision / scale, scale=scale)

    def sharpened(self) -> Filtered:
        """Return the S/N less its running mean, with the variance that white noise had."""
        has_data = self.precision > 0
        mean, share = (
            ndimage.uniform_filter1d(own, _TREND_STEPS) for own in (self.snr, 1.0 * has_data)
        )
        snr = has_data * (self.snr - mean / np.maximum(share, 0.1))
        return replace(self, snr=snr / math.sqrt(1.0 - _CORRELATED_STEPS / _TREND_STEPS))

    def covers(self, is_hit: Bools, position_kms: Floats, n_sigmas: float) -> Bools:
        """Return which positions lie within some widths of a point that is hit."""
        size = 2 * round(n_sigmas * STEPS_PER_SIGMA) + 1
        return self.at(ndimage.maximum_filter1d(is_hit.astype(float), size), position_kms) >= 0.5


def widths_kms(narrowest_kms: float, factor: float) -> Floats:
    narrowest_kms = max(narrowest_kms, _NARROWEST_SIGMA_KMS)
    n_wider = max(round(math.log(WIDEST_SIGMA_KMS / narrowest_kms, factor)), 0)
    return np.asarray(narrowest_kms * factor ** np.arange(n_wider + 1.0))


def matched(position_kms: Floats, depth: Floats, weight: Floats, sigma_kms: float) -> Filtered:
    """Filter pixels, in increasing order, whose `weight` is the inverse variance of `depth`."""
    step_kms = sigma_kms / STEPS_PER_SIGMA
    cell = ((position_kms - position_kms[0]) / step_kms + 0.5).astype(np.intp)
    signal = ndimage.correlate1d(np.bincount(cell, weight * depth), _KERNEL, mode="constant")
    precision = np.sqrt(ndimage.correlate1d(np.bincount(cell, weight), _KERNEL**2, mode="constant"))
    snr = np.divide(signal, precision, out=np.zeros_like(signal), where=precision > 0)
    grid_kms = position_kms[0] + step_kms * np.arange(snr.size)
    return Filtered(sigma_kms, grid_kms, snr, precision, np.ones_like(snr))


def noise_scale(quiet: Filtered) -> Floats:
    """Return the scatter of a spectrum's S/N along it, after its lines were given no weight.

    A long stretch sets it, unless a short one is plainly noisier, as in a telluric band.
    """
    has_data, squares = quiet.precision > 0, quiet.snr**2
    start = clipped_scatter(quiet.snr[has_data]) ** 2
    variances = []
    for n_draws in (_MANY_DRAWS, _FEW_DRAWS):
        size, variance = n_draws * _STEPS_PER_DRAW, np.full_like(squares, start)
        for _ in range(3):
            is_kept = has_data & (squares < _CLIP**2 * np.maximum(variance, start))
            total = ndimage.uniform_filter1d(squares * is_kept, size) / _CLIPPED_VARIANCE
            share = ndimage.uniform_filter1d(is_kept.astype(float), size)
            variance = (total + start * 2 / n_draws) / (share + 2 / n_draws)
        variances.append(variance)
    chance = 1.0 + 2.0 * math.sqrt(2.0 / _FEW_DRAWS)
    return np.asarray(np.sqrt(np.maximum(variances[0], variances[1] / chance)))


def clipped_scatter(values: Floats) -> float:
    """Return the rms about 0 of the Gaussian core of some values, or 1 if they are too few."""
    if values.size < 20:
        return 1.0
    core = values[np.abs(values) <= _CLIP * RMS_PER_MAD * np.median(np.abs(values))]
    return max(math.sqrt(float(np.mean(core**2)) / _CLIPPED_VARIANCE), 1e-3)


def peaks(values: Floats, floor: Floats) -> NDArray[np.intp]:
    inner = values[1:-1]
    return np.flatnonzero((inner > floor[1:-1]) & (inner > values[:-2]) & (inner >= values[2:])) + 1
