"""Velocities of the three conventions, from frequencies over the rest frequency and back."""

from typing import Any

import numpy as np

from linenest.constants import C_KMS


def velocity_of(ratio: Any, convention: str) -> Any:
    if convention == "radio":
        return C_KMS * (1 - ratio)
    if convention == "optical":
        return C_KMS * (1 / ratio - 1)
    return C_KMS * (1 - ratio**2) / (1 + ratio**2)


def ratio_of(velocity_kms: Any, convention: str) -> Any:
    beta = velocity_kms / C_KMS
    if convention == "radio":
        return 1 - beta
    return 1 / (1 + beta) if convention == "optical" else np.sqrt((1 - beta) / (1 + beta))


def seen_at(velocity_kms: Any, over_main: Any, convention: str) -> Any:
    """Return where lines appear, given the main line's velocity and their frequency over its."""
    return velocity_of(ratio_of(velocity_kms, convention) * over_main, convention)
