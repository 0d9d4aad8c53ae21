"""Whether strong doublets are found, and whether intervals and limits hold, on mocks of any kind.

    python benchmarks/absorber_bounds.py doublets|saturated|weak|nmf [-n EACH] [--seed S]

But for `nmf`, the spectra come from the tests' SciPy model, and none is drawn from the fit's prior.
`doublets` have 1 to 30 components, a FWHM of 7 to 150 km/s and a matched-filter S/N over 10 in the
two lines together. `saturated` are single narrow lines, blends and black troughs. `weak` are lines
of 1 to 5 sigma, of any b from half to twice the ion's usual one, anywhere in the window.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import require_fields
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

Z = 2.0
ENDS = "logn_total", "logn_total_lo", "logn_total_hi", "logn_limit"
BOUNDS = [("status", "S11"), *((name, float) for name in ENDS)]
LIKELY_B_KMS = {"MgII": (7, 30), "CIV": (11, 44), "NV": (15, 60)}


def clump(rng, logn, n, spread_kms, b_range_kms):
    shares = rng.lognormal(0, 1, n)
    velocity_kms = rng.uniform(-spread_kms, spread_kms, n) * (n > 1)
    return np.c_[logn + np.log10(shares / shares.sum()), velocity_kms, rng.uniform(*b_range_kms, n)]


def observed(ion, truth, fwhm_kms):
    """Return wavelengths, and a flux that has continuum for 3000 km/s on either side."""
    pixel_kms = 0.38 * fwhm_kms
    wave_aa = twin.pixel_grid(ion, Z, pixel_kms, 3000)
    near = slice(*np.searchsorted(wave_aa, twin.pixel_grid(ion, Z, 10, 600)[[0, -1]]))
    flux = np.ones(wave_aa.size)
    flux[near] = twin.observe(wave_aa[near], twin.LINES[ion], Z, truth, fwhm_kms, 2.0)
    return wave_aa, flux


def fit(rng, ion, wave_aa, flux, snr, fwhm_kms):
    spectrum = wave_aa, flux + rng.normal(size=flux.size) / snr, 1 / snr
    return linenest.fit_absorber(spectrum, ion, Z, fwhm=fwhm_kms, samples=100)["absorbers"][0]


def doublets(rng, n):
    statuses = []
    while len(statuses) < (n or 2000):
        ion, fwhm_kms = rng.choice(["CIV", "MgII", "SiIV"]), np.exp(rng.uniform(*np.log([7, 150])))
        logn = rng.uniform(12.3, 15.0) + 0.6 * (ion == "CIV")
        n_lines, snr = int(31 ** rng.uniform()), np.exp(rng.uniform(*np.log([4, 50])))
        truth = clump(rng, logn, n_lines, rng.uniform(10, 200), (4, rng.uniform(8, 35)))
        wave_aa, flux = observed(ion, truth, fwhm_kms)
        if (sigmas := snr * np.linalg.norm(1 - flux)) > 10:
            row = fit(rng, ion, wave_aa, flux, snr, fwhm_kms)
            statuses.append(row["status"])
            if row["status"] != b"detected":
                print(
                    f"{len(statuses)} {ion} {logn:.1f}, {n_lines} lines, FWHM {fwhm_kms:.0f}, "
                    f"{sigmas:.0f} sigma: {row['status'].decode()}, p = {row['p_detect']:.3f}"
                )
    n_found = statuses.count(b"detected")
    return report("Detected", f"{n_found} of {len(statuses)}", "all", n_found == len(statuses))


def sides(name, rows, truth, most):
    """Report how often the truth lies under and over the interval, or over the limit."""
    high = np.where(rows["status"] == b"upper_limit", rows["logn_limit"], rows["logn_total_hi"])
    under, over = np.mean(truth < rows["logn_total_lo"]), np.mean(truth > high)
    offset, above = (np.nanmedian(truth - rows[name]) for name in ("logn_total", "logn_total_lo"))
    measured = f"{under:.0%} under, {over:.0%} over; median {-offset:+.2f}, lo {-above:+.2f}"
    return report(f"{name} ({len(rows)})", measured, f"{most:.0%} each", max(under, over) <= most)


def pooled(sets):
    met = [sides(name, rows, truth, 0.3) for name, (rows, truth) in sets.items()]
    return sides("All", *map(np.concatenate, zip(*sets.values(), strict=True)), 0.2) and all(met)


def saturated(rng, n):
    kinds = {
        "one narrow Mg II": ("MgII", (13.3, 15.3), (1, 2), (4, 12)),
        "one C IV": ("CIV", (14.0, 15.3), (1, 2), (8, 25)),
        "3 to 10 C IV": ("CIV", (14.0, 15.2), (3, 11), (8, 25)),
        "15 to 30 Mg II": ("MgII", (14.2, 15.2), (15, 31), (4, 10)),
    }
    sets = {}
    for name, (ion, logn_range, n_range, b_range_kms) in kinds.items():
        for fwhm_kms in (150, 60, 25):
            truth, rows = rng.uniform(*logn_range, n or 40), []
            for logn in truth:
                lines = clump(rng, logn, rng.integers(*n_range), rng.uniform(60, 150), b_range_kms)
                rows.append(fit(rng, ion, *observed(ion, lines, fwhm_kms), 15, fwhm_kms))
            sets[f"{name} at {fwhm_kms} km/s"] = np.array(rows), truth
    return pooled(sets)


def nmf(rng, n):
    sets = {}
    for ion, logn in (("CIV", (13.3, 15.3)), ("MgII", (12.7, 15.0))):
        for fwhm_kms in (150, 60, 25):
            how = {"ion": ion, "logn": logn, "fwhm": fwhm_kms, "snr": (8, 25)}
            with tempfile.TemporaryDirectory() as folder:
                path, seed = Path(folder) / "mocks.h5", int(rng.integers(1e9))
                truth = linenest.mock_profiles(n or 50, path, seed=seed, **how).truth["logn"]
                rows = linenest.fit_survey(path, workers=1, quiet=True)["absorbers"]
            sets[f"{ion} at {fwhm_kms} km/s"] = require_fields(rows, BOUNDS), np.array(truth)
    return pooled(sets)


def weak(rng, n):
    slack = []
    for _ in range(n or 600):
        ion, fwhm_kms = rng.choice(list(LIKELY_B_KMS)), np.exp(rng.uniform(*np.log([7, 150])))
        logn = rng.uniform(12.3, 13.5) - 0.7 * (ion == "MgII")
        line = logn, rng.uniform(-280, 280), np.exp(rng.uniform(*np.log(LIKELY_B_KMS[ion])))
        wave_aa, flux = observed(ion, [line], fwhm_kms)
        row = fit(rng, ion, wave_aa, flux, rng.uniform(1, 5) / np.linalg.norm(1 - flux), fwhm_kms)
        slack.append(row["logn_limit"] - logn)
    share, usual = np.mean(np.array(slack) < 0), np.nanmedian(slack)
    return report("Limits under the truth", f"{share:.1%}", "3%", share <= 0.03) & report(
        "Median slack", f"{usual:.2f} dex", "0.7 dex", usual < 0.7
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tests = {test.__name__: test for test in (doublets, saturated, weak, nmf)}
    parser.add_argument("test", choices=tests)
    parser.add_argument("-n", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    is_met = tests[arguments.test](np.random.default_rng(arguments.seed), arguments.n)
    print(f"{time.process_time():.0f} CPU s")
    sys.exit(not is_met)
