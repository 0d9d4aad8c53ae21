"""Multiplets and Gauss-Hermite lines against known truth, and against a fit started from it.

    python benchmarks/line_accuracy.py [--spectra 600] [--lines halpha NH3-11 N2H+-10 hermite]

Each case is one cube, fitted with the default settings but for the spatial fit and the disc, since
its pixels are unrelated. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
import time

import numpy as np
from line_mocks import CASES
from scipy import optimize
from table import report

import linenest


def count_from_truth(case, flux, truth):
    """Return the N of lowest BIC, by least squares from every subset of the true components."""
    noise, terms, bic = case.noise(), case.baseline(), {}
    basis = np.linalg.qr((terms / noise).T)[0]

    def residual(values):
        left = (flux - sum(map(case.curve, values.reshape(-1, len(case.lower))))) / noise
        return left - basis @ (basis.T @ left)

    for count in range(len(truth) + 1):
        for rows in itertools.combinations(truth, count):
            values, bounds = np.ravel(rows), np.tile([case.lower, case.upper], count)
            if count:
                values = optimize.least_squares(
                    residual, values, bounds=bounds, x_scale="jac", ftol=1e-5, max_nfev=30
                ).x
            squares = np.sum(residual(values) ** 2)
            score = len(flux) * np.log(squares) + values.size * np.log(len(flux))
            bic[count] = min(score, bic.get(count, np.inf))
    return min(bic, key=bic.get)


def pulls(case, result, truths):
    """Return each quantity's error over its quoted one, where the number of components is right."""
    names = list(case.measured(max(truths, key=len)[0]))
    found, error = (
        np.array([result[f"components/{name}{end}"][:, 0] for name in names])
        for end in ("", "_err")
    )
    rows = []
    for x, (truth, count) in enumerate(zip(truths, result.n_gauss[0], strict=True)):
        if count == len(truth) > 0:
            true = np.array([list(case.measured(values).values()) for values in truth]).T
            orders = map(list, itertools.permutations(range(count)))
            options = [(found[:, o, x] - true) / error[:, o, x] for o in orders]
            rows.append(min(options, key=lambda each: np.sum(each[:2] ** 2)))
    return dict(zip(names, np.hstack(rows), strict=True))


def measure(name, n_spectra, seed):
    case = CASES[name]
    hdus, truths = case.cube(np.random.default_rng(seed), n_spectra)
    options = case.options | {"line": case.line, "reference": "none", "spatial": "off"}
    start_s = time.process_time()
    result = linenest.fit_cube(hdus, workers=1, quiet=True, **options)
    print(f"{name}: {n_spectra} spectra in {time.process_time() - start_s:.1f} CPU seconds")
    n_true, n_found = np.array(list(map(len, truths))), result.n_gauss[0]
    spectra = hdus[0].data[:, 0].T
    ideal = [count_from_truth(case, *each) for each in zip(spectra, truths, strict=True)]
    right, best = (100 * np.mean(counts == n_true) for counts in (n_found, ideal))
    extra = 100 * np.mean(n_found > n_true)
    met = [
        report(
            "  right N", f"{right:.1f}%, from the truth {best:.1f}%", "within 3", right >= best - 3
        ),
        report("  false extra components", f"{extra:.1f}%", "at most 2%", extra <= 2),
    ]
    for quantity, each in pulls(case, result, truths).items():
        share = 100 * np.mean(np.abs(each) < 1)
        measured = f"{share:.1f}% of {len(each)}"
        met.append(report(f"  coverage of {quantity}", measured, "63% to 73%", 63 <= share <= 73))
    return all(met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spectra", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lines", nargs="+", default=list(CASES), choices=list(CASES))
    arguments = parser.parse_args()
    met = [measure(name, arguments.spectra, arguments.seed) for name in arguments.lines]
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
