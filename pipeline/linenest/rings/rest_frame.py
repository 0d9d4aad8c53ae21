"""From velocities along a spectral axis to those in the frame of a galaxy."""

import math
from typing import NamedTuple

from astropy.table import Table

from linenest.constants import C_KMS


class RestFrame(NamedTuple):
    redshift: float
    stretch: float
    """The km/s in the galaxy's frame for one along the axis."""

    @classmethod
    def at(cls, vsys_kms: float, convention: str | None) -> "RestFrame":
        """In the galaxy's frame, a small difference of velocity is c d(frequency) / frequency."""
        beta = vsys_kms / C_KMS
        if not convention or not -1 < beta < (math.inf if convention == "optical" else 1):
            return cls(math.nan, 1.0)
        if convention == "radio":
            return cls(beta / (1 - beta), 1 / (1 - beta))
        if convention == "optical":
            return cls(beta, 1 / (1 + beta))
        return cls(math.sqrt((1 + beta) / (1 - beta)) - 1, 1 / (1 - beta**2))


def kpc_per_arcsec(distance_mpc: float, redshift: float) -> float:
    """Return the scale on the sky at a luminosity distance."""
    return 1e3 * distance_mpc / (1 + redshift) ** 2 * math.radians(1 / 3600)


def stretched(table: Table, stretch: float) -> Table:
    """Return a copy of a table of rings with every speed and dispersion multiplied."""
    table = table.copy()
    for column in table.itercols():
        if column.unit == "km/s":
            column *= stretch
    return table
