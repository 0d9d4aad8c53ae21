"""The quick test that spares empty sky a fit."""

import numpy as np
from scipy import fft

from linenest.cube.model import Axis, Floats

_WIDTH_STEP = 1.7  # between filters; a line midway loses 2% of its S/N
# The share of the cut that a filter must reach, by its sigma in channels. The fit finds a better
# width, and the baseline absorbs much of two broad lines until both are fitted.
_SIGMAS, _SLACKS = (1.0, 3.0), (0.86, 0.62)


def filtered_snr(flux: Floats, axis: Axis, rho: Floats) -> Floats:
    """Return a generous estimate of the best line's S/N in normalised spectra, all finite.

    The matched filters run from a third of a channel to a quarter of the band, and allow for
    the part of a broad line that the baseline absorbs.
    """
    n_channels = flux.shape[1]
    polynomials = np.linalg.qr(axis.basis.T)[0].T
    # Not `@`, whose rounding depends on how many spectra are taken together.
    residual = flux - np.einsum("sp,pc->sc", np.einsum("sc,pc->sp", flux, polynomials), polynomials)
    length = fft.next_fast_len(2 * n_channels, real=True)
    transform = fft.rfft(residual.astype(np.float32), length)
    others = fft.rfft(polynomials, length)
    band = fft.rfft(np.ones(n_channels), length)
    offsets = fft.fftfreq(length, 1.0 / length)
    lags = np.arange(1, len(rho) + 1)

    signal, explained = np.zeros((2, len(flux)))
    sigmas = 0.35 * _WIDTH_STEP ** np.arange(np.log(n_channels / 1.4) / np.log(_WIDTH_STEP))
    # Only a narrow line loses much by lying between two channels.
    for sigma, centre in [(0.6, 0.5), *((sigma, 0.0) for sigma in sigmas)]:
        line = np.exp(-0.5 * ((offsets - centre) / sigma) ** 2)
        response = fft.rfft(line)
        energy = fft.irfft(band * fft.rfft(line**2), length)[:n_channels]
        energy -= np.sum(fft.irfft(others * response, length)[:, :n_channels] ** 2, axis=0)
        filtered = fft.irfft(transform * response.astype(np.complex64), length)[:, :n_channels]
        best = np.max(filtered * np.maximum(energy, 1e-3) ** np.float32(-0.5), axis=1)
        gain = max(1.0 + 2.0 * np.sum(rho * np.exp(-0.25 * (lags / sigma) ** 2)), 1.0)
        signal = np.maximum(signal, best / np.sqrt(gain) / np.interp(sigma, _SIGMAS, _SLACKS))
        explained = np.maximum(explained, best)

    # Further lines inflate the scatter about the best one, but hardly that between neighbours.
    left = np.maximum(np.sum(residual**2, axis=1) - explained**2, 0.0) / n_channels
    lag = len(rho) + 1
    steps = np.mean(np.abs(flux[:, lag:] - flux[:, :-lag]), axis=1) * np.sqrt(np.pi) / 2.0
    return np.asarray(signal / np.maximum(np.minimum(np.sqrt(left), 1.05 * steps), 1e-12))
