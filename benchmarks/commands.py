"""Every command and its Python call, on a small and a large input: time, start-up and peak memory.

    python benchmarks/commands.py [WORD ...] [--folder FOLDER] [--seed 41] [--no-python]

Only the cases whose names hold one of the words are run; later cases read earlier ones' results,
which `--folder` keeps. Each runs in a new process with one worker, once its kernels are compiled.
Times are CPU seconds, also given as a multiple of starting Python with NumPy, astropy and h5py.
"""

import argparse
import gzip
import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "finder"))
import mock_quasars

BASELINE = [sys.executable, "-c", "import numpy, astropy.io.fits, h5py"]
# A fresh, small parent is needed: a child's peak memory starts from what its parent held.
COST_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""
CALL = """
import json, time
import numpy as np
import linenest
one = dict(workers=1, overwrite=True, quiet=True)
ends = []
for _ in range({n_calls}):
    linenest.{call}
    ends.append(time.process_time())
print(json.dumps(ends))
"""
ONE = "--workers 1 --overwrite --quiet"
OLD_CPU = {"NUMBA_CPU_NAME": "sandybridge", "NUMBA_CPU_FEATURES": ""}


@dataclass(frozen=True)
class Case:
    name: str
    command: str = ""
    call: str = ""
    is_small: bool = False  # then the call is repeated, which tells its start-up from its work
    before: tuple[str, ...] = ()  # commands that are not timed
    env: dict[str, str] = field(default_factory=dict)


def cube_case(what, stem, flags="", keywords="", **rest):
    path, output = (stem if "." in stem else f"{stem}.fits"), stem.split(".")[0]
    output += "-other" if flags or "." in stem or rest.get("env") else ""
    return Case(
        f"cube, {what}",
        f"cube {path} -o {output}.h5 {flags} {ONE}",
        f"fit_cube('{path}', 'call.h5', {keywords}**one)",
        **rest,
    )


def shards(command):
    return tuple(f"{command} -o merged.h5 --shard {index}/2 {ONE}" for index in range(2))


def presenting(what, stem, **rest):
    return [
        Case(
            f"report, {what}",
            f"report {stem}.h5 -o page.html --overwrite",
            f"write_report('{stem}.h5', 'page.html', overwrite=True)",
            **rest,
        ),
        Case(
            f"plot, {what}",
            f"plot {stem}.h5 -o figure.png --overwrite",
            f"load('{stem}.h5').plot('figure.png')",
            **rest,
        ),
        Case(
            f"export, {what}",
            f"export {stem}.h5 -o {stem}-files --overwrite",
            f"export('{stem}.h5', '{stem}-files', overwrite=True)",
            **rest,
        ),
    ]


def both_sizes(name, command, call, small, large):
    """Return two cases; each size is a description, and what to put for `@`."""
    return [
        Case(f"{name}, {what}", command.replace("@", it), call.replace("@", it), is_small)
        for (what, it), is_small in ((small, True), (large, False))
    ]


SMALL, LARGE = ("24 x 24 x 80", "small"), ("128 x 128 x 100", "large")
CASES = [
    Case("--help", "--help"),
    Case("demo", f"demo -o demo {ONE}"),
    *both_sizes(
        "mock cube",
        "mock cube -o mock.fits --n-pixels @ --overwrite",
        "mock_cube(n_pixels=@)",
        ("32 x 32 x 100", "32"),
        ("256 x 256 x 100", "256"),
    ),
    Case("fit_profile, 80 channels", "", "fit_profile(*np.load('80.npy'))", True),
    Case("fit_profile, 2,000 channels", "", "fit_profile(*np.load('2000.npy'))", True),
    cube_case(*SMALL, is_small=True),
    cube_case(*LARGE),
    cube_case("48 x 48 x 100", "medium"),
    cube_case("48 x 48 x 100, .fits.gz", "medium.fits.gz"),
    cube_case("48 x 48 x 100, M = 8", "medium", "--max-components 8", "max_components=8, "),
    cube_case("48 x 48 x 100, evidence", "medium", "--select evidence", "select='evidence', "),
    cube_case(
        "48 x 48 x 100, Sandy Bridge code",
        "medium",
        before=(f"cube small.fits -o call.h5 {ONE}",),
        env=OLD_CPU,
    ),
    cube_case("24 x 24 x 2,000, narrow lines", "long"),
    cube_case("300 x 300 x 100, 99% empty", "empty"),
    *both_sizes(
        "classify",
        f"classify @.h5 -o classed.h5 {ONE}",
        "classify('@.h5', 'classed.h5', overwrite=True, quiet=True)",
        SMALL,
        LARGE,
    ),
    *both_sizes(
        "calibrate",
        f"calibrate large.fits -o calibration.h5 --injections @ {ONE}",
        "calibrate('large.fits', injections=@, **one)",
        ("200 injections", "200"),
        ("3,000 injections", "3000"),
    ),
    *presenting(*SMALL, is_small=True),
    *presenting(*LARGE),
    *both_sizes(
        "rings",
        f"rings @-files/bulk_velocity.fits -o rings.h5 {ONE}",
        "fit_rings('@-files/bulk_velocity.fits', quiet=True)",
        ("24 x 24", "small"),
        ("128 x 128", "large"),
    ),
    Case("run, a job for the small cube", f"run job.toml {ONE}", "run('job.toml', **one)", True),
    Case("merge, small cube", f"merge merged.h5 {ONE}", before=shards("cube small.fits")),
    Case("status, small cube", "status small.h5", "status('small.h5')", True),
    Case(
        "absorber, a survey spectrum",
        f"absorber few/0.txt -o one.h5 --ion CIV --z 2.4 --fwhm 150 {ONE}",
        "fit_absorber('few/0.txt', ion='CIV', z=2.4, fwhm=150)",
        True,
    ),
    Case(
        "absorber, 200,000 echelle pixels",
        f"absorber echelle.txt -o echelle.h5 --ion CIV --z 2.4 --fwhm 7 {ONE}",
        "fit_absorber('echelle.txt', ion='CIV', z=2.4, fwhm=7)",
        True,
    ),
    *both_sizes(
        "mock profiles",
        "mock profiles -o mocks@.h5 -n @ --overwrite --quiet",
        "mock_profiles(@, quiet=True)",
        ("10", "10"),
        ("300,000", "300000"),
    ),
    Case(
        "survey, 10 mocks",
        f"survey mocks10.h5 -o ten.h5 {ONE}",
        "fit_survey('mocks10.h5', **one)",
        True,
    ),
    Case(
        "survey, 300 mocks",
        f"survey mocks300.h5 -o survey.h5 {ONE}",
        "fit_survey('mocks300.h5', **one)",
        before=("mock profiles -o mocks300.h5 -n 300 --overwrite --quiet",),
    ),
    Case("merge, 300 systems", f"merge merged.h5 {ONE}", before=shards("survey mocks300.h5")),
    Case("status, 300 systems", "status survey.h5", "status('survey.h5')", True),
    *presenting("one absorber", "one", is_small=True),
    *presenting("300 systems", "survey"),
    *both_sizes(
        "mock train",
        "mock train library@.csv -o model.h5 --overwrite --quiet",
        "train_profiles('library@.csv', quiet=True)",
        ("200 systems", "200"),
        ("1,000 systems", "1000"),
    ),
    *both_sizes(
        "search",
        f"search @/quasars.csv -o search.h5 {ONE}",
        "search('@/quasars.csv', **one)",
        ("2 quasars", "few"),
        ("60 quasars", "many"),
    ),
    Case(
        "search, 200,000 echelle pixels",
        f"search echelle.csv -o search.h5 {ONE}",
        "search('echelle.csv', **one)",
    ),
]


def write_cubes(folder, seed):
    shapes = {
        "small": {"n_pixels": 24, "n_channels": 80, "radius_arcsec": 110},
        "medium": {"n_pixels": 48, "radius_arcsec": 220},
        "large": {"n_pixels": 128, "radius_arcsec": 560},
        "long": {"n_pixels": 24, "n_channels": 2000, "radius_arcsec": 110},
        "empty": {"n_pixels": 300, "radius_arcsec": 200},
    }
    for name, shape in shapes.items():
        mock = linenest.mock_cube(seed=seed, inc=48, pa=200, vmax=115, snr=9, **shape)
        mock.save(folder / f"{name}.fits", overwrite=True)
    (folder / "medium.fits.gz").write_bytes(gzip.compress((folder / "medium.fits").read_bytes()))
    (folder / "job.toml").write_text('command = "cube"\ncube = "small.fits"\noutput = "job.h5"\n')
    for n_channels in (80, 2000):
        velocity_kms = 2.0 * (np.arange(n_channels) - n_channels / 2)
        lines = [
            peak * np.exp(-0.5 * (velocity_kms / sigma) ** 2) for peak, sigma in ((9, 3), (5, 12))
        ]
        noise = np.random.default_rng(seed).normal(size=n_channels)
        np.save(folder / f"{n_channels}.npy", [velocity_kms, sum(lines) + noise])


def write_quasars(folder, seed):
    rng = np.random.default_rng(seed)

    def quasar(**instrument):
        systems = [
            (ion, z, mock_quasars.random_components(rng, rng.uniform(1.8, 2.4), ion))
            for ion, z in (("CIV", 2.4), ("MgII", rng.uniform(0.8, 2.0)))
        ]
        return mock_quasars.quasar(2.7, systems, seed=rng.integers(2**31), **instrument)

    for name, n_quasars in (("few", 2), ("many", 60)):
        (folder / name).mkdir(exist_ok=True)
        for index in range(n_quasars):
            mock_quasars.save(folder / name / f"{index}.txt", quasar(snr=rng.uniform(8, 20)))
        rows = "".join(f"{index}.txt,2.7,150\n" for index in range(n_quasars))
        (folder / name / "quasars.csv").write_text("spectrum,z_qso,fwhm_kms\n" + rows)
    echelle = quasar(snr=25, fwhm_kms=7.0, wave_aa=np.geomspace(3100, 10_000, 200_000))
    mock_quasars.save(folder / "echelle.txt", echelle)
    (folder / "echelle.csv").write_text("spectrum,z_qso,fwhm_kms\nechelle.txt,2.7,7\n")
    for n_systems in (200, 1000):
        rows = [
            f"{index},{logn:.3f},{velocity_kms:.1f},{b_kms:.1f}\n"
            for index in range(n_systems)
            for logn, velocity_kms, b_kms in mock_quasars.random_components(
                rng, rng.uniform(1.0, 1.9), "CIV"
            )
        ]
        (folder / f"library{n_systems}.csv").write_text("id,logn,dv_kms,b\n" + "".join(rows))


def cost(command, folder, env):
    """Return CPU seconds and peak MB."""
    printed = subprocess.check_output(
        [sys.executable, "-c", COST_OF, *command], cwd=folder, env=env
    )
    return tuple(map(float, printed.split()))


def measure(case, folder, baseline_s, *, with_python):
    env, cells = os.environ | case.env, [""] * 5
    for command in (*case.before, case.command):
        if command:
            seconds, peak_mb = cost(
                [sys.executable, "-m", "linenest", *shlex.split(command)], folder, env
            )
            cells[:3] = f"{seconds:.1f}", f"{seconds / baseline_s:.0f}", f"{peak_mb:.0f}"
    if case.call and (with_python or not case.command):
        script = CALL.format(call=case.call, n_calls=1 + case.is_small)
        ends = json.loads(
            subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=env)
        )
        cells[3] = f"{ends[0]:.1f}"
        if case.is_small:
            cells[4] = f"{ends[1] - ends[0]:.2g}"
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seed", type=int, default=41)
    parser.add_argument("--no-python", action="store_true", help="time only the commands")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "library1000.csv").exists():
            write_cubes(folder, arguments.seed)
            write_quasars(folder, arguments.seed)
        for case in CASES:
            if case.name in ("cube, 24 x 24 x 80", "search, 2 quasars", "mock profiles, 10"):
                measure(case, folder, 1.0, with_python=False)  # compiles, if need be
        baseline_s = min(cost(BASELINE, folder, os.environ)[0] for _ in range(3))
        print(f"The baseline takes {baseline_s:.2f} s.\n")
        print("| Case | Command, s | Over the baseline | Peak, MB | Python, s | Called again, s |")
        print("|---|---|---|---|---|---|")
        for case in CASES:
            if any(word in case.name for word in arguments.words or [""]):
                cells = measure(case, folder, baseline_s, with_python=not arguments.no_python)
                print("|", " | ".join([case.name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
