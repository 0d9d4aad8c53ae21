"""Units as astronomers write them."""

from typing import Any

import astropy.units as u


def unit_text(unit: Any) -> str:
    """Spell a unit for a label: `Jy/beam km/s`, where astropy has `Jy km / (beam s)`."""
    unit = u.Unit(unit or "", parse_strict="silent")
    powers = dict(zip(unit.bases, unit.powers, strict=True))
    if (powers.get(u.km), powers.get(u.s)) == (1, -1):
        return f"{unit_text(unit / (u.km / u.s))} km/s".strip()
    return str(unit).replace(" / ", "/")
