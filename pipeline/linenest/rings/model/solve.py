"""The posterior of a disc, allowing for two things that a velocity field barely shows.

Beam smearing looks like a lower inclination, and a solid body looks the same at any inclination
and from any centre. In both cases a flexible curve would settle the matter by fitting noise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from linenest.arrays import Floats
from linenest.options.fitting import FitOptions
from linenest.rings.initial_fit import half_span, robust_rms
from linenest.rings.model.posterior import Linearisation, Posterior, sample_about
from linenest.rings.model.problem import Problem
from linenest_kernels.models.rings.model import FLOOR, INC, LN_SCALE, ROTATION, SMEARING

# The share of the modelled smearing that is applied, and its error: with an intensity map, and
# with a brightness guessed from the outline, when an even disc would be hardly smeared at all.
# The third is the error if the field is better fitted as sharp. With a map that proves little,
# since clumps at other velocities spoil the weights and leave the field as smeared as before.
SMEARING_MAPPED = 1.0, 0.25, 1.0
SMEARING_GUESSED = 0.55, 0.6, 0.0
CLEAR_GAIN = 8.0  # gain in ln L by which a field shows how it is smeared
_LEAST_BEND = 0.02  # of the rotation; streaming motions give departures from a solid body this big


@dataclass(frozen=True, eq=False)
class Alternatives:
    general: Problem
    solid: Problem
    """The same with a straight rotation curve."""
    smearing_err: float
    """If it is not zero, the smearing is a fixed default that is uncertain by this much."""
    sharp_err: float
    """The same, if the field is better fitted with no smearing."""


def solve(alternatives: Alternatives, sampling: FitOptions, *, quick: bool) -> Posterior:
    problem = alternatives.general
    starts = problem.tilted(problem.parameters.start, [-15] if quick else [-15, 15])
    best, ln_l = problem.search(starts)
    drift = np.zeros(best.size)
    if alternatives.smearing_err:
        sharp = _with_smearing(problem, 0.0)
        sharp_best, sharp_ln_l = sharp.search(best[None])
        is_sharp = sharp_ln_l > ln_l + CLEAR_GAIN
        error = alternatives.sharp_err if is_sharp else alternatives.smearing_err
        drift = (best - sharp_best) / best[SMEARING] * error
        if is_sharp:
            problem, best, ln_l = sharp, sharp_best, sharp_ln_l

    solid = _with_smearing(alternatives.solid, best[SMEARING])
    solid_best, solid_ln_l = solid.search(solid.parameters.start[None])
    bend_kms = (problem.predict(best[None]) - solid.predict(solid_best[None]))[0]
    if _is_solid(problem, best, ln_l - solid_ln_l, bend_kms):
        geometry = sample_about(solid_best, solid, sampling, quick=quick)
        return _free_curve(problem, geometry, sampling, quick=quick)

    posterior = sample_about(best, problem, sampling, quick=quick)
    normals = np.random.default_rng([sampling.seed, 1]).standard_normal(len(posterior.samples))
    samples = posterior.samples + np.outer(normals, drift)
    tilts, limits = problem.disc.splines.places(INC), problem.parameters
    samples[:, tilts] = samples[:, tilts].clip(limits.lower[tilts], limits.upper[tilts])
    return replace(posterior, samples=samples)


def _with_smearing(problem: Problem, smearing: float) -> Problem:
    values = problem.parameters.start.copy()
    values[SMEARING] = smearing
    return problem.fixing([SMEARING], values)


def _is_solid(problem: Problem, best: Floats, gain: float, bend_kms: Floats) -> bool:
    """Say whether a curve's bend, or its gain in ln L over a straight line, is too small."""
    n_coefficients = problem.disc.splines.places(ROTATION).size
    if n_coefficients == 1:
        return False
    if robust_rms(bend_kms) < _LEAST_BEND * half_span(problem.cells.velocity_kms):
        return True
    linear = Linearisation.about(best, problem)
    chi_square = 2 * gain * problem.temper / linear.matching_temper(problem)
    dof = n_coefficients + 2  # all but the slope, and the centre and inclination
    is_obvious = robust_rms(bend_kms) > 2 * robust_rms(linear.residual_kms)
    return not is_obvious and chi_square < dof + 2 * math.sqrt(2 * dof)


def _free_curve(
    problem: Problem, geometry: Posterior, sampling: FitOptions, *, quick: bool
) -> Posterior:
    """Fit the full rotation curve at a solid body's mean geometry, and keep that one's spread."""
    general, solid = (
        np.delete(np.arange(splines.n_values), splines.places(ROTATION))
        for splines in (problem.disc.splines, geometry.problem.disc.splines)
    )
    values = problem.parameters.start.copy()
    values[general] = geometry.values[solid]
    held = problem.fixing(
        [place for place in general.tolist() if place not in (LN_SCALE, FLOOR)], values
    )
    held = replace(held, temper=geometry.problem.temper)
    curve = sample_about(held.search(values[None])[0], held, sampling, quick=quick)
    samples = curve.samples.copy()
    samples[:, general] = geometry.samples[:, solid]
    ess = min(curve.ess, geometry.ess)
    return replace(curve, samples=samples, ln_evidence=geometry.ln_evidence, ess=ess)
