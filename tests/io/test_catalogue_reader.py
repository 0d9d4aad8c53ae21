"""Catalogues as people save them, and mock profiles as a catalogue of themselves."""

import csv
import pickle

import numpy as np
import pytest
import spectrum_samples as samples
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import linenest
from linenest import InputError
from linenest.io.catalogue import open_catalogue
from linenest.io.spectrum import read_arms

ROW = {"spectrum": "a b.txt", "ion": "C IV", "z": "3.5", "id": "007"}
HEADER, LINE = "id,spectrum,ion,z\n", "007,a b.txt,C IV,3.5\n"


def rows_of(source, **columns):
    with open_catalogue(source, **columns) as catalogue:
        return catalogue.rows(0, 99)


def read(text, folder, name="list.txt", **columns):
    (folder / name).write_text(text)
    return rows_of(folder / name, **columns)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + LINE,
        f"One file for each ion and z\n{HEADER}{LINE}",
        'My list\n\nZ; Ion ;SPECTRUM;Id\n3.5;"C IV";a b.txt;007\n;;;\n',
        '# id spectrum ion z\n# a comment\n007 "a b.txt" "C IV" 3.5 # good\n',
        '# id, spectrum, ion, z\n007 "a b.txt" "C IV" 3.5\n',
        "| id | spectrum | ion | z |\n|---|---|---|---|\n| 007 | a b.txt | C IV | 3.5 |\n",
        f"```csv\n{HEADER},,,-\n{LINE}```\n",
        f"{HEADER}{LINE}Total,,,3.5\nNote: from the paper, table 2\n",
        'id,spectrum,ion,z_abs,remark\n007,a b.txt,C IV,3.5,"weak,\n\n# and blended"\n',
        'id,spectrum,ion,z,slit\n007,a b.txt,C IV,3.5,0.9"\n',
    ],
)
def test_a_catalogue_is_read_however_it_was_saved(text, tmp_path):
    assert read(text, tmp_path) == read(text, tmp_path, "list.lst") == [ROW]


def test_the_columns_that_are_ignored_are_named(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("id,spectrum,ion,z,z_abs,z_em,R\n007,a b.txt,C IV,3.7,3.5,3.6,19\n")
    with open_catalogue(path) as catalogue:
        assert catalogue.rows(0, 9) == [ROW]
        assert "z_abs gives z" in catalogue.notes[0]
        assert catalogue.notes[1].endswith("ignored: z, z_em, R.")


@pytest.mark.parametrize(
    ("names", "cells", "expected"),
    [
        ("FWHM,vmin,V_max", "7,-90,120", {"fwhm_kms": "7", "vmin_kms": "-90", "vmax_kms": "120"}),
        ("fwhm (km/s),vmin [km s-1]", "2.1,40", {"fwhm_kms": "2.1", "vmin_kms": "40"}),
        ("fwhm,fwhm_kms", "0.8,7", {"fwhm_kms": "7"}),
        ("resolving_power,zqso", "29979.2458,4", {"fwhm_kms": "10.0", "z_qso": "4"}),
    ],
)
def test_columns_are_taken_for_what_they_mean(names, cells, expected, tmp_path):
    assert read(f"{names},{HEADER}{cells},{LINE}", tmp_path) == [ROW | expected]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("fwhm", "0.8"),
        ("fwhm (A)", "5"),
        ("vmin,vmax", "18.1,19.2"),
        ("vmax", "220"),
        ("fwhm,resolving_power", "80,40000"),
    ],
)
def test_a_column_that_may_mean_something_else_is_refused(names, cells, tmp_path):
    with pytest.raises(InputError, match=f"Name it {names[:4]}_kms"):
        read(f"{names},{HEADER}{cells},{LINE}", tmp_path)


def test_a_tables_own_units_are_obeyed():
    table = Table({key: [cell] for key, cell in ROW.items()} | {"fwhm": [2500.0]})
    table["fwhm"].unit = "m/s"
    assert rows_of(table) == [ROW | {"fwhm_kms": "2.5"}]
    table["fwhm"].unit = "nm"
    with pytest.raises(InputError, match="not in km/s"):
        rows_of(table)


@pytest.mark.parametrize("name", ["z_CIV", "zDLA", "z_sys", "civ_z", "Redshift"])
def test_z_is_refused_where_another_column_puts_the_absorber_elsewhere(name, tmp_path):
    with pytest.raises(InputError, match=f"differs from {name}.*Name it z_abs"):
        read(f"{name},{HEADER}3.2,{LINE}", tmp_path)
    for cell in ("3.5003", ""):
        assert read(f"{name},{HEADER}{cell},{LINE}", tmp_path) == [ROW]


@pytest.mark.parametrize("run", [linenest.fit_survey, linenest.search])
def test_a_bare_fwhm_does_not_override_the_option(run, tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("spectrum,ion,z_abs,z_qso,FWHM\nq.txt,CIV,2,3,80\n")
    with pytest.raises(InputError, match="FWHM may be the width of a line"):
        run(path, fwhm=8)


def test_z_is_taken_beside_the_redshift_of_something_else(tmp_path):
    assert read(f"z_em,z_gal,z_err,{HEADER}3.9,3.2,0.1,{LINE}", tmp_path) == [ROW]


def test_a_list_of_quasars_takes_z_unless_it_is_an_absorbers(tmp_path):
    wanted = {"required": ("spectrum", "z_qso"), "optional": ()}
    for names, cells in [("z", "3"), ("z,z_em", "2,3"), ("z,z_abs,ion", "3,2,CIV")]:
        (row,) = read(f"spectrum,{names}\na,{cells}\n", tmp_path, **wanted)
        assert row["z_qso"] == "3"
    with pytest.raises(InputError, match="an absorber's redshift"):
        read(HEADER + LINE, tmp_path, **wanted)


def test_joined_tables_each_follow_their_own_header(tmp_path):
    text = HEADER + LINE + "\ufeffZ,Ion,Spectrum,ID,z_qso\n3.5,C IV,a b.txt,007,4\n"
    assert read(text, tmp_path) == [ROW | {"z_qso": ""}, ROW | {"z_qso": "4"}]


def test_odd_rows_are_kept_for_the_fit_to_report(tmp_path):
    rows = read(f"{HEADER}total,a,CIV,1\n#REF!,b,CIV,2\n3,c,,\n", tmp_path)
    assert [row["spectrum"] for row in rows] == ["a", "b", "c"]


def test_thousands_are_removed_from_numbers_only(tmp_path):
    text = "id\tspectrum\tion\tz\tvmin_kms\n1,200\ta\tCIV\t2.5\t-1,200\n"
    (row,) = read(text, tmp_path)
    assert (row["id"], row["vmin_kms"]) == ("1,200", "-1200")


@given(
    ids=st.lists(st.text('ab 07,;"é版', min_size=1).filter(lambda s: s == s.strip()), min_size=1),
    separator=st.sampled_from(",;\t"),
    first=st.integers(0, 3),
)
def test_cells_stay_exact_in_any_part(ids, separator, first, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "list.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [["spectrum", "id", "ion", "z"], *(["q", own, "CIV", 3] for own in ids)]
        csv.writer(file, delimiter=separator).writerows(rows)
    with open_catalogue(path) as catalogue:
        part = pickle.loads(pickle.dumps(catalogue)).rows(first, first + 2)
    assert [row["id"] for row in part] == ids[first : first + 2]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("t.csv", "csv"),
        ("t.ecsv", None),
        ("t.fits", None),
        ("t.fits.gz", None),
        ("t.vot", "votable"),
        ("t.tbl", "ipac"),
    ],
)
def test_long_integers_stay_exact(name, form, tmp_path):
    table = Table({"SPECTRUM": ["a.fits"], "Z_QSO": [2.5], "TARGETID": [39632936152072661]})
    table.write(tmp_path / name, format=form)
    expected = [{"spectrum": "a.fits", "z_qso": "2.5", "target": "39632936152072661"}]
    for source in (table, tmp_path / name):
        assert rows_of(source, required=("spectrum", "z_qso"), optional=("target",)) == expected


def test_the_table_with_the_columns_is_chosen(tmp_path):
    tables = [samples.table({"x": [1]}), samples.table({key: [own] for key, own in ROW.items()})]
    assert rows_of(samples.write(tmp_path / "t.fits", samples.primary(), *tables)) == [ROW]


def test_a_cell_may_name_several_arms(tmp_path):
    for name in ("list.csv", "q_f.fits", "q_e.fits"):
        (tmp_path / name).write_text("spectrum,ion,z\nb.txt; q_f.fits,CIV,3\n")
    with open_catalogue(tmp_path / "list.csv") as catalogue:
        files = catalogue.files(catalogue.rows(0, 1)[0]["spectrum"])
        assert files == [tmp_path / "b.txt", tmp_path / "q_f.fits"]
        assert catalogue.spectrum_paths() == [*files, tmp_path / "q_e.fits"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("spectrum,z\na,1\n", "no column ion"),
        ("spectrum,ion,z,Z\na,CIV,1,2\n", "two columns"),
        (HEADER + "1,a,CIV,3,5\n", "line 2: 5 values"),
        ("spectrum;ion;z\na.txt;b.txt;CIV;3\n", "put quotes"),
    ],
)
def test_an_unclear_catalogue_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(text, tmp_path)


def test_mock_profiles_are_their_own_catalogue(tmp_path):
    with open_catalogue(samples.mock_profiles(tmp_path / "mocks.h5")) as catalogue:
        assert catalogue.n_rows == 5
        row, _ = pickle.loads(pickle.dumps(catalogue)).rows(3, 9)
        (arm,) = read_arms(catalogue.files(row["spectrum"]), target=row["target"])
    assert [row[key] for key in ("id", "ion", "z")] == ["3", "CIV", "3.0"]
    assert row["lines"] == "CIV 1548,CIV 1550"
    np.testing.assert_allclose(arm.flux, 4 * samples.FLUX)
    velocity_kms = samples.C_KMS * np.log(arm.wave_aa / (4 * 1548.2))
    np.testing.assert_allclose(velocity_kms[[0, 20]], [-300, 0], atol=1e-6)
    assert np.all(arm.continuum == 1)
    assert arm.resolution.fwhm_kms(arm.wave_aa)[0] == 60


def test_mock_profiles_may_each_have_their_own_ion_and_resolution(tmp_path):
    truth = {"ion": [b"CIV", b"MgII"], "wavelength_aa": [1548.2, 2796.4], "fwhm_kms": [0, 25.0]}
    path = samples.mock_profiles(tmp_path / "mocks.h5", 2, **truth)
    assert [row["ion"] for row in rows_of(path)] == ["CIV", "MgII"]
    (sharp,), (arm,) = (read_arms(path, target=row) for row in range(2))
    assert sharp.resolution is None
    assert (arm.wave_aa[20], arm.resolution.node_fwhm_kms[0]) == (4 * 2796.4, 25)
    with pytest.raises(InputError, match="none named 2"):
        read_arms(path, target=2)
    with pytest.raises(InputError, match="--snr"):
        read_arms(samples.mock_profiles(path, error=0.0), target=0)
