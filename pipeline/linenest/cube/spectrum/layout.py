"""Where each field of a spectrum's record lies in the result file, and its unit."""

import functools
import json
import re
from collections.abc import Iterable
from enum import Enum
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from linenest.cube.cubelets import BLOCK_PIXELS, Box
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.records import Flag, Objection
from linenest.io.hdf5 import describe_codes, write_array
from linenest.lines.model import LineModel, unit_powers
from linenest.samplers.protocol import Failure, Method

_GZIP_LEVEL = 1
_NOISE_PATHS = {"velocity_kms": "spectral_axis", "rho": "noise_correlation"}
_MODEL_FIELDS = ("bic", "ln_likelihood", "ln_evidence", "ln_evidence_err", "method")
_CODES: dict[str, type[Enum]] = {
    "flags": Flag,
    "failure": Failure,
    "objection": Objection,
    "method": Method,
}
# Of the flux unit and of km/s, for all that is not a quantity of the line.
_UNIT_POWERS = (
    {"moment0": (1, 1)}
    | dict.fromkeys(("rms", "noise", "baseline", "ripple"), (1, 0))
    | dict.fromkeys(("moment1", "moment2", "reference", "beam_smearing"), (0, 1))
)


def line_of(file: h5py.File) -> LineModel:
    """Return the line that a result was fitted with."""
    return _fitted_with(file.attrs["options"]).line_model


def redshift_of(file: h5py.File) -> float:
    """Return the redshift about which a result's velocities are counted."""
    return _fitted_with(file.attrs["options"]).z or 0.0


@functools.lru_cache(4)
def _fitted_with(options: str) -> ProfileOptions:
    wanted = ProfileOptions.model_fields.keys() - {"baseline_order"}
    values = {name: value for name, value in json.loads(options).items() if name in wanted}
    return ProfileOptions(**values)


def path_of(field: str, dtype: np.dtype[np.void]) -> str:
    """Return the dataset that holds a field of a record or of the moments."""
    if f"single_{field}" in (dtype.names or ()):  # so it is one of the line's
        return f"components/{field}"
    if field in _MODEL_FIELDS:
        return f"models/{field}"
    if field.startswith(("single_", "total_")):
        return "maps/" + field.replace("_", "/", 1)
    return field if field in ("baseline", "ripple") else f"maps/{field}"


def unit_of(path: str, data_unit: str) -> str:
    """Return the unit of the dataset at `path`; empty if it has none."""
    name = path.rpartition("/")[2].removesuffix("_err")
    of_flux, of_kms = _UNIT_POWERS.get(name) or unit_powers(name)
    if of_flux and of_kms:
        # astropy reads all that follows a slash as the divisor, so km/s cannot follow Jy/beam.
        in_front = re.sub(r"^(\d[\d.e+-]* )?", r"\1km s-1 ", data_unit)  # but after any number
        return in_front if "/" in data_unit else f"{data_unit} km s-1".strip()
    return "km/s" if of_kms else data_unit if of_flux else ""


def create_map(
    file: h5py.File, path: str, shape: tuple[int, ...], dtype: DTypeLike = "f4", blank: int = 0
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
        fillvalue=np.nan if np.dtype(dtype).kind == "f" else blank,
    )
    _describe(dataset)
    return dataset


def _describe(dataset: h5py.Dataset) -> None:
    if unit := unit_of(dataset.name, dataset.file.attrs["data_unit"]):
        dataset.attrs["unit"] = unit
    if codes := _CODES.get(dataset.name.rpartition("/")[2]):
        describe_codes(dataset, codes)


def write_maps(maps: Iterable[tuple[h5py.Dataset, NDArray[Any]]], box: Box) -> None:
    """Write a box of several new datasets of `create_map`. All NaN takes no time and no room."""
    for dataset, values in maps:
        if not np.isnan(values).all():
            dataset[(..., *box.slices)] = values


class RecordMaps:
    """The datasets that hold an image of records."""

    def __init__(self, file: h5py.File, dtype: np.dtype[np.void], shape: tuple[int, int]) -> None:
        self._datasets = {
            name: create_map(
                file, path_of(name, dtype), dtype[name].shape + shape, dtype[name].base
            )
            for name in dtype.names or ()
        }

    def split(self, records: NDArray[np.void]) -> list[tuple[h5py.Dataset, NDArray[Any]]]:
        """Return each dataset with its field of a box of records, as `write_maps` takes them."""
        return [
            (dataset, records[name].transpose(*range(2, records[name].ndim), 0, 1))
            for name, dataset in self._datasets.items()
        ]


def write_record(file: h5py.File, record: np.void) -> None:
    """Write a lone spectrum's record, at the paths that a cube has."""
    for name in record.dtype.names or ():
        _describe(file.create_dataset(path_of(name, record.dtype), data=record[name]))


def read_record(file: h5py.File, dtype: np.dtype[np.void], *pixel: int) -> np.void:
    """Return the record at a pixel (y, x), or with no pixel that of a lone spectrum."""
    record: np.void = np.zeros(1, dtype)[0]
    for name in dtype.names or ():
        record[name] = file[path_of(name, dtype)][(..., *pixel)]
    return record


def write_noise(file: h5py.File, noise: SpectralNoise) -> None:
    """Write the spectral axis, the correlation and the group `/noise`."""
    group = file.require_group("noise")
    for name, values in noise.to_arrays().items():
        if values.ndim:
            unit = "km/s" if name == "velocity_kms" else ""
            write_array(file, _NOISE_PATHS.get(name, f"noise/{name}"), values, unit)
        else:
            group.attrs[name] = values.item()


def read_noise(file: h5py.File) -> SpectralNoise:
    arrays = {name: file[path] for name, path in _NOISE_PATHS.items()} | dict(file["noise"])
    values = {name: dataset[()].astype(float) for name, dataset in arrays.items()}
    return SpectralNoise.from_arrays(values | dict(file["noise"].attrs))
