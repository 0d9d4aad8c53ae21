"""What `linenest cube` costs: start-up, empty sky, a real galaxy, MPI ranks, and peak memory.

    python benchmarks/cube_resources.py [start-up] [empty] [galaxy] [ranks] [memory] [--quick]
        [--ranks 2 4 8 16] [--side 256] [--cubes FOLDER] [--earlier LINENEST]

`galaxy` needs NGC 6946's cube in FOLDER and the command of release 0.2.0, `ranks` the `mpich` extra
and an idle core for each rank, and `memory` 4 GB in the temporary folder.
The exit status is 1 if a target is missed. `--quick` only shows that the script works.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage
from table import cost, report

from linenest.cube.mock.generate import mock_cube
from linenest.runner.workers.worker import ONE_THREAD

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "runner"))
from same_results import differences

LINENEST = [sys.executable, "-m", "linenest"]
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
# A first fit loads all that the second needs. That one waits for the word to go, and is timed.
TIMED_FIT = """
import json, sys, time
from pathlib import Path
import linenest
small, cube, output = sys.argv[1:]
linenest.fit_cube(small, output, workers=1, overwrite=True, quiet=True)
print(flush=True)
while not Path(cube + ".go").exists():
    time.sleep(0.005)
wall_s, cpu_s = time.perf_counter(), time.process_time()
linenest.fit_cube(cube, output, workers=1, overwrite=True, quiet=True)
print(json.dumps([time.perf_counter() - wall_s, time.process_time() - cpu_s]), flush=True)
"""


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


def start_up(folder: Path, arguments: argparse.Namespace) -> bool:
    """Time each command at its best of five, beside a Python that does nothing."""
    tiny, quick = tiny_cube_command(folder), arguments.quick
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


def empty(folder: Path, arguments: argparse.Namespace) -> bool:
    """Fit noise, white and as a beam smooths it, in turns with a median along the band."""
    side, cube = 60 if arguments.quick else 300, folder / "empty.fits"
    header = mock_cube(n_pixels=10, n_channels=200).hdus()[0].header
    white = 1e-3 * np.random.default_rng(3).standard_normal((200, side, side), np.float32)
    met = []
    for name, sigma_pixels in ("white", 0.0), ("smoothed", 1.3):
        data = ndimage.gaussian_filter(white, (0, sigma_pixels, sigma_pixels), mode="wrap")
        median_s = min(timeit.repeat(partial(np.median, data, 0), "", time.process_time, 3, 1))
        fit_s = []
        for part in data[:, : side // 10, : side // 10], data:
            fits.writeto(cube, part, header, overwrite=True)
            command = [*fit_command(cube, folder / "empty.h5"), "--workers", "1"]
            fit_s.append(min(cost(command)[0] for _ in range(2)))
        ratio, each_s = fit_s[1] / median_s, (fit_s[1] - fit_s[0]) / 0.99 / side**2
        what = f"Empty sky, {name}, over np.median"
        met.append(
            report(what, f"{fit_s[1]:.1f} s / {median_s:.2f} s = {ratio:.0f}", "12", ratio <= 12)
        )
        print(
            f"  A further spectrum: {1e6 * each_s:.0f} us, {each_s * side**2 / median_s:.0f} times"
        )
    return all(met)


def galaxy(folder: Path, arguments: argparse.Namespace) -> bool:
    """Run NGC 6946 with the defaults, in turns with release 0.2.0."""
    rest = ["cube", arguments.cubes / "ngc6946.fits", "--overwrite", "--quiet", "--workers", "1"]
    commands = [arguments.earlier, *rest, "-o", "earlier.h5"], [*LINENEST, *rest, "-o", "now.h5"]
    turns = [[cost(command, folder)[0] for command in commands] for _ in range(2 - arguments.quick)]
    before_s, now_s = np.min(turns, axis=0)
    measured = f"{now_s:.1f} s / {before_s:.1f} s = {now_s / before_s:.2f}"
    return report("NGC 6946, CPU time over 0.2.0's", measured, "1.5", now_s <= 1.5 * before_s)


def timed_fits(small: Path, cube: Path, n_runs: int, n_ranks: int) -> np.ndarray:
    """Return each process's wall and CPU seconds, in runs that wait to start together."""
    go = Path(f"{cube}.go")
    go.unlink(missing_ok=True)
    launcher = [MPIEXEC, "-n", str(n_ranks)] * (n_ranks > 1)
    with ExitStack() as stack:
        runs = [
            stack.enter_context(
                subprocess.Popen(
                    [*launcher, sys.executable, "-c", TIMED_FIT, small, cube, output],
                    stdout=subprocess.PIPE,
                    env=os.environ | ONE_THREAD,
                )
            )
            for output in (cube.with_name(f"{n_ranks}-ranks-{run}.h5") for run in range(n_runs))
        ]
        for run in runs * n_ranks:
            run.stdout.readline()
        go.touch()
        return np.array(
            [
                json.loads(each)
                for run in runs
                for each in re.findall(rb"\[.*?\]", run.stdout.read())
            ]
        )


def ranks(folder: Path, arguments: argparse.Namespace) -> bool:
    """Set N ranks on a mock galaxy against N separate runs at once, start-up apart."""

    def mock(name: str, n_pixels: int) -> Path:
        mock_cube(n_pixels=n_pixels, radius_arcsec=4.8 * n_pixels).save(
            folder / name, overwrite=True
        )
        return folder / name

    n_pixels = (
        48 if arguments.quick else round(arguments.side * math.sqrt(max(arguments.ranks) - 1))
    )
    small, cube, met = mock("small.fits", 20), mock("galaxy.fits", n_pixels), []
    for count in arguments.ranks:
        apart, together = timed_fits(small, cube, count, 1), timed_fits(small, cube, 1, count)
        (one_s, one_cpu_s), many_s = apart.mean(axis=0), together[:, 0].max()
        share = one_s / count / many_s
        what = f"{count} ranks over {count} runs, {n_pixels} x {n_pixels} pixels"
        measured = f"{share:.1%} ({many_s:.1f} s, {one_s:.1f} s each)"
        met.append(report(what, measured, "95%", share >= 0.95))
        by_rank = ", ".join(f"{each:.1f}" for each in np.sort(together[:, 1])[::-1])
        print(f"  CPU seconds: {one_cpu_s:.1f} for a run alone; {by_rank} by rank")
        differing = differences(folder / "1-ranks-0.h5", folder / f"{count}-ranks-0.h5")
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


def memory(folder: Path, arguments: argparse.Namespace) -> bool:
    """Find the peak of the largest of two ranks, the root included."""
    cube = folder / "sky.fits"
    write_empty_sky(cube, 2e7 if arguments.quick else 2e9)
    tiny_mb = cost(tiny_cube_command(folder))[1]
    start_s = time.perf_counter()
    large_mb = cost(fit_command(cube, folder / "sky.h5", ranks=2))[1]
    what = f"Peak memory, {cube.stat().st_size / 1e9:.2g} GB cube in "
    what += f"{time.perf_counter() - start_s:.0f} s"
    measured = f"{large_mb:.0f} MB, {large_mb / tiny_mb:.2f}x a tiny cube's"
    return report(what, measured, "under 600 MB", large_mb < 600)


def main() -> int:
    parts = {
        "start-up": start_up,
        "empty": empty,
        "galaxy": galaxy,
        "ranks": ranks,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(parts)} (default: all but galaxy)"
    )
    parser.add_argument("--quick", action="store_true", help="use small cubes")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2], help="to set against one")
    parser.add_argument(
        "--cubes", type=lambda name: Path(name).resolve(), default="../shared/data/cubes"
    )
    parser.add_argument("--side", type=int, default=256, help="of the galaxy for two ranks")
    parser.add_argument("--earlier", default="linenest", help="the command of release 0.2.0")
    arguments = parser.parse_args()
    chosen = arguments.parts or [part for part in parts if part != "galaxy"]
    with tempfile.TemporaryDirectory() as name:
        wall_s(tiny_cube_command(Path(name)))  # so that no timed run compiles by chance
        met = [parts[part](Path(name), arguments) for part in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
