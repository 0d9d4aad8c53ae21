"""Kinematic lopsidedness: a systemic velocity that drifts as the square of the radius.

Without this term the outskirts of a disturbed disc set its systemic velocity, and the inner curve
follows whichever side has more gas.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linenest.arrays import Floats
from linenest.rings.initial_fit import half_span
from linenest.rings.model.posterior import Linearisation, Posterior
from linenest.rings.model.problem import Problem
from linenest_kernels.models.rings.model import SMEARING

_PRIOR_SHARE = 0.15  # the drift's sigma at the last ring, over the projected rotation
_PRIOR_ODDS = 0.1
_N_STEPS = 3


def _ln_odds(drift: float, error: float, dof: float) -> float:
    """Return the Savage-Dickey odds of a drift, which is in units of its prior's sigma.

    The error comes from the residuals, of which a small field has few, so the tails are Student's.
    """
    dof = max(dof, 1.0)
    return 0.5 * (dof + 1) * math.log1p((drift / error) ** 2 / dof) + math.log(error * _PRIOR_ODDS)


class Drift(NamedTuple):
    edge_kms: float
    """At the reach of the splines; zero if the evidence is against one."""
    cell_kms: Floats
    response: Floats
    """The change in a disc's first values for one sigma of the drift."""

    @classmethod
    def of(cls, problem: Problem, best: Floats) -> tuple[Drift, Floats]:
        """Return the drift that the residuals of a best fit show, and the best fit with it."""
        cells, disc = problem.cells, problem.disc
        shape = disc.drift_shape(disc.view(best, cells.x, cells.y, smeared=False)[1])
        sigma_kms = _PRIOR_SHARE * half_span(cells.velocity_kms)
        drift = cls(0.0, 0 * shape, np.zeros(SMEARING))
        for step in range(_N_STEPS):
            linear = Linearisation.about(best, drift.applied(problem), sigma_kms * shape)
            temper = linear.matching_temper(problem)
            assumed, true = linear.covariances(temper)
            pull = linear.slopes[-1] @ linear.scores / temper - drift.edge_kms / sigma_kms
            change, error = assumed[-1, -1] * pull, math.sqrt(true[-1, -1])
            n_independent = cells.x.size / max(temper, problem.temper)
            if not step and _ln_odds(change, error, n_independent - len(linear.slopes)) < 0:
                break
            response = np.zeros(best.size)
            response[linear.places] = true[:-1, -1] / error
            edge_kms = drift.edge_kms + sigma_kms * change
            drift = cls(edge_kms, edge_kms * shape, response[:SMEARING])
            best = drift.applied(problem).search(best[None])[0]
        return drift, best

    def applied(self, problem: Problem) -> Problem:
        """Return a problem whose cells are less the drift, and whose disc adds it back."""
        cells = replace(problem.cells, velocity_kms=problem.cells.velocity_kms - self.cell_kms)
        return replace(problem, cells=cells, disc=replace(problem.disc, drift_kms=self.edge_kms))

    def widen(self, posterior: Posterior, seed: int) -> Posterior:
        """Add the drift's own uncertainty to that of the centre and the systemic velocity."""
        samples = posterior.samples.copy()
        normals = np.random.default_rng([seed, 3]).standard_normal(len(samples))
        samples[:, :SMEARING] += np.outer(normals, self.response)
        return replace(posterior, samples=samples)
