"""The strong bands of oxygen and water in the air, and whether a spectrum still shows them.

The air's lines come in pairs and rows, which no test against unrelated lines tells from a doublet.
"""

import itertools
import math

import numpy as np

from linenest.absorbers.prepare.background import TROUGH_DEPTH
from linenest.absorbers.prepare.filters import DIP_SIGMAS, median
from linenest.arrays import Floats
from linenest.io.spectrum import Spectrum

_B_BAND_AA, _A_BAND_AA = (6868.0, 6945.0), (7593.0, 7700.0)
TELLURIC_BANDS_AA = (
    *(_B_BAND_AA, (7165.0, 7330.0), _A_BAND_AA, (8130.0, 8350.0)),
    *((9300.0, 9650.0), (11150.0, 11500.0), (13400.0, 14500.0), (18000.0, 19500.0)),
)
OPAQUE_AIR_AA = ((7570.0, 7720.0), (13_200.0, 15_100.0), (17_700.0, 19_900.0))
"""The deepest of those bands, with their flanks."""
_N_PARTS = 8  # of a band. One absorber, however strong, darkens no more than half of them.


def is_uncorrected(arm: Spectrum, wave_aa: float) -> bool:
    """Whether a wavelength lies in a band that the air still darkens."""
    return any(
        low <= wave_aa <= high and _is_dark(arm, (low, high)) for low, high in TELLURIC_BANDS_AA
    )


def uncorrected_bands_aa(arm: Spectrum) -> Floats:
    """Return the bands that the air still darkens, shape (bands, 2)."""
    return np.reshape([band for band in TELLURIC_BANDS_AA if _is_dark(arm, band)], (-1, 2))


def _is_dark(arm: Spectrum, band_aa: tuple[float, float]) -> bool:
    """Whether most parts of a band have lost more light than the spectrum beside it has."""
    # Oxygen's B band can look like one doublet, but never comes without the A band.
    if band_aa == _B_BAND_AA and _is_dark(arm, _A_BAND_AA):
        return True
    low, high = band_aa
    if not (parts := _parts(arm, low, high)):
        return False
    sides = _parts(arm, 2.0 * low - high, low), _parts(arm, high, 2.0 * high - low)
    levels = [median(np.concatenate([flux for flux, _ in side])) for side in sides if side]
    if not levels:
        return False
    lost = np.array([_lost(*part, (1.0 - TROUGH_DEPTH) * min(levels)) for part in parts])
    lost -= [DIP_SIGMAS * error / math.sqrt(flux.size) for flux, error in parts]
    if np.mean(lost > 0.0) <= 0.5:
        return False
    usual = min(np.median([_lost(*part, -math.inf) for part in side]) for side in sides if side)
    return bool(np.mean(lost > 2.0 * usual) > 0.5)  # or it lies in a forest


def _parts(arm: Spectrum, low_aa: float, high_aa: float) -> list[tuple[Floats, float]]:
    """Return the flux and the rms error of each part of a range, if most of them have data."""
    edges = np.searchsorted(arm.wave_aa, np.linspace(low_aa, high_aa, _N_PARTS + 1))
    if edges[-1] - edges[0] < _N_PARTS:
        return []
    parts = [
        (arm.flux[index], math.sqrt(arm.error[index] @ arm.error[index] / index.size))
        for first, last in itertools.pairwise(edges)
        if (index := first + np.flatnonzero(np.isfinite(arm.error[first:last]))).size > 2
    ]
    return parts if 2 * len(parts) > _N_PARTS else []


def _lost(flux: Floats, error: float, floor: float) -> float:
    """Return the light that a part has lost. The residuals of a correction lose none.

    Sparse lines pull its mean under its median, dense ones under its ragged top, and a trough
    under the `floor` that the spectrum beside the band sets.
    """
    mean, place = flux.sum() / flux.size, np.arange(flux.size) - 0.5 * (flux.size - 1)
    rest = flux - mean - place * (place @ flux) / (place @ place)
    return float(max(median(rest), floor - mean, math.sqrt(rest @ rest / rest.size) - 2.0 * error))
