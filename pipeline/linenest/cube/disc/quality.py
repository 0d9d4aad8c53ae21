"""Quality checks of a thick disc: whether the cube shows one, and allows the user's priors."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from linenest.cube.disc.errors import Linearisation
from linenest.cube.disc.posterior import Posterior
from linenest.cube.disc.priors import PLACES, in_disc_units
from linenest.cube.disc.problem import Problem
from linenest.rings.options import UNITS, Prior
from linenest_kernels.models.disc.model import ROTATION

UNRESOLVED, EXCLUDED = "Too few beams", "The data exclude what was given"
NO_DATA = "Too few voxels: the cube is blank, or left out, nearly everywhere around the source."
MIN_BEAMS_ACROSS = 1.6  # of the part that holds nine tenths of the gas, with the beam removed
MIN_SIGNIFICANCE = 5.0
MIN_ROTATION_PER_DISPERSION = 0.7
MIN_ROTATION_PER_STREAMING = 6.0
_MOST_SHARPENING = 4.0  # of the likelihood, where the true variance is less than it assumes
MAX_UNEXPLAINED = 0.5  # of the power of the signal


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
            f"sight, with lines {width_kms:.2g} km/s wide and other motions of "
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


def why_excluded(
    unbound: Problem, linear: Linearisation, given: Mapping[str, Prior], ln_l_lost: float
) -> str:
    """Return which of the user's priors the data exclude, given the ln L that they all cost.

    Published values often differ by more than their errors, so a small offset is let pass.
    """
    disc, free = unbound.disc, unbound.parameters.free
    assumed, true = (np.diag(each) for each in linear.covariances(free))
    slack_pixels = max(disc.frame.beam_pixels, 0.15 * disc.reach_arcsec / disc.frame.pixel_arcsec)
    slack = {"x0": slack_pixels, "y0": slack_pixels, "vsys": 0.25 * disc.rotation_kms}
    slack |= {"pa": math.radians(20), "inc": math.radians(12)}
    clashes = []
    for name, stated in given.items():
        prior, at = in_disc_units(name, stated, disc), np.searchsorted(free, PLACES[name])
        value = disc.values[PLACES[name]]
        nearest = prior.mean if math.isfinite(prior.sigma) else np.clip(value, *prior[:2])
        chi_square = 2 * ln_l_lost * min(assumed[at] / true[at], _MOST_SHARPENING)
        if abs(value - nearest) > slack[name] and chi_square > MIN_SIGNIFICANCE**2:
            factor = math.degrees(1) if name in ("pa", "inc") else 1.0
            found = stated.middle + (value - prior.middle) * factor
            clashes.append(
                f"{name} is {found % 360 if name == 'pa' else found:.1f} +- "
                f"{math.sqrt(true[at]) * factor:.1f} {UNITS[name]}, not {stated.middle:g}"
            )
    if not clashes:
        return ""
    side = " The pa points to the receding side." if any("pa " in c for c in clashes) else ""
    return (
        f"{EXCLUDED}: {'; '.join(clashes)}. So no rotation curve is quoted. "
        f"Correct --fix or --prior, or leave it out.{side}"
    )
