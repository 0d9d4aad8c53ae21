"""Finding the image in a FITS source and making its values readable from a plain file."""

from __future__ import annotations

import gzip
import math
import os
import shutil
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from linenest.errors import InputError
from linenest.io.stored import SLAB_BYTES, ScratchFile, StoredArray
from linenest.io.tables.text_table import FITS_START, GZIP_START
from linenest.paths import expanded

Folder = str | os.PathLike[str] | None
Cards = dict[str, Any]
"""Header values by keyword; `HISTORY` holds a list of lines."""

_DTYPES = {8: "|u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


@dataclass(frozen=True)
class FitsImage:
    """One image, with the binary tables beside it that describe its beams or axes."""

    name: str
    cards: Cards
    stored: StoredArray
    tables: fits.HDUList
    siblings: tuple[str, ...] = ()  # the names of the file's other images of the same shape

    @property
    def lengths(self) -> tuple[int, ...]:
        """Axis lengths in FITS order."""
        return self.stored.shape[::-1]

    def number(self, *keys: str) -> float | None:
        return number(self.cards, *keys)


@contextmanager
def opened_image(
    source: Any, min_axes: int, scratch: Folder = None, choice: str | None = None
) -> Iterator[FitsImage]:
    """Yield the image of a path, HDU, HDUList or SpectralCube, and name it in any InputError.

    `choice`, or else a path that ends in `[NAME]` or `[2]`, picks an HDU. What cannot be mapped is
    written once to a file in `scratch`, which outlives this block unless the block raises.
    """
    is_path = isinstance(source, str | os.PathLike)
    filename = source.filename() if isinstance(source, fits.HDUList) else None
    name = os.fspath(source) if is_path else filename or f"<{type(source).__name__}>"
    image = None
    try:
        # Astropy warns of cards that play no part here; what matters is checked explicitly.
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):
            if is_path:
                image = _from_path(name, min_axes, scratch, choice)
            else:
                image = _from_memory(name, source, min_axes, scratch, choice)
            yield image
    except InputError as error:
        if image is not None:
            image.stored.close()
        raise InputError(f"{name}: {error}") from None


def number(cards: Cards, *keys: str) -> float | None:
    """Return the value of the first of `keys` that holds a finite number."""
    for key in keys:
        try:
            value = float(str(cards[key]).replace("D", "E"))  # a quoted Fortran number too
        except (KeyError, TypeError, ValueError):
            continue
        if math.isfinite(value):
            return value
    return None


def _from_path(name: str, min_axes: int, scratch: Folder, choice: str | None) -> FitsImage:
    path = expanded(name)
    if name.endswith("]") and "[" in name and not path.exists():
        stem, _, named = str(path)[:-1].rpartition("[")
        path, choice = Path(stem), choice or named
    with ExitStack() as cleanup:
        unpacked = unpack_if_gzipped(path, scratch)
        if unpacked:
            cleanup.callback(unpacked.remove)
        path = unpacked.path if unpacked else path.resolve()
        if _first_bytes(path) != FITS_START:
            raise InputError("this is not a FITS file. Give a FITS image, plain or gzipped.")
        with _open_plain(path) as hdus:
            _require_complete(hdus, path.stat().st_size)
            hdu = _choose_image(hdus, min_axes, choice)
            cards, tables, siblings = _cards(hdu, hdus), _tables(hdus), _siblings(hdu, hdus)
            if isinstance(hdu, fits.CompImageHDU):
                stored = _spill(hdu.section, hdu.header, scratch)
            else:
                layout = hdu.fileinfo()["datLoc"], _DTYPES[hdu.header["BITPIX"]], hdu.shape
                stored = StoredArray(path, *layout, unpacked, is_extension=hdu is not hdus[0])
                cleanup.pop_all()  # the values are read from the unpacked file
    return FitsImage(name, cards, _with_scaling(stored, cards), tables, siblings)


@contextmanager
def _open_plain(path: Path) -> Iterator[fits.HDUList]:
    try:
        with fits.open(path, memmap=False, do_not_scale_image_data=True) as hdus:
            yield hdus
    except InputError:
        raise
    except Exception as error:  # Astropy and its codecs raise many types on a damaged file.
        raise InputError(
            f"the FITS file is damaged or truncated ({error}). Copy or export it again."
        ) from error


def _from_memory(
    name: str, source: Any, min_axes: int, scratch: Folder, choice: str | None
) -> FitsImage:
    if hasattr(source, "with_fill_value"):  # a SpectralCube, whose masked values become blanks
        source = source.with_fill_value(np.nan).hdulist
    hdus = source if isinstance(source, fits.HDUList) else [source]
    if not all(hasattr(hdu, "is_image") for hdu in hdus):
        raise InputError("give a path, a FITS HDU, an HDUList or a SpectralCube.")
    hdu = _choose_image(hdus, min_axes, choice)
    stored = _spill(hdu.data, hdu.header, scratch)
    cards = _cards(hdu, hdus)
    # Astropy has applied the scaling unless the values still have the type that BITPIX gives.
    if np.dtype(stored.dtype).newbyteorder(">") == _DTYPES.get(cards["BITPIX"]):
        stored = _with_scaling(stored, cards)
    return FitsImage(name, cards, stored, _tables(hdus), _siblings(hdu, hdus))


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(len(FITS_START))
    except IsADirectoryError:
        raise InputError("this is a directory. Export a CASA or MIRIAD image to FITS.") from None
    except OSError as error:
        raise InputError(f"cannot read the file ({error.strerror}). Check the path.") from None


@contextmanager
def _scratch_file(folder: Folder) -> Iterator[ScratchFile]:
    scratch = None
    try:
        scratch = ScratchFile(folder)
        yield scratch
    except BaseException as error:
        if scratch is not None:
            scratch.remove()
        if isinstance(error, OSError) and error.errno is not None:
            raise InputError(
                f"cannot write an unpacked copy in {folder or 'the temporary folder'} "
                f"({error.strerror}). Use a writable folder with room for it."
            ) from None
        raise


def unpack_if_gzipped(path: Path, folder: Folder) -> ScratchFile | None:
    if not _first_bytes(path).startswith(GZIP_START):
        return None
    try:
        with gzip.open(path) as packed, _scratch_file(folder) as scratch:
            start = packed.read(len(FITS_START))
            with scratch.path.open("wb") as plain:
                plain.write(start)
                if start == FITS_START:
                    shutil.copyfileobj(packed, plain, 2**20)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"the gzip file is damaged or truncated ({error}). Copy it again."
        ) from None
    return scratch


def _spill(values: Any, header: fits.Header, folder: Folder) -> StoredArray:
    """Write an array or a compressed section to a scratch file, a slab at a time."""
    shape = tuple(values.shape)
    axis = next((i for i, n in enumerate(shape) if n > 1), 0)
    per_slab = max(1, SLAB_BYTES // (8 * math.prod(shape[axis + 1 :])))
    with _scratch_file(folder) as scratch, scratch.path.open("wb") as file:
        offset = file.write(header.tostring().encode())  # so that the checksum covers it
        for first in range(0, shape[axis], per_slab):
            slab = values[(slice(None),) * axis + (slice(first, first + per_slab),)]
            if np.ma.isMaskedArray(slab):
                slab = np.ma.filled(slab.astype(np.float64), np.nan)
            file.write(np.ascontiguousarray(slab).data)
    return StoredArray(scratch.path, offset, slab.dtype.str, shape, scratch)


def _with_scaling(stored: StoredArray, cards: Cards) -> StoredArray:
    blank = number(cards, "BLANK")
    # BLANK is meant for integers, but some programs mark the blanks of float images with it.
    if np.dtype(stored.dtype).kind == "f" and blank is not None and abs(blank) < 99:
        blank = None
    scale, zero = number(cards, "BSCALE") or 1.0, number(cards, "BZERO") or 0.0
    return replace(stored, scale=scale, zero=zero, blank=blank)


def _require_complete(hdus: fits.HDUList, n_bytes: int) -> None:
    for hdu in hdus:
        place = hdu.fileinfo()
        # The padding after the last value is often left off, and is not needed.
        span = place["datSpan"] - 2879 if isinstance(hdu, fits.CompImageHDU) else hdu.size
        if span > 0 and place["datLoc"] + span > n_bytes:
            raise InputError(
                f"the file is truncated: it has {n_bytes:,} bytes and its header needs "
                f"{place['datLoc'] + span:,}. Copy or export it again."
            )


def _choose_image(hdus: Any, min_axes: int, choice: str | None) -> Any:
    images = {i: hdu for i, hdu in enumerate(hdus) if hdu.is_image and hdu.shape and all(hdu.shape)}
    listing = ", ".join(f"[{i}] {hdu.name}" for i, hdu in images.items())
    if not images:
        raise InputError("it holds no image. Give a FITS image rather than a table.")
    if choice is not None:
        for i, hdu in images.items():
            if choice.upper() in (str(i), hdu.name.upper()):
                return hdu
        raise InputError(f"there is no image [{choice}]. Choose one of {listing}.")
    fitting = [i for i, hdu in images.items() if len(hdu.shape) >= min_axes] or [min(images)]
    science = [i for i in fitting if i == 0 or images[i].name.upper() in ("SCI", "DATA", "FLUX")]
    candidates = science or fitting
    if len(candidates) > 1 and candidates[0] != 0:
        raise InputError(
            f"it holds several images ({listing}). Choose one by adding its name or number to "
            f"the path, as in 'file.fits[{candidates[0]}]'."
        )
    return images[candidates[0]]


def _cards(hdu: Any, hdus: Any) -> Cards:
    """Return the cards of `hdu`, which inherits the beam and line of an empty primary header."""
    cards = _parse(hdu.header)
    if hdus[0] is not hdu and not hdus[0].shape:
        shared = (
            "BMAJ",
            "BMIN",
            "BPA",
            "RESTFRQ",
            "RESTFREQ",
            "RESTWAV",
            "SPECSYS",
            "OBJECT",
            "TELESCOP",
        )
        cards = {k: v for k, v in _parse(hdus[0].header).items() if k in shared} | cards
    return cards


def _parse(header: fits.Header) -> Cards:
    cards: Cards = {"HISTORY": []}
    for card in header.cards:
        try:
            value = card.value
        except fits.VerifyError:
            card.verify("silentfix+ignore")
            value = card.value
        if card.keyword == "HISTORY":
            cards["HISTORY"].append(str(value))
        elif isinstance(value, str | int | float):
            cards.setdefault(card.keyword, value)
    return cards


def _siblings(hdu: Any, hdus: Any) -> tuple[str, ...]:
    images = (other for other in hdus if other is not hdu and other.is_image)
    return tuple(other.name.upper() for other in images if other.shape == hdu.shape)


def _tables(hdus: Any) -> fits.HDUList:
    wanted = ("BEAMS", "WCS-TAB", "WCS-TABLE")
    tables = [hdu.copy() for hdu in hdus if not hdu.is_image and hdu.name.upper() in wanted]
    return fits.HDUList([fits.PrimaryHDU(), *tables])
