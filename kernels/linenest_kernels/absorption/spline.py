"""The normal equations of a smoothing spline that is a broken line through evenly spaced knots."""

import math

from linenest_kernels.backend.jit import Doubles, Ints

DIAGONAL, NEXT, PULL = range(3)  # the rows of the sums: two bands of the matrix, and its right side


def sum_by_knot(knot: Ints, share: Doubles, weight: Doubles, pull: Doubles, sums: Doubles) -> None:
    """Add to `sums` the pixels, each of which lies a `share` of the way on from its `knot`."""
    for i in range(knot.size):
        k, above = knot[i], share[i]
        below = 1.0 - above
        sums[DIAGONAL, k] += weight[i] * below * below
        sums[DIAGONAL, k + 1] += weight[i] * above * above
        sums[NEXT, k] += weight[i] * above * below
        sums[PULL, k] += pull[i] * below
        sums[PULL, k + 1] += pull[i] * above


def solve_trials(
    sums: Doubles,
    stiffness: Doubles,
    tension: float,
    bands: Doubles,
    values: Doubles,
    ln_z: Doubles,
) -> None:
    """Write the knots' values and ln Z for each row of `stiffness`, which has one for each knot.

    That is the precision of the bend at the knot; times `tension`, of the slope after it. `bands`,
    of shape (knots, 3), is left with the last trial's Cholesky factor in LAPACK's banded form.
    """
    n_knots = sums.shape[1]
    for trial in range(ln_z.size):
        stiff, solved, total = stiffness[trial], values[trial], 0.0
        # Of the two knots before: the factor's entries that reach this one, and their solutions.
        near = far = beyond = last = second_last = bend = bend_before = slope_before = 0.0
        for k in range(n_knots):
            bend_after = stiff[k + 1] if k + 2 < n_knots else 0.0
            slope = tension * stiff[k] if k + 1 < n_knots else 0.0
            diagonal = sums[DIAGONAL, k] + bend_before + 4.0 * bend + bend_after
            # The last term keeps the matrix definite against rounding.
            diagonal += slope_before + slope + 1e-14 * stiff[k]
            pivot = math.sqrt(max(diagonal - near * near - far * far, 1e-16 * diagonal))
            solved[k] = (sums[PULL, k] - near * last - far * second_last) / pivot
            total += solved[k] ** 2 + math.log((stiff[k] if k else 1.0) / pivot**2)
            near = (sums[NEXT, k] - slope - 2.0 * (bend + bend_after) - near * beyond) / pivot
            far, beyond = beyond, bend_after / pivot
            bands[k, 0], bands[k, 1], bands[k, 2] = pivot, near, beyond
            last, second_last = solved[k], last
            bend, bend_before, slope_before = bend_after, bend, slope
        ln_z[trial], last, second_last = 0.5 * total, 0.0, 0.0
        for k in range(n_knots - 1, -1, -1):
            solved[k] = (solved[k] - bands[k, 1] * last - bands[k, 2] * second_last) / bands[k, 0]
            last, second_last = solved[k], last
