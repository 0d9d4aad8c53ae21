"""Units of wavelength, air and vacuum, and the axis that a FITS header describes."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.spectra.arm import ASSUMED_VACUUM, Spectrum
from linenest.io.units import aa_per_word, air_to_vacuum

UNCLEAR = "unclear"
_LOG10_AA = (2.5, 5.0)


def aa_per_unit(unit: str, label: str) -> float:
    """Return the size of the unit that a FITS header gives for wavelengths."""
    if size := aa_per_word(unit or "Angstrom"):
        return size
    from astropy import units

    try:
        return float(units.Unit(unit).to("Angstrom"))
    except (TypeError, ValueError):
        raise InputError(
            f"{label} has wavelengths in '{unit}', which is no unit of length. Give them in "
            "Angstrom, nm or um."
        ) from None


def stated_medium(text: str) -> str | None:
    """Return what a name or a remark about wavelengths says of their medium, if anything."""
    words = " ".join(re.findall(r"[a-z]+", text.lower().replace("2", " to ")))
    words = re.sub(r"\bair (mass|glow|temp|press)", "", words)
    if re.search(r"\bvacuum (f|false|no)\b", words):
        return "air"
    air, vacuum = (
        re.search(rf"\b(wave|wl|lam|lambda)?{word}\b", words) for word in ("air", "vac(uum)?")
    )
    if not (air or vacuum):
        return None
    if re.search(r"\b(not|no) (\w+ ){0,3}(air|vac)", words):
        return UNCLEAR
    if air and vacuum:
        last = re.findall(r"\bto (air|vac)", words)
        return {"air": "air", "vac": "vacuum"}[last[-1]] if last else UNCLEAR
    return "air" if air else "vacuum"


def header_medium(*headers: Any) -> str:
    for header in headers:
        if (flag := header.get("VACUUM")) is not None:
            is_vacuum = str(flag).strip().upper() in ("TRUE", "T", "1", "YES", "Y")
            return "vacuum" if is_vacuum else "air"
        if medium := stated_medium(str(header.get("AIRORVAC", ""))):
            return medium
        kind = str(header.get("CTYPE1", "")).upper()
        if medium := {"AWAV": "air", "WAVE": "vacuum"}.get(kind.partition("-")[0]):
            return medium
        if medium := stated_medium(kind):
            return medium
    return ASSUMED_VACUUM


def in_vacuum(arm: Spectrum, medium: str | None) -> Spectrum:
    """Convert a reader's arm, by the user's medium or else the file's. Readers never convert."""
    medium = medium or arm.medium
    if medium == UNCLEAR:
        raise InputError(
            f"{arm.name} does not make clear whether its wavelengths are in air or in vacuum. "
            "Say which with --medium."
        )
    wave_aa = air_to_vacuum(arm.wave_aa) if medium.startswith("air") else arm.wave_aa
    return replace(arm, wave_aa=wave_aa, medium=medium)


def has_axis(header: Any) -> bool:
    return "CRVAL1" in header and ("CD1_1" in header or "CDELT1" in header)


@np.errstate(over="ignore")
def header_axis(header: Any, n_pixels: int, label: str) -> Floats:
    """Return the wavelengths in Angstrom of an image's first axis, which is linear or log."""
    kind = str(header.get("CTYPE1", "")).upper()
    is_tabulated = kind.startswith("MULTISPE") or kind[4:] in ("-TAB", "-GRA", "-GRI", "-F2W")
    if not has_axis(header) or is_tabulated or header.get("DC-FLAG") in (2, -1):
        raise InputError(
            f"{label} has no linear or logarithmic wavelength axis (CRVAL1 with CD1_1 or CDELT1). "
            "Save it as a table of wavelength, flux and error."
        )
    start = float(header["CRVAL1"])
    # CD1_1 comes first, because UVES_popler has written a second CDELT1 that is 1.
    step = float(header.get("CD1_1") or float(header["CDELT1"]) * float(header.get("PC1_1", 1)))
    # IRAF leaves out a CRPIX1 of 0. Others leave it out when CRVAL1 is that of the first pixel.
    reference = float(header.get("CRPIX1", 0 if "WAT0_001" in header else 1))
    offsets = step * (np.arange(1.0, n_pixels + 1) - reference)
    unit = str(header.get("CUNIT1", "")).strip()
    if not unit and (iraf := re.search(r"units=(\w+)", str(header.get("WAT1_001", "")))):
        unit = iraf[1]
    size_aa = 1.0 if unit.lower().startswith("log") else aa_per_unit(unit, label)
    # Many log axes have a CTYPE1 of LINEAR, but a start of 2.5 to 5 can only be a logarithm.
    if size_aa == 1 and _LOG10_AA[0] < start < _LOG10_AA[1]:
        return 10.0 ** (start + offsets)
    if header.get("DC-FLAG") == 1 and start < _LOG10_AA[1]:
        return size_aa * 10.0 ** (start + offsets)
    if kind.endswith("-LOG"):  # as the FITS standard defines it
        return np.asarray(size_aa * start * np.exp(offsets / start))
    if header.get("DC-FLAG") == 1:
        raise InputError(
            f"{label} has DC-FLAG 1, for a log axis, but CRVAL1 is {start}. Mend one of the two."
        )
    return size_aa * (start + offsets)
