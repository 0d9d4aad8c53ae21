"""Putting the joint fits in a result file, whose lone fits move to `/independent`."""

from collections.abc import Iterable

import h5py
import numpy as np

from linenest.cube.cubelets import Box
from linenest.cube.spectrum.layout import create_map, path_of
from linenest.runner import TaskArrays

_KEPT = ("components", "maps/n_gauss", "baseline", "maps/total/intensity_err")


def write_joint_fits(
    file: h5py.File, dtype: np.dtype[np.void], tiles: Iterable[Box], tasks: Iterable[TaskArrays]
) -> None:
    """Replace the lone fits wherever a tile has a joint one. Their records have this `dtype`."""
    for path in _KEPT:
        file.copy(path, "independent/" + path.removeprefix("maps/"))
    shape = file["maps/n_gauss"].shape
    is_joint = create_map(file, "maps/joint", shape, "u1")
    create_map(file, "maps/pooling", shape)
    for tile, task in zip(tiles, tasks, strict=True):
        joint, (y, x) = task["joint"], (task["pixels"] - (tile.y0, tile.x0)).T
        if not joint.size:
            continue
        changes = {file[path_of(name, dtype)]: joint[name].T for name in joint.dtype.names or ()}
        for dataset, values in (changes | {is_joint: 1}).items():
            part = dataset[(..., *tile.slices)]
            part[..., y, x] = values
            dataset[(..., *tile.slices)] = part
