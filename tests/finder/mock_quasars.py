"""Whole quasar spectra with known absorbers, which share no code with the product."""

import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "absorbers"))
import absorber_twin as twin

from linenest.constants import C_KMS

# Wavelength, f and gamma from Morton (2003).
LINES = twin.LINES | {
    "FeII": [
        (2344.2139, 0.114, 2.68e8),
        (2374.4612, 0.0313, 3.09e8),
        (2382.7652, 0.32, 3.13e8),
        (2586.65, 0.0691, 2.72e8),
        (2600.1729, 0.239, 2.7e8),
    ],
    "OI": [(1302.1685, 0.048, 5.65e8)],
    "SiII": [(1260.4221, 1.18, 2.95e9), (1304.3702, 0.0863, 1.01e9), (1526.707, 0.133, 1.13e9)],
}
# Rest wavelength, height over the continuum and sigma in km/s.
EMISSION = [
    (1215.7, 2.0, 900),
    (1215.7, 1.2, 3000),
    (1240.1, 0.6, 1500),
    (1304.0, 0.15, 1500),
    (1399.0, 0.35, 2200),
    (1549.0, 0.9, 900),
    (1549.0, 0.6, 3200),
    (1640.4, 0.12, 1200),
    (1908.7, 0.45, 2400),
    (2799.0, 0.7, 1600),
    (3728.0, 0.5, 200),
    (4862.7, 0.8, 1800),
    (4960.3, 0.8, 180),
    (5008.2, 2.4, 180),
]


def grid(low_aa=3800.0, high_aa=9200.0, pixel_kms=69.0):
    return np.exp(np.arange(np.log(low_aa), np.log(high_aa), pixel_kms / C_KMS))


def continuum(wave_aa, z_qso):
    rest_aa = wave_aa / (1 + z_qso)
    lines = sum(
        height * np.exp(-0.5 * (C_KMS * np.log(rest_aa / centre_aa) / sigma_kms) ** 2)
        for centre_aa, height, sigma_kms in EMISSION
    )
    return (rest_aa / 1450.0) ** -1.0 * (1 + lines)


def transmission(wave_aa, lines, z, components, fwhm_kms):
    """Return that of components, given as (log N, velocity, b), on pixels of any spacing."""
    kept, reach_kms = np.ones_like(wave_aa), max(900.0, 500.0 + max(abs(c[1]) for c in components))
    for line in lines:
        centre_aa = line[0] * (1 + z)
        (near,) = np.nonzero(np.abs(C_KMS * np.log(wave_aa / centre_aa)) < reach_kms)
        if near.size > 1:
            even_aa = np.geomspace(wave_aa[near[0]], wave_aa[near[-1]], near.size)
            seen = twin.observe(even_aa, [line], z, components, fwhm_kms, step_kms=3.0)
            kept[near] *= np.interp(wave_aa[near], even_aa, seen)
    return kept


def equivalent_width_aa(ion, components):
    line, velocity_kms = LINES[ion][0], np.arange(-1500.0, 1500.0, 2.0)
    depth = twin.depth(line[0] * np.exp(velocity_kms / C_KMS), [line], 0.0, components)
    return -np.expm1(-depth).sum() * 2.0 * line[0] / C_KMS


def quasar(z_qso, systems=(), *, snr=15.0, fwhm_kms=150.0, wave_aa=None, seed=0):
    """Return wavelength, flux and error. Each system is (ion, z, components)."""
    rng = np.random.default_rng(seed)
    wave_aa = grid() if wave_aa is None else wave_aa
    flux = continuum(wave_aa, z_qso)
    error = np.sqrt(flux * np.median(flux)) / snr
    in_forest = wave_aa < 1215.67 * (1 + z_qso)
    flux[in_forest] *= np.exp(-rng.exponential(0.4, wave_aa.size))[in_forest]
    for ion, z, components in systems:
        flux *= transmission(wave_aa, LINES[ion], z, components, fwhm_kms)
    return wave_aa, flux + error * rng.normal(size=flux.size), error


def random_components(rng, log_depth_kms, ion):
    """Return up to 5 components whose optical depth integrates to 10**log_depth_kms."""
    n = 1 + rng.binomial(4, np.clip(0.4 * (log_depth_kms - 1.0), 0.1, 0.9))
    velocity_kms = rng.normal(0.0, 25.0 * (n - 1), n).clip(-220, 220)
    shares = rng.dirichlet(np.full(n, 2.0))
    wavelength_aa, f, _ = LINES[ion][0]
    logn = log_depth_kms + np.log10(shares / (2.654e-15 * f * wavelength_aa))
    return np.column_stack([logn, velocity_kms - shares @ velocity_kms, rng.uniform(10, 40, n)])


def save(path, spectrum):
    np.savetxt(path, np.column_stack(spectrum), fmt="%.8g", header="wave flux error")
    return path
