"""The noise of mock profiles."""

from typing import Any

import numpy as np

from linenest.arrays import Floats, Singles
from linenest.mocks.options import MockProfileOptions
from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.mocks import noise
from linenest_kernels.mocks.rows import in_strides

DEFAULT_SKY_SHARE = 0.5
_LEAST_SKY_SHARE = 1e-4  # with none, a black core's error of 0 would mark it as a bad pixel
_add_noise = cached_jit(noise.add_noise, **OPTIONS)


def add_noise(
    clean: Singles,
    snr: Floats,
    first: int,
    options: MockProfileOptions,
    out: tuple[Singles, Singles],
) -> Floats:
    """Fill the flux and error of the profiles numbered from `first`, and return their total S/N."""
    if options.no_noise:
        out[0][:], out[1][:] = clean, 0.0
        return np.full_like(snr, np.inf)
    share: Any = DEFAULT_SKY_SHARE if options.sky_share is None else options.sky_share
    if options.sigma_sky is not None:
        share = options.sigma_sky**2 / (snr**2 + options.sigma_sky**2)
        snr = snr**2 / np.hypot(snr, options.sigma_sky)
    share = np.maximum(share, _LEAST_SKY_SHARE)
    variances = tuple((part / snr**2).astype(np.float32) for part in (share, 1.0 - share))
    stream = np.zeros(1, np.uint64)
    draws = np.empty((2, in_strides(clean.shape[1]) // 2), np.float32)
    run_compiled(_add_noise, clean, variances, (options.seed, first), stream, draws, *out)
    return snr
