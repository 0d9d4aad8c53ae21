"""From a system in physical units to the kernels' model, and what that model predicts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.priors import SourcePrior, continuum_range
from linenest.absorbers.system import System
from linenest.atomic.instrument import SIGMA_PER_FWHM, Floats, footprint, weight_series
from linenest.atomic.lines import C_KMS, Transition
from linenest_kernels.cache import cached_jit, run_compiled
from linenest_kernels.jit import OPTIONS, Singles
from linenest_kernels.voigt import readout
from linenest_kernels.voigt.grid import MAX_STEPS_PER_B
from linenest_kernels.voigt.model import (
    BLOCK_SIZE,
    CELLS_PER_SIGMA,
    LOGN_UNIT,
    PAD,
    PLACEMENT,
    PRIOR,
    TAP_VECTOR,
    Absorber,
)

_ANYWHERE = (-math.inf, math.inf)
_SPILL_KMS = 2000.0  # a line this far outside a region may still reach into it
_WIDTH_CELL_KMS, _WIDTH_MARGIN_KMS = 32.0, 2000.0  # the grid for equivalent widths


@functools.cache
def compiled(function: Callable[..., Any]) -> Any:
    """Return a function of `voigt.readout`, compiled."""
    return cached_jit(function, nogil=True, **OPTIONS)


@dataclass(frozen=True)
class Model:
    """A point is the shared parameters, then each component's block in `prior`'s coordinates."""

    system: System
    prior: SourcePrior
    kernel: Absorber

    @classmethod
    def of(cls, system: System, options: AbsorberOptions) -> Model:
        strongest = system.used[0]
        prior = SourcePrior.of(strongest, options.logn_range, options.b_range, options.method)
        filler_prior = SourcePrior.of(
            strongest, options.filler_logn_range, options.filler_b_range, options.method
        )
        grid = _Grid.of(system)
        levels = continuum_range(options)
        basis, continuum_box = _continuum(system, levels)
        boxes = [continuum_box]
        if len(grid.weights) > 1:
            boxes.append(np.array([[-1.0], [1.0]]))
        boxes += [filler_prior.box((0.0, grid.length_kms))] * options.fillers
        lower, upper = np.hstack([*boxes, prior.box(system.window_kms)])
        placements = grid.lines + (grid.fillers if options.fillers else [])
        least_b_kms = min(prior.b_range_kms[0], filler_prior.b_range_kms[0], options.limit_b)
        error = system.pixels["error"]
        kernel = Absorber(
            n_shared=len(lower) - BLOCK_SIZE,
            block_size=BLOCK_SIZE,
            lower=np.ascontiguousarray(lower),
            upper=np.ascontiguousarray(upper),
            n_fillers=options.fillers,
            n_lines=len(grid.lines),
            placements=np.array(placements, PLACEMENT),
            priors=np.array([prior.record(), filler_prior.record()], PRIOR),
            n_levels=_n_levels(grid.cell_kms, least_b_kms),
            pixel_after=np.searchsorted(grid.first_cell, np.arange(grid.n_cells + 1)),
            first_cell=grid.first_cell,
            n_taps=grid.n_taps,
            weights=grid.weights,
            level=0.5 * (levels[0] + levels[1]),
            basis=basis,
            flux=np.ascontiguousarray(system.pixels["flux"]),
            precision=1.0 / error,
            ln_norm=-float(np.log(math.sqrt(2.0 * math.pi) * error.astype(float)).sum()),
        )
        return cls(system, prior, kernel)

    def point(self, shared: Floats, sources: Floats) -> Floats:
        """Join shared parameters to components, given as (n, m, 3) of log N, velocity and b."""
        blocks = self.prior.to_blocks(sources).reshape(len(sources), BLOCK_SIZE * sources.shape[1])
        shared = np.broadcast_to(shared, (*blocks.shape[:-1], self.kernel.n_shared))
        return np.concatenate([shared, blocks], axis=-1)

    def sources(self, points: Floats) -> Floats:
        """Return the components of points, shape (n, m, 3): log N, velocity and b."""
        blocks = points[:, self.kernel.n_shared :]
        shape = len(points), blocks.shape[1] // BLOCK_SIZE, BLOCK_SIZE
        return self.prior.to_sources(blocks.reshape(shape))

    def fluxes(self, points: Floats) -> Floats:
        """Return the flux in each pixel for points, shape (n, parameters), of one size."""
        return _read_out(readout.predict_fluxes, self.kernel, points, len(self.kernel.flux))

    def widths_aa(self, points: Floats) -> Floats:
        """Return the rest equivalent width of each used line, unblended, shape (n, lines)."""
        blocks = points[:, self.kernel.n_shared :]
        widths_kms = _read_out(readout.measure_widths, self._apart, blocks, self._apart.n_lines)
        return widths_kms * [line.wavelength_aa / C_KMS for line in self.system.used]

    @functools.cached_property
    def _apart(self) -> Absorber:
        """The used lines, each in a region of its own."""
        (low, high), lines = self.system.window_kms, self.system.used
        n_cells = math.ceil((high - low + 2.0 * _WIDTH_MARGIN_KMS) / _WIDTH_CELL_KMS)
        placements = []
        for index, line in enumerate(lines):
            first = PAD + index * (n_cells + 2 * PAD)
            origin = first + (_WIDTH_MARGIN_KMS - low) / _WIDTH_CELL_KMS
            placements.append(_placement(line, first, first + n_cells, _WIDTH_CELL_KMS, origin))
        return self.kernel._replace(
            n_shared=0,
            n_fillers=0,
            n_lines=len(lines),
            placements=np.array(placements, PLACEMENT),
            n_levels=_n_levels(_WIDTH_CELL_KMS, 0.5),
            pixel_after=np.zeros(len(lines) * (n_cells + 2 * PAD), np.int64),
        )


def readout_arguments(kernel: Absorber, points: Floats, n_out: int) -> tuple[Any, ...]:
    size = points.shape[1]
    rows: Singles = np.empty(kernel.rows_shape(size), np.float32)
    m = (size - kernel.n_shared) // BLOCK_SIZE
    return kernel, m, np.array(points, np.float64, order="C"), rows, np.empty((len(points), n_out))


def _read_out(function: Callable[..., Any], kernel: Absorber, points: Floats, n: int) -> Floats:
    arguments = readout_arguments(kernel, points, n)
    run_compiled(compiled(function), *arguments)
    return np.asarray(arguments[-1])


def _n_levels(cell_kms: float, least_b_kms: float) -> int:
    return max(math.ceil(math.log2(MAX_STEPS_PER_B * cell_kms / least_b_kms)), 0)


def _placement(
    line: Transition, first: int, last: int, cell_kms: float, origin: float, gate: Pair = _ANYWHERE
) -> tuple[float, ...]:
    strength_kms = 10.0**LOGN_UNIT * line.area_kms_cm2 / math.sqrt(math.pi)
    return first, last, cell_kms, origin, *gate, strength_kms, line.damping_kms


def _continuum(system: System, levels: Pair) -> tuple[Singles, Floats]:
    """Return a term for the level of each region, and the terms' limits."""
    region, reach = system.pixels["region"], 0.5 * (levels[1] - levels[0])
    if reach == 0.0:  # one idle term, since a sampler needs a parameter even with no absorber
        return np.zeros((1, len(region)), np.float32), np.array([[-1.0], [1.0]])
    basis = (region == np.unique(region)[:, None]).astype(np.float32)
    return basis, np.outer([-reach, reach], np.ones(len(basis)))


@dataclass(frozen=True)
class _Grid:
    """The cells of all regions, the lines on them and the pixels' weights."""

    cell_kms: float
    n_cells: int
    length_kms: float  # of the regions end to end, along which a filler's position is measured
    lines: list[tuple[float, ...]]
    fillers: list[tuple[float, ...]]
    first_cell: Any
    n_taps: int
    weights: Singles

    @classmethod
    def of(cls, system: System) -> _Grid:
        cell_kms = system.fwhm_kms[0] * SIGMA_PER_FWHM / CELLS_PER_SIGMA
        sigmas = CELLS_PER_SIGMA, CELLS_PER_SIGMA * system.fwhm_kms[1] / system.fwhm_kms[0]
        pixels, strongest = system.pixels, system.used[0]
        low, high = (
            system.velocity_kms(strongest, pixels[edge]) / cell_kms
            for edge in ("wave_low", "wave_high")
        )
        own_first, n_taps = footprint(low, high, sigmas[1])
        series = weight_series(low - own_first, high - own_first, n_taps, sigmas)
        weights = np.zeros((*series.shape[:2], -(-n_taps // TAP_VECTOR) * TAP_VECTOR), np.float32)
        weights[..., :n_taps] = series

        centres = system.velocity_kms(strongest, _observed_aa(system.lines, system.z)) / cell_kms
        first_cell, n_cells, length_kms = np.empty_like(own_first), 0, 0.0
        lines, fillers = [], []
        for region in np.unique(pixels["region"]):
            start, stop = np.searchsorted(pixels["region"], [region, region + 1])
            first, shift = n_cells + PAD, n_cells + 2 * PAD - own_first[start]
            first_cell[start:stop] = own_first[start:stop] + shift
            last = first_cell[stop - 1] + n_taps + PAD
            for line, centre in zip(system.lines, centres + shift, strict=True):
                blue, red = centre + np.array(system.window_kms) / cell_kms
                if max(first - red, blue - last) * cell_kms < _SPILL_KMS:
                    lines.append(_placement(line, first, last, cell_kms, centre))
            gate = length_kms, length_kms + (high[stop - 1] - low[start]) * cell_kms
            origin = low[start] + shift - length_kms / cell_kms
            fillers.append(_placement(strongest, first, last, cell_kms, origin, gate))
            n_cells, length_kms = int(last + PAD), gate[1]
        return cls(cell_kms, n_cells, length_kms, lines, fillers, first_cell, n_taps, weights)


def _observed_aa(lines: Sequence[Transition], z: float) -> Floats:
    return np.array([line.wavelength_aa * (1.0 + z) for line in lines])
