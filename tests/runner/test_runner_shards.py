"""Shards of a toy job, and what `status` says of it, within one process."""

import os
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_jobs import Squares, expected_rows

import linenest
from linenest.errors import InputError
from linenest.options.fitting import FitOptions
from linenest.options.running import ShardOptions
from linenest.runner import Command, claim_output, claim_run, progress, run_tasks
from linenest.runner.folders import as_ranges
from linenest.runner.shards import assign_shards, merging

N_TASKS = 20


@dataclass
class Stopping(Squares):
    stop_after: int = N_TASKS
    n_run: int = 0

    def run_task(self, index):
        if self.n_run == self.stop_after:
            raise KeyboardInterrupt
        self.n_run += 1
        progress.time.now_s += 10
        return super().run_task(index)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    clock.monotonic = lambda: clock.now_s
    monkeypatch.setattr(progress, "time", clock)


def every_fifth_fails(index, arrays):
    return [f"row {index}: bad"] * (index % 5 == 0)


def claim(folder, shard=None, seed=0, overwrite=False):
    running = ShardOptions(shard=shard, overwrite=overwrite, quiet=True)
    return claim_run(folder / "out.npy", Command("toy", {}, FitOptions(seed=seed)), running)


def work(folder, shard=None, seed=0, overwrite=False, stop_after=N_TASKS):
    """Return how many tasks were run."""
    job = Stopping(folder, os.getpid(), stop_after=stop_after)
    with claim(folder, shard, seed, overwrite) as output:
        how = {"fingerprint": {"seed": seed}, "failures": every_fifth_fails}
        tasks = run_tasks(job, [10] * N_TASKS, output=output, workers=1, quiet=True, **how)
        if not output.shard:
            with output.writing() as partial:
                np.save(partial, np.concatenate([task["rows"] for task in tasks]))
            np.testing.assert_array_equal(np.load(output.path), expected_rows(N_TASKS))
    return job.n_run


def interrupt(folder, shard, stop_after):
    with pytest.raises(KeyboardInterrupt):
        work(folder, shard, stop_after=stop_after)


@given(st.lists(st.integers(0, 1000), max_size=60), st.integers(1, 12))
def test_shards_differ_by_at_most_one_task(sizes, n_shards):
    loads = np.bincount(np.array(assign_shards(sizes, n_shards), int), sizes, n_shards)
    assert (len(loads), loads.sum()) == (n_shards, sum(sizes))
    assert np.ptp(loads) <= max(sizes, default=0)


def test_a_costly_column_of_a_cube_is_spread_over_the_shards():
    is_costly = np.arange(8 * 400) % 8 == 3
    counts = np.bincount(assign_shards([1] * is_costly.size, 8), is_costly)
    assert 30 < counts.min() <= counts.max() < 70


@pytest.mark.parametrize("shard", ["3/3", "-1/3", "1", "0/0", "1/", "/4", "0.5/2", "0/9999999", 2])
def test_a_bad_shard_is_refused(shard):
    with pytest.raises(InputError, match="with I from 0 to N - 1"):
        ShardOptions(shard=shard)


def test_missing_shards_are_spelt_as_sbatch_takes_them():
    assert as_ranges([9, 0, 2, 3, 5, 6, 7]) == "0,2,3,5-7,9"


@pytest.mark.parametrize("n_shards", [1, 7, 25])
def test_shards_do_each_task_once_and_the_merge_none(tmp_path, n_shards):
    assert sum(work(tmp_path, (number, n_shards)) for number in range(n_shards)) == N_TASKS
    assert work(tmp_path, f"0/{n_shards}") == 0
    assert linenest.status(tmp_path / "out.npy").state == "ready to merge"
    with merging():
        assert work(tmp_path) == 0
    assert not (tmp_path / "out.npy.journal").exists()


def test_a_whole_run_and_shards_take_up_each_others_work(tmp_path):
    interrupt(tmp_path, None, stop_after=6)
    n_by_shard = work(tmp_path, "0/2")
    assert n_by_shard == 10 - assign_shards([10] * N_TASKS, 2)[:6].count(0)
    assert work(tmp_path) == N_TASKS - 6 - n_by_shard


@pytest.mark.parametrize(
    ("first", "second"), [("0/2", "0/2"), ("0/2", None), (None, "1/2"), ("0/2", "1/3")]
)
def test_only_different_shards_of_one_job_run_together(tmp_path, first, second):
    with claim(tmp_path, first):
        with pytest.raises(InputError, match="another linenest job"):
            work(tmp_path, second, overwrite=True)
        if first:
            assert work(tmp_path, "1/2") == 10


@pytest.mark.parametrize(
    ("change", "named"),
    [({"shard": "1/2", "seed": 5}, "seed was 0 and is now 5"), ({"shard": "1/3"}, "in 2 shards")],
)
def test_a_shard_of_another_job_is_refused_at_once(tmp_path, change, named):
    work(tmp_path, "0/2")
    with pytest.raises(InputError, match=named):
        work(tmp_path, **change)
    assert linenest.status(tmp_path / "out.npy").shards == {"done": [0], "not started": [1]}
    assert work(tmp_path, **change, overwrite=True) > 0


def test_a_merge_neither_discards_work_nor_redoes_it(tmp_path):
    for shard in ("0/2", "1/2"):
        work(tmp_path, shard)
    with merging(), pytest.raises(InputError, match="seed was 0"):
        work(tmp_path, seed=1, overwrite=True)
    journal = tmp_path / "out.npy.journal/shard-1-of-2/fit.tasks"
    journal.write_bytes(journal.read_bytes()[:-1])
    with merging(), pytest.raises(InputError, match="shards 1 of 2"):
        work(tmp_path)
    assert work(tmp_path, "1/2") == 1
    with merging():
        assert work(tmp_path) == 0


def test_status_of_a_dead_run_and_a_live_one(tmp_path):
    with pytest.raises(InputError, match="no run has begun"):
        linenest.status(tmp_path / "out.npy")
    interrupt(tmp_path, None, stop_after=4)
    with (tmp_path / "out.npy.journal/fit.log").open("ab") as log:
        log.write(b'\n{"time": 17')
    interrupt(tmp_path, None, stop_after=4)
    status = linenest.status(tmp_path / "out.npy")
    assert (status.state, status.counts) == ("stopped", [(80, 200, "spectra")])
    assert (status.n_failed, status.failures) == (2, ["row 0: bad", "row 5: bad"])
    assert status.time_left_s == pytest.approx(12 * 10)
    assert "80 of 200 spectra (40%)" in repr(status)
    with claim(tmp_path):
        assert linenest.status(tmp_path / "out.npy").state == "running"


@pytest.mark.parametrize("shard", [None, "0/1"])
def test_status_does_not_offer_to_resume_or_merge_the_run_of_another_version(
    tmp_path, shard, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("importlib.metadata.version", lambda _: "0.0.9")
        work(tmp_path, shard) if shard else interrupt(tmp_path, None, stop_after=4)
    status = linenest.status(tmp_path / "out.npy")
    assert status.other_version == "0.0.9"
    assert "--overwrite" in repr(status)
    assert "resumes" not in repr(status)
    assert "linenest merge" not in repr(status)


@dataclass
class Sums:
    """A second stage, whose task i adds up the rows of the first's tasks i and i + 1."""

    first_pass: list

    def warm_up(self):
        pass

    def run_task(self, index):
        rows = [saved.read()["rows"]["square"] for saved in self.first_pass[index : index + 2]]
        return {"sum": np.array(np.concatenate(rows).sum())}


@pytest.mark.parametrize("shards", [None, ("0/2", "1/2")], ids=["no output", "after shards"])
def test_a_second_stage_reads_the_frozen_first_pass(tmp_path, shards):
    def first_stage(output):
        return run_tasks(Squares(tmp_path, os.getpid()), [1] * 6, output=output, workers=1)

    for shard in shards or ():
        with claim(tmp_path, shard) as output:
            first_stage(output)
    with merging(), claim(tmp_path) if shards else claim_output(None) as output:
        job = Sums(first_stage(output).frozen())
        second = run_tasks(job, [1] * 5, output=output, stage="sums", workers=2)
        assert [task["sum"] for task in second] == [1, 9, 8, 16, 66]


def test_status_of_shards_in_every_state(tmp_path):
    work(tmp_path, "0/4")
    interrupt(tmp_path, "1/4", stop_after=3)
    interrupt(tmp_path, "3/4", stop_after=2)
    with claim(tmp_path, "3/4"):
        status = linenest.status(tmp_path / "out.npy")
    assert status.shards == {"done": [0], "running": [3], "stopped": [1], "not started": [2]}
    assert (status.state, status.counts) == ("running", [(100, 200, "spectra")])
    assert status.time_left_s == pytest.approx(5 * 10)


@pytest.mark.parametrize("shard", [None, "0/2"])
def test_another_command_does_not_sweep_away_unfinished_work(tmp_path, shard):
    interrupt(tmp_path, shard, stop_after=4)
    with pytest.raises(InputError, match="another command"), claim_output(tmp_path / "out.npy"):
        pass
    assert work(tmp_path) == N_TASKS - 4
    (tmp_path / "out.npy").unlink()
    interrupt(tmp_path, shard, stop_after=4)
    with claim_output(tmp_path / "out.npy", overwrite=True) as output, output.writing() as partial:
        partial.touch()
    assert not (tmp_path / "out.npy.journal").exists()
