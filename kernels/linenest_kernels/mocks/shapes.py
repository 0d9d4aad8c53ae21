"""Optical-depth shapes drawn from one NMF decomposition (Longobardi et al. 2023, eq. 12)."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, inline, kernel
from linenest_kernels.backend.vectors import add_scaled, clear, dot
from linenest_kernels.mocks.rows import STRIDE, between
from linenest_kernels.numerics.random import Stream, start_stream, uniform

TAIL = 0.05  # the share of the optical depth on each side of delta-v90
CLOSE_ENOUGH = 0.1  # in ln(delta-v90); a shape this close is stretched to the width wanted
MAX_TRIES = 12
_CUT = 1e-6  # the share of the optical depth that is dropped at each end
_MAX_EMPTY_DRAWS = 1000
_PURPOSE = 90


class Factors(NamedTuple):
    """A decomposition into m components, on cells of 1 km/s, and the scratch for one draw."""

    quantiles: Singles  # (m, profiles): each component's weights, sorted
    basis: Singles  # (m, cells), with two empty cells at each end
    below: Singles  # (cells + 1, m or more): each component's area below each cell edge
    trial: Singles  # (m or more,): the weights being tried
    best: Singles  # (m or more,): those whose width is nearest the one wanted
    profile: Singles  # (cells,): the optical depth that the best weights give
    stream: Stream


class Stencil(NamedTuple):
    """Scratch for cubic interpolation: the four values around each point, and its place."""

    before: Singles
    left: Singles
    right: Singles
    after: Singles
    place: Singles  # in cells; then the fraction of the way from `left` to `right`


class Request(NamedTuple):
    """Which rows to fill. A row's draws depend on the seed and on `first_key` + row alone."""

    seed: int
    first_key: int
    rows: Ints
    dv90_kms: Doubles  # by row: the width wanted (0 for any), replaced by the width made
    spans: Ints  # by row: the cells outside which the shape is 0; updated with the shape


def draw(factors: Factors, request: Request, shapes: Singles, stencil: Stencil) -> None:
    """Write shapes of unit area, centred on their median.

    If `shapes` has no columns, only the widths are drawn.
    """
    for row in request.rows:
        start_stream(factors.stream, request.seed, request.first_key + row, _PURPOSE)
        wanted = request.dv90_kms[row]
        width = _choose_weights(factors, wanted)
        if shapes.shape[1]:
            step = width / wanted if wanted else 1.0
            width = _render(factors, step, shapes[row], request.spans[row], stencil)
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
def _render(factors: Factors, step: float, shape: Singles, span: Ints, stencil: Stencil) -> float:
    """Sample the best draw every `step` cells about its median, and return the width."""
    profile, best, below = factors.profile, factors.best, factors.below
    clear(profile)
    for j in range(factors.basis.shape[0]):
        if best[j] > 0.0:
            add_scaled(profile, best[j], factors.basis[j])
    median, centre = _quantile(below, best, 0.5) - 0.5, shape.size // 2
    blue, red = _quantile(below, best, _CUT) - 0.5, _quantile(below, best, 1.0 - _CUT) - 0.5
    clear(shape[span[0] : span[1]])
    span[0] = max(centre - int((median - blue) / step), 0)
    span[1] = min(centre + int((red - median) / step) + 1, shape.size)
    occupied = shape[span[0] : span[1]]
    _sample(profile, f32(median + (span[0] - centre) * step), f32(step), stencil, occupied)
    area = _sum(occupied)
    for i in range(occupied.size):
        occupied[i] /= area
    return _place_of(occupied, 1.0 - TAIL) - _place_of(occupied, TAIL)


@kernel
def _sample(profile: Singles, start: f32, step: f32, stencil: Stencil, out: Singles) -> None:
    """Interpolate at even steps. Fetching the neighbours first lets the rest be vector code."""
    one = np.uint64(1)  # indices are unsigned, so that Numba adds no test for wrapping
    before, left, right, after, place = stencil
    for i in range(out.size):
        place[i] = start + f32(np.int32(i)) * step
    for i in range(out.size):
        cell = np.uint64(np.int32(place[i]))
        before[i], left[i] = profile[cell - one], profile[cell]
        right[i], after[i] = profile[cell + one], profile[cell + one + one]
    for i in range(out.size):
        place[i] -= f32(np.int32(place[i]))
    for i in range(out.size):
        out[i] = between(before[i], left[i], right[i], after[i], place[i])


@inline
def _sum(row: Singles) -> f32:
    total = f32(0.0)
    for i in range(row.size):
        total += row[i]
    return total


@kernel
def _place_of(shape: Singles, share: float) -> float:
    """Return how many cells of a shape of unit area hold `share` of it."""
    left, cell = share, 0
    for start in range(0, shape.size, STRIDE):
        cell, area = start, _sum(shape[start : start + STRIDE])
        if area >= left:
            break
        left -= float(area)
    while shape[cell] < left and cell + 1 < shape.size:
        left, cell = left - float(shape[cell]), cell + 1
    return float(cell + (left / shape[cell] if left < shape[cell] else 1.0))
