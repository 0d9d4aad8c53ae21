"""Cubes as observed: uneven noise, zeros, baselines, filled bands and absorption.

    python benchmarks/cube_noise.py [PART ...] [--cubes FOLDER] [--earlier LINENEST]

The part `cloud` needs L1448's cube in FOLDER, and `time` the command of release 0.2.0. The exit
status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy.io import fits
from table import cost, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "kernels"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "cube"))

import line_twin
from untidy import CHANNEL_KMS, fit, galaxy, hdu, line, noise, totals

from linenest.cube.noise.look import first_look
from linenest.cube.options import CubeOptions, ProfileOptions
from linenest.cube.spectrum.decompose import decompose
from linenest.cube.spectrum.records import Flag

SHAPES = {
    "white": ((70, 40, 40), {}),
    "Hanning, beam": ((150, 48, 48), {"hanning": True, "beam": 2.5}),
}


def _scaled(data: np.ndarray, where: slice | int, factor: float | np.ndarray) -> np.ndarray:
    data = data.copy()
    data[where] *= factor
    return data


def _sources(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Return continuum sources of 3 to 1000 rms, with slopes and the wings of a beam."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape[1:])
    total, across = np.zeros(shape), np.linspace(-1, 1, shape[0])[:, None, None]
    for peak in (3, 30, 1000):
        y0, x0 = rng.uniform(0, shape[1:])
        beam = np.exp(-0.5 * ((y - y0) ** 2 + (x - x0) ** 2) / 1.5**2)
        total += peak * beam * (1 + rng.uniform(-0.15, 0.15) * across)
    return total


def _ripple(n_channels: int, cycles: float, phase: float | np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * cycles * np.arange(n_channels)[:, None, None] / n_channels + phase)


def _faults(plain: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    n, rng = len(plain), np.random.default_rng(1)
    yield "no fault", plain
    yield "noisy channels", _scaled(plain, slice(n // 5, n // 5 + 7), 4)
    yield "a spike", _scaled(plain, n // 3, 7)
    yield "noise rising fourfold", plain * np.geomspace(1, 4, n)[:, None, None]
    padded = _scaled(plain, slice(-n // 4, None), 0)
    padded[: n // 3, :10] = padded[:, :, :3] = 0
    yield "zero padding", padded
    yield "continuum sources", plain + _sources(plain.shape, 2)
    yield "one ripple", plain + 0.7 * _ripple(n, 3.7, 1.0)
    yield "a slow ripple", plain + _ripple(n, 1.1, 2.0)
    yield "a ripple of any phase", plain + 1.5 * _ripple(n, 2.2, rng.uniform(0, 7, plain.shape[1:]))


def empty(_: argparse.Namespace) -> list[bool]:
    met = []
    for kind, (shape, how) in SHAPES.items():
        for name, data in _faults(noise(shape, 3, **how)):
            found = fit(data)
            rate = np.mean(found.n_gauss[found.n_gauss >= 0] > 0)
            worst = np.nanmax(np.abs(found.totals["flux"] / found.totals["flux_err"].clip(1e-9)))
            measured = f"{rate:.2%}; totals at {worst:.1f} sigma"
            is_met = rate <= 0.01 and worst <= 3
            met.append(report(f"false lines, {name}, {kind}", measured, "1%; 3 sigma", is_met))
    return met


def _report_flux(what: str, data: np.ndarray, gas: np.ndarray, share: float = 0.03) -> bool:
    truth, found = gas.sum() * CHANNEL_KMS, totals(fit(data))
    offsets = {name: (flux / truth - 1, error / truth) for name, (flux, error) in found.items()}
    measured = ", ".join(f"{name} {a:+.1%} +- {b:.1%}" for name, (a, b) in offsets.items())
    is_met = all(abs(a) <= max(share, 2 * b) for a, b in offsets.values())
    return report(what, measured, f"{share:.0%} or 2 sigma", is_met)


def flux(_: argparse.Namespace) -> list[bool]:
    met = []
    for kind, (shape, how) in SHAPES.items():
        n, shape = shape[0], (shape[0], 24, 24)
        plain, (gas, inside), middle = (
            noise(shape, 4, **how),
            galaxy(shape),
            slice(n // 2, n // 2 + 4),
        )
        cases = {
            "no fault": plain + gas,
            "zeroed planes": _scaled(plain + gas, middle, 0),
            "blank planes": _scaled(plain + gas, middle, np.nan),
            "noisy channels": _scaled(plain, middle, 5) + gas,
            "continuum sources": plain + gas + _sources(shape, 5),
            "a ripple": plain + gas + _ripple(n, 2.6, 0.5),
        }
        met += [_report_flux(f"flux, {name}, {kind}", data, gas) for name, data in cases.items()]
        for level in (-0.4, 0.4):
            what = f"flux, baseline at {level:+} rms under the galaxy, {kind}"
            met.append(_report_flux(what, plain + gas + level * inside, gas, 0.05))
    return met


def filled(_: argparse.Namespace) -> list[bool]:
    met, rng = [], np.random.default_rng(6)
    for kind, (shape, how) in SHAPES.items():
        n, sky = shape[0], (12, 12)
        plain = noise((n, *sky), 7, **how)
        cloud = sum(
            line(n, rng.uniform(1, 8, sky), n * rng.normal(centre, 0.03, sky), n * width)
            for centre, width in ((0.36, 0.12), (0.62, 0.13))
        )
        met.append(_report_flux(f"flux, a cloud that fills the band, {kind}", plain + cloud, cloud))
        centres = n * (np.arange(4)[:, None, None] + rng.normal(0.5, 0.05, (4, *sky))) / 4
        crowd = sum(line(n, 15, centre, n / 30) for centre in centres)
        share = np.mean(fit(plain + crowd).n_gauss == 4)
        met.append(
            report(f"four lines across the band, {kind}", f"{share:.1%}", "95%", share >= 0.95)
        )
        whole = line(n, rng.uniform(10, 40, sky), n / 2, 1.0)
        met.append(
            _report_flux(f"flux, a narrow line in every pixel, {kind}", plain + whole, whole)
        )
        hit = _scaled(plain, slice(n // 2 - 2, n // 2 + 1), 4) + line(
            n, rng.uniform(10, 30, sky), n / 2, 4
        )
        share = np.mean(fit(hit).n_gauss == 1)
        met.append(
            report(f"one line over noisy channels, {kind}", f"{share:.1%}", "95%", share >= 0.95)
        )
    return met


def dips(_: argparse.Namespace) -> list[bool]:
    """The S/N is that of the true shape under the true noise, against a known baseline."""
    met, x = [], line_twin.channels(100)
    for kind, rho in {"white": line_twin.WHITE, "Hanning": line_twin.HANNING}.items():
        rng = np.random.default_rng(8)
        plain = line_twin.noise(rng, (10_000, 100), rho)
        model = line_twin.noise_model(plain, x, rho)
        rate = first_look(plain, model).absorbed.any(axis=1).mean()
        met.append(report(f"false dips, {kind}", f"{rate:.2%}", "0.5%", rate <= 0.005))
        for sigma in (1, 3, 6):
            shape = line_twin.lines(x, np.ones((1000, 1)), rng.uniform(-30, 30, (1000, 1)), [sigma])
            lags = enumerate(rho, 1)
            shared = sum(2 * r * (shape[:, n:] * shape[:, :-n]).sum(axis=1) for n, r in lags)
            energy = (shape**2).sum(axis=1)
            dip = shape * (7 * np.sqrt(energy + shared) / energy)[:, None]
            shares = [
                first_look(plain[:1000] - dip + level, model).absorbed.any(axis=1).mean()
                for level in (0, 50)
            ]
            measured = "{:.1%}; on a continuum {:.1%}".format(*shares)
            what = f"dips of S/N 7, sigma {sigma}, {kind}"
            met.append(report(what, measured, "95%", min(shares) >= 0.95))
    return met


def scale(_: argparse.Namespace) -> list[bool]:
    """Skewed lines fitted with one Gaussian: how errors fare if the noise holds the scale."""
    x, rng, met = line_twin.channels(100), np.random.default_rng(9), []
    for peak in (30, 300):
        centre = rng.uniform(-5, 5, (300, 1))
        offset = (x - centre) / 3
        shape = np.exp(-0.5 * offset**2) * (1 + 0.15 * rng.normal(size=(300, 1)) * offset**3 / 3)
        data, truth = peak * shape + line_twin.noise(rng, shape.shape), peak * shape.sum(axis=1)
        model = line_twin.noise_model(data, x, line_twin.WHITE, baseline="zero")
        found = decompose(
            first_look(data, model),
            np.arange(300),
            model,
            ProfileOptions(max_components=1),
            skip_empty=False,
        )
        miss = np.abs(found["intensity"][:, 0] - truth) / found["intensity_err"][:, 0]
        held = miss * found["rms"] / found["noise"]
        flagged = np.mean(found["flags"] & Flag.MISFIT > 0)
        measured = (
            f"free {np.mean(miss < 1):.0%}, held {np.mean(held < 1):.0%}; "
            f"noise {np.median(found['noise']):.2f}, rms {np.median(found['rms']):.2f}, "
            f"flagged {flagged:.0%}"
        )
        is_met = np.mean(miss < 1) >= np.mean(held < 1)
        met.append(report(f"coverage of skewed lines, peak {peak}", measured, "free", is_met))
    return met


def cloud(arguments: argparse.Namespace) -> list[bool]:
    path = arguments.cubes / "l1448_13co.fits"
    found = fit(path)
    plain = fits.getdata(path).sum(axis=0, dtype=float) * found.header.channel_kms
    ratios = {name: flux / plain.sum() for name, (flux, _) in totals(found).items()}
    measured = ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())
    is_met = all(abs(ratio - 1) <= 0.07 for ratio in ratios.values())
    share = np.mean(found["baseline"][0] != 0)
    return [
        report("L1448, flux over the plain sum", measured, "7%", is_met),
        report("L1448, pixels with a baseline", f"{share:.2%}", "0.1%", share <= 0.001),
    ]


def time(arguments: argparse.Namespace) -> list[bool]:
    """Through the command line, start-up included, and without the steps that follow the fit."""
    met, ours = [], str(Path(sys.executable).with_name("linenest"))
    for name, shape, radius in (
        ("a galaxy", (100, 64, 64), 0.4),
        ("mostly sky", (100, 200, 200), 0.04),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "even.fits")
            hdu(noise(shape, 10, beam=3) + galaxy(shape, radius=radius)[0]).writeto(path)
            rest = (
                f"cube {path} -o {folder}/out.h5 --overwrite --workers 1 --reference none".split()
            )
            extra = ["--spatial", "off"] * ("spatial" in CubeOptions.model_fields)
            turns = [
                (cost([arguments.earlier, *rest])[0], cost([ours, *rest, *extra])[0])
                for _ in range(2)
            ]
        before_s, now_s = np.min(turns, axis=0)
        measured = f"{now_s:.1f} s / {before_s:.1f} s = {now_s / before_s:.2f}"
        met.append(report(f"time over 0.2.0's, {name}", measured, "1.1", now_s <= 1.1 * before_s))
    return met


PARTS = {part.__name__: part for part in (empty, flux, filled, dips, scale, cloud, time)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS)[:-2], help=", ".join(PARTS))
    parser.add_argument("--cubes", type=Path, default=Path("../shared/data/cubes"))
    parser.add_argument("--earlier", default="linenest")
    parsed = parser.parse_args()
    results = [met for name in parsed.parts for met in PARTS[name](parsed)]
    sys.exit(0 if all(results) else 1)
