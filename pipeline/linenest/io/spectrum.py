"""One-dimensional spectra, from files in any known layout, tables, arrays and specutils."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.spectra.arm import Spectrum
from linenest.io.spectra.cache import contents_of
from linenest.io.spectra.contents import Columns, GivenLayout, Target
from linenest.io.spectra.fits_file import reading
from linenest.io.spectra.layouts import holds_spectra
from linenest.io.spectra.memory import is_table, read_object
from linenest.io.spectra.wavelengths import in_vacuum
from linenest.paths import PathLike, expanded

__all__ = ["Columns", "Spectrum", "Target", "is_spectrum_file", "list_targets", "read_arms"]

_open_files = threading.Lock()  # an open file has one position, whichever thread reads it


def read_arms(
    source: Any,
    columns: Columns | None = None,
    target: str | None = None,
    *,
    error_file: PathLike | None = None,
    medium: str | None = None,
    as_vpfit: bool = False,
) -> tuple[Spectrum, ...]:
    """Return every arm, segment or order of one quasar's spectrum that holds data.

    Parameters
    ----------
    source
        A path, a table, (wavelength, flux, error) arrays or a specutils spectrum, or a list of
        these. Files stay open between calls, so the arrays returned are read-only.
    columns
        The names of the wavelength, flux and error, where they are not the usual ones.
    target
        Picks the quasar in a file of many.
    error_file
        The errors of a FITS image, if that file is not named as its partner.
    medium
        `air` or `vacuum`, in place of what the file says of its wavelengths.
    as_vpfit
        Whether the fourth of some unnamed columns of text is the continuum.
    """
    if medium not in (None, "air", "vacuum"):
        raise InputError(f"the medium is '{medium}'. Give air or vacuum.")
    sources = source if _is_list_of_spectra(source) else [source]
    if error_file and len(sources) > 1:
        raise InputError(
            f"--error-file names one file, for {len(sources)} spectra. Name each pair alike "
            "instead, as q_f.fits and q_e.fits."
        )
    given = GivenLayout(
        (columns[0], columns[1], columns[2]) if columns else None,
        expanded(error_file) if error_file else None,
        as_vpfit,
    )
    name = "" if target is None else str(target).strip()
    # A spreadsheet writes 12 as 12.0; with more than 15 digits it has rounded the number too.
    name = re.sub(r"^(\d{1,15})\.0$", r"\1", name)
    arms = [arm for item in sources for arm in _read_one(item, given, name or None, medium)]
    # If none has data, the fit says so and names the file.
    return tuple([arm for arm in arms if np.isfinite(arm.error).any()] or arms)


def list_targets(path: PathLike, columns: Columns | None = None) -> list[Target]:
    """Return the quasars in a file. That of a file of one has an empty name."""
    with _open_files:
        return contents_of(expanded(path), GivenLayout(columns)).targets()


def is_spectrum_file(path: PathLike, columns: Columns | None = None) -> bool:
    """Whether a file found in a folder is a spectrum, and not a list or the errors of another."""
    try:
        return expanded(path).is_file() and holds_spectra(expanded(path), columns)
    except InputError:
        return False


def _is_list_of_spectra(source: Any) -> bool:
    def is_spectrum(item: Any) -> bool:
        is_arrays = isinstance(item, list | tuple) and len(item) == 3 and np.ndim(item[0]) == 1
        is_object = hasattr(item, "spectral_axis") or (is_table(item) and np.ndim(item) != 1)
        is_rows = bool(getattr(getattr(item, "dtype", None), "names", None))
        return isinstance(item, str | os.PathLike | Spectrum) or is_arrays or is_object or is_rows

    return isinstance(source, list | tuple) and bool(source) and all(map(is_spectrum, source))


def _read_one(
    source: Any, given: GivenLayout, target: str | None, medium: str | None
) -> Sequence[Spectrum]:
    if isinstance(source, Spectrum):
        return [source]  # already in vacuum
    if not isinstance(source, str | os.PathLike):
        return [in_vacuum(arm, medium) for arm in read_object(source, given.columns)]
    with _open_files, reading(os.fspath(source)):
        arms = contents_of(expanded(source), given).arms(target)
    for arm in arms:
        for values in (arm.wave_aa, arm.flux, arm.error, arm.continuum, arm.bright_sky):
            if values is not None:
                values.flags.writeable = False
    return [in_vacuum(arm, medium) for arm in arms]
