"""The evidence and posterior of one number of components, from its modes."""

import math

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Singles, kernel
from linenest_kernels.backend.team import alone, each, serial
from linenest_kernels.numerics.random import uniform
from linenest_kernels.sampler.importance import cover_batch, draw, evaluate, sum_weights
from linenest_kernels.sampler.nested import nest
from linenest_kernels.sampler.pilot import aim_at, explore, share_batches, start_mixture
from linenest_kernels.sampler.protocol import LANES, Model, n_parameters
from linenest_kernels.sampler.workspace import IMPORTANCE, NESTED, ROUGH, Settings, Workspace


@kernel
def sample(
    model: Model, m: int, target_ess: float, floor: float, settings: Settings, work: Workspace
) -> tuple[float, float, float, int, int]:
    """Leave weighted draws in `work.draws`, and return ln Z, its error, the effective number of
    samples, the method and the number of batches.

    A model whose ln Z is found to be below `floor` keeps the draws of its pilot. One that has a
    floor at all, when the evidence does not choose, gets a bounded number of draws.
    """
    size, mixture, draws = n_parameters(model, m), work.mixture, work.draws
    ln_labellings = math.lgamma(m + 1.0)
    offset = start_mixture(model, m, work) - ln_labellings
    least_total = math.exp(min(floor - offset - ln_labellings, 700.0))
    n_proposals = explore(model, m, offset, target_ess, least_total, settings, work)
    total, squares = sum_weights(draws, 0, n_proposals)
    method, n_batches, variance = ROUGH, n_proposals, 0.0
    if total >= least_total:
        # The pilot's draws placed the proposals, so only fresh ones give an unbiased evidence.
        target_ess = aim_at(total, least_total, target_ess, settings)
        wanted = 1.3 * target_ess * n_proposals * squares / (total * total)
        is_minor = floor > -math.inf and not settings.by_evidence
        wanted = min(wanted, 0.5 * target_ess) if is_minor else wanted
        method, n_batches = IMPORTANCE, int(min(wanted + 1.0, settings.max_batches))
        share_batches(n_proposals, n_batches, work)
        for batch in range(n_batches):
            draw(mixture, size, batch, draws, work.stream)
            evaluate(model, m, offset, batch, draws, work.labels, work.local, work.scratch)
            cover_batch(mixture, 0, n_proposals, size, batch, draws)
        total, squares = sum_weights(draws, 0, n_batches)
        variance = -total * total / (n_batches * LANES)
        least_ess = settings.least_share * target_ess
        if total * total < least_ess * squares and not is_minor:
            method = NESTED
            n_batches, variance = nest(
                model, m, offset, n_proposals, n_batches, least_ess, settings, work
            )
            total, squares = sum_weights(draws, 0, n_batches)
    ess = total * total / squares
    # Few draws of very uneven weight have missed some mass, of which their scatter says nothing.
    # The size of this term was measured against far longer runs on real spectra.
    missed = 0.7 * max(1.0 - ess / (0.25 * n_batches * LANES), 0.0) * 40.0 / (40.0 + ess)
    error = math.sqrt(max(variance + squares, 0.0) / (total * total) + missed * missed)
    return offset + ln_labellings + math.log(total), error, ess, method, n_batches


@kernel
def resample(size: int, n_batches: int, work: Workspace, out: Singles) -> None:
    """Fill the columns of `out` with parameters of equal weight, by systematic resampling."""
    draws, local, n_out = work.draws, work.local, out.shape[1]
    # A hair over, so that rounding leaves no column for a last draw that has no weight.
    columns_per_weight = (n_out + 1e-6) / sum_weights(draws, 0, n_batches)[0]
    first_due, picked = uniform(work.stream), draws.picked
    for column in each(n_out):
        picked[column] = 0
    for _ in alone():
        # Each draw marks the first column due, so the mark of the one that fills it is left.
        due, last = first_due, 0
        for batch in serial(n_batches):
            for lane in serial(LANES):
                picked[int(due) if due < n_out else n_out] = batch * LANES + lane
                due += columns_per_weight * draws.weight[batch, lane]
        for column in serial(n_out):
            picked[column] = last = max(last, picked[column])
    for column in each(n_out):
        batch, lane = divmod(picked[column], LANES)
        for i in serial(size):
            out[i, column] = draws.position[batch, i, lane]
    for i in serial(size):
        row, lower, width = out[i], f32(local.lower[i]), f32(local.width[i])
        for column in each(n_out):
            row[column] = lower + width / (f32(1.0) + exp(-row[column]))
