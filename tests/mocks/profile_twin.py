"""Slow, obvious versions of what the mocks compute. They share no code with the product."""

import numpy as np
from scipy import constants, ndimage, special

C_KMS = constants.c / 1e3
# Wavelength in Angstrom, f and gamma in 1/s, from Morton 2003.
LINES = {
    "CIV": [(1548.204, 0.1899, 2.643e8), (1550.781, 0.09475, 2.628e8)],
    "HI": [(1215.67, 0.4164, 6.265e8)],
}


def area_kms(logn, wavelength_aa, f):
    radius_cm = 100 * constants.physical_constants["classical electron radius"][0]
    return 10.0**logn * np.pi * radius_cm * C_KMS * f * wavelength_aa * 1e-8


def voigt_depth(velocity_kms, ion, logn, b_kms):
    """Return the optical depth of one component; velocity is about the ion's first line."""
    depth = 0.0
    for wavelength_aa, f, gamma in LINES[ion]:
        wave_aa = LINES[ion][0][0] * np.exp(velocity_kms / C_KMS)
        away_kms = C_KMS * (1 - wavelength_aa / wave_aa)
        half_width_kms = gamma * wavelength_aa * 1e-13 / (4 * np.pi)
        profile = special.voigt_profile(away_kms, b_kms / np.sqrt(2), half_width_kms)
        depth = depth + area_kms(logn, wavelength_aa, f) * profile
    return depth


def through_instrument(fine_kms, flux, edges_kms, fwhm_kms):
    step = fine_kms[1] - fine_kms[0]
    if fwhm_kms:
        flux = ndimage.gaussian_filter1d(flux, fwhm_kms / 2.354820045 / step, truncate=6)
    integral = np.interp(edges_kms, fine_kms + step / 2, np.cumsum(flux) * step)
    return np.diff(integral) / np.diff(edges_kms)


def percentiles_kms(velocity_kms, depth, shares):
    below = np.cumsum(depth, dtype=float)
    return np.interp(shares, below / below[-1], velocity_kms + 0.5)


def dv90_kms(velocity_kms, depth):
    return np.ptp(percentiles_kms(velocity_kms, depth, [0.05, 0.95]))
