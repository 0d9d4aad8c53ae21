"""Which files an export writes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from astropy.table import Table

from linenest.cube.profile.fit import ProfileResult
from linenest.cube.result.catalogue import ComponentClass
from linenest.errors import InputError
from linenest.paths import file_of
from linenest.report.export import barolo
from linenest.report.export.chains import chain_names, write_chain, write_system_chains
from linenest.report.export.column_density import column_density_paths, write_column_density
from linenest.report.export.fits_files import provenance_cards, sky_cards, write_dataset
from linenest.report.export.latex import latex_files
from linenest.report.export.model_cubes import DISC, WHOLE, cube_names, write_cubes
from linenest.report.export.table_files import write_model, write_table_file
from linenest.report.export.vpfit import vpfit_names, write_vpfit
from linenest.report.options import ExportOptions

_BY_SYSTEM = ("model", "vpfit", "samples", "latex")


class Item(NamedTuple):
    """Files that are written together, by a function of the folder."""

    names: Collection[str]
    write: Callable[[Path], None]


@dataclass
class Plan:
    """The files to write, by part, and what the user should know of those that are not."""

    result: Any
    options: ExportOptions
    cube: Any
    """The input of a cube's result, if the user named it."""
    notes: list[str] = field(default_factory=list)
    whole_parts: list[str] = field(default_factory=list)
    """Those of which `items` gives all that the result has, which may be nothing."""

    def items(self) -> dict[str, list[Item]]:
        result, options = self.result, self.options
        for flag, exporter, needed in (
            ("pixel", "pixel_samples", "the result of a cube"),
            ("system", "system_samples", "a result with absorbers"),
        ):
            if getattr(options, flag) and exporter not in result.exports:
                raise InputError(f"--{flag} needs {needed}, not one of kind '{result.kind}'.")
        # The last word of an exporter's name is the part that it writes.
        exporters = {name.split("_")[-1]: getattr(self, f"_{name}") for name in result.exports}
        wanted = options.only or (
            ("vpfit", "samples") if options.pixel or options.system else exporters
        )
        found = {part: list(exporters.get(part, list)()) for part in wanted}
        is_partial = options.pixel or options.system or self._awaits_choice
        self.whole_parts = [p for p in wanted if not (is_partial and p in _BY_SYSTEM)]
        if options.system and not any(found.values()):
            raise InputError(f"{result.title}: {' '.join(self.notes)} Choose a detection.")
        if lacking := [part for part in options.only if not found[part]]:
            raise InputError(
                f"{result.title}: this result has no {lacking[0]} to export. "
                + (" ".join(self.notes) or "Leave out --only to get all that it has.")
            )
        return {part: items for part, items in found.items() if items}

    @property
    def _awaits_choice(self) -> bool:
        """Whether this is a catalogue, of whose systems none was asked for."""
        is_chosen = self.options.system or self.options.only
        is_catalogue = "vpfit" in self.result.exports and self.result.is_catalogue
        return is_catalogue and len(self.result) > 1 and not is_chosen

    def _maps(self) -> Iterator[Item]:
        header = provenance_cards(self.result.stored.attributes)
        if sky := self.result.sky():
            header = sky_cards(sky) + header

        def write(path: str, name: str, folder: Path) -> None:
            with self.result.stored.open() as file:
                write_dataset(file[path], folder / name, header)

        for name, path in self.result.map_paths().items():
            yield Item([f"{name}.fits"], partial(write, path, f"{name}.fits"))
        if "cubes" in self.result.exports:
            for name, path in column_density_paths(self.result).items():
                yield Item([name], partial(write_column_density, self.result, path, name, header))

    def _cubes(self) -> Iterator[Item]:
        try:
            cube = self.result.input_cube(self.cube)
        except InputError as error:
            if self.cube is not None or self.options.classes:
                raise
            self.notes.append(f"The model and residual cubes are left out. {error}")
            return
        parts = [WHOLE] if self.result.disc is None else [WHOLE, DISC]
        if self.options.classes:
            rows = self.result.totals["name"]
            parts += [name for name in rows if name.upper() in ComponentClass.__members__]
        names = [name for part in parts for name in cube_names(part)]
        yield Item(names, partial(write_cubes, self.result, cube, parts))

    def _tables(self) -> Iterator[Item]:
        for name, path in self.result.table_paths().items():
            yield self._table(name, partial(self.result.read_table, path))
        for name, make in self.result.derived_tables().items():
            yield self._table(name, make)

    def _table(self, name: str, read: Callable[[], Table]) -> Item:
        name, root = f"{name}.{self.options.format}", self.result.stored.attributes
        return Item([name], lambda at: write_table_file(read(), at / name, provenance_cards(root)))

    def _barolo(self) -> Iterator[Item]:
        result, rings = self.result, self.result.rings
        if not rings.trustworthy:
            self.notes.append(f"There are no rings for 3D-Barolo. {rings.reason}")
            return
        path, cube, distance_mpc = "CUBE.fits", None, None
        if "cubes" in result.exports:
            path, distance_mpc = result.title, result.options.distance
            try:
                cube = result.input_cube(self.cube)
            except InputError as error:
                self.notes.append(f"Velocities for 3D-Barolo are left as in the result. {error}")
            if place := file_of(cube and cube.name):
                path = str(place.absolute())
        convention = result.sky().convention
        write = partial(barolo.write_barolo, rings, convention, distance_mpc, path, cube)
        yield Item(barolo.NAMES, write)

    def _model(self) -> Iterator[Item]:
        """It is for editing, so it is text in any case."""
        result, systems = self._modelled
        for system in systems:
            name = f"system_{system}_model.{'csv' if self.options.format == 'csv' else 'ecsv'}"
            yield Item([name], partial(write_model, result, system, name))

    @property
    def _modelled(self) -> tuple[Any, list[int]]:
        """As `_systems`, but a model that the user gave is one, however many systems it has."""
        result, systems = self._systems
        return result, [0] if result is not None and result.was_given else systems

    def _vpfit(self) -> Iterator[Item]:
        result, systems = self._modelled
        for system in systems:
            yield Item(vpfit_names(result, system), partial(write_vpfit, result, system))

    @cached_property
    def _systems(self) -> tuple[Any, list[int]]:
        """The absorbers, and those of their detected systems that get files of their own."""
        asked = list(dict.fromkeys(self.options.system))
        if self._awaits_choice:
            self.notes.append(
                "Add --system N for a system's VPFIT files and samples, or --only vpfit or "
                "--only samples for those of every detection."
            )
            return None, []
        result = self.result.for_visiting(len(asked or self.result))
        systems = [
            system
            for system in asked or range(len(result))
            if result.part("absorbers", system)["n_components"].max() > 0
        ]
        for system in sorted({*asked} - {*systems}):
            self.notes.append(f"System {system} is not a detection, so it has no components.")
        return result, systems

    def _latex(self) -> Iterator[Item]:
        if self._awaits_choice:
            self.notes.append("Add --only latex for a paper's tables.")
            return
        for name, text in latex_files(self.result, self.options.system).items():
            yield Item([name], partial(_write_text, name, text))

    def _profile_samples(self) -> Iterator[Item]:
        if self.result.n_gauss > 0:
            yield self._chain("samples", self.result)

    def _pixel_samples(self) -> Iterator[Item]:
        if not self.options.pixel:
            self.notes += ["Choose a pixel with --pixel X Y."] * bool(self.options.only)
            return
        x, y = self.options.pixel
        fit = self.result.profile(x, y, self.cube)
        yield self._table(f"pixel_{x}_{y}_spectrum", partial(getattr, fit, "spectrum"))
        if fit.n_gauss > 0:
            yield self._chain(f"pixel_{x}_{y}_samples", fit)
        else:
            self.notes.append(f"{fit.name} has no line, so it has no samples.")

    def _system_samples(self) -> Iterator[Item]:
        result, systems = self._systems
        for system in systems:
            root = f"system_{system}_samples"
            names = [*chain_names(root), *chain_names(f"{root}_totals")]
            yield Item(names, partial(write_system_chains, result, system, root))

    def _chain(self, root: str, fit: ProfileResult) -> Item:
        return Item(chain_names(root), lambda at: write_chain(fit.samples().columns, root, at))


def _write_text(name: str, text: str, folder: Path) -> None:
    (folder / name).write_text(text)
