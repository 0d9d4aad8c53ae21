"""The one prior on where absorbers lie, for components and interlopers, fits and searches.

All absorption comes in clumps. Each line of a clump may be followed by another, after a gap
of the same distribution. The system is a clump near the stated redshift; interlopers are clumps
that lie anywhere, as often as the surroundings show. So interlopers that copy a doublet pay twice
for every line. Densities are per km/s.
"""

import math

import numpy as np

from linenest.absorbers.options import Pair
from linenest.absorbers.prepare.arms import within
from linenest.absorbers.prepare.noise import AS_STATED
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import FOREST_DIMMING, System, aim_kms
from linenest.absorbers.prepare.tellurics import TELLURIC_BANDS_AA
from linenest.arrays import Floats
from linenest.atomic.lines import Transition

FOLLOWED = 0.15  # the chance that a line of a clump has another after it
TYPICAL_AREA_KMS = 20.0  # the median optical depth of a line, integrated over velocity
GAP_KMS = 70.0  # the mean gap within a clump
_FAR_SHARE, _FAR_GAP_KMS = 0.05, 1000.0  # these gaps, and errors of z, are far wider
_Z_ERROR_KMS = 50.0
_CLEAR_SPACING_KMS, _FOREST_SPACING_KMS = 3000.0, 300.0  # between clumps of interlopers
_RARE_WIDTH_KMS = 150.0  # interlopers of a greater equivalent width are rare


def gap_density(gap_kms: Floats) -> Floats:
    """Return the density of the gap between two lines of a clump."""
    near = np.exp(gap_kms * (-1.0 / GAP_KMS))
    return np.asarray((1.0 - _FAR_SHARE) / GAP_KMS * near + _FAR_SHARE / _FAR_GAP_KMS)


def centre_density(velocity_kms: Floats, window_kms: Pair) -> Floats:
    """Return the density of the system's column-weighted velocity in its window."""
    aim, scale_kms = aim_kms(window_kms), math.sqrt(2.0) * _Z_ERROR_KMS
    low, high = (math.erf((edge - aim) / scale_kms) for edge in window_kms)
    near = np.exp(-(((velocity_kms - aim) / scale_kms) ** 2))
    near *= (1.0 - _FAR_SHARE) / (0.5 * math.sqrt(math.pi) * scale_kms * (high - low))
    return np.asarray(near + _FAR_SHARE / (window_kms[1] - window_kms[0]))


def ln_system_density(sources: Floats, window_kms: Pair) -> Floats:
    """Return ln of the density of a set of components' velocities, given how many there are.

    `sources` holds log N, velocity and b, with shape (..., components, 3).
    """
    velocity_kms = sources[..., 1]
    if sources.shape[-2] == 1:
        return np.log(centre_density(velocity_kms[..., 0], window_kms))
    column, ordered = 10.0 ** sources[..., 0], np.sort(velocity_kms)
    centre_kms = np.vecdot(column, velocity_kms) / column.sum(axis=-1)
    ln_gaps = np.log(gap_density(ordered[..., 1:] - ordered[..., :-1])).sum(axis=-1)
    return np.asarray(np.log(centre_density(centre_kms, window_kms)) + ln_gaps)


def interloper_rate(region: Region) -> float:
    """Return how often a clump of interlopers lies in a region, from the lines around it.

    In a forest, or a real spectrum's telluric band, they blend, and counting misses most.
    """
    ends_aa = region.pixels["wave"][[0, -1]]
    in_band = region.noise != AS_STATED and within(ends_aa, TELLURIC_BANDS_AA).all()
    if region.dimming > FOREST_DIMMING or in_band:
        return 1.0 / _FOREST_SPACING_KMS
    return counted_rate(region.n_dips, region.searched_kms)


def counted_rate(n_lines: int, length_kms: float) -> float:
    """Return the rate of clumps where some lines lie in a length. Half of them follow another."""
    return (1.0 + 0.5 * n_lines) / (_CLEAR_SPACING_KMS + length_kms)


def strength_density(area_kms: Floats) -> Floats:
    """Return the density of a line's ln(area), which is the kernels' prior on log N."""
    offset_dex = np.log10(area_kms / TYPICAL_AREA_KMS)
    square = (2.0 * offset_dex / (1.0 + np.sqrt(1.0 + 4.0 * offset_dex**2))) ** 2
    return np.asarray((1.0 - square) ** 2 / (1.0 + square) / (2.0 * math.log(10.0)))


def rarity(width_kms: Floats) -> Floats:
    """Return how much rarer an equivalent width is among interlopers than among known systems."""
    return np.asarray((1.0 + width_kms / _RARE_WIDTH_KMS) ** -2)


def companion_rate(system: System, z: float) -> float:
    """Return how often a known ion has a clump about a redshift: at even odds, if the system's."""
    low, high = system.window_kms
    return 0.5 / (high - low) if z == system.z else 0.5 / _CLEAR_SPACING_KMS


def ln_clumps_density(sources: Floats, rate: float, line: Transition) -> Floats:
    """Return ln of the density of a set of lines that form any number of clumps at some rate.

    `sources` is as in `ln_system_density`, for this transition.
    """
    place_kms, area_kms = sources[..., 1], 10.0 ** sources[..., 0] * line.area_kms_cm2
    core_kms = area_kms / (1.0 + area_kms / (4.0 * sources[..., 2]))  # a black one is 4 b wide
    width_kms = np.maximum(core_kms, 2.0 * np.sqrt(area_kms * line.damping_kms))
    if sources.shape[-2] == 1:
        return np.asarray(np.log(rate * rarity(width_kms[..., 0])))
    by_place = np.sort(place_kms + 1j * width_kms)  # which sorts both in one call
    place_kms, width_kms = by_place.real, by_place.imag
    is_near = np.abs(place_kms[..., None] - place_kms[..., None, :]) < 2.0 * GAP_KMS
    shares = rarity(np.vecdot(is_near, width_kms[..., None, :]))
    # Half of all clumps have a partner, as in a doublet, within the far gap.
    later = (rate + 0.5 / _FAR_GAP_KMS) * np.maximum(shares[..., 1:], shares[..., :-1])
    later += FOLLOWED * gap_density(place_kms[..., 1:] - place_kms[..., :-1])
    return np.asarray(np.log(rate * shares.min(axis=-1)) + np.log(later).sum(axis=-1))


def clumps(velocity_kms: Floats) -> list[Pair]:
    """Return the ranges into which some lines fall, parted at gaps well above the usual."""
    spans: list[Pair] = []
    for line_kms in sorted(velocity_kms.tolist()):
        is_joined = spans and line_kms <= spans[-1][1] + GAP_KMS
        blue_kms = spans.pop()[0] if is_joined else line_kms - 0.5 * GAP_KMS
        spans.append((blue_kms, line_kms + 0.5 * GAP_KMS))
    return spans
