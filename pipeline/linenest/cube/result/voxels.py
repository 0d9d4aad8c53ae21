"""A cube's voxels as the decomposition saw them, for the fits that follow it."""

import h5py
import numpy as np

from linenest.arrays import Reals, Singles
from linenest.cube.noise.baseline import evaluate_baseline
from linenest.cube.noise.look import first_look
from linenest.cube.noise.sample import read_box
from linenest.cube.spectrum.layout import line_of, read_noise
from linenest.cube.spectrum.records import Flag
from linenest.io.cube import ALL, Cube


def read_voxels(
    file: h5py.File, cube: Cube, y: slice = ALL, x: slice = ALL, *, as_observed: bool = False
) -> tuple[Singles, Singles]:
    """Return the data less the fitted baseline, and the noise, both (n_channels, ny, nx).

    Where a voxel is left out the data are zero and the noise is infinite. A pixel that was not
    fitted, as outside a mask, takes the baseline and the noise of its line-free channels. Unless
    they are wanted `as_observed`, fitted multiplets are replaced by `LineModel.as_one_line`.
    """
    model = read_noise(file)
    flux, sigma, _ = read_box(cube, y, x)
    shape, n_channels = flux.shape, cube.shape[0]
    sigma = None if sigma is None else sigma.reshape(-1, n_channels)
    flux = flux.reshape(-1, n_channels)
    terms = np.concatenate([file[name][:, y, x] for name in ("baseline", "ripple")])
    terms = terms[: len(model.basis)].reshape(-1, len(flux)).T.astype(float)
    noise = file["maps/noise"][y, x].ravel().astype(float)
    # Only a look at a spectrum tells its absorbed channels, or its noise if it was not fitted.
    rows = file["maps/flags"][y, x].ravel() & int(Flag.ABSORPTION) != 0
    rows |= np.isnan(noise) | np.isnan(terms).any(axis=1) | (not model.was_used)
    look = first_look(flux[rows], model, None if sigma is None else sigma[rows])
    flux, weight = model.weigh(flux, sigma)
    terms[rows] = np.where(np.isnan(terms[rows]), look.terms, terms[rows])
    noise[rows] = np.where(np.isnan(noise[rows]), np.fmin(look.known_rms, look.rms), noise[rows])
    weight[rows], noise = look.fitted_weight, noise[:, None]
    weight = np.where(noise > 0, weight, 0)
    left, line = flux - evaluate_baseline(terms, model.basis), line_of(file)
    if (line.is_multiplet or line.blur_kms) and not as_observed:
        stacks = {name: file[f"components/{name}"][:, y, x] for name in line.parameters}
        for index, peak in enumerate(stacks["peak"]):
            at = np.isfinite(peak)
            values = {name: stack[index][at, None] for name, stack in stacks.items()}
            left[at.ravel()] += line.as_one_line(model.velocity_kms, values)
            left[at.ravel()] -= line.evaluate(model.velocity_kms, values)
    left = np.where(weight > 0, left, 0)
    noise = np.where(weight > 0, noise / np.where(weight > 0, weight, 1), np.inf)

    def as_cube(values: Reals) -> Singles:
        return np.ascontiguousarray(np.moveaxis(values.reshape(shape), -1, 0), np.float32)

    return as_cube(left), as_cube(noise)
