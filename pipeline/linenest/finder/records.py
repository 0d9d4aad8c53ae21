"""The tables that a search adds to an absorber result."""

from collections.abc import Mapping, Sequence
from typing import Any

from linenest.absorbers.records import table
from linenest.arrays import Records

Row = dict[str, Any]

_TEXT = dict.fromkeys(
    (
        "id",
        "ion",
        "status",
        "message",
        "spectrum",
        "repeat_of",
        "fate",
        "checksum",
        "target",
        "fwhm_kms",
    ),
    str,
)
_TRUTHS = ("bal", "z_doubtful", "proximate", "guided", "repeat", "in_sample", "recovered")
_KINDS = (
    _TEXT | dict.fromkeys(_TRUTHS, bool) | dict.fromkeys(("sightline", "group", "n_systems"), int)
)

TABLES = {
    name: {column: _KINDS.get(column, float) for column in names.split()}
    for name, names in {
        "sightlines": "id ion status message z_min z_max dz dX snr bal z_qso z_doubtful n_systems "
        "repeat_of spectrum ra dec checksum target fwhm_kms",
        "path": "sightline id ion z_min z_max",
        # These columns are appended to /absorbers.
        "detections": "sightline group z_qso v_qso proximate guided repeat in_sample ln_odds "
        "ln_odds_none snr_strong snr_weak",
        "false_positives": "sightline id ion spacing_kms z ew_rest ln_odds in_sample",
        "injections": "sightline id ion z logn dv90 ew_rest snr snr_weak fate recovered z_found "
        "ew_found dX",
    }.items()
}
"""`sightline` is the number of a row of /sightlines."""


def records(name: str, rows: Sequence[Mapping[str, Any]]) -> Records:
    return table(TABLES[name], rows)
