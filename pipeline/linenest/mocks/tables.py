"""Cells of a user's table as numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from linenest.errors import InputError
from linenest.io.tables.text_table import number_or_none


def numbers(columns: Mapping[str, Sequence[str]], name: str, label: str) -> NDArray[np.float64]:
    """Return a column that must have a finite number in every row."""
    values = np.array([number_or_none(text) for text in columns[name]], np.float64)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(
            f"{label}, data row {bad[0] + 1}: the {name} '{columns[name][bad[0]][:40]}' is not a "
            "number. Mend the row or remove it."
        )
    return values
