"""CPU time per spectrum with a line: linenest against MultiNest on the same multiplet.

    python benchmarks/line_speed.py [--spectra 6] [--max-components 3] [--lines halpha NH3-11]

The baseline is MultiNest through pymultinest, with 100 live points, on a plain Numba likelihood
for each number of components from 1. The spectra are those of `line_mocks` that have a line.
linenest is timed on more of them, for 0 components too. The exit status is 1 under 500 times.
"""

import argparse
import math
import sys
import tempfile
import time
from dataclasses import replace

import numba
import numpy as np
from line_mocks import C_KMS, CASES, FWHM_KMS, OPTICAL_AA, REDSHIFT
from table import report

import linenest
from linenest.cube.noise.look import first_look
from linenest.cube.noise.sample import read_spectra
from linenest.cube.spectrum.decompose import decompose

N_OURS = 100


@numba.njit
def optical(block, x, offsets, _):
    sigma, total = math.hypot(math.exp(block[2]), FWHM_KMS / 2.35482), 0.0
    ratios = 0.34 * block[3], 1.0, block[3], block[4], block[4] * block[5]
    for line in range(5):
        total += ratios[line] * math.exp(-0.5 * ((x - block[1] - offsets[line]) / sigma) ** 2)
    return block[0] * total


@numba.njit
def thick(block, x, offsets, weights):
    sigma, depth = math.exp(block[2]), 0.0
    for line in range(offsets.size):
        depth += weights[line] * math.exp(-0.5 * ((x - block[1] - offsets[line]) / sigma) ** 2)
    return block[0] * math.expm1(-block[3] * depth) / math.expm1(-0.4 * block[3])


def plain_likelihood(curve, size):
    @numba.njit
    def ln_likelihood(theta, x, flux, noise, terms, offsets, weights):
        total, scale = 0.0, math.exp(theta[0])
        for i in range(x.size):
            residual = flux[i]
            for term in range(len(terms)):
                residual -= theta[1 + term] * terms[term, i]
            for at in range(1 + len(terms), theta.size, size):
                residual -= curve(theta[at : at + size], x[i], offsets, weights)
            total -= 2.0 * math.log(1.0 + (residual / (scale * noise[i])) ** 2)
        return total - x.size * theta[0]

    return ln_likelihood


def run_multinest(case, ln_likelihood, flux, n_components, folder):
    import pymultinest

    x, terms, span = case.axis, case.baseline(), np.ptp(flux)
    if case.line == "halpha":
        x = C_KMS * np.log(x / (OPTICAL_AA[1] * (1 + REDSHIFT)))
        tables = C_KMS * np.log(OPTICAL_AA / OPTICAL_AA[1]), np.ones(5)
    else:
        tables = case.offsets, case.weights
    data = x, flux - np.median(flux) * bool(len(terms)), case.noise(), terms, *tables
    low, high = np.array([case.lower, (2 * span, *case.upper[1:])], float)
    low[2], high[2] = np.log([low[2], high[2]])
    low = np.array([math.log(0.01 * span), *[-span] * len(terms), *np.tile(low, n_components)])
    high = np.array([math.log(span), *[span] * len(terms), *np.tile(high, n_components)])
    ln_likelihood(low, *data)
    start_s = time.process_time()
    pymultinest.run(
        lambda cube, size, _: ln_likelihood(
            low + (high - low) * np.ctypeslib.as_array(cube, (size,)), *data
        ),
        None,
        low.size,
        n_live_points=100,
        importance_nested_sampling=False,
        multimodal=False,
        outputfiles_basename=f"{folder}/",
        resume=False,
        write_output=False,
        seed=1,
        use_MPI=False,
    )
    return time.process_time() - start_s


def measure(name, n_spectra, max_components):
    case = replace(CASES[name], counts=(1, 2))
    hdus = case.cube(np.random.default_rng(0), N_OURS)[0]
    options = case.options | {
        "line": name,
        "max_components": max_components,
        "reference": "none",
        "spatial": "off",
    }
    # A run on two pixels settles the options, measures the noise and loads the kernels.
    result = linenest.fit_cube(hdus, workers=1, quiet=True, region=(0, 2, 0, 1), **options)
    flux, sigma, _ = read_spectra(result.input_cube(), 0 * np.arange(N_OURS), np.arange(N_OURS))
    noise, start_s = result.header.noise, time.process_time()
    look = first_look(flux, noise, sigma)
    decompose(look, np.arange(N_OURS), noise, result.options, skip_empty=True)
    ours_s = (time.process_time() - start_s) / N_OURS
    ln_likelihood = plain_likelihood(optical if name == "halpha" else thick, len(case.lower))
    with tempfile.TemporaryDirectory() as folder:
        theirs_s = sum(
            run_multinest(case, ln_likelihood, flux.copy(), count, folder) / n_spectra
            for flux in hdus[0].data[:, 0, :n_spectra].T
            for count in range(1, max_components + 1)
        )
    measured = f"{theirs_s:.1f} s / {1e3 * ours_s:.1f} ms = {theirs_s / ours_s:.0f}x"
    return report(f"MultiNest over linenest, {name}", measured, "500x", theirs_s >= 500 * ours_s)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spectra", type=int, default=6)
    parser.add_argument("--max-components", type=int, default=3)
    names = ["halpha", "NH3-11", "N2H+-10"]
    parser.add_argument("--lines", nargs="+", default=names, choices=names)
    arguments = parser.parse_args()
    met = [measure(name, arguments.spectra, arguments.max_components) for name in arguments.lines]
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
