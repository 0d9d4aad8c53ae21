"""Small dense linear algebra on the leading `size` rows of caller-owned arrays.

Symmetric matrices are kept in their lower triangle.
"""

import math

from linenest_kernels.fastmath import f32
from linenest_kernels.jit import Doubles, Ints, Singles, kernel

GROUP = 3  # rows of a Jacobian that `gram` takes together


@kernel
def cholesky(matrix: Doubles, size: int) -> None:
    """Replace `matrix` by its lower Cholesky factor, with the diagonal stored inverted.

    A pivot lost to rounding is raised to a small positive one, so this never fails.
    """
    for j in range(size):
        pivot = matrix[j, j]
        floor = 1e-7 * pivot + 1e-30
        for k in range(j):
            pivot -= matrix[j, k] * matrix[j, k]
        inverse = 1.0 / math.sqrt(max(abs(pivot), floor))
        matrix[j, j] = inverse
        for i in range(j + 1, size):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = value * inverse


@kernel
def solve(factor: Doubles, size: int, vector: Doubles) -> float:
    """Replace b by x = A^-1 b, given the factor of A, and return b . x."""
    product = 0.0
    for i in range(size):
        value = vector[i]
        for k in range(i):
            value -= factor[i, k] * vector[k]
        vector[i] = value * factor[i, i]
        product += vector[i] * vector[i]
    for i in range(size - 1, -1, -1):
        value = vector[i] * factor[i, i]
        vector[i] = value
        for k in range(i):
            vector[k] -= factor[i, k] * value
    return product


@kernel
def gram(rows: Singles, n_groups: int, support: Ints, out: Doubles) -> None:
    """Write the dot products of the first `GROUP * n_groups` rows into `out`.

    Group g is read only in the columns from `support[g, 0]` up to `support[g, 1]`.
    """
    for g in range(n_groups):
        for h in range(g + 1):
            first, last = max(support[g, 0], support[h, 0]), min(support[g, 1], support[h, 1])
            i, j = GROUP * g, GROUP * h
            a, b, c = rows[i, first:last], rows[i + 1, first:last], rows[i + 2, first:last]
            x, y, z = rows[j, first:last], rows[j + 1, first:last], rows[j + 2, first:last]
            ax = ay = az = bx = by = bz = cx = cy = cz = f32(0.0)
            for n in range(a.size):
                ax, ay, az = ax + a[n] * x[n], ay + a[n] * y[n], az + a[n] * z[n]
                bx, by, bz = bx + b[n] * x[n], by + b[n] * y[n], bz + b[n] * z[n]
                cx, cy, cz = cx + c[n] * x[n], cy + c[n] * y[n], cz + c[n] * z[n]
            out[i, j], out[i, j + 1], out[i, j + 2] = ax, ay, az
            out[i + 1, j], out[i + 1, j + 1], out[i + 1, j + 2] = bx, by, bz
            out[i + 2, j], out[i + 2, j + 1], out[i + 2, j + 2] = cx, cy, cz
