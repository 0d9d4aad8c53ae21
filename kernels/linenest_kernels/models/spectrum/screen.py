"""The matched filters that spare empty sky a fit."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.backend.packs import at_least, load, splat
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.backend.team import each, each_pack, put, serial, team_max, team_sum

MAX_REACH = 12  # of a filter, in bins to each side


class Filters(NamedTuple):
    """Filters that slide over a spectrum. A wide one slides over bins of several channels."""

    bin_channels: Ints  # (filters,), never falling
    reach: Ints
    taps: Singles  # (filters, 2 MAX_REACH + 1), of which 2 reach + 1 are used
    norms: (
        Singles  # (filters, channels + PACK_LANES): what gives unit variance; 0 past the last bin
    )
    credit: Doubles  # (filters,): the factor on its S/N
    polynomials: Singles  # (terms, channels): the baseline's, orthonormal
    lag: int  # at which the noise is no longer correlated


def new_rows(n_channels: int) -> Singles:
    """Return the scratch array of `screen_range`."""
    length = max(128, 1 << (n_channels - 1).bit_length())
    return np.zeros((2, length + 2 * MAX_REACH + PACK_LANES), np.float32)


@kernel
def _remove_baseline(flux: Singles, polynomials: Singles, residual: Singles) -> float:
    """Write what the baseline leaves, and return the sum of its squares."""
    for i in each(flux.size):
        residual[i] = flux[i]
    for term in serial(polynomials.shape[0]):
        overlap = f32(0.0)
        for i in each(flux.size):
            overlap += flux[i] * polynomials[term, i]
        overlap = team_sum(overlap)
        for i in each(flux.size):
            residual[i] -= overlap * polynomials[term, i]
    squares = f32(0.0)
    for i in each(flux.size):
        squares += residual[i] * residual[i]
    return float(team_sum(squares))


@kernel
def _bin(residual: Singles, width: int, n_bins: int, binned: Singles) -> None:
    """Sum the channels of each bin, with zeros on both sides."""
    for k in each(n_bins + 2 * MAX_REACH + PACK_LANES):
        first, total = (k - MAX_REACH) * width, f32(0.0)
        for i in serial(max(first, 0), min(first + width, residual.size)):
            total += residual[i]
        binned[k] = total


@kernel
def _noise_between_neighbours(flux: Singles, lag: int) -> float:
    total, ahead = f32(0.0), flux[lag:]
    for i in each(ahead.size):
        total += abs(ahead[i] - flux[i])
    return float(team_sum(total)) / max(ahead.size, 1) * 0.5 * math.sqrt(math.pi)


@kernel
def screen_range(
    first: int, last: int, rows: Singles, spectra: Singles, filters: Filters, snr: Doubles
) -> None:
    """Write a generous estimate of the best line's S/N in each spectrum, all of it finite."""
    n = spectra.shape[1]
    residual, binned = rows[0, :n], rows[1]
    for index in range(first, last):
        squares = _remove_baseline(spectra[index], filters.polynomials, residual)
        signal, explained, width, n_bins = 0.0, 0.0, 0, 0
        for row in serial(filters.reach.size):
            if filters.bin_channels[row] != width:
                width = filters.bin_channels[row]
                n_bins = (n + width - 1) // width
                _bin(residual, width, n_bins, binned)
            reach, highest = filters.reach[row], splat(0.0)
            for centre in each_pack(n_bins):
                total = splat(0.0)
                for tap in serial(2 * reach + 1):
                    total += filters.taps[row, tap] * load(binned, MAX_REACH - reach + centre + tap)
                highest = at_least(total * load(filters.norms, row, centre), highest)
            best = float(team_max(highest))
            signal, explained = max(signal, best * filters.credit[row]), max(explained, best)
        # Further lines inflate the scatter about the best one, but hardly that between neighbours.
        left = math.sqrt(max(squares - explained * explained, 0.0) / n)
        noise = min(left, 1.05 * _noise_between_neighbours(spectra[index], filters.lag))
        put(snr, index, signal / max(noise, 1e-12))
