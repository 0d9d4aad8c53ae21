"""Which files an export writes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from astropy.io import fits
from astropy.table import Table

from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.spectrum.profile import ProfileResult
from linenest.errors import InputError
from linenest.io.result_index import dataset_paths, short_name
from linenest.paths import file_of
from linenest.report.export import barolo
from linenest.report.export.chains import chain_names, write_chain, write_system_chains
from linenest.report.export.fits_files import beam_cards, cards, provenance_cards, write_dataset
from linenest.report.export.model_cubes import WHOLE, cube_names, write_cubes
from linenest.report.export.table_files import write_table_file
from linenest.report.export.vpfit import vpfit_names, write_vpfit
from linenest.report.options import ExportOptions
from linenest.report.subject import Subject
from linenest.rings.options import GEOMETRY


class Item(NamedTuple):
    """Files that are written together, by a function of the folder."""

    names: Collection[str]
    write: Callable[[Path], None]


@dataclass
class Plan:
    """The files to write, by part, and what the user should know of those that are not."""

    subject: Subject
    options: ExportOptions
    notes: list[str] = field(default_factory=list)

    def items(self) -> dict[str, list[Item]]:
        kind, options = self.subject.kind, self.options
        if options.pixel and kind != "cube":
            raise InputError(f"--pixel needs the result of a cube, not one of kind '{kind}'.")
        if options.system and not self.subject.has_systems:
            raise InputError(f"--system needs a result with absorbers, not one of kind '{kind}'.")
        parts = {"maps": self._maps, "cubes": self._cubes, "tables": self._tables}
        parts |= {"barolo": self._barolo, "vpfit": self._vpfit, "samples": self._samples}
        wanted = options.only or (
            ("vpfit", "samples") if options.pixel or options.system else parts
        )
        found = {part: list(parts[part]()) for part in wanted}
        if options.system and not any(found.values()):
            raise InputError(f"{self.subject.name}: {' '.join(self.notes)} Choose a detection.")
        if lacking := [part for part in options.only if not found[part]]:
            raise InputError(
                f"{self.subject.name}: this result has no {lacking[0]} to export. "
                + (" ".join(self.notes) or "Leave out --only to get all that it has.")
            )
        return {part: items for part, items in found.items() if items}

    def _maps(self) -> Iterator[Item]:
        """Yield every array on the sky or, for a result with no sky, every array."""
        subject = self.subject
        if subject.kind in ("profile", "calibration") or subject.has_systems:
            return
        on_sky = subject.kind in ("cube", "rings")
        header = provenance_cards(subject.stored.attributes)
        with subject.stored.open() as file:
            paths = [
                path
                for path in dataset_paths(file)
                if file[path].dtype.kind in "iuf" and file[path].size and file[path].ndim > on_sky
                if not path.startswith("rings/model/")
            ]
        if on_sky:
            header = self._sky_cards() + header

        def write(path: str, folder: Path) -> None:
            with subject.stored.open() as file:
                write_dataset(file[path], folder / f"{short_name(path)}.fits", header)

        for path in paths:
            yield Item([f"{short_name(path)}.fits"], partial(write, path))

    def _sky_cards(self) -> fits.Header:
        result = self.subject.result
        facts = result.header if self.subject.kind == "cube" else result
        header = fits.Header.fromstring(facts.sky_cards or "")
        header.remove("WCSAXES", ignore_missing=True)  # a stack of maps has a third axis
        spectral = {
            "RESTFRQ": (getattr(facts, "rest_frequency_hz", None), "[Hz]"),
            "SPECSYS": getattr(facts, "frame", None),
            "VELCONV": (facts.convention, "Convention of the velocities"),
        }
        return header + beam_cards(facts.beam) + cards(spectral)

    def _cubes(self) -> Iterator[Item]:
        subject = self.subject
        if subject.kind != "cube":
            return
        try:
            cube = subject.result.input_cube(subject.cube)
        except InputError as error:
            if subject.cube is not None or self.options.classes:
                raise
            self.notes.append(f"The model and residual cubes are left out. {error}")
            return
        parts = [WHOLE]
        if self.options.classes:
            rows = subject.result.totals["name"]
            parts += [name for name in rows if name.upper() in ComponentClass.__members__]
        names = [name for part in parts for name in cube_names(part)]
        yield Item(names, partial(write_cubes, subject.result, cube, parts))

    def _tables(self) -> Iterator[Item]:
        subject = self.subject
        for name, path in subject.table_names().items():
            yield self._table(name, partial(subject.table, path))
        if subject.kind == "cube":
            yield self._table("components", lambda: subject.result.components)
        if subject.kind in ("cube", "rings"):
            rings = getattr(subject.result, "rings", subject.result)
            units = {name + end: unit for name, unit in GEOMETRY.items() for end in ("", "_err")}
            row = {name: [getattr(rings, name)] for name in (*units, "trustworthy", "reason")}
            yield self._table("geometry", lambda: Table(row, units=units))

    def _table(self, name: str, read: Callable[[], Table]) -> Item:
        name, root = f"{name}.{self.options.format}", self.subject.stored.attributes
        return Item([name], lambda at: write_table_file(read(), at / name, provenance_cards(root)))

    def _barolo(self) -> Iterator[Item]:
        subject = self.subject
        if subject.kind not in ("cube", "rings"):
            return
        rings = getattr(subject.result, "rings", subject.result)
        if not rings.trustworthy:
            self.notes.append(f"There are no rings for 3D-Barolo. {rings.reason}")
            return
        cube, distance_mpc = "CUBE.fits", None
        if subject.kind == "cube":
            recorded = subject.stored.attributes.get("input_path")
            place = file_of(subject.cube) or file_of(recorded)
            cube = str(place.absolute()) if place else subject.name
            distance_mpc = subject.result.options.distance
        yield Item(barolo.NAMES, partial(barolo.write_barolo, rings, distance_mpc, cube))

    def _vpfit(self) -> Iterator[Item]:
        result, systems = self._systems
        for system in systems:
            yield Item(vpfit_names(result, system), partial(write_vpfit, result, system))

    @cached_property
    def _systems(self) -> tuple[Any, list[int]]:
        """The absorbers, and those of their detected systems that get files of their own."""
        subject, asked = self.subject, list(dict.fromkeys(self.options.system))
        if not subject.has_systems:
            return None, []
        if len(subject.result) > 1 and not (asked or self.options.only):
            self.notes.append(
                "Add --system N for a system's VPFIT files and samples, or --only vpfit or "
                "--only samples for those of every detection."
            )
            return None, []
        result = subject.for_visiting(len(asked or subject.result))
        systems = [
            system
            for system in asked or range(len(result))
            if b"detected" in result.part("absorbers", system)["status"]
        ]
        for system in sorted({*asked} - {*systems}):
            self.notes.append(f"System {system} is not a detection, so it has no components.")
        return result, systems

    def _samples(self) -> Iterator[Item]:
        subject = self.subject
        if subject.kind == "profile" and subject.result.n_gauss > 0:
            yield self._chain("samples", subject.result)
        elif subject.kind == "cube" and not self.options.pixel and self.options.only:
            self.notes.append("Choose a pixel with --pixel X Y.")
        if self.options.pixel:
            x, y = self.options.pixel
            fit = subject.result.profile(x, y, subject.cube)
            yield self._table(f"pixel_{x}_{y}_spectrum", partial(getattr, fit, "spectrum"))
            if fit.n_gauss > 0:
                yield self._chain(f"pixel_{x}_{y}_samples", fit)
            else:
                self.notes.append(f"{fit.name} has no line, so it has no samples.")

        result, systems = self._systems
        for system in systems:
            root = f"system_{system}_samples"
            names = [*chain_names(root), *chain_names(f"{root}_totals")]
            yield Item(names, partial(write_system_chains, result, system, root))

    def _chain(self, root: str, fit: ProfileResult) -> Item:
        return Item(chain_names(root), lambda at: write_chain(fit.samples().columns, root, at))
