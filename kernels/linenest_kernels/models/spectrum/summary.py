"""From any sampler's fits to the chosen components and their errors."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.backend.team import alone, each, put, serial, team_max
from linenest_kernels.models.spectrum.likelihood import differentiate
from linenest_kernels.models.spectrum.model import (
    BASELINE,
    INFLUENCE,
    JACOBIAN,
    LESS_BASELINE,
    RESIDUAL,
    WEIGHT,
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
from linenest_kernels.models.spectrum.shapes.protocol import AREA, LN_SIGMA, derived
from linenest_kernels.numerics.linalg import cholesky, solve
from linenest_kernels.sampler.choice import choose
from linenest_kernels.sampler.labels import rank_blocks, relabel
from linenest_kernels.sampler.optimise import copy
from linenest_kernels.sampler.protocol import Scratch, limits, n_parameters, select
from linenest_kernels.sampler.spread import half_width
from linenest_kernels.sampler.workspace import Fits, Labels, new_labels, new_scratch

N_SAMPLES = 512  # posterior samples behind each error
_NUDGE = 1e-5  # in a parameter, for the gradient of a derived value


class Summaries(NamedTuple):
    """By spectrum. Errors are for the blocks of `Fits.best`.

    Their columns are a block's parameters, with sigma in place of its log, then the derived values.
    """

    chosen: Ints
    bic: Doubles  # (n, M + 1)
    rms: Doubles
    top: Doubles  # the highest point of the components' sum
    errors: Doubles  # (n, M + 1, columns); row M holds the error of the summed area
    single_errors: Doubles  # (n, 2, columns), the same for one component


class SummaryWorkspace(NamedTuple):
    """Scratch arrays of the summary."""

    scratch: Scratch
    labels: Labels
    factor: Doubles  # of the normal matrix
    direction: Doubles  # the gradient of the quantity being measured
    nudged: Doubles  # a block, with one parameter moved
    values: Singles  # that quantity, by sample like the next two
    sigmas: Singles
    total_area: Singles


def new_summaries(n_spectra: int, max_components: int, n_columns: int) -> Summaries:
    return Summaries(
        chosen=np.zeros(n_spectra, np.int64),
        bic=np.zeros((n_spectra, max_components + 1)),
        rms=np.zeros(n_spectra),
        top=np.zeros(n_spectra),
        errors=np.full((n_spectra, max_components + 1, n_columns), np.nan),
        single_errors=np.full((n_spectra, 2, n_columns), np.nan),
    )


def new_summary_workspace(batch: Spectra, fits: Fits) -> SummaryWorkspace:
    _, n_models, size, n_samples = fits.samples.shape
    values, sigmas, total_area = np.zeros((3, max(n_samples, N_SAMPLES)), np.float32)
    return SummaryWorkspace(
        scratch=new_scratch(size, batch.rows_shape(size)),
        labels=new_labels(size, n_models),
        factor=np.zeros((size, size)),
        direction=np.zeros(size),
        nudged=np.zeros(batch.block_size),
        values=values,
        sigmas=sigmas,
        total_area=total_area,
    )


@kernel
def _linearise_white(model: Spectrum, m: int, best: Doubles, work: SummaryWorkspace) -> None:
    """Fill the Jacobian, in units of the noise, and factor its normal matrix."""
    size, length, scratch = n_parameters(model, m), padded(model.n_channels), work.scratch
    rows = scratch.rows[JACOBIAN:]
    for i in range(size):
        for channel in each(length):
            rows[i, channel] = 0.0
    subtract_model(model, m, best, scratch)
    inverse_noise = 1.0 / (noise_rms(model, m, best) * math.sqrt(model.noise.temper))
    for channel in each(length):
        scratch.rows[RESIDUAL, channel] = 0.0
        scratch.rows[WEIGHT, channel] = model.weight[channel] * inverse_noise
    differentiate(model, m, best, scratch)
    for i in range(size):
        of_prior = 12.0 / limits(model, i)[1] ** 2
        if BASELINE <= i < model.n_shared:
            of_prior = max(of_prior, model.precision[i - BASELINE])
        for j in range(i + 1):
            product = correlated_product(rows[i, :length], rows[j, :length], model.noise.rho[:0])
            put(work.factor, (i, j), product + (of_prior if i == j else 0.0))
    cholesky(work.factor, size)


@kernel
def _sandwich(model: Spectrum, m: int, width: float, work: SummaryWorkspace) -> tuple[float, float]:
    """Return the error of the quantity with gradient `direction` and posterior `width`, and the
    ratio of its true variance to the posterior's.

    Tempering treats the noise as equally strong on all scales. It is weaker on short ones, so a
    narrow line is measured better than the tempered posterior says.
    """
    rho, size, rows = model.noise.rho, n_parameters(model, m), work.scratch.rows
    if rho.size == 0:
        return width, 1.0
    variance = solve(work.factor, size, work.direction)
    influence = rows[INFLUENCE, : model.n_channels]
    for channel in each(influence.size):
        influence[channel] = 0.0
    for i in range(size):
        row, share = rows[JACOBIAN + i], f32(work.direction[i])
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
def _match_samples(
    model: Spectrum, m: int, best: Doubles, samples: Singles, work: SummaryWorkspace
) -> None:
    """Give each sample's blocks the labels of the best fit's nearest ones."""
    size, labels = n_parameters(model, m), work.labels
    for i in range(model.n_shared, size):
        _point_along(i, 1.0, work.direction)
        variance = solve(work.factor, size, work.direction)
        for _ in alone():
            labels.centre[i], labels.precision[i] = best[i], 1.0 / variance
    for _ in alone():
        rank_blocks(model, m, labels)
    for column in each(samples.shape[1]):
        relabel(model, m, labels, samples[:, column])


@kernel
def _derive(
    model: Spectrum, which: int, first: int, last: int, best: Doubles, work: SummaryWorkspace
) -> float:
    """Sum a derived value over the components from `first` up to `last`, and write its gradient."""
    _point_along(-1, 0.0, work.direction)
    total, nudged = 0.0, work.nudged
    for component in serial(first, last):
        at = n_parameters(model, component)
        copy(best[at:], model.block_size, nudged)
        total += derived(model.shape, which, nudged, math.exp(nudged[LN_SIGMA]))
        for _ in alone():
            for k in serial(model.block_size):
                for sign in range(-1, 2, 2):
                    nudged[k] = best[at + k] + sign * _NUDGE
                    value = derived(model.shape, which, nudged, math.exp(nudged[LN_SIGMA]))
                    work.direction[at + k] += sign * value / (2.0 * _NUDGE)
                nudged[k] = best[at + k]
    return total


@kernel
def _measure(
    model: Spectrum,
    m: int,
    best: Doubles,
    samples: Singles,
    errors: Doubles,
    work: SummaryWorkspace,
) -> None:
    _linearise_white(model, m, best, work)
    if m > 1:
        _match_samples(model, m, best, samples, work)
    n_samples, n_spared, block_size = samples.shape[1], 0.0, model.block_size
    values, sigmas = work.values[:n_samples], work.sigmas[:n_samples]
    total_area = work.total_area[:n_samples]
    for column in each(n_samples):
        total_area[column] = 0.0
    for component in range(m):
        at = n_parameters(model, component)
        blocks, ln_sigmas = samples[at : at + block_size], samples[at + LN_SIGMA]
        for column in each(n_samples):
            sigmas[column] = exp(ln_sigmas[column])
        for k in range(block_size):
            value = math.exp(best[at + k]) if k == LN_SIGMA else best[at + k]
            width = half_width(sigmas if k == LN_SIGMA else blocks[k], value)
            _point_along(at + k, value if k == LN_SIGMA else 1.0, work.direction)
            error, ratio = _sandwich(model, m, width, work)
            put(errors[component], k, error)
            n_spared += model.noise.temper * (1.0 - ratio)
        for which in range(errors.shape[1] - block_size):
            for column in each(n_samples):
                values[column] = derived(model.shape, which, blocks[:, column], sigmas[column])
                total_area[column] += values[column] if which == AREA else f32(0.0)
            width = half_width(values, _derive(model, which, component, component + 1, best, work))
            put(errors[component], block_size + which, _sandwich(model, m, width, work)[0])
    width = half_width(total_area, _derive(model, AREA, 0, m, best, work))
    put(errors[-1], block_size + AREA, _sandwich(model, m, width, work)[0])
    # Narrow lines also absorb less of the noise than the posterior of its scale allows for.
    n_free = n_free_channels(model, m)
    for row in each(errors.shape[0]):
        for k in range(errors.shape[1]):
            errors[row, k] *= math.sqrt(n_free / (n_free + max(n_spared, 0.0)))


@kernel
def _highest_point(model: Spectrum, m: int, best: Doubles, scratch: Scratch) -> float:
    residual, less_baseline = scratch.rows[RESIDUAL], scratch.rows[LESS_BASELINE]
    subtract_model(model, 0, best, scratch)
    for channel in each(model.n_channels):
        less_baseline[channel] = residual[channel]
    subtract_model(model, m, best, scratch)
    top = 0.0
    for channel in each(model.n_channels):
        top = max(top, less_baseline[channel] - residual[channel])
    return team_max(top)


@kernel
def summarise_range(
    first: int,
    last: int,
    work: SummaryWorkspace,
    batch: Spectra,
    fits: Fits,
    by_evidence: bool,
    out: Summaries,
) -> None:
    """Choose each spectrum's number of components, among those that pass the cuts, and measure."""
    for index in range(first, last):
        model, best, ln_l = select(batch, index), fits.best[index], fits.ln_likelihood[index]
        if fits.failure[index]:
            continue
        chosen = max(choose(model, fits, index, by_evidence, work.scratch), 0)
        for m in range(ln_l.size):
            put(out.bic[index], m, bic(model, m, ln_l[m]))
        for _ in alone():
            out.chosen[index], out.rms[index] = chosen, noise_rms(model, chosen, best[chosen])
        if chosen > 0:
            put(out.top, index, _highest_point(model, chosen, best[chosen], work.scratch))
            samples = fits.samples[index]
            _measure(model, chosen, best[chosen], samples[chosen], out.errors[index], work)
            _measure(model, min(chosen, 1), best[1], samples[1], out.single_errors[index], work)
