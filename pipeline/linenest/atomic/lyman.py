"""The opacity of H I beyond the last listed line: the rest of the Lyman series, and its limit.

It is written as a few broad Gaussian lines, so that it moves and scales with each component.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from linenest.arrays import Floats
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS

LIMIT_AA = 1e8 / 109678.7717  # the ionisation energy in Morton (2003)
_LAST_LEVEL = 31  # of the lines in the built-in list
EDGE_AA = LIMIT_AA / (1.0 - (_LAST_LEVEL + 0.5) ** -2)
"""Where the listed lines end. Their mean opacity runs on smoothly through the limit."""
_AT_LIMIT_CM2 = 6.304e-18
_REACH_KMS = 60_000.0


def cross_section_cm2(rest_aa: Floats) -> Floats:
    """Return the exact non-relativistic photoionisation cross-section of hydrogen."""
    ratio = rest_aa / LIMIT_AA
    epsilon = np.sqrt(np.maximum(1.0 / ratio - 1.0, 1e-12))
    gaunt = np.exp(4.0 - 4.0 * np.arctan(epsilon) / epsilon) / -np.expm1(-2.0 * np.pi / epsilon)
    return np.asarray(_AT_LIMIT_CM2 * ratio**4 * gaunt)


def edge_aa(lines: Iterable[Transition], z: float) -> float:
    """Return the observed edge, or 0 if the lines do not run up to it."""
    is_whole = any(line.ion == "HI" and line.wavelength_aa < EDGE_AA + 0.1 for line in lines)
    return EDGE_AA * (1.0 + z) * is_whole


@functools.cache
def continuum_lines() -> tuple[Transition, ...]:
    """Return lines whose sum is that cross-section, to 1%, from 30 km/s beyond the edge on."""
    # Each lies four of its widths from the edge, so that none leaks through at a depth of 1e4.
    centres_kms = 25.0 * (1.25 ** (np.arange(36) + 0.5) - 1.0)
    spreads_kms = 1.1 * math.log(1.25) * (centres_kms + 25.0)
    beyond_kms = np.geomspace(10.0, _REACH_KMS + 40.0, 400) - 40.0
    shapes = np.exp(-(((beyond_kms[:, None] - centres_kms) / spreads_kms) ** 2))
    # The edge is as soft as the last lines are apart.
    step = 0.5 + 0.5 * np.tanh(beyond_kms / 12.0)
    wanted = step * cross_section_cm2(EDGE_AA * np.exp(-beyond_kms / C_KMS)) / _AT_LIMIT_CM2
    peaks = np.linalg.solve(shapes.T @ shapes + 1e-4 * np.eye(len(centres_kms)), shapes.T @ wanted)
    lines = []
    for centre_kms, spread_kms, peak in zip(centres_kms, spreads_kms, peaks, strict=True):
        wave_aa = EDGE_AA * math.exp(-centre_kms / C_KMS)
        area_kms_cm2 = peak * _AT_LIMIT_CM2 * math.sqrt(math.pi) * spread_kms
        f = area_kms_cm2 / Transition("HI", wave_aa, 1.0, 0.0, "").area_kms_cm2
        lines.append(Transition("HI", wave_aa, f, 0.0, "", is_minor=True, spread_kms=spread_kms))
    return tuple(lines)
