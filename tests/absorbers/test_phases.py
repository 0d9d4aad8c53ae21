"""Phases, ions that follow their leaders, and `--ion all`."""

import absorber_phases as mocks
import numpy as np
import pytest
from astropy.table import Table

import linenest
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.phases.grouping import linked, requested
from linenest.atomic.lines import LineList
from linenest.cli import run

Z, MORTON = mocks.Z, {"f_values": "morton"}
COOL = mocks.gas({"HI": 14.5, "SiIII": 12.8}, -10, 4.3, 8)
HOT = mocks.gas({"HI": 13.7, "OVI": 14.1}, 15, 5.6, 15)
LOW = {"MgII": 12.9, "FeII": 12.7, "MgI": 11.3, "AlII": 11.9, "AlIII": 12.1}


def observed(truth, seed=0, **how):
    return mocks.observe(truth, np.random.default_rng(seed), **how)


def assert_components(rows, truth):
    assert list(rows["ion"]) == [ion for ion, *_ in truth]
    logn, velocity_kms, b_kms = np.array([values for _, *values in truth]).T
    assert np.all(abs(rows["logn"] - logn) < np.minimum(4 * rows["logn_err"], 0.12))
    assert np.all(abs(rows["b"] - b_kms) < 4 * rows["b_err"])
    assert list(rows["velocity"]) == pytest.approx(velocity_kms, abs=3)


def assert_totals(result, truth, tolerance=0.07):
    found = {row["ion"]: row["logn_total"] for row in result.absorbers}
    for ion in {ion for ion, *_ in truth}:
        total = np.log10(sum(10**logn for name, logn, *_ in truth if name == ion))
        assert found[ion] == pytest.approx(total, abs=tolerance), ion


@pytest.mark.parametrize(
    ("ions", "options", "expected"),
    [
        ("HI,OVI,SiIII,CII,CIV,DI", {}, ["HI DI", "OVI", "SiIII CII", "CIV"]),
        ("HI,OVI", {"tie": "z"}, ["HI OVI"]),
        ("CII,OVI", {"method": "paper"}, ["CII OVI"]),
        (
            "CIV,OVI",
            {"phase": ["H I, Si III", ["hi", "OVI"], "OVI HI"]},
            ["HI SiIII", "HI OVI", "CIV"],
        ),
    ],
)
def test_ions_are_grouped(ions, options, expected):
    phases = requested(ions, LineList.load(), AbsorberOptions(**options)).phases
    assert [" ".join(phase.ions) for phase in phases] == expected


def test_phases_are_linked_through_any_chain_of_ions():
    options = AbsorberOptions(phase=["HI CII", "NV", "CIV OVI", "HI CIV"])
    sets = linked(requested("", LineList.load(), options).phases)
    assert [len(phases) for phases in sets] == [3, 1]


@pytest.fixture(scope="module")
def both():
    phases = ["HI SiIII", "HI OVI"]
    return linenest.fit_absorber(observed(COOL + HOT), z=Z, fwhm=18, phase=phases, **MORTON)


def test_a_shared_ion_is_split_between_its_phases(both):
    rows = both.components
    assert_components(rows[rows["phase"] == "HI SiIII"], COOL)
    assert_components(rows[rows["phase"] == "HI OVI"], HOT)
    assert len(set(rows["z"])) == 2
    assert list(both.absorbers["n_components"]) == [2, 1, 1]
    assert_totals(both, COOL + HOT)


def test_by_default_hot_gas_does_not_get_the_cool_components():
    result = linenest.fit_absorber(observed(COOL + HOT), "HI OVI SiIII", Z, fwhm=18, **MORTON)
    rows = result.components
    assert list(rows["phase"]) == ["hydrogen", "hydrogen", "hot", "low"]
    assert_components(rows[2:], [HOT[1], COOL[1]])
    assert_totals(result, COOL + HOT)


def test_a_phase_whose_own_ion_is_absent_gives_it_a_limit():
    faint = [(ion, 8.0, v, b) for ion, _, v, b in HOT]
    phases = ["HI SiIII", "HI OVI"]
    result = linenest.fit_absorber(observed(COOL + faint), z=Z, fwhm=18, phase=phases, **MORTON)
    assert list(result.absorbers["status"]) == ["detected", "detected", "upper_limit"]
    assert 12.5 < result.absorbers["logn_total"][2] < 13.7
    assert_components(result.components, COOL)


def test_a_damped_line_is_in_no_metals_phase():
    truth = [("HI", 20.4, 0, 20), *mocks.gas({"FeII": 13.3}, 0, 4, 9)]
    spectrum = observed(truth, fwhm_kms=30, reach_kms=12000)
    result = linenest.fit_absorber(spectrum, z=Z, fwhm=30, phase="HI FeII", **MORTON)
    assert_totals(result, truth)


@pytest.fixture(scope="module")
def low():
    weaker = {ion: logn - 0.3 for ion, logn in LOW.items()}
    truth = mocks.gas(LOW, -20, 3.7, 7) + mocks.gas(weaker, 25, 3.7, 9)
    return truth, observed(truth, fwhm_kms=10)


def test_many_ions_share_the_components_of_their_leaders(low, tmp_path):
    truth, spectrum = low
    linenest.fit_absorber(spectrum, list(LOW), Z, tmp_path / "a.h5", fwhm=10, **MORTON)
    result = linenest.load(tmp_path / "a.h5")
    assert_totals(result, truth)
    assert list(result.absorbers["ion"]) == list(LOW)
    assert (len(result.components), len(set(result.components["z"]))) == (10, 2)
    samples = result.samples()
    for row, ion in enumerate(LOW):
        own = samples[samples["ion"] == ion]
        totals = np.log10(np.bincount(own["sample"], 10.0 ** own["logn"].astype(float)))
        np.testing.assert_allclose(totals, result["samples/logn_total"][row], atol=1e-4)
    panels = result.panels()
    assert len({panel.line for panel in panels}) == len(panels) == 8
    assert max(np.std(panel.flux - panel.model) for panel in panels) < 1.3 / 40


def test_a_follower_with_a_component_of_its_own_keeps_it(low):
    truth = [*low[0], ("AlIII", 12.4, 90, 10)]
    result = linenest.fit_absorber(observed(truth, fwhm_kms=10), list(LOW), Z, fwhm=10, **MORTON)
    assert_totals(result, truth)


def test_a_follower_is_found_where_no_leader_shows():
    truth = mocks.gas({"MgII": 13.2, "AlII": 12.4, "MgI": 11.9}, 0, 4, 8)
    truth += [("FeII", 13.0, 200, 8), ("AlIII", 12.5, -140, 10)]
    result = linenest.fit_absorber(observed(truth, fwhm_kms=10), list(LOW), Z, fwhm=10, **MORTON)
    assert_totals(result, truth)


def test_a_line_that_is_not_in_its_leaders_shape_is_fitted_apart():
    truth = mocks.gas({"MgII": 13.0, "FeII": 13.4, "AlII": 12.2}, 0, 4, 40)
    truth += [("MgI", 11.45, -22, 5), ("MgI", 11.45, 22, 5)]
    ions = ["MgII", "FeII", "AlII", "MgI"]
    result = linenest.fit_absorber(observed(truth, fwhm_kms=10), ions, Z, fwhm=10, **MORTON)
    assert_totals(result, truth)
    assert result.components["phase"][-1] == "MgI"


def test_a_limit_from_tied_components_holds_for_a_line_beside_them():
    truth = [("MgII", 13.0, 0, 40), ("MgI", 11.7, -22, 5), ("MgI", 11.7, 22, 5)]
    result = linenest.fit_absorber(observed(truth, fwhm_kms=10), "MgII MgI", Z, fwhm=10, **MORTON)
    assert result.absorbers["logn_limit"][1] > 12.0


def test_si_iii_follows_the_low_and_the_high_phase():
    truth = mocks.gas({"MgII": 13.0, "SiIII": 12.3}, 0, 4, 8)
    truth += mocks.gas({"SiIV": 13.2, "SiIII": 12.7}, 120, 4.5, 12)
    ions = ["MgII", "SiIII", "SiIV"]
    result = linenest.fit_absorber(observed(truth, fwhm_kms=10), ions, Z, fwhm=10, **MORTON)
    assert_totals(result, truth)
    assert list(result.components["phase"]) == ["low", "low", "high", "high"]


def test_a_bare_wavelength_names_a_line_of_any_ion(low):
    result = linenest.fit_absorber(low[1], list(LOW), Z, fwhm=10, skip_lines="1862", **MORTON)
    assert_totals(result, low[0])
    assert list(result.lines["line"][result.lines["reason"] == "left out by the user"]) == [
        "AlIII 1862"
    ]


def test_a_wide_blend_is_not_damped_if_the_lyman_continuum_is_clear():
    truth = [("HI", 15.0, velocity_kms, 60) for velocity_kms in range(-250, 251, 100)]
    truth.append(("HI", 14.6, 0, 600))  # which looks like damping wings
    wave_aa, flux, error = observed(truth, fwhm_kms=30, snr=8, reach_kms=12000)
    is_alpha = wave_aa > 1100 * (1 + Z)
    blue_aa = (1 + Z) * np.append(np.geomspace(860, 905, 1300), np.geomspace(954, 995, 1000))
    clear = 3 + error * np.random.default_rng(1).normal(size=len(blue_aa))
    clear -= 2.5 * np.exp(-0.5 * ((blue_aa / (1 + Z) - 972.54) / 0.5) ** 2)  # Lyman-gamma
    spectrum = np.append(blue_aa, wave_aa[is_alpha]), np.append(clear, flux[is_alpha]), error
    assert (
        "weaker than a damped line"
        not in linenest.fit_absorber(spectrum, "HI", Z, fwhm=30).lines["reason"]
    )


def test_a_black_line_leaves_the_systematic_error_finite():
    spectrum = observed([("HI", 16.5, 0, 30)], snr=6)
    assert linenest.fit_absorber(spectrum, "HI", Z, fwhm=18).absorbers["logn_sys"][0] < 2


def test_all_ions_are_measured_or_limited_in_a_survey(low, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("q.txt", np.transpose(np.broadcast_arrays(*low[1])))
    Table({"spectrum": ["q.txt"], "ion": ["MgII"], "z": [Z]}).write("list.csv")
    command = "survey list.csv -o a.h5 --ion all --fwhm 10 --workers 1"
    assert run(command.split()) == 0
    result = linenest.load("a.h5")
    assert_totals(result, low[0])
    others = result.absorbers[~np.isin(result.absorbers["ion"], list(LOW))]
    assert "MnII" in others["ion"]
    assert set(others["status"]) == {"upper_limit"}
    assert np.isfinite(others["logn_total"]).all()
    assert run(["export", "a.h5", "-o", "out"]) == 0


def test_a_search_is_followed_up(low, tmp_path):
    (folder := tmp_path / "spectra").mkdir()
    np.savetxt(folder / "q.txt", np.transpose(np.broadcast_arrays(*low[1])))
    (folder / "list.csv").write_text("spectrum,z_qso,fwhm_kms\nq.txt,0.5,10\n")
    how = {"workers": 1, "quiet": True}
    linenest.search(folder / "list.csv", output=tmp_path / "s.h5", ion="MgII", **how)
    assert_totals(linenest.fit_survey(tmp_path / "s.h5", ion="all", **how, **MORTON), low[0])


@pytest.mark.parametrize("phase", ["HI Xx", " "])
def test_a_bad_phase_is_refused(phase, tmp_path, capsys):
    np.savetxt(path := tmp_path / "q.txt", np.transpose(np.broadcast_arrays(*observed(COOL))))
    command = f"absorber {path} -o {tmp_path / 'a.h5'} --z {Z} --fwhm 18 --phase"
    assert run([*command.split(), phase]) == 2
    assert (phase[3:] or "phase") in capsys.readouterr().err
