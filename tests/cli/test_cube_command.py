"""The command line: exit statuses, streams, and the same result from any number of processes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import linenest
from linenest.api import demo
from linenest.cli import run
from linenest.cube import job
from linenest.cube.mock.generate import mock_cube
from linenest.cube.spectrum.records import Flag
from linenest.samplers.protocol import Failure

GALAXY = {"n_pixels": 14, "n_channels": 48, "radius_arcsec": 45, "vmax": 30, "beam_arcsec": 20}
COMMAND = [sys.executable, "-m", "linenest"]
TWO_RANKS = [str(Path(sys.executable).with_name("mpiexec")), "-n", "2"]


@pytest.fixture(autouse=True)
def folder_with_cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mock_cube(**GALAXY).save("in.fits")


def test_help_and_version_import_nothing_heavy():
    script = (
        "import sys; from linenest.cli import run; run(['--version']); run(['cube', '--help']);"
        "print({'numpy', 'astropy', 'h5py', 'numba', 'mpi4py'} & set(sys.modules))"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert (lines[0], lines[-1]) == (linenest.__version__, "set()")
    assert any("--max-components" in line for line in lines)


def test_one_process_two_workers_and_two_ranks_agree(capsys):
    arguments = ["cube", "in.fits", "--max-components", "2", "--reference", "none", "-o"]
    assert run([*arguments, "one.h5", "--workers", "1"]) == 0
    summary, progress = capsys.readouterr()
    assert "radio convention" in summary
    assert "not thermal phases" in " ".join(summary.split())
    assert "196 of 196 spectra" in progress
    assert run([*arguments, "two.h5", "--workers", "2", "--quiet"]) == 0
    assert capsys.readouterr().err == ""
    ranks = subprocess.check_output([*TWO_RANKS, *COMMAND, *arguments, "mpi.h5"], timeout=200)
    assert ranks.decode() == summary.replace("one.h5", "mpi.h5")
    one = linenest.load("one.h5")
    for other in map(linenest.load, ("two.h5", "mpi.h5")):
        for path in one.keys():  # noqa: SIM118
            if path != "sky_wcs":  # by bytes, since tables with NaN never compare equal
                assert other[path].tobytes() == one[path].tobytes(), path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.fits", "--output"),
        ("in.fits -o out.h5 --max-components 40", "--max-components 40"),
        ("in.fits -o out.h5 --max-comp 3", "Did you mean --max-components?"),
        ("in.fits -o out.h5 --select best", "--select best"),
        ("in.fits -o out.h5 --workers 0", "--workers 0"),
        ("in.fits -o out.h5 --cold-below nan", "--cold-below nan"),
        ("in.fits -o out.h5 --beam 30 -1 0", "--beam"),
        ("in.fits -o out.h5 --rho 2", "--rho"),
        ("in.fits -o out.h5 --rest-frequency 115GHz --distance 3", "--distance"),
        ("in.fits -o out.h5 --mask absent.fits", "absent.fits"),
        ("in.fits -o out.h5 --region 20 30 0 5", "region"),
        ("absent.fits -o out.h5", "absent.fits"),
        ("in.fits -o nowhere/out.h5", "nowhere"),
        ("in.fits -o in.fits --overwrite", "is an input"),
        ("in.fits[0] -o in.fits --overwrite", "is an input"),
    ],
)
def test_bad_input_gives_status_2_and_one_line(arguments, message, capsys):
    assert run(["cube", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["in.fits"]


def test_a_bad_flag_is_reported_once_under_mpi():
    command = [*TWO_RANKS, *COMMAND, "cube", "in.fits", "-o", "out.h5", "--seed", "-1"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (ended.returncode, ended.stderr.count("--seed")) == (2, 1)


def test_failed_fits_are_counted_and_all_failing_gives_status_1(monkeypatch, capsys):
    def hung(look, keys, noise, options, **how):
        records = job.blank_records(len(keys), options)
        records["flags"], records["failure"] = Flag.FAILED, Failure.HUNG
        return records

    monkeypatch.setattr(job, "decompose", hung)
    assert run(["cube", "in.fits", "-o", "out.h5", "--workers", "1"]) == 1
    out, err = capsys.readouterr()
    assert "196 as the sampler hung" in out
    assert "every fit failed" in err


def test_the_demo_leaves_a_cube_a_result_and_a_picture(monkeypatch):
    monkeypatch.setattr(demo, "mock_cube", lambda: mock_cube(**GALAXY))
    assert run(["demo", "-o", "new/demo", "--workers", "1"]) == 0
    assert sorted(path.suffix for path in Path("new/demo").iterdir()) == [".fits", ".h5", ".png"]
    assert (linenest.load("new/demo/galaxy.h5").n_gauss > 0).sum() > 30
    assert run(["demo", "-o", "new/demo"]) == 2


def test_a_region_gives_the_same_fits_inside_and_none_outside():
    how = {"max_components": 1, "reference": "none", "spatial": "off", "workers": 1}
    whole = linenest.fit_cube("in.fits", **how)
    part = linenest.fit_cube("in.fits", region=(5, 99, 3, 9), **how)
    inside = np.zeros((14, 14), bool)
    inside[3:9, 5:] = True
    np.testing.assert_array_equal(part.n_gauss, np.where(inside, whole.n_gauss, -1))
    velocity_kms = np.where(inside, whole["components/velocity"], np.nan)
    np.testing.assert_allclose(part["components/velocity"], velocity_kms)
