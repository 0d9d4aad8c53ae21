"""The scripts in slurm/, unchanged, on a real SLURM of one node."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from same_results import differences

import linenest

pytestmark = pytest.mark.needs("slurm")

SCRIPTS = Path(__file__).parents[2] / "slurm"
AWKWARD = 'it\'s a "field"; $(touch injected) *'
SLOW = ["--max-components", "3", "--effort", "4"]  # so that a shard lasts until it is cancelled


class Cluster:
    def __init__(self, process_id, folder):
        self._enter = ["nsenter", f"--target={process_id}", "--net"]
        self._environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, *command, folder=None, **variables):
        return subprocess.run(
            [*self._enter, *command],
            cwd=folder,
            env=self._environment | variables,
            check=True,
            text=True,
            stdout=subprocess.PIPE,
            timeout=120,
        ).stdout.strip()

    def ending(self, job):
        """Wait for a job, and return how each of its tasks ended."""
        wait_until(lambda: not self.run("squeue", "--noheader", f"--jobs={job}"), pause_s=0.3)
        return self.run("squeue", "-h", "--states=all", "--format=%T", f"--jobs={job}").split()


def wait_until(condition, pause_s):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause_s)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    command = ["unshare", "--net", Path(__file__).with_name("one_node_slurm.sh"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield Cluster(process.pid, folder)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A cube, and its result from one process."""
    folder = tmp_path_factory.mktemp("plain")
    cube, result = folder / f"{AWKWARD}.fits", folder / "plain.h5"
    linenest.mock_cube(n_pixels=40, n_channels=80, radius_arcsec=180, vmax=100).save(cube)
    linenest.fit_cube(cube, result, workers=1, quiet=True, max_components=3, effort=4)
    return cube, result


def test_the_mpi_script_gives_the_result_of_one_process(cluster, plain, tmp_path):
    cube, expected = plain
    size = ["--nodes=1", "--ntasks-per-node=2"]
    command = [SCRIPTS / "mpi.sbatch", "cube", cube, *SLOW, "-o", f"{AWKWARD}.h5"]
    job = cluster.run("sbatch", "--parsable", *size, *command, folder=tmp_path)
    assert cluster.ending(job) == ["COMPLETED"]
    assert differences(tmp_path / f"{AWKWARD}.h5", expected) == []
    assert (tmp_path / f"slurm-{job}.out").read_text().count("Components") == 1


def test_a_cancelled_shard_is_named_and_resubmitting_gives_the_same_result(
    cluster, plain, tmp_path
):
    cube, expected = plain
    output = tmp_path / f"{AWKWARD}.h5"
    submit = [SCRIPTS / "submit.sh", "--cpus-per-task=1", "2", output.name, "cube", cube, *SLOW]
    array, merge = cluster.run(*submit, folder=tmp_path).split()

    def has_saved_a_task():
        journals = tmp_path.glob("*.journal/shard-1-of-2/*.tasks")
        return any(journal.stat().st_size > 10_000 for journal in journals)

    wait_until(has_saved_a_task, pause_s=0.02)
    cluster.run("scancel", f"{array}_1")
    assert cluster.ending(merge) == ["FAILED"]
    assert sorted(cluster.ending(array)) == ["CANCELLED", "COMPLETED"]
    assert "these are missing: 1 " in (tmp_path / f"slurm-{merge}.out").read_text()
    assert not output.exists()

    array, merge = cluster.run(*submit, folder=tmp_path).split()
    assert cluster.ending(merge) + cluster.ending(array) == 3 * ["COMPLETED"]
    assert "Resuming" in (tmp_path / f"slurm-{array}_1.out").read_text()
    assert differences(output, expected) == []
    assert not list(tmp_path.rglob("injected"))


@pytest.fixture
def recorder(tmp_path):
    """A stand-in for linenest, which records its arguments, its cards and its memory."""
    path = tmp_path / "record arguments"
    path.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" > arguments\necho "$CUDA_VISIBLE_DEVICES" >> cards\n'
        'echo "$SLURM_MEM_PER_NODE/$SLURM_MEM_PER_CPU" > memory\n'
    )
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("flag", "granted"), [("--mem=2G", "2048/"), ("--mem-per-cpu=1G", "/1024")]
)
@pytest.mark.parametrize("script", ["array", "gpu", "merge", "mpi"])
def test_memory_may_be_asked_for_in_either_way(cluster, recorder, tmp_path, script, flag, granted):
    size = ["--array=0", "--nodes=1", "--ntasks-per-node=1"]
    submit = ["sbatch", "--parsable", flag, *size, SCRIPTS / f"{script}.sbatch", "1"]
    job = cluster.run(*submit, folder=tmp_path, LINENEST=recorder)
    assert cluster.ending(job) == ["COMPLETED"]
    assert (tmp_path / "memory").read_text().strip() == granted


@pytest.mark.parametrize(
    ("n_ranks", "flags"),
    [(1, ["--gpus-per-node=1"]), (2, []), (2, ["--gpus-per-node=2"]), (2, ["--gres=gpu:2"])],
)
def test_each_rank_gets_a_card_however_they_are_asked_for(
    cluster, recorder, tmp_path, n_ranks, flags
):
    size = [f"--ntasks-per-node={n_ranks}", "--cpus-per-task=2", *flags]
    submit = ["sbatch", "--parsable", *size, SCRIPTS / "gpu.sbatch", "cube"]
    job = cluster.run(*submit, folder=tmp_path, LINENEST=recorder)
    assert cluster.ending(job) == ["COMPLETED"]
    assert sorted((tmp_path / "cards").read_text().split()) == ["0", "1"][:n_ranks]


@pytest.mark.parametrize(
    ("command", "added"), [("cube", ["--device", "cuda"]), ("run", ["--set", "device=cuda"])]
)
def test_the_gpu_script_asks_for_the_device(cluster, recorder, tmp_path, command, added):
    submit = ["sbatch", "--parsable", SCRIPTS / "gpu.sbatch", command, AWKWARD]
    job = cluster.run(*submit, folder=tmp_path, LINENEST=recorder)
    assert cluster.ending(job) == ["COMPLETED"]
    assert (tmp_path / "arguments").read_text().splitlines() == [command, AWKWARD, *added]
