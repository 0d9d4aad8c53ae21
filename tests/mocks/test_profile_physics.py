import numpy as np
import profile_twin as twin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import linenest
from linenest.atomic.lines import LineList
from linenest.mocks.model import open_model
from linenest.mocks.observe import transmission
from linenest.mocks.shapes import ShapeMaker

KEEP = {"keep_native": True, "keep_noise_free": True}


@pytest.mark.parametrize(
    ("ion", "logn", "b_kms", "fwhm_kms", "pixel_kms", "tolerance"),
    [
        ("CIV", 13.5, 6.0, 8.0, 2.5, 1e-3),
        ("CIV", 14.8, 15.0, 60.0, 16.0, 5e-4),
        ("CIV", 17.5, 10.0, 30.0, 7.3, 1e-3),
        ("CIV", 13.5, 20.0, 0.0, 7.3, 1e-3),
        ("HI", 20.3, 20.0, 150.0, 69.0, 1.5e-3),
    ],
)
def test_a_gaussian_shape_gives_a_voigt_profile(ion, logn, b_kms, fwhm_kms, pixel_kms, tolerance):
    shape = stats.norm(scale=b_kms / np.sqrt(2)).pdf(np.arange(-600, 601)).astype(np.float32)
    edges_kms = np.arange(-4000.3, 4000, pixel_kms)
    edges_aa = 3.5 * twin.LINES[ion][0][0] * np.exp(edges_kms / twin.C_KMS)
    lines = LineList.load().of_ion(ion)[: len(twin.LINES[ion])]
    flux, _ = transmission(shape, logn, lines, 2.5, edges_aa[:-1], edges_aa[1:], fwhm_kms)
    fine_kms = np.arange(-4600, 4600, 0.2)
    native = np.exp(-twin.voigt_depth(fine_kms, ion, logn, b_kms))
    expected = twin.through_instrument(fine_kms, native, edges_kms, fwhm_kms)
    np.testing.assert_allclose(flux, expected, atol=tolerance)


def test_transmission_on_no_pixels_gives_the_thin_equivalent_width():
    lines, none = LineList.load().of_ion("CIV"), np.empty(0)
    (shape,) = ShapeMaker(open_model(None).parts, 0).draw(np.array([80.0])).depth
    flux, ew_aa = transmission(shape, 9.0, lines, 3.0, none, none, 30.0)
    assert flux.size == 0
    thin_aa = twin.area_kms(9.0, 1548.204, 0.1899) * 1548.204 / twin.C_KMS
    assert ew_aa == pytest.approx(thin_aa, rel=1e-4)


@given(
    fwhm=st.sampled_from([0.0, 2.0, 8.0, 60.0, 200.0]),
    pixel_kms=st.floats(0.7, 300.0),
    dv90=st.floats(2.0, 900.0),
    logn=st.floats(12.0, 16.5),
)
def test_column_density_and_equivalent_width_are_kept(fwhm, pixel_kms, dv90, logn):
    mocks = linenest.mock_profiles(5, logn=logn, dv90=dv90, fwhm=fwhm, pixel_kms=pixel_kms, **KEEP)
    area_kms = sum(twin.area_kms(logn, *line[:2]) for line in twin.LINES["CIV"])
    np.testing.assert_allclose(mocks.rows("native/depth").sum(axis=1), area_kms, rtol=1e-4)
    before = (1.0 - mocks.native_flux.astype(float)).sum(axis=1)
    after = (1.0 - mocks.noise_free.astype(float)).sum(axis=1) * pixel_kms
    np.testing.assert_allclose(after, before, rtol=1e-3)


def test_the_truth_describes_the_native_profile():
    mocks = linenest.mock_profiles(200, single=True, **KEEP)
    velocity = mocks.native_velocity
    for truth, depth in zip(mocks.truth, mocks.rows("native/depth"), strict=True):
        assert twin.dv90_kms(velocity, depth) == pytest.approx(truth["dv90"], rel=2e-3)
        ew_aa = -np.expm1(-depth.astype(float)).sum() * 1548.204 / twin.C_KMS
        assert ew_aa == pytest.approx(truth["ew_rest"], rel=1e-4)
        assert depth[velocity < 0].sum() < 0.505 * depth.sum() > depth[velocity > 0].sum()


def test_each_profile_is_blurred_by_its_own_resolution():
    mocks = linenest.mock_profiles(6, fwhm=(20, 200), pixel_kms=9, **KEEP)
    edges = np.append(mocks.velocity - 4.5, mocks.velocity[-1] + 4.5)
    assert np.ptp(mocks.truth["fwhm_kms"]) > 50
    for fwhm, native, flux in zip(
        mocks.truth["fwhm_kms"], mocks.native_flux, mocks.noise_free, strict=True
    ):
        expected = twin.through_instrument(mocks.native_velocity, native.astype(float), edges, fwhm)
        np.testing.assert_allclose(flux[1:-1], expected[1:-1], atol=4e-4)


@pytest.mark.parametrize(
    ("noise", "variance"),
    [
        ({}, lambda flux: (0.5 + 0.5 * flux) / 25),
        ({"sky_share": 1}, lambda flux: np.ones_like(flux) / 25),
        ({"sigma_sky": 3}, lambda flux: (25 * flux + 9) / 25**2),
    ],
)
def test_the_error_is_the_true_scatter(noise, variance):
    mocks = linenest.mock_profiles(2000, snr=5, logn=15, keep_noise_free=True, **noise)
    np.testing.assert_allclose(mocks.error**2, variance(mocks.noise_free), rtol=1e-5)
    np.testing.assert_allclose(mocks.truth["snr"], 1 / mocks.error[:, 0], rtol=1e-5)
    scores = (mocks.flux - mocks.noise_free) / mocks.error
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    for neighbours in (scores[1:] * scores[:-1], scores[:, 1:] * scores[:, :-1]):
        assert abs(neighbours.mean()) < 0.008


def test_a_black_core_without_sky_keeps_a_usable_error():
    mocks = linenest.mock_profiles(20, logn=17, fwhm=8, sky_share=0, keep_noise_free=True)
    assert mocks.noise_free.min() < 1e-6
    assert mocks.error.min() > 0


@pytest.mark.parametrize(
    ("ion", "published"), [("CIV", (35, 74, 183)), ("SiIV", (35, 74, 183)), ("MgII", (22, 59, 161))]
)
def test_the_built_in_model_follows_its_family(ion, published):
    mocks = linenest.mock_profiles(5000, ion=ion, logn=13, snr=None)
    np.testing.assert_allclose(
        np.percentile(mocks.truth["dv90"], [16, 50, 84]), published, rtol=0.06
    )
    assert len(np.unique(mocks.flux, axis=0)) == 5000
    assert mocks.flux.min(axis=1).max() < 0.999


def test_profiles_of_one_width_and_strength_do_not_repeat():
    mocks = linenest.mock_profiles(3000, logn=14, dv90=15, fwhm=0, snr=None, single=True)
    assert len(np.unique(mocks.flux, axis=0)) == 3000
    np.testing.assert_allclose(mocks.truth["dv90"], 15, rtol=0.02)
