"""Catalogues of absorbers or quasars, kept on disk so that a worker holds only its task's rows."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.catalogue_columns import read_columns
from linenest.io.spectra.fits_images import partner_names
from linenest.io.spectra.mock import MockFile, open_mock_profiles
from linenest.io.stored import Closing, ScratchFile
from linenest.io.tables.text_table import HDF5_START, starts_with
from linenest.paths import expanded

REQUIRED = ("spectrum", "ion", "z")
OPTIONAL = ("id", "target", "vmin_kms", "vmax_kms", "fwhm_kms", "z_qso")
_MAX_CELL_LETTERS = 4096
_ROWS_AT_ONCE = 2**14
_OFFSET = np.dtype("<i8")


@dataclass(frozen=True)
class Catalogue(Closing):
    """Rows as text. Numbers are parsed row by row, so that a bad one fails only its own."""

    name: str
    folder: Path  # to which the spectra's paths are relative
    n_rows: int
    checksum: str
    path: Path
    notes: tuple[str, ...]  # on columns that were renamed or ignored

    @abstractmethod
    def rows(self, first: int, last: int) -> list[dict[str, str]]: ...

    def spectrum_path(self, name: str) -> Path:
        return self.folder / expanded(name)

    def files(self, cell: str) -> list[Path]:
        """Return the files of a `spectrum` cell, which has `;` between those of several arms."""
        if ";" in cell and os.path.isfile(whole := self.spectrum_path(cell)):  # noqa: PTH113
            return [whole]
        return [self.spectrum_path(name.strip()) for name in cell.split(";") if name.strip()]

    def spectrum_paths(self) -> list[Path]:
        """Return every file that the rows read, those of errors included."""
        cells = {
            row["spectrum"]
            for first in range(0, self.n_rows, _ROWS_AT_ONCE)
            for row in self.rows(first, first + _ROWS_AT_ONCE)
        }
        paths = [path for cell in sorted(cells) for path in self.files(cell)]
        # One listing of each folder, because a cluster's file system is slow to answer each guess.
        listing = functools.cache(_names_in)
        partners = [
            path.with_name(name)
            for path in paths
            for name in sorted(listing(path.parent).intersection(partner_names(path.name)))
        ]
        return paths + partners

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class _StoredRows(Catalogue):
    """A scratch file: the rows' byte offsets, then a line of JSON for each row."""

    columns: tuple[str, ...]
    scratch: ScratchFile | None

    def rows(self, first: int, last: int) -> list[dict[str, str]]:
        first, last = min(first, self.n_rows), min(last, self.n_rows)
        with self.path.open("rb") as file:
            file.seek(first * _OFFSET.itemsize)
            offsets = np.fromfile(file, _OFFSET, last - first + 1)
            file.seek(offsets[0])
            lines = file.read(offsets[-1] - offsets[0]).splitlines()
        cells = json.loads(b"[" + b",".join(lines) + b"]")
        return [dict(zip(self.columns, row, strict=True)) for row in cells]

    def close(self) -> None:
        if self.scratch is not None:
            self.scratch.remove()


@dataclass(frozen=True)
class _MockRows(Catalogue):
    """A row for each mock profile, made when it is asked for."""

    def rows(self, first: int, last: int) -> list[dict[str, str]]:
        if (profiles := open_mock_profiles(self.path)) is None:
            raise InputError(f"{self.name} changed while it was being read. Run again.")
        ions, lines = (profiles.values(key, first, last) for key in ("ion", "lines"))
        return [
            {
                "spectrum": self.path.name,
                "ion": ion,
                "z": repr(profiles.z),
                "id": str(row),
                "target": str(row),
                "lines": ",".join(n for n in (names or "").split(",") if n.startswith(f"{ion} ")),
            }
            for row, (ion, names) in enumerate(zip(ions, lines, strict=True), start=first)
        ]

    def spectrum_paths(self) -> list[Path]:
        return [self.path]


def open_catalogue(
    source: Any,
    scratch_folder: Path | None = None,
    *,
    required: Sequence[str] = REQUIRED,
    optional: Sequence[str] = OPTIONAL,
    has_resolution: bool = False,
) -> Catalogue:
    """Read a file or an astropy table, whose paths are then relative to the working folder.

    If an option already `has_resolution`, a column that is just called `fwhm` is refused.
    """
    name, folder = "the table", Path.cwd()
    if isinstance(source, str | os.PathLike):
        source = expanded(source)
        name, folder = str(source), source.absolute().parent
        if starts_with(source, HDF5_START) and (profiles := open_mock_profiles(source)):
            return _mock_rows(source, profiles, required)
    elif not hasattr(source, "colnames"):
        raise InputError("Give the catalogue as a path or an astropy Table.")
    columns, notes = read_columns(source, name, required, optional, has_resolution)
    if not (n_rows := len(columns[required[0]])):
        raise InputError(f"{name} has no rows. Give one for each absorber or quasar.")
    for column, cells in columns.items():
        if max(map(len, cells)) > _MAX_CELL_LETTERS:
            raise InputError(f"{name}: a {column} is over {_MAX_CELL_LETTERS} letters. Shorten it.")
    scratch = ScratchFile(scratch_folder)
    checksum = _store(columns, n_rows, scratch.path)
    return _StoredRows(name, folder, n_rows, checksum, scratch.path, notes, tuple(columns), scratch)


def _names_in(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208 (a million Paths take seconds)
    except (OSError, ValueError):
        return set()  # its rows will say what is wrong


def _store(columns: dict[str, list[str]], n_rows: int, path: Path) -> str:
    """Write the rows, and return their checksum."""
    digest, encode = hashlib.sha256(",".join(columns).encode()), json.JSONEncoder().encode
    offsets = np.empty(n_rows + 1, _OFFSET)
    offsets[0] = offsets.nbytes
    with path.open("wb") as file:
        file.seek(offsets.nbytes)
        for number, row in enumerate(zip(*columns.values(), strict=True), start=1):
            digest.update(line := encode(row).encode() + b"\n")
            offsets[number] = file.write(line)
        file.seek(0)
        file.write(np.cumsum(offsets, dtype=_OFFSET).data)
    return digest.hexdigest()


def _mock_rows(path: Path, profiles: MockFile, required: Sequence[str]) -> Catalogue:
    if missing := [name for name in required if name not in REQUIRED]:
        raise InputError(
            f"{path} holds mock profiles, which have no {missing[0]}. Fit them with `linenest "
            "survey`."
        )
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    whole = path.absolute()
    return _MockRows(str(path), whole.parent, profiles.n_profiles, checksum, whole, ())
