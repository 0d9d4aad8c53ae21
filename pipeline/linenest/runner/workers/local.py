"""Workers on this machine: child processes, and a thread for the root's own share."""

import os
import pickle
import signal
import subprocess
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from linenest.runner.job import RunError
from linenest.runner.workers.worker import ONE_THREAD, Work, serve
from linenest_kernels.system.children import ChildProcess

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
    """A worker process. Its own children end with it."""

    def __init__(self) -> None:
        self._child = ChildProcess(f"{__name__}:_serve_root", environment=os.environ | ONE_THREAD)
        self.link = self._child.link

    def check_alive(self, wait_s: float = 0.0) -> None:
        """Raise `RunError` if the process has ended, or does within `wait_s`."""
        with suppress(subprocess.TimeoutExpired):
            status = self._child.process.wait(wait_s)
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RunError(
                f"Worker process {self._child.process.pid} died ({cause}). If memory ran out, "
                "lower --workers. The same command resumes a run that has an output file."
            )

    def close(self, *, wait: bool) -> None:
        """End the process and its children; with `wait`, let it clean up first."""
        self._child.close(_EXIT_WAIT_S if wait else 0.0)


def _serve_root(link: Connection) -> None:
    pickled_work = link.recv_bytes()
    serve(link, lambda: pickle.loads(pickled_work))
