"""Text spectra, catalogues and line lists, as people save them."""

import gzip

import absorber_twin as twin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linenest import InputError
from linenest.atomic.lines import LineList
from linenest.io.catalogue import open_catalogue
from linenest.io.spectrum import read_spectrum

EXPECTED = [[6000.5, 6001.5], [0.75, 1.25], [0.25, 0.5]]


def read(text, folder, name="spectrum.txt", columns=None):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    spectrum = read_spectrum(folder / name, columns)
    return np.array([spectrum.wave_aa, spectrum.flux, spectrum.error])


@pytest.mark.parametrize(
    "text",
    [
        "6000.5 0.75 0.25\n6001.5 1.25 0.5\n",
        "# Wave Flux Err\n6001.5 1.25 0.5\n\n6000.5 0.75 0.25 # bad?\n",
        "\ufeffQ0002, night 2\r\n\r\nERROR,FLUX,WAVE\r\n0.25,0.75,6000.5\r\n,,\r\n0.5,1.25,6001.5",
        "wave;flux;err\n6000,5;0,75;0,25\n6001,5;1,25;0,5\n",
        "6000,5\t0,75\t0,25\n6001,5\t1,25\t0,5\n",
        "6000,5 0,75 0,25\n6001,5 1,25 0,5\n",
        "Wavelength (nm) Flux ivar\n600.05 0.75 16\n600.15 1.25 4\n",
        "wave flux err\nnm - -\n600.05 0.75 0.25\n600.15 1.25 0.5\n",
        '"","wave","flux","var"\n"1",6000.5,0.75,0.0625\n"2",6001.5,1.25,0.25\n',
        "wave flux sigma note\n6.0005D3 0.75 0.25 ok\n6.0015D3 1.25 0.5 ok\n",
    ],
)
def test_a_spectrum_is_read_however_it_was_saved(text, tmp_path):
    np.testing.assert_allclose(read(text, tmp_path), EXPECTED)
    np.testing.assert_allclose(read(gzip.compress(text.encode()), tmp_path, "s.gz"), EXPECTED)


@given(
    values=st.lists(st.floats(1e-3, 1e5), min_size=2, max_size=20, unique=True).map(sorted),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";", "   "]),
    header=st.booleans(),
)
def test_numbers_survive_any_separator(values, separator, header, tmp_path_factory):
    rows = [["wave", "flux", "err"]] * header + [[v, -v, 2 * v] for v in values]
    text = "\n".join(separator.join(map(str, row)) for row in rows)
    found = read(text, tmp_path_factory.getbasetemp())
    np.testing.assert_array_equal(found, np.outer([1, -1, 2], values))


def test_blanks_and_errors_of_zero_mean_no_data(tmp_path):
    error = read("wave,flux,err\n1,1,0.1\n2,,0.1\n3,1,0\n4,1,-1\n5,nan,1\n", tmp_path)[2]
    np.testing.assert_array_equal(error, [0.1, *[np.nan] * 4])


def test_columns_can_be_named(tmp_path):
    text = "dy y x\n0.25 0.75 6000.5\n0.5 1.25 6001.5\n"
    np.testing.assert_allclose(read(text, tmp_path, columns=("x", "y", "dy")), EXPECTED)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows of numbers"),
        ("dy y x\n1 2 3\n2 3 4\n", "--columns"),
        ("wave flux continuum\n1 2 3\n2 3 4\n", "no error column"),
        ("1 2 3\n2 3\n3 4 5\n", "line 2"),
        ("1 2 3\n1 3 4\n", "more than once"),
        ("1 2 3\n2 3 4\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_spectrum_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(text, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "id,spectrum,ion,z\n007,a b.txt,C IV,3.5\n",
        'My list\n\nZ; Ion ;SPECTRUM;Id\n3.5;"C IV";a b.txt;007\n;;;\n',
        '# id spectrum ion z\n# a comment\n007 "a b.txt" "C IV" 3.5\n',
        "| id | spectrum | ion | z |\n|---|---|---|---|\n| 007 | a b.txt | C IV | 3.5 |\n",
    ],
)
def test_a_catalogue_is_read_however_it_was_saved(text, tmp_path):
    (tmp_path / "list.txt").write_text(text)
    with open_catalogue(tmp_path / "list.txt") as catalogue:
        rows = catalogue.rows(0, 9)
    assert rows == [{"spectrum": "a b.txt", "ion": "C IV", "z": "3.5", "id": "007"}]


def test_line_data_are_mortons():
    for ion, expected in twin.LINES.items():
        lines = LineList.load().of_ion(ion)[: len(expected)]
        assert [(line.wavelength_aa, line.f, line.gamma_per_s) for line in lines] == expected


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
