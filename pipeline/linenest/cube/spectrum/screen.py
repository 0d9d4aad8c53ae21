"""The quick test that spares empty sky a fit."""

import math

import numpy as np

from linenest.arrays import Floats
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.model import Axis, least_snr
from linenest.samplers.devices import Call, Device
from linenest_kernels.backend.jit import Ints
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.models.spectrum.model import CLEAR, DOUBTFUL, EMPTY
from linenest_kernels.models.spectrum.screen import MAX_REACH, Filters, new_rows, screen_range

_WIDTH_STEP = 1.7  # between filters; a line midway loses 2% of its S/N
# The share of the cut that a filter must reach, by its sigma in channels. The fit finds a better
# width, and the baseline absorbs much of two broad lines until both are fitted.
_SIGMAS, _SLACKS = (1.0, 3.0), (0.86, 0.62)
_CLEAR = 1.6  # times the cut: noise does not take the matched filters this high
_REACH_SIGMAS = 3.0
_KEPT_IN_BINS = 0.98  # of a line's S/N, with two to four bins to a sigma


def judge(flux: Floats, axis: Axis, rho: Floats, options: ProfileOptions, device: Device) -> Ints:
    """Say of normalised spectra which are EMPTY, which CLEAR, and which DOUBTFUL until searched."""
    n_valid = np.count_nonzero(~np.isnan(flux), axis=1)
    level = least_snr(options, n_valid, rho)
    if options.min_peak_snr is not None:
        # A line that passes a cut on its peak has at least that matched-filter S/N.
        level += options.min_peak_snr
    if not options.preset.correlated_channels:
        rho = rho[:0]
    call = screening(flux, axis, rho)
    device.run(call, len(flux))
    # Blanks, filled with the median, hide a little of a line beside them.
    least = level * np.where(n_valid < len(axis.x), 0.9 * n_valid / len(axis.x), 1.0)
    return np.select(
        [call.output >= _CLEAR * level, call.output >= least], [CLEAR, DOUBTFUL], EMPTY
    )


def screening(flux: Floats, axis: Axis, rho: Floats) -> Call:
    """Return the call whose output is a generous estimate of each spectrum's best S/N."""
    filled = np.ascontiguousarray(np.where(np.isnan(flux), 0.0, flux), np.float32)
    inputs = filled, _filters(axis, rho)
    return Call(screen_range, new_rows(len(axis.x)), inputs, np.zeros(len(flux)))


def _filters(axis: Axis, rho: Floats) -> Filters:
    """Return matched filters from a third of a channel to a quarter of the band.

    They allow for the part of a broad line that the baseline absorbs.
    """
    n_channels, lags = len(axis.x), np.arange(1, len(rho) + 1)
    polynomials = np.linalg.qr(axis.basis.T)[0].T
    sigmas = 0.35 * _WIDTH_STEP ** np.arange(np.log(n_channels / 1.4) / np.log(_WIDTH_STEP))
    # Only a narrow line loses much by lying between two channels.
    lines = [(0.6, 0.5), *((sigma, 0.0) for sigma in sigmas)]
    filters = Filters(
        bin_channels=np.zeros(len(lines), np.int64),
        reach=np.zeros(len(lines), np.int64),
        taps=np.zeros((len(lines), 2 * MAX_REACH + 1), np.float32),
        norms=np.zeros((len(lines), n_channels + PACK_LANES), np.float32),
        credit=np.zeros(len(lines)),
        polynomials=np.ascontiguousarray(polynomials, np.float32),
        lag=len(rho) + 1,
    )
    for row, (sigma, centre) in enumerate(lines):
        width = 2 ** max(math.ceil(math.log2(_REACH_SIGMAS * sigma / MAX_REACH)), 0)
        reach = math.ceil(_REACH_SIGMAS * sigma / width)
        taps = np.exp(-0.5 * ((np.arange(-reach, reach + 1) - centre) * width / sigma) ** 2)
        energy = _slide(taps**2, np.ones(n_channels), width)
        energy -= sum(_slide(taps, polynomial, width) ** 2 for polynomial in polynomials)
        gain = max(1.0 + 2.0 * np.sum(rho * np.exp(-0.25 * (lags / sigma) ** 2)), 1.0)
        slack = np.interp(sigma, _SIGMAS, _SLACKS) * (_KEPT_IN_BINS if width > 1 else 1.0)
        filters.bin_channels[row], filters.reach[row] = width, reach
        filters.taps[row, : len(taps)] = taps
        filters.norms[row, : len(energy)] = np.maximum(energy, 1e-3) ** -0.5
        filters.credit[row] = 1.0 / (math.sqrt(gain) * slack)
    return filters


def _slide(taps: Floats, values: Floats, width: int) -> Floats:
    binned, reach = np.add.reduceat(values, np.arange(0, len(values), width)), len(taps) // 2
    return np.correlate(binned, taps, "full")[reach : reach + len(binned)]
