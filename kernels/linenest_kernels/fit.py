"""The native sampler's entry: search, then sample, for every number of components."""

import math
from typing import Any

from linenest_kernels.jit import Ints, kernel
from linenest_kernels.model import Model, criterion, limit_index, n_parameters, select
from linenest_kernels.optimise import copy
from linenest_kernels.pilot import anchor
from linenest_kernels.posterior import resample, sample
from linenest_kernels.random import start_stream
from linenest_kernels.search import best_fit, polish, search
from linenest_kernels.workspace import Fits, Local, Settings, Workspace


@kernel
def _set_prior(model: Model, max_components: int, local: Local) -> None:
    for i in range(n_parameters(model, max_components)):
        own = limit_index(model, i)
        local.lower[i], local.width[i] = model.lower[own], model.upper[own] - model.lower[own]


def fit_range(
    batch: Any, keys: Ints, first: int, last: int, settings: Settings, work: Workspace, fits: Fits
) -> None:
    """Fit the models `first` up to `last` of a batch. `keys` seed them, one each."""
    local, scratch, record = work.local, work.scratch, work.draws.record
    for index in range(first, last):
        model, best, ln_l = select(batch, index), fits.best[index], fits.ln_likelihood[index]
        _set_prior(model, settings.max_components, local)
        start_stream(work.stream, settings.seed, keys[index], -1)
        search(model, settings, work.modes, local, work.stream, scratch)

        chosen, least, highest = -1, math.inf, -math.inf
        for m in range(settings.min_components, settings.max_components + 1):
            ln_l[m] = best_fit(model, m, work.modes, best[m], local, scratch)
            score = criterion(model, m, best[m], ln_l[m], scratch)
            if score < least:
                chosen, least = m, score
            fits.ln_evidence[index, m] = anchor(model, m, work)
            highest = max(highest, fits.ln_evidence[index, m])

        fewer = max(settings.min_components - 1, 0)
        copy(work.modes.position[fewer, 0], n_parameters(model, fewer), work.modes.parent)
        for m in range(settings.min_components, settings.max_components + 1):
            size = n_parameters(model, m)
            target_ess, floor = settings.rival_ess, highest - settings.margin
            contends = settings.by_evidence and fits.ln_evidence[index, m] > highest - 4.0
            if m == chosen or m == settings.always_sampled or contends:
                target_ess, floor = settings.target_ess, -math.inf
            elif m > chosen and not settings.by_evidence:
                # Each spare component costs more to sample, and its evidence decides nothing.
                target_ess /= 2.0 ** (m - chosen - 1)
                floor = math.inf if chosen == 0 else floor
            start_stream(work.stream, settings.seed, keys[index], m)
            record[-1], work.draws.n_calls[0] = ln_l[m], 0
            ln_z, error, ess, method, n_batches = sample(
                model, m, target_ess, floor, settings, work
            )
            fits.ln_evidence[index, m], fits.ln_evidence_err[index, m] = ln_z, error
            fits.ess[index, m], fits.method[index, m] = ess, method
            fits.n_calls[index, m] = work.draws.n_calls[0]
            highest = max(highest, ln_z)
            resample(size, n_batches, work, fits.samples[index, m])
            if record[-1] > ln_l[m]:
                copy(record, size, local.here.position)
                ln_l[m] = polish(model, m, ln_l[m], best[m], local, scratch)
