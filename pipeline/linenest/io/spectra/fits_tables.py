"""FITS tables with named columns: ESO phase 3, 4MOST, XQR-30 and users' own."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from linenest.constants import C_KMS
from linenest.io.resolution import Resolution
from linenest.io.spectra.arm import Spectrum, cover_the_same
from linenest.io.spectra.columns import arms_of, describe_axis, find_columns, names_a_spectrum
from linenest.io.spectra.contents import (
    Columns,
    Contents,
    ManyTargets,
    OneTarget,
    Target,
    sky_position,
)
from linenest.io.spectra.fits_file import FitsFile, column_names
from linenest.io.spectra.instruments import fourmost
from linenest.io.spectra.wavelengths import aa_per_unit, header_medium, stated_medium

# ESO marks the main columns with these; further fluxes have the prefix `eso:`.
_MAIN_UTYPES = ("spectralaxis.value", "fluxaxis.value", "fluxaxis.accuracy.staterror")
_TARGET_COLUMNS = ("TARGETID", "TARGET", "TARGID", "ID", "NAME", "OBJECT")
_ARM_COLUMNS = ("ORDER", "SPORDER", "SEGMENT", "ARM")


class _Table:
    """A spectrum with a pixel in each row, or one in each row of array cells."""

    def __init__(self, file: FitsFile, hdu: Any, chosen: Columns | None) -> None:
        self.label, self.name, self.names = file.label, hdu.name, column_names(hdu)
        self.places = find_columns(self.names, chosen, file.label)
        self.rows = file.rows(hdu)
        flux = self.rows.field(self.places["flux"])
        self.has_arrays = flux.ndim > 1 or flux.dtype == object
        axis = next(iter(self.places.values())) + 1
        self.description = describe_axis(self.names, self.places, chosen)
        unit = "" if "loglam" in self.places else str(hdu.header.get(f"TUNIT{axis}", ""))
        self.unit_aa = aa_per_unit(unit.strip(), file.label) * _to_barycentre(file.header)
        self.facts = file.identity(hdu.header) | {
            "medium": _medium(hdu.header, axis) or header_medium(hdu.header, file.header),
            "resolution": _resolution(hdu.header.get("SPEC_RES", file.header.get("SPEC_RES"))),
        }
        cards = file.cards(("INSTRUME", "TRG_NME", "SPEC_RES"), hdu.header)
        self.is_4most = fourmost.is_low_resolution(cards)

    def __len__(self) -> int:
        return len(self.rows) if self.has_arrays else 1

    def cell(self, row: int, names: tuple[str, ...]) -> Any:
        name = next((name for name in names if name in self.names), None)
        return self.rows[name][row] if name and self.has_arrays else None

    def arms(self, row: int, part: str, **facts: Any) -> list[Spectrum]:
        values = {kind: self.rows.field(place) for kind, place in self.places.items()}
        if self.has_arrays:
            values = {kind: np.ravel(column[row]) for kind, column in values.items()}
        label = f"{self.label}[{part}]" if part else self.label
        arms = arms_of(label, values, self.description, unit_aa=self.unit_aa, **self.facts | facts)
        if self.is_4most:
            return [replace(arm, resolution=fourmost.low_resolution(arm.wave_aa)) for arm in arms]
        return arms


def read_tables(file: FitsFile, chosen: Columns | None) -> Contents | None:
    tables = []
    for hdu in file.tables():
        columns = chosen or _main_columns(hdu)
        if names_a_spectrum(column_names(hdu), columns):
            tables.append(_Table(file, hdu, columns))
    parts = [(table, row) for table in tables for row in range(len(table))]
    if len(parts) <= 1:
        return OneTarget(parts[0][0].arms(0, "")) if parts else None
    ids = [table.cell(row, _TARGET_COLUMNS) for table, row in parts]
    labels = [
        table.name if len(table) == 1 and table.name else str(place)
        for place, (table, _) in enumerate(parts)
    ]
    if all(name is None for name in ids) and _are_arms(parts):
        named = zip(parts, labels, strict=True)
        return OneTarget([arm for (table, row), label in named for arm in table.arms(row, label)])
    targets = [
        Target(
            label if name is None else str(name).strip(),
            sky_position(table.cell(row, ("RA",)), table.cell(row, ("DEC",))),
        )
        for (table, row), name, label in zip(parts, ids, labels, strict=True)
    ]

    def read_row(place: int) -> list[Spectrum]:
        (table, row), target = parts[place], targets[place]
        return table.arms(row, labels[place], target=target.name, sky_deg=target.sky_deg)

    return ManyTargets(file.label, targets, read_row, sum(table.rows.nbytes for table in tables))


def _are_arms(parts: list[tuple[_Table, int]]) -> bool:
    """Whether unnamed spectra are parts of one. Those on much the same wavelengths are not."""
    if parts[0][0].cell(0, _ARM_COLUMNS) is not None:
        return True
    one, other = (table.arms(row, "")[0].wave_aa for table, row in parts[:2])
    return not cover_the_same(one, other)


def _main_columns(table: Any) -> Columns | None:
    names: dict[str, str] = {}
    for number, name in enumerate(column_names(table), start=1):
        utype = str(table.header.get(f"TUTYP{number}", "")).lower()
        if main := re.fullmatch(r"(?:spec:|spectrum\.)+data\.(.*)", utype):
            names.setdefault(main[1], name)
    if not all(utype in names for utype in _MAIN_UTYPES):
        return None
    wave, flux, error = (names[utype] for utype in _MAIN_UTYPES)
    return wave, flux, error


def _medium(header: Any, axis: int) -> str | None:
    ucd = str(header.get(f"TUCD{axis}", "")).lower()
    if "obs.atmos" in ucd:
        return "air"
    remark = stated_medium(str(header.get(f"TCOMM{axis}", "")))
    return remark or ("vacuum" if ucd.startswith("em.wl") else None)


def _to_barycentre(header: Any) -> float:
    """Return the factor for wavelengths that an ESO pipeline left in the telescope's frame."""
    if header.get("SPECSYS") != "TOPOCENT":
        return 1.0
    return 1.0 + float(header.get("ESO QC VRAD BARYCOR", 0.0)) / C_KMS


def _resolution(power: Any) -> Resolution | None:
    is_power = isinstance(power, int | float) and power > 10  # some files hold a width in nm
    return Resolution.constant(C_KMS / power, "SPEC_RES") if is_power else None
