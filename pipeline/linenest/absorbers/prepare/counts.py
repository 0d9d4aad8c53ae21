"""Errors that were computed from each pixel's own counts, and runs of exact zeros.

Such an error is small wherever the noise happened to fall, so a fit that weighs by it comes out
about one count too low. The variance that the pixels around lead one to expect has no such bias.
"""

import math
from dataclasses import replace

import numpy as np

from linenest.absorbers.prepare.filters import gaussian, median, running_quantile
from linenest.absorbers.prepare.noise import STRAY_SIGMAS, pixel_scatter
from linenest.arrays import Bools, Floats
from linenest.io.spectrum import Spectrum

_RUN = 64  # pixels over which the flux of one count is measured
_NEIGHBOURS = 3.0  # the sigma, in pixels, of those that give a pixel's expected flux
_EDGE_LEVEL = 0.55  # of the flux further out, under which the edges of a black line lie


def as_counted(arm: Spectrum, blur_pixels: float) -> Spectrum:
    """Return an arm with errors that do not follow its noise, and without gaps filled by zeros.

    `blur_pixels` is the sigma of its line-spread function.
    """
    is_good, is_zero = np.isfinite(arm.error), arm.flux == 0.0
    flux, error, notes = arm.flux[is_good], arm.error[is_good], arm.notes
    is_counts = _follows_noise(flux, error)
    if not (is_counts or np.any(is_zero & is_good)):
        return arm
    variance, count = arm.error**2, np.zeros(len(is_good))
    if is_counts:
        if (plain := _from_upper_limits(flux, error)) is not None:
            variance[is_good] = plain
            notes += (f"The errors of {arm.name} are upper Poisson limits, and were converted.",)
        count = _flux_of_a_count(arm.flux, variance, is_good)
        # With no background, a pixel that counted nothing has a root-N error of 0.
        background = median(variance[is_good] / count[is_good] ** 2 - flux / count[is_good])
        if plain is None and background < 0.5:
            variance[is_zero & ~is_good], is_good = 0.0, is_good | is_zero
    is_gap = _gaps(arm.flux, variance, is_good, blur_pixels, is_counts=is_counts)
    if is_gap.any():
        notes += (f"{is_gap.sum()} pixels of {arm.name} that are exactly 0 were taken as a gap.",)
    is_good &= ~is_gap
    if is_counts:
        variance = _expected_variance(arm.flux, variance, count, is_good)
    return replace(arm, error=np.where(is_good, np.sqrt(variance), np.nan), notes=notes)


def _follows_noise(flux: Floats, error: Floats) -> bool:
    """Whether the error nearly always steps the way the flux does, from one pixel to the next."""
    step = 1 + len(flux) // 1000
    rise, error_rise = (values[1::step] - values[:-1:step] for values in (flux, error))
    n_steps, n_alike = np.count_nonzero(rise), np.count_nonzero(np.sign(rise) * error_rise > 0.0)
    return bool(n_alike >= max(_RUN, 0.8 * n_steps)) and pixel_scatter(flux, error) > 0.0


def _from_upper_limits(flux: Floats, error: Floats) -> Floats | None:
    """Return the variance, if the errors are 1 + sqrt(N + 0.75) counts (Gehrels 1986), as in COS.

    That relation gives the flux of a count in each pixel, and holds if that is steady.
    """
    both = 2.0 * error + np.maximum(flux, 0.0)
    count = 2.0 * error**2 / (both + np.sqrt(both**2 - error**2))
    is_lit = flux > 0.0
    if np.count_nonzero(is_lit) < _RUN:
        return None
    unsteady, unsteady_as_root_n = (
        np.percentile(np.abs(np.diff(np.log(values))), 75)
        for values in (count[is_lit], error[is_lit] ** 2 / flux[is_lit])
    )
    steady = running_quantile(count, _RUN)
    variance = np.maximum((error - steady) ** 2 - 0.75 * steady**2, 0.0)
    # Root-N errors over a background can mimic the relation, but not the lower scatter.
    scatter = pixel_scatter(flux, error)
    is_lower = scatter < 0.5 + 0.5 * math.sqrt(np.mean(variance / error**2))
    return variance if unsteady < 0.5 * unsteady_as_root_n and is_lower else None


def _flux_of_a_count(flux: Floats, variance: Floats, is_good: Bools) -> Floats:
    """Return, at every pixel, the slope of the variance in the flux."""
    rise, variance_rise = np.diff(flux[is_good]), np.diff(variance[is_good])
    (at,) = np.nonzero(np.sign(rise) * variance_rise > 0.0)
    slope = running_quantile(variance_rise[at] / rise[at], _RUN)
    return np.interp(np.arange(len(flux)), np.flatnonzero(is_good)[at], slope)


def _expected_variance(flux: Floats, variance: Floats, count: Floats, is_good: Bools) -> Floats:
    """Return the variance at the flux that each pixel's neighbours show, with one count added.

    The two nearest are left out with it, since resampling shares its noise with them.
    """
    kernel = gaussian(_NEIGHBOURS)
    reach = len(kernel) // 2
    kernel[reach - 1 : reach + 2] = 1e-6
    total, n_pixels = (
        np.convolve(np.where(is_good, values, 0.0), kernel)[reach:-reach] for values in (flux, 1.0)
    )
    background = np.maximum(variance - count * flux, 0.0)
    expected = np.maximum(total, 0.0) / (n_pixels + 1e-30) + count / kernel.sum()
    return np.asarray(background + count * expected)


def _gaps(
    flux: Floats, variance: Floats, is_good: Bools, blur_pixels: float, *, is_counts: bool
) -> Bools:
    """Return the runs of exact zeros that neither the noise nor a black line can have made.

    A black line fades in over the line-spread function, where a gap begins at once.
    """
    index, is_gap = np.flatnonzero(is_good), np.zeros(len(flux), bool)
    flux, variance, is_zero = flux[index], variance[index], flux[index] == 0.0
    first, last = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2).T
    n_near = max(round(1.5 * blur_pixels), 1)

    def beside(values: Floats, start: int, stop: int) -> Floats:
        """Return the mean of the pixels from `start` to `stop` away from each run."""
        ends = np.clip([first - start, first - stop, last + stop, last + start], 0, len(flux))
        sums = np.concatenate([[0.0], np.cumsum(values)])[ends]
        n_pixels = np.maximum(ends[0] - ends[1] + ends[2] - ends[3], 1)
        return np.asarray((sums[0] - sums[1] + sums[2] - sums[3]) / n_pixels)

    near, far = beside(flux, 0, n_near), beside(flux, n_near, 5 * n_near)
    error = np.sqrt(np.maximum(beside(variance, n_near, 5 * n_near), 0.0))
    is_false = near - _EDGE_LEVEL * far > error / math.sqrt(n_near)
    is_false &= far * np.sqrt(last - first) > STRAY_SIGMAS * error
    if not is_counts and np.any(flux < 0.0):
        # Noise that is not clipped gives an exact 0 only as often as it repeats any other value.
        chance = (np.count_nonzero(np.diff(flux[~is_zero]) == 0.0) + 1) / len(flux)
        is_false |= (last - first) * math.log(chance) < -0.5 * STRAY_SIGMAS**2 - math.log(len(flux))
    is_gap[index[is_zero]] = np.repeat(is_false, last - first)
    return is_gap
