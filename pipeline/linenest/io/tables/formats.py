"""Tables in a format of their own, such as FITS, ECSV, IPAC or VOTable, which astropy reads.

Plain text is not given to astropy. Its reader takes no titles, totals or decimal commas, is slower
than `np.loadtxt`, and would add a quarter of a second to the start of every worker.
"""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.io.tables import text_table

_STARTS = (text_table.FITS_START, text_table.HDF5_START, b"PAR1", b"<", b"#ASDF")


def table_or_lines(
    path: Path, required: Iterable[str], max_bytes: int = text_table.MAX_TEXT_BYTES
) -> Any:
    """Return the astropy Table of a file that shows its format, or else the lines of its text."""
    if text_table.first_bytes(path, 16).startswith(_STARTS) or path.suffix.lower() in (
        ".rdb",
        ".tex",
    ):
        return read_with_astropy(path, required, str(path))
    lines = text_table.read_lines(path, max_bytes)
    form = "ecsv" if lines[0].startswith("# %ECSV") else "ipac" if _is_ipac(lines) else None
    return read_with_astropy(lines, required, str(path), format=f"ascii.{form}") if form else lines


def _is_ipac(lines: list[str]) -> bool:
    """Whether names between bars stand over rows that are indented and have none."""
    names = next((line for line in lines if line.strip() and not line.startswith("\\")), "")
    return names.startswith("|") and lines[-1].startswith(" ") and "|" not in lines[-1]


def read_with_astropy(source: Any, required: Iterable[str], label: str, **how: Any) -> Any:
    from astropy.table import Table

    try:
        with warnings.catch_warnings(action="ignore"):  # about units and cards that play no part
            return Table.read(source, **how)
    except Exception as error:  # noqa: BLE001 (each of its readers fails in its own way)
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(
            f"{label} cannot be read as a table ({cause}). Give one, such as a CSV file, with the "
            f"columns {', '.join(required)}."
        ) from None
