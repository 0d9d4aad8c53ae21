"""From a system in physical units to the kernels' model, and what that model predicts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from linenest.absorbers.entries import call
from linenest.absorbers.model.grid import Cells, Grid, Zone, roaming_limits
from linenest.absorbers.model.population import TYPICAL_AREA_KMS, ln_system_density
from linenest.absorbers.model.priors import Layout, SourcePrior
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.system import System
from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest_kernels.backend.jit import Singles
from linenest_kernels.models.voigt import readout
from linenest_kernels.models.voigt.grid import MAX_STEPS_PER_B
from linenest_kernels.models.voigt.model import (
    COLUMN,
    MAX_MODES,
    PAD,
    PLACEMENT,
    REGION,
    SOURCE_SIZE,
    SPECIES,
    WIDTH,
    Absorber,
)

# Wings are cut off at this share of the least error, within these optical depths.
_UNSEEN, _FAINTEST = 0.01, (3e-5, 1e-3)
_N_UNSETTLED = 3  # the last components of a guess, which the search tries anew
_WIDTH_CELL_KMS, _WIDTH_MARGIN_KMS = 32.0, 2000.0  # the grid for equivalent widths


class Prediction(NamedTuple):
    """By point, and then by pixel."""

    ln_likelihood: Floats
    passed: Floats  # the share of the continuum that the sources let through
    continuum: Floats  # the best for that point
    residual: Floats  # whitened


@dataclass(frozen=True)
class Model:
    """A point is the levels and the resolution, if sampled, the fillers and then the components.

    Sources have shape (points, components, ions, 3), of log N, velocity and b.
    """

    system: System
    layout: Layout
    filler_prior: SourcePrior
    zones: list[Zone]
    kernel: Absorber
    can_relabel: ClassVar[bool] = True  # interlopers could be the very components of one line

    @classmethod
    def of(cls, system: System, options: AbsorberOptions, ratios: Floats | None = None) -> Model:
        """`ratios` are those expected, in dex, of each ion's column to the first's."""
        strongest, grid = system.strongest, Grid.of(system)
        ratios = np.zeros(len(strongest)) if ratios is None else ratios
        layout = Layout.of(strongest, ratios, system.fwhm_kms[0], options)
        filler_prior = SourcePrior.of(
            strongest[0],
            options.filler_logn_range,
            options.filler_b_range,
            system.fwhm_kms[0],
            options.preset,
        )
        if system.is_damped and options.finds_neighbours and not options.filler_logn_range:
            # A damped line just outside the window is this one, moved by the forest on its flanks.
            least, most = filler_prior.logn_range
            most = min(most, math.log10(1e6 * TYPICAL_AREA_KMS / strongest[0].area_kms_cm2))
            filler_prior = replace(filler_prior, logn_range=(least, most))
        lines, (fillers, zones) = grid.place_lines(system), grid.place_fillers(system)
        basis, boxes = _levels(system, options)
        if system.fwhm_range_kms:
            boxes = np.hstack([boxes, [[-1.0], [1.0]]])
        lower, upper = np.concatenate([boxes, layout.box(system.window_kms)], axis=1)
        least_b_kms = min(layout.priors[0].b_range_kms[0], filler_prior.b_range_kms[0])
        least_error = min(
            region.noise.scale * float(region.pixels["error"].min()) for region in system.regions
        )
        widest_cell_kms = max(stretch.cell_kms for stretch in grid.cells)
        n_widest = max(stretch.last - stretch.first for stretch in grid.cells)
        kernel = Absorber(
            n_shared=boxes.shape[1],
            block_size=layout.size,
            lower=np.ascontiguousarray(lower),
            upper=np.ascontiguousarray(upper),
            guess=np.zeros(boxes.shape[1]),
            n_settled=0,
            n_fillers=0,
            n_roaming=0,
            n_lines=len(lines),
            placements=np.array(lines + fillers, PLACEMENT),
            species=_species(layout, filler_prior),
            heat_at=layout.heat_at,
            faintest=max(min(_UNSEEN * least_error, _FAINTEST[1]), _FAINTEST[0]),
            n_levels=n_levels_for(widest_cell_kms, min(least_b_kms, options.limit_b or math.inf)),
            n_widest=n_widest | 31,  # rounded up, so that like systems can share a workspace
            pixel_after=np.searchsorted(grid.first_cell, np.arange(grid.n_cells + 1)),
            first_cell=grid.first_cell,
            n_taps=grid.n_taps,
            weights=grid.weights,
            basis=basis,
            **_data(system, 0.5 * sum(options.levels) if options.levels else 1.0),
        )
        model = cls(system, layout, filler_prior, zones, kernel)
        if not options.fillers:
            return model
        return model.with_fillers(roaming_limits(zones, options), n_roaming=options.fillers)

    @property
    def n_nuisances(self) -> int:
        return self.kernel.n_shared - SOURCE_SIZE * self.kernel.n_fillers

    @property
    def filler_limits_kms(self) -> list[Pair]:
        kernel = self.kernel
        places = range(self.n_nuisances + 1, kernel.n_shared, SOURCE_SIZE)
        return [(kernel.lower.item(at), kernel.upper.item(at)) for at in places]

    def with_fillers(self, limits_kms: Sequence[Pair], n_roaming: int = 0) -> Model:
        """Return the model with these fillers, each between two places, instead of its own."""
        kernel, first = self.kernel, self.n_nuisances
        if not (limits_kms or kernel.n_fillers):
            return self
        lower, upper = kernel.lower.tolist(), kernel.upper.tolist()
        boxes = self.filler_prior.box((0.0, 1.0)).tolist()
        for end, (limits, (column, _, width)) in enumerate(zip((lower, upper), boxes, strict=True)):
            limits[first : kernel.n_shared] = [
                limit for span in limits_kms for limit in (column, span[end], width)
            ]
        n_shared = first + SOURCE_SIZE * len(limits_kms)
        return self.changed(
            n_shared=n_shared,
            lower=np.array(lower),
            upper=np.array(upper),
            guess=np.array([0.5 * (lower[k] + upper[k]) for k in range(n_shared)]),
            n_fillers=len(limits_kms),
            n_roaming=n_roaming,
        )

    def changed(self, **fields: Any) -> Model:
        """Return the model with some of its kernel's fields replaced."""
        kernel = self.kernel._replace(**fields)
        return type(self)(self.system, self.layout, self.filler_prior, self.zones, kernel)

    def started_from(self, point: Floats) -> Model:
        """Return the model with a good fit to search from, and little search far below it."""
        m = (len(point) - self.kernel.n_shared) // self.layout.size
        return self.changed(guess=np.array(point), n_settled=max(m - _N_UNSETTLED, 0))

    def dimmed(self, passed: Floats) -> Model:
        """Return the model with a fixed absorption folded into its continuum."""
        kernel, factor = self.kernel, passed.astype(np.float32)
        return self.changed(
            level=kernel.level * factor, basis=kernel.basis * factor, modes=kernel.modes * factor
        )

    def flat(self) -> Model:
        """Return the model with each ion's own log N and b as its parameters."""
        return self._flat

    @functools.cached_property
    def _flat(self) -> Model:
        layout = self.layout.flat()
        species = _species(layout, self.filler_prior)
        kernel = self.kernel._replace(block_size=layout.size, species=species, heat_at=0)
        return type(self)(self.system, layout, self.filler_prior, self.zones, kernel)

    def point(self, shared: Floats, sources: Floats) -> Floats:
        """Join shared parameters to sources."""
        first, size = self.kernel.n_shared, self.layout.size * sources.shape[1]
        points = np.empty((len(sources), first + size))
        points[:, :first] = shared
        points[:, first:] = self.layout.to_blocks(sources).reshape(len(sources), size)
        return points

    def sources(self, points: Floats) -> Floats:
        blocks, size = points[:, self.kernel.n_shared :], self.layout.size
        return self.layout.to_sources(blocks.reshape(len(points), blocks.shape[1] // size, size))

    def ln_clumping(self, sources: Floats) -> Floats:
        """Return ln of the prior of the components' velocities, over the kernels' even one."""
        m, (low, high) = sources.shape[1], self.system.window_kms
        ln_even = math.lgamma(m + 1.0) - m * math.log(high - low)
        return np.asarray(ln_system_density(sources[:, :, 0], (low, high)) - ln_even)

    def fillers(self, points: Floats) -> Floats:
        """Return log N, the place along the fillers' axis and b, shape (points, fillers, 3)."""
        blocks = points[:, self.n_nuisances : self.kernel.n_shared]
        shape = len(points), self.kernel.n_fillers, SOURCE_SIZE
        return self.filler_prior.to_sources(blocks.reshape(shape))

    def zone_of(self, place_kms: float) -> Zone:
        return min(
            self.zones, key=lambda zone: max(zone.low_kms - place_kms, place_kms - zone.high_kms)
        )

    def predict(self, points: Floats) -> Prediction:
        """Evaluate points, shape (n, parameters), of one size."""
        n = len(self.kernel.flux)
        out = _read_out(readout.predict_pixels, self.kernel, points, 1 + 3 * n)
        return Prediction(out[:, 0], out[:, 1 : 1 + n], out[:, 1 + n : -n], out[:, -n:])

    def fillers_alone(self, point: Floats) -> Floats:
        """Return what each filler of a point lets through, shape (fillers, pixels)."""
        blocks = point[self.n_nuisances : self.kernel.n_shared].reshape(-1, SOURCE_SIZE)
        if not len(blocks):
            return np.ones((0, len(self.kernel.flux)))
        points = np.hstack([np.tile(point[: self.n_nuisances], (len(blocks), 1)), blocks])
        return self.with_fillers([(0.0, 1.0)]).predict(points).passed

    def sources_alone(self, point: Floats, sources: Floats) -> Floats:
        """Return what sources let through at a point's resolution, shape (points, pixels)."""
        bare = self.with_fillers([]).flat()
        return bare.predict(bare.point(point[: self.n_nuisances], sources)).passed

    def widths_aa(self, sources: Floats) -> Floats:
        """Return the rest equivalent width of each used line, unblended, shape (points, lines)."""
        apart = self._apart
        points = apart.point(np.empty(0), sources)
        widths_kms = _read_out(readout.measure_widths, apart.kernel, points, apart.kernel.n_lines)
        return widths_kms * [line.wavelength_aa / C_KMS for line in self.system.used]

    @functools.cached_property
    def _apart(self) -> Model:
        """The used lines, each in a region of its own."""
        (low, high), lines = self.system.window_kms, self.system.used
        n_cells = math.ceil((high - low + 2.0 * _WIDTH_MARGIN_KMS) / _WIDTH_CELL_KMS)
        placements = []
        for index, line in enumerate(lines):
            first = PAD + index * (n_cells + 2 * PAD)
            origin = first + (_WIDTH_MARGIN_KMS - low) / _WIDTH_CELL_KMS
            cells = Cells(first, first + n_cells, _WIDTH_CELL_KMS, 1.0, origin, 0.0)
            placements.append(cells.place(self.system.ions.index(line.ion), line, 1.0))
        return self.flat().changed(
            n_shared=0,
            n_fillers=0,
            n_lines=len(lines),
            placements=np.array(placements, PLACEMENT),
            faintest=_FAINTEST[0],
            n_levels=n_levels_for(_WIDTH_CELL_KMS, 0.5),
            n_widest=n_cells,
            pixel_after=np.zeros(len(lines) * (n_cells + 2 * PAD), np.int64),
        )


def readout_arguments(kernel: Absorber, points: Floats, n_out: int) -> tuple[Any, ...]:
    size = points.shape[1]
    rows: Singles = np.empty(kernel.rows_shape(size), np.float32)
    m = (size - kernel.n_shared) // kernel.block_size
    return kernel, m, np.ascontiguousarray(points, np.float64), rows, np.empty((len(points), n_out))


def _read_out(function: Callable[..., Any], kernel: Absorber, points: Floats, n: int) -> Floats:
    arguments = readout_arguments(kernel, points, n)
    call(function, *arguments)
    return np.asarray(arguments[-1])


def n_levels_for(cell_kms: float, least_b_kms: float) -> int:
    return max(math.ceil(math.log2(MAX_STEPS_PER_B * cell_kms / least_b_kms)), 0)


@functools.lru_cache(64)
def _species(layout: Layout, filler_prior: SourcePrior) -> Any:
    return np.array([*layout.records(), (COLUMN, WIDTH, *filler_prior.record(), 0, 0)], SPECIES)


def _data(system: System, level: float) -> dict[str, Any]:
    """Return the kernel's fields for the flux, its noise and its continuum."""
    regions, starts = system.regions, system.starts
    error = system.pixels["error"] * system.by_region([region.noise.scale for region in regions])
    modes, records = np.zeros((MAX_MODES, len(error)), np.float32), []
    for region, first, last in zip(regions, starts, starts[1:], strict=False):
        n_modes = len(region.continuum.modes)
        modes[:n_modes, first:last] = region.continuum.modes
        records.append(
            (first, last, n_modes, region.noise.gain, region.noise.decay, region.line_weight)
        )
    return {
        "regions": np.array(records, REGION),
        "level": np.concatenate(
            [level * region.continuum.level for region in regions], dtype=np.float32
        ),
        "modes": modes,
        "flux": np.ascontiguousarray(system.pixels["flux"]),
        "precision": (1.0 / error).astype(np.float32),
        "ln_norm": -float(np.log(math.sqrt(2.0 * math.pi) * error).sum()),
    }


def _levels(system: System, options: AbsorberOptions) -> tuple[Singles, Floats]:
    """Return a term for each sampled level of the continuum, and the terms' limits."""
    region, (low, high) = system.pixels["region"], options.levels or (1.0, 1.0)
    n_terms = 0 if low == high else len(system.regions) if options.preset.local_continuum else 1
    if not n_terms:
        return np.empty((0, len(region)), np.float32), np.empty((2, 0))
    basis = np.minimum(region, n_terms - 1) == np.arange(n_terms)[:, None]
    return basis.astype(np.float32), np.outer([-0.5, 0.5], np.full(n_terms, high - low))
