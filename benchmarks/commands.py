"""Every command and its Python call, on a small and a large input: time, start-up and peak memory.

    python benchmarks/commands.py [WORD ...] [--folder FOLDER] [--seed 41] [--docs]

Only the cases whose names hold one of the words are run, after any whose results they read.
`--folder` keeps those, and `--docs` puts the rows into the table of docs/speed.md. Each case runs
in a new process with one worker, once its kernels are compiled. Small ones also run in Python.
Times are CPU seconds, also given as a multiple of starting Python with NumPy, astropy and h5py.
"""

import argparse
import gzip
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from table import cost

import linenest
from linenest_kernels.backend.cache import cache_folder

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "finder"))
import mock_quasars

BASELINE = [sys.executable, "-c", "import numpy, astropy.io.fits, h5py"]
DOCS = Path(__file__).resolve().parents[1] / "docs" / "speed.md"
HEAD = [
    "| Case | Command, s | Over the baseline | Peak, MB | Python, s | Called again, s |",
    "|---|---|---|---|---|---|",
]
CALL = """
import json, time
import numpy as np
import linenest
one = dict(workers=1, overwrite=True, quiet=True)
ends = []
for _ in range(2):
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
    is_small: bool = False  # then the call is made twice, which tells its start-up from its work
    before: tuple[str, ...] = ()  # commands that are not timed
    env: dict[str, str] = field(default_factory=dict)

    @property
    def title(self):
        """The name with its command in the type of code."""
        return re.sub(r"^[^,]+", r"`\g<0>`", self.name)


def cube_case(what, stem, flags="", **rest):
    path, output = (stem if "." in stem else f"{stem}.fits"), stem.split(".")[0]
    output += "-other" if flags or "." in stem or rest.get("env") else ""
    command = f"cube {path} -o {output}.h5 {flags} {ONE}"
    return Case(f"cube, {what}", command, f"fit_cube('{path}', 'call.h5', **one)", **rest)


def echelle_case(what, flags, **rest):
    return Case(f"absorber, {what}", f"absorber echelle.txt --fwhm 7 {flags} {ONE}", **rest)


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
    cube_case("48 x 48 x 100, `--spatial off`", "medium", "--spatial off"),
    cube_case("48 x 48 x 100, `--disc 3d`", "medium", "--disc 3d"),
    cube_case("48 x 48 x 100, M = 8", "medium", "--max-components 8"),
    cube_case("48 x 48 x 100, evidence", "medium", "--select evidence"),
    cube_case("48 x 48 x 100, Sandy Bridge code", "medium", env=OLD_CPU),
    cube_case("24 x 24 x 2,000, narrow lines", "long"),
    cube_case("300 x 300 x 100, 99% empty", "empty"),
    cube_case(
        "24 x 24 x 80, `--line hermite`, M = 1", "small", "--line hermite --max-components 1"
    ),
    cube_case(
        "24 x 24, `--line halpha`, M = 2",
        "halpha",
        "--line halpha --resolving-power 2900 --max-components 2",
    ),
    cube_case("16 x 16, `--line NH3-11`, M = 2", "ammonia", "--line NH3-11 --max-components 2"),
    Case("cube, a folder of 8 cubes of 16 x 16 x 80", f"cube field -o field.h5 {ONE}"),
    Case("report, 8 cubes", "report field.h5 -o page.html --overwrite"),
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
    echelle_case(
        "200,000 echelle pixels",
        "--ion CIV --z 2.4 -o echelle.h5",
        call="fit_absorber('echelle.txt', ion='CIV', z=2.4, fwhm=7)",
        is_small=True,
    ),
    echelle_case("echelle, two of `--phase`", "--z 2.4 --phase CIV --phase SiII -o phases.h5"),
    echelle_case("echelle, `--ion all`", "--z 2.4 --ion all -o all.h5"),
    echelle_case("echelle, `--model` of 2 ions", "--model model.csv -o given.h5"),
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
    plain = {"cold_share": 0, "warm_share": 0}
    shapes["halpha"] = plain | {"line": "halpha", "n_pixels": 24, "radius_arcsec": 110}
    shapes["halpha"] |= {"vsys": 9000, "channel_kms": 55, "dispersion": 70}
    shapes["ammonia"] = plain | {"line": "NH3-11", "n_pixels": 16, "radius_arcsec": 70}
    shapes["ammonia"] |= {"vsys": 7, "channel_kms": 0.2, "dispersion": 0.3, "vmax": 1}
    for index in range(8):
        shapes[f"field/{index}_cube"] = {"n_pixels": 16, "n_channels": 80, "radius_arcsec": 60}
        shapes[f"field/{index}_cube"] |= {"seed": seed + index, "inc": 35 + 6 * index}
    (folder / "field").mkdir(exist_ok=True)
    for name, shape in shapes.items():
        usual = {"seed": seed, "inc": 48, "pa": 200, "vmax": 115, "snr": 9}
        mock = linenest.mock_cube(**usual | shape)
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

    def system(ion, z):
        return ion, z, mock_quasars.random_components(rng, rng.uniform(1.8, 2.4), ion)

    def quasar(*systems, **instrument):
        systems = [*(systems or [system("CIV", 2.4)]), system("MgII", rng.uniform(0.8, 2.0))]
        return mock_quasars.quasar(2.7, systems, seed=rng.integers(2**31), **instrument)

    for name, n_quasars in (("few", 2), ("many", 60)):
        (folder / name).mkdir(exist_ok=True)
        for index in range(n_quasars):
            mock_quasars.save(folder / name / f"{index}.txt", quasar(snr=rng.uniform(8, 20)))
        rows = "".join(f"{index}.txt,2.7,150\n" for index in range(n_quasars))
        (folder / name / "quasars.csv").write_text("spectrum,z_qso,fwhm_kms\n" + rows)
    systems = system("CIV", 2.4), system("SiII", 2.4)
    rows = [
        f"{ion},{(1 + z) * np.exp(velocity_kms / 299_792.458) - 1:.6f},{logn:.1f},{b_kms:.0f}\n"
        for ion, z, components in systems
        for logn, velocity_kms, b_kms in components
    ]
    (folder / "model.csv").write_text("ion,z,logn,b\n" + "".join(rows))
    echelle = quasar(*systems, snr=25, fwhm_kms=7.0, wave_aa=np.geomspace(3100, 10_000, 200_000))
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


def make_inputs_of(case, folder):
    """Run, untimed, the earlier cases that write what this one reads and the folder lacks."""
    read = re.sub(r"-o \S+", "", " ".join([case.command, *case.before])).replace("/", " ").split()
    for earlier in CASES[: CASES.index(case)]:
        made = re.search(r"-o (\S+)", earlier.command)
        if made and made[1] in read and not (folder / made[1]).exists():
            make_inputs_of(earlier, folder)
            run(earlier, folder)


def run(case, folder):
    """Return the CPU seconds and peak MB of a case's command, once more if it had to compile."""
    kernels = cache_folder().parent
    for _ in range(2):
        n_compiled = len(list(kernels.rglob("*.nbc")))
        for command in (*case.before, case.command):
            arguments = [sys.executable, "-m", "linenest", *shlex.split(command)]
            used = cost(arguments, folder, os.environ | case.env)
        if len(list(kernels.rglob("*.nbc"))) == n_compiled:
            break
    return used


def measure(case, folder, baseline_s):
    cells = [""] * 5
    make_inputs_of(case, folder)
    if case.command:
        seconds, peak_mb = run(case, folder)
        cells[:3] = (
            f"{seconds:.1f}",
            f"{seconds / baseline_s:.{int(seconds < baseline_s)}f}",
            f"{peak_mb:.0f}",
        )
    if case.is_small:
        script = CALL.format(call=case.call)
        ends = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=folder))
        cells[3:] = f"{ends[0]:.1f}", f"{ends[1] - ends[0]:.2g}"
    return " ".join(["|", " | ".join([case.title, *cells]), "|"])


def write_docs(rows, baseline_s):
    """Replace the table's rows that were measured, and keep those of the other cases."""
    text = DOCS.read_text()
    table = re.search(re.escape(HEAD[0]) + r"\n(\|.*\n)+", text)[0]
    by_name = {row.split(" | ")[0][2:]: row for row in [*table.splitlines(), *rows]}
    rows = [by_name[case.title] for case in CASES if case.title in by_name]
    text = re.sub(r"h5py: [\d.]+ s", f"h5py: {baseline_s:.2f} s", text)
    DOCS.write_text(text.replace(table, "\n".join([*HEAD, *rows, ""])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seed", type=int, default=41)
    parser.add_argument("--docs", action="store_true", help="put the rows into docs/speed.md")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "library1000.csv").exists():
            write_cubes(folder, arguments.seed)
            write_quasars(folder, arguments.seed)
        baseline_s, rows = min(cost(BASELINE)[0] for _ in range(3)), []
        print(f"The baseline takes {baseline_s:.2f} s.\n", *HEAD, sep="\n")
        for case in CASES:
            if any(word in case.name for word in arguments.words or [""]):
                rows.append(measure(case, folder, baseline_s))
                print(rows[-1], flush=True)
    if arguments.docs:
        write_docs(rows, baseline_s)


if __name__ == "__main__":
    main()
