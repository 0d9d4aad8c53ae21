"""Tables whose columns are found by name: text as people save it, or whatever astropy reads."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.formats import astropy_reader, table_or_lines
from linenest.io.tables.text_table import holds_data, is_summary, plain_name

Aliases = Mapping[str, tuple[str, ...]]
"""Other names of each column, the best first. Its own comes before them, unless it is listed."""

_NAME_COLUMNS = {"id", "spectrum", "target"}  # text, however much they look like numbers
_UNIT_CELL = re.compile(
    r"(?i)|-+|[(\[].*[)\]]|km ?/?s(-1)?|deg|a|aa|å|angstroms?|s-1|1/s|[kmg]?hz|[nuµ]m"
)
_MAX_LINES_IN_CELL = 100


class Cells(dict[str, list[str]]):
    """The wanted columns of a table, as text."""

    titles: dict[str, str]
    """What the table calls each of them, with any unit."""
    ignored: list[str]
    """The names of its other columns."""


def read_named_columns(source: Any, required: Aliases, optional: Aliases) -> Cells:
    """Return, as text, the wanted columns of a file or of an astropy table."""
    wanted = _Wanted(str(source) if isinstance(source, Path) else "the table", required, optional)
    if isinstance(source, Path):
        is_fits = text_table.starts_with(source, text_table.FITS_START)
        source = wanted.fits_table(source) if is_fits else table_or_lines(source, required)
    cells = Cells(wanted.of_text(source) if isinstance(source, list) else wanted.of_table(source))
    cells.titles, cells.ignored = wanted.titles, list(wanted.ignored)
    return cells


class _Wanted:
    def __init__(self, label: str, required: Aliases, optional: Aliases) -> None:
        self.label, self.required, self.all = label, required, {**required, **optional}
        self.titles: dict[str, str] = {}
        self.ignored: dict[str, None] = {}

    def missing(self, names: Iterable[str]) -> list[str]:
        plain = set(map(plain_name, set(names)))
        return [name for name, aliases in self.required.items() if not plain & {name, *aliases}]

    def places(self, names: list[str]) -> dict[str, int]:
        if missing := self.missing(names):
            found = ", ".join(name[:40] for name in names[:30])
            cause = f"has no column {' or '.join(missing)}, only {found}" if found else "is empty"
            raise InputError(
                f"{self.label} {cause}. It needs a row that names the columns "
                f"{', '.join(self.required)}."
            )
        plain, places = [plain_name(name) for name in names], {}
        for name, aliases in self.all.items():
            ranked = aliases if name in aliases else (name, *aliases)
            if match := next((alias for alias in ranked if alias in plain), None):
                if plain.count(match) > 1:
                    raise InputError(
                        f"{self.label} has two columns named {match}. Rename or remove one."
                    )
                places[name] = plain.index(match)
        self.titles |= {name: names[place] for name, place in places.items()}
        others = (name for at, name in enumerate(names) if name and at not in places.values())
        self.ignored |= dict.fromkeys(others)
        return places

    def fits_table(self, path: Path) -> Any:
        """Return the first table that has the columns."""
        from astropy.io import fits

        with astropy_reader(self.label, self.required) as read, fits.open(path) as hdus:
            names = (hdu.header["TTYPE*"].values() for hdu in hdus)
            matches = (number for number, found in enumerate(names) if not self.missing(found))
            return read(path, format="fits", hdu=next(matches, None))

    def of_table(self, table: Any) -> dict[str, list[str]]:
        places = self.places(table.colnames)
        for name, place in places.items():
            if unit := getattr(table.columns[place], "unit", None):
                self.titles[name] += f" ({_standard_unit(unit) or unit})"
        return {name: _as_text(table.columns[place]) for name, place in places.items()}

    def of_text(self, lines: list[str]) -> dict[str, list[str]]:
        headers = text_table.possible_headers(lines)
        first, separator, names = min(headers, key=lambda header: self._rank(header, lines))
        words = re.findall(r"\w+", " ".join(lines[: text_table.MAX_HEADER_LINES]))
        if self.missing(names) and not self.missing(words):
            # CDS and other forms describe their columns above the data, a line for each.
            with astropy_reader(self.label, self.required) as read:
                table = read(lines, format="ascii")
            return self.of_table(table)
        columns: dict[str, list[str]] = {name: [] for name in self.places(names)}
        below = filter(holds_data, lines[first + 1 :])
        if separator and not holds_data(lines[first]) and all(separator not in r for r in below):
            lines[first], separator = lines[first].replace(separator, " "), None  # "# a, b, c"
        for n_rows, row in enumerate(self._rows(lines, first, separator)):
            for name in row.keys() - columns.keys():
                columns[name] = [""] * n_rows
            for name, cells in columns.items():
                cells.append(row.get(name, ""))
        text_table.settle_thousands(c for name, c in columns.items() if name not in _NAME_COLUMNS)
        return {name: columns[name] for name in self.all if name in columns}

    def _rank(self, header: text_table.Header, lines: list[str]) -> tuple[int, bool, bool]:
        """Sort the likeliest header first. A title or a comment may mention the columns too."""
        number, separator, names = header
        if missing := self.missing(names):
            return len(missing), len(names) < 2, False
        below = filter(holds_data, lines[number + 1 : number + text_table.MAX_HEADER_LINES])
        n_fields = len(text_table.split_fields(next(below, ""), separator))
        is_sentence = separator is None and n_fields != len(names)
        return 0, not holds_data(lines[number]), is_sentence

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
                names = text_table.split_header(line.lstrip("\ufeff"), separator)
                if not self.missing(names):
                    places, n_names, header = self.places(names), len(names), number
                    continue
            if not is_data:
                continue
            fields = text_table.split_fields(line, separator)
            if separator is None and len(fields) > n_names and fields[n_names].startswith("#"):
                del fields[n_names:]
            row = {name: fields[at] if at < len(fields) else "" for name, at in places.items()}
            if number == header + 1 and all(map(_UNIT_CELL.fullmatch, row.values())):
                units = {name: cell.strip("()[]-") for name, cell in row.items()}
                self.titles |= {n: f"{self.titles[n]} ({u})" for n, u in units.items() if u}
                continue
            # An entry whose id is a word like "total" still has all the required cells.
            needed = (row[name] for name in self.required)
            if is_summary(fields) and any(not cell or is_summary([cell]) for cell in needed):
                continue
            if any(fields[n_names:]) or (separator is None and len(fields) < n_names):
                raise InputError(
                    f"{self.label}, line {number + 1}: {len(fields)} values under {n_names} names. "
                    "Give one for each, and put quotes around any that holds a space or the "
                    "separator."
                )
            yield row


def _records(lines: list[str], first: int, separator: str | None) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, joining those of a quoted cell that has line breaks."""
    opens_cell = re.compile(rf'(?:^|{re.escape(separator or " ")}) *"(?:[^"]|"")*$').search
    number = first
    while number < len(lines):
        line, end = lines[number], number + 1
        if line.count('"') % 2 and holds_data(line) and opens_cell(line):
            later = enumerate(lines[end : end + _MAX_LINES_IN_CELL], start=end + 1)
            end = next((after for after, text in later if text.count('"') % 2), end)
            line = " ".join(lines[number:end])
        yield number, line
        number = end


def _standard_unit(unit: Any) -> str | None:
    return next((name for name in ("km/s", "Angstrom") if unit.is_equivalent(name)), None)


def _as_text(column: Any) -> list[str]:
    unit = getattr(column, "unit", None)
    if unit is not None and (standard := _standard_unit(unit)):
        column = column * unit.to(standard)
    values = column.value.tolist()  # None where masked
    cells = (value.decode(errors="replace") if type(value) is bytes else value for value in values)
    return ["" if cell is None else str(cell).strip() for cell in cells]
