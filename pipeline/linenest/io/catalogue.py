"""Catalogues of absorbers, kept on disk so that a worker holds only the rows of its task."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.stored import Closing, ScratchFile
from linenest.io.text_table import read_named_columns

REQUIRED = ("spectrum", "ion", "z")
OPTIONAL = ("id", "target", "vmin_kms", "vmax_kms", "fwhm_kms", "z_qso")
_MAX_CELL_BYTES = 4096


@dataclass(frozen=True)
class Catalogue(Closing):
    """Rows as text. Numbers are parsed row by row, so that a bad one fails only its own."""

    name: str
    folder: Path  # to which the spectra's paths are relative
    n_rows: int
    checksum: str
    path: Path
    scratch: ScratchFile | None

    def rows(self, first: int, last: int) -> list[dict[str, str]]:
        stored = np.load(self.path, mmap_mode="r")[first:last]
        return [
            dict(zip(stored.dtype.names, map(_decode, row), strict=True)) for row in stored.tolist()
        ]

    def spectrum_path(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)  # noqa: PTH111 (Path's can raise)

    def files(self, cell: str) -> list[Path]:
        """Return the files of a `spectrum` cell, which has `;` between those of several arms."""
        return [self.spectrum_path(name.strip()) for name in cell.split(";") if name.strip()]

    def spectrum_paths(self) -> list[Path]:
        names = np.unique(np.load(self.path, mmap_mode="r")["spectrum"])
        return [path for name in names for path in self.files(_decode(name))]

    def close(self) -> None:
        if self.scratch is not None:
            self.scratch.remove()


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def open_catalogue(
    source: Any,
    scratch_folder: Path | None = None,
    *,
    required: Sequence[str] = REQUIRED,
    optional: Sequence[str] = OPTIONAL,
) -> Catalogue:
    """Read a file or an astropy table, whose paths are then relative to the working folder."""
    name, folder = "the table", Path.cwd()
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
        name, folder = str(source), source.absolute().parent
    elif not hasattr(source, "colnames"):
        raise InputError("Give the catalogue as a path or an astropy Table.")
    columns = read_named_columns(source, dict.fromkeys(required, ()), dict.fromkeys(optional, ()))
    if not columns[required[0]]:
        raise InputError(f"{name} has no rows. Give one for each absorber.")
    for column, cells in columns.items():
        if max(map(len, cells)) > _MAX_CELL_BYTES:
            raise InputError(f"{name}: a {column} is over {_MAX_CELL_BYTES} letters. Shorten it.")
    encoded = {key: np.array(list(map(_encode, cells))) for key, cells in columns.items()}
    rows = np.empty(
        len(columns[required[0]]), [(key, cells.dtype) for key, cells in encoded.items()]
    )
    for key, values in encoded.items():
        rows[key] = values
    scratch = ScratchFile(scratch_folder)
    with scratch.path.open("wb") as file:
        np.save(file, rows)
    checksum = hashlib.sha256(str(rows.dtype).encode() + rows.tobytes()).hexdigest()
    return Catalogue(name, folder, len(rows), checksum, scratch.path, scratch)
