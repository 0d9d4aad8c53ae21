"""From a posterior to what is reported: components and flags."""

from typing import Any

import numpy as np
from scipy import special

from linenest.absorbers.infer.posterior import LEAST_ESS, Posterior
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.system import System
from linenest.absorbers.records import Flag
from linenest.arrays import Floats
from linenest.constants import C_KMS

LOGN, VELOCITY, B = range(3)  # the columns of a source
_MAJOR_SHARE = 0.2  # of the column: such a component is listed however it roams
_POOR_FIT_CHANCE = 1e-4


def located(model: Model, ranges: Floats, least: int) -> Floats:
    """Return the percentiles of the components that the data place, or of the `least` best.

    A rich system's likeliest model may hold a faint one that roams from sample to sample.
    """
    if ranges.shape[1] < 2:
        return ranges
    error_kms = 0.5 * (ranges[2, :, 0, VELOCITY] - ranges[0, :, 0, VELOCITY])
    blur = error_kms / np.hypot(ranges[1, :, 0, B], model.system.fwhm_kms[1])
    column = 10.0 ** ranges[1, :, 0, LOGN]
    is_kept = (blur < 1.0) | (column > _MAJOR_SHARE * column.sum())
    is_kept[np.argsort(blur)[: max(least, 1)]] = True
    return ranges[:, is_kept]


def describe_components(model: Model, ranges: Floats) -> list[dict[str, Any]]:
    """Return the rows of `/components`, from the percentiles of the matched samples."""
    middle, error = ranges[1], 0.5 * (ranges[2] - ranges[0])
    return [
        {"z": z, "z_err": (1.0 + z) * spread[VELOCITY] / C_KMS}
        | {"logn": median[LOGN], "logn_err": spread[LOGN], "b": median[B], "b_err": spread[B]}
        for z, median, spread in zip(
            model.system.redshift(middle[:, VELOCITY]), middle, error, strict=True
        )
    ]


def find_flags(posterior: Posterior, ranges: Floats, chi2: float, options: AbsorberOptions) -> Flag:
    """Return the flags of a fit, given the percentiles of its components."""
    model, m = posterior.model, posterior.n_components
    system, prior = model.system, model.layout.priors[0]
    (least_logn, most_logn), (least_b, most_b) = prior.logn_range, prior.b_range_kms
    # Each holds the low, middle and high percentiles of one component.
    logn, velocity_kms, b_kms = ranges[:, :, 0].transpose(2, 1, 0).tolist()
    blue_kms, red_kms = system.window_kms
    n_free = max(len(model.kernel.flux) - len(posterior.best(m)), 1)
    is_free = len(model.kernel.weights) > 1
    raised = {
        Flag.LOGN_AT_LIMIT: any(
            middle < least_logn + 0.1 or high > most_logn - 0.3 for _, middle, high in logn
        ),
        Flag.B_AT_LIMIT: any(low < 1.1 * least_b or high > most_b / 1.1 for low, _, high in b_kms),
        Flag.AT_WINDOW_EDGE: any(
            not blue_kms + b <= centre <= red_kms - b
            for (_, centre, _), (_, b, _) in zip(velocity_kms, b_kms, strict=True)
        ),
        Flag.AT_MAX_COMPONENTS: m == options.max_components > options.min_components,
        Flag.POOR_FIT: is_hopeless(system, chi2, n_free),
        Flag.GAP_IN_WINDOW: _widest_gap_kms(model) > system.fwhm_kms[1],
        Flag.FEW_SAMPLES: m > 0 and min(posterior.ess, posterior.fits.ess[0, m]) < LEAST_ESS / 4.0,
        Flag.FWHM_AT_LIMIT: is_free and abs(posterior.best(m)[len(model.kernel.basis)]) > 0.98,
        Flag.CONTAMINATED: m > 0
        and any(region.n_dips > 2 for region in system.regions)
        and system.is_contaminated,
        Flag.BLENDED: options.finds_neighbours and model.kernel.n_fillers > 0,
        Flag.SINGLE_LINE: m > 0 and len(system.used) == 1,
    }
    return Flag(sum(flag for flag, is_raised in raised.items() if is_raised))


def is_hopeless(system: System, chi2: float, n_free: int) -> bool:
    """Whether a chi-square is too high, or too low even for generous errors."""
    total = sum(region.noise.chi2_per_pixel * len(region.pixels) for region in system.regions)
    usual = total / len(system.pixels)
    chance = min(special.chdtrc(n_free, chi2), special.chdtr(n_free, 2.5 * chi2 / usual))
    return bool(chance < _POOR_FIT_CHANCE)


def _widest_gap_kms(model: Model) -> float:
    """Return the longest stretch of the window in which no line has a pixel."""
    system, pixels = model.system, model.system.pixels
    blue, red = (
        np.sort(system.used_kms + C_KMS * np.log(pixels[edge] / pixels["wave"]), axis=None)
        for edge in ("wave_low", "wave_high")
    )
    low, high = system.window_kms
    return float((np.minimum(blue[1:], high) - np.maximum(red[:-1], low)).max())
