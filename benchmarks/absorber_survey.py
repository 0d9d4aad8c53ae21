"""Survey-like C IV systems: speed against MultiNest, coverage, false detections and PolyChord.

    python benchmarks/absorber_survey.py speed|coverage|noise|polychord [-n SYSTEMS]

The mocks have a FWHM of 60 km/s, 16 km/s pixels and an S/N of 5 to 30. They hold 1 to 3 components
within 120 km/s, with log N from 12.8 to 14.2 and b from 8 to 35 km/s: not the fit's prior.

`speed` uses fainter spectra, with the S/N of 3 to 12 that most of WEAVE's have, and components
within 60 km/s. MultiNest needs 6,000 calls for one component at an S/N of 8, but up to 70,000 for
three that an S/N of 20 resolves, so the brighter mocks would flatter linenest.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, special

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

Z, FWHM_KMS, PIXEL_KMS = 3.0, 60.0, 16.0
N_COPIES = 10  # of each system in a timed survey


def survey_mock(index, *, empty=False, snr=(5, 30), spread_kms=120, reach_kms=500):
    """Return a spectrum, which ends `reach_kms` past the doublet, and its total log N."""
    rng = np.random.default_rng([1, index])
    truth = rng.uniform([12.8, -spread_kms, 8], [14.2, spread_kms, 35], (rng.integers(1, 4), 3))
    instrument = {"fwhm_kms": FWHM_KMS, "pixel_kms": PIXEL_KMS, "step_kms": 2.0}
    instrument["reach_kms"] = reach_kms
    spectrum = twin.mock(
        "CIV", Z, [] if empty else truth, snr=rng.uniform(*snr), seed=[2, index], **instrument
    )
    return spectrum, np.log10(np.sum(10 ** truth[:, 0]))


def fit(spectrum, **options):
    return linenest.fit_absorber(spectrum, "CIV", Z, fwhm=FWHM_KMS, max_components=3, **options)


def fit_all(spectra):
    """Return the rows of `/absorbers` and the CPU seconds per system."""
    fit(spectra[0])
    start = time.process_time()
    rows = np.concatenate([fit(spectrum)["absorbers"] for spectrum in spectra])
    return rows, (time.process_time() - start) / len(spectra)


def multinest_seconds(spectrum):
    """Return the CPU time of a plain fit: SciPy's Voigt function at the pixels' centres."""
    import pymultinest

    wave_aa, flux, error = spectrum
    line_aa, f, gamma = np.array(twin.LINES["CIV"]).T[..., None]
    pixel_kms = twin.C_KMS * np.log(wave_aa / (line_aa * (1 + Z)))
    strength, damping_kms = 1.4974e-15 * f * line_aa, gamma * line_aa * 1e-13 / (4 * np.pi)
    low, width = np.array([[1, *[12, -240, 5] * 3], [3, *[4, 480, 55] * 3]])

    def ln_likelihood(theta):
        depth = 0.0
        for logn, velocity_kms, b_kms in theta[1:].reshape(3, 3)[: int(theta[0])]:
            shape = special.wofz((pixel_kms - velocity_kms + 1j * damping_kms) / b_kms).real
            depth = depth + (10**logn / b_kms * strength * shape).sum(axis=0)
        transmission = ndimage.gaussian_filter1d(np.exp(-depth), FWHM_KMS / 2.3548 / PIXEL_KMS)
        return -0.5 * np.sum(((transmission - flux) / error) ** 2)

    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        pymultinest.run(
            lambda cube, *_: ln_likelihood(low + width * np.array(cube[:10])),
            None,
            n_dims=10,
            n_live_points=350,
            importance_nested_sampling=False,
            multimodal=False,
            write_output=False,
            outputfiles_basename=f"{folder}/",
            seed=1,
            use_MPI=False,
        )
        return time.process_time() - start


def survey_seconds(spectra):
    """Return the CPU time for each row of a survey of text files, with its reading and writing."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), ["spectrum,ion,z,fwhm_kms"]
        for index, spectrum in enumerate(spectra):
            np.savetxt(folder / f"{index}.txt", np.transpose(spectrum), fmt="%.6f")
            rows.append(f"{index}.txt,CIV,{Z},{FWHM_KMS}")
        (folder / "list.csv").write_text("\n".join(rows))
        start = time.process_time()
        linenest.fit_survey(folder / "list.csv", folder / "out.h5", 1, quiet=True, max_components=3)
        return (time.process_time() - start) / len(spectra)


def speed(n):
    faint = {"snr": (3, 12), "spread_kms": 60, "reach_kms": 900}
    spectra = [survey_mock(index, **faint)[0] for index in range(n or 30)]
    survey_seconds(spectra[:1])
    own, peer = [], []
    for first in range(3):  # in turns, since a shared core changes its pace
        peer += map(multinest_seconds, spectra[first::3])
        own.append(survey_seconds(spectra * N_COPIES))
    print(f"CPU per system: linenest {1e3 * np.mean(own):.1f} ms; MultiNest {np.mean(peer):.2f} s")
    print(f"(median {np.median(peer):.2f} s); ratio {np.mean(peer) / np.mean(own):.0f}")


def coverage(n):
    spectra, truth = zip(*map(survey_mock, range(n or 1000)), strict=True)
    rows, seconds = fit_all(spectra)
    found, truth = rows["status"] == b"detected", np.array(truth)
    under, over = truth < rows["logn_total_lo"], truth > rows["logn_total_hi"]
    print(f"{found.sum()} of {len(rows)} detected, at {1e3 * seconds:.1f} ms each. The truth is")
    print(f"inside the 16th to 84th percentiles in {np.mean(~(under | over)[found]):.1%},")
    print(f"under in {np.mean(under[found]):.1%} and over in {np.mean(over[found]):.1%}.")
    print(f"{np.mean(rows['saturated'][found]):.1%} are flagged saturated.")


def noise(n):
    rows, seconds = fit_all([survey_mock(index, empty=True)[0] for index in range(n or 1000)])
    print(f"{np.sum(rows['status'] == b'detected')} of {len(rows)} detected in pure noise, at")
    print(f"{1e3 * seconds:.1f} ms each. The highest p_detect is {rows['p_detect'].max():.3f}.")


def polychord(n):
    print("P(1, 2, 3), native | PolyChord | the three percentiles' offsets, in half-widths")
    for index in range(n or 10):
        spectrum = survey_mock(index)[0]
        own = fit(spectrum)
        peer = fit(spectrum, sampler="polychord", live_points=500, repeats=20, samples=4000)
        # From the samples, so that a system that is not detected counts too.
        ours, theirs = (
            np.nanpercentile(r["samples/logn_total"], [16, 50, 84]) for r in (own, peer)
        )
        offsets = (ours - theirs) / (0.5 * (theirs[2] - theirs[0]))
        numbers = [r["models/probability"][0, 1:].round(2) for r in (own, peer)]
        print(index, numbers[0], "|", numbers[1], "|", offsets.round(2), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tests = {test.__name__: test for test in (speed, coverage, noise, polychord)}
    parser.add_argument("test", choices=tests)
    parser.add_argument("-n", type=int)
    arguments = parser.parse_args()
    tests[arguments.test](arguments.n)
