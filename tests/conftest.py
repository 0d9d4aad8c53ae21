"""What all tests share. A test that lacks something skips for a user and fails in CI."""

import ctypes
import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "linenest",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("linenest")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def _has_multinest():
    try:
        ctypes.CDLL("libmultinest.so")
    except OSError:
        return False
    return importlib.util.find_spec("pymultinest") is not None


def _has_polychord():
    folder = os.environ.get("LINENEST_POLYCHORD_PATH")
    if folder:
        return Path(folder, "pypolychord").is_dir()
    return importlib.util.find_spec("pypolychord") is not None


def _has_numba_cuda():
    return importlib.util.find_spec("numba_cuda") is not None


def _has_card():
    return _has_numba_cuda() and Path("/dev/nvidiactl").exists()


NO_CARD = "needs an NVIDIA card"  # the one thing that CI lacks
OPTIONAL = {
    "card": (_has_card, NO_CARD),
    "multinest": (_has_multinest, "needs pymultinest, and libmultinest on LD_LIBRARY_PATH"),
    "polychord": (_has_polychord, "needs pypolychord, installed or in LINENEST_POLYCHORD_PATH"),
    "numba-cuda": (_has_numba_cuda, "needs numba-cuda (the `cuda` extra)"),
    "chromium": (lambda: shutil.which("chromium"), "needs chromium on PATH"),
    "slurm": (lambda: os.environ.get("LINENEST_TEST_SLURM"), "needs the one-node SLURM of CI"),
    "apptainer": (lambda: os.environ.get("LINENEST_TEST_IMAGE"), "needs CI's Apptainer image"),
    "openmpi": (lambda: os.environ.get("LINENEST_TEST_OPENMPI"), "needs the Open MPI of CI"),
}


def pytest_configure(config):
    config.addinivalue_line("markers", f"needs(name): the test needs one of {', '.join(OPTIONAL)}")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            is_installed, reason = OPTIONAL[name]
            if not is_installed():
                pytest.skip(reason)


def _fail_skip_if_asked(report):
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and os.environ.get("LINENEST_NO_SKIPS") and NO_CARD not in report.longrepr[-1]:
        report.outcome = "failed"
        report.longrepr = f"LINENEST_NO_SKIPS is set, but: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_if_asked((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_if_asked((yield))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real cubes and spectra, which lies beside the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA
