"""The Student-t likelihood with three degrees of freedom (Oh et al. 2019, eq. 3).

Each datum gives LN_NORM - ln(scale) - 2 ln(1 + (residual / scale)**2).
"""

import math

from linenest_kernels.fastmath import f32, log
from linenest_kernels.jit import Doubles, Singles, kernel

LN_NORM = math.log(2.0 / math.pi)
SCALE_PER_RMS = 1.37  # the scale that fits Gaussian noise best
# On Gaussian noise the variance of the score is this many times the curvature.
SANDWICH_RATIO = 1.18
# Reweighted least squares overstates the curvature; this is the mean ratio on Gaussian noise.
_CURVATURE_PER_WEIGHT = 0.72


@kernel
def reweigh(residual: Singles, weight: Singles, scale: float) -> tuple[float, float, float]:
    """Turn residuals into a least-squares problem with the Student-t's gradient and curvature.

    `weight` enters as 1 for a datum and 0 for padding, and leaves as the factor for the
    derivatives of the model; `residual` is rescaled to match. Returns the sum of
    ln(1 + (residual / scale)**2), and the data's share of the gradient and curvature in ln(scale).
    """
    inverse, root = f32(1.0 / scale), f32(math.sqrt(_CURVATURE_PER_WEIGHT))
    cost = pull = bend = f32(0.0)
    for i in range(residual.size):
        ratio = residual[i] * weight[i] * inverse
        spread = f32(1.0) + ratio * ratio
        damped = f32(1.0) / f32(math.sqrt(spread))
        share = ratio * damped * ratio * damped
        cost += log(spread)
        pull += share
        bend += share * damped * damped
        residual[i] = ratio * damped * (f32(2.0) / root)
        weight[i] *= damped * inverse * (f32(2.0) * root)
    return float(cost), 4.0 * pull, 8.0 * bend


@kernel
def unpack(
    products: Doubles, first: int, size: int, power: float, gradient: Doubles, curvature: Doubles
) -> None:
    """Fill in all but the scale, parameter 0, from the products of rows `first` onward.

    The first of those rows is the residual and the others the derivatives, as `reweigh` scales
    them. `power` tempers the likelihood.
    """
    for i in range(1, size):
        gradient[i], curvature[i, 0] = power * products[first + i, first], 0.0
        for j in range(1, i + 1):
            curvature[i, j] = power * products[first + i, first + j]
