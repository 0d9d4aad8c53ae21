"""The thick disc on particle mocks: alone, and as `cube` and `classify` use it."""

import re
import shutil

import numpy as np
import pytest
from disc_accuracy import fit_alone, speed_miss
from disc_mocks import VSYS_KMS, Galaxy, observe, random_galaxy, source_mask

import linenest
from linenest.cli import run
from linenest.cube.cubelets import Box

SMALL = Galaxy(radius_arcsec=60, inc=60, vmax=90)
EDGE_ON = Galaxy(radius_arcsec=70, inc=88, vmax=110, brightness=2)
FIT = {"max_components": 3, "workers": 1, "quiet": True, "effort": 0.25}


def test_disturbed_discs_of_a_few_beams_get_their_speeds_with_honest_errors():
    galaxies = [random_galaxy(seed) for seed in range(300, 312)]
    fits = [fit_alone(galaxy) for galaxy in galaxies]
    miss, error = np.transpose([speed_miss(*pair) for pair in zip(fits, galaxies, strict=True)])
    tilts = [
        (fit.inc - galaxy.inc) / fit.inc_err for fit, galaxy in zip(fits, galaxies, strict=True)
    ]
    assert np.mean(np.abs(miss) < 0.1) > 0.8
    for pulls in (miss / error, tilts):
        assert 0.55 < np.sqrt(np.mean(np.square(pulls))) < 1.6
    assert not any(fit.lagging_share for fit in fits)


def test_lagging_gas_is_a_layer_of_its_own():
    galaxy = Galaxy(150, lagging=0.25)
    fit = fit_alone(galaxy)
    assert fit.lagging_share == pytest.approx(0.25, abs=0.04)
    assert abs(speed_miss(fit, galaxy)[0]) < 0.02


def test_the_evidence_finds_a_warp_and_invents_none():
    warped, flat = (fit_alone(Galaxy(130, twist=twist)).table for twist in (25, 0))
    np.testing.assert_allclose(warped["pa"], 120 + 25 * warped["radius_arcsec"] / 130, atol=3)
    assert np.ptp(flat["pa"]) == np.ptp(flat["inc"]) == 0


@pytest.mark.parametrize("bar", [0.7, -0.5])
def test_gas_that_is_brighter_along_one_axis_is_not_taken_for_a_tilt(bar):
    galaxy = Galaxy(80, inc=40, vmax=120, brightness=3, bar=bar)
    assert fit_alone(galaxy).inc == pytest.approx(40, abs=5)


def test_units_blanks_and_a_foreground_change_nothing():
    def spoil(data):
        data = data.copy()
        data[len(data) // 3] += 0.02 * np.random.default_rng(0).random(data.shape[1:])
        data[len(data) // 2], data[:, 20:22, 15:20] = np.nan, np.nan
        return data * np.float32(1e-22)

    plain, spoilt = fit_alone(SMALL), fit_alone(SMALL, spoil)
    assert spoilt.inc == pytest.approx(plain.inc, abs=plain.inc_err)
    brightness = spoilt.table["surface_brightness"][1] * 1e22
    assert brightness == pytest.approx(plain.table["surface_brightness"][1], rel=0.2)


def test_priors_hold_unless_the_data_exclude_them():
    fixed = fit_alone(SMALL, fix={"inc": 52}, prior={"vsys": (VSYS_KMS + 1, 0.01)})
    assert (fixed.inc, fixed.inc_err) == pytest.approx((52, 0), abs=1e-6)
    assert fixed.vsys == pytest.approx(VSYS_KMS + 1, abs=0.03)
    for given, found in (
        ("inc=25,1", r"inc is [56]\d"),
        ("pa=299:301", r"pa is 1[12]\d.*receding"),
    ):
        refused = fit_alone(SMALL._replace(brightness=3), prior=given)
        assert re.search(f"data exclude.*{found}", refused.reason)
        assert not len(refused.table)


@pytest.mark.parametrize(
    ("galaxy", "reason"),
    [
        (Galaxy(12, vmax=60, brightness=20), "Too few beams"),
        (Galaxy(70, vmax=1, streaming=6), "No clear rotation"),
    ],
)
def test_no_curve_is_made_up(galaxy, reason):
    assert fit_alone(galaxy).reason.startswith(reason)


@pytest.mark.needs("multinest")
def test_multinest_agrees_with_the_native_sampler():
    galaxy, given = Galaxy(40, vmax=60), {"fix": {"x0": 18, "y0": 18, "vsys": VSYS_KMS, "pa": 120}}
    native = fit_alone(galaxy, **given)
    other = fit_alone(galaxy, sampler="multinest", live_points=40, **given)
    assert other.inc == pytest.approx(native.inc, abs=0.5 * native.inc_err)
    assert other.inc_err == pytest.approx(native.inc_err, rel=0.35)
    assert other.ln_evidence == pytest.approx(native.ln_evidence, abs=1.5)


@pytest.fixture(scope="module")
def edge_on(tmp_path_factory):
    folder, cube = tmp_path_factory.mktemp("edge-on"), observe(EDGE_ON)
    cube.writeto(folder / "cube.fits")
    return linenest.fit_cube(folder / "cube.fits", folder / "out.h5", source_mask(cube), **FIT)


def test_an_edge_on_disc_gets_a_curve_and_is_all_bulk(edge_on):
    rings, flux = (
        linenest.load(edge_on.stored.path).rings,
        dict(edge_on.totals.iterrows("name", "flux")),
    )
    assert (rings.method, rings.trustworthy, rings.converged) == ("3d", True, True)
    assert abs(speed_miss(rings, EDGE_ON)[0]) < 0.04
    assert rings.table["dispersion_corrected"][2] == pytest.approx(9, abs=1.5)
    assert max(flux["non_circular"], flux["cold"]) < 0.02 * flux["model"]
    assert np.mean(edge_on.n_gauss[rings.galaxy] > 1) > 0.1
    inside = edge_on["maps/snr"] > 10
    np.testing.assert_allclose(
        rings.model_field()[inside], edge_on["maps/reference"][inside], atol=0.1
    )
    data = observe(EDGE_ON).data
    model = edge_on.disc.cube(edge_on.header.velocity_kms, Box(0, data.shape[1], 0, data.shape[2]))
    assert np.std((data - model)[model > 3e-3]) == pytest.approx(1.6e-3, rel=0.2)


def test_classify_finds_the_cube_or_says_that_it_did_not(edge_on, tmp_path, capsys):
    folder, out = edge_on.stored.path.parent, str(tmp_path / "again.h5")
    assert linenest.classify(edge_on).rings.inc == pytest.approx(edge_on.rings.inc)
    moved = shutil.move(folder / "cube.fits", tmp_path / "moved.fits")
    try:
        assert run(["classify", str(folder / "out.h5"), "-o", out]) == 0
        assert "The cube was not found" in capsys.readouterr().out
        assert linenest.load(out).rings.method == "2d"
        assert run(["classify", out, "--cube", str(moved)]) == 0
        assert linenest.load(out).rings.method == "3d"
        assert run(["classify", out, "--cube", out]) == 2
    finally:
        shutil.move(moved, folder / "cube.fits")


def test_the_papers_method_and_disc_2d_fit_no_thick_disc(edge_on):
    for options in ({"method": "paper"}, {"disc": "2d"}):
        assert linenest.classify(edge_on, **options).rings.method == "2d"
    with pytest.raises(linenest.InputError, match="thick disc"):
        linenest.classify(edge_on, disc="3d", fix={"vrot": 100})


def test_rings_too_refuse_a_prior_that_the_data_exclude():
    cube = observe(Galaxy(100, inc=65))
    options = FIT | {"max_components": 1, "disc": "2d", "prior": {"inc": (30, 1)}}
    result = linenest.fit_cube(cube, mask=source_mask(cube), **options)
    assert re.search(r"data exclude.*inc is [67]\d", result.rings.reason)
    assert not result.has_bulk
    for disc in ("2d", "3d"):
        insisted = linenest.classify(result, reset=True, disc=disc, fix={"inc": 30})
        assert (insisted.rings.trustworthy, insisted.galaxy["quality"][0]) == (True, "poor")
        assert "data exclude" in " ".join(insisted.rings.notes)


def test_without_a_beam_it_comes_from_the_noise():
    cube = observe(SMALL)
    for key in ("BMAJ", "BMIN", "BPA"):
        del cube.header[key]
    result = linenest.fit_cube(cube, mask=source_mask(cube), **FIT | {"max_components": 1})
    assert "from the noise's correlation" in " ".join(result.rings.notes)
    assert result.rings.beam.major_arcsec == pytest.approx(30, rel=0.15)
    assert abs(speed_miss(result.rings, SMALL)[0]) < 0.1


def test_a_given_inclination_that_fits_badly_does_not_fade_the_disc(shared_data, tmp_path):
    cube, options = shared_data / "cubes" / "ngc2403.fits", {"disc": "3d", "fix": {"inc": 63}}
    result = linenest.fit_cube(cube, tmp_path / "out.h5", workers=1, quiet=True, **options)
    table = result.rings.table[1:10]
    sparc = shared_data / "curves" / "NGC2403_rotmod.dat"
    radius_kpc, speed_kms = np.loadtxt(sparc, usecols=(0, 1), unpack=True)
    distance_mpc = float(sparc.read_text().split("=")[1].split()[0])
    expected = np.interp(table["radius_arcsec"] * distance_mpc / 206.265, radius_kpc, speed_kms)
    np.testing.assert_allclose(table["vrot"], expected, rtol=0.07)
