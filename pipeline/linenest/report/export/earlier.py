"""Telling the files of an earlier export from the user's own, which are never removed."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

from astropy.io import fits

from linenest.cube.result.catalogue import ComponentClass
from linenest.io.hdf5 import short_name
from linenest.report.export import barolo
from linenest.report.export.model_cubes import WHOLE, cube_names
from linenest.report.export.plan import Plan

_CUBES = {
    name for part in (WHOLE, *ComponentClass.__members__) for name in cube_names(part.lower())
}
_PATTERNS = {
    "vpfit": r"system_\d+(\.f26|_data\d+\.txt)",
    "samples": r"(system_\d+_)?samples(_totals)?\.(txt|paramnames)",
}


def is_part_of(part: str, file: Path, plan: Plan) -> bool:
    """Whether an export of this part can have written the file, under its present name."""
    if part == "maps":
        return f"{short_name(str(_our_header(file).get('BTYPE', '')))}.fits" == file.name
    if part == "cubes":
        return file.name in _CUBES and bool(_our_header(file))
    if part == "tables":
        result = plan.result
        names = *result.table_paths(), *result.derived_tables(), *result.optional_tables
        return file.stem in names and (file.suffix in (".csv", ".ecsv") or bool(_our_header(file)))
    if part == "barolo":
        return file.name in barolo.NAMES
    return part in _PATTERNS and re.fullmatch(_PATTERNS[part], file.name) is not None


def _our_header(file: Path) -> fits.Header:
    """Return the header of a FITS file that linenest wrote, or else an empty one."""
    if file.suffix == ".fits":
        with suppress(OSError), warnings.catch_warnings(action="ignore"), fits.open(file) as hdus:
            for hdu in hdus[:2]:
                if str(hdu.header.get("CREATOR")).startswith("linenest "):
                    return hdu.header
    return fits.Header()
