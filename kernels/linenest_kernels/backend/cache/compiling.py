"""How many processes share one compilation, and how a damaged cache is replaced."""

import atexit
import os
import subprocess
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from numba.core import event

from linenest_kernels.backend.cache.dispatchers import RECIPES, dispatcher_in
from linenest_kernels.system.children import ChildProcess

LONGEST_COMPILATION_S = 900.0
_LOCK_POLL_S = 0.25
_IDLE_S = 5.0  # for which a child waits for another kernel, whose inner functions it may have
_CHILDREN: list[ChildProcess] = []  # the latest, if any
_ASKING = threading.Lock()


def run_compiled(dispatcher: Any, *args: Any) -> Any:
    """Call a `cached_jit` dispatcher, silently making it ready on its first call."""
    if not dispatcher.overloads:
        ensure_compiled(dispatcher, args, lambda: None)
    return dispatcher(*args)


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
        from filelock import Timeout

        from linenest_kernels.system.locks import file_lock

        lock = file_lock(folder / "compile.lock", stale_after_s=LONGEST_COMPILATION_S)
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


def _compile_in_child(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Fill the cache from another process, since one that has compiled can run nothing."""
    request = RECIPES[dispatcher], signature
    with _ASKING:
        if not (_CHILDREN and _is_served(_CHILDREN[0], request)):
            _dismiss_child()
            target = f"{__name__}:_compile_for_parent"
            _CHILDREN.append(ChildProcess(target, output=subprocess.DEVNULL))
            _is_served(_CHILDREN[0], request)


def _is_served(child: ChildProcess, request: tuple[Any, ...]) -> bool:
    try:
        with suppress(ConnectionError, EOFError):
            child.link.send(request)
            return bool(child.link.recv())
    except BaseException:
        _dismiss_child()
        raise
    return False


@atexit.register
def _dismiss_child() -> None:
    while _CHILDREN:
        _CHILDREN.pop().close()


def _compile_for_parent(link: Connection) -> None:
    from linenest_kernels.backend.cache.linking import compile_as_one

    while link.poll(_IDLE_S):
        recipe, signature = link.recv()
        compile_as_one(dispatcher_in(*recipe), signature)
        link.send(True)
    os._exit(0)  # freeing the compiler's objects would take seconds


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
