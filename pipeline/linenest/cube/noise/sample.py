"""The fixed samples of a cube in which its noise is measured. They depend on the cube alone."""

import math
from typing import NamedTuple

import numpy as np

from linenest.arrays import Reals
from linenest.cube.noise.level import has_data
from linenest.errors import InputError
from linenest.io.cube import Cube

SAMPLE_VOXELS = 300_000
SAMPLE_SPECTRA = (256, 4096)
PATCH_VOXELS = 60_000
PATCH_SIDE_PIXELS = (4, 24)
_MOST_TRIES = 16  # times the sample's size, in a cube that is mostly blank


class Sample(NamedTuple):
    """Spectra along the last axis, with NaN for blanks, and the noise given for them."""

    flux: Reals
    sigma: Reals | None
    share: float = 0.0  # of the cube's spectra that are not blank


def read_box(cube: Cube, y: slice, x: slice) -> Sample:
    """Return the spectra of a box, shape (ny, nx, n_channels)."""

    def spectra_last(block: Reals) -> Reals:
        return np.ascontiguousarray(np.moveaxis(block, 0, -1))

    sigma = None if cube.noise is None else spectra_last(cube.noise.read(y, x))
    return Sample(spectra_last(cube.read(y, x)), sigma)


def read_spectra(cube: Cube, y: np.ndarray | int, x: np.ndarray | int) -> Sample:
    """Return the spectra of some pixels, shape (n, n_channels)."""
    sigma = None if cube.noise is None else cube.noise.read_pixels(y, x).T.copy()
    return Sample(cube.read_pixels(y, x).T.copy(), sigma)


def sample_patches(cube: Cube) -> tuple[Sample, np.ndarray]:
    """Return patches of sky, shape (n, side, side, n_channels), and their pixels with data."""
    n_channels, ny, nx = cube.shape
    side = int(np.clip(math.isqrt(PATCH_VOXELS // n_channels), *PATCH_SIDE_PIXELS))
    n_rows, n_columns = math.ceil(ny / side), math.ceil(nx / side)
    patches, pixels = [], []
    for index in np.random.default_rng(0).permutation(n_rows * n_columns):
        y, x = (side * int(step) for step in divmod(index, n_columns))
        flux = read_box(cube, slice(y, y + side), slice(x, x + side)).flux
        rows, columns = np.nonzero(has_data(flux))
        if not rows.size:
            continue
        padding = [(0, side - flux.shape[0]), (0, side - flux.shape[1]), (0, 0)]
        patches.append(np.pad(flux, padding, constant_values=np.nan))
        pixels += list((rows + y) * nx + columns + x)
        if max(len(pixels), len(patches) * side**2 / 10) * n_channels >= SAMPLE_VOXELS:
            break
    if not patches:
        raise InputError(
            f"{cube.name}: every spectrum is blank or constant, so there is nothing to fit. "
            "Check the step that made the cube, and that this is not its mask."
        )
    return Sample(np.array(patches), None), np.array(pixels)


def sample_spectra(cube: Cube, with_data: np.ndarray) -> Sample:
    """Return spectra from all over the sky, in their order on it.

    Should nearly all the sky be blank, the pixels `with_data` make up their number.
    """
    n_channels, ny, nx = cube.shape
    wanted = int(np.clip(SAMPLE_VOXELS // n_channels, *SAMPLE_SPECTRA))
    drawn = np.random.default_rng(0).choice(ny * nx, min(ny * nx, _MOST_TRIES * wanted), False)
    kept, n_tried = np.zeros(0, int), 0
    while n_tried < len(drawn) and len(kept) < wanted / 2:
        some = np.sort(drawn[n_tried : n_tried + wanted])
        kept = np.append(kept, some[has_data(cube.read_pixels(*np.divmod(some, nx)).T)])
        n_tried += len(some)
    n_in_cube = len(kept) * ny * nx / n_tried
    if len(kept) < wanted / 2:
        kept = np.append(kept, with_data[:wanted])
    kept = np.unique(kept)
    flux, sigma, _ = read_spectra(cube, *np.divmod(kept, nx))
    return Sample(flux, sigma, len(kept) / max(n_in_cube, len(kept)))
