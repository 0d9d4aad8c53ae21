"""How a fit's residuals are correlated across the sky."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy

from linenest.arrays import Floats
from linenest.constants import FWHM_PER_SIGMA
from linenest.rings.field import Frame
from linenest.rings.model.cells import Cells

_SIGNIFICANCE = 2.5
_WIDEST = 0.1  # of the galaxy's area; the fit absorbs too much of a wider pattern to measure it


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A Gaussian correlation between cells, kept as its factors along the grid's two axes."""

    by_row: Floats
    by_column: Floats
    cells: Cells

    @classmethod
    def of(cls, sigma_cells: float, cells: Cells) -> _Kernel:
        lags = (
            np.subtract.outer(*[np.arange(last + 1)] * 2) for last in cells.grid_index.max(axis=1)
        )
        by_row, by_column = (np.exp(-0.5 * (lag / sigma_cells) ** 2) for lag in lags)
        return cls(by_row, by_column, cells)

    def times(self, vectors: Floats) -> Floats:
        """Multiply each row of `vectors` by the correlation matrix."""
        row, column = self.cells.grid_index
        grids = np.zeros((len(vectors), len(self.by_row), len(self.by_column)))
        grids[:, row, column] = vectors
        return np.asarray((self.by_row @ grids @ self.by_column)[:, row, column])

    def overlap(self, other: _Kernel) -> float:
        """Return the trace of the product of two correlation matrices."""
        product = _Kernel(self.by_row * other.by_row, self.by_column * other.by_column, self.cells)
        return float(product.times(np.ones((1, self.cells.x.size))).sum())


def score_covariance(
    scores: Floats, slopes: Floats, hat: Floats, cells: Cells, frame: Frame
) -> Floats:
    """Return the covariance of `slopes` @ scores, for noise as correlated as the residuals show.

    The noise is a sum of Gaussian correlations: none, the beam's, and those wider ones that are
    significant. Their strengths are found by matching moments (Rao's MINQUE), which allows for the
    part of the noise that the fit has absorbed: `hat.T @ hat` projects onto that.
    """
    beam_sigma = frame.beam_pixels / FWHM_PER_SIGMA / cells.side_pixels
    # Noise that is white before the beam has sqrt(2) times its width; an interferometer's has 1.
    sigmas = [1e-3, *([beam_sigma, math.sqrt(2) * beam_sigma] if frame.has_beam else [])]
    n_certain, sigma = len(sigmas), max(2 * sigmas[-1], 0.7)
    while len(sigmas) == n_certain or math.tau * sigma**2 < _WIDEST * scores.size:
        sigmas.append(sigma)
        sigma *= 1.7
    kernels = [_Kernel.of(sigma, cells) for sigma in sigmas]

    scores = scores - hat.T @ (hat @ scores)
    seen = np.array([kernel.times(scores[None])[0] @ scores for kernel in kernels])
    spread = np.array([kernel.times(hat) for kernel in kernels])
    absorbed = spread @ hat.T
    expected = np.array([[first.overlap(second) for first in kernels] for second in kernels])
    expected += np.tensordot(absorbed, absorbed, ((1, 2), (1, 2)))
    expected -= 2 * np.tensordot(spread, spread, ((1, 2), (1, 2)))

    used = list(range(n_certain))
    strengths = _match(expected, seen, used)
    for wider in range(n_certain, len(kernels)):
        power = strengths @ expected[:, wider] / expected[0, wider]
        chance = power * math.sqrt(2 * max(expected[wider, wider], 0))
        if seen[wider] - expected[wider] @ strengths > _SIGNIFICANCE * chance:
            used.append(wider)
            strengths = _match(expected, seen, used)
    parts = (strengths[k] * kernels[k].times(slopes) @ slopes.T for k in used)
    return sum(parts, np.zeros((len(slopes),) * 2))


def _match(expected: Floats, seen: Floats, used: list[int]) -> Floats:
    """Return the strengths, none negative, that best give the products of pairs of residuals."""
    normal = expected[np.ix_(used, used)]
    factor = np.linalg.cholesky(normal + 1e-6 * np.abs(normal).max() * np.eye(len(used)))
    strengths = np.zeros(seen.size)
    strengths[used] = scipy.optimize.nnls(factor.T, np.linalg.solve(factor, seen[used]))[0]
    return strengths
