"""Small operations on rows of cells."""

import numpy as np
from numpy.typing import ArrayLike

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Singles, inline
from linenest_kernels.backend.packs import at_least

STRIDE = 32  # a loop over a multiple of this many values runs wholly in SIMD instructions
_LINE_BYTES = 64


def aligned(values: ArrayLike) -> Singles:
    """Return a copy that starts on a cache line. A pack that straddles two loads half as fast."""
    given = np.asarray(values)
    room = np.empty(given.size + _LINE_BYTES // 4, np.float32)
    copy = room[-room.ctypes.data % _LINE_BYTES // 4 :][: given.size].reshape(given.shape)
    copy[...] = given
    return copy


@inline
def in_strides(n: int) -> int:
    """Round up to a multiple of `STRIDE`."""
    return (n + STRIDE - 1) & -STRIDE


@inline
def between(before: f32, left: f32, right: f32, after: f32, t: f32) -> f32:
    """Return the cubic through four even points at `t` from `left` to `right`, never below 0."""
    left_bend, right_bend = before - left - left + right, left - right - right + after
    bend = (f32(2.0) - t) * left_bend + (f32(1.0) + t) * right_bend
    value = left + t * (right - left - (f32(1.0) - t) * f32(1 / 6) * bend)
    return at_least(value, 0.0)
