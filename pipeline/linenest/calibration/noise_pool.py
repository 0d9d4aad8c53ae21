"""Real noise from the user's cube, with no emission and with its tails intact.

Dropping spectra with high peaks would drop the very noise that passes for a line, and keeping
them would count faint emission as false. So spectra are chosen by their positive side and then
mirrored about their baseline: the side that gets tested was never clipped, and emission that was
missed points down. Each channel keeps the noise that it has.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import blocks
from linenest.cube.noise.baseline import evaluate_baseline, fit_baseline
from linenest.cube.noise.emission import THRESHOLD, EmissionFinder
from linenest.cube.noise.level import correlation_factor, has_data, scatter
from linenest.cube.noise.look import first_look
from linenest.cube.noise.model import CubeNoise
from linenest.cube.noise.sample import read_box
from linenest.errors import InputError
from linenest.io.cube import Cube
from linenest.lines.model import LineModel

MAX_VOXELS = 2_000_000
TILE_VOXELS = 150_000
ENOUGH_WHOLE_SPECTRA = 300
LEAST_SPECTRA = 10
LEAST_STRETCH_CHANNELS = 20
WING_CHANNELS = 3
ABSORPTION_THRESHOLD = 7.0  # far past what noise reaches, so this clips none of it
BALANCE = 4  # in number, between the outliers of one sign and the other
CELL_BEAMS = 4  # in area


@dataclass(frozen=True, eq=False)
class NoisePool:
    """Mirrored spectra, shape (n, n_channels), with NaN in place of lines and blanks."""

    flux: NDArray[np.float32]
    sigma: Reals | None  # the noise that was given for them
    rms: Reals
    stretch: NDArray[np.intp]  # (n, 2): the longest run where a line may lie, as start and stop
    pixel: NDArray[np.intp]  # (n, 2): y and x
    cell: NDArray[np.intp]  # spectra in different cells have nearly independent noise
    is_whole: bool  # no spectrum had a line cut out of it

    @property
    def band_share(self) -> Reals:
        """The part of its band that each spectrum covers."""
        return np.asarray(np.isfinite(self.flux).mean(axis=1))


def collect_noise(cube: Cube, noise: CubeNoise, line: LineModel) -> NoisePool:
    """Return whole empty spectra or, if there are too few, the line-free parts of all."""
    most = max(MAX_VOXELS // cube.shape[0], 2 * ENOUGH_WHOLE_SPECTRA)
    parts, n_whole, n_seen = [], 0, 0
    if noise.spectral.masked_rms:
        raise InputError(
            f"{cube.name} is zero or blank outside its emission, so it has no line-free noise to "
            "calibrate on. Give the cube before it was masked."
        )
    for part in mirrored_tiles(cube, noise, max(8, math.isqrt(TILE_VOXELS // cube.shape[0]))):
        parts.append(part)
        n_whole, n_seen = n_whole + int((~part[1]).sum()), n_seen + len(part[1])
        if n_whole >= most or n_seen >= 3 * most:
            break
    flux, had_line, pixel, sigma = (np.concatenate(column) for column in zip(*parts, strict=True))

    spectral, given = noise.spectral, cube.noise is not None
    filled, weight = spectral.weigh(flux, sigma if given else None)
    valid, basis = weight > 0, spectral.basis
    residual = (filled - fit_baseline(filled, weight**2, basis)) * weight
    rms = scatter(residual, valid, len(basis) * correlation_factor(spectral.rho))
    x = np.sort(cube.velocity_kms) / cube.channel_kms
    low_kms, high_kms = np.multiply(line.limits(x, cube.channel_kms, 0.0)[1], cube.channel_kms)
    stretch = longest_runs(valid & (cube.velocity_kms >= low_kms) & (cube.velocity_kms <= high_kms))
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
        flux=flux[kept].astype(np.float32),
        sigma=sigma[kept] if given else None,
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


def _is_interference(snr: Reals) -> Bools:
    """Mark the channels whose outliers have both signs. That is noise, which a fit meets too."""
    n_above, n_below = ((sign * snr > THRESHOLD).sum(axis=0) for sign in (1, -1))
    return np.asarray(np.minimum(n_above, n_below) * BALANCE > np.maximum(n_above, n_below))


def mirrored_tiles(
    cube: Cube, noise: CubeNoise, side: int
) -> Iterator[tuple[Reals, Bools, NDArray[np.intp], Reals]]:
    """Yield mirrored spectra less their lines, which had one, their pixels and any given noise."""
    finder, spectral, n_channels = EmissionFinder(noise), noise.spectral, cube.shape[0]
    tiles = list(blocks(cube.shape[1:], side))
    for index in np.random.default_rng(0).permutation(len(tiles)):
        tile = tiles[index]
        wider = tile.grown(finder.halo, cube.shape[1:])
        data, given, _ = read_box(cube, *wider.slices)
        sigma = None if given is None else given.reshape(-1, n_channels)
        look = first_look(data.reshape(-1, n_channels), spectral, sigma)
        snr = look.snr(spectral.basis)
        is_noise = _is_interference(snr)
        highest, lowest = finder.extremes((snr * ~is_noise).reshape(data.shape))
        lines = finder.clip_and_grow(highest) | finder.clip_and_grow(-lowest, ABSORPTION_THRESHOLD)
        wanted = np.zeros(wider.shape, bool)
        wanted[tile.within(wider)] = has_data(data[tile.within(wider)])
        lines = ndimage.maximum_filter1d(lines[wanted], 2 * WING_CHANNELS + 1) & ~is_noise
        look = look.rows(wanted.ravel())
        mirrored = 2 * evaluate_baseline(look.centre, spectral.basis) - look.flux
        yield (
            np.where(lines | (look.weight == 0), np.nan, mirrored),
            lines.any(axis=1),
            np.argwhere(wanted) + np.array([wider.y0, wider.x0]),
            look.rms if given is None else given[wanted],
        )
