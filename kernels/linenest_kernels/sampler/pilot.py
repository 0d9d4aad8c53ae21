"""The pilot run: proposals go on the modes, then wherever the weights of their draws show a gap.

The growth follows incremental mixture importance sampling (Raftery & Bao 2010).
"""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import kernel
from linenest_kernels.backend.packs import at_least, at_most, load_wide, splat_wide, store
from linenest_kernels.backend.team import alone, each, each_wide, put, serial, team_sum
from linenest_kernels.numerics.linalg import solve
from linenest_kernels.sampler.importance import (
    copy_position,
    cover_batch,
    draw,
    evaluate,
    heaviest,
    mislabelled_draw,
    sum_weights,
)
from linenest_kernels.sampler.labels import rank_blocks, relabel
from linenest_kernels.sampler.optimise import copy, expand
from linenest_kernels.sampler.proposal import FAINT, add_proposal, proposal_cover
from linenest_kernels.sampler.protocol import LANES, Model, n_parameters
from linenest_kernels.sampler.workspace import Settings, Workspace

_DEPTH = 7.0  # in ln mass: modes further below the highest get no proposal
_EVEN_SHARE = 0.25  # of the draws, spread over all proposals in case the pilot was misled


@kernel
def start_mixture(model: Model, m: int, work: Workspace) -> float:
    """Put the first proposal on the highest mode, label blocks by it, and return Laplace's ln Z."""
    size, local, labels = n_parameters(model, m), work.local, work.labels
    copy(work.modes.position[m, 0], size, local.here.position)
    ln_mass = add_proposal(model, m, True, 0, work.mixture, local, work.scratch)
    for i in range(model.n_shared, size):
        for j in each(size):
            local.direction[j] = 1.0 if j == i else 0.0
        variance = solve(local.factor, size, local.direction)
        for _ in alone():
            labels.centre[i], labels.precision[i] = local.here.position[i], 1.0 / variance
    for _ in alone():
        rank_blocks(model, m, labels)
    return ln_mass + math.lgamma(m + 1.0)


@kernel
def _move_to_faint_block(model: Model, m: int, which: int, work: Workspace) -> None:
    """Go to where the model of one component fewer is heaviest, plus a block too faint to see."""
    here, strength = work.local.here, n_parameters(model, m - 1)
    for i in each(strength + model.block_size):
        here.position[i] = work.modes.parent_position[which, i] if i < strength else 0.0
    for _ in range(8):
        expand(model, m, 1.0, here, work.local, work.scratch)
        curvature = here.curvature[strength, strength]
        if curvature < 0.6 * FAINT:
            break
        fading = 0.5 * math.log((curvature - 1.0) / (FAINT / 3.0))
        put(here.position, strength, here.position[strength] - fading)


@kernel
def _grow(model: Model, m: int, offset: float, index: int, work: Workspace) -> None:
    """Draw one batch from the newest proposal, and weigh all draws under the larger mixture."""
    size, mixture, draws = n_parameters(model, m), work.mixture, work.draws
    put(mixture.n_batches, index, 1.0)
    for lane in each(LANES):
        draws.proposal[index, lane] = index
    draw(mixture, size, index, draws, work.stream)
    evaluate(model, m, offset, index, draws, work.labels, work.local, work.scratch)
    # Every proposal over the new batch, then the new proposal over every older batch.
    for pair in range(2 * index + 1):
        proposal, batch = min(pair, index), min(2 * index - pair, index)
        for lane in each_wide(LANES):
            root = load_wide(draws.root, batch, lane)
            part = proposal_cover(mixture, proposal, size, draws.position[batch], root, lane)
            store(part, mixture.pilot_cover, proposal, batch * LANES + lane)
            store(load_wide(draws.cover, batch, lane) + part, draws.cover, batch, lane)
    for batch in range(index + 1):
        cover_batch(mixture, index, index, size, batch, draws)


@kernel
def aim_at(total: float, least_total: float, target_ess: float, settings: Settings) -> float:
    """Return the effective samples that a model deserves, given the sum of its pilot's weights."""
    leading_total = least_total * math.exp(settings.margin)
    if settings.odds > 0.0 and total < leading_total:
        return max(target_ess * (total / leading_total) ** 1.5, settings.rival_ess)
    return target_ess


@kernel
def _leave_parents(size: int, n_proposals: int, total: float, work: Workspace) -> None:
    """Keep the mean of the heaviest proposal, then those at even steps through the mass."""
    parents, means = work.modes.parent_position, work.mixture.mean
    most, due, n_kept = -1.0, 0.5, 1
    for index in range(n_proposals):
        mass = sum_weights(work.draws, index, index + 1)[0]
        due += mass / total * (len(parents) - 1)
        last = int(due) + 1 if due < len(parents) and index < n_proposals - 1 else len(parents)
        for i in each(size):
            if mass > most:
                parents[0, i] = means[index, i]
            for row in serial(n_kept, last):
                parents[row, i] = means[index, i]
        most, n_kept = max(most, mass), last


@kernel
def explore(
    model: Model,
    m: int,
    offset: float,
    target_ess: float,
    least_total: float,
    settings: Settings,
    work: Workspace,
) -> int:
    """Add proposals, with one batch of draws each, and return how many.

    It stops early if the summed weight is clearly going to stay below `least_total`.
    """
    size, draws, local = n_parameters(model, m), work.draws, work.local
    n_modes = work.modes.n_found[m]
    n_seeds = n_modes + (m > 0) * settings.n_faint
    n_proposals = n_tried = n_checked = 0
    total = squares = 0.0
    while n_proposals < settings.max_proposals:
        if n_tried < n_modes:
            copy(work.modes.position[m, n_tried], size, local.here.position)
        elif n_tried < n_seeds:
            _move_to_faint_block(model, m, n_tried - n_modes, work)
        else:
            if total < least_total * (0.1 if n_tried < n_seeds + 2 else 1.0):
                break
            # The less efficient the mixture, the more proposals it is worth.
            efficiency = total * total / (squares * n_proposals * LANES)
            aim = aim_at(total, least_total, target_ess, settings)
            worth = settings.proposal_rate * math.sqrt(aim) * max(m, 0.5) * (0.75 - efficiency)
            if n_tried - n_seeds >= worth:
                break
            seed = -1
            while seed < 0 and n_checked < n_proposals:
                seed, n_checked = mislabelled_draw(draws, n_checked, total), n_checked + 1
            copy_position(
                draws,
                seed if seed >= 0 else heaviest(draws, n_proposals),
                size,
                local.here.position,
            )
        is_seed, n_tried = n_tried < n_seeds, n_tried + 1
        for _ in alone():
            relabel(model, m, work.labels, local.here.position)
        ln_mass = add_proposal(model, m, is_seed, n_proposals, work.mixture, local, work.scratch)
        if n_proposals == 0 or not is_seed or ln_mass > offset - _DEPTH:
            _grow(model, m, offset, n_proposals, work)
            n_proposals += 1
            total, squares = sum_weights(draws, 0, n_proposals)
    _leave_parents(size, n_proposals, total, work)
    return n_proposals


@kernel
def share_batches(n_proposals: int, n_batches: int, work: Workspace) -> None:
    """Share the lanes of `n_batches` among the proposals so as to lower the pilot's variance."""
    shares, covers, need = work.mixture.n_batches, work.mixture.pilot_cover, work.mixture.pilot_need
    for index in each(n_proposals):
        shares[index] = 1.0 / n_proposals
    for _ in range(3):
        for i in each_wide(n_proposals * LANES):
            mixed = splat_wide(1e-10)
            for index in serial(n_proposals):
                mixed += f32(shares[index]) * at_most(load_wide(covers, index, i), 1e6)
            weight = load_wide(work.draws.weight, i // LANES, i % LANES)
            store(at_most(at_least(weight, 1e-12), 1e8) / (mixed * mixed), need, i)
        total = 0.0
        for index in serial(n_proposals):
            gain = splat_wide(0.0)
            for i in each_wide(n_proposals * LANES):
                gain += load_wide(need, i) * at_least(load_wide(covers, index, i), 1e-10)
            put(shares, index, shares[index] * math.sqrt(team_sum(gain)))
            total += shares[index]
        for index in each(n_proposals):
            shares[index] /= total
    first, due, n_draws = 0, 0.5, n_batches * LANES
    for index in serial(n_proposals):
        due += n_draws * ((1.0 - _EVEN_SHARE) * shares[index] + _EVEN_SHARE / n_proposals)
        last = int(due) if index < n_proposals - 1 and due < n_draws else n_draws
        for sample in each(first, last):
            work.draws.proposal[sample // LANES, sample % LANES] = index
        put(shares, index, (last - first) / LANES)
        first = last
