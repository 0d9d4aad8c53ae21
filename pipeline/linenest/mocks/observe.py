"""Shapes as an ion's absorption lines, seen through a spectrograph."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats, Singles
from linenest.atomic import instrument
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest.mocks.options import MAX_WINDOW_KMS
from linenest.mocks.shapes import Shapes
from linenest_kernels.backend.cache import cached_jit, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.mocks.observe import MARGIN, Batch, Optics, Scratch, observe
from linenest_kernels.mocks.rows import STRIDE, aligned

_FAINTEST_DEPTH = 1e-3  # damping wings are followed out to this optical depth
_MAX_WEIGHTS = 2 * 10**7
_TERMS_IF_VARYING = 24
_observe = cached_jit(observe, **OPTIONS)


@dataclass(frozen=True)
class Observed:
    flux: Singles  # (profiles, pixels), without noise
    ew_rest_aa: Floats  # of the strongest line alone
    native_depth: Singles  # (profiles or none, cells)


def offset_kms(line: Transition, wavelength_aa: float) -> float:
    """Return the line's velocity where `wavelength_aa` is at 0."""
    return C_KMS * math.log(line.wavelength_aa / wavelength_aa)


def line_reach_kms(line: Transition, logn: float, shape_reach_kms: int) -> float:
    """Return how far from its centre a line absorbs, damping wings included."""
    wing_kms2 = 10.0**logn * line.area_kms_cm2 * line.damping_kms / math.pi
    return max(shape_reach_kms, min(math.sqrt(wing_kms2 / _FAINTEST_DEPTH), MAX_WINDOW_KMS))


class _Sharp(Resolution):
    """No blur: each cell's flux stays within that cell."""

    def reach_kms(self, wave_aa: Floats) -> Floats:
        return np.ones_like(wave_aa)

    def cumulative(self, wave_aa: Floats, offsets_kms: Floats) -> Floats:
        return np.clip(offsets_kms + 0.5, 0.0, 1.0)


def gaussian(fwhm_kms: float) -> Resolution:
    """Return a Gaussian line-spread function, or none at all for a FWHM of 0."""
    return (Resolution if fwhm_kms else _Sharp).constant(fwhm_kms)


@dataclass(frozen=True)
class Pixels:
    """Pixels, in velocity about the observed wavelength `zero_aa`."""

    zero_aa: float
    low_kms: Floats
    high_kms: Floats
    resolution: Resolution
    fwhm_range_kms: tuple[float, float] | None = None  # if the FWHM varies, up to `resolution`'s

    @functools.cached_property
    def response(self) -> tuple[NDArray[np.int64], Singles]:
        """Each pixel's first cell, and its weights as a series in the resolution."""
        if not self.low_kms.size:
            return np.empty(0, np.int64), np.empty((1, 0, 0), np.float32)
        wave_aa = self.zero_aa * np.exp(0.5 * (self.low_kms + self.high_kms) / C_KMS)
        reach_kms = float(self.resolution.reach_kms(wave_aa).max())
        first_cell, n_taps = instrument.footprint(self.low_kms, self.high_kms, reach_kms)
        if wave_aa.size * n_taps * (_TERMS_IF_VARYING if self.fwhm_range_kms else 1) > _MAX_WEIGHTS:
            raise InputError(
                f"{wave_aa.size:,} pixels, each of which sees {n_taps:,} km/s, are too many. "
                "Give a larger --pixel-kms or a narrower --window."
            )
        cells = self.low_kms - first_cell, self.high_kms - first_cell, n_taps, 1.0
        if self.fwhm_range_kms:
            weights = instrument.weight_series(self.fwhm_range_kms, *cells)
        else:
            weights = instrument.pixel_weights(self.resolution, wave_aa, *cells)[None]
        singles = np.pad(weights.astype(np.float32), ((0, 0), (0, 0), (0, -n_taps % STRIDE)))
        return first_cell, aligned(singles[:, :1] if (singles == singles[:, :1]).all() else singles)


class Observer:
    """Some lines of one ion on some pixels, whose velocity 0 is the rest `wavelength_aa`.

    `reach_kms` is how far from each line its absorption is followed, and at least a shape's reach.
    """

    def __init__(
        self, lines: Sequence[Transition], wavelength_aa: float, pixels: Pixels, reach_kms: float
    ) -> None:
        self._lines = sorted(lines, key=lambda line: -line.area_kms_cm2)
        self._fwhm_range_kms = pixels.fwhm_range_kms
        first_cell, weights = pixels.response
        centres = np.array([offset_kms(line, wavelength_aa) for line in self._lines])
        room = reach_kms + MARGIN
        start = math.floor(np.min(first_cell, initial=int(centres.min() - room)))
        start -= int(start - first_cell[0]) % STRIDE if first_cell.size else 0
        end = np.max(first_cell + weights.shape[2], initial=int(centres.max() + room))
        self.native_kms = np.arange(start, end + 1, dtype=float)
        # The Lorentzian is symmetric in frequency, and is integrated over each cell.
        away_kms = -C_KMS * np.expm1(-np.arange(start - end - 1, end - start + 1) / C_KMS)
        self._optics = Optics(
            starts=centres - start,
            areas_kms_cm2=np.array([line.area_kms_cm2 for line in self._lines]),
            damping_kms=np.array([line.damping_kms / math.pi for line in self._lines]),
            wing=(1.0 / (away_kms**2 - 0.25)).astype(np.float32),
            first_cell=first_cell - start,
            weights=weights,
        )
        row = np.zeros(self.native_kms.size + STRIDE)
        self._scratch = Scratch._make(aligned(row) for _ in Scratch._fields)

    def observe(
        self, shapes: Shapes, logn: Floats, fwhm_kms: Floats | None = None, *, native: bool = False
    ) -> Observed:
        """Return the lines' flux for each shape, with its own column density and resolution."""
        optics = self._optics._replace(starts=self._optics.starts - shapes.depth.shape[1] // 2)
        n, n_terms, n_pixels = len(logn), len(optics.weights), len(optics.first_cell)
        terms: NDArray[np.floating] = np.ones((n, 1))
        if self._fwhm_range_kms and fwhm_kms is not None:
            variable = np.interp(np.log(fwhm_kms), np.log(self._fwhm_range_kms), (-1.0, 1.0))
            terms = np.polynomial.chebyshev.chebvander(variable, n_terms - 1)
        batch = Batch(
            shapes=shapes.depth,
            spans=shapes.spans,
            column_cm2=10.0 ** np.asarray(logn, float),
            terms=np.ascontiguousarray(terms, np.float32),
            flux=np.empty((n, n_pixels), np.float32),
            ew_kms=np.empty(n),
            native_depth=np.zeros((n if native else 0, self.native_kms.size), np.float32),
        )
        run_compiled(_observe, optics, batch, self._scratch)
        ew_rest_aa = batch.ew_kms * self._lines[0].wavelength_aa / C_KMS
        return Observed(batch.flux, ew_rest_aa, batch.native_depth)


def transmission(
    shape: Singles,
    logn: float,
    lines: Sequence[Transition],
    z: float,
    wave_low_aa: Floats,
    wave_high_aa: Floats,
    resolution: Resolution | float,
) -> tuple[Floats, float]:
    """Return one system's transmission in each pixel, and its strongest line's rest EW.

    The pixels' edges are observed vacuum wavelengths, and may be a whole spectrum or none.
    `resolution` may be a Gaussian's FWHM in km/s.
    """
    resolution = resolution if isinstance(resolution, Resolution) else gaussian(resolution)
    rest_aa = np.array([line.wavelength_aa for line in lines])
    centres_aa = rest_aa * (1.0 + z)
    reach_kms = max(line_reach_kms(line, logn, shape.size // 2) for line in lines)
    ratios = np.exp((reach_kms + resolution.reach_kms(centres_aa)) / C_KMS)
    is_near = np.zeros(len(wave_low_aa), bool)
    for centre_aa, ratio in zip(centres_aa, ratios, strict=True):
        is_near |= (wave_high_aa > centre_aa / ratio) & (wave_low_aa < centre_aa * ratio)
    low, high = (C_KMS * np.log(aa[is_near] / centres_aa[0]) for aa in (wave_low_aa, wave_high_aa))
    observer = Observer(lines, rest_aa[0], Pixels(centres_aa[0], low, high, resolution), reach_kms)
    seen = observer.observe(Shapes.of(shape[None]), np.array([logn]))
    flux = np.ones(is_near.size)
    flux[is_near] = seen.flux[0]
    return flux, float(seen.ew_rest_aa[0])
