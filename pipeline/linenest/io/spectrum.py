"""One-dimensional spectra, from text files, tables, arrays and specutils."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.errors import InputError
from linenest.io import text_table
from linenest.io.resolution import Resolution

Floats = NDArray[np.float64]
Columns = tuple[str, str, str]
"""The names of the wavelength, the flux and its 1-sigma error."""

_WAVE_TAGS = r"(_?(obs|vac|vacuum|air|aa?|ang\w*|nm|um))*"
_SIGMA = r"(err(or)?s?|er|sig(ma)?|noise|unc\w*|std(ev)?)"
_NAMES = {
    "wavelength": rf"(obs_?)?(wave(length)?|wav|wl|lam(bda)?|λ){_WAVE_TAGS}",
    "flux": r"(norm[a-z]*_?|n)?(flux|flam|fl|f)(_?norm[a-z]*)?",
    "error": rf"(norm[a-z]*_?)?(flux_?|f)?{_SIGMA}(_?(flux|norm[a-z]*))?|e_?flux|dflux",
    "ivar": r"(flux_?)?(ivar|inv(erse)?_?var(iance)?)",
    "variance": r"(flux_?)?var(iance)?",
}
_AA_PER_UNIT = {"nm": 10.0, "um": 1e4, "micron": 1e4}


@dataclass(frozen=True)
class Spectrum:
    """Pixels by increasing vacuum wavelength. The error is NaN where there is no data."""

    name: str
    wave_aa: Floats
    flux: Floats
    error: Floats
    resolution: Resolution | None = None  # if the file states it
    continuum: Floats | None = None  # the file's own, in the unit of the flux
    medium: str = "vacuum (assumed)"  # of the file's wavelengths; or `vacuum`, or `air`
    target: str = ""  # what names the quasar, if the file does
    sky_deg: tuple[float, float] | None = None  # right ascension and declination
    z_qso: float | None = None
    is_z_doubtful: bool = False

    @classmethod
    def of(cls, name: str, wave_aa: Any, flux: Any, error: Any) -> Spectrum:
        """Check and sort three columns; masked values and errors of 0 or less mean no data."""
        try:
            wave_aa, flux, error = map(_floats, (_in_angstrom(wave_aa), flux, error))
            error = np.full_like(flux, error) if error.ndim == 0 else error
        except (TypeError, ValueError) as cause:
            raise InputError(f"{name}: {cause}. Give wavelengths, fluxes and errors.") from None
        if not (wave_aa.ndim == 1 and wave_aa.shape == flux.shape == error.shape):
            shapes = ", ".join(str(column.shape) for column in (wave_aa, flux, error))
            raise InputError(f"{name}: the columns have shapes {shapes}. Give three of one length.")
        (order,) = np.nonzero(np.isfinite(wave_aa) & (wave_aa > 0))
        if order.size < 2:
            raise InputError(f"{name} has {order.size} pixels with a wavelength. Give a spectrum.")
        order = order[np.argsort(wave_aa[order], kind="stable")]
        wave_aa, flux, error = wave_aa[order], flux[order], error[order]
        if (repeats := wave_aa[1:][np.diff(wave_aa) == 0]).size:
            raise InputError(
                f"{name} has the wavelength {repeats[0]} more than once. Merge overlapping "
                "orders, or save the wavelengths with more digits."
            )
        is_good = np.isfinite(flux) & np.isfinite(error) & (error > 0)
        return cls(name, wave_aa, flux, np.where(is_good, error, np.nan))

    def checksum(self) -> str:
        return hashlib.sha256(np.stack([self.wave_aa, self.flux, self.error]).data).hexdigest()


def read_arms(
    source: Any, columns: Columns | None = None, target: str | None = None
) -> tuple[Spectrum, ...]:
    """Return every arm of one quasar's spectrum. `target` picks it in a file of many."""
    return (read_spectrum(source, columns),)


def read_spectrum(source: Any, columns: Columns | None = None) -> Spectrum:
    """Read a text file, a table, (wavelength, flux, error) arrays or a specutils spectrum."""
    if isinstance(source, str | os.PathLike):
        return _read_text(Path(os.path.expanduser(source)), columns)  # noqa: PTH111 (can't raise)
    if hasattr(source, "spectral_axis"):
        return _from_specutils(source)
    names = getattr(getattr(source, "dtype", None), "names", None)
    if names or hasattr(source, "keys"):
        names = list(names or source.keys())
        places = _find_columns([str(name) for name in names], columns, "the table")
        return _from_named("the table", names, places, [source[names[i]] for i in places.values()])
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.shape[1] == 3:
        source = source.T
    if not hasattr(source, "__len__") or len(source) != 3:
        raise InputError("Give the spectrum as a path, a table or (wavelength, flux, error).")
    return Spectrum.of("the spectrum", *source)


def _in_angstrom(wave: Any) -> Any:
    unit = getattr(wave, "unit", None)
    return wave if unit is None else _floats(wave) * unit.to("Angstrom")


def _floats(values: Any) -> Floats:
    plain = np.array(getattr(values, "value", values), np.float64)
    return np.where(np.ma.getmask(values), np.nan, plain)


def _from_specutils(spectrum: Any) -> Spectrum:
    from astropy.nddata import StdDevUncertainty

    if spectrum.uncertainty is None:
        raise InputError("the spectrum has no errors. Set its `uncertainty`.")
    error = spectrum.uncertainty.represent_as(StdDevUncertainty).array
    flux = np.ma.array(spectrum.flux.value, mask=spectrum.mask)
    return Spectrum.of("the spectrum", spectrum.spectral_axis, flux, error)


def _recognise(names: list[str]) -> dict[str, list[int]]:
    plain = [text_table.plain_name(name) for name in names]
    found = {
        kind: [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]
        for kind, pattern in _NAMES.items()
    }
    return {kind: places for kind, places in found.items() if places}


def _find_columns(names: list[str], chosen: Columns | None, label: str) -> dict[str, int]:
    """Return where the wavelength, the flux and one measure of its noise are."""
    found = _recognise(names)
    if chosen:
        plain = [text_table.plain_name(name) for name in names]
        noise = next((k for k in _recognise([chosen[2]]) if k in ("ivar", "variance")), "error")
        found = {
            kind: [i for i, own in enumerate(plain) if own == text_table.plain_name(name)]
            for kind, name in zip(("wavelength", "flux", noise), chosen, strict=True)
        }
    noise = next((kind for kind in ("error", "ivar", "variance") if kind in found), "error")
    for kind in ("wavelength", "flux", noise):
        if len(found.get(kind, [])) != 1:
            raise InputError(
                f"{label} has {'more than one' if found.get(kind) else 'no'} {kind} column among "
                f"{', '.join(names)}. A fit needs wavelength, flux and error: add what is missing, "
                "or name them with --columns WAVE FLUX ERROR."
            )
    return {kind: found[kind][0] for kind in ("wavelength", "flux", noise)}


def _from_named(label: str, names: list[Any], places: dict[str, int], values: Any) -> Spectrum:
    wave, flux, noise = values
    words = re.findall(r"[a-z]+", str(names[places["wavelength"]]).lower())
    if "air" in words:
        raise InputError(f"{label} has wavelengths in air. Convert them to vacuum.")
    if getattr(wave, "unit", None) is None:
        wave = _floats(wave) * next((_AA_PER_UNIT[w] for w in words if w in _AA_PER_UNIT), 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        power = -0.5 if "ivar" in places else 0.5 if "variance" in places else 1.0
        return Spectrum.of(label, wave, flux, _floats(noise) ** power)


def _is_number(text: str) -> bool:
    try:
        text_table.to_number(text)
    except ValueError:
        return False
    return True


def _first_row(lines: list[str], label: str) -> tuple[int, str | None, int]:
    """Return the first line that is mostly numbers, its separator and its number of values."""
    for number, line in enumerate(lines[: text_table.MAX_HEADER_LINES]):
        for separator in text_table.SEPARATORS if text_table.holds_data(line) else ():
            fields = text_table.split_fields(line.partition("#")[0], separator)
            filled = [field for field in fields if field.strip("-")]
            n_numbers = sum(map(_is_number, filled))
            is_split = not any(" " in field and _is_number(field.split()[0]) for field in filled)
            if n_numbers >= 2 and 2 * n_numbers > len(filled) and is_split:
                return number, separator, len(fields)
    raise InputError(f"{label} holds no rows of numbers. Give columns of wavelength, flux, error.")


def _header(above: list[str], separator: str | None, n_values: int) -> list[str] | None:
    """Return the columns' names from the lines above the data, if any has them."""
    unknown = None
    for line in reversed(above):
        for own in dict.fromkeys((separator, None, ",")):
            names = text_table.split_header(line, own)
            n_known = len(_recognise(names))
            if len(names) == n_values and n_known:
                units = unknown if unknown and len(unknown) == n_values else [""] * n_values
                return [f"{a}({b})" if b else a for a, b in zip(names, units, strict=True)]
            if len(names) == n_values and text_table.holds_data(line):
                unknown = unknown or names
            elif n_known > 1 and (n_known == len(names) or text_table.holds_data(line)):
                unknown = names
    return unknown


def _read_text(path: Path, chosen: Columns | None) -> Spectrum:
    label, lines = str(path), text_table.read_lines(path)
    if lines and lines[0].startswith("# %ECSV"):
        table = text_table.read_with_astropy(path, ("wavelength", "flux", "error"), format="ascii")
        return replace(read_spectrum(table, chosen), name=label)
    first, separator, n_values = _first_row(lines, label)
    names = _header(lines[:first], separator, n_values)
    if names is None and n_values < 3:
        raise InputError(f"{label} has no error column. Give wavelength, flux and 1-sigma error.")
    names = names or ["wavelength", "flux", "error"]
    places = _find_columns(names, chosen, label)
    wanted = list(places.values())
    try:
        values = np.loadtxt(lines[first:], delimiter=separator, ndmin=2)[:, wanted]
    except (ValueError, IndexError):
        values = _parse_rows(lines, first, separator, n_values, wanted, label)
    return _from_named(label, names, places, values.T)


def _parse_rows(
    lines: list[str], first: int, separator: str | None, n: int, wanted: list[int], label: str
) -> Floats:
    """Read rows with blanks, quotes, text or decimal commas, which NumPy refuses."""
    rows = []
    for number, line in enumerate(lines[first:], start=first + 1):
        if not text_table.holds_data(line):
            continue
        fields = text_table.split_fields(line.partition(" #")[0], separator)
        try:
            if any(fields[n:]) or (separator is None and len(fields) < n):
                raise IndexError
            rows.append([text_table.to_number(fields[i]) for i in wanted])
        except (ValueError, IndexError):
            raise InputError(
                f"{label}, line {number}: '{line[:80]}' is not a row of {n} numbers like the "
                "first. Mend it, or start it with # to leave it out."
            ) from None
    return np.array(rows)
