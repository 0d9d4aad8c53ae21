"""From a first guess to a thick disc's posterior: search, weigh the residuals, and fit again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linenest.arrays import Indices
from linenest.cube.disc.choice import Additions, Series, has_lagging_gas
from linenest.cube.disc.cutout import Cutout, Observation
from linenest.cube.disc.errors import Linearisation
from linenest.cube.disc.exclusion import Clash, why_disc_excludes
from linenest.cube.disc.model import ThickDisc
from linenest.cube.disc.posterior import Posterior, sample
from linenest.cube.disc.priors import BROAD, LAG, LAGGING, Layer, default_priors, with_given
from linenest.cube.disc.problem import Problem
from linenest.cube.disc.quality import NO_DATA
from linenest.cube.disc.start import resized
from linenest.cube.disc.weights import Jitter, first_weights, weigh
from linenest.cube.options import ClassifyOptions
from linenest_kernels.models.disc.model import (
    ARMS_COS,
    ARMS_SIN,
    EXPANSION,
    INC,
    LAG_SHARE,
    LN_TURNOVER,
    TILT,
    TWIST,
)

_LEAST_LAYER_SHARE = 0.05  # less is a small fault in the shape of the lines, and no layer
_LEAST_LN_GAIN = 8.0  # for which a second layer is added


def solve(guess: ThickDisc, seen: Observation, options: ClassifyOptions) -> Posterior | str:
    """Return the posterior, or why there is none."""
    if (first := _first_fit(guess, seen)) is None:
        return NO_DATA
    disc = resized(first, options)
    cutout = Cutout.around(disc, seen, min(disc.dispersion_kms, guess.dispersion_kms))
    if cutout.is_blank:
        return NO_DATA
    priors = default_priors(disc, cutout.voxels.channel_kms)
    asked, series = _series(disc, options)
    held = np.setdiff1d(_optional(disc), disc.places(*asked, *[EXPANSION] * options.expansion))

    def refit(disc: ThickDisc, jitter: Jitter) -> tuple[Problem, float]:
        """Weigh the voxels by a disc's residuals, and fit all of its values that are not held."""
        renderer = disc.renderer(cutout.voxels)
        wider = sum(renderer.cube(layer.start(disc)) for layer in (LAGGING, BROAD))
        model = renderer.cube(disc.values)
        weights = weigh(cutout, model, np.maximum(model, wider / 2), jitter)
        return Problem(disc, renderer, weights, priors.fixing(held.tolist(), disc.values)).search()

    problem, ln_l = refit(disc, Jitter(0.2, 0.2 * disc.dispersion_kms))
    linear = Linearisation.about(problem)
    if found := _second_layer(problem, ln_l, linear):
        priors, held = found[0].allowed(priors), np.setdiff1d(held, LAG)
        problem, ln_l = refit(found[1], linear.texture.jitter(problem))
        linear = Linearisation.about(problem)
    held = np.setdiff1d(held, Additions.beyond(linear, problem.parameters.free, series).likeliest)
    jitter = linear.texture.jitter(problem)

    clash = Clash()
    if given := options.priors():
        priors = with_given(priors, given, disc)
        bound = replace(problem, parameters=with_given(problem.parameters, given, disc))
        bound, bound_ln_l = bound.search()
        clash = why_disc_excludes(problem, linear, given, ln_l - bound_ln_l)
        if clash.is_refused:
            return clash.text
        problem = bound
    # The weights follow the model, so they are brought up to date twice; a layer's fit was once.
    for _ in range(1 if found else 2):
        problem = refit(problem.disc, jitter)[0]
    # The spline can stand in for the turnover, and the curve is linear without it.
    parameters = problem.parameters.fixing([LN_TURNOVER], problem.disc.values)
    left = [[step for step in each if step[0] in held] for each in series]
    return replace(sample(replace(problem, parameters=parameters), left, options), note=clash.text)


def _second_layer(
    problem: Problem, ln_l: float, linear: Linearisation
) -> tuple[Layer, ThickDisc] | None:
    """Return the kind of layer that improves a fit most, and the disc with it, if any does."""
    found, highest = None, ln_l + _LEAST_LN_GAIN
    # Clumps can pass for lagging gas, which would raise the curve, so that must outdo them.
    for layer in [BROAD, *[LAGGING] * has_lagging_gas(linear, problem.parameters.free)]:
        trial = replace(problem, parameters=layer.allowed(problem.parameters))
        trial, trial_ln_l = trial.search(layer.start(problem.disc)[None])
        if trial_ln_l > highest and trial.disc.values[LAG_SHARE] > _LEAST_LAYER_SHARE:
            found, highest = (layer, trial.disc), trial_ln_l
    return found


def first_problem(guess: ThickDisc, cutout: Cutout) -> Problem:
    renderer = guess.renderer(cutout.voxels)
    parameters = default_priors(guess, cutout.voxels.channel_kms)
    parameters = parameters.fixing(_optional(guess).tolist(), guess.values)
    return Problem(guess, renderer, first_weights(cutout, renderer.cube(guess.values)), parameters)


def _first_fit(guess: ThickDisc, seen: Observation) -> ThickDisc | None:
    """Return the best plain disc, from two inclinations and through each beam that may be right."""
    starts = np.tile(guess.values, (2, 1))
    starts[1, INC] += 0.35 if guess.values[INC] < 1 else -0.3
    discs = [
        replace(
            guess, frame=replace(guess.frame, beam_covariance=area * guess.frame.beam_covariance)
        )
        for area in seen.beam_areas
    ]
    roundest = discs[0].with_values(starts[starts[:, INC].argmin()])
    cutout = Cutout.around(roundest, seen, 0.8 * guess.dispersion_kms)
    if cutout.is_blank:
        return None
    problem = first_problem(guess, cutout)
    fits = [
        replace(problem, disc=disc, renderer=disc.renderer(cutout.voxels)).search(starts)
        for disc in discs
    ]
    return max(fits, key=lambda fit: fit[1])[0].disc


def _series(disc: ThickDisc, options: ClassifyOptions) -> tuple[list[int], Series]:
    """Return the profiles that the user asked for, and the terms of those left to the evidence."""
    fixed = {name for name, prior in options.priors().items() if prior.low == prior.high}
    orders = {"pa": (TWIST, options.pa_order), "inc": (TILT, options.inc_order)}
    loose = [each for name, each in orders.items() if name not in fixed]
    asked = [profile for profile, order in loose if order]
    series = [list(disc.places(profile)[:, None]) for profile, order in loose if order is None]
    # Gas that is brighter along one axis looks like a tilt, so that term is weighed alone first.
    arms = disc.places(ARMS_COS, ARMS_SIN)
    return asked, [*series, [arms[:1], arms[1:]]]


def _optional(disc: ThickDisc) -> Indices:
    """Return the values that a plain disc does without."""
    return np.append(LAG, disc.places(EXPANSION, TWIST, TILT, ARMS_COS, ARMS_SIN))
