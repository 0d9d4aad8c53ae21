"""The Student-t likelihood (Oh et al. 2019, eq. 3), for any degrees of freedom above 2.

Each datum gives ln_norm - ln(scale) - power ln(1 + (residual / scale / width)**2), so that
`scale` is the distribution's standard deviation.
"""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.fastmath import f32, log
from linenest_kernels.backend.jit import Doubles, Singles, kernel
from linenest_kernels.backend.team import each, serial, team_sum


class StudentT(NamedTuple):
    ln_norm: float
    power: float
    width: float
    # The rest say how it behaves when the noise is in truth Gaussian.
    scale_per_rms: float  # the scale that fits best
    curvature_per_weight: float  # reweighted least squares overstates the curvature
    sandwich_ratio: float  # the variance of the score over the curvature


def student_t(dof: float) -> StudentT:
    power, width = 0.5 * (dof + 1.0), math.sqrt(dof - 2.0)
    noise = np.linspace(-8.0, 8.0, 161)
    share = np.exp(-0.5 * noise**2) / np.exp(-0.5 * noise**2).sum()
    reach_squared = dof
    for _ in range(80):
        reach_squared *= 2.0 * power * (share @ (noise**2 / (reach_squared + noise**2)))
    weight = 2.0 * power / (reach_squared + noise**2)
    curvature = share @ (weight * (reach_squared - noise**2) / (reach_squared + noise**2))
    return StudentT(
        ln_norm=math.lgamma(power) - math.lgamma(0.5 * dof) - math.log(math.sqrt(math.pi) * width),
        power=power,
        width=width,
        scale_per_rms=math.sqrt(reach_squared) / width,
        curvature_per_weight=float(curvature / (share @ weight)),
        sandwich_ratio=float(share @ (weight * noise) ** 2 / curvature),
    )


@kernel
def reweigh(
    tails: StudentT, ln_scale: float, n_data: float, residual: Singles, weight: Singles
) -> tuple[float, float, float]:
    """Turn residuals into a least-squares problem with the Student-t's gradient and curvature.

    `weight` enters as 1 for a datum and 0 for padding, and leaves as the factor for the
    derivatives of the model; `residual` is rescaled to match. Returns ln L, and its gradient
    and curvature in ln(scale).
    """
    inverse = f32(math.exp(-ln_scale) / tails.width)
    for_residual = f32(math.sqrt(2.0 * tails.power / tails.curvature_per_weight))
    for_weight = f32(math.sqrt(2.0 * tails.power * tails.curvature_per_weight)) * inverse
    cost = pull = bend = f32(0.0)
    for i in each(residual.size):
        ratio = residual[i] * weight[i] * inverse
        spread = f32(1.0) + ratio * ratio
        damped = f32(1.0) / f32(math.sqrt(spread))
        share = ratio * damped * ratio * damped
        cost += log(spread)
        pull += share
        bend += share * damped * damped
        residual[i] = ratio * damped * for_residual
        weight[i] *= damped * for_weight
    cost, pull, bend = team_sum(cost), team_sum(pull), team_sum(bend)
    return (
        n_data * (tails.ln_norm - ln_scale) - tails.power * float(cost),
        2.0 * tails.power * float(pull) - n_data,
        max(4.0 * tails.power * float(bend), 0.7 * n_data),
    )


@kernel
def unpack(
    products: Doubles, first: int, size: int, power: float, gradient: Doubles, curvature: Doubles
) -> None:
    """Fill in all but the scale, parameter 0, from the products of rows `first` onward.

    The first of those rows is the residual and the others the derivatives, as `reweigh` scales
    them. `power` tempers the likelihood.
    """
    for i in each(1, size):
        gradient[i], curvature[i, 0] = power * products[first + i, first], 0.0
        for j in serial(1, i + 1):
            curvature[i, j] = power * products[first + i, first + j]
