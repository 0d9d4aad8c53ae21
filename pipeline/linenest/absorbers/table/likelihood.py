"""A table model on its pixels, split into groups of regions that share no free value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse, special

from linenest.absorbers.model.grid import Grid
from linenest.absorbers.model.voigt import Model, Prediction, n_levels_for
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.direct import absorbed_range_kms
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import MARGIN_KMS, System
from linenest.absorbers.prepare.transitions import Choice
from linenest.absorbers.table.components import LEVEL, SHIFT, TERMS, ZERO, Component, Range, applies
from linenest.absorbers.table.parameters import (
    NOUGHT,
    ONE,
    ROAM_KMS,
    Parameters,
    to_places,
    to_values,
)
from linenest.arrays import Floats, Indices
from linenest.atomic import lyman
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest_kernels.backend.cache import cached_jit, ensure_compiled, run_compiled
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.models.table import model as layout
from linenest_kernels.models.table.likelihood import evaluate
from linenest_kernels.models.voigt.model import (
    CONTINUUM,
    FLUX,
    MODES,
    PLACEMENT,
    RESIDUAL,
    Absorber,
)

_WINGS = 6.0  # a line is computed in regions within so many times the range that it absorbs
_CHUNK = 1024  # pixels whose part of the curvature is summed together
_SLOTS = {
    LEVEL: {"level_at": "logn_at", "slope_at": "b_at"},
    ZERO: {"zero_at": "logn_at"},
    SHIFT: {"shift_at": "b_at"},
}


@functools.cache
def _evaluate() -> Any:
    return cached_jit(evaluate, Absorber, nogil=True, **OPTIONS)


@dataclass(frozen=True)
class Data:
    """The regions of a fit, with a range for each."""

    regions: Sequence[Region]
    ranges: Sequence[Range]
    line_list: LineList
    options: AbsorberOptions
    _grids: dict[tuple[int, ...], tuple[Absorber, Grid]] = field(default_factory=dict)

    def system(self, numbers: Sequence[int]) -> System:
        """Return some of the regions, as a system with no lines of its own."""
        choices = (Choice(self.line_list.by_ion["HI"][0], ""),)
        regions = tuple(self.regions[k] for k in numbers)
        return System(0.0, (-1.0, 1.0), MARGIN_KMS, ("HI",), choices, regions)

    @functools.cached_property
    def whole(self) -> System:
        return self.system(range(len(self.regions)))

    @functools.cached_property
    def ends_kms(self) -> Floats:
        """Each region's first and last pixel, as c ln(wavelength)."""
        return C_KMS * np.log([region.pixels["wave"][[0, -1]] for region in self.regions])

    def gridded(self, numbers: tuple[int, ...]) -> tuple[Absorber, Grid]:
        if numbers not in self._grids:
            system = self.system(numbers)
            self._grids[numbers] = Model.of(system, self.options).kernel, Grid.of(system)
        return self._grids[numbers]

    def meetings(self, row: Component) -> tuple[list[tuple[Transition, int]], Transition | None]:
        """Return the lines and regions in which a row may absorb, and its strongest line seen."""
        if row.ion in TERMS:
            anything = self.line_list.by_ion["HI"][0]
            met = [(anything, k) for k, r in enumerate(self.ranges) if applies(row, k + 1, r)]
            return met, anything if met else None
        lines, met, seen = row.lines(self.line_list), [], None
        roam_kms = C_KMS * np.nanmax(
            [ROAM_KMS / C_KMS, *np.abs(np.subtract(row.limits("z"), row.z))]
        )
        centres_kms = C_KMS * np.log([[line.wavelength_aa * (1.0 + row.z)] for line in lines])
        apart_kms = np.maximum(self.ends_kms[:, 0] - centres_kms, centres_kms - self.ends_kms[:, 1])
        if row.region:
            apart_kms[:, np.arange(len(self.regions)) != row.region - 1] = math.inf
        source, reach_kms = np.array([[row.logn, 0.0, row.b]]), math.inf
        for line, gaps_kms in zip(lines, apart_kms, strict=True):
            if gaps_kms.min() < _WINGS * reach_kms + roam_kms:  # weaker lines reach less far
                reach_kms = absorbed_range_kms(line, source, self.whole.fwhm_kms[1])[1]
                near = np.flatnonzero(gaps_kms < _WINGS * reach_kms + roam_kms).tolist()
                met += [(line, k) for k in near]
                seen = seen or (line if gaps_kms.min() < reach_kms else None)
        edge_kms = C_KMS * math.log(lyman.EDGE_AA * (1.0 + row.z))
        for k, (blue_kms, red_kms) in enumerate(self.ends_kms if row.ion == "HI" else ()):
            if blue_kms < edge_kms < red_kms and row.region in (0, k + 1):
                met += [(line, k) for line in lyman.continuum_lines()]
        return met, seen


class Problem:
    """A model's rows on some data. `known` is a problem with all but the last of these rows."""

    def __init__(self, rows: Sequence[Component], data: Data, known: Problem | None = None) -> None:
        self.rows, self.data = rows, data
        self.met: list[Any] = list(known.met) if known else []
        self.met += map(data.meetings, rows[len(self.met) :])
        self.seen: list[Transition | None] = [line for _, line in self.met]
        self.parameters = Parameters(rows, self.seen, data.whole.fwhm_kms[0], data.options)
        sources, n_regions = self.parameters.sources, len(data.regions)
        self.terms = np.array([(ONE, NOUGHT, NOUGHT, NOUGHT)] * n_regions, layout.TERMS)
        self.pivots_aa = np.ones(n_regions)
        links = set()
        for row, source, (met, _) in zip(rows, sources, self.met, strict=True):
            for k in {k for _, k in met}:
                links |= {(k, at) for at in source.tolist()[:4] if self.parameters.is_free[at]}
                for slot, name in _SLOTS.get(row.ion, {}).items():
                    if self.terms[k][slot] > ONE:
                        raise row.refusal(f"its region has another {row.ion} row. Keep one.")
                    self.terms[k][slot] = source[name]
                if row.ion == LEVEL:
                    self.pivots_aa[k] = row.wave_aa
        regions, values = np.array(list(links), int).reshape(-1, 2).T
        size = n_regions + len(self.parameters.start)
        graph = sparse.coo_array((np.ones(len(links)), (regions, n_regions + values)), (size, size))
        labels = sparse.csgraph.connected_components(graph, directed=False)[1]
        self.groups = [
            Group(self, *(np.flatnonzero(part == label) for part in np.split(labels, [n_regions])))
            for label in np.unique(labels[:n_regions])
        ]

    def predict(self, values: Floats, without: Sequence[int] = ()) -> Prediction:
        """Evaluate one point, with some rows left out, on all pixels."""
        starts = self.data.whole.starts
        out, ln_l = np.empty((3, starts[-1])), 0.0
        for group in self.groups:
            pixels = np.concatenate([np.arange(starts[k], starts[k + 1]) for k in group.regions])
            own, out[:, pixels] = group.predict(values, without)
            ln_l += own
        return Prediction(np.array([ln_l]), *out[:, None])

    def factor(self, values: Floats) -> Floats:
        """Return what the rows for the continuum multiply each pixel by."""
        whole = self.data.whole
        level, slope = (whole.by_region(values[self.terms[at]]) for at in _SLOTS[LEVEL])
        lever = whole.pixels["wave"] / whole.by_region(self.pivots_aa) - 1.0
        return np.asarray(level + slope * lever)


class Group:
    """Some regions and their free values. A position is the logit of each value's place in its
    prior, and the density is that of the posterior of the position, times the evidence.
    """

    def __init__(self, problem: Problem, regions: Indices, free: Indices) -> None:
        self.problem, self.regions, self.free = problem, tuple(regions.tolist()), free
        self.key, self.size = (self.regions, free.tobytes()), len(free)
        parameters = problem.parameters
        self._maps = parameters.maps[free]
        self._lower = to_places(self._maps, parameters.low[free])
        self._width = to_places(self._maps, parameters.high[free]) - self._lower

    @functools.cached_property
    def kernel(self) -> layout.Table:
        problem, parameters = self.problem, self.problem.parameters
        seen, grid = problem.data.gridded(self.regions)
        others = np.setdiff1d(np.arange(len(parameters.start)), self.free)
        order = np.concatenate([self.free, others])
        sources, terms = parameters.sources.copy(), problem.terms[list(self.regions)]
        for records in (sources, terms):
            for name in (name for name in records.dtype.names or () if name.endswith("_at")):
                records[name] = np.argsort(order)[records[name]]
        place = {k: index for index, k in enumerate(self.regions)}
        met = [
            (grid.cells[place[k]].place(index, line, line.wavelength_aa * (1.0 + row.z)), place[k])
            for index, row in enumerate(problem.rows)
            for line, k in problem.met[index][0]
            if k in place and row.ion not in TERMS
        ]
        met.sort(key=lambda each: (each[1], each[0][4]))  # which leaves the kernel little to sort
        lines = np.array([line for line, _ in met], PLACEMENT)
        least = parameters.by_row(np.fmin(parameters.low, parameters.start))[lines["species"], 2]
        cell_kms = max(cells.cell_kms for cells in grid.cells)
        system = problem.data.system(self.regions)
        pivots_aa = system.by_region(problem.pivots_aa[list(self.regions)])
        return layout.Table(
            n_shared=self.size,
            block_size=1,
            lower=np.append(self._lower, 0.0),
            upper=np.append(self._lower + self._width, 1.0),
            seen=seen._replace(
                n_levels=n_levels_for(cell_kms, max(least.min(initial=10.0), 0.25)),
                faintest=seen.faintest / 3.0,
            ),
            maps=self._maps,
            values=parameters.start[order],
            sources=sources,
            lines=lines,
            line_regions=np.array([k for _, k in met], np.int64),
            terms=terms,
            lever=(system.pixels["wave"] / pivots_aa - 1.0).astype(np.float32),
        )

    @functools.cached_property
    def _rows(self) -> Any:
        return np.zeros(self.kernel.rows_shape(self.size), np.float32)

    def _arguments(self, values: Floats, n_columns: int) -> list[Any]:
        slopes = np.zeros((len(values), self.size, n_columns), np.float32)
        return [
            self.kernel,
            np.ascontiguousarray(values),
            self._rows,
            np.empty(len(values)),
            slopes,
        ]

    def _call(self, values: Floats, n_columns: int) -> list[Any]:
        run_compiled(_evaluate(), *(arguments := self._arguments(values, n_columns)))
        return arguments[-2:]

    def load(self, announce: Callable[[], None]) -> None:
        ensure_compiled(_evaluate(), self._arguments(np.zeros((0, self.size)), 0), announce)

    def predict(self, values: Floats, without: Sequence[int] = ()) -> tuple[float, Floats]:
        """Return ln L, and by pixel the transmission, the continuum and the residual."""
        arguments = self._arguments(values[None, self.free], 0)
        if len(without):
            arguments[0] = self.kernel._replace(sources=self.kernel.sources.copy())
            arguments[0].sources["logn_offset"][list(without)] -= 25.0
        run_compiled(_evaluate(), *arguments)
        by_pixel = self._rows[[FLUX, CONTINUUM, RESIDUAL], : len(self.kernel.lever)]
        return float(arguments[3][0]), by_pixel

    def position_of(self, values: Floats) -> Floats:
        shares = (to_places(self._maps, values) - self._lower) / self._width
        return np.asarray(special.logit(np.clip(shares, 1e-7, 1.0 - 1e-7)))

    def values_at(self, positions: Floats) -> Floats:
        return self._mapped(positions)[0]

    def _mapped(self, positions: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the values and their slopes, and ln of the prior with its slopes."""
        shares = special.expit(np.clip(positions, -30.0, 30.0))
        values, slopes = to_values(self._maps, self._lower + self._width * shares)
        spread = shares * (1.0 - shares)
        ln_prior = np.sum(2.0 * np.log(np.maximum(shares, 1.0 - shares)) - np.abs(positions), -1)
        return values, slopes * self._width * spread, ln_prior, 1.0 - 2.0 * shares

    def density(self, positions: Floats, *, with_gradient: bool = True) -> tuple[Floats, Floats]:
        """Return ln of the density at each row of positions, and its gradient."""
        values, slopes, ln_prior, tilt = self._mapped(positions)
        ln_l, gradient = self._call(values, int(with_gradient))
        gradient = gradient[..., 0] * slopes + tilt if with_gradient else tilt
        return np.fmax(ln_l + ln_prior, -1e30), gradient

    def expand(self, position: Floats, prior_power: float = 1.0) -> tuple[float, Floats, Floats]:
        """Return ln of the density at one position, its gradient and Gauss-Newton's curvature."""
        values, slopes, ln_prior, tilt = self._mapped(position)
        n_pixels, curvature = len(self.kernel.lever), np.zeros((self.size, self.size))
        (ln_l,), (jacobian,) = self._call(values[None], n_pixels)
        pull = slopes * (jacobian @ self._rows[RESIDUAL, :n_pixels])
        # A line touches few pixels, so each run of pixels has few values to multiply.
        for first in range(0, n_pixels, _CHUNK):
            part = jacobian[:, first : first + _CHUNK]
            (touched,) = np.nonzero(np.abs(part).max(axis=1) > 1e-6)
            part = part[touched].astype(float)
            curvature[np.ix_(touched, touched)] += part @ part.T
        along = np.hstack(
            [
                jacobian[:, first:last] @ self._rows[MODES : MODES + n_modes, first:last].T
                for first, last, n_modes in self.kernel.seen.regions[["first", "last", "n_modes"]]
            ],
            dtype=float,
        )
        # What the continuum can imitate is taken out, less a little for rounding.
        curvature = (curvature - (1.0 - 1e-5) * along @ along.T) * np.outer(slopes, slopes)
        of_prior = np.maximum(prior_power * 0.5 * (1.0 + tilt * tilt), np.minimum(-pull * tilt, 1))
        curvature[np.diag_indices(self.size)] += of_prior
        return float(ln_l + prior_power * ln_prior), pull + prior_power * tilt, curvature
