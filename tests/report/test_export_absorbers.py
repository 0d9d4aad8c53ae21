"""Exported tables, VPFIT files and chains of absorbers."""

import csv
import re

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import example, given
from hypothesis import strategies as st
from report_samples import RELEASED, command

import linenest
from linenest.report.export import fits_files
from linenest.report.export.table_files import write_table_file


@pytest.mark.parametrize("suffix", ["fits", "csv", "ecsv"])
def test_a_table_keeps_its_values(suffix, tmp_path):
    assert command("export", RELEASED / "survey.h5", "-o", tmp_path, "--format", suffix) == 0
    stored = linenest.load(RELEASED / "survey.h5").components
    found = Table.read(tmp_path / f"components.{suffix}")
    assert found.colnames == stored.colnames
    np.testing.assert_array_equal(found["z"], stored["z"])
    assert found["b"].unit == (None if suffix == "csv" else "km/s")
    assert len(Table.read(tmp_path / f"absorbers.{suffix}")) == 3


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
@example("=1+1")
@example("\t@SUM(A1)")
@example("-2+3")
@example("a\n=1")
@example("a\r=1")
def test_no_cell_of_a_csv_file_is_a_formula(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("cells")
    for name in ("a.csv", "a.fits"):
        write_table_file(Table({"n": [1, 2], "id": [text, "-5"]}), folder / name, fits.Header())
    with (folder / "a.csv").open(newline="", encoding="utf-8") as file:
        _, (_, cell), plain = csv.reader(file)
    assert not re.match(r"\s*[=+@-](?![\d.]+$)", cell)
    assert cell.lstrip("'").split() == text.lstrip("'").split()
    assert plain == ["2", "-5"]
    assert fits.getdata(folder / "a.fits")["id"][0].isascii()


def test_an_id_is_not_taken_for_a_comment_in_ecsv(tmp_path):
    ids = ["#1", "007", 'é "x"', "=1"]
    write_table_file(Table({"id": ids, "n": range(4)}), tmp_path / "a.ecsv", fits.Header())
    assert list(Table.read(tmp_path / "a.ecsv")["id"]) == ids


def test_vpfit_gets_the_components_and_pixels_that_they_fit(tmp_path):
    assert command("export", RELEASED / "survey.h5", "-o", tmp_path, "--system", 0) == 0
    result = linenest.load(RELEASED / "survey.h5")
    lines = (tmp_path / "system_0.f26").read_text().splitlines()
    regions = [line.split() for line in lines if line.startswith("%%")]
    components = np.array([line[5:].split()[:6] for line in lines if line.startswith(" C IV")])
    for column, name in enumerate(("z", "z_err", "b", "b_err", "logn", "logn_err")):
        expected = pytest.approx(list(result.components[name]), abs=1e-7 if "z" in name else 1e-3)
        assert list(components[:, column].astype(float)) == expected
    wave_aa, flux, error, continuum = np.loadtxt(tmp_path / regions[0][1]).T
    assert (np.diff(wave_aa) > 0).all()
    assert np.median(((flux - continuum) / error)[error > 0]) == pytest.approx(0, abs=0.6)
    for line_aa in np.array([1548.204, 1550.781]) * (1 + result.components["z"][0]):
        assert np.interp(line_aa, wave_aa, flux) < 0.8
        assert any(float(low) < line_aa < float(high) for *_, low, high, _ in regions)
    sigma_kms = float(regions[0][-1].removeprefix("vsig="))
    assert 2.3548 * sigma_kms == pytest.approx(result["systems"]["fwhm_kms"][0], rel=1e-3)


def test_a_systems_samples_open_in_anesthetic(tmp_path):
    from anesthetic import read_chains

    result = linenest.load(RELEASED / "absorber.h5")
    linenest.export(result, tmp_path)
    samples = read_chains(tmp_path / "system_0_samples")
    for number, row in enumerate(result.components, 1):
        for name, column in {"z": "z", "logn": "logn_CIV", "b": "b_CIV"}.items():
            median = np.median(samples[f"{column}_{number}"])
            assert median == pytest.approx(row[name], abs=row[f"{name}_err"])
    totals = read_chains(tmp_path / "system_0_samples_totals")
    np.testing.assert_allclose(totals["logn_CIV_total"], result["samples/logn_total"][0], atol=1e-4)


def test_an_excited_ion_keeps_a_name_of_its_own(tmp_path):
    from anesthetic import read_chains

    from linenest.report.export.chains import write_chain

    write_chain({"logn_CII_1": [14.0, 14.1], "logn_CII*_1": [12.0, 12.1]}, "chain", tmp_path)
    samples = read_chains(tmp_path / "chain")
    assert [samples[f"logn_{ion}_1"].iloc[0] for ion in ("CII", "CIIstar")] == [14, 12]
    assert "CII*" in samples.get_label("logn_CIIstar_1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--system", 1], "not a detection"),
        (["--system", 7], "no system 7"),
        (["--only", "barolo"], "no barolo"),
        (["--pixel", 1, 1], "result of a cube"),
    ],
)
def test_what_cannot_be_exported_is_explained(flags, message, tmp_path, capsys):
    assert command("export", RELEASED / "survey.h5", "-o", tmp_path / "new", *flags) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_catalogue_whose_place_is_unknown_is_not_replaced(tmp_path):
    linenest.load(RELEASED / "survey.h5").save(path := tmp_path / "survey.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["input_name"] = "absorbers.csv"
    (folder := tmp_path / "lists").mkdir()
    (folder / "absorbers.csv").write_text("mine")
    with pytest.raises(linenest.InputError, match="is an input"):
        linenest.export(path, folder, format="csv", overwrite=True)
    assert (folder / "absorbers.csv").read_text() == "mine"


def test_mock_profiles_are_exported_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(fits_files, "STRIP_VALUES", 500)
    mocks = linenest.mock_profiles(30, ion="CIV")
    linenest.export(mocks, tmp_path)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "flux.fits"), mocks.flux)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "velocity.fits"), mocks.velocity)
    np.testing.assert_array_equal(Table.read(tmp_path / "truth.fits")["logn"], mocks.truth["logn"])
