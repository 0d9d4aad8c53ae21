"""Files that released versions wrote, from mocks, open whole. Never write these files again.

| Folder | Written by commit |
|---|---|
| format1 | 585a813 |
| format1-0.2.0 | 71569af |

The expected values are read from the old files with h5py, or are what their version printed.
"""

import shutil
from operator import attrgetter
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import linenest

FOLDER = Path(__file__).parent
RESULTS = sorted(FOLDER.glob("format*/*.h5"))
V020 = FOLDER / "format1-0.2.0"
each_result = pytest.mark.parametrize(
    "path", RESULTS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def named(*names):
    return {name: name for name in names}


# For each kind, attributes of a loaded result and the datasets of format 1 that they must hold.
SYSTEMS = named("absorbers", "components", "lines")
SEARCHED = named("sightlines", "path", "injections", "false_positives", "completeness")
ATTRIBUTES = {
    "absorber": SYSTEMS,
    "survey": SYSTEMS,
    "search": SYSTEMS | SEARCHED,
    "calibration": named("rates", "recovery", "coverage", "trials"),
    "cube": {"totals": "totals", "n_gauss": "maps/n_gauss", "rings.table": "rings/table"},
    "cubes": {"table": "cubes"},
    "mock_profiles": named("truth", "flux", "error", "noise_free", "velocity"),
    "profile": {"flux": "flux", "velocity_kms": "spectral_axis"},
    "profile_model": named("bins", "trials", "profiles", "components"),
    "rings": {"table": "rings/table", "velocity_kms": "maps/velocity"},
}
# 0.1.0 sampled a continuum in every region. Today's fit integrates over it, so it is dropped.
UPGRADED = {"format1": {"samples/shared", "starts/samples/shared"}}


def read_raw(path):
    """Return the file's kind and all its datasets."""
    found = {}

    def add(name, node):
        if isinstance(node, h5py.Dataset) and not name.endswith("__table_column_meta__"):
            found[name] = np.asarray(node[()])

    with h5py.File(path) as file:
        file.visititems(add)
        return file.attrs["kind"], found


def assert_holds(new, old, label):
    """Check an array, or every column that a table had. It may have gained others."""
    if old.dtype.names:
        for name in old.dtype.names:
            assert_holds(new[name], old[name], f"{label}[{name}]")
    elif old.dtype.kind == "S":
        assert np.asarray(new).astype(str).tolist() == old.astype(str).tolist(), label
    else:
        np.testing.assert_array_equal(np.asarray(new), old, err_msg=label)


def test_every_kind_has_a_released_file():
    assert {read_raw(path)[0] for path in V020.glob("*.h5")} == ATTRIBUTES.keys()


@each_result
def test_a_result_and_its_saved_copy_give_the_old_values(path, tmp_path):
    (kind, old), result = read_raw(path), linenest.load(path)
    result.save(tmp_path / "copy.h5")
    for loaded in (result, linenest.load(tmp_path / "copy.h5")):
        for attribute, name in ATTRIBUTES[kind].items():
            assert_holds(attrgetter(attribute)(loaded), old[name], name)
    saved = read_raw(tmp_path / "copy.h5")[1]
    for name in old.keys() - UPGRADED.get(path.parent.name, set()):
        assert_holds(saved[name], old[name], name)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("format1/absorber", "log N = 14.102 -0.047 +0.063"),
        ("format1/calibration", "0.50% +- 0.56%"),
        ("format1/cube", "207 with none, 124 with 1, 69 with 2"),
        ("format1/profile", "n_gauss 1, rms 0.00105"),
        ("format1/rings", "pa 44.67 +- 0.29 deg, inc 52.84 +- 3.08 deg"),
        ("format1/survey", "1 detected"),
        ("format1-0.2.0/absorber", "log N = 13.698 -0.025 +0.025"),
        ("format1-0.2.0/calibration", "0.78% +- 0.86%"),
        ("format1-0.2.0/cube", "pa 45.49 +- 0.87 deg, inc 59.63 +- 3.10 deg"),
        ("format1-0.2.0/cube_no_rings", "30 with none, 19 with 1, 15 with 2"),
        ("format1-0.2.0/cubes", "64; 17 with lines"),
        ("format1-0.2.0/mock_profiles", "13.55 to 13.91"),
        ("format1-0.2.0/profile", "n_gauss 2, rms 0.417"),
        ("format1-0.2.0/profile_model", "a model of 22 profiles"),
        ("format1-0.2.0/rings", "pa 44.99 +- 0.35 deg, inc 42.17 +- 4.06 deg"),
        ("format1-0.2.0/search", "7 of 8 mock systems recovered"),
        ("format1-0.2.0/survey", "1 detected"),
    ],
)
def test_a_summary_has_the_old_figures(name, printed):
    assert printed in repr(linenest.load(FOLDER / f"{name}.h5"))


@each_result
def test_a_result_is_reported_and_exported(path, tmp_path):
    (kind, old), result = read_raw(path), linenest.load(path)
    linenest.write_report(result, tmp_path / "page.html")
    assert "<html" in (tmp_path / "page.html").read_text()
    if "absorbers" in old:  # the other kinds' pages hold their figure
        result.plot(tmp_path / "figure.png")
        assert (tmp_path / "figure.png").stat().st_size > 10_000
    linenest.export(result, tmp_path / "files", format="ecsv")
    for name in set(ATTRIBUTES[kind].values()):
        if old[name].dtype.names and len(old[name]):
            table = Table.read(tmp_path / "files" / f"{name.removesuffix('/table')}.ecsv")
            numbers = [key for key in old[name].dtype.names if old[name][key].dtype.kind != "S"]
            assert_holds(table, old[name][numbers], name)
    if kind == "cube":
        velocity = fits.getdata(tmp_path / "files" / "single_velocity.fits")
        assert_holds(velocity, old["maps/single/velocity"], "velocity")


@pytest.mark.parametrize("folder", ["format1", "format1-0.2.0"])
def test_a_cubes_pixel_has_its_old_fit_and_spectrum(folder):
    old, cube = read_raw(FOLDER / folder / "cube.h5")[1], linenest.load(FOLDER / folder / "cube.h5")
    y, x = np.argwhere(old["maps/n_gauss"] == 2)[0]
    fit = cube.profile(int(x), int(y))
    for name in ("intensity", "velocity", "dispersion", "velocity_err"):
        assert_holds(fit.components[name], old[f"components/{name}"][:, y, x], name)
    assert_holds(fit.flux, fits.getdata(FOLDER / folder / "galaxy.fits")[:, y, x], "flux")
    assert np.std(fit.flux - fit.spectrum["model"]) == pytest.approx(1e-3, rel=0.4)


@pytest.mark.parametrize("folder", ["format1", "format1-0.2.0"])
def test_a_ring_model_gives_its_old_field(folder):
    path = FOLDER / folder / "rings.h5"
    old_kms = read_raw(path)[1]["maps/model"]
    np.testing.assert_allclose(linenest.load(path).model_field(), old_kms, atol=0.01)


def test_a_cube_among_many_is_found_beside_their_table():
    old = read_raw(V020 / "cubes_cubes" / "dwarf.h5")[1]
    assert_holds(linenest.load(V020 / "cubes.h5")["dwarf"].n_gauss, old["maps/n_gauss"], "n_gauss")


def test_a_released_survey_keeps_its_values():
    survey = linenest.load(FOLDER / "format1" / "survey.h5")
    assert list(survey.absorbers["status"]) == ["detected", "upper_limit", "failed"]
    true_total = np.log10(10**13.9 + 10**13.6)
    assert survey.absorbers["logn_total"][0] == pytest.approx(true_total, abs=0.1)
    assert survey.samples(0)["sample"].max() == 29


def test_a_released_profile_model_makes_mocks():
    mocks = linenest.mock_profiles(5, model=V020 / "profile_model.h5", dv90=30, logn=13)
    assert list(mocks.truth["dv90"]) == pytest.approx([30] * 5, abs=1)


def test_a_ring_result_saves_the_model_that_it_loaded(tmp_path):
    """Another CPU computes other last bits, which the change of 1 km/s stands for on any CPU."""
    path = shutil.copy(V020 / "rings.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["maps/model"][...] += 1
    linenest.load(path).save(tmp_path / "copy.h5")
    old, saved = (read_raw(name)[1]["maps/model"] for name in (path, tmp_path / "copy.h5"))
    assert_holds(saved, old, "model")


def test_a_calibrations_trials_are_exported_as_csv(tmp_path):
    """Some of their columns have a value for each component, which CSV cannot hold in one cell."""
    linenest.export(V020 / "calibration.h5", tmp_path, format="csv")
    old, table = read_raw(V020 / "calibration.h5")[1]["trials"], Table.read(tmp_path / "trials.csv")
    assert_holds(table["x"], old["x"], "x")
    assert len(table.columns) == sum(old[name][0].size for name in old.dtype.names)
