"""Reading the arrays of fitted systems, which lie end to end, one system at a time."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.records import Arrays
from linenest.errors import InputError
from linenest.results.base import Result

if TYPE_CHECKING:
    from astropy.table import Table

_UNITS = dict.fromkeys(
    ("ew_rest", "ew_rest_err", "ew_direct", "ew_direct_err", "wavelength", "wave"), "Angstrom"
) | dict.fromkeys(("b", "b_err", "dv90", "dv90_err"), "km/s")


class Systems(Result[AbsorberOptions]):
    """The stored systems of any absorber result."""

    options_class = AbsorberOptions
    _in_memory: Arrays | None = None

    def in_memory(self, arrays: Arrays | None = None) -> Self:
        """Return a copy that reads no file, which makes a loop over many systems quick.

        The file's `arrays` may be given, if they are at hand.
        """
        result = copy.copy(self)
        result._in_memory = arrays or self._in_memory or {path: self[path] for path in self.keys()}
        return result

    @property
    def was_given(self) -> bool:
        """Whether the fit is of the user's own model, which may span several systems."""
        return "model" in json.loads(self.stored.attributes["arguments"])

    def for_visiting(self, n_systems: int) -> Self:
        """Return the result in memory, if that pays for visiting this many of its systems."""
        return self.in_memory() if n_systems > len(self) / 4 else self

    def _arrays(self) -> AbstractContextManager[Mapping[str, Any]]:
        return nullcontext(self._in_memory) if self._in_memory else super()._arrays()

    def __len__(self) -> int:
        with self._arrays() as arrays:
            return len(arrays["systems"])

    def columns(self, path: str, *names: str) -> NDArray[Any]:
        """Return some columns of a table without reading the rest."""
        with self._arrays() as arrays:
            table = arrays[path]
            return np.array(
                table[list(names)] if self._in_memory else table.fields(list(names))[()]
            )

    def part(self, path: str, system: int = 0) -> Any:
        """Return one system's share of an array, reading no more than that."""
        with self._arrays() as arrays:
            n = len(arrays["systems"])
            if not 0 <= system < n:
                remedy = f"Give one from 0 to {n - 1}." if n else "The result has none."
                raise InputError(f"There is no system {system}. {remedy}")
            if f"starts/{path}" not in arrays:
                return arrays[path][system]
            first, last = arrays[f"starts/{path}"][system : system + 2]
            return arrays[path][first:last]

    def table_paths(self) -> dict[str, str]:
        """Rows of pixels and samples mean nothing without their system's offsets."""
        paths = super().table_paths().items()
        return {name: path for name, path in paths if not path.startswith(("samples/", "pixels"))}

    def read_table(self, path: str) -> Table:
        return as_table(self[path])


def as_table(records: NDArray[Any]) -> Table:
    from astropy.table import Table

    names = records.dtype.names or ()
    columns = [records[name] for name in names]
    columns = [np.strings.decode(c, "utf-8") if c.dtype.kind == "S" else c for c in columns]
    return Table(columns, names=names, units={n: _UNITS[n] for n in names if n in _UNITS})
