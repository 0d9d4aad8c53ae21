"""The true scale and correlation of a spectrum's errors, and pixels that no line can explain.

Residuals, over their stated errors, are taken as a first-order autoregressive moving average:
white noise plus a part that drifts. Subtracting what earlier pixels foretell leaves them white.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from linenest.arrays import Bools, Floats
from linenest.constants import RMS_PER_MAD

_N_LAGS = 48
_MEMORIES = (0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.87, 0.92, 0.95)  # of the drift, pixel to pixel
_SHARES = (0.04, 0.08, 0.13, 0.2, 0.3, 0.45, 0.7, 1.0)  # of a surprise that counts as drift
_NOISELESS = 0.05  # data that scatter less, against their errors, are a model without noise
_FEW, _SMOOTHED = 100, 0.55  # fewer pixels show a correlation only if they are smoother than this
_STRAY_SIGMAS = 5.0


@dataclass(frozen=True)
class Noise:
    scale: float = 1.0  # of what earlier pixels do not foretell, over the stated error
    gain: float = 0.0  # the share of a residual that is expected again in the next pixel
    decay: float = 0.0  # how much of that is left a pixel later

    @property
    def response(self) -> Floats:
        """The filter that whitens."""
        return np.concatenate([[1.0], -self.gain * self.decay ** np.arange(_N_LAGS - 1)])

    @property
    def pixel_scale(self) -> float:
        """The scatter of single pixels over their stated errors."""
        return self.scale * math.sqrt(1.0 + self.gain**2 / (1.0 - (self.gain + self.decay) ** 2))

    def whiten(self, rows: Floats) -> Floats:
        if not self.gain:
            return rows / self.scale
        response = self.response / self.scale
        return np.array([np.convolve(row, response)[: len(row)] for row in rows])

    def line_weight(self, sigma_pixels: float) -> float:
        """Return the share of a Gaussian line's squared S/N that whitening leaves."""
        if not self.gain:
            return 1.0
        line = gaussian(sigma_pixels)
        return float(np.sum(np.convolve(line, self.response) ** 2) / np.sum(line**2))


AS_STATED = Noise()


def gaussian(sigma_pixels: float) -> Floats:
    reach = math.ceil(3.0 * sigma_pixels)
    return np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_pixels) ** 2)


def median(values: Floats) -> float:
    """Return the upper median, in a tenth of `np.median`'s time for short arrays."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def pixel_scatter(flux: Floats, error: Floats) -> float:
    """Return the scatter from pixel to pixel over the errors, which lines barely raise."""
    if len(flux) < 8:
        return 1.0
    bends = flux[1:-1] - 0.5 * (flux[2:] + flux[:-2])
    spread = np.sqrt(error[1:-1] ** 2 + 0.25 * (error[2:] ** 2 + error[:-2] ** 2))
    return RMS_PER_MAD * median(np.abs(bends) / spread)


def has_noise(scatter: float) -> bool:
    return scatter > _NOISELESS


@functools.cache
def _candidates() -> tuple[list[Noise], Floats]:
    """Return correlated noises, and the weights that turn a covariance into what each leaves."""
    noises = [Noise(1.0, m * share, m - m * share) for m in _MEMORIES for share in _SHARES]
    sums = np.array([np.correlate(n.response, n.response, "full")[_N_LAGS - 1 :] for n in noises])
    sums[:, 1:] *= 2.0
    return noises, sums


def measure_noise(residual: Floats, is_clear: Bools, sigma_pixels: float) -> Noise:
    """Return the noise of the clear residuals, scaled to be right for a line of this width.

    The stated errors stand, and pixels count as independent, unless the data speak against it.
    """
    n, values = int(is_clear.sum()), np.where(is_clear, residual, 0.0)
    if n < 8:
        return AS_STATED
    covariance = np.correlate(np.append(values, np.zeros(_N_LAGS - 1)), values) / n
    noises, sums = _candidates()
    variance, left = max(float(covariance[0]), 1e-12), sums @ covariance
    best, price = int(np.argmin(left)), 2.5 + 100.0 / n  # in ln L, of each added freedom
    if n < _FEW and (roughness := _roughness(residual)) > _SMOOTHED:
        # So few pixels may be all that absorption left, and not quite clear of it.
        least, most = min(0.85 * roughness, 1.0), max(1.15 * roughness, 1.0)
        variance = left[best] = min(max(variance, least**2), most**2)
    by_scale = 0.5 * n * (variance - 1.0 - math.log(variance)) - price
    by_correlation = 0.5 * n * math.log(variance / max(left[best], 1e-12)) - price
    if max(by_scale, by_scale + by_correlation) < 0.0:
        return AS_STATED
    if by_correlation < 0.0:
        return Noise(math.sqrt(variance))
    noise = noises[best]
    line = np.convolve(gaussian(sigma_pixels), noise.response)
    matched = np.convolve(values, np.convolve(line, noise.response[::-1]))
    return replace(noise, scale=math.sqrt(float(matched @ matched) / (n * float(line @ line))))


def _roughness(residual: Floats) -> float:
    """Return the scatter that fourth differences show, which no resolved line raises."""
    return RMS_PER_MAD * median(np.abs(np.diff(residual, 4))) / math.sqrt(70.0)


def impossible_pixels(flux: Floats, error: Floats, top: Floats) -> Bools:
    """Return the pixels far below zero or above `top`, or with a far too small error."""
    slack = _STRAY_SIGMAS * error
    is_overweight = error < 0.2 * ndimage.median_filter(error, 5, mode="mirror")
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
    # A spike bends its neighbours too, by half as much.
    return np.asarray((excess > _STRAY_SIGMAS) & (excess >= ndimage.maximum_filter1d(excess, 3)))
