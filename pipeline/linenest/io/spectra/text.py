"""Spectra in text files: finding the columns' names, and what the comments say of wavelengths."""

from __future__ import annotations

import operator
import re
from pathlib import Path
from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.spectra import columns as named
from linenest.io.spectra.arm import Spectrum
from linenest.io.spectra.contents import Columns
from linenest.io.spectra.instruments.uves import is_popler_text
from linenest.io.spectra.memory import read_table
from linenest.io.spectra.wavelengths import UNCLEAR, stated_medium
from linenest.io.tables import number_table, text_table
from linenest.io.tables.formats import ipac_names, remarks_of, table_or_lines
from linenest.io.tables.number_table import NumberTable
from linenest.io.units import aa_per_word

_USUAL = ("wavelength", "flux", "error")
_WAVE_WORD = r"(?:wave|lambda|λ)"
_BEFORE_UNIT = r"(?:\bin |units?[: =]*|[(\[]) *"
_CONVERTED = re.compile(r"(?i)\bconverted (?:from \w+ )?(?:in)?to (?:(?:vacuum|air) )?(\w+)")
_STATED_UNIT = re.compile(rf"(?i){_WAVE_WORD}[^\d;]{{0,60}}?{_BEFORE_UNIT}(\w+)")
# Such as the grating's setting, in a copy of the FITS header.
_ONE_WAVELENGTH = re.compile(rf"(?i)\b(cent|mean|min|max|ref|eff)\w* {_WAVE_WORD}|= *[\d.]+ */")
_NUMBERED = re.compile(r"\W*(?:col(?:umn)?)?\s*(\d{1,3})[:.)\s]\s*([^,;:]+)", re.IGNORECASE)
_POPLER_NOTE = (
    "The five columns are read as UVES_popler's, so the error is the fourth, the expected "
    "fluctuation. --columns col1 col2 col3 takes the third."
)
_SNIFFED_BYTES, _MIN_SNIFFED_ROWS = 2**16, 10


def read_text(path: Path, chosen: Columns | None, *, as_vpfit: bool = False) -> list[Spectrum]:
    label, lines = str(path), table_or_lines(path, _USUAL, number_table.MAX_BYTES)
    if not isinstance(lines, list):
        return read_table(lines, chosen, label, **_facts(remarks_of(lines)))
    if not (table := NumberTable.find(lines, label)):
        raise InputError(
            f"{label} holds no rows of numbers. Give columns of wavelength, flux and error."
        )
    header, remarks = _header(table, chosen)
    names = header or _unnamed(table, is_chosen=bool(chosen))
    if as_vpfit and not header and names[2:4] == ["error", "col4"]:
        names[3] = "continuum"
    places = named.find_columns(names, chosen, label)
    wanted = list(places.values())
    values: dict[str, Any] = dict(zip(places, table.columns(wanted[:3], wanted[3:]), strict=True))
    for kind, column in list(values.items())[:3]:
        if column is None or np.isnan(column).all():
            raise InputError(
                f"{label} has no numbers in its {kind} column. Fill it, or name another with "
                "--columns."
            )
    facts = _facts(remarks)
    facts["notes"] = tuple(named.set_aside_flags(values, names, places))
    if not (header or chosen) and len(table.first_row) == 5:
        (expected,) = table.columns([], [3])
        if expected is not None and is_popler_text(values["flux"], values["error"], expected):
            values |= {"error": expected, "continuum": np.ones_like(expected)}
            facts["notes"] = (_POPLER_NOTE,)
    return named.arms_of(label, values, named.describe_axis(names, places, chosen), **facts)


def starts_like_spectrum(path: Path, chosen: Columns | None) -> bool:
    """Whether a text file names a spectrum's columns, or starts with rising or falling numbers."""
    start = text_table.first_bytes(path, _SNIFFED_BYTES)
    lines = text_table.split_lines(start)[: -1 if len(start) == _SNIFFED_BYTES else None]
    if ipac := ipac_names(lines):
        return named.names_a_spectrum(ipac, chosen)
    if b"\0" in start or not (table := NumberTable.find(lines, str(path))):
        return False
    names, _ = _header(table, chosen)
    if names or chosen:
        return named.names_a_spectrum(names or _unnamed(table, is_chosen=True), chosen)
    (wave,) = table.columns([], [_unnamed(table, is_chosen=False).index("wavelength")])
    if wave is None or wave.size < _MIN_SNIFFED_ROWS:
        return False
    return bool(abs(np.nanmean(np.sign(np.diff(wave)))) > 0.9)


def _unnamed(table: NumberTable, *, is_chosen: bool) -> list[str]:
    names = [f"col{number + 1}" for number in range(len(table.first_row))]
    if is_chosen:
        return names
    # An indent or a bar before the first value makes an empty field.
    start = int(table.separator in ("\t", "|") and not table.first_row[0] and len(names) > 3)
    if len(names) < start + 3:
        raise InputError(f"{table.label} has no error column. Give wavelength, flux and error.")
    return [*names[:start], *_USUAL, *names[start + 3 :]]


def _header(table: NumberTable, chosen: Columns | None) -> tuple[list[str] | None, list[str]]:
    """Return the columns' names with any units below them, and the other lines above the data."""
    above, n_columns = table.above, len(table.first_row)
    if numbered := _numbered(above, n_columns):
        return numbered, above
    unknown, is_next_to_data = None, True
    for number, splits in table.headers():
        line, readings = above[number], _likeliest_first(splits, n_columns)
        for names in readings:
            if _is_header(names, line, n_columns, chosen):
                others = above[:number] + above[number + 1 :]
                return table.with_units(_with_row_names(names, table), number), others
        # A full row of words just above the data names the columns, even if none is known.
        is_next_to_data &= bool(line.strip(" \t,;"))
        names = readings[0]
        is_whole = len(names) == n_columns and _n_filled(names) > 2 and text_table.holds_data(line)
        if is_next_to_data and is_whole and not any(map(text_table.is_number, names)):
            unknown = unknown or names
    return unknown, above


def _n_filled(fields: list[str]) -> int:
    return sum(map(bool, fields))


def _likeliest_first(splits: list[list[str]], n_columns: int) -> list[list[str]]:
    # Names may have several words, as in "observed wavelength normalised flux error".
    known = [word for word in splits[2] if named.recognise([word])]
    if len(known) == n_columns == len(named.recognise(known)):
        splits = [*splits, known]
    return sorted(splits, key=lambda names: (len(names) != n_columns, -len(named.recognise(names))))


def _is_header(names: list[str], line: str, n_columns: int, chosen: Columns | None) -> bool:
    kinds = named.kinds_of(names)
    n_known, is_comment = sum(kind is not None for kind in kinds), not text_table.holds_data(line)
    if len(names) != n_columns:
        return n_known > 1 and (n_known == len(names) or not is_comment)
    is_by_number = chosen and any(re.fullmatch(r"col\d+", name.lower()) for name in chosen)
    if chosen and not is_by_number and named.names_a_spectrum(names, chosen):
        return True
    # A comment with one known word is likelier a sentence, unless the word moves a column.
    is_usual = n_known == 1 and any(map(operator.eq, kinds, _USUAL))
    is_remark = is_usual or (n_known == 1 and any(map(text_table.is_number, names)))
    return n_known > 0 and _n_filled(names) > 1 and not (is_comment and is_remark)


def _with_row_names(names: list[str], table: NumberTable) -> list[str]:
    """R numbers its rows in a first column that has no name."""
    is_numbered = len(names) + 1 == len(table.first_row) and table.first_row[0] in ("0", "1")
    return ["", *names] if is_numbered and table.first_row[-1] else names


def _numbered(above: list[str], n_columns: int) -> list[str] | None:
    """Return names given a line each, as in "# 2: flux, in cgs", if they are a spectrum's."""
    found = {int(match[1]): match[2].strip() for line in above if (match := _NUMBERED.match(line))}
    if not found:
        return None
    phrases = [found.get(number + 1, "") for number in range(n_columns)]
    names = [
        phrase if named.recognise([phrase]) else (phrase.split() or [""])[0] for phrase in phrases
    ]
    kinds = [kind for kind in named.kinds_of(names) if kind]
    is_clear = 2 < len(kinds) == len(set(kinds))
    return names if is_clear and named.names_a_spectrum(names, None) else None


def _facts(remarks: list[str]) -> dict[str, Any]:
    """Return the unit and medium that titles and comments give the wavelengths."""
    about = [
        line[:500] for line in remarks if re.search(rf"(?i){_WAVE_WORD}|vacuum|airorvac", line)
    ]
    media = {medium for line in about if (medium := stated_medium(line))}
    of_all = (line for line in about if not _ONE_WAVELENGTH.search(line))
    sizes = {aa_per_word(unit[1]) for line in of_all for unit in _STATED_UNIT.finditer(line)}
    final = {aa_per_word(unit[1]) for line in about for unit in _CONVERTED.finditer(line)}
    facts: dict[str, Any] = {}
    if len(sizes := final - {None} or sizes - {None}) == 1:
        (facts["unit_aa"],) = sizes
    if media:
        facts["medium"] = media.pop() if len(media) == 1 else UNCLEAR
    return facts
