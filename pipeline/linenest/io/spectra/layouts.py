"""Telling a file's layout by its contents, never by its name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from linenest.errors import InputError
from linenest.io.spectra import fibres, fits_images, fits_tables, hst, pypeit, sdss, text, uves
from linenest.io.spectra.columns import names_a_spectrum
from linenest.io.spectra.contents import Columns, Contents, OneTarget, Request
from linenest.io.spectra.fits_file import FitsFile, column_names, reading
from linenest.io.spectra.mock import open_mock_profiles
from linenest.io.spectra.wavelengths import has_axis
from linenest.io.tables.text_table import FITS_START, HDF5_START, first_bytes

# The first reader that recognises a file reads it, so the specific ones come first.
_FITS_READERS: tuple[Callable[[FitsFile, Request], Contents | None], ...] = (
    sdss.read_spec,
    fibres.read_desi,
    fibres.read_weave,
    hst.read_x1d,
    pypeit.read_spec1d,
    sdss.read_spspec,
    uves.read_popler,
    sdss.read_images,
    fits_tables.read_tables,
    fits_images.read_images,
)


def open_contents(path: Path, request: Request) -> Contents:
    start = first_bytes(path, len(FITS_START))
    if start == FITS_START:
        return _open_fits(path, request)
    if request.error_file:
        raise _needless_error_file(path)
    if not start.startswith(HDF5_START):
        return OneTarget(text.read_text(path, request.columns))
    if profiles := open_mock_profiles(path):
        return profiles
    raise InputError(
        f"{path} is an HDF5 file, but not one of `linenest mock profiles`. Give a spectrum as a "
        "FITS or text file."
    )


def _open_fits(path: Path, request: Request) -> Contents:
    with reading(str(path)):
        file = FitsFile(path)
        if request.error_file:
            if contents := fits_images.read_images(file, request):
                return contents
            raise _needless_error_file(path)
        for read in _FITS_READERS:
            if contents := read(file, request):
                return contents
        sought = f"has no columns {', '.join(request.columns)}" if request.columns else None
        raise InputError(
            f"{path} {sought or 'is in no known layout of spectra'}. It holds {file.describe()}. "
            "Name its columns or images with --columns WAVE FLUX ERROR (WAVE may be `header`), or "
            "a second file of errors with --error-file."
        )


def _needless_error_file(path: Path) -> InputError:
    return InputError(
        f"{path} is not a one-dimensional FITS image, so it takes no --error-file. Put its errors "
        "in a column, and leave the option out."
    )


def holds_spectra(path: Path, chosen: Columns | None) -> bool:
    """Whether a file is meant as a spectrum, from its headers or first lines alone.

    A damaged FITS file counts, so that reading it says what is wrong and it is not passed over.
    """
    start = first_bytes(path, len(FITS_START))
    if start.startswith(HDF5_START):
        return open_mock_profiles(path) is not None
    if start != FITS_START:
        return text.starts_like_spectrum(path, chosen)
    try:
        with reading(str(path)):
            return _fits_holds_spectra(FitsFile(path), chosen)
    except InputError:
        return True


def _fits_holds_spectra(file: FitsFile, chosen: Columns | None) -> bool:
    for table in file.tables():
        has_fibres = table.name in ("FIBERMAP", "FIBTABLE") and bool(file.images())
        is_named = any(names_a_spectrum(column_names(table), names) for names in {None, chosen})
        if has_fibres or is_named or pypeit.flux_column(table):
            return True
    if len(vectors := list(fits_images.vectors(file).values())) == 1:
        return has_axis(vectors[0].header) and not fits_images.partner(file.path, of_errors=True)
    return bool(vectors) or uves.is_popler(file) or sdss.is_spspec(file)
