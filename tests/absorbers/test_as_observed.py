"""Spectra that are not normalised, have wrong errors and hold other lines."""

import absorber_twin as twin
import numpy as np
import pytest
from scipy import ndimage

import linenest
from linenest.absorbers.records import Flag

Z, FWHM_KMS, PIXEL_KMS = 3.0, 25.0, 10.0
WAVE_AA = twin.pixel_grid("CIV", Z, PIXEL_KMS, 5000)
VELOCITY_KMS = twin.C_KMS * np.log(WAVE_AA / (1548.204 * (1 + Z)))
EMISSION = 1 + 0.8 * np.exp(-0.5 * ((VELOCITY_KMS - 900) / 1200) ** 2) + VELOCITY_KMS / 3e4


def absorbed(components, lines=twin.LINES["CIV"], fwhm_kms=FWHM_KMS):
    return twin.observe(WAVE_AA, lines, Z, components, fwhm_kms, 2.5)


def single(logn, velocity_kms, b_kms=15):
    return absorbed([(logn, velocity_kms, b_kms)], twin.LINES["CIV"][:1])


def noise(seed, snr=30):
    return np.random.default_rng(seed).normal(size=WAVE_AA.size) / snr


def fit(flux, error=1 / 30, **options):
    options = options if "lsf" in options else options | {"fwhm": FWHM_KMS}
    return linenest.fit_absorber((WAVE_AA, flux, error), "CIV", Z, **options)


def assert_total(result, logn, tolerance=0.06):
    row = result.absorbers[0]
    assert row["status"] == "detected"
    assert row["logn_total"] == pytest.approx(logn, abs=tolerance)


DOUBLET = absorbed([(13.6, 0, 18)])


@pytest.mark.parametrize("unit", [1e-19, 1.0, 3e4])
def test_the_continuum_of_an_emission_line_is_followed_in_any_unit(unit):
    result = fit(unit * (EMISSION * DOUBLET + noise(1)), unit / 30)
    assert_total(result, 13.6, 0.04)
    truth = np.interp(result["pixels"]["wave"], WAVE_AA, unit * EMISSION)
    np.testing.assert_allclose(result["pixels"]["continuum"], truth, rtol=0.015)


def test_strong_lines_nearby_do_not_pull_the_continuum_down():
    others = single(14.5, -700, 60) * single(14.3, 1200, 40) * single(14.0, -1100, 30)
    result = fit(EMISSION * DOUBLET * others + noise(2))
    assert_total(result, 13.6, 0.04)


def test_intervals_cover_the_truth_under_correlated_and_understated_errors():
    """Hanning smoothing multiplies a wide line's error by 1.63, and these errors are 1.3 short."""
    rows = []
    for seed in range(60):
        smoothed = np.convolve(noise(seed), [0.25, 0.5, 0.25], "same") / np.sqrt(0.375)
        rows.append(fit(EMISSION * DOUBLET + 1.3 * smoothed, max_components=1)["absorbers"][0])
    rows = np.array(rows)
    assert np.median(rows["error_scale"]) == pytest.approx(1.3 * 1.6, rel=0.1)
    assert 0.55 < np.mean((rows["logn_total_lo"] < 13.6) & (rows["logn_total_hi"] > 13.6)) < 0.82


@pytest.mark.parametrize(("factor", "given", "scale"), [(0.5, "auto", 0.5), (2, 1.5, 1.5)])
def test_errors_are_scaled_as_measured_or_as_told(factor, given, scale):
    row = fit(DOUBLET + factor * noise(3), error_scale=given).absorbers[0]
    assert row["error_scale"] == pytest.approx(scale, rel=0.08)


def test_right_errors_stand_in_short_and_mostly_absorbed_spectra():
    rng, scales = np.random.default_rng(4), []
    for seed in range(12):
        truth = rng.uniform([13.8, -300, 15], [15, 300, 40], (8, 3))
        instrument = {"fwhm_kms": 60, "pixel_kms": 16, "reach_kms": 450, "step_kms": 4}
        spectrum = twin.mock("CIV", Z, truth, snr=rng.uniform(5, 40), seed=seed, **instrument)
        result = linenest.fit_absorber(spectrum, "CIV", Z, fwhm=60, max_components=1)
        scales.append(result["absorbers"]["error_scale"][0])
    assert scales == [1.0] * 12


def test_a_model_without_noise_keeps_its_errors():
    result = fit(DOUBLET)
    assert result.absorbers["error_scale"][0] == 1.0
    assert_total(result, 13.6, 0.015)


@pytest.mark.parametrize(
    ("velocity_kms", "change", "width"), [(150, -0.6, 1), (10, 0.5, 1), (-100, 0.4, 2)]
)
def test_stray_pixels_do_no_harm(velocity_kms, change, width):
    flux = DOUBLET + noise(5)
    clean, first = fit(flux).absorbers[0], np.searchsorted(VELOCITY_KMS, velocity_kms)
    flux[first : first + width] += change
    row = fit(flux).absorbers[0]
    assert row["flags"] == Flag.PIXELS_REJECTED
    assert row["logn_total"] == pytest.approx(clean["logn_total"], abs=0.03)


@pytest.mark.parametrize("velocity_kms", [35, 150, 498 - 30, 498 + 200, -360])
def test_an_unrelated_line_stays_out_of_the_total(velocity_kms):
    result = fit(DOUBLET * single(13.7, velocity_kms) + noise(6))
    assert_total(result, 13.6, 0.08)
    (neighbour,) = result.neighbours
    expected_aa = np.interp(velocity_kms, VELOCITY_KMS, WAVE_AA)
    assert (neighbour["ion"], neighbour["wave"]) == ("", pytest.approx(expected_aa, abs=0.15))
    assert bool(result.absorbers["flags"][0] & Flag.BLENDED) == (velocity_kms in (35, 468))


def test_the_same_ion_outside_the_window_stays_out_of_the_total():
    result = fit(DOUBLET * absorbed([(14.0, 130, 15)]) + noise(7), window=(-80, 80))
    assert_total(result, 13.6)
    assert list(result.neighbours["ion"]) == ["CIV"]
    assert result.neighbours["logn"][0] == pytest.approx(14.0, abs=0.1)


@pytest.mark.parametrize("logn", [13.2, 13.8, 15.0])
@pytest.mark.parametrize("velocity_kms", [0, 498])
def test_one_line_is_no_doublet_and_its_partner_sets_the_limit(logn, velocity_kms):
    row = fit(single(logn, velocity_kms) + noise(8)).absorbers[0]
    assert row["status"] == "upper_limit"
    assert 12.3 < row["logn_total"] < 13.2


def test_a_doublet_with_one_line_masked_is_flagged():
    result = fit(DOUBLET + noise(9), exclude=(6195.0, 6212.0), window=(-100, 100))
    assert result.absorbers["status"][0] == "ambiguous"
    assert result.absorbers["logn_total"][0] == pytest.approx(13.6, abs=0.1)
    assert result.absorbers["flags"][0] & Flag.SINGLE_LINE


def test_a_damped_line_in_a_sloping_spectrum_with_a_forest():
    wave_aa, rng = twin.pixel_grid("HI", Z, 20, 15_000), np.random.default_rng(10)
    forest = rng.uniform([13, -15_000, 20], [14.3, 15_000, 40], (40, 3))
    flux = twin.observe(wave_aa, twin.LINES["HI"], Z, [(20.5, 0, 25), *forest], 60, 10)
    flux = 7 * flux * (wave_aa / wave_aa.mean()) ** -1.5 + rng.normal(size=flux.size) * 0.35
    result = linenest.fit_absorber((wave_aa, flux, 0.35), "HI", Z, fwhm=60, max_components=1)
    assert_total(result, 20.5)


def test_a_tabulated_function_with_wings_is_used_and_named(tmp_path):
    offsets_kms = np.arange(-150.0, 151.0, 2.0)
    shape = np.exp(-0.5 * (offsets_kms / 8) ** 2) + 0.1 * np.exp(-0.5 * (offsets_kms / 40) ** 2)
    np.savetxt(tmp_path / "lsf.txt", np.c_[offsets_kms, shape], header="velocity_kms lsf")
    fine_aa = WAVE_AA[0] * np.exp(np.arange(-2, 5 * WAVE_AA.size - 2) * 2.0 / twin.C_KMS)
    light = np.exp(-twin.depth(fine_aa, twin.LINES["CIV"], Z, [(14.0, 0, 12)]))
    flux = ndimage.convolve1d(light, shape / shape.sum()).reshape(-1, 5).mean(axis=1)
    result = fit(flux + noise(11, 200), 1 / 200, lsf=tmp_path / "lsf.txt")
    assert_total(result, 14.0, 0.015)
    assert result.components["b"][0] == pytest.approx(12, abs=0.5)
    assert "lsf.txt" in repr(result)


def test_air_wavelengths_are_converted_and_recorded():
    air_aa = WAVE_AA / 1.000276658  # the refractive index of standard air near 6200 A
    spectrum = air_aa, DOUBLET + noise(12), 1 / 30
    result = linenest.fit_absorber(spectrum, "CIV", Z, fwhm=FWHM_KMS, medium="air")
    assert result.absorbers["z"][0] == pytest.approx(Z, abs=4e-5)
    assert "Input wavelengths: air; resolution: given" in repr(result)


def test_a_spectrum_without_a_continuum_is_refused():
    with pytest.raises(linenest.InputError, match="without a continuum"):
        fit(noise(13))


def test_the_resolution_of_a_file_serves_unless_the_user_gives_one(shared_data):
    path = shared_data / "spectra" / "spec-3655-55240-0388.fits"
    own, given = (
        linenest.fit_absorber(path, "CIV", 2.518, max_components=3, **options)
        for options in ({}, {"resolving_power": 2000})
    )
    assert own["systems"]["resolution"][0] == b"wdisp"
    assert given["systems"]["fwhm_kms"][0] == pytest.approx(twin.C_KMS / 2000)
    assert own.absorbers["ew_rest"][0] == pytest.approx(given.absorbers["ew_rest"][0], rel=0.15)


def test_a_chain_holds_each_samples_likelihood_in_physical_units():
    flux = 0.95 * DOUBLET * single(13.7, 200) + noise(14)
    blend_aa = np.interp(200, VELOCITY_KMS, WAVE_AA)
    result = fit(
        flux,
        method="paper",
        max_components=1,
        continuum_range=(0.9, 1.1),
        fit_range=[(6188, 6198), (6200, 6206)],
        fillers=1,
        filler_range=(blend_aa - 1, blend_aa + 1),
    )
    chain, is_fitted = result.chain(), np.isin(WAVE_AA, result["pixels"]["wave"])
    expected = ((WAVE_AA > 6188) & (WAVE_AA < 6198)) | ((WAVE_AA > 6200) & (WAVE_AA < 6206))
    np.testing.assert_array_equal(is_fitted, expected)
    (logn, z, b_kms), (filler_logn, wave_aa, filler_b) = chain.components[7, 0], chain.fillers[7, 0]
    model = chain.continuum[7] * absorbed([(logn, twin.C_KMS * np.log((1 + z) / (1 + Z)), b_kms)])
    model *= single(filler_logn, np.interp(wave_aa, WAVE_AA, VELOCITY_KMS), filler_b)
    terms = -0.5 * (30 * (flux - model)) ** 2 + np.log(30 / np.sqrt(2 * np.pi))
    assert chain.ln_likelihood[7] == pytest.approx(terms[is_fitted].sum(), abs=0.1)


def test_the_default_window_grows_to_hold_a_close_companion():
    result = fit(absorbed([(13.2, -270, 10), (13.5, -335, 12)]) + noise(15))
    assert_total(result, np.log10(10**13.2 + 10**13.5))
    assert result.absorbers["flags"][0] == Flag.REGION_GROWN


def test_a_detection_among_forest_lines_is_flagged():
    forest = single(14.0, -2000, 30) * single(13.9, 1500, 25) * single(14.2, 2600, 35)
    clear, within = (fit(DOUBLET * forest + noise(16), z_qso=z_qso) for z_qso in (3.1, 4.5))
    assert [own.absorbers["flags"][0] for own in (clear, within)] == [0, Flag.CONTAMINATED]


def test_the_lyman_limit_fixes_a_column_that_the_lines_leave_open():
    wave_aa = (1 + Z) * np.exp(np.arange(*np.log([895, 1230]), 15 / twin.C_KMS))
    n = np.arange(2.0, 90)
    f = 2**8 * n**5 * ((n - 1) / (n + 1)) ** (2 * n) / (3 * (n**2 - 1) ** 4)
    series = [(911.7535 / (1 - k**-2), own, 5e9 / k**3) for k, own in zip(n, f, strict=True)]
    depth = twin.depth(wave_aa, series, Z, [(17.2, 40, 25)])
    ratio = wave_aa / (911.868 * (1 + Z) * np.exp(40 / twin.C_KMS))
    depth += 10**17.2 * 6.30e-18 * ratio**2.67 * (ratio < 1)
    flux = 4 * ndimage.gaussian_filter1d(np.exp(-depth), 1.2)
    flux += np.random.default_rng(17).normal(size=flux.size) * 0.3
    result = linenest.fit_absorber((wave_aa, flux, 0.3), "HI", Z, fwhm=41, max_components=2)
    assert_total(result, 17.2, 0.04)
    pixels = result["pixels"][result["pixels"]["wave"] < 911 * (1 + Z)]
    assert np.mean(pixels["model"] / pixels["continuum"]) == pytest.approx(np.exp(-1), abs=0.04)
