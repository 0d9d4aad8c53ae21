"""Spectra that are already in memory: tables, arrays and those of specutils."""

from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.spectra.arm import Spectrum
from linenest.io.spectra.columns import arms_of, describe_axis, find_columns, set_aside_flags
from linenest.io.spectra.contents import Columns


def is_table(source: Any) -> bool:
    return bool(getattr(getattr(source, "dtype", None), "names", None)) or hasattr(source, "keys")


def read_object(source: Any, columns: Columns | None) -> list[Spectrum]:
    if hasattr(source, "spectral_axis") and not is_table(source):
        return [_from_specutils(source)]
    if is_table(source):
        return read_table(source, columns, "the table")
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.shape[1] == 3:
        source = source.T
    if not hasattr(source, "__len__") or len(source) != 3:
        raise InputError("Give the spectrum as a path, a table or (wavelength, flux, error).")
    return [Spectrum.of("the spectrum", *source)]


def read_table(table: Any, chosen: Columns | None, label: str, **facts: Any) -> list[Spectrum]:
    keys = list(getattr(getattr(table, "dtype", None), "names", None) or table.keys())
    names = [str(key) for key in keys]
    places = find_columns(names, chosen, label)
    values = {kind: table[keys[place]] for kind, place in places.items()}
    if np.ndim(values["flux"]) > 1:  # its header may say air, or give the resolution
        raise InputError(f"{label} has a spectrum in each row. Give the path of its FITS file.")
    notes = tuple(set_aside_flags(values, names, places))
    return arms_of(label, values, describe_axis(names, places, chosen), notes=notes, **facts)


def _from_specutils(spectrum: Any) -> Spectrum:
    from astropy.nddata import StdDevUncertainty

    if spectrum.uncertainty is None:
        raise InputError("the spectrum has no errors. Set its `uncertainty`.")
    error = spectrum.uncertainty.represent_as(StdDevUncertainty).quantity.to(spectrum.flux.unit)
    flux = np.ma.array(spectrum.flux.value, mask=spectrum.mask)
    return Spectrum.of("the spectrum", spectrum.spectral_axis, flux, error.value)
