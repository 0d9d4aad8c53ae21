"""Broad troughs, which hold no path: the quasar's own outflows, and deep telluric bands."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from linenest.absorbers.prepare.transitions import TELLURIC_BANDS_AA
from linenest.arrays import Bools, Floats
from linenest.finder.detect.continuum import BIN_KMS, Bins, smooth
from linenest.finder.detect.spans import NOWHERE, inside, runs
from linenest.finder.detect.species import INFALL_KMS, doublet, position_kms, rest_kms

# As in the balnicity index of Weymann et al. (1991): under 90% of the continuum for 2,000 km/s.
_LEAST_DEPTH, _LEAST_WIDTH_KMS = 0.1, 2000.0
_SOLID_DEPTH = 0.18  # over three quarters of a trough, which a row of narrow lines is not
_LEAST_SNR = 8.0
_MARGIN_KMS = 400.0
_ENVELOPE_KMS, _ENVELOPE_STEP = 40_000.0, 5
_EMISSION_AA = ((1200, 1265), (1385, 1415), (1520, 1580), (1870, 1930), (2760, 2840), (4800, 5030))
_OPAQUE_AIR_AA = ((7570.0, 7720.0), (13_200.0, 15_100.0), (17_700.0, 19_900.0))
_OXYGEN_AA = (7620.0, 6880.0)
_A_BAND_CORE_AA = (7594.0, 7665.0)
_LEAST_BAND_SHARE, _LEAST_A_BAND_SHARE = 0.15, 0.75  # of pixels in lines
_FASTEST_OUTFLOW_KMS = 30_000.0
_ECHOING_LINES = ("SiIV 1393", "SiIV 1402", "NV 1238", "NV 1242", "AlIII 1854", "AlIII 1862")


@dataclass(frozen=True)
class Troughs:
    """One arm against a continuum too stiff to follow a trough, and beneath the emission lines."""

    bins: Bins
    depth: Floats
    spans_kms: Floats

    @classmethod
    def of(cls, bins: Bins, quasar_kms: float) -> Troughs:
        emission_kms = quasar_kms + position_kms(np.array(_EMISSION_AA, float))
        is_free = (bins.weight > 0) & ~inside(bins.centre_kms, emission_kms)
        troughs = cls(bins, np.zeros_like(bins.flux), NOWHERE)
        for _ in range(2):  # the troughs found first no longer drag the envelope down
            is_free &= ~inside(bins.centre_kms, troughs.spans_kms)
            if is_free.any():
                troughs = cls._under(bins, _envelope(bins, is_free))
            if not troughs.spans_kms.size:
                break
        return troughs

    @classmethod
    def _under(cls, bins: Bins, level: Floats) -> Troughs:
        depth = 1.0 - np.divide(bins.flux, level, out=np.ones_like(level), where=level > 0)
        weight = bins.weight * level**2
        blurred = smooth(weight * depth, BIN_KMS) / (smooth(weight, BIN_KMS) + 1e-300)
        dips, found = runs(np.where(weight > 0, blurred, depth) > _LEAST_DEPTH), []
        for first, end in dips[np.diff(dips)[:, 0] * BIN_KMS >= _LEAST_WIDTH_KMS]:
            own = slice(first, end)
            is_sure = weight[own] @ depth[own] > _LEAST_SNR * np.sqrt(weight[own].sum())
            is_solid = np.percentile(smooth(depth[own], 0.5 * BIN_KMS), 25) > _SOLID_DEPTH
            if is_sure and is_solid and np.mean(weight[own] > 0) > 0.5:
                found.append(bins.centre_kms[[first, end - 1]] + [-_MARGIN_KMS, _MARGIN_KMS])
        return cls(bins, depth, np.reshape(found, (-1, 2)))

    def with_echoes(self, outflows_kms: Floats, quasar_kms: float) -> Floats:
        """Return the troughs, and the fainter ones that the same outflows make in other ions."""
        found = list(self.spans_kms)
        for name in _ECHOING_LINES:
            for span_kms in outflows_kms + quasar_kms + rest_kms(name):
                depth = self.depth[slice(*np.searchsorted(self.bins.centre_kms, span_kms))]
                if depth.size and np.median(depth) > _LEAST_DEPTH:
                    found.append(span_kms)
        return np.reshape(found, (-1, 2))


def _envelope(bins: Bins, is_free: Bools) -> Floats:
    flux = ndimage.uniform_filter1d(bins.flux[is_free], _ENVELOPE_STEP)[::_ENVELOPE_STEP]
    size = min(round(_ENVELOPE_KMS / (_ENVELOPE_STEP * BIN_KMS)), flux.size) | 1
    level = ndimage.median_filter(flux, size, mode="reflect")
    return np.asarray(np.interp(bins.centre_kms, bins.centre_kms[is_free][::_ENVELOPE_STEP], level))


def find_outflows(arms: list[Troughs], quasar_kms: float) -> Floats:
    """Return the velocities, about the quasar, of the troughs that are its broad absorption lines.

    They are those of C IV, or of Mg II if the spectrum starts too far to the red for that.
    """
    line_kms = doublet("CIV").rest_kms + quasar_kms
    if all(arm.bins.centre_kms[0] > line_kms for arm in arms):
        line_kms = doublet("MgII").rest_kms + quasar_kms
    spans_kms = np.concatenate([NOWHERE, *(arm.spans_kms for arm in arms)])
    is_air = inside(spans_kms.ravel(), position_kms(np.array(_OPAQUE_AIR_AA))).reshape(-1, 2)
    velocities_kms = spans_kms[~is_air.all(axis=1)] - line_kms
    middle_kms = velocities_kms.mean(axis=1)
    return np.asarray(
        velocities_kms[(middle_kms > -_FASTEST_OUTFLOW_KMS) & (middle_kms < INFALL_KMS)]
    )


def absorbing_bands(pixel_kms: Floats, is_line: Bools) -> Floats:
    """Return the telluric bands that were not corrected: those with lines nearly all along them."""

    def absorbed_shares(band_kms: Floats, n_parts: int) -> Floats:
        if band_kms[0] < pixel_kms[0] or pixel_kms[-1] < band_kms[1]:
            return np.zeros(n_parts)
        edges = np.searchsorted(pixel_kms, np.linspace(band_kms[0], band_kms[1], n_parts + 1))
        # A part with no pixels went with a trough.
        return np.array(
            [is_line[a:b].mean() if b > a else 1.0 for a, b in itertools.pairwise(edges)]
        )

    bands_kms = position_kms(np.array(TELLURIC_BANDS_AA))
    is_absorbing = np.array(
        [np.sum(absorbed_shares(own, 5) > _LEAST_BAND_SHARE) >= 4 for own in bands_kms]
    )
    # Oxygen's B band can look like one doublet, but never comes without the A band.
    if absorbed_shares(position_kms(np.array(_A_BAND_CORE_AA)), 8).mean() > _LEAST_A_BAND_SHARE:
        is_absorbing[np.searchsorted(bands_kms[:, 1], position_kms(np.array(_OXYGEN_AA)))] = True
    return np.asarray(bands_kms[is_absorbing] + [-_MARGIN_KMS, _MARGIN_KMS])
