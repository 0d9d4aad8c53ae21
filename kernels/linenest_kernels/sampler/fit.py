"""The native sampler's entry: search, then sample, for every number of components."""

import math
from typing import Any

from linenest_kernels.backend.jit import Ints, kernel
from linenest_kernels.backend.team import alone, each, put
from linenest_kernels.numerics.random import start_stream
from linenest_kernels.sampler.optimise import copy, set_prior
from linenest_kernels.sampler.pilot import anchor
from linenest_kernels.sampler.posterior import resample, sample
from linenest_kernels.sampler.protocol import Model, criterion, n_parameters, select
from linenest_kernels.sampler.search import best_fit, polish, search
from linenest_kernels.sampler.workspace import CLEAR, EMPTY, Fits, Settings, Workspace

_SHARE_IF_EMPTY = 1 / 30  # of the effective samples: empty data need no errors


@kernel
def _choose(
    model: Model, index: int, most: int, settings: Settings, work: Workspace, fits: Fits
) -> int:
    """Store the best fit of each number of components, and return the criterion's choice."""
    chosen, least = -1, math.inf
    for m in range(settings.min_components, most + 1):
        best = fits.best[index, m]
        ln_l = best_fit(model, m, work.modes, best, work.local, work.scratch)
        put(fits.ln_likelihood[index], m, ln_l)
        score = criterion(model, m, best, ln_l, work.scratch)
        if score < least:
            chosen, least = m, score
    return chosen


@kernel
def _aim(
    m: int, chosen: int, ln_z: float, highest: float, settings: Settings
) -> tuple[float, float]:
    """Return a model's effective samples, and the ln Z below which it needs none."""
    contends = settings.by_evidence and ln_z > highest - 4.0
    if m == chosen or m == settings.always_sampled or contends:
        return settings.target_ess, -math.inf
    if m < chosen or settings.by_evidence:
        return settings.rival_ess, highest - settings.margin
    # Each spare component costs more to sample, and its evidence decides nothing.
    floor = math.inf if chosen == 0 else highest - settings.margin
    return settings.rival_ess / 2.0 ** (m - chosen - 1), floor


@kernel
def fit_range(
    first: int,
    last: int,
    work: Workspace,
    batch: Any,
    keys: Ints,
    verdicts: Ints,
    settings: Settings,
    fits: Fits,
) -> None:
    """Fit the models `first` up to `last` of a batch. `keys` seed them, one each.

    Unless its verdict is CLEAR, a fit whose choice is no component has results for that alone.
    With a verdict of EMPTY no component is even tried.
    """
    local, record = work.local, work.draws.record
    for index in range(first, last):
        model, best, ln_l = select(batch, index), fits.best[index], fits.ln_likelihood[index]
        most = 0 if verdicts[index] == EMPTY else settings.max_components
        set_prior(model, most, local)
        start_stream(work.stream, settings.seed, keys[index], -1)
        search(model, most, verdicts[index] != CLEAR, settings, work)
        chosen, share = _choose(model, index, most, settings, work, fits), 1.0
        if chosen == 0 and verdicts[index] != CLEAR:
            for m in each(1, most + 1):
                ln_l[m] = math.nan
            most, share = 0, _SHARE_IF_EMPTY

        highest, ln_zs = -math.inf, fits.ln_evidence[index]
        for m in range(settings.min_components, most + 1):
            put(ln_zs, m, anchor(model, m, work))
            highest = max(highest, ln_zs[m])

        fewer = max(settings.min_components - 1, 0)
        copy(work.modes.position[fewer, 0], n_parameters(model, fewer), work.modes.parent)
        for m in range(settings.min_components, most + 1):
            size = n_parameters(model, m)
            target_ess, floor = _aim(m, chosen, ln_zs[m], highest, settings)
            start_stream(work.stream, settings.seed, keys[index], m)
            for _ in alone():
                record[-1], work.draws.n_calls[0] = ln_l[m], 0
            ln_z, error, ess, method, n_batches = sample(
                model, m, share * target_ess, floor, settings, work
            )
            for _ in alone():
                ln_zs[m], fits.ln_evidence_err[index, m] = ln_z, error
                fits.ess[index, m], fits.method[index, m] = ess, method
                fits.n_calls[index, m] = work.draws.n_calls[0]
            highest = max(highest, ln_z)
            resample(size, n_batches, work, fits.samples[index, m])
            if record[-1] > ln_l[m]:
                copy(record, size, local.here.position)
                put(ln_l, m, polish(model, m, ln_l[m], best[m], local, work.scratch))
