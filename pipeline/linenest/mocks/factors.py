"""One NMF decomposition of the profiles in a bin of delta-v90, and draws from it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats, Singles
from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.mocks.rows import aligned
from linenest_kernels.mocks.shapes import EMPTY_CELLS, TAIL, Factors, Request, draw

Spans = NDArray[np.int64]

_NEGLIGIBLE = 1e-9  # products of smaller values are subnormal, and slow
_draw = cached_jit(draw, **OPTIONS)
LEAST_P = 0.1  # a KS test is passed with a p above this


@dataclass(frozen=True, eq=False)
class Factorisation:
    """Profiles as `weights @ basis`: the paper's X and C."""

    weights: NDArray[Any]  # (profiles, components)
    basis: NDArray[Any]  # (components, cells of 1 km/s)

    def draw(self, request: Request, shapes: Singles) -> None:
        """Fill the rows of `shapes` that are asked for."""
        stretched = aligned(np.zeros(shapes.shape[1] + PACK_LANES))
        run_compiled(_draw, self._tables, request, shapes, stretched)

    def draw_widths(self, n: int, seed: int) -> Floats:
        """Return the delta-v90 of `n` profiles as they are drawn, with no stretch to a width."""
        request = Request(seed, 0, np.arange(n), np.zeros(n), np.empty((n, 0), np.int64))
        self.draw(request, np.empty((n, 0), np.float32))
        return request.dv90_kms

    @functools.cached_property
    def _tables(self) -> Factors:
        basis, weights = (
            np.where(values > _NEGLIGIBLE * values.max(axis=1, keepdims=True), values, 0.0)
            for values in (self.basis.astype(float), self.weights.T)
        )
        (used,) = np.nonzero(basis.any(axis=0))
        basis = basis[:, used[0] : used[-1] + 1]
        spare = -(basis.shape[1] + 2 * EMPTY_CELLS) % PACK_LANES
        basis = np.pad(basis, ((0, 0), (EMPTY_CELLS, EMPTY_CELLS + spare)))
        below = aligned(basis.cumsum(axis=1))
        ends = below[:, PACK_LANES - 1 :: PACK_LANES]
        ends = np.pad(ends, ((0, 0), (0, -ends.shape[1] % PACK_LANES)), "edge")
        return Factors(
            quantiles=np.ascontiguousarray(np.sort(weights, axis=1), np.float32),
            basis=aligned(basis),
            below=below,
            below_packs=aligned(ends),
            lanes=np.arange(PACK_LANES, dtype=np.float32),
            trial=np.zeros(len(basis), np.float32),
            best=np.zeros(len(basis), np.float32),
            sums=aligned(ends[0]),
            fine=np.zeros(PACK_LANES + 1, np.float32),
            profile=aligned(below[0]),
            stream=np.zeros(1, np.uint64),
        )


@dataclass(frozen=True, eq=False)
class Part:
    """The decomposition of a bin, or of its profiles with few or with many Voigt components."""

    low_kms: float
    high_kms: float
    share: float  # of the bin's draws
    factors: Factorisation


def dv90_of(shapes: NDArray[Any]) -> Floats:
    """Return the delta-v90 of each row of cells of 1 km/s; 0 for an empty one."""
    below = np.cumsum(shapes, axis=1, dtype=float)
    rows, places = np.arange(len(shapes)), []
    for share in (TAIL, 1.0 - TAIL):
        level = share * below[:, -1]
        cell = np.argmax(below >= level[:, None], axis=1)
        places.append(cell - (below[rows, cell] - level) / np.maximum(shapes[rows, cell], 1e-30))
    return np.asarray(places[1] - places[0])
