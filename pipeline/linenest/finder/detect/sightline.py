"""From a quasar's arms, as observed, to the normalised pixels that are searched."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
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
from linenest.finder.detect.spans import NOWHERE, inside, overlap
from linenest.finder.detect.species import INFALL_KMS, Doublet, doublet, position_kms, shift_kms
from linenest.finder.detect.troughs import MARGIN_KMS, Troughs, find_outflows
from linenest.finder.detect.wide import Account, as_doublets
from linenest.io.spectrum import Spectrum

LYMAN_ALPHA_KMS = float(position_kms(1215.67))
# Our galaxy's damped line, which the Earth's own emission splits into what looks like a pair.
_OUR_LYMAN_ALPHA_KMS = LYMAN_ALPHA_KMS + np.array([-1500.0, 1500.0])
_LEAST_PIXELS = 30
_FOREST_MARGIN_KMS = 1000.0
_GALAXY_KMS = 600.0  # no gas comes towards us faster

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
    """The usable pixels of all arms, by increasing wavelength."""

    pixels: NDArray[np.void]
    quasar_kms: float  # c ln(1 + z)
    outflows_kms: Floats  # the velocities of broad absorption lines, about the quasar
    has_forest: bool  # or else they begin at Lyman-alpha emission
    wide_kms: Floats  # the troughs that are doublets
    wide: list[list[Account]]  # of each, as the ions that could make it

    @classmethod
    def of(cls, arms: Sequence[Spectrum], z_qso: float, ions: Iterable[str] = ()) -> Sightline:
        """Normalise arms, each of which has its resolution. The forest stays if `ions` need it."""
        quasar_kms = float(shift_kms(z_qso))
        lyman_alpha_kms = LYMAN_ALPHA_KMS + quasar_kms
        has_forest = any(doublet(ion).is_in_forest for ion in ions)
        sides = [(lyman_alpha_kms, math.inf)] + [(0.0, lyman_alpha_kms)] * has_forest
        usable = [
            (index, stretch, Troughs.of(stretch, quasar_kms))
            for side_kms in sides
            for index, arm in enumerate(arms)
            if _is_usable(stretch := _between(arm, *side_kms))
        ]
        outflows_kms = find_outflows(
            [
                troughs
                for _, stretch, troughs in usable
                if stretch.position_kms[0] > lyman_alpha_kms
            ],
            quasar_kms,
        )
        parts, doubts_kms = [np.empty(0, PIXEL)], [NOWHERE]
        for index, stretch, troughs in usable:
            air_kms = position_kms(uncorrected_bands_aa(arms[index]))
            air_kms = np.vstack(
                [air_kms + np.array([-MARGIN_KMS, MARGIN_KMS]), _OUR_LYMAN_ALPHA_KMS]
            )
            lost_kms, doubtful_kms = troughs.sorted(outflows_kms, quasar_kms, air_kms)
            kept = stretch.keeping(~inside(stretch.position_kms, lost_kms))
            if _is_usable(kept):
                parts.append(_normalise(arms[index], kept, lyman_alpha_kms, doubtful_kms))
                parts[-1]["arm"] = index
                doubts_kms.append(doubtful_kms)
        pixels = np.concatenate(parts)
        pixels = pixels[np.argsort(pixels["position_kms"], kind="stable")]
        wide_kms, wide = [], []
        for span_kms in overlap(np.concatenate(doubts_kms)):
            in_trough = inside(pixels["position_kms"], span_kms[None])
            if accounts := as_doublets(pixels[in_trough], quasar_kms):
                wide_kms.append(span_kms)
                wide.append(accounts)
            else:
                pixels = pixels[~in_trough]
        return cls(
            pixels, quasar_kms, outflows_kms, has_forest, np.reshape(wide_kms, (-1, 2)), wide
        )

    def searched_kms(self, doublet: Doublet) -> tuple[float, float]:
        """Return the positions between which a doublet's stronger line is sought."""
        clear_kms = LYMAN_ALPHA_KMS + self.quasar_kms + _FOREST_MARGIN_KMS
        return (
            max(doublet.rest_kms - _GALAXY_KMS, 0.0 if doublet.is_in_forest else clear_kms),
            doublet.rest_kms + self.quasar_kms + INFALL_KMS,
        )


def _line_sigma_kms(arm: Spectrum) -> tuple[Floats, Floats]:
    """Return the width of each pixel, and the sigma of an unresolved line there."""
    assert arm.resolution is not None
    pixel_kms = ndimage.minimum_filter1d(np.gradient(position_kms(arm.wave_aa)), 3)
    blur_kms = SIGMA_PER_FWHM * arm.resolution.fwhm_kms(arm.wave_aa)
    return pixel_kms, np.hypot(blur_kms, pixel_kms / math.sqrt(12.0))


def _between(arm: Spectrum, bluest_kms: float, reddest_kms: float) -> Stretch:
    """Return the good pixels between two positions."""
    position = position_kms(arm.wave_aa)
    (index,) = np.nonzero(
        np.isfinite(arm.error) & (position > bluest_kms) & (position <= reddest_kms)
    )
    pixel_kms, blur_kms = (median(values) for values in _line_sigma_kms(arm))
    error = arm.error[index]
    if index.size:
        error = np.clip(error, 1e-4 * median(error), 1e8 * median(error))
    stretch = Stretch(index, position[index], arm.flux[index], error, pixel_kms, blur_kms)
    return stretch.without_strays()


def _is_usable(stretch: Stretch) -> bool:
    is_enough = stretch.flux.size >= _LEAST_PIXELS
    return is_enough and float(np.ptp(stretch.position_kms)) > 0.5 * WIDEST_DIP_KMS


def _normalise(
    arm: Spectrum, stretch: Stretch, lyman_alpha_kms: float, troughs_kms: Floats
) -> NDArray[np.void]:
    least = beside_lyman_alpha(stretch.position_kms - lyman_alpha_kms)
    is_hidden = inside(stretch.position_kms, troughs_kms) if troughs_kms.size else None
    seen = Background.of(stretch, is_hidden=is_hidden, least_looseness=least)
    error = seen.error * seen.noise.line_scale(stretch.blur_kms / stretch.pixel_kms)
    pixels = np.zeros(stretch.flux.size, PIXEL)
    pixels["position_kms"] = stretch.position_kms
    pixels["sigma_kms"] = _line_sigma_kms(arm)[1][stretch.index]
    pixels["depth"] = 1.0 - stretch.flux / np.where(seen.level > 0, seen.level, 1.0)
    pixels["weight"] = (seen.level / error) ** 2 * np.where(seen.is_bright, 1e-4, 1.0)
    pixels["continuum_error"], pixels["continuum_length_kms"] = seen.spline.uncertainty()
    pixels["is_line"], pixels["is_spike"] = seen.is_line, seen.is_bright
    pixels["is_line"] |= is_hidden is not None and is_hidden
    pixels["is_sky"] = seen.is_sky | (arm.bright_sky is not None and arm.bright_sky[stretch.index])
    return np.compress((seen.level > 0) & (pixels["continuum_error"] < LEVEL_PRIOR), pixels)
