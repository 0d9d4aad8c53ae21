"""Whether a ring fit describes a rotating disc well enough to be used."""

from __future__ import annotations

import math

import numpy as np

from linenest.rings.field import Frame, Mask
from linenest.rings.galaxy import Galaxy
from linenest.rings.posterior import Posterior
from linenest.rings.sketch import half_span, robust_rms

MIN_BEAMS_LONG = 4.5
MAX_INC_DEG = 80.0
MIN_AXIS_RATIO = 0.2
MIN_ROTATION_KMS = 1.0
MIN_SIGNIFICANCE = 10.0
# Turbulence is strongest on the largest scale, so any part of a cloud shows a gradient.
MIN_SIGNIFICANCE_UNBOUNDED = 70.0
MAX_SCATTER = 0.35  # of the projected rotation
MIN_SHARE_FOLLOWED = 0.4


def judge(posterior: Posterior, galaxy: Galaxy, inc_deg: float, inc_err_deg: float) -> str:
    """Return why the fit cannot be trusted, or nothing if it can."""
    problem, residual_kms = posterior.problem, posterior.expansion.residual_kms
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
    if width - 1 < MIN_AXIS_RATIO * (length - 1) or inc_deg - inc_err_deg > MAX_INC_DEG:
        return (
            f"The disc is nearly edge-on ({length:.0f} by {width:.1f} beams): each line of sight "
            "crosses many rings, so no one velocity stands for its rotation."
        )
    if scatter_kms > MAX_SCATTER * rotation_kms:
        return f"A poor fit: {measured}."
    if galaxy.share_followed < MIN_SHARE_FOLLOWED:
        return f"A poor fit: only {galaxy.share_followed:.0%} of the disc follows the rotation."
    return ""


def _extent_beams(pixels: Mask, frame: Frame) -> tuple[float, float]:
    """Return the axes of the evenly filled ellipse that has the pixels' second moments."""
    y, x = np.nonzero(pixels)
    variances = np.linalg.eigvalsh(np.cov(frame.to_sky(x, y))).clip(0)
    width, length = 4 * np.sqrt(variances) / frame.beam_arcsec
    return float(width), float(length)
