"""The joint fit of one tile of sky."""

import numpy as np

from linenest.arrays import Indices, Records
from linenest.cube.cubelets import Box
from linenest.cube.spatial.continuity import N_SWEEPS
from linenest.cube.spatial.field import Sky
from linenest.cube.spatial.lattice import RADIUS, Lattice
from linenest.cube.spatial.pixels import fit_pixels
from linenest.cube.spatial.readout import joint_dtype, joint_records
from linenest.cube.spatial.selection import find_sheets


def reach_of(tile: Box, lattices: list[Lattice], shape: tuple[int, ...]) -> Box:
    """Return the pixels on which a tile's fits depend, in a cube whose maps have this `shape`."""
    widest = lattices[0]
    extent = widest.extent(_grids(tile, lattices, shape)[0])
    return extent.grown(int(RADIUS) * widest.spacing + 1, shape)


def fit_tile(
    sky: Sky, tile: Box, lattices: list[Lattice], shape: tuple[int, ...]
) -> tuple[Indices, Records]:
    """Return the pixels (n, 2) whose neighbours help, and their joint fits.

    The sky must cover the tile's `reach_of`.
    """
    windows = None
    for lattice, grid in zip(lattices, _grids(tile, lattices, shape), strict=True):
        windows = find_sheets(sky, lattice, grid, windows)
    assert windows is not None
    pixels = [np.zeros((0, 2), int)]
    records = [np.zeros(0, joint_dtype(sky.lone.dtype, sky.options.line_model))]
    for found, rows in fit_pixels(sky, windows, tile):
        if rows.any():
            pixels.append(found.pixels[rows])
            records.append(joint_records(found, rows))
    return np.concatenate(pixels), np.concatenate(records)


def _grids(tile: Box, lattices: list[Lattice], shape: tuple[int, ...]) -> list[Box]:
    """Return the windows of each lattice that the tile needs, or that the next lattice does."""
    grids, tile = list[Box](), tile.grown(N_SWEEPS, shape)
    for lattice in reversed(lattices):
        grids.insert(0, lattice.windows(tile, shape))
        tile = lattice.extent(grids[0])
    return grids
