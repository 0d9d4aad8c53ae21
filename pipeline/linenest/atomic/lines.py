"""Transitions: the built-in list, a user's own, and the ways in which people name them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.tables.named_columns import read_named_columns
from linenest.io.tables.text_table import to_number

FValues = Literal["cashman", "morton"]
_MORTON, _CASHMAN = "Morton 2003", "Cashman et al. 2017 (f) and Morton 2003"
_ELECTRON_RADIUS_CM = 2.8179403205e-13
_COLUMNS = {
    "ion": ("species",),
    "wavelength": ("wrest", "wave", "lambda"),
    "f": ("fosc",),
    "gamma": (),
}
_NAME = re.compile(r"(?P<ion>.*?[a-z*])[\s_λ-]*(?P<wavelength>\d{3,5}(?:\.\d*)?)?", re.IGNORECASE)
_ION = re.compile(r"[A-Za-z][A-Za-z0-9*+]*")
_SILICON_OR_NICKEL = re.compile(r"[SN]i[IVX]+")
# A list's ions are apart by punctuation, or by spaces before anything but a stage or a wavelength.
_BETWEEN_IONS = re.compile(r"[,;|/]|\+\s*(?=[a-z])|\s+(?=[a-z])(?![ivx]+(?![a-z]))", re.IGNORECASE)
_NAME_TOLERANCE_AA = 1.0  # names truncate or round the wavelength
_NEGLIGIBLE = 300.0  # in optical depth
_MAX_DAMPING_KMS = 0.1  # the Voigt function is a series in this over b


@dataclass(frozen=True)
class Transition:
    ion: str
    wavelength_aa: float  # in vacuum, at rest
    f: float
    gamma_per_s: float
    source: str
    is_minor: bool = False  # fitted only if it is named, or if the others are missing or saturated
    spread_kms: float = 0.0  # added in quadrature to b, for a part of a continuum

    @property
    def name(self) -> str:
        return f"{self.ion} {int(self.wavelength_aa)}"

    @property
    def area_kms_cm2(self) -> float:
        """The optical depth, integrated over velocity, of one absorber per cm^2."""
        return math.pi * _ELECTRON_RADIUS_CM * C_KMS * self.f * self.wavelength_aa * 1e-8

    @property
    def damping_kms(self) -> float:
        """The Voigt parameter a, times b."""
        return self.gamma_per_s * self.wavelength_aa * 1e-13 / (4.0 * math.pi)


@dataclass(frozen=True)
class LineList:
    """Transitions by ion, the strongest first and the minor ones last."""

    by_ion: dict[str, tuple[Transition, ...]]

    @functools.cached_property
    def noticeable(self) -> tuple[list[str], NDArray[np.float64]]:
        """The ion and the wavelength of each main line not far weaker than its ion's first."""
        lines = [
            line
            for of_ion in self.by_ion.values()
            for line in of_ion
            if not line.is_minor and line.area_kms_cm2 * _NEGLIGIBLE > of_ion[0].area_kms_cm2
        ]
        return [line.ion for line in lines], np.array([line.wavelength_aa for line in lines])

    @classmethod
    def load(cls, path: str | Path | None = None, f_values: FValues = "cashman") -> LineList:
        """Return the built-in list, with each ion in a user's file replaced or added."""
        if not path:
            return _built_in(f_values)
        built_in = _built_in(f_values).by_ion
        return cls(built_in | _read(Path(path), Path(path).name, built_in))

    def of_ion(self, name: str) -> tuple[Transition, ...]:
        """Return the transitions of `CIV`, `C IV`, `civ` or `CIV 1548`."""
        if name in self.by_ion:
            return self.by_ion[name]
        written, wavelength_aa = _split(name.strip())
        alike = [ion for ion in self.by_ion if ion.lower() == _key(written).lower()]
        # Si II and S III differ only in case or spacing, and so do Si I and S II.
        element, _, stage = written.partition(" ")
        exact = _key(element.capitalize() + stage.upper() if stage else written)
        if exact in alike or _SILICON_OR_NICKEL.fullmatch(exact):
            alike = [exact] if exact in alike else []
        if len(alike) > 1 and wavelength_aa:
            alike = [min(alike, key=lambda ion: _miss_aa(self.by_ion[ion], wavelength_aa))]
        if len(alike) == 1:
            return self.by_ion[alike[0]]
        if alike:
            raise InputError(f"'{name}' could be {' or '.join(alike)}. Write it in that way.")
        near = _closest(_key(written), self.by_ion)
        hint = f"Did you mean {' or '.join(near)}?" if near else ""
        known = f"The ions are {', '.join(self.by_ion)}."
        raise InputError(
            f"'{name}' is not a known ion. {hint or known} Add others with --line-list."
        )

    def named(self, name: str) -> Transition | None:
        """Return the transition that `CIV 1548` names, or None for an ion's name alone."""
        lines, wavelength_aa = self.of_ion(name), _split(name)[1]
        if wavelength_aa is None:
            return None
        truncated = [line for line in lines if int(line.wavelength_aa) == wavelength_aa]
        nearest = min(lines, key=lambda line: abs(line.wavelength_aa - wavelength_aa))
        if not truncated and abs(nearest.wavelength_aa - wavelength_aa) > _NAME_TOLERANCE_AA:
            raise InputError(
                f"'{name}' is not a known line. Choose from "
                f"{', '.join(line.name for line in lines)}, or add it with --line-list."
            )
        return truncated[0] if truncated else nearest


def split_ions(text: str) -> list[str]:
    """Return the names in a list such as `FeII,MgI` or `C IV 1548 Si IV`."""
    return [name.strip() for name in _BETWEEN_IONS.split(text) if name.strip()] or [text]


def _closest(name: str, ions: Collection[str]) -> list[str]:
    """Return up to three ions that are spelt alike. Letter case tells `SiII` from `SIII`."""
    likeness = {
        ion: SequenceMatcher(None, name.lower(), ion.lower()).ratio()
        + 0.5 * SequenceMatcher(None, name, ion).ratio()
        + 0.01 * (name[-1:] == ion[-1])
        for ion in ions
    }
    ranked = sorted(ions, key=likeness.__getitem__, reverse=True)
    return [ion for ion in ranked[:3] if likeness[ion] >= 0.6]


def _miss_aa(lines: tuple[Transition, ...], wavelength_aa: float) -> float:
    return min(abs(line.wavelength_aa - wavelength_aa) for line in lines)


def _split(name: str) -> tuple[str, float | None]:
    parts = _NAME.fullmatch(name.strip())
    if parts is None or parts["wavelength"] is None:
        return name, None
    return parts["ion"], float(parts["wavelength"])


def _key(ion: str) -> str:
    return re.sub(r"[ _\xa0-]", "", ion)


def _spelt(ion: str, known_ions: Collection[str]) -> str:
    """Return `CIV` for `civ`, so that a user's rows replace the built-in ones."""
    alike = [known for known in known_ions if known.lower() == ion.lower()]
    # Mixed case is meant as written: `SiI` is not `SII`.
    return alike[0] if len(alike) == 1 and (ion.islower() or ion.isupper()) else ion


@functools.cache
def _built_in(f_values: FValues) -> LineList:
    by_ion = _read(Path(__file__).with_name("morton2003.csv"), _MORTON)
    if f_values == "cashman":
        for ion, lines in _read(Path(__file__).with_name("cashman2017.csv"), _CASHMAN).items():
            revised = {line.wavelength_aa: line for line in lines}
            by_ion[ion] = _in_order(
                replace(revised.get(old.wavelength_aa, old), is_minor=old.is_minor)
                for old in by_ion[ion]
            )
    return LineList(by_ion)


def _in_order(lines: Iterable[Transition]) -> tuple[Transition, ...]:
    return tuple(sorted(lines, key=lambda line: (line.is_minor, -line.area_kms_cm2)))


def _read(
    path: Path, source: str, known_ions: Collection[str] = ()
) -> dict[str, tuple[Transition, ...]]:
    columns = read_named_columns(path, _COLUMNS, {"source": (), "minor": ()})
    if not columns["ion"]:
        raise InputError(f"{path} has no rows. Give one for each transition.")
    sources, minors = (columns.get(name, [""] * len(columns["f"])) for name in ("source", "minor"))
    by_ion: dict[str, list[Transition]] = {}
    rows = zip(sources, minors, *(columns[name] for name in _COLUMNS), strict=True)
    for own_source, minor, ion, *texts in rows:
        try:
            wavelength_aa, f, gamma = map(to_number, texts)
        except ValueError:
            wavelength_aa = f = gamma = math.nan
        name = _spelt(_key(_split(ion)[0]), known_ions)
        line = Transition(
            name, wavelength_aa, f, gamma, own_source or source, minor.lower() == "yes"
        )
        is_physical = 1 < wavelength_aa < 1e5 and 0 < f < 10 and gamma >= 0
        if not (_ION.fullmatch(name) and is_physical and line.damping_kms <= _MAX_DAMPING_KMS):
            raise InputError(
                f"{path}: the row '{' '.join([ion, *texts])}' is not a transition. Give the ion, "
                "its vacuum wavelength in Angstrom, f (under 10) and gamma in 1/s (under "
                "1.2e13 over the wavelength)."
            )
        known = by_ion.setdefault(name, [])
        if any(other.wavelength_aa == wavelength_aa for other in known):
            raise InputError(f"{path} has {line.name} twice. Keep one of the rows.")
        known.append(line)
    return {ion: _in_order(lines) for ion, lines in by_ion.items()}
