"""The tables and arrays of an absorber result. Those of many systems are joined end to end."""

import re
from collections.abc import Mapping, Sequence
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Records

Arrays = dict[str, NDArray[Any]]


P_DETECTED = 0.99
"""The `p_detect` above which a system is `detected`."""
FITTED = (b"detected", b"ambiguous")
"""The statuses of the rows that hold a fit."""
HYDROGEN = ("HI", "DI")
_BY_STAGE = {"I": "low", "II": "low", "III": "low", "IV": "high"}  # higher stages are hot


def usual_phase(ion: str) -> str:
    """Name the gas in which an ion mostly lies. Hydrogen lies in all, so is apart."""
    if ion in HYDROGEN:
        return "hydrogen"
    stage = re.fullmatch(r"[A-Z][a-z]?([IVX]+)\**", ion)
    return _BY_STAGE.get(stage[1], "hot") if stage else "low"


class Flag(IntFlag):
    """What a user should know of a fit."""

    LOGN_AT_LIMIT = 1
    B_AT_LIMIT = 2
    AT_WINDOW_EDGE = 4
    AT_MAX_COMPONENTS = 8
    POOR_FIT = 16
    GAP_IN_WINDOW = 32
    FEW_SAMPLES = 64
    REGION_GROWN = 128
    FWHM_AT_LIMIT = 256
    PIXELS_REJECTED = 512
    BLENDED = 1024
    SINGLE_LINE = 2048
    CONTAMINATED = 4096
    DAMPED = 16384
    FOLLOWS = 32768


PIXEL = np.dtype(
    [
        *[(name, np.int16) for name in ("region", "arm", "fit")],
        *[(name, np.float64) for name in ("wave", "wave_low", "wave_high")],
        *[(name, np.float32) for name in ("flux", "error", "continuum", "model", "neighbours")],
        ("fwhm_kms", np.float32),
    ]
)
SAMPLED_COMPONENT = np.dtype(
    [("z", np.float64), ("logn", np.float32), ("b", np.float32), ("ion", np.int8)]
)


def _columns(names: str, **kinds: type) -> dict[str, type]:
    return {name: kinds.get(name, float) for name in names.split()}


TABLES = {
    "absorbers": _columns(
        "system id ion status message p_detect z n_components logn_total logn_total_lo "
        "logn_total_hi saturated ew_line ew_rest ew_rest_err dv90 ln_evidence chi2 n_pixels "
        "error_scale flags logn_limit logn_sys dv90_err fit",
        **dict.fromkeys(("id", "ion", "status", "message", "ew_line"), str),
        **dict.fromkeys(("system", "n_components", "n_pixels", "flags", "fit"), int),
        saturated=bool,
    ),
    "components": _columns(
        "system ion z z_err logn logn_err b b_err velocity phase", system=int, ion=str, phase=str
    ),
    "lines": _columns(
        "system line f used reason chi2 ew_rest ew_rest_err wavelength gamma source ion "
        "error_scale shift_kms logn_aod logn_aod_err ew_direct ew_direct_err aod_is_limit "
        "vmin_kms vmax_kms zero_level",
        **dict.fromkeys(("line", "reason", "source", "ion"), str),
        system=int,
        used=bool,
        aod_is_limit=bool,
    ),
    "neighbours": _columns("system ion wave logn b", system=int, ion=str),
    "systems": _columns(
        "system spectrum z vmin_kms vmax_kms fwhm_min_kms fwhm_max_kms fwhm_kms continuum ess "
        "medium resolution ln_bayes_none ln_bayes_singles",
        **dict.fromkeys(("spectrum", "medium", "resolution"), str),
        system=int,
    ),
}
RAGGED = (
    *("absorbers", "components", "lines", "neighbours", "pixels"),
    *("samples/logn_total", "samples/components", "samples/shared"),
)
"""These have any number of rows for each system; `/starts/NAME` says where each one's begin."""

_BLANKS = {float: np.nan, int: 0, bool: False, str: ""}


def table(kinds: str | Mapping[str, type], rows: Sequence[Mapping[str, Any]]) -> Records:
    """Return rows of one of the `TABLES`, or of these columns, with blanks and text as UTF-8."""
    dtype, columns = [], []
    for column, kind in (TABLES[kinds] if isinstance(kinds, str) else kinds).items():
        values = [row.get(column, _BLANKS[kind]) for row in rows]
        if kind is str:
            values = [value.encode(errors="backslashreplace") for value in values]
        dtype.append((column, f"S{max([1, *map(len, values)])}" if kind is str else kind))
        columns.append(values)
    return np.array(list(zip(*columns, strict=True)), dtype)


def blank_arrays(max_components: int, n_samples: int, n_ions: int = 1) -> Arrays:
    """Return the arrays, other than `TABLES`, of a system that was not fitted."""
    by_number = np.full((1, max_components + 1), np.nan)
    return {
        "pixels": np.empty(0, PIXEL),
        "models/probability": by_number.copy(),
        "models/ln_evidence": by_number.copy(),
        "models/ln_evidence_err": by_number,
        "samples/n_components": np.full((1, n_samples), -1, np.int8),
        "samples/logn_total": np.full((n_ions, n_samples), np.nan, np.float32),
        "samples/components": np.empty(0, SAMPLED_COMPONENT),
        "samples/shared": np.empty(0, np.float32),
    }


class Gathered:
    """The rows and arrays of some systems, in order."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Any]] = {}

    def add(self, parts: Mapping[str, Any]) -> None:
        """Add one system: a list of rows for each of the `TABLES`, and its arrays."""
        for name, part in parts.items():
            self._parts.setdefault(name, []).append(part)

    def arrays(self) -> Arrays:
        """Return all by path, with each system's number of rows as `counts/NAME`."""
        joined = {
            name: table(name, [row for part in parts for row in part])
            if name in TABLES
            else np.concatenate(parts)
            for name, parts in self._parts.items()
        }
        counts = {f"counts/{name}": np.array(list(map(len, self._parts[name]))) for name in RAGGED}
        return joined | counts
