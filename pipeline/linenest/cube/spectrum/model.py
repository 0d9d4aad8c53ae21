"""From spectra in physical units to the kernels' model, with its priors."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Floats
from linenest.cube.noise.absorption import significant_snr
from linenest.cube.noise.baseline import evaluate_baseline
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.look import Look
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import ProfileOptions
from linenest_kernels.models.spectrum.model import (
    BASELINE,
    CLEAR,
    LN_SCALE,
    Noise,
    Spectra,
    padded,
)
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE
from linenest_kernels.numerics.student_t import student_t

MIN_SCALE = 2e-6  # of the flux range; single precision resolves no less
_PRIOR_REACH = 6.0  # of the box about a Gaussian prior, in its sigmas
_student_t = functools.lru_cache(student_t)


@dataclass(frozen=True)
class Axis:
    """The spectral axis in channels of the median width, counted from its middle."""

    order: NDArray[np.intp]  # sorts the input by increasing velocity
    x: Floats
    middle_kms: float
    channel_kms: float
    basis: Floats  # (terms, channels), of the baseline

    @classmethod
    def of(cls, noise: SpectralNoise) -> "Axis":
        order = np.argsort(noise.velocity_kms)
        ascending = noise.velocity_kms[order]
        middle_kms = 0.5 * float(ascending[0] + ascending[-1])
        channel_kms = float(np.median(np.diff(ascending)))
        x = (ascending - middle_kms) / channel_kms
        return cls(order, x, middle_kms, channel_kms, noise.basis[:, order].astype(float))


class Scaled(NamedTuple):
    """Spectra by increasing velocity, less the centre of the baseline's prior, over their range."""

    flux: Floats  # (n, channels)
    weight: Floats  # zero where left out
    span: Floats  # the range, in the cube's unit
    centre: Floats  # (n, terms), in the cube's unit
    width: Floats  # of the baseline's prior, in ranges
    least_rms: Floats  # likewise

    def rows(self, index: Any) -> "Scaled":
        return Scaled._make(np.asarray(column)[index] for column in self)

    @property
    def free_terms(self) -> Bools:
        """Which terms of the baseline are sampled. Spectra in one batch must agree on them."""
        return np.asarray((self.width > 0).any(axis=0))


def normalise(look: Look, axis: Axis, noise: SpectralNoise) -> Scaled:
    """Return spectra in the kernels' units. None may be blank or constant."""
    flux, weight = (each[:, axis.order].astype(float) for each in (look.flux, look.fitted_weight))
    centre = look.centre.copy()
    if noise.baseline.kind == "free":
        ranked = np.sort(np.where(weight > 0, flux, np.nan), axis=1)  # blanks go last
        middle = (np.count_nonzero(weight, axis=1) - 1) // 2
        levels = slice(0, noise.baseline.n_powers, noise.baseline.order + 1)
        centre[:, levels] = ranked[np.arange(len(flux)), middle, None]
    flux = np.where(weight > 0, flux - evaluate_baseline(centre, axis.basis), 0.0)
    span = np.maximum(flux.max(axis=1), 0) - np.minimum(flux.min(axis=1), 0)
    # The zeros of a masked cube have no scatter, so the fit must be told that there is noise.
    least_rms = look.known_rms / span if noise.masked_rms else np.zeros(len(flux))
    unit = span[:, None]
    return Scaled(flux / unit, weight, span, centre, look.width / unit, np.nan_to_num(least_rms))


def as_spectra(scaled: Scaled, axis: Axis, rho: Floats, options: ProfileOptions) -> Spectra:
    """Return the kernels' model of normalised spectra."""
    (n_spectra, n_channels), free_terms = scaled.flux.shape, scaled.free_terms
    length, n_terms = padded(n_channels), int(free_terms.sum())
    is_blank = scaled.weight == 0
    n_valid = n_channels - np.count_nonzero(is_blank, axis=1)
    # The valid channels move to the front, and the last of them is repeated as padding.
    (ragged,) = np.nonzero(n_valid < n_channels)
    counts = np.append(n_valid[ragged], n_channels)[:, None]
    valid_first = np.argsort(is_blank[ragged], axis=1, kind="stable")
    slots = np.minimum(np.arange(length), counts - 1)
    channels = np.take_along_axis(np.vstack([valid_first, np.arange(n_channels)]), slots, axis=1)
    basis = axis.basis[free_terms][:, channels].transpose(1, 0, 2)
    pattern = np.full(n_spectra, -1)  # whole spectra share the last row
    pattern[ragged] = np.arange(len(ragged))
    x = axis.x[channels].astype(np.float32)[pattern]

    def packed(values: Floats) -> NDArray[np.float32]:
        moved = values.astype(np.float32).take(channels[-1], axis=1)
        moved[ragged] = np.take_along_axis(values[ragged], channels[:-1], axis=1)
        return np.asarray(moved)

    line = options.line_model
    box = np.array(
        [
            (np.log(MIN_SCALE), np.log(2.0)),
            *[(-1.0, 1.0)] * n_terms,
            *line.limits(axis.x, axis.channel_kms, axis.middle_kms),
        ]
    )
    lower, upper = np.repeat(box.T[:, None], n_spectra, axis=1)
    # Blank channels at the ends of the band take their room from the centre's prior.
    centre = 1 + n_terms + CENTRE
    (low, high), ends = box[centre], axis.x[channels[:, [0, -1]]] + [-0.5, 0.5]
    lower[:, centre], upper[:, centre] = np.clip(ends, [low, low + 1], [high - 1, high])[pattern].T
    noise = noise_model(options, rho)
    least_scale = np.clip(scaled.least_rms * noise.tails.scale_per_rms, MIN_SCALE, None)
    lower[:, LN_SCALE] = np.log(least_scale)
    upper[:, LN_SCALE] = np.log(2.0 * np.maximum(least_scale, 1.0))
    width = scaled.width[:, free_terms]
    is_flat = np.isinf(width)
    upper[:, BASELINE : 1 + n_terms] = reach = np.where(is_flat, 1.0, _PRIOR_REACH * width)
    lower[:, BASELINE : 1 + n_terms] = -reach
    return Spectra(
        n_shared=1 + n_terms,
        block_size=len(line.parameters),
        lower=lower,
        upper=upper,
        n_channels=n_valid.astype(np.int64),
        x=x,
        flux=packed(scaled.flux),
        weight=packed(scaled.weight) * (np.arange(length) < n_valid[:, None]),
        basis=np.ascontiguousarray(basis.astype(np.float32)[pattern]),
        precision=np.ascontiguousarray(width**-2.0),
        ln_prior_peak=(~is_flat).sum(axis=1) * np.log(2 * _PRIOR_REACH / np.sqrt(2 * np.pi)),
        min_snr=least_snr(options, n_valid, rho),
        quick_test=np.full(n_spectra, CLEAR),
        noise=noise,
        shape=line.kernel_shape(axis.channel_kms, axis.middle_kms),
    )


def baseline_terms(points: Floats, scaled: Scaled) -> Floats:
    """Return all of the baseline's terms in the cube's unit, from rows of the kernels' points."""
    free_terms = scaled.free_terms
    terms = np.zeros((len(points), len(free_terms)))
    terms[:, free_terms] = points[:, BASELINE : BASELINE + free_terms.sum()]
    return np.asarray(scaled.centre + terms * scaled.span[:, None])


def least_snr(options: ProfileOptions, n_channels: NDArray[np.int64], rho: Floats) -> Floats:
    """Return the cut on matched-filter S/N. It is 0 where the peak S/N is cut on instead."""
    if options.min_peak_snr is not None:
        return np.zeros(len(n_channels))
    if options.min_snr is None:
        return significant_snr(n_channels, rho)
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
