"""A stored fit as a model that can be edited and fitted again."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from linenest.absorbers.prepare.transitions import LYMAN_ALPHA_AA
from linenest.absorbers.records import Flag
from linenest.absorbers.result.systems import Systems, as_table
from linenest.absorbers.table.components import (
    B2_PER_KELVIN,
    COLUMNS,
    ERRORS,
    QUANTITIES,
    SHIFT,
    UNKNOWN,
    ZERO,
    Component,
    Range,
    TableModel,
    applies,
    systems_of,
)
from linenest.arrays import Records
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest.errors import InputError

_GAP_PIXELS = 3.0  # a longer run of pixels that were left out parts two ranges


def stored_model(result: Systems, system: int, *, for_input: bool = True) -> TableModel:
    """Return the model of the spectra that were fitted, or else of the result's own pixels."""
    is_morton = result.options.f_values == "morton"
    if result.was_given:
        ranges = [Range(**row) for row in _rows(result["model/regions"])]
        rows = [_component(row) for row in _rows(result["model/rows"])]
        return TableModel(tuple(rows), tuple(ranges), is_morton=is_morton)
    found = [row | {"system": -1} for row in _rows(result.part("components", system))]
    if not found:
        raise InputError(f"System {system} is not a detection, so it has no model.")
    rows = _tied(list(map(_component, found)), may_be_thermal=result.options.tie != "z")
    if len(systems_of(rows)) > 1:
        rows = [replace(row, system=0) for row in rows]
    rows += _neighbours(result, system, rows)
    ranges = list(_ranges(result, system, parts_at_gaps=for_input))
    if for_input:
        rows += _terms(result, system, ranges)
    return TableModel(tuple(rows), tuple(ranges), is_morton=is_morton)


def _rows(records: Records) -> list[dict[str, Any]]:
    table = as_table(records)
    return [dict(zip(table.colnames, row, strict=True)) for row in table.as_array().tolist()]


def _component(row: dict[str, Any]) -> Component:
    given = {name: row[name] for name in COLUMNS if name in row}
    errors = {name: row[column] for name, column in ERRORS.items() if column in row}
    given["fixed"] = tuple(row.get("fixed", "").split())
    return Component(**given, errors=errors)


def _tied(rows: list[Component], *, may_be_thermal: bool) -> list[Component]:
    """Label the ties of an ordinary fit, which show in what its ions have in common."""
    for number, z in enumerate(sorted({row.z for row in rows}), 1):
        own = [k for k, row in enumerate(rows) if row.z == z]
        tied = [rows[k] for k in own]
        shared = [name for name in QUANTITIES if len({getattr(row, name) for row in tied}) == 1]
        if "b" not in shared and may_be_thermal and (kelvin := _temperature(tied)):
            rows[own[0]], shared = replace(tied[0], temperature=kelvin), [*shared, "b"]
        ties: dict[str, Any] = {f"{name}_tie": f"c{number}" for name in shared}
        for k in own if len(own) > 1 else ():
            rows[k] = replace(rows[k], **ties)
    return rows


def _temperature(tied: list[Component]) -> float:
    """Return the temperature that gives each ion its b, or 0 if none does."""
    try:
        per_kelvin = np.array([B2_PER_KELVIN / row.mass_amu for row in tied])
    except InputError:
        return 0.0
    squares = np.array([row.b**2 for row in tied])
    terms = np.column_stack([per_kelvin, np.ones(len(tied))])
    kelvin, turbulent2 = best = np.linalg.lstsq(terms, squares)[0]
    is_possible = kelvin > 0.0 and turbulent2 > -0.05 * squares.min()
    return float(kelvin) * (is_possible and np.allclose(terms @ best, squares, rtol=0.05))


def _neighbours(result: Systems, system: int, own: list[Component]) -> Iterator[Component]:
    """Yield the lines that were fitted beside the system. Those of an ion form a system apart."""
    built_in = LineList.load(None, result.options.f_values).by_ion
    strongest = {ion: lines[0] for ion, lines in built_in.items()}
    for row in reversed(_rows(result.part("lines", system))):
        if row["used"]:
            ion = row["line"].split()[0]
            strongest[ion] = Transition(ion, row["wavelength"], row["f"], row["gamma"], "")
    for row in _rows(result.part("neighbours", system)):
        logn, b_kms = row["logn"], row["b"]
        if line := strongest.get(row["ion"]):
            z = row["wave"] / line.wavelength_aa - 1.0
            gaps = [abs(z - other.z) / (1.0 + z) for other in own if other.ion == line.ion]
            if C_KMS * min(gaps, default=math.inf) > b_kms:  # or another phase's fit has it
                yield Component(line.ion, z, logn, b_kms, system=1)
        else:
            logn += math.log10(strongest[own[0].ion].area_kms_cm2 / built_in["HI"][0].area_kms_cm2)
            yield Component(UNKNOWN, row["wave"] / LYMAN_ALPHA_AA - 1.0, logn, b_kms)


def _terms(result: Systems, system: int, ranges: list[Range]) -> Iterator[Component]:
    """Yield a row for each shift and zero level that the fit took out of a range."""
    lines, z = result.part("lines", system), result.part("systems", system)["z"]
    lines = lines[lines["used"]]
    labels: dict[tuple[int, float], str] = {}
    for number, each in enumerate(ranges, 1):
        middle_aa, rows = 0.5 * (each.wave_min + each.wave_max), []
        line = lines[np.argmin(np.abs(lines["wavelength"] * (1.0 + z) - middle_aa))]
        place = middle_aa / LYMAN_ALPHA_AA - 1.0
        if shift_kms := float(np.nan_to_num(line["shift_kms"])):
            label = labels.setdefault((each.arm, shift_kms), f"s{len(labels) + 1}")
            rows.append(Component(SHIFT, place, 0.0, -shift_kms, b_tie=label))
        if level := float(np.nan_to_num(line["zero_level"])):
            label = labels.setdefault((-1, level), f"s{len(labels) + 1}")
            rows.append(Component(ZERO, place, level, 0.0, logn_tie=label))
        for row in rows:
            is_alone = sum(applies(row, 0, other) for other in ranges) == 1
            yield row if is_alone else replace(row, region=number)


def _ranges(result: Systems, system: int, *, parts_at_gaps: bool) -> Iterator[Range]:
    """Yield the fitted ranges. The forest on a damped line is masked anew by each fit."""
    pixels, facts = result.part("pixels", system), result.part("systems", system)
    files = json.loads(result.stored.attributes["arguments"]).get("spectrum")
    files = files if isinstance(files, list) else []
    parts_at_gaps &= not (result.part("absorbers", system)["flags"] & int(Flag.DAMPED)).any()
    for arm in np.unique(pixels["arm"]).tolist():
        own = pixels[pixels["arm"] == arm]
        spans = [own["wave"][own["region"] == k][[0, -1]] for k in np.unique(own["region"])]
        own = own[np.unique(own["wave"], return_index=True)[1]]
        gaps = (own["wave_low"][1:] - own["wave_high"][:-1]) / (own["wave_high"] - own["wave_low"])[
            1:
        ]
        is_bridged = np.any([(a <= own["wave"][:-1]) & (own["wave"][1:] <= b) for a, b in spans], 0)
        is_bridged &= (gaps < _GAP_PIXELS) | (not parts_at_gaps)
        # Which file an arm came from is known only if there is one, or each gave one.
        is_known = len(files) == 1 or len(files) == pixels["arm"].max() + 1
        name = files[min(arm, len(files) - 1)] if is_known else ""
        for part in np.split(own, 1 + np.flatnonzero(~is_bridged)):
            is_given = facts["resolution"] in (b"given", b"fitted")
            fwhm_kms = float(part["fwhm_kms"].mean()) if is_given else math.nan
            yield Range(name, part["wave_low"][0], part["wave_high"][-1], fwhm_kms, arm=arm)
