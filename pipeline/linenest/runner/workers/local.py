"""Workers on this machine: fresh Python processes, and a thread for the root's own share.

`multiprocessing` would run a user's unguarded script again in each worker, or fork a process
that has threads. These workers import only what the job needs.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from linenest.runner.job import RunError
from linenest.runner.workers.worker import ONE_THREAD, Work, serve

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _main; _main()"
_EXIT_WAIT_S = 5.0


class ThreadWorker:
    """The root's share of the fits. Kernels release the GIL, so dispatch goes on beside it."""

    def __init__(self, work: Work) -> None:
        self.link, far_end = Pipe()
        self._thread = threading.Thread(target=self._serve, args=(far_end, work), daemon=True)
        self._thread.start()

    @staticmethod
    def _serve(link: Connection, work: Work) -> None:
        with link, suppress(EOFError, ConnectionError):  # the root has left the run
            serve(link, lambda: work)

    def close(self, *, wait: bool) -> None:
        """Leave the thread to end after its current task; with `wait`, see it end."""
        if wait:
            self._thread.join()
        self.link.close()


class ProcessWorker:
    """A worker process, in a process group of its own so that its children end with it."""

    def __init__(self) -> None:
        self.link, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(far_end.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=[far_end.fileno()],
                env=os.environ | ONE_THREAD,
                start_new_session=True,
            )

    def check_alive(self, wait_s: float = 0.0) -> None:
        """Raise `RunError` if the process has ended, or does within `wait_s`."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(wait_s)
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RunError(
                f"Worker process {self._process.pid} died ({cause}). If memory ran out, lower "
                "--workers. The same command resumes a run that has an output file."
            )

    def close(self, *, wait: bool) -> None:
        """End the process and its children; with `wait`, let it clean up first."""
        if wait:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_S)
        with suppress(ProcessLookupError, PermissionError):  # macOS: the latter for a zombie
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self.link.close()


def _main() -> None:
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_die_with_root, daemon=True).start()
    with Connection(descriptor) as link, suppress(EOFError, ConnectionError):
        pickled_work = link.recv_bytes()
        serve(link, lambda: pickle.loads(pickled_work))
        return
    _die_with_root()


def _die_with_root() -> None:
    # The root never writes to this pipe, and the system closes it however the root ends.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
