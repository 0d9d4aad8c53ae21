"""Slips at the command line, and flags that several commands must share."""

import shutil
import tomllib
from pathlib import Path

import pytest
from astropy.io import fits

import linenest
from linenest.cli import app, run

RELEASED = Path(__file__).parents[1] / "released" / "format1"
QUICK = ["--max-components=1", "--reference=none", "--workers=1", "--quiet"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("cube.h5", "galaxy.fits"):
        shutil.copyfile(RELEASED / name, name)


@pytest.mark.parametrize(
    "line",
    [
        "cube galaxy.fits -o ~no-such-user/out.h5",
        "cube ~no-such-user/galaxy.fits -o out.h5",
        "classify cube.h5 -o ~no-such-user/out.h5",
        "plot ~no-such-user/cube.h5 -o out.png",
        "report cube.h5 -o ~no-such-user/out.html",
        "status ~no-such-user/out.h5",
    ],
)
def test_an_unknown_home_folder_is_a_wrong_path(line, capsys):
    assert run(line.split()) == 2
    assert "~no-such-user" in capsys.readouterr().err


def test_survey_takes_lists_as_absorber_does():
    line = "survey list.csv -o out.h5 --lines 1548 1550 --fwhm 8 9"
    options = app.parse_args(line.split())[1].arguments["options"]
    assert (options.lines, options.fwhm) == (("1548", "1550"), (8, 9))


def test_demo_and_run_take_the_options_of_every_fit(capsys):
    flags, wanted = ["--sampler=multinest", "--method=paper", "--seed=0"], ["multinest", "paper", 0]
    options = app.parse_args(["demo", *flags])[1].arguments["options"]
    assert [options.sampler, options.method, options.seed] == wanted
    Path("job.toml").write_text('command = "cube"\ncube = "galaxy.fits"\nseed = 5\n')
    assert run(["run", "job.toml", "--print-job", *flags]) == 0
    job = tomllib.loads(capsys.readouterr().out)
    assert [job["sampler"], job["method"], job["seed"]] == wanted


def test_a_wrong_wdir_is_named(capsys):
    Path("job.yaml").write_text("wdir: elsewhere\ninput_datacube: galaxy.fits\nmax_ngauss: 1\n")
    assert run(["run", "job.yaml"]) == 2
    assert "--set wdir=" in capsys.readouterr().err


def test_classify_keeps_the_shards_of_a_new_run_and_the_mask(capsys):
    fits.writeto("mask.fits", (linenest.load("cube.h5").n_gauss > 1).astype("u1"))
    line = ["cube", "galaxy.fits", "--mask=mask.fits", "-o", "cube.h5", "--overwrite", *QUICK]
    assert run([*line, "--shard=0/1"]) == 0
    assert run(["classify", "cube.h5", "--reference=none"]) == 2
    assert "unfinished" in capsys.readouterr().err
    assert run(["merge", "cube.h5", "--workers=1"]) == 0
    assert linenest.load("cube.h5").options.max_components == 1
    assert run(["classify", "cube.h5", "-o", "mask.fits", "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err
