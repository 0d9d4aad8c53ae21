"""Counting each stretch of path once, when a quasar has been observed more than once."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, spatial

from linenest.arrays import Floats, Records
from linenest.finder.detect import spans

_SAME_PLACE_RAD = np.radians(1.0 / 3600.0)
_LEAST_NEW_SHARE = 0.2  # of its path that a repeat must add, or it adds none


@dataclass(frozen=True)
class Repeat:
    """A row of /sightlines of which another has at least a part."""

    better: int  # the row that it yields to
    taken_z: Floats  # the redshifts at which it does not count


def find_repeats(sightlines: Records, path_z: dict[int, Floats]) -> dict[int, Repeat]:
    """Return the rows that repeat one of a higher S/N. `path_z` has each row's intervals."""
    quasars = _label_quasars(sightlines)
    together, n_ions = defaultdict(list), len(np.unique(sightlines["ion"]))
    for row in np.flatnonzero(np.bincount(quasars)[quasars] > n_ions).tolist():
        together[quasars[row], sightlines["ion"][row]].append(row)
    repeats, everywhere = {}, np.array([[-1.0, 100.0]])
    for rows in together.values():
        rows.sort(
            key=lambda row: (sightlines["z_doubtful"][row], -np.nan_to_num(sightlines["snr"][row]))
        )
        rows = [row for row in rows if row in path_z]
        for place, row in enumerate(rows[1:], 1):
            taken_z = np.array([path_z[better][[0, -1], [0, 1]] for better in rows[:place]])
            new_share = (
                np.diff(spans.without(path_z[row], taken_z)).sum() / np.diff(path_z[row]).sum()
            )
            if spans.overlap(path_z[row], taken_z).size:
                repeats[row] = Repeat(
                    rows[0], everywhere if new_share < _LEAST_NEW_SHARE else taken_z
                )
    return repeats


def _label_quasars(sightlines: Records) -> NDArray[np.intp]:
    """Give one number to rows at one place on the sky, or with the same data."""
    n_rows, ra, dec = len(sightlines), np.radians(sightlines["ra"]), np.radians(sightlines["dec"])
    (placed,) = np.nonzero(np.isfinite(ra + dec) & ((ra != 0) | (dec != 0)))
    vectors = np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    places, first, place_of = np.unique(
        vectors[placed], return_index=True, return_inverse=True, axis=0
    )
    close = placed[first][
        spatial.KDTree(places).query_pairs(_SAME_PLACE_RAD, output_type="ndarray")
    ]
    (read,) = np.nonzero(sightlines["checksum"] != b"")
    _, first_copy, copy_of = np.unique(sightlines["checksum"][read], True, True)
    links = np.hstack(
        [close.T, [placed, placed[first][place_of]], [read, read[first_copy][copy_of]]]
    )
    graph = sparse.coo_array((np.ones(links.shape[1]), links), shape=(n_rows, n_rows))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])
