"""The cache of compiled kernels, on a small package that holds a copy of its modules."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest

from linenest_kernels.backend import cache

ADD = "def add(x):\n    return x + 1\n"
USE = """
import fcntl, os
def refuse(*_):
    raise OSError(int(os.environ["FLOCK_ERRNO"]), "no locks here")
if "FLOCK_ERRNO" in os.environ:
    fcntl.flock = refuse
from toy_kernels.backend.cache import cached_jit, ensure_compiled
from toy_kernels.rings.model import add
kernel = cached_jit(add, nogil=True)
ensure_compiled(kernel, (1,), lambda: print("compiling"))
assert kernel.stats.cache_hits  # even the process that asked for it runs the cached code
print(kernel(1))
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "toy_kernels"
    for name in ("backend/shared.py", "rings/model.py", "rings/beam.py", "voigt/model.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(ADD)
    (folder / "backend/cache").mkdir()
    for module in Path(cache.__file__).parent.glob("*.py"):
        text = module.read_text().replace("linenest_kernels.backend", "toy_kernels.backend")
        (folder / "backend/cache" / module.name).write_text(text)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return folder


def load(file, name):
    """Take a name from a fresh run of a file."""
    return runpy.run_path(str(file))[name]


def use_together(package, n_processes):
    command = [sys.executable, "-c", USE]
    processes = [
        subprocess.Popen(command, cwd=package.parent, stdout=subprocess.PIPE, text=True)
        for _ in range(n_processes)
    ]
    return sorted(process.communicate(timeout=120)[0] for process in processes)


@pytest.mark.parametrize("errno", ["37", "524"])
def test_processes_compile_once_where_flock_fails(package, monkeypatch, errno):
    monkeypatch.setenv("FLOCK_ERRNO", errno)
    assert use_together(package, 2) == ["2\n", "compiling\n2\n"]


def test_many_processes_compile_once_and_heal_a_damaged_cache(package):
    assert use_together(package, 2) == ["2\n", "compiling\n2\n"]
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = (package.parent / "cache").rglob(pattern)
        file.write_bytes(file.read_bytes()[:50])
        assert use_together(package, 2) == ["2\n", "compiling\n2\n"]

    # Inside the machine code, where unpickling notices nothing.
    code = file.read_bytes()
    start = code.index(b"\x7fELF") + 64 if b"\x7fELF" in code else len(code) // 4
    file.write_bytes(code[:start] + bytes(64) + code[start + 64 :])
    assert use_together(package, 1) == ["compiling\n2\n"]


@pytest.mark.parametrize(
    ("edited", "recompiles"),
    [("backend/shared.py", True), ("rings/beam.py", True), ("voigt/model.py", False)],
)
def test_only_reachable_sources_key_the_folder(package, edited, recompiles):
    cache_folder = load(package / "backend/cache/folders.py", "cache_folder")
    add = load(package / "rings/model.py", "add")
    before = cache_folder(add)
    (package / edited).write_text(ADD + "# edited\n")
    assert (cache_folder(add) != before) == recompiles
    assert before.is_relative_to(package.parent / "cache")


def test_a_copy_installed_elsewhere_compiles_nothing(package):
    elsewhere = package.parent / "elsewhere"
    shutil.copytree(package, elsewhere / package.name, copy_function=shutil.copy)
    printed = [
        subprocess.check_output([sys.executable, "-c", USE], cwd=folder, text=True)
        for folder in (package.parent, elsewhere)
    ]
    assert printed == ["compiling\n2\n", "2\n"]


def test_the_users_own_cache_place_is_kept(package):
    before = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES
    add = load(package / "backend/shared.py", "add")
    assert Path(cache.cached_jit(add).stats.cache_path).parent == cache.cache_folder(add)
    assert before == (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES)


@pytest.mark.parametrize("others_can_write", [False, True])
def test_an_unwritable_place_gives_way_to_a_private_one(package, monkeypatch, others_can_write):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(package / "backend/shared.py"))  # not even root can
    monkeypatch.setattr(tempfile, "tempdir", str(package.parent))
    fixed = package.parent / f"linenest-cache-{os.getuid()}"
    if others_can_write:
        fixed.mkdir()
        fixed.chmod(0o777)
    root = load(package / "backend/cache/folders.py", "cache_folder")().parent
    assert (root != fixed) == others_can_write
    assert (root.parent, root.stat().st_mode & 0o777) == (package.parent, 0o700)
