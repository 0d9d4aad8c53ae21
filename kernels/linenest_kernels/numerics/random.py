"""Counter-based random numbers: a fit's draws depend on its key alone, never on its process."""

import math

import numpy as np
from numpy.typing import NDArray

from linenest_kernels.backend.fastmath import f32, log
from linenest_kernels.backend.jit import Singles, inline, kernel
from linenest_kernels.backend.team import each, put, serial

Stream = NDArray[np.uint64]  # one element: the counter
u32 = np.uint32
u64 = np.uint64
_GOLDEN = u64(0x9E3779B97F4A7C15)


@inline
def _scramble64(value: u64) -> u64:
    """The SplitMix64 finaliser (Steele, Lea & Flood 2014)."""
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@inline
def _scramble32(value: u32) -> u32:
    """The MurmurHash3 finaliser. The casts keep Numba from widening to 64 bits."""
    value = u32(u32(value ^ (value >> u32(16))) * u32(0x85EBCA6B))
    value = u32(u32(value ^ (value >> u32(13))) * u32(0xC2B2AE35))
    return u32(value ^ (value >> u32(16)))


@kernel
def start_stream(stream: Stream, seed: int, key: int, purpose: int) -> None:
    keyed = _scramble64(_scramble64(u64(seed) + _GOLDEN) + u64(key))
    put(stream, 0, _scramble64(keyed + u64(np.int64(purpose))))


@inline
def _next_word(stream: Stream) -> u64:
    counter = stream[0] + _GOLDEN
    put(stream, 0, counter)
    return _scramble64(counter)


@kernel
def uniform(stream: Stream) -> float:
    """Return a draw strictly between 0 and 1."""
    return (float(_next_word(stream) >> u64(12)) + 0.5) * 2.0**-52


@kernel
def fill_normal(stream: Stream, n_rows: int, out: Singles) -> None:
    """Fill rows with standard normal draws, by the Box-Muller method: two rows at a time."""
    word = _next_word(stream)
    mask, n_lanes = u32(word >> u64(32)), out.shape[1]
    for row in serial(0, n_rows, 2):
        offset, sines, cosines = u32(u32(word) + u32(row * n_lanes)), out[row], out[row + 1]
        for lane in each(n_lanes):
            first = _scramble32(u32(offset + u32(lane)))
            second = _scramble32(u32(first ^ mask))
            level = (f32(np.int32(first >> u32(8))) + f32(0.5)) * f32(2.0**-24)
            radius = f32(math.sqrt(abs(f32(2.0) * log(level))))
            # The angle spans half a turn, and a spare bit gives the other half.
            angle = f32(np.int32(second)) * f32(math.pi * 2.0**-32)
            square = angle * angle
            odd = f32(1 / 120) + square * (f32(-1 / 5040) + square * f32(1 / 362880))
            even = f32(1 / 24) + square * (f32(-1 / 720) + square * f32(2.416e-5))
            sine = angle * (f32(1.0) + square * (f32(-1 / 6) + square * odd))
            cosine = f32(1.0) + square * (f32(-0.5) + square * even)
            sines[lane] = radius * sine
            cosines[lane] = radius * (cosine if first & u32(1) else -cosine)
