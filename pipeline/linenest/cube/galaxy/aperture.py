"""The voxels that hold a galaxy: a range of velocities in each pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass

import h5py
import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import Box
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, Patch

MAX_PIXELS = 192**2
_SIGMAS = 3.0
_MARGIN_BEAMS, _DISC_MARGIN_BEAMS = 0.8, 0.4  # a disc's model has already added its outskirts


@dataclass(frozen=True, eq=False)
class Aperture:
    """It is drawn wide around the lines, so that neither noise nor faint gas biases its sum."""

    grid: Grid
    low_kms: Reals
    high_kms: Reals

    @classmethod
    def around(
        cls, file: h5py.File, header: CubeHeader, found: Patch, member: Bools, *, room: float
    ) -> Aperture:
        """Enclose the disc of a classed result or, if there is none, some components of a patch.

        The grid reaches past the galaxy by `room` times its size.
        """
        shape, has_disc = (
            file["maps/n_gauss"].shape,
            file["maps/reference"].attrs["origin"] != "none",
        )
        beam_pixels = math.sqrt(
            max(header.pixels_per_beam or 1, header.pixels_per_independent_beam)
        )
        y, x = found.grid.pixels[:, member.any(axis=0)]
        box = Box(int(y.min()), int(y.max()) + 1, int(x.min()), int(x.max()) + 1)
        grid = Grid.over(
            box.grown(math.ceil(room * max(box.shape) + 2 * beam_pixels), shape), MAX_PIXELS
        )
        if has_disc:
            footprint = found.grid.onto(grid, np.asarray(member.any(axis=0)), False)
            low_kms, high_kms = _disc_ranges(file, grid, footprint, beam_pixels)
        else:
            low_kms, high_kms = (
                found.grid.onto(grid, each, np.nan) for each in _ranges(found, member)
            )
        margin_beams = _DISC_MARGIN_BEAMS if has_disc else _MARGIN_BEAMS
        size = 2 * round(margin_beams * beam_pixels / grid.step) + 1
        low_kms = ndimage.minimum_filter(np.nan_to_num(low_kms, nan=np.inf), size)
        high_kms = ndimage.maximum_filter(np.nan_to_num(high_kms, nan=-np.inf), size)
        return cls(grid, low_kms - header.channel_kms, high_kms + header.channel_kms)

    @property
    def is_empty(self) -> bool:
        return not np.isfinite(self.low_kms).any()

    def holds(self, velocity_kms: Reals, rows: slice = slice(None)) -> Bools:
        """Return the voxels of some rows, shape (channels, rows, nx).

        Channels past the line take the pixels of its outer tenth, and so show the noise there.
        """
        low_kms, high_kms = self.low_kms[rows], self.high_kms[rows]
        first, last = self.low_kms.min(), self.high_kms.max()
        inset_kms = 0.1 * (last - first)
        axis_kms = velocity_kms[:, None, None]
        return np.asarray(
            (np.maximum(axis_kms, first + inset_kms) >= low_kms)
            & (np.minimum(axis_kms, last - inset_kms) <= high_kms)
        )


def _ranges(patch: Patch, member: Bools) -> tuple[Reals, Reals]:
    low_kms, high_kms = (
        np.where(member, patch.velocity + side * _SIGMAS * patch.dispersion, np.nan)
        for side in (-1, 1)
    )
    return np.fmin.reduce(low_kms), np.fmax.reduce(high_kms)


def _disc_ranges(
    file: h5py.File, grid: Grid, footprint: Bools, beam_pixels: float
) -> tuple[Reals, Reals]:
    """Return the velocities of the galaxy's components, and of its model in and around those."""
    patch, codes = Patch.read(file, grid), grid.read(file["components/class"])
    own = int(ComponentClass.BULK | ComponentClass.NON_CIRCULAR)
    member = (codes & own > 0) & (codes & int(ComponentClass.HIGH_VELOCITY) == 0)
    low_kms, high_kms = _ranges(patch, member)
    model_kms, smearing_kms = (grid.read(file[f"maps/{n}"]) for n in ("reference", "beam_smearing"))
    width_kms = np.hypot(
        file["maps/reference"].attrs["dispersion_kms"], np.nan_to_num(smearing_kms)
    )
    # The outskirts of a disc are too faint for components, but hold much of its flux.
    area, error, centre_kms = (grid.read(file[f"maps/moment{n}"]) for n in ("0", "0_err", "1"))
    is_faint_gas = (area > _SIGMAS * error) & (np.abs(centre_kms - model_kms) < _SIGMAS * width_kms)
    has_gas = member.any(axis=0) | footprint | is_faint_gas
    is_near = ndimage.distance_transform_edt(~has_gas) * grid.step <= beam_pixels
    model_kms = np.where(is_near, model_kms, np.nan)
    return (
        np.fmin(low_kms, model_kms - _SIGMAS * width_kms),
        np.fmax(high_kms, model_kms + _SIGMAS * width_kms),
    )
