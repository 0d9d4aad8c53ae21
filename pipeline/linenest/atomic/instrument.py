"""The response of pixels to light on an even grid of cells: line-spread function, then pixel.

All lengths are in cells. Any other line-spread function needs only weights of the same form.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]

SIGMA_PER_FWHM = 1.0 / math.sqrt(8.0 * math.log(2.0))
REACH = 4.3  # in sigma; the tails beyond hold 2e-5 of the light
_N_NODES = 24
_SERIES_TOLERANCE = 2e-5


def footprint(low: Floats, high: Floats, sigma: float) -> tuple[NDArray[np.int64], int]:
    """Return the first cell that each pixel sees, and a multiple of 4 cells that covers any."""
    n_taps = 4 * math.ceil((float(np.max(high - low)) + 2.0 * REACH * sigma) / 4.0)
    return np.ceil(0.5 * (low + high - n_taps)).astype(np.int64), n_taps


def gaussian_weights(low: Floats, high: Floats, n_taps: int, sigma: float) -> Floats:
    """Return weights, shape (pixels, taps), for pixel edges measured from each one's first cell."""
    cells = np.arange(n_taps)
    weights = special.ndtr((high[:, None] - cells) / sigma) - special.ndtr(
        (low[:, None] - cells) / sigma
    )
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def weight_series(low: Floats, high: Floats, n_taps: int, sigmas: tuple[float, float]) -> Floats:
    """Return the weights as a Chebyshev series in ln(sigma), shape (terms, pixels, taps).

    Its variable runs from -1 to 1 between the two `sigmas`. Equal ones give a single term.
    """
    if sigmas[0] == sigmas[1]:
        return gaussian_weights(low, high, n_taps, sigmas[0])[None]
    nodes = np.polynomial.chebyshev.chebpts1(_N_NODES)
    at_nodes = [gaussian_weights(low, high, n_taps, s) for s in width_at(nodes, sigmas)]
    transform = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, _N_NODES - 1))
    series = np.tensordot(transform, at_nodes, axes=1)
    n_terms = np.count_nonzero(np.abs(series).sum(axis=2).max(axis=1) > _SERIES_TOLERANCE)
    return series[: max(n_terms, 2)]


def width_at(variable: Floats, widths: tuple[float, float]) -> Floats:
    """Return the width for which the variable of `weight_series` stands."""
    return np.asarray(widths[0] * (widths[1] / widths[0]) ** (0.5 * (variable + 1.0)))
