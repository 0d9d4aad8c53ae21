"""The files read last, so that a catalogue's rows do not open the same one again."""

from __future__ import annotations

import os
import time
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path

from linenest.io.spectra.contents import Contents, Request
from linenest.io.spectra.fits_images import error_partner
from linenest.io.spectra.layouts import open_contents

MAX_FILES, MAX_BYTES = 16, 2**27
_SETTLED_S = 2.0  # a file system's clock may not tell two changes within this time apart

_recent: OrderedDict[Hashable, Contents] = OrderedDict()
# A forked process shares its parent's places in open files, and would move them.
os.register_at_fork(after_in_child=_recent.clear)


def contents_of(path: Path, request: Request) -> Contents:
    try:
        files = filter(None, (path, request.error_file or error_partner(path)))
        states = [file.stat() for file in files]
    except (OSError, ValueError):
        return open_contents(path, request)  # which says what is wrong
    if any(abs(time.time() - state.st_mtime) < _SETTLED_S for state in states):
        return open_contents(path, request)
    stamps = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states]
    key = (path, request, *stamps)
    _recent[key] = contents = _recent.pop(key, None) or open_contents(path, request)
    while len(_recent) > 1 and (
        len(_recent) > MAX_FILES or sum(kept.n_bytes for kept in _recent.values()) > MAX_BYTES
    ):
        _recent.popitem(last=False)
    return contents
