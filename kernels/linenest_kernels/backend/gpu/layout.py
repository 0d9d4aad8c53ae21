"""Where on the card each array of a kernel's arguments and workspace lies.

Passed one by one, they would overflow the 4 kB that a launch may carry. So a launch carries a few
flat buffers and a row of integers, and the kernel builds its named tuples from those. The shapes
of the workspace are compiled in, which keeps them out of the registers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

WORD_BYTES = 8  # buffers are of 64-bit words
_LINE_WORDS = 16  # a warp's load of 32 lanes is one cache line, if it starts on one
# What is not given to shared memory serves as cache, which the draws need as much.
SHARED_WORDS = 7 * 1024 // WORD_BYTES


class Region(IntEnum):
    STAGED = 0  # copied to the card before a launch; its end is copied back
    KEPT = 1  # stays on the card from one launch to the next
    TEAM = 2  # a team's own part of the card's memory
    SHARED = 3  # and its own part of the chip's


@dataclass(frozen=True)
class Kept:
    """Stands for an array that exists on the card alone, until the thread's next such array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Given:
    """A number that comes with each launch: the bits of a scalar, or an offset or a length."""

    position: int
    dtype: str = "int64"


@dataclass(frozen=True)
class Place:
    region: Region
    dtype: str
    offset_words: int | Given
    shape: tuple[int | Given, ...]


@dataclass
class Layout:
    """The places given out so far, and what a launch must carry."""

    numbers: list[int] = field(default_factory=list)
    n_words: dict[Region, int] = field(default_factory=lambda: dict.fromkeys(Region, 0))
    staged: list[tuple[int, Any]] = field(default_factory=list)  # offsets and arrays

    def place_arguments(self, tree: Any) -> Any:
        """Return `tree` with a `Place` for each array and a `Given` for each scalar."""
        return map_leaves(self._place_argument, tree)

    def place_workspace(self, tree: Any) -> Any:
        """As `place_arguments`. The smallest arrays are the busiest, and go on the chip."""
        arrays: list[Any] = []
        map_leaves(arrays.append, tree)
        places = {}
        for array in sorted(arrays, key=_n_words):
            fits = self.n_words[Region.SHARED] + _n_words(array) <= SHARED_WORDS
            region = Region.SHARED if fits else Region.TEAM
            offset = self._reserve(region, array)
            places[id(array)] = Place(region, array.dtype.name, offset, array.shape)
        return map_leaves(lambda array: places[id(array)], tree)

    def _place_argument(self, value: Any) -> Place | Given:
        if not isinstance(value, np.ndarray | Kept):
            scalar = np.asarray(value)
            bits = scalar.view(np.int64) if scalar.dtype.kind == "f" else scalar
            return self._give(int(bits), scalar.dtype.name)
        region = Region.KEPT if isinstance(value, Kept) else Region.STAGED
        offset = self._reserve(region, value)
        if region is Region.STAGED:
            self.staged.append((offset, value))
        shape = tuple(map(self._give, value.shape))
        return Place(region, value.dtype.name, self._give(offset), shape)

    def _give(self, number: int, dtype: str = "int64") -> Given:
        self.numbers.append(number)
        return Given(len(self.numbers) - 1, dtype)

    def _reserve(self, region: Region, array: Any) -> int:
        offset, unit = self.n_words[region], 1 if region is Region.SHARED else _LINE_WORDS
        self.n_words[region] += math.ceil(_n_words(array) / unit) * unit
        return offset


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to all but the tuples in nested tuples, keeping their classes."""
    if not isinstance(tree, tuple):
        return function(tree)
    return getattr(tree, "_make", tuple)([map_leaves(function, branch) for branch in tree])


def view_of(words: Any, offset_words: int, dtype: Any, shape: tuple[int, ...]) -> Any:
    """Return the array that starts at a word of a NumPy buffer."""
    return words[offset_words:].view(dtype)[: math.prod(shape)].reshape(shape)


def _n_words(array: Any) -> int:
    n_bytes: int = math.prod(array.shape) * array.dtype.itemsize
    return math.ceil(n_bytes / WORD_BYTES)
