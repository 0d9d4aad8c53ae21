"""What a file holds: one quasar's arms, or many targets that are read when asked for."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from linenest.errors import InputError
from linenest.io.spectra.arm import Spectrum

Columns = tuple[str, str, str]
"""The names of the wavelength, the flux and its 1-sigma error."""


class GivenLayout(NamedTuple):
    """What the user says about a file's layout."""

    columns: Columns | None = None
    error_file: Path | None = None
    as_vpfit: bool = False  # the fourth of some unnamed columns of text is the continuum


@dataclass(frozen=True)
class Target:
    name: str  # for `read_arms`; empty in a file of one
    sky_deg: tuple[float, float] | None = None
    z_qso: float | None = None


class Contents(ABC):
    """Arms come with the file's own wavelengths, in Angstrom but perhaps still in air."""

    n_bytes = 0  # held in memory
    error_file: Path | None = None  # that was read as well

    @abstractmethod
    def targets(self) -> list[Target]: ...

    @abstractmethod
    def arms(self, target: str | None) -> Sequence[Spectrum]: ...


class OneTarget(Contents):
    def __init__(self, arms: Sequence[Spectrum], error_file: Path | None = None) -> None:
        self._arms, self.error_file = arms, error_file
        self.n_bytes = sum(6 * arm.flux.nbytes for arm in arms)

    def targets(self) -> list[Target]:
        return [Target("", self._arms[0].sky_deg, self._arms[0].z_qso)]

    def arms(self, target: str | None) -> Sequence[Spectrum]:
        return self._arms


class ManyTargets(Contents):
    """A target in each row. Rows of one name are exposures, and all of them are returned."""

    def __init__(
        self,
        label: str,
        rows: Sequence[Target | None],  # None for sky and unused fibres
        read_row: Callable[[int], Sequence[Spectrum]],
        n_bytes: int = 0,
    ) -> None:
        self._label, self._rows, self._read_row = label, rows, read_row
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, row in enumerate(rows):
            if row is not None:
                self._places[row.name].append(place)
        self.n_bytes = n_bytes + 500 * len(rows)

    def targets(self) -> list[Target]:
        return [row for places in self._places.values() if (row := self._rows[places[0]])]

    def arms(self, target: str | None) -> Sequence[Spectrum]:
        if target is None and len(self._places) == 1:
            (target,) = self._places
        if target is None or target not in self._places:
            raise no_such_target(self._label, target, list(self._places))
        if arms := [arm for place in self._places[target] for arm in self._read_row(place)]:
            return arms
        raise InputError(f"{self._label} has no wavelengths for {target}. Choose another target.")


def no_such_target(label: str, target: str | None, names: Sequence[Any]) -> InputError:
    some = ", ".join(map(str, names[:5])) + (", ..." if len(names) > 5 else "")
    lack = "" if target is None else f" but none named {target}"
    is_rounded = target is not None and "e+" in target.lower()
    return InputError(
        f"{label} holds {len(names)} targets ({some}){lack}. Choose one with --target or a "
        "catalogue's target column"
        + (", saved as text so that it keeps all its digits." if is_rounded else ".")
    )


def sky_position(ra_deg: Any, dec_deg: Any) -> tuple[float, float] | None:
    """Return a position given in degrees or as hh:mm:ss and dd:mm:ss, if it is one."""
    try:
        ra, dec = _angle(ra_deg, 15.0), _angle(dec_deg, 1.0)
    except (TypeError, ValueError):
        return None
    return (ra, dec) if 0 <= ra <= 360 and abs(dec) <= 90 else None


def _angle(value: Any, deg_per_unit: float) -> float:
    parts = value.replace(":", " ").split() if isinstance(value, str) else []
    if len(parts) < 2:
        return float(value)
    size = sum(abs(float(part)) / 60.0**i for i, part in enumerate(parts))
    return math.copysign(size * deg_per_unit, float(parts[0]))
