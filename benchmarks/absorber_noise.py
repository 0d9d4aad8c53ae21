"""Noise as it comes: C IV in spectra of few counts, and smoothed spectra with no absorber.

    python benchmarks/absorber_noise.py [-n FITS] [--seed S]

The spectra have 2.5 km/s pixels and, before any smoothing, a FWHM of 7 km/s. The doublet has
log N = 14.2 and b = 20 km/s.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

Z, LOGN, PIXEL_KMS, FWHM_KMS = 2.5, 14.2, 2.5, 7.0
WAVE_AA = twin.pixel_grid("CIV", Z, PIXEL_KMS, 5000)
ERRORS = {"root-N errors": np.sqrt, "upper Poisson limits": lambda n: 1 + np.sqrt(n + 0.75)}
# Each with its FWHM in pixels, and its stated errors over those before smoothing.
SMOOTHINGS = {
    "a boxcar of 5 pixels": (partial(ndimage.uniform_filter1d, size=5), 3.4, 5**-0.5),
    "a boxcar of 15 pixels": (partial(ndimage.uniform_filter1d, size=15), 10.2, 15**-0.5),
    "a Gaussian, errors unchanged": (partial(ndimage.gaussian_filter1d, sigma=3), 7.1, 1.0),
}


def fit(flux, error, fwhm_kms=FWHM_KMS):
    return linenest.fit_absorber((WAVE_AA, flux, error), "CIV", Z, fwhm=fwhm_kms).absorbers[0]


def main(n, seed):
    rng, met = np.random.default_rng(seed), []
    passed = twin.observe(WAVE_AA, twin.LINES["CIV"], Z, [(LOGN, 0, 20)], FWHM_KMS, 0.5)
    for name, error_of in ERRORS.items():
        for mean in (3, 10):
            drawn = rng.poisson(mean * passed, (n, passed.size))
            bias = (
                np.median([fit(counts, error_of(counts))["logn_total"] for counts in drawn]) - LOGN
            )
            met.append(
                report(f"{mean} counts, {name}", f"{bias:+.3f} dex", "0.03", abs(bias) < 0.03)
            )
    for name, (smooth, width, factor) in SMOOTHINGS.items():
        fwhm_kms = np.hypot(FWHM_KMS, width * PIXEL_KMS)
        rows = [
            fit(1 + smooth(noise), factor / 30, fwhm_kms)
            for noise in rng.normal(0, 1 / 30, (n, passed.size))
        ]
        n_found = sum(row["status"] == "detected" for row in rows)
        met.append(report(f"Detected in {name}", f"{n_found} of {n}", "2%", n_found <= 0.02 * n))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(not main(**vars(parser.parse_args())))
