"""The native sampler's entry: search, then sample, for every number of components."""

import math
from typing import Any

from linenest_kernels.backend.jit import Doubles, Ints, kernel
from linenest_kernels.backend.references import by_reference
from linenest_kernels.backend.team import alone, each, put
from linenest_kernels.numerics.random import start_stream
from linenest_kernels.sampler.choice import choose
from linenest_kernels.sampler.optimise import copy, set_prior
from linenest_kernels.sampler.pilot import start_mixture
from linenest_kernels.sampler.posterior import resample, sample
from linenest_kernels.sampler.protocol import Model, effort, linearise_prior, n_parameters, select
from linenest_kernels.sampler.search import best_fit, polish, search
from linenest_kernels.sampler.workspace import Fits, Settings, Workspace


@kernel
def _ln_prior_at(model: Model, m: int, theta: Doubles, work: Workspace) -> float:
    unused = work.local.trial
    return linearise_prior(model, m, theta, unused.gradient, unused.curvature, work.scratch)


@kernel
def _aim(
    m: int, favourite: int, most: int, ln_zs: Doubles, settings: Settings
) -> tuple[float, float]:
    """Return a model's effective samples, and the ln Z below which it needs none.

    `ln_zs` holds Laplace's estimates for the models that are still to be sampled.
    """
    highest, ln_odds = -math.inf, math.log(settings.odds) if settings.odds > 0.0 else 0.0
    for rival in range(settings.min_components, most + 1):
        highest = max(highest, ln_zs[rival] + (rival - m) * ln_odds)
    if m == favourite or (settings.by_evidence and ln_zs[m] > highest - 4.0):
        return settings.target_ess, -math.inf
    if m == settings.always_sampled:
        return settings.always_share * settings.target_ess, -math.inf
    if settings.odds > 0.0:
        return settings.target_ess, highest - settings.margin
    if m < favourite or settings.by_evidence:
        return settings.rival_ess, highest - settings.margin
    # Each spare component costs more to sample, and its evidence decides nothing.
    floor = math.inf if favourite == 0 else highest - settings.margin
    return settings.rival_ess * settings.fading ** (m - favourite - 1.0), floor


@kernel
def fit_range(
    first: int, last: int, room: Workspace, batch: Any, keys: Ints, settings: Settings, fits: Fits
) -> None:
    """Fit the models `first` up to `last` of a batch. `keys` seed them, one each."""
    work = by_reference(room)
    local, draws, modes = work.local, work.draws, work.modes
    for index in range(first, last):
        model = by_reference(select(batch, index))
        best, ln_l = fits.best[index], fits.ln_likelihood[index]
        most, least_gain, share_if_none = effort(model, settings.max_components)
        set_prior(model, most, local)
        start_stream(work.stream, settings.seed, keys[index], -1)
        search(model, most, least_gain, settings, work)
        for m in range(settings.min_components, most + 1):
            ln_density = best_fit(model, m, modes, best[m], local, work.scratch)
            put(ln_l, m, ln_density - _ln_prior_at(model, m, best[m], work))
        # This only directs the effort: sampling may yet find a better fit, and gives the evidence.
        favourite, share = choose(model, fits, index, False, work.scratch), 1.0
        if favourite == 0 and share_if_none < 1.0:
            for m in each(1, most + 1):
                ln_l[m] = math.nan
            most, share = 0, share_if_none

        ln_zs = fits.ln_evidence[index]
        for m in range(settings.min_components, most + 1):
            put(ln_zs, m, start_mixture(model, m, work))

        fewer = max(settings.min_components - 1, 0)
        for parent in range(settings.n_faint):
            copy(
                modes.position[fewer, 0], n_parameters(model, fewer), modes.parent_position[parent]
            )
        for m in range(settings.min_components, most + 1):
            size = n_parameters(model, m)
            target_ess, floor = _aim(m, favourite, most, ln_zs, settings)
            start_stream(work.stream, settings.seed, keys[index], m)
            ln_density = ln_l[m] + _ln_prior_at(model, m, best[m], work)
            for _ in alone():
                draws.best_ln_density[0], draws.n_calls[0] = ln_density, 0
            ln_z, error, ess, method, n_batches = sample(
                model, m, share * target_ess, floor, settings, work
            )
            for _ in alone():
                ln_zs[m], fits.ln_evidence_err[index, m] = ln_z, error
                fits.ess[index, m], fits.method[index, m] = ess, method
                fits.n_calls[index, m] = draws.n_calls[0]
            resample(size, n_batches, work, fits.samples[index, m])
            if draws.best_ln_density[0] > ln_density:
                copy(draws.best_position, size, local.here.position)
                ln_density = polish(model, m, ln_density, best[m], local, work.scratch)
                put(ln_l, m, ln_density - _ln_prior_at(model, m, best[m], work))
