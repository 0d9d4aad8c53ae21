"""The thick disc and the classes, with default settings.

    python benchmarks/disc_accuracy.py [alone] [survey] [classes] [real --data FOLDER]

`--data` is a folder with `cubes/` and SPARC's `curves/`. Decompositions found in `--output` are
kept, and only classified again. The exit status is 1 if a target is missed. `--quick` only shows
that the script works.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from astropy.table import Table
from disc_mocks import CHANNEL_KMS, VSYS_KMS, Galaxy, observe, random_galaxy, source_mask
from table import report

import linenest
from linenest.cube.disc.cutout import Observation
from linenest.cube.disc.fit import fit_disc
from linenest.cube.disc.start import Gas
from linenest.cube.options import ClassifyOptions
from linenest.rings.field import Frame

SPARC_INC = {"ngc2403": 63, "ngc2903": 66, "ngc6946": 38}
OTHERS = "eso121-g6", "ngc4324", "eridanus9", "eridanus20"


def fit_alone(galaxy, change=lambda data: data, **options):
    """Fit a disc from the moments of its cube, with no decomposition."""
    cube = observe(galaxy)
    data, mask = change(cube.data), source_mask(cube).data > 0
    velocity = VSYS_KMS + CHANNEL_KMS * (np.arange(len(data)) - (len(data) - 1) / 2)
    footprint = (mask & np.isfinite(data)).sum(axis=0) > 2
    lines, (y, x) = (np.abs(np.nan_to_num(data)) * mask)[:, footprint], np.nonzero(footprint)
    flux = lines.sum(axis=0, dtype=float)
    mean = velocity @ lines / flux
    width = np.sqrt(velocity**2 @ lines / flux - mean**2)
    frame = Frame(np.array([x.mean(), y.mean()]), np.diag([-6.0, 6.0]), np.eye(2) * 12.74**2)
    noise = np.where(np.isnan(data), np.inf, np.nanmax(data) / 10).astype(np.float32)

    def read(y, x):
        return np.nan_to_num(data[:, y, x]), noise[:, y, x]

    seen = Observation(velocity, CHANNEL_KMS, footprint.shape, read)
    gas = Gas(x * 1.0, y * 1.0, mean, width, flux * CHANNEL_KMS)
    return fit_disc(gas, footprint, frame, seen, ClassifyOptions(**options))


def speed_miss(rings, galaxy):
    """Return the error of the speed at 0.7 of the radius and its quoted size, both as shares."""
    if not rings.trustworthy:
        return np.nan, np.nan
    radius, table = 0.7 * galaxy.radius_arcsec, rings.table
    speed, error = (
        np.interp(radius, table["radius_arcsec"], table[c], right=np.nan)
        for c in ("vrot", "vrot_err")
    )
    return speed / galaxy.speed(radius) - 1, error / galaxy.speed(radius)


def fitted(name: str, cube, mask, arguments: argparse.Namespace, **options):
    """Return a result, and the CPU seconds of its rings and classes."""
    path = arguments.output / f"{name}.h5"
    if not path.exists():
        linenest.fit_cube(cube, path, mask, arguments.workers, quiet=True, reference="none")
    start_s = time.process_time()
    options |= {"cube": cube, "reference": "auto", "quiet": True}
    result = linenest.classify(linenest.load(path), **options)
    return result, time.process_time() - start_s


def scores(rings, galaxy: Galaxy, seconds: float) -> dict:
    miss, error = speed_miss(rings, galaxy)
    found = {
        "speed_miss": miss,
        "speed_err": error,
        "seconds": seconds,
        "reason": rings.reason[:60],
    }
    return galaxy._asdict() | found | {"inc_miss": rings.inc - galaxy.inc, "inc_err": rings.inc_err}


def measure(name: str, galaxy: Galaxy, arguments: argparse.Namespace) -> dict:
    cube = observe(galaxy)
    result, seconds = fitted(name, cube, source_mask(cube), arguments)
    flux = dict(result.totals.iterrows("name", "flux"))
    shares = {kind: flux.get(kind, np.nan) / flux["model"] for kind in ("non_circular", "cold")}
    quality = str(result.read_table("galaxy")["quality"][0])
    return scores(result.rings, galaxy, seconds) | shares | {"quality": quality}


def judged(table: Table, path: Path) -> bool:
    table.write(path, overwrite=True)
    share = np.mean(np.abs(table["speed_miss"]) < 0.1)
    met = [report("Speed at 0.7 R within 10%", f"{share:.0%} of {len(table)}", "90%", share >= 0.9)]
    for name in ("speed", "inc"):
        share = np.mean(np.abs(table[f"{name}_miss"]) < table[f"{name}_err"])
        is_met = 0.6 <= share <= 0.76
        met.append(report(f"True {name} within one error", f"{share:.0%}", "60% to 76%", is_met))
    seconds = np.median(table["seconds"])
    return all([*met, report("Median CPU time", f"{seconds:.2f} s", "1.5 s", seconds < 1.5)])


def alone(arguments: argparse.Namespace) -> bool:
    """200 clumpy and lopsided discs, each started from its moments. The time includes making it."""
    rows = []
    for galaxy in map(random_galaxy, range(100, 102 if arguments.quick else 300)):
        start_s = time.process_time()
        rows.append(scores(fit_alone(galaxy), galaxy, time.process_time() - start_s))
    return judged(Table(rows), arguments.output / "alone.ecsv")


def survey(arguments: argparse.Namespace) -> bool:
    """Other such discs, through the whole pipeline. The time is that of `classify`."""
    seeds = range(2 if arguments.quick else arguments.count)
    table = Table([measure(f"disc-{seed}", random_galaxy(seed), arguments) for seed in seeds])
    good = np.abs(table["speed_miss"][table["quality"] == "good"])
    worst = good.max(initial=0)
    is_met = report(f"The worst of {good.size} good ones", f"{worst:.1%}", "15%", worst < 0.15)
    return judged(table, arguments.output / "survey.ecsv") and is_met


def classes(arguments: argparse.Namespace) -> bool:
    """Circular discs of one dispersion, and discs of ten beams with a quarter lagging."""
    circular = [
        Galaxy(radius, inc, vmax=1.4 * radius, brightness=brightness, seed=inc)
        for radius, brightness in ((60, 1), (120, 1), (90, 5))
        for inc in (25, 45, 60, 75, 88)
    ]
    lagging = [
        Galaxy(150, inc, brightness=brightness, lagging=0.25, seed=inc)
        for brightness in (1, 2)
        for inc in (45, 60, 75)
    ]
    few = slice(1 if arguments.quick else None)
    plain, layered = (
        Table([measure(f"{kind}-{n}", each, arguments) for n, each in enumerate(galaxies[few])])
        for kind, galaxies in (("circular", circular), ("lagging", lagging))
    )
    for table in (plain, layered):
        shown = table["radius_arcsec", "inc", "brightness", "non_circular", "cold", "speed_miss"]
        shown.round(3)
        shown.pprint_all()
    met = [
        report(f"Circular discs: {name}", f"{most:.1%} at most", "under 4%", most < 0.04)
        for name in ("non_circular", "cold")
        for most in [plain[name].max()]
    ]
    found, miss = layered["non_circular"].min() / 0.25, np.abs(layered["speed_miss"]).max()
    met.append(
        report("Lagging gas called non-circular", f"{found:.0%} at least", "50%", found > 0.5)
    )
    return all([*met, report("Speed with lagging gas", f"within {miss:.1%}", "5%", miss < 0.05)])


def real(arguments: argparse.Namespace) -> bool:
    """Compare speeds along the line of sight with SPARC's, by each method."""
    met, cubes = [], arguments.data / "cubes"
    for name, inc in SPARC_INC.items():
        path = arguments.data / "curves" / f"{name.upper()}_rotmod.dat"
        distance_mpc = float(path.read_text().split("=")[1].split()[0])
        radius_kpc, sparc_kms = np.loadtxt(path, usecols=(0, 1), unpack=True)
        for disc in ("auto", "3d"):
            options = {"disc": disc, "fix": {"inc": inc}}
            result, seconds = fitted(name, cubes / f"{name}.fits", None, arguments, **options)
            rings, what = result.rings, f"{name}, --disc {disc}"
            if not rings.trustworthy:
                met.append(report(what, rings.reason, "a curve", False))
                continue
            beam = rings.beam.major_arcsec if rings.beam else result.header.pixel_arcsec
            table = rings.table[rings.table["radius_arcsec"] > 2 * beam]
            radius = table["radius_arcsec"] * distance_mpc / 206.265
            miss = table["vrot"] / np.interp(radius, radius_kpc, sparc_kms, right=np.nan) - 1
            measured = f"{np.nanmin(miss):+.1%} to {np.nanmax(miss):+.1%}"
            measured += f" by {rings.method}, in {seconds:.1f} s"
            met.append(report(what, measured, "7%", np.nanmax(np.abs(miss)) < 0.07))
    for name in OTHERS:
        mask = cubes / f"{name}_mask.fits.gz"
        rings = fitted(name, cubes / f"{name}.fits", mask if mask.exists() else None, arguments)[
            0
        ].rings
        measured = rings.reason or f"inc {rings.inc:.0f}, {np.nanmax(rings.table['vrot']):.0f} km/s"
        met.append(report(name, measured, "a curve", rings.trustworthy))
    return all(met)


def main() -> int:
    parts = {"alone": alone, "survey": survey, "classes": classes, "real": real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/disc-accuracy"))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--count", type=int, default=47, help="discs in the survey")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--quick", action="store_true", help="fit only a few of the cubes")
    arguments = parser.parse_args()
    if "real" in arguments.parts and not arguments.data:
        parser.error("the real cubes need --data")
    arguments.output.mkdir(parents=True, exist_ok=True)
    chosen = arguments.parts or list(parts)[: 4 if arguments.data else 3]
    met = [parts[name](arguments) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
