"""The HDF5 result file: what every kind of result shares."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from importlib.metadata import version
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import h5py
from numpy.typing import ArrayLike
from pydantic import BaseModel

from linenest.errors import InputError
from linenest.paths import PathLike, expanded

if TYPE_CHECKING:
    from astropy.table import Table

FORMAT_VERSION = 1


# What HDF5 holds back it writes as a dataset is dropped, where a full disk raises no error.
h5py.register_driver("unbuffered", lambda access: access.set_sieve_buf_size(0))


def new_file(target: Path | IO[bytes]) -> h5py.File:
    """Create an HDF5 file whose data are written at once, as whole arrays or chunks."""
    driver = "unbuffered" if isinstance(target, os.PathLike) else None
    return h5py.File(target, "w", driver=driver, rdcc_nbytes=0)


@contextmanager
def create_result(
    target: Path | IO[bytes],
    kind: str,
    options: BaseModel,
    input_name: str = "",
    input_checksum: str = "",
    arguments: Mapping[str, Any] | None = None,
) -> Iterator[h5py.File]:
    """Yield a new result file that has its root attributes.

    `arguments` are those of the command that are not options, by their names there, with absolute
    paths: `{"cube": ..., "mask": ...}`. With the options they let the job be run again.
    """
    with new_file(target) as file:
        file.attrs.update(
            format_version=FORMAT_VERSION,
            kind=kind,
            linenest_version=version("linenest"),
            options=options.model_dump_json(),
            input_name=printable(input_name),
            input_checksum=input_checksum,
            arguments=json.dumps(arguments or {}, default=str),
        )
        yield file


def printable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which HDF5 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def write_array(group: h5py.Group, path: str, data: ArrayLike, unit: str = "") -> h5py.Dataset:
    """Write a small array whole, with its unit if it has one."""
    dataset = group.create_dataset(path, data=data)
    if unit:
        dataset.attrs["unit"] = unit
    return dataset


def describe_codes(dataset: h5py.Dataset, codes: type[Enum]) -> None:
    """Store what each code or bit means, as JSON from value to name."""
    dataset.attrs["meanings"] = json.dumps({code.value: code.name.lower() for code in codes})


def write_table(group: h5py.Group, path: str, table: Table) -> None:
    """Write or replace a table, in the form that `astropy.table.Table.read` opens."""
    for name in (path, f"{path}.__table_column_meta__"):
        group.pop(name, None)
    table = table.copy()
    table.convert_unicode_to_bytestring()
    table.write(group, path=path, format="hdf5", serialize_meta=True)


def read_table(group: h5py.Group, path: str) -> Table:
    """Undo `write_table`."""
    from astropy.table import Table

    return Table.read(group, path=path, format="hdf5", character_as_bytes=False)


class ResultFile:
    """A checked result file, held open so that replacing or deleting it changes nothing here.

    `path` is None for a temporary file, which goes when this object does.
    """

    def __init__(self, stream: IO[bytes], path: Path | None) -> None:
        self._stream = stream
        self.path = path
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
        return stored

    @staticmethod
    def temporary_stream() -> IO[bytes]:
        """Return a nameless file for `create_result` to fill."""
        return tempfile.TemporaryFile()

    def open(self) -> h5py.File:
        """Open for reading; use it in a `with` block."""
        return h5py.File(self._stream, "r")

    @property
    def attributes(self) -> dict[str, Any]:
        """The root attributes."""
        with self.open() as file:
            return dict(file.attrs)

    def copy_to(self, path: Path) -> None:
        """Write the same bytes to `path`."""
        self._stream.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(self._stream, copy)
