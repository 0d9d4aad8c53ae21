"""Which voxels hold no data though they are not NaN: zeros, and what a mask took away."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from linenest.arrays import Bools, Reals
from linenest.cube.noise.model import zero_runs

_CHANCE = 1e-3  # that noise makes a run of zeros in a spectrum which is then taken for blanks
# A cube was multiplied by its mask if it has many gaps, which differ from spectrum to spectrum,
# and what is left is seldom negative.
_NOISELESS = 1e-4
_LEAST_GAPS, _LEAST_RAGGED, _MOST_NEGATIVE = 0.3, 0.1, 0.3


def shortest_zero_run(flux: Reals) -> int:
    """Return how many exact zeros in a row noise would not give. That is one, but for integers.

    Rounded noise is zero about as often as it is one step from zero, on either side.
    """
    size = np.abs(flux[np.isfinite(flux) & (flux != 0)])
    if not size.size:
        return 1
    chance = (np.count_nonzero(size < 1.5 * size.min()) - 1) / size.size
    if chance < 10 / size.size or chance < _CHANCE:
        return 1
    return math.ceil(math.log(_CHANCE / flux.shape[1]) / math.log(chance))


def was_masked(flux: Reals, zero_run: int) -> bool:
    """Whether the spectra, shape (n, n_channels), are zero or blank outside their emission."""
    gaps = ~np.isfinite(flux) | zero_runs(flux, zero_run)
    size = np.abs(flux[~gaps])
    if size.size and np.median(size) < _NOISELESS * size.max() and not (flux < 0).any():
        return True  # a model, which only fades where a mask would cut
    live = ~gaps.all(axis=0)
    return bool(
        gaps.mean() > _LEAST_GAPS
        and live.any()
        and gaps[:, live].mean() > _LEAST_RAGGED
        and np.mean(flux[~gaps] < 0) < _MOST_NEGATIVE
    )


def between_windows(velocity_kms: Reals, windows_kms: Sequence[tuple[float, float]]) -> Bools:
    """Mark the channels that lie in none of the windows, if there are any."""
    return ~excluded_channels(velocity_kms, windows_kms or [(-math.inf, math.inf)])


def excluded_channels(velocity_kms: Reals, ranges_kms: Iterable[tuple[float, float]]) -> Bools:
    """Mark the channels whose centres lie in any of the ranges, ends included."""
    excluded = np.zeros(len(velocity_kms), bool)
    rounding = 1e-6 * np.ptp(velocity_kms)
    for ends in ranges_kms:
        excluded |= (velocity_kms >= min(ends) - rounding) & (velocity_kms <= max(ends) + rounding)
    return excluded
