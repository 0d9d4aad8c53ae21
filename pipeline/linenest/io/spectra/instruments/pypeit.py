"""PypeIt's `spec1d` files: a table for each object on a slit, or for each of its echelle orders."""

import re
from typing import Any

from linenest.io.spectra.arm import Spectrum, error_from_ivar
from linenest.io.spectra.contents import Columns, Contents, ManyTargets, Target, sky_position
from linenest.io.spectra.fits_file import FitsFile, column_names

# Optimal extraction comes before the boxcar, and calibrated flux before counts.
_FLUXES = ("OPT_FLAM", "OPT_COUNTS", "BOX_FLAM", "BOX_COUNTS")


def flux_column(table: Any) -> str | None:
    names = set(column_names(table))
    return next((flux for flux in _FLUXES if {f"{flux[:3]}_WAVE", f"{flux}_IVAR"} <= names), None)


def read_spec1d(file: FitsFile, chosen: Columns | None) -> Contents | None:
    if chosen or not (tables := [hdu for hdu in file.tables() if flux_column(hdu)]):
        return None
    file.require_whole()
    targets = [
        Target(
            re.sub(r"-ORDER\d+", "", hdu.name), sky_position(*map(hdu.header.get, ("RA", "DEC")))
        )
        for hdu in tables
    ]

    def read_table(place: int) -> list[Spectrum]:
        table, target = tables[place], targets[place]
        rows, flux = file.rows(table), str(flux_column(table))
        wave_aa, mask = rows[f"{flux[:3]}_WAVE"], f"{flux[:3]}_MASK"
        if (wave_aa > 0).sum() < 2:  # an order that was not extracted
            return []
        arm = Spectrum.of(
            f"{file.label}[{table.name}]",
            wave_aa,
            rows[flux],
            error_from_ivar(rows[f"{flux}_IVAR"]),
            is_bad=mask in column_names(table) and rows[mask] == 0,
            medium="vacuum",
            target=target.name,
            sky_deg=target.sky_deg,
        )
        return [arm]

    return ManyTargets(file.label, targets, read_table, sum(hdu.size for hdu in tables))
