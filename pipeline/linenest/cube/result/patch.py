"""The stored components of a box of sky, thinned so that memory is bounded."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import Box
from linenest.cube.spectrum.records import Flag
from linenest.rings.foreground import Lines

LEAST_MOMENT_SNR = 1.5  # the mask of the moments has already found the emission


@dataclass(frozen=True)
class Grid:
    """Every `step`-th pixel of a box."""

    box: Box
    step: int = 1

    @classmethod
    def over(cls, box: Box, max_pixels: int) -> Grid:
        return cls(box, math.ceil(math.sqrt(math.prod(box.shape) / max_pixels)))

    @property
    def slices(self) -> tuple[slice, slice]:
        y0, y1, x0, x1 = self.box
        return slice(y0, y1, self.step), slice(x0, x1, self.step)

    @property
    def pixels(self) -> NDArray[np.intp]:
        """The y and x in the cube of each point, shape (2, ny, nx)."""
        return np.asarray(np.mgrid[self.slices])

    def read(self, dataset: h5py.Dataset) -> NDArray[Any]:
        return np.asarray(dataset[(..., *self.slices)])

    def onto(self, other: Grid, values: NDArray[Any], fill: float) -> NDArray[Any]:
        """Return a map on this grid at the nearest points of another, with `fill` outside."""
        padded = np.pad(values, 1, constant_values=fill)
        y, x = (
            np.clip((np.r_[target] - origin.start + self.step // 2) // self.step, -1, length) + 1
            for origin, target, length in zip(self.slices, other.slices, values.shape, strict=True)
        )
        return np.asarray(padded[np.ix_(y, x)])


@dataclass(frozen=True, eq=False)
class Patch:
    """Components of shape (M, ny, nx), NaN where absent, in the units of the result."""

    grid: Grid
    intensity: Reals
    velocity: Reals
    velocity_err: Reals
    dispersion: Reals
    has_moments: bool = False

    @classmethod
    def read(cls, file: h5py.File, grid: Grid) -> Patch:
        names = ("intensity", "velocity", "velocity_err", "dispersion")
        maps: dict[str, Any] = {name: grid.read(file[f"components/{name}"]) for name in names}
        # Absorption shifts and splits the line that it touches.
        is_cut = grid.read(file["maps/flags"]) & int(Flag.BESIDE_ABSORPTION) > 0
        maps = {name: np.where(is_cut, np.nan, values) for name, values in maps.items()}
        return cls(grid, **maps)

    def with_moments(self, file: h5py.File, channel_kms: float) -> Patch:
        """Return a copy in which the moments stand in for a line too faint for a component."""
        names = ("moment0", "moment0_err", "moment1", "moment2")
        area, error, centre_kms, width_kms = (self.grid.read(file[f"maps/{n}"]) for n in names)
        faint = ~self.present[0] & (area > LEAST_MOMENT_SNR * error) & np.isfinite(centre_kms)
        faint &= self.grid.read(file["maps/flags"]) & int(Flag.BESIDE_ABSORPTION) == 0
        width_kms = np.fmax(width_kms[faint], channel_kms)
        stand_ins = (
            area[faint],
            centre_kms[faint],
            width_kms * error[faint] / area[faint],
            width_kms,
        )
        maps = np.array([self.intensity, self.velocity, self.velocity_err, self.dispersion])
        maps[:, 0, faint] = stand_ins
        return Patch(self.grid, maps[0], maps[1], maps[2], maps[3], has_moments=True)

    @property
    def lines(self) -> Lines:
        return Lines(self.intensity, self.velocity, self.dispersion)

    @property
    def present(self) -> Bools:
        return np.isfinite(self.velocity)

    def mean(self, values: Reals, member: Bools) -> Reals:
        """Return the intensity-weighted mean of `values` over each pixel's members."""
        weighted = sum_members(self.intensity.astype(float) * values, member)
        return weighted / sum_members(self.intensity.astype(float), member)


def sum_members(values: Reals, member: Bools) -> Reals:
    """Sum over the first axis; NaN where there is no member."""
    return np.where(member.any(axis=0), values.sum(axis=0, where=member), np.nan)


def nearest(velocity_kms: Reals, target_kms: Reals | float, limit_kms: Reals | float) -> Bools:
    """Mark in each pixel the component nearest a velocity, if it is within a limit."""
    gap = np.abs(velocity_kms - target_kms)
    is_near = gap <= limit_kms
    best = np.where(is_near, gap, np.inf).argmin(axis=0)
    return np.asarray(is_near & np.equal.outer(np.arange(len(gap)), best))


def bounding_box(pixels: Bools) -> Box:
    """Return the least box around some pixels, of which there must be one."""
    (y,), (x,) = np.nonzero(pixels.any(axis=1)), np.nonzero(pixels.any(axis=0))
    return Box(int(y[0]), int(y[-1]) + 1, int(x[0]), int(x[-1]) + 1)
