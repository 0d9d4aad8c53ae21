"""Writing a table as FITS, ECSV or CSV."""

import re
import warnings
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.units import UnitsWarning

from linenest.absorbers.result.results import AbsorberResult
from linenest.report.export.fits_files import header_text

_FORMULA = re.compile(r"\s*[=+\-@]")
_HASHED = re.compile(rb"^#\S*")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*")


def write_table_file(table: Table, path: Path, provenance: fits.Header) -> None:
    """Write in the format that the suffix names, with every digit."""
    table = Table(table, copy=False, meta={card.keyword: card.value for card in provenance.cards})
    table.convert_bytestring_to_unicode()
    as_text = {".fits": header_text, ".csv": _spreadsheet_text, ".ecsv": _one_line}[path.suffix]
    if path.suffix == ".csv":
        _split_array_columns(table)
    for name in table.colnames:
        table[name].format = None
        if table[name].dtype.kind == "U":
            texts, where = np.unique(np.asarray(table[name]), return_inverse=True)
            table[name] = np.array(list(map(as_text, texts)), str)[where]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnitsWarning)  # a unit that FITS lacks is the input's own
        table.write(path, format="fits" if path.suffix == ".fits" else f"ascii{path.suffix}")
    if path.suffix == ".ecsv":
        _quote_leading_hashes(path, len(table))


def write_model(result: AbsorberResult, system: int, name: str, folder: Path) -> None:
    """Write a system's model with commas, blank cells and no idle digits, for editing by hand."""
    table, is_csv = result.model_of(system), name.endswith(".csv")
    for column in table.itercols():
        if column.dtype.kind == "U":
            column[:] = list(map(_spreadsheet_text if is_csv else _one_line, column.tolist()))
        elif column.dtype.kind == "f" and not column.name.endswith(("_min", "_max")):
            column[:] = column.round(8 if column.name == "z" else 4)
    if is_csv:
        table.meta = {"comments": [_one_line(f"{key}: {text}") for key, text in table.meta.items()]}
    table.write(folder / name, delimiter=",", **({"comment": "# "} if is_csv else {}))


def _split_array_columns(table: Table) -> None:
    """A cell of CSV holds one value, so a column of several becomes `name_1`, `name_2`, ..."""
    for name in [name for name in table.colnames if table[name].ndim > 1]:
        parts = list(np.asarray(table[name]).reshape(len(table), -1).T)
        names = [f"{name}_{number}" for number in range(1, len(parts) + 1)]
        table.add_columns(parts, [table.index_column(name)] * len(parts), names)
        table.remove_column(name)


def _quote_leading_hashes(path: Path, n_rows: int) -> None:
    """Astropy leaves a first cell such as #1 bare, and then reads its row as a comment."""
    heading, *rows = path.read_bytes().rsplit(b"\n", n_rows + 1)
    path.write_bytes(b"\n".join([heading, *(_HASHED.sub(rb'"\g<0>"', row) for row in rows)]))


def _one_line(text: str) -> str:
    """Astropy leaves a lone carriage return unquoted, and takes a line after # for a comment."""
    return " ".join(text.splitlines())


def _spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = _one_line(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
