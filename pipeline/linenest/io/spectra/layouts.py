"""Telling a file's layout by its contents, never by its name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from linenest.errors import InputError
from linenest.io.spectra import fits_images, fits_tables, text
from linenest.io.spectra.columns import names_a_spectrum
from linenest.io.spectra.contents import Columns, Contents, GivenLayout, OneTarget
from linenest.io.spectra.fits_file import FitsFile, column_names, reading
from linenest.io.spectra.instruments import fibres, hst, pypeit, sdss, uves
from linenest.io.spectra.mock import open_mock_profiles
from linenest.io.spectra.wavelengths import has_axis
from linenest.io.tables.text_table import FITS_START, HDF5_START, first_bytes

# The first reader that recognises a file reads it, so the specific ones come first.
_FITS_READERS: tuple[Callable[[FitsFile, Columns | None], Contents | None], ...] = (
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


def open_contents(path: Path, given: GivenLayout) -> Contents:
    start = first_bytes(path, len(FITS_START))
    if given.error_file:
        with reading(str(path)):
            if start == FITS_START and (
                pair := fits_images.read_images(FitsFile(path), given.columns, given.error_file)
            ):
                return pair
        raise InputError(
            f"{path} is not a one-dimensional FITS image, so it takes no --error-file. Put its "
            "errors in a column, and leave the option out."
        )
    if start == FITS_START:
        return _open_fits(path, given.columns)
    if not start.startswith(HDF5_START):
        return OneTarget(text.read_text(path, given.columns, as_vpfit=given.as_vpfit))
    if profiles := open_mock_profiles(path):
        return profiles
    raise InputError(
        f"{path} is an HDF5 file, but not one of `linenest mock profiles`. Give a spectrum as a "
        "FITS or text file."
    )


def _open_fits(path: Path, chosen: Columns | None) -> Contents:
    with reading(str(path)):
        file = FitsFile(path)
        for read in _FITS_READERS:
            if contents := read(file, chosen):
                return contents
        sought = f"has no columns {', '.join(chosen)}" if chosen else None
        raise InputError(
            f"{path} {sought or 'is in no known layout of spectra'}. It holds {file.describe()}. "
            "Name its columns or images with --columns WAVE FLUX ERROR (WAVE may be `header`), or "
            "a second file of errors with --error-file."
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
