"""The continuum: a smoothing spline, as stiff as the evidence asks and looser on emission lines.

Its relative slope is a random walk that returns to zero. The `looseness` is the variance that the
slope gains in 1 km/s, in (km/s)^-3.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from linenest.absorbers.entries import call
from linenest.absorbers.prepare.filters import gaussian
from linenest.arrays import Floats
from linenest_kernels.absorption.spline import DIAGONAL, NEXT, PULL, solve_trials, sum_by_knot
from linenest_kernels.models.voigt.model import MAX_MODES

KNOT_KMS = 100.0
_LOOSENESS = 10.0 ** np.arange(-16.0, -9.0)  # those that are weighed, from flat to a broad line
_USUAL = _LOOSENESS[3]
_LOOSEST = 1e-6  # on the narrowest emission lines
_MEMORY_KMS = 5000.0  # of the slope
LEVEL_PRIOR = 0.3  # the relative error of a level that no pixel shows
_NEAR, _FAR = gaussian(5.0), gaussian(15.0)  # over which a peak, and its feet, loosen the spline
_WING = 2e-10, 1500.0  # the looseness at Lyman-alpha, and the km/s in which it falls by e
_IDLE_MODE = 0.25  # in S/N: a smaller uncertainty changes nothing


@dataclass(frozen=True)
class Continuum:
    """By fitted pixel. Over `unit`, the continuum is `level` plus unit Gaussians times `modes`."""

    unit: Floats  # the best curve through all clear pixels
    level: Floats
    modes: Floats

    @classmethod
    def fixed(cls, n_pixels: int) -> Continuum:
        return cls(np.ones(n_pixels), np.ones(n_pixels), np.empty((0, n_pixels)))

    @classmethod
    def unseen(cls, n_pixels: int) -> Continuum:
        """Return that of a normalised spectrum whose pixels do not show it."""
        return cls(np.ones(n_pixels), np.ones(n_pixels), np.full((1, n_pixels), LEVEL_PRIOR))


def looks_normalised(level: float) -> bool:
    return math.isclose(level, 1.0, abs_tol=0.2)


def beside_lyman_alpha(offset_kms: Floats) -> Floats:
    """Return the looseness at the foot of a quasar's Lyman-alpha, whose peak may not be in view."""
    return np.asarray(_WING[0] * np.exp(-np.minimum(np.abs(offset_kms) / _WING[1], 50.0)))


class Spline:
    """The continuum under some pixels, as a broken line through evenly spaced knots.

    `guess` gives the level at each pixel to a factor of 2, and is above 0. `least` is the
    looseness that is known to be needed there, if any.
    """

    def __init__(self, position_kms: Floats, guess: Floats, least: Floats | None = None) -> None:
        place = (position_kms - position_kms[0]) / KNOT_KMS
        self._knot = place.astype(np.intp)
        self._share = place - self._knot
        self._n_knots = n_knots = max(int(self._knot[-1]) + 2, 3)
        knots = np.arange(n_knots)
        self._guess = np.interp(knots, place, guess)
        self._least = np.zeros(n_knots) if least is None else np.interp(knots, place, least)
        self._mean = float(self._guess.sum()) / n_knots
        self._stiffness = 1.0 / (self._guess**2 * KNOT_KMS**3)  # at a looseness of 1
        self._anchor = np.zeros((3, n_knots))  # the sums of a weak prior on the level
        self._anchor[DIAGONAL] = self._stiffness * (KNOT_KMS**3 / (n_knots * LEVEL_PRIOR**2))
        self._anchor[PULL] = self._anchor[DIAGONAL] * (self._guess - self._mean)
        self._is_flat = looks_normalised(self._mean)
        self._is_curved = False
        self._values, self._looseness = self._guess, self._least + _USUAL
        self._density = np.ones(n_knots)

    def fit(self, flux: Floats, weight: Floats) -> Floats:
        """Fit pixels in which absorption has no weight, and return the level at each."""
        sums = self._sums(flux, weight)
        total = sums[DIAGONAL] + 2.0 * sums[NEXT]
        smoothed = _blur(total * self._guess**2, _NEAR)
        self._density = np.maximum(smoothed, 1e-3 * smoothed.sum() / len(total) + 1e-30) / KNOT_KMS
        if not self._is_curved:  # once it is, emission lines are sought
            self._is_curved = self._choose(sums, self._least) > _USUAL
        if self._is_curved:
            looseness = self._looseness = self._needed() + _USUAL
            self._values = self._solve(sums, looseness[None])[0][0]
            self._choose(sums, self._needed())
        return self._at(self._values)

    def refit(self, flux: Floats, weight: Floats) -> Floats:
        """Fit with the looseness that it has, which at first is that of a quasar between lines."""
        self._values = self._solve(self._sums(flux, weight), self._looseness[None])[0][0]
        return self._at(self._values)

    def _needed(self) -> Floats:
        """Return the looseness that peaks ask. A dip that it could follow would be a line lost."""
        values, bend = self._values, np.zeros(self._n_knots)
        bend[1:-1] = np.minimum(values[2:] + values[:-2] - 2.0 * values[1:-1], 0.0)
        peaks = (bend / (self._guess * KNOT_KMS**2)) ** 2 * self.length_kms
        return np.minimum(self._least + _blur(peaks, _NEAR) + _blur(peaks, _FAR), _LOOSEST)

    def _choose(self, sums: Floats, needed: Floats) -> float:
        """Add to `needed` the looseness that the evidence asks, and return it.

        Among those that are about as likely, a normalised spectrum takes the stiffest and any
        other the loosest.
        """
        trials = needed + _LOOSENESS[:, None]
        values, ln_evidence, _ = self._solve(sums, trials)
        (likely,) = np.nonzero(ln_evidence >= ln_evidence.max() - 1.0)
        best = int(likely[0 if self._is_flat else -1])
        self._values, self._looseness = values[best], trials[best]
        return float(_LOOSENESS[best])

    @property
    def length_kms(self) -> Floats:
        """The width of the spline's equivalent kernel (Silverman 1984)."""
        return np.asarray(np.minimum((self._looseness * self._density) ** -0.25, _MEMORY_KMS))

    def uncertainty(self) -> tuple[Floats, Floats]:
        """Return the level's relative error at each pixel, and the length over which it holds."""
        length_kms = self.length_kms
        error = 1.0 / np.sqrt(math.sqrt(8.0) * self._density * length_kms)
        return self._at(error), self._at(length_kms)

    def prior(
        self, flux: Floats, beside: Floats, seen: Floats, fitted: NDArray[np.intp]
    ) -> Continuum:
        """Return the continuum of the `fitted` pixels, as pixels of the weights `beside` leave it.

        The fit itself sees the others, with the weights `seen`. It is given the modes to which it
        is most sensitive; along the rest, the curve through all clear pixels stands.
        """
        (mean,), _, factor = self._solve(self._sums(flux, beside), self._looseness[None])
        first, last = self._knot[fitted[0]], self._knot[fitted[-1]] + 2
        knot, share, mean = self._knot[fitted] - first, self._share[fitted], mean[first:last]
        columns = np.eye(self._n_knots, last - first, -first)
        covariance = lapack.dpbtrs(factor, columns, lower=1)[0][first:last]
        root = np.sqrt(
            np.bincount(knot, seen * (1.0 - share), last - first)
            + np.bincount(knot + 1, seen * share, last - first)
        )
        squares, turn, _ = lapack.dsyevd(root[:, None] * covariance * root)
        n_modes = min(max(int(np.count_nonzero(squares > _IDLE_MODE**2)), 1), MAX_MODES)
        directions = turn[:, -n_modes:].T * root / np.sqrt(squares[-n_modes:, None])
        best, modes = self._values[first:last], directions @ covariance
        rows = np.concatenate([[best, best + directions @ (mean - best) @ modes], modes])
        rows = rows.take(knot, 1) * (1.0 - share) + rows.take(knot + 1, 1) * share
        unit = np.maximum(rows[0], 0.05 * self._guess[first:last].max())
        return Continuum(unit, rows[1] / unit, rows[2:] / unit)

    def _at(self, values: Floats) -> Floats:
        below = values[self._knot]
        return np.asarray(below + self._share * (values[self._knot + 1] - below))

    def _sums(self, flux: Floats, weight: Floats) -> Floats:
        """Return the two diagonals of the normal matrix and its right side, less the mean."""
        sums = np.zeros((3, self._n_knots))
        call(sum_by_knot, self._knot, self._share, weight, weight * (flux - self._mean), sums)
        return sums

    def _solve(self, sums: Floats, looseness: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the knots' values and ln Z for each row of `looseness`, and the last factor."""
        stiffness, tension = self._stiffness / looseness, (KNOT_KMS / _MEMORY_KMS) ** 2
        bands, values = np.empty((self._n_knots, 3)), np.empty(looseness.shape)
        ln_z = np.empty(len(looseness))
        call(solve_trials, sums + self._anchor, stiffness, tension, bands, values, ln_z)
        return values + self._mean, ln_z, bands.T


def _blur(values: Floats, kernel: Floats) -> Floats:
    reach = len(kernel) // 2
    padded = values.take(np.arange(-reach, len(values) + reach), mode="clip")
    return np.asarray(np.correlate(padded, kernel) / kernel.sum())
