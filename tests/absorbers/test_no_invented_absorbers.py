"""Things that are no absorber, or no new data, and must not pass for them."""

import absorber_twin as twin
import numpy as np
import pytest

import linenest

CIV = twin.LINES["CIV"]


def fit(wave_aa, flux, snr, centre_aa, fwhm_kms, **options):
    noise = np.random.default_rng(1).normal(size=wave_aa.size) / snr
    spectrum, z = (wave_aa, flux + noise, 1 / snr), centre_aa / CIV[0][0] - 1
    return linenest.fit_absorber(spectrum, "CIV", z, fwhm=fwhm_kms, max_components=3, **options)


@pytest.mark.parametrize("offset_kms", [-1300, 800])
def test_the_flank_of_a_sharp_emission_line_is_continuum(offset_kms):
    velocity_kms = np.arange(-15_000, 15_000, 69.0)
    wave_aa = 5000 * np.exp(velocity_kms / twin.C_KMS)
    centre_aa = 5000 * np.exp(offset_kms / twin.C_KMS)
    emission = 1 + 2.5 / (1 + (velocity_kms / 750) ** 2)
    passed = twin.observe(wave_aa, CIV, centre_aa / CIV[0][0] - 1, [(14.0, 0, 40)], 150, 5.0)
    empty, absorbed = (
        fit(wave_aa, flux, 30, centre_aa, 150).absorbers[0]
        for flux in (emission, emission * passed)
    )
    rest_aa = np.linspace(1546, 1550, 999)
    true_aa = np.trapezoid(1 - np.exp(-twin.depth(rest_aa, CIV[:1], 0, [(14.0, 0, 40)])), rest_aa)
    assert (empty["status"], absorbed["status"]) == ("upper_limit", "detected")
    assert absorbed["ew_rest"] == pytest.approx(true_aa, abs=3 * absorbed["ew_rest_err"])


RED_AA = 6600 * np.exp(np.arange(0, 54_000, 20) / twin.C_KMS)


def band(low_aa, high_aa, depth):
    lines = np.sin(np.pi * (RED_AA - low_aa) / 5.7) ** 2
    return 1 - depth * lines * ((low_aa < RED_AA) & (high_aa > RED_AA))


@pytest.mark.parametrize("centre_aa", [6882.0, 7613.0])
def test_lines_under_the_air_are_fitted_only_if_it_is_corrected_or_they_are_named(centre_aa):
    air = band(6868, 6910, 0.3) * band(7593, 7680, 0.8)
    with pytest.raises(linenest.InputError, match=r"uncorrected telluric band.*--lines"):
        fit(RED_AA, air, 20, centre_aa, 70)
    assert fit(RED_AA, air, 20, centre_aa, 70, lines="1548").lines["used"].sum() == 1
    strong = twin.observe(RED_AA, CIV, centre_aa / CIV[0][0] - 1, [(15.0, 0, 120)], 70, 10.0)
    row = fit(RED_AA, strong, 20, centre_aa, 70).absorbers[0]
    assert row["logn_total"] == pytest.approx(15.0, abs=0.05)


def test_a_spectrum_given_twice_counts_once():
    spectrum = twin.mock("CIV", 3.0, [(13.6, 0, 18)], fwhm_kms=25, pixel_kms=10, snr=20, seed=1)
    once, twice = (
        linenest.fit_absorber([spectrum] * n, "CIV", 3.0, fwhm=[25] * n).absorbers[0]
        for n in (1, 2)
    )
    for name in ("n_pixels", "logn_total_lo", "logn_total_hi"):
        assert twice[name] == once[name]
    assert "count once" in twice["message"]
