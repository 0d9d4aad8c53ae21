"""A cube's result: a view of its HDF5 file."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from linenest.cube.header import CubeHeader
from linenest.cube.layout import read_record
from linenest.cube.options import CubeOptions, SpectrumOptions
from linenest.cube.profile import ProfileResult
from linenest.cube.records import Flag, record_dtype
from linenest.cube.summary import summarise
from linenest.errors import InputError
from linenest.io.cube import Cube, open_cube
from linenest.io.hdf5 import PathLike, ResultFile, read_table
from linenest.runner.stored import StoredResult, file_of

if TYPE_CHECKING:
    from astropy.table import Table
    from astropy.wcs import WCS
    from matplotlib.figure import Figure

    from linenest.rings.results import RingFit


@dataclass(frozen=True, eq=False)
class CubeResult(StoredResult):
    """A decomposed cube. `result["maps/cold/velocity"]` reads any array of the result file."""

    header: CubeHeader
    options: CubeOptions
    source: Any = None  # the input, if this process fitted it

    @classmethod
    def read(cls, stored: ResultFile) -> CubeResult:
        with stored.open() as file:
            options = CubeOptions.model_validate_json(file.attrs["options"])
            return cls(stored, CubeHeader.read(file), options)

    def __getitem__(self, path: str) -> NDArray[Any]:
        with self.stored.open() as file:
            if isinstance(dataset := file.get(path), h5py.Dataset):
                return np.asarray(dataset[()])
        raise KeyError(f"{path} is not in the result, which has: {', '.join(self.keys())}")

    def keys(self) -> list[str]:
        """Return the paths of all arrays."""
        paths: list[str] = []
        with self.stored.open() as file:
            file.visit(paths.append)
            return [p for p in paths if isinstance(file[p], h5py.Dataset) and "__" not in p]

    @property
    def n_gauss(self) -> NDArray[np.int8]:
        """The chosen number of components; 0 for no line, -1 for not fitted."""
        return self["maps/n_gauss"]

    @property
    def totals(self) -> Table:
        """The flux of the data, of the model and of each class, with errors."""
        with self.stored.open() as file:
            return read_table(file, "totals")

    @property
    def wcs(self) -> WCS | None:
        """The maps' sky coordinates."""
        return self.header.wcs

    @property
    def rings(self) -> RingFit:
        """The tilted rings, with the radial profiles in `table`; blank if none were fitted."""
        from linenest.rings.results import RingFit

        with self.stored.open() as file:
            return RingFit.read(file["rings"])

    @property
    def has_bulk(self) -> bool:
        """Whether there is a trustworthy bulk field. If not, `rings.reason` says why."""
        with self.stored.open() as file:
            return bool(file["maps/reference"].attrs["origin"] != "none")

    @property
    def ring_step_failed(self) -> bool:
        """Whether the ring step ended in an error, as opposed to finding no disc."""
        with self.stored.open() as file:
            return bool(file["rings"].attrs["failed"])

    @property
    def all_failed(self) -> bool:
        """Whether fits were tried and the sampler failed in every one."""
        flags = self["maps/flags"]
        sampled = (self.n_gauss >= 0) & (flags & int(Flag.SKIPPED_EMPTY | Flag.FAILED) == 0)
        return bool((flags & int(Flag.FAILED)).any() and not sampled.any())

    def profile(self, x: int, y: int, cube: Any = None) -> ProfileResult:
        """Return the spectrum and the stored fit at a pixel. Give `cube` if the input has moved."""
        options = self.options
        with self.stored.open() as file:
            ny, nx = file["maps/n_gauss"].shape
            if not (0 <= x < nx and 0 <= y < ny and (x, y) == (int(x), int(y))):
                raise InputError(
                    f"({x}, {y}) is not a pixel of {self.name}. Give whole numbers, x from 0 to "
                    f"{nx - 1} and y from 0 to {ny - 1}."
                )
            dtype = record_dtype(options.max_components, len(file["baseline"]) - 1)
            record = read_record(file, dtype, int(y), int(x))
        flux = (self._input if cube is None else self._open_input(cube)).read_pixels(y, x)[:, 0]
        fitted_with = SpectrumOptions(
            **options.model_dump(include=set(SpectrumOptions.model_fields))
        )
        header = self.header
        return ProfileResult(
            header.velocity_kms, flux, header.unit, header.rho, record, fitted_with
        )

    def plot(
        self,
        path: PathLike | None = None,
        *,
        pixel: tuple[int, int] | None = None,
        cube: Any = None,
    ) -> Figure:
        """Draw the main maps, or the fit at `pixel` (x, y); save the figure to `path` if any."""
        from linenest.cube.plots import plot_maps
        from linenest.io.figures import finish

        if pixel is None:
            return finish(plot_maps(self), path)
        x, y = pixel
        return self.profile(x, y, cube).plot(path, title=f"{self.name}, x = {x}, y = {y}")

    def summary(self) -> str:
        """Return a few lines on what was fitted and found."""
        return summarise(self)

    __repr__ = summary

    @cached_property
    def _input(self) -> Cube:
        """The input, from where it was fitted or else from beside the result."""
        if self.source is not None and not isinstance(self.source, str | Path):
            return self._open_input(self.source)
        recorded = self.stored.attributes.get("input_path", "")
        beside = self.stored.path.with_name(self.name) if self.stored.path else ""
        for place in (recorded, beside):
            if file_of(place):
                return self._open_input(place)
        raise InputError(
            f"{recorded or self.name}: the cube that was fitted is not there, and a result does "
            "not hold the spectra. Say where it is with cube=."
        )

    def _open_input(self, source: Any) -> Cube:
        cube = open_cube(source, **self.options.for_reading())
        if cube.checksum() != self.stored.attributes["input_checksum"]:
            raise InputError(
                f"{cube.name} is not the cube that was fitted: its checksum differs. "
                "Give the original with cube=."
            )
        return cube
