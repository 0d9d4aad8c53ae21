"""Dividing tasks between the shards of an array job, and the rules of their merge."""

import heapq
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_is_merging = ContextVar("is_merging", default=False)


def assign_shards(sizes: Sequence[float], n_shards: int) -> list[int]:
    """Return the shard of each task: the largest first, each to the shard with least so far.

    Neighbouring tasks cost about the same, so tasks of one size are dealt to the shards in turn.
    The order of each round is random, or a shard could get the same columns of every row of a cube.
    """
    draw = random.Random(0).random  # the one method whose sequence Python promises to keep
    loads = [(0.0, 0.0, number) for number in range(n_shards)]
    owners = [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        load, _, owners[index] = loads[0]
        heapq.heapreplace(loads, (load + sizes[index], draw(), owners[index]))
    return owners


@contextmanager
def merging() -> Iterator[None]:
    """Make the run in this block a merge: it neither discards the shards' work nor redoes it."""
    token = _is_merging.set(True)
    try:
        yield
    finally:
        _is_merging.reset(token)


def is_merging() -> bool:
    """Whether this is inside `merging`."""
    return _is_merging.get()
