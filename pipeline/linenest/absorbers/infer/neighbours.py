"""From the initial fit to the models that are sampled: which neighbours stay free."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.infer.initial_fit import LN_DECISIVE, InitialFit
from linenest.absorbers.infer.window import Prepared
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.system import aim_kms
from linenest.arrays import Floats, Indices
from linenest_kernels.models.voigt.model import SOURCE_SIZE

_LEAST_OVERLAP = 0.05  # the correlation with a component below which a neighbour is held fixed
_SHAPE_DOUBT = 0.01  # a system that falls short by this share of its signal still keeps its fit


@dataclass(frozen=True)
class Problem:
    """What is sampled."""

    initial: InitialFit
    model: Model
    fixed: Floats  # by pixel: what the neighbours that are held fixed let through
    least_p_kept: float  # the `p_detect` above which a faint system keeps its fit
    rival: Model | None = None  # with further neighbours in the system's place, if they may do
    ln_rival_odds: float = 0.0  # the prior probability of its neighbours, over that of the model's


def pose(prepared: Prepared, options: AbsorberOptions, least_p_kept: float) -> Problem:
    """Fix the neighbours that do not touch the system, and search from the initial fit."""
    fit, fitter, rival = prepared.fit, prepared.fitter, None
    # With one transition, the system's own samples serve for the interlopers too.
    is_relabelled = fit.model.can_relabel and len(fit.model.system.used) == 1
    if fitter.zones and fit.n_components and not is_relabelled:
        rival = fitter.rival(fit)
        if rival.merit > fit.merit:  # the search may have missed what the interlopers have found
            claimed, bare = fitter.claim(rival), fit.theta[None, : fit.model.kernel.n_shared]
            signal = fit.ln_likelihood - fit.model.predict(bare).ln_likelihood[0]
            if claimed.n_components or rival.merit - fit.merit > _SHAPE_DOUBT * signal:
                fit = claimed
                rival = fitter.rival(fit) if fit.n_components else None
    model, fixed = fit.model, np.ones(len(fit.model.kernel.flux))
    is_fixed = np.zeros(model.kernel.n_fillers, bool)
    if fitter.zones and is_fixed.size:
        passed = model.fillers_alone(fit.theta)
        is_fixed = _overlaps(model, fit.theta, 1.0 - passed) < _LEAST_OVERLAP
        fixed = np.prod(passed[is_fixed], axis=0)
    sampled = _holding(fit, np.flatnonzero(is_fixed), fixed, options)
    if (
        rival is None
        or rival.model.kernel.n_fillers == model.kernel.n_fillers
        or rival.ln_posterior < fit.ln_posterior - 2.0 * LN_DECISIVE
    ):
        return Problem(fit, sampled, fixed, least_p_kept)
    ln_odds = rival.ln_neighbours_prior - fit.ln_neighbours_prior
    return Problem(
        fit,
        sampled,
        fixed,
        least_p_kept,
        _holding(rival, np.flatnonzero(is_fixed), fixed, options),
        ln_odds,
    )


def _holding(fit: InitialFit, held: Indices, passed: Floats, options: AbsorberOptions) -> Model:
    """Return a fit's model, started from it, with some neighbours held fixed."""
    model, theta, m = fit.model, fit.theta, fit.n_components
    if len(held):
        first = model.n_nuisances + SOURCE_SIZE * held[:, None]
        theta = np.delete(theta, (first + np.arange(SOURCE_SIZE)).ravel())
        limits = [span for k, span in enumerate(model.filler_limits_kms) if k not in held]
        model = model.with_fillers(limits).dimmed(passed)
    return model.started_from(
        theta if m <= options.max_components else theta[: model.kernel.n_shared]
    )


def _overlaps(model: Model, theta: Floats, absorbed: Floats) -> Floats:
    """Return the highest correlation of each row with a component, or with a faint one at z."""
    sources = model.sources(theta[None])[0]
    if not len(sources):
        aim = aim_kms(model.system.window_kms)
        sources = np.array(
            [[(-math.log10(line.area_kms_cm2), aim, 15.0) for line in model.system.strongest]]
        )
    of_system = 1.0 - model.sources_alone(theta, sources[:, None])
    first, second = (rows * model.kernel.precision for rows in (absorbed, of_system))
    first, second = (
        rows / (np.linalg.norm(rows, axis=1)[:, None] + 1e-30) for rows in (first, second)
    )
    return np.asarray((first @ second.T).max(axis=1))
