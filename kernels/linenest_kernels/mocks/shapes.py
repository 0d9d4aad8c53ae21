"""Optical-depth shapes drawn from one NMF decomposition (Longobardi et al. 2023, eq. 12)."""

import math
from typing import NamedTuple

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, inline, kernel
from linenest_kernels.backend.packs import Pack, if_negative, load, splat, store
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.backend.team import each_pack, serial, team_sum
from linenest_kernels.backend.vectors import clear
from linenest_kernels.mocks.rows import between
from linenest_kernels.numerics.random import Stream, start_stream, uniform

TAIL = 0.05  # the share of the optical depth on each side of delta-v90
CLOSE_ENOUGH = 0.1  # in ln(delta-v90); a shape this close is stretched to the width wanted
MAX_TRIES = 12
EMPTY_CELLS = PACK_LANES + 4  # at each end of a basis, so that packs may reach past its lines
_CUT = 1e-6  # the share of the optical depth that is dropped at each end
_MAX_EMPTY_DRAWS = 1000
_PURPOSE = 90


class Factors(NamedTuple):
    """A decomposition into m components, on cells of 1 km/s, and the scratch for one draw."""

    quantiles: Singles  # (m, profiles): each component's weights, sorted
    basis: Singles  # (m, cells), in whole packs
    below: Singles  # (m, cells): each component's area up to the end of each cell
    below_packs: Singles  # (m, packs or more): the same, up to the end of each pack
    lanes: Singles  # 0, 1, 2 and so on, for a pack
    trial: Singles  # (m,): the weights being tried
    best: Singles  # (m,): those whose width is nearest the one wanted
    sums: Singles  # `below_packs` under some weights
    fine: Singles  # one pack of `below` under them
    profile: Singles  # (cells,): the optical depth that the best weights give
    stream: Stream


class Request(NamedTuple):
    """Which rows to fill. A row's draws depend on the seed and on `first_key` + row alone."""

    seed: int
    first_key: int
    rows: Ints
    dv90_kms: Doubles  # by row: the width wanted (0 for any), replaced by the width made
    spans: Ints  # by row: the cells outside which the shape is 0; updated with the shape


def draw(factors: Factors, request: Request, shapes: Singles, stretched: Singles) -> None:
    """Write shapes of unit area, centred on their median.

    If `shapes` has no columns, only the widths are drawn. `stretched` is scratch, a pack longer
    than a shape.
    """
    for row in request.rows:
        start_stream(factors.stream, request.seed, request.first_key + row, _PURPOSE)
        wanted = request.dv90_kms[row]
        width = _choose_weights(factors, wanted)
        if shapes.shape[1]:
            step = width / wanted if wanted else 1.0
            width = _render(factors, step, shapes[row], request.spans[row], stretched)
        request.dv90_kms[row] = width


@kernel
def _choose_weights(factors: Factors, wanted: float) -> float:
    """Leave in `best` the first draw that is about as wide as wanted, or else the nearest."""
    quantiles, trial = factors.quantiles, factors.trial
    n_components, last = quantiles.shape[0], quantiles.shape[1] - 1
    n_tries, least_miss, best_width = 0, math.inf, 0.0
    for attempt in range(_MAX_EMPTY_DRAWS + MAX_TRIES):
        for j in serial(n_components):
            # Drawing between the known weights, not from them, keeps profiles from repeating.
            place = uniform(factors.stream) * last if attempt < _MAX_EMPTY_DRAWS else last - 0.5
            i = int(place)
            trial[j] = quantiles[j, i] + (place - i) * (quantiles[j, i + 1] - quantiles[j, i])
        if _add_up(factors, trial) <= 0.0:
            continue
        width = _quantile(factors, trial, 1.0 - TAIL) - _quantile(factors, trial, TAIL)
        miss = abs(math.log(width / wanted)) if wanted else 0.0
        if miss < least_miss:
            least_miss, best_width = miss, width
            for j in serial(n_components):
                factors.best[j] = trial[j]
        n_tries += 1
        if least_miss < CLOSE_ENOUGH or n_tries == MAX_TRIES:
            break
    return best_width


@inline
def _mixed(table: Singles, weights: Singles, first: int) -> Pack:
    """Return one pack of the weighted sum of a table's rows."""
    total = splat(0.0)
    for j in serial(weights.size):
        total += weights[j] * load(table, j, first)
    return total


@inline
def _add_up(factors: Factors, weights: Singles) -> f32:
    """Fill `sums`, and return the whole area."""
    for first in each_pack(factors.sums.size):
        store(_mixed(factors.below_packs, weights, first), factors.sums, first)
    return f32(factors.sums[-1])


@inline
def _quantile(factors: Factors, weights: Singles, share: float) -> float:
    """Return the place, in cell edges, below which `share` of the area lies. It needs `sums`."""
    sums, fine, n_under = factors.sums, factors.fine, splat(0.0)
    level = f32(share * sums[-1])
    for first in each_pack(sums.size):
        n_under += if_negative(load(sums, first) - level, 1.0, 0.0)
    pack = int(team_sum(n_under))
    areas = _mixed(factors.below, weights, pack * PACK_LANES)
    fine[0] = sums[max(pack - 1, 0)]  # the first pack is empty
    store(areas, fine, 1)
    cell = min(int(team_sum(if_negative(areas - level, 1.0, 0.0))), PACK_LANES - 1)
    part = (level - fine[cell]) / max(fine[cell + 1] - fine[cell], level - fine[cell])
    return pack * PACK_LANES + cell + float(part)


@kernel
def _render(factors: Factors, step: float, shape: Singles, span: Ints, stretched: Singles) -> float:
    """Sample the best draw every `step` cells about its median, and return the width."""
    best, centre = factors.best, shape.size // 2
    _add_up(factors, best)
    median = _quantile(factors, best, 0.5) - 0.5
    blue, red = _quantile(factors, best, _CUT) - 0.5, _quantile(factors, best, 1.0 - _CUT) - 0.5
    for first in each_pack(int(blue) - 2, int(red) + 4):
        store(_mixed(factors.basis, best, first), factors.profile, first)
    clear(shape[span[0] : span[1]])
    span[0] = max(centre - int((median - blue) / step), 0)
    span[1] = min(centre + int((red - median) / step) + 1, shape.size)
    occupied = shape[span[0] : span[1]]
    area = float(
        _sample(factors, median + (span[0] - centre) * step, step, occupied.size, stretched)
    )
    for i in serial(occupied.size):
        occupied[i] = stretched[i] / f32(area)
    return _place_of(stretched, (1.0 - TAIL) * area) - _place_of(stretched, TAIL * area)


@inline
def _sample(factors: Factors, start: float, step: float, n_cells: int, out: Singles) -> f32:
    """Interpolate the profile at even steps, and return the sum.

    The step is mostly near one, so that a pack's points lie beside a few runs of cells.
    """
    profile, lanes, total = factors.profile, load(factors.lanes, 0), splat(0.0)
    drift = (PACK_LANES - 1) * (step - 1.0)
    for first in each_pack(n_cells):
        place = start + first * step
        base = int(place + min(drift, 0.0) - 1e-3)
        ahead = f32(place - base) + lanes * f32(step - 1.0)
        before = left = right = after = fraction = splat(0.0)
        for cell in serial(
            base, min(base + int(abs(drift) + 2e-3) + 2, profile.size - PACK_LANES - 2)
        ):
            before = if_negative(ahead, before, load(profile, cell - 1))
            left = if_negative(ahead, left, load(profile, cell))
            right = if_negative(ahead, right, load(profile, cell + 1))
            after = if_negative(ahead, after, load(profile, cell + 2))
            fraction, ahead = if_negative(ahead, fraction, ahead), ahead - f32(1.0)
        value = between(before, left, right, after, fraction)
        value = if_negative(lanes - f32(n_cells - first), value, 0.0)
        store(value, out, first)
        total += value
    return team_sum(total)


@inline
def _place_of(shape: Singles, area: float) -> float:
    """Return how many cells of a shape hold an area, which is well under its whole."""
    left, cell = area, 0
    for first in serial(0, shape.size - PACK_LANES, PACK_LANES):
        cell, in_pack = first, float(team_sum(load(shape, first)))
        if in_pack >= left:
            break
        left -= in_pack
    while shape[cell] < left and cell + 1 < shape.size:
        left, cell = left - float(shape[cell]), cell + 1
    return float(cell + left / shape[cell])
