"""Phases that share an ion, sampled together with any number of components in each.

The kernels' velocity axis holds the window once for each phase, end to end, and an ion's lines
answer only to the stretches of its phases. So a component's place says which phase it is in, and
the ordinary search and samplers weigh that as they weigh all else.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.infer.describe import Description, Row
from linenest.absorbers.infer.initial_fit import InitialFit, InitialFitter
from linenest.absorbers.infer.posterior import Posterior, percentiles
from linenest.absorbers.infer.window import Prepared
from linenest.absorbers.model.population import FOLLOWED, TYPICAL_AREA_KMS, ln_system_density
from linenest.absorbers.model.priors import Layout
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.phases.grouping import Phase
from linenest.absorbers.phases.recast import RecastLayout, RecastModel
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import System
from linenest.absorbers.prepare.transitions import MIN_PIXELS
from linenest.absorbers.records import Flag
from linenest.arrays import Bools, Floats, Indices
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.io.spectrum import Spectrum
from linenest_kernels.models.voigt.model import VELOCITY


@dataclass(frozen=True, kw_only=True)
class _Phased(RecastLayout):
    names: tuple[str, ...]
    holds: Bools  # (phases, ions)

    @property
    def window_kms(self) -> Pair:
        return self.plain.system.window_kms

    @property
    def stride_kms(self) -> float:
        return self.window_kms[1] - self.window_kms[0]

    def box(self, window_kms: Pair) -> Floats:
        return super().box((window_kms[0], window_kms[0] + len(self.names) * self.stride_kms))

    def phases(self, blocks: Floats) -> Indices:
        place = (blocks[..., VELOCITY] - self.window_kms[0]) // self.stride_kms
        return np.asarray(np.clip(place, 0, len(self.names) - 1), int)

    def to_sources(self, blocks: Floats) -> Floats:
        """An ion has a log N of 0 in the components of the phases that lack it."""
        sources, phases = super().to_sources(blocks), self.phases(blocks)
        sources[..., 0] *= self.holds[phases]
        sources[..., 1] -= self.stride_kms * phases[..., None]
        return sources

    def ln_clumping(self, sources: Floats, system: System) -> Floats:
        """Each phase is absent or a clump of its own, as a whole system is."""
        m, n_phases = sources.shape[1], len(self.names)
        ln_density = np.full(len(sources), m * math.log(n_phases * self.stride_kms))
        ln_density -= math.lgamma(m + 1.0) + math.log(1.0 / FOLLOWED - 1.0)
        for holds in self.holds:
            is_member = np.all((sources[..., 0] > 0.0) == holds, axis=-1)
            counts, of_ion = is_member.sum(axis=1), sources[:, :, np.argmax(holds)]
            for count in np.unique(counts[counts > 0]).tolist():
                members = of_ion[is_member & (counts == count)[:, None]].reshape(-1, count, 3)
                ln_density[counts == count] += ln_system_density(members, self.window_kms)
            ln_density[counts > 0] += math.log(1.0 / FOLLOWED - 1.0)
        return ln_density


class _PhasedModel(RecastModel):
    layout: _Phased

    def blocks(self, points: Floats) -> Floats:
        return points[:, self.kernel.n_shared :].reshape(len(points), -1, self.layout.size)


def _model(
    system: System, phases: Sequence[Phase], ratios: Floats, options: AbsorberOptions
) -> _PhasedModel:
    plain = Model.of(system, options, ratios)
    holds = np.array([np.isin(system.ions, phase.ions) for phase in phases])
    of_plain: Layout = plain.layout
    layout = _Phased(
        *(of_plain.priors, of_plain.tie, of_plain.follows, of_plain.lightness),
        plain=plain,
        names=tuple(phase.name for phase in phases),
        holds=holds,
    )
    lines = np.tile(plain.kernel.placements[: plain.kernel.n_lines], (len(phases), 1))
    offset_kms = layout.stride_kms * np.arange(len(phases))[:, None]
    lines["low_kms"], lines["high_kms"] = (edge + offset_kms for edge in system.window_kms)
    lines["origin"] -= offset_kms / lines["cell_kms"]
    return _PhasedModel.placing(layout, lines[holds[:, lines["species"][0]]])


class _Fitter(InitialFitter):
    model: _PhasedModel

    def __init__(self, model: _PhasedModel, options: AbsorberOptions) -> None:
        super().__init__(model, options)
        self._dips[0, 1:3] = model.layout.box(model.system.window_kms)[:, VELOCITY]

    def from_start(self, blocks: Floats, beside: Sequence[InitialFit]) -> InitialFit:
        """Search from some components, and from the neighbours of other fits of these pixels."""
        limits_kms, fillers, line = [], [], self.model.system.strongest[0]
        for fit in beside if self.zones else ():
            shift_dex = math.log10(fit.model.system.strongest[0].area_kms_cm2 / line.area_kms_cm2)
            for logn, old_kms, b_kms in fit.neighbours.tolist():
                old = fit.model.zone_of(old_kms)
                for zone in self.zones:
                    place_kms = old_kms + C_KMS * math.log(old.zero_aa / zone.zero_aa)
                    if zone.ion == old.ion and zone.low_kms < place_kms < zone.high_kms:
                        limits_kms.append(self._limits_kms(zone, place_kms, b_kms))
                        fillers.append((logn + shift_dex, place_kms, b_kms))
                        break
        model = self.model.with_fillers(limits_kms) if self.zones else self.model
        shared, kernel = np.array(model.kernel.guess), model.kernel
        if fillers:
            shared[model.n_nuisances :] = model.filler_prior.to_blocks(np.array(fillers)).ravel()
        low, high = (
            np.append(edge[: kernel.n_shared], np.tile(edge[kernel.n_shared :], len(blocks)))
            for edge in (kernel.lower, kernel.upper)
        )
        margin = 1e-3 * (high - low)
        fit = self.settle(model, np.clip(np.append(shared, blocks), low + margin, high - margin))
        fit = self._grow(self._prune(self._grow(fit)) if self.zones else fit)
        for index in reversed(range(fit.n_components)):
            fit = max(fit, self.without(fit, components=[index]), key=lambda it: it.merit)
        return fit


def prepare_together(
    phases: Sequence[Phase],
    of_shared: Prepared,
    of_phase: Mapping[Phase, Prepared],
    options: AbsorberOptions,
) -> Prepared:
    """Join the preparation of the shared ions with those of each phase's own ions, if it has any.

    The search starts once for each phase, giving it the first pick of the shared components.
    """
    parts = [of_shared, *of_phase.values()]
    system, fits = _joined([part.fit.model.system for part in parts]), [p.fit for p in parts]
    own_fits = [of_phase[phase].fit if phase in of_phase else None for phase in phases]
    starts: list[tuple[Floats, Indices]] = []
    for first in range(len(phases)):
        sources, members = _matched(system, of_shared.fit, own_fits, first)
        if not any(np.array_equal(sources, one, True) and all(members == of) for one, of in starts):
            starts.append((sources, members))
    found = [_search(system, phases, *start, fits, options) for start in starts]
    for _ in range(2):  # the priors expect the ratios that were found
        fitter, fit = max(found, key=lambda pair: pair[1].ln_posterior)
        blocks = fit.theta[fit.model.kernel.n_shared :].reshape(-1, fit.model.layout.size)
        sources = fit.sources.copy()
        sources[sources[..., 0] == 0.0, 0] = np.nan
        members = fitter.model.layout.phases(blocks)
        found = [_search(system, phases, sources, members, [fit], options)]
    plan = replace(of_shared.plan, ions=tuple(ion for part in parts for ion in part.plan.ions))
    has_grown, has_rejects = np.any([(part.has_grown, part.has_rejects) for part in parts], axis=0)
    return Prepared(plan, *found[0], bool(has_grown), bool(has_rejects))


def _search(
    system: System,
    phases: Sequence[Phase],
    sources: Floats,
    members: Indices,
    beside: Sequence[InitialFit],
    options: AbsorberOptions,
) -> tuple[_Fitter, InitialFit]:
    """Search from components, each a member of a phase. A log N of NaN is left to the prior."""
    sources, logn = sources.copy(), sources[..., 0]
    usual = np.log10([TYPICAL_AREA_KMS / line.area_kms_cm2 for line in system.strongest])
    first = np.where(np.isnan(logn[:, :1]), usual[0] - 0.5, logn[:, :1])
    totals = [np.nansum(10.0 ** (each + 0.0 * logn), axis=0) + 1.0 for each in (logn, first)]
    ratios = np.where(totals[0] > 1.0, np.log10(totals[0] / totals[1]), usual - usual[0])
    sources[..., 0] = np.where(np.isnan(logn), first + ratios, logn)
    model = _model(system, phases, ratios, options)
    blocks, fitter = model.layout.to_blocks(sources), _Fitter(model, options)
    blocks[:, VELOCITY] += model.layout.stride_kms * members
    if heat_at := model.layout.heat_at:
        blocks[:, heat_at] = np.clip(blocks[:, heat_at], 0.05, 0.98)
    return fitter, fitter.from_start(blocks, beside)


def _matched(
    system: System, of_shared: InitialFit, own_fits: Sequence[InitialFit | None], first: int
) -> tuple[Floats, Indices]:
    """Pair each phase's components with the shared ions' that lie near, and are of a like width.

    Return them and their phases. Those of the shared ions that remain go to the `first` phase.
    """
    left, n_shared = list(of_shared.sources), len(of_shared.model.system.ions)
    widest = 4.0 if system.ions[0] == "HI" else 1.0  # over a metal's b, by its temperature alone
    found: list[tuple[int, Floats]] = []

    def add(phase: int, shape: Floats) -> Floats:
        found.append((phase, np.tile([np.nan, *shape[1:]], (len(system.ions), 1))))
        return found[-1][1]

    for phase in np.roll(np.arange(len(own_fits)), -first).tolist():
        if (fit := own_fits[phase]) is None:
            continue
        places = [system.ions.index(ion) for ion in fit.model.system.ions]
        for own in fit.sources[np.argsort(-fit.sources[:, 0, 0])]:
            source, (_, velocity_kms, b_kms) = add(phase, own[0]), own[0]
            source[places] = own
            misses = [
                math.hypot(
                    (other_kms - velocity_kms) / b_kms,
                    5.0 * math.log(max(b_kms / other_b, other_b / (widest * b_kms), 1.0)),
                )
                for _, other_kms, other_b in (shared[0] for shared in left)
            ]
            if min(misses, default=math.inf) < 1.5:
                source[:n_shared, ::2] = left.pop(int(np.argmin(misses)))[:, ::2]
            else:
                source[:n_shared, 2] *= math.sqrt(widest)
    for shared in left:
        add(first, shared[0])[:n_shared] = shared
    found.sort(key=lambda pair: (pair[0], pair[1][0, 1]))
    sources = np.reshape([source for _, source in found], (-1, len(system.ions), 3))
    return sources, np.array([phase for phase, _ in found], int)


def _joined(systems: Sequence[System]) -> System:
    """Return one system with all their ions, and each pixel once."""
    regions: list[Region] = []
    for region in (region for system in systems for region in system.regions):
        pixels, is_new = region.pixels, np.ones(len(region.pixels), bool)
        for taken in (other.pixels for other in regions):
            is_within = (taken["wave_low"][0] < pixels["wave"]) & (
                pixels["wave"] < taken["wave_high"][-1]
            )
            is_new &= ~is_within | (pixels["arm"] != taken["arm"][0])
        if is_new.sum() >= MIN_PIXELS:
            regions.append(region.keeping(is_new))
    ions, windows_kms = (
        [ion for one in systems for ion in one.ions],
        [s.window_kms for s in systems],
    )
    beside = dict.fromkeys(other for one in systems for other in one.companions)
    return replace(
        systems[0],
        window_kms=(float(np.min(windows_kms)), float(np.max(windows_kms))),
        ions=tuple(ions),
        choices=tuple(choice for one in systems for choice in one.choices),
        regions=tuple(regions),
        companions=tuple(
            other for other in beside if other.z != systems[0].z or other.lines[0].ion not in ions
        ),
    )


class SharedDescription(Description):
    """Each ion lists the components of its own phases."""

    model: _PhasedModel

    def __init__(self, prepared: Prepared, posterior: Posterior, options: AbsorberOptions) -> None:
        super().__init__(prepared, posterior, options)
        self._phases = np.zeros(0, int)
        if m := posterior.n_components:
            points = posterior.matched(m)
            phases = self.model.layout.phases(self.model.blocks(points))
            patterns, counts = np.unique(phases, axis=0, return_counts=True)
            pattern = patterns[np.argmax(counts)]
            ranges = percentiles(self.model.sources(points[np.all(phases == pattern, axis=1)]))
            order = np.argsort(ranges[1, :, 0, 1])
            self.ranges, self._phases = ranges[:, order], pattern[order]

    def _components(self, ion: str) -> list[Row]:
        layout = self.model.layout
        return [
            row | {"phase": layout.names[phase]}
            for row, phase in zip(super()._components(ion), self._phases.tolist(), strict=True)
            if layout.holds[phase, self.system.ions.index(ion)]
        ]

    def _absorber(
        self, ion: str, named: Transition | None, arms: Sequence[Spectrum], flags: Flag
    ) -> Row:
        row = super()._absorber(ion, named, arms, flags)
        if row["status"] in ("detected", "ambiguous"):
            row["n_components"] = len(self._components(ion))
        return row
