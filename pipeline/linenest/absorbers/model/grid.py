"""The cells of a system's regions, where its lines fall on them, and the pixels' weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linenest.absorbers.model.population import (
    FOLLOWED,
    companion_rate,
    gap_density,
    interloper_rate,
)
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import MARGIN_KMS, Companion, System
from linenest.arrays import Floats
from linenest.atomic import lyman
from linenest.atomic.instrument import SIGMA_PER_FWHM, footprint, pixel_weights, weight_series
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest_kernels.backend.jit import Singles
from linenest_kernels.models.voigt.model import CELLS_PER_SIGMA, LOGN_UNIT, PAD, TAP_VECTOR

_SPILL_KMS = 2000.0  # a line this far outside a region may still reach into it
Placement = tuple[float, ...]


@dataclass(frozen=True)
class Cells:
    """One region's stretch of the grid."""

    first: int
    last: int
    cell_kms: float
    blue_aa: float  # the edge of its first pixel
    blue_cell: float  # where that lies
    length_kms: float  # of its pixels

    def place(
        self,
        species: int,
        line: Transition,
        zero_aa: float,
        gate_kms: Pair = (-math.inf, math.inf),
        boost: float = 1.0,
    ) -> Placement:
        """Return the kernels' `PLACEMENT` of a line whose velocities are counted from `zero_aa`."""
        origin = self.blue_cell + C_KMS * math.log(zero_aa / self.blue_aa) / self.cell_kms
        strength_kms = boost * 10.0**LOGN_UNIT * line.area_kms_cm2 / math.sqrt(math.pi)
        where = species, self.first, self.last, self.cell_kms, origin
        return *where, *gate_kms, strength_kms, line.damping_kms, line.spread_kms

    def meets(self, centre_aa: float, range_kms: Pair, slack_kms: float) -> bool:
        offset_kms = C_KMS * math.log(centre_aa / self.blue_aa)
        blue_kms, red_kms = offset_kms + range_kms[0], offset_kms + range_kms[1]
        return max(-red_kms, blue_kms - self.length_kms) < slack_kms


@dataclass(frozen=True)
class Zone:
    """A stretch of the axis along which fillers lie: a region, or velocities of a known ion."""

    low_kms: float
    high_kms: float
    ion: str  # empty for interlopers
    line: Transition  # the strongest, for which a filler's place and log N are reported
    zero_aa: float  # where a filler's strongest line would be at 0 km/s
    rate: float  # of clumps, per km/s

    def wave_aa(self, place_kms: Floats) -> Floats:
        return np.asarray(self.zero_aa * np.exp(place_kms / C_KMS))


@dataclass(frozen=True)
class Grid:
    cells: list[Cells]
    first_cell: NDArray[np.int64]
    n_taps: int
    weights: Singles

    @classmethod
    def of(cls, system: System) -> Grid:
        free = system.fwhm_range_kms
        steps_kms = [
            (free[0] if free else float(region.pixels["fwhm_kms"].min()))
            * (SIGMA_PER_FWHM / CELLS_PER_SIGMA)
            for region in system.regions
        ]
        edges = [_edges(*pair, free) for pair in zip(system.regions, steps_kms, strict=True)]
        n_taps = max(footprint(*edge)[1] for edge in edges)
        cells, first_cells, series, n_cells = [], [], [], 0
        for region, cell_kms, (low, high, _) in zip(system.regions, steps_kms, edges, strict=True):
            own_first = footprint(low, high, 0.0, n_taps)[0]
            bounds = low - own_first, high - own_first, n_taps, cell_kms
            if free:
                series.append(weight_series(free, *bounds))
            else:
                series.append(
                    pixel_weights(region.resolution, region.pixels["wave"], *bounds)[None]
                )
            shift = n_cells + 2 * PAD - int(own_first[0])
            first_cells.append(own_first + shift)
            first, last = n_cells + PAD, int(own_first[-1]) + shift + n_taps + PAD
            blue_aa = float(region.pixels["wave_low"][0])
            cells.append(Cells(first, last, cell_kms, blue_aa, shift, float(high[-1]) * cell_kms))
            n_cells = last + PAD
        shape = max(map(len, series)), system.starts[-1], -(-n_taps // TAP_VECTOR) * TAP_VECTOR
        weights = np.zeros(shape, np.float32)
        for start, terms in zip(system.starts, series, strict=False):
            weights[: len(terms), start : start + terms.shape[1], :n_taps] = terms
        return cls(cells, np.concatenate(first_cells), n_taps, weights)

    @property
    def n_cells(self) -> int:
        return self.cells[-1].last + PAD

    def place_lines(self, system: System) -> list[Placement]:
        """Place every line of the fitted ions that falls among the pixels, used or not."""
        placements = []
        for species, ion in enumerate(system.ions):
            meetings = self._meetings(system, _lines_of(system, ion), _SPILL_KMS)
            if ion == "HI":
                meetings += self._lyman_continuum(system)
            placements += [cells.place(species, line, at_aa) for line, at_aa, cells in meetings]
        return placements

    def _lyman_continuum(self, system: System) -> list[tuple[Transition, float, Cells]]:
        """Return the opacity beyond the last Lyman line, in the regions that cross its edge."""
        edge_aa = lyman.edge_aa(system.used, system.z)
        return [
            (line, centre_aa, cells)
            for cells in self.cells
            if edge_aa and cells.meets(edge_aa, (0.0, 0.0), 0.0)
            for line in lyman.continuum_lines()
            if cells.meets(
                centre_aa := line.wavelength_aa * (1.0 + system.z),
                system.window_kms,
                3.0 * line.spread_kms,
            )
        ]

    def place_fillers(self, system: System) -> tuple[list[Placement], list[Zone]]:
        """Lay out the fillers' axis: the regions end to end, then each ion's window and margins.

        A fitted ion has fillers in the margins alone, and a companion has them throughout.
        """
        species, strongest = len(system.ions), system.strongest
        placements, zones, end_kms = [], [], 0.0
        for stretch, region in zip(self.cells, system.regions, strict=True):
            gate = end_kms, end_kms + stretch.length_kms
            zero_aa = stretch.blue_aa * math.exp(-end_kms / C_KMS)
            zones.append(Zone(*gate, "", strongest[0], zero_aa, interloper_rate(region)))
            placements += [
                cells.place(species, strongest[0], zones[-1].zero_aa, gate)
                for cells in self.cells  # another arm may see the same wavelengths
                if cells.meets(stretch.blue_aa, (0.0, stretch.length_kms), 0.0)
            ]
            end_kms = gate[1]
        (low, high), margin = system.window_kms, system.margin_kms
        # Beyond its window, an ion with one line is like any interloper.
        fitted = [_lines_of(system, ion) for ion in system.ions if len(system.used_of(ion)) > 1]
        for known in (*fitted, *system.companions):
            first = (system.used_of(known.lines[0].ion) if known in fitted else known.lines)[0]
            gate = end_kms, end_kms + high - low + 2.0 * margin
            ratio = math.exp((low - margin - end_kms) / C_KMS)
            boost = strongest[0].area_kms_cm2 / first.area_kms_cm2
            placements += [
                cells.place(species, line, centre_aa * ratio, gate, boost)
                for line, centre_aa, cells in self._meetings(system, known, margin)
            ]
            zero_aa = first.wavelength_aa * (1.0 + known.z) * ratio
            spans, rate = [gate], companion_rate(system, known.z)
            if known in fitted:
                spans = [(at, at + margin) for at in (gate[0], gate[1] - margin)]
                rate = FOLLOWED * float(gap_density(np.array(high - low)))
            zones += [Zone(*span, first.ion, first, zero_aa, rate) for span in spans]
            end_kms = gate[1]
        return placements, zones

    def _meetings(
        self, system: System, known: Companion, slack_kms: float
    ) -> list[tuple[Transition, float, Cells]]:
        return [
            (line, line.wavelength_aa * (1.0 + known.z), cells)
            for line in known.lines
            for cells in self.cells
            if cells.meets(
                line.wavelength_aa * (1.0 + known.z),
                system.window_kms,
                min(slack_kms, MARGIN_KMS)
                if line.is_minor and line not in system.used
                else slack_kms,
            )
        ]


def _lines_of(system: System, ion: str) -> Companion:
    lines = tuple(choice.line for choice in system.choices if choice.line.ion == ion)
    return Companion(lines, system.z)


def _edges(region: Region, cell_kms: float, free: Pair | None) -> tuple[Floats, Floats, float]:
    """Return the pixels' edges from the first, and the reach of the blur, all in cells."""
    pixels, resolution = region.pixels, Resolution.constant(free[1]) if free else region.resolution
    low, high = (
        (C_KMS / cell_kms) * np.log(pixels[edge] / pixels["wave_low"][0])
        for edge in ("wave_low", "wave_high")
    )
    return low, high, float(resolution.reach_kms(pixels["wave"]).max()) / cell_kms


def roaming_limits(zones: list[Zone], options: AbsorberOptions) -> list[Pair]:
    """Return where along the fillers' axis each of the user's fillers may lie."""
    regions, limits = [zone for zone in zones if not zone.ion], []
    for range_aa in options.filler_range or [(1e-9, math.inf)]:
        parts = [
            np.clip(
                C_KMS * np.log(np.maximum(range_aa, 1e-9) / region.zero_aa),
                region.low_kms,
                region.high_kms,
            )
            for region in regions
        ]
        if not (parts := [part for part in parts if part[0] < part[1]]):
            raise InputError(
                f"--filler-range {range_aa[0]:g} {range_aa[1]:g} holds no fitted pixel. Give "
                "observed wavelengths in Angstrom."
            )
        limits.append((float(parts[0][0]), float(parts[-1][1])))
    return limits * ((options.fillers or 0) // len(limits))
