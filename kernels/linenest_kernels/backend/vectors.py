"""Plain loops over single-precision vectors, for one thread."""

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Singles, inline, kernel


@inline
def clear(values: Singles) -> None:
    for i in range(values.size):
        values[i] = 0.0


@kernel
def add_scaled(row: Singles, scale: f32, source: Singles) -> None:
    for i in range(row.size):
        row[i] += scale * source[i]


@inline
def dot(first: Singles, second: Singles) -> f32:
    total = f32(0.0)
    for i in range(first.size):
        total += first[i] * second[i]
    return total
