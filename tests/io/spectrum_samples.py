"""Small files in each instrument's layout, written from the formats' descriptions."""

import os

import h5py
import numpy as np
from astropy.io import fits
from astropy.table import Table

N = 40
FLUX = (2 + np.sin(np.arange(N))).astype("f4")
ERROR = np.linspace(0.1, 0.2, N).astype("f4")
WAVE = np.linspace(5000, 5039, N)
C_KMS = 299792.458


def header(cards):
    return fits.Header([(f"HIERARCH {k}" if len(k) > 8 else k, v) for k, v in cards.items()])


def primary(data=None, **cards):
    return fits.PrimaryHDU(data, header(cards))


def image(name, data, **cards):
    return fits.ImageHDU(data, header(cards), name=name)


def table(columns, name=None, **cards):
    hdu = fits.table_to_hdu(Table(columns))
    hdu.header.update(cards | ({"EXTNAME": name} if name else {}))
    return hdu


def write(path, *hdus):
    fits.HDUList(list(hdus)).writeto(path, overwrite=True)
    return path


def settle(path):
    """Make a file old enough to be kept open."""
    os.utime(path, (1e9, 1e9))
    return path


def sdss(path, and_mask=0, zwarning=0, kind="QSO"):
    coadd = {
        "flux": FLUX,
        "loglam": (3.6 + 1e-4 * np.arange(N)).astype("f4"),
        "ivar": np.where(np.arange(N) == 0, 0, ERROR**-2),
        "and_mask": np.zeros(N, "i4") + and_mask,
        "wdisp": np.where(np.arange(N) == 0, 0, 0.9),
    }
    summary = {"RA": [[1.0, 2.0]], "CLASS": [kind], "Z": [2.5], "ZWARNING": [zwarning]}
    cards = {"PLATEID": 3655, "MJD": 55240, "FIBERID": 2, "PLUG_RA": 10.0, "PLUG_DEC": -5.0}
    return write(path, primary(RA=11.0, DEC=-4.0, **cards), table(coadd, "COADD"), table(summary))


def desi(path, ids=(39632936152072661, 39632936152072662, -1)):
    n = len(ids)
    fibres = {
        "TARGETID": list(ids),
        "TARGET_RA": 10.0 + np.arange(n),
        "TARGET_DEC": np.ones(n),
        "OBJTYPE": ["SKY" if own < 0 else "TGT" for own in ids],
    }
    hdus = [primary(), table(fibres, "FIBERMAP")]
    for arm, start in zip("BRZ", (0, 30, 60), strict=True):
        mask = np.zeros((n, N), "u4")
        mask[:, 3] = 2**31
        ivar = np.tile(ERROR**-2, (n, 1))
        ivar[0] *= arm != "Z"
        hdus += [
            image(f"{arm}_WAVELENGTH", WAVE + start),
            image(f"{arm}_FLUX", np.outer(np.arange(1, n + 1), FLUX)),
            image(f"{arm}_IVAR", ivar),
            image(f"{arm}_MASK", mask),
            image(f"{arm}_RESOLUTION", np.tile([[0], [0.25], [0.5], [0.25], [0]], (n, 1, N))),
        ]
    return write(path, *hdus)


def mock_profiles(path, n=5, error=0.1, **truth):
    with h5py.File(path, "w") as file:
        file.attrs.update(kind="mock_profiles", ion="CIV", z=3.0, wavelength_aa=1548.2, fwhm_kms=60)
        file.attrs["lines"] = "CIV 1548,CIV 1550"
        file["velocity"] = np.arange(N) * 15.0 - 300
        file["flux"] = np.outer(np.arange(1, n + 1), FLUX)
        file["error"] = np.full((n, N), error)
        file["truth"] = Table({"logn": np.full(n, 13.0), **truth}).as_array()
    return path
