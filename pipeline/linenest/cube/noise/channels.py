"""The noise along the band, from a sample of spectra.

Emission only adds, so two things bound a channel's noise: it is at least the rms of the negative
values, and at most that of the values under the median. In a channel with little emission the two
meet. Between them, the differences from neighbouring channels decide.
"""

import math

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.level import MIN_FREE_CHANNELS, differences
from linenest.cube.noise.model import Voxels, median_of_finite, robust_rms

LEAST_SPECTRA = 16
_TIGHT = 0.85  # bounds that agree this well show a channel with little emission
_SPIKE_EDGE = 0.05  # of its height: the most that the channels around a spike may vary
_STEP_COST = 3.0  # in chi-square, times ln(channels); the usual 2 is for independent estimates
_LONGEST_STRETCH = 1024  # keeps the time in proportion to the channels


def measure_channel_noise(voxels: Voxels) -> tuple[Floats, Bools]:
    """Return each channel's noise over the median, and where lines may account for an excess.

    The spectra come in their order on the sky. The noise changes only where the change is
    significant, so an even cube gets exactly one level.
    """
    n_spectra, n_channels = voxels.flux.shape
    even = np.ones(n_channels), np.zeros(n_channels, bool)
    if n_spectra < LEAST_SPECTRA:
        return even
    # The two halves of the sky have independent noise, so their difference gives the error.
    (first, least_first), (second, least_second) = (
        _estimate(voxels.rows(half)) for half in np.array_split(np.arange(n_spectra), 2)
    )
    # The cube root of a measured variance scatters nearly as a Gaussian does.
    error = float(robust_rms(np.cbrt(first**2) - np.cbrt(second**2))) / 2
    if not error > 0:
        return even
    variance = median_of_finite(np.stack([first, second], axis=1) ** 2)
    counts = (voxels.weight > 0).sum(axis=0) * np.isfinite(variance)
    roots = np.cbrt(np.where(counts > 0, variance, np.nanmedian(variance)))
    # Errors grow with the noise itself. They are not taken to fall with it, or a channel that is
    # quiet by chance would count for too much.
    precision = counts / np.median(counts[counts > 0]) / error**2
    typical = np.median(roots)
    steps = _steps(
        np.where(roots > typical, typical * (1 + np.log(roots / typical)), roots), precision
    )
    steps = np.where(counts > 0, steps, typical)
    noise = np.where(steps > typical, typical * np.exp(steps / typical - 1), steps) ** 1.5
    usual = np.median(noise[counts > 0])
    unproven = (noise > usual / _TIGHT) & (np.fmax(least_first, least_second) < _TIGHT**3 * noise)
    return noise / usual, unproven


def find_spikes(voxels: Voxels) -> Bools:
    """Mark the channels that are offset over most of the sky, too sharply for any gas.

    Gas would have to share one velocity to a fraction of a channel. Interference does.
    """
    n_spectra, n_channels = voxels.flux.shape
    spikes = np.zeros(n_channels, bool)
    if n_spectra < LEAST_SPECTRA:
        return spikes
    planes = np.where(voxels.weight > 0, voxels.flux, np.nan).T
    usual = median_of_finite(planes)
    spread = robust_rms(planes - usual[:, None])  # The median of a noisy channel is noisy too.
    (known,) = np.nonzero(np.isfinite(usual))
    rms = median_of_finite(robust_rms(differences(voxels, 2))) / math.sqrt(6)
    if not rms > 0 or known.size < 2 * MIN_FREE_CHANNELS:
        return spikes
    usual = np.pad(usual[known] / rms, 4, mode="median", stat_length=7)
    excess = usual - ndimage.median_filter(usual, 9)
    scatter = float(robust_rms(np.diff(usual))) / math.sqrt(2)
    noisier = np.pad(np.maximum(spread[known] / (np.median(spread[known]) or 1.0), 1), 4, "edge")
    is_offset = np.abs(excess) > np.maximum(1.0, 7 * scatter * noisier)
    for (run,) in ndimage.find_objects(ndimage.label(is_offset)[0]):
        height = np.abs(excess[run]).max()
        high = run.start + np.flatnonzero(np.abs(excess[run]) > height / 3)
        first, last = high[0], high[-1]
        around = np.r_[usual[first - 3 : first], usual[last + 1 : last + 4]]
        is_sharp = np.ptp(around) < _SPIKE_EDGE * height + 4 * scatter
        if is_sharp and last - first < (2 if excess[first] > 0 else 4):
            spikes[known[first - 4 : last - 3]] = True
    return spikes


def _estimate(voxels: Voxels) -> tuple[Floats, Floats]:
    """Return each channel's noise and its lower bound, in an arbitrary unit; NaN if unknown."""
    sharp = differences(voxels, 4)
    sharp -= np.nan_to_num(median_of_finite(sharp.T))  # a line that all spectra share is no noise
    scale = robust_rms(sharp)[:, None]
    weight = np.where((voxels.weight > 0) & (scale > 0), voxels.weight, np.nan)
    weight /= np.where(scale > 0, scale, 1)
    level = median_of_finite(np.where(voxels.weight > 0, voxels.flux, np.nan))[:, None]
    # Taking off each spectrum's level helps with a continuum, and harms where lines fill the band.
    flux = np.where(voxels.weight > 0, voxels.flux, np.nan)
    bounds = [_bounds(each.T, weight.T) for each in (flux, flux - level)]
    least, most = np.min(bounds, axis=0)
    least = np.minimum(least, most)
    sharp = robust_rms((sharp / np.where(scale > 0, scale, np.nan)).T)
    known = np.flatnonzero((sharp > 0) & (most > 0))
    if not known.size:
        return np.full(len(most), np.nan), least
    sharp = np.interp(np.arange(len(sharp)), known, sharp[known])
    ratio, tight = (most / sharp)[known], (least > _TIGHT * most)[known]
    enough = tight.sum() >= MIN_FREE_CHANNELS
    sharp *= np.median(ratio[tight]) if enough else np.quantile(ratio, 0.1)
    noise = np.clip(sharp, least, most)
    return np.where(noise > 0, noise, np.nan), least


def _bounds(planes: Reals, weight: Reals) -> tuple[Reals, Reals]:
    """Return the rms under zero and that under the median, for each row."""

    def under(values: Reals) -> Reals:
        enough = (values <= 0).sum(axis=1) >= LEAST_SPECTRA // 4
        return np.where(enough, robust_rms(np.where(values <= 0, values * weight, np.nan)), np.nan)

    return np.nan_to_num(under(planes)), under(planes - median_of_finite(planes)[:, None])


def _steps(values: Floats, precision: Floats) -> Floats:
    """Return the staircase of least chi-square plus a cost for each step."""
    n, step_cost = len(values), _STEP_COST * math.log(len(values))
    total, moment = (np.append(0.0, np.cumsum(part)) for part in (precision, precision * values))
    best, start_of = np.zeros(n + 1), np.zeros(n + 1, int)
    for stop in range(1, n + 1):
        starts = slice(max(stop - _LONGEST_STRETCH, 0), stop)
        gain = (moment[stop] - moment[starts]) ** 2 / (total[stop] - total[starts] + 1e-9)
        choice = int(np.argmax(best[starts] + gain))
        start_of[stop] = starts.start + choice
        best[stop] = best[start_of[stop]] + gain[choice] - step_cost
    levels, stop = np.empty(n), n
    while stop:
        start = start_of[stop]
        levels[start:stop] = (moment[stop] - moment[start]) / (total[stop] - total[start] + 1e-9)
        stop = start
    return levels
