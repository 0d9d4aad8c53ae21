"""Tables whose columns are found by name: text as people save it, or whatever astropy reads."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.text_table import holds_data, plain_name, split_fields, split_header

Aliases = Mapping[str, tuple[str, ...]]
"""Other names by which each column may go."""

_ASTROPY_STARTS = (text_table.FITS_START, text_table.HDF5_START, b"PAR1", b"<", b"#ASDF")
_ASTROPY_SUFFIXES = {".rdb", ".tex"}
_NAME_COLUMNS = {"id", "spectrum", "target"}  # text, however much they look like numbers
_UNIT_CELL = re.compile(r"(?i)|-+|[(\[].*[)\]]|km ?/?s(-1)?|deg|a|aa|å|angstroms?|s-1|1/s")
_MAX_LINES_IN_CELL = 100


def read_named_columns(source: Any, required: Aliases, optional: Aliases) -> dict[str, list[str]]:
    """Return, as text, the wanted columns of a file or of an astropy table."""
    label = str(source) if isinstance(source, Path) else "the table"
    if isinstance(source, Path):
        start = text_table.first_bytes(source, 16)
        if start.startswith(_ASTROPY_STARTS) or source.suffix.lower() in _ASTROPY_SUFFIXES:
            source = read_with_astropy(source, required, **_which_table(source, start, required))
        elif is_ecsv(lines := text_table.read_lines(source)):
            source = read_with_astropy(lines, required, label, format="ascii.ecsv")
        elif columns := _TextTable(label, required, optional).read(lines):
            return columns
        elif _has_all(re.findall(r"\w+", " ".join(lines[: text_table.MAX_HEADER_LINES])), required):
            # IPAC, CDS and other forms that describe their columns above the data.
            source = read_with_astropy(lines, required, label, format="ascii")
        else:
            raise _lacks_columns(label, _likeliest_header(lines, required), required)
    names = list(source.colnames)
    if not _has_all(names, required):
        raise _lacks_columns(label, names, required)
    places = _locate(names, {**required, **optional}, label)
    return {name: _as_text(source[names[place]]) for name, place in places.items()}


def _likeliest_header(lines: list[str], required: Aliases) -> list[str]:
    readings = (
        split_header(line, separator)
        for line in lines[: text_table.MAX_HEADER_LINES]
        for separator in text_table.SEPARATORS
    )
    return max(readings, key=lambda names: (-len(_missing(names, required)), len(names) > 1))


def _lacks_columns(label: str, names: list[str], required: Aliases) -> InputError:
    found = ", ".join(name[:40] for name in names[:30])
    cause = f"has no column {' or '.join(_missing(names, required))}, only {found}"
    return InputError(
        f"{label} {cause if found else 'is empty'}. It needs a row that names the columns "
        f"{', '.join(required)}."
    )


def is_ecsv(lines: list[str]) -> bool:
    return lines[0].startswith("# %ECSV")


def read_with_astropy(source: Any, required: Iterable[str], label: str = "", **how: Any) -> Any:
    from astropy.table import Table

    try:
        with warnings.catch_warnings(action="ignore"):  # about units and cards that play no part
            return Table.read(source, **how)
    except Exception as error:  # noqa: BLE001 (each of its readers fails in its own way)
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(
            f"{label or source} cannot be read as a table ({cause}). Give one, such as a CSV file, "
            f"with the columns {', '.join(required)}."
        ) from None


def _missing(names: Iterable[str], required: Aliases) -> list[str]:
    plain = set(map(plain_name, set(names)))
    return [name for name, aliases in required.items() if not plain & {name, *aliases}]


def _has_all(names: Iterable[str], required: Aliases) -> bool:
    return not _missing(names, required)


def _which_table(path: Path, start: bytes, required: Aliases) -> dict[str, Any]:
    """Choose, in a FITS file of several tables, the first that has the columns."""
    if not start.startswith(text_table.FITS_START):
        return {}
    from astropy.io import fits

    from linenest.io.spectra.fits_file import column_names, reading

    with reading(str(path)), fits.open(path) as hdus:
        matches = (i for i, hdu in enumerate(hdus) if _has_all(column_names(hdu), required))
        return {"format": "fits", "hdu": next(matches, None)}


def _locate(names: list[str], wanted: Aliases, label: str) -> dict[str, int]:
    plain, places = [plain_name(name) for name in names], {}
    for name, aliases in wanted.items():
        if match := next((alias for alias in (name, *aliases) if alias in plain), None):
            if plain.count(match) > 1:
                raise InputError(f"{label} has two columns named {match}. Rename or remove one.")
            places[name] = plain.index(match)
    return places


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


@dataclass(frozen=True)
class _TextTable:
    label: str
    required: Aliases
    optional: Aliases

    def read(self, lines: list[str]) -> dict[str, list[str]] | None:
        headers = [
            (number, separator)
            for number, line in enumerate(lines[: text_table.MAX_HEADER_LINES])
            for separator in text_table.SEPARATORS
            if _has_all(split_header(line, separator), self.required)
        ]
        if not headers:
            return None
        # A comment may list the columns too, above the row that really names them.
        first, separator = next((h for h in headers if holds_data(lines[h[0]])), headers[0])
        rows = (lines[number] for number in reversed(range(first + 1, len(lines))))
        last = next(filter(holds_data, rows), None)
        if last and separator and separator not in last:
            if separator == "|" and last.startswith(" "):
                return None  # an IPAC table, whose rows have no bars
            is_comment = not holds_data(lines[first])  # "# a, b, c" may stand over spaces
            if is_comment and not any(separator in own for own in filter(holds_data, rows)):
                lines[first], separator = lines[first].replace(separator, " "), None
        columns: dict[str, list[str]] = {}
        for n_rows, row in enumerate(self._rows(lines, first, separator)):
            for name in row.keys() - columns.keys():
                columns[name] = [""] * n_rows
            for name, cells in columns.items():
                cells.append(row.get(name, ""))
        text_table.settle_thousands(c for name, c in columns.items() if name not in _NAME_COLUMNS)
        wanted = [*self.required, *(name for name in self.optional if name in columns)]
        return {name: columns.get(name, []) for name in wanted}

    def _rows(
        self, lines: list[str], first: int, separator: str | None
    ) -> Iterator[dict[str, str]]:
        """Yield the rows of data. Tables joined end to end may each have their own header."""
        are_headers_comments = not holds_data(lines[first])
        name, aliases = next(iter(self.required.items()))
        may_be_header = re.compile(rf"(?i)\b({'|'.join((name, *aliases))})\b(?![./\\])").search
        places: dict[str, int] = {}
        n_names, header = 0, first
        for number, line in _records(lines, first, separator):
            is_data = holds_data(line)
            if number == first or ((is_data or are_headers_comments) and may_be_header(line)):
                names = split_header(line.lstrip("\ufeff"), separator)
                if _has_all(names, self.required):
                    places = _locate(names, {**self.required, **self.optional}, self.label)
                    n_names, header = len(names), number
                    continue
            if not is_data:
                continue
            fields = split_fields(line, separator)
            if separator is None and len(fields) > n_names and fields[n_names].startswith("#"):
                del fields[n_names:]
            row = {name: fields[at] if at < len(fields) else "" for name, at in places.items()}
            is_units = number == header + 1 and all(map(_UNIT_CELL.fullmatch, row.values()))
            if is_units or self._is_summary(fields, row):
                continue
            if any(fields[n_names:]) or (separator is None and len(fields) < n_names):
                raise InputError(
                    f"{self.label}, line {number + 1}: {len(fields)} values under {n_names} names. "
                    "Give one for each, and put quotes around any that holds a space or the "
                    "separator."
                )
            yield row

    def _is_summary(self, fields: list[str], row: dict[str, str]) -> bool:
        """Whether a row holds totals or a footnote, and not an entry whose id is such a word."""
        return text_table.is_summary(fields) and any(
            not row[name] or text_table.is_summary([row[name]]) for name in self.required
        )


def _records(lines: list[str], first: int, separator: str | None) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, joining those of a quoted cell that has line breaks."""
    opens_cell = re.compile(rf'(?:^|{re.escape(separator or " ")}) *"(?:[^"]|"")*$').search
    number = first
    while number < len(lines):
        line, end = lines[number], number + 1
        if line.count('"') % 2 and holds_data(line) and opens_cell(line):
            later = enumerate(lines[end : end + _MAX_LINES_IN_CELL], start=end + 1)
            end = next((after for after, own in later if own.count('"') % 2), end)
            line = " ".join(lines[number:end])
        yield number, line
        number = end
