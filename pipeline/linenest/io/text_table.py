"""Text tables as people save them: any common separator, titles, comments and empty rows."""

import csv
import gzip
import math
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from linenest.errors import InputError

Aliases = Mapping[str, tuple[str, ...]]
"""Other names by which each column may go."""

SEPARATORS = ("\t", ";", ",", "|", None)  # None stands for any white space
COMMENT_MARKS = "#%!\\"
MAX_HEADER_LINES = 1000
MAX_TEXT_BYTES = 2**29
FITS_START, GZIP_START = b"SIMPLE  =", b"\x1f\x8b"
_TEXT_SUFFIXES = {"", ".ascii", ".cat", ".csv", ".dat", ".lis", ".list", ".tab", ".tsv", ".txt"}
_BLANKS = {"", "--", "-", "na", "n/a", "#n/a", "null", "none"}
_UNIT = re.compile(r"\s*[(\[][^)\]]*[)\]]")


def first_bytes(path: Path, count: int) -> bytes:
    """Return the start of a file, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(2).startswith(GZIP_START)
            return (gzip.GzipFile(fileobj=file) if is_gzipped else file).read(count)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}. Check the path and the file.") from None


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file, which may be gzipped."""
    raw = first_bytes(path, MAX_TEXT_BYTES + 1)
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path} has over {MAX_TEXT_BYTES >> 20} MiB of text. Split it.")
    if b"\0" in raw or raw.startswith(FITS_START):
        raise InputError(f"{path} is not UTF-8 text. Save it as a plain text table in UTF-8.")
    return raw.decode("utf-8-sig", errors="replace").splitlines()


def split_fields(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        fields = line.split(separator)
    elif separator is None:
        fields = shlex.split(line, posix=False) if line.count('"') % 2 == 0 else line.split()
        fields = [field.strip('"') for field in fields]
    else:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]


def split_header(line: str, separator: str | None) -> list[str]:
    """Split a line of names, which may be a comment; a unit stays with its name."""
    joined = _UNIT.sub(lambda unit: "".join(unit[0].split()), line.lstrip(COMMENT_MARKS + " "))
    return split_fields(joined, separator)


def plain_name(name: str) -> str:
    """Return a column's name in lower case, without its unit."""
    return re.sub(r"[\s-]+", "_", _UNIT.sub("", name).strip().lower())


def holds_data(line: str) -> bool:
    text = line.strip(' \t,;|"=+-\xa0')
    return bool(text) and text[0] not in COMMENT_MARKS


def to_number(text: str) -> float:
    """Return a cell's value, or NaN for a blank. A lone comma is a decimal point."""
    text = text.strip().replace("\u2212", "-").lower()
    if text in _BLANKS:
        return math.nan
    if re.fullmatch(r"[+-]?\d{1,3}(,\d{3})+\.\d*", text):
        text = text.replace(",", "")
    return float(text.replace(",", ".").replace("d", "e"))


def read_named_columns(source: Any, required: Aliases, optional: Aliases) -> dict[str, list[str]]:
    """Return, as text, the wanted columns of a file or of an astropy table."""
    label = str(source) if isinstance(source, Path) else "the table"
    if isinstance(source, Path):
        if Path(source.name.removesuffix(".gz")).suffix.lower() in _TEXT_SUFFIXES:
            lines = read_lines(source)
            is_ecsv = bool(lines) and lines[0].startswith("# %ECSV")
            if not is_ecsv and (columns := _from_text(lines, required, optional, label)):
                return columns
            source = read_with_astropy(source, required, format="ascii")
        else:
            source = read_with_astropy(source, required)
    names = list(source.colnames)
    places = _locate(names, {**required, **optional}, label)
    if missing := [name for name in required if name not in places]:
        raise InputError(
            f"{label} has no column {' or '.join(missing)}, only {', '.join(names[:30])}. "
            f"It needs a row that names the columns {', '.join(required)}."
        )
    return {name: _as_text(source[names[place]]) for name, place in places.items()}


def _locate(names: list[str], wanted: Aliases, label: str) -> dict[str, int]:
    plain, places = [plain_name(name) for name in names], {}
    for name, aliases in wanted.items():
        if match := next((alias for alias in (name, *aliases) if alias in plain), None):
            if plain.count(match) > 1:
                raise InputError(f"{label} has two columns named {match}. Rename or remove one.")
            places[name] = plain.index(match)
    return places


def _from_text(
    lines: list[str], required: Aliases, optional: Aliases, label: str
) -> dict[str, list[str]] | None:
    headers = [
        (number, separator, names)
        for number, line in enumerate(lines[:MAX_HEADER_LINES])
        for separator in SEPARATORS
        for names in [split_header(line, separator)]
        if all({*map(plain_name, names)} & {name, *more} for name, more in required.items())
    ]
    if not headers:
        return None
    # A comment may list the columns too, above the row that really names them.
    number, separator, names = next((h for h in headers if holds_data(lines[h[0]])), headers[0])
    if separator == "|" and not any("|" in line for line in lines[number + 1 :][-1:]):
        return None  # an IPAC table, whose rows have no bars
    places = _locate(names, {**required, **optional}, label)
    columns: dict[str, list[str]] = {name: [] for name in places}
    for fields in _rows(lines, number, separator, len(names), label):
        for name, place in places.items():
            columns[name].append(fields[place] if place < len(fields) else "")
    return columns


def _rows(
    lines: list[str], header: int, separator: str | None, n_columns: int, label: str
) -> Iterator[list[str]]:
    for number, line in enumerate(lines[header + 1 :], start=header + 2):
        if not holds_data(line) or line == lines[header]:
            continue
        fields = split_fields(line, separator)
        if any(fields[n_columns:]) or (separator is None and len(fields) < n_columns):
            raise InputError(
                f"{label}, line {number}: {len(fields)} values under {n_columns} names. Give one "
                "for each, and put quotes around any that holds a space or the separator."
            )
        yield fields


def read_with_astropy(path: Path, required: Iterable[str], **how: Any) -> Any:
    from astropy.table import Table

    try:
        return Table.read(path, **how)
    except Exception as error:  # noqa: BLE001 (each of its readers fails in its own way)
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path} cannot be read as a table ({cause}). Give one, such as a CSV file, with the "
            f"columns {', '.join(required)}."
        ) from None


def _as_text(column: Any) -> list[str]:
    unit = getattr(column, "unit", None)
    for standard in ("km/s", "Angstrom"):
        if unit is not None and unit.is_equivalent(standard):
            column = column * unit.to(standard)
    values = column.value.tolist()  # None where masked
    return [
        ""
        if v is None
        else (v.decode(errors="replace") if isinstance(v, bytes) else str(v)).strip()
        for v in values
    ]
