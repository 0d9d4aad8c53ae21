"""From any sampler's fits to the chosen components and their errors."""

import math
from typing import NamedTuple

import numpy as np

from linenest_kernels.backend.fastmath import exp, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.backend.references import by_reference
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
    objection,
)
from linenest_kernels.models.spectrum.shapes.protocol import LN_SIGMA, denominator, derived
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
    objection: Ints  # to the fit with the lowest BIC
    bic: Doubles  # (n, M + 1)
    rms: Doubles
    top: Doubles  # the highest point of the components' sum
    errors: Doubles  # (n, M + 1, columns); row M holds those of the derived values' totals
    single_errors: Doubles  # (n, 2, columns), the same for one component


class SummaryWorkspace(NamedTuple):
    """Scratch arrays of the summary."""

    scratch: Scratch
    labels: Labels
    factor: Doubles  # of the normal matrix
    direction: Doubles  # the gradient of the quantity being measured
    nudged: Doubles  # the best fit, with one parameter moved
    values: Singles  # that quantity, by sample like the next
    sigmas: Singles


def new_summaries(n_spectra: int, max_components: int, n_columns: int) -> Summaries:
    return Summaries(
        chosen=np.zeros(n_spectra, np.int64),
        objection=np.zeros(n_spectra, np.int64),
        bic=np.zeros((n_spectra, max_components + 1)),
        rms=np.zeros(n_spectra),
        top=np.zeros(n_spectra),
        errors=np.full((n_spectra, max_components + 1, n_columns), np.nan),
        single_errors=np.full((n_spectra, 2, n_columns), np.nan),
    )


def new_summary_workspace(batch: Spectra, fits: Fits) -> SummaryWorkspace:
    _, n_models, size, n_samples = fits.samples.shape
    values, sigmas = np.zeros((2, max(n_samples, N_SAMPLES)), np.float32)
    return SummaryWorkspace(
        scratch=new_scratch(size, batch.rows_shape(size)),
        labels=new_labels(size, n_models),
        factor=np.zeros((size, size)),
        direction=np.zeros(size),
        nudged=np.zeros(size),
        values=values,
        sigmas=sigmas,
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
def _total(model: Spectrum, which: int, first: int, last: int, point: Doubles | Singles) -> float:
    """Return a derived value of the components from `first` up to `last`, taken together."""
    above, below = 0.0, 0.0
    for component in serial(first, last):
        block = point[n_parameters(model, component) :]
        sigma = math.exp(block[LN_SIGMA])
        share = denominator(model.shape, which, block, sigma)
        above += derived(model.shape, which, block, sigma) * (share if share > 0.0 else 1.0)
        below += share
    return above / below if below > 0.0 else above


@kernel
def _derive(
    model: Spectrum, which: int, first: int, last: int, best: Doubles, work: SummaryWorkspace
) -> float:
    """Return `_total` at the best fit, and write its gradient."""
    _point_along(-1, 0.0, work.direction)
    nudged, stop = work.nudged, n_parameters(model, last)
    copy(best, stop, nudged)
    for _ in alone():
        for k in serial(n_parameters(model, first), stop):
            for sign in range(-1, 2, 2):
                nudged[k] = best[k] + sign * _NUDGE
                value = _total(model, which, first, last, nudged)
                work.direction[k] += sign * value / (2.0 * _NUDGE)
            nudged[k] = best[k]
    return _total(model, which, first, last, best)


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
        for row in range(m + 1 if m > 1 else 1):  # the last is for all components together
            first, last = (row, row + 1) if row < m else (0, m)
            for column in each(n_samples):
                values[column] = _total(model, which, first, last, samples[:, column])
            width = half_width(values, _derive(model, which, first, last, best, work))
            error = _sandwich(model, m, width, work)[0]
            if row < m:
                put(errors[row], block_size + which, error)
            put(errors[-1], block_size + which, error)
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
    room: SummaryWorkspace,
    batch: Spectra,
    fits: Fits,
    by_evidence: bool,
    out: Summaries,
) -> None:
    """Choose each spectrum's number of components, among those that pass the cuts, and measure."""
    work = by_reference(room)
    for index in range(first, last):
        model = by_reference(select(batch, index))
        best, ln_l = fits.best[index], fits.ln_likelihood[index]
        if fits.failure[index]:
            continue
        chosen = max(choose(model, fits, index, by_evidence, work.scratch), 0)
        for m in range(ln_l.size):
            put(out.bic[index], m, bic(model, m, ln_l[m]))
        if not by_evidence:
            put(out.objection, index, objection(model, chosen, best, ln_l, work.scratch))
        for _ in alone():
            out.chosen[index], out.rms[index] = chosen, noise_rms(model, chosen, best[chosen])
        if chosen > 0:
            put(out.top, index, _highest_point(model, chosen, best[chosen], work.scratch))
            samples = fits.samples[index]
            _measure(model, chosen, best[chosen], samples[chosen], out.errors[index], work)
            _measure(model, min(chosen, 1), best[1], samples[1], out.single_errors[index], work)
