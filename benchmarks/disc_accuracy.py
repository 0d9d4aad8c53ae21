"""The thick disc and the classes, through the whole pipeline with default settings.

    python benchmarks/disc_accuracy.py [survey] [classes] [real --data FOLDER]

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
from disc_mocks import Galaxy, observe, random_galaxy, source_mask
from table import report

import linenest

SPARC_INC = {"ngc2403": 63, "ngc2903": 66, "ngc6946": 38}
OTHERS = "eso121-g6", "ngc4324", "eridanus9", "eridanus20"


def fitted(name: str, cube, mask, arguments: argparse.Namespace, **options):
    """Return a result, and the CPU seconds of its rings and classes."""
    path = arguments.output / f"{name}.h5"
    if not path.exists():
        linenest.fit_cube(cube, path, mask, arguments.workers, quiet=True, reference="none")
    start_s = time.process_time()
    options |= {"cube": cube, "reference": "auto", "quiet": True}
    result = linenest.classify(linenest.load(path), **options)
    return result, time.process_time() - start_s


def measure(name: str, galaxy: Galaxy, arguments: argparse.Namespace) -> dict:
    cube = observe(galaxy)
    result, seconds = fitted(name, cube, source_mask(cube), arguments)
    rings, radius = result.rings, 0.7 * galaxy.radius_arcsec
    speed, error = (
        np.interp(radius, rings.table["radius_arcsec"], rings.table[column], right=np.nan)
        if rings.trustworthy
        else np.nan
        for column in ("vrot", "vrot_err")
    )
    flux = dict(result.totals.iterrows("name", "flux"))
    return galaxy._asdict() | {
        "method": rings.method,
        "speed_miss": speed / galaxy.speed(radius) - 1,
        "speed_err": error / galaxy.speed(radius),
        "inc_miss": rings.inc - galaxy.inc,
        "inc_err": rings.inc_err,
        "non_circular": flux.get("non_circular", np.nan) / flux["model"],
        "cold": flux["cold"] / flux["model"],
        "seconds": seconds,
        "reason": rings.reason[:60],
    }


def survey(arguments: argparse.Namespace) -> bool:
    """Clumpy and lopsided discs, 3 to 9 beams across and inclined 35 degrees or more."""
    seeds = range(2 if arguments.quick else arguments.count)
    table = Table([measure(f"disc-{seed}", random_galaxy(seed), arguments) for seed in seeds])
    table.write(arguments.output / "survey.ecsv", overwrite=True)
    share = np.mean(np.abs(table["speed_miss"]) < 0.1)
    met = [report("Speed at 0.7 R within 10%", f"{share:.0%} of {len(table)}", "90%", share >= 0.9)]
    for name in ("speed", "inc"):
        share = np.mean(np.abs(table[f"{name}_miss"]) < table[f"{name}_err"])
        is_met = 0.6 <= share <= 0.76
        met.append(report(f"True {name} within one error", f"{share:.0%}", "60% to 76%", is_met))
    seconds = np.median(table["seconds"])
    met.append(
        report("CPU for both fits and the classes", f"{seconds:.2f} s", "1.5", seconds < 1.5)
    )
    return all(met)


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
    parts = {"survey": survey, "classes": classes, "real": real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/disc-accuracy"))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--count", type=int, default=200, help="discs in the survey")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--quick", action="store_true", help="fit only a few of the cubes")
    arguments = parser.parse_args()
    if "real" in arguments.parts and not arguments.data:
        parser.error("the real cubes need --data")
    arguments.output.mkdir(parents=True, exist_ok=True)
    chosen = arguments.parts or list(parts)[: 3 if arguments.data else 2]
    met = [parts[name](arguments) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
