"""Keeping the baseline from sinking under broad lines that are not there.

Gaussians that only add can copy a dip: the baseline sinks to its floor, and broad lines fill the
band on both sides. Such a spectrum is fitted again without the absorbed channels. A skewed
line that fills much of the band can be copied in the same way, and is fitted again with a floor.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.arrays import Bools, Floats, Records
from linenest.cube.noise.level import find_line_free, sum_variance
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.decompose import decompose
from linenest.cube.spectrum.model import lowest_level
from linenest.cube.spectrum.records import Flag

LEAST_SNR = 5.0  # of a dip's area
WING_SHARE = 0.15  # of a dip's width: what noise hides of it on either side
_NEAR_ZERO = 0.25


def decompose_emission(
    flux: NDArray[np.floating[Any]],
    velocity_kms: Floats,
    keys: NDArray[np.int64],
    rho: Floats,
    options: ProfileOptions,
    **how: Any,
) -> Records:
    """Do as `decompose` does, but leave out any absorption that it takes for the baseline."""
    records = decompose(flux, velocity_kms, keys, rho, options, **how)
    rows = _sunken(flux, records)
    if rows.size:
        absorbed = absorbed_channels(flux[rows], rho, options.baseline_order)
        rows, absorbed = rows[absorbed.any(axis=1)], absorbed[absorbed.any(axis=1)]
    if rows.size:
        flux = flux.copy()
        flux[rows] = np.where(absorbed, np.nan, flux[rows])
        records[rows] = decompose(flux[rows], velocity_kms, keys[rows], rho, options, **how)
        records["flags"][rows] |= np.uint16(Flag.ABSORPTION)
    if options.preset.floors_baseline and (rows := _under_all(flux, records)).size:
        again = decompose(flux[rows], velocity_kms, keys[rows], rho, options, floored=True, **how)
        again["flags"] |= records["flags"][rows] & np.uint16(Flag.ABSORPTION) | int(Flag.FLOORED)
        records[rows] = again
    return records


def _under_all(flux: NDArray[np.floating[Any]], records: Records) -> NDArray[np.intp]:
    """Return the rows whose fitted baseline lies under zero, and under all of the spectrum."""
    (rows,) = np.nonzero((records["n_gauss"] > 0) & (records["baseline"][:, 0] < -records["rms"]))
    if not rows.size:
        return rows
    floor = lowest_level(np.where(np.isfinite(flux[rows]), flux[rows], np.nan))
    baseline, rms = records["baseline"][rows, 0], records["rms"][rows]
    return np.compress((baseline < floor - 0.5 * rms) & (floor < -baseline), rows)


def absorbed_channels(flux: NDArray[Any], rho: Floats, baseline_order: int) -> Bools:
    """Mark the significant dips of spectra, shape (n_spectra, n_channels)."""
    noise = find_line_free(flux, rho, baseline_order)
    is_low = ndimage.uniform_filter1d(noise.residual, 3) < 0
    absorbed = np.zeros(flux.shape, bool)
    for row, (residual, free) in enumerate(zip(noise.residual, noise.free, strict=True)):
        for (run,) in ndimage.find_objects(ndimage.label(is_low[row] & ~free)[0]):
            width = run.stop - run.start
            error = noise.rms[row] * np.sqrt(sum_variance(rho, width))
            if not -residual[run].sum() > LEAST_SNR * error:
                continue
            # At an end of the band, the dip may be the baseline beside a broad line.
            is_inside = free[: run.start].any() and free[run.stop :].any()
            if is_inside or abs(flux[row, free].mean()) < -_NEAR_ZERO * np.nanmean(flux[row, run]):
                wing = round(WING_SHARE * width)
                absorbed[row, max(run.start - wing, 0) : run.stop + wing] = True
    return absorbed


def _sunken(flux: NDArray[np.floating[Any]], records: Records) -> NDArray[np.intp]:
    """Return the rows whose fitted baseline lies well under most of the spectrum."""
    (rows,) = np.nonzero(records["n_gauss"] > 0)
    if not rows.size:
        return rows
    level = np.nanmedian(np.where(np.isfinite(flux[rows]), flux[rows], np.nan), axis=1)
    baseline, rms = records["baseline"][rows, 0], records["rms"][rows]
    # A baseline near zero is right, and the band is full of emission.
    is_zero = np.abs(baseline) < np.maximum(_NEAR_ZERO * level, np.minimum(level, 3 * rms))
    return np.compress((baseline < level - rms) & ~is_zero, rows)
