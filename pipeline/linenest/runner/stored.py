"""A result that lives in its file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from linenest.io.hdf5 import ResultFile, read_table
from linenest.io.result_index import input_files, short_name, table_paths
from linenest.paths import PathLike
from linenest.runner.output import Output, claim_output

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure


def store(output: Output, write: Callable[[Path | IO[bytes]], None]) -> ResultFile:
    """Let `write` fill the claimed file, or a temporary one if there is no path."""
    if output.path is None:
        stream = ResultFile.temporary_stream()
        write(stream)
        return ResultFile(stream, None)
    with output.writing() as partial:
        write(partial)
    return ResultFile.at(output.path)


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
        from linenest.plotting.figures import finish
        from linenest.plotting.histograms import plot_histograms

        return finish(plot_histograms(next(iter(self.tables.values())), self.name), path)
