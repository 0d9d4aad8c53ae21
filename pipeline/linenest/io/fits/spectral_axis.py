"""The velocity of each channel, from any FITS spectral axis (Greisen et al. 2006)."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.fits.axes import axis_type, sub_wcs
from linenest.io.fits.image import Cards, FitsImage, number
from linenest.io.units import air_to_vacuum, mend_unit

_DOPPLER = {
    "radio": u.doppler_radio,
    "optical": u.doppler_optical,
    "relativistic": u.doppler_relativistic,
}
_VELOCITY_TYPES = {
    "VRAD": "radio",
    "VOPT": "optical",
    "ZOPT": "optical",
    "VELO": "relativistic",
    "BETA": "relativistic",
}
_FRAMES = {"LSR": "LSRK", "HEL": "BARYCENT", "BAR": "BARYCENT", "OBS": "TOPOCENT"}
_FRAMES |= {"TOP": "TOPOCENT", "LSD": "LSRD", "GEO": "GEOCENTR"}
_VELREF_FRAMES = ("LSRK", "BARYCENT", "TOPOCENT", "LSRD", "GEOCENTR", "SOURCE", "GALACTOC")
_ALGORITHM = re.compile(r"[A-Z]{4}-([FWVA]2[FWVA]|LOG|TAB|GRI|GRA)")
_GIPSY = re.compile("FREQ-([OR])(HEL|LSR)")
# Conversions between velocities depend only on the ratio to the rest frequency, so any will do.
_ANY_REST_HZ = 1e9
_LEAST_REST_HZ = 1e6
# With no unit, a step under this many m/s is as likely to be that many km/s.
_LEAST_UNITLESS_STEP_MS = 60.0
AIR_NOTE = "Air wavelengths were put in vacuum; the rest wavelength is a vacuum one."
FAR_NOTE = (
    "The channels lie over 10% from the rest frequency, so widths differ from those in the "
    "source's frame. For those, give the redshifted line as --rest-frequency."
)


@dataclass(frozen=True)
class SpectralAxis:
    velocity_kms: Floats
    convention: str
    frame: str | None
    rest_frequency_hz: float | None
    notes: tuple[str, ...]
    kind: str  # `velocity`, `frequency`, `air` or `vacuum`


def parse_rest_frequency(value: Any) -> float:
    """Return Hz from a number in Hz, text such as `1420.405MHz` or `6564.6 AA`, or a Quantity."""
    try:
        if isinstance(value, str) and (parts := re.fullmatch(r"(.*[\d.])\s*([^\d.]*)", value)):
            value = u.Quantity(float(parts[1]), mend_unit(parts[2]) or "Hz")
        quantity = value if isinstance(value, u.Quantity) else float(value) * u.Hz
        hz = float(quantity.to_value(u.Hz, u.spectral())) if quantity.value > 0 else 0.0
    except (ValueError, TypeError):
        hz = 0.0
    if not _LEAST_REST_HZ <= hz < np.inf:
        raise InputError(
            f"{value} is not the rest frequency of a line. Give a frequency or a vacuum wavelength "
            "with its unit, as in --rest-frequency 1420.405752MHz; a bare number is in Hz."
        )
    return hz


def convert_convention(velocity_kms: Floats, source: str, target: str) -> Floats:
    """Return velocities of one convention (radio, optical or relativistic) in another."""
    if source == target:
        return velocity_kms
    frequency = (velocity_kms * u.km / u.s).to(u.Hz, _DOPPLER[source](_ANY_REST_HZ * u.Hz))
    return _to_velocity(frequency, _ANY_REST_HZ, target)


def read_spectral_axis(
    image: FitsImage,
    axis: int,
    convention: str | None = None,
    rest_frequency: Any = None,
    line_hz: float | None = None,
) -> SpectralAxis:
    """Evaluate the WCS at every channel, so that a non-linear axis is exact."""
    if convention is not None and convention not in _DOPPLER:
        raise InputError(f"unknown convention {convention!r}. Choose from {', '.join(_DOPPLER)}.")
    notes: list[str] = []
    cards = image.cards
    given = rest_frequency is not None
    rest_hz = parse_rest_frequency(rest_frequency) if given else header_rest_hz(cards)
    ctype = _standard_type(cards, axis, convention, notes)
    kind = {"AWAV": "air", "WAVE": "vacuum"}.get(ctype[:4], "frequency")
    rest_hz = rest_hz or line_hz
    world = _world_values(image, axis, ctype, rest_hz)
    if stated := _VELOCITY_TYPES.get(ctype[:4]):
        kind, is_fraction = "velocity", world.unit == u.one
        velocity_kms = world.value * C_KMS if is_fraction else world.to_value(u.km / u.s)
        if not np.all(np.abs(velocity_kms) < C_KMS):
            raise InputError(
                f"velocities beyond the speed of light are not believable. Check CUNIT{axis + 1}."
            )
        if rest_hz is not None and rest_hz < _LEAST_REST_HZ:  # in MHz; this axis needs none
            rest_hz = None
        convention = convention or stated
        velocity_kms = convert_convention(velocity_kms, stated, convention)
        if convention != stated:
            notes.append(f"The {stated} velocities of the file were converted to {convention}.")
        if given:
            notes.append("The axis is already a velocity, so the rest frequency does not move it.")
    else:
        if ctype.startswith("AWAV"):
            world = air_to_vacuum(world.to_value(u.AA)) * u.AA
            notes.append(AIR_NOTE)
        if gipsy := _GIPSY.fullmatch(axis_type(cards, axis)):
            stated = "optical" if gipsy[1] == "O" else "radio"
            world, convention = (
                _leave_observer_frame(image, axis, world, stated),
                convention or stated,
            )
        convention = convention or ("optical" if ctype[:4] in ("WAVE", "AWAV") else "radio")
        velocity_kms = _line_velocities(world, ctype, rest_hz, convention, notes)
    if not str(cards.get(f"CUNIT{axis + 1}", "")).strip() and world.unit != u.one:
        _check_assumed_unit(world, axis, notes)
    _check_steps(velocity_kms, axis)
    return SpectralAxis(velocity_kms, convention, _frame(cards, axis), rest_hz, tuple(notes), kind)


def header_rest_hz(cards: Cards) -> float | None:
    for key in ("RESTFRQ", "RESTFREQ", "FREQ0", "RESTWAV"):
        if (value := number(cards, key)) is not None and value > 0:
            return C_KMS * 1e3 / value if key == "RESTWAV" else value
    return None


def stated_convention(cards: Cards) -> str | None:
    """Return the convention that a map's header keeps from its cube, if it leaves no doubt."""
    if cards.get("VELCONV") in _DOPPLER:  # as `linenest export` writes it
        return str(cards["VELCONV"])
    for axis in (2, 3):
        ctype, doubts = axis_type(cards, axis), list[str]()
        stated = (
            _VELOCITY_TYPES.get(_standard_type(cards, axis, None, doubts)[:4]) if ctype else None
        )
        if stated and not doubts:
            return stated
    return None


def _standard_type(cards: Cards, axis: int, convention: str | None, notes: list[str]) -> str:
    """Translate the AIPS, GIPSY and GILDAS names of an axis to a standard CTYPE."""
    ctype, velref = axis_type(cards, axis), number(cards, "VELREF")
    if _ALGORITHM.fullmatch(ctype):
        return ctype
    if ctype.startswith("FELO"):
        return "VOPT-F2W"
    if ctype == "LAMBDA":
        return "WAVE"
    if not ctype.startswith(("VELO", "VLSR", "VHEL")) or (ctype == "VELO" and not velref):
        return ctype[:4]
    if velref:
        return "VRAD" if velref > 256 else "VOPT"
    if _is_from_miriad(cards):  # which writes FELO for an optical velocity
        return "VRAD"
    if convention is None:
        convention = "optical" if ctype.startswith("VELO-") else "radio"
        notes.append(
            f"The axis type {ctype} does not say which velocity convention it uses, so it is "
            f"labelled {convention}. --convention changes the label and keeps the values."
        )
    return {"radio": "VRAD", "optical": "VOPT", "relativistic": "VELO"}[convention]


def _is_from_miriad(cards: Cards) -> bool:
    """Whether MIRIAD wrote the axis. SoFiA copies a cube's axis, but replaces its ORIGIN."""
    origin = str(cards.get("ORIGIN", "")).strip().lower()
    if origin and not origin.startswith("sofia"):
        return "miriad" in origin
    return any("fits: miriad" in line.lower() for line in cards["HISTORY"])


def _frame(cards: Cards, axis: int) -> str | None:
    if specsys := str(cards.get("SPECSYS", "")).strip().upper():
        return specsys
    code = int(number(cards, "VELREF") or 0) % 256
    if 1 <= code <= len(_VELREF_FRAMES):
        return _VELREF_FRAMES[code - 1]
    suffix = re.fullmatch(r"(?:FREQ-[OR]|[A-Z]{4}-|V)([A-Z]{3})K?", axis_type(cards, axis))
    return _FRAMES.get(suffix[1]) if suffix else None


def _world_values(image: FitsImage, axis: int, ctype: str, rest_hz: float | None) -> u.Quantity:
    n = axis + 1
    if not ctype.endswith("-TAB") and not number(image.cards, f"CD{n}_{n}", f"CDELT{n}"):
        raise InputError(f"the spectral axis has no channel width. Set CDELT{n} in the header.")
    if not ctype.endswith("-TAB") and image.number(f"CRVAL{n}") is None:
        raise InputError(f"the spectral axis has no reference value. Set CRVAL{n} in the header.")
    wcs = sub_wcs(image, [axis], {f"CTYPE{n}": ctype, "RESTFRQ": rest_hz or _ANY_REST_HZ})
    values = wcs.wcs_pix2world(np.arange(image.lengths[axis]), 0)[0]
    return u.Quantity(values, wcs.wcs.cunit[0])


def _leave_observer_frame(
    image: FitsImage, axis: int, frequency: u.Quantity, convention: str
) -> u.Quantity:
    """Shift GIPSY's observed frequencies to the frame of the reference channel's velocity."""
    n, cards = axis + 1, image.cards
    velocity, rest_hz = image.number(f"DRVAL{n}", "VELR"), header_rest_hz(cards)
    unit = mend_unit(cards.get(f"DUNIT{n}", "m/s")) if f"DRVAL{n}" in cards else "m/s"
    if velocity is None or rest_hz is None or unit not in ("m/s", "km/s"):
        raise InputError(
            f"the axis {axis_type(cards, axis)} needs FREQ0 and a reference velocity. Set them in "
            "the header: FREQ0 in Hz and VELR in m/s."
        )
    observed = u.Quantity(image.number(f"CRVAL{n}"), mend_unit(cards.get(f"CUNIT{n}", "")) or "Hz")
    in_frame = u.Quantity(velocity, unit).to(u.Hz, _DOPPLER[convention](rest_hz * u.Hz))
    return frequency * (in_frame / observed).to_value(u.one)


def _to_velocity(frequency: u.Quantity, rest_hz: float, convention: str) -> Floats:
    doppler = _DOPPLER[convention](rest_hz * u.Hz)
    return np.asarray(frequency.to_value(u.km / u.s, doppler), np.float64)


def _line_velocities(
    world: u.Quantity, ctype: str, rest_hz: float | None, convention: str, notes: list[str]
) -> Floats:
    if rest_hz is None:
        raise InputError(
            f"the spectral axis is {ctype} but the header gives no rest frequency or wavelength. "
            "Give the line's, as in --rest-frequency 1420.405752MHz for HI, or name a multiplet, "
            "as in --line halpha."
        )
    with np.errstate(divide="ignore"):
        frequency = world.to(u.Hz, u.spectral())
    ratio = frequency.value / rest_hz
    if not np.all((ratio > 0.04) & (ratio < 4)):
        raise InputError(
            f"the channels, near {np.median(frequency.value):.6g} Hz, are nowhere near the rest "
            f"frequency of {rest_hz:.6g} Hz. Check --line and the axis's CUNIT, or give "
            "--rest-frequency."
        )
    if np.abs(ratio - 1).min() > 0.1:
        notes.append(FAR_NOTE)
    return _to_velocity(frequency, rest_hz, convention)


def _check_assumed_unit(world: u.Quantity, axis: int, notes: list[str]) -> None:
    unit, step = mend_unit(world.unit), np.abs(np.diff(world.value)).max(initial=0)
    if unit == "m/s" and 0 < step < _LEAST_UNITLESS_STEP_MS:
        raise InputError(
            f"the velocity axis has no unit, and its step of {step:.4g} looks more like km/s than "
            f"the standard m/s. Set CUNIT{axis + 1} to 'km/s' or 'm/s' in the header."
        )
    notes.append(f"The spectral axis has no unit (CUNIT{axis + 1}), so it is read as {unit}.")


def _check_steps(velocity_kms: Floats, axis: int) -> None:
    steps = np.diff(velocity_kms)
    if not (np.all(steps > 0) or np.all(steps < 0)):
        raise InputError("the channels' velocities do not rise or fall steadily. Correct the WCS.")
    if steps.size and not 1e-4 < np.median(np.abs(steps)) < 0.03 * C_KMS:
        raise InputError(
            f"a channel width of {np.median(np.abs(steps)):.3g} km/s is not believable. "
            f"Check CDELT{axis + 1} and CUNIT{axis + 1} in the header."
        )
