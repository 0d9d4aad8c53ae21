"""The data and the parameter layout of the Gaussian model.

Positions and widths are in channels, and fluxes in units of the spectrum's range. The shared
parameters are ln(scale) and the baseline's coefficients; a block is peak, centre, ln(sigma).
"""

import math
from typing import NamedTuple

from linenest_kernels.backend.fastmath import LOG2_E, exp2, f32
from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, inline, kernel
from linenest_kernels.backend.team import alone, each, serial
from linenest_kernels.numerics.student_t import StudentT
from linenest_kernels.sampler.protocol import Effort, effort, select

LN_SCALE, BASELINE = 0, 1
PEAK, CENTRE, LN_SIGMA = 0, 1, 2
BLOCK_SIZE = 3
PADDING = 8  # channel arrays are a whole number of vectors long
REACH = 5.0  # in sigma; beyond it a component is under 4e-6 of its peak
EMPTY, DOUBTFUL, CLEAR = range(3)  # whether the quick test saw a line
_NOISE_GAIN = 6.0  # in ln L: what a component can gain from a bump of the noise
_SHARE_IF_EMPTY = 1 / 30  # of the effective samples: a spectrum with no line needs no errors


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
    basis: Singles  # (order + 1, channels): the baseline's polynomials, 0 in the padding
    min_snr: float  # least matched-filter S/N of a component
    quick_test: int
    noise: Noise


class Spectra(NamedTuple):
    """A batch: the arrays of `Spectrum`, each with a leading axis of spectra."""

    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    n_channels: Ints
    x: Singles
    flux: Singles
    basis: Singles
    min_snr: Doubles
    quick_test: Ints
    noise: Noise

    def rows_shape(self, size: int) -> tuple[int, int]:
        # In few steps, since a GPU's kernel is compiled for each size of its workspace.
        return size + 6, max(128, 1 << (self.x.shape[1] - 1).bit_length()) + PADDING


@implements(select, Spectra)
def _select(batch: Spectra, index: int) -> Spectrum:
    return Spectrum(
        batch.n_shared,
        BLOCK_SIZE,
        batch.lower[index],
        batch.upper[index],
        batch.n_channels[index],
        batch.x[index],
        batch.flux[index],
        batch.basis[index],
        batch.min_snr[index],
        batch.quick_test[index],
        batch.noise,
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
def gaussian(offset: f32) -> f32:
    """Return the unit Gaussian at an offset in units of sigma."""
    return exp2(offset * offset * (f32(-0.5) * LOG2_E))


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
def subtract_model(
    model: Spectrum, m: int, theta: Doubles, residual: Singles, shapes: Singles, support: Ints
) -> None:
    """Write the data less the model.

    Component c at unit peak goes to row `BLOCK_SIZE * c` of `shapes`, within `support[c]`.
    """
    level, is_data = f32(theta[BASELINE]), model.basis[0]
    for i in each(residual.size):
        residual[i] = model.flux[i] - level * is_data[i]
    for order in serial(1, model.n_shared - BASELINE):
        level, polynomial = f32(theta[BASELINE + order]), model.basis[order]
        for i in each(residual.size):
            residual[i] -= level * polynomial[i]
    for component in serial(m):
        block = theta[model.n_shared + BLOCK_SIZE * component :]
        sigma = math.exp(block[LN_SIGMA])
        low, high = block[CENTRE] - REACH * sigma, block[CENTRE] + REACH * sigma
        first, last = channel_range(model.x, model.n_channels, low, high)
        set_support(support, component, first, last)
        x, part = model.x[first:last], residual[first:last]
        shape = shapes[BLOCK_SIZE * component, first:last]
        peak, centre, sharpness = f32(block[PEAK]), f32(block[CENTRE]), f32(1.0 / sigma)
        for i in each(x.size):
            shape[i] = gaussian((x[i] - centre) * sharpness)
            part[i] -= peak * shape[i]
