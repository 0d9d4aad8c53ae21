"""The Student-t likelihood of a velocity field, times a Gaussian prior."""

import math
from typing import NamedTuple

from linenest_kernels.backend.fastmath import f32, log
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, kernel
from linenest_kernels.models.rings.model import (
    FLOOR,
    LN_SCALE,
    N_RADII,
    N_WORK_ROWS,
    Layout,
    Points,
    predict,
)
from linenest_kernels.numerics.linalg import GROUP, gram
from linenest_kernels.numerics.random import Stream
from linenest_kernels.numerics.student_t import StudentT, reweigh
from linenest_kernels.sampler.protocol import (
    Scratch,
    criterion,
    linearise,
    ln_likelihood,
    propose,
    select,
)

# Rows of `Scratch.rows`. The residual is followed by a derivative for each free parameter.
_VALUES, _PREDICTED, _WEIGHT, _RESIDUAL = range(N_WORK_ROWS, N_WORK_ROWS + 4)
_SCALE_INFORMATION = 1.3  # of a point about ln(scale): from 1 to 2, by the weight of the tails


class Rings(NamedTuple):
    """One field, and so its own batch.

    A point's squared scale is exp(2 LN_SCALE) (FLOOR + (1 - FLOOR) variance).
    """

    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    layout: Layout
    points: Points
    velocity: Singles
    variance: Singles  # about 1 for a typical point
    tails: StudentT
    temper: float  # the data's ln L is divided by this
    values: Doubles  # read for the fixed parameters
    source: Ints  # the place of each value in theta, or -1 if it is fixed
    steps: Doubles  # of the finite differences, by free parameter; 0 for the noise's
    prior_rows: Doubles  # the prior is a unit Gaussian in prior_rows @ theta - prior_targets
    prior_targets: Doubles
    starts: Doubles

    def rows_shape(self, size: int) -> tuple[int, int]:
        return _RESIDUAL + size + GROUP, max(self.velocity.size, N_RADII)


@implements(select, Rings)
def _select(batch: Rings, index: int) -> Rings:
    return batch


@kernel
def _compare(model: Rings, theta: Doubles, scratch: Scratch) -> float:
    """Fill the rows from _VALUES to _RESIDUAL, and return the points' summed ln(relative scale)."""
    rows, n_points = scratch.rows, model.velocity.size
    values, predicted = rows[_VALUES], rows[_PREDICTED, :n_points]
    for p in range(model.source.size):
        values[p] = theta[model.source[p]] if model.source[p] >= 0 else model.values[p]
    predict(model.layout, model.points, values, predicted, rows)
    residual, weight, floor, total = rows[_RESIDUAL], rows[_WEIGHT], values[FLOOR], f32(0.0)
    for i in range(n_points):
        residual[i] = model.velocity[i] - predicted[i]
    for i in range(n_points):
        variance = floor + (f32(1.0) - floor) * model.variance[i]
        weight[i] = f32(1.0) / f32(math.sqrt(variance))
        total += log(variance)
    return 0.5 * float(total)


@kernel
def _prior_miss(model: Rings, row: int, theta: Doubles) -> float:
    miss = -model.prior_targets[row]
    for i in range(model.n_shared):
        miss += model.prior_rows[row, i] * theta[i]
    return float(miss)


@kernel
def _finish(model: Rings, theta: Doubles, ln_scales: float, scratch: Scratch) -> float:
    """Return ln L after `_compare`, and leave the rows as `reweigh` does."""
    rows, n_points = scratch.rows, model.velocity.size
    residual, weight = rows[_RESIDUAL, :n_points], rows[_WEIGHT, :n_points]
    ln_l = reweigh(model.tails, float(rows[_VALUES, LN_SCALE]), n_points, residual, weight)[0]
    total = (ln_l - ln_scales) / model.temper
    for row in range(model.prior_targets.size):
        total -= 0.5 * _prior_miss(model, row, theta) ** 2
    return total


@implements(ln_likelihood, Rings)
def _ln_likelihood(model: Rings, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    point = scratch.products[0]
    for lane in range(out.size):
        for i in range(model.n_shared):
            point[i] = theta[i, lane]
        out[lane] = _finish(model, point, _compare(model, point, scratch), scratch)


@kernel
def _add_noise_terms(model: Rings, gradient: Doubles, curvature: Doubles, rows: Singles) -> None:
    """Add the gradient and Fisher information of the scale and the floor, after `_compare`."""
    at_scale, at_floor = model.source[LN_SCALE], model.source[FLOOR]
    inverse, power = math.exp(-rows[_VALUES, LN_SCALE]) / model.tails.width, 1.0 / model.temper
    for i in range(model.velocity.size if at_scale >= 0 else 0):
        square = (rows[_RESIDUAL, i] * rows[_WEIGHT, i] * inverse) ** 2
        score = power * (2.0 * model.tails.power * square / (1.0 + square) - 1.0)
        gradient[at_scale] += score
        curvature[at_scale, at_scale] += _SCALE_INFORMATION * power
        if at_floor >= 0:
            slope = 0.5 * (1.0 - model.variance[i]) * rows[_WEIGHT, i] ** 2
            gradient[at_floor] += score * slope
            curvature[at_floor, at_scale] += _SCALE_INFORMATION * power * slope
            curvature[at_floor, at_floor] += _SCALE_INFORMATION * power * slope * slope


@kernel
def _differentiate(model: Rings, theta: Doubles, rows: Singles) -> None:
    """Write the weighted derivatives by finite differences, which serve any warp and beam."""
    n_points, values = model.velocity.size, rows[_VALUES]
    predicted, weight = rows[_PREDICTED], rows[_WEIGHT]
    for free in range(model.n_shared):
        row, step = rows[_RESIDUAL + 1 + free, :n_points], model.steps[free]
        if step != 0.0:
            for p in range(model.source.size):
                if model.source[p] >= 0:
                    values[p] = theta[model.source[p]] + (step if model.source[p] == free else 0.0)
            predict(model.layout, model.points, values, row, rows)
        inverse = f32(1.0 / step if step != 0.0 else 0.0)
        for i in range(n_points):
            row[i] = (row[i] - predicted[i]) * weight[i] * inverse


@implements(linearise, Rings)
def _linearise(
    model: Rings, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    size, products = model.n_shared, scratch.products
    for i in range(size):
        gradient[i] = 0.0
        for j in range(i + 1):
            curvature[i, j] = 0.0
    ln_scales = _compare(model, theta, scratch)
    _add_noise_terms(model, gradient, curvature, scratch.rows)
    ln_l = _finish(model, theta, ln_scales, scratch)
    _differentiate(model, theta, scratch.rows)
    n_groups = size // GROUP + 1
    for group in range(n_groups):
        scratch.support[group, 0], scratch.support[group, 1] = 0, model.velocity.size
    gram(scratch.rows[_RESIDUAL:], n_groups, scratch.support, products)
    for i in range(size):
        gradient[i] += products[1 + i, 0] / model.temper
        for j in range(i + 1):
            curvature[i, j] += products[1 + i, 1 + j] / model.temper
    for row in range(model.prior_targets.size):
        miss, slopes = _prior_miss(model, row, theta), model.prior_rows[row]
        for i in range(size):
            gradient[i] -= miss * slopes[i]
            for j in range(i + 1):
                curvature[i, j] += slopes[i] * slopes[j]
    return ln_l


@implements(propose, Rings)
def _propose(
    model: Rings, m: int, parent: Doubles, starts: Doubles, stream: Stream, scratch: Scratch
) -> int:
    n_starts = min(starts.shape[0], model.starts.shape[0])
    for row in range(n_starts):
        for i in range(model.n_shared):
            starts[row, i] = model.starts[row, i]
    return int(n_starts)


@implements(criterion, Rings)
def _criterion(model: Rings, m: int, theta: Doubles, best: float, scratch: Scratch) -> float:
    return -2.0 * best
