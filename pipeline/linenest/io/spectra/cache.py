"""The files read last, so that a catalogue's rows do not open the same one again."""

from __future__ import annotations

import os
import time
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path

from linenest.io.spectra.contents import Contents, GivenLayout
from linenest.io.spectra.layouts import open_contents

MAX_FILES, MAX_BYTES = 16, 2**27
_SETTLED_S = 2.0  # a file system's clock may not tell two changes within this time apart

_recent: OrderedDict[tuple[Path, GivenLayout], tuple[Hashable, Contents]] = OrderedDict()
# A forked process shares its parent's positions in open files, so it must open its own.
os.register_at_fork(after_in_child=_recent.clear)


def stamp_of(*paths: Path | None) -> Hashable:
    """Return what changes with these files, or None if that cannot be told."""
    try:
        states = [path.stat() for path in paths if path]
    except (OSError, ValueError):
        return None  # reading them will say what is wrong
    if any(abs(time.time() - state.st_mtime) < _SETTLED_S for state in states):
        return None
    return tuple((s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states)


def contents_of(path: Path, given: GivenLayout) -> Contents:
    stamp, contents = _recent.pop((path, given), (None, None))
    if contents is None or stamp != stamp_of(path, contents.error_file):
        before = stamp_of(path)
        contents = open_contents(path, given)
        stamp = stamp_of(path, contents.error_file) if before == stamp_of(path) else None
    if stamp:
        _recent[path, given] = stamp, contents
    while len(_recent) > 1 and (
        len(_recent) > MAX_FILES or sum(kept.n_bytes for _, kept in _recent.values()) > MAX_BYTES
    ):
        _recent.popitem(last=False)
    return contents
