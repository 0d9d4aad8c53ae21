"""Choosing by evidence how a disc's angles vary with radius.

The disc is fitted once with the freest angles. Each is then a sum of Legendre polynomials, and a
simpler warp is that sum with its higher terms at zero. With the terms measured as t, of covariance
C, a warp that gives its own terms the prior variances P has the evidence N(t; 0, C + P).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import special

from linenest.arrays import Floats
from linenest.rings.model.disc import Splines
from linenest.rings.model.posterior import Linearisation, Posterior
from linenest.rings.model.problem import Problem
from linenest_kernels.models.rings.model import INC, N_SCALARS, PA, SMEARING

MAX_ORDERS = {PA: 3, INC: 2}
_PRIOR_DEG = {PA: 8.0, INC: 4.0}  # of the first term; the n-th has 1/n of this
# Prior odds of each further term. Streaming motions mimic a change of inclination most easily.
_ODDS_PER_TERM = {PA: 0.2, INC: 0.05}


@dataclass(frozen=True, eq=False)
class Warps:
    """The warps that a disc could have, each with its posterior to first order."""

    splines: Splines
    values: Floats
    """The best fit with the freest angles."""
    orders: list[dict[int, int]]
    probability: Floats
    means: Floats
    """The values under each warp."""
    factors: list[Floats]
    """These turn unit normals into the scatter that comes from terms which the likeliest lacks."""

    @classmethod
    def of(cls, freest: Problem, best: Floats, profiles: list[int], smearing_err: float) -> Warps:
        """Weigh every order of some of a disc's angles, given the best fit with the freest."""
        splines = freest.disc.splines
        freest = _with_uncertain_smearing(freest, best, smearing_err)
        linear = Linearisation.about(best, freest)
        covariance = np.zeros((best.size,) * 2)
        covariance[np.ix_(linear.places, linear.places)] = linear.covariances(
            linear.matching_temper(freest)
        )[1]
        to_terms = np.vstack([_legendre_terms(splines, profile) for profile in profiles])
        terms, errors = to_terms @ best, to_terms @ covariance @ to_terms.T
        errors += 1e-10 * np.eye(len(terms))
        response = np.linalg.solve(errors, to_terms @ covariance)  # of the values to each term
        degrees = [(profile, n + 1) for profile in profiles for n in range(MAX_ORDERS[profile])]
        variances = np.radians([_PRIOR_DEG[profile] / n for profile, n in degrees]) ** 2
        ln_odds_each = np.log([_ODDS_PER_TERM[profile] for profile, _ in degrees])

        choices = product(*(range(MAX_ORDERS[profile] + 1) for profile in profiles))
        orders = [dict(zip(profiles, choice, strict=True)) for choice in choices]
        uses = np.array([[n <= order[profile] for profile, n in degrees] for order in orders])
        priors = [np.diag(variances * used) for used in uses]
        totals = errors + np.array(priors)
        ln_odds = -0.5 * (terms @ np.linalg.inv(totals) @ terms + np.linalg.slogdet(totals)[1])
        probability = special.softmax(ln_odds + uses @ ln_odds_each)
        means, factors = [], []
        for prior, used in zip(priors, uses, strict=True):
            gain = np.linalg.solve(errors + prior, prior).T
            means.append(best + (gain @ terms - terms) @ response)
            added = used & ~uses[probability.argmax()]
            spread, axes = np.linalg.eigh((prior - gain @ prior) * np.outer(added, added))
            factors.append((axes * np.sqrt(spread.clip(0))).T @ response)
        return cls(splines, best, orders, probability, np.array(means), factors)

    @property
    def likeliest(self) -> dict[int, int]:
        return self.orders[self.probability.argmax()]

    def widen(self, posterior: Posterior, seed: int) -> Posterior:
        """Add to the likeliest warp's posterior each other warp, as often as it is probable."""
        rng, count = np.random.default_rng([seed, 2]), len(posterior.samples)
        counts = rng.multinomial(count, self.probability)
        draws = [
            mean + rng.standard_normal((n, len(factor))) @ factor
            for n, mean, factor in zip(counts, self.means, self.factors, strict=True)
        ]
        usual = self.means[self.probability.argmax()]
        others = np.vstack([usual, rng.permutation(np.vstack(draws))])
        samples = posterior.samples.copy()
        samples[:, :SMEARING] += (others[1:] - usual)[:, :SMEARING]
        return replace(posterior, samples=samples, other_warps=(self.splines, others))


def _legendre_terms(splines: Splines, profile: int) -> Floats:
    """Return the rows that take a disc's values to an angle's terms, but for the constant."""
    place = np.linspace(-1, 1, 33)
    design = splines.design(profile, (place + 1) / 2 * splines.anchor_arcsec.max())
    rows = np.zeros((len(design) - 1, N_SCALARS + splines.profile.size))
    rows[:, splines.places(profile)] = np.polynomial.legendre.legfit(place, design.T, len(rows))[1:]
    return rows


def _with_uncertain_smearing(problem: Problem, best: Floats, error: float) -> Problem:
    """Too little smearing looks like a lower inclination at the centre, which is no warp."""
    if not error:
        return problem
    old = problem.parameters
    lower, upper = old.lower.copy(), old.upper.copy()
    lower[SMEARING], upper[SMEARING] = 0.0, math.inf
    rows = np.vstack([old.rows, np.eye(best.size)[SMEARING] / error])
    targets = np.append(old.targets, best[SMEARING] / error)
    freed = replace(old, lower=lower, upper=upper, rows=rows, targets=targets)
    return replace(problem, parameters=freed)
