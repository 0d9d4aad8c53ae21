"""Baselines: Legendre polynomials and a ripple, and the prior on their terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats, Reals

BaselineKind = Literal["auto", "zero", "free"]


@dataclass(frozen=True, eq=False)
class BaselinePrior:
    """What a cube says of its baselines. The terms are the polynomial's, then the ripple's two.

    Most spectra share a Gaussian prior. With the kind `auto`, one whose line-free channels
    contradict it, such as a continuum source, gets a wide prior about a baseline of its own.
    """

    kind: BaselineKind
    order: int
    ripple_kms: float  # the period; zero for no ripple
    centre: Floats  # in the cube's unit
    width: Floats  # in units of a spectrum's noise; zero fixes a term and infinity frees it
    hidden: float = 0.0  # the usual level of emission in channels that seem free of it, likewise
    wings: float = 0.0  # the same, of the broad wings in spectra with lines
    windows_kms: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    """Ranges that each have a polynomial of their own, one after another among the terms."""

    @classmethod
    def about_zero(cls, kind: BaselineKind, order: int, ripple_kms: float = 0.0) -> BaselinePrior:
        """Return a prior centred on zero: flat for the kind `free`, and otherwise fixed."""
        zeros = np.zeros(order + 1 + 2 * bool(ripple_kms))
        return cls(kind, order, ripple_kms, zeros, zeros + (np.inf if kind == "free" else 0.0))

    def in_windows(self, windows_kms: Sequence[tuple[float, float]]) -> BaselinePrior:
        """Return this prior, which has no ripple, for each of several windows."""
        if len(windows_kms) < 2:
            return self
        centre, width = np.tile([self.centre, self.width], len(windows_kms))
        return replace(self, centre=centre, width=width, windows_kms=np.array(windows_kms))

    @property
    def n_powers(self) -> int:
        """How many of the terms are polynomials."""
        return (self.order + 1) * max(len(self.windows_kms), 1)

    def basis(self, velocity_kms: Reals) -> Reals:
        if not len(self.windows_kms):
            return baseline_basis(velocity_kms, self.order, self.ripple_kms)
        low, high = self.windows_kms.T
        window = np.searchsorted((high[:-1] + low[1:]) / 2, velocity_kms)
        place = np.clip(2 * (velocity_kms - low[window]) / (high - low)[window] - 1, -1, 1)
        terms = np.polynomial.legendre.legvander(place, self.order).T
        return np.vstack([terms * (window == each) for each in range(len(low))])


def baseline_basis(velocity_kms: Reals, order: int, ripple_kms: float = 0.0) -> Reals:
    """Return the baseline's terms, shape (terms, n_channels).

    They are Legendre polynomials on the band mapped to -1 and 1 and, if there is a ripple, a
    cosine and a sine whose phase is counted from the middle of the band.
    """
    low, high = velocity_kms.min(), velocity_kms.max()
    terms = np.polynomial.legendre.legvander(2 * (velocity_kms - low) / (high - low) - 1, order).T
    if not ripple_kms:
        return terms
    phase = 2 * np.pi * (velocity_kms - (low + high) / 2) / ripple_kms
    return np.vstack([terms, np.cos(phase), np.sin(phase)])


def evaluate_baseline(terms: Reals, basis: Reals) -> Reals:
    """Return the baselines, shape (..., n_channels), of terms that run along their last axis."""
    # einsum, since BLAS would round a row differently with other neighbours or threads.
    return np.asarray(np.einsum("...i,ic->...c", terms, basis.astype(terms.dtype)))


def solve_baseline(
    flux: Reals, weight: NDArray[np.floating | np.bool_], basis: Reals, precision: Reals | float = 0
) -> tuple[Floats, Floats]:
    """Return the least-squares terms of each row of `flux`, and the inverse of its normal matrix.

    `weight` is the inverse variance, and `precision` that of a prior about zero on each term. A
    row with no weight gets terms of zero.
    """
    weight, basis = weight.astype(flux.dtype, copy=False), basis.astype(flux.dtype)
    normal = np.einsum("nc,ijc->nij", weight, basis[:, None] * basis).astype(float)
    projection = np.einsum("nc,ic->ni", weight * flux, basis).astype(float)
    ridge = 1e-7 * normal[:, :1, 0] + 1e-12 + precision
    inverse = invert(normal + ridge[..., None] * np.eye(len(basis)))
    return np.einsum("nij,nj->ni", inverse, projection), inverse


def fit_baseline(flux: Reals, weight: NDArray[np.floating | np.bool_], basis: Reals) -> Reals:
    """Return the least-squares baseline of each row of `flux`, which must be finite."""
    return evaluate_baseline(solve_baseline(flux, weight, basis)[0].astype(flux.dtype), basis)


def squared_distance(offset: Floats, covariance: Floats) -> Floats:
    """Return the chi-square of each row of `offset` under its own covariance."""
    return np.asarray(np.einsum("ni,nij,nj->n", offset, invert(covariance), offset))


def invert(matrices: Floats) -> Floats:
    """Invert a stack of symmetric matrices. The usual 2 by 2 is much quicker written out."""
    if matrices.shape[-1] != 2:
        return np.asarray(np.linalg.inv(matrices), float)
    a, b, d = matrices[:, 0, 0], matrices[:, 0, 1], matrices[:, 1, 1]
    return np.asarray((np.array([[d, -b], [-b, a]]) / (a * d - b * b)).transpose(2, 0, 1))
