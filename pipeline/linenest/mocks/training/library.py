"""A library of fitted systems, standardised for NMF (Longobardi et al. 2023, section 4.1)."""

import hashlib
import math
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from linenest.arrays import Floats
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.tables.named_columns import read_named_columns
from linenest.mocks.factors import dv90_of
from linenest.mocks.options import TrainOptions
from linenest.mocks.shapes import REACH_KMS
from linenest.mocks.tables import numbers
from linenest.paths import expanded
from linenest.results.base import Result, load

Columns = dict[str, NDArray[Any]]

MIN_PROFILES = 20
_REQUIRED = {"id": ("system", "system_id"), "logn": ("log_n",), "b": ("b_kms",)}
_OPTIONAL = {"dv_kms": ("dv", "v", "v_kms", "velocity"), "z": (), "ion": (), "saturated": ()}
_RANGES = {"logn": (5.0, 25.0), "b": (0.1, 1000.0), "z": (-0.1, 20.0), "dv_kms": (-C_KMS, C_KMS)}
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "s"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", ""), False
)
_BLACK_DEPTH = 5.0  # under 1% of the flux is transmitted
_LEAST_ON_GRID = 0.99
_LEAST_LISTED = 0.75
_EDGES_KMS = np.arange(-REACH_KMS - 0.5, REACH_KMS + 1.0)


@dataclass(frozen=True)
class Library:
    name: str
    checksum: str
    shapes: Floats  # (profiles, cells): unit area, centred on the median
    profiles: Columns  # id, ion, logn, dv90, n_voigt
    components: Columns  # profile, dv_kms, logn, b
    left_out: dict[str, int]


def read_library(source: Any, options: TrainOptions) -> Library:
    """Read a table of Voigt components or a `survey` result, and keep its usable systems."""
    label, rows = _read_rows(source)
    line_list = LineList.load(options.line_list)
    names, which = np.unique(rows["ion"], return_inverse=True)
    if any(names):
        usual = [_usual_name(name, line_list, label) for name in names.tolist()]
        rows["ion"] = np.array(usual)[which]
    if options.ion:
        rows = _of_ions(rows, options.ion, line_list, label)
    systems: dict[tuple[str, str], list[int]] = {}
    for index, key in enumerate(zip(rows["id"].tolist(), rows["ion"].tolist(), strict=True)):
        systems.setdefault(key, []).append(index)
    members, left_out = list(systems.values()), Counter[str]()
    kept: dict[int, tuple[Columns, Floats]] = {}
    for number, index in enumerate(np.random.default_rng(options.seed).permutation(len(members))):
        if len(kept) == options.max_profiles:
            left_out["beyond --max-profiles"] = len(members) - number
            break
        system = {name: values[members[index]] for name, values in rows.items()}
        shape = _centre(system)
        if reason := _why_unusable(system, shape, line_list):
            left_out[reason] += 1
        else:
            kept[index] = system, shape / shape.sum()
    if len(kept) < MIN_PROFILES:
        reasons = "".join(f", {n} {why}" for why, n in left_out.items())
        raise InputError(
            f"{label} is too small to train on: it has {len(kept)} usable systems{reasons}, and "
            f"training needs {MIN_PROFILES}. Add systems, or use the built-in model."
        )
    return _gather(label, [kept[index] for index in sorted(kept)], left_out)


def _gather(label: str, kept: list[tuple[Columns, Floats]], left_out: dict[str, int]) -> Library:
    systems, shapes = [system for system, _ in kept], np.array([shape for _, shape in kept])
    n_voigt = np.array([system["b"].size for system in systems])
    profiles = {name: np.array([system[name][0] for system in systems]) for name in ("id", "ion")}
    profiles["logn"] = np.log10([np.sum(10.0 ** system["logn"]) for system in systems])
    profiles |= {"dv90": dv90_of(shapes), "n_voigt": n_voigt}
    components = {"profile": np.repeat(np.arange(len(kept)), n_voigt)}
    for name in ("dv_kms", "logn", "b"):
        components[name] = np.concatenate([system[name] for system in systems])
    checksum = hashlib.sha256(np.stack(list(components.values())).tobytes()).hexdigest()
    return Library(Path(label).name, checksum, shapes, profiles, components, left_out)


def _centre(system: Columns) -> Floats:
    """Count a system's velocities from its median, and return its share of area in each cell.

    The shape is that of the Doppler cores. Damping wings belong to a line, and are added with it.
    """
    centres = system["dv_kms"] if "dv_kms" in system else C_KMS * np.log1p(system["z"])
    shares = 10.0 ** (system["logn"] - system["logn"].max())

    def below(velocity_kms: Any) -> Any:
        scores = math.sqrt(2.0) * np.subtract.outer(velocity_kms, centres) / system["b"]
        return special.ndtr(scores) @ shares / shares.sum()

    median = optimize.brentq(lambda v: below(v) - 0.5, centres.min() - 1.0, centres.max() + 1.0)
    system["dv_kms"] = centres - median
    return np.asarray(np.diff(below(median + _EDGES_KMS)).clip(min=0.0))


def _why_unusable(system: Columns, shape: Floats, line_list: LineList) -> str:
    """Say why a system cannot be used, if it cannot."""
    if _is_saturated(system, shape, line_list):
        return "saturated"
    if shape.sum() < _LEAST_ON_GRID:
        return f"wider than the grid of {2 * REACH_KMS} km/s"
    # A fit lists only the components that the data place, and the rest would distort the shape.
    total = system.get("logn_total")
    if total is not None and np.sum(10.0 ** (system["logn"] - total)) < _LEAST_LISTED:
        return "whose components hold too little of the total"
    return ""


def _is_saturated(system: Columns, shape: Floats, line_list: LineList) -> bool:
    """Use the library's flags or, without them, test whether even the weakest line is black."""
    if "saturated" in system:
        return bool(system["saturated"].any())
    if not (lines := line_list.by_ion.get(system["ion"][0])):
        return False
    area_kms = np.sum(10.0 ** system["logn"]) * lines[-1].area_kms_cm2
    return bool(area_kms * shape.max() > _BLACK_DEPTH)


def _usual_name(ion: str, line_list: LineList, label: str) -> str:
    """Return the ion's usual name, so that `civ` and `C IV` do not split a system in two."""
    try:
        return line_list.of_ion(ion)[0].ion
    except InputError as error:
        if re.fullmatch(r"[A-Z][a-z]? ?[IVX]+", ion):  # training needs no atomic data
            return ion.replace(" ", "")
        raise InputError(f"{label}: {error}") from None


def _of_ions(rows: Columns, ions: tuple[str, ...], line_list: LineList, label: str) -> Columns:
    wanted = {line_list.of_ion(name)[0].ion for names in ions for name in names.split(",")}
    is_wanted = np.isin(rows["ion"], list(wanted))
    if not is_wanted.any():
        raise InputError(
            f"{label} has no rows of {' or '.join(sorted(wanted))}. Check its column `ion`, or "
            "leave out --ion."
        )
    return {name: values[is_wanted] for name, values in rows.items()}


def _read_rows(source: Any) -> tuple[str, Columns]:
    if isinstance(source, Result):
        return source.name, _from_result(source)
    if isinstance(source, str | os.PathLike):
        path = expanded(source)
        return str(path), _from_result(load(path)) if _is_result(path) else _from_table(
            path, str(path)
        )
    if not hasattr(source, "colnames"):
        raise InputError("Give the library as a path, an astropy Table or a survey's result.")
    label = source.meta.get("name", "the table")
    return label, _from_table(source, label)


def _from_table(source: Any, label: str) -> Columns:
    columns = read_named_columns(source, _REQUIRED, _OPTIONAL)
    if not columns["id"]:
        raise InputError(f"{label} is too small to train on: it has no rows. Add some.")
    if not columns.keys() & {"dv_kms", "z"}:
        raise InputError(f"{label} has no column dv_kms or z. Give each component's centre.")
    if "" in columns["id"]:
        row = columns["id"].index("") + 1
        raise InputError(f"{label}, data row {row}: the id is blank. Give each row its system's.")
    ions = columns.get("ion", [""] * len(columns["id"]))
    rows: Columns = {"id": np.array(columns["id"], str), "ion": np.array(ions, str)}
    for name in ("logn", "b", "dv_kms" if "dv_kms" in columns else "z"):
        rows[name], (least, most) = numbers(columns, name, label), _RANGES[name]
        if (bad := np.flatnonzero((rows[name] < least) | (rows[name] > most))).size:
            raise InputError(
                f"{label}, data row {bad[0] + 1}: {name} is {rows[name][bad[0]]:g}, outside "
                f"{least:g} to {most:g}. Give velocities in km/s and logn as log10(N / cm^-2)."
            )
    if "saturated" in columns:
        flags = [text.lower() for text in columns["saturated"]]
        if odd := next((text for text in flags if text not in _FLAGS), None):
            raise InputError(f"{label}: saturated is '{odd[:40]}' in a row. Give true or false.")
        rows["saturated"] = np.array([_FLAGS[text] for text in flags], bool)
    return rows


def _is_result(path: Path) -> bool:
    """Tell a result from a table, which may be in HDF5 too."""
    with suppress(OSError), path.open("rb") as stream, h5py.File(stream) as file:
        return "kind" in file.attrs
    return bool(h5py.is_hdf5(path))  # it is damaged, as loading it will say


def _from_result(result: Result[Any]) -> Columns:
    if "absorbers" not in result.table_paths():
        raise InputError(
            f"{result.stored.path or result.title} holds a result of kind '{result.kind}', with no "
            "absorbers. Give one from `linenest survey` or `search`, or a table of components."
        )
    absorbers, found = result["absorbers"], result["components"]
    absorbers = absorbers[absorbers["status"] == b"detected"]
    row_of = {key: row for row, key in enumerate(absorbers[["system", "ion"]].tolist())}
    rows = np.array([row_of.get(key, -1) for key in found[["system", "ion"]].tolist()], int)
    found, absorbers = found[rows >= 0], absorbers[rows[rows >= 0]]
    return {
        "id": found["system"].astype(str),
        "ion": np.char.decode(found["ion"]),
        **{name: found[name] for name in ("z", "logn", "b")},
        **{name: absorbers[name] for name in ("saturated", "logn_total")},
    }
