"""A long catalogue: a worker's memory against the number of rows, and two MPI ranks against one.

python benchmarks/absorber_scaling.py memory [-n ROWS] [--tasks TASKS]
python benchmarks/absorber_scaling.py ranks [-n ROWS]
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from absorber_survey import FWHM_KMS, Z, survey_mock

import linenest
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.survey import SurveyJob
from linenest.atomic.lines import LineList
from linenest.io.catalogue import open_catalogue

N_SPECTRA = 100
WORKER = """
import pickle, sys
job = pickle.load(sys.stdin.buffer)
job.warm_up()
n_tasks = -(-job.catalogue.n_rows // job.rows_per_task)
for index in range(0, n_tasks, max(n_tasks // int(sys.argv[1]), 1)):
    job.run_task(index)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def write_catalogue(folder, n_rows):
    for index in range(N_SPECTRA):
        np.savetxt(folder / f"{index}.txt", np.transpose(survey_mock(index)[0]))
    rows = (f"J{row:08d},{row % N_SPECTRA}.txt,CIV,{Z},{FWHM_KMS}\n" for row in range(n_rows))
    (folder / "list.csv").write_text("id,spectrum,ion,z,fwhm_kms\n" + "".join(rows))
    return folder / "list.csv"


def memory(folder, arguments):
    """Give a fresh process the job as a worker gets it, and tasks from all along the catalogue."""
    options = AbsorberOptions(max_components=3, samples=100)
    for n_rows in (1000, arguments.n or 100_000):
        with open_catalogue(write_catalogue(folder, n_rows)) as catalogue:
            job = pickle.dumps(SurveyJob(catalogue, 64, LineList.load(), options, True, {}))
            command = [sys.executable, "-c", WORKER, str(arguments.tasks)]
            peak_kb = subprocess.run(command, input=job, stdout=subprocess.PIPE, check=True).stdout
        print(
            f"{n_rows} rows: the job is {len(job)} bytes; peak memory {int(peak_kb) / 1024:.0f} MB"
        )


def ranks(folder, arguments):
    catalogue, seconds = write_catalogue(folder, arguments.n or 4000), []
    for n_ranks in (1, 2):
        launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(n_ranks), sys.executable]
        flags = ["-o", folder / f"{n_ranks}.h5", "--max-components", "3", "--workers", "1"]
        start = time.perf_counter()
        subprocess.run([*launcher, "-m", "linenest", "survey", catalogue, *flags], check=True)
        seconds.append(time.perf_counter() - start)
    one, two = (linenest.load(folder / f"{n_ranks}.h5") for n_ranks in (1, 2))
    same = all(one[p].tobytes() == two[p].tobytes() for p in ("absorbers", "samples/components"))
    print(f"{seconds[0]:.1f} s on one rank, {seconds[1]:.1f} s on two: ", end="")
    print(f"{seconds[0] / seconds[1]:.2f} times as fast; identical: {same}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["memory", "ranks"])
    parser.add_argument("-n", type=int)
    parser.add_argument("--tasks", type=int, default=8, help="that the worker runs, of 64 rows")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"memory": memory, "ranks": ranks}[parsed.test](Path(scratch), parsed)
