"""What goes on a page, before it is laid out."""

from __future__ import annotations

import base64
import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from linenest.io.units import unit_text
from linenest.report.page.packing import pack

_FIXED_BYTES = 100_000  # scripts, styles and text
_PLACES = {
    name: places
    for places, names in {
        6: "z z_given",
        5: "ra dec",
        4: "z_qso z_min z_max",
        3: "wave wavelength",
        2: "logn logn_total logn_limit logn_sys",
        1: "inc pa vsys w50 w20 vflat vrot_outer",
        0: "n_components",
    }.items()
    for name in names.split()
}
_ENDINGS = "err", "lo", "hi", "mark", "order"


@dataclass
class Content:
    """The parts of a page, which may take `max_bytes` in all."""

    max_bytes: float
    facts: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    explorer: str = ""
    """The name of the template and the script of the interactive part, if there is one."""
    figures: dict[str, str] = field(default_factory=dict)
    tables: list[str] = field(default_factory=list)
    blocks: dict[str, str] = field(default_factory=dict)
    _used_bytes: int = _FIXED_BYTES

    @property
    def spare_bytes(self) -> float:
        return self.max_bytes - self._used_bytes

    def add_block(self, name: str, tree: Any) -> None:
        self.blocks[name] = pack(tree)
        self._used_bytes += len(self.blocks[name])

    def add_figure(self, title: str, result: Any, **keywords: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            result.plot(path := Path(folder, "figure.png"), **keywords)
            self.figures[title] = base64.b64encode(path.read_bytes()).decode()
        self._used_bytes += len(self.figures[title])

    def add_table(self, name: str, table: Table, *, listed: bool = True) -> int:
        """Pack the first rows, as many as fit in about a fifth of the page; return how many."""
        n_rows = min(len(table), int(self.max_bytes / 25 / len(table.colnames)))
        if n_rows < len(table):
            self.left_out.append(
                f"The table {name} shows the first {n_rows:,} of its {len(table):,} rows. "
                "`linenest export` writes them all."
            )
        self.add_block(f"table-{name}", _columns(table[:n_rows]))
        self.tables += [name] * listed
        return n_rows


def leading(table: Table, names: Iterable[str]) -> Table:
    """Return a table with these of its columns first."""
    return table[
        [name for name in dict.fromkeys([*names, *table.colnames]) if name in table.columns]
    ]


def flag_words(flag: Enum) -> str:
    return str(flag.name).lower().replace("_", " ")


def _columns(table: Table) -> list[dict[str, Any]]:
    """Return the columns for table.js.

    Those with one of the `_ENDINGS` go with their value: its error, its interval, a mark such as
    `<` for a limit, and numbers to sort it by.
    """
    table = Table(table, copy=False)
    table.convert_bytestring_to_unicode()
    if "ew_rest_err" in table.colnames:  # an equivalent width with no error is a limit
        table["ew_rest_mark"] = np.where(np.isnan(table["ew_rest_err"]), "<", "")
    columns = []
    for name in table.colnames:
        if (parts := name.rpartition("_"))[2] in _ENDINGS and parts[0] in table.colnames:
            continue
        values = np.asarray(table[name])
        column = {"name": name, "unit": unit_text(table[name].unit), "values": _cells(values)}
        column["isText"] = values.dtype.kind not in "iuf" or values.ndim > 1
        if values.dtype.kind == "f":
            column["places"] = _PLACES[name] if name in _PLACES else _places(values)
        for ending in _ENDINGS:
            if f"{name}_{ending}" in table.colnames:
                column[ending] = _cells(np.asarray(table[f"{name}_{ending}"]))
        columns.append(column)
    return columns


def _cells(values: Any) -> list[Any]:
    if values.ndim > 1:
        return [np.array2string(row, precision=4, threshold=6) for row in values]
    if values.dtype.kind == "b":
        return ["yes" if value else "no" for value in values]
    if values.dtype.kind == "f":
        return [float(f"{v:.8g}") if math.isfinite(v) else None for v in values.tolist()]
    return list(values.tolist())


def _places(values: Any) -> int | None:
    """Return the decimals that give a typical value four figures; None if it needs an exponent."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    power = math.floor(math.log10(np.median(sizes))) if sizes.size else 1
    return min(max(3 - power, 0), 5) if -4 < power < 6 else None
