"""The BIC of a fit, and the cut on each component's matched-filter S/N."""

import math

from linenest_kernels.fastmath import f32
from linenest_kernels.gaussians.model import (
    BLOCK_SIZE,
    LN_SCALE,
    PEAK,
    Spectrum,
    padded,
    subtract_model,
)
from linenest_kernels.jit import Doubles, Singles, implements, kernel
from linenest_kernels.model import Scratch, criterion, n_parameters
from linenest_kernels.student_t import SCALE_PER_RMS


@kernel
def bic(model: Spectrum, m: int, ln_likelihood: float) -> float:
    n_independent = max(model.n_channels / model.cuts.temper, 2.0)
    return n_parameters(model, m) * math.log(n_independent) - 2.0 * ln_likelihood


@kernel
def noise_rms(model: Spectrum, m: int, theta: Doubles) -> float:
    """Return the Gaussian-equivalent noise, allowing for the part that the fit absorbed."""
    n_absorbed = (n_parameters(model, m) - 1) * model.cuts.temper
    kept = max(1.0 - n_absorbed / model.n_channels, 0.25)
    return math.exp(theta[LN_SCALE]) / SCALE_PER_RMS / math.sqrt(kept)


@kernel
def correlated_product(first: Singles, second: Singles, rho: Doubles) -> float:
    """Return first . R . second, where R is the correlation matrix of the noise.

    Unless `rho` is empty, the two must be the same vector.
    """
    total = 0.0
    for lag in range(rho.size + 1):
        ahead, part = second[lag:], f32(0.0)
        for i in range(ahead.size):
            part += first[i] * ahead[i]
        total += part * (2.0 * rho[lag - 1] if lag else 1.0)
    return total


@implements(criterion, Spectrum)
def _criterion(
    model: Spectrum, m: int, theta: Doubles, ln_likelihood: float, scratch: Scratch
) -> float:
    shapes, support, rho = scratch.rows[1:], scratch.support, model.cuts.rho
    subtract_model(model, m, theta, scratch.rows[0, : padded(model.n_channels)], shapes, support)
    least_peak = model.cuts.min_snr * noise_rms(model, m, theta)
    for component in range(m):
        first, last = support[component, 0], min(support[component, 1], model.n_channels)
        shape = shapes[BLOCK_SIZE * component, first:last]
        signal = theta[n_parameters(model, component) + PEAK] * correlated_product(
            shape, shape, rho[:0]
        )
        if signal < least_peak * math.sqrt(max(correlated_product(shape, shape, rho), 0.0)):
            return math.inf
    return bic(model, m, ln_likelihood)
