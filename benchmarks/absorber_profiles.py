"""High-resolution and saturated profiles: section 3.6 of Longobardi et al. (2023), and MC-ALF's
10-component test file.

    python benchmarks/absorber_profiles.py ten FILE [-n SEEDS]
    python benchmarks/absorber_profiles.py recovery [-n PROFILES] [--snr 5 10 20 30 500]
    python benchmarks/absorber_profiles.py saturation [-n SEEDS]
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

Z, FWHM_KMS, PIXEL_KMS = 2.0, 8.0, 2.5
TEN_LOGN = [13.6, 13.0, 13.8, 13.2, 13.6, 13.4, 13.5, 14.0, 14.2, 13.7]
LOGN_RANGES = {"MgII": (12.0, 13.6), "SiIV": (12.4, 14.0), "NV": (13.0, 14.4)}


def ten(arguments):
    truth = np.log10(np.sum(10.0 ** np.array(TEN_LOGN)))
    linenest.fit_absorber(arguments.file, "CIV", 3.0, fwhm=8, max_components=1)
    for seed in range(arguments.n or 10):
        start = time.process_time()
        result = linenest.fit_absorber(arguments.file, "CIV", 3.0, fwhm=8, seed=seed)
        seconds, row = time.process_time() - start, result["absorbers"][0]
        print(
            f"seed {seed}: {row['n_components']} components, P(9 to 12) = "
            f"{result['models/probability'][0, 9:13].round(2)}, log N off by "
            f"{row['logn_total'] - truth:+.3f}, ESS {result['systems']['ess'][0]:.0f}, "
            f"{seconds:.2f} CPU s"
        )


def profile(index):
    """Return an ion and 6 to 15 components, with b of 4 to 12 km/s, 12 to 40 km/s apart."""
    rng, ion = np.random.default_rng([3, index]), list(LOGN_RANGES)[index % 3]
    m = rng.integers(6, 16)
    velocity_kms = np.cumsum(rng.uniform(12, 40, m))
    velocity_kms -= 0.5 * (velocity_kms[0] + velocity_kms[-1])
    return ion, np.c_[rng.uniform(*LOGN_RANGES[ion], m), velocity_kms, rng.uniform(4, 12, m)]


def match(truth, found):
    """Pair components one to one: within b (at least a pixel) in velocity, and 0.5 dex."""
    offset = (
        np.abs(truth[:, None] - found[None]) / np.c_[[0.5] * len(truth), truth[:, [2, 2]]][:, None]
    )
    cost = np.where(offset[..., :2].max(axis=2) < 1, (offset[..., :2] ** 2).sum(axis=2), 1e6)
    rows, columns = optimize.linear_sum_assignment(cost)
    kept = cost[rows, columns] < 1e6
    return truth[rows[kept]], found[columns[kept]]


def fit_from_truth(ion, truth, spectrum):
    """Least squares from the true components, then dropping each that BIC does not want.

    These lines have no damping wings to speak of, so Doppler cores on half pixels serve.
    """
    wave_aa, flux, error = spectrum
    line_aa, f, _ = np.array(twin.LINES[ion]).T[..., None, None]
    centres_kms = twin.C_KMS * np.log(np.repeat(wave_aa, 2) / (line_aa * (1 + Z)))
    halves_kms = centres_kms + np.tile([-0.25, 0.25], len(wave_aa)) * PIXEL_KMS

    def observed(light):
        blurred = ndimage.gaussian_filter1d(light, 2 * FWHM_KMS / 2.3548 / PIXEL_KMS)
        return 0.5 * (blurred[..., ::2] + blurred[..., 1::2]) / error

    def depths(values):
        logn, velocity_kms, b_kms = values.reshape(-1, 3).T[..., None]
        x = (halves_kms - velocity_kms) / b_kms
        return (
            1.4974e-15 * f * line_aa * 10**logn / b_kms * np.exp(-np.minimum(x * x, 50)),
            x,
            b_kms,
        )

    def misfit(values):
        return observed(np.exp(-depths(values)[0].sum(axis=(0, 1)))) - flux / error

    def slopes(values):
        depth, x, b_kms = depths(values)
        parts = [np.log(10) * depth, 2 * x / b_kms * depth, (2 * x * x - 1) / b_kms * depth]
        light = np.exp(-depth.sum(axis=(0, 1)))
        return observed(-light * np.stack(parts, axis=2).sum(axis=0)).reshape(-1, len(flux)).T

    def solve(start):
        bounds = np.tile([[10, -300, 1], [17, 300, 150]], len(start))
        found = optimize.least_squares(
            misfit, start.ravel(), slopes, bounds, x_scale="jac", ftol=1e-5, max_nfev=40
        )
        return found.x.reshape(-1, 3), 2 * found.cost, found.jac

    best, chi2, jacobian = solve(truth)
    while len(best) > 1:
        variance = np.diag(np.linalg.pinv(jacobian.T @ jacobian))[::3]
        simpler = solve(np.delete(best, np.argmax(variance), axis=0))
        if simpler[1] - chi2 > 3 * np.log(len(flux)):
            break
        best, chi2, jacobian = simpler
    return best


def recovery(arguments):
    for snr in arguments.snr:
        counts, errors, seconds = np.zeros(5), [], 0.0
        for index in range(arguments.n or 30):
            ion, truth = profile(index)
            instrument = {"fwhm_kms": FWHM_KMS, "pixel_kms": PIXEL_KMS, "reach_kms": 400.0}
            spectrum = twin.mock(ion, Z, truth, snr=snr, seed=[4, index], **instrument)
            start = time.process_time()
            rows = linenest.fit_absorber(spectrum, ion, Z, fwhm=FWHM_KMS)["components"]
            seconds += time.process_time() - start
            found = np.c_[rows["logn"], twin.C_KMS * np.log((1 + rows["z"]) / (1 + Z)), rows["b"]]
            true, own = match(truth, found)
            ideal = fit_from_truth(ion, truth, spectrum)
            counts += len(truth), len(found), len(own), len(ideal), len(match(truth, ideal)[0])
            errors.append(np.abs(own - true)[:, [2, 0]] / true[:, [2, 0]])
        b_error, logn_error = np.vstack(errors).mean(axis=0)
        print(
            f"S/N {snr:g}: {counts[2] / counts[0]:.3f} of {counts[0]:.0f} recovered, "
            f"{1 - counts[2] / counts[1]:.3f} spurious (from the truth "
            f"{counts[4] / counts[0]:.3f} and {1 - counts[4] / counts[3]:.3f}); mean "
            f"relative error {b_error:.4f} in b and {logn_error:.5f} in log N; "
            f"{seconds / len(errors):.1f} CPU s each",
            flush=True,
        )


def saturation(arguments):
    n_seeds = arguments.n or 10
    print(
        "FWHM, log N: truth within the 0.5th to 99.5th, and 2.5th to 97.5th, percentiles; flagged"
    )
    for fwhm_kms, pixel_kms in ((8.0, 2.5), (60.0, 16.0)):
        for logn in np.arange(14.0, 18.6, 0.5):
            ranks, n_flagged = [], 0
            for seed in range(n_seeds):
                instrument = {"fwhm_kms": fwhm_kms, "pixel_kms": pixel_kms}
                noise = {"snr": 20, "seed": [5, seed, int(10 * logn)]}
                spectrum = twin.mock("CII", Z, [(logn, 0, 15)], **noise, **instrument)
                result = linenest.fit_absorber(spectrum, "CII", Z, fwhm=fwhm_kms)
                ranks.append(abs(np.mean(result["samples/logn_total"] < logn) - 0.5))
                n_flagged += result["absorbers"]["saturated"][0]
            inside = [np.sum(np.array(ranks) < half) for half in (0.495, 0.475)]
            print(f"{fwhm_kms:g}, {logn}: {inside[0]}, {inside[1]}; {n_flagged} of {n_seeds}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tests = {test.__name__: test for test in (ten, recovery, saturation)}
    parser.add_argument("test", choices=tests)
    parser.add_argument("file", nargs="?")
    parser.add_argument("-n", type=int)
    parser.add_argument("--snr", type=float, nargs="+", default=[5, 10, 20, 30, 500])
    parsed = parser.parse_args()
    tests[parsed.test](parsed)
