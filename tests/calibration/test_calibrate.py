"""Calibration on cubes whose noise and emission are known."""

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import linenest
from linenest.calibration.injections import Kind, add_lines, plan_trials
from linenest.calibration.noise_pool import collect_noise, longest_runs
from linenest.calibration.options import CalibrateOptions
from linenest.calibration.rates import rate_with_error
from linenest.cli import run
from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.options import CubeFitOptions
from linenest.io.cube import open_cube

RMS = 1e-3


def noise_cube(n_pixels=24, **changes):
    options = {"snr": 1e-6, "beam_arcsec": 0, "n_channels": 64} | changes
    return linenest.mock_cube(n_pixels=n_pixels, radius_arcsec=3 * n_pixels, **options).hdus()[0]


def pool_of(hdu):
    with open_cube(hdu) as cube:
        options = CubeFitOptions()
        noise = measure_cube_noise(cube, options)
        return collect_noise(cube, noise, options.line_model), cube.velocity_kms


def line(centre, sigma):
    return np.exp(-0.5 * ((np.arange(64) - centre) / sigma) ** 2)[:, None, None]


def test_the_pool_keeps_the_tail_of_the_noise_and_none_of_the_emission():
    hdu = noise_cube(64)
    hdu.data[:, :16] += 20 * RMS * line(30, 3)
    hdu.data[:, 40::8, ::8] += 4 * RMS * line(20, 0.5)  # too faint to be masked
    pool, _ = pool_of(hdu)
    assert pool.is_whole
    assert pool.pixel[:, 0].min() >= 16
    assert len(pool.flux) > 0.9 * 48 * 64
    expected = stats.norm.sf(3.5) * pool.flux.size
    assert np.sum(pool.flux > 3.5 * RMS) == pytest.approx(expected, abs=3 * np.sqrt(expected))
    assert not (pool.flux[(pool.pixel % 8 == 0).all(axis=1), 20] > 3.5 * RMS).any()


def test_lines_go_into_the_free_stretch_where_no_spectrum_is_empty():
    hdu = noise_cube()
    hdu.data += 30 * RMS * line(12, 2)
    pool, velocity_kms = pool_of(hdu)
    assert not pool.is_whole
    assert np.isnan(pool.flux[:, 7:18]).all()
    assert np.median(pool.rms) == pytest.approx(RMS, rel=0.05)
    trials = plan_trials(pool, velocity_kms, CalibrateOptions(injections=200))
    trials = trials[trials["kind"] != Kind.NOISE]
    added = (
        add_lines(trials, pool, velocity_kms, CalibrateOptions().line_model)
        - pool.flux[trials["spectrum"]]
    )
    area = np.nansum(added, axis=1) * 4.0
    np.testing.assert_allclose(area, np.nansum(trials["intensity"], axis=1), rtol=0.01)


@given(arrays(bool, (3, 12), elements=st.booleans()))
def test_longest_runs(free):
    for row, (start, stop) in zip(free, longest_runs(free), strict=True):
        assert row[start:stop].all()
        assert stop - start == max(map(len, "".join(".x"[int(f)] for f in row).split(".")))


def test_errors_are_binomial_and_count_shared_noise_once():
    hit, alone = np.arange(400) < 100, np.arange(400)
    interval = stats.binomtest(100, 400).proportion_ci(stats.norm.cdf(1) * 2 - 1, "wilson")
    expected = 0.25, (interval.high - interval.low) / 2
    assert rate_with_error(hit, alone) == pytest.approx(expected)
    assert rate_with_error(np.repeat(hit, 9), np.repeat(alone, 9)) == pytest.approx(expected)


def test_the_command_reports_a_sound_fit(tmp_path, capsys):
    noise_cube().writeto(tmp_path / "cube.fits")
    out = tmp_path / "out.h5"
    flags = ["--injections", "400", "--max-components", "2", "--workers", "1"]
    assert run(["calibrate", str(tmp_path / "cube.fits"), "-o", str(out), *flags]) == 0
    result = linenest.load(out)
    assert repr(result) in capsys.readouterr().out
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cube.fits", "out.h5", "out.png"]
    assert result.rate("false_line")[0] < 0.025
    table = Table.read(out, path="recovery")
    bright = table[(table["peak_snr"] >= 20) & (table["separation_sigma"] >= 3)]
    assert bright["right"].mean() > 0.9
    assert table[(table["peak_snr"] == 5) & (table["separation_sigma"] == 1.5)]["right"] < 0.5
    for name in ("intensity", "velocity", "dispersion"):
        assert 0.6 < np.average(result.coverage[name], weights=result.coverage["n_lines"]) < 0.8


def test_a_wrong_noise_model_is_exposed():
    options = {"injections": 200, "max_components": 2, "workers": 1, "quiet": True}
    result = linenest.calibrate(noise_cube(16, noise="hanning"), rho=0, **options)
    assert result.rate("false_line")[0] > 0.1
    assert "too many false lines" in result.misses()


def test_interference_that_misleads_the_fit_misleads_the_calibration_as_often():
    hdu = noise_cube(32)
    hdu.data[40:46, :6] *= 6  # over too little of the sky for the channels' weights to show it
    options = {"max_components": 1, "effort": 0.25, "workers": 1, "quiet": True}
    in_fit = np.mean(linenest.fit_cube(hdu, reference="none", **options).n_gauss > 0)
    trials = linenest.calibrate(hdu, injections=100, **options).read_table("trials")
    assert in_fit > 0.03
    assert np.mean(trials["n_gauss"][trials["n_true"] == 0] > 0) == pytest.approx(in_fit, rel=0.4)


def test_a_cube_blanked_outside_its_lines_is_refused(tmp_path):
    hdu = noise_cube()
    hdu.data[:25] = hdu.data[40:] = np.nan
    with pytest.raises(linenest.InputError, match="line-free channels in a row"):
        linenest.calibrate(hdu, tmp_path / "out.h5", quiet=True)
    assert not list(tmp_path.iterdir())
