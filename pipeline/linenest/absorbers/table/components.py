"""A model as rows: its components, their ties, and the wavelengths on which it is fitted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from linenest.absorbers.model.population import TYPICAL_AREA_KMS
from linenest.absorbers.model.priors import usual_b_kms
from linenest.absorbers.prepare.transitions import LYMAN_ALPHA_AA
from linenest.atomic.elements import mass_amu
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest.errors import InputError

MAX_COMPONENTS = 1000
UNKNOWN, LEVEL, ZERO, SHIFT = "??", "<>", "__", ">>"
TERMS = (LEVEL, ZERO, SHIFT)
QUANTITIES = ("z", "logn", "b")
THERMAL = ("temperature", "b_turb")
B2_PER_KELVIN = 0.0166289  # 2 k / u, in (km/s)^2: b^2 is this times T over the mass number
_POSSIBLE = {"z": (-0.01, 20.0), "logn": (0.0, 23.5), "b": (0.05, 2000.0)}
_SYSTEM_GAP_KMS = 500.0


@dataclass(frozen=True)
class Component:
    """One row of a model, under the names of its table's columns. NaN stands for a blank.

    Rows with the same label in a `_tie` share that quantity, which the first of them leads. The
    `TERMS` are no ions: as in VPFIT, they keep a level in `logn`, and a slope or a shift in `b`.
    """

    ion: str
    z: float
    logn: float = math.nan
    b: float = math.nan
    phase: str = ""
    fixed: tuple[str, ...] = ()
    z_tie: str = ""
    logn_tie: str = ""
    b_tie: str = ""
    z_min: float = math.nan
    z_max: float = math.nan
    logn_min: float = math.nan
    logn_max: float = math.nan
    b_min: float = math.nan
    b_max: float = math.nan
    temperature: float = math.nan  # this or the next, on its lead, makes a tie of b thermal
    b_turb: float = math.nan
    region: int = 0  # the only one in which it absorbs, counted from 1
    system: int = -1  # by default, rows that lie close together form one
    errors: dict[str, float] = field(default_factory=dict, compare=False)  # of a fit, by column
    place: str = field(default="", compare=False)  # where the user wrote it

    @property
    def is_ion(self) -> bool:
        return self.ion != UNKNOWN and self.ion not in TERMS

    @property
    def is_thermal(self) -> bool:
        return not (math.isnan(self.temperature) and math.isnan(self.b_turb))

    @property
    def wave_aa(self) -> float:
        """Where a row that is no ion lies."""
        return LYMAN_ALPHA_AA * (1.0 + self.z)

    @property
    def mass_amu(self) -> float:
        return mass_amu("HI" if self.ion == UNKNOWN else self.ion)

    def having(self, column: str, value: Any) -> Component:
        return replace(self, **{column: value})

    def heat(self) -> tuple[float, float]:
        """Return the temperature and the turbulent b of a thermal row; b gives a blank one."""
        per_kelvin = B2_PER_KELVIN / self.mass_amu
        kelvin = self.temperature
        if math.isnan(kelvin):
            kelvin = max(self.b**2 - self.b_turb**2, 0.0) / per_kelvin
        rest = math.sqrt(max(self.b**2 - per_kelvin * kelvin, 0.0))
        return kelvin, rest if math.isnan(self.b_turb) else self.b_turb

    def limits(self, name: str) -> tuple[float, float]:
        return getattr(self, f"{name}_min"), getattr(self, f"{name}_max")

    def lines(self, line_list: LineList) -> tuple[Transition, ...]:
        if self.ion == UNKNOWN:
            return line_list.by_ion["HI"][:1]
        return line_list.by_ion[self.ion] if self.is_ion else ()

    def refusal(self, cause: object) -> InputError:
        return InputError(f"{self.place or f'{self.ion} at z = {self.z:g}'}: {cause}")


@dataclass(frozen=True)
class Range:
    """Observed wavelengths of one spectrum that are fitted."""

    spectrum: str  # empty for any that the user gives
    wave_min: float
    wave_max: float
    fwhm: float = math.nan
    has_continuum: bool = False  # the file's own is part of the model, as it is to VPFIT
    arm: int = field(default=0, compare=False)  # of a fit
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class TableModel:
    rows: tuple[Component, ...]
    ranges: tuple[Range, ...] = ()  # if there are none, pixels are cut about each system's lines
    notes: tuple[str, ...] = ()  # what the user should be told about how it was read
    is_morton: bool = False  # it was fitted with Morton's f-values, as a refit should be


COLUMNS = {
    each.name: {"float": float, "int": int}.get(str(each.type), str)
    for each in fields(Component)
    if each.compare
}
"""The columns of a model's table, with their types."""
ERRORS = {name: f"{name}_err" for name in (*QUANTITIES, *THERMAL)}


def applies(term: Component, number: int, each: Range) -> bool:
    """Whether a term acts on a region: that which it names, or else any in which it lies."""
    return term.region == number if term.region else each.wave_min <= term.wave_aa <= each.wave_max


def require_few(n_rows: int, place: str) -> None:
    if n_rows > MAX_COMPONENTS:
        raise InputError(
            f"{place}: the model has over {MAX_COMPONENTS} components, the limit. Fit it in parts."
        )


def leads(rows: Sequence[Component], name: str) -> list[int]:
    """Return the row that each follows in a quantity, which may be itself."""
    first: dict[str, int] = {}
    labels = [getattr(row, f"{name}_tie") for row in rows]
    return [first.setdefault(label, k) if label else k for k, label in enumerate(labels)]


def checked(rows: Sequence[Component], line_list: LineList) -> tuple[Component, ...]:
    """Return the rows with the line list's names and no blank value, or refuse one."""
    require_few(len(rows), rows[-1].place)
    done: list[Component] = []
    followed = {name: leads(rows, name) for name in QUANTITIES}
    rows = list(rows)
    for name in ("z", "b"):  # a tie is held at the value of the first row that fixes it
        for row, k in reversed(list(zip(rows, followed[name], strict=True))):
            is_shared = row.ion not in TERMS and not (name == "b" and rows[k].is_thermal)
            if is_shared and name in row.fixed and not math.isnan(value := getattr(row, name)):
                rows[k] = rows[k].having(name, value)
    for k, row in enumerate(rows):
        try:
            if row.is_ion:
                row = replace(row, ion=line_list.of_ion(row.ion)[0].ion)
            for name in QUANTITIES:
                if followed[name][k] < k:
                    row = _following(row, done[followed[name][k]], name)
            done.append(_completed(row, line_list))
        except InputError as error:
            raise row.refusal(error) from None
    if not any(row.is_ion for row in done):
        raise done[0].refusal("the model names no ion. Give at least one component of one.")
    return tuple(done)


def _following(row: Component, lead: Component, name: str) -> Component:
    label = f"the {name}_tie '{getattr(row, f'{name}_tie')}'"
    if row.ion != lead.ion and (row.ion in TERMS or lead.ion in TERMS):
        raise InputError(f"{label} joins {row.ion} to {lead.ion}. Tie rows of one kind.")
    pairs = zip(row.limits(name), lead.limits(name), strict=True)
    if any(own != other and not math.isnan(own) for own, other in pairs):
        raise InputError(f"it follows {label}. Give the limits in the first row of that tie.")
    if name == "b" and row.is_thermal and not lead.is_thermal:
        raise InputError(f"it follows {label}. Give the temperature in the first row of that tie.")
    if name == "b" and lead.is_thermal:
        _require_mass(row)
    keeps_own = name == "logn" and row.ion not in TERMS and not math.isnan(row.logn)
    if keeps_own or (name == "z" and row.ion in TERMS):
        return row
    return row.having(name, getattr(lead, name))


def _require_mass(row: Component) -> float:
    try:
        return row.mass_amu
    except InputError:
        raise InputError(f"the mass of {row.ion} is not known, so it has no thermal tie.") from None


def _completed(row: Component, line_list: LineList) -> Component:
    for name in row.fixed:
        if name not in (*QUANTITIES, *THERMAL):
            raise InputError(f"fixed is '{name}'. Give any of z, logn, b, temperature and b_turb.")
        if math.isnan(getattr(row, name)):
            raise InputError(f"{name} is fixed, but has no value. Give one.")
    usual = {"logn": float(row.ion == LEVEL), "b": 0.0}
    if lines := row.lines(line_list):
        logn = math.log10(TYPICAL_AREA_KMS / lines[0].area_kms_cm2)
        usual = {"logn": logn, "b": usual_b_kms(lines[0].ion)}
    for name in QUANTITIES:
        value, (low, high) = getattr(row, name), row.limits(name)
        if low >= high:
            raise InputError(f"{name}_min is not under {name}_max. To hold a value, fix it.")
        if math.isnan(value) and name in usual:
            row = row.having(name, value := float(np.fmin(np.fmax(usual[name], low), high)))
        if name in row.fixed and (value < low or value > high):
            raise InputError(f"{name} is fixed at {value:g}, outside its limits.")
        least, most = _POSSIBLE[name] if lines or name == "z" else (-1e4, 1e4)
        least = -0.9 if name == "z" and not row.is_ion else least  # it stands for a wavelength
        if not least <= value <= most or low > most or high < least:
            raise InputError(
                f"{name} is {'blank' if math.isnan(value) else f'{value:g}'}. Give it, and any "
                f"limits, from {least:g} to {most:g}{' km/s' * (name == 'b')}."
            )
    if row.is_thermal:
        _require_mass(row)
    if row.temperature < 0.0 or row.b_turb < 0.0 or math.inf in (row.temperature, row.b_turb):
        raise InputError("temperature and b_turb cannot be negative or infinite.")
    return row


def systems_of(rows: Sequence[Component], z: float = math.nan) -> list[list[int]]:
    """Return the ions' rows by system. The main one is first: that nearest to `z`, or largest."""
    velocity_kms = C_KMS * np.log1p([row.z for row in rows])
    ions = [k for k in np.argsort(velocity_kms).tolist() if rows[k].is_ion]
    named: dict[int, list[int]] = {}
    for k in ions:
        named.setdefault(rows[k].system, []).append(k)
    loose = named.pop(-1, [])
    cuts = 1 + np.flatnonzero(np.diff(velocity_kms[loose]) > _SYSTEM_GAP_KMS)
    clusters = []
    for cluster in np.split(np.array(loose, int), cuts) if loose else ():
        apart_kms = np.abs(velocity_kms[cluster, None] - velocity_kms[named.get(0, [])])
        if (apart_kms < _SYSTEM_GAP_KMS).any():
            named[0] += cluster.tolist()
        else:
            clusters.append(cluster.tolist())
    clusters.sort(key=lambda own: -len(own))
    if not math.isnan(z):
        clusters.sort(key=lambda own: min(abs(rows[k].z - z) for k in own))
    main = [named.pop(0)] if 0 in named else []
    return [sorted(own) for own in (*main, *clusters, *(named[key] for key in sorted(named)))]


def mean_z(rows: Sequence[Component]) -> float:
    return float(np.average([row.z for row in rows], weights=[10.0**row.logn for row in rows]))
