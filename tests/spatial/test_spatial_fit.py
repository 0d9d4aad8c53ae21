"""Neighbouring spectra fitted together, on mocks that share no code with the product."""

import shutil

import numpy as np
import pytest
import spatial_mocks as mocks
from astropy.io import fits
from same_results import differences
from scipy import special

import linenest
from linenest.cube.job import CubeJob
from linenest.cube.options import CubeOptions
from linenest.cube.spatial import job
from linenest.cube.spatial.lattice import choose_lattices

FIT = {"spatial": "on", "reference": "none", "max_components": 3, "workers": 1, "quiet": True}


def fitted(make, side, **options):
    mock = make(np.random.default_rng(3), side)
    return mock, linenest.fit_cube(mock.hdu(), **FIT | options)


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    mock = mocks.hanning(np.random.default_rng(3), 22)
    path = tmp_path_factory.mktemp("layers") / "layers.fits"
    mock.hdu().writeto(path)
    return mock, linenest.fit_cube(path, path.with_suffix(".h5"), **FIT)


def test_smooth_layers_come_out_better_than_alone_with_honest_errors(layered):
    mock, result = layered
    joint, alone = mocks.components(result), mocks.components(result, "independent/")
    assert (mocks.map_errors(joint, mock) < 0.6 * mocks.map_errors(alone, mock)).all()
    assert np.mean(result.n_gauss == 3) > 0.9 > 0.5 > np.mean(result["independent/n_gauss"] == 3)
    assert 0.55 < mocks.coverage(joint, mock).mean() < 0.88  # over only about 20 beams


def test_the_total_is_no_surer_than_the_data_allow(layered):
    mock, result = layered
    data, model = result.totals[:2]
    jy_kms = mock.intensity.sum() / (1.1331 * mocks.BEAM_PIXELS**2)
    assert model["flux"] == pytest.approx(jy_kms, abs=3 * model["flux_err"])
    assert model["flux_err"] > 0.6 * data["flux_err"]


def test_each_layer_is_one_structure(layered):
    mock, result = layered
    table, labels = result.structures, result["components/structure"]
    assert list(table["id"]) == list(range(len(table)))
    assert table["flux"][:3].sum() > 0.97 * table["flux"].sum()
    for row, velocity, dispersion in zip(table, mock.velocity, mock.dispersion, strict=False):
        assert (labels == row["id"]).any(axis=0).sum() == row["n_pixels"] > 0.9 * velocity.size
        assert row["velocity"] == pytest.approx(velocity.mean(), abs=2.5)
        assert row["dispersion"] == pytest.approx(dispersion.mean(), rel=0.15)


def test_the_lone_fits_are_those_of_a_run_without_it():
    _, result = fitted(mocks.disc, 16)
    _, off = fitted(mocks.disc, 16, spatial="off")
    assert (result.n_gauss > off.n_gauss).sum() > 20
    for path in "n_gauss", "components/velocity", "components/peak_err", "baseline":
        stored = off["maps/n_gauss" if path == "n_gauss" else path]
        np.testing.assert_array_equal(result[f"independent/{path}"], stored)
    assert not any(path.startswith("independent") for path in off.keys())  # noqa: SIM118


@pytest.mark.parametrize("make", [mocks.noise, mocks.white_noise, mocks.unrelated])
def test_where_neighbours_predict_nothing_the_lone_fits_stand(make):
    _, result = fitted(make, 16)
    assert not result["maps/joint"].any()
    np.testing.assert_array_equal(result["components/peak"], result["independent/components/peak"])


def test_a_faint_wave_that_all_baselines_share_is_not_gas():
    hdu = mocks.white_noise(np.random.default_rng(3), 7).hdu()
    hdu.data += np.float32(0.3 * np.sin(np.cumsum(0.1 + 0.003 * np.arange(90))))[:, None, None]
    result = linenest.fit_cube(hdu, **FIT)
    assert (result.n_gauss > 0).sum() <= (result["independent/n_gauss"] > 0).sum() < 10


def test_clouds_the_size_of_the_beam_keep_their_peaks():
    mock, result = fitted(mocks.clouds, 27)
    assert mocks.cloud_peaks(mocks.components(result), mock).mean() > 0.85


def test_narrow_clouds_that_lone_fits_find_on_a_broad_sheet_are_not_worn_away():
    rng, spots = np.random.default_rng(8), np.zeros((18, 18))
    spots[4::9, 4::9] = 4.5 * 2 * np.pi * (mocks.BEAM_PIXELS / mocks.FWHM) ** 2
    mock = mocks.observe(rng, [(5 + 0 * spots, 90.0, 12.0), (spots, 94.0, 2.6)])
    result = linenest.fit_cube(mock.hdu(), **FIT)
    found_alone = result["independent/n_gauss"][4::9, 4::9] == 2
    assert found_alone.sum() >= 2
    assert (result.n_gauss[4::9, 4::9][found_alone] == 2).all()


def test_the_unit_of_flux_and_the_order_of_channels_change_nothing_much():
    mock, result = fitted(mocks.disc, 16)
    hdu = mock.hdu()
    hdu.header.update(CRVAL3=1e3 * mocks.VELOCITY[-1], CDELT3=-1e3 * mocks.CHANNEL_KMS)
    other = linenest.fit_cube(fits.PrimaryHDU(3e-15 * hdu.data[::-1], hdu.header), **FIT)
    assert np.mean(other.n_gauss == result.n_gauss) > 0.98
    pulls = (other["components/velocity"] - result["components/velocity"])[0]
    assert np.nanmedian(np.abs(pulls / result["components/velocity_err"][0])) < 0.05


def test_tiles_leave_no_seams_and_resume_after_shards(tmp_path, monkeypatch):
    hdu = mocks.disc(np.random.default_rng(3), 18).hdu()
    empty = mocks.noise(np.random.default_rng(4), 40).data[:, :18]
    empty[..., 55:73] = hdu.data  # across the edge of a block
    fits.writeto(cube := tmp_path / "cube.fits", np.float32(empty), hdu.header)
    whole = linenest.fit_cube(cube, tmp_path / "whole.h5", **FIT)
    assert whole["maps/joint"][:, 63:65].sum() > 20

    monkeypatch.setattr(job, "_WINDOWS", 1)
    for shard in "0/2", "1/2":
        linenest.fit_cube(cube, tmp_path / "cut.h5", shard=shard, **FIT)
    run_task, done = job.SpatialJob.run_task, []

    def interrupted_once(self, index):
        done.append(index)
        if done == [0, 1]:
            raise KeyboardInterrupt
        return run_task(self, index)

    monkeypatch.setattr(job.SpatialJob, "run_task", interrupted_once)
    monkeypatch.delattr(CubeJob, "run_task")
    with pytest.raises(KeyboardInterrupt):
        linenest.merge(tmp_path / "cut.h5", workers=1, quiet=True)
    cut = linenest.merge(tmp_path / "cut.h5", workers=1, quiet=True)
    assert done == [0, 1, 1]
    np.testing.assert_array_equal(cut.n_gauss, whole.n_gauss)
    np.testing.assert_allclose(cut["components/intensity"], whole["components/intensity"], 1e-4)

    monkeypatch.undo()
    monkeypatch.setattr(job, "_WINDOWS", 1)
    linenest.fit_cube(cube, tmp_path / "two.h5", **FIT | {"workers": 2})
    assert not differences(tmp_path / "cut.h5", tmp_path / "two.h5")


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, True), ({"method": "paper"}, False), ({"sampler": "multinest"}, False)],
)
def test_auto_fits_jointly_only_with_the_native_sampler_and_default_method(options, expected):
    assert CubeOptions(spatial="auto", **options).fits_jointly == expected
    assert CubeOptions(spatial="on", **options).fits_jointly


def test_a_lattice_counts_each_noise_beam_once():
    rho = np.exp(-(np.arange(1, 12) ** 2) / (4 * 2.0**2))  # after a Gaussian of sigma 2 pixels
    for lattice in choose_lattices(rho, rho):
        assert lattice.spacing**2 * lattice.sharing == pytest.approx(4 * np.pi * 2.0**2, rel=0.05)


def test_a_structure_has_a_picture(layered, tmp_path):
    _, result = layered
    drawn = result.plot(tmp_path / "one.png", show="structure-1").axes[0].images[0].get_array()
    own = np.where(result["components/structure"] == 1, result["components/intensity"], 0)
    np.testing.assert_array_equal(drawn.filled(0), own.sum(axis=0))
    with pytest.raises(linenest.InputError, match="Give 0 to"):
        result.plot(show="structure-999")


@pytest.mark.needs("chromium")
def test_the_page_shows_both_fits_and_the_structures(layered, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    _, result = layered
    y, x = np.argwhere((result.n_gauss == 3) & (result["independent/n_gauss"] == 1))[0]
    linenest.write_report(result, tmp_path / "page.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        expect(page.locator("#group option", has_text="Structure 2:")).to_have_count(1)
        expect(page.locator("#spectrum .other")).to_have_count(1)
        for name, value in ("#x", x), ("#y", y):
            page.locator(name).fill(str(value))
            page.locator(name).dispatch_event("change")
        expect(page.locator("#spectrum .component")).to_have_count(3)
        page.locator("#alone").check()
        expect(page.locator("#spectrum .component")).to_have_count(1)


def test_calibrate_reports_the_gain_on_extended_gas():
    noise = mocks.white_noise(np.random.default_rng(5), 10).hdu()
    result = linenest.calibrate(noise, injections=450, max_components=3, workers=1, quiet=True)
    assert list(result.spatial["layer"]) == ["broad", "narrow", "faint"]
    assert (result.spatial["error_joint"] < 0.6 * result.spatial["error_alone"]).all()
    assert result.spatial["found_joint"][2] > 0.9 > 0.6 > result.spatial["found_alone"][2]
    assert "faint layer" in result.summary()


def test_it_fits_a_line_of_another_shape():
    rng, truth = np.random.default_rng(6), {"h3": 0.12, "h4": 0.05}
    centre = 90 + 0.8 * np.indices((10, 10))[1]
    u = (mocks.VELOCITY[:, None, None] - centre) / 9
    terms = [special.hermite(n)(u) / np.sqrt(2**n * special.factorial(n)) for n in (3, 4)]
    data = 8 * np.exp(-0.5 * u**2) * (1 + truth["h3"] * terms[0] + truth["h4"] * terms[1])
    hdu = mocks.Mock(data + rng.standard_normal(data.shape), None, None, None).hdu()
    result = linenest.fit_cube(hdu, **FIT | {"line": "hermite", "max_components": 2})
    assert (result.n_gauss == 1).all()
    for name, value in truth.items():
        joint, alone = (result[f"{at}components/{name}"][0] - value for at in ("", "independent/"))
        assert np.mean(joint**2) < 0.5**2 * np.mean(alone**2)
        assert np.mean(np.abs(joint) < 2 * result[f"components/{name}_err"][0]) > 0.8
