"""The continuum of a whole arm: a smoothing spline that bends only where emission lines are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from linenest.arrays import Bools, Floats

BIN_KMS = 100.0
# The continuum's relative slope is a random walk. These are its variances per km/s, in (km/s)^-3.
_STIFFEST, _FIRST_TRY, _LOOSEST = 1e-13, 1e-10, 1e-6
_WING_LOOSENESS, _WING_KMS = 2e-10, 1500.0
_N_ADAPTATIONS = 3
_BEND_SPREAD_KMS, _FOOT_SPREAD_KMS = 500.0, 1500.0  # a line bends at its feet too
_MEDIAN_KMS = 3000.0
_LONGEST_KMS = 5000.0


@dataclass(frozen=True)
class Bins:
    """An arm in even bins of velocity."""

    centre_kms: Floats
    flux: Floats  # interpolated where there are no data
    weight: Floats

    @classmethod
    def of(cls, position_kms: Floats, flux: Floats, weight: Floats) -> Bins:
        cell = ((position_kms - position_kms[0]) / BIN_KMS + 0.5).astype(np.intp)
        total = np.bincount(cell, weight)
        centre_kms, has_data = position_kms[0] + BIN_KMS * np.arange(total.size), total > 0
        at_kms, mean = [
            np.bincount(cell, weight * x)[has_data] / total[has_data] for x in (position_kms, flux)
        ]
        # From the data's own mean positions, since on a slope the bin's centre would bias them.
        return cls(centre_kms, np.interp(centre_kms, at_kms, mean), np.asarray(total, float))


def running_median(flux: Floats) -> Floats:
    """Return a rough continuum. It cuts off peaks, but makes no dips on their flanks."""
    size = round(_MEDIAN_KMS / BIN_KMS) | 1
    return np.asarray(ndimage.median_filter(flux, size, mode="nearest"))


def wary_level(level: Floats, bins: Bins, is_absorbed: Bools) -> Floats:
    """Return a level that lies under the spline where that may cut the corner of an emission line.

    A corner taken for an absorber would lose its weight, and the spline would cut it further.
    """
    median = running_median(np.where(is_absorbed, level, bins.flux))
    is_peak = smooth(np.pad(np.diff(level, 2), 1), BIN_KMS) < 0.0
    return np.where(is_peak, level, np.minimum(level, median))


@dataclass(frozen=True)
class Continuum:
    """A value for each bin."""

    level: Floats
    error: Floats  # relative to the level
    length_kms: Floats  # over which that error is coherent


def fit_continuum(bins: Bins, guess: Floats, lyman_alpha_kms: float) -> Continuum:
    """Fit bins in which absorption has no weight. `guess` gives the level to a factor of 2."""
    # The red wing of Lyman-alpha bends sharply, and its peak is not there to show it.
    wing = np.exp(-0.5 * ((bins.centre_kms - lyman_alpha_kms) / _WING_KMS) ** 2)
    stiffest = _STIFFEST + _WING_LOOSENESS * wing
    density = smooth(bins.weight, _BEND_SPREAD_KMS) / BIN_KMS
    density = np.maximum(density, 1e-3 * np.median(density[density > 0]))
    unit = np.maximum(smooth(guess, _BEND_SPREAD_KMS), 1.0 / np.sqrt(density * _MEDIAN_KMS))
    density = density * unit**2
    looseness = stiffest + _FIRST_TRY
    for _ in range(_N_ADAPTATIONS):
        level = _spline(bins, looseness * unit**2)
        # Only a peak loosens the spline: a dip that it could follow would be an absorber lost.
        bend = np.minimum(np.pad(np.diff(level, 2), 1), 0.0) / (unit * BIN_KMS**2)
        peaks = bend**2 * _length_kms(looseness, density)
        needed = smooth(peaks, _BEND_SPREAD_KMS) + smooth(peaks, _FOOT_SPREAD_KMS)
        looseness = np.minimum(stiffest + needed, _LOOSEST)
    length_kms = _length_kms(looseness, density)
    error = 1.0 / np.sqrt(math.sqrt(8.0) * density * length_kms)
    return Continuum(_spline(bins, looseness * unit**2), error, length_kms)


def smooth(values: Floats, sigma_kms: float) -> Floats:
    return np.asarray(ndimage.gaussian_filter1d(values, sigma_kms / BIN_KMS, mode="nearest"))


def _length_kms(looseness: Floats, density: Floats) -> Floats:
    """Return the width of the spline's equivalent kernel (Silverman 1984)."""
    return np.asarray(np.minimum((looseness * density) ** -0.25, _LONGEST_KMS))


def _spline(bins: Bins, looseness: Floats) -> Floats:
    """Minimise chi-square plus each squared second difference over its variance."""
    penalty = 1.0 / (looseness[1:-1] * BIN_KMS**3)
    bands = np.zeros((3, bins.flux.size))
    bands[0] = np.convolve(penalty, [1.0, 4.0, 1.0])
    bands[1, :-1] = np.convolve(penalty, [-2.0, -2.0])
    bands[2, :-2] = penalty
    weight = bins.weight + 1e-11 * bands[0]  # keeps the matrix definite across long gaps
    bands[0] += weight
    return np.asarray(linalg.solveh_banded(bands, weight * bins.flux, lower=True))
