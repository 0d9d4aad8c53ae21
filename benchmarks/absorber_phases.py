"""Bias and coverage for absorbers of several phases, on mocks that share no code with the product.

    python benchmarks/absorber_phases.py [N_MOCKS]

`shared` has a cool phase (H I, Si III) and a hot one (H I, O VI), with thermal widths. `followers`
has five low ions in two or three components, most of which follow the leaders.
"""

import sys
import time
from collections import defaultdict

import numpy as np
from scipy import ndimage, special

import linenest

C_KMS, Z = 299792.458, 0.3
# The mass, then the wavelength, f and gamma of each line, from Morton (2003).
IONS = {
    "HI": (1.008, [(1215.67, 0.4164, 6.265e8), (1025.7223, 0.07912, 1.897e8)]),
    "SiIII": (28.09, [(1206.5, 1.63, 2.48e9)]),
    "SiIV": (28.09, [(1393.7602, 0.513, 8.8e8), (1402.7729, 0.254, 8.62e8)]),
    "OVI": (16.0, [(1031.9261, 0.1325, 4.149e8), (1037.6167, 0.0658, 4.076e8)]),
    "MgII": (24.31, [(2796.3543, 0.6155, 2.625e8), (2803.5315, 0.3058, 2.595e8)]),
    "MgI": (24.31, [(2852.9631, 1.83, 5e8)]),
    "FeII": (55.85, [(2600.1729, 0.239, 2.7e8), (2586.65, 0.0691, 2.72e8)]),
    "AlII": (26.98, [(1670.7886, 1.74, 1.39e9)]),
    "AlIII": (26.98, [(1854.7184, 0.559, 5.42e8), (1862.791, 0.278, 5.34e8)]),
}


def observe(components, rng, *, fwhm_kms=18.0, snr=40.0, reach_kms=2500.0):
    """Return a spectrum around the lines of components, given as ion, log N, velocity and b."""
    pixel_kms, n_sub = 0.4 * fwhm_kms, 8
    lines = [(*line, *rest) for ion, *rest in components for line in IONS[ion][1]]
    centres = C_KMS * np.log([line[0] for line in lines]) / pixel_kms
    reach = int(reach_kms / pixel_kms)
    pixels = np.unique(np.add.outer(centres.astype(int), np.arange(-reach, reach)))
    fine_kms = pixel_kms * np.add.outer(pixels, (np.arange(n_sub) + 0.5) / n_sub - 0.5).ravel()
    depth = np.zeros(len(fine_kms))
    for wave_aa, f, gamma, logn, velocity_kms, b_kms in lines:
        offset_kms = fine_kms - C_KMS * np.log(wave_aa) - velocity_kms
        shape = special.voigt_profile(
            offset_kms, b_kms / 2**0.5, gamma * wave_aa * 1e-13 / 4 / np.pi
        )
        depth += 2.654e-15 * 10**logn * f * wave_aa * shape
    passed = ndimage.gaussian_filter1d(np.exp(-depth), fwhm_kms / 2.3548 / pixel_kms * n_sub)
    flux = passed.reshape(-1, n_sub).mean(axis=1) + rng.normal(size=len(pixels)) / snr
    return (1 + Z) * np.exp(pixels * pixel_kms / C_KMS), 3 * flux, 3 / snr


def gas(columns, velocity_kms, log_t, turbulence_kms):
    """Return one component of each ion, from their log N by name."""
    return [
        (ion, logn, velocity_kms, np.sqrt(turbulence_kms**2 + 0.01663 * 10**log_t / IONS[ion][0]))
        for ion, logn in columns.items()
    ]


def shared(rng):
    draw = rng.uniform
    cool = {"HI": draw(13.9, 14.8), "SiIII": draw(12.4, 13.0)}
    hot = {"HI": draw(13.4, 13.9), "OVI": draw(13.8, 14.3)}
    truth = {
        "HI SiIII": gas(cool, draw(-20, 20), draw(3.9, 4.5), draw(5, 14)),
        "HI OVI": gas(hot, draw(-50, 50), draw(5.2, 5.8), draw(8, 30)),
    }
    spectrum = observe([row for rows in truth.values() for row in rows], rng)
    result = linenest.fit_absorber(spectrum, z=Z, fwhm=18, phase=list(truth), f_values="morton")
    for phase, rows in truth.items():
        for ion, logn, _, b_kms in rows:
            found = result.components
            found = found[(found["phase"] == phase) & (found["ion"] == ion)]
            yield f"{ion} in {phase}: one component", len(found) == 1, np.nan
            if len(found):
                row = found[np.argmax(found["logn"])]
                yield f"{ion} in {phase}: log N", row["logn"] - logn, row["logn_err"]
                yield f"{ion} in {phase}: b", row["b"] - b_kms, row["b_err"]


def followers(rng):
    usual = {"MgII": 12.9, "FeII": 12.7, "MgI": 11.2, "AlII": 11.9, "AlIII": 12.0}
    truth = []
    for velocity_kms in np.cumsum(rng.uniform(20, 60, rng.integers(2, 4))) - 60:
        scale = rng.normal(0, 0.3)
        columns = {ion: logn + scale + rng.normal(0, 0.2) for ion, logn in usual.items()}
        truth += gas(columns, velocity_kms, rng.uniform(3.5, 4.3), rng.uniform(4, 12))
    spectrum = observe(truth, rng, fwhm_kms=10)
    result = linenest.fit_absorber(spectrum, list(usual), Z, fwhm=10, f_values="morton")
    for row in result.absorbers:
        miss = row["logn_total"] - np.log10(sum(10 ** c[1] for c in truth if c[0] == row["ion"]))
        error = abs(row["logn_total"] - row["logn_total_lo" if miss > 0 else "logn_total_hi"])
        yield f"{row['ion']}: total log N", miss, error


def main(n_mocks=60, kinds=(shared, followers)):
    for kind in kinds:
        scores, start = defaultdict(list), time.process_time()
        for seed in range(n_mocks):
            for name, *score in kind(np.random.default_rng(seed)):
                scores[name].append(score)
        print(f"{kind.__name__}: {(time.process_time() - start) / n_mocks:.2f} CPU s each")
        scores["all"] = [row for rows in scores.values() for row in rows if not np.isnan(row[1])]
        for name, rows in scores.items():
            miss, error = np.array(rows, float).T
            if np.isnan(error).all():
                print(f"  {name:36} {miss.mean():.0%}")
            elif name == "all":
                print(f"  {name:36} coverage {np.mean(np.abs(miss) < error):.0%}")
            else:
                print(
                    f"  {name:36} median miss {np.median(miss):+.3f}, error "
                    f"{np.nanmedian(error):.3f}, coverage {np.mean(np.abs(miss) < error):.0%}, "
                    f"beyond 3 sigma {np.mean(np.abs(miss) > 3 * error):.0%}"
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
