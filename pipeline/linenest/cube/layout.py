"""Where each field of a spectrum's record lies in the result file, and its unit."""

import zlib
from concurrent.futures import Executor
from enum import Enum
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from linenest.cube.cubelets import BLOCK_PIXELS
from linenest.cube.records import QUANTITIES, Flag
from linenest.io.hdf5 import describe_codes
from linenest.samplers.protocol import Failure, Method

_GZIP_LEVEL = 1
_MODEL_FIELDS = ("bic", "ln_likelihood", "ln_evidence", "ln_evidence_err", "method")
_CODES: dict[str, type[Enum]] = {"flags": Flag, "failure": Failure, "method": Method}


def path_of(field: str) -> str:
    """Return the dataset that holds a field of a record or of the moments."""
    if field.removesuffix("_err") in QUANTITIES:
        return f"components/{field}"
    if field in _MODEL_FIELDS:
        return f"models/{field}"
    if field.startswith(("single_", "total_")):
        return "maps/" + field.replace("_", "/", 1)
    return field if field == "baseline" else f"maps/{field}"


def unit_of(path: str, data_unit: str) -> str:
    """Return the unit of the dataset at `path`; empty if it has none."""
    name = path.rpartition("/")[2].removesuffix("_err")
    if name in ("intensity", "moment0"):
        # astropy reads all that follows a slash as the divisor, so km/s cannot follow Jy/beam.
        return f"km s-1 {data_unit}" if "/" in data_unit else f"{data_unit} km s-1".strip()
    if name in ("velocity", "dispersion", "moment1", "moment2", "reference", "beam_smearing"):
        return "km/s"
    return data_unit if name in ("peak", "rms", "baseline") else ""


def create_map(
    file: h5py.File, path: str, shape: tuple[int, ...], dtype: DTypeLike = "f4"
) -> h5py.Dataset:
    """Make or replace a dataset whose last two axes are the sky. Floats start as NaN."""
    file.pop(path, None)
    dataset = file.create_dataset(
        path,
        shape,
        dtype,
        chunks=(*shape[:-2], *(min(length, BLOCK_PIXELS) for length in shape[-2:])),
        compression="gzip",
        compression_opts=_GZIP_LEVEL,
        shuffle=True,
        fillvalue=np.nan if np.dtype(dtype).kind == "f" else 0,
    )
    _describe(dataset)
    return dataset


def _describe(dataset: h5py.Dataset) -> None:
    if unit := unit_of(dataset.name, dataset.file.attrs["data_unit"]):
        dataset.attrs["unit"] = unit
    if codes := _CODES.get(dataset.name.rpartition("/")[2]):
        describe_codes(dataset, codes)


def write_part(dataset: h5py.Dataset, where: tuple[slice, slice], values: NDArray[Any]) -> None:
    """Write a box of sky, unless it is all NaN: empty sky then costs no time and no space."""
    if not np.isnan(values).all():
        dataset[(..., *where)] = values


class RecordMaps:
    """The datasets that hold an image of records."""

    def __init__(self, file: h5py.File, dtype: np.dtype[np.void], shape: tuple[int, int]) -> None:
        self._datasets = {
            name: create_map(file, path_of(name), dtype[name].shape + shape, dtype[name].base)
            for name in dtype.names or ()
        }

    def write(self, where: tuple[slice, slice], records: NDArray[np.void], pool: Executor) -> None:
        """Write one of `blocks`. The pool compresses, which HDF5 would do on one core."""
        fields = [records[name] for name in self._datasets]
        shapes = [dataset.chunks for dataset in self._datasets.values()]
        chunks = pool.map(_as_chunk, fields, shapes)
        for dataset, shape, chunk in zip(self._datasets.values(), shapes, chunks, strict=True):
            if chunk:
                corner = *[0] * (len(shape) - 2), where[0].start, where[1].start
                dataset.id.write_direct_chunk(corner, chunk)


def _as_chunk(field: NDArray[Any], shape: tuple[int, ...]) -> bytes | None:
    """Return a block's field as the filters of `create_map` store it; None if it is all NaN."""
    if np.isnan(field).all():
        return None
    padded = np.zeros(shape, field.dtype)
    padded[..., : field.shape[0], : field.shape[1]] = np.moveaxis(field, (0, 1), (-2, -1))
    shuffled = padded.view(np.uint8).reshape(-1, field.itemsize).T
    return zlib.compress(np.ascontiguousarray(shuffled).data, _GZIP_LEVEL)


def write_record(file: h5py.File, record: np.void) -> None:
    """Write a lone spectrum's record, at the paths that a cube has."""
    for name in record.dtype.names or ():
        _describe(file.create_dataset(path_of(name), data=record[name]))


def read_record(file: h5py.File, dtype: np.dtype[np.void], *pixel: int) -> np.void:
    """Return the record at a pixel (y, x), or with no pixel that of a lone spectrum."""
    record: np.void = np.zeros(1, dtype)[0]
    for name in dtype.names or ():
        record[name] = file[path_of(name)][(..., *pixel)]
    return record
