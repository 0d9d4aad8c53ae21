"""`--shard`, `merge` and `status` on real fits."""

import resource
import runpy
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import linenest
from linenest.cli import run
from linenest.cube import job
from linenest.cube.costs import estimate_costs
from linenest.cube.options import CubeOptions
from linenest.cube.plan import plan_cube
from linenest.cube.spectrum.records import Flag
from linenest.io.cube import open_cube
from linenest.runner.shards import assign_shards
from linenest.samplers.protocol import Failure

differences = runpy.run_path(Path(__file__).parents[1] / "runner/same_results.py")["differences"]
GALAXY = {"n_pixels": 16, "n_channels": 48, "radius_arcsec": 50, "vmax": 30, "beam_arcsec": 20}
COMMANDS = {
    "cube": "cube in.fits --max-components 2 --workers 1",
    "survey": "survey list.csv --fwhm 60 --max-components 2 --workers 1",
}


@pytest.fixture(autouse=True)
def folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("linenest.cube.cubelets.SHORTEST_TASK_S", 0.005)
    linenest.mock_cube(**GALAXY).save("in.fits")
    wave_aa = np.arange(6150, 6250, 0.33)
    flux = 1 + 0.05 * np.random.default_rng(0).standard_normal(wave_aa.size)
    for centre_aa, depth in ((6192.8, 0.6), (6203.1, 0.35)):
        flux -= depth * np.exp(-0.5 * ((wave_aa - centre_aa) / 0.7) ** 2)
    np.savetxt("a.txt", np.transpose([wave_aa, flux, np.full_like(flux, 0.05)]))
    Path("list.csv").write_text("spectrum,ion,z\n" + "a.txt,CIV,3\nabsent.txt,CIV,3\n" * 2)


def linenest_command(line):
    return run(line.split())


@pytest.mark.parametrize(("kind", "n_items", "n_failed"), [("cube", 256, 0), ("survey", 4, 2)])
def test_seven_shards_merge_into_the_result_of_one_run(
    kind, n_items, n_failed, capsys, monkeypatch
):
    command = COMMANDS[kind]
    assert linenest_command(f"{command} -o one.h5") == 0
    summary = capsys.readouterr().out
    for number in (6, 0, 2, 3):
        assert linenest_command(f"{command} -o out.h5 --shard {number}/7") == 0
    assert linenest_command("merge out.h5") == 2
    out, err = capsys.readouterr()
    assert (out, "of 7 shards, these are missing: 1,4,5" in err) == ("", True)
    for number in (1, 4, 5):
        assert linenest_command(f"{command} -o out.h5 --shard {number}/7") == 0
    before = linenest.status("out.h5")

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert linenest_command("merge ../out.h5") == 0
    assert capsys.readouterr().out == summary.replace("one.h5", "out.h5")
    assert differences("../out.h5", "../one.h5") == []
    after = linenest.status("../out.h5")
    assert (before.state, after.state) == ("ready to merge", "finished")
    assert before.counts == after.counts
    assert (after.counts[0].done, after.n_failed) == (n_items, n_failed)
    assert before.failures == after.failures
    assert linenest_command("merge ../out.h5") == 2
    assert not Path("../out.h5.journal").exists()


def test_a_merge_refuses_a_changed_cube_or_option_and_loses_nothing():
    how = {"max_components": 1, "reference": "none", "workers": 1, "overwrite": True}
    assert linenest.fit_cube("in.fits", "out.h5", shard=(0, 2), **how) is None
    linenest.fit_cube("in.fits", "out.h5", shard="1/2", cold_below=8, **how)
    with pytest.raises(linenest.InputError, match=r"cold_below was None and is now 8\.0"):
        linenest.merge("out.h5")
    linenest.fit_cube("in.fits", "out.h5", shard="1/2", **how)
    original = Path("in.fits").read_bytes()
    fits.setval("in.fits", "OBJECT", value="another")
    with pytest.raises(linenest.InputError, match=r"input was .* Restore what has changed"):
        linenest.merge("out.h5", overwrite=True)
    Path("in.fits").write_bytes(original)
    assert (linenest.merge("out.h5").n_gauss >= 0).all()


def test_status_names_failed_pixels_before_and_after_the_merge(monkeypatch, capsys):
    def one_hangs(look, keys, noise, options, **how):
        records = job.blank_records(len(keys), options)
        records["flags"][keys == 35], records["failure"][keys == 35] = Flag.FAILED, Failure.HUNG
        return records

    monkeypatch.setattr(job, "decompose", one_hangs)
    for line in (f"{COMMANDS['cube']} -o out.h5 --shard 0/1", "merge out.h5"):
        linenest_command(line)
        capsys.readouterr()
        assert linenest_command("status out.h5") == 0
        assert "x = 3, y = 2: the sampler hung" in capsys.readouterr().out


def test_shards_of_a_cube_in_memory_are_joined_by_the_same_call(monkeypatch):
    how = {"max_components": 1, "reference": "none", "workers": 1}
    with fits.open("in.fits") as hdus:
        linenest.fit_cube(hdus, "out.h5", shard="0/1", **how)
        with pytest.raises(linenest.InputError, match="without shard="):
            linenest.merge("out.h5")
        monkeypatch.setattr(job, "decompose", None)
        assert (linenest.fit_cube(hdus, "out.h5", **how).n_gauss >= 0).all()


def test_a_disk_that_fills_during_the_merge_gives_no_result_and_loses_no_fit(capsys):
    command = f"{COMMANDS['cube']} --reference none -o"
    assert linenest_command(f"{command} one.h5") == 0
    assert linenest_command(f"{command} out.h5 --shard 0/1") == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for share in (0.3, 0.7, 0.99):
        n_bytes = int(share * Path("one.h5").stat().st_size)
        resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
        try:
            status = linenest_command("merge out.h5")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (status, "Make room" in capsys.readouterr().err) == (1, True)
    assert linenest_command("merge out.h5") == 0
    assert differences("out.h5", "one.h5") == []


def test_shards_get_equal_shares_of_a_small_galaxy_in_a_wide_field():
    mock = linenest.mock_cube(**GALAXY | {"n_pixels": 64, "radius_arcsec": 200})
    mock.save("wide.fits")
    cube, options = open_cube("wide.fits"), CubeOptions()
    plan, _ = plan_cube(cube, None, options, quiet=True)
    costs = estimate_costs(plan.job(cube, None, options, quiet=True), plan.sizes)
    has_line = mock.data.max(axis=0) > 6 * mock.options.rms
    n_lines = [has_line[box.slices].sum() for box in plan.cubelets]
    by_shard = np.bincount(assign_shards(costs, 5), n_lines)
    assert by_shard.max() < 1.2 * by_shard.mean()
