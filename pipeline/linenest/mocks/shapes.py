"""Seeded optical-depth shapes with given widths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats, Singles
from linenest.mocks.factors import Part, Spans, dv90_of
from linenest_kernels.mocks.shapes import Request

REACH_KMS = 600  # of a shape's grid, on each side of its median
_ROOM = 1.08  # times the widest delta-v90, since the median can lie at one end of that range
_STREAMS = ("part", "dv90", "logn", "snr", "fwhm")


@dataclass(frozen=True)
class Shapes:
    """Optical depths of unit area on cells of 1 km/s, each centred on its median."""

    depth: Singles  # (profiles, cells)
    dv90_kms: Floats
    spans: Spans  # (profiles, 2): the cells outside which each depth is 0

    @classmethod
    def of(cls, depth: NDArray[Any]) -> Self:
        is_used = depth > 0
        ends = is_used.argmax(axis=1), depth.shape[1] - is_used[:, ::-1].argmax(axis=1)
        return cls(np.ascontiguousarray(depth, np.float32), dv90_of(depth), np.column_stack(ends))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.depth[rows], self.dv90_kms[rows], self.spans[rows])

    @property
    def velocity_kms(self) -> Floats:
        return np.asarray(np.arange(self.depth.shape[1]) - self.depth.shape[1] // 2, float)


def stream(seed: int, name: str) -> np.random.Generator:
    """Return one quantity's generator. Each has its own, so that options do not interact."""
    return np.random.Generator(np.random.SFC64([seed, _STREAMS.index(name)]))


def reach_for(widest_kms: float) -> int:
    """Return how far the grid must reach for profiles up to this delta-v90."""
    return max(REACH_KMS, math.ceil(_ROOM * widest_kms))


class ShapeMaker:
    """Draws shapes one batch after another. They do not depend on how they are batched."""

    def __init__(
        self, parts: Sequence[Part], seed: int, reach_kms: int = REACH_KMS, *, match: bool = True
    ) -> None:
        self._parts = sorted(parts, key=lambda part: part.high_kms)
        self._depth = np.empty((0, 2 * reach_kms + 1), np.float32)
        self._spans = np.empty((0, 2), np.int64)
        self._seed, self._match = seed, match
        self._edges_kms = np.unique([part.high_kms for part in parts])[:-1]
        # The shares of each bin add up to 1, so bin i spans i to i + 1 of their running sum.
        self._ends = np.cumsum([part.share for part in self._parts])[:-1]
        self._rng, self._n_drawn = stream(seed, "part"), 0

    def draw(self, dv90_kms: Floats) -> Shapes:
        """Return a shape for each width, from the bin that holds it or lies nearest.

        The next batch is written over this one's depths.
        """
        places = np.searchsorted(self._edges_kms, dv90_kms) + self._rng.random(dv90_kms.size)
        chosen = np.searchsorted(self._ends, places)
        widths = np.array(dv90_kms, float) if self._match else np.zeros(dv90_kms.size)
        if len(self._depth) < widths.size:
            self._depth = np.zeros((widths.size, self._depth.shape[1]), np.float32)
            self._spans = np.zeros((widths.size, 2), np.int64)
        depth, spans = self._depth[: widths.size], self._spans[: widths.size]
        for index in np.unique(chosen):
            rows = np.flatnonzero(chosen == index)
            request = Request(self._seed, self._n_drawn, rows, widths, spans)
            self._parts[index].factors.draw(request, depth)
        self._n_drawn += widths.size
        return Shapes(depth, widths, spans)
