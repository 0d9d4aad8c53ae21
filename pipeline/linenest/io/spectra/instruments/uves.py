"""UVES_popler's combined spectra, as in UVES SQUAD (Murphy et al. 2019, MNRAS 482, 3458)."""

from __future__ import annotations

import numpy as np

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.io.resolution import Resolution
from linenest.io.spectra.arm import Spectrum, floats
from linenest.io.spectra.contents import Columns, Contents, OneTarget
from linenest.io.spectra.fits_file import FitsFile, column_names
from linenest.io.spectra.wavelengths import has_axis, header_axis

# The expected fluctuation is the error that the makers advise for a fit.
_FLUX, _EXPECTED_FLUCTUATION, _STATUS = 0, 2, 4
_VALID, _N_ROWS = 1, 9


def is_popler(file: FitsFile) -> bool:
    shape = file.hdus[0].shape
    is_marked = any(key in file.header for key in ("UP_ARR01", "UP_DISP", "UP_WLSRT"))
    if len(shape) != 2 or shape[0] <= _STATUS:
        return False
    # A copy may have lost those cards, but its row of statuses still holds whole numbers.
    return is_marked or (
        shape[0] == _N_ROWS
        and has_axis(file.header)
        and _VALID in (status := file.vector(file.hdus[0], _STATUS))
        and bool((status == status.round()).all())
    )


def read_popler(file: FitsFile, _: Columns | None) -> Contents | None:
    if not is_popler(file):
        return None
    image = file.hdus[0]
    flux = file.vector(image, _FLUX)
    spectrum = Spectrum.of(
        file.label,
        header_axis(file.header, flux.size, file.label),
        flux,
        file.vector(image, _EXPECTED_FLUCTUATION),
        is_bad=file.vector(image, _STATUS) != _VALID,
        resolution=_resolution(file),
        continuum=np.ones_like(flux),
        medium="vacuum",
        **file.identity(),
    )
    return OneTarget([spectrum])


def is_popler_text(flux: Floats, error: Floats, expected: Floats) -> bool:
    """Whether the middle three of five unnamed columns are those of UVES_popler's text form."""
    is_valid = (error > 0) & (expected > 0)
    if not is_valid.any() or np.mean((error > 0) == (expected > 0)) < 0.99:
        return False
    low, high = np.percentile(expected[is_valid] / error[is_valid], [25, 75])
    return bool(0.8 < low <= high < 1.25 and 0.2 < np.median(flux[is_valid]) < 1.5)


def _resolution(file: FitsFile) -> Resolution | None:
    for table in file.tables():
        if {"WAVELENGTH", "NOMRESOLPOWER"} <= set(column_names(table)):
            rows = file.rows(table)
            wave_aa, power = floats(rows["WAVELENGTH"]), floats(rows["NOMRESOLPOWER"])
            if (is_known := power > 0).any():
                return Resolution("NomResolPower", wave_aa[is_known], C_KMS / power[is_known])
    return None
