"""Toy jobs, and a command, `main`, that runs them the way a workflow would."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from linenest.errors import InputError
from linenest.runner import claim_output, run_command, run_tasks

RECORD = np.dtype([("index", "i8"), ("square", "f8")])


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def expected_rows(n_tasks):
    return np.array([(i, i * i) for i in range(n_tasks) for _ in range(i % 3)], RECORD)


@dataclass
class Squares:
    """Task i returns i % 3 rows, and leaves a file `ran-PID-i` in `folder`."""

    folder: Path
    root_pid: int
    n_processes: int = 1  # no task ends until this many processes have begun one
    n_at_once: int = 1  # nor until its own process has begun this many
    fault: str = ""  # what goes wrong in a worker other than the root
    stall_from: int | None = None  # these tasks never end while the file `stall` exists
    n_padding_bytes: int = 0
    task_s: float = 0.0

    def warm_up(self):
        if self.fault == "warm_up" and os.getpid() != self.root_pid:
            raise InputError("toy.fits: gone. Put it back.")

    def pids(self):
        return {int(file.name.split("-")[1]) for file in self.folder.glob("ran-*")}

    def run_task(self, index):
        stalls = self.stall_from is not None and index >= self.stall_from
        if stalls and os.getpid() != self.root_pid and self.fault == "child":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            (self.folder / f"child-{child.pid}").touch()
        (self.folder / f"ran-{os.getpid()}-{index}").touch()
        wait_until(lambda: len(list(self.folder.glob(f"ran-{os.getpid()}-*"))) >= self.n_at_once)
        wait_until(lambda: len(self.pids()) >= self.n_processes)
        if os.getpid() != self.root_pid:
            self._misbehave()
        if stalls:
            wait_until(lambda: not (self.folder / "stall").exists())
        time.sleep(self.task_s)
        n_threads = max(pool["num_threads"] for pool in threadpool_info())
        return {
            "rows": np.array([(index, index**2)] * (index % 3), RECORD),
            "n_threads": np.array(n_threads),
            "padding": np.zeros(self.n_padding_bytes, "u1"),
        }

    def _misbehave(self):
        if self.fault == "input":
            raise InputError("toy.fits: bad row. Mend it.")
        if self.fault == "bug":
            raise ZeroDivisionError("a toy bug")
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "exit":
            os._exit(0)


def workflow(
    folder,
    n_tasks=12,
    stages=("fit",),
    workers=None,
    root_fault_at=None,
    threaded=False,
    **settings,
):
    with claim_output(folder / "out.npy") as output:
        for stage in stages:
            if stage == root_fault_at:
                raise InputError("toy.fits: no spectral axis. Give a cube.")
            if stage == "bug":
                raise ZeroDivisionError("a toy bug")
            job = Squares(folder, os.getpid(), **settings)
            finished = run_tasks(
                job, [1] * n_tasks, output=output, workers=workers, stage=stage, threaded=threaded
            )
        assert all(task["n_threads"] == 1 for task in finished)
        with output.writing() as partial:
            np.save(partial, np.concatenate([task["rows"] for task in finished]))
    print("done; mpi4py" if "mpi4py" in sys.modules else "done")


def main():
    sys.exit(run_command(lambda: workflow(Path(sys.argv[1]), **json.loads(sys.argv[2]))))
