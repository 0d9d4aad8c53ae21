"""What `linenest cube` costs: start-up, MPI ranks against one, and peak memory.

    python benchmarks/cube_resources.py [start-up] [ranks] [memory] [--quick] [--ranks 2 4 8 16]

Needs the `mpich` extra, an idle core for each rank and,
for `memory`, 4 GB in the temporary folder.
The exit status is 1 if a target is missed. `--quick` only shows that the script works.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from table import report

from linenest.cube.mock.generate import mock_cube

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "runner"))
from same_results import differences

LINENEST = [sys.executable, "-m", "linenest"]
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
# Runs a command and prints the peak memory, in KiB, of the largest process that it started.
# A fresh, small parent is needed: a child's peak starts from what its parent held at the fork.
PEAK_OF = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def wall_s(command: list[str], env: dict[str, str] | None = None) -> float:
    start_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | (env or {}))
    return time.perf_counter() - start_s


def fit_command(cube: Path, output: Path, ranks: int | None = None) -> list[str]:
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    return [*launcher, *LINENEST, "cube", str(cube), "-o", str(output), "--overwrite", "--quiet"]


def tiny_cube_command(folder: Path) -> list[str]:
    mock_cube(n_pixels=10, radius_arcsec=30).save(folder / "tiny.fits", overwrite=True)
    return fit_command(folder / "tiny.fits", folder / "tiny.h5")


def start_up(folder: Path, quick: bool) -> bool:
    """Time each command at its best of five, beside a Python that does nothing."""
    tiny = tiny_cube_command(folder)
    python_s = min(wall_s([sys.executable, "-c", ""]) for _ in range(5))
    cases = [
        ("linenest --help", [*LINENEST, "--help"], 0.5),
        ("linenest cube --help", [*LINENEST, "cube", "--help"], 0.5),
        ("A 10 x 10 cube, once compiled", tiny, 3.0),
    ]
    met = []
    for what, command, limit_s in cases:
        best_s = min(wall_s(command) for _ in range(1 if quick else 5))
        measured = f"{best_s:.2f} s, {best_s / python_s:.0f}x bare Python"
        met.append(report(what, measured, f"under {limit_s} s", best_s < limit_s))
    if not quick:
        cold_s = wall_s(tiny, {"NUMBA_CACHE_DIR": str(folder / "empty-cache")})
        what = "The same, with the one-off compile"
        met.append(report(what, f"{cold_s:.0f} s", "under 90 s", cold_s < 90))
    return all(met)


def ranks(folder: Path, quick: bool, counts: Sequence[int] = (2,)) -> bool:
    """Enlarge a mock galaxy until one rank needs long enough, then give it to more."""
    cube, one, many = (folder / name for name in ("galaxy.fits", "one.h5", "many.h5"))
    least_s, n_pixels = (0, 32) if quick else (30 * (max(counts) - 1), 128)
    while True:
        mock_cube(n_pixels=n_pixels, radius_arcsec=4.8 * n_pixels).save(cube, overwrite=True)
        if (one_s := wall_s(fit_command(cube, one, ranks=1))) >= least_s:
            break
        n_pixels = math.ceil(n_pixels * math.sqrt(1.5 * least_s / one_s))
    met = []
    for count in counts:
        many_s = wall_s(fit_command(cube, many, ranks=count))
        what = f"{count} ranks against one, {n_pixels} x {n_pixels} pixels"
        gain, target = one_s / many_s, 1.8 if count == 2 else 14 / 16 * count
        measured = f"{gain:.2f}x ({one_s:.1f} s, {many_s:.1f} s)"
        met.append(report(what, measured, f"{target:.1f}x", gain >= target))
        differing = differences(one, many)
        met.append(
            report("Arrays and attributes that differ", str(differing), "none", not differing)
        )
    return all(met)


def write_empty_sky(path: Path, size_bytes: float) -> None:
    """Write a strip of noise with one small galaxy, in a mosaic that is four fifths blank."""
    galaxy = mock_cube(noise="none", beam_arcsec=0)
    n_channels, n_pixels, _ = galaxy.data.shape
    side = math.isqrt(int(size_bytes / 4 / n_channels)) + 1
    header = galaxy.hdus()[0].header
    header.update(NAXIS1=side, NAXIS2=side)
    rng = np.random.default_rng(0)
    with fits.StreamingHDU(path, header) as stream:
        for channel in galaxy.data:
            plane = galaxy.options.rms * rng.standard_normal((side, side), np.float32)
            plane[:n_pixels, :n_pixels] += channel
            plane[max(side // 5, n_pixels) :] = np.nan
            stream.write(plane)


def memory(folder: Path, quick: bool) -> bool:
    """Find the peak of the largest of two ranks, the root included."""
    cube = folder / "sky.fits"
    write_empty_sky(cube, 2e7 if quick else 2e9)

    def peak_mb(command: list[str]) -> float:
        return int(subprocess.check_output([sys.executable, "-c", PEAK_OF, *command])) * 1024 / 1e6

    tiny_mb = peak_mb(tiny_cube_command(folder))
    start_s = time.perf_counter()
    large_mb = peak_mb(fit_command(cube, folder / "sky.h5", ranks=2))
    what = f"Peak memory, {cube.stat().st_size / 1e9:.2g} GB cube in "
    what += f"{time.perf_counter() - start_s:.0f} s"
    measured = f"{large_mb:.0f} MB, {large_mb / tiny_mb:.2f}x a tiny cube's"
    return report(what, measured, "under 600 MB", large_mb < 600)


def main() -> int:
    parts = {"start-up": start_up, "ranks": ranks, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="use small cubes")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2], help="to set against one")
    arguments = parser.parse_args()
    parts["ranks"] = partial(ranks, counts=arguments.ranks)
    with tempfile.TemporaryDirectory() as name:
        wall_s(tiny_cube_command(Path(name)))  # so that no timed run compiles by chance
        met = [parts[part](Path(name), arguments.quick) for part in arguments.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
