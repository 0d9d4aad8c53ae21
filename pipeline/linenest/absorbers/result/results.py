"""The result of `absorber` or `survey`: tables, and each system's posterior."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.records import Arrays, table
from linenest.absorbers.result.store import Provenance, write_chunks
from linenest.absorbers.result.summary import summarise
from linenest.errors import InputError
from linenest.io.hdf5 import ResultFile
from linenest.io.result_index import input_files
from linenest.paths import PathLike
from linenest.runner import claim_output

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

    from linenest.absorbers.result.views import Chain, Panel

_UNITS = dict.fromkeys(
    ("ew_rest", "ew_rest_err", "wavelength", "wave"), "Angstrom"
) | dict.fromkeys(("b", "b_err", "dv90"), "km/s")


@dataclass(frozen=True, eq=False)
class AbsorberResult:
    """Fitted absorbers. `result["models/probability"]` reads any array of the result file."""

    stored: ResultFile | Arrays  # one system stays in memory until it is saved
    provenance: Provenance

    options_class: ClassVar[type[AbsorberOptions]] = AbsorberOptions

    @classmethod
    def read(cls, stored: ResultFile) -> Self:
        root = stored.attributes
        options = cls.options_class.model_validate_json(root["options"])
        names = root["input_name"], root["input_checksum"]
        arguments = json.loads(root.get("arguments", "{}"))
        return cls(
            stored, Provenance(root["kind"], options, *names, tuple(input_files(stored)), arguments)
        )

    def in_memory(self) -> Self:
        """Return a copy that reads no file, which makes a loop over many systems quick."""
        if isinstance(self.stored, dict):
            return self
        arrays: Arrays = {}
        with self.stored.open() as file:
            file.visititems(
                lambda name, node: arrays.update({name: node[()]} if hasattr(node, "dtype") else {})
            )
        return replace(self, stored=arrays)

    @contextmanager
    def _opened(self) -> Iterator[Mapping[str, Any]]:
        if isinstance(self.stored, dict):
            yield self.stored
        else:
            with self.stored.open() as file:
                yield file

    def __getitem__(self, path: str) -> NDArray[Any]:
        with self._opened() as arrays:
            return np.array(arrays[path.lstrip("/")][()])

    def column(self, path: str, name: str) -> NDArray[Any] | None:
        """Return one column of a table without reading the rest, or None if it has no such."""
        with self._opened() as arrays:
            records = arrays[path]
            return np.array(records[name]) if name in records.dtype.names else None

    def rows(self, path: str, indices: NDArray[np.intp]) -> NDArray[Any]:
        """Return some rows of a table, given in increasing order."""
        with self._opened() as arrays:
            return np.array(arrays[path][indices])

    def __len__(self) -> int:
        with self._opened() as arrays:
            return len(arrays["systems"])

    @property
    def options(self) -> AbsorberOptions:
        return self.provenance.options

    @property
    def all_failed(self) -> bool:
        return bool(np.all(self.column("absorbers", "status") == b"failed"))

    @property
    def absorbers(self) -> Table:
        """A row for each system and ion: its status, total column density and equivalent width."""
        return as_table(self["absorbers"])

    @property
    def components(self) -> Table:
        """A row for each component of the detected systems, by increasing redshift."""
        return as_table(self["components"])

    @property
    def lines(self) -> Table:
        """A row for each transition of each system, with its data and whether it was used."""
        return as_table(self["lines"])

    @property
    def neighbours(self) -> Table:
        """A row for each absorption line that was fitted beside a system, and is not in it."""
        with self._opened() as arrays:
            is_stored = "neighbours" in arrays
        return as_table(self["neighbours"] if is_stored else table("neighbours", []))

    def part(self, path: str, system: int = 0) -> Any:
        """Return one system's share of an array, reading no more than that."""
        with self._opened() as arrays:
            n = len(arrays["systems"])
            if not 0 <= system < n:
                remedy = f"Give one from 0 to {n - 1}." if n else "The result has none."
                raise InputError(f"There is no system {system}. {remedy}")
            if f"starts/{path}" in arrays:
                first, last = arrays[f"starts/{path}"][system : system + 2]
                return arrays[path][first:last]
            # With one ion to a system, the first release had no starts for these.
            is_by_ion = path in ("absorbers", "samples/logn_total")
            return arrays[path][system : system + 1] if is_by_ion else arrays[path][system]

    def samples(self, system: int = 0) -> Table:
        """Return a system's posterior samples, of equal weight: a row per component and ion."""
        rows = self.part("absorbers", system)
        ions = np.strings.decode(rows["ion"][rows["status"] != b"failed"], "utf-8")
        numbers = np.maximum(self.part("samples/n_components", system), 0)
        found = as_table(self.part("samples/components", system))
        sample = np.repeat(np.arange(len(numbers)), numbers * len(ions))
        found.add_columns([sample, numbers[sample]], [0, 0], names=["sample", "n_components"])
        found["ion"] = np.tile(ions, numbers.sum())
        return found

    def panels(self, system: int = 0, *, band: bool = False) -> list[Panel]:
        """Return the pixels and the fit of each used line in each arm; none for a failure."""
        from linenest.absorbers.result.views import View

        return View(self, system).panels(band=band)

    def chain(self, system: int = 0) -> Chain:
        """Return a system's samples with their likelihood, continuum, resolution and fillers."""
        from linenest.absorbers.result.views import View

        return View(self, system).chain()

    def plot(
        self, path: PathLike | None = None, *, system: int = 0, corner: bool = False
    ) -> Figure:
        """Draw a system's fit, or its corner plot; save the figure to `path` if any."""
        from linenest.absorbers.result.plots import draw

        return draw(self, system, path, corner=corner)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `linenest.load` opens."""
        with (
            claim_output(path, inputs=self.provenance.inputs, overwrite=overwrite) as output,
            output.writing() as partial,
        ):
            self.write(partial)

    def write(self, path: Path) -> None:
        """Do the work of `save`, to a path that is already claimed."""
        if isinstance(self.stored, dict):
            with self.provenance.create(path) as file:
                write_chunks(file, [self.stored])
        else:
            self.stored.copy_to(path)

    def summary(self) -> str:
        """Return a few lines on what was fitted and found."""
        return summarise(self)

    __repr__ = summary


def as_table(records: NDArray[Any]) -> Table:
    from astropy.table import Table

    names = records.dtype.names or ()
    columns = [records[name] for name in names]
    columns = [np.strings.decode(c, "utf-8") if c.dtype.kind == "S" else c for c in columns]
    return Table(columns, names=names, units={n: _UNITS[n] for n in names if n in _UNITS})
