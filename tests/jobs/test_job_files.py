"""TOML job files, and the job that a result prints."""

import inspect
import shutil
import tomllib
from pathlib import Path
from typing import get_args

import pytest
import tomli_w
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from same_results import differences

import linenest
from linenest.api.toml_job import format_toml, parse_settings
from linenest.workflows import WORKFLOWS, imported

RELEASED = Path(__file__).parents[1] / "released" / "format1"
QUICK = (
    'command = "cube"\ncube = "galaxy.fits"\nmax_components = 2\nreference = "none"\nworkers = 1\n'
)


@pytest.fixture
def folder(tmp_path, small_cube, monkeypatch):
    """A folder with a cube and a job, which is not the working folder."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / 'my "field"').mkdir()
    shutil.copy(small_cube, folder)
    (folder / "job.toml").write_text(QUICK + 'output = "out.h5"\n')
    return folder


@pytest.mark.parametrize("workflow", WORKFLOWS.values(), ids=WORKFLOWS)
def test_a_declared_workflow_is_a_command_a_function_and_a_job(workflow, command):
    shown = command(*workflow.command.split(), "--help").out
    fields = imported(workflow.options).model_fields
    assert "--line-table" not in shown  # the fit sets it, for its result to keep
    for name in {*list(workflow.inputs)[1:], "output", "overwrite", *fields} - {"line_table"}:
        assert f"--{name.replace('_', '-')} " in shown
    function = getattr(linenest, workflow.function.partition(":")[2])
    assert ("--shard" in shown) == ("shard" in inspect.signature(function).parameters)
    assert ("--workers" in shown) == ("workers" in inspect.signature(function).parameters)
    assert {imported(place).kind for place in workflow.results.values()} == {*workflow.results}
    # TOML has no null, so a printed job leaves None out, and that must mean the same.
    assert all(f.default is None for f in fields.values() if type(None) in get_args(f.annotation))


def test_a_job_file_flags_python_and_shards_give_one_result(command, folder):
    flags = ["--max-components=2", "--reference=none", "--workers=1"]
    command("cube", folder / "galaxy.fits", "-o", "flags.h5", *flags)
    assert "Components" in command("run", folder / "job.toml").out
    assert linenest.run(folder / "job.toml", "python.h5").options.max_components == 2
    for shard in ("0/2", "1/2"):
        command("run", folder / "job.toml", "-o", "shards.h5", "--shard", shard)
    command("merge", "shards.h5", "--workers=1")
    for other in (folder / "out.h5", "python.h5", "shards.h5"):
        assert differences("flags.h5", other) == []


def test_a_results_own_job_makes_it_again_from_anywhere(command, folder, monkeypatch):
    mask = fits.PrimaryHDU((fits.getdata(folder / "galaxy.fits").max(axis=0) > 0.008).astype("u1"))
    mask.writeto("mask.fits")
    flags = ["--mask=mask.fits", "--seed=7", "--cool=5,12", "--fix=inc=55", "--workers=1"]
    command("cube", folder / "galaxy.fits", "-o", "first.h5", "--reference=none", *flags)
    (folder / "again.toml").write_text(command("run", "first.h5", "--print-job").out)
    monkeypatch.chdir(folder)
    assert "already exists" in command("run", "again.toml", status=2)
    command("run", "again.toml", "-o", "second.h5", "--workers=1")
    assert differences("second.h5", "../first.h5") == []


def test_paths_start_at_the_job_file_but_those_set_start_here(command, folder):
    (folder / "job.toml").write_text(QUICK.replace('"none"', '"model.fits"') + 'mask = "a.fits"')
    settings = ["--set", "mask=007", "--set", "Max-Components=", "--set", "beam=30,20,-5"]
    keys = tomllib.loads(command("run", folder / "job.toml", "--print-job", *settings).out)
    assert keys["cube"] == str(folder / "galaxy.fits")
    assert keys["reference"] == str(folder / "model.fits")
    assert keys["mask"] == str(folder.parent / "007")
    assert (keys["max_components"], keys["beam"]) == (4, [30, 20, -5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (QUICK + "max_componets = 3", "Did you mean max_components?"),
        (QUICK + "ouput = 'out.h5'", "Did you mean output?"),
        (QUICK + "max-components = 3", "given twice"),
        (QUICK + "seed = -1", "seed=-1 is not valid"),
        (QUICK + "mask = 3", "give the path of a file"),
        (QUICK + "mask = mask.fits", "line 6"),
        (QUICK + "[options]\nseed = 1", "no sections"),
        (QUICK + "output = 'job.toml'\noverwrite = true", "its own output"),
        (QUICK, "names no output"),
        ("command = 'cub'", "Did you mean cube?"),
        ("command = 'cube'", "cube is missing"),
        ("comand = 'cube'", "command is missing"),
        ("command = 'mock cube'\noutput = 'a.fits'\nshard = '0/2'", "cannot be split"),
        ("#" * 2**21, "over 1 MB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_job_is_refused_by_name(command, folder, text, cause):
    (folder / "job.toml").write_text(text)
    message = command("run", folder / "job.toml", status=2)
    assert cause in message
    assert "job.toml" in message


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(command, folder):
    expected = command("run", folder / "job.toml", "--print-job").out
    text = (folder / "job.toml").read_text().replace("\n", "\r\n")
    (folder / "job.toml").write_bytes(text.encode("utf-8-sig"))
    assert command("run", folder / "job.toml", "--print-job").out == expected


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("cube", {"command": "cube"}),
        ("calibration", {"command": "calibrate", "cube": "galaxy.fits"}),
        ("rings", {"command": "rings"}),
        ("absorber", {"command": "absorber", "z": 3.0}),
        ("survey", {"command": "survey"}),
    ],
)
def test_a_released_result_prints_what_it_knows_as_a_valid_job(command, tmp_path, name, known):
    printed = command("run", RELEASED / f"{name}.h5", "--print-job").out
    assert known.items() <= tomllib.loads(printed).items()
    assert ("not recorded" in printed) == (name != "cube")
    (tmp_path / "job.toml").write_text(printed)
    assert "seed = " in command("run", tmp_path / "job.toml", "--print-job").out


def test_an_input_from_memory_is_not_left_out_silently(command, folder):
    with fits.open(folder / "galaxy.fits") as hdus:
        mask = fits.PrimaryHDU((hdus[0].data[30] > 0.005).astype("u1"))
    linenest.fit_cube(folder / "galaxy.fits", "out.h5", mask, 1, reference="none", quiet=True)
    assert "# mask was an object in memory" in command("run", "out.h5", "--print-job").out
    assert "in memory" in command("run", "out.h5", "-o", "again.h5", status=2)


@given(st.text(min_size=1), st.text())
def test_text_stays_text_in_a_printed_job(path, note):
    assert tomllib.loads(format_toml({"cube": path}, [note])) == {"cube": path}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=4))
def test_numbers_are_set_alike_with_and_without_brackets(numbers):
    bare = parse_settings([f"window={','.join(map(repr, numbers))}"])["window"]
    assert parse_settings([tomli_w.dumps({"window": numbers})])["window"] == numbers
    assert list(map(float, bare)) == numbers
