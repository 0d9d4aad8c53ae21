"""One absorber, from Python and from the command line."""

import absorber_twin as twin
import numpy as np
import pytest
from astropy import units
from astropy.table import Table

import linenest
from linenest.absorbers.records import Flag
from linenest.cli import run

Z = 3.0
THREE = np.array([(13.6, -40, 8), (13.9, 0, 12), (13.2, 45, 6)])


def echelle(components, ion="CIV", snr=30, **how):
    return twin.mock(ion, Z, components, fwhm_kms=8, pixel_kms=2.5, snr=snr, seed=1, **how)


def survey(components, seed=1, ion="CIV", **how):
    return twin.mock(ion, Z, components, fwhm_kms=60, pixel_kms=16, snr=20, seed=seed, **how)


def fit(spectrum, ion="CIV", **options):
    return linenest.fit_absorber(spectrum, ion, Z, **options)


@pytest.fixture(scope="module")
def three():
    return fit(echelle(THREE), fwhm=8)


def test_three_components_are_recovered(three):
    row, found = three.absorbers[0], three.components
    assert (row["status"], row["n_components"], row["flags"]) == ("detected", 3, 0)
    assert not row["saturated"]
    z = (1 + Z) * np.exp(THREE[:, 1] / twin.C_KMS) - 1
    for name, truth in {"logn": THREE[:, 0], "z": z, "b": THREE[:, 2]}.items():
        assert np.all(np.abs(found[name] - truth) < 3.5 * found[f"{name}_err"])
    column = 10 ** THREE[:, 0]
    assert row["logn_total"] == pytest.approx(np.log10(column.sum()), abs=0.02)
    assert row["z"] == pytest.approx(np.average(z, weights=column), abs=1e-5)


def test_widths_match_the_truth(three):
    velocity_kms = np.linspace(-200, 200, 4001)
    wave_aa = 1548.204 * np.exp(velocity_kms / twin.C_KMS)
    depth, row = twin.depth(wave_aa, twin.LINES["CIV"][:1], 0, THREE), three.absorbers[0]
    assert abs(row["ew_rest"] - np.trapezoid(1 - np.exp(-depth), wave_aa)) < 3 * row["ew_rest_err"]
    low, high = np.interp([0.05, 0.95], np.cumsum(depth) / depth.sum(), velocity_kms)
    assert row["dv90"] == pytest.approx(high - low, abs=2)


def test_samples_add_up_to_their_totals(three):
    samples = three.samples()
    totals = np.log10(np.bincount(samples["sample"], 10.0 ** samples["logn"].astype(float)))
    np.testing.assert_allclose(totals, three["samples/logn_total"][0], atol=1e-4)
    shares = np.bincount(three["samples/n_components"][0], minlength=16) / len(totals)
    np.testing.assert_allclose(shares, three["models/probability"][0], atol=0.002)


def test_a_result_is_saved_loaded_and_drawn(three, tmp_path):
    three.save(tmp_path / "a.h5")
    loaded = linenest.load(tmp_path / "a.h5")
    assert repr(loaded) == repr(three)
    assert "Morton 2003" in repr(loaded)
    assert list(Table.read(tmp_path / "a.h5", path="lines")["line"]) == ["CIV 1548", "CIV 1550"]
    np.testing.assert_array_equal(loaded.samples(), three.samples())
    axis = loaded.plot(tmp_path / "fit.png").axes[0]
    curves = {line.get_label(): line.get_ydata() for line in axis.lines}
    data, model = curves["Data"][::2], curves["This line"]
    assert np.std(data - model) == pytest.approx(1 / 30, rel=0.15)
    with pytest.raises(linenest.InputError, match="already exists"):
        three.save(tmp_path / "a.h5")


def test_a_corner_plot_has_a_panel_for_each_pair(tmp_path):
    figure = fit(survey([(13.8, 0, 20)]), fwhm=60).plot(tmp_path / "corner.png", corner=True)
    assert len(figure.axes) == 9


def test_survey_intervals_cover_the_truth():
    rng, inside = np.random.default_rng(0), []
    for seed in range(100):
        truth = rng.uniform([13.3, -100, 8], [14.0, 100, 35], (1 + seed % 2, 3))
        result = fit(survey(truth, seed, step_kms=2), fwhm=60, max_components=3)
        row, total = result["absorbers"][0], np.log10(np.sum(10 ** truth[:, 0]))
        inside.append(row["logn_total_lo"] < total < row["logn_total_hi"])
    assert 0.56 < np.mean(inside) < 0.82


def test_noise_gives_classical_limits_at_three_sigma():
    results = [fit(survey([], seed), fwhm=60, limit_b=10) for seed in range(30)]
    rows = np.concatenate([result["absorbers"] for result in results])
    assert b"detected" not in rows["status"]
    rows = rows[rows["status"] == b"upper_limit"]
    assert len(rows) >= 28
    wave_aa = twin.pixel_grid("CIV", Z, 16, 420)
    dip = 1 - twin.observe(wave_aa, twin.LINES["CIV"], Z, [(rows["logn_total"].min(), 0, 10)], 60)
    assert 20 * np.linalg.norm(dip - dip.mean()) == pytest.approx(3, rel=0.03)
    weak_limit_aa = 8.8525e-21 * 10 ** rows["logn_total"] * 0.1899 * 1548.204**2
    assert np.all((rows["ew_rest"] / weak_limit_aa > 0.7) & (rows["ew_rest"] < weak_limit_aa))


@pytest.mark.parametrize(("make", "fwhm"), [(echelle, 8), (survey, 60)])
def test_a_saturated_line_is_flagged_and_its_tail_covers_the_truth(make, fwhm):
    result = fit(make([(16.5, 0, 15)], ion="CII"), "CII", fwhm=fwhm)
    assert result.absorbers["saturated"][0]
    assert 0.01 < np.mean(result["samples/logn_total"] < 16.5) < 0.99


def test_the_damped_twin_of_a_second_component_is_found():
    truth = [(14.4, 120, 45), (17.3, -110, 3)]
    spectrum = twin.mock("CIV", Z, truth, fwhm_kms=60, pixel_kms=16, snr=100, seed=1)
    row = fit(spectrum, fwhm=60, max_components=2, logn_range=(11, 22)).absorbers[0]
    assert row["logn_total"] == pytest.approx(17.3, abs=0.15)


def test_damping_wings_widen_the_region_and_fix_the_column():
    spectrum = survey([(20.5, 0, 25)], ion="HI", reach_kms=12_000, step_kms=4)
    row = fit(spectrum, "HI", fwhm=60, max_components=2).absorbers[0]
    assert row["logn_total"] == pytest.approx(20.5, abs=0.03)
    assert row["flags"] & Flag.REGION_GROWN
    assert row["flags"] & Flag.DAMPED


def test_the_default_window_grows_and_a_given_one_is_flagged():
    spectrum = echelle([(13.8, 310, 20)], reach_kms=700)
    assert fit(spectrum, fwhm=8).absorbers["logn_total"][0] == pytest.approx(13.8, abs=0.02)
    bounded = fit(spectrum, fwhm=8, window=(0, 300), max_components=2).absorbers[0]
    assert bounded["flags"] & Flag.AT_WINDOW_EDGE


def test_resolution_and_continuum_are_fitted():
    wave_aa, flux, error = echelle([(14.2, 0, 3)], snr=100)
    result = fit((wave_aa, 0.93 * flux, error), fwhm_range=(5, 14), max_components=2)
    assert result["systems"]["fwhm_kms"][0] == pytest.approx(8, abs=0.3)
    assert result["systems"]["continuum"][0] == pytest.approx(0.93, abs=0.002)
    assert result.components["b"][0] == pytest.approx(3, abs=0.3)


def test_a_filler_or_an_exclusion_takes_up_a_blend():
    wave_aa, flux, error = echelle([(13.5, 0, 10)], ion="MgII")
    blend_aa = 2796.3543 * (1 + Z) * np.exp(60 / twin.C_KMS)
    flux = flux - 0.8 * np.exp(-0.5 * ((wave_aa - blend_aa) / 0.3) ** 2)
    plain, filled, excluded = (
        fit((wave_aa, flux, error), "MgII", fwhm=8, max_components=3, **options).absorbers[0]
        for options in (
            {"fillers": 0},
            {"fillers": 1},
            {"exclude": (blend_aa - 1.2, blend_aa + 1.2)},
        )
    )
    assert plain["flags"] & Flag.POOR_FIT
    for row in (filled, excluded):
        assert (row["n_components"], row["flags"] & Flag.POOR_FIT) == (1, 0)
        assert row["logn_total"] == pytest.approx(13.5, abs=0.05)


def test_fillers_do_not_lower_a_limit():
    row = fit(survey([(13.3, 0, 10)]), fwhm=60, fillers=3, max_components=1).absorbers[0]
    assert row["status"] != "detected"
    assert row["logn_limit"] > 13.3


@pytest.mark.parametrize("value", [50.0, -50.0, 1e30])
def test_an_impossible_pixel_is_left_out(value):
    wave_aa, flux, error = survey([(13.8, 0, 20)])
    spiked, masked = (
        fit((wave_aa, np.where(np.arange(len(flux)) == 20, bad, flux), error), fwhm=60).absorbers[0]
        for bad in (value, np.nan)
    )
    assert spiked["logn_total"] == masked["logn_total"]
    assert spiked["flags"] == masked["flags"] | Flag.PIXELS_REJECTED


def test_a_spectrum_that_ends_short_of_z_is_refused():
    with pytest.raises(linenest.InputError, match="outside the spectrum"):
        fit([column[:22] for column in survey([])], fwhm=60)


def test_noise_that_hides_any_column_gives_no_limit():
    wave_aa, flux, _ = survey([])
    noise = 5.0 * np.random.default_rng(0).normal(size=flux.size)
    result = fit((wave_aa, flux + noise, 5.0), fwhm=60, max_components=1)
    assert np.isnan(result.absorbers["logn_total"][0])
    assert "too noisy" in repr(result)


def test_a_fixed_number_is_kept_and_no_absorber_stays_a_candidate():
    fixed = {"fwhm": 60, "min_components": 2, "max_components": 2}
    assert len(fit(survey([(14, 0, 20)]), **fixed).components) == 2
    assert fit(survey([]), **fixed).absorbers["status"][0] == "upper_limit"


def test_lines_are_chosen_and_recorded():
    result = fit(survey([(13.8, 0, 20)]), "C IV 1550", fwhm=60, skip_lines="1548")
    assert list(result.lines["reason"]) == ["left out by the user", ""]
    assert result.absorbers["ew_line"][0] == "CIV 1550"
    assert result.absorbers["logn_total"][0] == pytest.approx(13.8, abs=0.15)


def test_every_form_of_input_gives_the_same_result():
    wave_aa, flux, error = spectrum = survey([(13.8, 0, 20)])
    expected = fit(spectrum, fwhm=60).absorbers["logn_total"][0]
    table = Table({"IVAR": error**-2, "Flux": flux, "wave": (wave_aa * units.AA).to("nm")})
    for source in (table, np.array(spectrum).T[::-1], (wave_aa * units.AA, flux, 0.05)):
        found = fit(source, "civ", fwhm=60_000 * units.m / units.s).absorbers["logn_total"][0]
        assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("level", [1e-17, 0.3, 0.7, 1.3, 25.0])
@pytest.mark.parametrize("options", [{"method": "paper"}, {"continuum_range": (0.9, 1.1)}])
def test_a_constant_continuum_needs_a_normalised_spectrum(level, options):
    wave_aa, flux, error = survey([(13.8, 0, 20)])
    with pytest.raises(linenest.InputError, match="not normalised"):
        fit((wave_aa, level * flux, level * error), fwhm=60, **options)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("good.txt --ion CIIV --z 3 --fwhm 60", "Did you mean CIV"),
        ("good.txt --ion CIV --z 2 --fwhm 60", "outside the spectrum"),
        ("good.txt --ion CIV --z nan --fwhm 60", "not a redshift"),
        ("good.txt --ion CIV --z 3", "no resolution"),
        ("good.txt --ion CIV --z 3 --fwhm 1.2", "resolution in km/s"),
        ("good.txt --ion CIV --z 3 --fwhm 60 --exclude 6100 6300", "masked"),
        ("good.txt --ion CIV --z 3 --fwhm 60 --window 50 -50", "lower limit first"),
        ("good.txt --ion CIV --z 3 --fwhm 60 --lines 1600", "not a known line"),
        ("two.txt --ion CIV --z 3 --fwhm 60", "no error column"),
        ("absent.txt --ion CIV --z 3 --fwhm 60", "cannot be read"),
    ],
)
def test_bad_input_gives_status_2(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("good.txt", np.transpose(survey([])))
    np.savetxt("two.txt", np.transpose(survey([])[:2]))
    assert run(["absorber", *flags.split(), "-o", "out.h5"]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


def test_the_command_finds_the_ten_components_of_mcalf(shared_data, tmp_path, capsys):
    spectrum, output = shared_data / "peers" / "mcalf_civ_multicomp.txt", tmp_path / "out.h5"
    flags = ["--ion", "CIV", "--z", "3.0015", "--resolving-power", "37474", "-o", str(output)]
    assert run(["absorber", str(spectrum), *flags]) == 0
    row = Table.read(output, path="absorbers")[0]
    assert row["n_components"] == 10
    assert row["logn_total"] == pytest.approx(14.727, abs=0.02)
    assert "log N = 14.7" in capsys.readouterr().out


@pytest.mark.parametrize(
    "sampler",
    [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("multinest", "polychord")],
)
def test_the_other_samplers_agree(sampler):
    spectrum, options = survey([(14.0, 0, 45)]), {"fwhm": 60, "max_components": 1}
    own, other = fit(spectrum, **options), fit(spectrum, sampler=sampler, **options)
    np.testing.assert_allclose(other["models/ln_evidence"], own["models/ln_evidence"], atol=1.0)
    for name in ("logn_total_lo", "logn_total", "logn_total_hi"):
        assert other.absorbers[name][0] == pytest.approx(own.absorbers[name][0], abs=0.02)
