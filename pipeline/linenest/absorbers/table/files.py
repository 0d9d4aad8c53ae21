"""A model as a table, in a file or in astropy, and the one entry for reading any model."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linenest.absorbers.table.components import (
    COLUMNS,
    Component,
    Range,
    TableModel,
    checked,
    require_few,
)
from linenest.absorbers.table.vpfit import is_vpfit, read_range, read_vpfit
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.formats import remarks_of, table_or_lines
from linenest.io.tables.named_columns import Cells, read_named_columns
from linenest.paths import expanded

if TYPE_CHECKING:
    from astropy.table import Table

_REQUIRED = {"ion": ("species",), "z": ("redshift", "z_abs", "zabs")}
_ALIASES = {"logn": ("log_n", "log10n"), "b": ("b_kms", "doppler"), "fixed": ("fix",)}
_UNITS = dict.fromkeys(("b", "b_min", "b_max", "b_turb"), "km/s") | {"temperature": "K"}
_WHOLE = {"region": 0, "system": -1}  # with their blanks
_MAX_BYTES = 2**24
_VPFIT_SUFFIXES = (".13", ".26", ".f13", ".f26")
_REGION_LINE = re.compile(r'[#\s"]*region \d+ ?[:=](.*)', re.IGNORECASE)
_OWN_CONTINUUM = " continuum=file"
_MORTON_LINE = re.compile(r'[#!\s"]*f-values ?[:=] ?morton', re.IGNORECASE)
# What the tables of a result have beside a model's columns.
_HARMLESS = re.compile(r"(?i).*_err|velocity|id|name|notes?|comments?|remarks?|unnamed.*")


def read_model(source: Any, line_list: LineList) -> TableModel:
    """Read and check a file of any known kind, or an astropy table."""
    path = expanded(source) if isinstance(source, str | os.PathLike) else None
    found = table_or_lines(path, _REQUIRED, _MAX_BYTES) if path else source
    remarks: Sequence[str] = found if isinstance(found, list) else ()
    if path and isinstance(found, list) and (path.suffix in _VPFIT_SUFFIXES or is_vpfit(found)):
        model = read_vpfit(found, path, line_list)
    elif path or hasattr(source, "colnames"):
        label = str(path or "the model")
        cells = read_named_columns(
            path if isinstance(found, list) else found,
            _REQUIRED,
            {name: _ALIASES.get(name, ()) for name in COLUMNS if name not in _REQUIRED},
        )
        rows = tuple(_rows(cells, label))
        if not rows:
            raise InputError(f"{label} has no rows. Give one for each component.")
        remarks = remarks or remarks_of(found)
        ignored = [name for name in cells.ignored if not _HARMLESS.fullmatch(name)]
        notes = [f"The model's columns {', '.join(ignored)} are not used."] * bool(ignored)
        folder = path.parent if path else Path()
        model = TableModel(rows, tuple(_ranges(remarks, folder, label)), tuple(notes))
    else:
        raise InputError(f"model is a {type(source).__name__}. Give a file or an astropy table.")
    for row in model.rows:
        if not 0 <= row.region <= len(model.ranges):
            raise row.refusal(
                f"there is no region {row.region}. The model has {len(model.ranges)}."
            )
    is_morton = any(_MORTON_LINE.match(str(line)) for line in remarks)
    return replace(model, rows=checked(model.rows, line_list), is_morton=is_morton)


def _rows(cells: Cells, label: str) -> Iterator[Component]:
    for name in _UNITS.keys() & cells.keys():
        unit = re.search(r"[(\[](.*)[)\]]", cells.titles[name])
        if unit and not re.fullmatch(r"(?i)\s*(km\W*s\W*1?|k)?\s*", unit[1]):
            raise InputError(f"{label}: {name} is in {unit[1]}. Give it in {_UNITS[name]}.")
    for number, texts in enumerate(zip(*cells.values(), strict=True), 1):
        place, given = f"{label}, row {number}", dict(zip(cells, texts, strict=True))
        require_few(number, place)
        try:
            values = {name: _value(name, text) for name, text in given.items()}
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if values.get("z_min") == values.get("z_max") == 0.0:  # astropy's add_row filled the blanks
            values = {name: value for name, value in values.items() if value != 0 or name == "z"}
        if any(texts):
            yield Component(**values, place=place)


def _value(name: str, text: str) -> Any:
    if COLUMNS[name] is str:
        # A spreadsheet or pandas fills blanks, and writes the label 1 as 1.0.
        number = text_table.number_or_none(text)
        text = "" if number is not None and math.isnan(number) else text.removeprefix("'")
        if name == "fixed":
            words = re.sub(r"log\W?n\b", "logn", text.lower())
            return tuple(filter(None, re.split(r"[\s,;+/|]+", words)))
        return f"{number:g}" if text and number is not None else text
    value = text_table.cell_number(text, name)
    if name not in _WHOLE:
        return value
    if not (math.isnan(value) or (value.is_integer() and abs(value) < 1e9)):
        raise InputError(f"{name} is '{text}'. Give a whole number.")
    return _WHOLE[name] if math.isnan(value) else int(value)


def _ranges(remarks: Any, folder: Path, label: str) -> Iterator[Range]:
    """Regions are comments or metadata, so that every row of the table is a component."""
    found = filter(None, (_REGION_LINE.fullmatch(str(line)[:5000]) for line in remarks))
    for number, line in enumerate(found, 1):
        text = line[1].rstrip('" \t,;|').replace(_OWN_CONTINUUM, "")
        each = read_range(text, folder, f"{label}, region {number}")
        yield replace(each, has_continuum=_OWN_CONTINUUM in line[1])


def as_astropy(model: TableModel) -> Table:
    """Return a table that `read_model` takes back. Its text columns have room for edits."""
    from astropy.table import MaskedColumn, Table

    regions = {f"region {k}": _as_text(each) for k, each in enumerate(model.ranges, 1)}
    table = Table(meta=regions | ({"f-values": "morton"} if model.is_morton else {}), masked=True)
    for name, kind in COLUMNS.items():
        values = [getattr(row, name) for row in model.rows]
        if kind is str:
            texts = [" ".join(value) if name == "fixed" else value for value in values]
            table[name] = MaskedColumn(texts, dtype=f"U{max(40, *map(len, texts))}")
        else:
            blanks = [value == _WHOLE[name] if kind is int else value != value for value in values]
            table[name] = MaskedColumn(values, dtype=kind, mask=blanks, unit=_UNITS.get(name))
    return table


def _as_text(each: Range) -> str:
    text = f"{each.spectrum or '-'} 1 {each.wave_min:.4f} {each.wave_max:.4f}"
    text += f" vfwhm={each.fwhm:.6g}" * (not math.isnan(each.fwhm))
    return text + _OWN_CONTINUUM * each.has_continuum
