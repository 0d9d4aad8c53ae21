"""The HDF5 result file: its root attributes, and holding one open."""

from __future__ import annotations

import functools
import io
import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import h5py
from pydantic import BaseModel

from linenest.errors import InputError
from linenest.io.hdf5 import new_file, printable
from linenest.paths import PathLike, expanded
from linenest.runner.output import naming_a_full_disk

FORMAT_VERSION = 2

Writer = Callable[[h5py.File], object]

_version = functools.cache(version)


def root_attributes(
    kind: str,
    options: BaseModel,
    input_name: str = "",
    input_checksum: str = "",
    arguments: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the attributes that every result has.

    `arguments` are those of the command that are not options, by their names there, with absolute
    paths: `{"cube": ..., "mask": ...}`. With the options they let the job be run again.
    """
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "linenest_version": _version("linenest"),
        "options": options.model_dump_json(),
        "input_name": printable(input_name),
        "input_checksum": input_checksum,
        "arguments": json.dumps(arguments or {}, default=str),
    }


def write_result(target: Path | IO[bytes], attributes: Mapping[str, Any], write: Writer) -> None:
    """Make a file with these root attributes, and let `write` fill it."""
    with new_file(target) as file:
        file.attrs.update(attributes)
        write(file)


class ResultFile:
    """A result file of today's format, held open so that replacing or deleting it does no harm.

    `path` is None for a temporary file, which goes when this object does.
    """

    def __init__(self, stream: IO[bytes], path: Path | None = None) -> None:
        self._stream, self.path = stream, path
        weakref.finalize(self, stream.close)

    @classmethod
    def at(cls, path: PathLike) -> ResultFile:
        """Open a result, or raise `InputError` saying why it is not one that can be read."""
        path = expanded(path)
        try:
            stored = cls(path.open("rb"), path.absolute())
        except OSError as error:
            unfinished = Path(f"{path}.journal").is_dir()
            remedy = "Its run is unfinished; repeat it." if unfinished else "Check the path."
            raise InputError(f"{path}: {error.strerror}. {remedy}") from error
        try:
            attributes = stored.attributes
        except OSError as error:
            raise InputError(
                f"{path} is not an HDF5 file, or is cut short. Give a file that linenest wrote."
            ) from error
        if not {"format_version", "kind", "linenest_version", "options"} <= attributes.keys():
            raise InputError(f"{path} is not a linenest result. Give a file that linenest wrote.")
        if attributes["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {attributes['format_version']}, from linenest "
                f"{attributes['linenest_version']}; this one reads up to {FORMAT_VERSION}. "
                "Upgrade linenest."
            )
        return stored if attributes["format_version"] == FORMAT_VERSION else stored._upgraded()

    @classmethod
    def temporary(cls, attributes: Mapping[str, Any], write: Writer) -> ResultFile:
        """Write a result to a nameless file."""
        stored = cls(tempfile.TemporaryFile())  # noqa: SIM115
        write_result(stored._stream, attributes, write)
        return stored

    def open(self) -> h5py.File:
        """Open for reading; use it in a `with` block."""
        return h5py.File(self._stream, "r")

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """The root attributes."""
        with self.open() as file:
            return dict(file.attrs)

    def copy_to(self, target: IO[bytes]) -> None:
        """Write the same bytes to `target`."""
        self._stream.seek(0)
        shutil.copyfileobj(self._stream, target)

    def _upgraded(self) -> ResultFile:
        """Return a temporary copy in today's format. The user's own file is never changed."""
        from linenest.results.upgrade import upgrade

        copy = ResultFile(tempfile.TemporaryFile(), self.path)  # noqa: SIM115
        try:
            with naming_a_full_disk(Path(tempfile.gettempdir())):
                self.copy_to(copy._stream)
                with h5py.File(copy._stream, "r+") as file:
                    upgrade(file)
                    file.attrs["format_version"] = FORMAT_VERSION
        except (OSError, KeyError) as error:
            raise InputError(
                f"{self.path}, from an earlier linenest, is damaged ({error}). Make it again."
            ) from error
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the content, so that a user's own worker processes can return results."""
        self.copy_to(content := io.BytesIO())
        return ResultFile, (content, self.path)


class UnwrittenFile(ResultFile):
    """The file of a small result. It is made in memory, and only if something reads it."""

    def __init__(self, attributes: dict[str, Any], write: Writer) -> None:
        self.attributes, self.path, self._write = attributes, None, write

    @functools.cached_property
    def _stream(self) -> IO[bytes]:  # type: ignore[override]
        write_result(stream := io.BytesIO(), self.attributes, self._write)
        return stream
