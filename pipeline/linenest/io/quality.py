"""The quality flags that come with an optical cube, and the voxels of a cube that are not read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from linenest.io.cube import Cube
from linenest.io.stored import Volume
from linenest.paths import PathLike

_FLAG_NAMES = ("DQ", "QUAL", "QUALITY", "BADPIX", "BPM", "MASK")
_ALL_BITS, _JWST_DO_NOT_USE = -1, 1


@dataclass(frozen=True)
class BlankedVolume(Volume):
    """A volume that is blank where it is flagged, and outside some runs of channels."""

    flags: Volume | None = None
    bad_bits: int = _ALL_BITS
    runs: tuple[range, ...] | None = None

    @classmethod
    def of(cls, volume: Volume) -> BlankedVolume:
        return volume if isinstance(volume, cls) else cls(**vars(volume))

    def channels(self, first: int, stop: int) -> BlankedVolume:
        flags = self.flags and self.flags.channels(first, stop)
        return replace(super().channels(first, stop), flags=flags, runs=None)

    def block(
        self, channels: slice, y: slice, x: slice, dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        if self.runs is None:
            flags = self.flags.block(channels, y, x, np.float64) if self.flags else None
            return self._blanked(super().block(channels, y, x, dtype), flags)
        wanted = np.arange(self.shape[0])[channels]
        sky = [len(range(n)[part]) for n, part in zip(self.shape[1:], (y, x), strict=True)]
        out = np.full((len(wanted), *sky), np.nan, dtype)
        for run in self.runs:
            if (inside := (wanted >= run.start) & (wanted < run.stop)).any():
                first, stop = int(wanted[inside].min()), int(wanted[inside].max()) + 1
                part = self.channels(first, stop).block(slice(None), y, x, dtype)
                out[inside] = part[wanted[inside] - first]
        return out

    def spectra(
        self, y: NDArray[np.intp], x: NDArray[np.intp], dtype: DTypeLike = np.float32
    ) -> NDArray[Any]:
        if self.runs is None:
            flags = self.flags.spectra(y, x, np.float64) if self.flags else None
            return self._blanked(super().spectra(y, x, dtype), flags)
        out = np.full((self.shape[0], y.size), np.nan, dtype)
        for run in self.runs:
            out[run.start : run.stop] = self.channels(run.start, run.stop).spectra(y, x, dtype)
        return out

    def close(self) -> None:
        super().close()
        if self.flags is not None:
            self.flags.close()

    def _blanked(self, values: NDArray[Any], flags: NDArray[Any] | None) -> NDArray[Any]:
        if flags is not None:
            values[np.nan_to_num(flags, nan=-1).astype(np.int64) & self.bad_bits != 0] = np.nan
        return values


def with_quality(cube: Cube, source: Any, scratch: PathLike | None = None) -> Cube:
    """Blank the voxels that an extension of an optical cube flags, as MaNGA's and JWST's do.

    A radio cube's MASK more often marks the emission, and so does one that has no noise beside it.
    """
    from linenest.io.fits.image import opened_image

    names = [name for name in _FLAG_NAMES if name in cube.image.siblings]
    if len(cube.image.siblings) == 1 and names == ["MASK"]:
        return cube
    if not names or cube.axis_kind not in ("air", "vacuum"):
        return cube
    is_jwst = str(cube.image.cards.get("TELESCOP", "")).strip().upper() == "JWST"
    with opened_image(source, 1, scratch, choice=names[0]) as image:
        flags = replace(cube.volume, stored=image.stored)
    bad_bits = _JWST_DO_NOT_USE if is_jwst else _ALL_BITS
    volume = replace(BlankedVolume.of(cube.volume), flags=flags, bad_bits=bad_bits)
    note = f"Voxels that the extension {names[0]} flags are left out."
    return replace(cube, volume=volume, notes=(*cube.notes, note))
