"""A guess at the cost of each cubelet, by which shards are balanced."""

import numpy as np

from linenest.cube.job import CubeJob
from linenest.cube.noise.look import first_look
from linenest.cube.noise.sample import read_spectra

SAMPLE_VOXELS = 2_000_000
LEAST_PER_CUBELET, MOST_PER_CUBELET = 4, 32
# In units of an empty spectrum. Whole numbers, so that no two CPU types round them differently.
_LINE_COST, _BRIGHT_COST = 10, 15
_BRIGHT_SNR = 10.0


def estimate_costs(job: CubeJob, sizes: list[int]) -> list[int]:
    """Weigh each cubelet by the lines in a few of its spectra.

    With too many cubelets for that, each shard gets enough of them for their costs to even out.
    """
    n_each = min(SAMPLE_VOXELS // (len(sizes) * job.cube.shape[0]), MOST_PER_CUBELET)
    if n_each < LEAST_PER_CUBELET:
        return sizes
    chosen = np.ones(job.cube.shape[1:], bool) if job.mask is None else job.mask.footprint
    # Steps of the golden ratio cover a box evenly, whatever the length of its rows.
    shares = np.arange(1, n_each + 1) * (5**0.5 - 1) / 2 % 1
    pixels = [
        np.argwhere(chosen[box.slices])[(shares * size).astype(int)] + (box.y0, box.x0)
        for box, size in zip(job.cubelets, sizes, strict=True)
    ]
    costs = []
    for part in np.array_split(np.concatenate(pixels), LEAST_PER_CUBELET):  # to save memory
        flux, sigma, _ = read_spectra(job.cube, *part.T)
        look = first_look(flux, job.noise.spectral, sigma)
        is_bright = look.snr(job.noise.spectral.basis).max(axis=1) > _BRIGHT_SNR
        costs.append(1 + _LINE_COST * look.has_line + _BRIGHT_COST * is_bright)
    return list(map(int, np.concatenate(costs).reshape(-1, n_each).sum(axis=1) * sizes))
