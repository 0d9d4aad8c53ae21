"""Telling a very wide absorber, whose two lines run together, from any other trough.

Lines that overlap add in optical depth. So the trough's apparent optical depth is fitted as a sum
of doublets, and as a sum of single dips that may be far broader than any cloud. BIC compares them.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.finder.detect.species import COMPONENT, INFALL_KMS, Doublet, doublet

_BIN_KMS = 50.0
_SHAPE_ERROR = 0.2  # of an apparent optical depth, which unresolved clouds distort
_LEAST_ERROR, _LEAST_FLUX = 0.03, 0.03
_CLOUD_KMS, _SMOOTH_KMS = 60.0, (500.0, 1000.0)  # sigmas


class Account(NamedTuple):
    doublet: Doublet
    components: NDArray[np.void]
    ln_odds: float
    snr: float


def as_doublets(pixels: NDArray[np.void], quasar_kms: float) -> list[Account]:
    """Return the accounts of a trough's pixels as one ion that beat a smooth or an uneven dip."""
    if not len(pixels):
        return []
    sigma_kms = max(float(np.median(pixels["sigma_kms"])), _CLOUD_KMS)
    cell = np.unique(pixels["position_kms"] // _BIN_KMS, return_inverse=True)[1]
    weight = np.bincount(cell, pixels["weight"])
    at_kms, depth = (
        np.bincount(cell, pixels["weight"] * pixels[name]) / weight
        for name in ("position_kms", "depth")
    )
    noise = np.hypot(weight**-0.5, _LEAST_ERROR)
    flux = np.maximum(1.0 - depth, np.maximum(noise, _LEAST_FLUX))
    tau = -np.log(flux)
    # Where the flux is near zero, the optical depth may be far greater than it seems.
    error = np.hypot(noise / flux, tau * np.maximum(_SHAPE_ERROR, noise / flux))

    def dips(centres_kms: Floats, sigma_kms: float) -> Floats:
        return np.asarray(np.exp(-0.5 * ((at_kms[:, None] - centres_kms) / sigma_kms) ** 2))

    def fit(shapes: Floats) -> tuple[Floats, float]:
        peaks, norm = scipy.optimize.nnls(shapes / error[:, None], tau / error, maxiter=10_000)
        return peaks, norm**2

    def grid_kms(step_kms: float, short_kms: float = 0.0) -> Floats:
        return np.arange(at_kms[0], at_kms[-1] - short_kms, step_kms)

    ln_n = math.log(len(tau))
    smooth = fit(np.hstack([dips(grid_kms(0.5 * kms), kms) for kms in _SMOOTH_KMS]))[1]
    uneven = fit(dips(grid_kms(1.5 * sigma_kms), sigma_kms))[1]
    accounts = []
    for pair in map(doublet, ("MgII", "CIV")):
        centres_kms = grid_kms(1.5 * sigma_kms, pair.spacing_kms)
        if len(centres_kms) and 0.0 < at_kms[0] - pair.rest_kms < quasar_kms - INFALL_KMS:
            strong, weak = (dips(centres_kms + kms, sigma_kms) for kms in (0.0, pair.spacing_kms))
            ratios = pair.ratio + (1.0 - pair.ratio) * np.array([0.0, 0.4, 0.8])
            (peaks, chi2), ratio = min(
                ((fit(strong + ratio * weak), ratio) for ratio in ratios), key=lambda it: it[0][1]
            )
            n_saved = pair.spacing_kms / (1.5 * sigma_kms)  # terms, by the doublet's ties
            ln_odds = 0.5 * (min(uneven + ln_n * n_saved, smooth - 0.5 * len(peaks)) - chi2)
            is_real = peaks > 2.0 * np.median(noise)
            if ln_odds > 0.0 and is_real.any():
                rows = zip(centres_kms[is_real], -np.expm1(-peaks[is_real]), strict=True)
                components = np.array([(kms, sigma_kms, d, ratio) for kms, d in rows], COMPONENT)
                accounts.append(Account(pair, components, ln_odds, math.sqrt(weight @ depth**2)))
    return accounts
