"""`linenest cube` on a folder or a list."""

import errno
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import linenest
from linenest.cli import run
from linenest.cube.batch import jobs as many_jobs
from linenest.cube.batch.listing import find_sources

differences = runpy.run_path(Path(__file__).parents[1] / "runner/same_results.py")["differences"]
GALAXY = {"n_pixels": 14, "n_channels": 48, "radius_arcsec": 45, "vmax": 30, "beam_arcsec": 20}
HOW = {"max_components": 1, "workers": 1, "quiet": True}
GOOD = ["field_2", "field_10"]


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """SoFiA's folder: two sources, of which one has a mask, and one whose cube is cut short."""
    folder = tmp_path_factory.mktemp("many") / "field_cubelets"
    folder.mkdir()
    for seed, name in enumerate(GOOD):
        linenest.mock_cube(**GALAXY, seed=seed).save(folder / f"{name}_cube.fits")
    data, header = fits.getdata(folder / "field_2_cube.fits", header=True)
    fits.writeto(folder / "field_2_mask.fits.gz", (data > 0.004).astype("u1"), header)
    for product in ("mom0", "snr", "pv_min", "spec"):
        fits.writeto(folder / f"field_2_{product}.fits", data[0])
    (folder / "field_3_cube.fits").write_bytes((folder / "field_2_cube.fits").read_bytes()[:9000])
    (folder / "._field_2_cube.fits").write_text("what macOS leaves")
    return folder


@pytest.fixture(scope="module")
def whole(field):
    return linenest.fit_cube(field, field.parent / "out.h5", **HOW)


def assert_same_as_whole(folder, whole):
    for name in ("out.h5", *(f"out_cubes/{name}.h5" for name in GOOD)):
        assert differences(folder / name, whole.stored.path.parent / name) == []
    assert sorted(file.name for file in folder.iterdir()) == ["out.h5", "out_cubes"]


def test_each_cube_gets_its_own_result_and_a_row(field, whole, tmp_path):
    table = Table.read(whole.stored.path, path="cubes")
    assert list(table["id"]) == ["field_2", "field_3", "field_10"]
    assert list(table["status"]) == ["fitted", "failed", "fitted"]
    assert "truncated" in table["message"][1]
    assert "field_3: " in repr(linenest.load(whole.stored.path))
    assert linenest.status(whole.stored.path).n_failed == 1

    cube, mask = field / "field_2_cube.fits", field / "field_2_mask.fits.gz"
    alone = linenest.fit_cube(cube, tmp_path / "alone.h5", mask, **HOW)
    assert differences(alone.stored.path, whole["field_2"].stored.path) == []
    assert list(table["n_pixels"]) == [fits.getdata(mask).any(axis=0).sum(), 0, 14 * 14]
    row, data = table[2], fits.getdata(field / "field_10_cube.fits")
    assert abs(row["vsys"] - 1000) < 4 * row["vsys_err"] < 40
    moment1_kms = np.average(whole["field_10"].header.velocity_kms, weights=data.sum(axis=(1, 2)))
    assert row["velocity"] == pytest.approx(moment1_kms, abs=5)
    header = fits.getheader(field / "field_10_cube.fits")
    assert row["dec"] == pytest.approx(header["CRVAL2"], abs=abs(header["CDELT2"]))
    beam_pixels = 1.1331 * (header["BMAJ"] / header["CDELT2"]) ** 2
    assert row["flux_data"] == pytest.approx(data.sum() * 4 / beam_pixels, rel=0.1)


def test_two_ranks_give_the_same(field, whole, tmp_path):
    ranks = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-m", "linenest"]
    flags = ["-o", tmp_path / "out.h5", "--max-components", "1"]
    subprocess.run([*ranks, "cube", field, *flags], check=True, timeout=200)
    assert_same_as_whole(tmp_path, whole)


def test_shards_give_the_same(field, whole, tmp_path):
    for number in range(4):
        linenest.fit_cube(field, tmp_path / "out.h5", shard=(number, 4), **HOW)
    status = linenest.status(tmp_path / "out.h5")
    assert (status.counts[-1], status.n_failed) == ((3, 3, "cubes finished"), 1)
    linenest.merge(tmp_path / "out.h5")
    assert_same_as_whole(tmp_path, whole)


def test_a_full_disk_fails_no_cube_and_the_rerun_fits_none_again(
    field, whole, tmp_path, monkeypatch
):
    write_cube = many_jobs.write_cube

    def fill_up(target, *arguments):
        write_cube(target, *arguments)
        if "field_10" in target.filename:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(many_jobs, "write_cube", fill_up)
        with pytest.raises(RuntimeError, match="Make room"):
            linenest.fit_cube(field, tmp_path / "out.h5", **HOW)
    with pytest.raises(linenest.InputError, match="seed was 0 and is now 1"):
        linenest.fit_cube(field, tmp_path / "out.h5", seed=1, **HOW)
    monkeypatch.delattr(many_jobs.FitJob, "run_task")
    linenest.fit_cube(field, tmp_path / "out.h5", **HOW)
    assert_same_as_whole(tmp_path, whole)

    (tmp_path / "out.h5").unlink()
    with pytest.raises(linenest.InputError, match=r"field_10\.h5 already exists"):
        linenest.fit_cube(field, tmp_path / "out.h5", **HOW)


def test_a_list_gives_each_cube_its_distance(field, tmp_path):
    cube = field / "field_2_cube.fits"
    (tmp_path / "list.csv").write_text(f"ID,cube,distance_mpc\n../a,{cube},5\nb,{cube},far\n")
    table = linenest.fit_cube(
        tmp_path / "list.csv", tmp_path / "o.h5", reference="none", **HOW
    ).table
    assert list(table["result"]) == ["o_cubes/_._a.h5", ""]
    assert table["hi_mass"][0] == pytest.approx(2.356e5 * 5**2 * table["flux_data"][0], rel=0.02)
    assert (np.isnan(table["hi_mass"][1]), "'far'" in table["message"][1]) == (True, True)


def test_status_1_if_every_cube_fails_and_2_if_there_is_none(tmp_path, capsys):
    output = ["-o", str(tmp_path / "out.h5"), "--workers", "1"]
    assert run(["cube", str(tmp_path), *output]) == 2
    assert "holds no FITS cube" in capsys.readouterr().err
    for shard in ("0/2", "1/2"):
        assert run(["cube", "absent.fits", "gone.fits", *output, "--shard", shard]) == 0
    assert linenest.status(tmp_path / "out.h5").n_failed == 2
    assert run(["merge", *output[1:]]) == 1


@pytest.mark.parametrize(
    "text",
    [
        "a b_cube.fits\nsub/a b.fits\n",
        '\ufeff# one cube a line\r\n\r\n"a b_cube.fits"\r\na b_mask.fits\r\nsub/a b.fits \r\n',
        "a b_cube.fits, a b_mask.fits\nsub/a b.fits,\n",
        "Field 1\nCube;Mask;note\na b_cube.fits;a b_mask.fits;x\n;;\nsub/a b.fits;;y\n",
        "# cube\tmask\na b_cube.fits\t\nsub/a b.fits\t\n",
    ],
)
def test_lists_as_people_write_them(tmp_path, text):
    for name in ("a b_cube.fits", "a b_mask.fits"):
        (tmp_path / name).touch()
    (tmp_path / "list.txt").write_text(text, newline="")
    found = [(each.id, each.cube, each.mask) for each in find_sources(tmp_path / "list.txt", None)]
    assert found == [
        ("a_b", f"{tmp_path}/a b_cube.fits", f"{tmp_path}/a b_mask.fits"),
        ("a_b-2", f"{tmp_path}/sub/a b.fits", None),
    ]


def test_masks_may_lie_elsewhere_or_be_one_for_all(field, tmp_path):
    (mask := tmp_path / "FIELD_10_mask.fits").touch()
    assert [each.mask for each in find_sources(field, tmp_path)] == [None, None, str(mask)]
    assert [each.mask for each in find_sources(field, mask)] == [str(mask)] * 3


def test_a_table_names_cubes_whatever_their_files_are_called(tmp_path):
    (tmp_path / "list.csv").write_text("cube\nhigh_snr.fits\n")
    assert [each.id for each in find_sources(tmp_path / "list.csv", None)] == ["high_snr"]


def test_a_table_does_not_open_the_result_of_another_run(whole, tmp_path):
    whole.save(tmp_path / "copy.h5")
    (tmp_path / "out_cubes").mkdir()
    whole["field_10"].save(tmp_path / "out_cubes/field_2.h5")
    with pytest.raises(linenest.InputError, match="from another run"):
        linenest.load(tmp_path / "copy.h5")["field_2"]
