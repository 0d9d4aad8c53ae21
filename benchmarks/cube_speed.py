"""CPU time per spectrum with a line: linenest against the method of Oh et al. (2019).

    python benchmarks/cube_speed.py CUBE [--spectra 60]

The baseline is MultiNest through pymultinest on a plain Numba likelihood, for 1 to 3 Gaussians,
on the same spectra and core. The exit status is 1 if linenest is not 1,500 times faster.
"""

import argparse
import math
import sys
import tempfile
import time

import numba
import numpy as np
from real_spectra import spectra_with_a_line
from table import report

from linenest.cube.options import ProfileOptions

MAX_COMPONENTS = 3
BLOCK = 256  # a run fits many spectra in one call, so ours are repeated to this many


@numba.njit
def plain_ln_likelihood(theta: np.ndarray, x: np.ndarray, flux: np.ndarray) -> float:
    """Equation 3 of the paper, for scale, baseline, then peak, centre and sigma of each."""
    total = 0.0
    for i in range(x.size):
        residual = flux[i] - theta[1]
        for at in range(2, theta.size, 3):
            peak, centre, sigma = theta[at], theta[at + 1], theta[at + 2]
            residual -= peak * math.exp(-0.5 * ((x[i] - centre) / sigma) ** 2)
        total -= 2.0 * math.log(1.0 + (residual / theta[0]) ** 2)
    return total + x.size * math.log(2.0 / math.pi / theta[0])


def run_multinest(flux: np.ndarray, n_components: int, folder: str) -> None:
    """Fit with uniform priors on the spectrum scaled to the unit square, as the paper does."""
    import pymultinest

    x = np.linspace(0.0, 1.0, flux.size)[np.isfinite(flux)]
    flux = (flux[np.isfinite(flux)] - np.nanmin(flux)) / (np.nanmax(flux) - np.nanmin(flux))
    lower = np.array([1e-3, 0.0, *[0.0, 0.0, 0.5 / x.size] * n_components])
    width = np.array([0.5, 1.0, *[1.0, 1.0, 0.3] * n_components]) - lower

    def ln_likelihood(unit, size, _):
        return plain_ln_likelihood(lower + width * np.ctypeslib.as_array(unit, [size]), x, flux)

    pymultinest.run(
        ln_likelihood,
        None,
        len(lower),
        n_live_points=100,
        evidence_tolerance=0.5,
        sampling_efficiency=0.8,
        importance_nested_sampling=False,
        multimodal=False,
        outputfiles_basename=f"{folder}/",
        resume=False,
        write_output=False,
        seed=1,
        use_MPI=False,
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube")
    parser.add_argument("--spectra", type=int, default=60)
    arguments = parser.parse_args()
    options = ProfileOptions(max_components=MAX_COMPONENTS)
    sample = spectra_with_a_line(arguments.cube, arguments.spectra, options)
    plain_ln_likelihood(np.ones(5), np.ones(1), np.ones(1))

    # The two take turns, so that a change in the machine's load falls on both.
    theirs_s = ours_s = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for rows in np.array_split(np.arange(len(sample.flux)), 5):
            start_s = time.process_time()
            for flux in sample.flux[rows]:
                for n_components in range(1, MAX_COMPONENTS + 1):
                    run_multinest(flux.astype(float), n_components, folder)
            middle_s, n_repeats = time.process_time(), math.ceil(BLOCK / len(rows))
            block = sample._replace(flux=np.tile(sample.flux[rows], (n_repeats, 1)))
            block.fit(np.arange(len(block.flux)), options)
            theirs_s += middle_s - start_s
            ours_s += (time.process_time() - middle_s) / n_repeats
    n_spectra, ratio = len(sample.flux), theirs_s / ours_s
    measured = f"{theirs_s / n_spectra:.2f} s / {1e3 * ours_s / n_spectra:.2f} ms = {ratio:.0f}x"
    return report(
        f"MultiNest over linenest, {n_spectra} spectra", measured, "1,500x", ratio >= 1500
    )


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
