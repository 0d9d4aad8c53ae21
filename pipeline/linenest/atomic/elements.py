"""The elements: their masses, which set thermal widths, and their abundances in the Sun."""

import re

from linenest.errors import InputError

# Standard atomic weights, to the four figures that a thermal width needs.
_MASSES_AMU = {
    "H": 1.008,
    "D": 2.014,
    "He": 4.003,
    "Li": 6.94,
    "Be": 9.012,
    "B": 10.81,
    "C": 12.01,
    "N": 14.01,
    "O": 16.00,
    "F": 19.00,
    "Ne": 20.18,
    "Na": 22.99,
    "Mg": 24.31,
    "Al": 26.98,
    "Si": 28.09,
    "P": 30.97,
    "S": 32.06,
    "Cl": 35.45,
    "Ar": 39.95,
    "K": 39.10,
    "Ca": 40.08,
    "Sc": 44.96,
    "Ti": 47.87,
    "V": 50.94,
    "Cr": 52.00,
    "Mn": 54.94,
    "Fe": 55.85,
    "Co": 58.93,
    "Ni": 58.69,
    "Cu": 63.55,
    "Zn": 65.38,
    "Ga": 69.72,
    "Ge": 72.63,
}

SOLAR_SCALE = "the photosphere of Asplund et al. (2009, ARA&A 47, 481)"
SOLAR_BY_MAIN_ION = {
    "CII": 8.43,
    "NI": 7.83,
    "OI": 8.69,
    "MgII": 7.60,
    "AlII": 6.45,
    "SiII": 7.51,
    "PII": 5.41,
    "SII": 7.12,
    "ArI": 6.40,
    "TiII": 4.95,
    "VII": 3.93,
    "CrII": 5.64,
    "MnII": 5.43,
    "FeII": 7.50,
    "CoII": 4.99,
    "NiII": 6.22,
    "CuII": 4.19,
    "ZnII": 4.56,
    "GaII": 3.04,
    "GeII": 3.65,
}
"""12 + log(X/H) from its table 1, by the ion that holds most of each element in neutral gas."""


def mass_amu(ion: str) -> float:
    """Return the mass of an ion that is named like `FeII` or `CII*`."""
    parts = re.fullmatch(r"([A-Z][a-z]?)[IVX]+\**", ion)
    if parts is None or parts[1] not in _MASSES_AMU:
        raise InputError(f"the mass of {ion} is not known. Give --tie z,b or --tie z.")
    return _MASSES_AMU[parts[1]]
