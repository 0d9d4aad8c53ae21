"""Running a workflow on the root alone while the other MPI ranks serve its tasks."""

import functools
import importlib
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from linenest.errors import InputError
from linenest.runner.job import RunError, full_disk_cause
from linenest.runner.workers import mpi
from linenest.runner.workers.worker import ONE_THREAD, serve

T = TypeVar("T")

_DISMISSAL = b"dismissed:"  # unlike a pickled job, which starts with 0x80
_ranks_are_serving = ContextVar("ranks_are_serving", default=False)


class _RootInputError(InputError):
    """The root's error, raised again on another rank."""


def on_root(function: Callable[[], T], preload: Iterable[str] = ()) -> T | None:
    """Call `function` on the root and return its value; other ranks serve, then return None.

    Without a launcher, or nested in another such call, this just calls `function`. Under one,
    every rank must call it. An `InputError` or `SystemExit` is then raised on all ranks, and any
    other exception aborts the job. The other ranks import the modules in `preload` while the root
    prepares their work.
    """
    world = mpi.world()
    if world is None or _ranks_are_serving.get():
        return function()
    os.environ.update(ONE_THREAD)  # a cluster's own setting is often all of a node's cores
    with _aborting_on_fault(world):
        if world.rank == 0:
            return _lead(world, function)
        for module in preload:
            importlib.import_module(module)
        _follow(world)
    return None


def run_command(function: Callable[[], object], preload: Iterable[str] = ()) -> int:
    """Run a whole command through `on_root`; print any error once and return the exit status."""
    try:
        on_root(lambda: _naming_a_full_disk(function), preload)
    except _RootInputError:
        return 2
    except (InputError, RunError, KeyboardInterrupt) as error:
        _report(error)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _naming_a_full_disk(function: Callable[[], object]) -> None:
    """Report a full disk that no output's claim has: under the summary, or a temporary file."""
    try:
        function()
    except OSError as error:
        if cause := full_disk_cause(error):
            raise RunError(f"cannot write ({cause}). Make room, then run it again.") from error
        raise


def serving_world() -> mpi.World | None:
    """Return the ranks that wait for this process's tasks, if there are any."""
    world = mpi.world()
    if world and not _ranks_are_serving.get():
        raise RuntimeError("under an MPI launcher, run_tasks must be called inside on_root")
    return world


def _lead(world: mpi.World, function: Callable[[], T]) -> T:
    token = _ranks_are_serving.set(True)
    try:
        value = function()
    except InputError as error:
        _dismiss(world, _RootInputError(str(error)))
        raise
    except SystemExit as error:
        _dismiss(world, SystemExit(error.code if isinstance(error.code, int | None) else 1))
        raise
    finally:
        _ranks_are_serving.reset(token)
    _dismiss(world, None)
    return value


def _dismiss(world: mpi.World, ending: BaseException | None) -> None:
    if world.is_in_run:  # the caller caught what broke the run; only an abort stops busy ranks
        raise RunError("The run was cut short. The same command resumes it.")
    message = _DISMISSAL + pickle.dumps(ending)
    for rank in range(1, world.size):
        world.post(rank, message)
    world.flush()


def _follow(world: mpi.World) -> None:
    while not (message := world.recv_bytes()).startswith(_DISMISSAL):
        serve(world, functools.partial(pickle.loads, message))
    if ending := pickle.loads(message.removeprefix(_DISMISSAL)):
        raise ending


@contextmanager
def _aborting_on_fault(world: mpi.World) -> Iterator[None]:
    """Abort on an error that the other ranks have not been told of: they would wait for ever."""
    try:
        yield
    except (InputError, SystemExit):
        raise
    except BaseException as error:  # noqa: BLE001
        if world.rank == 0 or not isinstance(error, KeyboardInterrupt):
            _report(error)
        world.abort()


def _report(error: BaseException) -> None:
    if isinstance(error, InputError | RunError):
        print(f"linenest: error: {error}", file=sys.stderr)
    elif isinstance(error, KeyboardInterrupt):
        print("linenest: interrupted. The same command resumes the run.", file=sys.stderr)
    else:
        traceback.print_exception(error)
    sys.stderr.flush()
