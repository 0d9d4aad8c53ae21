"""`--device cuda` against the CPU: speed from file to file, and agreement.

    python benchmarks/cube_gpu.py [speed] [agreement] [host] [--cube ngc2403.fits] [--side 1024]

`speed` and `agreement` need a card; `host` times what the CPU does around it, and needs none.
The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from real_spectra import spectra_with_a_line
from table import report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "gpu"))

from astropy.io import fits
from gpu_agreement import agrees, coverage, differences, read
from gpu_cubes import HEADER, write_single_lines

import linenest
from linenest.cube.job import CubeJob
from linenest.cube.options import ProfileOptions
from linenest.runner import Stage
from linenest.runner.follower import Step
from linenest.samplers.devices import Cpu


def fit(cube: Path, name: str, *flags: str) -> tuple[Path, float]:
    """Return the result of the command and its wall time. No ring step: these are no discs."""
    output, start_s = cube.with_name(f"{name}.h5"), time.perf_counter()
    arguments = "cube", cube, "-o", output, "--max-components=3", "--reference=none", *flags
    command = [sys.executable, "-m", "linenest", *map(str, arguments), "--quiet", "--overwrite"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return output, time.perf_counter() - start_s


def write_real_lines(arguments: argparse.Namespace, path: Path, side: int) -> list[str]:
    """Fill a cube with the real cube's spectra that hold a line; return the flags to fit it."""
    sample = spectra_with_a_line(arguments.cube, 400, ProfileOptions(max_components=3))
    picks = np.random.default_rng(0).integers(len(sample.flux), size=(side, side))
    fits.writeto(path, sample.flux.T[:, picks], fits.Header(HEADER))
    return ["--baseline-order=0", f"--rho={','.join(map(str, sample.rho)) or 0}"]


def speed(arguments: argparse.Namespace, folder: Path) -> list[bool]:
    rates = {}
    for device in ("cuda", "cpu"):
        small, large = folder / f"{device}-small.fits", folder / f"{device}.fits"
        fit(small, "warm", f"--device={device}", *write_real_lines(arguments, small, 8))
        flags = write_real_lines(arguments, large, arguments.side)
        result, wall_s = fit(large, device, f"--device={device}", *flags)
        rates[device] = np.sum(read(result, "maps/n_gauss")[0] > 0) / wall_s
    card, ratio = rates["cuda"], rates["cuda"] / rates["cpu"]
    return [
        report("Spectra with a line a second, on the card", f"{card:.0f}", "100000", card >= 1e5),
        report(
            "Over all the cores",
            f"{card:.0f} / {rates['cpu']:.0f} = {ratio:.1f}x",
            "10x",
            ratio >= 10,
        ),
    ]


def agreement(arguments: argparse.Namespace, folder: Path) -> list[bool]:
    real, known, met = folder / "real.fits", folder / "known.fits", []
    real.symlink_to(arguments.cube.resolve())
    truth = write_single_lines(known, 128)
    print("Share of other N; 90th percentiles of the shift in errors, and of the errors' ln ratio")
    for cube in (real, known):
        runs = {"card": "--device=cuda", "cpu": "--seed=0", "seed": "--seed=1"}
        card, cpu, other_seed = (fit(cube, name, flag)[0] for name, flag in runs.items())
        found, usual = differences(cpu, card), differences(cpu, other_seed)
        what = f"Card against CPU, {cube.stem} spectra"
        met.append(report(what, str(found.round(3)), f"{usual.round(3)}", agrees(found, usual)))
    found, usual = coverage(card, truth), coverage(cpu, truth)
    is_alike = bool(np.all(abs(found - usual) < 0.01))
    return [*met, report("Coverage", str(found.round(3)), str(usual.round(3)), is_alike)]


def host(arguments: argparse.Namespace, folder: Path) -> list[bool]:
    """Run a card's tasks, but answer each launch with rows of the first few real fits."""
    cube, spent_s = folder / "host.fits", Counter()
    write_real_lines(arguments, cube, arguments.side)
    answers, run = {}, Cpu.run

    def timed(name, function):
        def call(*positional, **named):
            start_s = time.thread_time()
            value = function(*positional, **named)
            spent_s[name] += time.thread_time() - start_s
            return value

        return call

    def answer(device, call, n_items):
        arrays = [call.output] if isinstance(call.output, np.ndarray) else call.output
        arrays = [array for array in arrays if array.ndim < 4]  # samples stay on a card
        if n_items and call.entry not in answers:
            run(device, call, n_real := min(n_items, 64))
            answers[call.entry] = [array[:n_real].copy() for array in arrays]
        for array, rows in zip(arrays, answers.get(call.entry, ()), strict=False):
            noise = np.random.default_rng(0).normal(1, 1e-3, array.shape)  # or it would compress
            array[:] = np.resize(rows, array.shape) * (noise if array.dtype.kind == "f" else 1)

    def command():
        options = {"max_components": 3, "baseline_order": 0, "rho": 0.2, "reference": "none"}
        linenest.fit_cube(cube, folder / "host.h5", workers=1, quiet=True, **options).summary()

    with (
        mock.patch.multiple(Cpu, run=timed("kernels", answer), sample_bytes=2**30),
        mock.patch.object(CubeJob, "warm_up"),
        mock.patch.object(CubeJob, "run_task", timed("tasks", CubeJob.run_task)),
        mock.patch.object(Stage, "run", timed("stage", Stage.run)),
        mock.patch("linenest.cube.store.Step", lambda n, do: Step(n, timed("writer", do))),
        mock.patch("linenest.cube.cubelets._is_on_card", return_value=True),
    ):
        timed("main", command)()
    times_s_and_limits_us = {
        "preparing fits, on up to 16 threads": (spent_s["tasks"] - spent_s["kernels"], 160),
        "journal, beside the fits": (spent_s["stage"] - spent_s["tasks"], 4),
        # It has a thread to itself, so it may take all that 100,000 spectra a second allow.
        "writing and compressing, beside the fits": (spent_s["writer"], 10),
        "before and after the fits": (spent_s["main"] - spent_s["stage"], 4),
    }
    met = []
    for what, (time_s, limit_us) in times_s_and_limits_us.items():
        us = 1e6 * time_s / arguments.side**2
        met.append(
            report(f"Host: {what}", f"{us:.1f} us a spectrum", f"{limit_us} us", us < limit_us)
        )
    return met


PARTS = {part.__name__: part for part in (speed, agreement, host)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--cube", type=Path, default=Path("../shared/data/cubes/ngc2403.fits"))
    parser.add_argument("--side", type=int, default=1024, help="of the timed cube, in pixels")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [met for name in parsed.parts for met in PARTS[name](parsed, Path(scratch))]
    sys.exit(0 if all(results) else 1)
