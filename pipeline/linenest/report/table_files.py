"""Writing a table as FITS, ECSV or CSV."""

import re
import warnings
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.units import UnitsWarning

from linenest.report.fits_files import header_text

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*")


def write_table_file(table: Table, path: Path, provenance: fits.Header) -> None:
    """Write in the format that the suffix names, with every digit."""
    table = Table(table, copy=False, meta={card.keyword: card.value for card in provenance.cards})
    table.convert_bytestring_to_unicode()
    as_text = {".fits": header_text, ".csv": _spreadsheet_text, ".ecsv": _ecsv_text}[path.suffix]
    for name in table.colnames:
        table[name].format = None
        if table[name].dtype.kind == "U":
            texts, where = np.unique(np.asarray(table[name]), return_inverse=True)
            table[name] = np.array(list(map(as_text, texts)), str)[where]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnitsWarning)  # a unit that FITS lacks is the input's own
        if path.suffix == ".fits":
            table.write(path)
        else:
            table.write(path, format=f"ascii{path.suffix}", strip_whitespace=False)


def _one_line(text: str) -> str:
    """Astropy leaves a lone carriage return unquoted, and takes a line after # for a comment."""
    return " ".join(text.splitlines())


def _ecsv_text(text: str) -> str:
    """A space after a leading # has the cell quoted, which keeps its row from being a comment."""
    return _one_line(text) + " " * text.startswith("#")


def _spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = _one_line(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
