"""Fitting one chunk of a catalogue's rows, in a worker."""

import functools
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from linenest.absorbers.infer.solve import (
    DEFAULT_WINDOW_KMS,
    Steps,
    Target,
    failed,
    in_turns,
    load_kernels,
    solve_in_steps,
)
from linenest.absorbers.options import NO_RESOLUTION, AbsorberOptions, Pair
from linenest.absorbers.phases.grouping import requested
from linenest.absorbers.phases.solve import solve_phases
from linenest.absorbers.prepare.arms import read_with
from linenest.absorbers.records import Gathered
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.catalogue import Catalogue
from linenest.io.tables.text_table import cell_number
from linenest.options.parsing import parse_options
from linenest.runner import TaskArrays
from linenest.runner.job import cause_of_failure


@dataclass(frozen=True, eq=False)
class SurveyJob:
    """What a worker needs to fit any chunk of the catalogue."""

    catalogue: Catalogue
    rows_per_task: int
    line_list: LineList
    options: AbsorberOptions
    quiet: bool
    rooms_kms: dict[int, Pair]  # of the rows that have another close by
    ion: str = ""  # for every row, in place of its own

    def warm_up(self) -> None:
        load_kernels(self.options, quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        first, gathered = index * self.rows_per_task, Gathered()
        rows = enumerate(self.catalogue.rows(first, first + self.rows_per_task), first)
        for parts in in_turns(self._fit_row(system, row) for system, row in rows):
            gathered.add(parts)
        return gathered.arrays()

    def _fit_row(self, system: int, row: dict[str, str]) -> Steps:
        ion = self.ion or row.get("ion", "")
        target = Target(system, row.get("id", str(system)), row["spectrum"], ion, math.nan)
        try:
            room_kms = self.rooms_kms.get(system, target.room_kms)
            target = replace(target, z=cell_number(row["z"], "z"), room_kms=room_kms)
            options = self._options_of(row)
            request = requested(target.ion, self.line_list, options)
            if not (files := self.catalogue.files(row["spectrum"])):
                raise InputError("the row names no spectrum. Give its file.")
            arms = read_with(options, files, row.get("target", ""))
            how = arms, target, self.line_list, options
            if len(request.quoted) > 1 or options.phase:
                return solve_phases(*how, quiet=True)
            return (yield from solve_in_steps(*how, quiet=True))
        except Exception as error:  # noqa: BLE001
            return failed(target, cause_of_failure(error), self.options)

    def _options_of(self, row: dict[str, str]) -> AbsorberOptions:
        """Return the options with a row's own values in place."""
        given: dict[str, Any] = {}
        low, high, z_qso = (
            cell_number(row.get(name, ""), name) for name in ("vmin_kms", "vmax_kms", "z_qso")
        )
        if not (math.isnan(low) and math.isnan(high)):
            usual = self.options.window or DEFAULT_WINDOW_KMS
            given["window"] = (
                usual[0] if math.isnan(low) else low,
                usual[1] if math.isnan(high) else high,
            )
        # One width for each of the row's files, or one for all.
        cells = re.split(r"[;\s]+", row.get("fwhm_kms", "").strip())
        widths_kms = [cell_number(cell, "fwhm_kms") for cell in cells]
        if not all(map(math.isnan, widths_kms)):
            given |= NO_RESOLUTION | {"fwhm": tuple(widths_kms)}
        if row.get("lines") and not self.options.lines:
            given["lines"] = row["lines"]
        if not math.isnan(z_qso):
            given["z_qso"] = z_qso
        return _with_values(self.options, tuple(given.items())) if given else self.options


@functools.lru_cache(16)
def _with_values(options: AbsorberOptions, given: tuple[tuple[str, Any], ...]) -> AbsorberOptions:
    return parse_options(AbsorberOptions, dict(options) | dict(given))
