"""Text tables of numbers, whose columns need not have names."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.text_table import holds_data, is_number, split_fields

MAX_BYTES = 2**28
_MAX_FOOTER_LINES = 100
_REMARK = re.compile(rf"\s(?!{text_table.SPREADSHEET_ERROR.pattern})#.*")
_TRUTHS = {"true": "1", "t": "1", "false": "0", "f": "0"}


@dataclass(frozen=True)
class NumberTable:
    label: str
    lines: list[str]
    first: int  # the first line of numbers
    separator: str | None
    first_row: list[str]

    @classmethod
    def find(cls, lines: list[str], label: str) -> NumberTable | None:
        """Return the table that starts below any titles, if there is one."""
        filled = [
            (number, _REMARK.sub("", line))
            for number, line in enumerate(lines[: text_table.MAX_HEADER_LINES])
            if holds_data(line)
        ]
        for place, (number, line) in enumerate(filled):
            for separator in text_table.SEPARATORS:
                if not _is_row(fields := split_fields(line, separator)):
                    continue
                below = [split_fields(own, separator) for _, own in filled[place + 1 : place + 2]]
                has_words = any(not is_number(field) and field.strip("-") for field in fields)
                # A title may hold numbers, but the next line is not like it.
                if not has_words or all(_is_row(own) and len(own) == len(fields) for own in below):
                    return cls(label, lines, number, separator, fields)
        return None

    @property
    def above(self) -> list[str]:
        return self.lines[: self.first]

    def require_no_data_below(self, header: int) -> None:
        """Refuse a damaged first row, which would pass for one more line of the header."""
        for number in range(header + 1, self.first):
            fields = split_fields(self.lines[number], self.separator)
            is_whole = holds_data(self.lines[number]) and all(field.strip("-") for field in fields)
            if is_whole and any(is_number(field) and field != "1" for field in fields):
                raise self._bad_line(number)

    def with_units(self, names: list[str], header: int) -> list[str]:
        """Add to the names any units in a row of their own, between the header and the data."""
        for line in self.lines[header + 1 : self.first]:
            units = text_table.split_header(line, self.separator)
            if len(units) == len(names) and not any(map(is_number, units[:1])):
                bare = (re.sub(r"[()\[\]]", "", unit) for unit in units)
                names = [
                    f"{a}({b})" if b.strip("-=") else a for a, b in zip(names, bare, strict=True)
                ]
        return names

    def columns(self, needed: Sequence[int], extras: Sequence[int] = ()) -> list[Floats | None]:
        """Return columns by their places. An extra one is None if it is not all numbers."""
        try:
            values = np.loadtxt(self.lines[self.first :], delimiter=self.separator, ndmin=2)
            return list(values.T[[*needed, *extras]])
        except (ValueError, IndexError):  # blanks, quotes, text or decimal commas
            numbers, rows = self._split_rows()
        cells = [[row[at] if at < len(row) else "" for row in rows] for at in (*needed, *extras)]
        text_table.settle_thousands(cells)
        columns: list[Floats | None] = []
        for place, column in enumerate(cells):
            values, bad = _parse(column, is_extra=place >= len(needed))
            if bad is not None and place < len(needed):
                raise self._bad_line(numbers[bad])
            columns.append(values if bad is None else None)
        return columns

    def _split_rows(self) -> tuple[list[int], list[list[str]]]:
        """Return the lines of data and their fields, without repeated headers and footers."""
        n_columns, numbers, rows = len(self.first_row), [], []
        headers = {line.strip().lower() for line in self.above}
        for number in range(self.first, self._end()):
            line = self.lines[number].lstrip("\ufeff")
            if not holds_data(line) or line.strip().lower() in headers:
                continue
            line = _REMARK.sub("", line) if "#" in line else line
            fields = split_fields(line, self.separator)
            if self.separator == "\t" and len(fields) != n_columns == len(line.split()):
                fields = line.split()
            is_short = len(fields) < n_columns and self.separator is None
            if is_short or any(fields[n_columns:]):
                raise self._bad_line(number)
            numbers.append(number)
            rows.append(fields)
        return numbers, rows

    def _end(self) -> int:
        """Return where totals and notes below the table start."""
        end = len(self.lines)
        for number in reversed(range(max(self.first + 1, end - _MAX_FOOTER_LINES), end)):
            fields = split_fields(self.lines[number], self.separator)
            is_words = not (_is_row(fields) or re.match(r"\W*\d", self.lines[number]))
            if holds_data(self.lines[number]) and not (is_words or text_table.is_summary(fields)):
                break
            end = number
        return end

    def _bad_line(self, number: int) -> InputError:
        return InputError(
            f"{self.label}, line {number + 1}: '{self.lines[number][:80]}' is not a row of "
            f"{len(self.first_row)} numbers like the others. Mend it, or start it with # to leave "
            "it out."
        )


def _is_row(fields: list[str]) -> bool:
    filled = [field for field in fields if field.strip("-")]
    words = [field for field in filled if not is_number(field)]
    n_numbers = len(filled) - len(words)
    # Such a field means that the separator is another.
    is_split = not any(all(map(is_number, re.split(r"[\s;]+", word)[:2])) for word in words)
    return is_split and (n_numbers > 2 or n_numbers == 2 > len(words))


def _parse(cells: list[str], *, is_extra: bool) -> tuple[Floats, int | None]:
    """Return a column's values, and the first row that holds no number if there is one."""
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            values[row] = float(cell)
        except ValueError:
            cell = _TRUTHS.get(cell.lower(), cell) if is_extra else cell
            try:
                is_lost = text_table.SPREADSHEET_ERROR.fullmatch(cell)
                values[row] = math.nan if is_lost else text_table.to_number(cell)
            except ValueError:
                return values, row
    return values, None
