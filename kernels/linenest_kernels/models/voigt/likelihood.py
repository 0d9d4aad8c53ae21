"""The Gaussian likelihood of the Voigt model, for a pack of points at a time."""

import math

from linenest_kernels.backend.fastmath import f32, log
from linenest_kernels.backend.jit import Doubles, Singles, implements, inline, kernel
from linenest_kernels.backend.packs import Pack, load, splat
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.backend.team import serial
from linenest_kernels.models.voigt.model import BULK, MAX_MODES, Absorber, source_at
from linenest_kernels.models.voigt.packed import absorb_pack, add, clear_packs, get, put
from linenest_kernels.sampler.protocol import Scratch, criterion, ln_likelihood, n_parameters

# The packs of the sums: for each mode and then the residual, its value in this pixel, what earlier
# pixels foretell of it, and its products with the others.
_VALUE, _FORETOLD, _PRODUCTS = (row * (MAX_MODES + 1) for row in range(3))
_RUN = 64  # pixels whose chi-square is summed in single precision


@implements(ln_likelihood, Absorber)
def _ln_likelihood(model: Absorber, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    n_cells, packs = model.pixel_after.size, scratch.rows[BULK:].reshape(-1)
    cells, room = packs[: n_cells * PACK_LANES], packs[n_cells * PACK_LANES :]
    for lane in range(0, out.size, PACK_LANES):
        own = out[lane : lane + PACK_LANES]
        clear_packs(cells, 0, n_cells)
        absorb_pack(model, m, theta, (lane, own.size), cells, room, scratch.rows)
        for k in serial(own.size):
            own[k] = model.ln_norm
        add_pixels(model, theta, lane, cells, room, own)


@kernel
def add_pixels(
    model: Absorber, theta: Singles, lane: int, cells: Singles, sums: Singles, out: Doubles
) -> None:
    """Add -chi-square / 2 to `out`, for the points from `lane` on, given their packs of `cells`.

    `sums` is scratch, of at least `N_SUMS` packs.
    """
    for index in range(model.regions.size):
        region = model.regions[index]
        n_modes, gain, decay = region.n_modes, region.gain, region.decay
        clear_packs(sums, 0, _product_at(n_modes, n_modes) + 1)
        for i in serial(region.first, region.last):
            passed, continuum = _passed(model, i, theta, lane, cells), splat(model.level[i])
            for term in serial(model.basis.shape[0]):
                continuum += model.basis[term, i] * load(theta, term, lane)
            for row in serial(n_modes + 1):
                value = model.flux[i] - continuum * passed
                if row < n_modes:
                    value = model.modes[row, i] * passed
                value *= model.precision[i]
                if gain != f32(0.0):
                    foretold = get(sums, _FORETOLD + row)
                    put(decay * foretold + gain * value, sums, _FORETOLD + row)
                    value -= foretold
                put(value, sums, _VALUE + row)
                for earlier in serial(row + 1):
                    add(value * get(sums, _VALUE + earlier), sums, _product_at(row, earlier))
            if i % _RUN == _RUN - 1:
                _take_chi2(sums, n_modes, out)
        _integrate_modes(n_modes, sums)
        _take_chi2(sums, n_modes, out)


@inline
def _product_at(later: int, earlier: int) -> int:
    return _PRODUCTS + (later * (later + 1) >> 1) + earlier


@inline
def _take_chi2(sums: Singles, n_modes: int, out: Doubles) -> None:
    row = _product_at(n_modes, n_modes)
    for k in serial(out.size):
        out[k] -= 0.5 * sums[row * PACK_LANES + k]
    put(splat(0.0), sums, row)


@inline
def _passed(model: Absorber, i: int, theta: Singles, lane: int, cells: Singles) -> Pack:
    """Return the share of the continuum that reaches one pixel."""
    first = model.first_cell[i]
    passed = f32(1.0) - _convolve(model.weights[0, i], model.n_taps, cells, first)
    if model.weights.shape[0] > 1:
        x = load(theta, source_at(model, 0) - 1, lane)
        now, before = x, splat(1.0)
        for term in serial(1, model.weights.shape[0]):
            passed -= now * _convolve(model.weights[term, i], model.n_taps, cells, first)
            now, before = f32(2.0) * x * now - before, now
    return passed


@inline
def _convolve(weights: Singles, n_taps: int, cells: Singles, first: int) -> Pack:
    a = b = c = d = splat(0.0)
    for tap in serial(0, n_taps, 4):
        a += weights[tap] * get(cells, first + tap)
        b += weights[tap + 1] * get(cells, first + tap + 1)
        c += weights[tap + 2] * get(cells, first + tap + 2)
        d += weights[tap + 3] * get(cells, first + tap + 3)
    return (a + b) + (c + d)


@inline
def _integrate_modes(n_modes: int, sums: Singles) -> None:
    """Eliminate each mode in turn, which leaves -2 ln L in the residual's square."""
    for mode in serial(n_modes):
        pivot = f32(1.0) + abs(get(sums, _product_at(mode, mode)))
        add(log(pivot), sums, _product_at(n_modes, n_modes))
        for later in serial(mode + 1, n_modes + 1):
            first = get(sums, _product_at(later, mode))
            for earlier in serial(mode + 1, later + 1):
                second = get(sums, _product_at(earlier, mode))
                add(-first * (second / pivot), sums, _product_at(later, earlier))


@implements(criterion, Absorber)
def _bic(
    model: Absorber, m: int, theta: Doubles, best_ln_likelihood: float, scratch: Scratch
) -> float:
    return n_parameters(model, m) * math.log(model.flux.size) - 2.0 * best_ln_likelihood
