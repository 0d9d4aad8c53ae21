"""The posterior of a thick disc, widened to the errors that its residuals show."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from linenest.arrays import Floats
from linenest.cube.disc.choice import Additions, Series
from linenest.cube.disc.errors import Linearisation
from linenest.cube.disc.priors import LAG
from linenest.cube.disc.problem import Problem
from linenest.options.fitting import FitOptions
from linenest.rings.model.posterior import stretch
from linenest.rings.model.problem import run_sampler
from linenest_kernels.models.disc.model import (
    ARMS_COS,
    ARMS_SIN,
    INC,
    LN_BRIGHTNESS,
    LN_DISPERSION,
    LOPSIDED_MAJOR,
    LOPSIDED_MINOR,
)
from linenest_kernels.sampler.workspace import Settings

_SAMPLING = Settings(target_ess=200.0, max_proposals=5, max_batches=16)
_BOX_SIGMAS = 7.0  # about the mode; a wider box would only slow the samplers that start from it


@dataclass(frozen=True, eq=False)
class Posterior:
    problem: Problem
    """At its best fit."""
    linear: Linearisation
    rows: Floats
    """The mean values, and then samples of them."""
    ln_evidence: float
    ess: float
    note: str = ""


def sample(problem: Problem, series: Series, sampling: FitOptions) -> Posterior:
    """Sample about a best fit. `series` holds the warps and arms that the fit does not have.

    The brightness and the dispersion are nearly linear, and are not sampled: they follow the other
    values along the ridge of the posterior, and get their own spread afterwards.
    """
    disc, parameters, free = problem.disc, problem.parameters, problem.parameters.free
    best, linear = parameters.inside(disc.values), Linearisation.about(problem)
    assumed, true = linear.covariances(free)
    following = [
        *disc.places(LN_BRIGHTNESS, LN_DISPERSION, ARMS_COS, ARMS_SIN),
        LOPSIDED_MAJOR,
        LOPSIDED_MINOR,
        *LAG[disc.lags :],
    ]
    is_sampled = ~np.isin(free, following)
    chosen, inner = free[is_sampled], np.ix_(is_sampled, is_sampled)
    mapping = np.zeros((best.size, chosen.size))
    mapping[free] = np.linalg.solve(assumed[inner], assumed[is_sampled]).T

    model = problem.for_kernels(best[None], chosen, mapping)
    reach = _BOX_SIGMAS * np.sqrt(np.diag(assumed[inner]))
    model = model._replace(
        lower=np.maximum(model.lower, best[chosen] - reach),
        upper=np.minimum(model.upper, best[chosen] + reach),
    )
    fits = run_sampler(model, sampling, _SAMPLING)
    theta = fits.samples[0, 0].T.astype(np.float64)
    mean = model.offset + mapping @ theta.mean(axis=0)

    rng = np.random.default_rng([sampling.seed, 2])
    offsets = (theta - theta.mean(axis=0)) @ stretch(assumed[inner], true[inner]).T
    ridge = np.linalg.solve(true[inner], true[is_sampled])
    variances, axes = np.linalg.eigh(true - true[:, is_sampled] @ ridge)
    across = rng.standard_normal((len(theta), free.size)) * np.sqrt(variances.clip(0)) @ axes.T
    samples = mean + Additions.beyond(linear, free, series).draw(len(theta), rng)
    samples[:, free] += offsets @ ridge + across
    # A disc tilted past edge-on looks the same as one that falls as far short of it.
    samples[:, INC] = math.pi / 2 - np.abs(math.pi / 2 - samples[:, INC])
    rows = np.vstack([mean, samples])
    rows[:, free] = rows[:, free].clip(parameters.lower[free], parameters.upper[free])
    # The sampler's evidence is for its own box, which is a part of the prior's.
    share = (model.upper - model.lower) / (parameters.upper - parameters.lower)[chosen]
    ln_evidence = float(fits.ln_evidence[0, 0] + np.log(share).sum())
    problem = replace(problem, disc=disc.with_values(best))
    return Posterior(problem, linear, rows, ln_evidence, fits.ess[0, 0])
