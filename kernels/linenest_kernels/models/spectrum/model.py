"""The data and the parameter layout of the model of one spectrum.

Positions and widths are in channels, and fluxes in units of the spectrum's range. The shared
parameters are ln(scale) and the baseline's terms, if it has any that are free. The fluxes are given
less the centre of the baseline's prior. `shapes.protocol` describes a block.
"""

import math
from typing import Any, NamedTuple

from linenest_kernels.backend.fastmath import f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, inline, kernel
from linenest_kernels.backend.team import alone, each, serial
from linenest_kernels.models.spectrum.shapes.protocol import (
    CENTRE,
    LN_SIGMA,
    PEAK,
    fill_profile,
    reach,
)
from linenest_kernels.numerics.linalg import GROUP
from linenest_kernels.numerics.student_t import StudentT
from linenest_kernels.sampler.protocol import Effort, Scratch, effort, n_parameters, select

LN_SCALE, BASELINE = 0, 1
PADDING = 8  # channel arrays are a whole number of vectors long
EMPTY, DOUBTFUL, CLEAR = range(3)  # whether the quick test saw a line
_NOISE_GAIN = 6.0  # in ln L: what a component can gain from a bump of the noise
_SHARE_IF_EMPTY = 1 / 30  # of the effective samples: a spectrum with no line needs no errors

# The rows of `Scratch.rows`, each by channel. From JACOBIAN on there is one for each parameter,
# with room on both sides to fill the groups of `gram`.
WEIGHT, RUNNING_SUM, LESS_BASELINE, INFLUENCE = range(4)
JACOBIAN = 4 + GROUP - 1
RESIDUAL = JACOBIAN + LN_SCALE  # the model does not depend on the scale, so this row is free


class Noise(NamedTuple):
    """The noise that all spectra of a cube share."""

    tails: StudentT
    temper: float  # ln L, and the channels counted in the BIC, are divided by this
    rho: Doubles  # correlation of the noise at lags 1, 2, ...


class Spectrum(NamedTuple):
    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    n_channels: int  # blank channels are left out, and padding follows
    x: Singles  # increasing
    flux: Singles
    weight: Singles  # the scale over each channel's noise; 0 in the padding
    basis: Singles  # (terms, channels), of the baseline
    precision: Doubles  # of the Gaussian prior on each term; 0 for a flat one
    ln_prior_peak: float  # that prior's highest density, over the box's
    min_snr: float  # least matched-filter S/N of a component
    quick_test: int
    noise: Noise
    shape: Any  # of every component


class Spectra(NamedTuple):
    """A batch: the arrays of `Spectrum`, each with a leading axis of spectra."""

    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    n_channels: Ints
    x: Singles
    flux: Singles
    weight: Singles
    basis: Singles
    precision: Doubles
    ln_prior_peak: Doubles
    min_snr: Doubles
    quick_test: Ints
    noise: Noise
    shape: Any

    def rows_shape(self, size: int) -> tuple[int, int]:
        # In few steps, since a GPU's kernel is compiled for each size of its workspace.
        length = max(128, 1 << (self.x.shape[1] - 1).bit_length())
        return JACOBIAN + size + GROUP - 1, length + PADDING


@implements(select, Spectra)
def _select(batch: Spectra, index: int) -> Spectrum:
    return Spectrum(
        batch.n_shared,
        batch.block_size,
        batch.lower[index],
        batch.upper[index],
        batch.n_channels[index],
        batch.x[index],
        batch.flux[index],
        batch.weight[index],
        batch.basis[index],
        batch.precision[index],
        batch.ln_prior_peak[index],
        batch.min_snr[index],
        batch.quick_test[index],
        batch.noise,
        batch.shape,
    )


@implements(effort, Spectrum)
def _effort(model: Spectrum, max_components: int) -> Effort:
    if model.quick_test == CLEAR:
        return Effort(max_components, -math.inf, 1.0)
    return Effort(0 if model.quick_test == EMPTY else max_components, _NOISE_GAIN, _SHARE_IF_EMPTY)


@inline
def padded(n_channels: int) -> int:
    return (n_channels + PADDING - 1) // PADDING * PADDING


@inline
def baseline_chi2(model: Spectrum, theta: Any) -> float:
    """Return the chi-square of the baseline's terms under their prior."""
    total = 0.0
    for term in serial(model.n_shared - BASELINE):
        total += model.precision[term] * theta[BASELINE + term] * theta[BASELINE + term]
    return total


@kernel
def channel_range(x: Singles, n_channels: int, low: float, high: float) -> tuple[int, int]:
    """Return the whole vectors of channels that cover the positions from `low` to `high`."""
    first, last = 0, padded(n_channels)
    # Channels are about one apart, so a guess leaves few steps to take.
    if low > x[0]:
        first = int(min(low - x[0], n_channels - 1.0)) // PADDING * PADDING
        while first > 0 and x[first] > low:
            first -= PADDING
    if high < x[n_channels - 1]:
        last = min(padded(int(max(high - x[0], 0.0)) + 1), last)
        while last < n_channels and x[last] < high:
            last += PADDING
    return first, last


@inline
def set_support(support: Ints, row: int, first: int, last: int) -> None:
    for _ in alone():
        support[row, 0], support[row, 1] = first, last


@kernel
def subtract_model(model: Spectrum, m: int, theta: Doubles, scratch: Scratch) -> None:
    """Write the data less the model in the RESIDUAL row.

    Component c leaves its profile in its peak's row of the Jacobian, within `scratch.support[c]`.
    """
    residual = scratch.rows[RESIDUAL, : padded(model.n_channels)]
    for i in each(residual.size):
        residual[i] = model.flux[i]
    for term in serial(model.n_shared - BASELINE):
        size, curve = f32(theta[BASELINE + term]), model.basis[term]
        for i in each(residual.size):
            residual[i] -= size * curve[i]
    for component in serial(m):
        at = n_parameters(model, component)
        block = theta[at:]
        extent = reach(model.shape, math.exp(block[LN_SIGMA]))
        low, high = block[CENTRE] - extent, block[CENTRE] + extent
        first, last = channel_range(model.x, model.n_channels, low, high)
        set_support(scratch.support, component, first, last)
        profile, part = scratch.rows[JACOBIAN + at + PEAK, first:last], residual[first:last]
        fill_profile(model.shape, block, model.x[first:last], profile)
        peak = f32(block[PEAK])
        for i in each(part.size):
            part[i] -= peak * profile[i]
