"""Writing a search's result: numbering its rows across tasks, and settling the path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.lib import recfunctions

from linenest.absorbers.records import TABLES as ABSORBER_TABLES
from linenest.absorbers.records import Arrays
from linenest.absorbers.result.store import write_chunks
from linenest.arrays import Bools, Floats, Records
from linenest.finder.detect import spans
from linenest.finder.options import SearchOptions
from linenest.finder.survey import path
from linenest.finder.survey.repeats import Repeat, find_repeats
from linenest.finder.survey.statistics import tabulate_completeness

_WHOLE = ("sightlines", "path")  # written from memory; the other tables go chunk by chunk
_PIECE = [(name, float) for name in ("z_min", "z_max", "dX")]
_UNITS = {
    "sightlines": "ra, dec: deg",
    "false_positives": "spacing_kms: km/s; ew_rest: Angstrom",
    "injections": "logn: log10(cm-2); dv90: km/s; ew_rest, ew_found: Angstrom",
    "completeness": "ew_min, ew_max: Angstrom",
    "completeness_by_snr": "ew_min, ew_max: Angstrom",
}


def write_search(file: h5py.File, tasks: Iterable[Arrays], options: SearchOptions) -> None:
    """Write the tasks' arrays, over which it passes several times."""
    parts: dict[str, list[Records]] = {name: [] for name in _WHOLE}
    for chunk in _renumbered(tasks):
        for name in _WHOLE:
            parts[name].append(chunk[name])
    sightlines, pieces = (np.concatenate(parts[name]) for name in _WHOLE)
    rows, starts = np.unique(pieces["sightline"], return_index=True)
    intervals = np.split(np.column_stack([pieces["z_min"], pieces["z_max"]]), starts)[1:]
    path_z = dict(zip(rows.tolist(), intervals, strict=True))
    repeats = find_repeats(sightlines, path_z)
    path_z |= {row: spans.without(path_z[row], repeat.taken_z) for row, repeat in repeats.items()}

    write_chunks(file, _Counted(tasks, path_z, repeats))
    file["path"] = pieces = _path_table(sightlines, path_z, options.omega_matter)
    counted = file["absorbers"].fields(["sightline", "status"])[()]
    file["sightlines"] = _sightline_table(sightlines, pieces, repeats, counted)
    if options.completeness:
        file.update(tabulate_completeness(file["injections"][()], options.injected_ew))
    else:
        del file["injections"]
    for name in _UNITS.keys() & set(file):
        file[name].attrs["unit"] = _UNITS[name]


def _renumbered(tasks: Iterable[Arrays]) -> Iterator[Arrays]:
    """Yield the tasks with `system`, `sightline` and `group` counted from 0 through them all."""
    n_systems = n_sightlines = n_groups = 0
    for task in tasks:
        chunk, keys = (
            {name: array.copy() for name, array in task.items()},
            task["systems"]["system"],
        )
        for name in ABSORBER_TABLES:
            chunk[name]["system"] = n_systems + np.searchsorted(keys, chunk[name]["system"])
        for name in ("path", "detections", "false_positives", "injections"):
            chunk[name]["sightline"] += n_sightlines
        groups, places = np.unique(chunk["detections"]["group"], return_inverse=True)
        chunk["detections"]["group"] = n_groups + places
        n_systems, n_groups = n_systems + len(keys), n_groups + len(groups)
        n_sightlines += len(chunk["sightlines"])
        yield chunk


@dataclass(frozen=True)
class _Counted:
    """The tasks, with each row marked by whether it lies on the path that counts."""

    tasks: Iterable[Arrays]
    path_z: dict[int, Floats]
    repeats: dict[int, Repeat]

    def __iter__(self) -> Iterator[Arrays]:
        taken_z = {row: repeat.taken_z for row, repeat in self.repeats.items()}
        for chunk in _renumbered(self.tasks):
            tables = chunk["absorbers"], chunk.pop("detections")
            found = chunk["absorbers"] = _side_by_side(*tables)
            found["repeat"] = _lies_in(found, taken_z)
            is_blind = (found["status"] != b"failed") & ~found["guided"]
            found["in_sample"] = is_blind & _lies_in(found, self.path_z)
            chunk["false_positives"]["in_sample"] = _lies_in(chunk["false_positives"], self.path_z)
            chunk["injections"]["dX"] *= _lies_in(chunk["injections"], self.path_z)
            yield {name: array for name, array in chunk.items() if name not in _WHOLE}


def _lies_in(rows: Records, spans_z: dict[int, Floats]) -> Bools:
    rows_z = (spans_z.get(row, spans.NOWHERE) for row in rows["sightline"].tolist())
    return np.array(list(map(spans.inside, rows["z"], rows_z)), bool)


def _side_by_side(left: Records, right: Records) -> Records:
    joined = np.empty(len(left), left.dtype.descr + right.dtype.descr)
    for table in (left, right):
        joined[list(table.dtype.names or ())] = table
    return joined


def _path_table(sightlines: Records, path_z: dict[int, Floats], omega_matter: float) -> Records:
    rows = np.repeat(list(path_z), [len(pieces) for pieces in path_z.values()]).astype(int)
    spans_z = np.concatenate([spans.NOWHERE, *path_z.values()])
    table = np.empty(
        len(rows), [("sightline", int), *_kinds(sightlines[["id", "ion"]]).items(), *_PIECE]
    )
    table["sightline"], table[["id", "ion"]] = rows, sightlines[["id", "ion"]][rows]
    table["z_min"], table["z_max"] = spans_z.T
    table["dX"] = path.lengths(spans_z, omega_matter)
    return table


def _kinds(table: Records) -> dict[str, Any]:
    return {name: table.dtype[name] for name in table.dtype.names or ()}


def _sightline_table(
    sightlines: Records, pieces: Records, repeats: dict[int, Repeat], found: Records
) -> Records:
    kinds = _kinds(sightlines) | {"status": "S8", "repeat_of": sightlines.dtype["id"]}
    del kinds["checksum"]
    table = recfunctions.require_fields(sightlines, list(kinds.items()))
    rows, n_rows = pieces["sightline"], len(table)
    np.fmin.at(table["z_min"], rows, pieces["z_min"])
    np.fmax.at(table["z_max"], rows, pieces["z_max"])
    table["dz"] = np.bincount(rows, pieces["z_max"] - pieces["z_min"], n_rows)
    table["dX"] = np.bincount(rows, pieces["dX"], n_rows)
    table["n_systems"] = np.bincount(found["sightline"][found["status"] != b"failed"], None, n_rows)
    for row, repeat in repeats.items():
        table["repeat_of"][row] = table["id"][repeat.better]
        if not table["dz"][row]:
            table["status"][row] = b"repeat"
    return np.asarray(table)
