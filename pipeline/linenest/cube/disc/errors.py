"""The errors of a disc's values, from the noise and from the clumps and streaming of its gas.

Real gas is the smooth disc with its brightness and its velocity changed by random fields. The
residuals give the strengths of those fields. Their large patterns are absorbed by the fit and leave
no residual, so they are inferred by restricted maximum likelihood (Patterson & Thompson 1971) and
passed through the fit's linear response.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from scipy import linalg

from linenest.arrays import Floats, Indices, Singles
from linenest.cube.disc.problem import Problem
from linenest.cube.disc.weights import Jitter, correlated_products
from linenest_kernels.models.disc.model import INC, PEAK, VELOCITY

_BROAD = 0.35  # correlation length of the broad fields, over the disc's reach
_MAX_BUMPS = 5  # along a radius
# Each field has three scales: a beam, the spacing of the bumps, and _BROAD. These are their rms in
# a typical disc, and the logarithm of each has a Gaussian prior of _LN_SPREAD.
_TYPICAL_CLUMPS = 0.04, 0.2, 0.1  # shares of the brightness
_TYPICAL_STREAMING = 0.04, 0.12, 0.08  # shares of the dispersion
_TYPICAL_MISFIT = 0.15  # of all else, as a share of the noise
_LN_SPREAD = 1.0
_MAX_GAIN = 0.5  # with more, the brightness would hardly be tied to the data


class Texture(NamedTuple):
    """The rms of the random fields at each scale, and the cells over which each is coherent."""

    clumps: Floats
    streaming_kms: Floats
    n_cells: Floats

    def jitter(self, problem: Problem) -> Jitter:
        """Return independent changes of each spectrum that have the same power on large scales."""
        gain, shift_kms = (
            math.sqrt(rms**2 @ self.n_cells / problem.weights.temper) for rms in self[:2]
        )
        return Jitter(min(gain, _MAX_GAIN), min(shift_kms, problem.disc.dispersion_kms))

    @property
    def scatter_kms(self) -> float:
        return math.hypot(*self.streaming_kms)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A fit to first order in all of its values, free or not."""

    slopes: Singles
    """Shape (values, voxels): derivatives of the model, whitened and tempered like `misses`."""
    misses: Singles
    information: Floats
    score_covariance: Floats
    """The true covariance of `slopes` @ `misses`, which the likelihood takes for `information`."""
    prior_precision: Floats
    texture: Texture

    @classmethod
    def about(cls, problem: Problem) -> Linearisation:
        weights, parameters, values = problem.weights, problem.parameters, problem.disc.values
        cube = problem.renderer.cube(values)
        stepped = (problem.renderer.cube(each) for each in values + np.diag(parameters.step))
        plain = np.array([weights.weighted(each) for each in stepped]) - weights.weighted(cube)
        plain /= parameters.step[:, None].astype(np.float32)
        residual = weights.residual(cube)
        root = np.float32(math.sqrt(weights.temper))
        slopes, misses = weights.shrunk(plain) / root, weights.shrunk(residual) / root

        # A box counts as a Gaussian of the same variance, and a held value as one of unit width.
        width = parameters.upper - parameters.lower
        prior = parameters.rows.T @ parameters.rows + np.diag(12 / np.where(width, width, 1) ** 2)
        bumps = _Bumps.of(problem)
        rows, count = np.vstack([bumps.cubes, weights.shrunk(slopes) / root]), len(bumps.cubes)
        parts, n_cells = _covariances(rows, bumps, cube, problem)
        streaming_kms = np.multiply(_TYPICAL_STREAMING, problem.disc.dispersion_kms)
        rms = _strengths(
            bumps.cubes @ residual,
            parts[:, :count, :count],
            (bumps.cubes @ plain.T) @ np.linalg.inv(np.linalg.cholesky(prior)).T,
            np.array([*_TYPICAL_CLUMPS, *streaming_kms, _TYPICAL_MISFIT]),
        )
        covariance = parts[-1, count:, count:] + np.tensordot(rms**2, parts[:, count:, count:], 1)
        information = slopes.astype(float) @ slopes.T.astype(float)
        texture = Texture(rms[:3], rms[3:6], n_cells)
        return cls(slopes, misses, information, covariance, prior, texture)

    def covariances(self, free: Indices) -> tuple[Floats, Floats]:
        """Return the covariance of the tempered posterior, and the true (sandwich) one."""
        part = np.ix_(free, free)
        assumed = np.linalg.inv((self.information + self.prior_precision)[part])
        true = assumed @ (self.score_covariance + self.prior_precision)[part] @ assumed
        return np.asarray(assumed, np.float64), true


class _Bumps(NamedTuple):
    """Unit changes of the disc, at the nodes of a square grid in its plane."""

    cubes: Singles  # weighted: first those of the brightness, then those of the velocity
    nodes_arcsec: Floats
    spacing_arcsec: float

    @classmethod
    def of(cls, problem: Problem) -> _Bumps:
        disc, renderer, weights = problem.disc, problem.renderer, problem.weights
        n_beams = disc.reach_arcsec / disc.frame.beam_arcsec
        spacing = disc.reach_arcsec / np.clip(1.2 * n_beams, 2.5, _MAX_BUMPS)
        clouds = renderer.clouds(disc.values)
        places, clouds = renderer.places()[:, clouds[PEAK] != 0], clouds[:, clouds[PEAK] != 0]
        nodes = spacing * (np.indices((2 * _MAX_BUMPS + 1,) * 2).reshape(2, -1).T - _MAX_BUMPS)
        nodes = nodes[np.hypot(*nodes.T) < disc.reach_arcsec + 0.3 * spacing]
        kick_kms = np.float32(0.02 * disc.dispersion_kms)
        cubes = np.empty((2, len(nodes), weights.index.size), np.float32)
        for index, node in enumerate(nodes):
            height = (1 - np.abs(places - node[:, None]) / spacing).clip(0).prod(axis=0)
            part = clouds[:, height > 0]
            part[PEAK] *= height[height > 0]
            cubes[0, index] = weights.weighted(renderer.add(part))
            part[VELOCITY] += kick_kms
            cubes[1, index] = (weights.weighted(renderer.add(part)) - cubes[0, index]) / kick_kms
        return cls(cubes.reshape(2 * len(nodes), -1), nodes, spacing)


def _covariances(
    rows: Singles, bumps: _Bumps, cube: Singles, problem: Problem
) -> tuple[Floats, Floats]:
    """Return the covariance of `rows` @ residual under each field of unit rms, and then the noise.

    Also return the cells over which each of the three scales is coherent.
    """
    disc, weights, grid = problem.disc, problem.weights, problem.renderer.grid
    length = _BROAD * disc.reach_arcsec
    apart = np.linalg.norm(bumps.nodes_arcsec[:, None] - bumps.nodes_arcsec, axis=2)
    broad, beam = np.exp(-0.5 * (apart / length) ** 2), np.exp(-0.25 / grid.beam[[2, 0]])
    templates = cube, np.gradient(cube, grid.velocity, axis=2).astype(np.float32)
    cells, parts = weights.spectra.first // cube.shape[2], []
    for template, cubes in zip(templates, np.split(bumps.cubes, 2), strict=True):
        by_cell = np.add.reduceat(rows * weights.weighted(template), weights.spectra.ends[:-1], 1)
        parts.append(correlated_products(by_cell, cells, (grid.ny, grid.nx, 1), (*beam, 0.0)))
        response = (rows @ cubes.T).astype(float)
        parts += [response @ response.T, response @ broad @ response.T]
    parts.append(correlated_products(rows, weights.index, cube.shape, weights.neighbours))
    per_arcsec2 = (grid.cells_per_pixel / disc.frame.pixel_arcsec) ** 2
    per_arcsec2 *= max(math.cos(disc.values[INC]), 0.25)
    areas = [bumps.spacing_arcsec**2 * per_arcsec2, 2 * length**2 * per_arcsec2]
    return np.array(parts), np.array([4 * math.pi * math.sqrt(grid.beam[0] * grid.beam[2]), *areas])


def _strengths(seen: Singles, parts: Floats, absorbed: Floats, typical: Floats) -> Floats:
    """Return the most probable rms of each part, from the residual's products with the bumps.

    The last part is the noise, to which its rms adds. `absorbed` @ `absorbed.T` is the covariance
    that the disc's own values can give those products.
    """
    noise = parts[-1]
    scale = np.sqrt(np.diag(noise) + 1e-6 * noise.max() + 1e-30)
    powers, axes = np.linalg.eigh(noise / np.outer(scale, scale))
    # The finest patterns are left out, since the model of their noise is the least sure.
    kept = powers > 3e-3 * powers[-1]
    whiten = (axes[:, kept] / np.sqrt(powers[kept])).T / scale
    products, parts, absorbed = whiten @ seen, whiten @ parts @ whiten.T, whiten @ absorbed
    unit = np.eye(products.size)
    fixed = unit + absorbed @ absorbed.T

    def cost(ln_ratio: Floats) -> tuple[float, Floats]:
        variance = (typical * np.exp(ln_ratio)) ** 2
        factor = linalg.cho_factor(fixed + np.tensordot(variance, parts, 1), check_finite=False)
        inverse = linalg.cho_solve(factor, unit, check_finite=False)
        pull = inverse @ products
        value = np.log(np.diag(factor[0])).sum() + 0.5 * products @ pull
        slope = variance * np.tensordot(parts, inverse - np.outer(pull, pull), 2)
        return value + 0.5 * np.sum(ln_ratio**2) / _LN_SPREAD**2, slope + ln_ratio / _LN_SPREAD**2

    limits, stop = [(-5, 5)] * typical.size, {"maxfun": 40, "gtol": 0.2}
    found = scipy.optimize.minimize(
        cost, np.zeros(typical.size), jac=True, bounds=limits, options=stop
    )
    return np.asarray(typical * np.exp(found.x))
