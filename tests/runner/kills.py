"""Starting a job, striking it, and seeing what is left. Linux only: it reads /proc."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from toy_jobs import wait_until

BLOWS = ("kill root", "kill worker", "kill all", "SIGTERM", "Ctrl-C")
_RANK_VARIABLES = (b"PMI_RANK=", b"OMPI_COMM_WORLD_RANK=")


def mpich(n_ranks):
    """Return a launcher's command and environment."""
    return [str(Path(sys.executable).with_name("mpiexec")), "-n", str(n_ranks)], {}


def open_mpi(n_ranks):
    """As `mpich`, for the Open MPI whose mpiexec LINENEST_TEST_OPENMPI names."""
    mpiexec = Path(os.environ["LINENEST_TEST_OPENMPI"])
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(n_ranks)]
    library = str(mpiexec.parents[1] / "lib" / "libmpi.so.40")
    return [str(mpiexec), *flags], {"MPI4PY_LIBMPI": library, "OMPI_MCA_btl": "self,sm"}


class Started:
    """A job whose processes all carry one mark, so that orphans can be found too."""

    def __init__(self, command, launcher=((), {})):
        self._mark = f"LINENEST_TEST_MARK={uuid.uuid4()}"
        self._is_launched = bool(launcher[0])
        self.process = subprocess.Popen(
            [*launcher[0], *map(str, command)],
            env=os.environ | launcher[1] | dict([self._mark.split("=")]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A run started in the background hands down an ignored Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        )

    def processes(self):
        """Return the environment of each living process, by its id."""
        found = {}
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if self._mark.encode() in (variables := file.read_bytes().split(b"\0")):
                    found[int(file.parent.name)] = variables
        return found

    def strike(self, blow):
        """Return whether there was anything to hit."""
        if self.process.poll() is not None:
            return False
        if blow in ("SIGTERM", "Ctrl-C"):
            os.killpg(self.process.pid, signal.SIGTERM if blow == "SIGTERM" else signal.SIGINT)
            return True
        roots, workers = self._roots_and_workers()
        victims = {"kill root": roots[:1], "kill worker": workers[:1], "kill all": self.processes()}
        victims["kill launcher"] = [self.process.pid]
        for pid in victims[blow]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(victims[blow])

    def finish(self):
        """Return the exit status, standard error, and the seconds until no process was left."""
        start_s = time.monotonic()
        try:
            _, err = self.process.communicate(timeout=300)
            wait_until(lambda: not self.processes(), timeout_s=10)
        finally:
            for pid in self.processes():
                os.kill(pid, signal.SIGKILL)
        return self.process.returncode, err, time.monotonic() - start_s

    def _roots_and_workers(self):
        processes = self.processes()
        if not self._is_launched:
            return [self.process.pid], sorted(processes.keys() - {self.process.pid})
        ranks = {
            pid: int(variable.partition(b"=")[2])
            for pid, variables in sorted(processes.items())
            for variable in variables
            if variable.startswith(_RANK_VARIABLES)
        }
        return [pid for pid in ranks if not ranks[pid]], [pid for pid in ranks if ranks[pid]]


def toy_command(folder, **settings):
    """Return the command that runs `toy_jobs.workflow`."""
    here = str(Path(__file__).parent)
    code = f"import sys; sys.path.append({here!r}); import toy_jobs; toy_jobs.main()"
    return [sys.executable, "-c", code, folder, json.dumps(settings)]


def runs_of_each_task(folder):
    return Counter(int(file.name.split("-")[2]) for file in folder.glob("ran-*"))
