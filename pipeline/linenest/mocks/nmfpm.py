"""NMF-PM's trained dictionary. It is a pickle, and nothing that it names is imported or run."""

import io
import pickle
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.errors import InputError
from linenest.mocks.factors import Factorisation, Part

_MAX_BYTES = 100 * 2**20
_ARRAY_NAMES = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
}


class _Recorded:
    """Records what a pickle would give a NumPy class, which would use it unchecked."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_NAMES:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only arrays are read")
        return type(name, (_Recorded,), {})  # a new class, as a pickle can set attributes on it


def read_dictionary(path: Path) -> list[Part]:
    """Return the decompositions in NMF-PM's `NMF_dictionary.json`."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES // 2**20} MB")
        entries = list(_ArraysOnly(io.BytesIO(path.read_bytes())).load().values())
        edges = [(float(entry["edg"][0]), float(entry["edg"][1])) for entry in entries]
        if not edges or not all(0 <= low < high < np.inf for low, high in edges):
            raise ValueError("it has no valid bins")
        n_in_bin = Counter(edges)
        return [
            Part(*pair, 1.0 / n_in_bin[pair], _factors(entry))
            for pair, entry in zip(edges, entries, strict=True)
        ]
    except Exception as error:  # noqa: BLE001 (unpickling a damaged file can raise anything)
        raise InputError(
            f"{path} is neither a linenest model nor NMF-PM's dictionary ({error}). "
            "Give a file from `linenest mock train`, or NMF-PM's NMF_dictionary.json."
        ) from None


def _factors(entry: dict[str, Any]) -> Factorisation:
    weights, basis = _matrix(entry["X"]), _matrix(entry["C"])
    if len(weights) < 2 or not (weights.max(axis=0) @ basis).any():
        raise ValueError("a bin holds no profiles")
    return Factorisation(weights / weights.max(), basis / basis.max())


def _matrix(array: _Recorded) -> NDArray[np.float64]:
    _, (n_rows, n_columns), dtype, is_fortran, data = array.state
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code not in ("f4", "f8") or byte_order not in ("<", ">"):
        raise ValueError("an array does not hold floats")
    values = np.frombuffer(data, byte_order + code).astype(np.float64)
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError("a value is negative or not finite")
    return values.reshape((n_rows, n_columns), order="F" if is_fortran else "C")
