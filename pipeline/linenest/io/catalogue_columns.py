"""What the columns of a catalogue of absorbers or quasars may be called, and what they mean."""

import math
import re
from collections.abc import Sequence
from statistics import median
from typing import Any

from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.tables.named_columns import Cells, read_named_columns
from linenest.io.tables.text_table import number_or_none, plain_name
from linenest.io.units import mend_unit

_Z_ABSORBER, _Z_BARE = ("z_abs", "zabs", "z_absorber", "abs_z"), ("z", "redshift")
_ALIASES = {
    "spectrum": ("file", "filename", "path"),
    "ion": ("species",),
    "z": _Z_ABSORBER + _Z_BARE,  # beside z_abs, z is the quasar's
    "z_qso": ("zqso", "z_quasar"),
    "target": ("targetid", "target_id", "targid"),
    "vmin_kms": ("v_min_kms", "vmin", "v_min"),
    "vmax_kms": ("v_max_kms", "vmax", "v_max"),
    "fwhm_kms": ("fwhm", "resolving_power", "spec_res"),
}
_POWERS = ("resolving_power", "spec_res")
# Only in a list of quasars: beside an absorber's redshift, z_em may be that of a galaxy near it.
_Z_EMISSION = ("z_em", "zem")
_LEAST_BARE_FWHM_KMS = 3.0  # a smaller number is likelier a width in Angstrom, or the seeing
_MOST_NAMED = 20
# Beside a redshift that is named after one of these, or after an ion, `z` may be the quasar's.
_SYSTEM_WORDS = ("", "abs", "absorber", "absorption", "sys", "system", "dla", "lls", "lya")
_SAME_SYSTEM_KMS = 300.0


def read_columns(
    source: Any, label: str, required: Sequence[str], optional: Sequence[str], has_resolution: bool
) -> tuple[Cells, tuple[str, ...]]:
    """Return a catalogue's columns under their standard names, and notes on how they were read."""
    aliases = dict(_ALIASES)
    if "z" not in required:
        aliases["z_qso"] += _Z_EMISSION + (_Z_BARE if "z_qso" in required else ())
    wanted = [{key: aliases.get(key, ()) for key in keys} for keys in (required, optional)]
    cells = read_named_columns(source, *wanted)
    names = {key: plain_name(title) for key, title in cells.titles.items()}
    doubt = _doubtful_column(cells, names, has_resolution) or _rival_redshift(source, cells, names)
    if doubt:
        key, cause = doubt
        clear_name = "z_abs" if key == "z" else key
        raise InputError(
            f"{label}: its column {cells.titles[key]} {cause}. Name it {clear_name} if that is "
            "what it holds, or else rename or remove it."
        )
    if names.get("fwhm_kms") in _POWERS:
        cells["fwhm_kms"] = [";".join(map(_as_fwhm, cell.split(";"))) for cell in cells["fwhm_kms"]]
    renamed = [f"{cells.titles[key]} gives {key}" for key, name in names.items() if name != key]
    ignored = [name[:40] for name in cells.ignored[:_MOST_NAMED]]
    if n_more := len(cells.ignored) - len(ignored):
        ignored.append(f"and {n_more} more")
    notes = (
        f"In the catalogue, {', '.join(renamed)}." * bool(renamed),
        f"These columns of the catalogue are ignored: {', '.join(ignored)}." * bool(ignored),
    )
    return cells, tuple(filter(None, notes))


def _doubtful_column(
    cells: Cells, names: dict[str, str], has_resolution: bool
) -> tuple[str, str] | None:
    """Return a column whose name alone does not show what it holds, with the reason for doubt."""
    ignored = set(map(plain_name, cells.ignored))
    lists_absorbers = ignored & {"ion", "species"} and not ignored & set(_Z_ABSORBER)
    if names.get("z_qso") in _Z_BARE and lists_absorbers:
        return "z_qso", "stands beside an ion, so it may be an absorber's redshift"
    if names.get("fwhm_kms") == "fwhm" and (has_resolution or ignored & set(_POWERS)):
        return "fwhm_kms", "may be the width of a line, as the resolution is also given otherwise"
    bare = {}
    for key in ("vmin_kms", "vmax_kms", "fwhm_kms"):
        if key not in names or names[key] in _POWERS:
            continue
        if unit := re.search(r"[(\[](.*)[)\]]", cells.titles[key]):
            if mend_unit(unit[1]) != "km/s":
                return key, "is not in km/s"
        elif not names[key].endswith("kms") and (values := _numbers(cells[key])):
            bare[key] = median(values)
    if bare.get("fwhm_kms", math.inf) < _LEAST_BARE_FWHM_KMS:
        return "fwhm_kms", "has no unit, and values too small to be surely in km/s"
    for key in sorted(bare.keys() - {"fwhm_kms"}, reverse=True):
        is_pair = {"vmin_kms", "vmax_kms"} <= names.keys()
        if not (is_pair and bare.get("vmin_kms", 0.0) <= 0.0 <= bare.get("vmax_kms", 0.0)):
            return key, "has no unit, and is not one of two limits on either side of 0 km/s"
    return None


def _rival_redshift(source: Any, cells: Cells, names: dict[str, str]) -> tuple[str, str] | None:
    """Doubt a bare `z` if a column such as `z_dla` or `z_CIV` puts the absorbers elsewhere."""
    if names.get("z") not in _Z_BARE:
        return None
    ions = re.split(r"[;,]", ";".join(set(cells.get("ion", ()))).lower())
    words = {*_SYSTEM_WORDS, *(re.sub(r"[^a-z]", "", ion) for ion in ions)}
    rivals = {form for word in words for z in _Z_BARE for form in (z + word, word + z)}
    for title in cells.ignored:
        if (name := plain_name(title)).replace("_", "") not in rivals:
            continue
        both = read_named_columns(source, {names["z"]: (), name: ()}, {}).values()
        pairs = (_numbers(list(pair)) for pair in zip(*both, strict=True))
        if any(C_KMS * abs(z[0] - z[1]) > _SAME_SYSTEM_KMS * (1 + z[0]) for z in pairs if z[1:]):
            return "z", f"differs from {title}, so it may not be the absorber's redshift"
    return None


def _numbers(cells: list[str]) -> list[float]:
    values = (number_or_none(cell.partition(";")[0]) for cell in cells)
    return [value for value in values if value is not None and math.isfinite(value)]


def _as_fwhm(cell: str) -> str:
    """Convert a resolving power. Any other text stays, for its row to report."""
    power = number_or_none(cell)
    return repr(C_KMS / power) if power and power > 0 else cell
