"""The list of quasars, from a catalogue or a folder, with redshifts and with arms joined."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from linenest.errors import InputError
from linenest.finder.options import SearchOptions
from linenest.io.catalogue import Catalogue, open_catalogue
from linenest.io.spectrum import Columns, is_spectrum_file, list_targets
from linenest.io.tables.named_columns import read_named_columns
from linenest.io.tables.text_table import to_number
from linenest.paths import expanded

Cells = dict[str, list[str]]

_GIVEN = ("spectrum", "z_qso", "id", "target", "fwhm_kms")
_COLUMNS = (*_GIVEN, "z_doubtful", "rows")
_ROWS_AT_ONCE = 10_000
_ARM_WORD = re.compile(r"[_.-]?(?<![a-z])(uvb|vis|nir|blue|red)(?![a-z])", re.IGNORECASE)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,4}(\.gz)?$", re.IGNORECASE)
_SAME_Z = 0.02  # in ln(1 + z)


@contextmanager
def open_quasars(
    source: Any, redshifts: Any, options: SearchOptions, scratch: Path | None
) -> Iterator[tuple[Catalogue, list[str]]]:
    """Yield a row for each spectrum, and the names of a folder's other files.

    `rows` lists all those of a quasar in the first of them, and is empty in the others.
    """
    from astropy.table import Table

    source = _as_source(source, "a catalogue or a folder")
    name, folder, others, notes = "the table", Path.cwd(), list[str](), tuple[str, ...]()
    if isinstance(source, Path):
        name, folder = str(source), source if source.is_dir() else source.parent
    if isinstance(source, Path) and source.is_dir():
        cells, others = _list_folder(source, options.columns)
    else:
        cells, notes = _read_catalogue(source, options, scratch, needs_z=redshifts is None)
    if not (n_rows := len(cells["spectrum"])):
        raise InputError(f"{name} holds no spectra. Give a folder of them, or a catalogue.")
    cells = {column: cells.get(column) or [""] * n_rows for column in _COLUMNS}
    if redshifts is not None:
        _join_redshifts(cells, _as_source(redshifts, "the redshifts"))
    cells["rows"] = _group(cells)
    cells["id"] = [given or str(row) for row, given in enumerate(cells["id"])]
    table = Table(cells, dtype=[object] * len(cells))
    with open_catalogue(table, scratch, required=_COLUMNS, optional=()) as catalogue:
        yield replace(catalogue, name=name, folder=folder, notes=notes), others


def _as_source(source: Any, what: str) -> Any:
    if isinstance(source, str | os.PathLike):
        return expanded(source).absolute()
    if not hasattr(source, "colnames"):
        raise InputError(f"Give {what} as a path or an astropy Table.")
    return source


def _read_catalogue(
    source: Any, options: SearchOptions, scratch: Path | None, *, needs_z: bool
) -> tuple[Cells, tuple[str, ...]]:
    n_required, cells = 1 + needs_z, defaultdict(list)
    required, optional = _GIVEN[:n_required], _GIVEN[n_required:]
    has_resolution = bool(options.fwhm or options.resolving_power or options.lsf)
    with open_catalogue(
        source, scratch, required=required, optional=optional, has_resolution=has_resolution
    ) as catalogue:
        for first in range(0, catalogue.n_rows, _ROWS_AT_ONCE):
            for row in catalogue.rows(first, first + _ROWS_AT_ONCE):
                for column, cell in row.items():
                    cells[column].append(cell)
    return cells, catalogue.notes


def _list_folder(folder: Path, columns: Columns | None) -> tuple[Cells, list[str]]:
    cells: Cells = {"spectrum": [], "target": [], "id": []}
    others = []
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        is_hidden = any(
            part.startswith(".") or part.endswith(".journal") for part in relative.parts
        )
        if is_hidden or path.is_dir():
            continue
        if not is_spectrum_file(path, columns):
            others.append(str(relative))
            continue
        try:
            targets = [target.name for target in list_targets(path, columns)]
        except InputError:
            targets = [""]  # its sightline will say what is wrong
        for target in targets:
            cells["spectrum"].append(str(relative))
            cells["target"].append(target)
            # A small number is a row of its file, and not a name that other files share.
            is_named = bool(target) and not (target.isdigit() and len(target) < 7)
            stem = _without_arm(_SUFFIX.sub("", str(relative)))
            cells["id"].append(target if is_named else f"{stem}:{target}".rstrip(":"))
    return cells, others


def _without_arm(name: str) -> str:
    return _ARM_WORD.sub("", name).strip("/_.-") or name


@dataclass(frozen=True, order=True)
class _Redshift:
    is_doubtful: bool
    text: str


def _join_redshifts(cells: Cells, source: Any) -> None:
    """Fill in the redshifts that the rows lack, by target or else by id or file name."""
    known = _read_redshifts(source)
    n_joined = 0
    for row, spectrum in enumerate(cells["spectrum"]):
        file = Path(spectrum).name
        names = cells["target"][row], cells["id"][row], spectrum, file, _SUFFIX.sub("", file)
        match = next((known[name] for name in names if name in known), None)
        n_joined += match is not None
        if match and math.isnan(_number_or_nan(cells["z_qso"][row])):
            cells["z_qso"][row], cells["z_doubtful"][row] = match.text, "yes" * match.is_doubtful
    if not n_joined:
        example = cells["target"][0] or cells["id"][0] or cells["spectrum"][0]
        raise InputError(
            f"{_label(source)} names none of the spectra: it has '{next(iter(known), '')}' "
            f"where they have '{example}'. Give a table whose TARGETID matches theirs exactly."
        )


def _read_redshifts(source: Any) -> dict[str, _Redshift]:
    cells = read_named_columns(
        source,
        {
            "targetid": ("target_id", "target", "id", "spectrum"),
            "z_qso": ("zqso", "z_em", "zem", "z", "redshift"),
        },
        {"zwarn": ("zwarning",), "spectype": ("class",)},
    )
    blanks, known = [""] * len(cells["z_qso"]), dict[str, _Redshift]()
    warnings, kinds = cells.get("zwarn", blanks), cells.get("spectype", blanks)
    for name, z, warning, kind in zip(
        cells["targetid"], cells["z_qso"], warnings, kinds, strict=True
    ):
        if re.fullmatch(r"\d[.,]\d*e\+?1\d", name, re.IGNORECASE):
            raise InputError(
                f"{_label(source)}: the TARGETID {name} has lost digits, as it does in a "
                "spreadsheet. Save that column as text or as 64-bit integers."
            )
        if not (name and z):
            continue
        stated = _Redshift(_number_or_nan(warning) > 0 or kind.upper() not in ("", "QSO"), z)
        other = known.setdefault(name, stated)
        is_disputed = stated.is_doubtful == other.is_doubtful and _differ(stated.text, other.text)
        known[name] = replace(other, is_doubtful=True) if is_disputed else min(stated, other)
    return known


def _group(cells: Cells) -> list[str]:
    """Join rows of one redshift that have one id, or file names that differ only in the arm."""
    firsts: dict[tuple[str, ...], int] = {}
    groups: list[list[int]] = [[] for _ in cells["id"]]
    for row, (own_id, z) in enumerate(zip(cells["id"], cells["z_qso"], strict=True)):
        name = cells["spectrum"][row]
        keys = [
            (_without_arm(name) if _ARM_WORD.search(name) else "", cells["target"][row]),
            (own_id,),
        ]
        earlier = (firsts[key] for key in keys if key[0] and key in firsts)
        first = next((other for other in earlier if not _differ(z, cells["z_qso"][other])), row)
        groups[first].append(row)
        for key in keys:
            firsts.setdefault(key, first)
    return [" ".join(map(str, rows)) for rows in groups]


def _differ(z: str, other_z: str) -> bool:
    one, other = _number_or_nan(z), _number_or_nan(other_z)
    return abs(one - other) > _SAME_Z * (1.0 + one)


def _number_or_nan(text: str) -> float:
    try:
        return to_number(text)
    except ValueError:
        return math.inf  # neither blank nor a redshift: its row will be refused


def _label(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "the table of redshifts"
