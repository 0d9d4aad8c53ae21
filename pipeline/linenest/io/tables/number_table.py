"""Text tables of numbers, whose columns need not have names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.text_table import holds_data, is_number, split_fields, split_header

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
        head = enumerate(lines[: text_table.MAX_HEADER_LINES])
        filled = ((number, _REMARK.sub("", line)) for number, line in head if holds_data(line))
        for (number, line), (_, next_line) in pairwise(chain(filled, [(0, "")])):
            for separator in text_table.SEPARATORS:
                if len(fields := split_fields(line, separator)) < 2:
                    continue
                below = split_fields(next_line or line, separator)
                # A title may hold numbers among its words, but the next line is not like it.
                has_words = any(not is_number(field) and field.strip("-") for field in fields)
                is_title = has_words and not (_is_row(below) and len(below) == len(fields))
                if _is_row(fields) and not is_title:
                    return cls(label, lines, number, separator, fields)
        return None

    @property
    def above(self) -> list[str]:
        return self.lines[: self.first]

    def headers(self) -> Iterator[tuple[int, list[list[str]]]]:
        """Yield the lines above the data, nearest first, with the ways to split each into names."""
        for number, line in reversed(list(enumerate(self.above))):
            text = re.sub(r"(?i)^(\W*)(columns?|cols|fields|format)\s*[:=]", r"\1", line[:10_000])
            splits = [split_header(text, separator) for separator in (self.separator, ",", None)]
            yield number, [*splits, split_header(re.sub(r"(?<=\w)\s{2,}(?=\w)", "\t", text), "\t")]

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
            units = [re.sub(r"[()\[\]]", "", unit) for unit in split_header(line, self.separator)]
            if len(units) == len(names) and not any(map(is_number, units[:1])):
                pairs = zip(names, units, strict=True)
                names = [f"{name}({unit})" if unit.strip("-=") else name for name, unit in pairs]
        return names

    def columns(self, needed: Sequence[int], extras: Sequence[int] = ()) -> list[Floats | None]:
        """Return columns by their places. An extra one is None if it is not all numbers."""
        try:
            values = np.loadtxt(self.lines[self.first :], delimiter=self.separator, ndmin=2)
            return list(values.T[[*needed, *extras]])
        except (ValueError, IndexError):  # blanks, quotes, text or decimal commas
            rows = dict(self._rows())
        cells = [
            [row[at] if at < len(row) else "" for row in rows.values()] for at in (*needed, *extras)
        ]
        text_table.settle_thousands(cells)
        columns: list[Floats | None] = []
        for place, column in enumerate(cells):
            parsed = [_value(cell, is_extra=place >= len(needed)) for cell in column]
            if None in parsed and place < len(needed):
                raise self._bad_line(list(rows)[parsed.index(None)])
            columns.append(None if None in parsed else np.array(parsed, np.float64))
        return columns

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each line of data's number and fields, without repeated headers and footers."""
        n_columns, headers = len(self.first_row), {line.strip().lower() for line in self.above}
        for number in range(self.first, self._end()):
            line = self.lines[number].lstrip("\ufeff")
            if not holds_data(line) or line.strip().lower() in headers:
                continue
            line = _REMARK.sub("", line) if "#" in line else line
            fields = split_fields(line, self.separator)
            if self.separator == "\t" and len(fields) != n_columns == len(line.split()):
                fields = line.split()
            if any(fields[n_columns:]) or (self.separator is None and len(fields) < n_columns):
                raise self._bad_line(number)
            yield number, fields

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
    # A field that holds several numbers means that the line was split at the wrong separator.
    is_split = not any(all(map(is_number, re.split(r"[\s;]+", word)[:2])) for word in words)
    return is_split and (n_numbers > 2 or n_numbers == 2 > len(words))


def _value(cell: str, *, is_extra: bool) -> float | None:
    try:
        return float(cell)
    except ValueError:
        cell = _TRUTHS.get(cell.lower(), cell) if is_extra else cell
        is_lost = text_table.SPREADSHEET_ERROR.fullmatch(cell)
        return np.nan if is_lost else text_table.number_or_none(cell)
