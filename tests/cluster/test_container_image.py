"""The image that `.ci/build-image` makes, with a read-only home."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from same_results import differences

import linenest
from linenest_kernels.backend.cache import cache_folder

pytestmark = pytest.mark.needs("apptainer")

FIT = {"max_components": 1, "reference": "none"}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with a cube, its result on the host, and the container's home and /tmp."""
    folder = tmp_path_factory.mktemp("container")
    linenest.mock_cube(n_pixels=16, n_channels=60, radius_arcsec=70, vmax=60).save(
        folder / "c.fits"
    )
    linenest.fit_cube(folder / "c.fits", folder / "host.h5", workers=1, quiet=True, **FIT)
    (folder / "home").mkdir()
    # Where the kernels go if home is read-only. The host's are lent, to save compiling them.
    fallback = folder / "tmp" / f"linenest-cache-{os.getuid()}"
    fallback.parent.mkdir()
    fallback.mkdir(0o700)
    for compiled in cache_folder().parent.iterdir():
        (fallback / compiled.name).symlink_to(f"/kernels/{compiled.name}")
    return folder


def in_container(work, verb, *arguments, launcher=()):
    binds = [f"{work}:/work", f"{work}/home:/home/user:ro", f"{work}/tmp:/tmp"]
    binds.append(f"{cache_folder().parent}:/kernels")
    options = ["--no-privs", "--no-mount=home,cwd,tmp", "--pwd=/work", f"--bind={','.join(binds)}"]
    dropped = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "LINENEST_POLYCHORD_PATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    image = os.environ["LINENEST_TEST_IMAGE"]
    return subprocess.run(
        [*launcher, "apptainer", "--silent", verb, *options, image, *arguments],
        env=environment | {"HOME": "/home/user", "APPTAINER_HOME": f"{work}/home:/home/user"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def fit(work, output, *flags, launcher=()):
    command = ["cube", "c.fits", "-o", output, "--max-components=1", "--reference=none", *flags]
    done = in_container(work, "run", *command, launcher=launcher)
    assert done.returncode == 0, done.stderr
    return done


def differences_from_host(work, output):
    paths = ("@arguments", "@input_path")  # the folder has another name inside
    return [name for name in differences(work / output, work / "host.h5") if name not in paths]


def test_neither_the_image_nor_home_can_be_written(work):
    done = in_container(work, "exec", "sh", "-c", 'touch "$HOME/file" /opt/linenest/file')
    assert done.stderr.count("Read-only file system") == 2, done.stderr


def test_the_image_gives_the_hosts_result(work):
    assert "Compiling" not in fit(work, "alone.h5", "--workers=2").stderr
    assert differences_from_host(work, "alone.h5") == []


def test_copies_under_the_hosts_mpiexec_form_one_job(work):
    done = fit(work, "ranks.h5", launcher=[shutil.which("mpiexec"), "-n", "2"])
    assert done.stdout.count("Components") == 1
    assert differences_from_host(work, "ranks.h5") == []


@pytest.mark.parametrize("sampler", ["multinest", "polychord"])
def test_the_image_holds_the_sampler(work, sampler):
    flags = [f"--sampler={sampler}", "--workers=1", "--region", "7", "9", "7", "8"]
    fit(work, f"{sampler}.h5", *flags)
    found, native = (linenest.load(work / f"{name}.h5") for name in (sampler, "host"))
    velocity, expected, error = (
        result[f"components/{name}"][0, 7, 7:9]
        for result, name in ((found, "velocity"), (native, "velocity"), (native, "velocity_err"))
    )
    assert np.all(abs(velocity - expected) < error)
