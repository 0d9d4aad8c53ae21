"""Where compiled kernels are kept.

Numba notices edits only to the file that defines a cached function, not to those it calls.
So the folder's name carries a hash of every source that the function can reach.
"""

import atexit
import functools
import hashlib
import inspect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba

_PACKAGE = Path(__file__).resolve().parents[2]
_SHARED_FOLDERS = ("backend", "numerics", "sampler")


def cache_folder(*definitions: Callable[..., Any]) -> Path:
    """Return the folder for code made of the shared kernels and of these functions and classes."""
    digest = hashlib.sha256(numba.__version__.encode())
    for source in _sources(definitions):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return _cache_root() / digest.hexdigest()[:16]


def classes_in(value: Any) -> tuple[type, ...]:
    """List the named tuples in a kernel's arguments, whose classes decide what code it calls."""
    if not isinstance(value, tuple):
        return ()
    inner = [kind for part in value if isinstance(part, tuple) for kind in classes_in(part)]
    return (type(value), *inner) if hasattr(value, "_fields") else tuple(inner)


def _sources(definitions: Iterable[Callable[..., Any]]) -> list[Path]:
    """List the shared kernels, and each definition's folder, or its file if not ours.

    A folder with a `protocol.py` holds alternatives, such as line shapes. Only the one in use
    counts, so that a new or changed one recompiles no other.
    """
    sources = {source for name in _SHARED_FOLDERS for source in (_PACKAGE / name).glob("*.py")}
    for definition in definitions:
        file = Path(inspect.getfile(definition)).resolve()
        if not file.is_relative_to(_PACKAGE):
            sources.add(file)
        elif (protocol := file.with_name("protocol.py")).exists():
            sources.update([file, protocol])
        elif file.parent.name not in _SHARED_FOLDERS:
            sources.update(file.parent.glob("*.py"), file.parent.glob("*/protocol.py"))
    # Ours come first, so that the hash does not depend on where the package is installed.
    return sorted(sources, key=lambda path: (_PACKAGE not in path.parents, path))


@functools.cache
def _cache_root() -> Path:
    from platformdirs import user_cache_path

    chosen = os.environ.get("NUMBA_CACHE_DIR")
    preferred = Path(chosen, "linenest").absolute() if chosen else user_cache_path("linenest")
    if _make_writable(preferred, mode=0o777):
        return preferred
    # A fixed name lets the ranks on a node share one compilation. Cached files are code, so
    # the folder serves only if nobody else can have written to it.
    fixed = Path(tempfile.gettempdir(), f"linenest-cache-{os.getuid()}")
    if _make_writable(fixed, mode=0o700):
        status = fixed.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return fixed
    throwaway = tempfile.mkdtemp(prefix="linenest-cache-")
    atexit.register(shutil.rmtree, throwaway, ignore_errors=True)
    return Path(throwaway)


def _make_writable(folder: Path, mode: int) -> bool:
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
