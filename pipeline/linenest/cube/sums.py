"""The spectrum of a whole cube with its noise, in which a redshift is sought."""

from collections.abc import Iterator

import numpy as np

from linenest.arrays import Reals
from linenest.cube.noise.channels import LEAST_SPECTRA
from linenest.cube.noise.model import median_of_finite
from linenest.io.cube import Cube
from linenest.io.stored import Volume

_SUM_TILES, _NOISE_SPECTRA = 6, 256
_SKY_RESIDUAL, _MOST_SKY = 0.05, 30.0


def summed_spectra(cube: Cube, channels: slice) -> Iterator[tuple[Reals, Reals]]:
    """Yield the mean spectrum, then that less the median of its tiles, which leaves no sky."""
    volume = cube.volume.channels(channels.start, channels.stop)
    n_channels, ny, nx = volume.shape
    row_of, column_of = (np.arange(n) * min(_SUM_TILES, n) // n for n in (ny, nx))
    totals, counts = np.zeros((2, n_channels, _SUM_TILES, _SUM_TILES))
    for k, j, i in volume.boxes():
        block = volume.block(k, j, i)
        is_finite = np.isfinite(block)
        block[~is_finite] = 0
        rows, tops = np.unique(row_of[j], return_index=True)
        columns, lefts = np.unique(column_of[i], return_index=True)
        for target, values in ((totals, block), (counts, is_finite)):
            by_tile = np.add.reduceat(np.add.reduceat(values, lefts, 2, float), tops, 1)
            target[k, rows[:, None], columns] += by_tile
    totals, counts = totals.reshape(n_channels, -1), counts.reshape(n_channels, -1)
    sigma = _noise_of_sum(cube, volume, channels)
    mean = totals.sum(axis=1) / np.where(counts.any(axis=1), counts.sum(axis=1), np.nan)
    yield mean, sigma
    yield mean - median_of_finite(totals / np.where(counts > 0, counts, np.nan)), sigma


def _noise_of_sum(cube: Cube, volume: Volume, channels: slice) -> Reals:
    """Return the relative noise of the summed spectrum, which is far higher on sky lines.

    A channel's noise is the given one, or else what shows between pixels. The sky's residual grows
    with its variance, and since all pixels share it, it does not average down.
    """
    _, ny, nx = volume.shape
    pixels = np.random.default_rng(0).choice(ny * nx, min(ny * nx, _NOISE_SPECTRA), False)
    y, x = np.divmod(np.sort(pixels), nx)
    if cube.noise is not None:
        scatter = cube.noise.read_pixels(y, x)[channels]
    elif len(pixels) >= LEAST_SPECTRA:
        sharp = np.diff(volume.spectra(y, x), 2, axis=0)
        scatter = np.abs(np.pad(sharp - median_of_finite(sharp)[:, None], [(1, 1), (0, 0)], "edge"))
    else:
        return np.ones(volume.shape[0])
    usual = median_of_finite(scatter.T)
    noise = median_of_finite(scatter / np.where(usual > 0, usual, np.nan))
    if not np.isfinite(noise).any():
        return np.ones(volume.shape[0])
    of_sky = _SKY_RESIDUAL * np.sqrt(ny * nx) * np.maximum(noise**2 - 1.5, 0)
    return np.asarray(np.hypot(np.maximum(noise, 1), np.minimum(of_sky, _MOST_SKY)))
