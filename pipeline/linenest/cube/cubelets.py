"""Cutting a cube into cubelets. The cut depends on the input and the options, never the workers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linenest.cube.options import CubeOptions, ProfileOptions

BLOCK_PIXELS = 64  # side of the squares in which results are stored; no cubelet crosses one
TASK_S = 1.0
SPARSE = 0.01  # the share of spectra with lines under which the sky counts as empty
SHORTEST_TASK_S, SHORTEST_EMPTY_TASK_S = 0.02, 0.06
LONGEST_TASK_S = 15.0  # should a cubelet of mostly empty sky turn out to be full of lines
LEAST_TASKS = 64
MAX_VOXELS = 2**20


class Box(NamedTuple):
    """Pixels from (y0, x0) up to but not including (y1, x1)."""

    y0: int
    y1: int
    x0: int
    x1: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.y1 - self.y0, self.x1 - self.x0

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Return this box's slices in an array that covers `outer`."""
        y, x = outer.y0, outer.x0
        return Box(self.y0 - y, self.y1 - y, self.x0 - x, self.x1 - x).slices

    def grown(self, margin: int, shape: tuple[int, ...]) -> "Box":
        """Return the box with a margin, as far as an image of `shape` reaches."""
        y0, x0 = max(self.y0 - margin, 0), max(self.x0 - margin, 0)
        return Box(y0, min(self.y1 + margin, shape[0]), x0, min(self.x1 + margin, shape[1]))

    def overlap(self, other: "Box") -> "Box":
        y0, x0 = max(self.y0, other.y0), max(self.x0, other.x0)
        return Box(y0, min(self.y1, other.y1), x0, min(self.x1, other.x1))

    def halves(self) -> tuple["Box", "Box"]:
        """Cut across the longer side."""
        ny, nx = self.shape
        if ny >= nx:
            return self._replace(y1=self.y0 + ny // 2), self._replace(y0=self.y0 + ny // 2)
        return self._replace(x1=self.x0 + nx // 2), self._replace(x0=self.x0 + nx // 2)


def blocks(shape: tuple[int, ...], side: int = BLOCK_PIXELS) -> Iterator[Box]:
    """Yield the squares that cover an image, row by row."""
    ny, nx = shape
    for y in range(0, ny, side):
        for x in range(0, nx, side):
            yield Box(y, min(y + side, ny), x, min(x + side, nx))


def plan_cubelets(
    chosen: NDArray[np.bool_], n_channels: int, line_share: float, options: ProfileOptions
) -> list[Box]:
    """Return boxes of about a second's work that cover the `chosen` pixels, block by block."""
    line_s = seconds_per_line(n_channels, options)
    empty_s = 12e-6 * n_channels / 80
    pixel_s = line_share * line_s + empty_s
    # Every task smooths a margin of sky for its moments, at a cost that grows with the channels.
    shortest_s = SHORTEST_EMPTY_TASK_S if line_share < SPARSE else SHORTEST_TASK_S
    limits_s = shortest_s * max(n_channels / 80, 1), TASK_S * max(n_channels / 400, 1)
    task_s = np.clip(chosen.sum() * pixel_s / LEAST_TASKS, min(limits_s), limits_s[1])
    # A card is filled by whole blocks, however few there are.
    wanted = np.inf if _is_on_card(options) else task_s / pixel_s
    most_chosen = max(1.0, min(wanted, LONGEST_TASK_S / line_s))
    most_pixels = max(1, MAX_VOXELS // n_channels)

    def split(box: Box) -> Iterator[Box]:
        part = chosen[box.slices]
        if (n_chosen := part.sum()) > most_chosen or (n_chosen and part.size > most_pixels):
            for half in box.halves():
                yield from split(half)
        elif n_chosen:
            yield box

    return [box for block in blocks(chosen.shape) for box in split(block)]


def seconds_per_line(n_channels: int, options: ProfileOptions) -> float:
    """Return a rough cost of one spectrum with a line. Only the sizes of tasks depend on it."""
    at_three_components_s = {"native": 1e-3 * options.effort, "multinest": 2.0, "polychord": 10.0}
    length = max(min(n_channels / 80, 0.8 + n_channels / 400), 0.5)  # a line fills few channels
    size = length * (options.max_components / 3) ** 2
    return at_three_components_s[options.sampler] * size * (0.03 if _is_on_card(options) else 1.0)


def _is_on_card(options: ProfileOptions) -> bool:
    return isinstance(options, CubeOptions) and options.device == "cuda"
