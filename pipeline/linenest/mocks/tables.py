"""Cells of a user's table as numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from linenest.errors import InputError
from linenest.io.tables.text_table import to_number


def numbers(columns: Mapping[str, Sequence[str]], name: str, label: str) -> NDArray[np.float64]:
    """Return a column that must have a finite number in every row."""
    values = np.full(len(columns[name]), np.nan)
    for row, text in enumerate(columns[name]):
        try:
            values[row] = to_number(text)
        except ValueError:
            break
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(
            f"{label}, data row {bad[0] + 1}: the {name} '{columns[name][bad[0]][:40]}' is not a "
            "number. Mend the row or remove it."
        )
    return values
