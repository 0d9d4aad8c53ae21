"""VPFIT's models: the starting values of fort.13, and the summary of fort.26.

A lower-case label after a value leads a tie, and the same label in capitals follows it. Capitals
with no lead fix the value. A summary may be several fits joined, each under its own regions.
"""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from linenest.absorbers.table.components import (
    B2_PER_KELVIN,
    QUANTITIES,
    TERMS,
    Component,
    Range,
    TableModel,
    require_few,
)
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS, FWHM_PER_SIGMA
from linenest.errors import InputError
from linenest.paths import expanded

REMARK = "! linenest:"
"""After it, a row has the columns that VPFIT's format lacks."""
REMARKED = ("phase", "system", *(f"{name}_{end}" for name in QUANTITIES for end in ("min", "max")))

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
_REGION = re.compile(
    rf"(\S.{{0,4096}}?)\s+(\d{{1,9}})\s+({_NUMBER})\s+({_NUMBER})((?:\s+\S+=\S+)*)"
)
_ROW = re.compile(r"\s*([A-Za-z]{1,2}\s+[IVXivx]+\S*|\S+)(.*)")
_CELL = re.compile(
    rf"\s*(?:({_NUMBER})([A-Za-z%]{{0,2}})(?![A-Za-z])|\*+|(?i:[-+]?(?:nan|inf\w*)))"
)
_AS_FWHM = {"vsig": FWHM_PER_SIGMA, "vfwhm": 1.0, "wsig": FWHM_PER_SIGMA, "wfwhm": 1.0}
_TURBULENT_KELVIN = 1.0  # VPFIT's users fix this temperature to ask for one b in all ions
_ROUNDING = 0.011  # of a printed b
_DRIFT = 0.1  # of b: how far a tie between joined fits may be from holding


@dataclass
class _Row:
    component: Component
    labels: dict[str, str]
    fit: int  # which of those that were joined
    heat: list[float]  # the turbulent b and the temperature, each with its error, if given


def is_vpfit(lines: Sequence[str]) -> bool:
    return any(line.strip() == "*" or line.lstrip().startswith("%%") for line in lines)


def read_range(text: str, folder: Path, place: str) -> Range:
    """Read a region: its file, its order there, two wavelengths and any resolution."""
    if not (found := _REGION.fullmatch(text.strip())):
        raise InputError(
            f"{place}: this is no region. Write its file, 1, its first and last wavelength, and "
            "vsig= or vfwhm= in km/s."
        )
    name, order, *ends, settings = found.groups()
    (low, high), fwhm_kms = map(_number, ends), math.nan
    if int(order) > 1:
        raise InputError(f"{place}: order {order} is not supported. Save it as a file of its own.")
    if not 0.0 < low < high < math.inf:
        raise InputError(f"{place}: give the lower wavelength first, and both above 0.")
    for key, _, value in (setting.partition("=") for setting in settings.split()):
        if (key := key.lower()) not in _AS_FWHM:
            remedy = "Remove it, and give --lsf." if key == "pfin" else "Give vsig= or vfwhm=."
            raise InputError(f"{place}: {key}= is not supported. {remedy}")
        if not (re.fullmatch(_NUMBER, value) and 0.0 < _number(value) < 1e4):
            raise InputError(f"{place}: {key} is '{value}'. Give a width above 0.")
        fwhm_kms = _number(value) * _AS_FWHM[key] * (2.0 * C_KMS / (low + high)) ** (key[0] == "w")
    name = name.strip("'\"")
    return Range(
        "" if name == "-" else str(folder / expanded(name)), low, high, fwhm_kms, place=place
    )


def read_vpfit(lines: Sequence[str], path: Path, line_list: LineList) -> TableModel:
    ranges: list[Range] = []
    rows: list[_Row] = []
    n_stars = fit = 0
    for number, line in enumerate(lines, 1):
        place, text = f"{path}, line {number}", line.partition("!")[0].strip(" \t\x1a")
        if text == "*":
            n_stars += 1
        elif text.startswith("%%") or (n_stars % 2 and text and text[0] != "#"):
            fit += bool(rows) and rows[-1].fit == fit
            each = read_range(text.removeprefix("%%"), path.parent, place)
            ranges.append(replace(each, has_continuum=True))
        elif text and text[0] != "#":
            require_few(len(rows) + 1, place)
            try:
                remarks = _remarks(line.partition(REMARK)[2])
                rows.append(_read_row(text, fit, n_stars > 0, line_list, place=place, **remarks))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
    if not rows:
        raise InputError(f"{path} has no components. Give at least one, under its regions.")
    notes = _tie(rows)
    return TableModel(tuple(row.component for row in rows), tuple(ranges), tuple(notes))


def _number(text: str) -> float:
    return float(text.lower().replace("d", "e"))


def _remarks(text: str) -> dict[str, Any]:
    kinds = dict.fromkeys(REMARKED, float) | {"phase": str, "system": int}
    try:
        pairs = (word.split("=", 1) for word in shlex.split(text))
        return {name: kinds[name](value) for name, value in pairs}
    except (KeyError, ValueError):
        raise InputError(f"after '{REMARK}' give name=value, of {', '.join(REMARKED)}.") from None


def _cells(text: str) -> list[tuple[float, str, bool]]:
    """Return each value, its label, and whether it is written as a whole number."""
    cells, at, text = [], 0, text.rstrip()
    while at < len(text):
        if not (found := _CELL.match(text, at)):
            raise InputError(
                f"'{text[at:].split()[0][:30]}' is no number. Give one, and its label."
            )
        number, at = found[1] or "nan", found.end()
        cells.append((_number(number), found[2] or "", number.isdigit()))
    return cells


def _read_row(text: str, fit: int, is_13: bool, line_list: LineList, **facts: Any) -> _Row:
    ion, rest = _ROW.fullmatch(text).groups()  # type: ignore[union-attr]
    is_term = ion in TERMS
    if not is_term and ion != "??":
        ion = line_list.of_ion(" ".join(ion.split()))[0].ion
    cells, heat = _cells(rest.partition("[")[0]), _cells(rest.partition("[")[2].rstrip("] "))
    # In a summary the second value is the error of z, and the first is never a column.
    is_13 = is_13 or (len(cells) > 2 and not is_term and cells[0][0] > 9.0)
    names = ("logn", "z", "b") if is_13 else ("z", "", "b", "", "logn", "")
    if len(cells) < len(names):
        form = "log N, z and b" if is_13 else "z, b and log N, each with its error"
        raise InputError(f"there are {len(cells)} values. After the ion, give {form}.")
    given, more = dict(zip(names, cells, strict=False)), cells[len(names) :]
    if more and ((more[0][1] or len(more) > 3) if is_13 else not more[0][2]):
        if more[0][0] or not more[0][1].isupper():
            raise InputError("a varying fine-structure constant is not supported. Remove it.")
        more = more[1 if is_13 else 2 :]
    if is_13 and len(more) > 1:
        heat, more = [more[0], (0.0, "", False), more[1], (0.0, "", False)], more[2:]
    if (more and not more[0][2]) or len(heat) not in (0, 4):
        raise InputError("what follows the values is not a region's number, nor a temperature.")
    values: dict[str, Any] = {name: given[name][0] for name in QUANTITIES}
    if values["logn"] > 1e6 and not is_term:  # VPFIT can be set to columns themselves
        values["logn"] = math.log10(values["logn"])
    component = Component(ion, **values, region=int(more[0][0]) if more else 0, **facts)
    labels = {name: given[name][1] for name in QUANTITIES}
    return _Row(component, labels, fit, [value for value, *_ in heat])


def _tie(rows: list[_Row]) -> list[str]:
    """Turn labels into ties and fixed values, and return what the user should know."""
    loosened = []
    for name in QUANTITIES:
        leads: dict[tuple[str, str], list[_Row]] = {}
        ties: dict[int, tuple[_Row, list[_Row]]] = {}
        labelled = [row for row in rows if row.labels[name]]
        for row in labelled:
            if row.labels[name][0].islower():
                leads.setdefault(_key(row, name), []).append(row)
        for row in labelled:
            if name == "logn" and row.component.ion not in TERMS:
                _refuse_sums(row, leads.get(_key(row, name), []))
            # A label means the lead in its own fit, if there is one.
            if found := leads.get(_key(row, name)):
                lead = min(found, key=lambda lead: lead.fit != row.fit)
                ties.setdefault(id(lead), (lead, []))[1].append(row)
            else:
                _hold(row, name)
        for lead, tied in ties.values():
            if name == "b" and lead.component.ion not in TERMS:
                loosened += _tie_widths(lead, tied)
            label = lead.labels[name].lower()
            label += f"{lead.fit + 1}" * (leads[_key(lead, name)][0] is not lead)
            label += lead.component.ion * (lead.component.ion in TERMS)
            for row in tied if len(tied) > 1 else ():
                row.component = row.component.having(f"{name}_tie", label)
                if name == "z" and row.component.ion not in TERMS:
                    row.component = replace(row.component, z=lead.component.z)
    if not loosened:
        return []
    numbers = ", ".join(row.component.place.rpartition(" ")[2] for row in loosened)
    return [f"b is fixed in lines {numbers}: it is far from its tie, whose lead is in another fit."]


def _key(row: _Row, name: str) -> tuple[str, str]:
    return row.labels[name].lower(), row.component.ion * (row.component.ion in TERMS)


def _hold(row: _Row, name: str) -> None:
    row.component = replace(row.component, fixed=(*row.component.fixed, name))


def _refuse_sums(row: _Row, leads: list[_Row]) -> None:
    label = row.labels["logn"]
    if "%" in label or (label[0].lower() in "wxyz" and leads and row is not leads[0]):
        raise row.component.refusal(
            f"summed column densities (the label '{label}') are not supported. Give each "
            "component its own log N: the result has their total, with its error."
        )


def _tie_widths(lead: _Row, tied: list[_Row]) -> list[_Row]:
    """Give each row of a tie the b that it asks. Take out, fix and return those that defy it.

    VPFIT prints ties as it held them, so such a row was fixed in the fit that it came from.
    """
    b_kms, heat = lead.component.b, _heat(lead, [row for row in tied if row.fit == lead.fit], tied)
    widths_kms = [b_kms] * len(tied)
    if heat:
        per_mass = B2_PER_KELVIN * heat["temperature"]
        widths_kms = [
            math.sqrt(heat["b_turb"] ** 2 + per_mass / row.component.mass_amu) for row in tied
        ]
    loose = []
    for row, width_kms in zip(list(tied), widths_kms, strict=True):
        if row.fit != lead.fit and abs(row.component.b - width_kms) > _DRIFT * width_kms:
            loose.append(row)
            tied.remove(row)
            _hold(row, "b")
        else:
            row.component = replace(row.component, b=width_kms)
    first = tied[0].component
    tied[0].component = replace(first, **heat | {"fixed": first.fixed + heat.get("fixed", ())})
    return loose


def _heat(lead: _Row, own: list[_Row], tied: list[_Row]) -> dict[str, Any]:
    """Return the columns that make a tie thermal, if it is. What has no error was fixed."""
    first = lead.component
    turbulent, turbulent_err, kelvin, kelvin_err = lead.heat or (0.0,) * 4
    others = [row.component for row in (own if len(own) > 1 else tied)]
    unlike = [other for other in others if abs(other.b - first.b) > _ROUNDING]
    is_held = not kelvin_err > 0.0 and (kelvin > 0.0 or turbulent_err > 0.0)
    if kelvin <= _TURBULENT_KELVIN and is_held:
        return {}
    if not (unlike or kelvin > 0.0 or turbulent > 0.0):
        return {}
    try:
        per_kelvin = B2_PER_KELVIN / first.mass_amu
        unlike = [other for other in unlike if other.mass_amu != first.mass_amu]
    except InputError as error:
        raise first.refusal(error) from None
    fixed: tuple[str, ...] = () if turbulent_err > 0.0 else ("b_turb",)
    thermal2 = first.b**2 - turbulent**2
    if is_held:
        thermal2, fixed = per_kelvin * kelvin, ("temperature",)
    elif not lead.heat:
        if not unlike:
            return {}
        other = max(unlike, key=lambda other: abs(math.log(other.mass_amu / first.mass_amu)))
        thermal2 = (other.b**2 - first.b**2) / (first.mass_amu / other.mass_amu - 1.0)
        is_pure = thermal2 > 0.98 * first.b**2
        thermal2, fixed = (first.b**2, fixed) if is_pure else (thermal2, ())
    thermal2 = max(thermal2, 0.0)
    if not (lead.heat and "b_turb" in fixed):
        turbulent = math.sqrt(max(first.b**2 - thermal2, 0.0))
    return {"temperature": thermal2 / per_kelvin, "b_turb": turbulent, "fixed": fixed}
