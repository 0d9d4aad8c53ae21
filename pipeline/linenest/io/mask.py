"""A 2D or 3D source mask, such as SoFiA's, aligned with a cube."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Indices
from linenest.errors import InputError
from linenest.io.cube import ALL, Cube
from linenest.io.stored import Closing, Volume
from linenest.paths import PathLike


@dataclass(frozen=True, eq=False)
class Mask(Closing):
    """A mask on its cube's grid. A pickled copy is small."""

    name: str
    volume: Volume = field(repr=False)
    lookup: tuple[Indices, Indices, Indices] = field(repr=False)
    """For each channel, row and column of the cube: the mask's, or -1 outside the mask."""
    packed_footprint: NDArray[np.uint8] = field(repr=False)
    signs: tuple[int, ...]
    """The signs (-1, 0 or 1) of the values that select a voxel."""

    @property
    def is_3d(self) -> bool:
        return self.volume.shape[0] > 1

    @property
    def footprint(self) -> NDArray[np.bool_]:
        """The pixels selected in any channel, shape (ny, nx)."""
        return np.unpackbits(self.packed_footprint, 1, self.lookup[2].size).view(bool)

    def read(self, y: slice = ALL, x: slice = ALL) -> NDArray[np.bool_]:
        """Return the mask of `cube.read(y, x)`; a 2D mask is the same in every channel."""
        return self.read_channels(ALL, y, x)

    def read_channels(self, channels: slice, y: slice = ALL, x: slice = ALL) -> NDArray[np.bool_]:
        """Return the mask of `cube.read_channels(channels, y, x)`."""
        wanted = [axis[part] for axis, part in zip(self.lookup, (channels, y, x), strict=True)]
        out = np.zeros([axis.size for axis in wanted], bool)
        inside = [axis[axis >= 0] for axis in wanted]
        if all(axis.size for axis in inside):
            k, j, i = (slice(axis.min(), axis.max() + 1) for axis in inside)
            selected = np.isin(np.sign(self.volume.block(k, j, i)), self.signs)
            place = np.ix_(*(axis >= 0 for axis in wanted))
            out[place] = selected[np.ix_(*(axis - axis.min() for axis in inside))]
        return out

    def checksum(self) -> str:
        return self.volume.stored.checksum()

    def close(self) -> None:
        self.volume.stored.close()


def open_mask(source: Any, cube: Cube, *, scratch: PathLike | None = None) -> Mask:
    """Open a mask that covers all or part of `cube`; `source` and `scratch` are as for a cube."""
    from linenest.io.fits.image import opened_image
    from linenest.io.mask_alignment import align_mask

    with opened_image(source, 2, scratch) as image:
        volume, lookup = align_mask(image, cube)
        signs, footprint = _selection(volume, lookup)
        if not footprint.any():
            raise InputError(
                f"the mask selects nothing in {cube.name}. Give the mask made from this cube."
            )
        return Mask(image.name, volume, lookup, np.packbits(footprint, 1), signs)


def _selection(
    volume: Volume, lookup: tuple[Indices, Indices, Indices]
) -> tuple[tuple[int, ...], NDArray[np.bool_]]:
    """Return the signs of the values that select, and the cube's pixels that have any."""
    channels, y, x = lookup
    in_cube = np.isin(np.arange(volume.shape[0]), channels)
    # The extra row and column stay empty, for the index -1.
    seen = {sign: np.zeros(np.add(volume.shape[1:], 1), bool) for sign in (-1, 0, 1)}
    counts, negatives = dict.fromkeys(seen, 0), set[float]()
    for k, j, i in volume.boxes():
        values = volume.block(k, j, i)
        for sign, has_sign in ((1, values > 0), (0, values == 0), (-1, values < 0)):
            counts[sign] += int(np.count_nonzero(has_sign))
            seen[sign][j, i] |= has_sign[in_cube[k]].any(axis=0)
        if (below := values[values < 0]).size:
            negatives |= {below.min(), below.max()}
    signs = _selecting_signs(counts) if len(negatives) == 1 else (-1, 1)
    return signs, np.any([seen[sign] for sign in signs], axis=0)[np.ix_(y, x)]


def _selecting_signs(counts: dict[int, int]) -> tuple[int, ...]:
    """Tell sources from background in a mask that has one negative value, such as -1 or -999."""
    if not counts[1]:  # the rarer of the two: Fortran writes -1 for true
        return (0,) if counts[0] < counts[-1] else (-1,)
    # Where the negative value is the background, sources may be numbered from 0.
    return (0, 1) if 2 * counts[0] < counts[-1] else (1,)
