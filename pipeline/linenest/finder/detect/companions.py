"""The other lines of a doublet's gas, which must not be taken for doublets of their own."""

import functools

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats
from linenest.atomic.lines import LineList
from linenest.finder.detect.scan import Scan
from linenest.finder.detect.species import INFALL_KMS, Doublet, position_kms, rest_kms, usual_lines
from linenest.finder.detect.surroundings import EXPECTED

_NOT_LOW_IONS = ("HI", "CIV", "SiIV", "NV")
_LEAST_TELLING, _LN_PER_LINE = 0.25, 2.5  # of strength; chance gives one such line in a dozen
_MILKY_WAY = ((20.0, 0.4), (80.0, 0.15))  # sigma in km/s and depth, when resolved and when not
_LOW_ION_SLACK = 1.5


def expected_lines(doublet: Doublet, components: NDArray[np.void], scan: Scan) -> NDArray[np.void]:
    """Return the lines that some components may show, shape (usual lines, components).

    None is much stronger than the doublet suggests, or than the other lines of its kind allow.
    """
    lines = usual_lines()
    expected = np.empty((len(lines), len(components)), EXPECTED)
    offsets_kms = lines.rest_kms - doublet.rest_kms
    expected["position_kms"] = offsets_kms[:, None] + components["position_kms"]
    expected["sigma_kms"] = components["sigma_kms"]
    same_ion, low_ions = _witnesses(doublet.ion)
    for row, component in zip(expected.T, components, strict=True):
        depth, error = scan.depth_at(row["position_kms"], component["sigma_kms"])
        allowed = np.minimum(
            _most(same_ion, depth, error), _LOW_ION_SLACK * _most(low_ions, depth, error)
        )
        row["depth"] = lines.strength * np.minimum(component["depth"] / doublet.strength, allowed)
    expected["depth"] += 1e-4
    return expected


@functools.cache
def milky_way_lines() -> NDArray[np.void]:
    """Return the lines of Ca II and Na I that our own galaxy may put into any spectrum."""
    lines = [line for ion in ("CaII", "NaI") for line in LineList.load().of_ion(ion)[:2]]
    rows = [(position_kms(line.wavelength_aa), *shape) for line in lines for shape in _MILKY_WAY]
    return np.array(rows, EXPECTED)


def ln_support(doublet: Doublet, main: np.void, scan: Scan) -> float:
    """Return ln of how much likelier the other ions' lines make a doublet's redshift."""
    lines = usual_lines()
    lines = lines[(lines.strength >= _LEAST_TELLING) & (lines.ion != doublet.ion)]
    at_kms = main["position_kms"] + lines.rest_kms - doublet.rest_kms
    depth, error = scan.depth_at(at_kms, main["sigma_kms"])
    is_there = (depth > 4.0 * error) & (
        depth < 3.0 * main["depth"] * lines.strength / doublet.strength
    )
    return _LN_PER_LINE * np.count_nonzero(is_there)


@functools.cache
def _witnesses(found_ion: str) -> tuple[Bools, Bools]:
    """Return, in a row for each line, which others are of its ion, and which are low like it."""
    ions = usual_lines().ion
    is_other = ~np.eye(len(ions), dtype=bool)
    is_low = ~np.isin(ions, [*_NOT_LOW_IONS, found_ion])
    return is_other & (ions == ions[:, None]), is_other & is_low & is_low[:, None]


def _most(witnesses: Bools, depth: Floats, error: Floats) -> Floats:
    """Return the depth per unit of strength that each row's witnesses show, plus its error."""
    strength = usual_lines().strength
    weight = witnesses @ (strength / error) ** 2 + 1e-12
    return np.asarray(
        np.maximum(witnesses @ (depth * strength / error**2) / weight, 0.0) + weight**-0.5
    )


def is_oxygen_and_silicon(doublet: Doublet, main: np.void, scan: Scan, quasar_kms: float) -> bool:
    """Say whether a pair is O I 1302 and Si II 1304, which lie as far apart as C IV's lines.

    Such gas may show no doublet at all, but it has C II 1334 and Si II 1526.
    """
    shift_kms = main["position_kms"] - rest_kms("OI 1302")
    if doublet.ion != "CIV" or shift_kms > quasar_kms + INFALL_KMS:
        return False
    witnesses_kms = shift_kms + np.array([rest_kms("CII 1334"), rest_kms("SiII 1526")])
    (carbon, silicon), errors = scan.depth_at(witnesses_kms, main["sigma_kms"])
    least = 0.7 * main["depth"] * main["ratio"]
    return bool(carbon > max(least, 4.0 * errors[0]) and silicon + errors[1] > least)
