"""Matched filters for lines of any width, and the dips that they show."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats

STEPS_PER_SIGMA = 2
STEPS_PER_DRAW = 5  # of the filtered noise, between values that are nearly independent
DIP_SIGMAS, _SKIRT_SIGMAS = 3.0, 0.5  # a dip reaches the first, and ends at the second


def gaussian(sigma_steps: float, n_sigmas: float = 3.5) -> Floats:
    reach = math.ceil(n_sigmas * sigma_steps)
    return np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_steps) ** 2)


_KERNEL = gaussian(STEPS_PER_SIGMA)
_SQUARED = _KERNEL**2


@dataclass(frozen=True)
class Filtered:
    """The best Gaussian line of one width at each point of an even grid."""

    sigma_kms: float
    grid_kms: Floats
    snr: Floats  # positive for absorption
    precision: Floats  # 1 / the error of the line's central depth; 0 where there are no data
    scale: Floats  # by which the errors were multiplied

    def at(self, values: Floats, position_kms: Floats | float) -> Floats:
        return np.asarray(np.interp(position_kms, self.grid_kms, values, left=0.0, right=0.0))

    def scaled(self, scale: Floats) -> Filtered:
        return replace(self, snr=self.snr / scale, precision=self.precision / scale, scale=scale)


class LineFilter:
    """A Gaussian of one width, for pixels at given positions in increasing order.

    It works on an even grid, so pixels may be uneven or missing. `step` is each pixel's place.
    """

    def __init__(self, position_kms: Floats, sigma_kms: float) -> None:
        step_kms = sigma_kms / STEPS_PER_SIGMA
        self.step = ((position_kms - position_kms[0]) / step_kms + 0.5).astype(np.intp)
        self._first_kms, self._step_kms = position_kms[0], step_kms

    @property
    def grid_kms(self) -> Floats:
        return np.asarray(self._first_kms + self._step_kms * np.arange(self.step[-1] + 1))

    def sum(self, values: Floats, kernel: Floats = _KERNEL) -> Floats:
        reach = len(kernel) // 2
        return np.correlate(np.bincount(self.step, values), kernel, "full")[reach:-reach]

    def precision(self, weight: Floats) -> Floats:
        return np.sqrt(self.sum(weight, _SQUARED)) + 1e-150

    def snr(self, depth: Floats, weight: Floats, precision: Floats) -> Floats:
        return self.sum(weight * depth) / precision


def matched(position_kms: Floats, depth: Floats, weight: Floats, sigma_kms: float) -> Filtered:
    """Filter pixels, in increasing order, whose `weight` is the inverse variance of `depth`."""
    line = LineFilter(position_kms, sigma_kms)
    precision = line.precision(weight)
    snr = line.snr(depth, weight, precision)
    return Filtered(
        sigma_kms, line.grid_kms, snr, precision * (precision > 1e-140), np.ones_like(snr)
    )


def find_dips(significance: Floats, sigmas: float = DIP_SIGMAS) -> Bools:
    """Return the points in dips of a given depth, out to their skirts."""
    if not np.count_nonzero(is_low := significance < -sigmas):
        return is_low
    run = (significance > -_SKIRT_SIGMAS).cumsum()
    is_deep = np.zeros(run[-1] + 1, bool)
    is_deep[run[is_low]] = True
    return np.asarray(is_deep[run])


def median(values: Floats) -> float:
    """Return the upper median, in a tenth of `np.median`'s time for short arrays."""
    values = values.copy()
    values.partition(len(values) // 2)
    return float(values[len(values) // 2])


def running_quantile(values: Floats, size: int, share: float = 0.5) -> Floats:
    """Return a quantile of each run of about `size` values, interpolated to every value."""
    n_runs = max(len(values) // size, 1)
    size = len(values) // n_runs
    rank = int(share * size)
    if n_runs == 1:
        return np.full(size, np.partition(values, rank)[rank], float)
    found = np.partition(values[: n_runs * size].reshape(n_runs, size), rank)[:, rank]
    return np.interp(np.arange(len(values)), size * (np.arange(n_runs) + 0.5), found)


def running_mean(values: Floats | Bools, size: int) -> Floats:
    if size >= len(values):
        return np.full(len(values), values.sum() / len(values))
    return np.asarray(ndimage.uniform_filter1d(values, size, output=float))
