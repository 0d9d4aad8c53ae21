"""A cube's voxels as the decomposition saw them, for the fits that follow it."""

import h5py
import numpy as np

from linenest.arrays import Singles
from linenest.cube.noise.baseline import baseline_basis
from linenest.io.cube import ALL, Cube


def read_voxels(
    file: h5py.File, cube: Cube, y: slice = ALL, x: slice = ALL
) -> tuple[Singles, Singles]:
    """Return the data less the fitted baseline, and the noise, both (n_channels, ny, nx).

    Where a voxel is left out the data are zero and the noise is infinite. A pixel that was not
    fitted, as outside a mask, takes the usual baseline and noise.
    """
    flux, terms, noise = cube.read(y, x), file["baseline"][:, y, x], file["maps/rms"][y, x]
    basis = baseline_basis(cube.velocity_kms, len(terms) - 1)
    flux -= np.einsum("iyx,ic->cyx", np.nan_to_num(terms), basis)
    noise = np.where(np.isfinite(noise), noise, np.nanmedian(file["maps/rms"][()]))
    present = np.isfinite(flux)
    return np.where(present, flux, 0), np.where(present, noise, np.inf).astype(np.float32)
