"""Line lists and the names of ions."""

import absorber_twin as twin
import numpy as np
import pytest
from scipy import stats

from linenest import InputError
from linenest.atomic import lyman
from linenest.atomic.lines import LineList

MORTON, REVISED = LineList.load(f_values="morton"), LineList.load()


def test_line_data_are_mortons():
    for ion, expected in twin.LINES.items():
        lines = [(line.wavelength_aa, line.f, line.gamma_per_s) for line in MORTON.of_ion(ion)]
        assert [line for line in lines if line in expected] == expected


@pytest.mark.parametrize(
    ("ion", "names"),
    [
        ("CIV", ["CIV", "C IV", "civ", "CIV 1548", "c_iv", "CIV1550.78", " CIV λ1548 "]),
        ("SiII", ["SiII", "Si II", "si ii", "SI II 1526", "siii 1526"]),
        ("SIII", ["SIII", "S III", "s iii"]),
        ("SiIV", ["siiv", "SIIV"]),
        ("CII*", ["CII*", "C II* 1335"]),
    ],
)
def test_ions_go_by_many_names(ion, names):
    assert {LineList.load().of_ion(name)[0].ion for name in names} == {ion}


@pytest.mark.parametrize(("name", "cause"), [("siii", "could be"), ("SiI", "not a known ion")])
def test_sulphur_is_not_taken_for_silicon(name, cause):
    with pytest.raises(InputError, match=cause):
        LineList.load().of_ion(name)


def test_a_users_list_replaces_and_adds_ions(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("Ion,wrest,f,gamma\nc iv,1548.187,0.191,2.63e8\nNe VIII,770.409,0.103,5.8e8\n")
    lines = LineList.load(path)
    assert [(line.f, line.source) for line in lines.of_ion("CIV")] == [(0.191, "mine.csv")]
    assert lines.named("neviii 770").wavelength_aa == 770.409
    assert lines.of_ion("MgII") == LineList.load().of_ion("MgII")
    path.write_text("ion,wavelength,f,gamma\nCIV,1548.2,2.6e8,0.19\n")
    with pytest.raises(InputError, match="not a transition"):
        LineList.load(path)


@pytest.mark.parametrize(
    ("name", "dex"),
    [
        *[("ZnII 2026", 0.10), ("ZnII 2062", 0.10), ("NiII 1709", 0.23), ("SiII 1808", 0.07)],
        *[("TiII 3073", 0.10), ("PII 963", 0.0), ("CIV 1548", 0.0), ("MgII 2796", 0.0)],
    ],
)
def test_cashmans_f_values_replace_mortons_at_mortons_wavelengths(name, dex):
    old, new = MORTON.named(name), REVISED.named(name)
    assert np.log10(new.f / old.f) == pytest.approx(dex, abs=0.005)
    assert new.wavelength_aa == old.wavelength_aa
    assert ("Cashman" in new.source) == bool(dex)


@pytest.mark.parametrize(
    ("name", "weights"), [("ArI 1048", 1 / 3), ("TiII 1910.95", 1), ("ZnII 2026", 1 / 2)]
)
@pytest.mark.parametrize("line_list", [MORTON, REVISED])
def test_no_level_outlives_its_own_line(name, weights, line_list):
    line = line_list.named(name)
    assert line.gamma_per_s > 0.99 * 6.6702e15 * weights * line.f / line.wavelength_aa**2


def test_the_lyman_series_is_the_exact_one_and_runs_into_its_limit():
    lines = REVISED.of_ion("HI")
    n = np.arange(2.0, len(lines) + 2)
    exact = 2**8 * n**5 * ((n - 1) / (n + 1)) ** (2 * n) / (3 * (n**2 - 1) ** 4)
    np.testing.assert_allclose([line.f for line in lines], exact, rtol=2e-3)
    wave_aa = np.array([line.wavelength_aa for line in lines])
    np.testing.assert_allclose(wave_aa, 911.7535 / (1 - n**-2), rtol=3e-6)
    # Verner et al. (1996) fit the cross-section; beyond the last line it is that at the limit.
    rest_aa = np.array([912.4, 911.0, 905.0, 880.0, 800.0])
    x = 12398.42 / np.minimum(rest_aa, 911.75) / 0.4298
    fitted = 5.475e-14 * (x - 1) ** 2 * x ** (1.4815 - 5.5) * (1 + np.sqrt(x / 32.88)) ** -2.963
    summed = sum(
        line.area_kms_cm2
        * stats.norm(0, line.spread_kms / 2**0.5).pdf(
            twin.C_KMS * np.log(rest_aa / line.wavelength_aa)
        )
        for line in lyman.continuum_lines()
    )
    np.testing.assert_allclose(summed, fitted, rtol=0.015)


@pytest.mark.parametrize(
    ("name", "meant"), [("SiIIa", "SiII"), ("SIIIa", "SIII"), ("mgiii", "MgII")]
)
def test_a_misspelt_ion_suggests_the_nearest(name, meant):
    with pytest.raises(InputError, match=rf"Did you mean {meant}[ ?]"):
        REVISED.of_ion(name)
