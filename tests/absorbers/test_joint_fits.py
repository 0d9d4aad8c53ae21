"""Several ions and several spectra in one fit."""

import absorber_twin as twin
import numpy as np
import pytest
from astropy import units

import linenest
from linenest.atomic.lines import split_ions
from linenest.cli import run

Z = 2.0
TWO = {"CIV": [(13.8, -25, 12), (13.4, 30, 9)], "SiIV": [(13.0, -25, 12), (13.1, 30, 9)]}


def arm(blue_aa, red_aa, ions, fwhm_kms, *, snr=40, seed=0, shift_kms=0.0, z=Z):
    """Return a spectrum between two rest wavelengths, with a continuum of 5."""
    n_pixels = int(twin.C_KMS * np.log(red_aa / blue_aa) / (0.4 * fwhm_kms))
    wave_aa = (1 + z) * np.geomspace(blue_aa, red_aa, n_pixels)
    lines = [
        ((line_aa, f * 10 ** (logn - 13), gamma), velocity_kms + shift_kms, b_kms)
        for ion, components in ions.items()
        for logn, velocity_kms, b_kms in components
        for line_aa, f, gamma in twin.LINES[ion]
        if blue_aa < line_aa < red_aa
    ]
    flux = twin.observe_lines(wave_aa, lines, z, fwhm_kms, fwhm_kms / 10)
    return wave_aa, 5 * (flux + np.random.default_rng(seed).normal(size=n_pixels) / snr), 5 / snr


def arms(ions, **how):
    return [arm(1388, 1408, ions, 20, seed=1, **how), arm(1542, 1557, ions, 10, seed=2)]


def total(components):
    return np.log10(sum(10 ** own[0] for own in components))


def assert_totals(result, truth, tolerance=0.04):
    found = {row["ion"]: row["logn_total"] for row in result.absorbers}
    assert {ion: found[ion] for ion in truth} == pytest.approx(
        {ion: total(components) for ion, components in truth.items()}, abs=tolerance
    )


@pytest.fixture(scope="module")
def tied():
    fwhm = [20, 10] * units.km / units.s
    return linenest.fit_absorber(arms(TWO), ["Si IV", "civ", "MgII"], Z, fwhm=fwhm)


def test_tied_ions_share_their_components(tied):
    assert_totals(tied, TWO)
    assert list(tied.absorbers["status"]) == ["detected", "detected", "failed"]
    assert "outside the spectrum" in tied.absorbers["message"][2]
    silicon, carbon = tied.components[:2], tied.components[2:]
    assert list(silicon["z", "b"].as_array()) == list(carbon["z", "b"].as_array())
    truth = np.array(TWO["SiIV"] + TWO["CIV"])
    for name, expected in {"logn": truth[:, 0], "b": truth[:, 2]}.items():
        assert np.all(abs(tied.components[name] - expected) < 3.5 * tied.components[f"{name}_err"])


def test_each_ion_has_its_samples_and_panels(tied, tmp_path):
    tied.save(tmp_path / "a.h5")
    loaded = linenest.load(tmp_path / "a.h5")
    samples = loaded.samples()
    for row, ion in enumerate(["SiIV", "CIV"]):
        own = samples[samples["ion"] == ion]
        totals = np.log10(np.bincount(own["sample"], 10.0 ** own["logn"].astype(float)))
        np.testing.assert_allclose(totals, loaded["samples/logn_total"][row], atol=1e-4)
    panels = loaded.in_memory().panels()
    assert [(own.arm, own.fwhm_kms) for own in panels] == [(0, 20), (0, 20), (1, 10), (1, 10)]
    for own in panels:
        assert np.std(own.flux - own.model) == pytest.approx(1 / 40, rel=0.2)
        np.testing.assert_allclose(own.components.prod(axis=0), own.own, atol=0.03)
        np.testing.assert_allclose(own.own * own.blends * own.neighbours, own.model, atol=0.01)
    assert len(loaded.plot(tmp_path / "fit.png").axes) == 5


@pytest.mark.parametrize("tie", ["z", "thermal"])
def test_lighter_ions_may_be_broader(tie):
    """At 1e5 K, with a turbulence of 4 km/s."""
    b_kms = {ion: np.hypot(4, 40.8 / np.sqrt(mass)) for ion, mass in (("CIV", 12), ("SiIV", 28.1))}
    truth = {"CIV": [(13.7, 0, b_kms["CIV"])], "SiIV": [(13.2, 0, b_kms["SiIV"])]}
    result = linenest.fit_absorber(arms(truth, snr=120), "CIV,SiIV", Z, fwhm=(20, 10), tie=tie)
    assert_totals(result, truth)
    assert list(result.components["b"]) == pytest.approx(list(b_kms.values()), abs=1.0)


def test_an_absent_ion_gets_its_limit_from_the_tied_components():
    truth = {"CIV": [(13.8, -60, 20), (13.8, 60, 20)]}
    spectra = arms(truth)
    result = linenest.fit_absorber(spectra, "SiIV CIV", Z, fwhm=(20, 10))
    silicon, carbon = result.absorbers
    assert (silicon["status"], carbon["status"]) == ("upper_limit", "detected")
    assert "tied components" in repr(result)
    halves = [(silicon["logn_total"] - np.log10(2), v, b) for _, v, b in truth["CIV"]]
    dip = 1 - twin.observe(spectra[0][0], twin.LINES["SiIV"], Z, halves, 20, 2)
    assert 2.8 < 40 * np.linalg.norm(dip) < 5.5


def test_an_offset_between_arms_is_measured_and_taken_out():
    spectra = [arm(1542, 1557, TWO, 20, shift_kms=-8, seed=1), arm(1542, 1557, TWO, 10)]
    result = linenest.fit_absorber(spectra, "CIV", Z, fwhm=(20, 10))
    assert_totals(result, {"CIV": TWO["CIV"]})
    assert (result.absorbers["n_components"][0], result.absorbers["flags"][0]) == (2, 0)
    assert list(result.lines["shift_kms"]) == pytest.approx([8, 8], abs=1.0)


def test_an_offset_between_the_far_ends_of_one_arm_is_taken_out():
    parts = arm(1380, 1470, TWO, 20, shift_kms=-8, seed=1), arm(1470.04, 1560, TWO, 20)
    wave_aa, flux = (np.concatenate([part[k] for part in parts]) for k in (0, 1))
    result = linenest.fit_absorber((wave_aa, flux, 5 / 40), "CIV SiIV", Z, fwhm=20)
    assert_totals(result, TWO)
    assert np.ptp(result.lines["shift_kms"]) == pytest.approx(8, abs=1.5)


def test_a_line_in_two_spectra_is_fitted_in_both():
    spectra = [arm(1542, 1557, TWO, fwhm, seed=fwhm, snr=15) for fwhm in (10, 40)]
    both = linenest.fit_absorber(spectra, "CIV", Z, fwhm=(10, 40))
    alone = [linenest.fit_absorber(spectra[k], "CIV", Z, fwhm=f) for k, f in enumerate((10, 40))]
    assert both.absorbers["n_pixels"][0] == sum(own.absorbers["n_pixels"][0] for own in alone)
    assert_totals(both, {"CIV": TWO["CIV"]}, 0.06)


def test_a_known_line_of_another_ion_in_the_window_is_fitted_with_it():
    truth = {"ZnII": [(12.8, 0, 12)], "MgI": [(13.0, 0, 12)]}
    spectra = [arm(2018, 2070, truth, 25, snr=80), arm(2843, 2863, truth, 25, snr=80, seed=1)]
    result = linenest.fit_absorber(spectra, "ZnII", Z, fwhm=25, f_values="morton")
    assert_totals(result, {"ZnII": truth["ZnII"]})
    assert list(result.absorbers["ion"]) == ["ZnII"]
    assert list(result.neighbours["ion"]) == ["MgI"]
    assert result.neighbours["logn"][0] == pytest.approx(13.0, abs=0.1)


def test_lines_in_the_forest_or_a_telluric_band_are_left_out_and_a_blend_is_modelled():
    z, truth = 1.79, {"FeII": [(13.4, 0, 15)]}  # which puts 2586 and 2600 in a band of water
    wave_aa, flux, error = arm(1590, 2620, truth, 40, z=z)
    flux *= 1 - 0.7 * np.exp(-0.5 * ((wave_aa - 2374.6 * (1 + z)) / 0.8) ** 2)
    options = {"fwhm": 40, "z_qso": 2.8, "max_components": 2}
    result = linenest.fit_absorber((wave_aa, flux, error), "FeII", z, **options)
    reasons = dict(result.lines["line", "reason"].as_array().tolist())
    assert [reasons[f"FeII {name}"] for name in (1608, 2600, 2374, 2382)] == [
        "in the Lyman-alpha forest",
        "in a telluric band",
        "",
        "",
    ]
    assert list(result.neighbours["wave"]) == pytest.approx([2374.6 * (1 + z)], abs=0.3)
    assert_totals(result, truth, 0.1)
    chosen = linenest.fit_absorber((wave_aa, flux, error), "FeII", z, lines="1608,2600", **options)
    assert set(chosen.lines["line"][chosen.lines["used"]]) == {"FeII 1608", "FeII 2600"}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("FeII,MgI; Cr II", ["FeII", "MgI", "Cr II"]),
        ("C IV 1548 Si iv+V II", ["C IV 1548", "Si iv", "V II"]),
        ("C II* λ1335 CII", ["C II* λ1335", "CII"]),
    ],
)
def test_a_list_of_ions_is_split(text, names):
    assert split_ions(text) == names


def test_commands_take_several_files_ions_and_resolutions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, spectrum in zip("ab", arms(TWO), strict=True):
        np.savetxt(f"{name}.txt", np.transpose(np.broadcast_arrays(*spectrum)))
    command = "absorber a.txt b.txt --ion CIV --ion SiIV --z 2 -o one.h5 --fwhm 20 10"
    flags = command.split()
    assert run([*flags, "5"]) == 2
    assert "3 resolutions are given" in capsys.readouterr().err
    assert run(flags) == 0
    rows = (
        "spectrum,ion,z,fwhm_kms\na.txt;b.txt,CIV SiIV,2,20;10\nc.txt,CIV;SiIV,2,9\nb.txt,CIV,2,10"
    )
    (tmp_path / "list.csv").write_text(rows)
    survey = linenest.fit_survey("list.csv", workers=1, quiet=True)
    assert list(survey.absorbers["system"]) == [0, 0, 1, 1, 2]
    assert len(survey) == 3
    assert_totals(linenest.load("one.h5"), TWO)
    assert list(survey.part("absorbers", 0)["logn_total"]) == pytest.approx(
        [total(own) for own in TWO.values()], abs=0.04
    )
