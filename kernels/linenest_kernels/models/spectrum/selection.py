"""The BIC of a fit, and the cut on each component's matched-filter S/N."""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Singles, implements, kernel
from linenest_kernels.backend.team import each, team_sum
from linenest_kernels.models.spectrum.model import (
    BASELINE,
    JACOBIAN,
    LN_SCALE,
    Spectrum,
    baseline_chi2,
    subtract_model,
)
from linenest_kernels.models.spectrum.shapes.protocol import PEAK
from linenest_kernels.sampler.protocol import Scratch, criterion, n_parameters

_LEAST_SEPARATE_SNR = 3.8  # noise adds a second component to a single line in about 1% of spectra
NO_OBJECTION, FAINT, ADDS_LITTLE, UNLIKELY_BASELINE = range(4)


@kernel
def _n_independent(model: Spectrum) -> float:
    return max(model.n_channels / model.noise.temper, 2.0)


@kernel
def bic(model: Spectrum, m: int, ln_likelihood: float) -> float:
    return n_parameters(model, m) * math.log(_n_independent(model)) - 2.0 * ln_likelihood


@kernel
def _extra_penalty(model: Spectrum, m: int) -> float:
    """Return what further components must gain beyond the BIC's penalty.

    Both halves of a split line have a high S/N, so each further component must also reach a
    least S/N in what the others cannot mimic. This binds only with few independent channels.
    """
    n, least, total = _n_independent(model), min(model.min_snr, _LEAST_SEPARATE_SNR), 0.0
    for count in range(2, m + 1):
        needed = n * math.log(1.0 + least * least / max(n - n_parameters(model, count), 0.5 * n))
        total += max(needed - model.block_size * math.log(n), 0.0)
    return total


@kernel
def n_free_channels(model: Spectrum, m: int) -> float:
    """Return how many channels' worth of noise a fit leaves in its residuals."""
    n_absorbed = (n_parameters(model, m) - 1) * model.noise.temper
    return max(model.n_channels - n_absorbed, 0.25 * model.n_channels)


@kernel
def noise_rms(model: Spectrum, m: int, theta: Doubles) -> float:
    """Return the Gaussian-equivalent noise, allowing for the part that the fit absorbed."""
    kept = n_free_channels(model, m) / model.n_channels
    return math.exp(theta[LN_SCALE]) / model.noise.tails.scale_per_rms / math.sqrt(kept)


@kernel
def correlated_product(first: Singles, second: Singles, rho: Doubles) -> float:
    """Return first . R . second, where R is the correlation matrix of the noise.

    Unless `rho` is empty, the two must be the same vector.
    """
    total = 0.0
    for lag in range(rho.size + 1):
        ahead, part = second[lag:], f32(0.0)
        for i in each(ahead.size):
            part += first[i] * ahead[i]
        total += float(part) * (2.0 * rho[lag - 1] if lag else 1.0)
    return team_sum(total)


@kernel
def _project_out_baseline(model: Spectrum, rms: float, profile: Singles) -> float:
    """Weigh a line, and keep the part that no likely baseline can mimic.

    Return the squares that the prior adds to those of that part. The terms are near orthogonal.
    """
    weight, of_prior = model.weight, 0.0
    for i in each(profile.size):
        profile[i] *= weight[i]
    for term in range(model.n_shared - BASELINE):
        curve, overlap, norm = model.basis[term], f32(0.0), f32(0.0)
        for i in each(profile.size):
            overlap += profile[i] * (curve[i] * weight[i])
            norm += (curve[i] * weight[i]) * (curve[i] * weight[i])
        stiffness = model.precision[term] * rms * rms * model.noise.temper
        share = f32(team_sum(overlap) / (team_sum(norm) + stiffness))
        of_prior += stiffness * share * share
        for i in each(profile.size):
            profile[i] -= share * (curve[i] * weight[i])
    return of_prior


@implements(criterion, Spectrum)
def _criterion(
    model: Spectrum, m: int, theta: Doubles, ln_likelihood: float, scratch: Scratch
) -> float:
    support, rho, rms = scratch.support, model.noise.rho, noise_rms(model, m, theta)
    subtract_model(model, m, theta, scratch)
    for component in range(m):
        at = n_parameters(model, component)
        profile = scratch.rows[JACOBIAN + at + PEAK, : model.n_channels]
        for i in each(profile.size):
            profile[i] = profile[i] if support[component, 0] <= i < support[component, 1] else 0.0
        of_prior = _project_out_baseline(model, rms, profile)
        signal = theta[at + PEAK] * (correlated_product(profile, profile, rho[:0]) + of_prior)
        variance = correlated_product(profile, profile, rho) + of_prior * model.noise.temper
        if signal < model.min_snr * rms * math.sqrt(max(variance, 0.0)):
            return math.inf
    # Without the prior's share, a baseline could stand in for a broad line at no cost.
    return bic(model, m, ln_likelihood) + baseline_chi2(model, theta) + _extra_penalty(model, m)


@kernel
def objection(model: Spectrum, chosen: int, best: Doubles, ln_l: Doubles, scratch: Scratch) -> int:
    """Return which part of the criterion ruled out the fit with the lowest BIC, if any did."""
    lowest, gain = chosen, 0.0
    for m in range(ln_l.size):
        ahead = bic(model, chosen, ln_l[chosen]) - bic(model, m, ln_l[m])
        if ahead > gain:
            lowest, gain = m, ahead
    if lowest == chosen:
        return NO_OBJECTION
    if criterion(model, lowest, best[lowest], ln_l[lowest], scratch) == math.inf:
        return FAINT
    if gain <= _extra_penalty(model, lowest) - _extra_penalty(model, chosen):
        return ADDS_LITTLE
    return UNLIKELY_BASELINE
