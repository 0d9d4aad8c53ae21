"""Small dense linear algebra on the leading `size` rows of caller-owned arrays.

Symmetric matrices are kept in their lower triangle.
"""

import math

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.backend.team import alone, each, put, serial, team_sum

GROUP = 3  # rows of a Jacobian that `gram` takes together


@kernel
def cholesky(matrix: Doubles, size: int) -> None:
    """Replace `matrix` by its lower Cholesky factor, with the diagonal stored inverted.

    A pivot lost to rounding is raised to a small positive one, so this never fails.
    """
    for j in serial(size):
        pivot = matrix[j, j]
        floor = 1e-7 * pivot + 1e-30
        for k in serial(j):
            pivot -= matrix[j, k] * matrix[j, k]
        inverse = 1.0 / math.sqrt(max(abs(pivot), floor))
        put(matrix, (j, j), inverse)
        for i in each(j + 1, size):
            value = matrix[i, j]
            for k in serial(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = value * inverse


@kernel
def solve(factor: Doubles, size: int, vector: Doubles) -> float:
    """Replace b by x = A^-1 b, given the factor of A, and return b . x."""
    product = 0.0
    for k in serial(size):
        value = vector[k] * factor[k, k]
        product += value * value
        put(vector, k, value)
        for i in each(k + 1, size):
            vector[i] -= factor[i, k] * value
    for i in range(size - 1, -1, -1):
        value = vector[i] * factor[i, i]
        put(vector, i, value)
        for k in each(i):
            vector[k] -= factor[i, k] * value
    return product


@kernel
def gram(rows: Singles, n_groups: int, support: Ints, out: Doubles) -> None:
    """Write the dot products of the first `GROUP * n_groups` rows into `out`.

    Group g is read only in the columns from `support[g, 0]` up to `support[g, 1]`.
    """
    for g in serial(n_groups):
        for h in serial(g + 1):
            first, last = max(support[g, 0], support[h, 0]), min(support[g, 1], support[h, 1])
            i, j = GROUP * g, GROUP * h
            a, b, c = rows[i, first:last], rows[i + 1, first:last], rows[i + 2, first:last]
            x, y, z = rows[j, first:last], rows[j + 1, first:last], rows[j + 2, first:last]
            ax = ay = az = bx = by = bz = cx = cy = cz = f32(0.0)
            for n in each(a.size):
                ax, ay, az = ax + a[n] * x[n], ay + a[n] * y[n], az + a[n] * z[n]
                bx, by, bz = bx + b[n] * x[n], by + b[n] * y[n], bz + b[n] * z[n]
                cx, cy, cz = cx + c[n] * x[n], cy + c[n] * y[n], cz + c[n] * z[n]
            ax, ay, az = team_sum(ax), team_sum(ay), team_sum(az)
            bx, by, bz = team_sum(bx), team_sum(by), team_sum(bz)
            cx, cy, cz = team_sum(cx), team_sum(cy), team_sum(cz)
            for _ in alone():
                out[i, j], out[i, j + 1], out[i, j + 2] = ax, ay, az
                out[i + 1, j], out[i + 1, j + 1], out[i + 1, j + 2] = bx, by, bz
                out[i + 2, j], out[i + 2, j + 1], out[i + 2, j + 2] = cx, cy, cz
