"""Gaussian noise of a quasar and the sky."""

import math

from linenest_kernels.backend.jit import Singles
from linenest_kernels.numerics.random import Stream, fill_normal, start_stream

_PURPOSE = 91


def add_noise(
    clean: Singles,
    variances: tuple[Singles, Singles],
    keys: tuple[int, int],
    stream: Stream,
    draws: Singles,
    flux: Singles,
    error: Singles,
) -> None:
    """Fill `flux` and `error`, which have the shape of `clean`: (profiles, pixels).

    `variances` holds the sky's variance for each profile, and that of its unabsorbed quasar.
    `keys` are the seed and the first profile's number. `draws` is scratch: two rows that
    together have room for a profile.
    """
    normal = draws.reshape(-1)
    for row in range(clean.shape[0]):
        start_stream(stream, keys[0], keys[1] + row, _PURPOSE)
        true, noisy, scatter = clean[row], flux[row], error[row]
        fill_normal(stream, 2, draws)
        sky, quasar = variances[0][row], variances[1][row]
        for i in range(true.size):
            # The error is the true scatter, so it comes from the flux before any noise is drawn.
            scatter[i] = math.sqrt(sky + quasar * true[i])
            noisy[i] = true[i] + scatter[i] * normal[i]
