"""The true scale and correlation of a spectrum's errors, and pixels that no line can explain.

Residuals, over their stated errors, are taken as a first-order autoregressive moving average:
white noise plus a part that drifts. Subtracting what earlier pixels foretell leaves them white.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from linenest.absorbers.prepare.filters import STEPS_PER_DRAW, median, running_mean
from linenest.arrays import Bools, Floats
from linenest.constants import RMS_PER_MAD

_SEGMENT = 256  # pixels in one periodogram
_NOISELESS = 0.005  # data that scatter less, against their errors, are a model without noise
_DRAWS = (400, 40)  # in a long and a short stretch over which the scatter is measured
_CLIP = 2.5
STRAY_SIGMAS = 5.0

# In radians a pixel. The first stands for all that is slower than a segment.
_FREQUENCY = 2.0 * np.pi * np.maximum(np.arange(_SEGMENT // 2 + 1), 0.35) / _SEGMENT
_SHARE = np.array([0.5, *np.ones(_SEGMENT // 2 - 1), 0.5]) / (_SEGMENT // 2)
_CLIPPED_VARIANCE = 1.0 - _CLIP * math.exp(-0.5 * _CLIP**2) / (
    math.sqrt(0.5 * math.pi) * math.erf(_CLIP / math.sqrt(2.0))
)


@dataclass(frozen=True)
class Noise:
    scale: float = 1.0  # of what earlier pixels do not foretell, over the stated error
    gain: float = 0.0  # the share of a residual that is expected again in the next pixel
    decay: float = 0.0  # how much of that is left a pixel later
    # What a right model leaves once whitened. Smoothed spectra lack noise on scales below their
    # lines', and leave less than 1.
    chi2_per_pixel: float = 1.0

    @property
    def pixel_scale(self) -> float:
        """The scatter of single pixels over their stated errors."""
        return self.scale * math.sqrt(1.0 + self.gain**2 / (1.0 - (self.gain + self.decay) ** 2))

    def line_weight(self, sigma_pixels: float) -> float:
        """Return the share of a Gaussian line's squared S/N that whitening leaves."""
        if not self.gain:
            return 1.0
        line = _line_power(sigma_pixels)
        return float(line @ _whitening(self.gain, self.decay) / line.sum())

    def line_scale(self, sigma_pixels: float) -> float:
        """Return the true error of a Gaussian line's depth over what the stated errors give."""
        return self.scale / math.sqrt(self.line_weight(sigma_pixels))


AS_STATED = Noise()


def _line_power(sigma_pixels: float) -> Floats:
    return np.asarray(_SHARE * np.exp(-np.minimum((_FREQUENCY * sigma_pixels) ** 2, 100.0)))


def _whitening(gain: Floats | float, decay: Floats | float) -> Floats:
    """Return the power that whitening leaves at each frequency."""
    memory, cosine = gain + decay, 2.0 * np.cos(_FREQUENCY)
    return np.asarray((1.0 + memory * (memory - cosine)) / (1.0 + decay * (decay - cosine)))


@functools.cache
def _candidates() -> tuple[Floats, Floats, Floats, Floats]:
    """Return the gains and decays that are tried, the power that each leaves, and its logarithm."""
    memory, share = np.meshgrid(1.0 - np.geomspace(0.85, 0.05, 12), np.geomspace(0.04, 1.0, 8))
    gain, decay = (memory * share).ravel(), (memory * (1.0 - share)).ravel()
    left = _whitening(gain[:, None], decay[:, None])
    return gain, decay, left, np.log(left)


def measure_noise(
    residual: Floats, is_clear: Bools, widths_pixels: tuple[float, float, float]
) -> Noise:
    """Return the noise of the clear residuals, from their power spectrum (Whittle's likelihood).

    The widths are those of the instrument's blur, of a usual line and of the continuum's kernel.
    The stated errors stand, and pixels count as independent, unless the data speak against it.
    """
    blur, line, continuum = widths_pixels
    if (n := np.count_nonzero(is_clear)) < 8:
        return AS_STATED
    values = np.zeros(-(-len(residual) // _SEGMENT) * _SEGMENT)
    values[: len(residual)] = np.where(is_clear, residual, 0.0)
    power = (np.abs(np.fft.rfft(values.reshape(-1, _SEGMENT))) ** 2).sum(axis=0) / n + 1e-12
    kept = 1.0 - 1.0 / (1.0 + (_FREQUENCY * continuum) ** 4)  # the continuum took the rest
    gain, decay, left, ln_left = _candidates()

    def ln_variances(weight: Floats) -> tuple[float, Floats]:
        """Return -2 ln L a pixel, less a constant, for white noise and for each candidate."""
        total = weight @ kept
        correlated = np.log(left @ (weight * power) / total) - ln_left @ (weight * kept) / total
        return math.log(weight @ power / total), correlated

    white, correlated = ln_variances(_SHARE)
    price = 2.5 + 100.0 / n  # in ln L, of each added freedom
    # Masking dips can only lower the scatter, so a lower one needs twice the evidence.
    by_scale = 0.5 * n * (math.exp(white) - 1.0 - white) - price * (2.0 if white < 0.0 else 1.0)
    by_correlation = 0.5 * n * (white - correlated.min()) - price
    if max(by_scale, by_scale + by_correlation) < 0.0:
        return AS_STATED
    if by_correlation < 0.0:
        return Noise(math.exp(0.5 * white))
    # No such noise matches a smoothed spectrum throughout, so it is matched where lines have power.
    best = int(np.argmin(ln_variances(_SHARE / (1.0 + (_FREQUENCY * blur) ** 2) ** 2)[1]))
    seen = _line_power(line) * left[best]
    variance = float(seen @ (left[best] * power) / (seen @ kept))
    chi2 = float(_SHARE @ (left[best] * power)) / variance
    return Noise(math.sqrt(variance), float(gain[best]), float(decay[best]), chi2)


def local_scatter(snr: Floats, has_data: Bools) -> Floats:
    """Return the scatter along a matched filter's S/N, after the lines were given no weight.

    A long stretch sets it, unless a short one is plainly noisier, as in a telluric band.
    """
    squares, start = snr**2, clipped_scatter(snr[has_data]) ** 2
    variances = []
    for n_draws in _DRAWS:
        size, variance = n_draws * STEPS_PER_DRAW, np.full_like(squares, start)
        for _ in range(3):
            is_kept = has_data & (squares < _CLIP**2 * np.maximum(variance, start))
            total = running_mean(squares * is_kept, size) / _CLIPPED_VARIANCE
            variance = (total + start * 2 / n_draws) / (running_mean(is_kept, size) + 2 / n_draws)
        variances.append(variance)
    chance = 1.0 + 2.0 * math.sqrt(2.0 / _DRAWS[1])
    return np.asarray(np.sqrt(np.maximum(variances[0], variances[1] / chance)))


def bright_scatter(snr: Floats, is_clear: Bools, expected: Floats | float) -> Floats:
    """Return that scatter from the points above the continuum alone, which no absorber raises."""
    size, is_above = _DRAWS[0] * STEPS_PER_DRAW, is_clear & (snr < 0.0)
    total = running_mean(np.minimum(snr**2, (_CLIP * expected) ** 2) * is_above, size)
    doubt = 2.0 * STEPS_PER_DRAW / min(size, len(snr))  # what is expected counts as two draws
    return np.sqrt((total + doubt * expected**2) / (running_mean(is_above, size) + doubt))


def clipped_scatter(values: Floats) -> float:
    """Return the rms about 0 of the Gaussian core of some values, or 1 if they are too few."""
    if values.size < 4 * STEPS_PER_DRAW:
        return 1.0
    sizes = np.abs(values)
    core = sizes[sizes <= _CLIP * RMS_PER_MAD * median(sizes)]
    return max(math.sqrt(float(core @ core) / core.size / _CLIPPED_VARIANCE), 1e-3)


def sky_power(snr: Floats, raised: Floats) -> float:
    """Return the power of `raised` by which residuals grow where the sky has raised the errors.

    Only points above the continuum count. This is the posterior mean under Student's t with 8
    degrees of freedom, and an exponential prior of mean 1/4.
    """
    is_used = (snr < 0.0) & (raised > 1.0)
    powers = np.linspace(0.0, 1.0, 6)
    ln_factor = powers[:, None] * np.log(raised[is_used])
    costs = ln_factor + 4.5 * np.log1p(snr[is_used] ** 2 * np.exp(-2.0 * ln_factor) / 8.0)
    ln_posterior = -costs.sum(axis=1) / STEPS_PER_DRAW - 4.0 * powers
    posterior = np.exp(ln_posterior - ln_posterior.max())
    return float(posterior @ powers / posterior.sum())


def pixel_scatter(flux: Floats, error: Floats) -> float:
    """Return the scatter from pixel to pixel over the errors, or 0 for a model without noise.

    Lines barely raise it.
    """
    if len(flux) < 8:
        return 1.0
    bends = flux[1:-1] - 0.5 * (flux[2:] + flux[:-2])
    spread = np.sqrt(error[1:-1] ** 2 + 0.25 * (error[2:] ** 2 + error[:-2] ** 2))
    scatter = RMS_PER_MAD * median(np.abs(bends) / spread)
    return scatter if scatter > _NOISELESS else 0.0


def may_have_strays(flux: Floats, error: Floats) -> bool:
    """Say quickly whether the two tests below could find anything."""
    slack = STRAY_SIGMAS * error
    is_steep = np.abs(flux[1:] - flux[:-1]) > slack[1:]
    n_odd = np.count_nonzero(is_steep) + np.count_nonzero(flux < -slack)
    return bool(n_odd or error.max() > slack.min())


def impossible_pixels(flux: Floats, error: Floats, top: Floats) -> Bools:
    """Return the pixels far below zero or above `top`, or with a far too small error."""
    slack = STRAY_SIGMAS * error
    is_overweight = slack < ndimage.median_filter(error, 5, mode="mirror")
    return np.asarray((flux < -slack) | (flux > top + slack) | is_overweight)


def spikes(flux: Floats, error: Floats, top: Floats, sigma_pixels: float) -> Bools:
    """Return the pixels that are sharper than the line-spread function allows.

    Blurred light, and blurred absorption under `top`, leave a least share in the pixels beside.
    """
    share = math.exp(-0.5 / (0.75 * sigma_pixels) ** 2)  # the stated resolution may be too wide
    bend = flux[1:-1] - 0.5 * (flux[2:] + flux[:-2])
    allowed = (1.0 - share) * np.maximum(np.where(bend > 0.0, flux[1:-1], (top - flux)[1:-1]), 0.0)
    spread = np.sqrt((share * error[1:-1]) ** 2 + 0.25 * (error[2:] ** 2 + error[:-2] ** 2))
    excess = np.zeros(len(flux))
    excess[1:-1] = (np.abs(bend) - allowed) / np.maximum(spread, 0.8 * error[1:-1])
    is_spike = excess > STRAY_SIGMAS
    if is_spike.any():  # a spike bends its neighbours too, by half as much
        is_spike &= excess >= ndimage.maximum_filter1d(excess, 3)
    return is_spike
