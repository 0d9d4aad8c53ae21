"""The response of pixels to light on an even grid of cells: line-spread function, then pixel.

Lengths without a unit are in cells.
"""

import math

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.constants import FWHM_PER_SIGMA
from linenest.io.resolution import Resolution

SIGMA_PER_FWHM = 1.0 / FWHM_PER_SIGMA
_N_NODES = 24
_SERIES_TOLERANCE = 2e-5


def footprint(
    low: Floats, high: Floats, reach: float, least_taps: int = 0
) -> tuple[NDArray[np.int64], int]:
    """Return the first cell that each pixel sees, and a multiple of 4 cells that covers any."""
    n_taps = max(4 * math.ceil((float((high - low).max()) + 2.0 * reach) / 4.0), least_taps)
    return np.ceil(0.5 * (low + high - n_taps)).astype(np.int64), n_taps


def pixel_weights(
    resolution: Resolution, wave_aa: Floats, low: Floats, high: Floats, n_taps: int, cell_kms: float
) -> Floats:
    """Return weights, shape (pixels, taps), for pixel edges measured from each one's first cell."""
    cells = np.arange(n_taps)
    blue, red = (
        resolution.cumulative(wave_aa, (edge[:, None] - cells) * cell_kms) for edge in (low, high)
    )
    weights = red - blue
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def weight_series(
    fwhm_kms: tuple[float, float], low: Floats, high: Floats, n_taps: int, cell_kms: float
) -> Floats:
    """Return a Gaussian's weights as a Chebyshev series in ln(FWHM), shape (terms, pixels, taps).

    Its variable runs from -1 to 1 between the two widths.
    """
    nodes, anywhere = np.polynomial.chebyshev.chebpts1(_N_NODES), np.ones(len(low))
    at_nodes = [
        pixel_weights(Resolution.constant(width), anywhere, low, high, n_taps, cell_kms)
        for width in width_at(nodes, fwhm_kms)
    ]
    transform = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, _N_NODES - 1))
    series = np.tensordot(transform, at_nodes, axes=1)
    n_terms = np.count_nonzero(np.abs(series).sum(axis=2).max(axis=1) > _SERIES_TOLERANCE)
    return series[: max(n_terms, 2)]


def width_at(variable: Floats, widths: tuple[float, float]) -> Floats:
    """Return the width for which the variable of `weight_series` stands."""
    return np.asarray(widths[0] * (widths[1] / widths[0]) ** (0.5 * (variable + 1.0)))
