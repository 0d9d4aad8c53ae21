"""Refusing a constant continuum near 1 for a spectrum that is not normalised."""

import numpy as np

from linenest.absorbers.options import Pair
from linenest.absorbers.prepare.transitions import span_about
from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum

_SURROUNDINGS_KMS = 10_000.0  # in which the continuum must show, even beside a damped line


def require_normalised(arm: Spectrum, span: tuple[int, int], levels: Pair) -> None:
    """Refuse a flux that plainly stays under, or over, the levels that the continuum may take."""
    centre_aa = float(arm.wave_aa[sum(span) // 2])
    low, high = min(levels[0], 0.8 * levels[1]), max(levels[1], 1.2 * levels[0])
    level, error = binned(arm, *span)
    is_wrong = np.mean(level - 2.0 * error > high) > 0.25
    if np.mean(level + 2.0 * error > low) < 0.2:  # or it is mostly absorbed: look around
        wide = span_about(arm, centre_aa, (-_SURROUNDINGS_KMS, _SURROUNDINGS_KMS))
        level, error = binned(arm, *wide)
        is_wrong |= np.mean(level + 2.0 * error > low) < 0.1
    if is_wrong:
        raise InputError(
            f"{arm.name} is not normalised: near {centre_aa:.0f} A its continuum does not stay "
            f"near 1 (the flux is about {np.median(level):.3g}). Divide the flux and its error by "
            "the continuum, or leave out --continuum, --continuum-range and --method paper."
        )


def binned(arm: Spectrum, first: int, last: int, n_pixels: int = 8) -> tuple[Floats, Floats]:
    """Return the weighted mean flux over the file's continuum, and its error, in runs of pixels."""
    unit = 1.0 if arm.continuum is None else arm.continuum[first:last]
    with np.errstate(divide="ignore", invalid="ignore"):
        flux, error = arm.flux[first:last] / unit, arm.error[first:last] / unit
    is_good = np.isfinite(error) & (error > 0)
    flux, error = flux[is_good], error[is_good]
    starts, weight = np.arange(0, flux.size, n_pixels), (error.min() / error) ** 2 + 1e-100
    total = np.add.reduceat(weight, starts)
    return np.add.reduceat(weight * flux, starts) / total, error.min() / np.sqrt(total)
