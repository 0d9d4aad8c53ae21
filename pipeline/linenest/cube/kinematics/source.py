"""Finding the galaxy among the components, as a source connected in position and velocity.

Brightness plays no part in the choice, so a brighter companion or foreground cannot win it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from linenest.arrays import Bools
from linenest.cube.kinematics.foreground import Foreground, find_foregrounds, in_foregrounds
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, Patch, bounding_box
from linenest.rings.galaxy import outside

MAX_PIXELS = 512**2
MAX_CANDIDATES = 12
LEAST_BEAMS = 3.0
LEAST_ORDER = 0.4  # share of a disc's variance in velocity that a plane explains
LEAST_SHARE_OF_MASK = 0.25
PATCHY = 1.5  # area of all the clumps in a source, over that of the best one


@dataclass(frozen=True, eq=False)
class Source:
    """Some components of a patch, and the foreground that was set aside to find them."""

    patch: Patch
    member: Bools
    foregrounds: list[Foreground]
    rim_share: float = 0.0  # how much of the image's edge it covers
    order: float = 0.0
    score: float = 0.0

    @property
    def footprint(self) -> Bools:
        return np.asarray(self.member.any(axis=0))


def find_source(file: h5py.File, header: CubeHeader, known: Mapping[str, float]) -> Source | None:
    """Return the largest rotating source near the middle of the image; None if there is no line.

    `known` may hold the galaxy's `x0`, `y0` and `vsys`, which then rule out other sources.
    """
    n_gauss = file["maps/n_gauss"][()]
    if not (n_gauss > 0).any():
        return None
    grid = Grid.over(bounding_box(n_gauss >= 0), MAX_PIXELS)
    patch, fitted = Patch.read(file, grid), n_gauss[grid.slices] >= 0
    search = _Search(
        patch=patch,
        rim=fitted & ~ndimage.binary_erosion(ndimage.binary_fill_holes(fitted)),
        image_shape=n_gauss.shape,
        channel_kms=header.channel_kms,
        least_pixels=LEAST_BEAMS * header.pixels_per_independent_beam / grid.step**2,
        known=known,
    )
    if "mask_name" in file.attrs and "x0" not in known:
        # A face-on galaxy fills the rim of its mask and can be taken for a foreground. The clouds
        # that are then left must not be taken for the disc.
        least = max(search.least_pixels, LEAST_SHARE_OF_MASK * fitted.sum())
        search = replace(search, least_pixels=least)
    source = search.run()

    # The components of a faint disc are separate clumps, which only the moments connect.
    has_line, n_found = patch.present[0], 0 if source is None else source.footprint.sum()
    if has_line.sum() > PATCHY * n_found:
        whole = replace(search, patch=patch.with_moments(file, header.channel_kms)).run()
        if (
            whole
            and whole.order >= LEAST_ORDER
            and has_line[whole.footprint].sum() > PATCHY * n_found
        ):
            return whole
    return source


def label_sources(patch: Patch, chosen: Bools, channel_kms: float) -> NDArray[np.intp]:
    """Label components from 1, joining those in neighbouring pixels whose lines overlap."""
    velocity_kms = np.where(chosen, patch.velocity, np.nan)
    index = np.cumsum(chosen, dtype=np.int32).reshape(chosen.shape) * chosen
    links = []
    for here, there in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        for one, other in product(np.flatnonzero(chosen.any(axis=(1, 2))), repeat=2):
            gap_kms = np.abs(velocity_kms[one][here] - velocity_kms[other][there])
            # The narrower line decides, or one broad, faint line would join everything.
            width_kms = np.minimum(patch.dispersion[one][here], patch.dispersion[other][there])
            linked = gap_kms <= 2 * width_kms + channel_kms
            links.append([index[one][here][linked], index[other][there][linked]])
    first, second = np.hstack(links)
    graph = sparse.coo_array((np.ones(first.size, bool), (first, second)), (chosen.sum() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][index])


@dataclass(frozen=True, eq=False)
class _Search:
    patch: Patch
    rim: Bools
    image_shape: tuple[int, int]
    channel_kms: float
    least_pixels: float  # of a disc behind a foreground
    known: Mapping[str, float]

    def run(self) -> Source | None:
        """Return the disc behind any foreground, or else the best source in all the gas."""
        foregrounds = find_foregrounds(self.patch, self.rim, self.channel_kms)
        behind = self._best(foregrounds) if foregrounds else None
        if behind and behind.order >= LEAST_ORDER and behind.footprint.sum() >= self.least_pixels:
            return behind
        return self._best([])

    def _best(self, foregrounds: list[Foreground]) -> Source | None:
        patch = self.patch
        chosen = patch.present & ~in_foregrounds(foregrounds, patch.velocity, patch.grid.pixels)
        if not chosen.any():
            return None
        labels = label_sources(patch, chosen, self.channel_kms)
        sizes = np.bincount(labels[chosen])
        largest = np.argsort(-sizes, kind="stable")[: min(MAX_CANDIDATES, np.count_nonzero(sizes))]
        parts = [labels == label for label in largest]
        sources = (
            self._rated(member, foregrounds) for member in self._rejoined(parts, foregrounds)
        )
        return max(sources, key=lambda source: source.score)

    def _rejoined(self, parts: list[Bools], foregrounds: list[Foreground]) -> Iterator[Bools]:
        """Yield the sources, largest first, each with the parts that a foreground cut off."""
        while parts:
            whole, *parts = parts
            for foreground in foregrounds:
                across = [self._are_across(whole, part, foreground) for part in parts]
                if any(across):
                    whole = whole | parts.pop(across.index(True))
            yield whole

    def _are_across(self, larger: Bools, smaller: Bools, foreground: Foreground) -> bool:
        offset = (
            self.patch.velocity - foreground.velocity_kms(self.patch.grid.pixels)
        ) / foreground.reach_kms
        side = np.sign(np.median(offset[smaller]))
        edge = (larger & (np.abs(offset + side) < 1)).any(axis=0)
        other_edge = (smaller & (np.abs(offset - side) < 1)).any(axis=0)
        if not (edge.any() and other_edge.any()):
            return False
        gap = np.median(ndimage.distance_transform_edt(~edge)[other_edge])
        return bool(gap < math.sqrt(larger.any(axis=0).sum()))

    def _rated(self, member: Bools, foregrounds: list[Foreground]) -> Source:
        """Score a source by its area, its rotation and its place."""
        source = Source(self.patch, member, foregrounds)
        footprint, (ny, nx) = source.footprint, self.image_shape
        y, x = pixels = self.patch.grid.pixels[:, footprint]
        velocity_kms = self.patch.mean(self.patch.velocity, member)[footprint]
        offsets = pixels.T - pixels.mean(axis=1)
        gradient = np.linalg.lstsq(offsets, velocity_kms - velocity_kms.mean())[0]
        ordered = float(np.var(offsets @ gradient))
        width_kms = float(np.median(self.patch.dispersion[member]))
        rotation = 0.02 + ordered / (ordered + width_kms**2)

        step = self.patch.grid.step
        on_edge = (np.minimum(x, nx - 1 - x) < step) | (np.minimum(y, ny - 1 - y) < step)
        rim_share = min(on_edge.sum() * step / max(2 * (nx + ny) - 4, 1), 1.0)
        off_centre = math.hypot(y.mean() / ny - 0.5, x.mean() / nx - 0.5)
        score = x.size * rotation * max(1 - 2 * rim_share, 0.05) / (1 + (off_centre / 0.15) ** 2)
        score *= 1e-6 ** len(
            outside(self.known, x, y, self.patch.velocity[member].astype(float), slack=0.0)
        )
        order = ordered / max(float(np.var(velocity_kms)), 1e-12)
        return replace(source, rim_share=rim_share, order=order, score=score)
