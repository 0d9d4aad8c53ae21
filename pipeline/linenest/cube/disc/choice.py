"""Whether the data ask for a warp, arms or a lagging layer, judged from a fit that has none."""

from __future__ import annotations

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from linenest.arrays import Floats, Indices
from linenest.cube.disc.errors import Linearisation
from linenest_kernels.models.disc.model import LAG_SHARE

_ODDS_PER_STEP = 0.2  # prior odds of each further step of a series
_LAG_SIGMAS = 3.5

Series = list[list[Indices]]
"""For each kind of addition, the values that each further step frees."""


class _Test(NamedTuple):
    """What the residuals say of some fixed values, once the free ones have adjusted."""

    score: Floats
    information: Floats
    covariance: Floats  # of the score, if the values are right
    adjustment: Floats  # of the free values, for a unit change of each fixed one

    @classmethod
    def of(cls, linear: Linearisation, free: Indices, fixed: Indices) -> _Test:
        assumed = linear.covariances(free)[0]
        adjustment = -assumed @ linear.information[np.ix_(free, fixed)]
        moves = np.eye(len(linear.information))[:, fixed]
        moves[free] = adjustment
        prior = adjustment.T @ linear.prior_precision[np.ix_(free, free)] @ adjustment
        return cls(
            score=(linear.slopes[fixed] @ linear.misses).astype(float),
            information=linear.information[fixed] @ moves,
            covariance=moves.T @ linear.score_covariance @ moves + prior,
            adjustment=adjustment,
        )


def has_lagging_gas(linear: Linearisation, free: Indices) -> bool:
    test = _Test.of(linear, free, np.array([LAG_SHARE]))
    return bool(test.score[0] > _LAG_SIGMAS * math.sqrt(test.covariance[0, 0]))


class Additions(NamedTuple):
    """The warps and arms that could be added to a fit, each with its posterior to first order."""

    terms: list[Indices]
    probability: Floats
    means: list[Floats]  # the change in all of the disc's values
    factors: list[Floats]  # which turn unit normals into further changes

    @classmethod
    def beyond(cls, linear: Linearisation, free: Indices, series: Series) -> Additions:
        """`series` holds the held values that could be freed."""
        size = len(linear.information)
        terms, ln_odds = [np.zeros(0, int)], [0.0]
        means, factors = [np.zeros(size)], [np.zeros((size, 0))]
        for orders in list(product(*(range(len(each) + 1) for each in series)))[1:]:
            steps = [step for each, n in zip(series, orders, strict=True) for step in each[:n]]
            added = np.concatenate(steps)
            test = _Test.of(linear, free, added)
            prior = np.linalg.inv(linear.prior_precision[np.ix_(added, added)])
            signal = test.information @ prior
            spread = test.covariance + signal @ test.information
            with_added, without = (
                -0.5 * (np.linalg.slogdet(each)[1] + test.score @ np.linalg.solve(each, test.score))
                for each in (spread, test.covariance)
            )
            gain = np.linalg.solve(spread, signal).T
            variances, axes = np.linalg.eigh(prior - gain @ signal)
            moves = np.eye(size)[:, added]
            moves[free] = test.adjustment
            terms.append(added)
            ln_odds.append(with_added - without + len(steps) * math.log(_ODDS_PER_STEP))
            means.append(moves @ gain @ test.score)
            factors.append(moves @ axes * np.sqrt(variances.clip(0)))
        return cls(terms, special.softmax(ln_odds), means, factors)

    @property
    def likeliest(self) -> Indices:
        return self.terms[self.probability.argmax()]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return changes of the values, from each addition (or none) as often as it is probable."""
        counts = rng.multinomial(count, self.probability)
        changes = [
            mean + rng.standard_normal((n, factor.shape[1])) @ factor.T
            for n, mean, factor in zip(counts, self.means, self.factors, strict=True)
        ]
        return rng.permutation(np.vstack(changes))
