"""A smooth-and-clip mask of emission, in the manner of SoFiA.

Arrays here are (ny, nx, n_channels), and `snr` is as `Look.snr` gives it. A voxel's fate
depends only on the data within `halo` pixels of it, so any tiling gives the same mask.
"""

import functools
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.noise.level import sum_variance
from linenest.cube.noise.model import CubeNoise, cached_rows

Array = TypeVar("Array", bound=NDArray[Any])

THRESHOLD = 5.0
NEARBY_THRESHOLD = 3.0
NEARBY_CHANNELS = 9
WIDTHS_CHANNELS = (1, 3, 9, 27, 81)


@dataclass(frozen=True)
class EmissionFinder:
    """Smooths over one pixel, one box and three boxes on the sky, by 1, 3, 9, ... channels."""

    noise: CubeNoise

    @property
    def box_pixels(self) -> int:
        """An odd width somewhat under a beam's."""
        width = 0.7 * math.sqrt(self.noise.pixels_per_independent_beam)
        return int(np.clip(2 * (width // 2) + 1, 3, 7))

    @property
    def halo(self) -> int:
        """How many pixels of data are needed around those whose mask is wanted."""
        return 2 * (3 * self.box_pixels // 2)

    def find(self, snr: Reals, part: tuple[slice, slice] = np.s_[:, :]) -> Bools:
        """Return a part's mask. Empty sky keeps peaks of both signs, so noise adds no net flux."""
        highest, lowest = self.extremes(snr)
        above, below = self.clip_and_grow(highest)[part], self.clip_and_grow(-lowest)[part]
        # Beside real emission a negative patch is a sidelobe, which would ruin moments 1 and 2.
        return np.where(above.any(axis=2, keepdims=True), above, below)

    def extremes(self, snr: Reals) -> tuple[Reals, Reals]:
        """Return each voxel's highest and lowest S/N under all the smoothings."""
        highest, lowest = np.zeros((2, *snr.shape), np.float32)
        noise, box = self.noise, self.box_pixels
        for inner, width in pairwise((1, 1, box, 3 * box)):
            snr = _widen(snr, inner, width, {0: noise.rho_y, 1: noise.rho_x})
            for rows in cached_rows(len(snr), snr[0].size):
                smoothed = snr[rows]
                for step in pairwise((1, *_spectral_widths(snr.shape[2]))):
                    smoothed = _widen(smoothed, *step, {2: noise.spectral.rho})
                    np.maximum(highest[rows], smoothed, out=highest[rows])
                    np.minimum(lowest[rows], smoothed, out=lowest[rows])
        return highest, lowest

    def clip_and_grow(self, snr: Reals, threshold: float = THRESHOLD) -> Bools:
        """Take what passes the threshold, and fainter emission near it."""
        near = snr > threshold
        if not near.any():
            return near
        for axis, width in enumerate((3 * self.box_pixels, 3 * self.box_pixels, NEARBY_CHANNELS)):
            near = _window_sum(near, width, axis)
        return near & (snr > NEARBY_THRESHOLD)


def _spectral_widths(n_channels: int) -> list[int]:
    return [width for width in WIDTHS_CHANNELS if width <= max(1, n_channels // 5)]


def _widen(snr: Reals, inner: int, width: int, rho_along: dict[int, Reals]) -> Reals:
    """Turn the S/N in boxes of `inner` values into that in boxes of `width`, a multiple of it."""
    if width == inner:
        return snr
    # What is already found is left out, or it would spread as far as the box reaches.
    if snr.max() > THRESHOLD or snr.min() < -THRESHOLD:
        snr = snr * (np.abs(snr) <= THRESHOLD)
    for axis, rho in rho_along.items():
        snr = _window_sum(snr, width, axis, step=inner)
        snr *= _gain(inner, width, *rho.tolist())
    return snr


@functools.lru_cache(64)
def _gain(inner: int, width: int, *rho: float) -> float:
    return math.sqrt(sum_variance(np.array(rho), inner) / sum_variance(np.array(rho), width))


def _window_sum(values: Array, width: int, axis: int, step: int = 1) -> Array:
    """Sum the values, `step` apart, in an odd window around each. Booleans are dilated.

    Unlike the running sums of scipy.ndimage, the rounding is the same wherever the array starts.
    """
    total = values.copy()
    source, target = values.swapaxes(axis, 0), total.swapaxes(axis, 0)
    for shift in range(step, width // 2 + 1, step):
        target[shift:] += source[:-shift]
        target[:-shift] += source[shift:]
    return total
