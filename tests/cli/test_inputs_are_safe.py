"""No command replaces an input, and no result comes from one that changed during its run."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from same_results import differences

import linenest
from linenest.absorbers.job import SurveyJob
from linenest.cli import run
from linenest.cube.job import CubeJob
from linenest.driver import Run
from linenest.mocks.simulated import simulated_library

GALAXY = {"n_pixels": 14, "n_channels": 48, "radius_arcsec": 45, "vmax": 30, "beam_arcsec": 20}
CUBE = "--max-components 1 --reference none --workers 1"
ABSORBER = "--max-components 1 --workers 1"
COMMANDS = {
    "cube": (f"cube in.fits --mask mask.fits {CUBE}", "in.fits mask.fits"),
    "cubes": (f"cube cubes.txt {CUBE}", "cubes.txt in.fits mask.fits"),
    "calibrate": ("calibrate in.fits --injections 100 --max-components 1 --workers 1", "in.fits"),
    "rings": ("rings field.fits --errors errors.fits", "field.fits errors.fits"),
    "absorber": (
        f"absorber data/q_f.fits --ion CIV --z 3 --lsf lsf.txt --line-list lines.csv {ABSORBER}",
        "data/q_f.fits data/q_e.fits lsf.txt lines.csv",
    ),
    "survey": (
        f"survey list.csv --fwhm 60 {ABSORBER}",
        "list.csv data/a.txt data/q_f.fits data/q_e.fits",
    ),
    "search": (f"search data --redshifts z.csv --fwhm 60 {ABSORBER}", "z.csv data/a.txt"),
    "mock profiles": ("mock profiles --n 3 --line-list lines.csv", "lines.csv"),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    linenest.mock_cube(**GALAXY).save(folder / "in.fits")
    fits.writeto(folder / "mask.fits", np.ones((14, 14), "u1"))
    (folder / "cubes.txt").write_text("in.fits mask.fits\n")
    rings = linenest.load(Path(__file__).parents[1] / "released/format1-0.2.0/rings.h5")
    header = fits.Header.fromstring(rings.sky_cards) + fits.Header({"BUNIT": "km/s"})
    fits.writeto(folder / "field.fits", rings.velocity_kms, header)
    fits.writeto(folder / "errors.fits", np.ones_like(rings.velocity_kms), header)

    (folder / "data").mkdir()
    wave_aa = 6100 + 0.33 * np.arange(600)
    flux, error = 1 + 0.05 * np.random.default_rng(0).standard_normal(600), np.full(600, 0.05)
    for centre_aa, depth in ((6192.8, 0.6), (6203.1, 0.35)):
        flux -= depth * np.exp(-0.5 * ((wave_aa - centre_aa) / 0.7) ** 2)
    np.savetxt(folder / "data/a.txt", np.transpose([wave_aa, flux, error]), "%.5f")
    axis = fits.Header({"CRVAL1": 6100.0, "CDELT1": 0.33, "CRPIX1": 1, "CUNIT1": "Angstrom"})
    fits.writeto(folder / "data/q_f.fits", flux, axis)
    fits.writeto(folder / "data/q_e.fits", error, axis)
    rows = "data/a.txt,CIV,3\n" * 4 + "data/q_f.fits,CIV,3\n"
    (folder / "list.csv").write_text(f"spectrum,ion,z\n{rows}")
    (folder / "z.csv").write_text("TARGETID,Z\na,3.2\nq_f,3.2\n")
    offsets_kms = np.arange(-100.0, 101, 5)
    kernel = np.transpose([offsets_kms, np.exp(-0.5 * (offsets_kms / 25) ** 2)])
    np.savetxt(folder / "lsf.txt", kernel, header="velocity_kms weight")
    (folder / "lines.csv").write_text("ion,wavelength,f,gamma\nOVI,1031.93,0.13,4e8\n")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def status_of(line):
    return run(line.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_replaces_any_input(name, inputs, capsys):
    command, files = COMMANDS[name]
    assert status_of(f"{command} -o out.h5") == 0
    for number, file in enumerate(files.split()):
        Path(soft := f"soft{number}.png").symlink_to(file)
        Path(hard := f"hard{number}.png").hardlink_to(file)
        Path(f"export{number}").mkdir()
        table = next(iter(linenest.load("out.h5").table_paths()))
        Path(f"export{number}/{table}.fits").hardlink_to(file)
        for line in (
            *(f"{command} -o {target}" for target in (file, soft, hard)),
            f"report out.h5 -o {file}",
            f"plot out.h5 -o {soft}",
            f"plot out.h5 -o {hard}",
            f"export out.h5 --only tables -o export{number}",
            f"run out.h5 -o {file}",
            *[f"classify out.h5 -o {file}"] * (name == "cube"),
        ):
            assert status_of(f"{line} --overwrite") == 2, line
            assert "is an input" in capsys.readouterr().err, line
        with pytest.raises(linenest.InputError, match="is an input"):
            linenest.load("out.h5").save(file, overwrite=True)
        assert Path(file).read_bytes() == (inputs / file).read_bytes()


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move], ids=["copied", "moved"])
def test_the_spectra_of_a_survey_are_known_in_another_place(carry):
    assert status_of(f"{COMMANDS['survey'][0]} -o out.h5") == 0
    carry("data", "elsewhere")
    assert status_of("report out.h5 -o elsewhere/a.txt --overwrite") == 2
    Path("page.html").write_text("an earlier page")
    assert status_of("report out.h5 -o page.html --overwrite") == 0


def test_the_file_behind_an_hdu_is_an_input():
    with fits.open("in.fits") as hdus:
        for source in (hdus, hdus[0]):
            with pytest.raises(linenest.InputError, match="is an input"):
                linenest.fit_cube(source, "in.fits", overwrite=True)


@pytest.mark.parametrize("name", [*COMMANDS, "mock train"])
def test_an_input_that_changes_during_the_run_gives_no_result(name, monkeypatch, capsys):
    if name == "mock train":
        library = simulated_library()
        library[library["id"] < 25].write("library.csv")
    command, files = COMMANDS.get(name, ("mock train library.csv", "library.csv"))
    changed, store = files.split()[-1], Run.store

    def change_then_store(*arguments, **keywords):
        os.utime(changed, (0, 0))
        return store(*arguments, **keywords)

    monkeypatch.setattr(Run, "store", change_then_store)
    assert status_of(f"{command} -o out.h5") == 2
    assert f"{changed} changed during the run" in capsys.readouterr().err
    assert not Path("out.h5").exists()


@pytest.mark.parametrize(
    ("name", "job", "file"),
    [
        ("cube", CubeJob, "in.fits"),
        ("cubes", CubeJob, "in.fits"),
        ("survey", SurveyJob, "data/a.txt"),
    ],
)
def test_no_task_that_read_a_changed_file_is_kept(name, job, file, monkeypatch):
    command, run_task = COMMANDS[name][0], job.run_task
    monkeypatch.setattr("linenest.cube.cubelets.SHORTEST_TASK_S", 0.001)
    assert status_of(f"{command} -o clean.h5") == 0
    if job is CubeJob:
        linenest.mock_cube(**GALAXY, seed=1).save("other")
    else:
        np.savetxt("other", np.loadtxt(file) * [1, 1, 3])

    def swap_at_the_third(self, index):
        if index == 2:
            Path(file).rename("original")
            Path("other").rename(file)
        return run_task(self, index)

    with monkeypatch.context() as patch:
        patch.setattr(job, "run_task", swap_at_the_third)
        assert status_of(f"{command} -o out.h5") == 2
    Path("original").rename(file)
    assert status_of(f"{command} -o out.h5") == 0
    ending = "_cubes/in.h5" if name == "cubes" else ".h5"
    assert differences(f"out{ending}", f"clean{ending}") == []


def test_one_absorber_takes_workers_like_any_fit():
    result = linenest.fit_absorber("data/a.txt", "CIV", 3, fwhm=60, max_components=1, workers=1)
    assert result.absorbers["status"][0] == "detected"
