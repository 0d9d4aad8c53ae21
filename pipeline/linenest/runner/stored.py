"""What stored results share: their file, and the form of their summary."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from linenest.io.hdf5 import PathLike, ResultFile
from linenest.runner.output import Output, claim_output


def file_of(source: Any) -> Path | None:
    """Return the file that an input is read from, if any. A name may end in `[HDU]`."""
    if not isinstance(source, str | os.PathLike):
        return None
    names = os.fspath(source), os.fspath(source).rpartition("[")[0]
    files = (os.path.expanduser(name) for name in names)  # noqa: PTH111 (Path's can raise)
    return next(map(Path, filter(os.path.isfile, files)), None)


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
        inputs = [file_of(self.stored.attributes.get("input_path"))]
        with (
            claim_output(path, inputs=inputs, overwrite=overwrite) as output,
            output.writing() as partial,
        ):
            self.stored.copy_to(partial)
