"""Nested sampling (Skilling 2006) of what importance sampling left unresolved.

The prior is the proposals' mixture q and the likelihood is prior * L / q, which is the importance
weight, so the heaviest draws already are live points. Each level halves the volume: the upper
half of the live points is cloned, and the clones walk within the contour. The walk acts on the
normal draws behind each point (preconditioned Crank-Nicolson), which leaves q unchanged.
"""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import kernel
from linenest_kernels.backend.packs import load_wide, store
from linenest_kernels.backend.team import alone, each, each_wide, serial, team_sum
from linenest_kernels.numerics.random import fill_normal
from linenest_kernels.sampler.importance import cover_batch, evaluate, place_batch, sum_weights
from linenest_kernels.sampler.protocol import LANES, Model, n_parameters
from linenest_kernels.sampler.workspace import PROPOSAL_DOF, Draws, Settings, Workspace


@kernel
def _count_within(draws: Draws, n_batches: int, contour: float) -> int:
    count, limit = 0, f32(contour)
    for batch in range(n_batches):
        cover, allowed = draws.cover[batch], draws.allowed[batch]
        for lane in each(LANES):
            count += (cover[lane] < limit) & (allowed[lane] > f32(0.0))
    return team_sum(count)


@kernel
def _find_contour(draws: Draws, n_batches: int, n_wanted: int) -> float:
    """Return the highest cover that at most `n_wanted` draws lie below."""
    low, high = 1e-30, 1e30
    for _ in range(24):
        middle = math.sqrt(low * high)
        if _count_within(draws, n_batches, middle) > n_wanted:
            high = middle
        else:
            low = middle
    return float(f32(low))


@kernel
def _copy_draw(draws: Draws, size: int, source: int, target: int) -> None:
    batch, lane = source // LANES, source % LANES
    to_batch, to_lane = target // LANES, target % LANES
    for i in range(size):
        draws.position[to_batch, i, to_lane] = draws.position[batch, i, lane]
    for i in range(size + PROPOSAL_DOF):
        draws.normals[to_batch, i, to_lane] = draws.normals[batch, i, lane]
    draws.cover[to_batch, to_lane] = draws.cover[batch, lane]
    draws.allowed[to_batch, to_lane] = draws.allowed[batch, lane]
    draws.proposal[to_batch, to_lane] = draws.proposal[batch, lane]


@kernel
def _clone(
    draws: Draws, size: int, n_batches: int, n_new: int, contour: float, n_live: int
) -> None:
    """Fill `n_new` new batches with copies of the `n_live` draws within the contour."""
    for _ in alone():
        n_clones, n_seen, n_made = n_new * LANES, 0, 0
        for sample in serial(n_batches * LANES):
            batch, lane = sample // LANES, sample % LANES
            if draws.cover[batch, lane] < contour and draws.allowed[batch, lane] > 0.0:
                n_seen += 1
                while n_made * n_live < n_seen * n_clones:
                    _copy_draw(draws, size, sample, n_batches * LANES + n_made)
                    n_made += 1


@kernel
def _propose_step(size: int, batch: int, trial: int, stride: float, work: Workspace) -> None:
    draws = work.draws
    keep, mix = f32(math.sqrt(1.0 - stride * stride)), f32(stride)
    old, new = draws.normals[batch], draws.normals[trial]
    fill_normal(work.stream, size + PROPOSAL_DOF, new)
    for lane in each_wide(LANES):
        for i in serial(size + PROPOSAL_DOF):
            store(keep * load_wide(old, i, lane) + mix * load_wide(new, i, lane), new, i, lane)
    for lane in each(LANES):
        draws.proposal[trial, lane] = draws.proposal[batch, lane]
    place_batch(work.mixture, size, trial, draws)


@kernel
def nest(
    model: Model,
    m: int,
    offset: float,
    n_proposals: int,
    n_batches: int,
    target_ess: float,
    settings: Settings,
    work: Workspace,
) -> tuple[int, float]:
    """Extend weighted draws by nested sampling until no heavy tail is left.

    Returns the new number of batches, and the variance of the sum of the weights.
    """
    draws, size, n_new = work.draws, n_parameters(model, m), settings.live_batches
    trial = draws.cover.shape[0] - 1
    volume, stride = 1.0 / LANES, 0.5  # each live point weighs volume / cover
    variance = 0.0
    for level in range(settings.max_levels):
        contour = _find_contour(draws, n_batches, n_new * LANES)
        n_live = _count_within(draws, n_batches, contour)
        if n_live == 0:
            break
        _clone(draws, size, n_batches, n_new, contour, n_live)
        for batch in range(n_batches, n_batches + n_new):
            for _ in range(settings.n_steps):
                _propose_step(size, batch, trial, stride, work)
                evaluate(model, m, offset, trial, draws, work.labels, work.local, work.scratch)
                cover_batch(work.mixture, 0, n_proposals, size, trial, draws)
                n_moved = 0
                for lane in each(LANES):
                    if draws.cover[trial, lane] < contour and draws.allowed[trial, lane] > 0.0:
                        _copy_draw(draws, size, trial * LANES + lane, batch * LANES + lane)
                        n_moved += 1
                stride = min(stride * math.exp(team_sum(n_moved) / LANES - 0.3), 1.0)
        n_batches += n_new
        volume *= n_live / (n_live + n_new * LANES)
        live_mass = 0.0
        for batch in range(n_batches):
            for lane in each(LANES):
                if draws.cover[batch, lane] < contour:
                    weight = volume * draws.allowed[batch, lane] / draws.cover[batch, lane]
                    draws.weight[batch, lane] = weight
                    live_mass += weight
        # Counting the live points fixes the volume within a contour to this relative variance.
        variance += team_sum(live_mass) ** 2 * (1.0 if level == 0 else 0.75) / n_live
        total, squares = sum_weights(draws, 0, n_batches)
        if total * total > target_ess * squares:
            break
    return n_batches, variance
