"""Hubble's `x1d` and `x1dsum` files: a row for each segment or stripe of COS, or order of STIS."""

from __future__ import annotations

from typing import Any

import numpy as np

from linenest.io.spectra.arm import Spectrum
from linenest.io.spectra.columns import arms_of, find_columns
from linenest.io.spectra.contents import Columns, Contents, OneTarget, sky_position
from linenest.io.spectra.fits_file import FitsFile, column_names

_STIS_SERIOUS_FLAGS = 31743  # the pipeline's own choice, where SDQFLAGS is missing
_HIGH_DARK_RATE = 16  # harmless in STIS's photon counters, so ULLYSES keeps such pixels too


def read_x1d(file: FitsFile, chosen: Columns | None) -> Contents | None:
    header = file.header
    if header.get("TELESCOP") != "HST" and header.get("INSTRUME") not in ("COS", "STIS"):
        return None
    tables = [hdu for hdu in file.tables() if {"WAVELENGTH", "FLUX"} <= set(column_names(hdu))]
    if not tables or any(file.rows(table)["FLUX"].ndim != 2 for table in tables):
        return None
    arms = [arm for table in tables for arm in _read_table(file, table, chosen)]
    return OneTarget(sorted(arms, key=lambda arm: arm.wave_aa[0])) if arms else None


def _read_table(file: FitsFile, table: Any, chosen: Columns | None) -> list[Spectrum]:
    names, header, arms = column_names(table), file.header, []
    places = find_columns(names, chosen, file.label)
    places.pop("quality", None)  # not every flag in DQ is serious
    serious = int(table.header.get("SDQFLAGS", _STIS_SERIOUS_FLAGS))
    if "MAMA" in str(header.get("DETECTOR")):
        serious &= ~_HIGH_DARK_RATE
    for number, row in enumerate(file.rows(table)):
        cells = dict(zip(names, row, strict=True))
        used = slice(cells.get("NELEM"))
        if np.count_nonzero(cells["WAVELENGTH"][used]) < 2:  # a segment that was switched off
            continue
        arms += arms_of(
            f"{file.label}[{cells.get('SEGMENT', cells.get('SPORDER', number))}]",
            {kind: row[place][used] for kind, place in places.items()},
            is_bad=_is_bad(cells, serious)[used],
            medium="vacuum",
            target=str(header.get("TARGNAME", "")),
            sky_deg=sky_position(header.get("RA_TARG"), header.get("DEC_TARG")),
            aperture=str(header.get("APERTURE", "")),
        )
    return arms


def _is_bad(cells: dict[str, Any], serious: int) -> Any:
    if "DQ_WGT" in cells:
        return cells["DQ_WGT"] <= 0
    flags = np.asarray(cells.get("DQ", np.zeros_like(cells["FLUX"])), np.int64)
    return (flags & serious) != 0
