"""How much each voxel counts: by its noise, and by how far real gas departs from a smooth disc."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats, Indices, Reals, Singles
from linenest.cube.disc.cutout import Cutout
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.models.disc.likelihood import Spectra

_RMS_PER_MEDIAN = 1.4826
_RMS_PER_FOUR_FIFTHS = 1 / 1.2816  # of the absolute value of a Gaussian
_LEAST_QUIET_VOXELS = 300
_SHAPE_ERRORS = np.geomspace(0.01, 0.5, 12)  # tried, as shares of a line's height
_OUTLIER_SIGMAS = 4.0


class Jitter(NamedTuple):
    """How much each spectrum's height (as a share) and velocity may differ from the disc's."""

    gain: float
    shift_kms: float


@dataclass(frozen=True, eq=False)
class Weights:
    """The voxels that are compared, and the correlation of their noise."""

    spectra: Spectra
    inverse_noise: Singles
    """What the weights would be for a perfect disc."""
    neighbours: tuple[float, ...]
    """The correlation at a lag of one, along each axis. It falls as a Gaussian."""

    @property
    def temper(self) -> float:
        """The voxels that share one independent measurement."""
        return math.prod(float(np.sum(rho ** np.arange(-9, 10) ** 2)) for rho in self.neighbours)

    @cached_property
    def index(self) -> Indices:
        """The place of each compared voxel in the flat cube."""
        return _index(self.spectra.first, self.spectra.ends)

    def weighted(self, cube: Singles) -> Singles:
        return np.asarray(cube.ravel()[self.index] * self.spectra.weight)

    def residual(self, cube: Singles) -> Singles:
        return np.asarray(self.spectra.data * self.spectra.weight - self.weighted(cube))

    def signal_to_noise(self, cube: Singles) -> float:
        """Return the significance with which a matched filter would find some gas."""
        scaled = cube.ravel()[self.index] * self.inverse_noise
        return math.sqrt(scaled @ scaled / self.temper)

    def shrunk(self, rows: Singles) -> Singles:
        """Apply the likelihood's S to each row."""
        for mode in self.spectra.modes:
            rows = rows - _along(rows, mode, self.spectra.ends) * mode
        return rows


def correlated_products(
    rows: Singles, index: Indices, shape: tuple[int, ...], neighbours: tuple[float, ...]
) -> Floats:
    """Return the covariance of `rows` @ noise, for unit noise at some places of a flat cube."""
    by_y, by_x, by_channel = (
        (rho ** np.subtract.outer(*[np.arange(n)] * 2) ** 2).round(5).astype(np.float32)
        for rho, n in zip(neighbours, shape, strict=True)
    )
    cube, spread = np.zeros(shape, np.float32), np.empty_like(rows)
    for row, out in zip(rows, spread, strict=True):
        cube.ravel()[index] = row
        across = by_y @ (by_x @ cube).reshape(len(by_y), -1)
        out[:] = (across.reshape(-1, len(by_channel)) @ by_channel).ravel()[index]
    covariance = (spread @ rows.T).astype(float)
    return np.asarray((covariance + covariance.T) / 2)


def first_weights(cutout: Cutout, guess: Singles) -> Weights:
    """Return weights for a search from far off, under which no bright stray gas can dominate."""
    column = guess.sum(axis=2, keepdims=True) / guess.sum(axis=2).max()
    is_near = np.broadcast_to(ndimage.maximum_filter(column, 3) > 1e-3, guess.shape)
    is_quiet = np.broadcast_to(column < 0.03, guess.shape)
    noise = _noise(cutout, cutout.data, is_quiet)
    envelope = np.abs(ndimage.gaussian_filter(cutout.data, (0.6, 0.6, 1.5)))
    variance = noise**2 + (0.25 * envelope) ** 2 + (0.05 * guess.max()) ** 2
    spectra = _compared(cutout, is_near, variance**-0.5)
    return Weights(spectra, spectra.weight, _neighbours(cutout.data / noise, is_quiet, noise))


def weigh(cutout: Cutout, model: Singles, wider: Singles, jitter: Jitter) -> Weights:
    """Return weights from the residuals of a model, for the voxels that `wider` comes near."""
    residual = cutout.data - model
    envelope = ndimage.gaussian_filter(model, (0, 0, 1.5))
    envelope = 0.7 * envelope + 0.3 * model.max(axis=2, keepdims=True)
    is_quiet = envelope < 0.02 * model.max()
    noise = _noise(cutout, residual, is_quiet)
    faintest = np.clip(0.05 * noise.min(), 1e-3 * model.max(), 0.01 * model.max())
    is_near = ndimage.gaussian_filter(wider, (0.4, 0.4, 1.0)) > faintest
    spectra = _compared(cutout, is_near, 1 / noise)
    index, ends = _index(spectra.first, spectra.ends), spectra.ends
    slope = np.gradient(model, axis=2) / cutout.voxels.channel_kms
    templates = [each.ravel()[index] for each in (jitter.gain * model, jitter.shift_kms * slope)]

    def whitened(weight: Singles) -> tuple[Singles, Singles]:
        modes, miss = _modes([each * weight for each in templates], ends), residual.ravel()[index]
        miss = miss * weight
        for mode in modes:
            miss = miss - _along(miss, mode, ends) * mode
        return modes, miss

    # What the modes leave of a bright line is an error in its shape, in proportion to its height.
    squares, height = whitened(spectra.weight)[1] ** 2, envelope.ravel()[index] * spectra.weight
    variances = 1 + np.outer(_SHAPE_ERRORS, height).astype(np.float32) ** 2
    # The cost is minus twice the ln L of a Student-t with 8 degrees of freedom.
    costs = np.sum(np.log(variances) + 9 * np.log1p(squares / (7 * variances)), axis=1)
    weight = spectra.weight / np.sqrt(variances[costs.argmin()])
    # Absorption, companions and fast clouds are no part of the disc.
    stray = np.zeros(model.shape, np.float32)
    stray.ravel()[index] = whitened(weight)[1] ** 2
    stray = ndimage.uniform_filter1d(stray, 3, axis=2).ravel()[index] / _OUTLIER_SIGMAS**2
    weight = weight / np.sqrt(1 + 4 * stray**2)
    weighted = spectra._replace(weight=weight, modes=whitened(weight)[0])
    return Weights(weighted, spectra.weight, _neighbours(residual / noise, is_quiet, noise))


def _noise(cutout: Cutout, residual: Singles, is_quiet: Bools) -> Singles:
    """Return each voxel's noise. Gas all over a channel, like the Milky Way's, counts as noise."""
    usable = np.isfinite(cutout.relative_noise)
    size = np.abs(residual) / cutout.relative_noise
    quiet = _enough(usable & is_quiet, usable)
    highest = np.max(np.abs(cutout.data) / cutout.relative_noise)
    level = max(_RMS_PER_MEDIAN * np.median(size[quiet]), 1e-3 * highest)
    counts = quiet.sum(axis=(0, 1))
    ordered = np.sort(np.where(quiet, size, np.inf).reshape(-1, counts.size), axis=0)
    by_channel = _RMS_PER_FOUR_FIFTHS * ordered[(0.8 * counts).astype(int), np.arange(counts.size)]
    is_raised = (counts >= 20) & (by_channel > level * (1 + 6 / np.sqrt(counts.clip(1))))
    return np.asarray(cutout.relative_noise * np.where(is_raised, by_channel, level), np.float32)


def _enough(chosen: Bools, fallback: Bools) -> Bools:
    return chosen if chosen.sum() >= _LEAST_QUIET_VOXELS else fallback


def _neighbours(scaled: Singles, is_quiet: Bools, noise: Singles) -> tuple[float, ...]:
    """Return the correlation of neighbouring voxels along each axis, from residuals over noise."""
    usable = np.isfinite(noise)
    chosen = _enough(usable & is_quiet, usable)
    values, found = scaled.clip(-3.5, 3.5) * chosen, []
    for axis in range(3):
        along, known = np.moveaxis(values, axis, 0), np.moveaxis(chosen, axis, 0)
        power = np.sum((along[1:] ** 2 + along[:-1] ** 2) * (known[1:] & known[:-1])) / 2
        found.append(float(np.clip(np.sum(along[1:] * along[:-1]) / (power + 1e-30), 0, 0.9)))
    return tuple(found)


def _compared(cutout: Cutout, chosen: Bools, weight: Reals) -> Spectra:
    """Return the shortest runs of whole packs that hold each cell's chosen voxels."""
    n_channels = chosen.shape[2]
    chosen = (chosen & (weight > 0)).reshape(-1, n_channels)
    cells = np.flatnonzero(chosen.any(axis=1))
    low, high = chosen[cells].argmax(axis=1), n_channels - chosen[cells, ::-1].argmax(axis=1)
    length = -((low - high) // PACK_LANES) * PACK_LANES
    first = cells * n_channels + ((low + high - length) // 2).clip(0, n_channels - length)
    ends = np.append(0, np.cumsum(length))
    index = _index(first, ends)
    data, weight = cutout.data.ravel()[index], weight.ravel()[index].astype(np.float32)
    return Spectra(first, ends, data, weight, np.zeros((0, index.size), np.float32))


def _index(first: Indices, ends: Indices) -> Indices:
    return np.asarray(np.repeat(first - ends[:-1], np.diff(ends)) + np.arange(ends[-1]))


def _along(rows: Singles, mode: Singles, ends: Indices) -> Singles:
    """Return, at every voxel, the product of its spectrum with a mode."""
    return np.repeat(np.add.reduceat(rows * mode, ends[:-1], axis=-1), np.diff(ends), axis=-1)


def _modes(templates: list[Singles], ends: Indices) -> Singles:
    """Return the modes that whiten noise plus a unit Gaussian amount of each template."""
    units: list[Singles] = []
    modes = []
    for template in templates:
        rest = template - sum(_along(template, unit, ends) * unit for unit in units)
        square = _along(rest, rest, ends) + np.float32(1e-12)
        units.append(rest / np.sqrt(square))
        modes.append(units[-1] * np.sqrt(1 - 1 / np.sqrt(1 + square)))
    return np.array(modes, np.float32)
