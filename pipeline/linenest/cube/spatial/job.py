"""One task of the second stage: the joint fit of a tile, from the first stage's records."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from linenest.arrays import Indices, Records
from linenest.cube.cubelets import BLOCK_PIXELS, SPARSE, Box
from linenest.cube.job import CubeJob, unfitted
from linenest.cube.noise.sample import read_spectra
from linenest.cube.spatial.field import Sky, load_kernel
from linenest.cube.spatial.lattice import Lattice, choose_lattices
from linenest.cube.spatial.tile import fit_tile, reach_of
from linenest.notices import tell
from linenest.runner import TaskArrays
from linenest.runner.journal import SavedTask

_WINDOWS = 13  # along a tile's side; with fewer, those in its margin take most of the time
_MOST_VALUES = 100_000  # for one spectrum of every window; long bands and large models get fewer


def read_saved(tasks: list[SavedTask], index: int) -> TaskArrays:
    return tasks[index].read()


@dataclass(frozen=True, eq=False)
class SpatialJob:
    """What a worker needs to fit any of the tiles. They depend on the cube alone."""

    first: CubeJob
    sizes: list[int]  # of the cubelets
    read_cubelet: Callable[[int], TaskArrays]
    n_lines: list[int]  # the components in each cubelet

    @functools.cached_property
    def lattices(self) -> list[Lattice]:
        return choose_lattices(self.first.noise.rho_y, self.first.noise.rho_x)

    @functools.cached_property
    def tiles(self) -> dict[Box, int]:
        """The squares of whole blocks that hold fitted pixels, and how many each has.

        Those with the most lines come first, so that the workers end together.
        """
        (n_channels, ny, nx), options = self.first.cube.shape, self.first.options
        size = options.max_components * len(options.line_model.parameters)
        n_windows = min(_WINDOWS, math.sqrt(_MOST_VALUES / max(n_channels, 4 * size**2)))
        if self.first.noise.line_share < SPARSE and self.first.mask is None:
            n_windows *= 2  # empty windows are quick, and hold little
        side = BLOCK_PIXELS * math.ceil(n_windows * self.lattices[0].stride / BLOCK_PIXELS)
        counts, lines = Counter[Box](), Counter[Box]()
        for cubelet, size, n in zip(self.first.cubelets, self.sizes, self.n_lines, strict=True):
            y, x = cubelet.y0 // side * side, cubelet.x0 // side * side
            tile = Box(y, min(y + side, ny), x, min(x + side, nx))
            counts[tile] += size
            lines[tile] += n
        return {tile: counts[tile] for tile, _ in lines.most_common()}

    def warm_up(self) -> None:
        message = "Compiling the spatial fit. This takes a few seconds, once."
        load_kernel(self.first.options.line_model, lambda: tell(message, quiet=self.first.quiet))

    def run_task(self, index: int) -> TaskArrays:
        """Return the tile's `joint` fits, and their `pixels`."""
        first, tile = self.first, list(self.tiles)[index]
        shape, read = first.cube.shape[1:], functools.partial(read_spectra, first.cube)
        reach = reach_of(tile, self.lattices, shape)
        sky = Sky(reach, self._lone(reach), read, first.noise.spectral, first.options)
        with threadpool_limits(1):  # threads would change the last digits
            pixels, joint = fit_tile(sky, tile, self.lattices, shape)
        return {"pixels": pixels, "joint": joint}

    @functools.cached_property
    def _edges(self) -> Indices:
        return np.array(self.first.cubelets).T

    def _lone(self, box: Box) -> Records:
        records, (y0, y1, x0, x1) = unfitted(box.shape, self.first.options)["records"], self._edges
        for index in np.flatnonzero((y0 < box.y1) & (y1 > box.y0) & (x0 < box.x1) & (x1 > box.x0)):
            cubelet = self.first.cubelets[index]
            part = cubelet.overlap(box)
            records[part.within(box)] = self.read_cubelet(int(index))["records"][
                part.within(cubelet)
            ]
        return records
