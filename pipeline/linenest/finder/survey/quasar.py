"""One quasar: reading its rows of the catalogue, and fitting what is found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.infer.solve import Parts, Target, failed, solve
from linenest.absorbers.options import MAX_WINDOW_KMS, NO_RESOLUTION, AbsorberOptions
from linenest.absorbers.prepare.arms import read_with, with_resolutions, within
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.finder.detect.find import System
from linenest.io.catalogue import Catalogue
from linenest.io.spectrum import Spectrum
from linenest.io.tables.text_table import cell_number
from linenest.options.parsing import parse_options
from linenest.runner import RunError

_MAX_Z_QSO = 15.0
_SAME_Z = 0.01
_FEWEST_TRIED = 3
# No such ion reaches the column of a damped line, whose wings would only mend the continuum.
_LOGN_RANGE = (10.5, 17.0)


@dataclass(frozen=True)
class Entry:
    """The rows of a catalogue that have one id."""

    id: str
    spectrum: str
    arms: tuple[Spectrum, ...]
    z_qso: float
    is_z_doubtful: bool
    failure: str = ""  # why some or all of its files could not be used
    target: str = ""
    fwhm_kms: str = ""  # as a catalogue's cell

    @classmethod
    def read(
        cls, rows: list[dict[str, str]], catalogue: Catalogue, options: AbsorberOptions
    ) -> Entry:
        arms: list[Spectrum] = []
        z_qso, is_doubtful, failures = math.nan, False, []
        for row in rows:
            try:
                row_arms = _read_row(row, catalogue, options)
                z_qso, is_doubtful = _redshift(row, row_arms)
                arms += row_arms
            except InputError as error:
                failures.append(str(error))
        names = ";".join(dict.fromkeys(row["spectrum"] for row in rows))
        given = rows[0]["target"], ";".join(filter(None, (row["fwhm_kms"] for row in rows)))
        return cls(
            rows[0]["id"], names, tuple(arms), z_qso, is_doubtful, " ".join(failures), *given
        )


def _read_row(
    row: dict[str, str], catalogue: Catalogue, options: AbsorberOptions
) -> list[Spectrum]:
    if not (files := catalogue.files(row["spectrum"])):
        raise InputError("the row names no spectrum. Give its file.")
    if widths := [
        width
        for cell in row["fwhm_kms"].split(";")
        if not math.isnan(width := cell_number(cell, "fwhm_kms"))
    ]:
        options = parse_options(AbsorberOptions, dict(options) | NO_RESOLUTION | {"fwhm": widths})
    arms = with_resolutions(read_with(options, files, row["target"]), options)
    arms = [
        replace(arm, error=np.where(within(arm.wave_aa, options.exclude), np.nan, arm.error))
        for arm in arms
    ]
    if not any(np.isfinite(arm.error).any() for arm in arms):
        raise InputError(
            f"{arms[0].name} has no pixel with a flux and an error above 0. Check the file."
        )
    return arms


def _redshift(row: dict[str, str], arms: Sequence[Spectrum]) -> tuple[float, bool]:
    """Return the row's redshift, or else the file's, and whether its source doubts it."""
    stated = next((arm for arm in arms if arm.z_qso is not None), arms[0])
    z_qso, in_file = (
        cell_number(row["z_qso"], "z_qso"),
        math.nan if stated.z_qso is None else stated.z_qso,
    )
    z_qso = in_file if math.isnan(z_qso) else z_qso
    if math.isnan(z_qso):
        raise InputError(
            f"{stated.name}: the quasar's redshift is not known. Give it in the catalogue's "
            "z_qso, or in a table of TARGETID and Z with --redshifts."
        )
    if not -0.01 <= z_qso <= _MAX_Z_QSO:
        raise InputError(
            f"{stated.name}: z_qso is {z_qso:g}. Give a redshift from 0 to {_MAX_Z_QSO:g}."
        )
    return z_qso, bool(row["z_doubtful"]) or (
        stated.is_z_doubtful and abs(z_qso - in_file) < _SAME_Z
    )


def fit_system(
    arms: Sequence[Spectrum], system: System, target: Target, z_qso: float, options: AbsorberOptions
) -> Parts | None:
    """Fit a system's two lines. Return None if the fit finds no absorber there after all."""
    line_list = LineList.load()
    window_kms = np.clip(
        np.subtract(system.window_kms, system.centre_kms), -MAX_WINDOW_KMS, MAX_WINDOW_KMS
    )
    # At low resolution more components than this cost seconds, and change no total.
    n_resolved = int(np.ptp(window_kms) / system.fwhm_kms)
    own = {
        **NO_RESOLUTION,
        "window": tuple(window_kms.tolist()),
        "lines": tuple(line.name for line in line_list.of_ion(target.ion)[:2]),
        "z_qso": max(z_qso, 0.0),
        "logn_range": _LOGN_RANGE,
        "max_components": min(max(n_resolved, _FEWEST_TRIED), options.max_components),
    }
    target = replace(target, least_p_kept=0.5)  # the search has spoken for it
    try:
        parts = solve(arms, target, line_list, options.model_copy(update=own), quiet=True)
    except (InputError, RunError) as error:
        return failed(target, str(error), options)
    if parts["absorbers"][0]["status"] == "upper_limit":
        return None
    for name in ("probability", "ln_evidence", "ln_evidence_err"):
        tried, blank = parts[f"models/{name}"], 0.0 if name == "probability" else math.nan
        padding = (0, 0), (0, options.max_components + 1 - tried.shape[1])
        parts[f"models/{name}"] = np.pad(tried, padding, constant_values=blank)
    return parts
