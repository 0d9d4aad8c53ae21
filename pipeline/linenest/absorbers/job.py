"""Fitting one chunk of a catalogue's rows, in a worker."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.records import Gathered
from linenest.absorbers.solve import DEFAULT_WINDOW_KMS, Parts, Target, failed, load_kernels, solve
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.catalogue import Catalogue
from linenest.io.spectrum import read_spectrum
from linenest.io.text_table import to_number
from linenest.options.parsing import parse_options
from linenest.runner import RunError, TaskArrays


@dataclass(frozen=True, eq=False)
class SurveyJob:
    """What a worker needs to fit any chunk of the catalogue."""

    catalogue: Catalogue
    rows_per_task: int
    line_list: LineList
    options: AbsorberOptions
    quiet: bool

    def warm_up(self) -> None:
        load_kernels(self.options, quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        first, gathered = index * self.rows_per_task, Gathered()
        read = functools.lru_cache(maxsize=4)(read_spectrum)
        for system, row in enumerate(self.catalogue.rows(first, first + self.rows_per_task), first):
            gathered.add(self._fit_row(system, row, read))
        return gathered.arrays()

    def _fit_row(self, system: int, row: dict[str, str], read: Any) -> Parts:
        target = Target(system, row.get("id", str(system)), row["spectrum"], row["ion"], math.nan)
        try:
            target = replace(target, z=_number(row, "z"))
            options = self._options_of(row)
            self.line_list.of_ion(target.ion)
            if not row["spectrum"]:
                raise InputError("the row names no spectrum. Give its file.")
            spectrum = read(self.catalogue.spectrum_path(row["spectrum"]), options.columns)
            return solve(spectrum, target, self.line_list, options, quiet=True)
        except (InputError, RunError) as error:
            return failed(target, str(error), self.options)

    def _options_of(self, row: dict[str, str]) -> AbsorberOptions:
        """Return the options with a row's own values in place."""
        own: dict[str, Any] = {}
        low, high, fwhm, z_qso = (
            _number(row, name) for name in ("vmin_kms", "vmax_kms", "fwhm_kms", "z_qso")
        )
        if not (math.isnan(low) and math.isnan(high)):
            usual = self.options.window or DEFAULT_WINDOW_KMS
            own["window"] = (
                usual[0] if math.isnan(low) else low,
                usual[1] if math.isnan(high) else high,
            )
        if not math.isnan(fwhm):
            own |= {"fwhm": fwhm, "resolving_power": None, "fwhm_range": None}
        if not math.isnan(z_qso):
            own["z_qso"] = z_qso
        return parse_options(AbsorberOptions, dict(self.options) | own) if own else self.options


def _number(row: dict[str, str], column: str) -> float:
    try:
        return to_number(row.get(column, ""))
    except ValueError:
        raise InputError(f"{column} is '{row[column]}'. Give a number.") from None
