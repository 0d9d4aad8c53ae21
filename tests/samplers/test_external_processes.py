"""The sampling server's life, and whole commands with MultiNest and PolyChord."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import linenest
from linenest.cli import run
from linenest.samplers import child
from linenest.samplers.protocol import Method

COMMAND = [sys.executable, "-m", "linenest"]
TWO_RANKS = [str(Path(sys.executable).with_name("mpiexec")), "-n", "2"]
HANG_THEN_FIT = f"""
import sys; sys.path.append({str(Path(__file__).parent)!r})
from test_external_samplers import bells, fit, toys
print(*fit("multinest", bells(toys.SLEEPS, toys.SOUND), live_points=25).failure)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
on_both = pytest.mark.parametrize(
    "library",
    [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("multinest", "polychord")],
)


@pytest.fixture(autouse=True)
def folder_with_cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    velocity_kms = 5.0 * np.arange(32)
    line = np.exp(-0.5 * ((velocity_kms - 70.0) / 12.0) ** 2)
    data = line[:, None, None] + np.random.default_rng(0).normal(0, 0.05, (32, 2, 2))
    axis = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRPIX3": 1, "CRVAL3": 0.0, "CDELT3": 5.0}
    fits.writeto("in.fits", data, fits.Header(axis | {"BUNIT": "K"}))


@on_both
def test_a_cube_agrees_with_native_and_is_the_same_under_mpi(library, capfd):
    shared = ["cube", "in.fits", "--max-components", "1", "--reference", "none", "--quiet"]
    external = [*shared, "--sampler", library, "--live-points", "50", "--repeats", "10"]
    assert run([*shared, "-o", "native.h5", "--workers", "1"]) == 0
    capfd.readouterr()
    assert run([*external, "-o", "one.h5", "--workers", "1"]) == 0
    summary, chatter = capfd.readouterr()
    subprocess.run([*TWO_RANKS, *COMMAND, *external, "-o", "mpi.h5"], check=True, timeout=200)
    assert capfd.readouterr() == (summary.replace("one.h5", "mpi.h5"), "")
    assert not chatter
    assert {path.name for path in Path().iterdir()} == {"in.fits", "native.h5", "one.h5", "mpi.h5"}

    native, one, mpi = map(linenest.load, ("native.h5", "one.h5", "mpi.h5"))
    for path in one.keys():  # noqa: SIM118 (by bytes, since NaN in a table equals nothing)
        assert mpi[path].tobytes() == one[path].tobytes(), path
    assert np.all(one.n_gauss == 1)
    assert np.all(one["models/method"] == Method[library.upper()])
    errors = np.hypot(one["models/ln_evidence_err"], native["models/ln_evidence_err"])
    assert np.all(abs(one["models/ln_evidence"] - native["models/ln_evidence"]) < 3.5 * errors)
    for name in ("components/velocity", "components/dispersion", "components/intensity"):
        assert np.all(abs(one[name] - native[name]) < native[f"{name}_err"])
        np.testing.assert_allclose(one[f"{name}_err"], native[f"{name}_err"], rtol=0.4)


@pytest.mark.parametrize(
    ("library", "remedy"),
    [("multinest", "conda install -c conda-forge multinest"), ("polychord", "PolyChordLite")],
)
def test_a_missing_library_gives_status_2_and_its_install_command(
    library, remedy, monkeypatch, capsys
):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.delenv("LINENEST_POLYCHORD_PATH", raising=False)
    monkeypatch.setattr(child, "_idle_children", lambda *_: [])  # those have the library loaded
    if subprocess.call([sys.executable, "-c", f"import py{library}"]) == 0:
        pytest.skip("the library is installed where it cannot be hidden")
    assert run(["cube", "in.fits", "-o", "out.h5", "--sampler", library, "--quiet"]) == 2
    summary, message = capsys.readouterr()
    assert not summary
    assert remedy in message
    assert [path.name for path in Path().iterdir()] == ["in.fits"]


def living():
    """Return the parent of every process that has not ended."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    return parents


def eventually(attempt):
    for _ in range(2400):
        if outcome := attempt():
            return outcome
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.fixture
def hung_script(tmp_path):
    """Yield a script in a run that never ends, with the ids of its server and of the run."""
    launcher = {"PMI_RANK": "1", "PMIX_RANK": "1", "OMPI_COMM_WORLD_RANK": "1", "SLURM_PROCID": "1"}
    env = os.environ | launcher | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", HANG_THEN_FIT]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as script:

        def descendants():
            parents = living()
            pairs = [(up, own) for own, up in parents.items() if parents.get(up) == script.pid]
            return any(tmp_path.glob("linenest-*/log")) and pairs

        try:
            yield script, *eventually(descendants)[0]
        finally:
            script.kill()


@on_linux
@pytest.mark.needs("multinest")
def test_the_server_is_lean_and_dies_with_its_parent(hung_script, tmp_path):
    script, server, sampling = hung_script
    loaded = Path(f"/proc/{server}/maps").read_text()
    assert "libmultinest" in loaded
    assert not [name for name in ("astropy", "mpi4py", "libmpi.", "pydantic") if name in loaded]
    environment = Path(f"/proc/{server}/environ").read_bytes()
    assert not [name for name in (b"_RANK=", b"SLURM_PROCID=") if name in environment]
    script.kill()
    eventually(lambda: not {server, sampling} & set(living()))
    assert [path.name for path in tmp_path.iterdir()] == ["in.fits"]


@on_linux
@pytest.mark.needs("multinest")
def test_a_killed_server_fails_one_fit_and_is_replaced(hung_script):
    script, server, sampling = hung_script
    os.kill(server, signal.SIGKILL)
    assert script.communicate(timeout=100)[0].split() == ["3", "0"]
    assert sampling not in living()
