"""Reading a table of lines: a built-in one, or the user's."""

import functools
import math
import re
import unicodedata
from pathlib import Path

import numpy as np

from linenest.constants import C_KMS
from linenest.errors import InputError, naming
from linenest.io.tables.named_columns import read_named_columns
from linenest.io.tables.text_table import cell_number, is_summary
from linenest.io.units import aa_per_word, air_to_vacuum, mend_unit
from linenest.lines import MULTIPLETS, known_lines
from linenest.options.line_table import Line, LineTable

MAX_LINES, MAX_FREE_RATIOS = 200, 12
_HZ = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}
_POSITIONS = tuple(
    before + name + after
    for name in ("wavelength", "wave", "lambda", "frequency", "freq", "nu")
    for before in ("", "rest_", "rest", "vacuum_", "air_")
    for after in (
        "",
        "_vacuum",
        "_vac",
        "_air",
        "_aa",
        "_angstrom",
        "_nm",
        "_um",
        "_micron",
        *(f"_{u.lower()}" for u in _HZ),
    )
)
_POSITION = "wavelength or frequency"
_REQUIRED = {_POSITION: _POSITIONS, "weight": ("strength", "ratio", "relative_intensity")}
_OPTIONAL = {
    "name": ("line", "id", "label"),
    "unit": ("units",),
    "medium": (),
    "min": ("minimum", "lower"),
    "max": ("maximum", "upper"),
    "relative_to": ("tied_to",),
    "main": (),
}
_YES, _NO = ("yes", "y", "true", "1", "1.0", "x"), ("", "no", "n", "false", "0", "0.0", "-", "--")


def line_table(name: str) -> LineTable:
    """Return the table that `--line` names."""
    if name in MULTIPLETS:
        return _built_in(name)
    if not Path(name).is_file():
        raise InputError(f"{name}: there is no such table. Give one, or one of {known_lines()}.")
    return read_line_table(Path(name))


@functools.cache
def _built_in(name: str) -> LineTable:
    return read_line_table(Path(__file__).with_name("tables") / f"{name}.csv")


def read_line_table(path: Path) -> LineTable:
    cells = read_named_columns(path, _REQUIRED, _OPTIONAL)
    rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    rows = [row for row in rows if not is_summary([row.get("name", "")])]
    if not 0 < len(rows) <= MAX_LINES:
        raise InputError(f"{path} lists {len(rows)} lines. Give from 1 to {MAX_LINES}.")
    lines, kinds = [], set()
    for number, row in enumerate(rows, 1):
        with naming(f"{path}, {row.get('name') or f'row {number}'}"):
            frequency_hz, is_optical = _frequency(row, cells.titles[_POSITION])
            lines.append(_line(row, frequency_hz, f"line{number}"))
            kinds.add(is_optical)
    with naming(str(path)):
        if len(kinds) > 1:
            raise InputError("it mixes wavelengths and frequencies. Give one kind.")
        _check_ties(lines)
        main = lines.pop(_main_row(lines, [row.get("main", "").lower() for row in rows]))
    return LineTable(lines=tuple(_on_scale_of(main, [main, *lines])), is_optical=kinds.pop())


def _frequency(row: dict[str, str], title: str) -> tuple[float, bool]:
    """Return a row's frequency, and whether it was given as a wavelength."""
    words = re.findall(r"[^\W\d_]+", title)
    unit = row.get("unit") or next(
        (w for w in words[:0:-1] if aa_per_word(w) or mend_unit(w) in _HZ), ""
    )
    aa, hz = aa_per_word(unit), _HZ.get(mend_unit(unit))
    if not (aa or hz):
        raise InputError(
            f"the column '{title}' has no unit of wavelength or frequency. Name it as in "
            "'wavelength (Angstrom)' or 'frequency (GHz)', or add a column 'unit'."
        )
    value = cell_number(row[_POSITION], title)
    if not 0 < value < math.inf:
        raise InputError(f"{title} is '{row[_POSITION]}'. Give a positive number.")
    if not aa:
        return value * (hz or 0), False
    medium = row.get("medium", "").lower() or ("air" if "air" in map(str.lower, words) else "vac")
    if medium not in ("air", "vac", "vacuum"):
        raise InputError(f"medium is '{row['medium']}'. Give air or vacuum.")
    wave_aa = float(air_to_vacuum(np.array(value * aa))) if medium == "air" else value * aa
    return C_KMS * 1e13 / wave_aa, True


def _line(row: dict[str, str], frequency_hz: float, default_name: str) -> Line:
    weight, low, high = (cell_number(row.get(name, ""), name) for name in ("weight", "min", "max"))
    if weight < 0 or low < 0:
        raise InputError("a weight is negative. Give the relative strengths of emission lines.")
    is_free = not (math.isnan(low) and math.isnan(high)) and low != high
    if is_free and not low < high < math.inf:
        raise InputError("a free ratio needs both a min and a higher max. Give both, or neither.")
    if is_free and math.isnan(weight):
        weight = low + 0.2 * (high - low)
    if not math.isfinite(weight):
        raise InputError("it has no weight. Give the line's relative strength.")
    if weight < low or weight > high:
        raise InputError(f"its weight of {weight:g} is outside min and max. Correct one of them.")
    return Line(
        name=_plain(row.get("name", "")) or default_name,
        frequency_hz=frequency_hz,
        weight=max(weight, 0.01 * high) if is_free else weight,  # a start must show the line
        limits=(low, high) if is_free else None,
        relative_to=_plain(row.get("relative_to", "")) or None,
    )


def _plain(name: str) -> str:
    """Return a name that can stand in a path: `[N II] 6583` gives NII6583, and Greek is spelt."""
    name = re.sub("[\u03b1-\u03c9]", lambda g: unicodedata.name(g[0]).split()[-1].lower(), name)
    return re.sub(r"[^A-Za-z0-9]", "", unicodedata.normalize("NFKD", name))


def _check_ties(lines: list[Line]) -> None:
    n_free, names = sum(bool(line.limits) for line in lines), [line.name for line in lines]
    if n_free > MAX_FREE_RATIOS:
        raise InputError(f"{n_free} ratios are free, and the limit is {MAX_FREE_RATIOS}. Fix some.")
    by_name = dict(zip(names, lines, strict=True))
    for line in lines:
        is_named = n_free or any(other.relative_to == line.name for other in lines)
        if is_named and [name.lower() for name in names].count(line.name.lower()) > 1:
            raise InputError(f"two lines are named {line.name}. Give each its own name.")
        parent = line.relative_to
        for _ in lines:
            if parent and parent not in by_name:
                raise InputError(f"relative_to names {parent}, which is no line of the table.")
            parent = parent and by_name[parent].relative_to
        if parent:
            raise InputError(f"{line.name} is in a circle of relative_to. Leave one blank.")


def _main_row(lines: list[Line], marks: list[str]) -> int:
    """Return the line that is marked as the main one, or else the strongest of fixed weight."""
    fixed = [row for row, line in enumerate(lines) if not (line.limits or line.relative_to)]
    if not any(lines[row].weight for row in fixed):
        raise InputError(
            "no line has a fixed weight above zero. Give the main line a weight, and no min, max "
            "or relative_to."
        )
    marked = [row for row, mark in enumerate(marks) if mark in _YES]
    if not set(marks) <= {*_YES, *_NO} or len(marked) > 1 or not set(marked) <= set(fixed):
        raise InputError("main must say yes for one line, which has no min, max or relative_to.")
    return marked[0] if marked else max(fixed, key=lambda row: lines[row].weight)


def _on_scale_of(main: Line, lines: list[Line]) -> list[Line]:
    """Give the main line a weight of one, so that free weights are ratios to it."""
    unit = main.weight or 1.0

    def scaled(line: Line) -> Line:
        limits = line.limits and (line.limits[0] / unit, line.limits[1] / unit)
        return line.model_copy(update={"weight": line.weight / unit, "limits": limits})

    return [line if line.relative_to else scaled(line) for line in lines]
