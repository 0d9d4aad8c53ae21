"""Arrays and tables in HDF5 files."""

from __future__ import annotations

import json
import os
from enum import Enum
from pathlib import Path
from typing import IO, TYPE_CHECKING

import h5py
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from astropy.table import Table

# What HDF5 holds back it writes as a dataset is dropped, where a full disk raises no error.
h5py.register_driver("unbuffered", lambda access: access.set_sieve_buf_size(0))


def new_file(target: Path | IO[bytes]) -> h5py.File:
    """Create an HDF5 file whose data are written at once, as whole arrays or chunks."""
    driver = "unbuffered" if isinstance(target, os.PathLike) else None
    # The output's own lock keeps other jobs off, and HDF5's fails on some clusters' file systems.
    return h5py.File(target, "w", driver=driver, rdcc_nbytes=0, locking=False)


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


def short_name(path: str) -> str:
    """Return what users call an array or a table: `bulk_velocity` for `/maps/bulk/velocity`."""
    return path.strip("/").removeprefix("maps/").removesuffix("/table").replace("/", "_")


def dataset_paths(file: h5py.File) -> list[str]:
    """Return the paths of all arrays and tables, without astropy's notes on the tables."""
    paths: list[str] = []
    file.visit(paths.append)
    return [path for path in paths if isinstance(file[path], h5py.Dataset) and "__" not in path]
