"""Where compiled kernels are kept, and how many processes share one compilation.

Numba notices edits only to the file that defines a cached function, not to those it calls.
So the folder's name carries a hash of every source that the function can reach.
"""

import atexit
import functools
import hashlib
import inspect
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import UserProvidedCacheLocator

_THIS_FILE = Path(__file__).resolve()
_PACKAGE = _THIS_FILE.parents[1]
_SHARED_FOLDERS = ("backend", "numerics", "sampler")
_LOCK_POLL_S = 0.25
_RECIPES: weakref.WeakKeyDictionary[Any, tuple[Any, ...]] = weakref.WeakKeyDictionary()


class _Locator(UserProvidedCacheLocator):
    """Ignores where and when the package was installed, so that equal sources share their code."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "code"

    def get_source_stamp(self) -> int:
        return 0


def cache_folder(function: Callable[..., Any] | None = None) -> Path:
    """Return the folder for a function's or a model's machine code, or the shared kernels'."""
    digest = hashlib.sha256(numba.__version__.encode())
    for source in _sources(function):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return _cache_root() / digest.hexdigest()[:16]


def cached_jit(function: Callable[..., Any], model: type | None = None, **jit_options: Any) -> Any:
    """Return `numba.njit(cache=True, **jit_options)(function)`, cached in `cache_folder`.

    A shared kernel is given the class of the `model` that it will serve, and is cached with that.
    """
    folder = str(cache_folder(model or function))
    dispatcher = _dispatcher(function, folder, jit_options)
    _RECIPES[dispatcher] = function, folder, jit_options
    return dispatcher


def _dispatcher(function: Callable[..., Any], folder: str, jit_options: dict[str, Any]) -> Any:
    # Numba reads these settings once, as it makes the dispatcher.
    config: Any = numba.config
    users = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = folder, f"{__name__}._Locator"
    try:
        return numba.njit(cache=True, **jit_options)(function)
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = users


def ensure_compiled(dispatcher: Any, args: Sequence[Any], announce: Callable[[], None]) -> None:
    """Make a `cached_jit` dispatcher ready for arguments like `args`, without calling it.

    Of many processes that miss the cache together, one calls `announce` and compiles; the
    others wait and load its work. A damaged cache is replaced.
    """
    signature = tuple(dispatcher.typeof_pyval(arg) for arg in args)
    if signature in dispatcher.signatures:
        return
    folder = Path(dispatcher.stats.cache_path)
    while _try_loading(dispatcher, signature) is not None:
        from filelock import FileLock, Timeout

        lock = FileLock(folder / "compile.lock")
        try:
            with lock.acquire(blocking=False):
                _compile_once(dispatcher, signature, announce)
                return
        except Timeout:
            # Only wait here, and load outside the lock: a thousand loads in turn take minutes.
            with lock.acquire(poll_interval=_LOCK_POLL_S):
                pass


def _compile_once(
    dispatcher: Any, signature: tuple[Any, ...], announce: Callable[[], None]
) -> None:
    """With the lock held, compile unless another process just has."""
    folder = Path(dispatcher.stats.cache_path)
    if (obstacle := _try_loading(dispatcher, signature)) is None:
        return
    if not isinstance(obstacle, _NotCachedError):
        for damaged in [*folder.glob("*.crc"), *folder.glob("*.nb[ic]")]:
            damaged.unlink(missing_ok=True)
    announce()
    _compile_in_child(dispatcher, signature)
    for code in folder.glob("*.nbc"):
        code.with_suffix(".crc").write_bytes(_checksum(code))
    dispatcher.compile(signature)  # loads; or, if the child failed, raises its error here


def _checksum(code: Path) -> bytes:
    return b"%08x" % zlib.crc32(code.read_bytes())


def start_numba() -> None:
    """Do now what takes most of the time of a process's first load from the cache."""
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()


def run_compiled(dispatcher: Any, *args: Any) -> Any:
    """Call a `cached_jit` dispatcher, silently making it ready on its first call."""
    if not dispatcher.overloads:
        ensure_compiled(dispatcher, args, lambda: None)
    return dispatcher(*args)


def _compile_in_child(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Fill the cache from another process.

    The process that compiles goes on to call other copies of the inner functions than those in
    the cache. They round differently, so its results would not match any other process's.
    """
    code = (
        f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m._compile_for_parent()"
    )
    command = [sys.executable, "-c", code, *sys.path]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as child:
        assert child.stdin is not None
        pickle.dump((_RECIPES[dispatcher], signature), child.stdin)
        child.stdin.flush()
        child.wait()


def _compile_for_parent() -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    recipe, signature = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    _dispatcher(*recipe).compile(signature)


class _NotCachedError(Exception):
    """Numba found nothing in the cache and was about to compile."""


def _try_loading(dispatcher: Any, signature: tuple[Any, ...]) -> Exception | None:
    """Load from the cache, never compiling; return what stood in the way, if anything."""

    class StopCompiling(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is dispatcher:
                raise _NotCachedError

        def on_end(self, ended: Any) -> None:
            pass

    try:
        # Numba would run damaged machine code, and crash or give wrong numbers.
        for checksum in Path(dispatcher.stats.cache_path).glob("*.crc"):
            if checksum.read_bytes() != _checksum(checksum.with_suffix(".nbc")):
                return ValueError(f"{checksum} does not match its code")
        with event.install_listener("numba:compile", StopCompiling()):
            dispatcher.compile(signature)
    except Exception as obstacle:  # noqa: BLE001 (unpickling a damaged file can raise anything)
        return obstacle
    return None


def _sources(function: Callable[..., Any] | None) -> list[Path]:
    """List the shared kernels, plus the function's whole folder, or its file if it is not ours."""
    sources = {source for name in _SHARED_FOLDERS for source in (_PACKAGE / name).glob("*.py")}
    if function is not None:
        file = Path(inspect.getfile(function)).resolve()
        if not file.is_relative_to(_PACKAGE):
            sources.add(file)
        elif file.parent.name not in _SHARED_FOLDERS:
            sources.update(file.parent.rglob("*.py"))
    # Ours come first, so that the hash does not depend on where the package is installed.
    return sorted(sources - {_THIS_FILE}, key=lambda path: (_PACKAGE not in path.parents, path))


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
