"""A seeded pick of the spectra of a real cube in which linenest finds a line."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from linenest.cube.noise.look import first_look
from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import CubeFitOptions, ProfileOptions
from linenest.cube.spectrum.decompose import decompose
from linenest.io.cube import open_cube


class Sample(NamedTuple):
    flux: np.ndarray  # (spectra, channels)
    velocity_kms: np.ndarray
    noise: SpectralNoise

    def fit(self, rows: np.ndarray, options: ProfileOptions) -> np.ndarray:
        look = first_look(self.flux[rows], self.noise)
        return decompose(look, rows, self.noise, options, skip_empty=True)


def spectra_with_a_line(path: str | Path, count: int, options: ProfileOptions) -> Sample:
    with open_cube(path) as cube:
        noise = measure_cube_noise(cube, CubeFitOptions()).spectral
        spectra = cube.read(slice(None), slice(None)).reshape(cube.shape[0], -1).T
    everything, found = Sample(spectra, cube.velocity_kms, noise), []
    for keys in np.array_split(np.random.default_rng(0).permutation(len(spectra)), 20):
        records = everything.fit(keys, options)
        found.extend(keys[records["n_gauss"] > 0])
        if len(found) >= count:
            break
    return Sample(spectra[found[:count]], cube.velocity_kms, noise)
