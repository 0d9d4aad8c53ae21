"""Text tables as people save them: any common separator, titles, comments and empty rows."""

import csv
import gzip
import math
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from linenest.errors import InputError

SEPARATORS = ("\t", ";", ",", "|", None)  # None stands for any white space
COMMENT_MARKS = "#%!\\"
MAX_HEADER_LINES = 1000
MAX_TEXT_BYTES, MAX_LINE_LETTERS = 2**30, 100_000
FITS_START, GZIP_START, HDF5_START = b"SIMPLE  =", b"\x1f\x8b", b"\x89HDF"
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)")
_BLANKS = {"", "--", "-", "na", "n/a", "#n/a", "null", "none"}
_UNIT = re.compile(r"\s{0,9}[(\[](?:[^()\[\]]|\([^()]{0,40}\)){0,80}[)\]]")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*(?!\1)([.,]\d*)?")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:\.[0-9]{0,30})?(?:[eE][+-]?[0-9]{1,3})?")
_DECIMAL = re.compile(r"[+-]?[\d,. ]*([.,])\d+(?:e[+-]?\d+)?", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(?:(?:grand |sub)?totals?|sum|mean|average|median|count|notes?|source)(?::.*)?", re.IGNORECASE
)


def first_bytes(path: Path, count: int) -> bytes:
    """Return the start of a file, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(2).startswith(GZIP_START)
            return (gzip.GzipFile(fileobj=file) if is_gzipped else file).read(count)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}. Check the path and the file.") from None


def starts_with(path: Path, start: bytes) -> bool:
    return first_bytes(path, len(start)) == start


def read_lines(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> list[str]:
    """Return the lines of a text file, which may be gzipped."""
    start = first_bytes(path, 2**16)
    if b"\0" in start or start.startswith(FITS_START):
        raise InputError(f"{path} is not UTF-8 text. Save it as a plain text table in UTF-8.")
    is_too_long, raw = path.stat().st_size > max_bytes, start
    if len(start) == 2**16 and not is_too_long:
        raw = first_bytes(path, max_bytes + 1)
    if is_too_long or len(raw) > max_bytes:
        raise InputError(f"{path} has over {max_bytes >> 20} MiB of text, the limit. Split it.")
    lines = split_lines(raw)
    if max(map(len, lines)) > MAX_LINE_LETTERS:
        raise InputError(
            f"{path} has a line of over {MAX_LINE_LETTERS:,} letters. Give a table with a row for "
            "each pixel or entry."
        )
    return lines


def split_lines(raw: bytes) -> list[str]:
    text = raw.decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n").split("\n")


def split_fields(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        fields = line.split(separator)
    elif separator is None:
        fields = [field.strip('"') for field in re.findall(r'"[^"]*"(?!\S)|\S+', line)]
    else:
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:  # a field far longer than any that we read
            fields = [line]
    return [field.strip() for field in fields]


def split_header(line: str, separator: str | None) -> list[str]:
    """Split a line of names, which may be a comment; a unit stays with its name."""
    joined = _UNIT.sub(lambda unit: "".join(unit[0].split()), line.lstrip(COMMENT_MARKS + " "))
    return split_fields(joined, separator)


class Header(NamedTuple):
    number: int  # of its line, from 0
    separator: str | None
    names: list[str]


def possible_headers(lines: list[str]) -> Iterator[Header]:
    """Yield each of a file's first lines, split at each separator in turn."""
    for number, line in enumerate(lines[:MAX_HEADER_LINES]):
        for separator in SEPARATORS:
            yield Header(number, separator, split_header(line, separator))


def plain_name(name: str) -> str:
    """Return a column's name in lower case, without its unit."""
    return re.sub(r"[\s-]+", "_", _UNIT.sub("", name).strip().lower())


def holds_data(line: str) -> bool:
    """Whether a line is more than a comment, a rule, bare separators or a Markdown fence."""
    text = line.strip(' \t,;|"=+-:\xa0\x1a')
    if not text or text[0] in COMMENT_MARKS:
        return bool(SPREADSHEET_ERROR.match(text))
    return not text.startswith("```")


def is_summary(fields: list[str]) -> bool:
    """Whether a row starts as a spreadsheet's totals or a footnote do."""
    filled = [field for field in fields if field]
    return bool(filled and _SUMMARY.fullmatch(filled[0]))


def to_number(text: str) -> float:
    """Return a cell's value, or NaN for a blank. A lone comma is a decimal point."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-").lower()
    if text in _BLANKS:
        return math.nan
    if (grouped := _GROUPED.fullmatch(text)) and not _is_ambiguous(text):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", ".").replace("d", "e"))


def number_or_none(text: str) -> float | None:
    try:
        return to_number(text)
    except ValueError:
        return None


def cell_number(text: str, column: str) -> float:
    """As `to_number`, but text that is no number raises an `InputError`."""
    if (value := number_or_none(text)) is None:
        raise InputError(f"{column} is '{text}'. Give a number.")
    return value


def is_number(text: str) -> bool:
    if _PLAIN_NUMBER.fullmatch(text):
        return True
    value = number_or_none(text)
    return value is not None and (not math.isnan(value) or "nan" in text.lower())


def _is_ambiguous(cell: str) -> bool:
    """Whether a cell's one point or comma could as well mark thousands, as in 1,200."""
    return bool(re.fullmatch(r"[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}", cell))


def settle_thousands(columns: Iterable[list[str]]) -> None:
    """Remove the marks of thousands from cells like 1,200, where the table's others show which."""
    columns = list(columns)
    if not any("," in cell for column in columns for cell in column):
        return
    decimal_marks = {
        number[1]
        for column in columns
        for cell in column
        if (number := _DECIMAL.fullmatch(cell)) and not _is_ambiguous(cell)
    }
    if len(decimal_marks) == 1:
        thousands = "," if "." in decimal_marks else "."
        for column in columns:
            column[:] = [c.replace(thousands, "") if _is_ambiguous(c) else c for c in column]
