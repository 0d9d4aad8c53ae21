"""Gaussian noise of a source and the sky."""

import math

from linenest_kernels.backend.jit import Singles
from linenest_kernels.numerics.random import Stream, fill_normal, start_stream

_PURPOSE = 91


def add_noise(
    clean: Singles,
    variances: Singles,
    keys: tuple[int, int],
    stream: Stream,
    draws: Singles,
    flux: Singles,
    error: Singles,
) -> None:
    """Fill `flux` and `error`, which have the shape of `clean`: (profiles, pixels).

    `variances` holds each profile's variance of the sky, and that of its unabsorbed source.
    `keys` are the seed and the first profile's number. `draws` is scratch: two rows that
    together have room for a profile.
    """
    normal = draws.reshape(-1)
    for row in range(clean.shape[0]):
        start_stream(stream, keys[0], keys[1] + row, _PURPOSE)
        true, noisy, scatter = clean[row], flux[row], error[row]
        fill_normal(stream, 2, draws)
        sky, source = variances[row, 0], variances[row, 1]
        for i in range(true.size):
            # The error is the true scatter, so it comes from the flux before any noise is drawn.
            scatter[i] = math.sqrt(sky + source * true[i])
            noisy[i] = true[i] + scatter[i] * normal[i]
