"""What goes on a page, before it is laid out."""

from __future__ import annotations

import base64
import math
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from linenest.io.units import unit_text
from linenest.report.page.packing import pack

_FIXED_BYTES = 100_000  # scripts, styles and text
_PLACES = {"z": 6, "z_qso": 4, "z_min": 4, "z_max": 4, "wave": 3, "wavelength": 3} | {
    "ra": 5,
    "dec": 5,
}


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


def _columns(table: Table) -> list[dict[str, Any]]:
    """Return the columns for table.js. An error is shown in its value's cell."""
    table = Table(table, copy=False)
    table.convert_bytestring_to_unicode()
    columns = []
    for name in table.colnames:
        if name.endswith("_err") and name.removesuffix("_err") in table.colnames:
            continue
        values = np.asarray(table[name])
        column = {"name": name, "unit": unit_text(table[name].unit), "values": _cells(values)}
        column["isText"] = values.dtype.kind not in "iuf" or values.ndim > 1
        if values.dtype.kind == "f":
            column["places"] = _PLACES.get(name) or _places(values)
        if f"{name}_err" in table.colnames:
            column["errors"] = _cells(np.asarray(table[f"{name}_err"]))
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
