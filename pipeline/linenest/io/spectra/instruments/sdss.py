"""SDSS, BOSS and eBOSS: `spec-*.fits`, DR7's `spSpec-*.fit`, and four unnamed images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from linenest.arrays import Floats
from linenest.constants import C_KMS, FWHM_PER_SIGMA
from linenest.io.resolution import Resolution
from linenest.io.spectra.arm import Spectrum, floats
from linenest.io.spectra.columns import arms_of, describe_axis, find_columns
from linenest.io.spectra.contents import Columns, Contents, OneTarget, sky_position
from linenest.io.spectra.fits_file import FitsFile, column_names, first_cells

_PIXEL_KMS = C_KMS * math.log(10.0) * 1e-4
# FULLREJECT, NOSKY, NODATA, COMBINEREJ, BADFLUXFACTOR, BADSKYCHI and REDMONSTER. The other bits
# describe the whole fibre or are mere warnings, and some cover an entire arm.
_BAD_PIXEL = sum(1 << bit for bit in (18, 22, 24, 25, 26, 27, 28))
_BRIGHT_SKY = 1 << 23
_DR7_QUASAR_CLASSES = (3, 4)  # QSO and HIZ_QSO
_MANY_OUTLIERS = 1 << 4  # a warning that bright quasars often get, with a right redshift


def read_spec(file: FitsFile, chosen: Columns | None) -> Contents | None:
    tables = file.tables()
    coadd = next(tables, None)
    names = [] if coadd is None else column_names(coadd)
    if not {"LOGLAM", "FLUX", "IVAR", "AND_MASK"} <= set(names):
        return None
    rows = file.rows(coadd)
    if rows["FLUX"].ndim != 1:
        return None
    places = find_columns(names, chosen, file.label)
    mask = rows["AND_MASK"].astype(np.int64)
    arms = arms_of(
        file.label,
        {kind: rows.field(place) for kind, place in places.items()},
        describe_axis(names, places, chosen),
        is_bad=(mask & _BAD_PIXEL) != 0,
        bright_sky=(mask & _BRIGHT_SKY) != 0,
        resolution=_resolution(rows) if "WDISP" in names else None,
        medium="vacuum",
        **_identity(file.header),
        **_redshift(next(tables, None)),
    )
    return OneTarget(arms)


def is_spspec(file: FitsFile) -> bool:
    shape = file.hdus[0].shape
    return len(shape) == 2 and shape[0] in (4, 5) and {"COEFF0", "COEFF1"} <= set(file.header)


def read_spspec(file: FitsFile, _: Columns | None) -> Contents | None:
    """Read the rows of flux, flux less its continuum, error and mask, and perhaps sky."""
    if not is_spspec(file):
        return None
    header = file.header
    flux, error, mask = (file.vector(file.hdus[0], row) for row in (0, 2, 3))
    bits = np.nan_to_num(mask).astype(np.int64)
    z_qso = header.get("Z")
    arm = Spectrum.of(
        file.label,
        10.0 ** (header["COEFF0"] + header["COEFF1"] * np.arange(flux.size)),
        flux,
        error,
        is_bad=(bits & _BAD_PIXEL) != 0,
        bright_sky=(bits & _BRIGHT_SKY) != 0,
        medium="vacuum",
        z_qso=z_qso if isinstance(z_qso, float) and z_qso > 0 else None,
        is_z_doubtful=header.get("SPEC_CLN") not in _DR7_QUASAR_CLASSES,
        **_identity(header, ("RAOBJ", "DECOBJ")),
    )
    return OneTarget([arm])


def read_images(file: FitsFile, chosen: Columns | None) -> Contents | None:
    """Read flux, inverse variance, log wavelength and a mask, in that order."""
    if chosen or not str(file.header.get("TELESCOP")).startswith("SDSS"):
        return None
    images = list(file.images().values())
    if len(images) != 4 or any(len(hdu.shape) != 1 or "EXTNAME" in hdu.header for hdu in images):
        return None
    kinds = ("flux", "ivar", "loglam", "mask")
    values = dict(zip(kinds, map(file.vector, images), strict=True))
    if not _is_sdss_grid(values["loglam"]):
        return None
    return OneTarget(arms_of(file.label, values, medium="vacuum", **_identity(file.header)))


def _is_sdss_grid(loglam: Floats) -> bool:
    return bool(np.allclose(np.diff(loglam), 1e-4, rtol=0.01))


def _resolution(rows: Any) -> Resolution | None:
    sigma_pixels = floats(rows["WDISP"])
    is_known = (rows["IVAR"] > 0) & (sigma_pixels > 0) & np.isfinite(sigma_pixels)
    if not is_known.any():
        return None
    nodes_aa = 10.0 ** floats(rows["LOGLAM"])[is_known]
    order = np.argsort(nodes_aa)
    fwhm_kms = FWHM_PER_SIGMA * _PIXEL_KMS * sigma_pixels[is_known]
    return Resolution("wdisp", nodes_aa[order], fwhm_kms[order])


def _identity(header: Any, sky_cards: tuple[str, str] = ("PLUG_RA", "PLUG_DEC")) -> dict[str, Any]:
    parts = [header.get(key) for key in ("PLATEID", "MJD", "FIBERID")]
    is_named = all(isinstance(part, int) for part in parts)
    return {
        "target": "{}-{}-{:04}".format(*parts) if is_named else "",
        # RA and DEC are those of the plate's centre.
        "sky_deg": sky_position(*map(header.get, sky_cards)),
    }


def _redshift(summary: Any) -> dict[str, Any]:
    cells = {} if summary is None else first_cells(summary, ("CLASS", "Z", "ZWARNING"))
    if not math.isfinite(cells.get("Z", math.nan)):
        return {}
    is_warned = bool(int(cells.get("ZWARNING", 0)) & ~_MANY_OUTLIERS)
    return {"z_qso": cells["Z"], "is_z_doubtful": is_warned or cells.get("CLASS", "QSO") != "QSO"}
