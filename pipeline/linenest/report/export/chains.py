"""Posterior samples in GetDist's format, which anesthetic reads too."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from linenest.absorbers.result.results import AbsorberResult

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
    # In a name, an asterisk marks a derived parameter, so C II* is spelt out.
    names.write_text("".join(f"{name.replace('*', 'star')} {_label(name)}\n" for name in columns))


def write_system_chains(result: AbsorberResult, system: int, root: str, folder: Path) -> None:
    """Write the components of the samples with the likeliest number, and the totals of all.

    A chain has a fixed set of parameters, so samples with other numbers cannot join the first.
    """
    chain, rows = result.chain(system), result.samples(system)
    ions = list(dict.fromkeys(rows["ion"]))
    numbers = np.asarray(chain.n_components, int)
    m = 1 + int(np.bincount(numbers)[1:].argmax())
    likeliest = rows[rows["n_components"] == m].as_array().reshape(-1, m, len(ions))
    columns = {}
    for k in range(m):
        # Ions of other phases have a log N of 0, or a redshift of their own.
        held = np.flatnonzero(likeliest["logn"][:, k].any(axis=0))
        columns[f"z_{k + 1}"] = likeliest["z"][:, k, held[0]]
        for index, ion in ((index, ions[index]) for index in held):
            if not np.array_equal(likeliest["z"][:, k, index], columns[f"z_{k + 1}"]):
                columns[f"z_{ion}_{k + 1}"] = likeliest["z"][:, k, index]
            columns |= {f"{n}_{ion}_{k + 1}": likeliest[n][:, k, index] for n in ("logn", "b")}
    write_chain(columns, root, folder, chain.ln_likelihood[numbers == m])

    totals = {"n_components": numbers[numbers > 0]}
    for ion in ions:
        of_ion = rows[rows["ion"] == ion]
        column_cm2 = np.bincount(
            of_ion["sample"], 10.0 ** of_ion["logn"].astype(float), len(numbers)
        )
        totals[f"logn_{ion}_total"] = np.log10(column_cm2[numbers > 0])
    write_chain(totals, f"{root}_totals", folder, chain.ln_likelihood[numbers > 0])


def _label(name: str) -> str:
    quantity, *rest = name.split("_")
    if quantity in _SYMBOLS and rest:
        return rf"{_SYMBOLS[quantity]}_{{\mathrm{{{','.join(rest)}}}}}"
    return r"\mathrm{" + name.replace("_", r"\ ") + "}"
