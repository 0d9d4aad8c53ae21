"""What a stretch of spectrum would be without its absorbers: the continuum and the noise.

A fit takes them from the surroundings of its lines, and the search from a whole arm. The lines, the
continuum and the noise are each found in turn with the help of the others.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.absorbers.prepare.continuum import Spline
from linenest.absorbers.prepare.filters import (
    DIP_SIGMAS,
    STEPS_PER_SIGMA,
    LineFilter,
    find_dips,
    median,
    running_quantile,
)
from linenest.absorbers.prepare.noise import (
    AS_STATED,
    STRAY_SIGMAS,
    Noise,
    bright_scatter,
    clipped_scatter,
    impossible_pixels,
    local_scatter,
    may_have_strays,
    measure_noise,
    pixel_scatter,
    sky_power,
    spikes,
)
from linenest.arrays import Bools, Floats

# A dip that is wider and deeper than this is a trough (Weymann et al. 1991), not an absorber.
WIDEST_DIP_KMS, TROUGH_DEPTH = 2000.0, 0.1
_LINE_SIGMA_KMS = 14.0  # of a usual component, before the instrument
_WIDE = 4.0  # a second filter is this many times as wide
_SKY_EXCESS = 1.25  # of an error over those around it
_VALLEY_DEPTH = 0.03  # a dip of half the widest counts only below this depth
_AIRGLOW = 3.0  # narrow emission that stands so many times above the continuum is not the quasar's
_PEAK = 1.0 + 3.0 * TROUGH_DEPTH  # the same for far narrower emission
_MOST_SCATTER = 2.5  # of lines' S/N, over that of single pixels: beyond it lies absorption


@dataclass(frozen=True)
class Stretch:
    """Good pixels of one arm, by increasing position, which is c ln(wavelength)."""

    index: NDArray[np.intp]  # in the arm
    position_kms: Floats
    flux: Floats
    error: Floats
    pixel_kms: float
    blur_kms: float  # the sigma of an unresolved line

    @property
    def line_kms(self) -> float:
        """The sigma of a usual line."""
        return math.hypot(self.blur_kms, _LINE_SIGMA_KMS)

    @functools.cached_property
    def roughness(self) -> float:
        return pixel_scatter(self.flux, self.error)

    def keeping(self, is_kept: Bools) -> Stretch:
        if is_kept.all():
            return self
        position_kms, flux, error = (x[is_kept] for x in (self.position_kms, self.flux, self.error))
        return Stretch(
            self.index[is_kept], position_kms, flux, error, self.pixel_kms, self.blur_kms
        )

    def without_strays(self, ceiling: float = 0.0, *, drops_spikes: bool = True) -> Stretch:
        """Return the pixels that an absorbed continuum can give. It may reach `ceiling`."""
        if len(self.flux) < 3:
            return self
        flux, error = self.flux, self.error * max(self.roughness, 1.0)
        if not may_have_strays(flux, error):
            return self
        widest = int(WIDEST_DIP_KMS / self.pixel_kms) + 1
        top = ndimage.maximum_filter1d(ndimage.median_filter(flux, 7, mode="mirror"), widest)
        top = np.minimum(top, 1e4 * median(np.abs(flux) + error))  # wild pixels may lie together
        is_kept = ~impossible_pixels(flux, error, np.maximum(top, ceiling))
        kept = self.keeping(is_kept)
        if not drops_spikes or len(kept.flux) < 3:
            return kept
        is_spike = spikes(kept.flux, error[is_kept], top[is_kept], self.blur_kms / self.pixel_kms)
        is_spike[1:-1] &= kept.index[2:] - kept.index[:-2] == 2
        return kept.keeping(~is_spike)


@dataclass(frozen=True)
class Background:
    """By pixel of a stretch."""

    spline: Spline
    level: Floats  # the continuum
    weight: Floats  # that each had in the continuum; none in a line
    is_line: Bools
    is_feature: Bools  # in a dip or a bump that Gaussian noise cannot make
    is_bright: Bools  # in emission that the continuum does not follow
    is_airglow: Bools  # in such emission that towers over it
    is_sky: Bools  # its error stands out, as on sky lines and telluric lines
    error: Floats  # the stated one, raised where the residuals are larger than elsewhere
    noise: Noise  # over that error

    @classmethod
    def of(
        cls,
        stretch: Stretch,
        is_suspect: Bools | None = None,
        is_hidden: Bools | None = None,
        least_looseness: Floats | None = None,
    ) -> Background:
        """Suspect pixels may hold faint lines, so the noise comes from others if there are enough.

        Hidden pixels are known to be absorbed.
        """
        flux, weight = stretch.flux, stretch.error**-2.0
        dips = _Dips(stretch)
        line, is_line, is_airglow = dips.narrow, dips.is_line, dips.is_airglow
        is_hidden = is_airglow if is_hidden is None else is_airglow | is_hidden
        guess = dips.envelope
        if 0 < np.count_nonzero(is_hidden) < len(flux):
            guess = np.interp(
                stretch.position_kms, stretch.position_kms[~is_hidden], guess[~is_hidden]
            )
        spline = Spline(stretch.position_kms, guess, least_looseness)
        for n_left in (2, 1, 0):
            clear = weight * ~(is_line | is_hidden) / dips.scale[line.step] ** 2
            level = spline.fit(flux, clear)
            snr, found = dips.under(level, is_hidden)
            # The continuum would not notice a faint line more or less.
            changed_kms = np.count_nonzero(found != is_line) * stretch.pixel_kms
            if not n_left or found.all() or changed_kms < 2.0 * _WIDE * stretch.line_kms:
                is_line = is_line if found.all() else found
                break
            is_line = found
        # Residuals of the sky go both ways, so each bump stands for a dip that is no absorber.
        is_feature = (find_dips(-snr, DIP_SIGMAS + 1.0) | find_dips(snr, DIP_SIGMAS + 1.0))[
            line.step
        ]
        is_bright = is_airglow | (find_dips(snr, STRAY_SIGMAS)[line.step] & ~is_hidden)
        is_clear = ~(is_line | is_hidden | find_dips(snr)[line.step])
        raised = stretch.error / running_quantile(
            stretch.error, int(WIDEST_DIP_KMS / stretch.pixel_kms) + 1, 0.3
        )
        is_sky, error, noise = raised > _SKY_EXCESS, stretch.error, AS_STATED
        if dips.has_noise and (n_clear := np.count_nonzero(is_clear)):
            if np.count_nonzero(is_sky):
                raised = np.where(is_sky, raised, 1.0)
                error = error * raised ** sky_power(snr[line.step], raised)
            if is_suspect is not None and 2 * np.count_nonzero(is_suspect & is_clear) < n_clear:
                is_clear &= ~is_suspect
            error, noise = _measured(stretch, level, error, is_clear, line, spline)
        return cls(
            spline, level, clear, is_line, is_feature, is_bright, is_airglow, is_sky, error, noise
        )


class _Dips:
    """Tells absorbed pixels from clear ones, and learns the scatter against which they stand out.

    It begins with the closing of the smoothed flux, an envelope that fills dips and keeps slopes,
    steps and emission lines.
    """

    def __init__(self, stretch: Stretch) -> None:
        self._stretch, self._weight = stretch, stretch.error**-2.0
        self.narrow = line = LineFilter(stretch.position_kms, stretch.line_kms)
        self._wide = LineFilter(stretch.position_kms, _WIDE * stretch.line_kms)
        self._precision = precision = line.precision(self._weight)
        total = line.sum(self._weight) + 1e-150
        smoothed, self._gain = line.sum(self._weight * stretch.flux) / total, total / precision
        self._widest = widest = int(STEPS_PER_SIGMA * WIDEST_DIP_KMS / stretch.line_kms) + 1
        self._has_data = precision > 1e-140

        roughness = stretch.roughness
        self.has_noise, self._most, scale = roughness > 0.0, 1.0, 1.0
        if self.has_noise:
            # Smoothing makes single pixels scatter less than their errors, and lines more.
            self._most = _MOST_SCATTER * max(roughness, 1.0 / roughness)
            lag = 3 * STEPS_PER_SIGMA  # beyond which the filtered noise is independent
            steps = (smoothed[lag:] - smoothed[:-lag]) * self._gain[lag:] / math.sqrt(2.0)
            scale = clipped_scatter(steps[self._has_data[lag:] & self._has_data[:-lag]])
            scale = min(scale, 0.6 * self._most)
        self.scale, spread = np.full_like(total, scale), self._has_data * scale / self._gain

        lid = ndimage.maximum_filter1d(smoothed - 2.0 * spread, widest, mode="mirror")
        envelope = ndimage.minimum_filter1d(lid, widest, mode="mirror")
        least = median(spread[line.step])
        is_airglow, lowest, highest = np.zeros(len(total), bool), envelope.min(), envelope.max()
        if highest > _AIRGLOW * max(lowest, least):
            base = ndimage.grey_opening(envelope, widest, mode="mirror")
            excess = (smoothed - base) / (np.maximum(base, 0.0) + spread + least)
            is_airglow = find_dips(-excess, _AIRGLOW) & (envelope > base)
            envelope = np.where(is_airglow, base, envelope)
        # Fainter emission is not the quasar's either, if it is far narrower than its lines.
        if highest > _PEAK * lowest:
            base = ndimage.grey_opening(envelope, widest // 3 + 1, mode="mirror")
            snr = (smoothed - base) * self._gain / scale
            is_peak = (snr > 2.0 * DIP_SIGMAS) & (envelope > _PEAK * base)
            in_peak = find_dips(-np.where(is_peak, snr, np.minimum(snr, 1.0)))
            is_airglow, envelope = is_airglow | in_peak, np.where(in_peak, base, envelope)
        self._deepest_valley = _VALLEY_DEPTH * envelope
        deficit = envelope - self._deepest_valley - smoothed
        self._in_dip = find_dips(-deficit * self._gain / scale)
        self._in_dip &= not self._in_dip[line.step].all()
        self.is_line, self.is_airglow = self._in_dip[line.step], is_airglow[line.step]
        self.envelope = np.maximum(envelope[line.step], least)
        # Pixels that touch the envelope stay clear, or a curve that strayed high would never come
        # down. In a short spectrum, though, the envelope may itself be absorbed.
        self._is_anchor = ((smoothed > envelope) & (len(total) > 2 * widest))[line.step]

    def under(self, level: Floats, is_hidden: Bools) -> tuple[Floats, Bools]:
        """Return the S/N of a line along the narrow filter's grid, and the pixels in lines."""
        line, wide = self.narrow, self._wide
        deficit = (level - self._stretch.flux) * ~is_hidden
        snr = line.snr(deficit, self._weight, self._precision)
        if self.has_noise:
            is_clear = self._has_data & ~self._in_dip
            self.scale = np.minimum(bright_scatter(snr, is_clear, self.scale), self._most)
        # A wide and shallow dip is a valley of the continuum. Once masked, it would stay masked.
        valley = running_quantile(snr, self._widest // 2 + 1) / self._gain
        valley = np.maximum(np.minimum(valley, self._deepest_valley), 0.0)
        deficit -= valley[line.step]
        self._in_dip = find_dips((valley * self._gain - snr) / self.scale)
        in_dip = self._in_dip[line.step]
        rest = self._weight * ~in_dip / self.scale[line.step] ** 2
        wide_snr = wide.snr(deficit, rest, wide.precision(rest))
        wide_snr /= max(clipped_scatter(wide_snr[wide_snr < 0.0]), 1.0)
        return snr / self.scale, (in_dip | find_dips(-wide_snr)[wide.step]) & ~self._is_anchor


def _measured(
    stretch: Stretch,
    level: Floats,
    error: Floats,
    is_clear: Bools,
    line: LineFilter,
    spline: Spline,
) -> tuple[Floats, Noise]:
    """Return the errors, made to follow the scatter along the stretch, and the noise over them."""
    residual = stretch.flux - level
    blur, usual, length = stretch.blur_kms, stretch.line_kms, median(spline.length_kms)
    widths = blur / stretch.pixel_kms, usual / stretch.pixel_kms, length / stretch.pixel_kms
    noise = measure_noise(residual / error, is_clear, widths)
    if noise == AS_STATED and len(error) * stretch.pixel_kms < 20.0 * WIDEST_DIP_KMS:
        return stretch.error, noise
    weight = is_clear / error**2
    precision = line.precision(weight)
    scatter = local_scatter(line.snr(residual, weight, precision), precision > 1e-140)[line.step]
    if np.ptp(scatter) == 0.0:
        return error, noise
    error = error * scatter / median(scatter)
    return error, measure_noise(residual / error, is_clear, widths)
