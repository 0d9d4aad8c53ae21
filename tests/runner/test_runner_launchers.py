"""Kills at seeded moments, both kinds of MPI, and the traps of a launch."""

import os
import random
import sys

import numpy as np
import pytest
import toy_jobs
from kills import Started, mpich, open_mpi, runs_of_each_task, toy_command
from toy_jobs import Squares, expected_rows, wait_until

from linenest.runner import run, run_tasks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
needs_open_mpi = pytest.mark.needs("openmpi")


@pytest.mark.parametrize(
    ("launcher", "blow"),
    [
        (None, "kill worker"),
        (None, "SIGTERM"),
        (mpich, "kill all"),
        (mpich, "Ctrl-C"),
        pytest.param(open_mpi, "kill worker", marks=needs_open_mpi),
        pytest.param(open_mpi, "kill launcher", marks=needs_open_mpi),
    ],
)
def test_a_blow_in_mid_run_costs_only_the_tasks_in_flight(tmp_path, launcher, blow):
    n_begun = random.Random(blow).randrange(4, 20)
    (tmp_path / "stall").touch()
    command = toy_command(
        tmp_path, n_tasks=24, workers=2, n_processes=2, stall_from=21, task_s=0.01
    )
    job = Started(command, launcher(2)) if launcher else Started(command)
    wait_until(lambda: len(runs_of_each_task(tmp_path)) >= n_begun)
    assert job.strike(blow)
    job.finish()
    assert not (tmp_path / "out.npy").exists()

    (tmp_path / "stall").unlink()
    toy_jobs.workflow(tmp_path, n_tasks=24, workers=1)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected_rows(24))
    assert runs_of_each_task(tmp_path).total() <= 24 + 2 * 2


@pytest.mark.parametrize("launcher", [mpich, pytest.param(open_mpi, marks=needs_open_mpi)])
def test_ranks_keep_to_one_thread_whatever_the_cluster_sets(tmp_path, launcher, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    status, err, _ = Started(toy_command(tmp_path, n_processes=2), launcher(2)).finish()
    assert status == 0, err  # the toy checks each task's threads
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected_rows(12))


@needs_open_mpi
@pytest.mark.parametrize(("starter", "library"), [(mpich, open_mpi), (open_mpi, mpich)])
def test_the_launcher_of_another_mpi_is_named_and_nothing_runs(tmp_path, starter, library):
    status, err, _ = Started(toy_command(tmp_path), (starter(2)[0], library(2)[1])).finish()
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "Use the mpiexec of the MPI that mpi4py loads" in err


def test_a_slurm_job_keeps_to_the_cores_that_it_was_granted(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert run._usable_cores() == 1


def test_a_threaded_run_has_several_tasks_in_one_process(tmp_path):
    job = Squares(tmp_path, os.getpid(), n_at_once=3)
    tasks = run_tasks(job, [1] * 12, workers=3, threaded=True, quiet=True)
    np.testing.assert_array_equal(np.concatenate([t["rows"] for t in tasks]), expected_rows(12))
    assert job.pids() == {os.getpid()}


def test_a_threaded_run_has_several_tasks_in_each_rank(tmp_path):
    command = toy_command(tmp_path, n_tasks=20, threaded=True, n_at_once=4, n_processes=2)
    assert Started(command, mpich(2)).finish()[0] == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected_rows(20))


def test_each_rank_knows_its_place_in_the_node():
    code = "import sys; from linenest.runner import rank_in_node as r; sys.stderr.write(f'{r()}')"
    assert sorted(Started([sys.executable, "-c", code], mpich(2)).finish()[1]) == ["0", "1"]
