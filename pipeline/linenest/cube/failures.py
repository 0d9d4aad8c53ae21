"""Naming the pixels at which the sampler failed, for `linenest status`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.cube.cubelets import Box
from linenest.cube.spectrum.records import Flag
from linenest.runner import TaskArrays
from linenest.samplers.protocol import Failure


def describe_failed_pixels(
    flags: NDArray[Any], causes: NDArray[Any], y0: int = 0, x0: int = 0
) -> list[str]:
    """Return a line for each failed pixel of maps that start at (y0, x0)."""
    return [
        f"x = {x0 + x}, y = {y0 + y}: the sampler {Failure(causes[y, x]).name.lower()}"
        for y, x in np.argwhere(flags & int(Flag.FAILED))
    ]


def failures_of_cubelet(cubelets: list[Box], index: int, arrays: TaskArrays) -> list[str]:
    """Describe the failed pixels of one task."""
    records, box = arrays["records"], cubelets[index]
    return describe_failed_pixels(records["flags"], records["failure"], box.y0, box.x0)
