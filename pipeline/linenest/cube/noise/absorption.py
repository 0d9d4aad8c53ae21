"""Matched filters along a spectrum, and the dips that they find."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.level import correlation_factor, variance_factor, weighted_sum_variance

_FALSE_RATE = 0.003
# Measured on pure noise, white and smoothed, of 40 to 300 channels.
_TRIALS_PER_CHANNEL = 5.0
_WING_CHANNELS = 2


def significant_snr(n_channels: NDArray[np.integer], rho: Reals) -> Floats:
    """Return the matched-filter S/N that pure noise passes in about 0.3% of spectra.

    It is a quantile of Student's distribution, since each spectrum's noise is itself measured.
    """
    counts, where = np.unique(np.maximum(n_channels, 1), return_inverse=True)
    n_trials = _TRIALS_PER_CHANNEL * counts / correlation_factor(rho)
    return np.asarray(
        -special.stdtrit(counts / variance_factor(rho), _FALSE_RATE / n_trials)[where]
    )


def matched_filters(snr: Reals, rho: Reals) -> Iterator[tuple[float, Reals]]:
    """Yield the sigma in channels of ever wider, nearly Gaussian filters, and the S/N under each.

    Each filter smooths the one before with the taps 1, 2, 1, twice as far apart.
    """
    yield 0.0, snr
    for step, sigma, norm in _filters(snr.shape[1], tuple(rho)):
        snr = _smoothed(snr, step)
        yield sigma, snr * norm


def find_dips(snr: Reals, least_snr: Reals, rho: Reals) -> Bools:
    """Mark the absorbed channels of spectra, given less their baseline and over their noise."""
    absorbed = np.zeros(snr.shape, bool)
    deepest = functools.reduce(np.minimum, (part for _, part in matched_filters(snr, rho)))
    (rows,) = np.nonzero(deepest.min(axis=1) < -least_snr)
    for row in rows:
        left = snr[row].copy()
        is_low = _smoothed(left[None], 1)[0] < 0
        while (dip := _deepest_dip(left, least_snr[row], rho)) is not None:
            # A dip ends where the spectrum regains its baseline; noise hides its outer wings.
            dip = ndimage.binary_propagation(dip, mask=dip | is_low)
            absorbed[row] |= ndimage.binary_dilation(dip, iterations=_WING_CHANNELS)
            left[absorbed[row]] = 0
    return absorbed


def _deepest_dip(snr: Reals, least_snr: float, rho: Reals) -> Bools | None:
    """Mark the core of the most significant dip of one spectrum, if it has one."""
    depth, sigma, centre = min(
        (part.min(), sigma, part.argmin()) for sigma, part in matched_filters(snr[None], rho)
    )
    if depth > -least_snr:
        return None
    return np.asarray(np.abs(np.arange(len(snr)) - centre) <= 1.5 * sigma)


def _smoothed(values: Reals, step: int) -> Reals:
    total = values + values
    total[:, step:] += values[:, :-step]
    total[:, :-step] += values[:, step:]
    return total


@functools.lru_cache(8)
def _filters(n_channels: int, rho: tuple[float, ...]) -> list[tuple[int, float, float]]:
    """Return each filter's step, its sigma, and the factor that gives its output unit variance."""
    taps: Reals = np.ones((1, 1))
    filters, step = [], 1
    while step <= max(n_channels // 10, 1):
        taps = _smoothed(np.pad(taps, [(0, 0), (step, step)]), step)
        variance = float(weighted_sum_variance(np.array(rho), taps[0]))
        filters.append((step, math.sqrt((4 * step**2 - 1) / 6), variance**-0.5))
        step *= 2
    return filters
