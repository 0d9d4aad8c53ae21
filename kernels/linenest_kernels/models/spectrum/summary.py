"""From any sampler's fits to the chosen components and their errors."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.backend.team import alone, each, put, team_max, team_sum
from linenest_kernels.models.spectrum.likelihood import differentiate
from linenest_kernels.models.spectrum.model import (
    BLOCK_SIZE,
    LN_SIGMA,
    PEAK,
    Spectra,
    Spectrum,
    padded,
    subtract_model,
)
from linenest_kernels.models.spectrum.selection import (
    bic,
    correlated_product,
    n_free_channels,
    noise_rms,
)
from linenest_kernels.numerics.linalg import cholesky, solve
from linenest_kernels.sampler.choice import choose
from linenest_kernels.sampler.labels import rank_blocks, relabel
from linenest_kernels.sampler.protocol import Scratch, limits, n_parameters, select
from linenest_kernels.sampler.spread import half_width
from linenest_kernels.sampler.workspace import Fits, Labels, new_labels, new_scratch

AREA = BLOCK_SIZE  # the column of a summary that follows a block's parameters
N_SAMPLES = 512  # posterior samples behind each error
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
        values=np.zeros((2, max(n_samples, N_SAMPLES)), np.float32),
    )


@kernel
def _linearise_white(model: Spectrum, m: int, best: Doubles, desk: Desk) -> None:
    """Leave the Jacobian in `rows`, in units of the noise, and factor its normal matrix."""
    size, length, rows = n_parameters(model, m), padded(model.n_channels), desk.scratch.rows
    weight, support = rows[size, :length], desk.scratch.support
    for i in range(size):
        for channel in each(length):
            rows[i, channel] = 0.0
    subtract_model(model, m, best, weight, rows[model.n_shared :], support)
    inverse_noise = 1.0 / (noise_rms(model, m, best) * math.sqrt(model.noise.temper))
    for channel in each(length):
        weight[channel] = model.basis[0, channel] * inverse_noise
    differentiate(model, m, best, weight, rows, support)
    for i in range(size):
        of_prior = 12.0 / limits(model, i)[1] ** 2
        for j in range(i + 1):
            product = correlated_product(rows[i, :length], rows[j, :length], model.noise.rho[:0])
            put(desk.factor, (i, j), product + (of_prior if i == j else 0.0))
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
    for channel in each(influence.size):
        influence[channel] = 0.0
    for i in range(size):
        row, share = rows[i], f32(desk.direction[i])
        for channel in each(influence.size):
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
def _point_along(parameter: int, length: float, direction: Doubles) -> None:
    for i in each(direction.size):
        direction[i] = length if i == parameter else 0.0


@kernel
def _match_samples(model: Spectrum, m: int, best: Doubles, samples: Singles, desk: Desk) -> None:
    """Give each sample's blocks the labels of the best fit's nearest ones."""
    size, labels = n_parameters(model, m), desk.labels
    for i in range(model.n_shared, size):
        _point_along(i, 1.0, desk.direction)
        variance = solve(desk.factor, size, desk.direction)
        for _ in alone():
            labels.centre[i], labels.precision[i] = best[i], 1.0 / variance
    for _ in alone():
        rank_blocks(model, m, labels)
    for column in each(samples.shape[1]):
        relabel(model, m, labels, samples[:, column])


@kernel
def _area_gradient(
    model: Spectrum, first: int, last: int, best: Doubles, direction: Doubles
) -> float:
    """Return the area of the components from `first` up to `last`, and write its gradient."""
    _point_along(-1, 0.0, direction)
    area = 0.0
    for component in each(first, last):
        at = n_parameters(model, component)
        per_peak = _ROOT_TWO_PI * math.exp(best[at + LN_SIGMA])
        direction[at + PEAK], direction[at + LN_SIGMA] = per_peak, per_peak * best[at + PEAK]
        area += per_peak * best[at + PEAK]
    return team_sum(area)


@kernel
def _measure(
    model: Spectrum, m: int, best: Doubles, samples: Singles, errors: Doubles, desk: Desk
) -> None:
    _linearise_white(model, m, best, desk)
    if m > 1:
        _match_samples(model, m, best, samples, desk)
    n_samples, n_spared = samples.shape[1], 0.0
    values, total = desk.values[0, :n_samples], desk.values[1, :n_samples]
    for column in each(n_samples):
        total[column] = 0.0
    for component in range(m):
        at = n_parameters(model, component)
        peaks, ln_sigmas = samples[at + PEAK], samples[at + LN_SIGMA]
        for column in each(n_samples):
            values[column] = exp(ln_sigmas[column])
        for k in range(BLOCK_SIZE):
            value = math.exp(best[at + k]) if k == LN_SIGMA else best[at + k]
            width = half_width(values if k == LN_SIGMA else samples[at + k], value)
            _point_along(at + k, value if k == LN_SIGMA else 1.0, desk.direction)
            error, ratio = _sandwich(model, m, width, desk)
            put(errors[component], k, error)
            n_spared += model.noise.temper * (1.0 - ratio)
        for column in each(n_samples):
            values[column] *= f32(_ROOT_TWO_PI) * peaks[column]
            total[column] += values[column]
        area = _area_gradient(model, component, component + 1, best, desk.direction)
        put(errors[component], AREA, _sandwich(model, m, half_width(values, area), desk)[0])
    area = _area_gradient(model, 0, m, best, desk.direction)
    put(errors[-1], AREA, _sandwich(model, m, half_width(total, area), desk)[0])
    # Narrow lines also absorb less of the noise than the posterior of its scale allows for.
    n_free = n_free_channels(model, m)
    for row in each(errors.shape[0]):
        for k in range(errors.shape[1]):
            errors[row, k] *= math.sqrt(n_free / (n_free + max(n_spared, 0.0)))


@kernel
def _highest_point(model: Spectrum, m: int, best: Doubles, scratch: Scratch) -> float:
    length = padded(model.n_channels)
    with_lines, without = scratch.rows[0, :length], scratch.rows[1, :length]
    subtract_model(model, m, best, with_lines, scratch.rows[2:], scratch.support)
    subtract_model(model, 0, best, without, scratch.rows[2:], scratch.support)
    top = 0.0
    for channel in each(model.n_channels):
        top = max(top, without[channel] - with_lines[channel])
    return team_max(top)


@kernel
def summarise_range(
    first: int, last: int, desk: Desk, batch: Spectra, fits: Fits, by_evidence: bool, out: Summaries
) -> None:
    """Choose each spectrum's number of components, among those that pass the cuts, and measure."""
    for index in range(first, last):
        model, best, ln_l = select(batch, index), fits.best[index], fits.ln_likelihood[index]
        if fits.failure[index]:
            continue
        chosen = max(choose(model, fits, index, by_evidence, desk.scratch), 0)
        for m in range(ln_l.size):
            put(out.bic[index], m, bic(model, m, ln_l[m]))
        for _ in alone():
            out.chosen[index], out.rms[index] = chosen, noise_rms(model, chosen, best[chosen])
        if chosen > 0:
            put(out.top, index, _highest_point(model, chosen, best[chosen], desk.scratch))
            samples = fits.samples[index]
            _measure(model, chosen, best[chosen], samples[chosen], out.errors[index], desk)
            _measure(model, min(chosen, 1), best[1], samples[1], out.single_errors[index], desk)
