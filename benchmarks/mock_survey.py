"""Section 5 and figure 18 of Longobardi et al. 2023: C IV in a WEAVE-like survey.

    python benchmarks/mock_survey.py FIGURE.png [-n 1000000] [--fits 10000] [--workers N]

The mocks have log N from 13 to 15.5, an S/N of 2.5 to 15, a FWHM of 60 km/s and 16 km/s pixels.
The equivalent width of 1548 is summed over delta-v90 and a FWHM to either side, in all of them.
The first few are fitted by `linenest survey`.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from scipy import stats
from table import report

import linenest

FWHM_KMS, PIXEL_KMS, AA_PER_KMS = 60.0, 16.0, 1548.204 / 299792.458
RANGES = {"snr": (2.5, 15.0), "logn": (13.0, 15.5)}
BATCH = 20_000


def make(n, path):
    return linenest.mock_profiles(n, path, fwhm=FWHM_KMS, pixel_kms=PIXEL_KMS, quiet=True, **RANGES)


def measured_widths_aa(mocks):
    widths = []
    for first in range(0, len(mocks), BATCH):
        rows = slice(first, first + BATCH)
        reach_kms = mocks.truth["dv90"][rows].value[:, None] + FWHM_KMS
        # The red side stops halfway to the doublet's other line.
        is_line = (np.abs(mocks.velocity) < reach_kms) & (mocks.velocity < 250)
        widths.append(np.sum((1 - mocks.rows("flux", rows)) * is_line, axis=1))
    return np.concatenate(widths) * PIXEL_KMS * AA_PER_KMS


def draw_map(axis, truth, errors, title):
    n_bins = int(np.clip(np.sqrt(len(truth) / 40), 4, 50))
    where = truth["snr"], truth["logn"]
    means, *edges, _ = stats.binned_statistic_2d(*where, errors, "mean", n_bins, [*RANGES.values()])
    mesh = axis.pcolormesh(*edges, means.T, norm=LogNorm())
    axis.figure.colorbar(mesh, label="Mean of |measured - true| / true")
    axis.set(xlabel="S/N in a pixel", ylabel=r"log $N$ (cm$^{-2}$)", title=title)


def describe(truth, rows, width_errors, all_truth):
    print("log N       S/N      EW error  detected  |error| of log N  in 68% interval")
    for low, high in ((13, 13.5), (13.5, 14.5), (14.5, 15.5)):
        for least, most in ((2.5, 7), (7, 15)):
            own, every = (
                (low <= t["logn"]) & (t["logn"] < high) & (least <= t["snr"]) & (t["snr"] < most)
                for t in (truth, all_truth)
            )
            found = own & (rows["status"] == "detected")
            logn, fit = truth["logn"][found], rows[found]
            inside = (fit["logn_total_lo"] <= logn) & (logn <= fit["logn_total_hi"])
            text = f"{low:4}-{high:<4}  {least:3}-{most:<3} {width_errors[every].mean():9.1%}"
            if found.any():
                miss_dex = np.abs(fit["logn_total"] - logn).mean()
                text += f"{found.sum() / own.sum():10.1%}{miss_dex:14.3f} dex{inside.mean():17.0%}"
            print(text)


def main(arguments, folder):
    start_s = time.monotonic()
    mocks = make(arguments.n, folder / "all.h5")
    width_errors = np.abs(measured_widths_aa(mocks) / mocks.truth["ew_rest"].value - 1)
    truth = make(arguments.fits, folder / "first.h5").truth  # the same as the first of all
    before_s = sum(os.times()[:4])
    rows = linenest.fit_survey(folder / "first.h5", workers=arguments.workers).absorbers
    found = rows["status"] == "detected"
    logn_errors = np.abs(rows["logn_total"] / truth["logn"] - 1)[found]
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.3), layout="constrained")
    draw_map(left, mocks.truth, width_errors, f"Equivalent width of {len(mocks):,} mocks")
    draw_map(right, truth[found], logn_errors, f"log $N$ of {found.sum():,} found in {len(rows):,}")
    figure.savefig(arguments.figure, dpi=110)
    describe(truth, rows, width_errors, mocks.truth)
    if arguments.workers == 1:
        print(f"CPU per fit: {(sum(os.times()[:4]) - before_s) / len(rows):.3f} s")
    minutes, n_failed = (time.monotonic() - start_s) / 60, np.sum(rows["status"] == "failed")
    return [
        report("Failed fits", str(n_failed), "none", n_failed == 0),
        report(
            f"{len(mocks):,} mocks, {len(rows):,} fits",
            f"{minutes:.1f} min",
            "under 10",
            minutes < 10,
        ),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure")
    parser.add_argument("-n", type=int, default=1_000_000)
    parser.add_argument("--fits", type=int, default=10_000)
    parser.add_argument("--workers", type=int)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all(main(parser.parse_args(), Path(scratch))))
