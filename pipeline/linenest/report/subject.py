"""The result that is being shown or exported, whatever its kind."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from astropy.table import Table

from linenest.io.hdf5 import ResultFile, read_table
from linenest.io.result_index import input_files, short_name, table_paths
from linenest.paths import file_of

_PLUMBING = ("samples/", "pixels")  # rows that mean nothing without their system's offsets


@dataclass(frozen=True, eq=False)
class Subject:
    """A result with its file. `cube` is the input of a cube's result, if the user named it."""

    result: Any
    stored: ResultFile
    cube: Any = None

    @property
    def kind(self) -> str:
        return str(self.stored.attributes["kind"])

    @property
    def name(self) -> str:
        path = self.stored.path
        return self.stored.attributes["input_name"] or (path.name if path else self.kind)

    @property
    def has_systems(self) -> bool:
        with self.stored.open() as file:
            return "absorbers" in file and "systems" in file

    @property
    def inputs(self) -> list[Path | None]:
        """The files that no output may replace."""
        return [self.stored.path, file_of(self.cube), *input_files(self.stored)]

    def unplaced_inputs(self) -> set[str]:
        """Return the names of the inputs whose folders are not known."""
        root = self.stored.attributes
        names = {root["input_name"], root.get("mask_name", "")}
        if self.has_systems:
            names |= {Path(name.decode()).name for name in set(self.result["systems"]["spectrum"])}
        return names - {file.name for file in self.inputs if file}

    def for_visiting(self, n_systems: int) -> Any:
        """Return the absorbers in memory, if that pays for visiting this many of their systems."""
        return self.result.in_memory() if n_systems > len(self.result) / 4 else self.result

    def table_names(self) -> dict[str, str]:
        """Return the path of each table that a user would want, by its short name."""
        if self.kind == "profile":
            return {name: name for name in ("components", "models", "spectrum")}
        with self.stored.open() as file:
            paths = [path for path in table_paths(file) if not path.startswith(_PLUMBING)]
        return {short_name(path): path for path in paths}

    def table(self, path: str) -> Table:
        """Return a table, as the result itself offers it if it does."""
        if isinstance(own := getattr(self.result, path, None), Table):
            return own
        with self.stored.open() as file:
            return read_table(file, path)
