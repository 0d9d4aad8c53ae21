"""Moments of the data inside a mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.noise.baseline import baseline_basis, fit_baseline
from linenest.cube.noise.level import MIN_FREE_CHANNELS, sum_variance

MOMENT_DTYPE = np.dtype([(name, "f4") for name in ("moment0", "moment0_err", "moment1", "moment2")])


def blank_moments(shape: int | tuple[int, ...]) -> NDArray[np.void]:
    """Return the moments of pixels that have no channel in the mask."""
    return np.full(shape, np.nan, np.float32).astype(MOMENT_DTYPE)


def measure_moments(
    flux: Reals, inside: Bools, records: NDArray[Any], velocity_kms: Reals, rho: Reals
) -> NDArray[np.void]:
    """Return the moments of each row of `flux` over its channels `inside`, unclipped.

    `records` are the fits to the same rows. Moments 1 and 2 are NaN where noise leaves them
    meaningless: a sum that is not positive, a centre outside the band, a negative variance.
    """
    moments = blank_moments(len(flux))
    valid = np.isfinite(flux)
    rows = np.flatnonzero((inside & valid).any(axis=1))
    valid, records = valid[rows], records[rows]
    inside = inside[rows] & valid
    flux = np.where(valid, flux[rows], 0.0).astype(float)
    baseline = _baseline(flux, valid & ~inside, records, velocity_kms)
    width_kms = np.abs(np.gradient(velocity_kms))
    area = np.where(inside, flux - baseline, 0.0) * width_kms
    total = area.sum(axis=1)
    positive = np.where(total > 0, total, np.nan)
    centre_kms = (area * velocity_kms).sum(axis=1) / positive
    centre_kms[(centre_kms < velocity_kms.min()) | (centre_kms > velocity_kms.max())] = np.nan
    variance = (area * (velocity_kms - centre_kms[:, None]) ** 2).sum(axis=1) / positive

    # The baseline's own error is shared by all channels in the sum.
    n_inside = inside.sum(axis=1)
    n_outside = np.maximum(valid.sum(axis=1) - n_inside, MIN_FREE_CHANNELS)
    noise = sum_variance(rho, n_inside) + sum_variance(rho, n_outside) * (n_inside / n_outside) ** 2
    moments["moment0"][rows] = total
    moments["moment0_err"][rows] = records["rms"] * np.median(width_kms) * np.sqrt(noise)
    moments["moment1"][rows] = centre_kms
    moments["moment2"][rows] = np.sqrt(np.where(variance >= 0, variance, np.nan))
    return moments


def _baseline(flux: Reals, outside: Bools, records: NDArray[Any], velocity_kms: Reals) -> Reals:
    """Return the fitted baseline, or where the fit found no line that of the channels outside.

    A baseline fitted alone takes up part of any emission too faint for a component.
    """
    basis = baseline_basis(velocity_kms, records["baseline"].shape[1] - 1)
    baseline: Reals = np.einsum("ni,ic->nc", records["baseline"].astype(float), basis)
    refit = (records["n_gauss"] == 0) & (outside.sum(axis=1) >= MIN_FREE_CHANNELS * len(basis))
    baseline[refit] = fit_baseline(flux[refit], outside[refit], basis)
    return baseline
