"""Whatever stops a job and however it is divided, the result is that of one unbroken process.

    python benchmarks/runner_faults.py [kills] [disk] [layouts] [compile] [--toy 54] [--real 9]

Needs Linux and the `mpich` extra. Open MPI joins in if LINENEST_TEST_OPENMPI names its mpiexec.
The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from absorber_scaling import write_catalogue
from cube_resources import LINENEST
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "runner"))
from kills import BLOWS, Started, mpich, open_mpi, runs_of_each_task, toy_command
from same_results import differences

N_TOY_TASKS, N_PROCESSES = 60, 2
LAUNCHERS = [None, mpich, *[open_mpi] * ("LINENEST_TEST_OPENMPI" in os.environ)]
# Many processes, forked once Numba has started, ask for one kernel together.
STAMPEDE = """
import os, sys, numba
from linenest_kernels.backend.cache import cached_jit, ensure_compiled
from stampede import add
numba.njit(lambda: 0)()
kernel, (gate, opener) = cached_jit(add), os.pipe()
for _ in range(int(sys.argv[1])):
    if not os.fork():
        os.close(opener); os.read(gate, 1)
        ensure_compiled(kernel, (1,), lambda: os.write(1, b"c"))
        os.write(1, b"%d" % kernel(1)); os._exit(0)
os.close(opener)
"""


class Workflow:
    """A small job, and what an unbroken run of it gives."""

    def __init__(self, kind, folder):
        self.kind, self.folder, self.inputs = kind, folder / kind, folder / f"{kind}-input"
        self.inputs.mkdir(exist_ok=True)
        self.output = self.folder / ("out.npy" if kind == "toy" else "out.h5")
        self.arguments = self._make_input()
        self.clear()
        assert self.start(workers=1).finish()[0] == 0
        self.unbroken = Path(shutil.copytree(self.folder, folder / f"{kind}-1", dirs_exist_ok=True))

    def _make_input(self):
        if self.kind == "survey":
            return ["survey", write_catalogue(self.inputs, 64), "--max-components", "3"]
        n_cubes, side = {"toy": (0, 0), "cube": (1, 32), "cubes": (3, 16)}[self.kind]
        for seed in range(n_cubes):
            cube = linenest.mock_cube(n_pixels=side, radius_arcsec=4 * side, seed=seed)
            cube.save(self.inputs / f"{seed}.fits", overwrite=True)
        return ["cube", self.inputs / "0.fits" if n_cubes == 1 else self.inputs]

    def clear(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def start(self, launcher=None, n_ranks=N_PROCESSES, workers=N_PROCESSES, flags=(), before=()):
        command = [*LINENEST, *self.arguments, "-o", self.output, "--workers", workers, *flags]
        if self.kind == "toy":
            settings = {"workers": workers, "task_s": 0.02, "n_padding_bytes": 10_000}
            command = toy_command(self.folder, n_tasks=N_TOY_TASKS, **settings)
        return Started([*before, *command], *[launcher(n_ranks)] if launcher else [])

    def is_as_unbroken(self):
        if self.kind == "toy":
            return self.output.read_bytes() == (self.unbroken / "out.npy").read_bytes()
        names = [file.relative_to(self.unbroken) for file in self.unbroken.rglob("*.h5")]
        return not any(differences(self.folder / name, self.unbroken / name) for name in names)

    def rerun(self):
        """Return whether the rerun ends well, redoing no more than was in flight."""
        if self.output.exists():  # the blow came after the rename
            return self.is_as_unbroken()
        has_begun = Path(f"{self.output}.journal").exists()
        counts = linenest.status(self.output).counts if has_begun else []
        status, err, _ = self.start(workers=1).finish()
        # The first stage that is run again must start from all that `status` saw done.
        begun = [done for done, total, _ in counts if done < total][:1]
        resumed = re.findall(r"Resuming: (\d+) of", err.replace(",", "")) or ["0"]
        kept_all = "100%" not in err or int(resumed[0]) >= sum(begun)
        n_redone = runs_of_each_task(self.folder).total() - N_TOY_TASKS
        return status == 0 and self.is_as_unbroken() and kept_all and n_redone <= 2 * N_PROCESSES


def kills(folder, arguments):
    """Strike at a moment drawn evenly from the whole run, its start and its writing included."""
    rng, outcomes, longest_s = random.Random(arguments.seed), Counter(), 0.0
    real = itertools.islice(itertools.cycle(["cube", "survey", "cubes"]), arguments.real)
    kinds = ["toy"] * arguments.toy + list(real)
    workflows = {kind: Workflow(kind, folder) for kind in set(kinds)}
    lasts_s = {}
    blows = itertools.cycle([*BLOWS[:3] * 3, *BLOWS[3:]])
    for kind, blow in zip(kinds, blows, strict=False):
        workflow, launcher = workflows[kind], rng.choice(LAUNCHERS)
        while True:  # until a blow lands
            workflow.clear()
            job, start_s = workflow.start(launcher), time.monotonic()
            try:
                job.process.wait(rng.uniform(0, lasts_s.get(kind, 1.5 if kind == "toy" else 8)))
                lasts_s[kind] = time.monotonic() - start_s
            except subprocess.TimeoutExpired:
                if job.strike(blow):
                    break
            job.finish()
        status, _, ending_s = job.finish()  # raises if a process stays
        longest_s = max(longest_s, ending_s)
        is_good = (status != 0 or workflow.output.exists()) and workflow.rerun()
        if not is_good:
            print(f"Failed: {kind}, {blow}, {launcher and launcher.__name__}, status {status}")
        outcomes[blow, is_good] += 1
    met = [
        report("Longest from a blow to no process", f"{longest_s:.1f} s", "10 s", longest_s < 10)
    ]
    for blow in BLOWS:
        n_good, n_bad = outcomes[blow, True], outcomes[blow, False]
        met.append(
            report(f"{blow}, then a rerun", f"{n_good} of {n_good + n_bad}", "all", not n_bad)
        )
    return all(met)


def disk(folder, arguments):
    """Cap the size of files so that the journal or the result meets it; tear the journal."""
    rng, met = random.Random(arguments.seed), []
    for kind in ("cube", "survey"):
        workflow = Workflow(kind, folder)
        whole_bytes = workflow.output.stat().st_size

        def fills_up(share, workflow=workflow, whole_bytes=whole_bytes):
            before = ["prlimit", f"--fsize={int(share * whole_bytes)}"]
            status, err, _ = workflow.start(workers=1, before=before).finish()
            return status == 1 and "Make room" in err and "Traceback" not in err

        workflow.clear()
        is_good = fills_up(0.2) and fills_up(0.98) and workflow.rerun()
        met.append(report(f"A full disk, twice: {kind}", str(is_good), "identical", is_good))
        workflow.clear()
        fills_up(0.5)
        journal = Path(f"{workflow.output}.journal", "fit.tasks")
        kept = journal.read_bytes()[: rng.randrange(journal.stat().st_size)]
        journal.write_bytes(kept + rng.randbytes(1000))
        is_good = workflow.start(workers=1).finish()[0] == 0 and workflow.is_as_unbroken()
        met.append(report(f"A torn journal: {kind}", str(is_good), "identical", is_good))
    return all(met)


def layouts(folder, arguments):
    """Divide one job in every way. The seven shards run at the same time."""
    met = []
    for kind in ("cube", "survey"):
        workflow = Workflow(kind, folder)
        ways = {"3 local workers": {"workers": 3}, "5 ranks": {"launcher": mpich, "n_ranks": 5}}
        ways |= {f"2 ranks, {each.__name__}": {"launcher": each} for each in LAUNCHERS[1:]}
        for name in [*ways, "7 shards"]:
            workflow.clear()
            if name in ways:
                workflow.start(**ways[name]).finish()
            else:
                shards = [workflow.start(workers=1, flags=["--shard", f"{i}/7"]) for i in range(7)]
                assert [shard.finish()[0] for shard in shards] == [0] * 7
                linenest.merge(workflow.output)
            is_same = workflow.is_as_unbroken()
            met.append(report(f"{kind}: {name}", str(is_same), "identical", is_same))
        met.append(_more_ranks_than_tasks(workflow))
    return all(met)


def _more_ranks_than_tasks(workflow):
    if workflow.kind == "survey":
        workflow.arguments[1] = write_catalogue(workflow.inputs, 2)
    flags = ["--region", 14, 18, 14, 18] * (workflow.kind == "cube")
    for launcher, folder in ((None, workflow.unbroken), (mpich, workflow.folder)):
        workflow.clear()
        workflow.start(launcher, n_ranks=4, workers=1, flags=flags).finish()
        workflow.output.replace(folder / workflow.output.name)
    is_same = workflow.is_as_unbroken()
    return report(f"{workflow.kind}: 4 ranks, 2 tasks", str(is_same), "identical", is_same)


def compile_once(folder, arguments):
    (folder / "stampede.py").write_text("def add(x):\n    return x + 1\n")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-c", STAMPEDE, str(arguments.processes)]
    said = Counter(subprocess.check_output(command, cwd=folder, env=environment, text=True))
    what, is_once = (
        f"{said['2']} processes start together",
        said == {"c": 1, "2": arguments.processes},
    )
    return report(what, f"{said['c']} compiled", "1", is_once)


def main():
    parts = {"kills": kills, "disk": disk, "layouts": layouts, "compile": compile_once}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--toy", type=int, default=54, help="blows at a toy job")
    parser.add_argument("--real", type=int, default=9, help="blows at cubes and surveys")
    parser.add_argument("--processes", type=int, default=200, help="that compile together")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        met = [parts[part](Path(name), arguments) for part in arguments.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
