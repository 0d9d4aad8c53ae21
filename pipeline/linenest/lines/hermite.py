"""The Gauss-Hermite line of van der Marel and Franx (1993). Its velocity is that of its peak."""

import math
from types import MappingProxyType
from typing import Any

import numpy as np

from linenest.lines.model import LineModel, Values

_OF_H3, _OF_H4 = 3.0**-0.5, 24.0**-0.5


class HermiteLine(LineModel):
    noun = "Gauss-Hermite line"
    reach_sigmas = 6.0
    # Under an h4 of -0.18 the line has two peaks.
    extras = MappingProxyType({"h3": (-0.4, 0.4), "h4": (-0.17, 0.4)})
    derived = ("intensity", "gaussian/velocity")

    def kernel_shape(self, channel_kms: float, middle_kms: float) -> Any:
        from linenest_kernels.models.spectrum.shapes.hermite import Hermite

        return Hermite()

    def profile(self, offset_kms: Any, values: Values) -> Any:
        h3, h4 = values["h3"], values["h4"]
        top = _top(h3, h4)
        return _series(offset_kms / values["dispersion"] + top, h3, h4) / _series(top, h3, h4)

    def derive(self, values: Values) -> dict[str, Any]:
        h3, h4, sigma_kms = values["h3"], values["h4"], values["dispersion"]
        top = _top(h3, h4)
        area = math.sqrt(2 * math.pi) * sigma_kms * (1 + 3 * _OF_H4 * h4)
        return {
            "intensity": area * values["peak"] / _series(top, h3, h4),
            "gaussian/velocity": values["velocity"] - top * sigma_kms,
        }

    def typical(self) -> dict[str, float]:
        return {"h3": 0.0, "h4": 0.0}


def _series(u: Any, h3: Any, h4: Any) -> Any:
    square = np.minimum(np.square(u), 150)  # subnormal numbers are slow
    odd, even = _OF_H3 * u * (2 * square - 3), _OF_H4 * ((4 * square - 12) * square + 3)
    return np.exp(-0.5 * square) * (1 + h3 * odd + h4 * even)


def _top(h3: Any, h4: Any) -> Any:
    """Return where the series is highest, by Newton's method as in the kernel."""
    odd, even, u = _OF_H3 * h3, _OF_H4 * h4, -1.5 * h3
    for least_bend in (0.8, 0.8, 0.1, 0.1, 0.1, 0.1, 0.1):
        square = np.square(u)
        slope = odd * ((9 - 2 * square) * square - 3) + even * u * ((28 - 4 * square) * square - 27)
        bend = 1 - odd * u * (18 - 8 * square) - even * ((84 - 20 * square) * square - 27)
        u = u + (slope - u) / np.maximum(bend, least_bend)
    return u
