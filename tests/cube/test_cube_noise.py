"""The noise correlation, the line-free channels and the beam, against noise of known make."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from linenest.cube.mock.generate import mock_cube
from linenest.cube.noise import correlation, level
from linenest.cube.noise.baseline import BaselinePrior
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import CubeFitOptions
from linenest.io.cube import open_cube

KERNELS = {"white": [1.0], "hanning": [0.25, 0.5, 0.25]}
TRUE_RHO = {"white": [], "hanning": [2 / 3, 1 / 6]}


def weighed(flux, order=0):
    prior = BaselinePrior.about_zero("free", order)
    model = SpectralNoise.even(np.arange(flux.shape[1]), level.WHITE, prior)
    return model.weigh(flux), model.basis


def measure_correlation(flux, baseline_order=0):
    return correlation.measure_correlation(*weighed(flux, baseline_order))


def spectra(noise, n_spectra, peaks, sigmas=(1, 6), n_channels=80, seed=0):
    """Return unit noise plus an offset and a line in each row, and the lines alone."""
    rng = np.random.default_rng(seed)
    kernel = KERNELS[noise] / np.linalg.norm(KERNELS[noise])
    flux = ndimage.convolve1d(rng.normal(size=(n_spectra, n_channels)), kernel, mode="wrap")
    ranges = peaks, (0.2 * n_channels, 0.8 * n_channels), sigmas, (-5, 5)
    peak, centre, sigma, offset = (rng.uniform(*ends, (n_spectra, 1)) for ends in ranges)
    lines = peak * np.exp(-0.5 * ((np.arange(n_channels) - centre) / sigma) ** 2)
    return flux + offset + lines, lines


@pytest.mark.parametrize("noise", KERNELS)
@pytest.mark.parametrize(
    ("peaks", "sigmas"),
    [((10, 100), (1, 6)), ((0.5, 3), (1, 6)), ((3, 10), (4, 10)), ((-30, -10), (6, 10))],
    ids=["bright", "faint", "broad", "absorption"],
)
def test_correlation_is_exact_with_a_line_in_every_spectrum(noise, peaks, sigmas):
    rho, _ = measure_correlation(spectra(noise, 2000, peaks, sigmas)[0])
    np.testing.assert_allclose(rho, TRUE_RHO[noise], atol=0.02)


@pytest.mark.parametrize("noise", KERNELS)
def test_correlation_allows_for_curved_baselines(noise):
    flux, _ = spectra(noise, 2000, (10, 30))
    curves = (
        np.random.default_rng(1).normal(0, 5, (2000, 3)) @ np.vander(np.linspace(-1, 1, 80), 3).T
    )
    rho, _ = measure_correlation(flux + curves, baseline_order=2)
    np.testing.assert_allclose(rho, TRUE_RHO[noise], atol=0.03)


def test_one_spectrum_shows_hanning_smoothing_but_seldom_invents_it():
    def factors(noise):
        flux, _ = spectra(noise, 60, (5, 30), (1, 4), n_channels=150)
        return np.array([correlation_factor(measure_correlation(row[None])[0]) for row in flux])

    assert (factors("white") > 1).sum() <= 2
    assert np.median(factors("hanning")) == pytest.approx(8 / 3, abs=0.35)


@pytest.mark.parametrize("noise", KERNELS)
def test_rms_ignores_bright_lines_blanks_and_padding(noise):
    flux, lines = spectra(noise, 500, (10, 100))
    flux[:, :6], flux[:, -3:] = 0.0, np.nan
    found = level.find_line_free(*weighed(flux), np.array(TRUE_RHO[noise]))
    assert np.median(found.rms) == pytest.approx(1, abs=0.03)
    assert found.has_line.all()
    assert found.free[lines > 3].mean() < 0.005
    assert not found.free[:, :6].any()


@given(arrays("f4", (3, 24), elements=st.floats(width=32) | st.sampled_from([0.0, 1.0])))
def test_any_values_give_a_usable_correlation(flux):
    rho, found = measure_correlation(flux)
    assert ((rho > 0) & (rho < 1)).all()
    assert not found.free[~np.isfinite(flux)].any()


def test_a_cube_that_is_nearly_all_blank_is_still_measured():
    hdu = mock_cube(noise="hanning", beam_arcsec=0, n_pixels=32, radius_arcsec=100).hdus()[0]
    hdu.data = np.pad(hdu.data, [(0, 0), (150, 10), (20, 140)], constant_values=np.nan)
    with open_cube(hdu) as cube:
        noise = measure_cube_noise(cube, CubeFitOptions())
    np.testing.assert_allclose(noise.spectral.rho, TRUE_RHO["hanning"], atol=0.03)
    assert noise.pixels_per_independent_beam == 1


def test_the_beam_is_measured_where_the_header_has_none():
    hdu = mock_cube(beam_arcsec=30, pixel_arcsec=10).hdus()[0]
    del hdu.header["BMAJ"], hdu.header["BMIN"]
    with open_cube(hdu) as cube:
        measured = measure_cube_noise(cube, CubeFitOptions()).pixels_per_independent_beam
    # White noise smoothed by a Gaussian has a correlation that sums to 4 pi sigma^2.
    assert measured == pytest.approx(4 * np.pi * (3 / 2.3548) ** 2, rel=0.1)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("ngc2903", 1, 1.3), ("eso121-g6", 2.55, 2.85), ("eridanus9", 1, 1.05)],
)
def test_real_cubes(shared_data, name, low, high):
    with open_cube(shared_data / "cubes" / f"{name}.fits") as cube:
        assert (
            low
            <= correlation_factor(measure_cube_noise(cube, CubeFitOptions()).spectral.rho)
            <= high
        )
