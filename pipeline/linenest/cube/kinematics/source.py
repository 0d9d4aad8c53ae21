"""The galaxy among a result's components."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import h5py
import numpy as np

from linenest.arrays import Bools
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.patch import Grid, Patch, bounding_box
from linenest.rings.foreground import Foreground
from linenest.rings.source import LEAST_ORDER, Finder

MAX_PIXELS = 512**2
PATCHY = 1.5  # area of all the clumps in a source, over that of the best one


@dataclass(frozen=True, eq=False)
class Source:
    """Some components of a patch, and the foreground that was set aside to find them."""

    patch: Patch
    member: Bools
    foregrounds: list[Foreground]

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
    patch, corner = Patch.read(file, grid), {"x0": grid.box.x0, "y0": grid.box.y0}
    finder = Finder(
        patch.lines,
        searched=n_gauss[grid.slices] >= 0,
        channel_kms=header.channel_kms,
        pixels_per_beam=max(header.pixels_per_independent_beam / grid.step**2, 1.0),
        known={k: (v - corner[k]) / grid.step if k in corner else v for k, v in known.items()},
        is_masked="mask_name" in file.attrs,
    )
    found = finder.find()

    # The components of a faint disc are separate clumps, which only the moments connect.
    has_line, n_found = patch.present[0], 0 if found is None else found.footprint.sum()
    if has_line.sum() > PATCHY * n_found and not (found and found.foregrounds):
        filled = patch.with_moments(file, header.channel_kms)
        whole = replace(finder, lines=filled.lines).find()
        if (
            whole
            and whole.order >= LEAST_ORDER
            and has_line[whole.footprint].sum() > PATCHY * n_found
        ):
            patch, found = filled, whole
    return found and Source(patch, found.member, found.foregrounds)
