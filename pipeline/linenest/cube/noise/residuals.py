"""The noise that is left under a fit, apart from what the fit misses."""

import numpy as np
from scipy import ndimage, special

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.level import differences, scatter, variance_factor, weighted_sum_variance
from linenest.cube.noise.model import Voxels, robust_rms

_FAINT = 0.5  # in rms: where the lines are fainter, so is anything that they miss
_LEAST_FREE_SHARE = 0.25
_MISFIT_RATE = 0.001  # of good fits that are flagged
_SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])


def noise_and_misfit(
    residuals: Voxels, lines: Reals, rms: Reals, known_rms: Floats, rho: Reals
) -> tuple[Reals, Bools]:
    """Return each spectrum's noise, and whether its lines leave significantly more than that.

    The noise is the one that is known, or else the scatter away from the lines. Where they fill
    the band it comes from the residuals' second differences, since a misfit is smooth.
    """
    present, left = residuals.weight > 0, residuals.flux * residuals.weight
    in_line = (
        ndimage.maximum_filter1d(lines * residuals.weight > _FAINT * rms[:, None], 5) & present
    )
    free = present & ~in_line
    noise, n_used = scatter(left, free, 0.0), free.sum(axis=1).astype(float)
    is_filled = ~(n_used >= _LEAST_FREE_SHARE * present.sum(axis=1)) | np.isnan(noise)
    if is_filled.any():
        gain = np.sqrt(max(float(weighted_sum_variance(rho, _SECOND_DIFFERENCE)), 0.1))
        noise[is_filled] = robust_rms(differences(residuals.rows(is_filled), 2)) / gain
        n_used[is_filled] = present[is_filled].sum(axis=1) / 2
    is_known = np.isfinite(known_rms)
    noise = np.where(is_known, known_rms, np.where(noise > 0, noise, rms))
    n_used[is_known] = present.size
    n_lines, shared = np.maximum(in_line.sum(axis=1), 1), variance_factor(rho)
    ratio = np.square(left * in_line).sum(axis=1) / n_lines / noise**2
    return noise, special.fdtrc(n_lines / shared, n_used / shared, ratio) < _MISFIT_RATE
