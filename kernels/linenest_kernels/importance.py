"""Importance sampling from a mixture of tiles, each draw weighed against the whole mixture."""

import math

from linenest_kernels.fastmath import exp, f32, log
from linenest_kernels.jit import Doubles, kernel
from linenest_kernels.labels import mark_in_order
from linenest_kernels.model import LANES, Model, Scratch, ln_likelihood, n_parameters
from linenest_kernels.random import Stream, fill_normal
from linenest_kernels.tiles import add_cover, place
from linenest_kernels.workspace import TILE_DOF, Draws, Labels, Local, Tiles


@kernel
def evaluate(
    model: Model,
    m: int,
    offset: float,
    batch: int,
    draws: Draws,
    labels: Labels,
    local: Local,
    scratch: Scratch,
) -> None:
    """Find the target at one batch of positions, and clear their cover."""
    size, points = n_parameters(model, m), draws.position[batch]
    ln_target, ln_l = draws.ln_target[batch], draws.ln_likelihood
    n_lanes, product = ln_target.size, scratch.lanes[0]
    for lane in range(n_lanes):
        ln_target[lane], product[lane], draws.cover[batch, lane] = 0.0, 1.0, 0.0
    for i in range(size):
        row, theta = points[i], draws.theta[i]
        lower, width = f32(local.lower[i]), f32(local.width[i])
        for lane in range(n_lanes):
            tail = exp(-abs(row[lane]))
            bulk = f32(1.0) / (f32(1.0) + tail)
            theta[lane] = lower + width * bulk * (tail if row[lane] < f32(0.0) else f32(1.0))
            ln_target[lane] -= abs(row[lane])
            product[lane] *= bulk
        if i % 64 == 63 or i == size - 1:
            for lane in range(n_lanes):
                ln_target[lane] += f32(2.0) * log(product[lane])
                product[lane] = 1.0
    ln_likelihood(model, m, draws.theta, ln_l, scratch)
    draws.n_calls[0] += n_lanes
    highest = 0
    for lane in range(n_lanes):
        value = ln_l[lane] - offset + ln_target[lane]
        ln_target[lane] = value if value > -1e30 else -1e30  # a NaN counts as no likelihood
        highest = lane if ln_l[lane] > ln_l[highest] else highest
    if ln_l[highest] > draws.record[-1]:
        draws.record[-1] = ln_l[highest]
        take(draws, batch * LANES + highest, size, draws.record)
    mark_in_order(model, m, labels, points, draws.allowed[batch], scratch.lanes[0])


@kernel
def take(draws: Draws, sample: int, size: int, position: Doubles) -> None:
    for i in range(size):
        position[i] = draws.position[sample // LANES, i, sample % LANES]


@kernel
def draw(tiles: Tiles, index: int, size: int, batch: int, draws: Draws, stream: Stream) -> None:
    """Fill one batch with positions from one tile."""
    for i in range(size + TILE_DOF):
        fill_normal(stream, draws.normals[batch, i])
    place(tiles, index, size, draws.normals[batch], 0, LANES, draws.position[batch])
    for lane in range(LANES):
        draws.tile[batch, lane] = index


@kernel
def cover_batch(
    tiles: Tiles, first: int, last: int, size: int, batch: int, draws: Draws, scratch: Scratch
) -> None:
    """Add the tiles from `first` up to `last` to the cover of one batch, and weigh it anew."""
    cover, allowed, weight = draws.cover[batch], draws.allowed[batch], draws.weight[batch]
    points, ln_target = draws.position[batch], draws.ln_target[batch]
    for index in range(first, last):
        if tiles.n_batches[index] > 0:
            add_cover(tiles, index, size, points, ln_target, cover, scratch.lanes)
    for lane in range(cover.size):
        weight[lane] = allowed[lane] / (f32(LANES) * cover[lane])


@kernel
def tally(draws: Draws, first: int, last: int) -> tuple[float, float]:
    """Return the sum of the weights in a range of batches, and of their squares."""
    total = squares = 0.0
    for batch in range(first, last):
        weight = draws.weight[batch]
        for lane in range(weight.size):
            total += weight[lane]
            squares += float(weight[lane]) * float(weight[lane])
    return total, squares


@kernel
def heaviest(draws: Draws, n_batches: int) -> int:
    found, most = 0, f32(-1.0)
    for batch in range(n_batches):
        for lane in range(LANES):
            if draws.weight[batch, lane] > most:
                found, most = batch * LANES + lane, draws.weight[batch, lane]
    return found


@kernel
def stray(draws: Draws, batch: int, total: float) -> int:
    """Return the highest draw of a batch that lies in another labelling, or -1.

    Such draws are noticed only if they hold a good share of `total`, the mass found so far.
    Relabelled, they may lie where no tile is.
    """
    found, highest, mass = -1, -math.inf, 0.0
    for lane in range(LANES):
        if draws.allowed[batch, lane] == 0.0:
            mass += 1.0 / (LANES * draws.cover[batch, lane])
            if draws.ln_target[batch, lane] > highest:
                found, highest = batch * LANES + lane, draws.ln_target[batch, lane]
    return found if mass > 0.02 * total else -1
