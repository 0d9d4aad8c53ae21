"""Units as astronomers write them, and wavelengths in air."""

import re
from typing import Any

import numpy as np

from linenest.arrays import Floats

_SHORTEST_AIR_AA = 2000.0  # by convention, shorter wavelengths are always in vacuum
_UNIT_SPELLINGS = {
    "deg": "deg degree degrees",
    "arcsec": "arcsec arcsecs",
    "arcmin": "arcmin arcmins",
    "m/s": "m/s ms-1 m.s-1 m/sec ms^-1 ms**-1 meter/second meters/sec metr/sec",
    "km/s": "km/s kms-1 km.s-1 km/sec kms^-1 kms**-1 kms",
    "Hz": "hz",
    "kHz": "khz",
    "MHz": "mhz",
    "GHz": "ghz",
    "Angstrom": "a aa å ang angstrom angstroms angstroem angström ångstrom ångström ångströms",
    "um": "um µm μm micron microns micrometer micrometers micrometre micrometres",
    "nm": "nm nanometer nanometers nanometre nanometres",
    "m": "m meter metre meters metres",
}
_LABEL = r"t(?:mb|b|a\*?'?|astar|ant|r\*?)"
_KELVIN = re.compile(rf"(?i)(?P<before>{_LABEL})?(?P<prefix>m?)k(?:elvins?)?,?(?P<after>{_LABEL})?")
_AREAS = {
    "beam": "beam",
    "bm": "beam",
    "pixel": "pixel",
    "pix": "pixel",
    "sr": "sr",
    "arcsec2": "arcsec2",
}
_JANSKY = re.compile(
    rf"(?i)(?P<prefix>[muµμ]?)jy(?:(?:/|per)(?P<over>{'|'.join(_AREAS)})"
    r"|(?P<times>(?:beam|bm|pixel|pix|sr)-1|arcsec-2))"
)
PER_ANGSTROM = "erg/(s cm2 Angstrom)"
_FLUX_DENSITY = re.compile(
    r"(?i)(?:(?:10\*\*|10\^|10|1(?:\.0*)?e)(?P<power>[+-]\d+)\*?)?ergs?"
    r"(?:/?s(?:-1)?|/?cm(?:\*\*|\^)?-?2|/?(?P<per>angstroms?|ang|aa|a|å)(?:-1)?|\*){3,6}(?:/(?:spaxel|pix(?:el)?))?"
)
_UNITS = {word: unit for unit, words in _UNIT_SPELLINGS.items() for word in words.split()}


def mend_unit(text: object) -> str:
    """Return the standard spelling of a unit such as `KM/S`, or the text itself."""
    return _UNITS.get(str(text).replace(" ", "").lower(), str(text).strip())


def mend_brightness(text: object, scale: str = "") -> str:
    """Return the standard spelling of a cube's BUNIT, or the text itself.

    A brightness temperature is plain K. An antenna temperature keeps its label, as `K (Ta*)`.
    `scale` is the card TEMPSCAL, which labels a bare K.
    """
    text = str(text).strip()
    plain = re.sub(r"[\s.^_{}()\[\]]|\*\*", "", text)
    if kelvin := _KELVIN.fullmatch(plain):
        unit = f"{kelvin['prefix']}K".replace("M", "m")
        label = (kelvin["before"] or kelvin["after"] or scale.strip()).capitalize()
        return f"{unit} ({label})" if label.startswith(("Ta", "Tr*")) else unit
    if jansky := _JANSKY.fullmatch(re.sub(r"(?i)^(\w+-[12])(.?jy)$", r"\2\1", plain)):
        per = _AREAS[
            (jansky["over"] or jansky["times"].replace("-2", "2").removesuffix("-1")).lower()
        ]
        prefix = jansky["prefix"].replace("µ", "u").replace("μ", "u").replace("U", "u")
        if prefix in ("m", "M") and "Jy" not in text:  # its letter case means nothing
            prefix = "M" if per == "sr" else "m"
        return f"{prefix}Jy/{per}"
    return _mend_flux_density(re.sub(r"(?i)/beam$", "/beam", text))


def _mend_flux_density(text: str) -> str:
    """Return the standard spelling of an optical cube's BUNIT, or the text itself."""
    found = _FLUX_DENSITY.fullmatch(
        re.sub(r"[\s(){}]|\.(?!\d*[eE])|(?:\*\*|\^)(?=\(?-1\b)", "", text)
    )
    if not (found and found["per"] and "cm" in text.lower()) or text.endswith(PER_ANGSTROM):
        return text
    return (f"1e{int(found['power'])} " if found["power"] else "") + PER_ANGSTROM


def aa_per_word(word: str) -> float | None:
    """Return the size of a unit of wavelength, in any of its usual spellings."""
    return {"Angstrom": 1.0, "nm": 10.0, "um": 1e4, "m": 1e10}.get(mend_unit(word))


def air_to_vacuum(air_aa: Floats) -> Floats:
    """Invert the refractive index of standard air (Morton 2000, ApJS 130, 403, eq. 8)."""
    vacuum_aa = air_aa
    for _ in range(3):  # each pass gains four digits
        per_um2 = (1e4 / np.maximum(vacuum_aa, _SHORTEST_AIR_AA)) ** 2
        excess = 8.34254e-5 + 2.406147e-2 / (130.0 - per_um2) + 1.5998e-4 / (38.9 - per_um2)
        vacuum_aa = air_aa * (1.0 + excess)
    return np.where(air_aa < _SHORTEST_AIR_AA, air_aa, vacuum_aa)


def unit_text(unit: Any) -> str:
    """Spell a unit for a label: `Jy/beam km/s`, where astropy has `Jy km / (beam s)`."""
    import astropy.units as u  # only here, since workers use this module without astropy

    unit = u.Unit(unit or "", parse_strict="silent")
    powers = dict(zip(unit.bases, unit.powers, strict=True))
    if (powers.get(u.km), powers.get(u.s)) == (1, -1):
        return f"{unit_text(unit / (u.km / u.s))} km/s".strip()
    return str(unit).replace(" / ", "/")


def times(text: str, factor: str) -> str:
    """Return the product of two units, spelt out if the first is not one that astropy knows."""
    import astropy.units as u

    unit = u.Unit(text, parse_strict="silent")
    return (
        f"{text} {factor}"
        if isinstance(unit, u.UnrecognizedUnit)
        else unit_text(unit * u.Unit(factor))
    )
