import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from gpu_agreement import read
from gpu_cubes import gaussian, write_cube

import linenest
from linenest.cube.cubelets import plan_cubelets
from linenest.cube.options import CubeOptions
from linenest.errors import InputError
from linenest.samplers import require_device
from linenest_kernels.backend.gpu.layout import SHARED_WORDS, Layout, Region, map_leaves
from linenest_kernels.sampler.workspace import Settings, new_workspace

HERE = Path(__file__).parent


def run(*command, **environment):
    """In a process of its own, since numba-cuda changes Numba's registries as it is imported."""
    command = [sys.executable, *map(str, command)]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | environment
    )


def test_without_numba_cuda_the_remedy_comes_before_the_cube_is_read(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "numba_cuda" else find(name, *a),
    )
    with pytest.raises(InputError, match="`cuda` extra"):
        linenest.fit_cube(tmp_path / "absent.fits", tmp_path / "out.h5", device="cuda")
    assert not list(tmp_path.iterdir())


@pytest.mark.needs("numba-cuda")
def test_without_a_card_the_status_is_2_and_nothing_is_fitted(tmp_path):
    cube = write_cube(tmp_path / "cube.fits", np.zeros((2, 2, 20)))
    arguments = "cube", cube, "-o", tmp_path / "out.h5", "--device", "cuda"
    done = run("-m", "linenest", *arguments, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "nvidia-smi" in done.stderr
    assert list(tmp_path.iterdir()) == [cube]


@pytest.mark.needs("numba-cuda")
def test_a_card_older_than_volta_is_refused(monkeypatch):
    cards = [SimpleNamespace(compute_capability=(7, 0))]
    cuda = SimpleNamespace(is_available=lambda: True, gpus=cards)
    monkeypatch.setattr(numba, "cuda", cuda, raising=False)
    require_device("cuda")
    cards.append(SimpleNamespace(compute_capability=(6, 1)))
    with pytest.raises(InputError, match=r"GPU 1 has 6\.1"):
        require_device("cuda")


def test_a_fortran_sampler_is_refused_on_a_card():
    with pytest.raises(InputError, match="multinest cannot run on a GPU"):
        linenest.fit_cube("cube.fits", device="cuda", sampler="multinest")


def test_a_card_is_given_whole_blocks():
    boxes = plan_cubelets(np.ones((128, 100), bool), 80, 1.0, CubeOptions(device="cuda"))
    assert [box.shape for box in boxes] == [(64, 64), (64, 36)] * 2


@pytest.mark.parametrize("n_components", [1, 3, 12])
def test_no_two_arrays_of_a_workspace_overlap(n_components):
    layout, size = Layout(), 2 + 3 * n_components
    work = new_workspace(Settings(max_components=n_components), size, (size + 6, 136))
    places = []
    map_leaves(places.append, layout.place_workspace(work))
    uses = {region: np.zeros(8 * layout.n_words[region], np.int8) for region in Region}
    for place in places:
        n_bytes = np.prod(place.shape) * np.dtype(place.dtype).itemsize
        part = uses[place.region][8 * place.offset_words :][:n_bytes]
        assert len(part) == n_bytes
        part += 1
    assert uses[Region.TEAM].max() == uses[Region.SHARED].max() == 1
    assert layout.n_words[Region.SHARED] <= SHARED_WORDS


@pytest.mark.needs("numba-cuda")
def test_the_launched_kernels_compile_for_an_h100():
    done = run(HERE / "compile_for_card.py")
    assert done.returncode == 0, done.stderr[-3000:]
    kernels = json.loads(done.stdout)
    assert set(kernels) == {"screen_range", "fit_range", "summarise_range"}
    for kernel in kernels.values():
        assert kernel["target"].startswith("sm_90")
        assert kernel["barriers"] > 0  # the loops are shared out, and not each thread's own
        assert kernel["external_calls"] == 0  # so nothing is allocated
        assert kernel["parameter_bytes"] <= 4096
        assert kernel["registers"] <= 128
        assert kernel["stack_bytes"] <= 1024  # what the driver sets aside for a thread


@pytest.mark.needs("numba-cuda")
def test_a_simulated_card_gives_the_cpus_result(tmp_path):
    spectra = np.full((1, 66, 26), np.nan)  # two blocks of sky, and so two threads
    spectra[0, [0, 65]] = gaussian(26, [20, 15], [8, 12], [1.5, 2]) + gaussian(26, [12, 0], 18, 2)
    spectra[0, 1], spectra[0, 65, 3] = 0.0, np.nan
    cube, card, cpu = (
        write_cube(tmp_path / "cube.fits", spectra),
        tmp_path / "a.h5",
        tmp_path / "b.h5",
    )
    options = {"max_components": 2, "effort": 0.25, "baseline_order": 1, "rho": 0.2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    arguments = "cube", cube, "-o", card, "--device=cuda", "--reference=none", *flags

    done = run(HERE / "simulated_card.py", *arguments)
    linenest.fit_cube(cube, cpu, workers=1, quiet=True, reference="none", **options)

    assert done.returncode == 0, done.stderr[-3000:]
    assert read(card, "maps/n_gauss")[0][0, [0, 1, 2, 65]].tolist() == [2, 0, -1, 1]
    for name in ("maps/flags", "models/method"):
        np.testing.assert_array_equal(*read(card, name), *read(cpu, name))
    # Both draw the same random numbers, so they part only by rounding.
    for name in ("intensity", "velocity", "dispersion"):
        values = [
            read(path, f"components/{name}", f"components/{name}_err") for path in (card, cpu)
        ]
        np.testing.assert_allclose(values[0][0], values[1][0], rtol=1e-3)
        np.testing.assert_allclose(values[0][1], values[1][1], rtol=0.05)
    for name in ("models/ln_evidence", "models/bic"):
        np.testing.assert_allclose(*read(card, name), *read(cpu, name), atol=0.05)
