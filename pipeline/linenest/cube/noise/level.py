"""The noise of spectra: which channels are free of lines, its level and its correlation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Reals
from linenest.cube.noise.baseline import baseline_basis, fit_baseline

MIN_FREE_CHANNELS = 8
MAX_LAG = 16
QUIET_SHARE = 0.4
LINE_THRESHOLD = 4.0
LINE_WIDTHS_CHANNELS = (1, 3, 7, 15)
LEAST_RISE = 0.035  # of the variogram from one lag to the next, as a share of its level
WHITE = np.zeros(0)


@dataclass(frozen=True)
class LineFree:
    """Spectra with their baselines removed, and the channels that hold only noise."""

    residual: Reals  # (n_spectra, n_channels); zero where blank
    free: Bools  # (n_spectra, n_channels); false in lines and blanks
    rms: Reals  # (n_spectra,); NaN for a blank or constant spectrum
    has_line: Bools  # (n_spectra,)


def correlation_factor(rho: Reals) -> float:
    """Return k = 1 + 2 sum(rho), by which correlation raises the variance of a long sum."""
    return max(1.0, 1.0 + 2.0 * float(np.sum(rho)))


def sum_variance(rho: Reals, width: int | NDArray[np.integer]) -> Reals:
    """Return the variance of a sum of `width` neighbouring values, each of variance one."""
    n_pairs = np.maximum(np.asarray(width)[..., None] - np.arange(1, len(rho) + 1), 0)
    variance: Reals = width + 2 * (n_pairs * rho).sum(axis=-1)
    return variance


def usable_channels(flux: Reals) -> Bools:
    """Mark the finite channels of the spectra (on the last axis) that are not constant."""
    finite = np.isfinite(flux)
    first = np.take_along_axis(flux, finite.argmax(axis=-1, keepdims=True), axis=-1)
    return np.asarray(finite & (finite & (flux != first)).any(axis=-1, keepdims=True))


def find_line_free(flux: Reals, rho: Reals = WHITE, baseline_order: int = 0) -> LineFree:
    """Mark the channels free of lines and measure the rms in them.

    Parameters
    ----------
    flux
        Shape (n_spectra, n_channels), with NaN for blanks. Runs of zeros count as blanks.
    rho
        Correlation of the noise at lags 1, 2, ... channels.
    """
    flux, valid, basis = prepare(flux, baseline_order)
    noise = _quietest_channels(flux, valid, basis)
    for _ in range(2):
        in_line = _mark_lines(np.nan_to_num(noise.residual / noise.rms[:, None]), rho)
        free = valid & ~in_line
        residual = (flux - fit_baseline(flux, free, basis)) * valid
        rms = scatter(residual, free, len(basis) * correlation_factor(rho))
        found = np.isfinite(rms)
        noise = LineFree(
            residual=np.where(found[:, None], residual, noise.residual),
            free=free & found[:, None],
            rms=np.where(found, rms, noise.rms),
            has_line=np.asarray(in_line.any(axis=1)),
        )
    return noise


def measure_correlation(flux: Reals, baseline_order: int = 0) -> tuple[Reals, LineFree]:
    """Return the noise correlation at lags 1, 2, ..., pooled over the rows of `flux`.

    Lags whose correlation is not significant are left off, so white noise gives an empty array.
    The line-free channels that were used come with it.
    """
    # Lines are found against the noise and the noise is measured between lines, so alternate.
    # The quietest channels start rho low; from too high, lines would pass for noise and stay so.
    noise = _quietest_channels(*prepare(flux, baseline_order))
    for _ in range(2):
        noise = find_line_free(flux, _correlation_from_variogram(noise), baseline_order)
    return _correlation_from_variogram(noise), noise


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


def prepare(flux: Reals, baseline_order: int) -> tuple[Reals, Bools, Reals]:
    """Return the flux with zero for blanks, where it is not blank, and the baseline's basis."""
    padding = ndimage.binary_opening(flux == 0, np.ones((1, 5), bool))
    valid = usable_channels(flux) & ~padding
    basis = baseline_basis(np.arange(flux.shape[1], dtype=float), baseline_order)
    return np.where(valid, flux, 0.0).astype(float), valid, basis


def _quietest_channels(flux: Reals, valid: Bools, basis: Reals) -> LineFree:
    """Take as noise the part of each spectrum that varies least. This needs no rms and no rho."""
    window = int(np.clip(flux.shape[1] // 5, 5, 25))

    def local_mean(values: Reals) -> Reals:
        total = ndimage.convolve1d(values * valid, np.ones(window), mode="constant")
        count = ndimage.convolve1d(valid * 1.0, np.ones(window), mode="constant")
        return np.asarray(total / np.maximum(count, 1))

    level = flux - fit_baseline(flux, valid, basis[:1])
    variance = np.where(valid, np.abs(local_mean(level**2) - local_mean(level) ** 2), np.inf)
    rank = (QUIET_SHARE * valid.sum(axis=1, keepdims=True)).astype(int)
    limit = np.take_along_axis(np.sort(variance, axis=1), rank, axis=1)
    quiet = valid & (variance <= limit)
    # Other channels keep a little weight, to hold a polynomial where no channel is quiet.
    weight = np.divide(limit, variance, out=quiet * 1.0, where=valid & ~quiet) ** 4
    residual = (flux - fit_baseline(flux, weight, basis)) * valid
    return LineFree(
        residual, quiet, scatter(residual, quiet, len(basis)), np.zeros(len(flux), bool)
    )


def scatter(residual: Reals, free: Bools, n_fitted: float) -> Reals:
    """Return the rms in the free channels of each spectrum; NaN where they cannot give one."""
    n_free = free.sum(axis=1)
    rms = np.sqrt((residual**2 * free).sum(axis=1) / np.maximum(n_free - n_fitted, 1))
    return np.where((n_free >= max(MIN_FREE_CHANNELS, n_fitted + 2)) & (rms > 0), rms, np.nan)


def _mark_lines(snr: Reals, rho: Reals) -> Bools:
    """Mark lines of either sign, narrow ones first so that they do not spread when smoothed."""
    in_line = np.zeros(snr.shape, bool)
    for width in LINE_WIDTHS_CHANNELS:
        if width > max(1, snr.shape[1] // 4):
            break
        mean = ndimage.uniform_filter1d(np.where(in_line, 0.0, snr), width, mode="constant")
        found = np.abs(mean) * width > LINE_THRESHOLD * np.sqrt(sum_variance(rho, width))
        in_line |= ndimage.maximum_filter1d(found, width + 4)
    return in_line
