"""A cube's result: a view of its HDF5 file."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from linenest.cube.band import fitted_part
from linenest.cube.disc.model import ThickDisc
from linenest.cube.disc.results import read_disc, read_rings
from linenest.cube.failures import describe_failed_pixels
from linenest.cube.noise.given import with_noise
from linenest.cube.noise.sample import read_spectra
from linenest.cube.options import CubeOptions, SpectrumOptions
from linenest.cube.profile.fit import ProfileResult
from linenest.cube.result.catalogue import class_names, component_table
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.summary import summarise
from linenest.cube.spectrum.layout import read_record
from linenest.cube.spectrum.records import Flag, record_dtype
from linenest.errors import InputError
from linenest.io.cube import Cube, open_cube
from linenest.io.hdf5 import short_name
from linenest.io.quality import with_quality
from linenest.paths import PathLike, file_of
from linenest.plotting.look import Look, Pair, size_of
from linenest.results.base import Outcome, Sky
from linenest.rings.results import DiscResult, RingFit

if TYPE_CHECKING:
    from astropy.coordinates import SkyCoord
    from astropy.table import Table
    from astropy.units import Quantity
    from astropy.wcs import WCS
    from matplotlib.figure import Figure

    from linenest.cube.result.figures.galaxy import ShownGalaxy


class CubeResult(DiscResult[CubeOptions]):
    """A decomposed cube. `result["maps/cold/velocity"]` reads any array of the result file."""

    kind, options_class, explorer = "cube", CubeOptions, "cube"
    exports = "maps", "cubes", "tables", "barolo", "pixel_samples"
    source: Any = None
    """The input, if this process fitted it."""

    @cached_property
    def header(self) -> CubeHeader:
        with self.stored.open() as file:
            return CubeHeader.read(file)

    @property
    def n_gauss(self) -> NDArray[np.int8]:
        """The chosen number of components; 0 for no line, -1 for not fitted."""
        return self["maps/n_gauss"]

    @property
    def totals(self) -> Table:
        """The flux of the data, of the model and of each class, with errors."""
        return self.read_table("totals")

    @property
    def galaxy(self) -> Table:
        """One row: the galaxy's line widths, HI radius, flat speed, mass and quality."""
        return self.read_table("galaxy")

    @property
    def global_profile(self) -> Table:
        """The galaxy's summed spectrum, with the disc's."""
        return self.read_table("profile")

    @property
    def structures(self) -> Table:
        """A row for each set of components that are continuous on the sky, brightest first."""
        return self.read_table("structures")

    @property
    def wcs(self) -> WCS | None:
        """The maps' sky coordinates."""
        return self.header.wcs

    @property
    def rings(self) -> RingFit:
        """The rings, by either method, with the radial profiles in `table`; blank if none."""
        with self.stored.open() as file:
            return read_rings(file["rings"])

    @property
    def disc(self) -> ThickDisc | None:
        """The model of the cube that the rings stand for, if there is one."""
        with self.stored.open() as file:
            return read_disc(file["rings"])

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

    def outcome(self) -> Outcome:
        flags = self["maps/flags"]
        n_spectra = int(np.count_nonzero(flags & int(Flag.OUTSIDE_MASK) == 0))
        return Outcome(n_spectra, "spectra", describe_failed_pixels(flags, self["maps/failure"]))

    def fault(self) -> str:
        if self.ring_step_failed and not self.all_failed:
            return (
                f"the ring step failed; {self.stored.path} has the components, but no bulk field."
            )
        return super().fault()

    def sky(self) -> Sky:
        header = self.header
        spectral = header.convention, header.frame, header.rest_frequency_hz
        return Sky(header.sky_cards or "", header.beam, *spectral)

    def derived_tables(self) -> dict[str, Callable[[], Table]]:
        return {"components": lambda: self.components} | super().derived_tables()

    def figures(self) -> dict[str, dict[str, Any]]:
        rings = {
            "The galaxy": {"show": "sheet"},
            "Rotation curve and convergence": {"show": "rings"},
        }
        lines = {"Lines": {"show": "lines"}} if self.options.line_model.extras else {}
        return {"Maps": {}} | lines | (rings if self.rings.disc is not None else {})

    @property
    def components(self) -> Table:
        """A row for each component of each pixel, with its sky position and classes."""
        with self.stored.open() as file:
            return component_table(file, self.wcs, self.options.line_model)

    def quantity(self, path: str) -> Quantity:
        """Return an array with its unit."""
        import astropy.units as u

        values = self[path]
        with self.stored.open() as file:
            return values * u.Unit(file[path].attrs.get("unit", ""), parse_strict="silent")

    def pixel_at(self, position: SkyCoord) -> tuple[int, int]:
        """Return the x and y nearest to a place on the sky."""
        if self.wcs is None:
            raise InputError(f"{self.name} has no sky coordinates. Give a pixel's x and y.")
        pixel = np.array(self.wcs.world_to_pixel(position))
        if not np.isfinite(pixel).all():
            raise InputError(f"{position.to_string()} is far from {self.name}. Check the position.")
        return round(pixel[0]), round(pixel[1])

    def profile(self, x: int, y: int, cube: Any = None) -> ProfileResult:
        """Return the spectrum and the stored fit at a pixel. Give `cube` if the input has moved."""
        options, header = self.options, self.header
        with self.stored.open() as file:
            ny, nx = file["maps/n_gauss"].shape
            if not (0 <= x < nx and 0 <= y < ny and (x, y) == (int(x), int(y))):
                raise InputError(
                    f"({x}, {y}) is not a pixel of {self.name}. Give whole numbers, x from 0 to "
                    f"{nx - 1} and y from 0 to {ny - 1}."
                )
            x, y = int(x), int(y)
            dtype = record_dtype(options.line_model, options.max_components, len(file["baseline"]))
            record, codes = read_record(file, dtype, y, x), file["components/class"][:, y, x]
            is_joint = "independent" in file and bool(file["maps/joint"][y, x])
        flux, sigma, _ = read_spectra(self.input_cube(cube), y, x)
        return ProfileResult(
            velocity_kms=header.velocity_kms,
            flux=flux[0],
            unit=header.unit,
            noise_model=header.noise,
            given_noise=None if sigma is None else sigma[0],
            record=record,
            options=SpectrumOptions(**options.model_dump(include={*SpectrumOptions.model_fields})),
            name=f"{self.name}, x = {x}, y = {y}",
            key=y * nx + x,
            is_joint=is_joint,
            classes=tuple(map(class_names, codes)),
        )

    def plot(
        self,
        path: PathLike | None = None,
        *,
        show: str | None = None,
        pixel: tuple[int, int] | SkyCoord | None = None,
        corner: bool = False,
        cube: Any = None,
        **look: Unpack[Look],
    ) -> Figure:
        """Draw a figure, and save it to `path` if there is one.

        Parameters
        ----------
        show
            `maps` (the default), `components`, `lines`, `rings`, `pv`, `profile`, `super-profiles`,
            `sheet`, or one map such as `bulk_velocity`.
        pixel
            Draw instead the fit at this x, y or SkyCoord, or with `corner` its posterior.
        cube
            The input, if it has moved.
        look
            `title`, `size`, `limits`, `velocity_limits` and `dispersion_limits`.
        """
        from linenest.plotting.figures import finish

        if pixel is None and not corner:
            return finish(self._draw(show or "maps", cube, size_of(look)), path, **look)
        if pixel is None or show:
            raise InputError("Give either --show, or --pixel X Y with or without --corner.")
        x, y = self.pixel_at(pixel) if hasattr(pixel, "frame") else pixel
        return self.profile(x, y, cube).plot(path, corner=corner, **look)

    def summary(self) -> str:
        return summarise(self, self.header)

    def input_cube(self, source: Any = None) -> Cube:
        """Open the cube that was fitted: `source`, or where it was, or beside the result."""
        return self._input if source is None else self._open_input(source)

    def cube_if_found(self) -> Cube | None:
        """Open the cube that was fitted, if it is where it was or beside the result."""
        try:
            return self._input
        except InputError:
            return None

    def shown(self) -> ShownGalaxy:
        """Return what the figures of the galaxy are drawn from."""
        from linenest.cube.result.figures.galaxy import ShownGalaxy

        return ShownGalaxy(self, self.header, self.disc)

    def _draw(self, show: str, cube: Any, size_in: Pair | None) -> Figure:
        from linenest.cube.result import plots
        from linenest.cube.result.figures import position_velocity, sheet, spectra
        from linenest.rings.plots import plot_rings

        if show in ("maps", "components"):
            return plots.plot_maps(self) if show == "maps" else plots.plot_components(self)
        if show == "lines":
            return plots.plot_lines(self)
        if show == "structures" or show.startswith("structure-"):
            return plots.plot_structures(self, show.partition("-")[2])
        if show == "pv":
            return position_velocity.plot_pv(self.shown(), self.input_cube(cube))
        if show == "profile":
            return spectra.plot_profile(self.shown())
        if show.replace("_", "-") == "super-profiles":
            return spectra.plot_super_profiles(self.shown(), self.input_cube(cube))
        if show == "sheet":
            found = self.cube_if_found() if cube is None else self.input_cube(cube)
            return sheet.plot_sheet(self.shown(), found)
        if show == "rings":
            if (rings := self.rings).disc is None:
                raise InputError(f"{self.name} has no ring fit to draw. {rings.reason}")
            convergence = self["rings/residuals"], self.header.channel_kms
            with self.stored.open() as file:
                field = file["maps/bulk/velocity" if self.has_bulk else "maps/single/velocity"]
                return plot_rings(rings, field, self.wcs, self.name, convergence)
        paths = {short_name(path): path for path in self.keys() if path.startswith("maps/")}
        if short_name(show) not in paths:
            names = ", ".join(name for name in paths if not name.endswith("_err"))
            raise InputError(
                f"{self.name} has no '{show}' to draw. Choose maps, components, lines, rings, "
                f"pv, profile, super-profiles, sheet, structures, or one map: {names}."
            )
        return plots.plot_map(self, paths[short_name(show)], size_in)

    @cached_property
    def _input(self) -> Cube:
        if self.source is not None and not isinstance(self.source, str | Path):
            return self._open_input(self.source)
        recorded = self.stored.attributes.get("input_path", "")
        beside = self.stored.path.with_name(self.name) if self.stored.path else ""
        problem = InputError(
            f"{recorded or self.name}: the cube that was fitted is not there, and a result does "
            "not hold the spectra. Say where it is with --cube, or cube= in Python."
        )
        for place in filter(file_of, dict.fromkeys([recorded, str(beside)])):
            try:
                return self._open_input(place)
            except InputError as error:
                problem = error
        raise problem

    def _open_input(self, source: Any) -> Cube:
        cube = open_cube(source, **self.options.for_reading())
        if cube.checksum() != self.stored.attributes["input_checksum"]:
            raise InputError(
                f"{cube.name} is not the cube that was fitted: its checksum differs. "
                "Give the original with --cube, or cube= in Python."
            )
        if not self.header.noise.was_used:
            return cube
        given = self.options.noise
        if given and not file_of(given) and self.stored.path:  # it may have moved with the result
            beside = str(self.stored.path.with_name(Path(given).name))
            given = beside if file_of(beside) else given
        cube = with_noise(cube, source, self.options.model_copy(update={"noise": given}))
        return fitted_part(with_quality(cube, source), self.options)
