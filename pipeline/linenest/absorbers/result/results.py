"""The result of `absorber` or `survey`: tables, and each system's posterior."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np

from linenest.absorbers.result.abundances import abundances
from linenest.absorbers.result.summary import of_survey, of_system
from linenest.absorbers.result.systems import Systems, as_table
from linenest.io.spectra.fits_images import partner_names
from linenest.paths import PathLike, expanded, file_of
from linenest.plotting.look import Look
from linenest.results.base import Outcome
from linenest.runner.failures import describe_failed_rows

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

    from linenest.absorbers.result.views import Chain, Panel


class AbsorberResult(Systems):
    """One fitted system. `result["models/probability"]` reads any array of the result file."""

    kind, explorer, exports = (
        "absorber",
        "absorbers",
        ("tables", "model", "vpfit", "system_samples", "latex"),
    )
    is_catalogue: ClassVar[bool] = False
    items_table: ClassVar[tuple[str, str]] = "absorbers", "system"
    """The table that has a `status` for each item of the run, and the column that tells which."""
    items_unit: ClassVar[str] = "systems"
    spectra_table: ClassVar[str] = "systems"

    def outcome(self) -> Outcome:
        table, key = self.items_table
        rows = self.columns(table, *{key, "id", "status", "message"})
        return Outcome(len(np.unique(rows[key])), self.items_unit, describe_failed_rows(rows, key))

    @property
    def all_failed(self) -> bool:
        return bool(np.all(self.columns(self.items_table[0], "status")["status"] == b"failed"))

    @property
    def absorbers(self) -> Table:
        """A row for each system and ion: its status, total column density and equivalent width."""
        return self.read_table("absorbers")

    @property
    def components(self) -> Table:
        """A row for each component of the systems that hold a fit, by increasing redshift."""
        return self.read_table("components")

    @property
    def lines(self) -> Table:
        """A row for each transition of each system, with its data and whether it was used."""
        return self.read_table("lines")

    @property
    def neighbours(self) -> Table:
        """A row for each absorption line that was fitted beside a system, and is not in it."""
        return self.read_table("neighbours")

    @property
    def model(self) -> Table:
        """The fit as a table to edit, and give back as `model`. Its `meta` holds its regions."""
        if self.is_catalogue and len(self) > 1:
            raise AttributeError("A catalogue has a model for each system. Call model_of(system).")
        return self.model_of(0)

    def model_of(self, system: int) -> Table:
        """Return one system of a catalogue as `model` would."""
        from linenest.absorbers.result.models import stored_model
        from linenest.absorbers.table.files import as_astropy

        return as_astropy(stored_model(self, system))

    @property
    def abundances(self) -> Table:
        """A row for each element whose main ion was fitted with H I: its [X/H], or a limit."""
        return as_table(abundances(self["absorbers"]))

    def input_files(self) -> Iterator[Path]:
        for file in itertools.chain(super().input_files(), self._listed_spectra()):
            yield file
            yield from map(file.with_name, partner_names(file.name))  # where its errors may be

    def _listed_spectra(self) -> Iterator[Path]:
        """Yield the spectra of a catalogue. If that was in memory, only their names are known."""
        if not self.is_catalogue:
            return
        folder = self._spectra_folder()
        for cell in np.unique(self.columns(self.spectra_table, "spectrum")["spectrum"]):
            whole = cell.decode()
            for name in dict.fromkeys([whole, *map(str.strip, whole.split(";"))]):
                path = folder / expanded(name)
                yield file_of(path) or path

    def _spectra_folder(self) -> Path:
        catalogue = Path(json.loads(self.stored.attributes["arguments"])["catalogue"])
        return catalogue if catalogue.is_dir() else catalogue.parent

    def figures(self) -> dict[str, dict[str, Any]]:
        return {}

    def samples(self, system: int = 0) -> Table:
        """Return a system's posterior samples, of equal weight: a row per component and ion."""
        rows = self.part("absorbers", system)
        ions = np.strings.decode(rows["ion"][rows["status"] != b"failed"], "utf-8")
        numbers = np.maximum(self.part("samples/n_components", system), 0)
        found = as_table(self.part("samples/components", system))
        sample = np.repeat(np.arange(len(numbers)), numbers * len(ions))
        found.add_columns([sample, numbers[sample]], [0, 0], names=["sample", "n_components"])
        found["ion"] = np.tile(ions, numbers.sum())
        return found

    def panels(self, system: int = 0, *, band: bool = False) -> list[Panel]:
        """Return the pixels and the fit of each used line in each arm; none for a failure."""
        from linenest.absorbers.result.views import View

        return View(self, system).panels(band=band)

    def chain(self, system: int = 0) -> Chain:
        """Return a system's samples with their likelihood, continuum, resolution and fillers."""
        from linenest.absorbers.result.views import View

        return View(self, system).chain()

    def plot(
        self,
        path: PathLike | None = None,
        *,
        system: int = 0,
        corner: bool = False,
        lines: str | Sequence[str] = (),
        **look: Unpack[Look],
    ) -> Figure:
        """Draw a system's fit, or its corner plot; save the figure to `path` if any.

        `lines` chooses the panels and their order, as in `["FeII 1608", "2026", "CIV"]`.
        """
        from linenest.absorbers.result.plots import draw
        from linenest.plotting.figures import finish

        return finish(draw(self, system, corner=corner, lines=lines), path, **look)

    def summary(self) -> str:
        return "\n".join(of_survey(self) if self.is_catalogue else of_system(self))


class SurveyResult(AbsorberResult):
    """The fitted systems of a catalogue."""

    kind, is_catalogue = "survey", True
