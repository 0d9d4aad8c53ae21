"""Arrays on disk, read in parts with flat memory use."""

from __future__ import annotations

import hashlib
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

SLAB_BYTES = 32 * 2**20


class Closing(ABC):
    """Calls `close` at the end of a `with` block."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ScratchFile:
    """A temporary file that only the object that made it removes, never a copy in a worker."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        handle, name = tempfile.mkstemp(prefix="linenest-", suffix=".unpacked", dir=folder)
        os.close(handle)
        self.path = Path(name).resolve()
        self._remove = weakref.finalize(self, _remove_if_owner, self.path, os.getpid())

    def remove(self) -> None:
        self._remove()

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


def _remove_if_owner(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class StoredArray(Closing):
    """Where an image's values lie in a file, and how they become physical values."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    scratch: ScratchFile | None = None
    scale: float = 1.0
    zero: float = 0.0
    blank: float | None = None
    is_extension: bool = False

    def checksum(self) -> str:
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        if self.is_extension:  # so that two images of one file differ
            digest.update(str(self.offset).encode())
        return digest.hexdigest()

    def close(self) -> None:
        if self.scratch is not None:
            self.scratch.remove()

    def decode(self, raw: NDArray[Any]) -> NDArray[Any]:
        """Return physical values, with NaN for blanks."""
        values = raw
        if (self.scale, self.zero) != (1.0, 0.0):
            values = raw.astype(np.float64) * self.scale + self.zero
        return values if self.blank is None else np.where(raw == self.blank, np.nan, values)


@dataclass(frozen=True)
class Volume:
    """A stored array seen as (channel, y, x), whatever its order in the file.

    `strides` and `start` count values. A read maps one slab of the file at a time and unmaps it,
    because the pages of a long-lived map would all count as resident memory.
    """

    stored: StoredArray
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    start: int = 0

    @classmethod
    def over(
        cls, stored: StoredArray, axes: tuple[int | None, int, int], planes: dict[int, int]
    ) -> Volume:
        """View the FITS `axes` (from 0; None for no channel axis) at `planes` of the others."""
        lengths = stored.shape[::-1]
        steps = [int(np.prod(lengths[:axis])) for axis in range(len(lengths))]
        channel, y, x = axes
        n_channels, channel_step = (1, 0) if channel is None else (lengths[channel], steps[channel])
        start = sum(steps[axis] * plane for axis, plane in planes.items())
        shape = (n_channels, lengths[y], lengths[x])
        return cls(stored, shape, (channel_step, steps[y], steps[x]), start)

    def channels(self, first: int, stop: int) -> Self:
        """Return a view of a run of channels."""
        start = self.start + first * self.strides[0]
        return replace(self, shape=(stop - first, *self.shape[1:]), start=start)

    def close(self) -> None:
        self.stored.close()

    @np.errstate(over="ignore", invalid="ignore")
    def block(
        self, channels: slice, y: slice, x: slice, dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        """Return a C-ordered copy of a box."""
        box = [channels, y, x]
        ranges = [range(*part.indices(n)) for part, n in zip(box, self.shape, strict=True)]
        out = np.empty([len(part) for part in ranges], dtype)
        axis, per_slab = self._slabs()
        per_slab = max(1, per_slab // abs(ranges[axis].step))
        for first in range(0, len(ranges[axis]), per_slab):
            target = (slice(None),) * axis + (slice(first, first + per_slab),)
            out[target] = self.stored.decode(self._map()[channels, y, x][target])
        return out

    @np.errstate(over="ignore", invalid="ignore")
    def spectra(
        self, y: NDArray[np.intp], x: NDArray[np.intp], dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        """Return the spectra of scattered pixels, shape (n_channels, n_pixels)."""
        if y.size > 1 and min(y.min(), x.min()) >= 0:
            (y0, y1), (x0, x1) = ((each.min(), each.max() + 1) for each in (y, x))
            if (y1 - y0) * (x1 - x0) < 3 * y.size:  # copying their box is quicker than picking
                box = self.block(slice(None), slice(y0, y1), slice(x0, x1), dtype)
                pixels: NDArray[np.intp] = (y - y0) * (x1 - x0) + x - x0
                return box.reshape(len(box), -1).take(pixels, axis=1)
        out = np.empty((self.shape[0], y.size), dtype)
        axis, per_slab = self._slabs()
        for first in range(0, self.shape[axis], per_slab):
            channels, chosen = slice(first, first + per_slab), np.arange(y.size)
            if axis > 0:
                slab_starts = (y, x)[axis - 1] % self.shape[axis] // per_slab * per_slab
                channels, chosen = slice(None), np.flatnonzero(slab_starts == first)
            out[channels, chosen] = self.stored.decode(self._map()[channels, y[chosen], x[chosen]])
        return out

    def boxes(self) -> list[tuple[slice, slice, slice]]:
        """Return boxes of about one slab that cover the volume in file order."""
        axis, per_slab = self._slabs()
        boxes = []
        for first in range(0, self.shape[axis], per_slab):
            box = [slice(0, n) for n in self.shape]
            box[axis] = slice(first, min(first + per_slab, self.shape[axis]))
            boxes.append((box[0], box[1], box[2]))
        return boxes

    def _slabs(self) -> tuple[int, int]:
        """Return the axis that varies most slowly in the file, and how much of it is one slab."""
        axis = max(range(3), key=lambda i: (self.shape[i] > 1, self.strides[i]))
        step_bytes = max(1, self.strides[axis]) * max(4, np.dtype(self.stored.dtype).itemsize)
        return axis, max(1, SLAB_BYTES // step_bytes)

    def _map(self) -> NDArray[Any]:
        stored = self.stored
        values = np.memmap(stored.path, stored.dtype, "r", stored.offset, stored.shape).reshape(-1)
        strides = [stride * values.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(values[self.start :], self.shape, strides)
