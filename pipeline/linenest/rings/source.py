"""Finding the galaxy, among a cube's components or in a velocity field.

It is a source connected in position and velocity. Brightness plays no part in the choice, so a
brighter companion or foreground cannot win it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from linenest.arrays import Bools, Floats, Indices, Reals
from linenest.rings.foreground import (
    Foreground,
    Lines,
    could_be_foreground,
    find_foregrounds,
    rim_of,
)
from linenest.rings.initial_fit import fit_initial_disc, fit_plane, half_span, robust_rms

MAX_CANDIDATES = 12
LEAST_BEAMS = 3.0
LEAST_ORDER = 0.4  # share of a disc's variance in velocity that a plane explains
LEAST_SHARE_OF_MASK = 0.25
DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_RIM_DEPTH = 0.1  # of the image's side
_CLEAR_RIM = 0.02  # the share of it that the galaxy may cover
_MAX_JOINS = 4
_LEAST_FRAGMENT = 0.15  # of the source; smaller pieces cannot show that they are part of it


class Choice(NamedTuple):
    """The lines of one source, and the foreground that was set aside to find them."""

    member: Bools
    foregrounds: list[Foreground]
    order: float
    score: float

    @property
    def footprint(self) -> Bools:
        return np.asarray(self.member.any(axis=0))


@dataclass(frozen=True, eq=False)
class Finder:
    lines: Lines
    searched: Bools
    """The pixels in which lines were sought."""
    channel_kms: float
    pixels_per_beam: float
    known: Mapping[str, float]
    """The galaxy's `x0` and `y0` in these pixels, or its `vsys`, which rule out other sources."""
    is_masked: bool = False

    def find(self) -> Choice | None:
        """Return the disc behind any foreground, or else the best source in all the gas."""
        least = LEAST_BEAMS * self.pixels_per_beam
        if self.is_masked and "x0" not in self.known:
            # A face-on galaxy fills the rim of its mask and can be taken for a foreground. The
            # clouds that are then left must not be taken for the disc.
            least = max(least, LEAST_SHARE_OF_MASK * self.searched.sum())
        # A deep rim shows more of a patchy foreground, unless the galaxy reaches into it.
        deep = 1 if self.is_masked else math.ceil(_RIM_DEPTH * min(self.searched.shape))
        for depth in dict.fromkeys((deep, 1)):
            rim = rim_of(self.searched, depth)
            foregrounds = find_foregrounds(self.lines, rim, self.channel_kms)
            behind = self._best(foregrounds) if foregrounds else None
            if not behind or behind.order < LEAST_ORDER or behind.footprint.sum() < least:
                continue
            if depth == 1 or (behind.footprint & rim).sum() < _CLEAR_RIM * rim.sum():
                return behind
        return self._best([])

    def _best(self, foregrounds: list[Foreground]) -> Choice | None:
        chosen = np.isfinite(self.lines.velocity) & ~could_be_foreground(foregrounds, self.lines)
        if not chosen.any():
            return None
        labels = self._link(chosen)
        sizes = np.bincount(labels[chosen])
        largest = np.argsort(-sizes, kind="stable")[: min(MAX_CANDIDATES, np.count_nonzero(sizes))]
        rated = (self._rated(labels == label, foregrounds) for label in largest)
        best = max(rated, key=lambda source: source.score)
        return self._rated(self._with_fragments(best.member, labels, chosen), foregrounds)

    def _link(self, chosen: Bools) -> Indices:
        """Label lines, joining those that overlap in velocity and are neighbours on the sky."""
        velocity_kms, width_kms = np.where(chosen, self.lines.velocity, np.nan), self.lines[2]
        index = np.cumsum(chosen, dtype=np.int32).reshape(chosen.shape) * chosen
        lag = min(round(math.sqrt(self.pixels_per_beam)), min(chosen.shape[1:]) - 1)
        is_empty = ~chosen.any(axis=0)
        at_gap = ndimage.binary_dilation(is_empty) & ~is_empty
        steps = [(~is_empty, *step) for step in DIRECTIONS[:2]]
        steps += [(at_gap, far * dy, far * dx) for dy, dx in DIRECTIONS for far in (lag, -lag)]
        links, used = [], np.flatnonzero(chosen.any(axis=(1, 2)))
        for pixels, dy, dx in steps:
            y, x = np.nonzero(pixels)
            inside = (y + dy >= 0) & (y + dy < chosen.shape[1])
            inside &= (x + dx >= 0) & (x + dx < chosen.shape[2])
            y, x = y[inside], x[inside]
            here, there = (
                [each[:, *at] for each in (velocity_kms, width_kms, index)]
                for at in ((y, x), (y + dy, x + dx))
            )
            for one, other in product(used, repeat=2):
                # The narrower line decides, or one broad, faint line would join everything.
                limit_kms = 2 * np.minimum(here[1][one], there[1][other]) + self.channel_kms
                linked = np.abs(here[0][one] - there[0][other]) <= limit_kms
                links.append([here[2][one][linked], there[2][other][linked]])
        first, second = np.hstack(links)
        shape = (chosen.sum() + 1,) * 2
        graph = sparse.coo_array((np.ones(first.size, bool), (first, second)), shape)
        return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][index])

    def _rated(self, member: Bools, foregrounds: list[Foreground]) -> Choice:
        """Score a source by its area, its rotation and its place."""
        places, velocity_kms = self._field(member)
        (x, y), (ny, nx) = places, self.searched.shape
        ordered = fit_plane(places, velocity_kms)[1] / x.size
        width_kms = float(np.median(self.lines.dispersion[member]))
        rotation = 0.02 + ordered / (ordered + width_kms**2)
        on_edge = (np.minimum(x, nx - 1 - x) == 0) | (np.minimum(y, ny - 1 - y) == 0)
        rim_share = on_edge.sum() / max(2 * (nx + ny) - 4, 1)
        off_centre = math.hypot(y.mean() / ny - 0.5, x.mean() / nx - 0.5)
        score = x.size * rotation * max(1 - 2 * rim_share, 0.05) / (1 + (off_centre / 0.15) ** 2)
        score *= 1e-6 ** len(outside(self.known, x, y, self.lines.velocity[member], slack=0.0))
        return Choice(member, foregrounds, ordered / max(velocity_kms.var(), 1e-12), score)

    def _with_fragments(self, member: Bools, labels: Indices, chosen: Bools) -> Bools:
        """Add the pieces nearby that one disc fits together with a source, such as a far side."""
        for _ in range(_MAX_JOINS):
            footprint = member.any(axis=0)
            if footprint.sum() < LEAST_BEAMS * self.pixels_per_beam:
                break
            length = math.hypot(*np.ptp(np.nonzero(footprint), axis=1))
            apart = chosen & ~footprint
            sizes = np.bincount(labels[apart], minlength=labels.max() + 1)
            near = labels[apart & (ndimage.distance_transform_edt(~footprint) < 0.7 * length)]
            sizes *= (sizes >= self.pixels_per_beam / 2) & np.isin(np.arange(sizes.size), near)
            if sizes.sum() < _LEAST_FRAGMENT * footprint.sum():
                break
            trials = [apart & (sizes > 0)[labels]]
            if sizes.sum() > sizes.max() >= _LEAST_FRAGMENT * footprint.sum():
                trials.append(apart & (labels == sizes.argmax()))
            others = next((each for each in trials if self._are_one_disc(member, each)), None)
            if others is None:
                break
            member = member | others
        return member

    def _are_one_disc(self, member: Bools, others: Bools) -> bool:
        own, added = self._field(member), self._field(others)
        whole = fit_initial_disc(np.hstack([own[0], added[0]]), np.append(own[1], added[1]))
        alone_kms, joined_kms, added_kms = (
            robust_rms(velocity_kms - disc.velocity(places))
            for disc, (places, velocity_kms) in (
                (fit_initial_disc(*own), own),
                (whole, own),
                (whole, added),
            )
        )
        return max(joined_kms, 0.5 * added_kms) < 2 * (alone_kms + 0.01 * half_span(own[1]))

    def _field(self, member: Bools) -> tuple[Floats, Floats]:
        """Return the x and y of a source's pixels, and the mean velocity of its lines there."""
        y, x = np.nonzero(member.any(axis=0))
        weight = np.where(member[:, y, x], self.lines.intensity[:, y, x], 0).astype(float)
        velocity_kms = np.sum(weight * np.nan_to_num(self.lines.velocity[:, y, x]), axis=0)
        return np.array([x, y], float), velocity_kms / weight.sum(axis=0)


def outside(
    known: Mapping[str, float], x: NDArray[Any], y: NDArray[Any], velocity_kms: Reals, slack: float
) -> list[str]:
    """Return which of a known `x0`, `y0` and `vsys` miss a source by over `slack` of its extent."""
    return [
        name
        for name, values in (("x0", x), ("y0", y), ("vsys", velocity_kms))
        if name in known
        and abs(known[name] - (values.min() + values.max()) / 2) > (0.5 + slack) * np.ptp(values)
    ]
