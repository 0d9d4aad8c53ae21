"""Optical-depth shapes drawn from one NMF decomposition (Longobardi et al. 2023, eq. 12)."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.fastmath import f32
from linenest_kernels.jit import Doubles, Ints, Singles, inline, kernel
from linenest_kernels.profiles.rows import add_scaled, between, clear, dot
from linenest_kernels.random import Stream, start_stream, uniform

TAIL = 0.05  # of the optical depth lies on each side of delta-v90
CLOSE_ENOUGH = 0.1  # in ln(delta-v90); a stretch does the rest
MAX_TRIES = 12
_MAX_EMPTY_DRAWS = 1000
_PURPOSE = 90


class Factors(NamedTuple):
    """A decomposition into m components, on cells of 1 km/s, and the scratch to draw from it."""

    quantiles: Singles  # (m, profiles): each component's weights, sorted
    basis: Singles  # (m, cells), with two empty cells at each end
    below: Singles  # (cells + 1, m or more): each component's area below each cell edge
    trial: Singles  # (m or more,)
    best: Singles  # (m or more,)
    profile: Singles  # (cells,)
    stream: Stream


class Request(NamedTuple):
    """Which rows to fill. A row's draws depend on the seed and on `first_key` + row alone."""

    seed: int
    first_key: int
    rows: Ints
    dv90_kms: Doubles  # by row: the width wanted, or 0 for any; then the width made


def draw(factors: Factors, request: Request, shapes: Singles) -> None:
    """Write shapes of unit area, centred on their median, into rows that hold zeros.

    If `shapes` has no columns, only the widths are drawn.
    """
    for row in request.rows:
        start_stream(factors.stream, request.seed, request.first_key + row, _PURPOSE)
        wanted = request.dv90_kms[row]
        width = _choose_weights(factors, wanted)
        if shapes.shape[1]:
            width = _render(factors, width / wanted if wanted else 1.0, shapes[row])
        request.dv90_kms[row] = width


@kernel
def _choose_weights(factors: Factors, wanted: float) -> float:
    """Leave in `best` the first draw that is about as wide as wanted, or else the nearest."""
    quantiles, trial, below = factors.quantiles, factors.trial, factors.below
    n_components, last = quantiles.shape[0], quantiles.shape[1] - 1
    n_tries, least_miss, best_width = 0, math.inf, 0.0
    for attempt in range(_MAX_EMPTY_DRAWS + MAX_TRIES):
        for j in range(n_components):
            # Drawing between the known weights, not from them, keeps profiles from repeating.
            place = uniform(factors.stream) * last if attempt < _MAX_EMPTY_DRAWS else last - 0.5
            i = int(place)
            trial[j] = quantiles[j, i] + (place - i) * (quantiles[j, i + 1] - quantiles[j, i])
        if dot(trial, below[-1]) <= 0.0:
            continue
        width = _quantile(below, trial, 1.0 - TAIL) - _quantile(below, trial, TAIL)
        miss = abs(math.log(width / wanted)) if wanted else 0.0
        if miss < least_miss:
            least_miss, best_width = miss, width
            for j in range(n_components):
                factors.best[j] = trial[j]
        n_tries += 1
        if least_miss < CLOSE_ENOUGH or n_tries == MAX_TRIES:
            break
    return best_width


@kernel
def _quantile(below: Singles, weights: Singles, share: float) -> float:
    """Return the place, counted in cell edges, below which `share` of the area lies."""
    low, high = 0, below.shape[0] - 1
    at_low, at_high = f32(0.0), dot(weights, below[high])
    level = share * at_high
    while high - low > 1:
        middle = (low + high) >> 1
        area = dot(weights, below[middle])
        if area < level:
            low, at_low = middle, area
        else:
            high, at_high = middle, area
    return float(low + (level - at_low) / (at_high - at_low))


@kernel
def _render(factors: Factors, step: float, shape: Singles) -> float:
    """Sample the best draw every `step` cells about its median, and return the width."""
    profile, best = factors.profile, factors.best
    clear(profile)
    for j in range(factors.basis.shape[0]):
        if best[j] > 0.0:
            add_scaled(profile, best[j], factors.basis[j])
    median, centre = _quantile(factors.below, best, 0.5) - 0.5, shape.size // 2
    first = max(centre - int((median - 1.01) / step), 0)
    end = min(centre + int((profile.size - 2.01 - median) / step) + 1, shape.size)
    own, total = shape[first:end], f32(0.0)
    start = f32(median + (first - centre) * step)
    for i in range(own.size):
        own[i] = _sample(profile, start + f32(np.int32(i)) * f32(step))
        total += own[i]
    for i in range(own.size):
        own[i] /= total
    return own.size - _tail_cells(own, 0, 1) - _tail_cells(own, own.size - 1, -1)


@inline
def _sample(profile: Singles, place: f32) -> f32:
    cell = np.int32(place)
    i, one = np.uint64(cell - 1), np.uint64(1)  # unsigned, so Numba adds no test for wrapping
    left, right = i + one, i + one + one
    return between(
        profile[i], profile[left], profile[right], profile[right + one], place - f32(cell)
    )


@kernel
def _tail_cells(shape: Singles, start: int, direction: int) -> float:
    """Return how many cells from one end hold a tail of the unit area."""
    area, n_cells = f32(0.0), 0
    while area + shape[start + direction * n_cells] < TAIL:
        area += shape[start + direction * n_cells]
        n_cells += 1
    return float(n_cells + (TAIL - area) / shape[start + direction * n_cells])
