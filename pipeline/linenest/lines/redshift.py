"""Where a table's lines lie in a spectrum whose redshift is not known."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from linenest.arrays import Floats, Reals
from linenest.constants import C_KMS, RMS_PER_MAD

_SIGMAS_KMS = (60.0, 180.0)  # of the matched filters; a galaxy's rotation widens its summed lines
_CONTINUUM_KMS, _LEAST_CONTINUUM_CHANNELS = 8000.0, 61
_DETECTED, _CONFIRMED = 6.0, 3.0  # the S/N of the strongest line, and of a second
_CENTROID_KMS, _BESIDE_ABSORPTION = 400.0, 0.03


class Match(NamedTuple):
    score: float
    shift: float  # the observed frequency over the table's
    n_lines: int  # that were seen


def best_match(
    frequency_hz: Reals,
    flux: Reals,
    sigma: Reals,
    lines_hz: Floats,
    heights: Floats,
    most_shift: float,
) -> Match | None:
    """Return the shift at which most lines are seen, the first line among them, if any is.

    `sigma` need only be in proportion to the noise. A line scores the logarithm of its S/N, so that
    a whole pattern counts for more than one bright line of another element. The lines' usual
    `heights` only place the first line within a blend.
    """
    usable = np.isfinite(flux) & (sigma > 0) & np.isfinite(sigma)
    if usable.sum() < 8:
        return None
    order = np.argsort(frequency_hz[usable])
    frequency_hz, flux, sigma = (each[usable][order] for each in (frequency_hz, flux, sigma))
    place_kms = C_KMS * np.log(frequency_hz / lines_hz[0])
    channel_kms = float(np.median(np.diff(place_kms)))
    width = min(max(round(_CONTINUUM_KMS / channel_kms), _LEAST_CONTINUUM_CHANNELS), 2001) | 1
    excess = _less_continuum(flux, width)
    offsets_kms = C_KMS * np.log(lines_hz / lines_hz[0])
    matches = []
    for sigma_kms in _SIGMAS_KMS:
        smoothed = ndimage.gaussian_filter1d(excess / sigma, sigma_kms / channel_kms)
        # The noise is what the spectrum shows nearby: sky residuals and stellar features too.
        noise = RMS_PER_MAD * ndimage.percentile_filter(
            np.abs(smoothed), 50, 2 * width, mode="reflect"
        )
        # Beside a deep absorption line, the continuum is uncertain by a share of its depth.
        noise = np.maximum(
            noise, -_BESIDE_ABSORPTION * ndimage.minimum_filter1d(smoothed, 2 * width)
        )
        snr = smoothed / np.maximum(noise, 1e-6 * np.abs(smoothed).max() + 1e-300)
        seen = np.array([np.interp(place_kms + at, place_kms, snr, 0, 0) for at in offsets_kms])
        score = np.log1p(np.square(np.maximum(seen, 0) / _CONFIRMED)).sum(axis=0)
        is_allowed = (seen.max(axis=0) > _DETECTED) & (seen[0] > _CONFIRMED / 2)
        is_allowed &= place_kms < C_KMS * math.log(most_shift)
        if is_allowed.any():
            best = int(np.argmax(np.where(is_allowed, score, -1)))
            reach_kms = max(_CENTROID_KMS, 1.5 * channel_kms)
            near = np.abs(place_kms - place_kms[best]) <= reach_kms
            centre_kms = np.average(
                place_kms[near], weights=np.maximum(excess[near], 0) ** 2 + 1e-300
            )
            blended = np.square(heights * (np.abs(offsets_kms) < reach_kms))
            shift = math.exp(
                (centre_kms - np.average(offsets_kms, weights=blended + 1e-300)) / C_KMS
            )
            matches.append(Match(score[best], shift, int(np.sum(seen[:, best] > _CONFIRMED))))
    return max(matches, default=None)


def _less_continuum(flux: Reals, width: int) -> Reals:
    """Take off a running median. On a slope it lags beside a line, so the slope goes first."""
    steady = ndimage.median_filter(flux, 9, mode="mirror")
    longer = np.pad(steady, width, "reflect", reflect_type="odd")
    trend = ndimage.uniform_filter1d(ndimage.median_filter(longer, width, mode="nearest"), width)
    level = ndimage.median_filter(longer - trend, width, mode="nearest")
    return np.asarray(flux - (trend + level)[width:-width])
