"""The likelihood of a cube given a thick disc, times the disc's prior.

    ln L = -|S w (data - model)|**2 / (2 temper)

`w` is each voxel's inverse noise. In each spectrum, S shrinks the residual along a few modes: those
by which clumps and streaming motions change a line. The prior is Gaussian, times sin(INC).
"""

import math
from typing import NamedTuple

from linenest_kernels.backend.jit import Doubles, Ints, Singles, implements, kernel
from linenest_kernels.backend.packs import load, splat, store
from linenest_kernels.backend.team import each_pack, team_sum
from linenest_kernels.backend.vectors import clear
from linenest_kernels.models.disc.model import (
    INC,
    N_CLOUD_ROWS,
    Grid,
    Layout,
    add_clouds,
    place_clouds,
)
from linenest_kernels.numerics.linalg import GROUP, gram
from linenest_kernels.numerics.random import Stream
from linenest_kernels.sampler.protocol import (
    Scratch,
    criterion,
    linearise,
    ln_likelihood,
    propose,
    select,
)

# Rows of `Scratch.rows`, after the clouds. A derivative for each parameter follows the residual.
_VALUES, _CUBE, _RESIDUAL = range(N_CLOUD_ROWS, N_CLOUD_ROWS + 3)


class Spectra(NamedTuple):
    """The voxels that are compared: a run of whole packs from each of some cells, end to end."""

    first: Ints  # where each run starts in the flat cube
    ends: Ints  # run k is from ends[k] up to ends[k + 1] in the arrays below
    data: Singles
    weight: Singles
    modes: Singles  # (modes, voxels): S = 1 - sum(mode mode^T), and a run's modes are orthogonal


class Disc(NamedTuple):
    """One cube, and so its own batch. The disc's values are `offset` + `mapping` @ theta."""

    n_shared: int
    block_size: int
    lower: Doubles
    upper: Doubles
    layout: Layout
    grid: Grid
    spectra: Spectra
    temper: float
    offset: Doubles
    mapping: Doubles
    steps: Doubles  # of the finite differences
    prior_rows: Doubles  # the prior is a unit Gaussian in prior_rows @ theta - prior_targets
    prior_targets: Doubles
    starts: Doubles

    def rows_shape(self, size: int) -> tuple[int, int]:
        n_voxels = self.grid.ny * self.grid.nx * self.grid.velocity.size
        width = max(n_voxels, 2 * self.layout.cosine.size, self.offset.size)
        return _RESIDUAL + size + GROUP, width + -width % 16


@implements(select, Disc)
def _select(batch: Disc, index: int) -> Disc:
    return batch


@kernel
def _whiten(spectra: Spectra, cube: Singles, out: Singles) -> float:
    """Write S w (data - cube), and return its sum of squares."""
    total = 0.0
    for run in range(spectra.first.size):
        start, length = spectra.ends[run], spectra.ends[run + 1] - spectra.ends[run]
        for lane in each_pack(length):
            miss = load(spectra.data, start + lane) - load(cube, spectra.first[run] + lane)
            store(miss * load(spectra.weight, start + lane), out, start + lane)
        for mode in range(spectra.modes.shape[0]):
            along = splat(0.0)
            for lane in each_pack(length):
                along += load(out, start + lane) * load(spectra.modes, mode, start + lane)
            amount = team_sum(along)
            for lane in each_pack(length):
                at = start + lane
                store(load(out, at) - amount * load(spectra.modes, mode, at), out, at)
        squares = splat(0.0)
        for lane in each_pack(length):
            squares += load(out, start + lane) * load(out, start + lane)
        total += float(team_sum(squares))
    return total


@kernel
def _compare(model: Disc, theta: Doubles, stepped: int, out: Singles, rows: Singles) -> float:
    """Write the residual at theta, with one parameter stepped unless -1, and return chi-square."""
    values, grid = rows[_VALUES], model.grid
    for p in range(model.offset.size):
        value = model.offset[p]
        for i in range(model.n_shared):
            value += model.mapping[p, i] * (theta[i] + (model.steps[i] if i == stepped else 0.0))
        values[p] = value
    cube = rows[_CUBE, : grid.ny * grid.nx * grid.velocity.size]
    clear(cube)
    place_clouds(model.layout, grid, values, rows)
    add_clouds(grid, rows, 2 * model.layout.cosine.size, cube)
    return _whiten(model.spectra, cube, out)


@kernel
def _prior_miss(model: Disc, row: int, theta: Doubles) -> float:
    miss = -model.prior_targets[row]
    for i in range(model.n_shared):
        miss += model.prior_rows[row, i] * theta[i]
    return float(miss)


@kernel
def _evaluate(model: Disc, theta: Doubles, rows: Singles) -> float:
    total = -0.5 * _compare(model, theta, -1, rows[_RESIDUAL], rows) / model.temper
    for row in range(model.prior_targets.size):
        total -= 0.5 * _prior_miss(model, row, theta) ** 2
    return total + math.log(math.sin(rows[_VALUES, INC]))


@implements(ln_likelihood, Disc)
def _ln_likelihood(model: Disc, m: int, theta: Singles, out: Doubles, scratch: Scratch) -> None:
    point = scratch.products[0]
    for lane in range(out.size):
        for i in range(model.n_shared):
            point[i] = theta[i, lane]
        out[lane] = _evaluate(model, point, scratch.rows)


@implements(linearise, Disc)
def _linearise(
    model: Disc, m: int, theta: Doubles, gradient: Doubles, curvature: Doubles, scratch: Scratch
) -> float:
    size, rows, products = model.n_shared, scratch.rows, scratch.products
    ln_l = _evaluate(model, theta, rows)
    cotangent, n_voxels = 1.0 / math.tan(rows[_VALUES, INC]), model.spectra.data.size
    for i in range(size):
        row, residual = rows[_RESIDUAL + 1 + i], rows[_RESIDUAL]
        _compare(model, theta, i, row, rows)
        for lane in each_pack(n_voxels):
            store(load(residual, lane) - load(row, lane), row, lane)
    n_groups = size // GROUP + 1
    for group in range(n_groups):
        scratch.support[group, 0], scratch.support[group, 1] = 0, n_voxels
    gram(rows[_RESIDUAL:], n_groups, scratch.support, products)
    tilts = model.mapping[INC]
    for i in range(size):
        scale = 1.0 / (model.temper * model.steps[i])
        gradient[i] = products[1 + i, 0] * scale + cotangent * tilts[i]
        for j in range(i + 1):
            curvature[i, j] = products[1 + i, 1 + j] * scale / model.steps[j]
            curvature[i, j] += (1.0 + cotangent * cotangent) * tilts[i] * tilts[j]
    for k in range(model.prior_targets.size):
        miss, slopes = _prior_miss(model, k, theta), model.prior_rows[k]
        for i in range(size):
            gradient[i] -= miss * slopes[i]
            for j in range(i + 1):
                curvature[i, j] += slopes[i] * slopes[j]
    return ln_l


@implements(propose, Disc)
def _propose(
    model: Disc, m: int, parent: Doubles, starts: Doubles, stream: Stream, scratch: Scratch
) -> int:
    given = model.starts[: starts.shape[0]]
    for row in range(given.shape[0]):
        for i in range(given.shape[1]):
            starts[row, i] = given[row, i]
    return int(given.shape[0])


@implements(criterion, Disc)
def _criterion(model: Disc, m: int, theta: Doubles, best: float, scratch: Scratch) -> float:
    return -2.0 * best
