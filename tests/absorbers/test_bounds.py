"""Strong lines are never lost, and intervals and limits hold whatever the structure."""

import absorber_twin as twin
import numpy as np
import pytest
from astropy.table import Table
from scipy import integrate

import linenest
from linenest.absorbers.model import population
from linenest.absorbers.records import Flag
from linenest.atomic import lyman

Z = 2.0


def observe(ions, fwhm_kms, snr, seed=0, reach_kms=2500, blue=None):
    """Return a spectrum about the first ion's lines. Others may name their own redshift."""
    first = next(iter(ions))
    wave_aa = twin.pixel_grid(blue or first, Z, 0.38 * fwhm_kms, reach_kms)
    flux = np.random.default_rng(seed).normal(size=wave_aa.size) / snr
    passed = [
        twin.observe(wave_aa, twin.LINES[ion], Z, rows, fwhm_kms, 2.5) for ion, rows in ions.items()
    ]
    return wave_aa, flux + np.prod(passed, axis=0), 1 / snr


def fit(ions, fwhm_kms, snr, seed=0, **options):
    spectrum = observe(ions, fwhm_kms, snr, seed)
    return linenest.fit_absorber(spectrum, next(iter(ions)), Z, fwhm=fwhm_kms, **options)


def total(rows):
    return np.log10(np.sum(10 ** np.array(rows)[:, 0]))


def test_the_priors_on_velocity_are_normalised():
    for window in ((-300, 300), (-40, 90), (100, 400)):
        area = integrate.quad(population.centre_density, *window, args=(window,))[0]
        assert area == pytest.approx(1)
    assert integrate.quad(population.gap_density, 0, 1000)[0] == pytest.approx(1)


@pytest.mark.parametrize(("fwhm_kms", "seed"), [(30, 0), (70, 1), (150, 2)])
def test_a_black_trough_is_detected_and_its_bound_holds(fwhm_kms, seed):
    rows = np.random.default_rng(seed).uniform([13.0, -130, 4], [13.7, 130, 10], (25, 3))
    row = fit({"MgII": rows}, fwhm_kms, 20, seed, samples=100).absorbers[0]
    assert (row["status"], row["saturated"], row["flags"] & Flag.DAMPED) == ("detected", True, 0)
    assert total(rows) - 0.7 < row["logn_total_lo"] < total(rows) < row["logn_total_hi"]
    velocity_kms = np.linspace(-200, 200, 801)
    wave_aa = 2796.3543 * np.exp(velocity_kms / twin.C_KMS)
    depth = twin.depth(wave_aa, twin.LINES["MgII"][:1], 0, rows)
    dv90 = np.ptp(np.interp([0.05, 0.95], depth.cumsum() / depth.sum(), velocity_kms))
    assert row["dv90"] == pytest.approx(dv90, rel=0.2)
    assert 0 < row["dv90_err"] < 0.3 * dv90


def test_the_interval_of_one_narrow_saturated_line_reaches_up_to_it():
    rows = [fit({"MgII": [(14.5, 0, 7)]}, 60, 20, seed).absorbers[0] for seed in range(6)]
    assert all(row["logn_total_lo"] < 14.5 < row["logn_limit"] for row in rows)
    assert sum(row["logn_total_hi"] > 14.5 for row in rows) >= 5


def test_limits_hold_for_broad_lines_away_from_z():
    rng, slack = np.random.default_rng(0), []
    for seed in range(20):
        line = 12.55, rng.uniform(-280, 280), rng.uniform(25, 44)
        slack.append(fit({"CIV": [line]}, 12, 12, seed).absorbers["logn_limit"][0] - 12.55)
    assert min(slack) > 0
    assert np.median(slack) < 0.7


def test_a_weak_doublet_is_ambiguous_and_keeps_its_fit():
    results = [fit({"CIV": [(12.65, 0, 18)]}, 25, 20, seed) for seed in range(8)]
    doubtful = [result for result in results if result.absorbers["status"][0] == "ambiguous"]
    assert len(doubtful) >= 2
    for result in doubtful:
        row = result.absorbers[0]
        assert row["p_detect"] <= 0.99
        assert row["logn_total_lo"] - 0.3 < 12.65 < row["logn_limit"]
        assert len(result.components) == row["n_components"] > 0
        assert np.isfinite(result["samples/logn_total"]).all()
        assert "ambiguous" in repr(result)


def test_the_odds_of_a_lone_line_are_those_of_the_priors():
    """A system has the likelihood of an interloper there, so only place and strength count."""
    near, far = (
        fit({"CII": [(13.7, velocity, 15)]}, 25, 40, max_components=1).absorbers[0]
        for velocity in (0, 250)
    )
    odds = [row["p_detect"] / (1 - row["p_detect"]) for row in (near, far)]
    even = 0.05 / 600
    assert odds[0] / odds[1] == pytest.approx(1 + 0.95 / (50 * np.sqrt(2 * np.pi)) / even, rel=0.05)
    assert far["status"] == "ambiguous"
    assert far["logn_total"] == pytest.approx(13.7, abs=0.06)


def test_half_of_a_doublet_at_another_redshift_is_not_counted():
    shift_kms = twin.C_KMS * np.log(1334.5323 / 1550.781) + 45
    result = fit({"CII": [(13.7, 0, 12)], "CIV": [(14.0, shift_kms, 25)]}, 25, 50)
    assert result.absorbers["logn_total"][0] == pytest.approx(13.7, abs=0.1)
    assert list(result.neighbours["ion"]) == ["CIV"]


def test_a_limit_covers_a_far_line_that_could_be_the_ions():
    row = fit({"CII": [(13.4, 0, 10), (15.0, 220, 20)]}, 20, 20).absorbers[0]
    assert row["logn_limit"] > 15.0
    assert row["flags"] & Flag.BLENDED


def test_a_limit_covers_a_very_narrow_line():
    rows = [fit({"MgII": [(14.5, 0, 4)]}, 150, 30, seed).absorbers[0] for seed in range(5)]
    assert all(row["logn_limit"] > 14.5 for row in rows)


def test_the_continuum_does_not_sink_into_a_wide_trough():
    spectrum = observe({"CIV": [(15.2, 0, 600)]}, 70, 20, reach_kms=8000)
    row = linenest.fit_absorber(spectrum, "CIV", Z, fwhm=70, b_range=(1, 1000)).absorbers[0]
    assert row["logn_total"] == pytest.approx(15.2, abs=0.06)


@pytest.mark.parametrize(("height", "centre_kms", "sigma_kms"), [(1.5, 150, 40), (0.7, 250, 90)])
def test_faint_narrow_emission_is_left_out(height, centre_kms, sigma_kms):
    wave_aa, flux, error = observe({"CIV": [(13.8, 0, 25)]}, 18, 10, reach_kms=5000)
    velocity_kms = twin.C_KMS * np.log(wave_aa / (1548.204 * (1 + Z)))
    flux += height * np.exp(-0.5 * ((velocity_kms - centre_kms) / sigma_kms) ** 2)
    row = linenest.fit_absorber((wave_aa, flux, error), "CIV", Z, fwhm=18).absorbers[0]
    assert row["logn_total"] == pytest.approx(13.8, abs=0.08)
    assert row["flags"] & Flag.PIXELS_REJECTED


def test_the_window_does_not_grow_into_a_line_that_nothing_confirms():
    result = fit({"CII": [(13.9, 0, 15), (14.2, 310, 30)]}, 25, 30)
    assert (result["systems"]["vmin_kms"][0], result["systems"]["vmax_kms"][0]) == (-300, 300)
    assert result.absorbers["logn_total"][0] == pytest.approx(13.9, abs=0.08)


def test_a_wide_blend_of_lyman_alpha_is_not_a_damped_line():
    rows = [(15.0, velocity, 60) for velocity in (-280, -100, 90, 270)]
    lines = [(1215.67, 0.4164, 6.265e8), (1025.7223, 0.07912, 1.897e8), (972.5368, 0.029, 8.127e7)]
    wave_aa = 3 * np.geomspace(965, 1260, 3200)
    flux = twin.observe(wave_aa, lines, Z, rows, 60, 12.0)
    flux += np.random.default_rng(0).normal(size=flux.size) / 20
    result = linenest.fit_absorber((wave_aa, flux, 0.05), "HI", Z, fwhm=60, samples=100)
    assert result.lines["used"].sum() == 3
    assert result.absorbers["logn_total"][0] == pytest.approx(total(rows), abs=0.06)


def test_the_lyman_continuum_does_not_leak_past_its_edge():
    rest_aa = np.linspace(914.0, 940.0, 200)[:, None]
    lines = lyman.continuum_lines()
    centre_aa, spread_kms, area = np.transpose(
        [(line.wavelength_aa, line.spread_kms, line.area_kms_cm2) for line in lines]
    )
    shapes = np.exp(-((twin.C_KMS * np.log(rest_aa / centre_aa) / spread_kms) ** 2))
    assert np.abs(1e20 * shapes @ (area / spread_kms / np.sqrt(np.pi))).max() < 1e-3


def test_lines_that_disagree_give_a_systematic_error():
    def systematic(f_weak):
        wave_aa = twin.pixel_grid("CIV", Z, 3, 1500)
        lines = [twin.LINES["CIV"][0], (1550.781, f_weak, 2.6e8)]
        flux = twin.observe(wave_aa, lines, Z, [(13.5, 0, 20)], 8, 1.0)
        flux += np.random.default_rng(1).normal(size=flux.size) / 100
        result = linenest.fit_absorber((wave_aa, flux, 0.01), "CIV", Z, fwhm=8, fillers=0)
        return result.absorbers["logn_sys"][0]

    assert systematic(0.09475) < 0.01
    assert systematic(0.09475 * 10**-0.1) == pytest.approx(0.06, abs=0.025)


def test_a_chi_square_that_is_far_too_low_is_flagged():
    row = fit({"CIV": [(13.6, 0, 18)]}, 25, 30, error_scale=5).absorbers[0]
    assert row["flags"] & Flag.POOR_FIT


def test_close_rows_of_a_catalogue_do_not_count_each_other(tmp_path):
    wave_aa, flux, error = observe({"CIV": [(13.5, 0, 15), (13.9, 240, 15)]}, 25, 40)
    np.savetxt(tmp_path / "a.txt", np.c_[wave_aa, flux, np.full(flux.size, error)])
    z = (1 + Z) * np.exp(np.array([240, 0, 20]) / twin.C_KMS) - 1
    catalogue = Table({"spectrum": [str(tmp_path / "a.txt")] * 3, "ion": ["CIV"] * 3, "z": z})
    rows = linenest.fit_survey(catalogue, workers=1, quiet=True, fwhm=25).absorbers
    assert list(rows["logn_total"]) == pytest.approx([13.9, 13.5, 13.5], abs=0.06)


def test_a_dip_of_the_noise_in_a_far_weaker_line_does_not_hide_saturation():
    wave_aa = 1302.1685 * (1 + Z) * np.exp(np.arange(-3000, 15000, 11.0) / twin.C_KMS)
    rows = [(14.9, velocity_kms, 8) for velocity_kms in range(-120, 121, 20)]
    flux = twin.observe(wave_aa, [(1302.1685, 0.048, 5.65e8)], Z, rows, 45, 1.0)
    # As deep as O I 1355 would be at log N = 17.7, which is 4 sigma.
    flux *= twin.observe(wave_aa, [(1355.5977, 1.16e-6, 5.56e3)], Z, [(17.7, 0, 10)], 45, 1.0)
    row = linenest.fit_absorber((wave_aa, flux, 0.014), "OI", Z, fwhm=45).absorbers[0]
    assert row["saturated"]
    assert row["logn_total_lo"] < total(rows)


@pytest.mark.parametrize("seed", range(3))
def test_an_unresolved_saturated_blend_gains_no_interloper(seed):
    truth = [(12.98, -36, 11), (13.58, -2, 9)]
    result = fit({"MgII": truth}, 60, 85, seed)
    assert not len(result.neighbours)
    assert result.absorbers["logn_total_lo"][0] < total(truth) < result.absorbers["logn_limit"][0]


@pytest.mark.parametrize("zero_level", [-0.06, 0.0, 0.05, 0.3])
def test_light_in_black_cores_does_not_lower_the_column(zero_level, tmp_path):
    truth = [(15.0, 0, 25)]
    wave_aa, flux, error = observe({"CIV": truth}, 8, 60)
    flux = 5 * (zero_level + (1 - zero_level) * flux)
    np.savetxt(path := tmp_path / "q.txt", np.transpose([wave_aa, flux, 0 * flux + 5 * error]))
    result = linenest.fit_absorber(path, "CIV", Z, fwhm=8)
    assert list(result.lines["zero_level"]) == pytest.approx([zero_level] * 2, abs=0.006)
    assert (len(result.components), len(result.neighbours)) == (1, 0)
    assert ("zero level" in str(result)) == bool(zero_level)
    again = linenest.fit_absorber(model=result.model, model_only=True)
    for each in (result, again):
        assert each.absorbers["logn_total"][0] == pytest.approx(15.0, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_line_that_covers_part_of_the_quasar_keeps_its_column(seed):
    wave_aa, flux, error = observe({"MgII": [(13.3, 0, 6)]}, 8, 70, seed)
    result = linenest.fit_absorber((wave_aa, 0.3 + 0.7 * flux, 0.7 * error), "MgII", Z, fwhm=8)
    assert result.absorbers["logn_total"][0] == pytest.approx(13.3, abs=0.15)


def test_a_row_of_unresolved_black_lines_is_no_zero_level():
    result = fit({"MgII": [(13.2, velocity_kms, 3) for velocity_kms in range(-75, 76, 25)]}, 45, 60)
    assert list(result.lines["zero_level"][result.lines["used"]]) == [0, 0]
