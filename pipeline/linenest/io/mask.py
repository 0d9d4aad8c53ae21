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

_MOST_MARKERS = 3  # more negative values than this are data, as in a masked cube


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

    notes: tuple[str, ...] = ()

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
        signs, markers, footprint = _selection(volume, lookup)
        if not footprint.any():
            raise InputError(
                f"the mask selects nothing in {cube.name}. Give the mask made from this cube."
            )
        packed = np.packbits(footprint, 1)
        return Mask(image.name, volume, lookup, packed, signs, _notes(signs, markers))


def _notes(signs: tuple[int, ...], markers: list[float]) -> tuple[str, ...]:
    chosen = " and ".join(("negative", "zero", "positive")[sign + 1] for sign in signs)
    listed = " and ".join(f"{value:g}" for value in markers)
    return (f"The mask holds {listed}, and only its {chosen} values select.",) if markers else ()


def _selection(
    volume: Volume, lookup: tuple[Indices, Indices, Indices]
) -> tuple[tuple[int, ...], list[float], NDArray[np.bool_]]:
    """Return the signs that select, any negative markers, and the cube's selected pixels."""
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
        if len(negatives) <= _MOST_MARKERS:
            negatives.update(np.unique(values[values < 0])[: _MOST_MARKERS + 1].tolist())
    are_markers = len(negatives) <= (_MOST_MARKERS if all(n <= -1 for n in negatives) else 1)
    markers = sorted(negatives) if are_markers else []
    signs = _selecting_signs(counts) if markers else (-1, 1)
    return signs, markers, np.any([seen[sign] for sign in signs], axis=0)[np.ix_(y, x)]


def _selecting_signs(counts: dict[int, int]) -> tuple[int, ...]:
    """Tell sources from background in a mask that has negative markers, such as -1 or -999."""
    if not counts[1]:  # the rarer of the two: Fortran writes -1 for true
        return (0,) if counts[0] < counts[-1] else (-1,)
    # Where the negative value is the background, sources may be numbered from 0.
    return (0, 1) if 2 * counts[0] < counts[-1] else (1,)
