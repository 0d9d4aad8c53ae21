"""Measure the ring fit: `python benchmarks/ring_fit.py [PART...]`, such as `coverage` or `speed`.

The figures are in docs/cube-validation.md. `real` needs the public data in ../shared/data.
"""

import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.wcs import WCS
from scipy import ndimage, optimize

import linenest
from linenest.io.fits.beam import Beam
from linenest.options.fitting import FitOptions
from linenest.rings.field import Field
from linenest.rings.fit import fit_field
from linenest.rings.options import RingOptions

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NAMES = ("x0", "y0", "vsys", "pa", "inc")
CLEAN = {"cold_share": 0, "warm_share": 0}
# vsys, pa and inc: Cooke et al. (2022, table 2); FAT's model; BBarolo's example.
PUBLISHED = {
    "ngc4451": (849, 178, 49),
    "ngc4701": (725, 230, 49),
    "ngc2903": (556.4, 202.3, 69.0),
    "ngc2403": (132.8, 123.7, 60),
}


def mock(radius_beams, **options):
    """Return a mock cube with three pixels across its beam."""
    n_pixels = round(6 * radius_beams) + 12
    return linenest.mock_cube(
        radius_arcsec=30 * radius_beams, n_pixels=n_pixels, **CLEAN, **options
    )


def blank_field(cube):
    header, size = cube.hdus()["TRUE_DISC"].header, cube.options.beam_arcsec
    return Field(np.zeros(cube.disc.shape), wcs=WCS(header), beam=Beam(size, size))


def noisy_field(cube, rng, *, smeared, noise_beams=1.0, rms_kms=3.0):
    """Return a mock's true velocities, plus white noise smoothed over `noise_beams`."""
    white = rng.standard_normal(cube.disc.shape)
    noise = ndimage.gaussian_filter(white, noise_beams * 3 / 2.355, mode="wrap")
    bulk = cube.maps["bulk"]
    velocity = np.where(cube.disc, bulk.velocity if smeared else cube.unsmeared_velocity, np.nan)
    field = blank_field(cube)
    return replace(
        field,
        beam=field.beam if noise_beams else None,
        velocity_kms=velocity + rms_kms * noise / noise.std(),
        intensity=bulk.intensity if smeared else None,
    )


def fit(field, sampling=None, **options):
    return fit_field(field, RingOptions(**options), sampling or FitOptions())


def misses(found, cube):
    """Return each parameter's distance from the truth, and its error."""
    truth = {"x0": cube.x0, "y0": cube.y0} | cube.options.model_dump()
    off = np.array([getattr(found, name) - truth[name] for name in NAMES])
    off[3] = (off[3] + 180) % 360 - 180
    return off, np.array([getattr(found, f"{name}_err") for name in NAMES])


def coverage(n_discs=20, n_draws=5):
    print("Share of fits with the truth inside one sigma:", *NAMES, "vrot")
    rng = np.random.default_rng(1)
    cubes = [
        mock(
            rng.uniform(5, 12),
            inc=rng.uniform(35, 70),
            pa=rng.uniform(0, 360),
            rotation_curve=("flat", "rising")[index % 2],
            thickness_arcsec=0,
            noise="none",
        )
        for index in range(n_discs)
    ]
    cases = {
        "sharp disc, beam-correlated noise": {"smeared": False},
        "smeared disc, beam-correlated noise": {"smeared": True},
        "smeared disc, noise two beams wide": {"smeared": True, "noise_beams": 2},
        "no beam, independent pixels": {"smeared": False, "noise_beams": 0},
    }
    for label, case in cases.items():
        inside = []
        for cube in cubes * n_draws:
            found = fit(noisy_field(cube, rng, **case))
            off, error = misses(found, cube)
            rings = found.table[found.table["radius_arcsec"] < cube.options.radius_arcsec]
            vrot = np.interp(
                rings["radius_arcsec"], cube.rings["radius_arcsec"], cube.rings["vrot"]
            )
            covered = np.mean(np.abs(rings["vrot"].value - vrot) < rings["vrot_err"].value)
            inside.append([*(np.abs(off) < error), covered])
        print(f"  {label:38}", *(f"{share:.0%}" for share in np.mean(inside, axis=0)))


def single_gaussian_field(source):
    result = linenest.fit_cube(source, workers=1, quiet=True, max_components=1, reference="none")
    velocity, error, intensity = (
        result[f"maps/single/{name}"] for name in ("velocity", "velocity_err", "intensity")
    )
    return Field(velocity, error, result.wcs, result.header.beam, intensity=intensity)


def smearing():
    print(
        "Single-Gaussian fields of mock cubes: worst miss in pa, in inc, and in inc over its error"
    )
    results = {}
    for seed, (curve, beams, inc) in enumerate(
        itertools.product(("flat", "rising", "solid"), (4, 6, 8), (30, 45, 60))
    ):
        cube = mock(beams, rotation_curve=curve, inc=inc, pa=40 * seed, seed=seed)
        field = single_gaussian_field(cube.hdus())
        cases = {
            "with intensity": fit(field),
            "velocities alone": fit(replace(field, intensity=None)),
            "smearing=0": fit(field, fix="smearing=0"),
        }
        for label, found in cases.items():
            off, error = misses(found, cube)
            results.setdefault((curve, label), []).append([off[3], off[4], off[4] / error[4]])
    for (curve, label), rows in results.items():
        print(f"  {curve:7}{label:18}", *(f"{worst:5.1f}" for worst in np.abs(rows).max(axis=0)))


def real():
    print("Real galaxies: vsys, pa and inc, each with its error and its published value")
    for name, published in PUBLISHED.items():
        if (field := DATA / "fields" / f"{name}_vel.fits").exists():
            found = linenest.fit_rings(
                field, errors=field.with_name(f"{name}_err.fits"), quiet=True
            )
        else:
            found = fit(single_gaussian_field(DATA / "cubes" / f"{name}.fits"))
        parts = (
            f"{getattr(found, key):.1f} +- {getattr(found, f'{key}_err'):.1f} ({value})"
            for key, value in zip(NAMES[2:], published, strict=True)
        )
        print(f"  {name}", *parts, sep="   ")


def samplers():
    print("One field under each sampler:", *NAMES, "ln Z, wall time")
    field = noisy_field(mock(4, noise="none"), np.random.default_rng(2), smeared=True)
    for sampler in ("native", "multinest", "polychord"):
        began = time.perf_counter()
        found = fit(field, FitOptions(sampler=sampler))
        parts = (
            f"{getattr(found, key):.2f} +- {getattr(found, f'{key}_err'):.2f}" for key in NAMES
        )
        seconds = time.perf_counter() - began
        print(f"  {sampler:10}", *parts, f"{found.ln_evidence:.2f}", f"{seconds:.1f} s", sep="   ")


def power_law(rng, slope, size=56):
    """Return a corner of a random field whose power falls as k^-slope, seen through the beam."""
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(4 * size)] * 2))
    k[0, 0] = np.inf
    modes = np.fft.fft2(rng.standard_normal(k.shape)) * k ** (-slope / 2)
    pattern = ndimage.gaussian_filter(np.fft.ifft2(modes).real, 3 / 2.355)[:size, :size]
    return (pattern - pattern.mean()) / pattern.std()


def clouds(n_clouds=40):
    """Count the fields of Kolmogorov turbulence, with no rotation, that pass for discs."""
    rng, radius = np.random.default_rng(4), np.hypot(*np.indices((56, 56)) - 28) / 21
    for label, edge in (("fills the image", np.inf), ("has an outline", 1.0)):
        n_passed = 0
        for _ in range(n_clouds):
            velocity = 8 * power_law(rng, 11 / 3) + rng.normal(0, 0.3, radius.shape)
            velocity[radius + 0.1 * power_law(rng, 3) > edge] = np.nan
            field = Field(velocity, pixels_per_beam=10)
            n_passed += fit_field(field, RingOptions(), FitOptions(), quick=True).trustworthy
        print(f"A cloud that {label} passes for a disc in {n_passed} of {n_clouds}")


def discs(n_discs=60):
    """Count the fields of true discs, 4 to 8 beams in radius, that are trusted."""
    rng, curves = np.random.default_rng(5), {"flat": 200, "rising": 120, "solid": 60}
    n_trusted = dict.fromkeys(curves, 0)
    for curve, vmax in list(curves.items()) * (n_discs // 3):
        shape = {"inc": rng.uniform(30, 70), "pa": rng.uniform(0, 360), "rotation_curve": curve}
        cube = mock(4 * 2 ** rng.random(), vmax=vmax, n_channels=8, noise="none", **shape)
        field = replace(noisy_field(cube, rng, smeared=True), intensity=None)
        n_trusted[curve] += fit_field(field, RingOptions(), FitOptions(), quick=True).trustworthy
    print(f"Discs trusted from velocities alone, of {n_discs // 3} each:", n_trusted)


def warps(n_discs=30):
    print("Outer rings within one error of the truth, and their rms miss: pa, inc, vrot")
    rng, results = np.random.default_rng(6), {}
    for index in range(n_discs):
        warp = {"warp_pa": rng.normal(0, 12), "warp_inc": rng.normal(0, 5)} if index % 2 else {}
        cube = mock(
            rng.uniform(7, 12),
            inc=rng.uniform(45, 65),
            thickness_arcsec=0,
            n_channels=8,
            noise="none",
            **warp,
        )
        field = noisy_field(cube, rng, smeared=True)
        for label, orders in (("by evidence", {}), ("constant", {"pa_order": 0, "inc_order": 0})):
            table = fit(field, **orders).table
            table = table[np.abs(table["radius_arcsec"] / cube.options.radius_arcsec - 0.75) < 0.25]
            row = []
            for name in ("pa", "inc", "vrot"):
                truth = np.interp(
                    table["radius_arcsec"], cube.rings["radius_arcsec"], cube.rings[name]
                )
                miss = table[name].value - truth
                row += [np.mean(np.abs(miss) < table[f"{name}_err"].value), np.nanmean(miss**2)]
            results.setdefault(f"{'warped' if warp else 'flat'}, {label}", []).append(row)
    for label, rows in results.items():
        means = np.mean(rows, axis=0).reshape(3, 2)
        print(
            f"  {label:22}",
            *(f"{share:.0%} {square**0.5:.1f}" for share, square in means),
            sep="   ",
        )


def plain_least_squares(field, cube):
    """The baseline: SciPy fits an arctangent disc from the truth, with no beam and no posterior."""
    y, x = np.nonzero(np.isfinite(field.velocity_kms))

    def residual(theta):
        x0, y0, vsys, pa, inc, vmax, turn = theta
        major = -(x - x0) * np.sin(pa) + (y - y0) * np.cos(pa)
        radius = np.hypot(major, ((x - x0) * np.cos(pa) + (y - y0) * np.sin(pa)) / np.cos(inc))
        return vsys + vmax * np.arctan(radius / turn) * major / radius - field.velocity_kms[y, x]

    truth = cube.options
    start = [cube.x0, cube.y0, truth.vsys, *np.radians([truth.pa, truth.inc]), 80, 5]
    return optimize.least_squares(residual, start, loss="cauchy", f_scale=3)


def speed():
    cube = mock(25, noise="none")
    field = noisy_field(cube, np.random.default_rng(3), smeared=True)
    print(f"CPU time for {cube.disc.sum()} pixels, and its ratio to the first")
    cases = {
        "plain least squares": lambda: plain_least_squares(field, cube),
        "quick": lambda: fit_field(field, RingOptions(), FitOptions(), quick=True),
        "default": lambda: fit(field),
        "warp and expansion": lambda: fit(field, pa_order=2, inc_order=2, expansion=True),
    }
    times = []
    for label, case in cases.items():
        case()
        began = time.process_time()
        case()
        times.append(time.process_time() - began)
        print(f"  {label:22}{times[-1]:6.2f} s {times[-1] / times[0]:6.1f}")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (coverage, smearing, warps, clouds, discs, real, samplers, speed)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
