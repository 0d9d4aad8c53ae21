"""A smooth-and-clip mask of emission, in the manner of SoFiA.

Arrays here are (ny, nx, n_channels). A voxel's fate depends only on the data within `halo`
pixels of it, so a cube gives the same mask however it is cut up.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.noise.baseline import baseline_basis, fit_baseline
from linenest.cube.noise.level import find_line_free, sum_variance, usable_channels
from linenest.cube.noise.measure import CubeNoise

Array = TypeVar("Array", bound=NDArray[Any])

THRESHOLD = 5.0
SUSPECT_THRESHOLD = 4.0
NEARBY_THRESHOLD = 3.0
NEARBY_CHANNELS = 9
WIDTHS_CHANNELS = (1, 3, 9, 27, 81)
BATCH_VOXELS = 2**17


@dataclass(frozen=True)
class EmissionFinder:
    """Smooths over one pixel, one box and three boxes on the sky, by 1, 3, 9, ... channels."""

    noise: CubeNoise
    baseline_order: int

    @property
    def box_pixels(self) -> int:
        """An odd width somewhat under a beam's."""
        width = 0.7 * math.sqrt(self.noise.pixels_per_independent_beam)
        return int(np.clip(2 * (width // 2) + 1, 3, 7))

    @property
    def halo(self) -> int:
        """How many pixels of data are needed around those whose mask is wanted."""
        return 2 * (3 * self.box_pixels // 2)

    def find(self, data: Reals) -> Bools:
        """Return the mask. Empty sky keeps peaks of both signs, so noise adds no net flux."""
        highest, lowest = self.extremes(data)
        above, below = self.clip_and_grow(highest), self.clip_and_grow(-lowest)
        # Beside real emission a negative patch is a sidelobe, which would ruin moments 1 and 2.
        return np.where(above.any(axis=2, keepdims=True), above, below)

    def extremes(self, data: Reals) -> tuple[Reals, Reals]:
        """Return each voxel's highest and lowest S/N under all the smoothings."""
        highest, lowest = np.zeros((2, *data.shape), np.float32)
        for snr in self._smoothings(self._signal_to_noise(data)):
            np.maximum(highest, snr, out=highest)
            np.minimum(lowest, snr, out=lowest)
        return highest, lowest

    def _smoothings(self, snr: Reals) -> Iterator[Reals]:
        """Yield the S/N under each box."""
        noise, box = self.noise, self.box_pixels
        for inner, width in pairwise((1, 1, box, 3 * box)):
            snr = _widen(snr, inner, width, {0: noise.rho_y, 1: noise.rho_x})
            smoothed = snr
            for step in pairwise((1, *_spectral_widths(snr.shape[2]))):
                smoothed = _widen(smoothed, *step, {2: noise.rho})
                yield smoothed

    def clip_and_grow(self, snr: Reals, threshold: float = THRESHOLD) -> Bools:
        """Take what passes the threshold, and fainter emission near it."""
        near = snr > threshold
        if not near.any():
            return near
        for axis, width in enumerate((3 * self.box_pixels, 3 * self.box_pixels, NEARBY_CHANNELS)):
            near = _window_sum(near, width, axis)
        return near & (snr > NEARBY_THRESHOLD)

    def _signal_to_noise(self, data: Reals) -> Reals:
        """Return each spectrum less its baseline, over its own rms; zero where blank."""
        spectra = data.reshape(-1, data.shape[-1])
        snr = np.empty(spectra.shape, np.float32)
        n_batch = max(1, BATCH_VOXELS // data.shape[-1])
        for start in range(0, len(spectra), n_batch):
            snr[start : start + n_batch] = self._scale(spectra[start : start + n_batch])
        return snr.reshape(data.shape)

    def _scale(self, spectra: Reals) -> Reals:
        # Plain least squares will do for empty sky; only the rest needs its lines left out.
        valid = usable_channels(spectra)
        flux = np.where(valid, spectra, 0)
        basis = baseline_basis(np.arange(flux.shape[1], dtype=float), self.baseline_order)
        residual = (flux - fit_baseline(flux, valid, basis)) * valid
        n_dof = np.maximum(valid.sum(axis=1) - len(basis), 1)
        rms = np.sqrt(np.einsum("nc,nc->n", residual, residual, dtype=float) / n_dof)
        snr: Reals = residual / np.where(rms > 0, rms, np.inf).astype(np.float32)[:, None]
        suspect = np.zeros(len(snr), bool)
        smoothed = snr
        for step in pairwise((1, *_spectral_widths(snr.shape[1]))):
            smoothed = _widen(smoothed, *step, {1: self.noise.rho})
            suspect |= np.abs(smoothed).max(axis=1) > SUSPECT_THRESHOLD
        if suspect.any():
            noise = find_line_free(spectra[suspect], self.noise.rho, self.baseline_order)
            snr[suspect] = np.nan_to_num(noise.residual / noise.rms[:, None])
        return snr


def _spectral_widths(n_channels: int) -> list[int]:
    return [width for width in WIDTHS_CHANNELS if width <= max(1, n_channels // 5)]


def _widen(snr: Reals, inner: int, width: int, rho_along: dict[int, Reals]) -> Reals:
    """Turn the S/N in boxes of `inner` values into that in boxes of `width`, a multiple of it."""
    if width == inner:
        return snr
    # What is already found is left out, or it would spread as far as the box reaches.
    snr = snr * (np.abs(snr) <= THRESHOLD)
    for axis, rho in rho_along.items():
        snr = _window_sum(snr, width, axis, step=inner)
        snr *= math.sqrt(sum_variance(rho, inner) / sum_variance(rho, width))
    return snr


def _window_sum(values: Array, width: int, axis: int, step: int = 1) -> Array:
    """Sum the values, `step` apart, in an odd window around each. Booleans are dilated.

    Unlike the running sums of scipy.ndimage, the rounding is the same wherever the array starts.
    """
    total = values.copy()
    source, target = np.moveaxis(values, axis, 0), np.moveaxis(total, axis, 0)
    for shift in range(step, width // 2 + 1, step):
        target[shift:] += source[:-shift]
        target[:-shift] += source[shift:]
    return total
