"""The truths of the particle discs, and what is put around them: foregrounds, redshifts, clouds.

None of it shares code with the product.
"""

import math

import numpy as np
from astropy.io import fits
from disc_mocks import (
    BEAM_ARCSEC,
    CHANNEL_KMS,
    PIXEL_ARCSEC,
    PROFILES,
    RMS_JY,
    VSYS_KMS,
    Galaxy,
    observe,
)
from scipy import ndimage

C_KMS, HI_HZ = 299792.458, 1420405751.768
REDSHIFT = VSYS_KMS / (C_KMS - VSYS_KMS)  # the mocks' velocities are radio ones
_BEAM_SIGMA = BEAM_ARCSEC / PIXEL_ARCSEC / 2.3548


def true_flux(galaxy: Galaxy) -> float:
    return 4e-4 * math.pi * galaxy.radius_arcsec**2 * galaxy.brightness


def true_profile(galaxy: Galaxy) -> np.ndarray:
    """Return the global spectrum in Jy, from a copy so bright that its noise is nothing."""
    bright = observe(galaxy._replace(brightness=1e6 * galaxy.brightness)).data
    return bright.sum(axis=(1, 2), dtype=float) / 1e6 / (math.tau * _BEAM_SIGMA**2)


def true_width(profile: np.ndarray, level: float) -> float:
    """Return the width along the mock's own axis."""
    fine = np.interp(np.arange(0, profile.size, 0.01), np.arange(profile.size), profile)
    return 0.01 * CHANNEL_KMS * np.ptp(np.flatnonzero(fine > level * profile.max()))


def true_density(
    galaxy: Galaxy, radius_arcsec, redshift: float = REDSHIFT, stretch: float = 1 + REDSHIFT
):
    """Return solar masses a square parsec, from M = 2.356e5 D^2 S dv / (1 + z) in the rest frame.

    `stretch` is the rest frame's km/s for one of the mock's.
    """
    shape, x = PROFILES[galaxy.profile], np.linspace(0, 1.15, 500)
    area_arcsec2 = math.tau * galaxy.radius_arcsec**2 * np.trapezoid(x * shape(x), x)
    place = np.asarray(radius_arcsec) / galaxy.radius_arcsec
    brightness = true_flux(galaxy) * shape(place) * (place < 1.15) / area_arcsec2
    return 2.356e5 / 4.8481**2 * (1 + redshift) ** 3 * stretch * brightness


def true_hi_radius(galaxy: Galaxy) -> float:
    radius = np.linspace(0, 1.2 * galaxy.radius_arcsec, 2000)
    return radius[true_density(galaxy, radius) > 1].max()


def true_circular_speed(galaxy: Galaxy, radius_arcsec):
    """Return the speed of the potential in which this gas would be in balance."""
    shape, x = PROFILES[galaxy.profile], np.asarray(radius_arcsec) / galaxy.radius_arcsec
    slope = np.log(shape(1.001 * x) / shape(x)) / math.log(1.001)
    return np.sqrt(galaxy.speed(radius_arcsec) ** 2 - galaxy.dispersion**2 * slope)


def at_redshift(cube: fits.PrimaryHDU, redshift: float) -> fits.PrimaryHDU:
    """Return a mock on a frequency axis, with its channels' width now that in its own frame."""
    header, centre_hz = cube.header.copy(), HI_HZ / (1 + redshift)
    header.update(
        CTYPE3="FREQ", CUNIT3="Hz", CRVAL3=centre_hz, CDELT3=-centre_hz * CHANNEL_KMS / C_KMS
    )
    return fits.PrimaryHDU(cube.data, header)


def with_foreground(
    cube: fits.PrimaryHDU, offsets_kms, seed: int, margin: int = 12
) -> fits.PrimaryHDU:
    """Return a mock in a wider field, behind narrow clouds that cover a third of the sky each."""
    rng, (n_channels, side, _) = np.random.default_rng([seed, 5]), cube.data.shape
    shape = n_channels, side + 2 * margin, side + 2 * margin

    def smooth(size, sigma):
        values = ndimage.gaussian_filter(rng.standard_normal(size), sigma, mode="wrap")
        return (values - values.mean()) / values.std()

    data = RMS_JY * smooth(shape, (0, _BEAM_SIGMA, _BEAM_SIGMA))
    data[:, margin:-margin, margin:-margin] = cube.data
    axis_kms = CHANNEL_KMS * (np.arange(n_channels) - (n_channels - 1) / 2)[:, None, None]
    for offset_kms in offsets_kms:
        peak = 12 * RMS_JY * (smooth(shape[1:], 2 * _BEAM_SIGMA) - 0.1).clip(0)
        data += peak * np.exp(-0.5 * ((axis_kms - offset_kms - 3 * smooth(shape[1:], 8)) / 4) ** 2)
    header = cube.header.copy()
    header["CRPIX1"] = header["CRPIX2"] = (shape[1] + 1) / 2
    return fits.PrimaryHDU(data.astype(np.float32), header)


def turbulent_cloud(seed: int, size: int = 22, motion_channels: float = 5.0) -> np.ndarray:
    """Return the spectra of a round cloud with Kolmogorov velocities and no rotation.

    Its beam is two pixels wide, and its noise is 1.
    """
    rng, axes = np.random.default_rng(seed), [np.fft.fftfreq(2 * size)] * 3
    k = np.sqrt(sum(axis**2 for axis in np.meshgrid(*axes, sparse=True)))
    k[0, 0, 0] = np.inf
    modes = np.fft.fftn(rng.standard_normal(k.shape)) * k ** (-11 / 6)
    motion = np.fft.ifftn(modes).real[:size, :size, :size]
    channel = 32 + motion_channels * (motion - motion.mean()) / motion.std()
    radius = np.sqrt(((np.indices(motion.shape) - size / 2) ** 2).sum(axis=0)) / (7 / 22 * size)
    gas = np.exp(-(radius**4))
    cube = np.array(
        [(gas * np.exp(-0.5 * (each - channel) ** 2)).sum(axis=0) for each in range(64)]
    )
    cube = ndimage.gaussian_filter(cube, (0, 0.85, 0.85))
    return 40 * cube / cube.max() + rng.standard_normal(cube.shape)
