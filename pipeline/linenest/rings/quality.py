"""Whether a ring fit describes a rotating disc well enough to be used."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from linenest.arrays import Bools, Floats
from linenest.rings.field import Frame
from linenest.rings.galaxy import Galaxy, outside
from linenest.rings.initial_fit import half_span, robust_rms
from linenest.rings.model.posterior import Posterior

MIN_BEAMS_LONG = 4.5
MAX_INC_DEG = 80.0
MIN_AXIS_RATIO = 0.2  # that of a thin disc inclined by 78 degrees
MIN_ROTATION_KMS = 1.0
MIN_SIGNIFICANCE = 10.0
# Turbulence is strongest on the largest scale, so any part of a cloud shows a gradient.
MIN_SIGNIFICANCE_UNBOUNDED = 70.0
MAX_SCATTER = 0.35  # of the projected rotation
MIN_SHARE_FOLLOWED = 0.4


def why_contradicted(stated: Mapping[str, float], galaxy: Galaxy, velocity_kms: Floats) -> str:
    """Return which of the user's values cannot be those of this source, or nothing."""
    y, x = np.nonzero(galaxy.pixels)
    if names := outside(stated, x, y, velocity_kms[y, x], slack=0.5):
        return (
            f"The given {' and '.join(names)} cannot be that of the source, which lies near x "
            f"{x.mean():.0f}, y {y.mean():.0f} and {np.median(velocity_kms[y, x]):.0f} km/s. "
            "Correct --fix or --prior."
        )
    if "pa" in stated and math.cos(math.radians(stated["pa"]) - galaxy.initial.pa) < -0.5:
        return (
            "The given pa points to the approaching side, and must point to the receding one. "
            f"Give {(stated['pa'] + 180) % 360:g}."
        )
    return ""


def why_unreliable(posterior: Posterior, galaxy: Galaxy, found: Mapping[str, float]) -> str:
    """Return why a fit with the attributes `found` is unreliable, or nothing if it is sound."""
    problem, residual_kms = posterior.problem, posterior.linear.residual_kms
    width, length = _extent_beams(galaxy.pixels, problem.disc.frame)
    rotation_kms = half_span(problem.cells.velocity_kms - residual_kms)
    scatter_kms = robust_rms(residual_kms) + 1e-6 * rotation_kms
    significance = rotation_kms / scatter_kms * math.sqrt(residual_kms.size / problem.temper)
    least = MIN_SIGNIFICANCE_UNBOUNDED if galaxy.fills_frame else MIN_SIGNIFICANCE
    measured = f"the rotation is {rotation_kms:.2g} km/s and the scatter {scatter_kms:.2g} km/s"
    if length < MIN_BEAMS_LONG:
        return (
            f"Too few beams: the source is {length:.1f} beams long, and rings need "
            f"{MIN_BEAMS_LONG:g}."
        )
    if rotation_kms < MIN_ROTATION_KMS or significance < least:
        return f"No rotating disc: {measured}, which random motions could give."
    # The beam adds about its own width to each axis.
    if width - 1 < MIN_AXIS_RATIO * (length - 1) or found["inc"] - found["inc_err"] > MAX_INC_DEG:
        return (
            f"The disc is nearly edge-on ({length:.0f} by {width:.1f} beams): each line of sight "
            "crosses many rings, so no one velocity stands for its rotation."
        )
    if scatter_kms > MAX_SCATTER * rotation_kms:
        return f"A poor fit: {measured}."
    if galaxy.share_followed < MIN_SHARE_FOLLOWED:
        return f"A poor fit: only {galaxy.share_followed:.0%} of the disc follows the rotation."
    return ""


def _extent_beams(pixels: Bools, frame: Frame) -> tuple[float, float]:
    """Return the axes of the evenly filled ellipse that has the pixels' second moments."""
    y, x = np.nonzero(pixels)
    variances = np.linalg.eigvalsh(np.cov(frame.to_sky(x, y))).clip(0)
    width, length = 4 * np.sqrt(variances) / frame.beam_arcsec
    return float(width), float(length)
