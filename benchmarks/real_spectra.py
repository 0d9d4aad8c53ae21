"""A seeded pick of the spectra of a real cube in which linenest finds a line."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.decompose import decompose
from linenest.io.cube import open_cube


class Sample(NamedTuple):
    flux: np.ndarray  # (spectra, channels)
    velocity_kms: np.ndarray
    rho: np.ndarray


def spectra_with_a_line(path: str | Path, count: int, options: ProfileOptions) -> Sample:
    with open_cube(path) as cube:
        rho = measure_cube_noise(cube, options.baseline_order).rho
        spectra = cube.read(slice(None), slice(None)).reshape(cube.shape[0], -1).T
    found = []
    for keys in np.array_split(np.random.default_rng(0).permutation(len(spectra)), 20):
        records = decompose(spectra[keys], cube.velocity_kms, keys, rho, options, skip_empty=True)
        found.extend(keys[records["n_gauss"] > 0])
        if len(found) >= count:
            break
    return Sample(spectra[found[:count]], cube.velocity_kms, rho)
