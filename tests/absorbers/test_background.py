"""The continuum and the noise that a fit is given, checked on the pixels with no fit."""

import absorber_twin as twin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal

from linenest import InputError
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.arms import with_resolutions
from linenest.absorbers.prepare.direct import measure_directly
from linenest.absorbers.prepare.system import Plan, cut_system
from linenest.atomic.lines import LineList
from linenest.io.spectrum import Spectrum

Z, FWHM_KMS = 2.0, 12.0
WAVE_AA = twin.pixel_grid("CIV", Z, 4.0, 4500)
VELOCITY_KMS = twin.C_KMS * np.log(WAVE_AA / (1548.204 * (1 + Z)))
ONES = np.ones(WAVE_AA.size)


def prepared(flux, error, fwhm_kms=FWHM_KMS, wave_aa=WAVE_AA):
    arm = Spectrum.of("mock", wave_aa, flux, error)
    return with_resolutions([arm], AbsorberOptions(fwhm=fwhm_kms))[0]


def system_of(flux, error, fwhm_kms=FWHM_KMS, wave_aa=WAVE_AA, ion="CIV"):
    arms, options = [prepared(flux, error, fwhm_kms, wave_aa)], AbsorberOptions(fwhm=fwhm_kms)
    return cut_system(arms, Plan((ion,), Z, (-300, 300)), LineList.load(), options)


def absorbed(components):
    return twin.observe(WAVE_AA, twin.LINES["CIV"], Z, components, FWHM_KMS, 2.0)


def line_snr(region, sigma_kms):
    """Return the S/N of a dip at z, by generalised least squares under the region's own model."""
    pixels, noise = region.pixels, region.noise
    dip = np.exp(-0.5 * (np.interp(pixels["wave"], WAVE_AA, VELOCITY_KMS) / sigma_kms) ** 2)
    rows = np.vstack([dip, region.continuum.level - pixels["flux"], region.continuum.modes])
    taps = [1, -noise.gain - noise.decay], [1, -noise.decay]
    dip, deficit, *modes = signal.lfilter(*taps, rows / (pixels["error"] * noise.scale))
    modes = np.array(modes)
    dip_left = dip - np.linalg.solve(np.eye(len(modes)) + modes @ modes.T, modes @ dip) @ modes
    return dip_left @ deficit / np.sqrt(dip_left @ dip)


@pytest.mark.parametrize(
    ("smooth", "stated", "fwhm_kms"),
    [
        (lambda noise: noise, 1.0, FWHM_KMS),
        (lambda noise: noise, 30.0, FWHM_KMS),
        (lambda noise: ndimage.uniform_filter1d(noise, 11), 11**-0.5, 32.0),
        (lambda noise: ndimage.gaussian_filter1d(noise, 3.0), 1.0, 31.0),
    ],
    ids=["white", "errors far too large", "boxcar", "smoothed, with the old errors"],
)
def test_dips_in_pure_noise_have_their_true_significance(smooth, stated, fwhm_kms):
    rng, emission = np.random.default_rng(0), 3 + 2 * np.exp(-0.5 * (VELOCITY_KMS / 1500) ** 2)
    snrs = []
    for _ in range(60):
        flux = emission + 0.15 * smooth(rng.normal(size=ONES.size))
        region = system_of(flux, 0.15 * stated, fwhm_kms).regions[0]
        snrs.append([line_snr(region, sigma_kms) for sigma_kms in (18, 80)])
    assert np.abs(np.mean(snrs, axis=0)).max() < 0.4  # 3 standard errors
    np.testing.assert_allclose(np.std(snrs, axis=0), 1.0, atol=0.27)


def test_airglow_nearby_changes_neither_the_errors_nor_the_continuum():
    glow = 300 * np.exp(-(((VELOCITY_KMS + 1500) / 150) ** 4))
    error = 0.1 * np.sqrt(1 + glow)
    flux = 1 + glow + error * np.random.default_rng(1).normal(size=ONES.size)
    (region,) = system_of(flux, error).regions
    assert region.error_scale == pytest.approx(1.0, abs=0.1)
    np.testing.assert_allclose(region.pixels["continuum"], 1.0, atol=0.015)


@pytest.mark.parametrize("mean_counts", [3, 10])
@pytest.mark.parametrize(
    "error_of", [np.sqrt, lambda counts: 1 + np.sqrt(counts + 0.75)], ids=["root N", "upper limit"]
)
def test_errors_from_counts_weigh_the_flux_without_bias(error_of, mean_counts):
    counts = np.random.default_rng(2).poisson(mean_counts * ONES)
    arm = prepared(2e-16 * counts, 2e-16 * error_of(counts))
    assert np.isfinite(arm.error).all()  # pixels with no count too
    weighted = np.average(counts, weights=(arm.error / 2e-16) ** -2)
    assert weighted == pytest.approx(counts.mean(), abs=0.08)  # by their own errors, 0.7 to 1 low
    assert np.median(arm.error) == pytest.approx(2e-16 * np.sqrt(mean_counts), rel=0.06)


@pytest.mark.parametrize("kind", ["counts", "gaussian", "clipped"])
def test_zeros_are_kept_in_a_black_line_and_dropped_in_a_gap(kind):
    rng, passed = np.random.default_rng(3), absorbed([(15.5, 0, 30)])
    if kind == "counts":
        flux = 1.0 * rng.poisson(30 * passed)
    else:
        flux = 30 * passed + 3 * rng.normal(size=ONES.size)
        flux = np.maximum(flux, 0) if kind == "clipped" else flux
    is_gap = np.abs(VELOCITY_KMS - 2000) < 100
    flux[is_gap] = 0.0
    arm = prepared(flux, np.sqrt(flux) if kind == "counts" else 3.0)
    np.testing.assert_array_equal(np.isnan(arm.error), is_gap)
    assert "gap" in arm.notes[0]


def test_preparing_an_arm_twice_changes_nothing():
    counts = np.random.default_rng(4).poisson(6 * absorbed([(15, 0, 30)]))
    once = prepared(counts, 1 + np.sqrt(counts + 0.75))
    np.testing.assert_array_equal(prepared(once.flux, once.error).error, once.error)


@pytest.mark.parametrize(("logn", "snr"), [(13.2, 8), (13.9, 30)])
def test_direct_measurements_of_a_resolved_line_are_unbiased_with_true_errors(logn, snr):
    rng, truth, rows = np.random.default_rng(5), [(logn, 0, 25)], []
    clean = absorbed(truth)
    for _ in range(60):
        system = system_of(clean + rng.normal(size=ONES.size) / snr, 1 / snr)
        level = system.regions[0].continuum.level
        rows.append(measure_directly(system, system.used[0], level, (-80, 80)))
    clean = clean[np.abs(VELOCITY_KMS) < 80]
    true_aa = np.sum(1 - clean) * 4.0 * 1548.204 / twin.C_KMS
    apparent = np.log10(3.768e14 * np.sum(-np.log(clean)) * 4.0 / (0.1899 * 1548.204))
    assert apparent == pytest.approx(logn, abs=0.01)
    for name, true in (("ew_direct", true_aa), ("logn_aod", apparent)):
        pulls = [(row[name] - true) / row[f"{name}_err"] for row in rows]
        assert abs(np.mean(pulls)) < 0.5
        assert np.std(pulls) == pytest.approx(1.0, abs=0.27)


@pytest.mark.parametrize(("logn", "n_lines"), [(15.0, 10), (17.0, 30)])
def test_the_higher_lyman_lines_join_only_where_the_first_ten_are_saturated(logn, n_lines):
    wave_aa = (1 + Z) * np.geomspace(900, 1230, 6000)
    lines = [(line.wavelength_aa, line.f, 0.0) for line in LineList.load().of_ion("HI")[:10]]
    flux = twin.observe(wave_aa, lines, Z, [(logn, 0, 25)], 40, 8.0)
    assert len(system_of(flux, 0.05, 40, wave_aa, "HI").used) == n_lines


@settings(max_examples=60, deadline=None)
@given(
    st.integers(3, 700),
    st.sampled_from([0.0, -1.0, 1.0, 1e-19, 1e20]),
    st.sampled_from([0.0, 1e-4, 1.0, 30.0]),
    st.floats(0, 0.9),
    st.booleans(),
)
def test_any_spectrum_gives_finite_pixels_or_a_refusal(n_pixels, level, noise, masked, is_counts):
    rng, first = np.random.default_rng(n_pixels), np.searchsorted(VELOCITY_KMS, -2.0 * n_pixels)
    wave_aa, unit = WAVE_AA[first : first + n_pixels], abs(level) or 1.0
    flux, error = level + 0.1 * unit * noise * rng.normal(size=n_pixels), 0.1 * unit
    if is_counts:
        counts = rng.poisson(noise, n_pixels)
        flux, error = level * counts, unit * np.sqrt(counts)
    try:
        system = system_of(flux, error * (rng.random(n_pixels) > masked), wave_aa=wave_aa)
    except InputError:
        return
    for region in system.regions:
        parts = region.pixels["flux"], region.pixels["error"], *vars(region.continuum).values()
        assert all(np.isfinite(part).all() for part in parts)
        assert region.pixels["error"].min() * region.noise.scale > 0
