"""Cubes with uneven noise, zeros, baselines and absorption give the truth by default."""

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from untidy import CHANNEL_KMS, fit, galaxy, hdu, line, noise, totals

import linenest
from linenest.cli import run
from linenest.cube import cubelets
from linenest.cube.noise.blanks import shortest_zero_run
from linenest.cube.result.voxels import read_voxels
from linenest.cube.spectrum.records import Flag

SKY, SMALL = (64, 24, 24), (64, 12, 12)
ACROSS = np.linspace(-1, 1, 64)[:, None, None]
QUICK = {"max_components": 2, "effort": 0.25}


def assert_flux(result, gas, share=0.03):
    for name, (flux, _) in totals(result).items():
        assert flux == pytest.approx(gas.sum() * CHANNEL_KMS, rel=share), name


def summary_of(result):
    return " ".join(repr(result).split())


def test_noisy_channels_are_weighted_down_and_named():
    factor = np.ones(64)
    factor[10:18], factor[40] = 3, 12
    found = fit(noise(SKY, hanning=True) * factor[:, None, None], **QUICK)
    assert np.mean(found.n_gauss > 0) <= 0.01
    np.testing.assert_allclose(found["noise/channel"], factor, rtol=0.15)
    assert np.median(found["maps/noise"]) == pytest.approx(1, abs=0.05)
    assert "10 to 17 (20.0 to 34.0 km/s), 40 (80.0 km/s)" in summary_of(found)


@pytest.mark.parametrize(("channels", "height"), [([20], 8), ([40, 41], -4)])
def test_a_spike_of_one_sign_is_left_out(channels, height):
    data = noise(SMALL)
    data[channels] += height
    found = fit(data, **QUICK)
    assert np.flatnonzero(np.isinf(found["noise/channel"])).tolist() == channels
    assert np.mean(found.n_gauss > 0) <= 0.015


def test_faint_broad_wings_are_gas_and_a_bent_continuum_is_not():
    shape = 100, 14, 14
    gas = galaxy(shape, 20, 2.5)[0] + galaxy(shape, 1, 16)[0]
    assert_flux(fit(noise(shape) + gas, **QUICK), gas, 0.04)
    data = noise(SMALL)
    data[:, :2, :2] += 300 * (1 - 0.02 * ACROSS**2)
    assert not fit(data, **QUICK).n_gauss[:2, :2].any()


def test_a_model_cube_with_no_noise_keeps_its_flux():
    gas = galaxy(SMALL)[0] + 1e-20
    gas[0] *= 2
    assert_flux(fit(gas, **QUICK), gas, 0.002)


def test_the_papers_method_keeps_one_noise_level_and_a_flat_prior():
    data = noise(SMALL)
    data[20:25] *= 4
    found = fit(data, method="paper", max_components=1)
    assert (found["noise/channel"] == 1).all()
    assert np.isinf(found["noise/baseline_width"]).all()


def test_narrow_lines_in_every_pixel_are_not_taken_for_noise():
    gas = line(64, np.random.default_rng(1).uniform(10, 60, SMALL[1:]), 30, 0.8)
    found = fit(noise(SMALL) + gas, **QUICK)
    assert found["noise/channel"].max() < 1.3
    assert_flux(found, gas)


@pytest.mark.parametrize("blank", [0.0, np.nan, "excluded"])
def test_missing_planes_are_filled_from_the_model(blank):
    gas = line(64, 20, 30, 3) * np.ones(SMALL)
    data, is_excluded = noise(SMALL) + gas, blank == "excluded"
    data[29:32] = 1e3 if is_excluded else blank
    found = fit(data, exclude=[62, 58] * u.km / u.s if is_excluded else (), **QUICK)
    assert np.mean(found.n_gauss == 1) > 0.95
    assert np.flatnonzero(np.isinf(found["noise/channel"])).tolist() == [29, 30, 31]
    assert ("exact zeros" in found.stored.attributes["notes"]) == (blank == 0)
    assert_flux(found, gas, 0.01)


def test_zeros_that_rounding_gives_are_data_and_padding_is_not():
    counts = np.round(3 * noise(SKY)).astype("i2")
    assert 4 < shortest_zero_run(counts.reshape(64, -1).T.astype(float)) < 12
    counts[:20, :8] = 0
    found = fit(counts, **QUICK)
    is_padded = found["maps/flags"] & Flag.CHANNELS_MISSING > 0
    assert is_padded[:8].all()
    assert not is_padded[8:].any()
    assert np.median(found["maps/rms"][:8]) == pytest.approx(3, rel=0.05)


def test_a_cube_times_its_mask_has_single_lines_and_its_true_noise():
    gas = galaxy(SMALL, 10, 4, 0.45)[0]
    found = fit(np.where(gas > 1, gas + noise(SMALL), 0), **QUICK)
    assert np.mean(found.n_gauss[gas.any(axis=0)] == 1) > 0.95
    assert np.nanmedian(found["maps/noise"]) == pytest.approx(1, rel=0.1)
    assert "--mask" in found.stored.attributes["notes"]
    assert_flux(found, gas, 0.06)


def test_continuum_sources_get_their_own_sloping_baselines():
    data = noise(SKY)
    data[:, 3:6, 3:6] += 200 + 30 * ACROSS
    found = fit(data, **QUICK)
    assert np.mean(found.n_gauss > 0) <= 0.01
    np.testing.assert_allclose(found["baseline"][:, 4, 4], [200, 30], atol=0.6)
    assert np.mean(found["baseline"][0] == 0) > 0.97


def test_a_baseline_that_is_low_under_the_galaxy_alone_costs_no_flux():
    gas, inside = galaxy(SKY, 6, 2.5, 0.25)
    assert_flux(fit(noise(SKY) + gas - 0.4 * inside, **QUICK), gas, 0.04)


def test_a_ripple_is_part_of_the_baseline(tmp_path):
    ripple = 1.2 * np.sin(9 * ACROSS + 1)
    found = fit(noise(SKY) + ripple, **QUICK)
    assert np.mean(found.n_gauss > 0) <= 0.01
    assert found.header.noise.baseline.ripple_kms == pytest.approx(2 * np.pi * 63 / 9, rel=0.02)
    assert all(abs(flux) <= 3 * error for flux, error in totals(found).values())
    np.testing.assert_allclose(found.profile(5, 5).baseline, ripple.ravel(), atol=0.1)
    linenest.export(found, tmp_path, only="cubes")
    model = np.median(fits.getdata(tmp_path / "model.fits"), axis=(1, 2))
    np.testing.assert_allclose(model, ripple.ravel(), atol=0.1)


def test_a_faint_line_over_the_whole_field_is_no_ripple():
    prior = fit(
        noise(SKY) + line(64, 1, 32, 3.5), region=(0, 2, 0, 2), **QUICK
    ).header.noise.baseline
    assert (prior.ripple_kms, prior.centre[0]) == (0, 0)


def test_a_curve_that_the_whole_sky_shares_is_part_of_the_baseline():
    gas = galaxy(SKY, radius=0.2)[0]
    assert_flux(fit(noise(SKY) + gas + np.sin(3.5 * ACROSS + 1), **QUICK), gas, 0.05)


@pytest.mark.parametrize("hanning", [False, True])
def test_lines_that_fill_the_band_are_neither_baseline_nor_noise(hanning):
    shape = 96, 7, 7
    gas = sum(line(96, 15, centre, 3) for centre in (12, 36, 60, 84)) * np.ones(shape)
    found = fit(noise(shape, hanning=hanning) + gas, effort=0.25)
    assert np.mean(found.n_gauss == 4) > 0.95
    assert found.header.rho.sum() == pytest.approx(5 / 6 * hanning, abs=0.1)
    assert_flux(found, gas)


def test_a_cloud_leaves_no_trace_in_the_baseline_unless_that_is_free():
    rng = np.random.default_rng(2)
    gas = line(64, rng.uniform(1, 12, SMALL[1:]), rng.normal(32, 2, SMALL[1:]), 13)
    found = fit(noise(SMALL) + gas, **QUICK)
    assert not found["baseline"].any()
    assert_flux(found, gas)
    assert fit(noise(SMALL) + gas, baseline="free", region=(0, 3, 0, 3))["baseline"][
        0, :3, :3
    ].all()


def test_the_noise_is_told_from_the_misfit_at_any_brightness():
    data = noise((64, 4, 8)) + line(64, 1e5, 30.3, 3)
    data[:, :2] += line(64, 300, 33, 1)
    found = fit(data, max_components=1, effort=0.25)
    is_misfit = found["maps/flags"] & Flag.MISFIT > 0
    assert is_misfit[:2].all()
    assert not is_misfit[2:].any()
    assert np.median(found["maps/rms"][2:]) == pytest.approx(1, abs=0.1)
    assert np.median(found["maps/rms"][:2]) > 1.3
    assert np.median(found["maps/noise"][:2]) < 1.3


def test_emission_that_a_dip_cuts_in_two_gets_no_class():
    data = noise(SMALL)
    data[:, 4:7, 4:7] += line(64, 10, 32, 7) - line(64, 30, 32, 2)
    found = fit(data, cold_below=1000, **QUICK)
    assert (found["maps/flags"][4:7, 4:7] & Flag.BESIDE_ABSORPTION).all()
    assert not found["components/class"][:, 4:7, 4:7].any()
    assert np.median(found["maps/noise"][4:7, 4:7]) == pytest.approx(1, abs=0.15)


def test_nothing_depends_on_where_cubelets_meet(monkeypatch):
    data = noise(SKY, beam=2) + galaxy(SKY, 1.5)[0]
    options = {"max_components": 1, "effort": 0.25}
    whole = fit(data, **options)
    monkeypatch.setattr(cubelets, "MAX_VOXELS", 64 * 20)
    in_pieces = fit(data, **options)
    for path in ("maps/moment0", "maps/moment0_err", "maps/total/intensity", "baseline"):
        np.testing.assert_array_equal(in_pieces[path], whole[path])


@pytest.fixture
def uneven(tmp_path, monkeypatch):
    """Return noise that is no map times a spectrum, and its rms."""
    monkeypatch.chdir(tmp_path)
    sigma = np.ones(SMALL)
    sigma[20:26, :4] = 8
    data = noise(SMALL) * sigma
    hdu(data).writeto("in.fits")
    return data, sigma


@pytest.mark.parametrize(("name", "power"), [("", 1), ("STAT", 2), ("ivar", -2), ("ERR", 1)])
def test_a_given_noise_weighs_each_voxel(uneven, name, power):
    data, sigma = uneven
    given = hdu((1.5 * sigma) ** power, fits.ImageHDU, EXTNAME=name or "RMS")
    fits.HDUList([hdu(data), given] if name else [fits.PrimaryHDU(), given]).writeto("more.fits")
    found = fit("more.fits", **QUICK) if name else fit("in.fits", noise="more.fits", **QUICK)
    assert np.mean(found.n_gauss > 0) <= 0.015
    with found.stored.open() as file:
        np.testing.assert_allclose(read_voxels(file, found.input_cube())[1], sigma, rtol=0.05)
    np.testing.assert_allclose(found.profile(1, 1).noise, sigma[:, 1, 1], rtol=0.05)


def test_a_noise_may_be_a_map_a_spectrum_or_a_number(uneven):
    hdu(np.ones(SMALL[1:])).writeto("map.fits")
    fits.writeto("spectrum.fits", np.linspace(1, 1.1, 64))
    for given in ("map.fits", "spectrum.fits", 1.0):
        found = fit("in.fits", noise=given, region=(0, 2, 8, 10), **QUICK)
        assert np.nanmedian(found["maps/noise"]) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("image", "flags", "cause"),
    [
        (hdu(np.ones((64, 12, 9))), "--noise rms.fits", "only a part"),
        (hdu(np.ones(SMALL), CDELT3=3e3), "--noise rms.fits", "channels"),
        (fits.PrimaryHDU(np.ones(50)), "--noise rms.fits", "50 values"),
        (hdu(np.eye(12)), "--noise rms.fits", "not positive"),
        (hdu(np.full((12, 12), np.nan)), "--noise rms.fits", "no positive value"),
        (hdu(np.ones((12, 12)), BUNIT="K"), "--noise rms.fits", "is in K"),
        (None, "--noise rms.fits", "rms.fits"),
        (None, "--noise 0", "not positive"),
        (None, "--exclude -10 60 --exclude 66 200", "leaves 2 of 64 channels"),
    ],
)
def test_bad_noise_is_refused_before_any_fit(uneven, capsys, tmp_path, image, flags, cause):
    if image is not None:
        image.writeto("rms.fits")
    assert run(f"cube in.fits -o out.h5 {flags}".split()) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


def test_a_lone_spectrum_keeps_its_noise_through_a_file(tmp_path):
    sigma = np.where(np.arange(64) < 20, 10.0, 1.0)
    flux = (line(64, 8, 40, 2) + 5 * ACROSS + 40).ravel() + sigma * noise((64, 2, 2))[:, 0, 0]
    found = linenest.fit_profile(np.arange(64.0), flux, noise=sigma, exclude=(0, 3), rho=0)
    found.save(tmp_path / "one.h5")
    loaded = linenest.load(tmp_path / "one.h5")
    assert loaded.n_gauss == 1
    np.testing.assert_allclose(loaded.noise, np.r_[[np.inf] * 4, sigma[4:]])
    assert np.median(loaded.samples()["velocity_1"]) == pytest.approx(40, abs=0.5)
