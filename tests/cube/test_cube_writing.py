"""The result of a cube of several blocks, written while its fits go on."""

import errno
import threading

import numpy as np
import pytest
from astropy.io import fits
from same_results import differences

import linenest
from linenest.cube import job, store
from linenest.cube.spectrum import layout
from linenest.runner import RunError

FIT = {"max_components": 2, "reference": "none", "rho": 0, "workers": 1, "quiet": True}
SHAPE, PATIENCE_S = (70, 135), 60
SPEEDS = np.arange(SHAPE[0] * SHAPE[1], dtype="f4").reshape(SHAPE)


@pytest.fixture
def tasks(monkeypatch):
    """Replace the fits by records that name their pixel; return the list of the tasks run."""
    done = []

    def run_task(self, index):
        box = self.cubelets[index]
        arrays = job.unfitted(box.shape, self.options)
        arrays["records"]["velocity"][..., 1] = SPEEDS[box.slices]
        done.append(index)
        return arrays

    monkeypatch.setattr(job.CubeJob, "warm_up", lambda _: None)
    monkeypatch.setattr(job.CubeJob, "run_task", run_task)
    return done


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    path = tmp_path_factory.mktemp("blocks") / "cube.fits"
    axis = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CDELT3": 4.0, "CRVAL3": 0.0, "CRPIX3": 1}
    noise = np.random.default_rng(0).standard_normal((24, *SHAPE), np.float32)
    fits.writeto(path, noise, fits.Header(axis))
    return path


def test_blocks_are_written_before_the_last_fit(cube, tasks, monkeypatch):
    written, run_task = threading.Event(), job.CubeJob.run_task

    def write_maps(*arguments):
        layout.write_maps(*arguments)
        written.set()

    def last_waits(self, index):
        assert index < len(self.cubelets) - 1 or written.wait(PATIENCE_S)
        return run_task(self, index)

    monkeypatch.setattr(store, "write_maps", write_maps)
    monkeypatch.setattr(job.CubeJob, "run_task", last_waits)
    velocity = linenest.fit_cube(cube, **FIT)["components/velocity"]
    np.testing.assert_array_equal(velocity, [np.full(SHAPE, np.nan), SPEEDS])


def test_a_disk_that_fills_under_the_writer_loses_no_fit(cube, tasks, tmp_path, monkeypatch):
    def fill_up(maps, box):
        if box.x0:
            raise OSError(errno.ENOSPC, "No space left on device")
        layout.write_maps(maps, box)

    with monkeypatch.context() as patch:
        patch.setattr(store, "write_maps", fill_up)
        with pytest.raises(RunError, match="Make room"):
            linenest.fit_cube(cube, tmp_path / "out.h5", **FIT)
    assert list(tmp_path.rglob("*.h5")) == []
    linenest.fit_cube(cube, tmp_path / "out.h5", **FIT)
    assert tasks == list(range(len(tasks)))
    linenest.fit_cube(cube, tmp_path / "whole.h5", **FIT)
    assert differences(tmp_path / "out.h5", tmp_path / "whole.h5") == []


def test_the_half_written_result_of_a_killed_run_does_not_linger(cube, tmp_path):
    (tmp_path / "out.h5.journal").mkdir()
    (tmp_path / "out.h5.journal" / "partial.h5").write_bytes(b"half")
    with pytest.raises(linenest.InputError, match="holds no pixel"):
        linenest.fit_cube(cube, tmp_path / "out.h5", region=(200, 201, 0, 1), **FIT)
    assert list(tmp_path.iterdir()) == []
