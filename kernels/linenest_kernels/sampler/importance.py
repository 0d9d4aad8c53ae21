"""Importance sampling from a mixture of proposals, each draw weighed against the whole mixture."""

import math

import numpy as np

from linenest_kernels.backend.fastmath import exp, f32, log
from linenest_kernels.backend.jit import Doubles, kernel
from linenest_kernels.backend.packs import at_least, if_negative, load_wide, splat_wide, store
from linenest_kernels.backend.team import each, each_wide, put, serial, team_best, team_sum
from linenest_kernels.numerics.random import Stream, fill_normal
from linenest_kernels.sampler.labels import mark_in_order
from linenest_kernels.sampler.proposal import place, proposal_cover, root_of_target
from linenest_kernels.sampler.protocol import (
    LANES,
    Model,
    Scratch,
    ln_likelihood,
    ln_prior,
    n_parameters,
)
from linenest_kernels.sampler.workspace import PROPOSAL_DOF, Draws, Labels, Local, Mixture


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
    ln_target, ln_density = draws.ln_target[batch], draws.ln_density
    for lane in each_wide(LANES):
        ln_jacobian, product = splat_wide(0.0), splat_wide(1.0)
        for i in serial(size):
            position = load_wide(points, i, lane)
            tail = exp(-abs(position))
            bulk = f32(1.0) / (f32(1.0) + tail)
            share = bulk * if_negative(position, tail, 1.0)
            store(f32(local.lower[i]) + f32(local.width[i]) * share, draws.theta, i, lane)
            ln_jacobian, product = ln_jacobian - abs(position), product * bulk
            if i % 64 == 63:
                ln_jacobian, product = ln_jacobian + f32(2.0) * log(product), splat_wide(1.0)
        store(ln_jacobian + f32(2.0) * log(product), ln_target, lane)
        store(splat_wide(0.0), draws.cover, batch, lane)
    ln_likelihood(model, m, draws.theta, ln_density, scratch)
    ln_prior(model, m, draws.theta, ln_density, scratch)
    put(draws.n_calls, 0, draws.n_calls[0] + LANES)
    highest, n_higher = draws.best_ln_density[0], 0
    for lane in each(LANES):
        value = ln_density[lane] - offset + ln_target[lane]
        ln_target[lane] = value if value > -1e30 else -1e30  # a NaN counts as no likelihood
        n_higher += ln_density[lane] > highest
    for lane in each_wide(LANES):
        store(root_of_target(load_wide(ln_target, lane), size), draws.root, batch, lane)
    if team_sum(n_higher):
        found = 0
        for lane in serial(LANES):
            if ln_density[lane] > highest:
                found, highest = lane, ln_density[lane]
        put(draws.best_ln_density, 0, highest)
        copy_position(draws, batch * LANES + found, size, draws.best_position)
    mark_in_order(model, m, labels, points, draws.allowed[batch])


@kernel
def copy_position(draws: Draws, sample: int, size: int, position: Doubles) -> None:
    for i in each(size):
        position[i] = draws.position[sample // LANES, i, sample % LANES]


@kernel
def place_batch(mixture: Mixture, size: int, batch: int, draws: Draws) -> None:
    """Turn a batch's normal draws into positions, each by the proposal of its lane."""
    owners, points = draws.proposal[batch], draws.position[batch]
    for lane in serial(LANES):
        owner = owners[lane]
        if lane == 0:
            place(mixture, int(owner), size, draws.normals[batch], points)
        elif owner != owners[lane - 1]:
            place(mixture, int(owner), size, draws.normals[batch], draws.moved)
            for pack in each_wide(LANES):
                apart = abs(load_wide(owners, pack) - owner) - f32(0.5)
                for i in serial(size):
                    new, old = load_wide(draws.moved, i, pack), load_wide(points, i, pack)
                    store(if_negative(apart, new, old), points, i, pack)


@kernel
def draw(mixture: Mixture, size: int, batch: int, draws: Draws, stream: Stream) -> None:
    """Fill one batch with positions from the proposals that `draws.proposal` names."""
    fill_normal(stream, size + PROPOSAL_DOF, draws.normals[batch])
    place_batch(mixture, size, batch, draws)


@kernel
def cover_batch(
    mixture: Mixture, first: int, last: int, size: int, batch: int, draws: Draws
) -> None:
    """Add the proposals from `first` up to `last` to the cover of one batch, and weigh it anew."""
    points = draws.position[batch]
    for lane in each_wide(LANES):
        cover, root = load_wide(draws.cover, batch, lane), load_wide(draws.root, batch, lane)
        for index in serial(first, last):
            n_drawn = f32(mixture.n_batches[index])
            if n_drawn > f32(0.0):
                cover += n_drawn * proposal_cover(mixture, index, size, points, root, lane)
        store(cover, draws.cover, batch, lane)
        store(
            load_wide(draws.allowed, batch, lane) / (f32(LANES) * cover), draws.weight, batch, lane
        )


@kernel
def sum_weights(draws: Draws, first: int, last: int) -> tuple[float, float]:
    """Return the sum of the weights in a range of batches, and of their squares."""
    total = squares = 0.0
    for batch in serial(first, last):
        for lane in each(LANES):
            weight = np.float64(draws.weight[batch, lane])
            total, squares = total + weight, squares + weight * weight
    return team_sum(total), team_sum(squares)


@kernel
def heaviest(draws: Draws, n_batches: int) -> int:
    most = f32(-1.0)
    for lane in each_wide(LANES):
        highest = splat_wide(-1.0)
        for batch in serial(n_batches):
            highest = at_least(load_wide(draws.weight, batch, lane), highest)
        store(highest, draws.moved, 0, lane)
    column = found = 0
    for lane in serial(LANES):
        if draws.moved[0, lane] > most:
            column, most = lane, draws.moved[0, lane]
    for batch in serial(n_batches):
        found = batch if draws.weight[batch, column] == most else found
    return found * LANES + column


@kernel
def mislabelled_draw(draws: Draws, batch: int, total: float) -> int:
    """Return the highest draw of a batch that lies in another labelling, or -1.

    Such draws are noticed only if they hold a good share of `total`, the mass found so far.
    Relabelled, they may lie where no proposal is.
    """
    found, highest, mass = -1, -math.inf, 0.0
    for lane in each(LANES):
        if draws.allowed[batch, lane] == 0.0:
            mass += 1.0 / (LANES * draws.cover[batch, lane])
            if draws.ln_target[batch, lane] > highest:
                found, highest = batch * LANES + lane, draws.ln_target[batch, lane]
    return team_best(highest, found) if team_sum(mass) > 0.02 * total else -1
