import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_agreement import agrees, coverage, differences, read
from gpu_cubes import gaussian, write_cube, write_single_lines

pytestmark = pytest.mark.needs("card")

LINENEST = sys.executable, "-m", "linenest"


def fit(cube, output, *flags, launcher=()):
    """By command, so that numba-cuda stays out of the process that runs the other tests."""
    arguments = "cube", cube, "-o", output, "--max-components=3", "--reference=none", "--quiet"
    subprocess.run([*launcher, *LINENEST, *map(str, arguments), *flags], check=True)
    return output


def three_ways(cube, folder):
    flags = "--device=cuda", "--seed=0", "--seed=1"
    return [fit(cube, folder / f"{number}.h5", flag) for number, flag in enumerate(flags)]


def test_known_lines_get_the_cpus_values_and_coverage(tmp_path):
    truth = write_single_lines(tmp_path / "cube.fits", 70)
    card, cpu, other_seed = three_ways(tmp_path / "cube.fits", tmp_path)
    assert agrees(differences(cpu, card), differences(cpu, other_seed))
    np.testing.assert_allclose(coverage(card, truth), coverage(cpu, truth), atol=0.015)
    np.testing.assert_allclose(coverage(card, truth), 0.68, atol=0.05)


def test_ngc_2403_agrees_as_two_seeds_do(shared_data, tmp_path):
    card, cpu, other_seed = three_ways(shared_data / "cubes" / "ngc2403.fits", tmp_path)
    assert agrees(differences(cpu, card), differences(cpu, other_seed))


def test_threads_ranks_and_shards_give_identical_results(tmp_path):
    peak = np.random.default_rng(0).choice([0, 3, 20], (70, 130))
    cube = write_cube(tmp_path / "cube.fits", gaussian(80, peak, 35, 3) + gaussian(80, peak, 42, 5))
    mpiexec = Path(sys.executable).with_name("mpiexec"), "-n", "2"
    results = [
        fit(cube, tmp_path / "one.h5", "--device=cuda", "--workers=1"),
        fit(cube, tmp_path / "threads.h5", "--device=cuda", "--workers=5"),
        fit(cube, tmp_path / "ranks.h5", "--device=cuda", launcher=mpiexec),
    ]
    for shard in ("0/2", "1/2"):
        joined = fit(cube, tmp_path / "shards.h5", "--device=cuda", f"--shard={shard}")
    subprocess.run([*LINENEST, "merge", joined], check=True)
    names = "maps/n_gauss", "components/velocity_err", "models/ln_evidence"
    for other in (*results[1:], joined):
        np.testing.assert_equal(read(other, *names), read(results[0], *names))
