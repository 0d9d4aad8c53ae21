"""Spectra in text files."""

from pathlib import Path

import numpy as np

from linenest.errors import InputError
from linenest.io import text_table
from linenest.io.spectra.arm import Floats, Spectrum
from linenest.io.spectra.columns import arms_of, describe_axis, find_columns, recognise
from linenest.io.spectra.contents import Columns
from linenest.io.spectra.memory import read_table


def starts_like_spectrum(path: Path) -> bool:
    try:
        read_text(path, None)
    except InputError:
        return False
    return True


def _is_number(text: str) -> bool:
    try:
        text_table.to_number(text)
    except ValueError:
        return False
    return True


def _first_row(lines: list[str], label: str) -> tuple[int, str | None, int]:
    """Return the first line that is mostly numbers, its separator and its number of values."""
    for number, line in enumerate(lines[: text_table.MAX_HEADER_LINES]):
        for separator in text_table.SEPARATORS if text_table.holds_data(line) else ():
            fields = text_table.split_fields(line.partition("#")[0], separator)
            filled = [field for field in fields if field.strip("-")]
            n_numbers = sum(map(_is_number, filled))
            is_split = not any(" " in field and _is_number(field.split()[0]) for field in filled)
            if n_numbers >= 2 and 2 * n_numbers > len(filled) and is_split:
                return number, separator, len(fields)
    raise InputError(f"{label} holds no rows of numbers. Give columns of wavelength, flux, error.")


def _header(above: list[str], separator: str | None, n_values: int) -> list[str] | None:
    """Return the columns' names from the lines above the data, if any has them."""
    unknown = None
    for line in reversed(above):
        for own in dict.fromkeys((separator, None, ",")):
            names = text_table.split_header(line, own)
            n_known = len(recognise(names))
            if len(names) == n_values and n_known:
                units = unknown if unknown and len(unknown) == n_values else [""] * n_values
                return [f"{a}({b})" if b else a for a, b in zip(names, units, strict=True)]
            if len(names) == n_values and text_table.holds_data(line):
                unknown = unknown or names
            elif n_known > 1 and (n_known == len(names) or text_table.holds_data(line)):
                unknown = names
    return unknown


def read_text(path: Path, chosen: Columns | None) -> list[Spectrum]:
    label, lines = str(path), text_table.read_lines(path)
    if lines and lines[0].startswith("# %ECSV"):
        table = text_table.read_with_astropy(path, ("wavelength", "flux", "error"), format="ascii")
        return read_table(table, chosen, label)
    first, separator, n_values = _first_row(lines, label)
    names = _header(lines[:first], separator, n_values)
    if names is None and n_values < 3:
        raise InputError(f"{label} has no error column. Give wavelength, flux and 1-sigma error.")
    names = names or ["wavelength", "flux", "error"]
    places = find_columns(names, chosen, label)
    wanted = list(places.values())
    try:
        values = np.loadtxt(lines[first:], delimiter=separator, ndmin=2)[:, wanted]
    except (ValueError, IndexError):
        values = _parse_rows(lines, first, separator, n_values, wanted, label)
    return arms_of(
        label, dict(zip(places, values.T, strict=True)), describe_axis(names, places, chosen)
    )


def _parse_rows(
    lines: list[str], first: int, separator: str | None, n: int, wanted: list[int], label: str
) -> Floats:
    """Read rows with blanks, quotes, text or decimal commas, which NumPy refuses."""
    rows = []
    for number, line in enumerate(lines[first:], start=first + 1):
        if not text_table.holds_data(line):
            continue
        fields = text_table.split_fields(line.partition(" #")[0], separator)
        try:
            if any(fields[n:]) or (separator is None and len(fields) < n):
                raise IndexError
            rows.append([text_table.to_number(fields[i]) for i in wanted])
        except (ValueError, IndexError):
            raise InputError(
                f"{label}, line {number}: '{line[:80]}' is not a row of {n} numbers like the "
                "first. Mend it, or start it with # to leave it out."
            ) from None
    return np.array(rows)
