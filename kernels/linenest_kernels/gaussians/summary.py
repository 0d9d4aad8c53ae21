"""From any sampler's fits to the chosen components and their errors."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.fastmath import exp, f32
from linenest_kernels.gaussians.likelihood import differentiate
from linenest_kernels.gaussians.model import (
    BLOCK_SIZE,
    LN_SIGMA,
    PEAK,
    Spectra,
    Spectrum,
    padded,
    subtract_model,
)
from linenest_kernels.gaussians.selection import bic, correlated_product, n_free_channels, noise_rms
from linenest_kernels.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.labels import rank_blocks, relabel
from linenest_kernels.linalg import cholesky, solve
from linenest_kernels.model import Scratch, criterion, limit_index, n_parameters, select
from linenest_kernels.spread import half_width
from linenest_kernels.workspace import Fits, Labels, new_labels, new_scratch

AREA = BLOCK_SIZE  # the column of a summary that follows a block's parameters
_ROOT_TWO_PI = math.sqrt(2.0 * math.pi)


class Summaries(NamedTuple):
    """By spectrum. Errors are of peak, centre, sigma and area, for the blocks of `Fits.best`."""

    chosen: Ints
    bic: Doubles  # (n, M + 1)
    rms: Doubles
    top: Doubles  # the highest point of the components' sum
    errors: Doubles  # (n, M + 1, 4); row M holds the error of the summed area
    single_errors: Doubles  # (n, 2, 4), the same for one component


class Desk(NamedTuple):
    """Scratch arrays of the summary."""

    scratch: Scratch
    labels: Labels
    factor: Doubles
    direction: Doubles
    values: Singles  # (2, samples)


def new_summaries(n_spectra: int, max_components: int) -> Summaries:
    return Summaries(
        chosen=np.zeros(n_spectra, np.int64),
        bic=np.zeros((n_spectra, max_components + 1)),
        rms=np.zeros(n_spectra),
        top=np.zeros(n_spectra),
        errors=np.full((n_spectra, max_components + 1, 4), np.nan),
        single_errors=np.full((n_spectra, 2, 4), np.nan),
    )


def new_desk(batch: Spectra, fits: Fits) -> Desk:
    _, n_models, size, n_samples = fits.samples.shape
    return Desk(
        scratch=new_scratch(size, batch.rows_shape(size)),
        labels=new_labels(size, n_models),
        factor=np.zeros((size, size)),
        direction=np.zeros(size),
        values=np.zeros((2, n_samples), np.float32),
    )


@kernel
def _linearise_white(model: Spectrum, m: int, best: Doubles, desk: Desk) -> None:
    """Leave the Jacobian in `rows`, in units of the noise, and factor its normal matrix."""
    size, length, rows = n_parameters(model, m), padded(model.n_channels), desk.scratch.rows
    weight, support = rows[size, :length], desk.scratch.support
    for i in range(size):
        for channel in range(length):
            rows[i, channel] = 0.0
    subtract_model(model, m, best, weight, rows[model.n_shared :], support)
    inverse_noise = 1.0 / (noise_rms(model, m, best) * math.sqrt(model.noise.temper))
    for channel in range(length):
        weight[channel] = model.basis[0, channel] * inverse_noise
    differentiate(model, m, best, weight, rows, support)
    for i in range(size):
        for j in range(i + 1):
            desk.factor[i, j] = correlated_product(
                rows[i, :length], rows[j, :length], model.noise.rho[:0]
            )
        own = limit_index(model, i)
        desk.factor[i, i] += 12.0 / (model.upper[own] - model.lower[own]) ** 2
    cholesky(desk.factor, size)


@kernel
def _sandwich(model: Spectrum, m: int, width: float, desk: Desk) -> tuple[float, float]:
    """Return the error of the quantity with gradient `direction` and posterior `width`, and the
    ratio of its true variance to the posterior's.

    Tempering treats the noise as equally strong on all scales. It is weaker on short ones, so a
    narrow line is measured better than the tempered posterior says.
    """
    rho, size, rows = model.noise.rho, n_parameters(model, m), desk.scratch.rows
    if rho.size == 0:
        return width, 1.0
    variance = solve(desk.factor, size, desk.direction)
    influence = rows[size, : model.n_channels]
    for channel in range(influence.size):
        influence[channel] = 0.0
    for i in range(size):
        row, share = rows[i], f32(desk.direction[i])
        for channel in range(influence.size):
            influence[channel] += share * row[channel]
    true = (
        correlated_product(influence, influence, rho)
        * model.noise.tails.sandwich_ratio
        / model.noise.temper
    )
    assumed = correlated_product(influence, influence, rho[:0])
    ratio = max(1.0 + (true - assumed) / variance, 0.1)
    # What the posterior has beyond the linear variance is of second order in the noise.
    excess = max(width * width - variance, 0.0)
    return math.sqrt(ratio * (width * width - (1.0 - ratio) * excess)), ratio


@kernel
def _clear(vector: Doubles) -> None:
    for i in range(vector.size):
        vector[i] = 0.0


@kernel
def _match_samples(model: Spectrum, m: int, best: Doubles, samples: Singles, desk: Desk) -> None:
    """Give each sample's blocks the labels of the best fit's nearest ones."""
    size, point = n_parameters(model, m), desk.direction
    for i in range(model.n_shared, size):
        _clear(point)
        point[i] = 1.0
        desk.labels.centre[i] = best[i]
        desk.labels.precision[i] = 1.0 / solve(desk.factor, size, point)
    rank_blocks(model, m, desk.labels)
    for column in range(samples.shape[1] if m > 1 else 0):
        for i in range(size):
            point[i] = samples[i, column]
        relabel(model, m, desk.labels, point)
        for i in range(size):
            samples[i, column] = point[i]


@kernel
def _area_gradient(at: int, best: Doubles, direction: Doubles) -> float:
    """Add the gradient of one block's area to `direction`, and return the area."""
    per_peak = _ROOT_TWO_PI * math.exp(best[at + LN_SIGMA])
    direction[at + PEAK], direction[at + LN_SIGMA] = per_peak, per_peak * best[at + PEAK]
    return float(per_peak * best[at + PEAK])


@kernel
def _measure(
    model: Spectrum, m: int, best: Doubles, samples: Singles, errors: Doubles, desk: Desk
) -> None:
    _linearise_white(model, m, best, desk)
    _match_samples(model, m, best, samples, desk)
    values, total, n_spared = desk.values[0], desk.values[1], 0.0
    for column in range(total.size):
        total[column] = 0.0
    for component in range(m):
        at = n_parameters(model, component)
        peaks, ln_sigmas = samples[at + PEAK], samples[at + LN_SIGMA]
        for column in range(values.size):
            values[column] = exp(ln_sigmas[column])
        for k in range(BLOCK_SIZE):
            _clear(desk.direction)
            if k == LN_SIGMA:
                sigma = math.exp(best[at + k])
                width, desk.direction[at + k] = half_width(values, sigma), sigma
            else:
                width, desk.direction[at + k] = half_width(samples[at + k], best[at + k]), 1.0
            errors[component, k], ratio = _sandwich(model, m, width, desk)
            n_spared += model.noise.temper * (1.0 - ratio)
        for column in range(values.size):
            values[column] *= f32(_ROOT_TWO_PI) * peaks[column]
            total[column] += values[column]
        _clear(desk.direction)
        area = _area_gradient(at, best, desk.direction)
        errors[component, AREA] = _sandwich(model, m, half_width(values, area), desk)[0]
    _clear(desk.direction)
    area = 0.0
    for component in range(m):
        area += _area_gradient(n_parameters(model, component), best, desk.direction)
    errors[-1, AREA] = _sandwich(model, m, half_width(total, area), desk)[0]
    # Narrow lines also absorb less of the noise than the posterior of its scale allows for.
    n_free = n_free_channels(model, m)
    for row in range(errors.shape[0]):
        for k in range(errors.shape[1]):
            errors[row, k] *= math.sqrt(n_free / (n_free + max(n_spared, 0.0)))


@kernel
def _highest_point(model: Spectrum, m: int, best: Doubles, scratch: Scratch) -> float:
    length = padded(model.n_channels)
    with_lines, without = scratch.rows[0, :length], scratch.rows[1, :length]
    subtract_model(model, m, best, with_lines, scratch.rows[2:], scratch.support)
    subtract_model(model, 0, best, without, scratch.rows[2:], scratch.support)
    top = 0.0
    for channel in range(model.n_channels):
        top = max(top, without[channel] - with_lines[channel])
    return top


def summarise_range(
    batch: Spectra, fits: Fits, first: int, last: int, by_evidence: bool, out: Summaries, desk: Desk
) -> None:
    """Choose each spectrum's number of components, among those that pass the cuts, and measure."""
    for index in range(first, last):
        model, best, ln_l = select(batch, index), fits.best[index], fits.ln_likelihood[index]
        if fits.failure[index]:
            continue
        chosen, least = 0, math.inf
        for m in range(ln_l.size):
            out.bic[index, m] = bic(model, m, ln_l[m])
            score = criterion(model, m, best[m], ln_l[m], desk.scratch)
            if by_evidence and score < math.inf:
                score = -fits.ln_evidence[index, m]
            if score < least:
                chosen, least = m, score
        out.chosen[index], out.rms[index] = chosen, noise_rms(model, chosen, best[chosen])
        if chosen > 0:
            out.top[index] = _highest_point(model, chosen, best[chosen], desk.scratch)
            samples = fits.samples[index]
            _measure(model, chosen, best[chosen], samples[chosen], out.errors[index], desk)
            _measure(model, min(chosen, 1), best[1], samples[1], out.single_errors[index], desk)
