"""The one way to start a child process: a fresh Python that runs a function of ours.

`multiprocessing` would run a user's unguarded script again in each child, or fork a process that
has threads. These children import only what their function needs.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO

_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import _main; _main()"


class ChildProcess:
    """A child in a process group of its own, so that its own children end with it.

    Parameters
    ----------
    target
        The function to run, as `module:name`. It is given the far end of `link`.
    folders
        To search for modules, before this process's own.
    output
        Takes all that the child prints (default: this process's own streams).
    cleans_up
        The target notices that `link` has closed, and returns. Any other child is killed as soon
        as this process ends, however it does.
    """

    def __init__(
        self,
        target: str,
        *,
        environment: Mapping[str, str] | None = None,
        folders: Iterable[str] = (),
        output: IO[bytes] | int | None = None,
        cleans_up: bool = False,
    ) -> None:
        search_path = [str(Path(folder).absolute()) for folder in (*folders, *sys.path)]
        self.link, far_end = Pipe()
        with far_end:
            arguments = target, str(far_end.fileno()), str(cleans_up), *search_path
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[far_end.fileno()],
                env=environment,
                start_new_session=True,
            )

    def close(self, wait_s: float = 0.0) -> None:
        """Give the child `wait_s` to end by itself, then kill all that is left of its group."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(wait_s)
        with suppress(ProcessLookupError, PermissionError):  # macOS: the latter for a zombie
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.link.close()


def _main() -> None:
    target, descriptor, cleans_up = sys.argv[1], int(sys.argv[2]), sys.argv[3] == str(True)
    os.set_inheritable(descriptor, False)
    if not cleans_up:
        threading.Thread(target=_die_with_parent, daemon=True).start()
    with Connection(descriptor) as link, suppress(EOFError, ConnectionError):
        pkgutil.resolve_name(target)(link)
        return
    if not cleans_up:
        _die_with_parent()


def _die_with_parent() -> None:
    # The parent never writes to this pipe, and the system closes it however the parent ends.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
