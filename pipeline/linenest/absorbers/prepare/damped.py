"""The wings of a damped line, which cross too many lines of the forest for each to be fitted.

Forest lines that stand out are masked. Those that the noise hides are more the fainter the wing,
and would pass for a deeper wing. So each pixel's continuum is lowered by the light that lines as
weak as its own noise take elsewhere, and its error is raised by their scatter.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.prepare.background import TROUGH_DEPTH, Stretch
from linenest.absorbers.prepare.continuum import KNOT_KMS, Continuum, Spline, beside_lyman_alpha
from linenest.absorbers.prepare.filters import DIP_SIGMAS, LineFilter
from linenest.arrays import Bools, Floats
from linenest.constants import C_KMS

_N_ROUNDS = 8


@dataclass(frozen=True)
class DampedLine:
    """A first guess at a damped Lyman-alpha line."""

    centre_aa: float
    slack_kms: float  # how far from there it may lie
    wings_kms: float  # how far its wings are fitted, which is about 4 times their half width
    emission_kms: float  # how far to the red the quasar's own Lyman-alpha lies; infinite if unknown


@dataclass(frozen=True)
class Wings:
    """What to fit of a damped line."""

    is_fitted: Bools  # by pixel of the stretch
    error: Floats  # the same, with the forest's scatter
    continuum: Continuum
    chi2_per_pixel: float


@dataclass(frozen=True)
class _Forest:
    """By pixel, over the continuum and the wings."""

    is_kept: Bools
    mean: Floats  # the transmission of such pixels as are kept
    variance: Floats  # of their sum over many lines, for each pixel in it
    doubt: Floats  # by which errors grow, since the mask moves with the model and so favours it


def under_wings(near: Stretch, line: DampedLine, is_fitted: Bools, is_maskable: Bools) -> Wings:
    """Find the wings, the continuum and the forest, each in turn. The errors must be true ones."""
    flux, variance = near.flux, near.error**2
    velocity_kms = near.position_kms - C_KMS * math.log(line.centre_aa)
    half_kms, centre_kms = line.wings_kms / 4.0, 0.0
    passed = _wings(velocity_kms / half_kms)[0]
    usual = float(np.sum(passed * flux / variance) / np.sum(passed**2 / variance))
    level = guess = np.full(len(flux), max(usual, 0.1 * near.error.min()))
    spline = Spline(near.position_kms, guess, beside_lyman_alpha(velocity_kms - line.emission_kms))
    for n_done in range(_N_ROUNDS):
        forest = _forest(near, level * passed, passed > 0.5, is_maskable & (n_done > 2))
        total = (variance + forest.variance * (level * passed) ** 2) * forest.doubt**2
        seen = np.maximum(passed * forest.mean, 1e-30)
        weight = forest.is_kept * seen**2 / total
        if n_done <= _N_ROUNDS // 2:
            # Only the far wings say how the continuum may bend, or it would follow a misfit.
            spline.fit(flux / seen, weight * (passed > 0.8))
        level = np.maximum(spline.refit(flux / seen, weight), 0.05 * guess)
        for _ in range(2):
            passed, slopes = _wings((velocity_kms - centre_kms) / half_kms)
            model = level * forest.mean * passed
            rows = np.vstack([slopes * model, model])
            weighted = rows * (forest.is_kept / total)
            step = np.linalg.solve(weighted @ rows.T + np.eye(3), weighted @ (flux - model))
            wider, redder = np.clip(step[:2], -0.2, 0.2)
            centre_kms = np.clip(centre_kms + redder * half_kms, -line.slack_kms, line.slack_kms)
            half_kms *= math.exp(wider)
        passed = _wings((velocity_kms - centre_kms) / half_kms)[0]
    (fitted,) = np.nonzero(is_fitted & forest.is_kept)
    found = spline.prior(flux / seen, weight * ~is_fitted, weight[fitted], fitted)
    mean = forest.mean[fitted]
    chi2 = np.mean(((flux - level * forest.mean * passed) ** 2 / total)[fitted])
    return Wings(
        is_fitted & forest.is_kept,
        np.sqrt(total),
        replace(found, level=found.level * mean, modes=found.modes * mean),
        min(float(chi2), 1.0),
    )


def _wings(offset: Floats) -> tuple[Floats, Floats]:
    """Return exp(-1 / offset^2), and its logarithm's slopes as the line widens and as it moves."""
    offset = np.where(np.abs(offset) < 0.1, 0.1, offset)
    depth = offset**-2.0
    return np.exp(-depth), np.array([-2.0 * depth, -2.0 * depth / offset])


def _forest(near: Stretch, model: Floats, is_lit: Bools, is_maskable: Bools) -> _Forest:
    """Mask dips down to what each pixel's noise allows, and see what such masks leave where lit."""
    line, weight = LineFilter(near.position_kms, near.line_kms), (model / near.error) ** 2
    total = line.sum(weight)[line.step] + 1e-150
    smoothed = line.sum(model * near.flux / near.error**2)[line.step] / total
    spread = line.precision(weight)[line.step] / total
    is_lit = is_lit | (not is_lit.any())
    top = float(np.percentile(smoothed[is_lit], 70))
    # A dip that is shallower than a trough may be a misfit of the wing.
    cut = np.where(is_maskable, top - np.maximum(DIP_SIGMAS * spread, TROUGH_DEPTH), -np.inf)
    cut = np.minimum(cut, np.percentile(cut[is_lit], 50, method="lower"))

    cell = ((near.position_kms[is_lit] - near.position_kms[0]) / (4.0 * KNOT_KMS)).astype(np.intp)
    starts = np.flatnonzero(np.diff(cell, prepend=-1))  # of runs that are wider than its lines
    cuts = np.linspace(-0.2, max(top, 0.0), 13)
    is_used = smoothed[is_lit] >= np.array([-np.inf, *cuts[1:]])[:, None]
    n_used = np.maximum(is_used.sum(axis=1), 1)
    ratio, noise = near.flux[is_lit] / model[is_lit], 1.0 / weight[is_lit]
    means = is_used @ ratio / n_used
    sums = np.add.reduceat(is_used * (ratio - means[:, None]), starts, axis=1)
    variances = np.maximum(np.sum(sums**2, axis=1) - is_used @ noise, 0.0) / n_used
    mean = np.maximum(np.interp(cut, cuts, means), 1e-3)
    variance = np.interp(cut, cuts, variances) / mean.max() ** 2
    following = np.interp(cut, cuts, np.gradient(means, cuts))
    doubt = 1.0 / (1.0 - following.clip(0.0, 0.6))
    return _Forest(smoothed > cut, mean / mean.max(), variance, doubt)
