"""Whole commands, on local workers and under a real mpiexec, with faults and kills."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from toy_jobs import Squares, expected_rows, wait_until

from linenest.runner import run_tasks

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
on_both = pytest.mark.parametrize("n_ranks", [None, 2], ids=["local", "mpi"])


@pytest.fixture
def start(tmp_path):
    """Start the toy workflow from a script with no `__main__` guard."""
    script = tmp_path / "script.py"
    processes = []

    def start(n_ranks=None, env=None, preamble="", **settings):
        if n_ranks and not MPIEXEC:
            pytest.skip("needs mpiexec (the `mpich` extra)")
        here = str(Path(__file__).parent)
        script.write_text(
            # A test run started in the background hands down an ignored Ctrl-C.
            "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            f"import sys; sys.path.append({here!r})\n{preamble}\nimport toy_jobs; toy_jobs.main()"
        )
        launcher = [MPIEXEC, "-n", str(n_ranks)] if n_ranks else []
        command = [*launcher, sys.executable, script, tmp_path, json.dumps(settings)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(
            subprocess.Popen(command, env=os.environ | (env or {}), text=True, **pipes)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.wait()


def finish(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out, err


def ran(folder):
    """Return the (pid, task) of each task begun."""
    return [tuple(map(int, file.name.split("-")[1:])) for file in folder.glob("ran-*")]


def is_alive(pid):
    if Path("/proc/self").exists():  # in a container, nobody may reap an orphan
        try:
            return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False
    return subprocess.run(["ps", "-p", str(pid)], capture_output=True, check=False).returncode == 0


def assert_right_result(folder, n_tasks=12):
    np.testing.assert_array_equal(np.load(folder / "out.npy"), expected_rows(n_tasks))
    assert not (folder / "out.npy.journal").exists()


@pytest.mark.parametrize(
    ("n_ranks", "workers", "n_processes"),
    [(None, 1, 1), (None, 3, 3), (1, None, 1), (2, None, 2), (3, None, 3)],
)
def test_every_core_works_and_the_result_is_the_same(
    start, tmp_path, n_ranks, workers, n_processes
):
    process = start(n_ranks, workers=workers, n_processes=n_processes, n_padding_bytes=10**6)
    status, out, err = finish(process)
    assert (status, out) == (0, "done; mpi4py\n" if n_ranks in (2, 3) else "done\n")
    assert "100%  12 of 12 spectra" in err
    assert_right_result(tmp_path)
    assert sorted(task for _, task in ran(tmp_path)) == list(range(12))
    assert len({pid for pid, _ in ran(tmp_path)}) == n_processes


@on_both
def test_the_root_of_a_large_job_only_dispatches(start, tmp_path, n_ranks):
    preamble = "from linenest.runner.workers import pool; pool.MAX_CORES_WITH_ROOT_SHARE = 1"
    process = start(n_ranks, preamble=preamble, workers=2)
    assert finish(process)[0] == 0
    assert_right_result(tmp_path)
    assert process.pid not in dict(ran(tmp_path))


def test_ranks_are_not_left_waiting_by_an_exit_in_mid_run(start):
    preamble = "from linenest.runner import Journal; Journal.append = lambda *_: sys.exit(0)"
    status, _, err = finish(start(2, preamble=preamble))
    assert (status, "cut short" in err) == (1, True)


def test_a_rank_that_quits_ends_the_job_with_no_result(start, tmp_path):
    # The status is mpiexec's own here, and MPICH passes on the rank's 0.
    _, out, _ = finish(start(2, n_processes=2, fault="exit"))
    assert "done" not in out
    assert not (tmp_path / "out.npy").exists()


def test_several_runs_with_more_ranks_than_tasks(start, tmp_path):
    assert finish(start(3, n_tasks=2, stages=["a", "b", "c"]))[0] == 0
    assert_right_result(tmp_path, 2)


def test_one_task_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    (task,) = run_tasks(Squares(tmp_path, os.getpid()), [1], workers=4, quiet=True)
    assert task["n_threads"] == 1
    assert ran(tmp_path) == [(os.getpid(), 0)]


@pytest.mark.parametrize(
    ("n_ranks", "settings"),
    [
        (None, {"fault": "input", "n_processes": 2}),
        (3, {"fault": "input", "n_processes": 2}),
        (2, {"fault": "warm_up", "n_processes": 2}),
        (3, {"root_fault_at": "fit"}),
        (3, {"root_fault_at": "second", "stages": ["first", "second"]}),
    ],
)
def test_bad_input_gives_one_message_and_status_2(start, n_ranks, settings):
    status, out, err = finish(start(n_ranks, workers=2, **settings))
    assert (status, out, err.count("toy.fits: ")) == (2, "", 1)
    assert "Traceback" not in err


@pytest.mark.parametrize(
    ("n_ranks", "settings", "message"),
    [
        (None, {"fault": "bug"}, "ZeroDivisionError: a toy bug"),
        (None, {"fault": "kill"}, "died (Killed"),
        (None, {"fault": "exit"}, "died (exit status 0)"),
        (2, {"fault": "bug"}, "ZeroDivisionError: a toy bug"),
        (2, {"stages": ["bug"]}, "ZeroDivisionError: a toy bug"),
        (2, {"fault": "kill"}, ""),
    ],
)
def test_a_fault_ends_the_job_even_while_the_root_is_busy(
    start, tmp_path, n_ranks, settings, message
):
    (tmp_path / "stall").touch()
    status, _, err = finish(start(n_ranks, workers=2, n_processes=2, stall_from=0, **settings))
    assert status == 1 if message else status != 0
    assert message in err
    assert not (tmp_path / "out.npy").exists()


@pytest.mark.parametrize(
    ("n_ranks", "blow"), [(None, signal.SIGKILL), (None, signal.SIGINT), (2, signal.SIGKILL)]
)
def test_a_killed_job_leaves_no_process_and_resumes(start, tmp_path, n_ranks, blow):
    (tmp_path / "stall").touch()
    fault = "" if n_ranks else "child"
    process = start(n_ranks, workers=2, n_processes=2, stall_from=6, fault=fault)
    wait_until(lambda: sum(task >= 6 for _, task in ran(tmp_path)) == 2)
    status, _, err = finish(start(workers=1))
    assert status == 2
    assert "another linenest job" in err

    pids = {pid for pid, _ in ran(tmp_path)}
    pids |= {int(file.name.split("-")[1]) for file in tmp_path.glob("child-*")}
    assert len(pids) == (2 if n_ranks else 3)
    os.kill(min(pids) if n_ranks else process.pid, blow)
    status, _, err = finish(process)
    assert status != 0
    assert "Traceback" not in err
    wait_until(lambda: not any(map(is_alive, pids)), timeout_s=10)

    (tmp_path / "stall").unlink()
    resumed = start(workers=1)
    status, _, err = finish(resumed)
    assert (status, "Resuming: 6 of 12" in err) == (0, True)
    assert sorted(task for pid, task in ran(tmp_path) if pid == resumed.pid) == list(range(6, 12))
    assert_right_result(tmp_path)


@pytest.mark.parametrize(
    ("preamble", "remedy"),
    [("", "srun with --mpi=pmi2"), ("sys.modules['mpi4py'] = None", "Install the `mpi` extra")],
)
def test_copies_that_cannot_meet_stop_with_the_remedy(start, tmp_path, preamble, remedy):
    pytest.importorskip("mpi4py")
    status, _, err = finish(start(env={"SLURM_STEP_NUM_TASKS": "4"}, preamble=preamble))
    assert (status, ran(tmp_path)) == (2, [])
    assert remedy in err


def test_importing_the_runner_is_light():
    heavy = "{'numpy', 'numba', 'mpi4py', 'rich'} & set(sys.modules)"
    code = f"import sys, linenest.runner; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
