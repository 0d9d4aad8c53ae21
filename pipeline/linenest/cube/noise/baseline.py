"""Polynomial baselines, in the Legendre basis that the result file uses."""

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Reals


def baseline_basis(velocity_kms: Reals, order: int) -> Reals:
    """Return Legendre polynomials, shape (order + 1, n_channels), on the band mapped to -1, 1."""
    low, high = velocity_kms.min(), velocity_kms.max()
    return np.polynomial.legendre.legvander(2 * (velocity_kms - low) / (high - low) - 1, order).T


def fit_baseline(flux: Reals, weight: NDArray[np.floating | np.bool_], basis: Reals) -> Reals:
    """Return the weighted least-squares baseline of each row of `flux`, which must be finite.

    A row with no weight gets a baseline of zero.
    """
    weight = weight.astype(flux.dtype, copy=False)
    basis = basis.astype(flux.dtype)
    # einsum, since BLAS would round a row differently with other neighbours or threads.
    normal = np.einsum("nc,ijc->nij", weight, basis[:, None] * basis).astype(float)
    projection = np.einsum("nc,ic->ni", weight * flux, basis).astype(float)
    ridge = 1e-12 * normal[:, :1, :1] + np.finfo(float).tiny
    coefficients = np.linalg.solve(normal + ridge * np.eye(len(basis)), projection[..., None])
    baseline: Reals = np.einsum("ni,ic->nc", coefficients[..., 0].astype(flux.dtype), basis)
    return baseline
