"""Matched filters along a spectrum, and the dips that they find."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.level import correlation_factor, variance_factor, weighted_sum_variance
from linenest.cube.noise.model import cached_rows

_FALSE_RATE = 0.003
# Measured on pure noise, white and smoothed, of 40 to 300 channels.
_TRIALS_PER_CHANNEL = 5.0
_FEWER_TRIALS = 0.98
_CORE_SIGMAS, _WING_CHANNELS = 1.5, 2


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


def filter_extremes(snr: Reals, rho: Reals) -> tuple[Reals, Reals]:
    """Return each spectrum's lowest and highest S/N under all the `matched_filters`."""
    lowest, highest = np.zeros((2, len(snr)), snr.dtype)
    for rows in cached_rows(*snr.shape):
        # With the spectra side by side in memory, every pass is one long run.
        for _, part in matched_filters(np.asfortranarray(snr[rows]), rho):
            np.minimum(lowest[rows], part.min(axis=1), out=lowest[rows])
            np.maximum(highest[rows], part.max(axis=1), out=highest[rows])
    return lowest, highest


def find_dips(snr: Reals, n_channels: NDArray[np.integer], rho: Reals) -> Bools:
    """Mark the absorbed channels of spectra, given less their baseline and over their noise."""
    # These filters are fewer than the shapes that a fit tries.
    absorbed, least_snr = (
        np.zeros(snr.shape, bool),
        _FEWER_TRIALS * significant_snr(n_channels, rho),
    )
    (rows,) = np.nonzero(filter_extremes(snr, rho)[0] < -least_snr)
    is_low, along = _smoothed(snr[rows], 1) < 0, np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]], bool)
    while rows.size:
        dips = strongest_dip(snr[rows] * ~absorbed[rows], least_snr[rows], rho, alone=False)
        # A dip ends where the spectrum regains its baseline; noise hides its outer wings.
        dips = ndimage.binary_propagation(dips, along, dips | is_low)
        dips = ndimage.maximum_filter1d(dips, 2 * _WING_CHANNELS + 1)
        is_new = (dips & ~absorbed[rows]).any(axis=1)
        absorbed[rows] |= dips
        rows, is_low = rows[is_new], is_low[is_new]
    return absorbed


def strongest_dip(snr: Reals, least_snr: Reals, rho: Reals, *, alone: bool = True) -> Bools:
    """Mark the core of each spectrum's most significant dip, if that passes `least_snr`.

    With `alone`, it must also be more significant than any line.
    """
    sigmas, parts = zip(*matched_filters(snr, rho), strict=True)
    depths, rows = np.array([part.min(axis=1) for part in parts]), np.arange(len(snr))
    best = depths.argmin(axis=0)
    centre = np.array([part.argmin(axis=1) for part in parts])[best, rows]
    highest = np.max([part.max(axis=1) for part in parts], axis=0) if alone else 0.0
    passes = -depths[best, rows] > np.maximum(least_snr, highest)
    reach = np.where(passes, _CORE_SIGMAS * np.array(sigmas)[best], -1.0)
    return np.asarray(np.abs(np.arange(snr.shape[1]) - centre[:, None]) <= reach[:, None])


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
