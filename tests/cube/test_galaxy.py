"""What is measured and drawn of a whole galaxy, against the truths of a particle mock."""

import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from disc_mocks import Galaxy, observe, source_mask
from galaxy_mocks import (
    at_redshift,
    true_circular_speed,
    true_density,
    true_flux,
    true_profile,
    true_width,
    with_foreground,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import linenest
from linenest.cli import run
from linenest.cube.galaxy.widths import line_widths
from linenest.rings.rest_frame import RestFrame

GALAXY = Galaxy(radius_arcsec=75, inc=55, vmax=110, profile="flat", brightness=1.5)
Z, DISTANCE_MPC = 0.09, 400.0
FIT = {"max_components": 2, "workers": 1, "quiet": True, "effort": 0.25}


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    folder, cube = tmp_path_factory.mktemp("far"), at_redshift(observe(GALAXY), Z)
    cube.writeto(folder / "far_cube.fits")
    source_mask(cube).writeto(folder / "far_mask.fits")
    files = (folder / name for name in ("far_cube.fits", "far.h5", "far_mask.fits"))
    return linenest.fit_cube(*files, distance=DISTANCE_MPC, **FIT)


@given(st.floats(-0.01, 3), st.sampled_from(["radio", "optical", "relativistic"]))
def test_the_rest_frame_follows_from_the_frequencies(z, convention):
    def velocity(ratio):
        speeds = {"radio": 1 - ratio, "optical": 1 / ratio - 1}
        return 299792.458 * speeds.get(convention, (1 - ratio**2) / (1 + ratio**2))

    frame = RestFrame.at(velocity(1 / (1 + z)), convention)
    step_kms = velocity((1 - 1 / 299792.458) / (1 + z)) - velocity(1 / (1 + z))
    assert frame.redshift == pytest.approx(z, abs=1e-9)
    assert frame.stretch * step_kms == pytest.approx(1, rel=1e-4)


def test_a_far_galaxy_is_measured_in_its_own_frame(far):
    rings, row, profile = far.rings, far.galaxy[0], true_profile(GALAXY)
    table = rings.table[2:4]
    radius = np.asarray(table["radius_arcsec"])
    assert rings.redshift == pytest.approx(Z, abs=2e-5)
    np.testing.assert_allclose(table["vrot"], GALAXY.speed(radius), rtol=0.04)
    np.testing.assert_allclose(table["vcirc"], true_circular_speed(GALAXY, radius), rtol=0.04)
    assert np.all(table["vcirc"] > table["vrot"])
    miss = table["surface_density"] - true_density(GALAXY, radius, Z, 1)
    assert np.all(np.abs(miss) < np.minimum(3 * table["surface_density_err"], 1.5))
    np.testing.assert_allclose(
        table["radius_kpc"], radius * DISTANCE_MPC / 206.265 / 1.09**2, rtol=1e-3
    )
    for name, level in (("w50", 0.5), ("w20", 0.2)):
        assert (
            abs(row[name] - true_width(profile, level)) < 3 * row[f"{name}_err"] < 0.1 * row[name]
        )
    assert row["hi_radius_arcsec"] == pytest.approx(75 * (0.8 + 0.1 * math.log(9)), rel=0.1)
    assert row["vflat"] == pytest.approx(108, rel=0.04)
    last = rings.table[-1]
    assert row["dynamical_mass"] == pytest.approx(
        2.325e5 * last["radius_kpc"] * last["vcirc"] ** 2, rel=1e-3
    )
    mass = dict(far.totals.iterrows("name", "hi_mass"))["data"]
    assert mass == pytest.approx(2.356e5 * DISTANCE_MPC**2 * true_flux(GALAXY) / 1.09, rel=0.08)
    assert row["quality"] == "good"

    spectrum = far.global_profile
    assert np.std((spectrum["flux"] - profile) / spectrum["flux_err"]) == pytest.approx(1, abs=0.25)
    np.testing.assert_allclose(spectrum["model"], profile, atol=0.12 * profile.max())


def test_classify_without_the_cube_keeps_the_profile(far, monkeypatch):
    monkeypatch.setattr(type(far), "cube_if_found", lambda _: None)
    again = linenest.classify(far, quiet=True)
    np.testing.assert_array_equal(again.global_profile["flux"], far.global_profile["flux"])
    anew = linenest.classify(linenest.classify(far, reference="none"), reference="auto", quiet=True)
    assert "those of the components alone" in repr(anew)
    assert anew.galaxy["w50"][0] == pytest.approx(far.galaxy["w50"][0], rel=0.06)


def test_the_export_has_the_disc_and_the_column_density(far, tmp_path):
    linenest.export(far, tmp_path)
    model, residual = (
        fits.getdata(tmp_path / f"{name}_disc.fits") for name in ("model", "residual")
    )
    np.testing.assert_allclose(model + residual, observe(GALAXY).data, atol=1e-7)
    assert residual.std() == pytest.approx(1.6e-3, rel=0.03)
    # One Jy/beam km/s is 1.104e24 atoms a square cm, over the beam's axes in arcsec.
    factor = np.nanmedian(fits.getdata(tmp_path / "column_density.fits") / far["maps/moment0"])
    assert factor == pytest.approx(1.104e24 / 900 * 1.09**4, rel=0.01)
    barolo = np.loadtxt(tmp_path / "barolo_rings.txt")
    np.testing.assert_allclose(barolo[-1, 2], far.rings.table["vrot"][-1] / 1.09, rtol=1e-3)


@pytest.mark.parametrize(
    ("show", "n_axes"), [("pv", 2), ("profile", 1), ("super-profiles", 3), ("sheet", 10)]
)
def test_the_figures_are_drawn(far, show, n_axes, tmp_path):
    figure = far.plot(tmp_path / "figure.svg", show=show)
    assert len(figure.axes) == n_axes
    if show == "pv":  # the curve lies on the components, which recede at positive offsets
        marks = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
        outer = [
            each[each[:, 0] > 45, 1].mean() for each in (marks["bulk"], marks["vrot sin(inc)"])
        ]
        assert outer[0] == pytest.approx(outer[1], abs=10)
        assert outer[0] > far.rings.vsys + 60


def test_widths_have_honest_errors_with_no_model():
    velocity, rng = np.arange(-300, 300, 4.0), np.random.default_rng(0)
    line = special.erf((velocity + 100) / 15) - special.erf((velocity - 100) / 15)
    pulls = []
    for _ in range(40):
        columns = velocity, line + rng.normal(0, 0.3, line.size), 0.3 + 0 * line, np.nan * line
        found = line_widths(
            Table(columns, names=("velocity", "flux", "flux_err", "model")), np.zeros(0)
        )
        pulls.append((found["w50"] - 200) / found["w50_err"])
    assert abs(np.mean(pulls)) < 0.8
    assert 0.5 < np.std(pulls) < 1.4
    cut = Table([each[60:] for each in columns], names=("velocity", "flux", "flux_err", "model"))
    assert math.isnan(line_widths(cut, np.zeros(0))["w50"])


def test_a_patchy_foreground_of_several_velocities_is_left_out():
    cube = with_foreground(observe(GALAXY), (-75, -55, 20), seed=1, margin=6)
    found = linenest.fit_cube(cube, distance=20, **FIT)
    totals = {row["name"]: row for row in found.totals}
    assert totals["foreground"]["flux"] > 0.5 * true_flux(GALAXY)
    assert math.isnan(totals["foreground"]["hi_mass"])
    assert totals["data"]["flux"] == pytest.approx(true_flux(GALAXY), rel=0.15)
    assert found.galaxy["flux_profile"][0] == pytest.approx(true_flux(GALAXY), rel=0.15)
    assert found.galaxy["vflat"][0] == pytest.approx(108, rel=0.1)


def test_a_list_gives_priors_and_classify_takes_the_whole_job(far, tmp_path, capsys):
    folder, job = far.stored.path.parent, tmp_path / "job.h5"
    (tmp_path / "list.csv").write_text(
        "id,cube,RA,Dec,ra_err (arcsec),PA,inc,inc_err,type\n"
        f"a,{folder}/far_cube.fits,10:00:00,-20:00:00,3,300,55,0,Sc\n"
        f"b,{folder}/far_cube.fits,,,,,120,,Sc\n"
    )
    flags = ["--max-components", "1", "--workers", "1"]
    assert run(["cube", str(tmp_path / "list.csv"), "-o", str(job), *flags]) == 0
    assert "not used: type" in capsys.readouterr().err
    first, second = linenest.load(job).table
    assert (first["inc"], first["inc_err"], first["pa"]) == pytest.approx((55, 0, 120), abs=2)
    assert "inc is 120" in second["message"]
    priors = linenest.load(job)["a"].options.priors()
    assert (priors["x0"].sigma, priors["y0"].sigma, priors["pa"].sigma) == (0.5, 5, 10)

    assert run(["classify", str(job), "--distance", "400", "--workers", "1"]) == 0
    again = linenest.load(job)
    assert list(again.table["status"]) == ["fitted", "failed"]
    first = again.table[0]
    assert (first["method"], first["quality"], first["inc_err"]) == ("3d", "good", 0)
    assert first["dynamical_mass"] == again["a"].galaxy["dynamical_mass"][0] > 0
    titles = [axes.get_title("left") for axes in again.plot(tmp_path / "sheet.svg").axes[::2]]
    assert titles == ["a: good, inc 55°", "b: failed"]
    assert run(["plot", str(job), "--page", "2", "-o", str(tmp_path / "2.png")]) == 2
