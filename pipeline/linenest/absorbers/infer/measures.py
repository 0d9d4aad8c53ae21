"""From a posterior to what is reported: totals, components, widths and flags."""

import math
from typing import Any

import numpy as np
from scipy import special

from linenest.absorbers.infer.posterior import Posterior, percentiles, thin
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.records import P_DETECTED, Flag
from linenest.arrays import Floats
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS

LOGN, VELOCITY, B = range(3)  # the columns of a source
SATURATED_DEPTH = 3.0  # at the centre of the weakest line
_SATURATED_SHARE = 0.16  # of the samples: enough to set the upper percentile
_FAR_WEAKER, _SEEN_SNR = 0.03, 3.0
_N_WIDTHS = 128  # samples behind an equivalent width
_MAJOR_SHARE = 0.2  # of the column: such a component is listed however it roams
_DAMPED_LOGN = 19.0  # which no unrelated line imitates
_FOREST_DEX = 0.3  # of a damped column, for each unit of the forest's dimming
_MIN_ESS = 50.0
_POOR_FIT_CHANCE = 1e-4


def sampled_sources(model: Model, points: Floats) -> Floats:
    """Return the samples' sources, with the doubt that the forest leaves in a damped column.

    Forest lines at the trough's edge pass for its wings, and the likelihood cannot know it. The
    scatter is that of damped lines multiplied into real forests.
    """
    sources, system = np.array(model.sources(points)), model.system
    if "HI" in system.ions and sources.size:
        logn = sources[:, :, system.ions.index("HI"), LOGN]
        if np.median(logn.max(axis=1)) > _DAMPED_LOGN - 0.5:
            scatter = np.random.default_rng(0).normal(size=(len(logn), 1))
            logn += _FOREST_DEX * system.dimming * scatter
    return sources


def _weakest_line(posterior: Posterior, ion: int) -> Transition:
    """Return the weakest used line, but for far weaker ones that the noise hides."""
    model, best = posterior.model, posterior.best(posterior.n_components)
    first, *others = model.system.used_of(model.system.ions[ion])
    for line in reversed(others):
        if line.area_kms_cm2 > _FAR_WEAKER * first.area_kms_cm2 or not posterior.n_components:
            return line
        depth = 1.0 - model.sources_alone(best, model.sources(best[None]))[0]
        if np.linalg.norm((depth * model.kernel.precision)[model.system.near(line)]) > _SEEN_SNR:
            return line
    return first


def totals(posterior: Posterior, sources: dict[int, Floats], ion: int) -> dict[int, Floats]:
    """Return each sample's total log N, its mean velocity and the weakest line's peak depth."""
    area_kms_cm2, found = _weakest_line(posterior, ion).area_kms_cm2, {}
    for m in sources.keys() - {0}:
        logn, velocity, b_kms = np.moveaxis(sources[m][:, :, ion], -1, 0)
        column = 10.0**logn
        total, peak = column.sum(axis=1), column * area_kms_cm2 / (math.sqrt(math.pi) * b_kms)
        apart = (velocity[:, :, None] - velocity[:, None, :]) / b_kms[:, None, :]
        depth = (np.exp(-np.minimum(apart * apart, 50.0)) @ peak[:, :, None]).max(axis=(1, 2))
        found[m] = np.stack([np.log10(total), (column * velocity).sum(axis=1) / total, depth], 1)
    return found


def describe_detection(model: Model, sampled: Floats, components: Floats) -> dict[str, Any]:
    """Return columns of `/absorbers`, from all rows of `totals` and the median components."""
    (low, _, _), (logn, velocity_kms, _), (high, _, _) = percentiles(sampled)
    return {
        "status": "detected",
        "z": float(model.system.redshift(velocity_kms)),
        "logn_total": logn,
        "logn_total_lo": low,
        "logn_total_hi": high,
        "saturated": np.mean(sampled[:, 2] > SATURATED_DEPTH) > _SATURATED_SHARE,
        "dv90": dv90_kms(components),
    }


def dv90_kms(components: Floats) -> float:
    """Return the range that holds the middle 90% of the optical depth, before any blurring."""
    logn, centre, b_kms = components.T
    velocity = np.sort((centre + np.linspace(-3.0, 3.0, 61)[:, None] * b_kms).ravel())
    share = 10.0 ** (logn - logn.max())
    below = special.ndtr(math.sqrt(2.0) * (velocity[:, None] - centre) / b_kms) @ share
    low, high = np.interp([0.05, 0.95], below / share.sum(), velocity)
    return float(high - low)


def located(model: Model, ranges: Floats, least: int) -> Floats:
    """Return the percentiles of the components that the data place, or of the `least` best.

    A rich system's likeliest model may hold a faint one that roams from sample to sample.
    """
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


def equivalent_widths_aa(model: Model, sources: dict[int, Floats]) -> tuple[Floats, Floats]:
    """Return the median rest equivalent width of each used line, and its error."""
    step = max(sum(map(len, sources.values())) // _N_WIDTHS, 1)
    some = [drawn[thin(len(drawn), round(len(drawn) / step))] for m, drawn in sources.items() if m]
    low, middle, high = percentiles(
        np.vstack([model.widths_aa(drawn) for drawn in some if len(drawn)])
    )
    return middle, 0.5 * (high - low)


def find_flags(posterior: Posterior, ranges: Floats, chi2: float, options: AbsorberOptions) -> Flag:
    """Return the flags of a fit, given the percentiles of its components."""
    model, m = posterior.model, posterior.n_components
    system, prior = model.system, model.layout.priors[0]
    (least_logn, most_logn), (least_b, most_b) = prior.logn_range, prior.b_range_kms
    low, middle, high = ranges[:, :, 0]
    blue_kms, red_kms = middle[:, VELOCITY] - middle[:, B], middle[:, VELOCITY] + middle[:, B]
    n_free = max(len(model.kernel.flux) - len(posterior.best(m)), 1)
    is_free = len(model.kernel.weights) > 1
    raised = {
        Flag.LOGN_AT_LIMIT: np.any(
            (middle[:, LOGN] < least_logn + 0.1) | (high[:, LOGN] > most_logn - 0.3)
        ),
        Flag.B_AT_LIMIT: np.any((low[:, B] < 1.1 * least_b) | (high[:, B] > most_b / 1.1)),
        Flag.AT_WINDOW_EDGE: np.any(
            (blue_kms < system.window_kms[0]) | (red_kms > system.window_kms[1])
        ),
        Flag.AT_MAX_COMPONENTS: m == options.max_components > options.min_components,
        Flag.POOR_FIT: special.chdtrc(n_free, chi2) < _POOR_FIT_CHANCE,
        Flag.GAP_IN_WINDOW: _widest_gap_kms(model) > system.fwhm_kms[1],
        Flag.FEW_SAMPLES: m > 0 and min(posterior.ess, posterior.fits.ess[0, m]) < _MIN_ESS,
        Flag.FWHM_AT_LIMIT: is_free and abs(posterior.best(m)[len(model.kernel.basis)]) > 0.98,
        Flag.CONTAMINATED: m > 0
        and system.is_contaminated
        and any(region.n_dips for region in system.regions),
        Flag.TENTATIVE: m > 0 and posterior.p_detect <= P_DETECTED,
        Flag.BLENDED: options.finds_neighbours and model.kernel.n_fillers > 0,
        Flag.SINGLE_LINE: m > 0 and len(system.used) == 1 and np.all(low[:, LOGN] < _DAMPED_LOGN),
    }
    return Flag(sum(flag for flag, is_raised in raised.items() if is_raised))


def _widest_gap_kms(model: Model) -> float:
    """Return the longest stretch of the window in which no line has a pixel."""
    system = model.system
    blue, red = (
        np.sort(
            np.concatenate([system.velocity_kms(line, system.pixels[e]) for line in system.used])
        )
        for e in ("wave_low", "wave_high")
    )
    low, high = system.window_kms
    return float(np.max(np.minimum(blue[1:], high) - np.maximum(red[:-1], low)))
