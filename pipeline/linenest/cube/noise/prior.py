"""Measuring the prior on the baseline, and any ripple, over a sample of spectra."""

import math
from typing import Any

import numpy as np
import scipy
from scipy import ndimage

from linenest.arrays import Bools, Floats
from linenest.cube.noise.absorption import strongest_dip
from linenest.cube.noise.baseline import (
    BaselineKind,
    BaselinePrior,
    baseline_basis,
    evaluate_baseline,
    fit_baseline,
    solve_baseline,
)
from linenest.cube.noise.level import correlation_factor, differences
from linenest.cube.noise.look import (
    OWN_WIDTH,
    Levels,
    hidden_variance,
    is_raised,
    measure_levels,
)
from linenest.cube.noise.model import SpectralNoise, Voxels, median_of_finite, robust_rms

LEAST_INDEPENDENT = 8  # spectra, to measure anything that they share
_MEDIAN_CHI2, _MEDIAN_CHI2_ERROR = 0.455, 2.33  # for one degree of freedom; relative, of one draw
# Raised baselines that are this curved, in rms over their level, are all emission.
_CLOUD_CURVATURE, _CLOUD_MARGIN = 0.08, 1.5
_MOST_FILLED = 3.0  # in rms: lines that pass for noise raise the level by no more
_MOST_ORDER = 5
_BRIGHT_CONTINUUM, _MOST_BANDPASS = 10.0, 0.05  # in rms; as a share of that continuum
_WINGS_PER_STEP = 2.0
_SLOW_CYCLES = 0.7, 1.7  # of a ripple that is looked for only in the median spectrum
_LEAST_CURVE = 0.1  # in rms
_LEAST_CYCLES = 1.5  # of a ripple in the band; a slower one cannot be told from a broad line
_OVERSAMPLING = 8
_PEAK_WIDTH = 1.5  # in cycles across the band


def measure_baseline_prior(
    voxels: Voxels,
    noise: SpectralNoise,
    kind: BaselineKind,
    order: int | None,
    *,
    n_sharing: float = 1.0,
    unseen: float = 1.0,
) -> BaselinePrior:
    """Return the prior that a sample of spectra shows.

    `n_sharing` of them share their noise, and `unseen` is the part of the cube that they leave out.
    With no `order`, a baseline may have a slope, and any curve that the empty sky shares.
    """
    if kind == "zero" or (kind == "free" and order is not None):
        return BaselinePrior.about_zero(kind, order or 0)
    is_filled = noise.baseline.hidden > 0
    noise = noise.with_baseline(BaselinePrior.about_zero("auto", 1 if order is None else order))
    if kind == "auto" and order is None and (bent := _bandpass_order(voxels, noise)):
        noise = noise.with_baseline(BaselinePrior.about_zero("auto", bent))
    levels = measure_levels(voxels, noise)
    if kind == "auto" and (period_kms := _find_ripple(voxels, levels, noise, n_sharing)):
        for _ in range(2):  # At first the ripple's crests were left out, as lines.
            with_ripple = BaselinePrior.about_zero("auto", noise.baseline.order, period_kms)
            levels = measure_levels(voxels, noise.with_baseline(with_ripple))
            period_kms = _find_ripple(voxels, levels, noise, n_sharing) or period_kms
        noise = noise.with_baseline(with_ripple)
    elif (
        kind == "auto"
        and order is None
        and (curved := _shared_curve(voxels, levels, noise, n_sharing))
    ):
        noise = noise.with_baseline(curved)
        levels = measure_levels(voxels, noise)
    usable = levels.rms > 0
    levels = Levels._make(np.asarray(column)[usable] for column in levels)
    if not usable.any():
        return BaselinePrior.about_zero("free", order or 0)

    variance = np.einsum("nii->ni", levels.covariance)
    hidden = _hidden_emission(levels, variance[:, 0], n_sharing)
    hidden = max(hidden, float(np.quantile(levels.drop, 0.75)) / 2)  # many lines crowd the band
    if is_filled:
        level = float(np.median(levels.terms[:, 0] / levels.rms))
        hidden = max(hidden, _CLOUD_MARGIN * level * (level < _MOST_FILLED))
    in_wings = _broad_wings(voxels.rows(usable), levels, noise, n_sharing)
    doubt = hidden_variance(levels, hidden, in_wings)[:, None]
    centre = _centre(levels, variance, hidden, n_sharing)
    # Where most spectra have lines, a slightly raised level may be their wings: let the fits tell.
    wings = centre / np.median(levels.rms)
    if levels.has_line.mean() > 0.5 and 0 < wings[0] < OWN_WIDTH:
        centre[: noise.baseline.order + 1] = 0.0
    sunk = _under_the_ends(voxels, levels, noise, centre, hidden, n_sharing)
    centre[0] -= sunk
    offset = (levels.terms - centre) / levels.rms[:, None]
    chi2_variance = variance + doubt * is_raised(levels, offset)[:, None]
    # A continuum is often taken off badly under a galaxy alone, so its spectra get their own say.
    # Those that lie further off than OWN_WIDTH get their own baselines.
    width = np.maximum(
        _width(offset, chi2_variance, np.ones(len(offset), bool), n_sharing),
        np.minimum(_width(offset, chi2_variance, levels.has_line, n_sharing), OWN_WIDTH),
    )
    width = np.hypot(
        width, 2 * (wings - (centre + sunk * (np.arange(len(centre)) == 0)) / np.median(levels.rms))
    )
    if sunk and hidden > OWN_WIDTH:  # The cloud may reach the ends too, so the level may lie lower.
        width[0] = max(width[0], min(sunk / np.median(levels.rms), OWN_WIDTH))
    if kind == "free":
        slope = math.hypot(width[1], centre[1] / np.median(levels.rms))
        return BaselinePrior.about_zero("free", int(slope**2 > np.median(variance[:, 1])))
    # The sample may have missed the sources, or hold too few to vouch for their level.
    n_witnesses = levels.has_line.sum() / n_sharing
    if n_witnesses < LEAST_INDEPENDENT and hidden < OWN_WIDTH:
        width[0] = math.hypot(width[0], OWN_WIDTH * math.sqrt(unseen / (1 + n_witnesses)))
    if (order or 0) > 1 and (n_witnesses < LEAST_INDEPENDENT or hidden > OWN_WIDTH):
        # Whoever asks for a curved baseline has seen one, though it cannot be measured here.
        width = np.hypot(width, OWN_WIDTH + np.sqrt(np.mean(offset**2)))
    n_powers, period_kms = noise.baseline.order + 1, noise.baseline.ripple_kms
    if not (centre[n_powers:].any() or width[n_powers:].any()):
        centre, width, period_kms = centre[:n_powers], width[:n_powers], 0.0
    return BaselinePrior("auto", noise.baseline.order, period_kms, centre, width, hidden, in_wings)


def _bandpass_order(voxels: Voxels, noise: SpectralNoise) -> int:
    """Return the order that the brightest continuum sources need, if it is over one; else zero."""
    sharp = robust_rms(differences(voxels, 4)) / (noise.sharpness or np.nan)
    level = np.where(voxels.weight > 0, voxels.flux, np.inf).min(axis=1) / sharp
    level = np.where(np.isfinite(level), level, 0)
    rows = np.argsort(-level)[: min(np.count_nonzero(level > _BRIGHT_CONTINUUM), 8)]
    if not rows.size or len(voxels.flux) < 2 * LEAST_INDEPENDENT:
        return 0
    flux, weight = voxels.flux[rows] / sharp[rows, None].astype(float), voxels.weight[rows]
    left = []
    for order in range(1, _MOST_ORDER + 1):
        curve = fit_baseline(flux, weight**2, baseline_basis(noise.velocity_kms, order))
        left.append(np.sum(((flux - curve) * weight) ** 2) / np.count_nonzero(weight))
    chance = 15 * correlation_factor(noise.rho) / flux.shape[1]
    is_slight = left[0] - left[-1] < (_MOST_BANDPASS * np.mean(level[rows])) ** 2
    if left[0] - left[-1] < 2 * chance or left[-1] > 1.5 or not is_slight:
        return 0
    return 1 + int(np.argmax(np.array(left) - left[-1] < chance))


def _broad_wings(voxels: Voxels, levels: Levels, noise: SpectralNoise, n_sharing: float) -> float:
    """Return the level of the faint wings of lines, which are higher near them than far off."""
    rows = levels.has_line & (levels.free.sum(axis=1) >= 16)
    if rows.sum() < LEAST_INDEPENDENT:
        return 0.0
    free, (flux, weight) = levels.free[rows], voxels.rows(rows)
    snr = (flux - evaluate_baseline(levels.terms[rows], noise.basis)) * weight
    snr /= levels.rms[rows, None]
    distance = np.abs(np.arange(free.shape[1]) - snr.argmax(axis=1, keepdims=True))
    is_near = distance <= median_of_finite(np.where(free, distance, np.nan))[:, None]
    step = snr[free & is_near].mean() - snr[free & ~is_near].mean()
    error = 2 * math.sqrt(correlation_factor(noise.rho) * n_sharing / free.sum())
    return _WINGS_PER_STEP * float(step) if step > 4 * error else 0.0


def _under_the_ends(
    voxels: Voxels,
    levels: Levels,
    noise: SpectralNoise,
    centre: Floats,
    hidden: float,
    n_sharing: float,
) -> float:
    """Return how far the prior's level must fall to meet the lower end of the usual spectrum.

    Emission all over the field raises the apparent level, and hides a level under zero.
    """
    n_independent, rms = len(levels.rms) / n_sharing, float(np.median(levels.rms))
    if n_independent < LEAST_INDEPENDENT or (hidden <= OWN_WIDTH and centre[0] <= 0):
        return 0.0
    usual = median_of_finite(np.where(voxels.weight > 0, voxels.flux, np.nan).T)
    usual = (usual - evaluate_baseline(centre, noise.basis))[np.isfinite(usual)]
    n_end = max(len(usual) // 7, 3)  # enough for a median to pass over bad channels at the edge
    depth = -float(min(np.median(usual[:n_end]), np.median(usual[-n_end:])))
    error = 1.6 * rms * math.sqrt(correlation_factor(noise.rho) / n_independent / n_end)
    bump = strongest_dip(
        -usual[None] / (error * math.sqrt(n_end / correlation_factor(noise.rho)) / 1.25),
        np.array([5.0]),
        noise.rho,
    )[0]
    if bump.any() and hidden <= OWN_WIDTH:  # Beside a faint line, many channels show the level.
        rest = ~ndimage.binary_dilation(bump, iterations=max(int(bump.sum()) // 3, 1))
        if rest.sum() > n_end:
            level = centre[0] + usual[rest].mean()
            return float(centre[0]) if level < 3 * error * math.sqrt(n_end / rest.sum()) else 0.0
    if depth < 3 * error:
        return 0.0
    if hidden > OWN_WIDTH:
        return depth
    return float(centre[0]) if centre[0] < depth + 3 * error else 0.0


def _shared_curve(
    voxels: Voxels, levels: Levels, noise: SpectralNoise, n_sharing: float
) -> BaselinePrior | None:
    """Return the terms for a slow curve that the spectra share and that no emission gives."""
    is_empty = (levels.rms > 0) & ~levels.has_line
    if (n_independent := is_empty.sum() / n_sharing) < 2 * LEAST_INDEPENDENT:
        return None
    flux, weight = voxels.rows(is_empty)
    usual = median_of_finite(np.where(weight > 0, flux, np.nan).T) / np.median(levels.rms[is_empty])
    known = np.isfinite(usual)
    if known.sum() < 6 * _MOST_ORDER:
        return None
    usual, velocity_kms = usual[known].astype(float), noise.velocity_kms[known]
    precision = noise.channel[None, known] ** -2
    curves = [
        fit_baseline(usual[None], precision, baseline_basis(velocity_kms, order))[0]
        for order in range(1, _MOST_ORDER + 1)
    ]
    left = np.array([np.mean(precision * (usual - curve) ** 2) for curve in curves])
    # A polynomial rings under a line, so the extremes are those of a running mean.
    smooth = ndimage.uniform_filter1d(usual, len(usual) // 6, mode="nearest")
    gain, low, high = left[0] - left[-1], smooth.min(), smooth.max()
    low += 2 * math.sqrt(correlation_factor(noise.rho) / n_independent / (len(usual) // 6))
    chance = 40 * correlation_factor(noise.rho) / n_independent / known.sum()
    is_smooth = left[-1] < 2 / n_independent + gain / 4
    # Emission only adds, and absorption only takes. A bandpass does both, or bends a continuum.
    is_bandpass = min(-low, high) > (high - low) / 4 or low > 3 * (high - low)
    if gain < max(_LEAST_CURVE**2, chance) or not (is_smooth and is_bandpass):
        return None
    order = 1 + int(np.argmax(left - left[-1] < chance / 4))
    periods_kms = np.ptp(velocity_kms) / np.linspace(*_SLOW_CYCLES, 100)
    waves = [
        fit_baseline(usual[None], precision, baseline_basis(velocity_kms, 1, period_kms))[0]
        for period_kms in periods_kms
    ]
    left_by_wave = np.mean(precision * (usual - np.array(waves)) ** 2, axis=1)
    if order > 2 and left_by_wave.min() < left[-1] + chance / 4:
        return BaselinePrior.about_zero("auto", 1, float(periods_kms[left_by_wave.argmin()]))
    return BaselinePrior.about_zero("auto", order)


def _hidden_emission(levels: Levels, variance: Floats, n_sharing: float) -> float:
    """Return the rms level of the emission that passes for baseline, in units of the noise."""
    level = levels.terms[:, 0] / levels.rms
    raised = level > 2 * np.sqrt(variance)
    curvature = np.minimum(levels.curvature, np.minimum(level**2, 1.0))[raised]
    error = math.sqrt(np.sum(levels.curvature_err[raised] ** 2) * n_sharing)
    if curvature.sum() <= 6 * error:
        return 0.0
    # A few bright continuum sources must not set the scale.
    squares = np.minimum(level[raised], 3 * np.median(level[raised])) ** 2
    share = min(curvature.sum() / squares.sum() / _CLOUD_CURVATURE**2, 1.0)
    return _CLOUD_MARGIN * math.sqrt(share * squares.sum() / len(level))


def _centre(levels: Levels, variance: Floats, hidden: float, n_sharing: float) -> Floats:
    """Return the median of each term, or zero where noise or hidden emission could give it."""
    centre = np.median(levels.terms, axis=0)
    n_independent = len(variance) / n_sharing
    chance = np.pi / 2 * np.median(variance, axis=0) / n_independent + hidden**2 * (centre[0] > 0)
    is_real = np.abs(centre) > 3 * np.median(levels.rms) * np.sqrt(chance)
    return np.where(is_real & (n_independent >= LEAST_INDEPENDENT), centre, 0.0)


def _width(offset: Floats, variance: Floats, rows: Bools, n_sharing: float) -> Floats:
    """Return the scatter of each term beyond its errors; zero unless it is significant."""
    n_independent = rows.sum() / n_sharing
    if n_independent < 3:
        return np.zeros(offset.shape[1])
    squares, variance = offset[rows] ** 2 / _MEDIAN_CHI2, variance[rows]
    chance = 1 + 2.5 * _MEDIAN_CHI2_ERROR / math.sqrt(n_independent) + 10 / n_independent
    is_real = np.median(squares / variance, axis=0) > chance
    # This is the added variance that brings the median chi-square to its expected value.
    return np.asarray(np.sqrt(np.maximum(np.median(squares - variance, axis=0), 0) * is_real))


def _find_ripple(voxels: Voxels, levels: Levels, noise: SpectralNoise, n_sharing: float) -> float:
    """Return the period in km/s of a sinusoid in the line-free channels, or zero for none."""
    usable = (levels.rms > 0) & levels.free.any(axis=1)
    n_independent, n_channels = usable.sum() / n_sharing, len(noise.channel)
    if n_independent < LEAST_INDEPENDENT:
        return 0.0
    # The rms of a strong ripple's spectra is mostly ripple, so a few such cannot outweigh the rest.
    flux = voxels.flux[usable] / levels.rms[usable, None]
    precision, basis = (levels.free * voxels.weight**2)[usable], noise.basis
    residual = (flux - fit_baseline(flux, precision, basis)) * precision
    size = _OVERSAMPLING * n_channels
    power: Any = sum(
        np.sum(np.abs(np.fft.rfft(part, size)) ** 2, axis=0)
        for part in np.array_split(residual, 1 + residual.size // 2**17)
    ) / float(precision.sum())
    reach, first = round(_PEAK_WIDTH * _OVERSAMPLING), round(_LEAST_CYCLES * _OVERSAMPLING)
    at = np.arange(first, len(power) - reach)
    if not at.size:
        return 0.0
    # Lines have power over a wide range of periods, and a ripple at one.
    beside = np.maximum(power[at - reach], power[at + reach])
    beside = np.maximum(beside, 1.0)
    is_peak = (power[at] >= power[at - 1]) & (power[at] >= power[at + 1])
    peak = int(at[np.argmax(is_peak * power[at] / beside)])
    chance = 1 + 7 / math.sqrt(n_independent) + 10 / n_independent
    if not is_peak.any() or power[peak] < max(chance, 1.5) * beside[peak - first]:
        return 0.0

    band_kms = n_channels * float(np.median(np.abs(np.diff(noise.velocity_kms))))

    def fit(cycles: float) -> tuple[Floats, float]:
        prior = BaselinePrior.about_zero("auto", noise.baseline.order, band_kms / cycles)
        terms = solve_baseline(flux, precision, prior.basis(noise.velocity_kms))[0]
        left = flux - fit_baseline(flux, precision, prior.basis(noise.velocity_kms))
        return terms, float(np.sum(precision * left**2))

    near = peak / _OVERSAMPLING + np.array([-0.4, 0.4])
    cycles = scipy.optimize.minimize_scalar(
        lambda x: fit(x)[1], bounds=near, options={"xatol": 2e-3}
    ).x
    # Evenly spaced lines are periodic too, but they only add: their mean is over half their
    # amplitude. A ripple lies about zero, or on a continuum that is much higher than itself;
    # and the slower it is, the more a cloud looks like it.
    terms = fit(cycles)[0]
    excess = max(power[peak] - correlation_factor(noise.rho), power[peak] - beside[peak - first])
    amplitude = math.sqrt(4 * excess / precision.sum(axis=1).mean())
    level = np.average(terms[:, 0], weights=terms[:, -2] ** 2 + terms[:, -1] ** 2) / amplitude
    return 0.0 if 0.4 < level < max(3, 25 / cycles**2) else band_kms / round(float(cycles), 3)
