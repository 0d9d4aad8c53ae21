"""Foreground gas, like the Milky Way's, that runs on past the edge of the field.

It meets a galaxy wherever their velocities cross, so it must be set aside before the galaxy can
be found as a connected source.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.result.patch import Patch, nearest

MAX_FOREGROUNDS = 4
LEAST_RIM_SHARE = 0.15
LEAST_RIM_PIXELS = 12
LEAST_RIM_BRIGHTNESS = 0.65
REACH_SIGMA = 1.5


@dataclass(frozen=True)
class Foreground:
    """Gas whose velocity is a plane over the sky."""

    plane: Reals  # km/s at pixel (0, 0), and its change per pixel in y and in x
    reach_kms: float

    def velocity_kms(self, pixels: NDArray[np.intp]) -> Reals:
        return np.asarray(self.plane[0] + np.tensordot(self.plane[1:], pixels, 1))


def in_foregrounds(
    foregrounds: list[Foreground], velocity_kms: Reals, pixels: NDArray[np.intp]
) -> Bools:
    """Mark the component of each pixel that belongs to each foreground."""
    member = np.zeros(velocity_kms.shape, bool)
    for foreground in foregrounds:
        others = np.where(member, np.nan, velocity_kms)
        member |= nearest(others, foreground.velocity_kms(pixels), foreground.reach_kms)
    return member


def find_foregrounds(patch: Patch, rim: Bools, channel_kms: float) -> list[Foreground]:
    """Return the velocities that hold most of the gas on the `rim` of the fitted pixels."""
    velocity_kms, dispersion_kms = patch.velocity[:, rim], patch.dispersion[:, rim]
    pixels = patch.grid.pixels[:, rim]
    least = max(LEAST_RIM_SHARE * rim.sum(), LEAST_RIM_PIXELS)
    foregrounds: list[Foreground] = []
    while len(foregrounds) < MAX_FOREGROUNDS:
        left = np.where(in_foregrounds(foregrounds, velocity_kms, pixels), np.nan, velocity_kms)
        has_gas = np.isfinite(left).any(axis=0)
        if has_gas.sum() < least:
            break
        foreground = _commonest_plane(left, dispersion_kms, pixels, channel_kms)
        on_it = in_foregrounds([foreground], left, pixels).any(axis=0)
        # A disc that overfills the field shows a different velocity on each part of the rim.
        if on_it.sum() < max(least, 2 * (has_gas & ~on_it).sum()):
            break
        foregrounds.append(foreground)
    return [foreground for foreground in foregrounds if not _fades_at_rim(foreground, patch, rim)]


def _fades_at_rim(foreground: Foreground, patch: Patch, rim: Bools) -> bool:
    """Whether this is rather a slowly turning galaxy, which fills the rim of its own mask."""
    member = in_foregrounds([foreground], patch.velocity, patch.grid.pixels)
    on_rim, overall = (np.median(patch.intensity[part]) for part in (member & rim, member))
    return bool(on_rim < LEAST_RIM_BRIGHTNESS * overall)


def _commonest_plane(
    velocity_kms: Reals, dispersion_kms: Reals, pixels: NDArray[np.intp], channel_kms: float
) -> Foreground:
    present = np.isfinite(velocity_kms)
    ordered = np.sort(velocity_kms[present])
    reach_kms = REACH_SIGMA * float(np.median(dispersion_kms[present])) + channel_kms
    stop = np.searchsorted(ordered, ordered + reach_kms)
    first = np.argmax(stop - np.arange(len(ordered)))
    foreground = Foreground(np.array([np.median(ordered[first : stop[first]]), 0, 0]), reach_kms)
    middle = pixels.mean(axis=1)
    for _ in range(3):
        member = in_foregrounds([foreground], velocity_kms, pixels)
        offsets = (pixels.T - middle)[np.nonzero(member)[1]]
        # The two last rows keep the plane level where only one side of the rim has gas.
        design = np.vstack([np.insert(offsets, 0, 1, axis=1), np.eye(3)[1:] * np.ptp(pixels)])
        level, *slopes = np.linalg.lstsq(design, np.append(velocity_kms[member], [0, 0]))[0]
        reach_kms = REACH_SIGMA * float(np.median(dispersion_kms[member])) + channel_kms
        foreground = Foreground(np.array([level - middle @ slopes, *slopes]), reach_kms)
    return foreground
