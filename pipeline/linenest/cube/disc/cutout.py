"""The part of a cube that holds a disc, averaged down to about what the beam and lines resolve."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linenest.arrays import Floats, Indices, Reals, Singles
from linenest.constants import FWHM_PER_SIGMA
from linenest.cube.cubelets import Box, blocks
from linenest.cube.disc.model import ThickDisc, Voxels, in_whole_packs

MAX_CELLS = 64  # along a side; a larger galaxy is smoothed to fit
MAX_CHANNELS = 128
_CELL_SIGMAS = 1.9  # the widest cell, in sigmas of the smoothed beam
_LEAST_COVERED = 0.6  # share of a cell that must not be blank
_LEAST_VOXELS = 50
_VOXELS_AT_ONCE = 1 << 22


class Observation(NamedTuple):
    """A cube's axes, and a way to read it."""

    velocity_kms: Reals
    channel_kms: float
    shape: tuple[int, int]
    read: Callable[[slice, slice], tuple[Singles, Singles]]
    """Return a box's data and noise, each (channels, ny, nx). The noise of a blank is infinite."""
    beam_areas: tuple[float, ...] = (1.0,)
    """Those that the beam may have, over the area of the frame's, the least first."""


@dataclass(frozen=True, eq=False)
class Cutout:
    """Arrays of shape (ny, nx, channels)."""

    voxels: Voxels
    data: Singles  # zero where blank
    relative_noise: Singles  # to a constant factor; infinite where blank

    @property
    def is_blank(self) -> bool:
        return bool(np.isfinite(self.relative_noise).sum() < _LEAST_VOXELS)

    @classmethod
    def around(cls, disc: ThickDisc, seen: Observation, width_kms: float) -> Cutout:
        """Read a disc's surroundings, in channels that resolve lines of some width."""
        box = disc.box(seen.shape, 1.1 * disc.reach_arcsec, 1.7)
        step, smoothing_pixels2 = _cell_size(disc, box)
        (y, by_row), (x, by_column) = (
            _averaging(length, step, smoothing_pixels2) for length in box.shape
        )
        half_range_kms = 1.25 * disc.rotation_kms + 5 * disc.dispersion_kms
        groups = _channel_groups(seen, disc.vsys_kms, half_range_kms, width_kms)
        sums = np.zeros((3, len(groups), y.size, x.size), np.float32)
        side = max(math.isqrt(_VOXELS_AT_ONCE // seen.velocity_kms.size), 1)
        for part in blocks(box.shape, side):
            y0, y1, x0, x1 = np.add(part, (box.y0, box.y0, box.x0, box.x0))
            flux, noise = (each[groups] for each in seen.read(slice(y0, y1), slice(x0, x1)))
            known = np.isfinite(noise)
            terms = known, flux * known, np.where(known, noise, 0)
            planes = np.array([each.mean(axis=1, dtype=np.float32) for each in terms])
            sums += by_row[:, part.slices[0]] @ planes @ by_column[:, part.slices[1]].T

        channel_kms = groups.shape[1] * seen.channel_kms
        velocity_kms = in_whole_packs(seen.velocity_kms[groups].mean(axis=1), channel_kms)
        added = (0, 0), (0, 0), (0, 0), (0, velocity_kms.size - len(groups))
        covered, total, noise = np.pad(np.moveaxis(sums, 1, 3), added)
        covered[covered < _LEAST_COVERED] = np.nan
        smoothing_pixels2 = float(
            by_row[y.size // 2] @ (np.arange(box.shape[0]) - y[y.size // 2]) ** 2
        )
        first = box.x0 + x[0], box.y0 + y[0]
        return cls(
            Voxels(*first, step, (y.size, x.size), velocity_kms, channel_kms, smoothing_pixels2),
            np.nan_to_num(total / covered),
            np.where(noise * covered > 0, noise / covered**1.5, np.float32("inf")),
        )


def _cell_size(disc: ThickDisc, box: Box) -> tuple[int, float]:
    """Return a cell's side in pixels, and the variance of the smoothing that keeps their signal."""
    frame = disc.frame
    variance = np.linalg.eigvalsh(frame.beam_covariance)[0] / frame.pixel_arcsec**2
    # A small disc can afford finer cells, and needs them.
    beams_per_cell = np.clip(disc.reach_arcsec / frame.beam_arcsec / 4, 0.62, 0.8)
    step = int(beams_per_cell * FWHM_PER_SIGMA * math.sqrt(variance) + 0.35)
    step = max(step, math.ceil(max(box.shape) / MAX_CELLS))
    if step == 1:
        return 1, 1e-6
    return step, max((step / _CELL_SIGMAS) ** 2 - variance, step**2 / 12)


def _averaging(length: int, step: int, variance: float) -> tuple[Floats, Singles]:
    """Return the pixels at the middles of the cells along one axis, and each cell's weights."""
    middles = np.arange((length - 1) % step // 2, length, step)
    weights = np.exp(-0.5 * np.subtract.outer(middles, np.arange(length)) ** 2 / variance)
    weights[weights < 1e-6] = 0
    return middles.astype(float), (weights / weights.sum(axis=1).max()).astype(np.float32)


def _channel_groups(
    cube: Observation, middle_kms: float, half_kms: float, width_kms: float
) -> Indices:
    """Return rows of neighbouring channels to be averaged, by rising velocity."""
    order = np.argsort(cube.velocity_kms)
    size = max(int(width_kms / cube.channel_kms), 1)
    size = max(size, math.ceil(2 * half_kms / cube.channel_kms / MAX_CHANNELS))
    size = min(size, order.size // 2)
    groups = order[: order.size // size * size].reshape(-1, size)
    distance_kms = np.abs(cube.velocity_kms[groups].mean(axis=1) - middle_kms)
    # The kernels work on whole packs of channels, which may as well hold data.
    count = in_whole_packs(np.zeros(max(np.sum(distance_kms <= half_kms), 2)), 0).size
    return np.asarray(groups[np.sort(np.argsort(distance_kms)[:count])])
