"""CPU time and memory of mock C IV doublets, convolved, resampled and noisy, start-up included.

    python benchmarks/mock_speed.py [-n 1000000]

The baseline is the published recipe in plain NumPy and SciPy, timed here on 2,000 profiles.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from table import report


def cost(n):
    """Return the CPU seconds and peak MB of the command."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-n", str(n), "-o", Path(folder, "mocks.h5"), "--quiet"]
        command = [sys.executable, "-m", "linenest", "mock", "profiles", *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    if status:
        sys.exit("linenest failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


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


def main(n):
    cost(1)  # compiles, if need be
    (few_s, _), (_, some_mb), (seconds, megabytes) = cost(1000), cost(n // 10), cost(n)
    ratio = plain_seconds_each() * n / seconds
    print(f"1,000 profiles take {few_s:.1f} CPU s; {n:,} are {ratio:.0f} times as fast as baseline")
    growth = f"{some_mb:.0f} to {megabytes:.0f} MB"
    return [
        report(f"CPU time of {n:,}", f"{seconds:.1f} s", "under 10 s", seconds < 10),
        report("Peak memory", f"{megabytes:.0f} MB", "under 500 MB", megabytes < 500),
        report("Memory, for ten times the profiles", growth, "flat", megabytes < 1.1 * some_mb),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=1_000_000)
    sys.exit(not all(main(parser.parse_args().n)))
