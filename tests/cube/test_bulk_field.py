"""The ring step: finding the galaxy, the iteration, the classes and `linenest classify`."""

import gzip
import json
import math
import shutil

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from galaxy_mocks import turbulent_cloud

import linenest
from linenest.cli import run
from linenest.cube import job
from linenest.cube.cubelets import Box
from linenest.cube.kinematics import classify, iteration, source
from linenest.cube.kinematics.reference import Reference
from linenest.cube.options import ClassOptions
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.patch import Grid
from linenest.rings.foreground import Foreground, Lines

PLAIN = {"cold_share": 0, "warm_share": 0, "beam_arcsec": 20, "n_channels": 64, "vmax": 80}
DISC = PLAIN | {"n_pixels": 32, "radius_arcsec": 120, "offset_pixels": (1.5, -1), "pa": 130}
SMALL = PLAIN | {"n_pixels": 18, "radius_arcsec": 70}
CROWD = {"displaced_share": 0.4, "displaced_kms": 40, "foreground_snr": 30, "foreground_kms": -30}
FIT = {"max_components": 3, "workers": 1, "quiet": True, "effort": 0.25, "disc": "2d"}


def fit_mock(mock, *arguments, **options):
    return linenest.fit_cube(mock.hdus(), *arguments, **FIT | options)


def share_right(result, mock, path="maps/bulk/velocity"):
    return np.mean(np.abs(result[path] - mock.maps["bulk"].velocity)[mock.disc] < 4)


def assert_is_the_disc(rings, mock):
    assert (rings.x0, rings.y0) == pytest.approx((mock.x0, mock.y0), abs=0.5)
    assert (rings.vsys, rings.pa) == pytest.approx((1000, mock.options.pa), abs=2)
    assert rings.inc == pytest.approx(mock.options.inc, abs=5)


@pytest.fixture(scope="module")
def disc():
    return linenest.mock_cube(**DISC)


@pytest.fixture(scope="module")
def result(disc, tmp_path_factory):
    return fit_mock(disc, tmp_path_factory.mktemp("disc") / "disc.h5", distance=5, effort=1)


@pytest.fixture
def copy(result, tmp_path):
    return shutil.copy(result.stored.path, tmp_path / "copy.h5")


def test_a_plain_disc_converges_on_the_truth(result, disc):
    assert_is_the_disc(result.rings, disc)
    assert share_right(result, disc) > 0.9
    assert share_right(result, disc, "maps/reference") > 0.95
    with h5py.File(result.stored.path) as file:
        assert file["rings"].attrs["converged"]
        assert len(file["rings/residuals"]) >= 2
        assert file["rings/residuals"][-1] < 4
    flux = dict(result.totals.iterrows("name", "flux"))
    assert flux["bulk"] + flux["non_circular"] == pytest.approx(flux["model"], rel=0.005)


def test_the_radial_profiles_and_the_smearing_match_the_truth(result, disc):
    table = Table.read(result.stored.path, path="rings/table")[2:5]
    brightness = np.interp(
        table["radius_arcsec"], disc.rings["radius_arcsec"], disc.rings["surface_brightness"]
    )
    np.testing.assert_allclose(table["surface_brightness"], brightness, rtol=0.12)
    np.testing.assert_allclose(table["dispersion_corrected"], 8, rtol=0.12)
    assert (table["dispersion"] > table["dispersion_corrected"]).all()
    true_kms = np.sqrt(disc.maps["bulk"].dispersion ** 2 - 8**2)[disc.disc]
    assert np.median(result["maps/beam_smearing"][disc.disc] / true_kms) == pytest.approx(
        1, abs=0.2
    )


@pytest.mark.parametrize("is_masked", [False, True])
def test_brighter_foreground_and_displaced_gas_do_not_capture_the_fit(is_masked):
    mock = linenest.mock_cube(**DISC, **CROWD, companion_snr=40, companion_kms=60)
    crowded = fit_mock(mock, mask=mock.hdus()["TRUE_DISC"] if is_masked else None)
    assert_is_the_disc(crowded.rings, mock)
    assert share_right(crowded, mock) > 0.8 > 0.3 > share_right(crowded, mock, "maps/moment1")
    assert np.nanmedian(crowded["maps/foreground/velocity"]) == pytest.approx(970, abs=4)
    displaced = crowded["maps/non_circular/velocity"] - mock.maps["displaced"].velocity
    assert np.nanmedian(np.abs(displaced)) < 2
    both = int(ComponentClass.COLD | ComponentClass.FOREGROUND)
    assert not (crowded["components/class"] & both == both).any()
    assert "gas at 9" in repr(crowded)


def test_a_slow_dwarf_that_fills_its_mask_is_not_taken_for_foreground():
    slow = {"vmax": 30, "rotation_curve": "solid", "cold_share": 0.35, "warm_share": 0.35}
    mock = linenest.mock_cube(**DISC | slow)
    dwarf = fit_mock(mock, mask=mock.hdus()["TRUE_DISC"])
    assert "maps/foreground/velocity" not in dwarf.keys()  # noqa: SIM118
    assert share_right(dwarf, mock) > 0.9


def test_displaced_gas_does_not_capture_the_thick_disc():
    plain = {"cold_share": 0, "warm_share": 0, "displaced_share": 0.4}
    mock = linenest.mock_cube(n_pixels=48, radius_arcsec=180, **plain)
    result = fit_mock(mock, disc="auto")
    assert result.rings.vsys == pytest.approx(1000, abs=2)
    assert share_right(result, mock) > 0.85


@pytest.mark.parametrize("seed", [0, 2])
def test_a_disc_whose_components_are_clumps_is_fitted_whole(seed):
    mock = linenest.mock_cube(**DISC | {"snr": 1.7, "scale_length": 5, "seed": seed})
    faint = fit_mock(mock, max_components=1, spatial="off")
    assert (faint.n_gauss[mock.disc] > 0).mean() < 0.5
    assert faint.rings.pa == pytest.approx(130, abs=6)


def test_thinned_grids_give_the_same_disc(result, disc, monkeypatch):
    monkeypatch.setattr(source, "MAX_PIXELS", 200)
    monkeypatch.setattr(iteration, "MAX_PIXELS", 300)
    thinned = linenest.classify(result, fix={"x0": disc.x0}, disc="2d")
    assert thinned.rings.x0 == pytest.approx(disc.x0)
    assert_is_the_disc(thinned.rings, disc)
    assert share_right(thinned, disc, "maps/reference") > 0.9
    model_kms = thinned.rings.model_field()[disc.disc]
    np.testing.assert_allclose(model_kms, thinned["maps/reference"][disc.disc], atol=0.01)


def test_an_unsettled_iteration_is_not_called_converged(result, monkeypatch):
    monkeypatch.setattr(iteration, "STILL_GROWING", 0.0)
    capped = linenest.classify(result, max_iterations=3, disc="2d")
    assert not capped.rings.converged
    assert len(capped["rings/residuals"]) == 3
    assert "NOT converged" in repr(capped)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"inc": 88}, "Edge-on"),
        ({"snr": 1e-3, "foreground_snr": 20, "n_pixels": 12}, "No rotating disc"),
        ({"vmax": 0}, "No rotat"),
        ({"radius_arcsec": 10}, "Too few"),
    ],
)
def test_no_bulk_field_is_made_up(changes, reason):
    found = fit_mock(linenest.mock_cube(**SMALL | changes), max_components=2, cold_below=7)
    assert not found.has_bulk
    assert not found.rings.converged
    assert math.isnan(found.rings.pa)
    assert found.rings.reason.startswith(reason)
    assert f"No bulk field. {reason}" in repr(found)
    for path in ("bulk/velocity", "non_circular/intensity", "reference"):
        assert np.isnan(found[f"maps/{path}"]).all()
    assert (
        np.isfinite(found["maps/cold/velocity"]).any()
        or np.isfinite(found["maps/warm/velocity"]).any()
    )


def test_a_turbulent_cloud_gets_no_bulk_field_unless_the_user_insists(disc):
    cloud = fits.PrimaryHDU(turbulent_cloud(2), disc.hdus()[0].header)
    found = linenest.fit_cube(cloud, **FIT | {"max_components": 1})
    assert found.rings.reason.startswith("No rotating disc")
    assert linenest.classify(found, prior={"inc": (50, 10)}).has_bulk


def test_kinematic_classes():
    """The disc recedes at 100 km/s from a systemic 0; the last pixel is past its edge."""
    maps = np.full((1, 4), 100.0), np.zeros((1, 4)), np.array([[True, True, True, False]])
    foreground = Foreground(105.0, 115.0, np.array([110.0]), 0.0, 1.0, 1.0)
    reference = Reference(Grid(Box(0, 1, 0, 4)), *maps, 8.0, 0.0, [foreground])
    velocity = np.array([[-60, 60, 95, 111], [20, np.nan, 102, np.nan], [98, np.nan, 160, np.nan]])
    ones = np.ones((3, 1, 4))
    members = reference.classes(Lines(ones, velocity[:, None], ones), ClassOptions())
    assert {name: sorted(velocity[member[:, 0]]) for name, member in members.items()} == {
        "bulk": [98, 102],
        "non_circular": [-60, 20, 60, 95, 160],
        "high_velocity": [-60, 160],
        "foreground": [111],
    }


def test_a_reference_on_another_grid_and_in_other_units(disc, copy, tmp_path):
    coarse = linenest.mock_cube(**DISC | {"n_pixels": 24, "pixel_arcsec": 13})
    field = coarse.hdus()["TRUE_BULK_VELOCITY"]
    field.header["BUNIT"] = "m/s"
    fits.writeto(tmp_path / "field.fits", 1e3 * field.data, field.header)
    assert run(["classify", str(copy), "--reference", str(tmp_path / "field.fits")]) == 0
    redone = linenest.load(copy)
    assert share_right(redone, disc, "maps/reference") > 0.95
    assert share_right(redone, disc) > 0.9
    assert_is_the_disc(redone.rings, disc)
    assert "nearest to field.fits" in repr(redone)

    fits.writeto(tmp_path / "far.fits", 1e3 * field.data + 4e6, field.header)
    with pytest.raises(linenest.InputError, match=r"far\.fits.*outside the cube's"):
        fit_mock(disc, tmp_path / "new.h5", reference=tmp_path / "far.fits")


def test_classify_replaces_the_classes_and_nothing_else(result, copy, tmp_path, capsys):
    other = tmp_path / "other.h5"
    assert (
        run(["classify", str(copy), "-o", str(other), "--reference", "none", "--cool", "5,9"]) == 0
    )
    assert copy.read_bytes() == result.stored.path.read_bytes()
    cool = linenest.load(other)
    is_cool = cool["components/class"] & int(ComponentClass.COOL) > 0
    sigma = cool["components/dispersion"]
    np.testing.assert_array_equal(is_cool, (sigma >= 5) & (sigma < 9))
    assert run(["classify", str(copy), "-o", str(other)]) == 2
    assert run(["classify", str(other), "--cold-below", "7", "--seed", "3"]) == 0
    assert "--cool is kept" in capsys.readouterr().err
    kept = linenest.classify(other, cool=None, quiet=True)
    options = kept.options
    assert (options.reference, options.cold_below, options.cool) == ("none", 7, None)
    np.testing.assert_array_equal(
        kept["components/class"] & int(ComponentClass.COLD) > 0, sigma < 7
    )
    with h5py.File(other) as file:
        assert json.loads(file["rings"].attrs["sampling"])["seed"] == 3
    assert run(["classify", str(other), "--reset", "--disc", "2d"]) == 0
    again = linenest.load(other)
    assert (again.keys(), again.options) == (result.keys(), result.options)
    for path in set(result.keys()) - {"sky_wcs", "profile", "galaxy"}:  # these need the cube
        assert again[path].tobytes() == result[path].tobytes(), path
    assert sorted(file.name for file in tmp_path.iterdir()) == ["copy.h5", "other.h5"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--fix x0=500", "far outside"), ("--cool 9,5", "--cool"), ("--reference no.fits", "no.fits")],
)
def test_bad_options_leave_the_result_alone(flags, message, result, copy, capsys):
    assert run(["classify", str(copy), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert copy.read_bytes() == result.stored.path.read_bytes()


def break_the_ring_step(monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(classify, "iterate", fail)


def test_a_failing_ring_step_loses_nothing(result, copy, tmp_path, monkeypatch, capsys):
    linenest.mock_cube(**SMALL).save(tmp_path / "in.fits")
    break_the_ring_step(monkeypatch, ValueError("singular"))
    flags = ["--max-components", "1", "--workers", "1"]
    assert run(["cube", str(tmp_path / "in.fits"), "-o", str(tmp_path / "out.h5"), *flags]) == 1
    assert "The ring step failed (ValueError: singular)" in capsys.readouterr().out
    with pytest.raises(ValueError, match="singular"):
        linenest.classify(copy)
    assert copy.read_bytes() == result.stored.path.read_bytes()
    monkeypatch.undo()
    assert linenest.classify(tmp_path / "out.h5").rings.pa == pytest.approx(45, abs=3)


def test_a_run_stopped_in_the_ring_step_resumes_with_no_refit(tmp_path, monkeypatch):
    cube, out = tmp_path / "in.fits.gz", tmp_path / "out.h5"
    with gzip.open(cube, "wb") as packed:
        linenest.mock_cube(**SMALL).hdus()[0].writeto(packed)
    break_the_ring_step(monkeypatch, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        linenest.fit_cube(cube, out, **FIT)
    monkeypatch.undo()
    monkeypatch.delattr(job.CubeJob, "run_task")
    stale = tmp_path / "out.h5.journal" / "unpacked"
    stale.mkdir()
    (stale / "left-by-a-kill").touch()
    assert linenest.fit_cube(cube, out, pa_order=1, **FIT).has_bulk
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.fits.gz", "out.h5"]
