"""From a first guess to a thick disc's posterior: search, weigh the residuals, and fit again."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from linenest.arrays import Indices
from linenest.cube.disc.choice import Warps, has_lagging_gas
from linenest.cube.disc.cutout import Cutout, Observation
from linenest.cube.disc.errors import Linearisation
from linenest.cube.disc.model import ThickDisc
from linenest.cube.disc.posterior import Posterior, sample
from linenest.cube.disc.priors import LAG, default_priors, with_given
from linenest.cube.disc.problem import Problem
from linenest.cube.disc.quality import why_excluded
from linenest.cube.disc.start import resized
from linenest.cube.disc.weights import Jitter, first_weights, weigh
from linenest.cube.options import ClassifyOptions
from linenest.rings.model.priors import Parameters
from linenest_kernels.models.disc.model import (
    EXPANSION,
    INC,
    LAG_SHARE,
    LN_TURNOVER,
    TILT,
    TWIST,
)

_FIRST_LAG_SHARE = 0.15
_LEAST_LAG_SHARE = 0.05  # less is a small fault in the shape of the lines, and no layer


@dataclass(frozen=True, eq=False)
class _Fitter:
    """Fits discs to one cutout."""

    cutout: Cutout
    parameters: Parameters

    def refit(self, disc: ThickDisc, held: Indices, jitter: Jitter) -> tuple[Problem, float]:
        """Weigh the voxels by a disc's residuals, and fit all of its values that are not held."""
        renderer, lagging = disc.renderer(self.cutout.voxels), disc.values.copy()
        lagging[LAG_SHARE] = max(lagging[LAG_SHARE], _FIRST_LAG_SHARE)
        weights = weigh(self.cutout, renderer.cube(disc.values), renderer.cube(lagging), jitter)
        parameters = self.parameters.fixing(held.tolist(), disc.values)
        return Problem(disc, renderer, weights, parameters).search()


def solve(guess: ThickDisc, seen: Observation, options: ClassifyOptions) -> Posterior | str:
    """Return the posterior, or the reason why the data exclude the user's priors."""
    disc = resized(_first_fit(guess, seen), options)
    cutout = Cutout.around(disc, seen, disc.dispersion_kms)
    fitter = _Fitter(cutout, default_priors(disc, cutout.voxels.channel_kms))
    given = options.priors()
    asked, series = _warps(disc, options)
    held = np.setdiff1d(_optional(disc), disc.places(*asked, *[EXPANSION] * options.expansion))

    problem, ln_l = fitter.refit(disc, held, Jitter(0.2, 0.2 * disc.dispersion_kms))
    linear = Linearisation.about(problem)
    if has_lagging_gas(linear, problem.parameters.free):
        start, freed = problem.disc.values.copy(), np.setdiff1d(held, LAG)
        start[LAG_SHARE] = _FIRST_LAG_SHARE
        jitter = linear.texture.jitter(problem)
        layered, layered_ln_l = fitter.refit(disc.with_values(start), freed, jitter)
        if layered.disc.values[LAG_SHARE] > _LEAST_LAG_SHARE:
            problem, ln_l, held, linear = layered, layered_ln_l, freed, Linearisation.about(layered)
    held = np.setdiff1d(held, Warps.beyond(linear, problem.parameters.free, series).likeliest)
    jitter = linear.texture.jitter(problem)

    if given:
        fitter = replace(fitter, parameters=with_given(fitter.parameters, given, disc))
        bound, bound_ln_l = replace(
            problem, parameters=with_given(problem.parameters, given, disc)
        ).search()
        if reason := why_excluded(problem, linear, given, ln_l - bound_ln_l):
            return reason
        problem = bound
    # The weights follow the model, so they are brought up to date once more.
    for _ in range(2):
        problem = fitter.refit(problem.disc, held, jitter)[0]
    # The spline can stand in for the turnover, and the curve is linear without it.
    parameters = problem.parameters.fixing([LN_TURNOVER], problem.disc.values)
    left = [np.intersect1d(each, held) for each in series]
    return sample(replace(problem, parameters=parameters), left, options)


def first_problem(guess: ThickDisc, cutout: Cutout) -> Problem:
    renderer = guess.renderer(cutout.voxels)
    parameters = default_priors(guess, cutout.voxels.channel_kms)
    parameters = parameters.fixing(_optional(guess).tolist(), guess.values)
    return Problem(guess, renderer, first_weights(cutout, renderer.cube(guess.values)), parameters)


def _first_fit(guess: ThickDisc, seen: Observation) -> ThickDisc:
    """Return the best plain disc, from the guess and from one at another inclination."""
    # The guess's inclination is rough, so room is left for a rounder disc.
    starts = np.tile(guess.values, (2, 1))
    starts[1, INC] += 0.35 if guess.values[INC] < 1 else -0.3
    roundest = guess.with_values(starts[starts[:, INC].argmin()])
    cutout = Cutout.around(roundest, seen, 0.8 * guess.dispersion_kms)
    return first_problem(guess, cutout).search(starts)[0].disc


def _warps(disc: ThickDisc, options: ClassifyOptions) -> tuple[list[int], list[Indices]]:
    """Return the profiles that the user asked for, and the terms of those left to the evidence."""
    fixed = {name for name, prior in options.priors().items() if prior.low == prior.high}
    orders = {"pa": (TWIST, options.pa_order), "inc": (TILT, options.inc_order)}
    loose = [each for name, each in orders.items() if name not in fixed]
    asked = [profile for profile, order in loose if order]
    return asked, [disc.places(profile) for profile, order in loose if order is None]


def _optional(disc: ThickDisc) -> Indices:
    """Return the values that a plain disc does without."""
    return np.append(LAG, disc.places(EXPANSION, TWIST, TILT))
