"""Reading models: tables and VPFIT's files, and what is refused."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linenest import InputError, cli
from linenest.absorbers.table.components import Component, checked, leads, systems_of
from linenest.absorbers.table.files import read_model
from linenest.atomic.lines import LineList
from linenest.report.export.vpfit import component_lines

REGION = "%% q.txt 1 4640 4650 vsig=3\n"
ROW = " C IV 2.0 0.0 10.0 0.0 13.0 0.0 0\n"


def read(folder, text, name="fit.f26"):
    (folder / name).write_text(text)
    return read_model(folder / name, LineList.load())


def test_fort_13_has_its_own_order(tmp_path):
    model = read(
        tmp_path,
        """   *
 data/a.txt 1 4640.0 4650.0 vfwhm=6.6
 b.txt 1 4180.0 4190.0 wfwhm=0.1 ! a remark
   *
 SiIV 1.0E+13 2.0001A 4.0B 0.00 0.00E+00 2 ! follows a later row
 C IV 13.5SN 2.0a 10.0b 0.00 1.00E+00 0
 ?? 12.5 2.82 20.0
""",
        "fort.13",
    )
    silicon, carbon, unknown = model.rows
    assert silicon == Component("SiIV", 2.0, 13.0, 10.0, z_tie="a", b_tie="b", region=2)
    assert (carbon.fixed, carbon.z_tie, unknown.ion, unknown.b) == (("logn",), "a", "??", 20.0)
    assert model.ranges[0].spectrum == str(tmp_path / "data" / "a.txt")
    assert [each.fwhm for each in model.ranges] == pytest.approx([6.6, 7.16], abs=0.01)


@pytest.mark.parametrize(
    ("heat", "follower_kms", "fixed", "turbulent_kms"),
    [
        ("", 10.0, None, math.nan),
        ("", 7.03, ("b_turb",), 0.0),
        ("", 8.22, (), 6.0),
        ("[ 6.0 0.0 0.0E+00 0.0E+00", 8.22, ("b_turb",), 6.0),
        ("[ 6.0 0.5 4.622E+04 0.0E+00", 8.22, ("temperature",), 6.0),
        ("[ 6.0 0.5 4.622E+04 3.0E+03", 8.22, (), 6.0),
        ("[ 0.0 0.0 1.0E+00 0.0E+00", 10.0, None, math.nan),
    ],
)
def test_a_tie_of_b_is_thermal_or_not(heat, follower_kms, fixed, turbulent_kms, tmp_path):
    rows = f" C II 2.0 0 10.0b 0 13 0 0 {heat}\n MgII 2.0 0 {follower_kms}B 0 12 0 0\n"
    lead = read(tmp_path, REGION + rows).rows[0]
    assert (lead.fixed if lead.is_thermal else None) == fixed
    assert lead.b_turb == pytest.approx(turbulent_kms, abs=0.05, nan_ok=True)


def test_joined_fits_keep_their_own_ties_and_those_that_hold(tmp_path):
    first = " C IV 2.0a 0 10.0b 0 13 0 0\n SiIV 2.0A 0 10.0B 0 13 0 0\n"
    second = " N V 2.1a 0 10.2B 0 13 0 0\n H I 2.1A 0 25.0B 0 13 0 0\n"
    model = read(tmp_path, REGION + first + REGION + second)
    assert leads(model.rows, "z") == [0, 0, 2, 2]
    assert leads(model.rows, "b") == [0, 0, 0, 3]
    assert (model.rows[3].fixed, model.rows[3].b) == (("b",), 25.0)
    assert "lines 6" in model.notes[0]


def test_a_published_model_is_read_whole(shared_data):
    model = read_model(shared_data / "peers" / "vpfit_q0002.f26", LineList.load())
    assert (len(model.ranges), len(model.rows)) == (42, 92)
    assert [len(own) for own in systems_of(model.rows)] == [89, 2]


_ROWS = st.builds(
    Component,
    st.sampled_from(["CIV", "MgII", "HI", "CII*", "??"]),
    st.sampled_from([0.0, 2.00012345]),
    st.sampled_from([11.5, 14.25]),
    st.sampled_from([9.5, 30.0]),
    phase=st.sampled_from(["", "hot", "H I's ! phase"]),
    fixed=st.sampled_from([(), ("z",), ("logn", "b")]),
    **{f"{name}_tie": st.sampled_from(["", "1", "2"]) for name in ("z", "logn", "b")},
)


@given(st.lists(_ROWS, max_size=8))
def test_our_vpfit_rows_read_back_as_the_same_model(tmp_path_factory, rows):
    rows = checked([Component("OVI", 1.0, 14.0, 20.0, b_max=50.0), *rows], LineList.load())
    text = REGION + "\n".join(component_lines(rows))
    found = read(tmp_path_factory.mktemp("rows"), text).rows
    for name in ("ion", "phase", "z", "logn", "b", "b_max"):
        np.testing.assert_array_equal(*([getattr(r, name) for r in each] for each in (rows, found)))
    for name in ("z", "logn", "b"):
        followed = leads(rows, name)
        held = {lead for lead, row in zip(followed, rows, strict=True) if name in row.fixed}
        for k, (lead, row) in enumerate(zip(followed, found, strict=True)):
            assert name in row.fixed if lead in held else leads(found, name)[k] == lead


@given(st.text(" \n*%![<>?.-+0123eE9aAxCIV=", max_size=60))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    for name, whole in (("a.f26", REGION + ROW + text), ("a.csv", f"ion z b\nCIV 2 {text}")):
        try:
            assert read(tmp_path_factory.mktemp("any"), whole, name).rows[0].ion == "CIV"
        except InputError as error:
            message = str(error)
            assert name in message


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "ion,z\nCIV,2\nXxII,2\n", "row 2: 'XxII' is not a known ion"),
        ("m.csv", "ion,z,b\nCIV,2,-3\n", "row 1: b is -3"),
        ("m.csv", "ion,z,b\nCIV,,3\n", "row 1: z is blank"),
        ("m.csv", "ion,z,fixed\nCIV,2,yes\n", "row 1: fixed is 'yes'"),
        ("m.csv", "ion,z,b (m/s)\nCIV,2,3\n", "b is in m/s"),
        ("m.csv", "ion,z,b_min,b_max\nCIV,2,5,4\n", "row 1: b_min is not under b_max"),
        ("m.csv", "ion,z\n" + "CIV,2\n" * 1001, "row 1001: the model has over 1000"),
        ("m.csv", "ion,z\nCIV,2\n", "no spectrum is given"),
        ("m.f26", REGION + ROW, "line 1: the spectrum"),
        ("m.f26", REGION + ROW * 1001, "line 1002: the model has over 1000"),
        ("m.f26", REGION + " H2J0 2.0 0 3 0 14 0 0", "line 2: 'H2J0' is not a known ion"),
        ("m.f26", REGION + " C IV 2.0 0 3 0 14 0 2", "line 2: there is no region 2"),
        ("m.f26", REGION + " C IV 2 0 3 0 14 0 1.0E-6q 1E-6 0", "line 2: a varying fine-structure"),
        ("m.f26", REGION + " C IV 2 0 3 0 14x 0 0\n" * 2, "line 3: summed column densities"),
        ("m.f26", REGION.replace("vsig=3", "pfin=lsf.dat") + ROW, "line 1: pfin= is not supported"),
        ("m.f26", REGION.replace(" 1 ", " 3 ") + ROW, "line 1: order 3 is not supported"),
    ],
)
def test_a_bad_model_is_refused_by_its_row(name, text, message, tmp_path, capsys):
    (tmp_path / name).write_text(text)
    assert cli.run(["absorber", "--model", str(tmp_path / name), "-o", str(tmp_path / "o.h5")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "o.h5").exists()
