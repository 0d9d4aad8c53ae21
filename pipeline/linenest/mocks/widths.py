"""Distributions of delta-v90, the velocity range that holds the middle 90% of the optical depth."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.named_columns import read_named_columns
from linenest.io.tables.number_table import NumberTable
from linenest.mocks.options import LIMITS, Family
from linenest.mocks.tables import numbers
from linenest.options.types import value_in

# The inner five are percentiles of NMF-PM's distributions; the outer two close the tails.
PERCENTILES = (0.05, 5, 16, 50, 84, 95, 99.95)
FAMILY_KMS = {"moderate": (5, 18, 35, 74, 183, 278, 550), "low": (4, 11, 22, 59, 161, 314, 470)}
_MAX_SPREAD_KMS = 10.0
_COLUMNS = {
    "dv90": ("dv90_kms", "delta_v90", "deltav90", "dv_90", "v90"),
    "weight": ("weights", "pdf", "probability", "density", "count", "counts"),
}


@dataclass(frozen=True)
class Widths:
    """A distribution, as the widths below which given shares of it lie."""

    shares: Floats
    dv90_kms: Floats

    def at(self, shares: Floats) -> Floats:
        return np.interp(shares, self.shares, self.dv90_kms)

    @classmethod
    def of_family(cls, family: Family) -> Widths:
        """Return a distribution that is log-normal between each two of its percentiles."""
        knots = [NormalDist().inv_cdf(percentile / 100) for percentile in PERCENTILES]
        scores = np.linspace(knots[0], knots[-1], 200)
        shares = np.array([NormalDist().cdf(score) for score in scores])
        widths = np.exp(np.interp(scores, knots, np.log(FAMILY_KMS[family])))
        return cls((shares - shares[0]) / np.ptp(shares), widths)

    @classmethod
    def of_histogram(cls, dv90_kms: Floats, weights: Floats, label: str) -> Widths:
        """Spread each weight about its width, halfway to the nearest other or by 10 km/s."""
        _check(dv90_kms, weights, label)
        centres, which = np.unique(dv90_kms, return_inverse=True)
        weights = np.bincount(which, weights / weights.max()).astype(float)
        gaps = np.diff(centres, prepend=-np.inf, append=np.inf) if centres.size > 1 else np.zeros(2)
        spread = np.minimum(0.5 * np.minimum(gaps[:-1], gaps[1:]), _MAX_SPREAD_KMS)
        edges = np.column_stack([centres - spread, centres + spread])[weights > 0]
        shares = np.cumsum([0.0, *weights[weights > 0]])
        return cls(np.repeat(shares / shares[-1], 2)[1:-1], edges.ravel().clip(*LIMITS["dv90"]))


def family_of(ion: str) -> Family:
    """Return `low` for a neutral or singly ionised species, and else `moderate`."""
    return "low" if re.fullmatch(r"[A-Z][a-z]?II?\**", ion) else "moderate"


def read_widths(source: Any) -> Widths:
    """Read a file, a table, or a pair of arrays of widths and weights."""
    label = "the distribution"
    if isinstance(source, str | os.PathLike):
        source, label = Path(source), str(source)
    elif not hasattr(source, "colnames"):
        try:
            dv90_kms, weights = np.array([value_in(source[0], "km/s"), *source[1:]], float)
        except (TypeError, ValueError, LookupError):
            raise InputError(
                "Give the distribution as a path, a table, or (dv90, weights) of one length."
            ) from None
        return Widths.of_histogram(dv90_kms.ravel(), weights.ravel(), label)
    if isinstance(source, Path) and (unnamed := _unnamed_table(source)):
        dv90_kms, weights = np.array(unnamed.columns([0, 1]))
    else:
        columns = read_named_columns(source, _COLUMNS, {})
        dv90_kms, weights = (numbers(columns, name, label) for name in _COLUMNS)
    return Widths.of_histogram(dv90_kms, weights, label)


def _unnamed_table(path: Path) -> NumberTable | None:
    """Return a text table of just two columns that are not named, as NMF-PM's are."""
    start = text_table.first_bytes(path, 16)
    if b"\0" in start or start.startswith(text_table.FITS_START):
        return None
    table = NumberTable.find(text_table.read_lines(path), str(path))
    if table is None or sum(map(bool, table.first_row)) != 2:
        return None
    for line in table.above:
        words = set(re.findall(r"\w+", line.lower()))
        if all(words & {name, *aliases} for name, aliases in _COLUMNS.items()):
            return None
    return table


def _check(dv90_kms: Floats, weights: Floats, label: str) -> None:
    remedy = "Give rows of dv90 in km/s and a weight, both 0 or more."
    if not dv90_kms.size:
        raise InputError(f"{label} is empty. {remedy}")
    for name, values in (("dv90", dv90_kms), ("weight", weights)):
        if (bad := values[~(np.isfinite(values) & (values >= 0))]).size:
            fault = "negative" if bad[0] < 0 else "not finite"
            raise InputError(f"{label} has a {name} that is {fault} ({bad[0]:g}). {remedy}")
    if not weights.any():
        raise InputError(f"{label} is empty: every weight is 0. Give a positive one to some row.")
    widest, (least, most) = dv90_kms[weights > 0].max(), LIMITS["dv90"]
    if not least <= widest <= most:
        raise InputError(
            f"{label} reaches a dv90 of {widest:g} km/s, and mocks are from {least:g} to {most:g} "
            "km/s wide. Check that the first column is dv90 in km/s."
        )
