"""Moments of the data inside a mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.baseline import evaluate_baseline, solve_baseline
from linenest.cube.noise.level import MIN_FREE_CHANNELS, correlation_factor, weighted_sum_variance
from linenest.cube.noise.look import Look
from linenest.cube.noise.model import LITTLE_WEIGHT, SpectralNoise

MOMENT_DTYPE = np.dtype([(name, "f4") for name in ("moment0", "moment0_err", "moment1", "moment2")])


def blank_moments(shape: int | tuple[int, ...]) -> NDArray[np.void]:
    """Return the moments of pixels that have no channel in the mask."""
    return np.full(shape, np.nan, np.float32).astype(MOMENT_DTYPE)


def measure_moments(
    look: Look,
    inside: Bools,
    records: NDArray[Any],
    fitted: tuple[Reals, Reals],
    noise: SpectralNoise,
    as_one: Reals | None = None,
) -> NDArray[np.void]:
    """Return the moments of each spectrum over its channels `inside`, unclipped.

    `records` are the fits to the same spectra, and `fitted` their baselines and their lines in each
    channel. Those lines stand in for blank channels, and for noisy ones that the mask misses.
    Moments 1 and 2 are NaN where noise leaves them meaningless: a sum that is not positive, a
    centre outside the band, a negative variance. For those two, a multiplet's fitted lines are
    replaced by `as_one`, the same components as single lines, and only its channels count.
    """
    (baseline, lines), velocity_kms = fitted, noise.velocity_kms
    has_fit = (records["n_gauss"] > 0)[:, None]
    is_weak = look.weight < 1 / LITTLE_WEIGHT
    filled = is_weak & has_fit & ((look.weight == 0) | ~inside)
    inside = inside & (look.weight > 0)
    terms, covariance = _baseline_outside(look, ~inside & ~filled & ~look.absorbed, noise)
    # A baseline fitted alone takes up part of any emission too faint for a component.
    baseline = np.where(has_fit, baseline, evaluate_baseline(terms, noise.basis))
    width_kms = np.abs(np.gradient(velocity_kms))
    from_model = np.where(filled, lines, 0.0) * width_kms
    area = np.where(inside, look.flux - baseline, 0.0) * width_kms + from_model
    total = area.sum(axis=1)
    if as_one is not None:
        is_near = as_one > 1e-3 * as_one.max(axis=1, keepdims=True, initial=0)
        area = (np.where(inside, look.flux - baseline - lines, 0.0) + as_one) * width_kms * is_near
    positive = np.where(area.sum(axis=1) > 0, area.sum(axis=1), np.nan)
    centre_kms = (area * velocity_kms).sum(axis=1) / positive
    centre_kms[(centre_kms < velocity_kms.min()) | (centre_kms > velocity_kms.max())] = np.nan
    variance = (area * (velocity_kms - centre_kms[:, None]) ** 2).sum(axis=1) / positive

    each = np.divide(width_kms, look.weight, out=np.zeros(inside.shape), where=inside)
    # The baseline's own error is shared by all channels in the sum.
    lever = np.einsum("nc,ic->ni", inside * width_kms, noise.basis)
    squares = weighted_sum_variance(noise.rho, each)
    squares += np.einsum("ni,nij,nj->n", lever, covariance, lever)
    share = from_model.sum(axis=1) / np.maximum((lines * width_kms).sum(axis=1), 1e-300)
    of_model = np.nan_to_num(share * records["total_intensity_err"].astype(float) ** 2)
    rms = np.where(np.isfinite(records["noise"]), records["noise"], look.rms).astype(float)

    moments = blank_moments(len(inside))
    moments["moment0"], moments["moment0_err"] = total, np.sqrt(rms**2 * squares + of_model)
    moments["moment1"] = centre_kms
    moments["moment2"] = np.sqrt(np.where(variance >= 0, variance, np.nan))
    moments[~inside.any(axis=1) & (share < 0.5)] = blank_moments(())
    return moments


def _baseline_outside(look: Look, outside: Bools, noise: SpectralNoise) -> tuple[Floats, Floats]:
    """Return the baseline's terms that the prior and the channels `outside` give, and their
    covariance in units of the noise."""
    k, basis = correlation_factor(noise.rho), noise.basis
    weight = outside * look.weight.astype(float) ** 2
    width = np.maximum(look.width / np.where(look.rms > 0, look.rms, 1)[:, None], 1e-6)
    # With few channels and no prior, the first look is the best that there is.
    is_short = (weight.sum(axis=1) < MIN_FREE_CHANNELS * len(basis))[:, None]
    # Lines may fill one window however many channels the others have, or leave a curve one end.
    is_short = (is_short | (noise.baseline.n_powers > 2)) & np.isinf(width)
    centre = np.where(np.isinf(width), look.terms, look.centre)
    precision = np.where(is_short, MIN_FREE_CHANNELS, k / width**2)
    residual = look.flux - evaluate_baseline(centre, basis)
    offset, inverse = solve_baseline(residual, weight, basis, precision)
    return centre + offset, k * inverse
