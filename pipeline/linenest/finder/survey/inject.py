"""Mock systems, put into a quasar's own spectrum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS
from linenest.finder.detect.species import USUAL_IONS, doublet, shift_kms
from linenest.io.spectrum import Spectrum
from linenest.mocks.model import open_model
from linenest.mocks.observe import transmission
from linenest.mocks.shapes import ShapeMaker
from linenest.mocks.widths import Widths, family_of

# Systems this far apart go into one copy of the spectrum: they are sparser than real ones.
_APART_KMS = 20_000.0
_LEAST_DV90_PER_EW = 0.8  # a line cannot be much stronger than it is wide
_WIDEST_DV90_KMS = 550.0
_HOST_DEPTH = 4.0  # the optical depth of a host, over that of the doublet
_LOG_DEPTHS = np.linspace(-3.0, 5.0, 33)  # of the optical depth's integral, in km/s


@dataclass(frozen=True)
class Mock:
    ion: str
    z: float
    shape: NDArray[np.float32]
    logn: float
    dv90_kms: float


def draw_mocks(
    ion: str, z: Floats, ew_range_aa: tuple[float, float], rng: np.random.Generator
) -> list[Mock]:
    """Return systems whose rest equivalent widths are spread evenly in the logarithm."""
    line, widths = LineList.load().of_ion(ion)[0], Widths.of_family(family_of(ion))
    low, high = np.log(ew_range_aa)
    shares = (rng.permutation(z.size) + rng.random(z.size)) / z.size
    ew_kms = np.exp(low + shares * (high - low)) * C_KMS / line.wavelength_aa
    least_kms, quantiles = _LEAST_DV90_PER_EW * ew_kms, np.linspace(0.0, 1.0, 200)
    too_narrow = np.interp(least_kms, widths.at(quantiles), quantiles)
    dv90_kms = np.maximum(
        widths.at(rng.uniform(too_narrow, 1.0)), np.minimum(least_kms, _WIDEST_DV90_KMS)
    )
    shapes = ShapeMaker(open_model(None).parts, int(rng.integers(2**62))).draw(dv90_kms)
    mocks = []
    for own_z, shape, ew, dv90 in zip(z, shapes.depth, ew_kms, dv90_kms, strict=True):
        growth_kms = -np.expm1(-np.outer(10.0**_LOG_DEPTHS, shape[shape > 0])).sum(axis=1)
        log_depth = float(np.interp(math.log(ew), np.log(growth_kms), _LOG_DEPTHS))
        mocks.append(
            Mock(ion, float(own_z), shape, log_depth - math.log10(line.area_kms_cm2), float(dv90))
        )
    return mocks


def sparse_batches(mocks: Sequence[Mock]) -> list[list[Mock]]:
    """Deal systems of one ion, in order of redshift, into copies of the spectrum."""
    batches: list[list[Mock]] = []
    for mock in mocks:
        has_room = (
            batch for batch in batches if shift_kms(mock.z) - shift_kms(batch[-1].z) > _APART_KMS
        )
        if (batch := next(has_room, None)) is None:
            batches.append(batch := [])
        batch.append(mock)
    return batches


def absorb(arm: Spectrum, mock: Mock, lines: slice | None = None) -> tuple[Floats, float]:
    """Return a doublet's transmission in each pixel, and its rest equivalent width."""
    assert arm.resolution is not None
    steps_aa = np.diff(arm.wave_aa)
    half_aa = 0.5 * np.minimum(np.append(steps_aa, np.inf), np.append(np.inf, steps_aa))
    # The search weighs the further lines of a rarer ion too.
    lines = lines or slice(2 if mock.ion in USUAL_IONS else 4)
    return transmission(
        mock.shape,
        mock.logn,
        LineList.load().of_ion(mock.ion)[lines],
        mock.z,
        arm.wave_aa - half_aa,
        arm.wave_aa + half_aa,
        arm.resolution,
    )


def _hosts(mock: Mock) -> list[Mock]:
    """Return the other ions without which the search would doubt a system, with its profile."""
    line_list = LineList.load()
    logn = mock.logn + math.log10(_HOST_DEPTH * line_list.of_ion(mock.ion)[0].area_kms_cm2)
    lines = [line_list.of_ion(name)[0] for name in doublet(mock.ion).hosts]
    return [
        replace(mock, ion=line.ion, logn=logn - math.log10(line.area_kms_cm2)) for line in lines
    ]


def inject(
    arms: Sequence[Spectrum], mocks: Sequence[Mock], rng: np.random.Generator
) -> list[Spectrum]:
    """Return the arms with the systems in them, and with as much noise as before."""
    injected, hosts = [], [host for mock in mocks for host in _hosts(mock)]
    for arm in arms:
        kept = np.prod([absorb(arm, mock)[0] for mock in (*mocks, *hosts)], axis=0)
        lost_noise = np.nan_to_num(arm.error) * np.sqrt(np.maximum(1.0 - kept**2, 0.0))
        injected.append(
            replace(arm, flux=arm.flux * kept + lost_noise * rng.normal(size=kept.size))
        )
    return injected
