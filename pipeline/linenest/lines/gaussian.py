"""The Gaussian line."""

from typing import Any

import numpy as np

from linenest.lines.model import LineModel, Values


class GaussianLine(LineModel):
    noun = "Gaussian"
    reach_sigmas = 5.0

    def kernel_shape(self, channel_kms: float, middle_kms: float) -> Any:
        from linenest_kernels.models.spectrum.shapes.gaussian import Gaussian

        return Gaussian()

    def profile(self, offset_kms: Any, values: Values) -> Any:
        squared = np.square(offset_kms / values["dispersion"])
        return np.exp(-0.5 * np.minimum(squared, 150))  # subnormal numbers are slow

    def derive(self, values: Values) -> dict[str, Any]:
        return {"intensity": np.sqrt(2.0 * np.pi) * values["peak"] * values["dispersion"]}
