"""Posterior samples in GetDist's format, which anesthetic reads too."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

_SYMBOLS = {"intensity": "I", "peak": "a", "velocity": "v", "dispersion": r"\sigma"} | {
    "baseline": "c",
    "logn": r"\log N",
    "b": "b",
    "z": "z",
}


def chain_names(root: str) -> tuple[str, str]:
    return f"{root}.txt", f"{root}.paramnames"


def write_chain(
    columns: Mapping[str, ArrayLike], root: str, folder: Path, ln_likelihood: ArrayLike = 0.0
) -> None:
    """Write samples of equal weight: a row each of weight, -ln L and the parameters."""
    samples, names = (folder / name for name in chain_names(root))
    rows = np.broadcast_arrays(1.0, 0.0 - np.asarray(ln_likelihood), *columns.values())
    np.savetxt(samples, np.column_stack(rows), "%.10g")
    names.write_text("".join(f"{name} {_label(name)}\n" for name in columns))


def _label(name: str) -> str:
    quantity, *rest = name.split("_")
    if quantity in _SYMBOLS and rest:
        return rf"{_SYMBOLS[quantity]}_{{\mathrm{{{','.join(rest)}}}}}"
    return r"\mathrm{" + name.replace("_", r"\ ") + "}"
