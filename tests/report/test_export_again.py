"""Exporting into a folder that an earlier export has used."""

import shutil
from pathlib import Path

import linenest
from linenest_kernels.system.locks import file_lock

RELEASED = Path(__file__).parents[1] / "released/format1-0.2.0"


def names_in(folder):
    return {file.name for file in folder.iterdir()}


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


def test_the_hidden_folder_of_a_killed_export_goes_and_that_of_a_live_one_stays(tmp_path):
    for name in (".linenest-killed", ".linenest-live"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.fits").write_text("half")
    with file_lock(tmp_path / ".linenest-live/lock"):
        linenest.export(RELEASED / "rings.h5", tmp_path)
    assert [file.name for file in tmp_path.glob(".*")] == [".linenest-live"]
