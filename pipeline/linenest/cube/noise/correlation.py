"""The correlation of the noise between channels."""

import math

import numpy as np

from linenest.arrays import Floats, Reals
from linenest.cube.noise.level import (
    MIN_FREE_CHANNELS,
    WHITE,
    LineFree,
    correlation_factor,
    differences,
    find_line_free,
    quietest_channels,
)
from linenest.cube.noise.model import Voxels, robust_rms

MAX_LAG = 16
LEAST_RISE = 0.035  # of the variogram from one lag to the next, as a share of its level
_HANNING = np.array([0.25, 0.5, 0.25])
# From no smoothing, through Hanning's, to Hanning's twice.
_SMOOTHINGS = [np.array([side, 1 - 2 * side, side]) for side in np.linspace(0, 0.25, 26)]
_SMOOTHINGS += [np.convolve(_HANNING, kernel) for kernel in _SMOOTHINGS[1:]]


def measure_correlation(voxels: Voxels, basis: Reals) -> tuple[Reals, LineFree]:
    """Return the noise correlation at lags 1, 2, ..., pooled over the line-free channels.

    Lags whose correlation is not significant are left off, so white noise gives an empty array.
    The line-free channels that were used come with it.
    """
    # Lines are found against the noise and the noise is measured between lines, so alternate.
    # The quietest channels start rho low; from too high, lines would pass for noise and stay so.
    noise = quietest_channels(voxels, basis)
    for _ in range(2):
        noise = find_line_free(voxels, basis, _correlation_from_variogram(noise))
    return _correlation_from_variogram(noise), noise


def correlation_under_lines(voxels: Voxels, n_sharing: float = 1.0) -> tuple[Floats, float]:
    """Return the correlation as the shortest scales show it, and the highest k that they allow.

    Resolved lines have no power there, so this needs no free channels. It takes the smoothing that
    gives the measured ratio of sixth to fourth differences. `n_sharing` pixels share their noise.
    """
    fourth, sixth = differences(voxels, 4), differences(voxels, 6)
    scale = robust_rms(fourth)[:, None]
    kept = np.isfinite(sixth) & (np.abs(fourth) < 4 * scale)
    if kept.sum() < MIN_FREE_CHANNELS:
        return WHITE, math.inf
    scale = np.maximum(scale, np.nanmedian(scale))
    ratio = math.sqrt(np.sum((sixth / scale)[kept] ** 2) / np.sum((fourth / scale)[kept] ** 2))
    error = 0.35 / math.sqrt(kept.sum() / n_sharing)  # relative; measured on Hanning noise
    ratios = np.array([_gain(kernel, 6) / _gain(kernel, 4) for kernel in _SMOOTHINGS])
    likeliest, widest = (
        int(np.abs(ratios - value).argmin()) for value in (ratio, ratio * (1 - 3 * error))
    )
    is_white = ratio * (1 + 2 * error) > ratios[5]
    rho = WHITE if is_white else _correlation_of(_SMOOTHINGS[likeliest])
    return rho, correlation_factor(_correlation_of(_SMOOTHINGS[widest]))


def usual_sharpness(rho: Reals) -> float:
    """Return the rms of fourth differences of unit noise that is smoothed about as `rho` says."""
    factors = np.array([correlation_factor(_correlation_of(kernel)) for kernel in _SMOOTHINGS])
    return _gain(_SMOOTHINGS[np.abs(factors - correlation_factor(rho)).argmin()], 4)


def _gain(kernel: Floats, order: int) -> float:
    return float(np.linalg.norm(np.diff(np.pad(kernel, order), order)) / np.linalg.norm(kernel))


def _correlation_of(kernel: Floats) -> Floats:
    rho = np.correlate(kernel, kernel, "full")[len(kernel) :] / (kernel @ kernel)
    return np.asarray(rho[rho > 0.01])


def _correlation_from_variogram(noise: LineFree) -> Reals:
    """Compare the scatter of differences at short lags with the level at which it settles.

    A difference does not depend on the spectrum's offset. Products of residuals do, and give a
    plateau that never sums to a stable k.
    """
    levels, n_pairs = _variogram(noise)
    if len(levels) < 3 or not levels.all():
        return WHITE
    ahead = (levels[1:-1] + levels[2:]) / 2
    # The first lag must be significant; after it, dropping a real lag is the worse mistake.
    n_sigma = np.where(np.arange(len(ahead)) == 0, 2.75, 1.25)
    error = np.sqrt(1.5 / n_pairs[2:])
    settled = ahead - levels[:-2] < np.maximum(LEAST_RISE, n_sigma * error) * ahead
    # Noise climbs ever more slowly to its level. Ripples and missed broad lines add a term in
    # lag squared, so where the climb has slowed and slows no more, the noise has settled.
    steps = np.diff(levels, prepend=0.0)
    turned = (steps[1:-1] < 0.5 * steps[:-2]) & (steps[2:] > 0.9 * steps[1:-1])
    n_lags = int(np.argmax(np.append(settled | turned, True)))
    if error[0] < 0.01:  # enough pairs to measure that term and take it off
        lag_squared = np.arange(1.0, len(levels) + 1) ** 2
        levels = levels - lag_squared * max(0.0, steps[n_lags + 1] / (2 * n_lags + 3))
    rho: Reals = 1 - levels[:n_lags] / levels[n_lags : n_lags + 2].mean()
    return rho[np.logical_and.accumulate((rho > 0) & (rho < 1))]


def _variogram(noise: LineFree) -> tuple[Reals, Reals]:
    """Return the mean squared difference of free channels at lags 1, 2, ..., and the counts."""
    usable = noise.free.any(axis=1) & np.isfinite(noise.rms)
    levels, n_pairs = [], []
    if usable.any():
        rms, free = noise.rms[usable], noise.free[usable]
        # Dividing every spectrum by its own rms would bias rho low; only tame the noisiest.
        scaled = noise.residual[usable] / np.maximum(rms, 1.5 * np.median(rms))[:, None]
        for lag in range(1, min(MAX_LAG + 2, free.shape[1] // 4) + 1):
            both = free[:, lag:] & free[:, :-lag]
            if both.sum() < MIN_FREE_CHANNELS:
                break
            levels.append(np.mean((scaled[:, lag:] - scaled[:, :-lag])[both] ** 2))
            n_pairs.append(both.sum())
    return np.array(levels, float), np.array(n_pairs, float)
