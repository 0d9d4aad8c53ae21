"""Tables in a format of their own, such as FITS, ECSV, IPAC or VOTable, which astropy reads.

Plain text is not given to astropy. Its reader takes no titles, totals or decimal commas, is slower
than `np.loadtxt`, and would add a quarter of a second to the start of every worker.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.io.tables import text_table

_STARTS = (text_table.FITS_START, text_table.HDF5_START, b"PAR1", b"<", b"#ASDF")
_SUFFIXES = (".rdb", ".tex")


def table_or_lines(
    path: Path, required: Iterable[str], max_bytes: int = text_table.MAX_TEXT_BYTES
) -> Any:
    """Return the astropy Table of a file that shows its format, or else the lines of its text."""
    if text_table.first_bytes(path, 16).startswith(_STARTS) or path.suffix.lower() in _SUFFIXES:
        source: Any = path
        form = None
    else:
        source = text_table.read_lines(path, max_bytes)
        if not (form := _text_format(source)):
            return source
    with astropy_reader(str(path), required) as read:
        return read(source, format=form)


def _text_format(lines: list[str]) -> str | None:
    if lines[0].startswith("# %ECSV"):
        return "ascii.ecsv"
    # IPAC has its names between bars, over rows that are indented and have none.
    names = next((line for line in lines if line.strip() and not line.startswith("\\")), "")
    is_ipac = names.startswith("|") and lines[-1].startswith(" ") and "|" not in lines[-1]
    return "ascii.ipac" if is_ipac else None


@contextmanager
def astropy_reader(label: str, required: Iterable[str]) -> Iterator[Any]:
    """Yield `Table.read`, and turn any failure into a message that names the columns needed."""
    from astropy.table import Table

    try:
        with warnings.catch_warnings(action="ignore"):  # about units and cards that play no part
            yield Table.read
    except Exception as error:  # noqa: BLE001 (each of its readers fails in its own way)
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(
            f"{label} cannot be read as a table ({cause}). Give one, such as a CSV file, with the "
            f"columns {', '.join(required)}."
        ) from None
