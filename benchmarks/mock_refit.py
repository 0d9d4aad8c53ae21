"""Figure 16 of Longobardi et al. 2023: the Voigt components of mocks against their library's.

    python benchmarks/mock_refit.py MODEL.h5 FIGURE.png [--for-b 100] [--for-logn 100]

C IV mocks are fitted at a FWHM of 8 km/s: for b at an S/N of 500, with the library's total column
densities; for log N at an S/N of 15 to 30, with totals from 13 to 13.5. Each mock has the column
density and delta-v90 of one of the library's systems, which is fitted too, as a control.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import h5py
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "mocks"))
import profile_twin as twin

FWHM_KMS, PIXEL_KMS = 8.0, 2.5
TESTS = {
    "b": {"totals": (0, 99), "snr": 500, "title": "S/N 500"},
    "logn": {"totals": (13, 13.5), "snr": (15, 30), "title": "S/N 15 to 30"},
}
PANELS = (("b", "b"), ("logn", "b"), ("logn", "logn"))  # the test, and the column shown
AXES = {
    "b": ("$b$ (km/s)", np.arange(0, 82, 4)),
    "logn": (r"log $N$ of a component (cm$^{-2}$)", np.arange(11.5, 13.7, 0.1)),
}


def replace_by_library(path, systems, rng):
    """Put the library's own systems in place of the mocks, with the same S/N."""
    with h5py.File(path, "r+") as file:
        velocity = file["velocity"][()]
        edges = np.append(velocity - PIXEL_KMS / 2, velocity[-1] + PIXEL_KMS / 2)
        fine = np.arange(edges[0] - 50, edges[-1] + 50, 0.25)
        for row, (own, snr) in enumerate(zip(systems, file["truth"]["snr"], strict=True)):
            parts = own.iterrows("dv_kms", "logn", "b")
            depth = sum(twin.voigt_depth(fine - dv, "CIV", logn, b) for dv, logn, b in parts)
            flux = twin.through_instrument(fine, np.exp(-depth), edges, FWHM_KMS)
            file["error"][row] = error = np.sqrt(0.5 + 0.5 * flux) / snr
            file["flux"][row] = rng.normal(flux, error)


def samples(model, name, n, folder, workers):
    """Return the library's components, those of its refit and those of the mocks' refit."""
    profiles, components, test = model.profiles, model.components, TESTS[name]
    is_like = (profiles["logn"] >= test["totals"][0]) & (profiles["logn"] <= test["totals"][1])
    rng = np.random.default_rng(0)
    chosen = rng.choice(np.flatnonzero(is_like), n, replace=False)
    path = folder / f"{name}.h5"
    observed = {"fwhm": FWHM_KMS, "pixel_kms": PIXEL_KMS, "snr": test["snr"]}
    like = {key: profiles[key][chosen].value for key in ("logn", "dv90")}
    linenest.mock_profiles(n, path, model=model, **like, **observed)
    mocks = linenest.fit_survey(path, workers=workers).components
    replace_by_library(path, [components[components["profile"] == i] for i in chosen], rng)
    control = linenest.fit_survey(path, workers=workers).components
    return components[np.isin(components["profile"], chosen)], control, mocks


def main(arguments, folder):
    model = linenest.load(arguments.model)
    sizes = {"b": arguments.for_b, "logn": arguments.for_logn}
    fits = {name: samples(model, name, n, folder, arguments.workers) for name, n in sizes.items()}
    figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    for axis, (name, column) in zip(axes, PANELS, strict=True):
        sets, (label, bins) = [table[column] for table in fits[name]], AXES[column]
        axis.set(xlabel=label, ylabel="Density", title=f"{sizes[name]} at {TESTS[name]['title']}")
        print(f"{column} of {axis.get_title()}: components a system; percentiles 16, 50, 84")
        for kind, values in zip(("library", "library, refitted", "mocks"), sets, strict=True):
            ks = stats.ks_2samp(sets[0], values)
            kind += "" if values is sets[0] else f": KS D {ks.statistic:.2f}, p {ks.pvalue:.2g}"
            style = {"alpha": 0.3} if values is sets[0] else {"histtype": "step", "lw": 1.5}
            axis.hist(values, bins, density=True, label=kind, **style)
            middle = np.percentile(values, [16, 50, 84]).round(2)
            print(f"  {kind:42} {len(values) / sizes[name]:.2f}; {middle}")
        axis.legend(frameon=False, fontsize="small")
    figure.savefig(arguments.figure, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("figure")
    parser.add_argument("--for-b", type=int, default=100)
    parser.add_argument("--for-logn", type=int, default=100)
    parser.add_argument("--workers", type=int)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
