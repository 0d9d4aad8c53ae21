"""Things that are no absorber, or no new data, and must not pass for them."""

import absorber_twin as twin
import numpy as np
import pytest

import linenest
from linenest.absorbers.records import Flag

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


FOREST_AA = 4300 * np.exp(np.arange(-20_000, 20_000, 25) / twin.C_KMS)
HI, Z_HI = twin.LINES["HI"], 4300 / 1215.67 - 1


@pytest.fixture(scope="module")
def forest():
    """Lines that take a quarter of the light, as at z = 2.5."""
    rng = np.random.default_rng(0)
    lines = rng.uniform([12.8, -20_000, 20], [14.3, 20_000, 40], (170, 3))
    return twin.observe(FOREST_AA, HI, Z_HI, lines, 60, 25.0)


def test_a_forest_is_known_without_the_quasars_redshift(forest):
    doublet = twin.observe(FOREST_AA, CIV, 4300 / CIV[0][0] - 1, [(14.3, 0, 20)], 60, 5.0)
    is_near = abs(FOREST_AA - 4303) < 12
    flags = [
        Flag(fit(FOREST_AA, doublet * around, 30, 4300, 60).absorbers["flags"][0])
        for around in (1.0, np.where(is_near, 1.0, forest))
    ]
    assert [Flag.CONTAMINATED in own for own in flags] == [False, True]


def test_the_error_of_a_damped_column_allows_for_the_forest(forest):
    def offset_and_error(velocity_kms, around):
        z = (1 + Z_HI) * np.exp(velocity_kms / twin.C_KMS) - 1
        flux = around * np.exp(-twin.depth(FOREST_AA, HI, z, [(20.5, 0, 30)]))
        flux += np.random.default_rng(2).normal(size=flux.size) / 20
        result = linenest.fit_absorber((FOREST_AA, flux, 0.05), "HI", z, fwhm=60, max_components=1)
        row = result.absorbers[0]
        return row["logn_total"] - 20.5, 0.5 * (row["logn_total_hi"] - row["logn_total_lo"])

    offsets, errors = np.transpose([offset_and_error(v, forest) for v in range(-9000, 9001, 3000)])
    assert 0.3 < np.sqrt(np.mean((offsets / errors) ** 2)) < 1.6
    assert offset_and_error(0, 1.0)[1] < 0.025


def test_a_weak_line_lost_in_the_noise_does_not_undo_saturation():
    doublet = twin.mock("MgII", 2.0, [(14.6, 0, 30)], fwhm_kms=60, pixel_kms=20, snr=10, seed=1)
    blue_aa = 3 * 1240 * np.exp(np.arange(-1500, 1500, 20) / twin.C_KMS)
    blue = blue_aa, 1 + np.random.default_rng(1).normal(size=blue_aa.size), np.ones(blue_aa.size)
    result = linenest.fit_absorber([blue, doublet], "MgII", 2.0, fwhm=60, max_components=1)
    assert result.lines["used"].all()
    assert result.absorbers["saturated"][0]


def test_a_wide_complex_of_magnesium_is_not_one_damped_line():
    rng = np.random.default_rng(0)
    lowest = []
    for seed in range(6):
        clouds = rng.uniform([13.0, -230, 6], [14.0, 230, 18], (10, 3))
        how = {"fwhm_kms": 75, "pixel_kms": 30, "snr": 3, "reach_kms": 5000, "step_kms": 3}
        spectrum = twin.mock("MgII", 1.0, clouds, seed=seed, **how)
        result = linenest.fit_absorber(spectrum, "MgII", 1.0, fwhm=75, max_components=4, samples=99)
        lowest.append(result.absorbers["logn_total_lo"][0] - np.log10(np.sum(10 ** clouds[:, 0])))
    assert max(lowest) < 1.0, lowest


def test_a_damped_line_is_not_its_own_interloper_when_its_redshift_is_a_little_off(forest):
    flux = forest * np.exp(-twin.depth(FOREST_AA, HI, Z_HI, [(21.2, 380, 30)]))
    flux += np.random.default_rng(3).normal(size=flux.size) / 10
    row = linenest.fit_absorber((FOREST_AA, flux, 0.1), "HI", Z_HI, fwhm=60).absorbers[0]
    assert row["logn_total"] == pytest.approx(21.2, abs=0.1)
    assert row["status"] != "upper_limit"
