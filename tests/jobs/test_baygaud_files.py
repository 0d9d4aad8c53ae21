"""baygaud-PI's parameter files."""

import re
import shutil
import tomllib

import numpy as np
import pytest
import yaml
from astropy.io import fits

import linenest

PARAMETERS = {
    "wdir": "data",
    "input_datacube": "galaxy.fits",
    "max_ngauss": 2,
    "naxis1_s0": 2,
    "naxis1_e0": 9,
    "naxis2_s0": 4,
    "naxis2_e0": 40,
    "num_cpus_ray": 1,
}
COOL = {
    "_cool_extraction": "Y",
    "g_sigma_lower_cool": 5,
    "g_sigma_upper_cool": 12,
    "g_vlos_lower_cool": -999,
    "g_vlos_upper_cool": 999,
}


@pytest.fixture
def write(tmp_path, small_cube, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    shutil.copy(small_cube, "data")

    def write_with(**changes):
        (path := tmp_path / "params.yaml").write_text(yaml.dump(PARAMETERS | changes))
        return path

    return write_with


def test_the_region_the_mask_and_a_class_are_honoured(command, write):
    mask = np.ones((12, 12), "u1")
    mask[:, 5] = 0
    fits.writeto("data/mask.fits", mask)
    command("run", write(_cube_mask_2d="Y", _cube_mask_2d_fits="mask.fits", **COOL))
    result = linenest.load("data/segmts_merged_n_classified.h5")
    expected = np.zeros((12, 12), bool)
    expected[4:, [2, 3, 4, 6, 7, 8]] = True
    np.testing.assert_array_equal(result.n_gauss >= 0, expected)
    assert result["components/peak"].shape[0] == 2
    cool_kms = result["maps/cool/dispersion"]  # found although the galaxy is beyond 999 km/s
    assert 5 <= np.nanmin(cool_kms) <= np.nanmax(cool_kms) <= 12


def test_the_3d_mask_wins_and_the_bulk_model_is_the_reference(command, write, tmp_path):
    masks = {f"_cube_mask_{n}d": "Y" for n in (2, 3)}
    masks |= {f"_cube_mask_{n}d_fits": f"{n}.fits" for n in (2, 3)}
    bulk = {"_bulk_extraction": True, "_bulk_model_dir": "/models/", "_bulk_ref_vf": "vf.fits"}
    path = write(**masks, **bulk, **COOL | {"g_vlos_lower_cool": 900}, _bulk_delv_limit="a.fits")
    printed = command("run", path, "--print-job", "--set=wdir=other", "--set=seed=3").out
    keys = tomllib.loads(printed)
    assert (keys["mask"], keys["reference"]) == (str(tmp_path / "other/3.fits"), "/models/vf.fits")
    assert (keys["cool"], keys["seed"]) == ([5, 12, 900, 999], 3)
    assert "Not used: _cube_mask_2d_fits." in printed
    assert "Not used: _bulk_delv_limit." in printed


def test_data_beside_the_file_are_found_from_another_folder(command, write, monkeypatch):
    path = write()
    monkeypatch.chdir("data")
    keys = tomllib.loads(command("run", path, "--print-job").out)
    assert keys["cube"] == str(path.parent / "data/galaxy.fits")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"max_ngauss": "three"}, "max_ngauss: three is not a number"),
        ({"input_datacube": None}, "input_datacube is missing"),
        ({"_cube_mask_2d": "maybe"}, "neither 'Y' nor 'N'"),
        ({"_cube_mask_3d": "Y"}, "_cube_mask_3d_fits is missing"),
        ({"naxis1_s0": 20, "naxis1_e0": 30}, "region"),
    ],
)
def test_a_bad_value_is_named(command, write, changes, cause):
    assert cause in command("run", write(**changes), status=2)


def test_every_key_of_the_shipped_file_is_honoured_switched_off_or_named(command, shared_data):
    path = shared_data / "peers" / "baygaud_ngc2403.yaml"
    printed = command("run", path, "--print-job").out
    keys = tomllib.loads(printed)
    assert (keys["region"], keys["max_components"], keys["workers"]) == ([0, 40, 0, 40], 1, 5)
    assert "no such keys" not in printed
    unnamed = yaml.safe_load(path.read_text()).keys() - set(re.findall(r"\w+", printed))
    switched_off = re.compile(r"mask|bulk|cool|warm|hot|hvc")
    assert {key for key in unnamed if not switched_off.search(key)} == {
        *("wdir", "input_datacube", "_combdir", "max_ngauss", "naxis1_s0", "naxis2_s0"),
        *("num_cpus_ray", "num_cpus_nested_sampling"),
    }
