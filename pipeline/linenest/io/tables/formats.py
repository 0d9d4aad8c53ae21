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

_STARTS = (text_table.FITS_START, b"PAR1", b"<", b"#ASDF")
_SUFFIXES = (".rdb", ".tex")


def table_or_lines(
    path: Path, required: Iterable[str], max_bytes: int = text_table.MAX_TEXT_BYTES
) -> Any:
    """Return the astropy Table of a file that shows its format, or else the lines of its text."""
    start = text_table.first_bytes(path, 16)
    if start.startswith(text_table.HDF5_START):
        import h5py

        # Through a stream, HDF5 takes no lock, which some clusters' file systems would refuse.
        with (
            astropy_reader(str(path), required) as read,
            path.open("rb") as stream,
            h5py.File(stream) as file,
        ):
            return read(file, format="hdf5")
    if start.startswith(_STARTS) or path.suffix.lower() in _SUFFIXES:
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
    return "ascii.ipac" if ipac_names(lines) else None


def ipac_names(lines: list[str]) -> list[str]:
    """Return the names of an IPAC table: they stand between bars, over rows that have none."""
    header = next((line for line in lines if line.strip() and not line.startswith("\\")), "")
    last = next((line for line in reversed(lines) if line.strip()), "")
    is_ipac = header.startswith("|") and last.startswith(" ") and "|" not in last
    return [name.strip(" -") for name in header.strip().strip("|").split("|")] if is_ipac else []


def remarks_of(table: Any) -> list[str]:
    """Return a table's comments and keywords, a line for each."""
    remarks = []
    for key, value in table.meta.items():
        if key == "keywords" and isinstance(value, dict):
            remarks += [
                f"{name} = {entry}".replace("'value':", "") for name, entry in value.items()
            ]
        else:
            remarks += map(str, value) if isinstance(value, list) else [f"{key} = {value}"]
    return remarks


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
