"""Cubes of known lines for the GPU's tests and benchmark."""

import numpy as np
from astropy.io import fits

CHANNEL_KMS = 4.0
HEADER = {
    "CTYPE1": "RA---SIN",
    "CRVAL1": 150.0,
    "CRPIX1": 1.0,
    "CDELT1": -1e-3,
    "CTYPE2": "DEC--SIN",
    "CRVAL2": -30.0,
    "CRPIX2": 1.0,
    "CDELT2": 1e-3,
    "CTYPE3": "VRAD",
    "CRVAL3": 0.0,
    "CRPIX3": 1.0,
    "CDELT3": CHANNEL_KMS,
    "CUNIT3": "km/s",
    "BUNIT": "K",
}


def gaussian(n_channels, peak, centre, sigma):
    """Return lines whose parameters, in channels, have the shape of the sky."""
    peak, centre, sigma = (
        np.asarray(part, np.float32)[..., None] for part in (peak, centre, sigma)
    )
    return peak * np.exp(-0.5 * ((np.arange(n_channels, dtype=np.float32) - centre) / sigma) ** 2)


def write_cube(path, spectra, seed=0):
    """Add unit noise to spectra of shape (ny, nx, channels), and write them."""
    noisy = spectra + np.random.default_rng(seed).standard_normal(spectra.shape, np.float32)
    fits.writeto(path, np.moveaxis(noisy, -1, 0).astype(np.float32), fits.Header(HEADER))
    return path


def write_single_lines(path, side):
    """Write a cube of single lines of peak S/N 5 to 50, and return their true values."""
    shares = np.random.default_rng(1).uniform(size=(3, side, side))
    peak, centre, sigma = 5 * 10 ** shares[0], 25 + 30 * shares[1], 2 + 4 * shares[2]
    write_cube(path, gaussian(80, peak, centre, sigma))
    return {"peak": peak, "velocity": CHANNEL_KMS * centre, "dispersion": CHANNEL_KMS * sigma}
