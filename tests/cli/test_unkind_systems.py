"""Commands where the system fails them: no locks, no room, no reader, or an input taken away."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from astropy.table import Table

import linenest

GALAXY = {"n_pixels": 14, "n_channels": 48, "radius_arcsec": 45, "vmax": 30, "beam_arcsec": 20}
FIT = "cube in.fits -o out.h5 --max-components 1 --reference none"
RELEASED = Path(__file__).parents[1] / "released/format1-0.2.0"

# The kernel itself refuses this process's calls of flock, so that HDF5's C code meets that too.
WITHOUT_FLOCK = """
import ctypes, fcntl, struct
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, {call}), (6, 0, 0, 0x50000 | {code}), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0  # PR_SET_NO_NEW_PRIVS
assert prctl(22, ctypes.c_ulong(2), struct.pack("HP", 4, ctypes.addressof(program))) == 0
with pytest.raises(OSError, match="Errno {code}"):
    fcntl.flock(open("in.fits"), fcntl.LOCK_EX)
"""
FLOCK_CALL = {("linux", "x86_64"): 73, ("linux", "aarch64"): 32}.get(
    (sys.platform, platform.machine())
)


@pytest.fixture(autouse=True)
def folder_with_cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linenest.mock_cube(**GALAXY).save("in.fits")


def python(script, launcher=()):
    start = "import os, pytest, linenest\nfrom linenest.cli import main, run\n"
    command = [*launcher, sys.executable, "-c", start + script]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)


@pytest.mark.skipif(not FLOCK_CALL, reason="needs Linux on x86-64 or ARM")
@pytest.mark.parametrize("code", [37, 524])
def test_outputs_are_written_and_locked_where_flock_fails(code):
    Table({"spectrum": ["absent.txt"], "ion": ["CIV"], "z": [3.0]}).write("list.hdf5", path="rows")
    script = """
from linenest.io.catalogue import open_catalogue
from linenest.runner import claim_output
assert open_catalogue("list.hdf5").n_rows == 1
if not os.fork():
    claim = claim_output("out.h5")
    claim.__enter__()
    os._exit(0)
os.wait()
assert os.path.exists("out.h5.journal/lock") and linenest.status("out.h5").state == "stopped"
with claim_output("out.h5"):
    assert linenest.status("out.h5").state == "running"
    assert run("mock profiles --n 2 -o out.h5".split()) == 2
assert run("mock profiles --n 2 -o out.h5".split()) == 0
assert run("export out.h5 -o exported".split()) == 0
"""
    done = python(WITHOUT_FLOCK.format(call=FLOCK_CALL, code=code) + script)
    assert done.returncode == 0, done.stderr
    assert "delete" in done.stderr
    assert len(linenest.load("out.h5")) == 2
    assert sorted(os.listdir()) == ["exported", "in.fits", "list.hdf5", "out.h5"]  # noqa: PTH208


def test_a_full_disk_is_named_whatever_is_written():
    linenest.load(RELEASED / "calibration.h5").save("in.h5")
    lines = ["mock cube -o a.fits", "mock profiles --n 99 -o a.h5", "export in.h5 -o a"]
    lines += ["plot in.h5 -o a.png", f"status {RELEASED / 'calibration.h5'}"]
    done = python(f"""
import resource, matplotlib.pyplot
linenest.mock_profiles(1)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
print([run(line.split()) for line in {lines}])
""")
    assert (done.stdout, done.stderr.count("Make room")) == ("[1, 1, 1, 1, 1]\n", 5), done.stderr
    assert {file.name for file in Path().rglob("*") if file.is_file()} == {"in.fits", "in.h5"}


def test_a_run_finishes_when_nobody_reads_its_output():
    unread, pipe = os.pipe()
    os.close(unread)
    command = [sys.executable, "-m", "linenest", *FIT.split(), "--workers", "1"]
    assert subprocess.call(command, stdout=pipe, stderr=pipe, timeout=600) == 0
    os.close(pipe)
    assert linenest.load("out.h5").n_gauss.max() == 1


def test_a_cube_that_moves_under_mpi_is_named():
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2"]
    script = f"""
from linenest.cube import cubelets, job
cubelets.SHORTEST_TASK_S, run_task = 0.001, job.CubeJob.run_task
def move_first(self, index):
    if index == 3:
        os.rename("in.fits", "moved.fits")
    return run_task(self, index)
job.CubeJob.run_task = move_first
raise SystemExit(run({FIT.split()}))
"""
    done = python(script, launcher)
    assert done.returncode == 2
    assert done.stderr.count("in.fits was moved or deleted during the run") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_printing_to_a_full_disk_gives_one_message():
    command = [sys.executable, "-m", "linenest", "status", RELEASED / "calibration.h5"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Make room" in done.stderr
