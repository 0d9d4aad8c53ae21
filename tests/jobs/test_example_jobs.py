"""Every file in jobs/, in the order of the manual, on inputs made smaller."""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from same_results import differences

import linenest
from linenest.cli import run
from linenest.workflows import WORKFLOWS

ROOT = Path(__file__).parents[2]
ORDER = re.findall(r"^\| `([\w-]+)\.toml`", (ROOT / "docs" / "jobs.md").read_text(), re.MULTILINE)
SMALLER = {
    "mock-cube": ["n_pixels=24", "radius_arcsec=110", "n_channels=80"],
    "many-cubes": ["region=8,12,8,12"],
    "calibrate": ["injections=100", "max_components=2"],
    "mock-profiles": ["n=24"],
    "survey": ["max_components=2"],
    "mock-train": ["max_components=2"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for path in [*ROOT.glob("jobs/*.toml"), *ROOT.glob("jobs/*.csv")]:
        shutil.copy(path, folder)
    for name in ORDER:
        settings = [f"--set={setting}" for setting in SMALLER.get(name, [])]
        assert run(["run", str(folder / f"{name}.toml"), "--workers=1", *settings]) == 0, name
    return folder


def test_each_command_has_an_example_and_the_manual_lists_them_all():
    examples = {path.stem: tomllib.loads(path.read_text()) for path in ROOT.glob("jobs/*.toml")}
    assert sorted(examples) == sorted(ORDER)
    assert {keys["command"] for keys in examples.values()} == WORKFLOWS.keys()


def test_the_examples_find_what_their_mocks_hold(folder):
    assert linenest.load(folder / "galaxy.h5").rings.pa == pytest.approx(120, abs=5)
    assert linenest.load(folder / "galaxy_cold.h5").rings.inc == pytest.approx(60)
    assert linenest.load(folder / "rings.h5").pa == pytest.approx(120, abs=5)
    assert "<html" in (folder / "galaxy.html").read_text()
    assert (folder / "field_cubes" / "galaxy.h5").is_file()
    truth = linenest.load(folder / "profiles.h5").truth["logn"]
    one, survey = (linenest.load(folder / f"{name}.h5") for name in ("absorber", "survey"))
    assert one.absorbers["logn_total"][0] == pytest.approx(truth[0], abs=0.1)
    assert np.median(abs(survey.absorbers["logn_total"] - truth)) < 0.05
    found = linenest.load(folder / "search.h5").absorbers
    assert list(found["z"]) == pytest.approx([3.0, 3.0], abs=0.002)


@pytest.mark.parametrize(
    "name", ["calibration", "rings", "profiles", "absorber", "survey", "model", "search"]
)
def test_a_results_printed_job_makes_it_again(command, folder, name):
    job, again = folder / f"{name}-again.toml", folder / f"{name}-again.h5"
    job.write_text(command("run", folder / f"{name}.h5", "--print-job").out)
    command("run", job, "-o", again, "--workers=1")
    assert differences(again, folder / f"{name}.h5") == []


def test_many_cubes_print_their_job(command, folder):
    keys = tomllib.loads(command("run", folder / "field.h5", "--print-job").out)
    assert (keys["command"], keys["cube"]) == ("cube", [str(folder / "galaxy.fits")])
