"""Quality checks of a thick disc: whether the cube shows one."""

from __future__ import annotations

import math

import numpy as np

from linenest.cube.disc.posterior import Posterior
from linenest_kernels.models.disc.model import ARMS_COS, INC, ROTATION

UNRESOLVED = "Too few beams"
NO_DATA = "Too few voxels: the cube is blank, or left out, nearly everywhere around the source."
MIN_BEAMS_ACROSS = 1.6  # of the part that holds nine tenths of the gas, with the beam removed
MIN_SIGNIFICANCE = 5.0
MIN_ROTATION_PER_DISPERSION = 0.7
MIN_ROTATION_PER_STREAMING = 6.0
MAX_UNEXPLAINED = 0.5  # of the power of the signal
UNEVEN = "The gas is uneven"
_UNEVEN_BEAMS, _UNEVEN_INC, _UNEVEN_CLUMPS = 7.0, math.radians(57), 0.3


def leans_on_uneven_gas(posterior: Posterior) -> bool:
    """Whether the inclination, and so the speed, rests on the outline of gas that is not smooth."""
    disc, clumps = posterior.problem.disc, posterior.linear.texture.clumps
    is_small = 2 * disc.radius_holding(0.9) < _UNEVEN_BEAMS * disc.frame.beam_arcsec
    has_arms = disc.values[disc.places(ARMS_COS)].any()
    is_uneven = has_arms or math.hypot(*clumps) > _UNEVEN_CLUMPS
    return bool(is_small and is_uneven and disc.values[INC] < _UNEVEN_INC)


def why_unreliable(posterior: Posterior, *, is_known_disc: bool) -> str:
    """Return why no rotation curve can be taken from a fit, or nothing if one can."""
    problem, linear = posterior.problem, posterior.linear
    disc, weights = problem.disc, problem.weights
    across = 2 * disc.radius_holding(0.9) / disc.frame.beam_arcsec
    if across < MIN_BEAMS_ACROSS:
        return (
            f"{UNRESOLVED}: less the beam, the source is {across:.1f} beams across. Its "
            f"inclination and rotation curve cannot be measured under {MIN_BEAMS_ACROSS:g}."
        )
    speeds_kms = disc.curve(ROTATION, np.array([disc.radius_holding(0.7)]), posterior.rows)[:, 0]
    rotation_kms, error_kms = speeds_kms[0], speeds_kms[1:].std()
    width_kms = disc.dispersion_kms * disc.widening
    # A turbulent cloud has a gradient too, of about the size of its other motions.
    cloud_kms = max(
        MIN_ROTATION_PER_DISPERSION * width_kms,
        MIN_ROTATION_PER_STREAMING * linear.texture.scatter_kms,
    )
    least_kms = max(MIN_SIGNIFICANCE * error_kms, 0 if is_known_disc else cloud_kms)
    if rotation_kms < least_kms:
        return (
            f"No clear rotation: {rotation_kms:.3g} +- {error_kms:.2g} km/s along the line of "
            f"sight, with lines {width_kms:.3g} km/s wide and other motions of "
            f"{linear.texture.scatter_kms:.2g} km/s. The gas is face-on, faint or not a disc."
            + " If it is a disc, give its pa or inc with --prior."
            * (not is_known_disc)
        )
    data, inverse = weights.spectra.data, weights.inverse_noise
    model = problem.renderer.cube(disc.values).ravel()[weights.index] * inverse
    excess = np.sum((data * inverse - model) ** 2) - np.count_nonzero(inverse)
    share = excess / (max(excess, 0) + model @ model)
    if share > MAX_UNEXPLAINED and not is_known_disc:
        return f"A poor fit: the best disc leaves {share:.0%} of the signal unexplained."
    return ""
