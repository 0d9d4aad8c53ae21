"""The built-in tables of lines, and users' own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linenest import mock_cube
from linenest.cli import run
from linenest.errors import InputError
from linenest.lines.table import line_table, read_line_table

C_KMS = 299_792.458


def read(tmp_path, text):
    (tmp_path / "lines.csv").write_text(text, encoding="utf-8")
    return read_line_table(tmp_path / "lines.csv")


def offsets_and_weights(name):
    lines = line_table(name).lines
    frequency_hz, weight = np.array([(line.frequency_hz, line.weight) for line in lines]).T
    return C_KMS * (1 - frequency_hz / frequency_hz[0]), weight / weight.sum()


def test_ammonia_has_the_strengths_that_angular_momentum_gives():
    offsets_kms, weight = offsets_and_weights("nh3-11")
    groups = np.bincount(np.digitize(offsets_kms, [-15, -4, 4, 15]), weight)
    np.testing.assert_allclose(groups, np.array([4, 5, 18, 5, 4]) / 36, atol=1e-5)
    assert offsets_kms @ weight == pytest.approx(0, abs=0.01)  # the reference is the centroid


def test_n2h_plus_and_hcn_have_the_weights_of_their_upper_levels():
    offsets_kms, weight = offsets_and_weights("n2h+-10")
    np.testing.assert_allclose(
        27 * weight[np.argsort(offsets_kms)], [3, 3, 7, 5, 3, 5, 1], atol=1e-3
    )
    offsets_kms, weight = offsets_and_weights("hcn-10")
    np.testing.assert_allclose([offsets_kms, 9 * weight], [[0, 4.85, -7.07], [5, 3, 1]], atol=0.01)


@pytest.mark.parametrize(
    "text",
    [
        "name,wavelength (Angstrom),weight,min,max\nHalpha,6564.608,1,,\nNII6583,6585.27,0.5,0,3",
        "Mine\n\nLine;Wave [nm];Strength;Min;Max\nH\u03b1;656,4608;2;;\n[N II] 6583;658,527;1;0;6",
        "name,air_wavelength_aa,weight,min,max\nNII6583,6583.452,0.5,0,3\nHalpha,6562.795,1,,",
        "name lambda unit weight min max\nHalpha 0.6564608 um 1 - -\nNII6583 6585.27 A 0.5 0 3",
        "name,wavelength,weight,min,max\n,nm,,,\nHalpha,656.4608,1,,\nNII6583,658.527,0.5,0,3",
        "id,wave_nm,ratio,min,max\nHalpha,656.4608,1,,\nNII6583,658.527,.5,0,3\nTotal,1315,1.5,0,3",
    ],
)
def test_a_table_may_be_written_in_many_ways(text, tmp_path):
    table = read(tmp_path, text)
    found = [(line.name, line.weight, line.limits) for line in table.lines]
    assert table.is_optical
    assert found == [("Halpha", 1, None), ("NII6583", 0.5, (0, 3))]
    wave_aa = [1e13 * C_KMS / line.frequency_hz for line in table.lines]
    assert wave_aa == pytest.approx([6564.608, 6585.27], abs=0.003)


@given(st.lists(st.tuples(st.floats(1, 900), st.floats(0.01, 50)), min_size=1, max_size=8))
def test_the_strongest_line_is_the_main_one(tmp_path_factory, rows):
    text = "frequency (GHz),weight\n" + "\n".join(f"{ghz!r},{weight!r}" for ghz, weight in rows)
    lines = read(tmp_path_factory.getbasetemp(), text).lines
    ghz, weight = max(rows, key=lambda row: row[1])
    assert lines[0].frequency_hz == pytest.approx(1e9 * ghz)
    assert sorted(line.weight * weight for line in lines) == pytest.approx(
        sorted(w for _, w in rows)
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("A,100,1,,,\nB,101,-1,,,", "B: a weight is negative"),
        ("A,100,1,,,\nB,101,,,,", "B: it has no weight"),
        ("A,100,1,,,\nB,-3,1,,,", "Give a positive number"),
        ("A,100,1,,,\nB,101,1,0,,", "both a min and a higher max"),
        ("A,100,1,,,\nB,101,9,0,2,", "outside min and max"),
        ("A,100,1,,,\nB,101,1,,,C", "no line of the table"),
        ("A,100,1,,,\nB,101,1,,,C\nC,102,1,,,B", "circle"),
        ("A,100,1,,,\nA,101,1,0,2,", "two lines are named A"),
        ("A,100,1,0,2,", "no line has a fixed weight"),
        ("", "lists 0 lines"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(rows, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, f"name,frequency (GHz),weight,min,max,relative_to\n{rows}\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ammonia", "gaussian, hermite, NH3-11, N2H+-10, HCN-10, halpha, oiii"),
        ("lines.csv", "has no unit"),
        ("NH3-11", "holds none of the lines of NH3-11"),
        ("halpha", "holds none of the lines of halpha"),
    ],
)
def test_the_command_gives_status_2_and_the_cause(line, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mock_cube(n_pixels=8, n_channels=20, radius_arcsec=30).save("hi.fits")
    (tmp_path / "lines.csv").write_text("frequency,weight\n1420.4,1\n")
    assert run(["cube", "hi.fits", "-o", "out.h5", "--line", line]) == 2
    assert cause in " ".join(capsys.readouterr().err.split())
