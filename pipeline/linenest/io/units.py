"""Units as astronomers write them, and wavelengths in air."""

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
    "Jy/beam": "jy/beam beam-1jy jybeam-1 jy.beam-1 beam-1.jy jy/bm jybeam^-1",
    "Jy/pixel": "jy/pixel",
    "K": "k kelvin",
}
_UNITS = {word: unit for unit, words in _UNIT_SPELLINGS.items() for word in words.split()}


def mend_unit(text: object) -> str:
    """Return the standard spelling of a unit such as `KM/S`, or the text itself."""
    return _UNITS.get(str(text).replace(" ", "").lower(), str(text).strip())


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
