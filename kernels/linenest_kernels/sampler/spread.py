"""The error of a best fit, from posterior samples."""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Singles, kernel
from linenest_kernels.backend.team import each, team_sum

_SOFT_SHARE = 0.68200  # the mean of 1 / (1 + x**8) over a unit Gaussian


@kernel
def half_width(samples: Singles, centre: float) -> float:
    """Return the half-width of the interval about `centre` that holds 68% of the samples.

    The interval's edge is soft, which steadies the estimate and is exact for a Gaussian.
    """
    middle, squares = f32(centre), f32(0.0)
    for i in each(samples.size):
        squares += (samples[i] - middle) * (samples[i] - middle)
    high = 2.0 * math.sqrt(team_sum(squares) / samples.size) + 1e-18
    low = 1e-4 * high
    for _ in range(12):
        width = math.sqrt(low * high)
        inverse, share = f32(1.0 / width), f32(0.0)
        for i in each(samples.size):
            ratio = (samples[i] - middle) * inverse
            fourth = ratio * ratio * ratio * ratio
            share += f32(1.0) / (f32(1.0) + fourth * fourth)
        if team_sum(share) > _SOFT_SHARE * samples.size:
            high = width
        else:
            low = width
    return math.sqrt(low * high)
