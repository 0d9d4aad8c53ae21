"""The mock's spectra against textbook formulae, and its truth against its spectra."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, ndimage, stats

from linenest.cli import run
from linenest.cube.mock.generate import mock_cube
from linenest.errors import InputError
from linenest.io.cube import open_cube
from linenest.io.field import read_field

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"n_pixels": 40, "radius_arcsec": 150, "n_channels": 120}
PLAIN = SMALL | {"noise": "none", "cold_share": 0, "warm_share": 0}
SHARP = PLAIN | {"no_smearing": True, "thickness_arcsec": 0}


def ring_value(mock, name, radius_arcsec):
    return np.interp(radius_arcsec, mock.rings["radius_arcsec"], mock.rings[name])


def gaussians(mock, maps):
    line = stats.norm.pdf(mock.velocity_kms[:, None, None], maps.velocity, maps.dispersion)
    return np.nan_to_num(maps.intensity * line)


@pytest.mark.parametrize(("curve", "pa"), [("solid", 10), ("rising", 130), ("flat", 290)])
def test_a_thin_disc_follows_the_tilted_ring_formula_on_the_sky(curve, pa):
    mock = mock_cube(**SHARP, rotation_curve=curve, pa=pa, inc=50, offset_pixels=(1.2, -2))
    wcs, inc = open_cube(mock.hdus()).wcs, np.radians(50)
    centre, pixels = (
        wcs.pixel_to_world(20.7, 17.5),
        wcs.pixel_to_world(*np.nonzero(mock.disc)[::-1]),
    )
    angle = centre.position_angle(pixels).rad - np.radians(pa)
    stretch = np.hypot(np.cos(angle), np.sin(angle) / np.cos(inc))
    radius = centre.separation(pixels).arcsec * stretch
    expected = 1000 + ring_value(mock, "vrot", radius) * np.sin(inc) * np.cos(angle) / stretch
    bulk = mock.maps["bulk"]
    assert_allclose(bulk.velocity[mock.disc], expected, atol=0.05)
    brightness = ring_value(mock, "surface_brightness", radius) / np.cos(inc)
    assert_allclose(bulk.intensity[mock.disc], brightness, rtol=1e-3)
    assert_allclose(mock.data, gaussians(mock, bulk), atol=1e-3 * mock.data.max())


def test_a_warp_follows_its_rings():
    mock = mock_cube(**SHARP | {"n_pixels": 70, "pixel_arcsec": 5}, inc=40, warp_inc=6, warp_pa=12)
    radius, azimuth = np.meshgrid([50, 100, 125], np.linspace(0, 6, 13))
    inc, pa = (np.radians(ring_value(mock, name, radius)) for name in ("inc", "pa"))
    towards = pa + np.arctan2(np.sin(azimuth) * np.cos(inc), np.cos(azimuth))
    pixels = radius / 5 * np.hypot(np.cos(azimuth), np.sin(azimuth) * np.cos(inc))
    at = [mock.y0 + pixels * np.cos(towards), mock.x0 - pixels * np.sin(towards)]
    expected = 1000 + ring_value(mock, "vrot", radius) * np.sin(inc) * np.cos(azimuth)
    found = ndimage.map_coordinates(mock.unsmeared_velocity, at, order=1)
    assert_allclose(found, expected, atol=0.5)


@pytest.mark.parametrize(
    "changes",
    [
        {"inc": 0},
        {"inc": 90},
        {"inc": 88, "warp_pa": 15, "warp_inc": 8},
        {"inc": 50, "warp_pa": 20, "thickness_arcsec": 0},
        {"inc": 70, "thickness_arcsec": 12},
    ],
)
def test_flux_does_not_depend_on_the_view(changes):
    mock = mock_cube(**PLAIN | changes)
    radius, brightness = mock.rings["radius_arcsec"], mock.rings["surface_brightness"]
    expected = integrate.simpson(2 * np.pi * radius * brightness, x=radius)
    assert mock.data.sum() * 4 * 10**2 == pytest.approx(expected, rel=0.01)


def test_an_edge_on_spectrum_is_the_integral_along_the_disc():
    mock = mock_cube(**SHARP | {"thickness_arcsec": 6}, inc=90, pa=0)
    north, east = (25 - mock.y0) * 10, (20 - mock.x0) * 10

    def spectrum_at(depth):
        radius = np.hypot(north, depth)
        centre = 1000 + ring_value(mock, "vrot", radius) * north / radius
        line = stats.norm.pdf(mock.velocity_kms[:, None], centre, 8)
        return ring_value(mock, "surface_brightness", radius) * stats.norm.pdf(east, 0, 6) * line

    depth = np.linspace(-1, 1, 2001) * np.sqrt(150**2 - north**2)
    expected = integrate.simpson(spectrum_at(depth), x=depth)
    assert_allclose(mock.data[:, 25, 20], expected, atol=0.01 * expected.max())


def test_smearing_adds_the_beam_to_the_size_and_the_lines():
    shape = {"rotation_curve": "solid", "pa": 0, "inc": 60, "thickness_arcsec": 0}
    beam = {"beam_arcsec": 40, "beam_axis_ratio": 0.6, "beam_pa": 30, "n_pixels": 48}
    mock = mock_cube(**PLAIN | shape | beam | {"scale_length": 1e6})
    sharp = mock_cube(mock.options, no_smearing=True, n_pixels=144, pixel_arcsec=10 / 3)

    def spread(seen):
        y, x = np.indices(seen.disc.shape).reshape(2, -1) * seen.options.pixel_arcsec
        return np.cov([-x, y], aweights=seen.data.sum(axis=0).clip(0).ravel(), ddof=0)

    major, minor = np.array([0.5, 0.75**0.5]), np.array([0.75**0.5, -0.5])
    smoothing = (40**2 * np.outer(major, major) + 24**2 * np.outer(minor, minor)) / 2.3548**2
    assert_allclose(spread(mock) - spread(sharp), smoothing, rtol=0.01)
    gradient = 140 / 150 * np.sin(np.radians(60))
    expected = np.sqrt(8**2 + gradient**2 * smoothing[1, 1])
    assert mock.maps["bulk"].dispersion[24, 24] == pytest.approx(expected, rel=3e-3)


def test_bulk_truth_is_the_moments_of_the_spectra():
    mock = mock_cube(**PLAIN, inc=75, snr=7)
    spectra, velocity, bulk = mock.data[:, mock.disc], mock.velocity_kms[:, None], mock.maps["bulk"]
    mean = (spectra * velocity).sum(0) / spectra.sum(0)
    sigma = np.sqrt((spectra * (velocity - mean) ** 2).sum(0) / spectra.sum(0))
    assert_allclose(4 * spectra.sum(0), bulk.intensity[mock.disc], rtol=1e-4)
    assert_allclose(
        [mean, sigma], [bulk.velocity[mock.disc], bulk.dispersion[mock.disc]], atol=0.02
    )
    assert np.median(bulk.peak[mock.disc]) == pytest.approx(7e-3)


@pytest.mark.parametrize("patch_beams", [0, 2])
def test_added_gas_is_what_the_truth_says(patch_beams):
    shares = {"cold_share": 0.7, "warm_share": 0.3, "displaced_share": 0.4}
    mock = mock_cube(**PLAIN | shares, foreground_snr=5, max_shift=5, patch_beams=patch_beams)
    added = sum(gaussians(mock, maps) for kind, maps in mock.maps.items() if kind != "bulk")
    assert_allclose(mock.data - mock_cube(**PLAIN).data, added, atol=1e-7)
    for name, share in shares.items():
        present = np.isfinite(mock.maps[name.removesuffix("_share")].velocity)
        assert present.sum() / mock.disc.sum() == pytest.approx(share, abs=0.01)
    bulk = mock.maps["bulk"]
    for kind, widths in (("cold", (0.2, 0.7)), ("warm", (1.5, 2.0))):
        gas = mock.maps[kind]
        for ratio, (low, high) in (
            (gas.dispersion / bulk.dispersion, widths),
            (gas.peak / bulk.peak, (0.2, 2.0 + 1e-9)),
            ((gas.velocity - bulk.velocity) / bulk.dispersion, (-5, 5)),
        ):
            assert low <= np.nanmin(ratio) < (low + high) / 2 < np.nanmax(ratio) <= high
    assert np.isfinite(mock.maps["foreground"].intensity).all()


def test_a_companion_lies_clear_of_the_default_disc():
    mock = mock_cube(companion_snr=10)
    companion = mock.maps["companion"]
    extra = (mock.data - mock_cube().data).sum(axis=0) * 4
    assert_allclose(extra, np.nan_to_num(companion.intensity), atol=1e-3 * extra.max())
    assert extra[mock.disc].sum() < 1e-3 * extra.sum()
    assert np.nanmedian(companion.velocity) == pytest.approx(1090, abs=3)


@pytest.mark.parametrize(("noise", "lags"), [("white", (0, 0)), ("hanning", (2 / 3, 1 / 6))])
@pytest.mark.parametrize("beam_arcsec", [0, 30])
def test_noise_has_its_rms_and_correlations(noise, lags, beam_arcsec):
    noisy = mock_cube(noise=noise, beam_arcsec=beam_arcsec, rms=0.002).data
    z = (noisy - mock_cube(noise="none", beam_arcsec=beam_arcsec, rms=0.002).data) / 0.002
    assert z.std() == pytest.approx(1, abs=0.015)
    assert [(z[k:] * z[:-k]).mean() for k in (1, 2)] == pytest.approx(lags, abs=0.025)
    neighbours = 2 ** (-2 * (10 / beam_arcsec) ** 2) if beam_arcsec else 0
    assert (z[:, 1:] * z[:, :-1]).mean() == pytest.approx(neighbours, abs=0.025)


def test_the_command_writes_the_cube_and_its_truth(tmp_path, capsys):
    path = tmp_path / "mock.fits"
    command = ["mock", "cube", "-o", str(path), "--seed", "3", "--inc", "40", "--no-smearing"]
    assert run(command) == 0
    mock, cube = mock_cube(seed=3, inc=40, no_smearing=True), open_cube(path)
    assert_array_equal(cube.read(), mock.data)
    assert not np.array_equal(mock.data, mock_cube(mock.options, seed=4).data)
    assert_allclose(cube.velocity_kms, mock.velocity_kms)
    assert (cube.beam.major_arcsec, cube.notes) == (pytest.approx(30), ())
    truth = read_field(f"{path}[TRUE_BULK_VELOCITY]").velocity_kms
    assert_allclose(truth, mock.maps["bulk"].velocity, rtol=1e-6)
    assert fits.getdata(path, "TRUE_PARAMETERS")["inc"][0] == 40
    assert_array_equal(Table.read(path, "TRUE_RINGS")["vrot"], mock.rings["vrot"])
    assert run(command) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"inc": 90, "thickness_arcsec": 0}, "thickness_arcsec"),
        ({"beam_arcsec": 10}, "1.5 pixels"),
        ({"n_pixels": 2000, "n_channels": 8000}, "voxels"),
        ({"cold_share": 70}, "cold_share"),
    ],
)
def test_impossible_options(changes, cause):
    with pytest.raises(InputError, match=cause):
        mock_cube(**changes)
