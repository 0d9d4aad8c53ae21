"""Foreground gas, like the Milky Way's, that runs on past the edge of the field.

It may be patchy and have several velocities. It meets a galaxy wherever their velocities cross, so
it must be set aside before the galaxy can be found as a connected source.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats, Reals
from linenest.rings.initial_fit import fit_plane

LEAST_RIM_SHARE, LEAST_ONE_SIDED_SHARE = 0.05, 0.3  # that the main foreground covers
LEAST_RIM_PIXELS = 12
_LEAST_COVER = 0.004  # of the rim at one velocity; noise peaks cover less
_LEAST_RIM_BRIGHTNESS = 0.65  # over that of the whole field; a galaxy fades more
_MARGIN = 1.5  # by which gas inside the field may be brighter or wider than on the rim


class Lines(NamedTuple):
    """Some lines in each pixel, of shape (M, ny, nx) and NaN where absent. Speeds are in km/s."""

    intensity: Reals
    velocity: Reals
    dispersion: Reals


@dataclass(frozen=True, eq=False)
class Foreground:
    """A range of velocities, and what the rim of the field shows of the gas in it."""

    low_kms: float
    high_kms: float
    velocities_kms: Floats
    """Of its lines on the rim, in order."""
    intensity: float
    """Of the usual pixel."""
    brightest: float
    widest_kms: float

    @property
    def velocity_kms(self) -> float:
        return float(np.median(self.velocities_kms))

    def spans(self, velocity_kms: Reals) -> Bools:
        return (velocity_kms >= self.low_kms) & (velocity_kms <= self.high_kms)

    def could_be(self, lines: Lines) -> Bools:
        """Mark the lines that have its velocities, and are no brighter or wider than its own."""
        is_like = (lines.intensity <= self.brightest) & (lines.dispersion <= self.widest_kms)
        return self.spans(lines.velocity) & is_like

    def intensity_between(self, low_kms: Reals, high_kms: Reals) -> Reals:
        """Return how much of it a pixel is expected to have between two velocities."""
        first, last = (np.searchsorted(self.velocities_kms, end) for end in (low_kms, high_kms))
        return np.asarray(self.intensity * (last - first) / self.velocities_kms.size)


def could_be_foreground(foregrounds: Sequence[Foreground], lines: Lines) -> Bools:
    none = np.zeros(lines.velocity.shape, bool)
    return np.asarray(np.any([none, *(each.could_be(lines) for each in foregrounds)], axis=0))


def find_foregrounds(lines: Lines, rim: Bools, channel_kms: float) -> list[Foreground]:
    """Return the ranges of velocity in which the gas on the `rim` is not a galaxy's own edge."""
    on_rim = np.isfinite(lines.velocity) & rim
    least = max(LEAST_RIM_SHARE * rim.sum(), LEAST_RIM_PIXELS)
    if on_rim.any(axis=0).sum() < least:
        return []
    reach_kms = 0.5 * float(np.median(lines.dispersion[on_rim])) + channel_kms
    ordered = np.sort(lines.velocity[on_rim])
    count = np.searchsorted(ordered, lines.velocity[on_rim] + reach_kms)
    count -= np.searchsorted(ordered, lines.velocity[on_rim] - reach_kms)
    cover = np.zeros(on_rim.shape)  # the share of the rim that has gas near each line's velocity
    cover[on_rim] = count / rim.sum()

    members = []
    for member in _ranges(lines, cover > max(_LEAST_COVER, 2 / rim.sum()), reach_kms):
        # A disc that reaches the rim has another velocity on each part of it. A foreground is then
        # told from it only by covering most of the rim at one velocity.
        is_wing = member & (cover < 0.5 * cover[member].max())
        if _has_gradient(lines, is_wing if is_wing.sum() > 0.2 * member.sum() else member):
            members += _ranges(lines, member & (cover > 0.5), reach_kms)
        else:
            members.append(member)
    found = [(member, _describe(lines, member, rim, reach_kms)) for member in members]
    found = [(member, gas) for member, gas in found if not _fades_at_rim(gas, lines, member)]
    if not any(_surrounds(np.asarray(member.any(axis=0)), rim) for member, _ in found):
        return []
    return [gas for _, gas in found]


def _surrounds(pixels: Bools, rim: Bools) -> bool:
    """Whether gas lies on three sides or along much of the rim, as no one part of a disc does."""
    y, x = np.array(np.nonzero(pixels)) - np.mean(np.nonzero(rim), axis=1)[:, None]
    share = pixels.sum() / rim.sum()
    by_side = np.bincount(2 * (y > x) + (y > -x), minlength=4)
    is_around = np.sum(by_side > 0.05 * pixels.sum()) >= 3 and share >= LEAST_RIM_SHARE
    return bool(pixels.sum() >= LEAST_RIM_PIXELS and (is_around or share >= LEAST_ONE_SIDED_SHARE))


def _ranges(lines: Lines, chosen: Bools, reach_kms: float) -> list[Bools]:
    """Split some lines wherever their velocities leave a gap."""
    ordered = np.sort(lines.velocity[chosen])
    parts = np.split(ordered, np.flatnonzero(np.diff(ordered) > 2 * reach_kms) + 1)
    return [
        chosen & (lines.velocity >= part[0]) & (lines.velocity <= part[-1])
        for part in parts
        if part.size
    ]


def _has_gradient(lines: Lines, member: Bools) -> bool:
    """Whether a plane explains most of some lines' velocities, and more than their width."""
    velocity_kms = lines.velocity[member].astype(float)
    ordered = fit_plane(np.array(np.nonzero(member)[1:], float), velocity_kms)[1] / member.sum()
    return bool(ordered > max(0.5 * velocity_kms.var(), np.median(lines.dispersion[member]) ** 2))


def _describe(lines: Lines, member: Bools, rim: Bools, reach_kms: float) -> Foreground:
    ordered = np.sort(lines.velocity[member]).astype(float)
    summed = lines.intensity.sum(axis=0, where=member)[rim]
    brightest, widest_kms = (
        _MARGIN * float(np.percentile(values[member], 95))
        for values in (lines.intensity, lines.dispersion)
    )
    low_kms, high_kms = ordered[0] - reach_kms, ordered[-1] + reach_kms
    return Foreground(low_kms, high_kms, ordered, float(np.median(summed)), brightest, widest_kms)


def _fades_at_rim(gas: Foreground, lines: Lines, member: Bools) -> bool:
    """Whether this is rather a slowly turning galaxy, or one side of any that the rim cuts."""
    is_narrow = gas.velocities_kms.std() < np.median(lines.dispersion[member])
    overall = np.median(lines.intensity[gas.spans(lines.velocity)])
    return bool(is_narrow and np.median(lines.intensity[member]) < _LEAST_RIM_BRIGHTNESS * overall)


def rim_of(searched: Bools, depth: int = 1) -> Bools:
    """Return the outermost of the pixels in which lines were sought."""
    inner = ndimage.minimum_filter(
        ndimage.binary_fill_holes(searched), 2 * depth + 1, mode="constant"
    )
    return np.asarray(searched & ~inner)
