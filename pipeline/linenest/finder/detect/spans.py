"""Sets of intervals, as arrays of shape (intervals, 2)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats

NOWHERE = np.empty((0, 2))


def inside(points: Floats, spans: Floats) -> Bools:
    """Return which points lie in any of some intervals, which may overlap."""
    starts, ends = np.sort(spans, axis=0).T
    return np.searchsorted(starts, points, "right") > np.searchsorted(ends, points)


def runs(is_set: Bools) -> NDArray[np.intp]:
    """Return the first index and the end of each run of True."""
    return np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2)


def overlap(*sets: Floats) -> Floats:
    return _combine(np.logical_and.reduce, sets)


def without(spans: Floats, holes: Floats) -> Floats:
    return _combine(lambda is_in: is_in[0] & ~is_in[1], (spans, holes))


def _combine(rule: Callable[[Bools], Bools], sets: tuple[Floats, ...]) -> Floats:
    edges = np.unique(np.concatenate(sets))
    middles = 0.5 * (edges[1:] + edges[:-1])
    return np.asarray(edges[runs(rule(np.array([inside(middles, spans) for spans in sets])))])
