"""The doublets that are sought, and the other lines that a system may bring with it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from linenest.arrays import Floats
from linenest.atomic.lines import LineList
from linenest.constants import C_KMS

USUAL_IONS = ("CIV", "MgII", "SiIV")
"""They are always sought, since each explains lines of the others."""
# For each ion: its clumps per km/s of path, and stronger lines that its gas nearly always shows.
_SOUGHT = {
    "CIV": (3e-4, ""),
    "MgII": (1.5e-4, ""),
    "SiIV": (1.2e-4, ""),
    "FeII": (6e-5, "MgII 2796"),
    "AlIII": (2e-5, "MgII 2796"),
    "OVI": (1.2e-4, "HI 1215"),
    "NV": (2e-5, "HI 1215, CIV 1548"),
    **dict.fromkeys(("NeVIII", "PV", "SVI"), (2e-6, "HI 1215")),
    **dict.fromkeys(("CaII", "ZnII"), (3e-6, "MgII 2796")),
    **dict.fromkeys(("NaI", "KI"), (1e-6, "MgII 2796")),
}
IONS = tuple(_SOUGHT)
# Spacings in km/s that lie near the true one, but near that of no common pair.
_WRONG_KMS = {"CIV": (400.0, 635.0), "MgII": (650.0, 870.0), "SiIV": (1750.0, 2150.0)}
_FOREST_AA = 1250.0  # a doublet under this lies in the forest along most of any sightline
N_WRONG_SPACINGS = 2
INFALL_KMS = 3000.0  # how far beyond the quasar its absorbers may seem to lie

# Roughly how wide each line is, in km/s, beside Mg II 2796 of a metal-rich system.
_STRENGTHS = {
    1.5: "HI 1215",
    1.0: "MgII 2796, CIV 1548",
    0.8: "MgII 2803, CIV 1550, CII 1334, SiII 1260",
    0.6: "FeII 2382, FeII 2600, AlII 1670, OI 1302, SiII 1526, SiIV 1393",
    0.4: "FeII 2344, FeII 2586, SiII 1304, SiIV 1402",
    0.25: "FeII 2374, FeII 1608, MgI 2852, AlIII 1854, NV 1238",
    0.15: "AlIII 1862, NV 1242, CII* 1335.7, CaII 3934",
    0.06: "SiII 1808, MnII 2576, MnII 2594, MnII 2606, FeII 2260, FeII 2249, ZnII 2026, "
    "ZnII 2062, CrII 2056, CrII 2066, CaII 3969, NiII 1741, NiII 1751, NiII 1709, NiII 1370, "
    "SII 1250, SII 1253, SII 1259, CI 1560, CI 1656, TiII 3384",
}
# These lie in the forest of their own quasar, so they matter only to a search of that.
_FOREST_STRENGTHS = {
    1.0: "HI 1025",
    0.8: "HI 972, CIII 977, SiIII 1206",
    0.6: "HI 949, HI 937, OVI 1031, CII 1036, SiII 1193, SiII 1190",
    0.4: "HI 930, HI 926, HI 923, HI 920, OVI 1037, NIII 989, NII 1083",
    0.25: "HI 919, HI 918, NI 1199, NI 1200.2, NI 1200.7, FeII 1144, OI 988.8, FeIII 1122",
}

COMPONENT = np.dtype([(name, float) for name in ("position_kms", "sigma_kms", "depth", "ratio")])


@dataclass(frozen=True)
class Doublet:
    """A pair of lines, of which the bluer is the stronger."""

    ion: str
    rest_aa: float
    spacing_kms: float
    rate_per_kms: float
    strength: float
    ratio: float  # of the optical depths, the weaker line's over the stronger's
    hosts: tuple[str, ...]  # lines of other ions that its gas nearly always shows

    @property
    def is_in_forest(self) -> bool:
        return self.rest_aa < _FOREST_AA

    @property
    def rest_kms(self) -> float:
        return C_KMS * math.log(self.rest_aa)

    def redshift(self, position_kms: Floats | float) -> Floats:
        """Return the redshift that puts the stronger line at a position."""
        return np.asarray(np.expm1((position_kms - self.rest_kms) / C_KMS))

    def position_kms(self, z: Floats | float) -> Floats:
        return np.asarray(self.rest_kms + shift_kms(z))

    def at_wrong_spacings(self) -> list[Doublet]:
        return [replace(self, spacing_kms=kms) for kms in _wrong_spacings_kms(self.ion)]


def position_kms(wave_aa: Floats | float) -> Floats:
    """Return c ln(wavelength), along which every redshift is a shift."""
    return np.asarray(C_KMS * np.log(wave_aa))


def shift_kms(z: Floats | float) -> Floats:
    return np.asarray(C_KMS * np.log1p(z))


@functools.cache
def usual_lines(*, forest: bool = False) -> np.recarray[tuple[int], np.dtype[np.record]]:
    """Return the `name`, `ion`, `rest_kms` and `strength` of the lines that systems often show."""
    line_list = LineList.load()
    rows = [
        (line.name, line.ion, position_kms(line.wavelength_aa), strength)
        for strength, names in (*_STRENGTHS.items(), *(_FOREST_STRENGTHS.items() if forest else ()))
        for name in names.split(", ")
        if (line := line_list.named(name))
    ]
    kinds = [("name", "U12"), ("ion", "U6"), ("rest_kms", float), ("strength", float)]
    return np.array(rows, kinds).view(np.recarray)


def rest_kms(name: str) -> float:
    lines = usual_lines()
    return float(lines.rest_kms[lines["name"] == name][0])


@functools.cache
def doublet(ion: str) -> Doublet:
    strong, weak = LineList.load().of_ion(ion)[:2]
    lines = usual_lines(forest=True)
    return Doublet(
        ion,
        strong.wavelength_aa,
        C_KMS * math.log(weak.wavelength_aa / strong.wavelength_aa),
        _SOUGHT[ion][0],
        float(lines.strength[lines["name"] == strong.name].max(initial=min(_STRENGTHS))),
        weak.area_kms_cm2 / strong.area_kms_cm2,
        tuple(filter(None, _SOUGHT[ion][1].split(", "))),
    )


@functools.cache
def _wrong_spacings_kms(ion: str) -> tuple[float, ...]:
    """Return the spacing to either side of a doublet's that is furthest from any usual pair's."""
    true_kms, lines = doublet(ion).spacing_kms, usual_lines(forest=doublet(ion).is_in_forest)
    at_kms = lines.rest_kms[lines.strength > min(_STRENGTHS)]
    pairs_kms = np.append(at_kms - at_kms[:, None], true_kms)
    tried_kms = true_kms + min(0.45 * true_kms, 700.0) * np.outer([-1, 1], np.linspace(0.4, 1, 50))
    clear_kms = np.abs(tried_kms[..., None] - pairs_kms).min(axis=-1)
    return _WRONG_KMS.get(ion) or tuple(
        tried_kms[[0, 1], clear_kms.argmax(axis=1)].round().tolist()
    )
