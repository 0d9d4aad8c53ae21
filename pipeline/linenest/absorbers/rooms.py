"""Sharing out the velocities between close rows of a catalogue, so that no gas is counted twice."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from linenest.absorbers.infer.window import DEFAULT_WINDOW_KMS
from linenest.absorbers.model.population import GAP_KMS
from linenest.absorbers.options import Pair
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.catalogue import Catalogue
from linenest.io.tables.text_table import cell_number

_ROWS_AT_ONCE = 2**14


def share_out(catalogue: Catalogue) -> dict[int, Pair]:
    """Return, for the rows that need it, the velocities halfway to the next of their kind.

    Rows of a kind have the same spectrum and ions. Those within two usual gaps are one system.
    """
    rows = np.fromiter(_places(catalogue), [("kind", int), ("kms", float), ("row", int)])
    rows.sort(order=("kind", "kms"))
    gaps_kms = np.where(np.diff(rows["kind"]) == 0, np.diff(rows["kms"]), math.inf)
    gaps_kms[gaps_kms > 3.0 * np.ptp(DEFAULT_WINDOW_KMS)] = math.inf
    starts = [0, *(1 + np.flatnonzero(gaps_kms > 2.0 * GAP_KMS)).tolist(), len(rows)]
    halves_kms, rooms = 0.5 * np.concatenate([[math.inf], gaps_kms, [math.inf]]), {}
    for first, last in itertools.pairwise(starts):
        if min(halves_kms[first], halves_kms[last]) < math.inf:
            low = rows["kms"][first] - halves_kms[first]
            high = rows["kms"][last - 1] + halves_kms[last]
            for _, kms, row in rows[first:last].tolist():
                rooms[row] = float(low - kms), float(high - kms)
    return rooms


def _places(catalogue: Catalogue) -> Iterator[tuple[int, float, int]]:
    for first in range(0, catalogue.n_rows, _ROWS_AT_ONCE):
        for number, row in enumerate(catalogue.rows(first, first + _ROWS_AT_ONCE), first):
            try:
                z = cell_number(row["z"], "z")
            except InputError:  # its own fit will say so
                continue
            if -1.0 < z < math.inf:
                kind = hash((row["spectrum"], row.get("target"), row.get("ion")))
                yield kind, C_KMS * math.log1p(z), number
