"""CPU time and memory of mock C IV doublets, convolved, resampled and noisy, start-up included.

    python benchmarks/mock_speed.py [-n 1000000] [--earlier LINENEST]

The baseline is the published recipe in plain NumPy and SciPy, timed here on 2,000 profiles.
`--earlier` is the command of release 0.2.0, which is then timed in turns with this one.
"""

import argparse
import sys
import tempfile
import time

import numpy as np
from scipy import ndimage
from table import cost, report


def cost_of(n, program=(sys.executable, "-m", "linenest")):
    with tempfile.TemporaryDirectory() as folder:
        return cost(
            [*program, "mock", "profiles", "-n", str(n), "-o", "mocks.h5", "--quiet"], folder
        )


def plain_seconds_each(n=2000):
    rng = np.random.default_rng(0)
    weights, basis = rng.random((n, 15)), rng.random((15, 1198)) / 100
    start = time.process_time()
    depth = rng.permuted(weights, axis=0) @ basis
    flux = np.ones((n, 1696))
    flux[:, :1198] *= np.exp(-depth)
    flux[:, 498:] *= np.exp(-0.5 * depth)
    flux = ndimage.gaussian_filter1d(flux, 60 / 2.355).reshape(n, -1, 16).mean(axis=2)
    rng.poisson(100 * flux)
    return (time.process_time() - start) / n


def main(n, earlier):
    cost_of(1)  # compiles, if need be
    few_s, some_mb = cost_of(1000)[0], cost_of(n // 10)[1]
    turns = [(cost_of(n), cost_of(n, [earlier]) if earlier else (0, 0)) for _ in range(3)]
    (seconds, megabytes), (before_s, _) = np.min(turns, axis=0)
    ratio = plain_seconds_each() * n / seconds
    print(f"1,000 profiles take {few_s:.1f} CPU s; {n:,} are {ratio:.0f} times as fast as baseline")
    growth = f"{some_mb:.0f} to {megabytes:.0f} MB"
    met = [
        report(f"CPU time of {n:,}", f"{seconds:.1f} s", "under 4 s", seconds < 4),
        report("Peak memory", f"{megabytes:.0f} MB", "under 500 MB", megabytes < 500),
        report("Memory, for ten times the profiles", growth, "flat", megabytes < 1.1 * some_mb),
    ]
    if earlier:
        measured = f"{seconds:.1f} s / {before_s:.1f} s = {seconds / before_s:.2f}"
        met.append(report("CPU time over 0.2.0's", measured, "0.55", seconds <= 0.55 * before_s))
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=1_000_000)
    parser.add_argument("--earlier")
    sys.exit(not all(main(**vars(parser.parse_args()))))
