"""What stored results share: their file, and the form of their summary."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import h5py

from linenest.io.hdf5 import PathLike, ResultFile, read_table
from linenest.runner.output import Output, claim_output

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure


def file_of(source: Any) -> Path | None:
    """Return the file that an input is read from, if any. A name may end in `[HDU]`."""
    if not isinstance(source, str | os.PathLike):
        return None
    names = os.fspath(source), os.fspath(source).rpartition("[")[0]
    files = (os.path.expanduser(name) for name in names)  # noqa: PTH111 (Path's can raise)
    return next(map(Path, filter(os.path.isfile, files)), None)


def input_files(stored: ResultFile) -> list[Path]:
    """Return the files that a result was made from, where it recorded them or beside it."""
    root = stored.attributes
    settings = [*json.loads(root.get("arguments", "{}")).values()]
    settings += json.loads(root["options"]).values()
    named = [root.get("input_path")]
    for value in settings:
        named += value if isinstance(value, list) else [value]
    if stored.path is not None:
        named += [stored.path.parent / root.get(key, "") for key in ("input_name", "mask_name")]
    return list(filter(None, map(file_of, named)))


def short_name(path: str) -> str:
    """Return what users call an array or a table: `bulk_velocity` for `/maps/bulk/velocity`."""
    return path.strip("/").removeprefix("maps/").removesuffix("/table").replace("/", "_")


def dataset_paths(file: h5py.File) -> list[str]:
    """Return the paths of all arrays and tables, without astropy's notes on the tables."""
    paths: list[str] = []
    file.visit(paths.append)
    return [path for path in paths if isinstance(file[path], h5py.Dataset) and "__" not in path]


def table_paths(file: h5py.File) -> list[str]:
    return [path for path in dataset_paths(file) if file[path].dtype.names and file[path].ndim == 1]


def size_and_time(source: Any) -> list[int] | None:
    """Return what shows, with no reading, that an input file has changed; None if it is absent."""
    if (file := file_of(source)) is None:
        return None
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def store(output: Output, write: Callable[[Path | IO[bytes]], None]) -> ResultFile:
    """Let `write` fill the claimed file, or a temporary one if there is no path."""
    if output.path is None:
        stream = ResultFile.temporary_stream()
        write(stream)
        return ResultFile(stream, None)
    with output.writing() as partial:
        write(partial)
    return ResultFile.at(output.path)


def labelled(heading: str, lines: dict[str, str]) -> str:
    """Return a heading and labelled lines; a label with nothing to say is left out."""
    rows = (f"  {label:11} {text}" for label, text in lines.items() if text)
    return "\n".join([heading, *(row.replace("\n", "\n" + 14 * " ") for row in rows)])


@dataclass(frozen=True, eq=False)
class StoredResult:
    """A view of a result file."""

    stored: ResultFile

    @property
    def name(self) -> str:
        """The input's file name."""
        return str(self.stored.attributes["input_name"])

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `linenest.load` opens."""
        with (
            claim_output(path, inputs=input_files(self.stored), overwrite=overwrite) as output,
            output.writing() as partial,
        ):
            self.stored.copy_to(partial)

    @property
    def tables(self) -> dict[str, Table]:
        """Every table of the result, by name."""
        with self.stored.open() as file:
            return {short_name(path): read_table(file, path) for path in table_paths(file)}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the spread of each column of the first table; save the figure to `path` if any."""
        from linenest.io.figures import finish
        from linenest.io.histograms import plot_histograms

        return finish(plot_histograms(next(iter(self.tables.values())), self.name), path)
