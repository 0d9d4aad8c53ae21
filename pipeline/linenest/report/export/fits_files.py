"""Writing FITS images a strip at a time, and their headers."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.io import fits
from numpy.typing import DTypeLike, NDArray

from linenest.io.fits.beam import Beam
from linenest.io.stored import Closing
from linenest.results.base import Sky

STRIP_VALUES = 2**21
_BLOCK_BYTES = 2880


def header_text(text: str) -> str:
    """Escape all but printable ASCII, which is all that FITS holds."""
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def cards(values: Mapping[str, Any]) -> fits.Header:
    """Return the cards that have a value; each may be given with a comment, as a pair."""
    header = fits.Header()
    for key, given in values.items():
        value, comment = given if isinstance(given, tuple) else (given, "")
        if value is not None and value != "":
            header[key] = header_text(value) if isinstance(value, str) else value, comment
    return header


def provenance_cards(root: Mapping[str, Any]) -> fits.Header:
    """Return the cards that say where a file came from, given a result's root attributes."""
    return cards(
        {
            "OBJECT": root.get("object_name"),
            "CREATOR": f"linenest {root['linenest_version']}",
            "INFILE": root["input_name"],
        }
    )


def beam_cards(beam: Beam | None) -> fits.Header:
    if beam is None:
        return fits.Header()
    sizes = {"BMAJ": beam.major_arcsec / 3600, "BMIN": beam.minor_arcsec / 3600, "BPA": beam.pa_deg}
    return cards({key: (float(value), "[deg]") for key, value in sizes.items()})


def sky_cards(sky: Sky) -> fits.Header:
    """Return the cards that place a map on the sky, with its beam and its velocities' meaning."""
    header = fits.Header.fromstring(sky.cards)
    header.remove("WCSAXES", ignore_missing=True)  # a stack of maps has a third axis
    spectral = {
        "RESTFRQ": (sky.rest_frequency_hz, "[Hz]"),
        "SPECSYS": sky.frame,
        "VELCONV": (sky.convention, "Convention of the velocities"),
    }
    return header + beam_cards(sky.beam) + cards(spectral)


class ImageFile(Closing):
    """A FITS image that is filled in any order. Use it in a `with` block."""

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: DTypeLike, header: fits.Header
    ) -> None:
        self._dtype = np.dtype(dtype).newbyteorder(">")
        whole = fits.PrimaryHDU(np.zeros((1,) * len(shape), self._dtype)).header
        whole.update({f"NAXIS{axis}": length for axis, length in enumerate(shape[::-1], 1)})
        whole.extend(header, update=True)
        self._file = path.open("wb")
        self._start = self._file.write(whole.tostring().encode())
        n_blocks = math.ceil(math.prod(shape) * self._dtype.itemsize / _BLOCK_BYTES)
        self._file.truncate(self._start + n_blocks * _BLOCK_BYTES)
        self._size = math.prod(shape)

    def write(self, strip: NDArray[Any], first_row: int, n_rows: int) -> None:
        """Write rows from `first_row` of each plane, seen as (planes, `n_rows`, row length)."""
        plane_size = self._size // len(strip)
        for index, part in enumerate(strip):
            place = index * plane_size + first_row * (plane_size // n_rows)
            self._file.seek(self._start + place * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(part, self._dtype).data)

    def close(self) -> None:
        self._file.close()


def write_dataset(dataset: h5py.Dataset, path: Path, shared: fits.Header) -> None:
    """Write an array of a result with its unit, and with the meanings of its codes."""
    header = cards({"BUNIT": dataset.attrs.get("unit"), "BTYPE": dataset.name.strip("/")}) + shared
    for code, meaning in json.loads(dataset.attrs.get("meanings", "{}")).items():
        header.add_comment(f"{code}: {meaning}")
    # Signed bytes and unsigned integers need an offset in FITS, which some viewers ignore.
    dtype = (
        np.promote_types(dataset.dtype, np.int16) if dataset.dtype.kind != "f" else dataset.dtype
    )
    with ImageFile(path, dataset.shape, dtype, header) as image:
        if dataset.ndim == 1:
            image.write(dataset[()][None], 0, 1)
            return
        n_rows, chunk_rows = dataset.shape[-2], (dataset.chunks or (1, 1))[-2]
        height = math.ceil(STRIP_VALUES * n_rows / dataset.size / chunk_rows) * chunk_rows
        for top in range(0, n_rows, height):
            strip = dataset[..., top : top + height, :]
            image.write(strip.reshape(-1, *strip.shape[-2:]), top, n_rows)
