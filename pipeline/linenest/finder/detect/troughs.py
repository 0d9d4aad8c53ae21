"""Broad troughs, which hold no path: the quasar's own outflows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from linenest.absorbers.prepare.background import TROUGH_DEPTH, WIDEST_DIP_KMS, Stretch
from linenest.absorbers.prepare.continuum import KNOT_KMS
from linenest.absorbers.prepare.noise import STRAY_SIGMAS
from linenest.absorbers.prepare.tellurics import OPAQUE_AIR_AA
from linenest.arrays import Bools, Floats
from linenest.finder.detect.spans import NOWHERE, inside, runs
from linenest.finder.detect.species import INFALL_KMS, doublet, position_kms, rest_kms

_SOLID_DEPTH = 0.18  # over three quarters of a trough, which a row of narrow lines is not
MARGIN_KMS = 400.0
_FASTEST_OUTFLOW_KMS = 30_000.0
_WIDEST_ABSORBER_KMS = 5000.0  # with both lines and the margins
_EMISSION_AA = ((1200, 1265), (1385, 1415), (1520, 1580), (1870, 1930), (2760, 2840), (4800, 5030))
_ECHOING_LINES = ("SiIV 1393", "SiIV 1402", "NV 1238", "NV 1242", "AlIII 1854", "AlIII 1862")


@dataclass(frozen=True)
class Bins:
    """An arm in even bins of velocity."""

    centre_kms: Floats
    flux: Floats  # interpolated where there are no data
    weight: Floats

    @classmethod
    def of(cls, stretch: Stretch) -> Bins:
        at_kms, weight = stretch.position_kms, stretch.error**-2.0
        cell = ((at_kms - at_kms[0]) / KNOT_KMS + 0.5).astype(np.intp)
        total = np.asarray(np.bincount(cell, weight), float)
        centre_kms, has_data = at_kms[0] + KNOT_KMS * np.arange(total.size), total > 0
        mean = np.bincount(cell, weight * stretch.flux)[has_data] / total[has_data]
        return cls(centre_kms, np.interp(centre_kms, centre_kms[has_data], mean), total)


def _smooth(values: Floats, sigma_bins: float) -> Floats:
    return np.asarray(ndimage.gaussian_filter1d(values, sigma_bins, mode="nearest"))


@dataclass(frozen=True)
class Troughs:
    """One arm against a continuum too stiff to follow a trough, and beneath the emission lines."""

    bins: Bins
    depth: Floats
    spans_kms: Floats

    @classmethod
    def of(cls, stretch: Stretch, quasar_kms: float) -> Troughs:
        bins = Bins.of(stretch)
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
        blurred = _smooth(weight * depth, 1.0) / (_smooth(weight, 1.0) + 1e-300)
        dips, found = runs(np.where(weight > 0, blurred, depth) > TROUGH_DEPTH), []
        for first, end in dips[np.diff(dips)[:, 0] * KNOT_KMS >= WIDEST_DIP_KMS]:
            part = slice(first, end)
            is_sure = weight[part] @ depth[part] > STRAY_SIGMAS * np.sqrt(weight[part].sum())
            is_solid = np.percentile(_smooth(depth[part], 0.5), 25) > _SOLID_DEPTH
            if is_sure and is_solid and np.mean(weight[part] > 0) > 0.5:
                found.append(bins.centre_kms[[first, end - 1]] + [-MARGIN_KMS, MARGIN_KMS])
        return cls(bins, depth, np.reshape(found, (-1, 2)))

    def sorted(
        self, outflows_kms: Floats, quasar_kms: float, air_kms: Floats
    ) -> tuple[Floats, Floats]:
        """Return the stretches that hold no path, and the troughs that may be wide absorbers.

        The first are the bands of the air, the outflows in every ion, and troughs too wide for gas.
        """
        echoes_kms = [outflows_kms + quasar_kms + rest_kms(name) for name in _ECHOING_LINES]
        lost_kms = [*air_kms, *(s for s in np.concatenate(echoes_kms) if self.is_dim(s))]
        known_kms = [*echoes_kms, air_kms, position_kms(np.array(OPAQUE_AIR_AA))]
        known_kms += [outflows_kms + quasar_kms + doublet(ion).rest_kms for ion in ("CIV", "MgII")]
        known_kms.append(np.array([[0.0, rest_kms("HI 1215") + quasar_kms + INFALL_KMS]]))
        is_lost = inside(self.spans_kms.mean(axis=1), np.concatenate(known_kms))
        is_lost |= np.diff(self.spans_kms)[:, 0] > _WIDEST_ABSORBER_KMS
        return np.reshape([*lost_kms, *self.spans_kms[is_lost]], (-1, 2)), self.spans_kms[~is_lost]

    def is_dim(self, span_kms: Floats) -> bool:
        depth = self.depth[slice(*np.searchsorted(self.bins.centre_kms, span_kms))]
        return bool(depth.size and np.median(depth) > TROUGH_DEPTH)


def _envelope(bins: Bins, is_free: Bools) -> Floats:
    """Return a running median that is longer than any outflow."""
    flux = ndimage.uniform_filter1d(bins.flux[is_free], 5)
    size = min(round(4 / 3 * _FASTEST_OUTFLOW_KMS / KNOT_KMS), flux.size) | 1
    level = ndimage.median_filter(flux, size, mode="reflect")
    return np.asarray(np.interp(bins.centre_kms, bins.centre_kms[is_free], level))


def find_outflows(arms: list[Troughs], quasar_kms: float) -> Floats:
    """Return the velocities, about the quasar, of the troughs that are its broad absorption lines.

    They are those of C IV, or of Mg II if the spectrum starts too far to the red for that.
    """
    line_kms = doublet("CIV").rest_kms + quasar_kms
    if all(arm.bins.centre_kms[0] > line_kms for arm in arms):
        line_kms = doublet("MgII").rest_kms + quasar_kms
    spans_kms = np.concatenate([NOWHERE, *(arm.spans_kms for arm in arms)])
    spans_kms = spans_kms[[not _has_iron(arms, span, quasar_kms) for span in spans_kms]]
    is_air = inside(spans_kms.ravel(), position_kms(np.array(OPAQUE_AIR_AA))).reshape(-1, 2)
    velocities_kms = spans_kms[~is_air.all(axis=1)] - line_kms
    middle_kms = velocities_kms.mean(axis=1)
    return np.asarray(
        velocities_kms[(middle_kms > -_FASTEST_OUTFLOW_KMS) & (middle_kms < INFALL_KMS)]
    )


def _has_iron(arms: list[Troughs], span_kms: Floats, quasar_kms: float) -> bool:
    """Say whether a trough is Mg II in front of the quasar, as its lines of Fe II would show."""
    magnesium = doublet("MgII")
    gas_kms = (
        span_kms + np.array([MARGIN_KMS, -MARGIN_KMS - magnesium.spacing_kms]) - magnesium.rest_kms
    )
    lines_kms = [gas_kms + rest_kms(name) for name in ("FeII 2382", "FeII 2600")]
    return bool(
        np.ptp(span_kms) < _WIDEST_ABSORBER_KMS
        and gas_kms[1] < quasar_kms - _FASTEST_OUTFLOW_KMS
        and lines_kms[0][0] > rest_kms("HI 1215") + quasar_kms
        and all(any(arm.is_dim(line_kms) for arm in arms) for line_kms in lines_kms)
    )
