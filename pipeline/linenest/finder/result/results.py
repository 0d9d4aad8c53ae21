"""The result of `search`: an absorber result that also knows where nothing was found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from linenest.absorbers.result.results import SurveyResult
from linenest.absorbers.result.systems import as_table
from linenest.arrays import Records
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.finder.options import SearchOptions, as_ions
from linenest.finder.result.summary import summarise
from linenest.finder.survey import path as paths
from linenest.finder.survey.statistics import Incidence, counted, incidence
from linenest.options.types import value_in
from linenest.paths import PathLike, expanded
from linenest.plotting.look import Look
from linenest.results.file import ResultFile

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure


class SearchResult(SurveyResult):
    """`options` are those of each system's fit, and `search_options` all that the user set."""

    kind, items_table, items_unit = "search", ("sightlines", "id"), "quasars"
    spectra_table = "sightlines"

    def __init__(self, stored: ResultFile) -> None:
        self.search_options = SearchOptions.model_validate_json(stored.attributes["options"])
        super().__init__(stored, self.search_options.of_fits())

    @property
    def sightlines(self) -> Table:
        """A row for each quasar and ion, with the path that was searched."""
        return as_table(self["sightlines"])

    def catalogue(self, *, by_group: bool = True) -> Table:
        """Return the systems as a catalogue for `survey`: a row for each group, or for each ion."""
        found = self.absorbers
        found = found[found["status"] != "failed"]
        if by_group:
            pairs = np.rec.fromarrays([found["id"], found["group"]])
            found = found[np.sort(np.unique(pairs, return_index=True)[1])]
        table, sightlines = found["id", "ion", "z", "z_qso"], self.sightlines[found["sightline"]]
        folder, options = self._spectra_folder(), self.options
        table["spectrum"] = [
            ";".join(str(folder / expanded(name.strip())) for name in cell.split(";"))
            for cell in sightlines["spectrum"]
        ]
        usual = ";".join(map(str, options.fwhm or [C_KMS / r for r in options.resolving_power]))
        table["target"] = sightlines["target"]
        table["fwhm_kms"] = [cell or usual for cell in sightlines["fwhm_kms"]]
        return table

    @property
    def path(self) -> Table:
        """A row for each unbroken stretch of a sightline's path."""
        return as_table(self["path"])

    @property
    def false_positives(self) -> Table:
        """A row for each system found at either of two wrong spacings."""
        return as_table(self["false_positives"])

    @property
    def injections(self) -> Table:
        """A row for each mock system, with its fate."""
        return as_table(self._of_mocks("injections"))

    @property
    def completeness(self) -> Table:
        """The share of mock systems recovered, by ion, redshift and equivalent width."""
        return as_table(self._of_mocks("completeness"))

    @property
    def completeness_by_snr(self) -> Table:
        """The same by the spectrum's S/N per pixel, in place of redshift."""
        return as_table(self._of_mocks("completeness_by_snr"))

    def figures(self) -> dict[str, dict[str, Any]]:
        return {"The search": {}}

    def _of_mocks(self, name: str) -> Records:
        if not self.search_options.completeness:
            raise InputError(
                "This search injected no mock systems. Repeat it with --completeness N."
            )
        return self[name]

    def dndx(
        self,
        ion: str,
        ew_min: Any,
        ew_max: Any = math.inf,
        *,
        z_min: float = -1.0,
        z_max: float = math.inf,
        where: Any = True,
    ) -> Incidence:
        """Return the intervening systems per unit dX, corrected for false and for missed ones.

        Parameters
        ----------
        ew_min, ew_max
            Limits of the stronger line's rest equivalent width, in Angstrom.
        where
            Which rows of `sightlines` to use, such as `~result.sightlines["bal"]`.
        """
        ion = self._ion_named(ion)
        ew_range_aa = float(value_in(ew_min, "Angstrom")), float(value_in(ew_max, "Angstrom"))
        is_used = (self["sightlines"]["ion"] == ion.encode()) & np.asarray(where, bool)

        def chosen(rows: Records) -> Records:
            is_in_range = (z_min <= rows["z"]) & (rows["z"] < z_max)
            return np.compress(is_used[rows["sightline"]] & is_in_range, rows)

        injections = counted(chosen(self._of_mocks("injections")))
        least_aa = self.search_options.injected_ew[0]
        if not least_aa <= ew_range_aa[0] < ew_range_aa[1]:
            raise InputError(
                f"ew_min is {ew_min}. Give one under ew_max, and no less than the {least_aa:g} A "
                "of the weakest mock systems (--injected-ew)."
            )
        pieces = self["path"][is_used[self["path"]["sightline"]]]
        spans_z = np.clip(np.column_stack([pieces["z_min"], pieces["z_max"]]), z_min, z_max)
        path_dx = float(paths.lengths(spans_z, self.search_options.omega_matter).sum())
        found, wrong = (chosen(self[name]) for name in ("absorbers", "false_positives"))
        widths_aa = (rows["ew_rest"][rows["in_sample"]] for rows in (found, wrong))
        return incidence(next(widths_aa), next(widths_aa), injections, path_dx, ew_range_aa)

    def _ion_named(self, name: str) -> str:
        try:
            (ion,) = set(as_ions((name,))) & set(self.search_options.ion)
        except ValueError:
            ions = ", ".join(self.search_options.ion)
            raise InputError(f"'{name}' was not searched for. Give one of {ions}.") from None
        return ion

    def plot(
        self,
        path: PathLike | None = None,
        *,
        system: int | None = None,
        corner: bool = False,
        lines: str | Sequence[str] = (),
        **look: Unpack[Look],
    ) -> Figure:
        """Draw the systems, the path and the completeness, or else one system's fit."""
        if system is not None or corner or lines:
            return super().plot(path, system=system or 0, corner=corner, lines=lines, **look)
        from linenest.finder.result.plots import plot_search
        from linenest.plotting.figures import finish

        return finish(plot_search(self, self.search_options), path, **look)

    def summary(self) -> str:
        return summarise(self, self.search_options)
