"""One NMF decomposition of the profiles in a bin of delta-v90, and draws from it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest_kernels.cache import cached_jit, run_compiled
from linenest_kernels.jit import OPTIONS
from linenest_kernels.profiles import shapes as kernels

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]

LANES = 32  # a loop over a multiple of this many values is all vector code
_draw = cached_jit(kernels.draw, **OPTIONS)


@dataclass(frozen=True, eq=False)
class Factorisation:
    """Profiles as `weights @ basis`: the paper's X and C."""

    weights: NDArray[Any]  # (profiles, components)
    basis: NDArray[Any]  # (components, cells of 1 km/s)

    def draw(
        self, seed: int, first_key: int, rows: NDArray[np.int64], dv90_kms: Floats, out: Singles
    ) -> None:
        """Fill `rows` of `out`, and replace their wanted widths (0 for any) by those made."""
        run_compiled(_draw, self._tables, kernels.Request(seed, first_key, rows, dv90_kms), out)

    def draw_widths(self, n: int, seed: int) -> Floats:
        """Return the delta-v90 of `n` profiles just as they are drawn, matched to nothing."""
        dv90_kms = np.zeros(n)
        self.draw(seed, 0, np.arange(n), dv90_kms, np.empty((n, 0), np.float32))
        return dv90_kms

    @functools.cached_property
    def _tables(self) -> kernels.Factors:
        (used,) = np.nonzero(self.basis.any(axis=0))
        basis = np.pad(self.basis[:, used[0] : used[-1] + 1], ((0, 0), (2, 2))).astype(float)
        n_components, n_cells = basis.shape
        below = np.zeros((n_cells + 1, -(-n_components // LANES) * LANES), np.float32)
        below[1:, :n_components] = basis.cumsum(axis=1).T
        return kernels.Factors(
            quantiles=np.ascontiguousarray(np.sort(self.weights.T, axis=1), np.float32),
            basis=np.ascontiguousarray(basis, np.float32),
            below=below,
            trial=np.zeros_like(below[0]),
            best=np.zeros_like(below[0]),
            profile=np.zeros(n_cells, np.float32),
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
    for share in (kernels.TAIL, 1.0 - kernels.TAIL):
        level = share * below[:, -1]
        cell = np.argmax(below >= level[:, None], axis=1)
        places.append(cell - (below[rows, cell] - level) / np.maximum(shapes[rows, cell], 1e-30))
    return np.asarray(places[1] - places[0])
