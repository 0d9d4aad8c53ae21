"""Fits of a given model: whether their intervals hold the truth, and the cost of a large one.

    python benchmarks/absorber_models.py [-n FITS] [--lines N] [--seed S]

Each mock is three C IV components, often blended or saturated, and the fit starts from rough
values. The forest is one region of H I lines, all free.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from astropy.table import Table
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

Z = 2.5
OPTIONS = {"fwhm": 8.0, "f_values": "morton", "model_only": True, "quiet": True}


def ranks(ion, spectrum, truth, rng, **options):
    """Return the share of the samples under each true log N, velocity and b, and the totals'."""
    logn, velocity_kms, b_kms = (truth + rng.normal(size=truth.shape) * [0.2, 2.0, 0.0]).T
    z = (1 + Z) * np.exp(velocity_kms / twin.C_KMS) - 1
    b_kms *= np.exp(rng.normal(0, 0.2, len(z)))
    model = Table({"ion": [ion] * len(z), "z": z, "logn": logn, "b": b_kms, "system": [0] * len(z)})
    result = linenest.fit_absorber(spectrum, model=model, **OPTIONS, **options)
    drawn = result.samples()
    velocity_kms = twin.C_KMS * np.log((1 + drawn["z"]) / (1 + Z))
    drawn = np.stack([drawn["logn"], velocity_kms, drawn["b"]], axis=-1).reshape(-1, *truth.shape)
    total = np.log10(np.sum(10 ** truth[:, 0]))
    return np.mean(drawn < truth, axis=0), np.mean(result["samples/logn_total"][0] < total)


def coverage(what, shares):
    inside = np.mean(np.abs(np.array(shares) - 0.5) < 0.3413)
    beyond = np.mean(np.abs(np.array(shares) - 0.5) > 0.4772)
    found = f"{inside:.0%}; {beyond:.0%} beyond 2 sigma"
    return report(f"Truth in the 68% interval: {what}", found, "60% to 76%", 0.6 <= inside <= 0.76)


def main(n, lines, seed):
    rng, found, met, start = np.random.default_rng(seed), [], [], time.process_time()
    for number in range(n):
        velocity_kms = np.cumsum(rng.uniform(12, 50, 3)) - 60
        truth = np.array([rng.uniform(12.5, 14.7, 3), velocity_kms, rng.uniform(5, 20, 3)]).T
        spectrum = twin.mock("CIV", Z, truth, fwhm_kms=8, pixel_kms=3, snr=25, seed=number + seed)
        found.append(ranks("CIV", spectrum, truth, rng))
    if n:
        print(f"{(time.process_time() - start) / n:.2f} CPU s a fit, with the making of its mock")
        each = np.vstack([shares for shares, _ in found]).T
        met += map(coverage, ("log N", "velocity", "b", "total"), [*each, [t for _, t in found]])
    if lines:
        velocity_kms = np.cumsum(rng.uniform(40, 200, lines))
        truth = np.array([rng.uniform(12.6, 14.3, lines), velocity_kms, rng.uniform(18, 40, lines)])
        grid_kms = np.arange(-500.0, velocity_kms[-1] + 500.0, 4.0)
        wave_aa = twin.LINES["HI"][0][0] * (1 + Z) * np.exp(grid_kms / twin.C_KMS)
        flux = twin.observe(wave_aa, twin.LINES["HI"], Z, truth.T, 8.0, 2.0)
        spectrum = wave_aa, flux + rng.normal(0, 0.02, len(flux)), np.full(len(flux), 0.02)
        start = time.process_time()
        shares = ranks("HI", spectrum, truth.T, rng, fit_range=wave_aa[[0, -1]], continuum=1.0)[0]
        print(f"{time.process_time() - start:.0f} CPU s for {lines} lines on {len(flux)} pixels")
        met.append(coverage("a forest", shares))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=100)
    parser.add_argument("--lines", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(not main(**vars(parser.parse_args())))
