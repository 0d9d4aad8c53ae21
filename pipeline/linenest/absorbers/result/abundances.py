"""Each element's abundance in the gas, [X/H], from the total columns of its main ion and of H I."""

import math
from typing import Any

import numpy as np

from linenest.absorbers.records import FITTED, Flag, table
from linenest.arrays import Records
from linenest.atomic.elements import SOLAR_BY_MAIN_ION, SOLAR_SCALE

COLUMNS_READ = [
    *("system", "ion", "status", "z", "saturated", "flags"),
    *("logn_total", "logn_total_lo", "logn_total_hi", "logn_limit", "logn_sys"),
]
_COLUMNS = {
    "system": int,
    "element": str,
    **dict.fromkeys(("value", "value_lo", "value_hi"), float),
    **dict.fromkeys(("limit", "ion", "note"), str),
    **dict.fromkeys(("value_sys", "uncorrected", "solar", "z"), float),
}
# Hydrogen is neutral above the column of a damped system, and mostly ionised below the other.
_NEUTRAL_LOGN, _IONISED_LOGN = 20.3, 19.0
_SAME_GAS = 1000.0 / 3e5  # in ln(1 + z)


def is_saturated(row: Any) -> bool:
    """Say whether a row of `/absorbers` gives only a range, as damping wings do not fix it."""
    return bool(row["saturated"] and not row["flags"] & Flag.DAMPED)


def abundances(absorbers: Records) -> Records:
    """Return a row for each main ion that was measured or limited beside a fit of H I."""
    hydrogen = absorbers[(absorbers["ion"] == b"HI") & np.isin(absorbers["status"], FITTED)]
    is_main = np.isin(absorbers["ion"], np.array(list(SOLAR_BY_MAIN_ION), "S"))
    is_main &= np.isin(absorbers["system"], hydrogen["system"])
    rows = []
    for metal in absorbers[is_main & np.isfinite(absorbers["logn_total"])]:
        beside = hydrogen[
            slice(*np.searchsorted(hydrogen["system"], metal["system"] + np.arange(2)))
        ]
        beside = beside[np.abs(np.log1p(beside["z"]) - math.log1p(metal["z"])) < _SAME_GAS]
        if len(beside):
            rows.append(_abundance(metal, beside[np.argmax(beside["logn_total"])]))
    return table(_COLUMNS, rows)


def _abundance(metal: Any, hydrogen: Any) -> dict[str, Any]:
    ion = metal["ion"].decode()
    solar, logn_h = SOLAR_BY_MAIN_ION[ion], hydrogen["logn_total"]
    offset = 12.0 - solar - logn_h
    value, notes = metal["logn_total"] + offset, []
    h_below, h_above = logn_h - hydrogen["logn_total_lo"], hydrogen["logn_total_hi"] - logn_h
    low = value - math.hypot(metal["logn_total"] - metal["logn_total_lo"], h_above)
    high = value + math.hypot(metal["logn_total_hi"] - metal["logn_total"], h_below)
    limit = ""
    if metal["status"] != b"detected":
        if metal["status"] == b"ambiguous":
            notes.append(f"{ion} is ambiguous; if it is real, {value:+.2f}")
        # An ambiguous row of 0.2.0 holds no limit, and so gives none.
        limit, low = "upper", math.nan
        value = high = metal["logn_limit"] + offset + h_below
    elif is_saturated(metal) and is_saturated(hydrogen):
        limit, value = "range", math.nan
    elif is_saturated(metal):
        limit, value = "lower", low
    elif is_saturated(hydrogen):
        limit, value = "upper", high
    notes += [
        f"{row['ion'].decode()} is saturated" for row in (metal, hydrogen) if is_saturated(row)
    ]
    notes += [f"{ion} lies in the forest or a telluric band"] * bool(
        metal["flags"] & Flag.CONTAMINATED
    )
    notes += ["HI is ambiguous"] * bool(hydrogen["status"] == b"ambiguous")
    row = {"system": metal["system"], "element": ion.rstrip("I"), "ion": ion, "z": metal["z"]}
    row |= {"solar": solar, "limit": limit, "uncorrected": value}
    # Charge exchange ties O I to H I, so their ratio holds in ionised gas too.
    if logn_h < _IONISED_LOGN and ion != "OI":
        notes.append("the gas is ionised, so this ion does not stand for its element")
    else:
        row |= {"value": value, "value_lo": low, "value_hi": high}
        row["value_sys"] = math.hypot(metal["logn_sys"], hydrogen["logn_sys"])
        if logn_h < (_IONISED_LOGN if ion == "OI" else _NEUTRAL_LOGN):
            notes.append("the gas may be partly ionised, which is not corrected for")
    return row | {"note": "; ".join(notes)}


def describe(absorbers: Records) -> list[str]:
    """Return the abundances of a system that are known, in words."""
    found = abundances(absorbers)
    text = list(map(_in_words, found[np.isfinite(found["value_hi"])]))
    return [f"Abundances in the gas, against {SOLAR_SCALE}:", *text] if text else []


def _in_words(row: Any) -> str:
    value, low, high = (row[f"value{end}"] for end in ("", "_lo", "_hi"))
    amount = {
        b"": f"= {value:+.2f} -{value - low:.2f} +{high - value:.2f}",
        b"upper": f"< {value:+.2f}",
        b"lower": f"> {value:+.2f}",
        b"range": f"is from {low:+.2f} to {high:+.2f}",
    }[row["limit"]]
    note = f" ({row['note'].decode()})" * bool(row["note"])
    return f"  [{row['element'].decode()}/H] {amount}{note}"
