"""From a quasar's arms, as observed, to the normalised pixels that are searched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.absorbers.prepare.background import WIDEST_DIP_KMS, Background, Stretch
from linenest.absorbers.prepare.continuum import LEVEL_PRIOR, beside_lyman_alpha
from linenest.absorbers.prepare.filters import median
from linenest.absorbers.prepare.tellurics import uncorrected_bands_aa
from linenest.arrays import Floats
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.finder.detect.spans import inside
from linenest.finder.detect.species import INFALL_KMS, Doublet, position_kms, shift_kms
from linenest.finder.detect.troughs import MARGIN_KMS, Troughs, find_outflows
from linenest.io.spectrum import Spectrum

LYMAN_ALPHA_KMS = float(position_kms(1215.67))
_LEAST_PIXELS = 30
_FOREST_MARGIN_KMS = 1000.0

PIXEL = np.dtype(
    [
        *[(name, float) for name in ("position_kms", "depth", "weight", "sigma_kms")],
        *[(name, float) for name in ("continuum_error", "continuum_length_kms")],
        *[(name, bool) for name in ("is_line", "is_sky", "is_spike")],
        ("arm", np.intp),
    ],
    align=True,
)
"""`depth` is 1 - flux / continuum, `weight` its inverse variance and `sigma_kms` the width of an
unresolved line."""


@dataclass(frozen=True)
class Sightline:
    """The usable pixels of all arms, by increasing wavelength, from Lyman-alpha emission on."""

    pixels: NDArray[np.void]
    quasar_kms: float  # c ln(1 + z)
    outflows_kms: Floats  # the velocities of broad absorption lines, about the quasar

    @classmethod
    def of(cls, arms: Sequence[Spectrum], z_qso: float) -> Sightline:
        """Normalise arms, each of which has its resolution."""
        quasar_kms = float(shift_kms(z_qso))
        lyman_alpha_kms = LYMAN_ALPHA_KMS + quasar_kms
        stretches = {index: _redward(arm, lyman_alpha_kms) for index, arm in enumerate(arms)}
        usable = {index: stretch for index, stretch in stretches.items() if _is_usable(stretch)}
        found = [Troughs.of(stretch, quasar_kms) for stretch in usable.values()]
        outflows_kms = find_outflows(found, quasar_kms)
        parts = [np.empty(0, PIXEL)]
        for (index, stretch), troughs in zip(usable.items(), found, strict=True):
            air_kms = position_kms(uncorrected_bands_aa(arms[index]))
            air_kms += [-MARGIN_KMS, MARGIN_KMS]
            lost_kms = np.concatenate([troughs.with_echoes(outflows_kms, quasar_kms), air_kms])
            stretch = stretch.keeping(~inside(stretch.position_kms, lost_kms))
            if _is_usable(stretch):
                parts.append(_normalise(arms[index], stretch, lyman_alpha_kms))
                parts[-1]["arm"] = index
        pixels = np.concatenate(parts)
        return cls(
            pixels[np.argsort(pixels["position_kms"], kind="stable")], quasar_kms, outflows_kms
        )

    def searched_kms(self, doublet: Doublet) -> tuple[float, float]:
        """Return the positions between which a doublet's stronger line is sought."""
        return (
            LYMAN_ALPHA_KMS + self.quasar_kms + _FOREST_MARGIN_KMS,
            doublet.rest_kms + self.quasar_kms + INFALL_KMS,
        )


def _line_sigma_kms(arm: Spectrum) -> tuple[Floats, Floats]:
    """Return the width of each pixel, and the sigma of an unresolved line there."""
    assert arm.resolution is not None
    pixel_kms = ndimage.minimum_filter1d(np.gradient(position_kms(arm.wave_aa)), 3)
    blur_kms = SIGMA_PER_FWHM * arm.resolution.fwhm_kms(arm.wave_aa)
    return pixel_kms, np.hypot(blur_kms, pixel_kms / math.sqrt(12.0))


def _redward(arm: Spectrum, bluest_kms: float) -> Stretch:
    """Return the good pixels beyond a position."""
    position = position_kms(arm.wave_aa)
    (index,) = np.nonzero(np.isfinite(arm.error) & (position > bluest_kms))
    pixel_kms, blur_kms = (median(values) for values in _line_sigma_kms(arm))
    error = arm.error[index]
    if index.size:
        error = np.clip(error, 1e-4 * median(error), 1e8 * median(error))
    stretch = Stretch(index, position[index], arm.flux[index], error, pixel_kms, blur_kms)
    return stretch.without_strays()


def _is_usable(stretch: Stretch) -> bool:
    is_enough = stretch.flux.size >= _LEAST_PIXELS
    return is_enough and float(np.ptp(stretch.position_kms)) > 0.5 * WIDEST_DIP_KMS


def _normalise(arm: Spectrum, stretch: Stretch, lyman_alpha_kms: float) -> NDArray[np.void]:
    least = beside_lyman_alpha(stretch.position_kms - lyman_alpha_kms)
    seen = Background.of(stretch, least_looseness=least)
    error = seen.error * seen.noise.line_scale(stretch.blur_kms / stretch.pixel_kms)
    pixels = np.zeros(stretch.flux.size, PIXEL)
    pixels["position_kms"] = stretch.position_kms
    pixels["sigma_kms"] = _line_sigma_kms(arm)[1][stretch.index]
    pixels["depth"] = 1.0 - stretch.flux / np.where(seen.level > 0, seen.level, 1.0)
    pixels["weight"] = (seen.level / error) ** 2 * np.where(seen.is_bright, 1e-4, 1.0)
    pixels["continuum_error"], pixels["continuum_length_kms"] = seen.spline.uncertainty()
    pixels["is_line"], pixels["is_spike"] = seen.is_line, seen.is_bright
    pixels["is_sky"] = seen.is_sky | (arm.bright_sky is not None and arm.bright_sky[stretch.index])
    return np.compress((seen.level > 0) & (pixels["continuum_error"] < LEVEL_PRIOR), pixels)
