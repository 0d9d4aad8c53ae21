"""Whether mock profiles have the column densities, equivalent widths and delta-v90 asked for.

    python benchmarks/mock_accuracy.py MODEL.h5

MODEL.h5 is from `linenest mock train` on a real library. All is measured on the stored profiles.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import stats
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "mocks"))
import profile_twin as twin

PUBLISHED_KMS = {"moderate": (35, 74, 183), "low": (22, 59, 161)}


def measured_dv90(n, **options):
    mocks = linenest.mock_profiles(n, single=True, snr=None, logn=13, keep_native=True, **options)
    return np.array([twin.dv90_kms(mocks.native_velocity, d) for d in mocks.rows("native/depth")])


def conservation(n=10_000):
    mocks = linenest.mock_profiles(n, keep_native=True, keep_noise_free=True)
    asked = sum(twin.area_kms(mocks.truth["logn"], *line[:2]) for line in twin.LINES["CIV"])
    column = np.abs(mocks.rows("native/depth").sum(axis=1, dtype=float) / asked - 1).max()
    before = np.sum(1.0 - mocks.native_flux, axis=1, dtype=float)
    after = np.sum(1.0 - mocks.noise_free, axis=1, dtype=float) * np.diff(mocks.velocity)[0]
    width = np.abs(after / before - 1).max()
    n_repeats = n - len(np.unique(mocks.rows("native/depth") / asked[:, None], axis=0))
    yield report(f"Column density, worst of {n:,}", f"{column:.5%}", "within 0.1%", column < 1e-3)
    yield report("Equivalent width, resampled", f"{width:.5%}", "within 0.1%", width < 1e-3)
    yield report("Repeated shapes", str(n_repeats), "none", n_repeats == 0)


def against_library(path):
    model = linenest.load(path)
    known = model.profiles["dv90"]
    for method in ("default", "paper"):
        draws = (measured_dv90(len(known), model=model, method=method, seed=s) for s in range(100))
        p = np.median([stats.ks_2samp(known, drawn).pvalue for drawn in draws])
        what = f"KS p against {len(known)} profiles, {method} method"
        yield report(what, f"median {p:.2f}", "above 0.1", p > 0.1)


def families():
    for family, published in PUBLISHED_KMS.items():
        own = np.percentile(measured_dv90(10_000, family=family), [16, 50, 84])
        worst = np.abs(own / published - 1).max()
        text = f"{own[0]:.1f}, {own[1]:.1f}, {own[2]:.1f} km/s; {worst:.1%}"
        yield report(f"Built-in percentiles, {family}", text, "within 15%", worst < 0.15)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model_path = parser.parse_args().model
    sys.exit(not all([*conservation(), *against_library(model_path), *families()]))
