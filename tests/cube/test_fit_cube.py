"""Whole runs on a small mock galaxy, from Python."""

import json

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import linenest
from linenest.cube import cubelets, job
from linenest.cube.mock.generate import mock_cube
from linenest.cube.spectrum.records import Flag

GALAXY = {"n_pixels": 20, "n_channels": 64, "radius_arcsec": 60, "vmax": 50, "beam_arcsec": 20}
FIT = {"max_components": 2, "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def galaxy():
    return mock_cube(**GALAXY)


@pytest.fixture(scope="module")
def cube_path(galaxy, tmp_path_factory):
    hdu = galaxy.hdus()[0].copy()
    hdu.data[:, 0, 0], hdu.data[:, 0, 1], hdu.data[5, 0, 2] = np.nan, 3.0, np.inf
    path = tmp_path_factory.mktemp("galaxy") / "galaxy.fits"
    hdu.writeto(path)
    return path


@pytest.fixture(scope="module")
def result(cube_path):
    return linenest.fit_cube(cube_path, cube_path.with_suffix(".h5"), distance=10 * u.Mpc, **FIT)


def assert_same_maps(one, other):
    assert one.keys() == other.keys()
    for path in set(one.keys()) - {"totals", "sky_wcs"}:
        assert one[path].tobytes() == other[path].tobytes(), path


def test_the_file_has_the_documented_layout(result, cube_path):
    with h5py.File(result.stored.path) as file:
        assert (file.attrs["kind"], file.attrs["format_version"]) == ("cube", 2)
        assert file.attrs["input_name"] == "galaxy.fits"
        assert json.loads(file.attrs["options"])["distance"] == 10
        assert file["baseline"].shape == file["ripple"].shape == (2, 20, 20)
        assert file["models/bic"].shape == (3, 20, 20)
        assert file["components/class"].shape == file["components/peak_err"].shape == (2, 20, 20)
        assert file["maps/warm/dispersion_err"].shape == (20, 20)
        assert u.Unit(file["maps/moment0"].attrs["unit"]) == u.Jy / u.beam * u.km / u.s
        assert json.loads(file["maps/flags"].attrs["meanings"])["1"] == "blank"
    assert Table.read(result.stored.path, path="totals")["flux"].unit == u.Jy * u.km / u.s
    sky = WCS(fits.getheader(cube_path)).celestial
    np.testing.assert_allclose(result.wcs.wcs_pix2world(3, 7, 0), sky.wcs_pix2world(3, 7, 0))


def test_fields_and_totals_match_the_truth(result, galaxy):
    truth = mock_cube(**GALAXY, noise="none").data.astype(float)
    velocity = np.tensordot(galaxy.velocity_kms, truth, 1)[galaxy.disc] / truth.sum(0)[galaxy.disc]
    assert (result.n_gauss[galaxy.disc] > 0).mean() > 0.95
    for path in ("maps/moment1", "maps/single/velocity"):
        assert np.nanmedian(np.abs(result[path][galaxy.disc] - velocity)) < 2
    jy_kms = truth.sum() * 4.0 / (1.1331 * 2**2)
    data, model = result.totals[:2]
    assert data["flux"] == pytest.approx(jy_kms, abs=3 * data["flux_err"])
    assert model["flux"] == pytest.approx(jy_kms, rel=0.1)
    assert data["hi_mass"] == pytest.approx(2.356e7 * data["flux"])


def test_bad_spectra_are_flagged(result):
    np.testing.assert_array_equal(result.n_gauss[0, :3], [-1, -1, 0])
    assert (result["maps/flags"][0, :3] & [Flag.BLANK, Flag.CONSTANT, Flag.INFINITE]).all()
    assert "1 blank, 1 constant" in repr(result)
    assert not result.all_failed


def test_results_do_not_depend_on_the_cubelets(result, cube_path, monkeypatch):
    monkeypatch.setattr(cubelets, "MAX_VOXELS", 64 * 11)
    assert_same_maps(linenest.fit_cube(cube_path, distance=10, **FIT), result)


def test_moments_are_plain_sums_inside_a_3d_mask(galaxy):
    hdu = galaxy.hdus()[0]
    inside = mock_cube(**GALAXY, noise="none").data > 3e-3
    masked = linenest.fit_cube(hdu, mask=fits.PrimaryHDU(inside.astype("u1"), hdu.header), **FIT)
    chosen, with_line = inside.any(axis=0), masked.n_gauss > 0
    np.testing.assert_array_equal(masked.n_gauss >= 0, chosen)
    assert (masked["maps/flags"][~chosen] == Flag.OUTSIDE_MASK).all()
    flux = ((galaxy.data - masked["baseline"][0]) * inside)[:, with_line]
    velocity = galaxy.velocity_kms[:, None]
    centre = (flux * velocity).sum(0) / flux.sum(0)
    sigma = np.sqrt((flux * (velocity - centre) ** 2).sum(0) / flux.sum(0))
    for order, expected in enumerate((4 * flux.sum(0), centre, sigma)):
        np.testing.assert_allclose(masked[f"maps/moment{order}"][with_line], expected, 1e-4, 1e-4)


def test_a_2d_mask_keeps_the_smooth_and_clip_moments(result, cube_path):
    footprint = np.zeros((20, 20), "u1")
    footprint[8:12, 8:13] = 1
    masked = linenest.fit_cube(cube_path, mask=fits.PrimaryHDU(footprint), **FIT)
    expected = np.where(footprint, result["maps/moment0"], np.nan)
    np.testing.assert_allclose(masked["maps/moment0"], expected, rtol=1e-5)


def test_the_error_of_the_total_counts_beams():
    """Sum noise alone inside a fixed mask, in each of many stretches of the band."""
    hdu = mock_cube(**GALAXY | {"n_channels": 2400}, snr=1e-6, noise="hanning").hdus()[0]
    inside = np.zeros((40, 20, 20), "u1")
    inside[15:25, 2:18, 2:18] = 1
    stretches = hdu.data.reshape(60, 40, 20, 20)
    outside = np.delete(stretches, slice(15, 25), axis=1).mean(axis=1, keepdims=True)
    sums = ((stretches - outside) * inside).sum(axis=(1, 2, 3)) * 4.0 / (1.1331 * 2**2)
    cube, mask = (fits.PrimaryHDU(data, hdu.header) for data in (stretches[0], inside))
    total = linenest.fit_cube(cube, mask=mask, **FIT | {"max_components": 1}).totals[0]
    assert total["flux_err"] == pytest.approx(sums.std(), rel=0.25)


def test_classes_can_be_redone_on_a_saved_result(result, tmp_path):
    result.save(tmp_path / "copy.h5")
    assert_same_maps(linenest.load(tmp_path / "copy.h5"), result)
    with pytest.raises(linenest.InputError, match="already exists"):
        result.save(tmp_path / "copy.h5")
    linenest.classify(tmp_path / "copy.h5", cold_below=10)
    redone = linenest.load(tmp_path / "copy.h5")
    assert (
        np.nanmax(redone["maps/cold/dispersion"]) < 10 <= np.nanmin(redone["maps/warm/dispersion"])
    )
    flux = dict(redone.totals.iterrows("name", "flux"))
    assert flux["cold"] + flux["warm"] == pytest.approx(flux["model"], rel=1e-5)


def test_plots_show_the_stored_fit(result, galaxy, tmp_path):
    loaded = linenest.load(result.stored.path)
    profile = loaded.profile(x=9, y=11)
    np.testing.assert_array_equal(profile.flux, galaxy.data[:, 11, 9])
    assert np.std(profile.flux - profile.model) == pytest.approx(1e-3, rel=0.3)
    spectrum = loaded.plot(tmp_path / "pixel.png", pixel=(9, 11)).axes[0]
    assert len(spectrum.collections) == loaded.n_gauss[11, 9]
    moment0 = loaded.plot(tmp_path / "maps.png").axes[0].images[0].get_array()
    np.testing.assert_array_equal(moment0.filled(np.nan), loaded["maps/moment0"])
    with pytest.raises(linenest.InputError, match="not a pixel"):
        loaded.profile(20, 0)
    with pytest.raises(linenest.InputError, match="checksum differs"):
        loaded.profile(9, 11, cube=galaxy.hdus()[0])


def test_an_interrupted_run_resumes(result, cube_path, tmp_path, monkeypatch):
    run_task, done = job.CubeJob.run_task, []

    def interrupted_once(self, index):
        done.append(index)
        if done == [0, 1]:
            raise KeyboardInterrupt
        return run_task(self, index)

    monkeypatch.setattr(job.CubeJob, "run_task", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        linenest.fit_cube(cube_path, tmp_path / "out.h5", **FIT)
    assert not (tmp_path / "out.h5").exists()
    assert_same_maps(linenest.fit_cube(cube_path, tmp_path / "out.h5", distance=10, **FIT), result)
    assert done.count(0) == 1


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"format_version": 3}, "Upgrade"), ({"kind": "novel"}, "novel"), (None, "not a linenest")],
)
def test_load_refuses_what_it_cannot_read(result, tmp_path, attributes, message):
    result.save(tmp_path / "other.h5")
    with h5py.File(tmp_path / "other.h5", "r+" if attributes else "w") as file:
        file.attrs.update(attributes or {})
    with pytest.raises(linenest.InputError, match=message):
        linenest.load(tmp_path / "other.h5")


def test_load_names_a_missing_or_foreign_file(cube_path):
    with pytest.raises(linenest.InputError, match="not an HDF5 file"):
        linenest.load(cube_path)
    with pytest.raises(linenest.InputError, match="No such file"):
        linenest.load(cube_path.with_name("absent.h5"))
