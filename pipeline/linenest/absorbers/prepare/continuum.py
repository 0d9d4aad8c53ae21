"""The continuum near a line, robust to the absorption around it.

A flexible curve through the wide surroundings tells absorbed pixels from clear ones. A polynomial
through the nearer clear pixels is then the continuum, and its uncertainty goes into the fit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage

from linenest.absorbers.prepare.noise import Noise, gaussian, median
from linenest.arrays import Bools, Floats
from linenest.constants import RMS_PER_MAD
from linenest_kernels.models.voigt.model import MAX_MODES

_FINEST_KMS, _FINEST_PIXELS = 700.0, 14  # half the shortest wave in the flexible curve
_DIP_SIGMAS, _SKIRT_SIGMAS = 3.0, 0.5  # a dip reaches the first, and ends at the second
_LINE_SIGMAS = 5.0
_PRIOR = np.array([0.3, *(0.15 * 0.6 ** np.arange(8))])  # on Legendre terms, over the level
# On an emission line, whose flank a stiffer curve would bridge and so make into an absorber.
_PEAK_PRIOR, _PEAK_HEIGHT = 0.5 * 0.75 ** np.arange(18), 0.3
_ORDER_PRICE = 1.0  # in ln Z
_IDLE_MODE = 0.15  # in S/N: a smaller uncertainty changes nothing


@dataclass(frozen=True)
class Trace:
    curve: Floats
    is_clear: Bools
    line_starts: NDArray[np.intp]  # of the dips that noise cannot make
    n_terms: int


@dataclass(frozen=True)
class Continuum:
    """By fitted pixel. Over `unit`, the continuum is `level` plus unit Gaussians times `modes`."""

    unit: Floats  # the best curve through all clear pixels
    level: Floats
    modes: Floats

    @classmethod
    def fixed(cls, n_pixels: int) -> Continuum:
        return cls(np.ones(n_pixels), np.ones(n_pixels), np.empty((0, n_pixels)))


def looks_normalised(level: float) -> bool:
    return math.isclose(level, 1.0, abs_tol=0.2)


def find_dips(significance: Floats, sigmas: float = _DIP_SIGMAS) -> Bools:
    """Return the pixels in dips of a given depth, out to their skirts."""
    run = np.cumsum(significance > -_SKIRT_SIGMAS)
    is_deep = np.zeros(run[-1] + 1, bool)
    is_deep[run[significance < -sigmas]] = True
    return np.asarray(is_deep[run])


def line_significance(residual: Floats, error: Floats, sigma_pixels: float) -> Floats:
    """Return the matched-filter S/N of a Gaussian line at each pixel."""
    line, weight = gaussian(sigma_pixels), error**-2.0
    pull = ndimage.correlate1d(weight * residual, line, mode="constant")
    return np.asarray(pull / np.sqrt(ndimage.correlate1d(weight, line * line, mode="constant")))


def trace(
    velocity_kms: Floats,
    flux: Floats,
    error: Floats,
    scatter: float,
    sigma_pixels: float,
    widest_pixels: int,
) -> Trace:
    """Follow the continuum over dips up to `widest_pixels` wide, clipping them as they show."""
    line, weight = gaussian(sigma_pixels), error**-2.0
    total = ndimage.correlate1d(weight, line, mode="constant")
    spread = np.sqrt(ndimage.correlate1d(weight, line * line, mode="constant")) / total

    def smooth(values: Floats) -> Floats:
        return np.asarray(ndimage.correlate1d(weight * values, line, mode="constant") / total)

    # Closing fills the dips and keeps slopes, steps and emission lines.
    smoothed, scale = smooth(flux), max(1.5 * scatter, 1.2)
    lid = ndimage.maximum_filter1d(smoothed - 1.5 * scale * spread, widest_pixels, mode="mirror")
    envelope = ndimage.minimum_filter1d(lid, widest_pixels, mode="mirror")
    in_dip = find_dips((smoothed - envelope) / (scale * spread))
    in_dip &= not in_dip.all()
    # Pixels that touch the envelope stay clear, or a curve that strayed high would never come
    # down. In a short spectrum, though, the envelope may itself be absorbed.
    is_anchor = (smoothed > envelope) & (len(flux) > 3 * widest_pixels)
    basis = _waves(velocity_kms) * max(median(np.abs(smoothed)), median(lid))
    for _ in range(3):
        weighted = basis * (weight * ~in_dip / scale**2)
        normal = weighted @ basis.T + np.eye(len(basis))
        curve = np.linalg.solve(normal, weighted @ flux) @ basis
        significance = (smoothed - smooth(curve)) / spread
        scale = max(scatter, RMS_PER_MAD * median(np.abs(significance[~in_dip])))
        scale = min(scale, 2.5 * max(scatter, 0.7))  # beyond that it is absorption
        now = find_dips(significance / scale) & ~is_anchor
        if now.all() or (now == in_dip).all():
            break
        in_dip = now
    in_line = find_dips(significance / scale, _LINE_SIGMAS)
    return Trace(curve, ~in_dip, np.flatnonzero(in_line[1:] > in_line[:-1]), len(basis))


def _waves(velocity_kms: Floats) -> Floats:
    """Return a level, a slope and cosines, each as large as the prior expects it to be."""
    span_kms = velocity_kms[-1] - velocity_kms[0]
    place = (velocity_kms - velocity_kms[0]) / span_kms
    n_waves = int(min(span_kms / _FINEST_KMS, len(place) / _FINEST_PIXELS, 60))
    orders = np.arange(1, n_waves + 1)[:, None]
    sizes = np.minimum(0.01 * (span_kms / orders / _FINEST_KMS) ** 1.2, 0.3)
    return np.vstack(
        [np.full(len(place), 3.0), place - 0.5, sizes * np.cos(np.pi * orders * place)]
    )


def fit_locally(
    velocity_kms: Floats,
    flux: Floats,
    error: Floats,
    noise: Noise,
    level: float,
    pixels: tuple[Bools, Bools, Bools],
    order: int | None = None,
) -> Continuum:
    """Return a polynomial continuum, of the given order or of that which the evidence asks.

    `pixels` are the clear ones, those of them that lie beside the fit, and the fitted ones.
    Only those beside go into the prior, since the fit itself sees the rest.
    """
    is_clear, is_beside, is_fitted = pixels
    place = np.interp(velocity_kms, velocity_kms[[0, -1]], [-1.0, 1.0])

    def solve(basis: Floats, chosen: Bools) -> tuple[Floats, Floats]:
        rows = (np.vstack([basis, flux / level - 1.0]) * (level / error))[:, chosen]
        white = noise.whiten(rows) if chosen.any() else rows
        sums = white[:-1] @ white.T
        factor = np.linalg.cholesky(sums[:, :-1] + np.eye(len(basis)))
        inverse = linalg.lapack.dtrtri(factor, lower=1)[0]
        return inverse, inverse @ sums[:, -1]

    def weigh(prior: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return ln Z by number of terms, the terms, and their solution."""
        basis = np.polynomial.legendre.legvander(place, len(prior) - 1).T * prior[:, None]
        inverse, pulls = solve(basis, is_clear)
        ln_z = np.cumsum(0.5 * pulls**2 + np.log(inverse.diagonal()) - _ORDER_PRICE)
        return ln_z, basis, inverse, pulls

    ln_z, basis, inverse, pulls = weigh(_PRIOR)
    if (
        order is None
        and is_clear.any()
        and np.ptp(pulls @ inverse @ basis[:, is_clear]) > _PEAK_HEIGHT
    ):
        peaked = weigh(_PEAK_PRIOR)
        if peaked[0].max() > ln_z.max():
            ln_z, basis, inverse, pulls = peaked
    n = 1 + int(np.argmax(ln_z))
    if order is not None:
        n = order + 1
    elif n > 1 or not looks_normalised(level):  # then it is never quite flat
        n = min(max(n + 1, 3), len(basis))
    basis_fitted = basis[:n, is_fitted]
    unit = np.maximum(1.0 + pulls[:n] @ inverse[:n, :n] @ basis_fitted, 0.05)
    inverse, pulls = solve(basis, is_beside)
    modes = inverse[:n, :n] @ basis_fitted
    mean = 1.0 + pulls[:n] @ modes
    if n > 1:
        seen = noise.whiten(modes * (level / error[is_fitted]))
        sizes, turn = np.linalg.eigh(seen @ seen.T)
        modes = (turn.T @ modes)[sizes > _IDLE_MODE**2][-MAX_MODES:]
    return Continuum(level * unit, mean / unit, modes / unit)
