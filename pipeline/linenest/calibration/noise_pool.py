"""Real noise from the user's cube, with no emission and with its tails intact.

Dropping spectra with high peaks would drop the very noise that passes for a line, and keeping
them would count faint emission as false. So spectra are chosen by their positive side and then
negated: the side that gets tested was never clipped, and emission that was missed points down.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import blocks
from linenest.cube.noise.baseline import fit_baseline
from linenest.cube.noise.emission import EmissionFinder
from linenest.cube.noise.level import correlation_factor, prepare, scatter
from linenest.cube.noise.measure import CubeNoise
from linenest.errors import InputError
from linenest.io.cube import Cube

MAX_VOXELS = 2_000_000
TILE_VOXELS = 150_000
ENOUGH_WHOLE_SPECTRA = 300
LEAST_SPECTRA = 10
LEAST_STRETCH_CHANNELS = 20
WING_CHANNELS = 3
ABSORPTION_THRESHOLD = 7.0  # far past what noise reaches, so this clips none of it
CELL_BEAMS = 4  # in area


@dataclass(frozen=True, eq=False)
class NoisePool:
    """Negated spectra, shape (n, n_channels), with NaN in place of lines and blanks."""

    flux: NDArray[np.float32]
    rms: Reals
    stretch: NDArray[np.intp]  # (n, 2): the longest run of channels, as start and stop
    pixel: NDArray[np.intp]  # (n, 2): y and x
    cell: NDArray[np.intp]  # spectra in different cells have nearly independent noise
    is_whole: bool  # no spectrum had a line cut out of it

    @property
    def band_share(self) -> Reals:
        """The part of its band that each spectrum covers."""
        return np.asarray(np.isfinite(self.flux).mean(axis=1))


def collect_noise(cube: Cube, noise: CubeNoise) -> NoisePool:
    """Return whole empty spectra or, if there are too few, the line-free parts of all."""
    most = max(MAX_VOXELS // cube.shape[0], 2 * ENOUGH_WHOLE_SPECTRA)
    parts, n_whole, n_seen = [], 0, 0
    for part in _tiles(cube, EmissionFinder(noise, noise.baseline_order)):
        parts.append(part)
        n_whole, n_seen = n_whole + int((~part[1]).sum()), n_seen + len(part[1])
        if n_whole >= most or n_seen >= 3 * most:
            break
    flux, had_line, pixel = (np.concatenate(column) for column in zip(*parts, strict=True))

    filled, valid, basis = prepare(flux, noise.baseline_order)
    residual = filled - fit_baseline(filled, valid, basis)
    rms = scatter(residual, valid, len(basis) * correlation_factor(noise.rho))
    stretch = longest_runs(valid)
    usable = np.isfinite(rms) & (np.diff(stretch)[:, 0] >= LEAST_STRETCH_CHANNELS)
    if (usable & ~had_line).sum() >= min(ENOUGH_WHOLE_SPECTRA, usable.sum() / 2):
        usable &= ~had_line
    kept = np.flatnonzero(usable)[:most]
    if len(kept) < LEAST_SPECTRA:
        raise InputError(
            f"{cube.name}: only {len(kept)} spectra have {LEAST_STRETCH_CHANNELS} line-free "
            f"channels in a row, and a calibration needs {LEAST_SPECTRA}. Give a cube that is not "
            "masked, with more sky or more channels around the emission."
        )
    side = math.ceil(math.sqrt(CELL_BEAMS * noise.pixels_per_independent_beam))
    return NoisePool(
        flux=np.where(valid, -flux, np.nan)[kept].astype(np.float32),
        rms=rms[kept],
        stretch=stretch[kept],
        pixel=pixel[kept],
        cell=np.unique(pixel[kept] // side, axis=0, return_inverse=True)[1].ravel(),
        is_whole=not had_line[kept].any(),
    )


def longest_runs(free: Bools) -> NDArray[np.intp]:
    """Return the start and stop of the longest run of true values in each row."""
    index = np.arange(1, free.shape[1] + 1)
    length = index - np.maximum.accumulate(np.where(free, 0, index), axis=1)
    stop = length.argmax(axis=1) + 1
    return np.stack([stop - length.max(axis=1), stop], axis=1)


def _tiles(cube: Cube, finder: EmissionFinder) -> Iterator[tuple[Reals, Bools, NDArray[np.intp]]]:
    """Yield spectra with their lines blanked, which had one, and their pixels, tile by tile."""
    tiles = list(blocks(cube.shape[1:], max(8, math.isqrt(TILE_VOXELS // cube.shape[0]))))
    for index in np.random.default_rng(0).permutation(len(tiles)):
        tile = tiles[index]
        wider = tile.grown(finder.halo, cube.shape[1:])
        data = np.ascontiguousarray(np.moveaxis(cube.read(*wider.slices), 0, -1))
        highest, lowest = finder.extremes(data)
        lines = finder.clip_and_grow(highest) | finder.clip_and_grow(-lowest, ABSORPTION_THRESHOLD)
        lines = ndimage.maximum_filter1d(lines[tile.within(wider)], 2 * WING_CHANNELS + 1)
        data = data[tile.within(wider)]
        y, x = np.nonzero((np.isfinite(data) & (data != 0)).any(axis=2))
        flux = np.where(lines, np.nan, data)[y, x]
        yield flux, lines.any(axis=2)[y, x], np.stack([y + tile.y0, x + tile.x0], axis=1)
