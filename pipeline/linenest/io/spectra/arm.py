"""One arm, segment or order of a spectrum, as every reader returns it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats
from linenest.errors import InputError
from linenest.io.resolution import Resolution

MAX_PIXELS = 4_000_000
ASSUMED_VACUUM = "vacuum (assumed)"


@dataclass(frozen=True)
class Spectrum:
    """Pixels by increasing vacuum wavelength. The error is NaN where there is no data."""

    name: str
    wave_aa: Floats
    flux: Floats
    error: Floats
    resolution: Resolution | None = None  # if the file states it
    continuum: Floats | None = None  # the file's own, in the unit of the flux
    medium: str = ASSUMED_VACUUM  # of the file's wavelengths; or `vacuum`, `air`, `air (assumed)`
    target: str = ""  # what names the quasar, if the file does
    sky_deg: tuple[float, float] | None = None  # right ascension and declination
    aperture: str = ""  # of a slit spectrograph, to pick a column of a line-spread table
    z_qso: float | None = None
    is_z_doubtful: bool = False
    bright_sky: Bools | None = None  # pixels with data, but under a sky line
    notes: tuple[str, ...] = ()  # what the user should be told about how the file was read

    @classmethod
    def of(
        cls, name: str, wave_aa: Any, flux: Any, error: Any, *, is_bad: Any = False, **facts: Any
    ) -> Spectrum:
        """Check and sort three columns; masked values and errors of 0 or less mean no data."""
        try:
            error = in_unit_of(flux, error)
            wave_aa, flux, error = map(floats, (_in_angstrom(wave_aa), flux, error))
            error = np.full_like(flux, error) if error.ndim == 0 else error
        except (TypeError, ValueError) as cause:
            raise InputError(f"{name}: {cause}. Give wavelengths, fluxes and errors.") from None
        if not (wave_aa.ndim == 1 and wave_aa.shape == flux.shape == error.shape):
            shapes = ", ".join(str(column.shape) for column in (wave_aa, flux, error))
            raise InputError(f"{name}: the columns have shapes {shapes}. Give three of one length.")
        require_few_pixels(name, wave_aa.size)
        order = _increasing(name, wave_aa)
        is_good = np.isfinite(flux) & np.isfinite(error) & (error > 0) & ~np.asarray(is_bad, bool)
        for key in ("continuum", "bright_sky"):
            if facts.get(key) is not None:
                facts[key] = facts[key][order]
        error = np.where(is_good, error, np.nan)
        return cls(name, wave_aa[order], flux[order], error[order], **facts)

    def checksum(self) -> str:
        return hashlib.sha256(np.stack([self.wave_aa, self.flux, self.error]).data).hexdigest()


def floats(values: Any) -> Floats:
    """Return float64, in which the square of an error in cgs units cannot underflow."""
    with np.errstate(invalid="ignore"):  # files hold signalling NaNs
        plain = np.array(getattr(values, "value", values), np.float64)
    mask = np.ma.getmask(values)
    return plain if mask is np.ma.nomask else np.where(mask, np.nan, plain)


def in_unit_of(flux: Any, values: Any) -> Any:
    """Convert errors or a continuum. Units that astropy cannot relate are only labels."""
    given, unit = getattr(values, "unit", None), getattr(flux, "unit", None)
    is_related = (
        given is not None and unit is not None and given != unit and given.is_equivalent(unit)
    )
    return floats(values) * values.unit.to(unit) if is_related else values


def error_from_ivar(ivar: Any) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(1.0 / np.sqrt(floats(ivar)))


def cover_the_same(one_aa: Floats, other_aa: Floats) -> bool:
    """Whether two spectra share too many wavelengths to be arms or orders of one."""
    shared_aa = min(one_aa.max(), other_aa.max()) - max(one_aa.min(), other_aa.min())
    return bool(shared_aa > 0.6 * max(np.ptp(one_aa), np.ptp(other_aa)))


def require_few_pixels(name: str, n_pixels: int) -> None:
    if n_pixels > MAX_PIXELS:
        raise InputError(
            f"{name} has {n_pixels:,} pixels, over the limit of {MAX_PIXELS:,}. Cut out the "
            "wavelengths that you need."
        )


def _in_angstrom(wave: Any) -> Any:
    unit = getattr(wave, "unit", None)
    return wave if unit is None else floats(wave) * unit.to("Angstrom")


def _increasing(name: str, wave_aa: Floats) -> NDArray[np.intp]:
    """Return the pixels that have a wavelength, in its order."""
    (order,) = np.nonzero(np.isfinite(wave_aa) & (wave_aa > 0))
    if order.size < 2:
        raise InputError(f"{name} has {order.size} pixels with a wavelength. Give a spectrum.")
    order = order[np.argsort(wave_aa[order], kind="stable")]
    if (repeats := order[1:][np.diff(wave_aa[order]) == 0]).size:
        raise InputError(
            f"{name} has the wavelength {wave_aa[repeats[0]]} more than once. Remove repeated "
            "rows, or save the wavelengths with more digits."
        )
    return order
