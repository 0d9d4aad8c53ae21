"""From spectra in physical units to the kernels' model, with its priors."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import special

from linenest.arrays import Floats
from linenest.cube.noise.level import correlation_factor
from linenest.cube.options import ProfileOptions
from linenest_kernels.models.spectrum.model import (
    BASELINE,
    CLEAR,
    Noise,
    Spectra,
    padded,
)
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE
from linenest_kernels.numerics.student_t import student_t

MIN_SCALE = 3e-5  # of the flux range; single precision resolves no less
_FALSE_LINE_RATE = 0.003
# Measured on pure noise, white and smoothed, of 40 to 300 channels.
_TRIALS_PER_CHANNEL = 5.0
_student_t = functools.lru_cache(student_t)


@dataclass(frozen=True)
class Axis:
    """The spectral axis in channels of the median width, counted from its middle."""

    order: NDArray[np.intp]  # sorts the input by increasing velocity
    x: Floats
    middle_kms: float
    channel_kms: float
    basis: Floats  # (order + 1, channels) Legendre polynomials

    @classmethod
    def of(cls, velocity_kms: Floats, baseline_order: int) -> "Axis":
        order = np.argsort(velocity_kms)
        ascending = np.asarray(velocity_kms, np.float64)[order]
        middle_kms = 0.5 * float(ascending[0] + ascending[-1])
        channel_kms = float(np.median(np.diff(ascending)))
        x = (ascending - middle_kms) / channel_kms
        basis = np.polynomial.legendre.legvander(x / x[-1], baseline_order).T
        return cls(order, x, middle_kms, channel_kms, basis)


def normalise(flux: Floats) -> tuple[Floats, Floats, Floats]:
    """Return spectra less their median and over their range, then those medians and ranges."""
    ranked = np.sort(flux, axis=1)  # blanks go last
    last = np.count_nonzero(~np.isnan(flux), axis=1)[:, None] - 1
    median = np.take_along_axis(ranked, last // 2, axis=1)
    span = np.take_along_axis(ranked, last, axis=1) - ranked[:, :1]
    return (flux - median) / span, median[:, 0], span[:, 0]


def lowest_level(flux: Floats) -> Floats:
    """Return each spectrum's lowest mean over a twelfth of its band. Blanks count as its mean."""
    filled = np.where(np.isnan(flux), np.nanmean(flux, axis=1, keepdims=True), flux)
    runs = sliding_window_view(filled, max(flux.shape[1] // 12, 3), axis=1)
    return np.asarray(runs.mean(axis=2).min(axis=1))


def as_spectra(
    flux: Floats, axis: Axis, rho: Floats, options: ProfileOptions, *, floored: bool = False
) -> Spectra:
    """Return the model of normalised spectra, shape (n, channels), with NaN for blanks.

    If `floored`, the baseline's mean may not lie under `lowest_level`.
    """
    n_spectra, n_channels = flux.shape
    length, n_terms = padded(n_channels), len(axis.basis)
    is_blank = np.isnan(flux)
    n_valid = n_channels - np.count_nonzero(is_blank, axis=1)
    # The valid channels move to the front, and the last of them is repeated as padding.
    (ragged,) = np.nonzero(n_valid < n_channels)
    counts = np.append(n_valid[ragged], n_channels)[:, None]
    valid_first = np.argsort(is_blank[ragged], axis=1, kind="stable")
    slots = np.minimum(np.arange(length), counts - 1)
    channels = np.take_along_axis(np.vstack([valid_first, np.arange(n_channels)]), slots, axis=1)
    basis = axis.basis[:, channels].transpose(1, 0, 2) * (np.arange(length) < counts)[:, None]
    pattern = np.full(n_spectra, -1)  # whole spectra share the last row
    pattern[ragged] = np.arange(len(ragged))
    x = axis.x[channels].astype(np.float32)[pattern]
    packed = flux.astype(np.float32).take(channels[-1], axis=1)
    packed[ragged] = np.take_along_axis(flux[ragged], channels[:-1], axis=1)

    line = options.line_model
    box = np.array(
        [(np.log(MIN_SCALE), np.log(2.0)), *[(-1.0, 1.0)] * n_terms, *line.limits(axis.x)]
    )
    lower, upper = np.repeat(box.T[:, None], n_spectra, axis=1)
    # Blank channels at the ends of the band take their room from the centre's prior.
    centre, lost = 1 + n_terms + CENTRE, axis.x[channels[:, [0, -1]]] - axis.x[[0, -1]]
    lower[:, centre], upper[:, centre] = (box[centre] + lost)[pattern].T
    if floored:
        lower[:, BASELINE] = lowest_level(flux)
    return Spectra(
        n_shared=1 + n_terms,
        block_size=len(line.parameters),
        lower=lower,
        upper=upper,
        n_channels=n_valid.astype(np.int64),
        x=x,
        flux=packed,
        basis=np.ascontiguousarray(basis, np.float32)[pattern],
        min_snr=least_snr(options, n_valid, rho),
        quick_test=np.full(n_spectra, CLEAR),
        noise=noise_model(options, rho),
        shape=line.kernel_shape(axis.channel_kms),
    )


def default_min_snr(n_channels: NDArray[np.int64], rho: Floats) -> Floats:
    """Return the matched-filter S/N that pure noise passes in about 0.3% of spectra.

    It is a quantile of Student's distribution, since each spectrum's noise is itself measured.
    """
    counts, where = np.unique(n_channels, return_inverse=True)
    n_trials = _TRIALS_PER_CHANNEL * counts / correlation_factor(rho)
    dof = counts / (1.0 + 2.0 * float(np.sum(rho**2)))
    return np.asarray(-special.stdtrit(dof, _FALSE_LINE_RATE / n_trials)[where])


def least_snr(options: ProfileOptions, n_channels: NDArray[np.int64], rho: Floats) -> Floats:
    """Return the cut on matched-filter S/N. It is 0 where the peak S/N is cut on instead."""
    if options.min_peak_snr is not None:
        return np.zeros(len(n_channels))
    if options.min_snr is None:
        return default_min_snr(n_channels, rho)
    return np.full(len(n_channels), options.min_snr)


def noise_model(options: ProfileOptions, rho: Floats) -> Noise:
    dof = options.preset.likelihood_dof
    if not options.preset.correlated_channels:
        return Noise(_student_t(dof), temper=1.0, rho=np.zeros(0))
    # Tempering flattens the tails too. With fixed degrees of freedom, a bright line a few
    # channels wide would cost next to nothing as outliers.
    length = correlation_factor(rho)
    tails = _student_t(dof * length)
    return Noise(tails, tails.sandwich_ratio * length, np.array(rho, np.float64))
