"""From the initial fit to the one that is sampled: which neighbours stay free."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.infer.initial_fit import ln_aim
from linenest.absorbers.infer.window import Prepared
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.system import aim_kms
from linenest.arrays import Floats
from linenest_kernels.models.voigt.model import SOURCE_SIZE

_LEAST_OVERLAP = 0.05  # the correlation with a component below which a neighbour is held fixed


@dataclass(frozen=True)
class Problem:
    """What is sampled."""

    model: Model
    fixed: Floats  # by pixel: what the neighbours that are held fixed let through
    n_expected: int  # components
    ln_singles: float  # the evidence of unrelated lines in place of those, over theirs
    ln_aim: float  # what their nearness to z adds to the odds of a system
    least_p_detect: float


def pose(prepared: Prepared, options: AbsorberOptions, least_p_detect: float) -> Problem:
    """Fix the neighbours that do not touch the system, and search from the initial fit."""
    fit, fitter = prepared.fit, prepared.fitter
    model, theta, m = fit.model, fit.theta, fit.n_components
    fixed, ln_singles, aim = np.ones(len(model.kernel.flux)), -math.inf, 0.0
    if fitter.zones and m:
        ln_singles, aim = fitter.ln_rival(fit), ln_aim(fit)
    if fitter.zones and model.kernel.n_fillers:
        passed = model.fillers_alone(theta)
        is_free = _overlaps(model, theta, 1.0 - passed) > _LEAST_OVERLAP
        fixed = np.prod(passed[~is_free], axis=0)
        is_kept = np.ones(len(theta), bool)
        is_kept[model.n_nuisances : model.kernel.n_shared] = np.repeat(is_free, SOURCE_SIZE)
        limits = [span for span, free in zip(fit.limits_kms, is_free, strict=True) if free]
        model, theta = model.with_fillers(limits).dimmed(fixed), theta[is_kept]
    n_guessed = model.kernel.n_shared + model.layout.size * m * (m <= options.max_components)
    return Problem(model.started_from(theta[:n_guessed]), fixed, m, ln_singles, aim, least_p_detect)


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
