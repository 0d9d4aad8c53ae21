"""The resolution of 4MOST's low-resolution spectrographs, whose headers give only its mean."""

from typing import Any

import numpy as np

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.io.resolution import Resolution

# Wavelength in Angstrom and resolving power along the blue, green and red arms: figure 6 of the
# 4MOST User Manual (VIS-MAN-4MOST-47110-9800-0001, issue 1.06), as digitised for py4most.
_ARMS = (
    ((3695, 3874, 4156, 4604, 5038, 5528), (3810, 4130, 4610, 4950, 5500, 6220)),
    ((5226, 5804, 6735, 7203), (5150, 6000, 7050, 7700)),
    ((6890, 8206, 9496), (5390, 6620, 7660)),
)
_MARGIN_AA = 60.0  # by which an arm's data may pass the ends of its curve
_LEAST_HIGH_POWER = 12_000  # the high-resolution spectrograph has 18,000 to 21,000


def is_low_resolution(cards: dict[str, Any]) -> bool:
    """Whether the cards INSTRUME, TRG_NME and SPEC_RES are those of a low-resolution spectrum."""
    is_4most = str(cards.get("INSTRUME")).upper() in ("QMOST", "4MOST") or "TRG_NME" in cards
    power = cards.get("SPEC_RES")
    return is_4most and isinstance(power, int | float) and 0 < power < _LEAST_HIGH_POWER


def low_resolution(wave_aa: Floats) -> Resolution:
    """Return one arm's curve or, in a joined spectrum, pass from arm to arm in the overlaps."""
    nodes_aa, powers = [], []
    for number, (arm_aa, power) in enumerate(_ARMS):
        if arm_aa[0] - _MARGIN_AA < wave_aa[0] and wave_aa[-1] < arm_aa[-1] + _MARGIN_AA:
            return Resolution("4MOST", np.array(arm_aa, float), C_KMS / np.array(power))
        first = _ARMS[number - 1][0][-1] if number else arm_aa[0]
        last = _ARMS[number + 1][0][0] if number + 1 < len(_ARMS) else arm_aa[-1]
        alone_aa = np.unique(np.clip(arm_aa, first, last))
        nodes_aa.append(alone_aa)
        powers.append(np.interp(alone_aa, arm_aa, power))
    return Resolution(
        "4MOST", np.concatenate(nodes_aa, dtype=float), C_KMS / np.concatenate(powers)
    )
