"""A spectrograph's line-spread function, which may change with wavelength."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]

_SIGMA_PER_FWHM = 1.0 / math.sqrt(8.0 * math.log(2.0))
_REACH = 4.3  # in sigma; the tails beyond hold 2e-5 of the light


@dataclass(frozen=True)
class Resolution:
    """A Gaussian line-spread function, before the pixels. Other shapes override the methods."""

    origin: str  # for the result: `given`, `wdisp`, `resolution matrix` and so on
    nodes_aa: Floats  # increasing; one node means the same everywhere
    node_fwhm_kms: Floats

    @classmethod
    def constant(cls, fwhm_kms: float, origin: str = "given") -> Resolution:
        return cls(origin, np.ones(1), np.full(1, float(fwhm_kms)))

    def fwhm_kms(self, wave_aa: Floats) -> Floats:
        return np.asarray(np.interp(wave_aa, self.nodes_aa, self.node_fwhm_kms))

    def reach_kms(self, wave_aa: Floats) -> Floats:
        """Return how far to either side light is spread."""
        return _REACH * _SIGMA_PER_FWHM * self.fwhm_kms(wave_aa)

    def cumulative(self, wave_aa: Floats, offsets_kms: Floats) -> Floats:
        """Return the share of a sharp line's light that lands bluer than each offset from it.

        `offsets_kms` has shape (pixels, taps), with a row for each of `wave_aa`.
        """
        sigma_kms = _SIGMA_PER_FWHM * self.fwhm_kms(wave_aa)
        return np.asarray(special.ndtr(offsets_kms / sigma_kms[:, None]))
