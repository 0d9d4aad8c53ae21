"""The reference velocity field, and the classes that components get from it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.cube.cubelets import blocks
from linenest.cube.disc.model import ThickDisc
from linenest.cube.options import ClassOptions
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, nearest
from linenest.errors import InputError
from linenest.io.field import read_field, reproject_field
from linenest.rings.foreground import Foreground, Lines, could_be_foreground

BULK_SIGMAS = 2.5
_LEAST_BLEND, _MOST_BLEND = 0.1, 0.9  # of a bulk line that is taken to be foreground
PART_PIXELS = 512  # side of the squares in which a field is reprojected


@dataclass(frozen=True, eq=False)
class Reference:
    """Maps on a grid, NaN where the reference does not reach."""

    grid: Grid
    velocity_kms: Reals
    smearing_kms: Reals  # NaN throughout if the beam is unknown
    in_disc: Bools  # elsewhere, foreground gas is never taken for the galaxy's
    dispersion_kms: float  # typical of the galaxy
    vsys_kms: float
    foregrounds: list[Foreground]
    layered: ThickDisc | None = None  # the disc that it comes from, if that has a lagging layer

    def part(self, grid: Grid) -> Reference:
        """Return the reference on another grid."""
        maps = [
            self.grid.onto(grid, values, fill)
            for values, fill in (
                (self.velocity_kms, np.nan),
                (self.smearing_kms, np.nan),
                (self.in_disc, False),
            )
        ]
        return replace(self, grid=grid, velocity_kms=maps[0], smearing_kms=maps[1], in_disc=maps[2])

    def limit_kms(self, options: ClassOptions) -> Reals | float:
        """Return how far from the reference a bulk component may lie."""
        width_kms = np.hypot(self.dispersion_kms, np.nan_to_num(self.smearing_kms))
        return options.bulk_within or BULK_SIGMAS * width_kms

    def classes(self, lines: Lines, options: ClassOptions) -> dict[str, Bools]:
        """Return the members of each kinematic class. A blend is both bulk and foreground."""
        velocity_kms, limit_kms = lines.velocity, self.limit_kms(options)
        foreground = np.zeros(velocity_kms.shape, bool)
        for each in self.foregrounds:
            foreground |= each.spans(velocity_kms)
        is_alike = could_be_foreground(self.foregrounds, lines)
        candidates = np.where(foreground & ~self.in_disc, np.nan, velocity_kms)
        bulk = nearest(candidates, self.velocity_kms, limit_kms)
        if self.foregrounds:
            # Near the disc's own velocity, gas that is unlike the foreground's is the galaxy's.
            is_near = np.abs(candidates - self.velocity_kms) <= 2 * limit_kms
            unlike = np.where(foreground & ~is_alike, candidates, np.nan)
            better = nearest(unlike, self.velocity_kms, limit_kms)
            bulk = np.where((bulk & is_alike).any(axis=0) & better.any(axis=0), better, bulk)
            foreground &= ~bulk & (is_alike | ~is_near)
            foreground |= bulk & (self.foreground_share(lines, foreground) > _LEAST_BLEND)
        non_circular = np.isfinite(velocity_kms + self.velocity_kms) & ~bulk & ~foreground
        # Gas that lags the disc lies between the two; only faster or counter-rotating gas is out.
        low = np.minimum(self.velocity_kms, self.vsys_kms)
        high = np.maximum(self.velocity_kms, self.vsys_kms)
        beyond_kms = np.maximum(low - velocity_kms, velocity_kms - high)
        is_fast = beyond_kms > np.maximum(options.high_velocity_beyond, limit_kms)
        return {
            "bulk": bulk,
            "non_circular": non_circular,
            "high_velocity": non_circular & is_fast,
            "foreground": foreground,
        }

    def foreground_share(self, lines: Lines, separate: Bools) -> Reals:
        """Return how much of each line is foreground, if the `separate` ones are nothing else.

        Where none of those lies within a line, it hides what the rim has at its velocities.
        """
        low_kms, high_kms = (lines.velocity + side * 2 * lines.dispersion for side in (-1, 1))
        hidden = np.sum([each.intensity_between(low_kms, high_kms) for each in self.foregrounds], 0)
        separate_kms = np.where(separate, lines.velocity, np.nan)[:, None]
        is_seen = ((separate_kms > low_kms) & (separate_kms < high_kms)).any(axis=0)
        return np.where(separate, 1.0, ~is_seen * np.minimum(hidden / lines.intensity, _MOST_BLEND))


@dataclass(frozen=True, eq=False)
class GivenField:
    """The user's own reference field, on the cube's grid and in its convention."""

    name: str
    checksum: str
    velocity_kms: NDArray[np.float32] = field(repr=False)
    notes: list[str]


def read_given_field(source: Any, header: CubeHeader, shape: tuple[int, ...]) -> GivenField:
    """Read and reproject a field, or raise `InputError` if it cannot serve for this cube."""
    given, wcs = read_field(source), header.wcs
    velocity_kms = np.full(shape, np.nan, np.float32)
    notes, problem = list(given.notes), None
    is_placed = wcs is not None and given.wcs is not None
    for box in blocks(shape, PART_PIXELS if is_placed else max(shape)):
        try:
            part = reproject_field(given, wcs and wcs[box.slices], box.shape, header.convention)
        except InputError as error:
            problem = error
        else:
            velocity_kms[box.slices], notes = part.velocity_kms, list(part.notes)
    if problem and np.isnan(velocity_kms).all():
        raise problem
    low, high = header.velocity_kms.min(), header.velocity_kms.max()
    if not ((velocity_kms >= low) & (velocity_kms <= high)).any():
        raise InputError(
            f"{given.name}: its velocities, {np.nanmin(velocity_kms):.1f} to "
            f"{np.nanmax(velocity_kms):.1f} km/s, all lie outside the cube's, {low:.1f} to "
            f"{high:.1f}. Check its unit (BUNIT), and that it includes the systemic velocity."
        )
    return GivenField(given.name, given.checksum, velocity_kms, notes)


def gradient_smearing(velocity_kms: Reals, beam_covariance: Reals) -> Reals:
    """Return the width from a field's gradient across a beam, whose covariance is in (x, y)."""
    slopes = []
    for axis in (1, 0):
        steps = np.diff(
            velocity_kms, axis=axis, prepend=np.float32("nan"), append=np.float32("nan")
        )
        behind, ahead = (np.delete(steps, end, axis) for end in (-1, 0))
        # The mean of the two steps, or the one that there is at the field's edge.
        slopes.append(np.nan_to_num(np.fmin(behind, ahead) + np.fmax(behind, ahead)) / 2)
    (xx, xy), (_, yy) = beam_covariance.astype(np.float32)
    variance = xx * slopes[0] ** 2 + 2 * xy * slopes[0] * slopes[1] + yy * slopes[1] ** 2
    return np.where(np.isnan(velocity_kms), np.nan, np.sqrt(variance.clip(0)))
