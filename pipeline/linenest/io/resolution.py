"""A spectrograph's line-spread function, which may change with wavelength."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from linenest.arrays import Floats
from linenest.constants import C_KMS, FWHM_PER_SIGMA

_REACH = 4.3  # in sigma; the tails beyond hold 2e-5 of the light
_STEPS_PER_PIXEL = 8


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
        return _REACH / FWHM_PER_SIGMA * self.fwhm_kms(wave_aa)

    def cumulative(self, wave_aa: Floats, offsets_kms: Floats) -> Floats:
        """Return the share of a sharp line's light that lands bluer than each offset from it.

        `offsets_kms` has shape (pixels, taps), with a row for each of `wave_aa`.
        """
        sigma_kms = self.fwhm_kms(wave_aa) / FWHM_PER_SIGMA
        return np.asarray(special.ndtr(offsets_kms / sigma_kms[:, None]))


@dataclass(frozen=True)
class TabulatedResolution(Resolution):
    """Any shape: the cumulative share at each node, on even steps either side of the line."""

    node_step_kms: Floats
    shares: Floats  # (nodes, steps), from 0 to 1; the middle step has no offset

    @classmethod
    def of(
        cls, origin: str, nodes_aa: Floats, step_kms: Floats, integrals: Floats
    ) -> TabulatedResolution:
        """Normalise the functions' integrals. The FWHM is that of a Gaussian with their peak."""
        shares = integrals - integrals[:, :1]
        shares /= shares[:, -1:]
        sigma_kms = step_kms / (math.sqrt(2.0 * math.pi) * np.diff(shares).max(axis=1))
        return cls(origin, nodes_aa, FWHM_PER_SIGMA * sigma_kms, step_kms, shares)

    def reach_kms(self, wave_aa: Floats) -> Floats:
        return int(self.shares.shape[1] // 2) * self._step_kms(wave_aa)

    def cumulative(self, wave_aa: Floats, offsets_kms: Floats) -> Floats:
        n_nodes, n_steps = self.shares.shape
        node, to_next = _split(np.interp(wave_aa, self.nodes_aa, np.arange(n_nodes)), n_nodes)
        rows = self.shares[node]
        rows += to_next[:, None] * (self.shares[np.minimum(node + 1, n_nodes - 1)] - rows)
        step, beyond = _split(
            offsets_kms / self._step_kms(wave_aa)[:, None] + n_steps // 2, n_steps
        )
        low, high = (np.take_along_axis(rows, at, axis=1) for at in (step, step + 1))
        return np.asarray(low + beyond * (high - low))

    def _step_kms(self, wave_aa: Floats) -> Floats:
        return np.asarray(np.interp(wave_aa, self.nodes_aa, self.node_step_kms))


def _split(position: Floats, length: int) -> tuple[NDArray[np.intp], Floats]:
    """Return the table's index below each position, and the fraction of a step beyond it."""
    position = np.clip(position, 0, length - 1)
    below = np.minimum(position.astype(np.intp), max(length - 2, 0))
    return below, position - below


def from_matrix(wave_aa: Floats, diagonals: Floats) -> Resolution | None:
    """Return the function of a banded matrix R[j + k - h, j] = diagonals[k, j], as DESI's is.

    R acts on a model that is already binned, so a row is a comb of spikes before the pixels.
    The function is the band-limited curve through that comb: it treats a resolved model as R
    does, and lets an unresolved line move smoothly within its pixel.
    """
    half, n_pixels = len(diagonals) // 2, wave_aa.size
    offsets = np.arange(-half, half + 1)
    # At an arm's ends, the nearest column stands in for those beyond.
    columns = np.clip(np.arange(n_pixels)[:, None] - offsets, 0, n_pixels - 1)
    rows = diagonals[offsets + half, columns]
    # A masked pixel's row or column is empty; those that it touches take their neighbours' shape.
    is_whole = (diagonals.sum(axis=0) > 0.5)[columns].all(axis=1) & (rows.sum(axis=1) > 0.5)
    if not is_whole.any():
        return None
    n_steps = (half + 1) * _STEPS_PER_PIXEL
    grid = np.arange(-n_steps, n_steps + 1) / _STEPS_PER_PIXEL
    integrated_sincs = special.sici(np.pi * (grid - offsets[:, None]))[0]
    step_kms = C_KMS * np.gradient(np.log(wave_aa)) / _STEPS_PER_PIXEL
    return TabulatedResolution.of(
        "resolution matrix",
        wave_aa[is_whole],
        step_kms[is_whole],
        rows[is_whole] @ integrated_sincs,
    )
