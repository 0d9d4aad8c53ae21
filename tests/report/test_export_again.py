"""Exporting into a folder that an earlier export has used."""

import shutil
from pathlib import Path

import linenest
from linenest_kernels.system.locks import file_lock

RELEASED = Path(__file__).parents[1] / "released/format1-0.2.0"


def names_in(folder):
    return {file.name for file in folder.glob("[!.]*")}


def test_overwriting_leaves_nothing_of_the_last_result_and_all_of_the_users(tmp_path):
    linenest.export(RELEASED / "cube.h5", tmp_path, classes=True, format="csv")
    earlier = names_in(tmp_path)
    assert {"barolo.par", "barolo_rings.txt", "model_bulk.fits", "totals.csv"} <= earlier
    shutil.copy(tmp_path / "bulk_velocity.fits", tmp_path / "best_velocity.fits")
    shutil.copy(RELEASED / "galaxy.fits", tmp_path / "model_hot.fits")
    (tmp_path / "notes.csv").write_text("mine")
    users = names_in(tmp_path) - earlier
    again = linenest.export(RELEASED / "cube_no_rings.h5", tmp_path, overwrite=True)
    assert names_in(tmp_path) == {file.name for file in again.files} | users
    assert "Removed from an earlier export: barolo.par" in repr(again)


def test_overwriting_one_part_leaves_the_others(tmp_path):
    linenest.export(RELEASED / "survey.h5", tmp_path, system=0)
    linenest.export(RELEASED / "survey.h5", tmp_path, overwrite=True)
    linenest.export(RELEASED / "survey.h5", tmp_path, only="samples", overwrite=True)
    assert {"system_0.f26", "absorbers.fits"} <= names_in(tmp_path)


def test_overwriting_keeps_the_users_files_whatever_their_names(tmp_path):
    mine = {"rings.csv", "totals.ecsv", "barolo.par", "system_3.f26", "samples.txt", "lines.csv"}
    for name in mine:
        (tmp_path / name).write_text("mine")
    for result in ("cube_no_rings.h5", "absorber.h5"):
        linenest.export(RELEASED / result, tmp_path, overwrite=True)
    assert {(tmp_path / name).read_text() for name in mine} == {"mine"}


def test_overwriting_keeps_and_names_an_edited_file(tmp_path):
    linenest.export(RELEASED / "cube.h5", tmp_path, only="barolo")
    with (tmp_path / "barolo.par").open("a") as file:
        file.write("NORM LOCAL\n")
    again = linenest.export(RELEASED / "cube_no_rings.h5", tmp_path, overwrite=True)
    assert names_in(tmp_path) - {file.name for file in again.files} == {"barolo.par"}
    assert "changed since: barolo.par" in repr(again)


def test_overwriting_keeps_the_other_formats_of_this_result_and_the_files_of_other_kinds(tmp_path):
    first = linenest.export(RELEASED / "rings.h5", tmp_path, only="tables")
    for result in ("rings.h5", "absorber.h5"):
        linenest.export(RELEASED / result, tmp_path, only="tables", format="csv", overwrite=True)
    assert all(file.exists() for file in first.files)


def test_a_damaged_list_removes_nothing(tmp_path):
    first = linenest.export(RELEASED / "cube.h5", tmp_path, only="barolo")
    (tmp_path / ".linenest.json").write_text('{"barolo.par": [')
    linenest.export(RELEASED / "cube_no_rings.h5", tmp_path, overwrite=True)
    assert all(file.exists() for file in first.files)


def test_the_hidden_folder_of_a_killed_export_goes_and_that_of_a_live_one_stays(tmp_path):
    for name in (".linenest-killed", ".linenest-live"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.fits").write_text("half")
    with file_lock(tmp_path / ".linenest-live/lock"):
        linenest.export(RELEASED / "rings.h5", tmp_path)
    assert [file.name for file in tmp_path.glob(".*/")] == [".linenest-live"]
