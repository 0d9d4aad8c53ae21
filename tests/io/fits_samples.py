"""Small FITS files for the readers' tests."""

import numpy as np
from astropy.io import fits

C_KMS = 299792.458
HI_HZ = 1420405751.768
SKY = {
    "CTYPE1": "RA---SIN",
    "CRVAL1": 150.0,
    "CRPIX1": 3.0,
    "CDELT1": -10 / 3600,
    "CTYPE2": "DEC--SIN",
    "CRVAL2": -30.0,
    "CRPIX2": 4.0,
    "CDELT2": 10 / 3600,
}
SPECTRUM = {"CTYPE3": "VRAD", "CUNIT3": "m/s", "CRVAL3": 1e6, "CRPIX3": 1.0, "CDELT3": 4000.0}
DATA = np.random.default_rng(1).standard_normal((12, 7, 5)).astype(np.float32)
VELOCITY_KMS = 1000 + 4.0 * np.arange(12)


def image_hdu(data, cards, kind=fits.PrimaryHDU):
    """Return an HDU with the cards that are not None."""
    return kind(data.copy(), fits.Header({k: v for k, v in cards.items() if v is not None}))


def cube_hdu(data=DATA, kind=fits.PrimaryHDU, **cards):
    return image_hdu(data, SKY | SPECTRUM | {"BUNIT": "Jy/beam"} | cards, kind)


def map_hdu(data, **cards):
    return image_hdu(data, SKY | {"BUNIT": "km/s"} | cards)


def written(hdus, path):
    hdus.writeto(path, overwrite=True, output_verify="ignore")
    return path
