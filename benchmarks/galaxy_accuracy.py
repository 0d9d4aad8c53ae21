"""What is measured of a whole galaxy, against known truths, with default settings.

    python benchmarks/galaxy_accuracy.py [products] [frames] [foreground] [clouds]

Decompositions found in `--output` are kept, and are shared with disc_accuracy.py. The exit status
is 1 if a target is missed. `--quick` only shows that the script works.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from astropy.io import fits
from disc_accuracy import fitted
from disc_mocks import Galaxy, observe, random_galaxy, source_mask
from galaxy_mocks import (
    REDSHIFT,
    at_redshift,
    true_circular_speed,
    true_density,
    true_flux,
    true_hi_radius,
    true_profile,
    true_width,
    turbulent_cloud,
    with_foreground,
)
from table import report

import linenest

DISTANCE_MPC = 20.0


def products(arguments: argparse.Namespace) -> bool:
    """Each number's median miss and its errors' coverage, and the speeds of each grade."""
    found, graded = defaultdict(list), defaultdict(list)
    for seed in range(2 if arguments.quick else arguments.count):
        galaxy = random_galaxy(seed)
        cube, profile, stretch = observe(galaxy), true_profile(galaxy), 1 + REDSHIFT
        result = fitted(f"disc-{seed}", cube, source_mask(cube), arguments, distance=DISTANCE_MPC)[
            0
        ]
        row, table = result.galaxy[0], result.rings.table
        truths = {
            "w50": stretch * true_width(profile, 0.5),
            "w20": stretch * true_width(profile, 0.2),
        }
        truths |= {"flux_profile": true_flux(galaxy), "hi_radius_arcsec": true_hi_radius(galaxy)}
        miss = np.nan
        if len(table := table[np.isfinite(table["vrot"])]):
            radius, at = np.asarray(table["radius_arcsec"]), 0.7 * galaxy.radius_arcsec
            speed, vcirc = (
                stretch * galaxy.speed(radius),
                stretch * true_circular_speed(galaxy, radius),
            )
            radius_kpc = radius[-1] * DISTANCE_MPC / 206.265 / stretch**2
            truths["vflat"] = speed[radius >= radius[-1] / 2].mean()
            truths["dynamical_mass"] = 2.325e5 * radius_kpc * vcirc[-1] ** 2
            for name, truth in (
                ("surface_density", true_density(galaxy, radius)),
                ("vcirc", vcirc),
            ):
                rings = zip(table[name], table[f"{name}_err"], truth, strict=True)
                found[name] += [ring for ring in rings if ring[2] > 0]
            miss = np.interp(at, radius, table["vrot"]) / stretch / galaxy.speed(at) - 1
        graded[row["quality"]].append(abs(miss))
        for name, truth in truths.items():
            found[name].append((row[name], row[f"{name}_err"], truth))
        spectrum = result.global_profile[profile > 0.1 * profile.max()]
        found["profile"] += zip(
            spectrum["flux"],
            spectrum["flux_err"],
            profile[profile > 0.1 * profile.max()],
            strict=True,
        )
    met = []
    for name, rows in found.items():
        value, error, truth = np.array([row for row in rows if np.isfinite(row[0])]).T
        misses, inside = value / truth - 1, np.mean(np.abs(value - truth) < error)
        measured = f"{np.median(misses):+.1%}, scatter {np.percentile(np.abs(misses), 68):.1%}"
        measured += f", {inside:.0%} in 1 error"
        met.append(
            report(
                f"{name}, {value.size} of {len(rows)}",
                measured,
                "55% to 90%",
                0.55 <= inside <= 0.9,
            )
        )
    for grade, misses in graded.items():
        measured = f"{len(misses)}; the worst speed is {np.nanmax([0, *misses]):.1%} off"
        met.append(
            report(f"Graded {grade}", measured, "good: 15%", grade != "good" or max(misses) < 0.15)
        )
    return all(met)


def frames(arguments: argparse.Namespace) -> bool:
    galaxy, met = Galaxy(radius_arcsec=100, inc=55), []
    cube = at_redshift(observe(galaxy), 0.09)
    for convention in ("radio", "optical", "relativistic")[: 1 if arguments.quick else 3]:
        rings = linenest.fit_cube(
            cube, workers=arguments.workers, quiet=True, convention=convention
        ).rings
        miss = (
            np.interp(70, rings.table["radius_arcsec"], rings.table["vrot"]) / galaxy.speed(70) - 1
        )
        measured = f"{miss:+.1%}, redshift {rings.redshift:.5f}"
        met.append(report(f"Speed at z = 0.09, {convention}", measured, "3%", abs(miss) < 0.03))
    return all(met)


def foreground(arguments: argparse.Namespace) -> bool:
    """A disc behind patchy clouds at two or three velocities, with no mask."""
    met = []
    for seed, offsets_kms in enumerate(
        [(-100, -80, -60), (-10, 15), (-150, 60), (90, 110, 130)][: 1 if arguments.quick else 4]
    ):
        galaxy = Galaxy(radius_arcsec=110, inc=50, pa=40 + 70 * seed, clumps=0.3, seed=seed)
        result = fitted(
            f"foreground-{seed}",
            with_foreground(observe(galaxy), offsets_kms, seed),
            None,
            arguments,
        )[0]
        flux, table = dict(result.totals.iterrows("name", "flux")), result.rings.table
        misses = [
            each / true_flux(galaxy) - 1
            for each in (flux["data"], result.galaxy["flux_profile"][0])
        ]
        speed = np.interp(77, table["radius_arcsec"], table["vrot"]) if len(table) else np.nan
        misses.append(speed / galaxy.speed(77) / (1 + REDSHIFT) - 1)
        measured = "flux {:+.0%}, profile {:+.0%}, speed {:+.0%}".format(*misses)
        measured += (
            f"; foreground {flux.get('foreground', 0) / true_flux(galaxy):.1f} times the flux"
        )
        met.append(
            report(f"Clouds at {offsets_kms} km/s", measured, "15%", max(np.abs(misses)) < 0.15)
        )
    return all(met)


def clouds(arguments: argparse.Namespace) -> bool:
    """Turbulent clouds with an outline, 6 to 11 beams across, that are called discs."""
    header, n_passed = observe(Galaxy(radius_arcsec=30)).header, 0
    header.update(BMAJ=12 / 3600, BMIN=12 / 3600)
    for seed in range(count := 2 if arguments.quick else 40):
        cloud = fits.PrimaryHDU(
            turbulent_cloud(seed, (16, 22, 28)[seed % 3], (2.5, 5)[seed % 2]), header
        )
        rings = fitted(f"cloud-{seed}", cloud, None, arguments)[0].rings
        n_passed += rings.trustworthy
        print(f"  {seed:2} {rings.method} {rings.ln_odds_rotation:5.1f} {rings.reason[:70]}")
    return report("Clouds called discs", f"{n_passed} of {count}", "5%", n_passed <= 0.05 * count)


def main() -> int:
    parts = {part.__name__: part for part in (products, frames, foreground, clouds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/disc-accuracy"))
    parser.add_argument("--count", type=int, default=60, help="discs whose products are checked")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--quick", action="store_true", help="fit only a few of the cubes")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    met = [parts[name](arguments) for name in arguments.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
