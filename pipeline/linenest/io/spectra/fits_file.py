"""An open FITS file, from which the readers take only the parts that they need."""

from __future__ import annotations

import math
import os
import re
import warnings
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from linenest.arrays import Floats
from linenest.errors import InputError, naming
from linenest.io.fits.image import unpack_if_gzipped
from linenest.io.spectra.arm import floats, require_few_pixels
from linenest.io.spectra.contents import sky_position

MAX_TABLE_BYTES = 2**29
_NAME_CARDS = ("CNAME", "TRG_NME", "OBJECT")  # 4MOST names its target in the first two
_CELL_TYPES = {
    "L": "S1", "A": "S1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8",
}  # fmt: skip


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Name the file in whatever astropy or NumPy raises on a damaged one."""
    try:
        # The warnings are about cards that play no part here.
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):
            yield
    except InputError:
        raise
    except (OSError, EOFError, LookupError, TypeError, ValueError, fits.VerifyError) as cause:
        raise InputError(
            f"{label} is damaged or cut short ({cause}). Copy or download it again."
        ) from None


class FitsFile:
    """Stays open for as long as a reader refers to it."""

    def __init__(self, path: Path) -> None:
        self.path, self.label = path, str(path)
        with naming(path):
            # A gzip stream would be unpacked from its start for every row of a file of many.
            unpacked = unpack_if_gzipped(path, None)
        stream = (unpacked.path if unpacked else path).open("rb")
        weakref.finalize(self, stream.close)
        self._n_bytes = os.fstat(stream.fileno()).st_size
        if unpacked:
            unpacked.remove()  # the open stream keeps the data, and a killed process leaves nothing
        # Not mapped, because mapped pages add up in a worker's resident memory.
        self.hdus = fits.open(stream, memmap=False)
        self.header = self.hdus[0].header

    def require_whole(self) -> None:
        """Refuse a file that does not end where an HDU does, since it may lack whole arms."""
        last = self.hdus[-1].fileinfo()
        if last["datLoc"] + last["datSpan"] != self._n_bytes:
            raise EOFError("it does not end where its last HDU does")

    def tables(self) -> Iterator[Any]:
        return (hdu for hdu in self.hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU))

    def images(self) -> dict[int, Any]:
        return {i: hdu for i, hdu in enumerate(self.hdus) if hdu.is_image and hdu.shape}

    def rows(self, table: Any) -> Any:
        if table.size > MAX_TABLE_BYTES:
            raise InputError(
                f"{self.label} has a table of {table.size >> 20} MiB, over the limit of "
                f"{MAX_TABLE_BYTES >> 20}. Split it into several files."
            )
        return table.data

    def vector(self, image: Any, row: int | None = None) -> Floats:
        """Return a one-dimensional image, or one row of a stack."""
        require_few_pixels(self.label, math.prod(image.shape[row is not None :]))
        return floats(image.data if row is None else image.section[row]).ravel()

    def identity(self, *more_headers: Any) -> dict[str, Any]:
        """Return the target's name and position, from the usual cards."""
        cards = self.cards((*_NAME_CARDS, "RA", "DEC"), *more_headers)
        names = (str(cards.get(key) or "").strip() for key in _NAME_CARDS)
        sky_deg = sky_position(cards.get("RA"), cards.get("DEC"))
        return {"target": next(filter(None, names), ""), "sky_deg": sky_deg}

    def cards(self, keys: Collection[str], *more_headers: Any) -> dict[str, Any]:
        """Return some cards of the primary header or, where it lacks them, of the others."""
        headers = (*more_headers, self.header)
        return {key: header[key] for header in headers for key in keys if key in header}

    def describe(self) -> str:
        parts = [
            f"hdu{i}{f' {hdu.name}' if i and hdu.name else ''}: "
            + (
                f"an image of {' x '.join(map(str, hdu.shape))}"
                if hdu.is_image
                else f"a table of {', '.join(column_names(hdu)[:20])}"
            )
            for i, hdu in enumerate(self.hdus[:20])
            if hdu.size
        ]
        return "; ".join(parts) or "no data"


def column_names(table: Any) -> list[str]:
    header = table.header
    return [str(header.get(f"TTYPE{i + 1}", "")).upper() for i in range(header.get("TFIELDS", 0))]


def first_cells(table: Any, wanted: Collection[str]) -> dict[str, Any]:
    """Return some single values of a binary table's first row.

    Astropy would take 60 ms to set up the 236 columns of an SDSS summary; this takes 2.
    """
    header, info = table.header, table.fileinfo()
    info["file"].seek(info["datLoc"])
    row, offset = info["file"].read(header["NAXIS1"]), 0
    cells: dict[str, Any] = {}
    for number in range(1, header.get("TFIELDS", 0) + 1 if header["NAXIS2"] else 0):
        form = re.match(r"\s*(\d*)(.)", header[f"TFORM{number}"])
        if len(cells) == len(wanted) or form is None or form[2] not in _CELL_TYPES:
            break
        count, dtype = int(form[1] or 1), np.dtype(_CELL_TYPES[form[2]])
        if (name := header.get(f"TTYPE{number}", "").upper()) in wanted and count:
            if form[2] == "A":
                cells[name] = row[offset : offset + count].decode(errors="replace").strip(" \0")
            else:
                value = np.frombuffer(row, dtype, 1, offset)[0].item()
                cells[name] = value + header.get(f"TZERO{number}", 0)
        offset += count * dtype.itemsize
    return cells
