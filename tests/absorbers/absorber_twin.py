"""A slow, plain Voigt spectrum that shares no code with the product."""

import numpy as np
from astropy import constants
from scipy import ndimage, special

C_KMS = constants.c.to_value("km/s")
_SIGMA_CM2_HZ = (np.pi * constants.e.esu**2 / constants.m_e / constants.c).cgs.value
# Wavelength, f and gamma from Morton (2003).
LINES = {
    "HI": [(1215.67, 0.4164, 6.265e8)],
    "CII": [(1334.5323, 0.128, 2.88e8)],
    "CIV": [(1548.204, 0.1899, 2.643e8), (1550.781, 0.09475, 2.628e8)],
    "MgII": [(2796.3543, 0.6155, 2.625e8), (2803.5315, 0.3058, 2.595e8)],
    "MgI": [(2852.9631, 1.83, 5e8), (2026.4768, 0.113, 6.12e7)],
    "ZnII": [(2026.137, 0.501, 4.07e8), (2062.6604, 0.246, 3.86e8)],
    "FeII": [
        *[(2382.7652, 0.32, 3.13e8), (2600.1729, 0.239, 2.7e8), (2344.2139, 0.114, 2.68e8)],
        *[(2586.65, 0.0691, 2.72e8), (1608.4511, 0.0577, 2.74e8), (2374.4612, 0.0313, 3.09e8)],
    ],
    "NV": [(1238.821, 0.156, 3.391e8), (1242.804, 0.0777, 3.356e8)],
    "SiIII": [(1206.5, 1.63, 2.48e9)],
    "SiIV": [(1393.7602, 0.513, 8.8e8), (1402.7729, 0.254, 8.62e8)],
}


def depth(wave_aa, lines, z, components):
    """Optical depth of components given as (log N, velocity, b)."""
    total = np.zeros_like(wave_aa)
    for logn, velocity_kms, b_kms in components:
        rest_hz = C_KMS * 1e13 / wave_aa * (1 + z) * np.exp(velocity_kms / C_KMS)
        for line_aa, f, gamma in lines:
            line_hz = C_KMS * 1e13 / line_aa
            doppler_hz = line_hz * b_kms / C_KMS
            shape = special.wofz((rest_hz - line_hz + 1j * gamma / (4 * np.pi)) / doppler_hz).real
            total += 10**logn * _SIGMA_CM2_HZ * f * shape / (np.sqrt(np.pi) * doppler_hz)
    return total


def pixel_grid(ion, z, pixel_kms, reach_kms=500.0):
    blue, red = (line[0] * (1 + z) for line in (LINES[ion][0], LINES[ion][-1]))
    velocity_kms = np.arange(-reach_kms, C_KMS * np.log(red / blue) + reach_kms, pixel_kms)
    return blue * np.exp(velocity_kms / C_KMS)


def observe(wave_aa, lines, z, components, fwhm_kms, step_kms=0.1):
    return _blur(wave_aa, lambda fine_aa: depth(fine_aa, lines, z, components), fwhm_kms, step_kms)


def observe_lines(wave_aa, lines, z, fwhm_kms, step_kms):
    """Observe lines of log N = 13 that each have their own velocity and b."""

    def total(fine_aa):
        return sum((depth(fine_aa, [line], z, [(13, v, b)]) for line, v, b in lines), 0 * fine_aa)

    return _blur(wave_aa, total, fwhm_kms, step_kms)


def _blur(wave_aa, depth_at, fwhm_kms, step_kms):
    """Blur the transmission, and average it over pixels that are even in velocity."""
    pixel_kms = C_KMS * np.log(wave_aa[1] / wave_aa[0])
    n_sub, n_pad = int(np.ceil(pixel_kms / step_kms)), int(np.ceil(2.5 * fwhm_kms / pixel_kms))
    steps = (np.arange((len(wave_aa) + 2 * n_pad) * n_sub) + 0.5) / n_sub - 0.5 - n_pad
    light = np.exp(-depth_at(wave_aa[0] * np.exp(steps * pixel_kms / C_KMS)))
    sigma = fwhm_kms / np.sqrt(8 * np.log(2)) * n_sub / pixel_kms
    blurred = ndimage.gaussian_filter1d(light, sigma, truncate=5.5)
    return blurred.reshape(-1, n_sub).mean(axis=1)[n_pad:-n_pad]


def mock(ion, z, components, *, fwhm_kms, pixel_kms, snr, seed, reach_kms=500.0, step_kms=0.5):
    """Return wavelength, flux and error."""
    wave_aa = pixel_grid(ion, z, pixel_kms, reach_kms)
    flux = observe(wave_aa, LINES[ion], z, components, fwhm_kms, step_kms)
    noise = np.random.default_rng(seed).normal(size=flux.size) / snr
    return wave_aa, flux + noise, np.full(flux.size, 1 / snr)
