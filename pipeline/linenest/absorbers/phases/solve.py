"""Fit the phases of one system, and return its rows of the result."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linenest.absorbers.infer.describe import Description, Parts, Row
from linenest.absorbers.infer.initial_fit import LN_DECISIVE, SEEN_SNR, InitialFit, InitialFitter
from linenest.absorbers.infer.limits import allow_for
from linenest.absorbers.infer.neighbours import pose
from linenest.absorbers.infer.posterior import sample_posterior
from linenest.absorbers.infer.solve import Target, failed, labelled, prepared_for, solve
from linenest.absorbers.infer.window import Prepared, first_cut
from linenest.absorbers.model.apparent import apparent_columns
from linenest.absorbers.model.population import GAP_KMS, clumps
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.phases.followers import Structure, follow
from linenest.absorbers.phases.grouping import Phase, Requested, linked, requested
from linenest.absorbers.phases.joining import join_fits
from linenest.absorbers.phases.shared import SharedDescription, prepare_together
from linenest.absorbers.prepare.arms import with_resolutions, without_copies
from linenest.absorbers.prepare.system import FOREST_DIMMING, System, aim_kms
from linenest.absorbers.prepare.transitions import lines_named
from linenest.absorbers.records import HYDROGEN, P_DETECTED, Flag, usual_phase
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum

_MOST_TOGETHER = 3  # a phase of more ions has leaders, which the others follow
_UNSHARED = 0.1  # a follower with more of its column beside the leaders' components joins them
_SECOND_SHARE = 0.5  # of the first leader's S/N: a weaker ion would show no further component
_FOREST_REACH = 1.05  # in wavelength
_DAMPED_LOGN = 19.0
_COMMON = "CII CIII CIV NV OI OVI NaI MgII AlII AlIII SiII SiIII SiIV CaII FeII".split()  # noqa: SIM905


def solve_phases(
    arms: Sequence[Spectrum],
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    *,
    quiet: bool,
) -> Parts:
    """Return a list of rows for each table, and the system's arrays."""
    request = requested(target.ion, line_list, options)
    if len(request.quoted) == 1 and not options.phase:
        return solve(arms, target, line_list, options, quiet=quiet)
    # A bare wavelength names a line of any of the ions, which are now cut out one at a time.
    named = {
        option: lines_named(getattr(options, option), list(request.quoted), line_list)
        for option in ("lines", "skip_lines")
    }
    full = {key: tuple(f"{t.ion} {t.wavelength_aa}" for t in lines) for key, lines in named.items()}
    options = options.model_copy(update=full)
    arms = without_copies(with_resolutions(arms, options))
    return _Solver(arms, target, request, line_list, options, quiet).solve()


class _Solver:
    def __init__(
        self,
        arms: Sequence[Spectrum],
        target: Target,
        request: Requested,
        line_list: LineList,
        options: AbsorberOptions,
        quiet: bool,
    ) -> None:
        self.arms, self.target, self.request = arms, target, request
        self.line_list, self.options, self.quiet = line_list, options, quiet
        self.fits: list[Parts] = []
        self.refusals: dict[str, InputError] = {}
        self.cuts: dict[str, System] = {}  # of each ion that has a usable line
        self._leading: dict[str, tuple[dict[str, list[Row]], str]] = {}  # rows and tie, by phase
        self._prepared: dict[tuple[str, ...], Prepared] = {}

    def solve(self) -> Parts:
        for ion in self.request.quoted:
            try:
                how = self.target.z, self.line_list, self.options, self.target.room_kms
                self.cuts[ion] = first_cut(self.arms, [ion], *how)[1]
            except InputError as error:
                self.refusals[ion] = error
        phases = _without(self.request.phases, list(self.refusals))
        between = self._between(phases)
        phases = self._apart_from_damped(self._out_of_forest(_without(phases, between)))
        for together in linked(phases):
            self._fit_linked(together)
        for ion in between:
            self._fit_after(ion, ["low", "high"])
        if not self.fits:
            raise next(iter(self.refusals.values()))
        missing = [
            failed(replace(self.target, ion=ion), str(error), self.options)
            for ion, error in self.refusals.items()
            if ion not in self.request.optional
        ]
        return labelled(join_fits(self.fits + missing, list(self.request.quoted)), self.target)

    def _between(self, phases: list[Phase]) -> list[str]:
        """Return the twice ionised ions, which lie in the high phase as well as in the low one."""
        by_name = {phase.name: phase.ions for phase in phases}
        if "high" not in by_name or not self._allows_followers():
            return []
        return [ion for ion in by_name.get("low", ()) if ion.endswith("III")]

    def _is_crowded(self, ion: str) -> bool:
        """Whether `all` brought an ion whose every line lies in a dense forest."""
        return ion in self.request.optional and self.cuts[ion].dimming > FOREST_DIMMING

    def _out_of_forest(self, phases: list[Phase]) -> list[Phase]:
        """Free components would fit a forest's own lines, so hot ions there follow C IV's."""
        by_name = {phase.name: phase for phase in phases}
        hot, high = by_name.get("hot"), by_name.get("high")
        if not (hot and high and all(map(self._is_crowded, hot.ions))):
            return phases
        both = replace(high, ions=high.ions + hot.ions)
        return [both if phase == high else phase for phase in phases if phase != hot]

    def _apart_from_damped(self, phases: list[Phase]) -> list[Phase]:
        """Damping wings give only the total of H I, so a damped line is in no metal's phase."""
        hydrogen = tuple(ion for ion in self.cuts if ion in HYDROGEN)
        is_mixed = any("HI" in one.ions and set(one.ions) - set(hydrogen) for one in phases)
        if is_mixed and self.options.preset.groups_ions:
            with contextlib.suppress(InputError):
                if self._prepare(["HI"], self.options).plan.wings_kms:
                    return [Phase("hydrogen", hydrogen), *_without(phases, hydrogen)]
        return phases

    def _fit_linked(self, phases: list[Phase]) -> None:
        """Fit the leaders, then each follower. One that has further components becomes a leader."""
        counts = Counter(ion for phase in phases for ion in phase.ions)
        shared = [ion for ion, count in counts.most_common() if count > 1]
        ranked, leaders, n_before = {}, {}, len(self.fits)
        for phase in phases:
            leaders[phase], ranked[phase] = self._ranked([i for i in phase.ions if i not in shared])
        while True:
            try:
                tie = self._fit_leaders(leaders, shared)
            except InputError as error:  # a closer look left no line
                gone = [ion for ions in leaders.values() for ion in ions] or shared
                self.refusals |= dict.fromkeys(gone, error)
                for together in linked(_without(phases, gone)):
                    self._fit_linked(together)
                return
            if not any(self._follow(phase, ranked[phase], leaders[phase], tie) for phase in phases):
                return
            del self.fits[n_before:]

    def _strengths(self, ion: str) -> tuple[float, float]:
        """Return how much an ion's unsaturated lines, and all its lines, can be trusted to show."""
        system = self.cuts[ion]
        aim = aim_kms(system.window_kms)
        by_line = (replace(system, choices=(c,)) for c in system.choices if not c.reason)
        column, snr, thin_snr = np.hstack(
            [apparent_columns(one, (aim - GAP_KMS, aim + GAP_KMS)) for one in by_line]
        )
        # What one line shows beyond the column that an unsaturated one allows is a blend.
        allowed = column * (1.0 + 2.0 / np.maximum(snr, 1.0))
        share = np.minimum(np.min(allowed, where=thin_snr == snr, initial=np.inf) / column, 1.0)
        trust = (0.03 if system.is_contaminated else 1.0) * (0.5 if len(system.used) < 2 else 1.0)
        trust *= 1.0 if ion in _COMMON else 0.3
        return trust * math.hypot(*share * thin_snr), trust * math.hypot(*share * snr)

    def _ranked(self, ions: list[str]) -> tuple[list[str], list[str]]:
        """Return a phase's leaders, and all its ions in the order in which they are fitted.

        Hydrogen leads, with the best measured metal that shows, and the strongest other one.
        """
        is_many = len(ions) > (1 if self.request.optional.intersection(ions) else _MOST_TOGETHER)
        if not (is_many and self._allows_followers()):
            return list(ions), ions
        strengths = {ion: self._strengths(ion) for ion in ions if ion not in HYDROGEN}
        by_thin, by_all = (sorted(strengths, key=lambda ion: -strengths[ion][k]) for k in (0, 1))
        able = list(filter(self._may_lead, strengths))
        best = next(([ion] for ion in by_thin if ion in able and self._shows(ion)), [])
        least = _SECOND_SHARE * strengths[best[0]][1] if best else math.inf
        others = (ion for ion in by_all if ion in able and [ion] != best)
        second = next(([i] for i in others if strengths[i][1] > least and self._shows(i)), [])
        leaders = [ion for ion in ions if ion in HYDROGEN] + best + second
        return leaders or by_all[:1], by_all

    def _may_lead(self, ion: str) -> bool:
        """Among all ions, some rare one will have the lines of other systems at its places."""
        return (ion in _COMMON or ion not in self.request.optional) and not self._is_crowded(ion)

    def _shows(self, ion: str) -> bool:
        try:
            return self._prepare([ion], self.options).fit.n_components > 0
        except InputError:
            return False

    def _allows_followers(self) -> bool:
        options = self.options
        # These are parameters of the whole fit, or priors that a follower does not have.
        is_special = options.fillers or options.fwhm_range or options.logn_range
        return options.preset.groups_ions and options.tie != "all" and not is_special

    def _prepare(self, ions: Sequence[str], options: AbsorberOptions) -> Prepared:
        if (key := (*ions, options.tie * (len(ions) > 1))) not in self._prepared:
            how = self.line_list, options, self.quiet
            prepared = prepared_for(self.arms, ions, self.target, *how)
            if (room_kms := self._room_kms(prepared)) != self.target.room_kms:
                target = replace(self.target, room_kms=room_kms)
                prepared = prepared_for(self.arms, ions, target, *how)
            self._prepared[key] = prepared
        return self._prepared[key]

    def _alone(self, ion: str) -> InitialFit:
        """Return an ion's own fit, once interlopers have had their chance at its lines."""
        return pose(self._prepare([ion], self.options), self.options, 1.0).initial

    def _room_kms(self, prepared: Prepared) -> Pair:
        """Shut out the far clumps that hold much of an ion, though no ion shows them on its own.

        Other systems' lines meet some of the many lines of a joint fit by chance.
        """
        (low, high), ions = self.target.room_kms, prepared.fit.model.system.ions
        column, velocity_kms = 10.0 ** prepared.fit.sources[..., 0], prepared.fit.sources[:, 0, 1]
        if len(ions) < 2 or self.options.window or not self.options.finds_neighbours:
            return low, high
        if len(spans := clumps(velocity_kms)) > 1:
            seen_kms = np.concatenate([[0.0], *(self._alone(i).sources[:, 0, 1] for i in ions)])
            for blue, red in spans:
                shares = (
                    ((blue < velocity_kms) & (velocity_kms < red)) @ column / column.sum(axis=0)
                )
                if shares.max() > _UNSHARED and blue > seen_kms.max() + GAP_KMS:
                    high = min(high, 0.5 * (blue + seen_kms.max() + GAP_KMS))
                if shares.max() > _UNSHARED and red < seen_kms.min() - GAP_KMS:
                    low = max(low, 0.5 * (red + seen_kms.min() - GAP_KMS))
        return low, high

    def _tied(self, ions: Sequence[str], *, is_thermal: bool = False) -> AbsorberOptions:
        """Hydrogen is never as narrow as a metal, unless the user says so."""
        if self.options.tie != "auto":
            return self.options
        is_thermal |= self.options.preset.groups_ions and any(ion in HYDROGEN for ion in ions)
        return self.options.model_copy(update={"tie": "thermal" if is_thermal else "z,b"})

    def _prepare_phase(self, ions: Sequence[str]) -> tuple[Prepared, AbsorberOptions]:
        """Return the preparation under the usual tie, or a thermal one if the data ask for it."""
        prepared = self._prepare(ions, options := self._tied(ions))
        is_open = self.options.tie == "auto" and options.tie == "z,b" and options.preset.groups_ions
        if is_open and len(ions) > 1 and prepared.fit.n_components:
            thermal = self._tied(ions, is_thermal=True)
            with contextlib.suppress(InputError):  # a user's ion may have no known mass
                if _is_thermal(prepared, thermal):
                    return self._prepare(ions, thermal), thermal
        return prepared, options

    def _fit_leaders(self, leaders: dict[Phase, list[str]], shared: list[str]) -> str:
        """Fit the leading ions of some linked phases, and return their tie."""
        if not shared:
            ((phase, ions),) = leaders.items()
            prepared, options = self._prepare_phase(ions)
            self._sample(prepared, options, phase.name)
            return options.tie
        options, of_phase = self._tied([*shared, *sum(leaders.values(), [])]), {}  # noqa: RUF017
        alone = {phase: self._prepare(ions, options) for phase, ions in leaders.items() if ions}
        of_phase = {
            phase: prepared for phase, prepared in alone.items() if prepared.fit.n_components
        }
        # A phase whose own ions do not show holds just the shared ones. Two such may be one.
        kept: dict[frozenset[str], Phase] = {}
        for phase in leaders:
            ions = [
                i for i in phase.ions if i in shared or (phase in of_phase and i in leaders[phase])
            ]
            kept.setdefault(frozenset(ions), phase)
        of_shared = self._prepare(shared, options)
        together = prepare_together(list(kept.values()), of_shared, of_phase, options)
        self._sample(together, options, "", SharedDescription)
        for phase in (phase for phase in alone if phase not in of_phase):
            self._sample(alone[phase], options, phase.name)
        return options.tie

    def _sample(
        self,
        prepared: Prepared,
        options: AbsorberOptions,
        phase: str,
        describe: type[Description] = Description,
    ) -> None:
        problem = pose(prepared, options, self.target.least_p_kept)
        posterior = sample_posterior(problem, self._key, options)
        quoted = {ion: self.request.quoted[ion] for ion in prepared.plan.ions}
        self._add(describe(prepared, posterior, options).parts(self.arms, quoted), phase)

    @property
    def _key(self) -> int:
        """Each fit of a system has random numbers of its own."""
        return self.target.system + (len(self.fits) << 40)

    def _add(self, parts: Parts, phase: str) -> None:
        parts["components"] = [{"phase": phase} | row for row in parts["components"]]
        for row in parts["absorbers"]:
            is_chance = not self._may_lead(row["ion"]) and row.get("flags", 0) & Flag.CONTAMINATED
            if is_chance and row["status"] == "detected":
                row |= {"status": "ambiguous", "p_detect": P_DETECTED}
        self.fits.append(labelled(parts, self.target))

    def _components(self, phase: Phase | None = None) -> dict[str, list[Row]]:
        """Return the rows so far, of one phase or of all, by ion."""
        rows = defaultdict(list)
        for row in (row for fit in self.fits for row in fit["components"]):
            if phase is None or row["phase"] == phase.name:
                rows[row["ion"]].append(row)
        return rows

    def _follow(self, phase: Phase, ranked: list[str], leaders: list[str], tie: str) -> bool:
        """Fit a phase's other ions. Stop and return True if one has to join the `leaders`."""
        self._leading[phase.name] = self._components(phase), tie
        for ion in (ion for ion in ranked if ion not in leaders):
            may_join = len(leaders) < _MOST_TOGETHER + ("HI" in leaders)
            may_join &= ion not in self.request.optional  # each line more slows the leaders' fit
            if self._fit_after(ion, [phase.name], may_join=may_join):
                leaders.append(ion)
                return True
        return False

    def _fit_after(self, ion: str, names: list[str], *, may_join: bool = False) -> bool:
        """Fit an ion to the components of some phases, or else alone, in a phase of its own.

        If it has further components and `may_join` the leaders, fit nothing and return True.
        """
        try:
            structure, leading = self._structure(ion, names)
            beside = self._beside(ion, structure) if structure else 0.0
            if structure and not (beside and self._may_lead(ion)):
                parts, is_misfit = self._fit_follower(ion, structure)
                if not (is_misfit and self._may_lead(ion)) or all(self._in_seen_forest(ion)):
                    # A rare ion's lines are likelier another system's, but bound it.
                    allow_for(parts["absorbers"][0], beside)
                    _share(parts["components"], leading, self.options.tie)
                    self._add(parts, "")
                    return False
            elif structure and may_join:
                return True
            phase = ion if structure else names[0]
            self._sample(self._prepare([ion], self.options), self.options, phase)
        except InputError as error:
            self.refusals[ion] = error
        return False

    def _structure(self, ion: str, names: list[str]) -> tuple[Structure | None, list[Row]]:
        """Return the first phase's components, with those of the next at which the ion absorbs.

        Also return a leader's row for each.
        """
        structure, leading, system = None, list[Row](), self.cuts[ion]
        for name in names:
            found, tie = self._leading.get(name, ({}, ""))
            if not (rows := {i: found[i] for i in sorted(found, key=lambda i: i not in HYDROGEN)}):
                continue
            tie = tie if tie == "thermal" and len(rows) > 1 else self.options.tie
            more = Structure.of(
                rows, ion, "z" if (name, usual_phase(ion)) == ("high", "hot") else tie
            )
            is_added = np.ones(len(more.sources), bool)
            if structure:
                is_added = ~structure.covers(more.sources[:, 1], system.fwhm_kms[1])
                for k, (_, velocity_kms, b_kms) in enumerate(more.sources.tolist()):
                    snr = apparent_columns(system, (velocity_kms - b_kms, velocity_kms + b_kms))[1]
                    is_added[k] &= snr[0] > SEEN_SNR
            structure = structure.joined(more, is_added) if structure else more
            leading += itertools.compress(list(rows.values())[-1], is_added)
        return structure, leading

    def _in_seen_forest(self, ion: str) -> list[bool]:
        """Return which of an ion's regions lie in a dimmed one of any ion, or a little to its blue.

        A forest has clear stretches, which one region alone cannot tell from its end.
        """
        regions = [region for system in self.cuts.values() for region in system.regions]
        dimmed_aa = [r.pixels["wave"][-1] for r in regions if r.dimming > FOREST_DIMMING]
        return [
            any(1.0 <= wave_aa / region.pixels["wave"][0] < _FOREST_REACH for wave_aa in dimmed_aa)
            for region in self.cuts[ion].regions
        ]

    def _beside(self, ion: str, structure: Structure) -> float:
        """Return the column that an ion's own fit finds beside a structure, if that is much."""
        # A search of a forest is slow, and finds the forest. A rare ion is not worth any of it.
        system, in_forest = self.cuts[ion], self._in_seen_forest(ion)
        is_chance = not self._may_lead(ion) and (system.is_contaminated or any(in_forest))
        if is_chance or all(in_forest) or not structure.misses(system):
            return 0.0
        fit = self._alone(ion)
        (logn, velocity_kms, b_kms), system = fit.sources[:, 0].T, fit.model.system
        is_beside = ~structure.covers(velocity_kms, system.fwhm_kms[1])
        for k in np.flatnonzero(is_beside) if len(system.used) > 1 else ():
            reach_kms = math.hypot(b_kms[k], system.fwhm_kms[1])
            span_kms = velocity_kms[k] - reach_kms, velocity_kms[k] + reach_kms
            is_beside[k] = self._may_lead(ion) or fit.is_confirmed(fit.alone[k], span_kms)
        # A saturated core must not outweigh what lies beside it.
        seen = np.minimum(10.0**logn, 5.0 * b_kms / system.used[0].area_kms_cm2)
        return float(10.0**logn @ is_beside) if seen @ is_beside > _UNSHARED * seen.sum() else 0.0

    def _fit_follower(self, ion: str, structure: Structure) -> tuple[Parts, bool]:
        known = {
            other: np.array([(row["logn"], row["velocity"], row["b"]) for row in rows])
            for other, rows in self._components().items()
            # The continuum beside a damped line has sunk into its wings already.
            if max(row["logn"] for row in rows) < _DAMPED_LOGN
        }
        target, quoted = replace(self.target, system=self._key), {ion: self.request.quoted[ion]}
        return follow(self.arms, target, quoted, structure, known, self.line_list, self.options)


def _share(rows: list[Row], leading: list[Row], tie: str) -> None:
    """Give a follower's rows the leaders' redshifts, and their widths if those can be the same."""
    pairs = list(zip(rows, leading, strict=False))
    is_alike = all(
        abs(row["b"] - other["b"]) < 2.0 * math.hypot(row["b_err"], other["b_err"])
        for row, other in pairs
    )
    widths = ("b", "b_err") * (tie == "z,b" or (tie == "auto" and is_alike))
    for row, other in pairs:
        row |= {name: other[name] for name in ("z", "z_err", "velocity", "phase", *widths)}
    rows.sort(key=lambda row: row["z"])


def _without(phases: Sequence[Phase], ions: Sequence[str]) -> list[Phase]:
    left = (replace(one, ions=tuple(i for i in one.ions if i not in ions)) for one in phases)
    return [phase for phase in left if phase.ions]


def _is_thermal(prepared: Prepared, thermal: AbsorberOptions) -> bool:
    """Whether a temperature for each component is decisively better than one b for all its ions."""
    fit = prepared.fit
    totals = np.log10(np.sum(10.0 ** fit.sources[..., 0], axis=0))
    model = Model.of(fit.model.system, thermal, totals - totals[0])
    if not model.layout.heat_at:
        return False
    fitter, blocks = InitialFitter(model, thermal), model.layout.to_blocks(fit.sources)
    blocks[:, model.layout.heat_at] = 0.3
    low, high = model.layout.box(model.system.window_kms)
    blocks = np.clip(blocks, low + 1e-3 * (high - low), high - 1e-3 * (high - low))
    if fitter.zones:
        model = model.with_fillers(fit.model.filler_limits_kms)
    warm = fitter.settle(model, np.append(fit.theta[: model.kernel.n_shared], blocks))
    return warm.ln_posterior > fit.ln_posterior + LN_DECISIVE
