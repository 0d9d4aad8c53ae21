"""The evidence and posterior of one number of components, from its modes."""

import math

from linenest_kernels.fastmath import exp, f32
from linenest_kernels.importance import (
    cover_batch,
    draw,
    evaluate,
    heaviest,
    stray,
    take,
    tally,
)
from linenest_kernels.jit import Singles, kernel
from linenest_kernels.labels import rank_blocks, relabel
from linenest_kernels.linalg import solve
from linenest_kernels.model import LANES, Model, n_parameters
from linenest_kernels.nested import nest
from linenest_kernels.optimise import copy, expand
from linenest_kernels.random import uniform
from linenest_kernels.tiles import FAINT, lay_tile
from linenest_kernels.workspace import IMPORTANCE, NESTED, ROUGH, Settings, Workspace

_DEPTH = 6.0  # in ln mass: modes further below the highest get no tile


@kernel
def anchor(model: Model, m: int, work: Workspace) -> float:
    """Lay the first tile on the highest mode, label blocks by it, and return Laplace's ln Z."""
    size, local, labels = n_parameters(model, m), work.local, work.labels
    copy(work.modes.position[m, 0], size, local.here.position)
    ln_mass = lay_tile(model, m, 0.0, 0.0, 0, work.tiles, local, work.scratch)
    for i in range(model.n_shared, size):
        for j in range(size):
            local.step[j] = 1.0 if j == i else 0.0
        labels.centre[i] = local.here.position[i]
        labels.precision[i] = 1.0 / solve(local.factor, size, local.step)
    rank_blocks(model, m, labels)
    return ln_mass + math.lgamma(m + 1.0)


@kernel
def _seed_ghost(model: Model, m: int, work: Workspace) -> None:
    """Go to where the model of one component fewer is heaviest, plus a block too faint to see."""
    here, strength = work.local.here, n_parameters(model, m - 1)
    for i in range(strength + model.block_size):
        here.position[i] = work.modes.parent[i] if i < strength else 0.0
    for _ in range(8):
        expand(model, m, 1.0, here, work.local, work.scratch)
        curvature = here.curvature[strength, strength]
        if curvature < 0.9 * FAINT:
            break
        here.position[strength] -= 0.5 * math.log(2.0 * (curvature - 0.75))


@kernel
def _grow(model: Model, m: int, offset: float, index: int, work: Workspace) -> None:
    """Draw one batch from the newest tile, and weigh all draws under the larger mixture."""
    size, tiles, draws = n_parameters(model, m), work.tiles, work.draws
    tiles.n_batches[index] = 1.0
    draw(tiles, index, size, index, draws, work.stream)
    evaluate(model, m, offset, index, draws, work.labels, work.local, work.scratch)
    for batch in range(index + 1):
        cover_batch(
            tiles, index if batch < index else 0, index + 1, size, batch, draws, work.scratch
        )


@kernel
def _share_batches(n_tiles: int, n_batches: int, work: Workspace) -> None:
    """Share batches among the tiles by the spread of the weights that each gave."""
    shares, total = work.tiles.n_batches, 0.0
    for index in range(n_tiles):
        shares[index] = math.sqrt(tally(work.draws, index, index + 1)[1]) + 1e-300
        total += shares[index]
    due = uniform(work.stream)
    for index in range(n_tiles):
        due += shares[index] * n_batches / total
        shares[index] = int(due)
        due -= shares[index]


@kernel
def sample(
    model: Model, m: int, target_ess: float, floor: float, settings: Settings, work: Workspace
) -> tuple[float, float, float, int, int]:
    """Leave weighted draws in `work.draws`, and return ln Z, its error, the effective number of
    samples, the method and the number of batches.

    A model whose ln Z is found to be below `floor` keeps its first, rough draws.
    """
    size, tiles, draws, local = n_parameters(model, m), work.tiles, work.draws, work.local
    ln_labellings = math.lgamma(m + 1.0)
    offset = anchor(model, m, work) - ln_labellings
    n_seeds = work.modes.count[m] + (m > settings.min_components)
    n_tiles = n_seen = n_checked = 0
    total = squares = 0.0
    tune = settings.tune
    # Seeds come first: the modes, then the ghost, then strays, then the heaviest draws.
    while n_tiles < settings.max_tiles:
        stiffness = pull = 0.0
        if n_seen < work.modes.count[m]:
            copy(work.modes.position[m, n_seen], size, local.here.position)
        elif n_seen < n_seeds:
            _seed_ghost(model, m, work)
        else:
            if offset + ln_labellings + math.log(total) < floor - (
                2.0 if n_seen < n_seeds + 2 else 0.0
            ):
                break
            if (
                total * total > min(tune[2] * target_ess, tune[3] * n_tiles * LANES) * squares
                and n_seen >= n_seeds + tune[6]
            ):
                break
            seed = -1
            while seed < 0 and n_checked < n_tiles and n_checked < n_seeds:
                seed = stray(draws, n_checked, total)
                n_checked += 1
            take(draws, seed if seed >= 0 else heaviest(draws, n_tiles), size, local.here.position)
            stiffness, pull = tune[0], tune[1]
        n_seen += 1
        relabel(model, m, work.labels, local.here.position)
        ln_mass = lay_tile(model, m, stiffness, pull, n_tiles, tiles, local, work.scratch)
        if n_seen > n_seeds or n_tiles == 0 or ln_mass > offset - _DEPTH:
            _grow(model, m, offset, n_tiles, work)
            n_tiles += 1
            total, squares = tally(draws, 0, n_tiles)
    method, n_batches, variance = ROUGH, n_tiles, 0.0
    _remember_heaviest_tile(size, n_tiles, work)
    if not offset + ln_labellings + math.log(total) < floor:
        method = IMPORTANCE
        wanted = tune[4] * target_ess * n_tiles * squares / (total * total)
        _share_batches(n_tiles, int(min(wanted + 1.0, settings.max_batches)), work)
        n_batches = 0
        for index in range(n_tiles):
            for _ in range(int(tiles.n_batches[index])):
                draw(tiles, index, size, n_batches, draws, work.stream)
                evaluate(model, m, offset, n_batches, draws, work.labels, local, work.scratch)
                cover_batch(tiles, 0, n_tiles, size, n_batches, draws, work.scratch)
                n_batches += 1
        total, squares = tally(draws, 0, n_batches)
        variance = -total * total / (n_batches * LANES)
        if total * total < tune[5] * target_ess * squares:
            method = NESTED
            n_batches, variance = nest(
                model, m, offset, n_tiles, n_batches, tune[5] * target_ess, settings, work
            )
            total, squares = tally(draws, 0, n_batches)
    ln_evidence = offset + ln_labellings + math.log(total)
    error = math.sqrt(max(variance + squares, 0.0)) / total
    draws.ln_likelihood[0] = n_tiles
    return ln_evidence, error, total * total / squares, method, n_batches


@kernel
def _remember_heaviest_tile(size: int, n_tiles: int, work: Workspace) -> None:
    found, most = 0, 0.0
    for index in range(n_tiles):
        mass = tally(work.draws, index, index + 1)[0]
        if mass > most:
            found, most = index, mass
    for i in range(size):
        work.modes.parent[i] = work.tiles.mean[found, i]


@kernel
def resample(size: int, n_batches: int, work: Workspace, out: Singles) -> None:
    """Fill the columns of `out` with parameters of equal weight, by systematic resampling."""
    draws, n_out = work.draws, out.shape[1]
    spacing = tally(draws, 0, n_batches)[0] / n_out
    due, n_made = uniform(work.stream) * spacing, 0
    for batch in range(n_batches):
        for lane in range(LANES):
            due -= draws.weight[batch, lane]
            while due < 0.0 and n_made < n_out:
                for i in range(size):
                    out[i, n_made] = draws.position[batch, i, lane]
                due, n_made = due + spacing, n_made + 1
    for i in range(size):
        row, lower, width = out[i], f32(work.local.lower[i]), f32(work.local.width[i])
        for column in range(n_out):
            row[column] = lower + width / (f32(1.0) + exp(-row[column]))
