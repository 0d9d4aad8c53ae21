"""What a result file holds, and the files that it was made from."""

import json
from pathlib import Path

import h5py

from linenest.io.hdf5 import ResultFile
from linenest.paths import file_of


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
