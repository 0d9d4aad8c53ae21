"""Line lists and the names of ions."""

import absorber_twin as twin
import pytest

from linenest import InputError
from linenest.atomic.lines import LineList


def test_line_data_are_mortons():
    for ion, expected in twin.LINES.items():
        lines = [(own.wavelength_aa, own.f, own.gamma_per_s) for own in LineList.load().of_ion(ion)]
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
