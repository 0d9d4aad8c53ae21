"""A first look at spectra, before their fits: each one's noise, baseline prior and absorption.

It depends on each spectrum alone and on the cube's `SpectralNoise`, so it can always be repeated.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, special

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.absorption import (
    filter_extremes,
    find_dips,
    matched_filters,
    strongest_dip,
)
from linenest.cube.noise.baseline import (
    baseline_basis,
    evaluate_baseline,
    invert,
    solve_baseline,
    squared_distance,
)
from linenest.cube.noise.level import (
    LINE_THRESHOLD,
    LineFree,
    correlation_factor,
    find_line_free,
    scatter,
    without_wings,
)
from linenest.cube.noise.model import SpectralNoise, Voxels

OWN_WIDTH = 0.5  # of the prior about a spectrum's own baseline, in units of its noise
# A cloud's faint wings lie about this much higher than they are curved, in rms.
HIDDEN_PER_CURVATURE = 3.0
N_CURVED_TERMS = 2
_OWN_RATE = 0.003  # of spectra that get their own baseline by chance
_SUSPECT_SNR = 4.0  # a spectrum under it in every filter is taken to be free of lines
_SUSPECT_LEVEL = 2.8  # in its own errors, from the prior's centre
_CLEAR_SNR = 6.0  # of a line that noise does not mimic
_BATCH_VOXELS = 2**19


class Levels(NamedTuple):
    """The baselines that the line-free channels of spectra suggest, with no prior."""

    terms: Floats  # (n, terms), in the cube's unit
    covariance: Floats  # (n, terms, terms), in units of the noise
    rms: Floats
    free: Bools  # (n, n_channels)
    has_line: Bools
    curvature: Floats  # the mean square that is neither baseline nor noise, in units of the noise
    curvature_err: Floats
    drop: Floats  # how far the spectrum falls under the baseline, if lines may fill its band


class Look(NamedTuple):
    """Spectra, and what their fits are told. Each array has a row for each spectrum."""

    flux: Reals  # zero where blank
    weight: Reals  # as in `Voxels`; absorbed channels still have theirs
    absorbed: Bools
    rms: Floats
    known_rms: Floats  # the noise, if something other than the spectrum tells it; else NaN
    has_line: Bools
    has_infinity: Bools
    is_own: Bools  # the spectrum contradicts the cube's prior, and has a baseline of its own
    centre: Floats  # of the prior on the baseline's terms, in the cube's unit
    width: Floats
    terms: Floats  # the likeliest baseline under that prior

    def rows(self, index: Any) -> Look:
        return Look._make(np.asarray(column)[index] for column in self)

    @property
    def fitted_weight(self) -> Reals:
        """The weights of the fit, which leaves absorption out."""
        weight = self.weight.copy()
        weight[self.absorbed] = 0
        return weight

    def snr(self, basis: Reals) -> Reals:
        """Return each voxel less its baseline, over its noise; zero where it is blank."""
        return _snr(Voxels(self.flux, self.weight), self.terms, self.rms, basis)


def first_look(flux: Reals, noise: SpectralNoise, sigma: Reals | None = None) -> Look:
    """Look at spectra, shape (n, n_channels), with NaN for blanks. `sigma` is a given noise."""
    size = max(1, _BATCH_VOXELS // flux.shape[1])
    batches = [slice(start, start + size) for start in range(0, max(len(flux), 1), size)]
    looks = [_look(flux[rows], noise, None if sigma is None else sigma[rows]) for rows in batches]
    return Look._make(map(np.concatenate, zip(*looks, strict=True)))


def _look(flux: Reals, noise: SpectralNoise, sigma: Reals | None) -> Look:
    voxels, prior, basis = noise.weigh(flux, sigma), noise.baseline, noise.basis
    known = np.full(len(flux), noise.masked_rms or np.nan)
    if sigma is not None:
        known = noise.given_factor * noise.usual_sigma(sigma).astype(float)
    centre, is_own = np.tile(prior.centre, (len(flux), 1)), np.zeros(len(flux), bool)
    absorbed, infinite = np.zeros(flux.shape, bool), np.asarray(np.isinf(flux).any(axis=1))
    if noise.masked_rms:
        has_line, width = np.asarray(voxels.flux.any(axis=1)), prior.width * known[:, None]
        return Look(
            *voxels, absorbed, known, known, has_line, infinite, is_own, centre, width, centre
        )

    levels = measure_levels(voxels, noise)
    rms = np.where(levels.rms > 0, levels.rms, np.nan)[:, None]
    offset = np.nan_to_num((levels.terms - centre) / rms)
    # Emission can only raise the level, and tilt it as far as it raises it.
    hidden = hidden_variance(levels, prior.hidden, prior.wings) * is_raised(levels, offset)
    doubt = levels.covariance + hidden[:, None, None] * np.eye(len(basis))
    width, variance = np.tile(prior.width, (len(flux), 1)), np.einsum("nii->ni", doubt)
    if prior.kind == "auto":
        chi2 = squared_distance(offset, doubt + np.diag(prior.width**2))
        is_own = (chi2 > special.chdtri(len(basis), _OWN_RATE)) | (
            prior.width[0] > 2 * OWN_WIDTH
        ) & (hidden < OWN_WIDTH**2)
        own_terms = levels.terms.copy()
        if prior.hidden > OWN_WIDTH:  # Under a cloud, a continuum is the lowest part of a spectrum.
            own_terms[:, 0] -= np.nan_to_num(levels.drop * levels.rms) * (offset[:, 0] > 0)
            is_own |= offset[:, 0] - levels.drop > 2 * prior.hidden + 2
        error = np.sqrt(np.einsum("nii->ni", levels.covariance[is_own]))
        centre[is_own], width[is_own] = own_terms[is_own], OWN_WIDTH + 3 * error
        variance = np.where(is_own[:, None] & (own_terms != levels.terms), 1e30, variance)
    terms = centre + (levels.terms - centre) * (1 - variance / (variance + width**2))
    snr = _snr(voxels, terms, rms[:, 0], basis)
    absorbed = find_dips(snr, (voxels.weight > 0).sum(axis=1), noise.rho)
    absorbed &= voxels.weight > 0
    width = width * np.nan_to_num(rms, nan=1.0)
    return Look(
        *voxels, absorbed, rms[:, 0], known, levels.has_line, infinite, is_own, centre, width, terms
    )


def is_raised(levels: Levels, offset: Floats) -> Bools:
    """Whether baselines with these offsets from the prior lie above it, where they are measured."""
    return np.asarray(np.einsum("ni,ni->n", invert(levels.covariance)[:, 0], offset) > 0)


def hidden_variance(levels: Levels, usual: float, wings: float) -> Floats:
    """Return the square of the emission that may lie in each spectrum's free channels."""
    own = np.maximum(levels.curvature - 5 * levels.curvature_err, 0)
    shared = np.maximum(usual, wings * levels.has_line)
    return np.asarray(shared**2 + (levels.drop / 2) ** 2 + HIDDEN_PER_CURVATURE**2 * own)


def measure_levels(voxels: Voxels, noise: SpectralNoise) -> Levels:
    """Fit baselines to the channels that are free of lines."""
    basis, k = noise.basis, correlation_factor(noise.rho)
    # Plain least squares will do for empty sky; only the rest needs its lines left out.
    free = voxels.weight > 0
    terms, inverse = solve_baseline(voxels.flux, voxels.weight**2, basis)
    residual = _snr(voxels, terms, np.ones(len(terms)), basis)
    rms = scatter(residual, free, len(basis) * k)
    # A line raises this rms, and a broad one shows mostly in the level.
    limit = _SUSPECT_SNR * rms / np.sqrt(1 + _SUSPECT_SNR**2 * k / free.shape[1])
    suspect = np.abs(terms[:, 0] - noise.baseline.centre[0]) > _SUSPECT_LEVEL * rms * np.sqrt(
        k * inverse[:, 0, 0]
    )
    suspect |= np.abs(filter_extremes(residual, noise.rho)).max(axis=0) > limit
    has_line, (curvature, error, drop) = np.zeros(len(rms), bool), np.zeros((3, len(rms)))
    if suspect.any():
        some = voxels.rows(suspect)
        found = find_line_free(some, basis, noise.rho, noise.sharpness)
        # A broad, shallow dip would lower the baseline and raise the rms, and so hide itself.
        dip = strongest_dip(residual[suspect], limit[suspect], noise.rho)
        is_cut = dip.any(axis=1) & ((found.free & ~dip).sum(axis=1) * 3 > free.shape[1])
        anchor = without_wings(found.anchor & ~(dip & is_cut[:, None]), some.weight > 0)
        is_bowl, ends = _bowls(some, found, k)
        anchor, is_cut = np.where(is_bowl[:, None], ends, anchor), is_cut | is_bowl
        flux, precision = some.flux.astype(float), anchor * some.weight**2
        terms[suspect], inverse[suspect] = solve_baseline(flux, precision, basis)
        free[suspect] = found.free & anchor
        rms[suspect] = np.where(np.isfinite(found.rms), found.rms, rms[suspect])
        left = _snr(some, terms[suspect], np.ones(len(flux)), basis)
        rms[suspect] = np.where(is_cut, scatter(left, anchor, len(basis) * k), rms[suspect])
        has_line[suspect] = (
            filter_extremes(found.residual, noise.rho)[1] > _CLEAR_SNR * rms[suspect]
        )
        anchors = Voxels(flux, anchor * some.weight)
        snr = _snr(anchors, terms[suspect], rms[suspect], basis)
        curvature[suspect], error[suspect] = _curvature(snr, anchors.weight, noise)
        drop[suspect] = _drop(
            _snr(some, terms[suspect], rms[suspect], basis), some.weight > 0, found.free, k
        )
        drop[suspect] = np.hypot(drop[suspect], _troughs(snr, anchor, noise.rho))
    return Levels(terms, k * inverse, rms.astype(float), free, has_line, curvature, error, drop)


def _bowls(voxels: Voxels, found: LineFree, k: float) -> tuple[Bools, Bools]:
    """Mark the continua whose absorption is so broad that it passed for the baseline.

    They lie far above zero, and above that baseline at an end of the band and under it at neither.
    Also return the channels at those ends.
    """
    valid, ranks = voxels.weight > 0, np.cumsum(voxels.weight > 0, axis=1)
    n_end = np.maximum(ranks[:, -1:] // 10, 5)
    parts = valid & (ranks <= n_end), valid & (ranks > ranks[:, -1:] - n_end)
    heights = np.array([(found.residual * part).sum(axis=1) for part in parts])
    heights /= found.rms * np.sqrt(k * n_end[:, 0])
    is_bright = np.where(valid, voxels.flux, np.inf).min(axis=1) > _CLEAR_SNR * found.rms
    is_high = (heights.max(axis=0) > LINE_THRESHOLD) & (heights.min(axis=0) > -2)
    is_filled = 3 * found.free.sum(axis=1) < 2 * ranks[:, -1]
    return is_bright & is_high & is_filled, parts[0] | parts[1]


def _drop(snr: Reals, valid: Bools, free: Bools, k: float) -> Floats:
    """Return the depth of the lowest stretch of spectra whose lines may fill the band.

    Those lie under their baseline at an end of the band, or have few channels on it and some well
    above it. What was taken for the baseline may then be a part of the lines.
    """
    width, rows = max(snr.shape[1] // 20, 1) * 2 + 1, np.arange(len(snr))
    mean = ndimage.uniform_filter1d(snr, width, mode="nearest")
    first, last = valid.argmax(axis=1), snr.shape[1] - 1 - valid[:, ::-1].argmax(axis=1)
    ends = np.clip([first + width // 2, last - width // 2], 0, snr.shape[1] - 1)
    limit = LINE_THRESHOLD * np.sqrt(k / width)
    is_crowded = (2 * free.sum(axis=1) < valid.sum(axis=1)) & (mean.max(axis=1) > limit)
    return np.where(is_crowded | (mean[rows, ends].min(axis=0) < -limit), -mean.min(axis=1), 0.0)


def _troughs(snr: Reals, anchor: Bools, rho: Floats) -> Floats:
    """Return how deep the troughs may lie between faint lines that crowd the `anchor` channels.

    Such lines show as more smooth power than noise has.
    """
    count, excess = np.maximum(anchor.sum(axis=1), 1), np.zeros(len(snr))
    for sigma, smoothed in itertools.islice(matched_filters(snr, rho), 2, 4):
        width = 2 * np.sqrt(np.pi) * sigma  # the channels that a filter averages
        power = np.square(smoothed * anchor).sum(axis=1) / count
        chance = 1 + 3.5 * np.sqrt(2 * (width + correlation_factor(rho)) / count)
        excess = np.maximum(excess, np.where(power > chance, (power - 1) / width, 0))
    return np.asarray(2 * HIDDEN_PER_CURVATURE * np.sqrt(excess))


def _curvature(snr: Reals, weight: Reals, noise: SpectralNoise) -> tuple[Floats, Floats]:
    """Return the mean square of what further terms would fit, less noise's share, and its error.

    A continuum is straight, and emission is not.
    """
    prior, k = noise.baseline, correlation_factor(noise.rho)
    basis = baseline_basis(noise.velocity_kms, prior.order + N_CURVED_TERMS, prior.ripple_kms)
    curve, _ = solve_baseline(snr / np.where(weight > 0, weight, 1), weight**2, basis)
    count = np.maximum((weight > 0).sum(axis=1), 1)
    smooth = (np.square(evaluate_baseline(curve, basis) * weight).sum(axis=1)) / count
    # Where no channel is free, the quietest scatter by more than the noise.
    excess = np.square(snr).sum(axis=1) / count - 1
    smooth -= N_CURVED_TERMS * k / count
    curvature = np.where(excess > 0, np.maximum(smooth, excess), smooth)
    return curvature, np.sqrt(2 * N_CURVED_TERMS) * k / count


def _snr(voxels: Voxels, terms: Floats, rms: Floats, basis: Reals) -> Reals:
    flux, weight = voxels
    inverse = np.divide(1, rms, out=np.zeros(len(rms)), where=rms > 0).astype(flux.dtype)
    snr: Reals = flux - evaluate_baseline(terms.astype(flux.dtype), basis)
    snr *= weight
    snr *= inverse[:, None]
    return snr
