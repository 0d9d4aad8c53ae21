"""The root's limit in tasks a second, and what ten times the input costs.

    python benchmarks/runner_limits.py [root] [size] [--full] [--kinds cube survey]

All times are CPU times, so a busy machine changes them little. Where fits are "trivial", a task
returns stored fits in place of making them, and all else is real. `--full` makes the real fits of
`size` on the large inputs too, which takes about 20 minutes. Needs Linux and the `mpich` extra.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from table import report

SMALL_SIDE, N_REAL_ROWS = 32, 8
N_STORED = {"cube": SMALL_SIDE**2, "survey": N_REAL_ROWS}
REAL_FIT_S = {}  # measured on those
USUAL = {"cube": 256**2, "survey": 4000}  # pixels, rows
MODEST = {"cube": 40**2, "survey": 64}
# Runs the command line in a fresh process, and leaves its CPU time and peak memory in a file.
CHILD = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import runner_limits as r"


def measured_command():
    folder, mode, *arguments = sys.argv[1:]
    from linenest import cli
    from linenest.runner import Stage, rank_in_node
    from linenest.runner.workers import pool

    if mode != "real":
        _make_fits_trivial(Path(folder), arguments[0], is_varied=mode == "trivial")
    figures, run = {}, Stage.run

    def timed(stage, *positional, **named):
        start_s = time.process_time()
        journal = run(stage, *positional, **named)
        figures.update(n_tasks=len(journal), tasks_s=time.process_time() - start_s)
        figures["tasks_end_s"] = time.process_time()
        return journal

    Stage.run, pool.MAX_CORES_WITH_ROOT_SHARE = timed, 0
    assert cli.run([*arguments, "--quiet", "--workers", "1"]) == 0
    if not rank_in_node():
        peak = next(
            line for line in Path("/proc/self/status").read_text().split("\n") if "VmHWM" in line
        )
        figures.update(cpu_s=time.process_time(), peak_mb=int(peak.split()[1]) / 1024)
        Path(folder, "figures.json").write_text(json.dumps(figures))


def _make_fits_trivial(folder, command, *, is_varied):
    from linenest.absorbers.job import SurveyJob
    from linenest.cube.job import CubeJob

    def stored_cubelet(job, index):
        """Enlarge the small galaxy's fits. They are varied, or they would compress too well."""
        y, x = (
            np.r_[part] * SMALL_SIDE // job.cube.shape[1] for part in job.cubelets[index].slices
        )
        arrays, rng = (
            {name: array[np.ix_(y, x)] for name, array in stored.items()},
            np.random.default_rng(index),
        )
        for array in arrays.values() if is_varied else ():
            for name in array.dtype.names:
                if array[name].dtype.kind == "f":
                    spread = 0.001 if name.endswith(("velocity", "moment1")) else 0.2
                    array[name] *= 1 + spread * rng.uniform(-1, 1, array[name].shape)
        return arrays

    def stored_rows(job, index):
        n_copies = -(-job.rows_per_task // N_REAL_ROWS)
        return {name: np.concatenate([array] * n_copies) for name, array in stored.items()}

    kind = "cube" if command == "cube" else "survey"
    if command != "merge":
        stored = pickle.loads((folder / f"{kind}.pickle").read_bytes())
    CubeJob.run_task, SurveyJob.run_task = stored_cubelet, stored_rows


def store_real_fits(folder):
    from absorber_scaling import write_catalogue

    from linenest.absorbers.job import SurveyJob
    from linenest.absorbers.options import AbsorberOptions
    from linenest.atomic.lines import LineList
    from linenest.cube.cubelets import Box
    from linenest.cube.inputs import open_inputs
    from linenest.cube.options import CubeOptions
    from linenest.cube.plan import plan_cube
    from linenest.io.catalogue import open_catalogue

    cube, _ = open_inputs(write_cube(folder, SMALL_SIDE), None, CubeOptions(), None)
    plan, _ = plan_cube(cube, None, CubeOptions(), quiet=True)
    plan.cubelets[:] = [Box(0, SMALL_SIDE, 0, SMALL_SIDE)]
    with open_catalogue(write_catalogue(folder, N_REAL_ROWS)) as rows:
        jobs = {
            "cube": plan.job(cube, None, CubeOptions(), quiet=True),
            "survey": SurveyJob(
                rows, N_REAL_ROWS, LineList.load(), AbsorberOptions(samples=100), True, {}
            ),
        }
        for kind, job in jobs.items():
            job.warm_up()
            start_s = time.process_time()
            (folder / f"{kind}.pickle").write_bytes(pickle.dumps(job.run_task(0)))
            REAL_FIT_S[kind] = (time.process_time() - start_s) / N_STORED[kind]


def write_cube(folder, side):
    """Write one galaxy that fills the field, at any number of pixels."""
    from linenest.cube.mock.generate import mock_cube

    galaxy = mock_cube(n_pixels=SMALL_SIDE, radius_arcsec=4.8 * SMALL_SIDE, noise="none")
    header, nearest = galaxy.hdus()[0].header, np.arange(side) * SMALL_SIDE // side
    header.update(NAXIS1=side, NAXIS2=side)
    rng, path = np.random.default_rng(0), folder / "cube.fits"
    path.unlink(missing_ok=True)
    with fits.StreamingHDU(path, header) as stream:
        for channel in galaxy.data:
            noise = galaxy.options.rms * rng.standard_normal((side, side), np.float32)
            stream.write(channel[np.ix_(nearest, nearest)] + noise)
    return path


def write_input(folder, kind, n_items):
    from absorber_scaling import write_catalogue

    return (
        write_cube(folder, round(n_items**0.5))
        if kind == "cube"
        else write_catalogue(folder, n_items)
    )


def measure(folder, mode, *arguments, launcher=()):
    command = [*launcher, sys.executable, "-c", f"{CHILD}; r.measured_command()", folder, mode]
    subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "figures.json").read_text())


def root(folder, arguments):
    """Count the root's CPU time while two ranks return tasks of the real size at once."""
    launcher, met = [Path(sys.executable).with_name("mpiexec"), "-n", "3"], []
    for kind, n_items in {"cube": 512**2, "survey": 32_000}.items():
        source, output = write_input(folder, kind, n_items), folder / f"root-{kind}.h5"
        flags = ["-o", output, "--shard", "0/1"]
        figures = measure(folder, "constant", kind, source, *flags, launcher=launcher)
        rate, n_tasks = figures["n_tasks"] / figures["tasks_s"], figures["n_tasks"]
        (journal,) = Path(f"{output}.journal").rglob("*.tasks")
        task_kb = journal.stat().st_size / n_tasks / 1e3
        journal.unlink()
        what = f"Root: {kind} tasks of {n_items // n_tasks} fits, {task_kb:.0f} kB"
        task_s = REAL_FIT_S[kind] * n_items / n_tasks
        measured = f"{rate:,.0f}/s x {task_s:.2f} s = {rate * task_s:,.0f} ranks"
        met.append(report(what, measured, "1,000 ranks", rate * task_s >= 1000))
    return all(met)


def size(folder, arguments):
    """Run one shard, which is a worker, and then the merge."""
    met = []
    for kind in arguments.kinds:
        for mode, n_items in [
            ("real", (USUAL if arguments.full else MODEST)[kind]),
            ("trivial", USUAL[kind]),
        ]:
            runs = []
            for factor in (1, 10):
                source, output = write_input(folder, kind, factor * n_items), folder / "size.h5"
                shard = measure(folder, mode, kind, source, "-o", output, "--shard", "0/1")
                merge = measure(folder, mode, "merge", output)
                merge["file_bytes"] = output.stat().st_size
                output.unlink()
                runs.append((shard, merge))
            met += _compare(f"{kind}, {mode} fits, {n_items:,} x 10", runs, 10 * n_items)
    return all(met)


def _compare(what, runs, n_items):
    print(what)
    # Start-up is left out, since it would flatter the ratio.
    times_s = [s["tasks_s"] + m["tasks_s"] + m["cpu_s"] - m["tasks_end_s"] for s, m in runs]
    ratio = times_s[1] / times_s[0]
    measured = f"{ratio:.1f}x ({times_s[0]:.1f} s, {times_s[1]:.1f} s)"
    met = [report("  time of the fits and the merge", measured, "11x", ratio <= 11)]
    for name, (small, large) in zip(("worker", "merge"), zip(*runs, strict=True), strict=True):
        peaks = f"{small['peak_mb']:.0f} MB, {large['peak_mb']:.0f} MB"
        is_flat = large["peak_mb"] < 1.25 * small["peak_mb"]
        met.append(report(f"  peak memory of the {name}", peaks, "under 1.25x", is_flat))
    merge = runs[1][1]
    merge_s = merge["tasks_s"] + merge["cpu_s"] - merge["tasks_end_s"]
    n_bytes = merge["file_bytes"] / n_items
    print(f"  the merge writes {n_items / merge_s:,.0f} a second, of {n_bytes:,.0f} bytes each")
    return met


def main():
    parts = {"root": root, "size": size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--full", action="store_true", help="make real fits at the large size")
    parser.add_argument("--kinds", nargs="+", choices=list(USUAL), default=list(USUAL))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        store_real_fits(Path(name))
        met = [parts[part](Path(name), arguments) for part in arguments.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
