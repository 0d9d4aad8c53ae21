"""Cubes with known faults, made with NumPy alone. The noise is 1 and a channel is 2 km/s."""

import numpy as np
from astropy.io import fits
from scipy import ndimage

import linenest

CHANNEL_KMS = 2.0


def noise(shape, seed=0, *, hanning=False, beam=0.0):
    """Return noise of shape (channels, ny, nx). `beam` is a FWHM in pixels."""
    values = np.random.default_rng(seed).standard_normal(shape)
    if hanning:
        values = ndimage.convolve1d(values, [1, 2, 1], axis=0, mode="wrap")
    values = ndimage.gaussian_filter(values, (0, beam / 2.355, beam / 2.355), mode="wrap")
    return values / values.std()


def line(n_channels, peak, centre, sigma):
    """Return a Gaussian in every pixel. Its centre and sigma are in channels, and may be maps."""
    offset = (np.arange(n_channels)[:, None, None] - centre) / sigma
    return peak * np.exp(-0.5 * offset**2)


def galaxy(shape, peak=8.0, sigma=3.0, radius=0.3):
    """Return a round patch of lines with a velocity gradient, and where it is."""
    y, x = np.indices(shape[1:]) / np.reshape(shape[1:], (2, 1, 1)) - 0.5
    inside = np.hypot(x, y) < radius
    return line(shape[0], peak * inside, shape[0] * (0.5 + 0.6 * x), sigma), inside


def hdu(data, kind=fits.PrimaryHDU, **cards):
    header = fits.Header({"BUNIT": "Jy/pixel", "RESTFRQ": 1.420405752e9})
    axes = ("RA---SIN", 10.0, -1e-3), ("DEC--SIN", 10.0, 1e-3), ("VRAD", 0.0, 1e3 * CHANNEL_KMS)
    for n, (name, value, step) in enumerate(axes[: np.ndim(data)], 1):
        header.update({f"CTYPE{n}": name, f"CRVAL{n}": value, f"CDELT{n}": step, f"CRPIX{n}": 1.0})
    header.update(cards)
    return kind(data if data.dtype.kind == "i" else data.astype("f4"), header)


def fit(data, **options):
    source = hdu(data) if isinstance(data, np.ndarray) else data
    return linenest.fit_cube(source, **{"reference": "none", "workers": 1, "quiet": True} | options)


def totals(result):
    """Return the flux and its error of the rows `data` and `model`."""
    rows = {row["name"]: (row["flux"], row["flux_err"]) for row in result.totals}
    return {name: rows[name] for name in ("data", "model")}
