"""The journal and the claim on an output, within one process."""

import os
import resource
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toy_jobs import Squares, expected_rows

from linenest.errors import InputError
from linenest.runner import Journal, RunError, claim_output, run_tasks
from linenest.runner.job import decode, encode

names = st.text("abc_/", min_size=1, max_size=4)
fields = st.tuples(names, st.sampled_from(["f4", ">f8", "i2", "?", "U5", "(2,3)f8"]))
records = st.lists(fields, min_size=1, max_size=4, unique_by=lambda field: field[0]).map(np.dtype)


def run(folder, output, n_tasks=4, **options):
    job = Squares(folder, os.getpid())
    return run_tasks(job, [10] * n_tasks, output=output, workers=1, **options)


def take_ran(folder):
    """Return the indices of the tasks run since the last call."""
    files = list(folder.glob("ran-*"))
    for file in files:
        file.unlink()
    return sorted(int(file.name.split("-")[2]) for file in files)


@given(st.dictionaries(names, arrays.arrays(records, 3)))
def test_arrays_survive_encoding(task):
    decoded = decode(encode(task))
    assert list(decoded) == list(task)
    for name, array in task.items():
        assert (decoded[name].dtype, decoded[name].tobytes()) == (array.dtype, array.tobytes())


@given(
    order=st.permutations(range(6)),
    share=st.floats(0, 1, exclude_max=True),
    damage=st.sampled_from(["cut", "flip", "zeros"]),
)
def test_damage_loses_only_the_tasks_from_there_on(order, share, damage):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.tasks")
        journal = Journal(path, 6, {"seed": 1})
        ends = {}
        for index in order:
            journal.append(index, encode({"x": np.arange(index + 1) - 1}))
            ends[index] = path.stat().st_size
        whole = path.read_bytes()
        at = int(share * len(whole))
        tails = {"cut": b"", "flip": bytes([whole[at] ^ 1]) + whole[at + 1 :], "zeros": bytes(999)}
        damaged = whole[:at] + tails[damage]
        path.write_bytes(damaged)

        resumed = Journal(path, 6, {"seed": 1})
        lost = [index for index in range(6) if damaged[: ends[index]] != whole[: ends[index]]]
        assert resumed.unfinished() == lost
        for index in lost:
            resumed.append(index, encode({"x": np.arange(index + 1) - 1}))
        reread = [task["x"].tolist() for task in Journal(path, 6, {"seed": 1})]
        assert reread == [list(range(-1, index)) for index in range(6)]


def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    journal = Journal(tmp_path / "fit.tasks", 2, {})
    journal.append(0, encode({"x": np.arange(3)}))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(RunError, match="cannot save finished work"):
            journal.append(1, encode({"x": np.arange(1000)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert Journal(tmp_path / "fit.tasks", 2, {}).unfinished() == [1]


def test_a_failed_write_keeps_the_old_result_and_the_work(tmp_path):
    path = tmp_path / "out.npy"
    path.write_text("old")

    def attempt(write):
        with claim_output(path, overwrite=True) as output:
            finished = run(tmp_path, output, fingerprint={"limit": float("nan"), "shape": (1, 2)})
            with output.writing() as partial:
                partial.write_text("half")
                write(partial, np.concatenate([task["rows"] for task in finished]))

    with pytest.raises(ZeroDivisionError):
        attempt(lambda *_: 1 / 0)
    assert (path.read_text(), take_ran(tmp_path)) == ("old", [0, 1, 2, 3])
    attempt(np.save)
    assert take_ran(tmp_path) == []
    np.testing.assert_array_equal(np.load(path), expected_rows(4))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"fingerprint": {"options": {"seed": 2, "m": 3}}}, "options.seed was 1 and is now 2. "),
        ({"fingerprint": {"options": {"seed": 1, "m": 3}}, "n_tasks": 5}, "task_split was"),
    ],
)
def test_other_options_never_mix_with_old_work(tmp_path, change, named):
    with claim_output(tmp_path / "out.npy") as output:
        run(tmp_path, output, fingerprint={"options": {"seed": 1, "m": 3}})
    take_ran(tmp_path)
    with pytest.raises(InputError, match=named), claim_output(tmp_path / "out.npy") as output:
        run(tmp_path, output, **change)
    with claim_output(tmp_path / "out.npy") as output:
        run(tmp_path, output, fingerprint={"options": {"m": 3, "seed": 1}})
    assert take_ran(tmp_path) == []
    with claim_output(tmp_path / "out.npy", overwrite=True) as output:
        finished = run(tmp_path, output, **change)
    assert take_ran(tmp_path) == list(range(len(finished)))


@pytest.mark.parametrize(
    ("name", "overwrite", "message"),
    [
        ("result.h5", False, "already exists. Add --overwrite"),
        ("cube.fits", True, "is an input"),
        ("link.fits", True, "is an input"),
        (".", True, "is a folder"),
        ("absent/out.h5", False, "cannot write in the folder"),
        ("cube.fits/out.h5", False, "cannot write in the folder"),
    ],
)
def test_a_bad_output_is_refused_and_nothing_touched(tmp_path, name, overwrite, message):
    (tmp_path / "result.h5").write_text("result")
    (tmp_path / "cube.fits").write_text("cube")
    (tmp_path / "link.fits").symlink_to("cube.fits")
    inputs = [tmp_path / "cube.fits", None]
    with (
        pytest.raises(InputError, match=message),
        claim_output(tmp_path / name, inputs=inputs, overwrite=overwrite),
    ):
        pass
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["cube", "cube", "result"]


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    path = tmp_path / "out.h5"
    with claim_output(path) as output:
        path.write_text("theirs")
        with pytest.raises(InputError, match="already exists"), output.writing() as partial:
            partial.write_text("ours")
    assert path.read_text() == "theirs"


def test_a_claim_that_did_no_work_leaves_nothing(tmp_path):
    with claim_output(tmp_path / "out.h5"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_no_tasks_is_an_empty_run(tmp_path):
    assert list(run(tmp_path, None, n_tasks=0)) == []
