"""The noise level of spectra, and which of their channels are free of lines."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Reals
from linenest.cube.noise.baseline import fit_baseline
from linenest.cube.noise.model import Voxels, robust_rms

MIN_FREE_CHANNELS = 8
QUIET_SHARE = 0.4
LINE_THRESHOLD = 4.0
LINE_WIDTHS_CHANNELS = (1, 3, 7, 15)
WHITE = np.zeros(0)


@dataclass(frozen=True)
class LineFree:
    """Spectra with their baselines removed, and the channels that hold only noise."""

    residual: Reals  # (n_spectra, n_channels), times the weight; zero where blank
    free: Bools  # (n_spectra, n_channels); false in lines and blanks
    anchor: Bools  # what the baseline rests on: the free channels, or failing them the quietest
    rms: Reals  # (n_spectra,); NaN for a blank or constant spectrum
    has_line: Bools  # (n_spectra,)


def correlation_factor(rho: Reals) -> float:
    """Return k = 1 + 2 sum(rho), by which correlation raises the variance of a long sum."""
    return max(1.0, 1.0 + 2.0 * float(np.sum(rho)))


def variance_factor(rho: Reals) -> float:
    """Return how many channels count as one in measuring a variance."""
    return 1.0 + 2.0 * float(np.sum(np.square(rho)))


def sum_variance(rho: Reals, width: int | NDArray[np.integer]) -> Reals:
    """Return the variance of a sum of `width` neighbouring values, each of variance one."""
    n_pairs = np.maximum(np.asarray(width)[..., None] - np.arange(1, len(rho) + 1), 0)
    variance: Reals = width + 2 * (n_pairs * rho).sum(axis=-1)
    return variance


def weighted_sum_variance(rho: Reals, weights: Reals) -> Reals:
    """Return the variance of sums, with `weights` on the last axis, of values of variance one."""
    variance = np.square(weights).sum(axis=-1)
    for lag, value in enumerate(rho, 1):
        variance = variance + 2 * value * (weights[..., lag:] * weights[..., :-lag]).sum(axis=-1)
    return np.asarray(variance)


def has_data(flux: Reals) -> Bools:
    """Mark the spectra (on the last axis) whose finite values are not all the same."""
    flux = np.where(np.isfinite(flux), flux, np.nan)
    return np.asarray(np.fmax.reduce(flux, axis=-1) > np.fmin.reduce(flux, axis=-1))


def differences(voxels: Voxels, order: int) -> Reals:
    """Return the weighted differences of an even order about each channel; NaN near blanks.

    A resolved line hardly shows in those of a high order, so they measure the noise under it.
    """
    found = np.full(voxels.flux.shape, np.nan, voxels.flux.dtype)
    inner = slice(order // 2, -order // 2)
    found[:, inner] = np.diff(np.where(voxels.weight > 0, voxels.flux, np.nan), order)
    (rows,) = np.nonzero((voxels.weight != 1).any(axis=1))
    taps, weight = np.diff(np.eye(order + 1), order)[:, 0] ** 2, voxels.weight[rows]
    variance = np.where(weight > 0, weight, 1) ** -2
    found[rows] /= np.sqrt(ndimage.convolve1d(variance, taps / taps.sum(), mode="nearest"))
    return found


def find_line_free(
    voxels: Voxels, basis: Reals, rho: Reals = WHITE, sharpness: float = 0.0
) -> LineFree:
    """Mark the channels free of lines and measure the rms in them.

    `rho` and `sharpness` are as in `SpectralNoise`. The second finds lines that fill the band.
    """
    flux, weight = voxels
    valid, noise = weight > 0, quietest_channels(voxels, basis)
    rms = noise.rms
    if sharpness:
        sharp = robust_rms(differences(voxels, 4)) / sharpness
        most = sharp * (1 + 7 / math.sqrt(flux.shape[1]))  # five times the error of `sharp`
        rms = np.where((rms > most) & (sharp > 0), sharp, rms)
    for _ in range(2):
        in_line = _mark_lines(np.nan_to_num(noise.residual / rms[:, None]), rho)
        free = valid & ~in_line
        residual = (flux - fit_baseline(flux, free * weight**2, basis)) * weight
        measured = scatter(residual, free, len(basis) * correlation_factor(rho))
        found = np.isfinite(measured)
        rms = np.where(found, measured, rms)
        noise = LineFree(
            residual=np.where(found[:, None], residual, noise.residual),
            free=free & found[:, None],
            anchor=np.where(found[:, None], free, noise.anchor),
            rms=rms,
            has_line=np.asarray(in_line.any(axis=1)),
        )
    return noise


def without_wings(free: Bools, valid: Bools) -> Bools:
    """Leave out a further quarter of each line's width on both sides, if enough is then left."""
    in_line, wings, length = valid & ~free, np.zeros(free.shape, bool), 9
    while (cores := ndimage.minimum_filter1d(in_line, length, mode="constant")).any():
        wings |= ndimage.maximum_filter1d(cores, length + 2 * (length // 3))
        length = 2 * length - 1
    fewer = free & ~wings
    return np.where((fewer.sum(axis=1) >= 2 * MIN_FREE_CHANNELS)[:, None], fewer, free)


def quietest_channels(voxels: Voxels, basis: Reals) -> LineFree:
    """Take as noise the part of each spectrum that varies least. This needs no rms and no rho."""
    flux, valid = voxels.flux.astype(float), voxels.weight > 0
    window = int(np.clip(flux.shape[1] // 5, 5, 25)) | 1  # odd, so the axis may run either way

    def local_sum(values: Reals) -> Reals:
        return np.asarray(ndimage.convolve1d(values, np.ones(window), mode="constant"))

    precision = voxels.weight.astype(float) ** 2
    level = flux - fit_baseline(flux, precision, basis[:1])
    explained = local_sum(precision * level) ** 2 / np.maximum(local_sum(precision), 1e-30)
    squares = np.abs(local_sum(precision * level**2) - explained)
    variance = np.where(valid, squares / np.maximum(local_sum(valid * 1.0), 1), np.inf)
    rank = (QUIET_SHARE * valid.sum(axis=1, keepdims=True)).astype(int)
    limit = np.take_along_axis(np.sort(variance, axis=1), rank, axis=1)
    quiet = valid & (variance <= limit)
    # Other channels keep a little weight, to hold a polynomial where no channel is quiet.
    trust = np.divide(limit, variance, out=quiet * 1.0, where=valid & ~quiet) ** 4
    residual = (flux - fit_baseline(flux, trust * precision, basis)) * voxels.weight
    rms = scatter(residual, quiet, len(basis))
    return LineFree(residual, quiet, quiet, rms, np.zeros(len(flux), bool))


def scatter(residual: Reals, free: Bools, n_fitted: float | Reals) -> Reals:
    """Return the rms in the free channels of each spectrum; NaN where they cannot give one."""
    n_free, kept = free.sum(axis=1), residual * free
    squares = np.einsum("nc,nc->n", kept, kept, dtype=float)
    rms = np.sqrt(squares / np.maximum(n_free - n_fitted, 1))
    enough = n_free >= np.maximum(MIN_FREE_CHANNELS, n_fitted + 2)
    return np.where(enough & (rms > 0), rms, np.nan)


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
