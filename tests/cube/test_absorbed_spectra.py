"""Absorption in a spectrum whose emission is wanted."""

import numpy as np
import pytest

import linenest
from linenest.cube.spectrum.records import Flag

VELOCITY = 4.0 * np.arange(100)


def line(peak, centre_kms, sigma_kms):
    return peak * np.exp(-0.5 * ((VELOCITY - centre_kms) / sigma_kms) ** 2)


def fit(flux):
    noise = np.random.default_rng(1).standard_normal(VELOCITY.size)
    return linenest.fit_profile(VELOCITY, flux + noise, rho=0, effort=0.25, quiet=True)


@pytest.mark.parametrize(("continuum", "centre_kms"), [(0, 180), (50, 180), (0, 24)])
def test_a_dip_is_not_taken_for_the_baseline(continuum, centre_kms):
    dip = continuum - line(20, centre_kms, 20)
    assert fit(dip).n_gauss == 0
    found = fit(dip + line(10, 290, 12))
    assert Flag.ABSORPTION in found.flags
    assert list(found.components["intensity"]) == pytest.approx([300.8], rel=0.15)
    assert np.median(found.samples()["velocity_1"]) == pytest.approx(290, abs=2)


def test_a_cube_in_absorption_has_no_components():
    hdu = linenest.mock_cube(n_pixels=10, radius_arcsec=40, snr=1e-3).hdus()[0]
    hdu.data[:, 4:7, 4:7] -= line(0.02, 180, 20).astype("f4")[:, None, None]
    found = linenest.fit_cube(hdu, workers=1, quiet=True, effort=0.25)
    assert not found.n_gauss[4:7, 4:7].any()
    assert (found["maps/flags"][4:7, 4:7] & Flag.ABSORPTION).all()
    assert "with absorption" in " ".join(repr(found).split())


def test_the_gap_between_two_broad_lines_is_no_dip():
    found = fit(line(8, 72, 56) + line(8, 328, 56))
    assert Flag.ABSORPTION not in found.flags
    assert list(found.components["velocity"]) == pytest.approx([72, 328], abs=10)


def test_a_skewed_line_across_half_the_band_keeps_its_flux():
    rise = np.clip(VELOCITY - 8, 0, None) / 70
    skewed, ratios = 10 * rise**1.5 * np.exp(1.5 * (1 - rise)) * (rise < 4), []
    for noise in np.random.default_rng(2).standard_normal((12, VELOCITY.size)):
        found = linenest.fit_profile(VELOCITY, skewed + noise, rho=0, baseline_order=1, quiet=True)
        ratios.append(np.sum(found.components["intensity"]) / (4 * skewed.sum()))
    np.testing.assert_allclose(ratios, 1, atol=0.12)
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)
