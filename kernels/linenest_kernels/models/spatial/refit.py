"""Gauss-Newton steps for spectra whose parameters each have a Student's t prior of their own.

ln p = -chi2 / 2 + sum over parameters of ln StudentT(theta - mean; variance)

The t distribution is a Gaussian whose precision is itself uncertain, and each step updates that
precision from the step before. The level of the baseline is integrated out. Positions and widths
are in channels, as `shapes.protocol` sets out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, kernel
from linenest_kernels.backend.team import serial
from linenest_kernels.models.spectrum.shapes.protocol import (
    CENTRE,
    LN_SIGMA,
    PEAK,
    fill_profile,
    fill_slopes,
    reach,
)
from linenest_kernels.numerics.linalg import GROUP, cholesky, gram

PADDING = 8  # channel arrays are a whole number of vectors long
_RESIDUAL, _LEVEL = 0, 1  # the first group of rows; each component's derivatives follow
_LONGEST_STEP = 0.5  # in a component's dispersion, its logarithm, or a further parameter's range
_MOST_EXPECTED_GAIN = 3.0  # in ln p: a step that promises more is not yet to be trusted


class Voxels(NamedTuple):
    x: Singles  # increasing
    flux: Singles  # (spectra, channels), less the centre of the baseline's prior
    weight: Singles  # one over the noise; zero for blanks and padding
    level_precision: Doubles  # (spectra,), of the prior on the baseline
    lower: Doubles  # the limits of a component's parameters
    upper: Doubles
    dof: float  # of the priors
    shape: Any


class Refits(NamedTuple):
    """Fits in progress, a row each. Parameters have the shape (fits, components, block)."""

    spectrum: Ints
    present: NDArray[np.bool_]  # (fits, components)
    mean: Doubles
    variance: Doubles
    theta: Doubles
    precision: Doubles  # of the Gaussian prior that the last step used
    covariance: Doubles  # (fits, parameters, parameters); the first step reads its diagonal
    ln_evidence: Doubles
    chi2: Doubles  # like the level and the residual, before the last step
    level: Doubles
    residual: Singles  # (fits, channels) over the noise; or (0, channels) if it is not wanted


class Workspace(NamedTuple):
    rows: Singles
    support: Ints  # the channels that each group of rows reaches
    products: Doubles
    row_of: Ints  # for each free parameter, its row, component and place in the block
    component_of: Ints
    place_of: Ints
    matrix: Doubles
    inverse: Doubles
    gradient: Doubles
    step: Doubles


def new_workspace(n_components: int, block_size: int, n_channels: int) -> Workspace:
    n_groups, size = 1 + n_components * -(-block_size // GROUP), n_components * block_size
    return Workspace(
        np.zeros((GROUP * n_groups, n_channels), np.float32),
        np.zeros((n_groups, 2), np.int64),
        np.zeros((GROUP * n_groups, GROUP * n_groups)),
        *np.zeros((3, size), np.int64),
        *np.zeros((2, size, size)),
        *np.zeros((2, size)),
    )


@kernel
def _count_below(x: Singles, position: float) -> int:
    low, high = 0, x.size
    while low < high:
        middle = (low + high) >> 1
        if x[middle] < position:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _linearise(voxels: Voxels, fits: Refits, index: int, work: Workspace) -> int:
    """Fill the products of the residual and the derivatives, and count the free parameters."""
    flux, weight = voxels.flux[fits.spectrum[index]], voxels.weight[fits.spectrum[index]]
    residual, level, block_size = work.rows[_RESIDUAL], work.rows[_LEVEL], fits.theta.shape[2]
    for i in serial(flux.size):
        residual[i], level[i] = flux[i] * weight[i], weight[i]
    work.support[0, 0], work.support[0, 1] = 0, flux.size
    size, n_groups = 0, 1
    for component in serial(fits.theta.shape[1]):
        if not fits.present[index, component]:
            continue
        block, rows = fits.theta[index, component], work.rows[GROUP * n_groups :]
        extent = reach(voxels.shape, math.exp(block[LN_SIGMA]))
        first = _count_below(voxels.x, block[CENTRE] - extent) // PADDING * PADDING
        last = (_count_below(voxels.x, block[CENTRE] + extent) + PADDING - 1) // PADDING * PADDING
        x, profile, part = voxels.x[first:last], rows[PEAK, first:last], residual[first:last]
        fill_profile(voxels.shape, block, x, profile)
        fill_slopes(voxels.shape, block, x, weight[first:last], rows, first, last)
        peak = f32(block[PEAK])
        for i in serial(part.size):
            part[i] -= peak * profile[i]
        for place in serial(block_size):
            work.row_of[size] = GROUP * n_groups + place
            work.component_of[size], work.place_of[size] = component, place
            size += 1
        for _ in range((block_size + GROUP - 1) // GROUP):
            work.support[n_groups, 0], work.support[n_groups, 1] = first, last
            n_groups += 1
    gram(work.rows, n_groups, work.support, work.products)
    return size


@kernel
def _invert(work: Workspace, size: int) -> float:
    """Invert the matrix from its lower triangle, which is lost. Return ln of its determinant."""
    factor, inverse, product = work.matrix, work.inverse, 1.0
    cholesky(factor, size)
    for i in range(size - 1, -1, -1):
        product *= factor[i, i]
        for j in range(size - 1, i - 1, -1):
            value = factor[i, i] if i == j else 0.0
            for k in serial(i + 1, size):
                value -= factor[k, i] * inverse[j, k]
            inverse[i, j] = inverse[j, i] = value * factor[i, i]
    return -2.0 * math.log(product)


@kernel
def _step(voxels: Voxels, fits: Refits, index: int, work: Workspace) -> None:
    size, products, dof = _linearise(voxels, fits, index, work), work.products, voxels.dof
    theta, covariance, block_size = fits.theta[index], fits.covariance[index], fits.theta.shape[2]
    level_variance = 1.0 / (products[_LEVEL, _LEVEL] + voxels.level_precision[fits.spectrum[index]])
    level = products[_LEVEL, _RESIDUAL] * level_variance
    chi2 = products[_RESIDUAL, _RESIDUAL] - level * products[_LEVEL, _RESIDUAL]
    cost, stiffnesses, precisions = 0.0, 1.0, 1.0
    for i in serial(size):
        row, component, place = work.row_of[i], work.component_of[i], work.place_of[i]
        at, variance = component * block_size + place, fits.variance[index, component, place]
        offset = theta[component, place] - fits.mean[index, component, place]
        stiffness = (dof + 1.0) / (dof + (offset * offset + covariance[at, at]) / variance)
        fits.precision[index, component, place] = precision = stiffness / variance
        cost += precision * offset * offset + dof * (stiffness - 1.0)
        stiffnesses, precisions = stiffnesses * stiffness, precisions * precision
        work.gradient[i] = products[row, _RESIDUAL] - level * products[row, _LEVEL]
        work.gradient[i] -= precision * offset
        shared = products[row, _LEVEL] * level_variance
        for j in serial(i + 1):
            other = work.row_of[j]
            work.matrix[i, j] = products[row, other] - shared * products[other, _LEVEL]
        work.matrix[i, i] += precision
    cost += _invert(work, size) - math.log(precisions) - dof * math.log(stiffnesses)
    gain, longest = 0.0, _LONGEST_STEP
    for i in serial(size):
        component, place, step = work.component_of[i], work.place_of[i], 0.0
        for j in serial(size):
            step += work.inverse[i, j] * work.gradient[j]
            other = work.component_of[j] * block_size + work.place_of[j]
            covariance[component * block_size + place, other] = work.inverse[i, j]
        work.step[i], gain = step, gain + 0.5 * step * work.gradient[i]
        if place == CENTRE:
            longest = max(longest, 0.5 * abs(step) * math.exp(-theta[component, LN_SIGMA]))
        elif place == LN_SIGMA:
            longest = max(longest, abs(step))
        elif place != PEAK:
            longest = max(longest, 2.0 * abs(step) / (voxels.upper[place] - voxels.lower[place]))
    for i in serial(size):
        component, place = work.component_of[i], work.place_of[i]
        moved = theta[component, place] + work.step[i] * (_LONGEST_STEP / longest)
        theta[component, place] = min(max(moved, voxels.lower[place]), voxels.upper[place])
    fits.ln_evidence[index] = min(gain, _MOST_EXPECTED_GAIN) - 0.5 * (chi2 + cost)
    fits.chi2[index], fits.level[index] = chi2, level


def refit(voxels: Voxels, fits: Refits, n_steps: int, work: Workspace) -> None:
    """Take `n_steps` in each of the fits, in place."""
    for index in serial(fits.spectrum.size):
        for _ in range(n_steps):
            _step(voxels, fits, index, work)
        if fits.residual.shape[0]:
            residual, level = fits.residual[index], f32(fits.level[index])
            for i in serial(residual.size):
                residual[i] = work.rows[_RESIDUAL, i] - level * work.rows[_LEVEL, i]
