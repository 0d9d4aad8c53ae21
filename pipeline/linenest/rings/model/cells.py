"""A galaxy's pixels, binned into a few cells per beam."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from linenest.arrays import Floats, Indices
from linenest.rings.field import Field, Frame
from linenest.rings.galaxy import Galaxy

MAX_CELLS = 1000
_MAX_ACROSS = 150  # bounds the work for a field of scattered pixels
_FEWEST_CELLS = 100
_SIDE_BEAMS = 0.6


@dataclass(frozen=True, eq=False)
class Cells:
    x: Floats
    y: Floats
    velocity_kms: Floats
    variance: Floats
    """From the error map, over its median; ones if there is none."""
    grid_index: Indices
    """Shape (2, n): each cell's row and column among the cells."""
    side_pixels: int


def bin_galaxy(field: Field, frame: Frame, galaxy: Galaxy) -> Cells:
    """Take the median in each cell about the initial disc, so that gradients are kept."""
    y, x = np.nonzero(galaxy.pixels)
    by_beam = min(round(_SIDE_BEAMS * frame.beam_pixels), int(math.sqrt(x.size / _FEWEST_CELLS)))
    extent = max(np.ptp(x), np.ptp(y))
    side = max(by_beam, math.ceil(max(math.sqrt(x.size / MAX_CELLS), extent / _MAX_ACROSS)))
    row, column = (y - y.min()) // side, (x - x.min()) // side
    _, first, cell, count = np.unique(
        row * (column.max() + 1) + column,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )

    def medians(values: Floats) -> Floats:
        return np.asarray(ndimage.median(values, cell, np.arange(count.size)), np.float64)

    middle_x, middle_y = np.bincount(cell, x) / count, np.bincount(cell, y) / count
    residual_kms = field.velocity_kms[y, x] - galaxy.initial.velocity(frame.to_sky(x, y))
    velocity_kms = medians(residual_kms) + galaxy.initial.velocity(frame.to_sky(middle_x, middle_y))
    error = np.ones(count.size) if field.error_kms is None else medians(field.error_kms[y, x])
    variance = (error / np.median(error)).clip(1e-3, 1e3) ** 2
    return Cells(
        middle_x, middle_y, velocity_kms, variance, np.array([row, column])[:, first], side
    )
