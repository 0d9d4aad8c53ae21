"""An ion that takes its components from the leading ions of its phase.

A joint fit of n ions has n + 2 parameters for each component, and the sampler's cost rises steeply
with them. Yet weak ions say little about velocities and widths. So the leaders give those, and each
other ion is fitted apart: a column for each component, one shift and one factor on all widths. The
kernels see one block, in which each component is a species with its lines moved to its velocity.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linenest.absorbers.infer import limits
from linenest.absorbers.infer.describe import Description, Parts, Row
from linenest.absorbers.infer.initial_fit import SEEN_SNR, InitialFit, InitialFitter
from linenest.absorbers.infer.neighbours import pose
from linenest.absorbers.infer.posterior import percentiles, sample_posterior
from linenest.absorbers.infer.solve import Target
from linenest.absorbers.infer.window import Prepared
from linenest.absorbers.infer.zero_level import with_zero_level
from linenest.absorbers.model.apparent import apparent_columns
from linenest.absorbers.model.priors import RATIO_SCALE, SourcePrior
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.phases.recast import RecastLayout, RecastModel
from linenest.absorbers.prepare.direct import absorbed_range_kms
from linenest.absorbers.prepare.system import FOREST_DIMMING, Plan, System, cut_system
from linenest.absorbers.prepare.transitions import Choice, intruding_ions
from linenest.absorbers.records import P_DETECTED, Flag
from linenest.arrays import Bools, Floats
from linenest.atomic.elements import mass_amu
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum
from linenest_kernels.models.voigt.model import COLUMN, SOURCE_SIZE, VELOCITY, WIDTH

_SHIFT = 0.35  # of the FWHM: the wavelength scale may be off by this between two lines
_WIDTH_SLACK, _LEAST_SLACK = {"z": 0.3}, 0.05  # in ln b, beyond the leaders' own errors
_N_DOUBTS = 32  # draws from the errors of the leaders' components
_LOGISTIC_SIGMA = math.pi / math.sqrt(3.0)


@dataclass(frozen=True)
class Structure:
    """The components that an ion follows."""

    sources: Floats  # rows of log N, velocity and b; only the ratios of the columns matter
    velocity_errors_kms: Floats
    width_errors: Floats  # in ln b

    @classmethod
    def of(cls, rows: Mapping[str, list[Row]], ion: str, tie: str) -> Self:
        """Return what the leaders' rows of `/components`, hydrogen first, foretell of an ion."""
        names = "logn", "velocity", "b", "b_err", "z", "z_err"
        logn, velocity_kms, b_kms, b_err, z, z_err = np.array(
            [[[row[name] for row in of_ion] for of_ion in rows.values()] for name in names]
        )
        widths_kms, slack = b_kms[-1], _WIDTH_SLACK.get(tie, _LEAST_SLACK)
        masses = np.array([_mass_amu(name) for name in (*rows, ion)])
        if tie == "thermal" and np.ptp(masses[:-1]) > 0.0 and np.isfinite(masses[-1]):
            slope, turbulence = np.polyfit(1.0 / masses[:-1], b_kms**2, 1)
            widths_kms = np.sqrt(np.maximum(turbulence + slope / masses[-1], b_kms[-1] ** 2 / 9))
        elif tie == "auto":  # b goes as the mass to a power from 0 to -0.5, and most often near 0
            ln_ratio = np.nan_to_num(np.log(masses[-1] / masses[-2]))
            widths_kms, slack = (
                widths_kms * np.exp(-0.1 * ln_ratio),
                np.hypot(slack, 0.15 * ln_ratio),
            )
        is_metal = [name != "HI" or len(rows) == 1 for name in rows]
        return cls(
            np.transpose([logn[is_metal].mean(axis=0), velocity_kms[0], widths_kms]),
            C_KMS * z_err[0] / (1.0 + z[0]),
            np.hypot(b_err[-1] / b_kms[-1], slack),
        )

    def covers(self, velocity_kms: Floats, fwhm_kms: float) -> Bools:
        """Return which velocities lie within a component."""
        reach_kms = np.hypot(self.sources[:, 2], 0.5 * fwhm_kms)
        is_within = np.abs(velocity_kms[:, None] - self.sources[:, 1]) < reach_kms
        return np.asarray(is_within.any(axis=1))

    def misses(self, system: System) -> bool:
        """Whether an ion's lines might all show some absorption that lies in no component."""
        pixels, half_kms = system.pixels, max(system.fwhm_kms[1], 15.0)
        places_kms = np.arange(*system.window_kms, half_kms)
        places_kms = places_kms[~self.covers(places_kms, 4.0 * half_kms)]
        weight = (pixels["error"] * system.by_region([r.error_scale for r in system.regions])) ** -2
        is_possible, first = np.ones(len(places_kms), bool), None
        for line in system.used:
            apart_kms = system.velocity_kms(line, pixels["wave"]) - places_kms[:, None]
            near = (np.abs(apart_kms) < half_kms) * weight
            total = near.sum(axis=1) + 1e-9
            depth, error = near @ (1.0 - pixels["flux"]) / total, total**-0.5
            if first is None:
                first, is_possible = depth, (depth > 4.0 * error) | (total < 1.0)
            # A weaker line is at least as deep as its strength says, but for a blend in the first.
            least = 0.5 * first * line.area_kms_cm2 / system.used[0].area_kms_cm2
            is_possible &= depth + SEEN_SNR * error > least
        return bool(is_possible.any())

    def joined(self, other: Self, is_added: Bools) -> Self:
        """Add some components of another phase, which is expected to hold as much of the ion."""
        added = other.sources[is_added]
        added[:, 0] += self.sources[:, 0].max() - other.sources[:, 0].max()
        return type(self)(
            np.vstack([self.sources, added]),
            np.append(self.velocity_errors_kms, other.velocity_errors_kms[is_added]),
            np.append(self.width_errors, other.width_errors[is_added]),
        )


def _mass_amu(ion: str) -> float:
    try:
        return mass_amu(ion)
    except InputError:  # one of the user's own
        return math.nan


@dataclass(frozen=True, kw_only=True)
class _Template(RecastLayout):
    structure: Structure
    first_logn: float  # of the strongest component, from which a search starts

    @property
    def size(self) -> int:
        return SOURCE_SIZE - 1 + len(self.structure.sources)

    @property
    def ranked(self) -> list[int]:
        """The components, the strongest first: the others' columns are measured from its."""
        return np.argsort(-self.structure.sources[:, 0]).tolist()  # type: ignore[no-any-return]

    @property
    def _species(self) -> list[tuple[int, SourcePrior]]:
        """Where each ranked component's column is, and its prior."""
        (first, *others), logn = self.ranked, self.structure.sources[:, 0]
        ratios = (logn[others] - logn[first]).tolist()
        follower = replace(self.priors[0], logn_scale=RATIO_SCALE)
        return [(COLUMN, self.priors[0])] + [
            (at, replace(follower, logn_centre=ratio))
            for at, ratio in enumerate(ratios, SOURCE_SIZE)
        ]

    def records(self) -> list[tuple[float, ...]]:
        ln_b, scales = np.log(self.structure.sources[:, 2]), self._width_scales
        return [
            (at, WIDTH, *prior.record()[:2], ln_b[k], scales[k], 1.0, float(at > 0), 0.0)
            for k, (at, prior) in zip(self.ranked, self._species, strict=True)
        ]

    @property
    def _width_scales(self) -> Floats:
        return self.structure.width_errors / _LOGISTIC_SIGMA

    def box(self, window_kms: Pair) -> Floats:
        limits = np.outer([-1.0, 1.0], np.full(self.size, 0.9))  # ratios within 2.4 dex
        limits[:, COLUMN] = self.priors[0].box(window_kms)[:, COLUMN]
        limits[:, VELOCITY] = np.array([-_SHIFT, _SHIFT]) * self.plain.system.fwhm_kms[0]
        limits[:, WIDTH] = -0.99, 0.99
        return limits

    def start(self, added_dex: float = 0.0) -> Floats:
        block, (low, high) = np.zeros(self.size), self.priors[0].logn_range
        logn = min(max(self.first_logn + added_dex, low + 0.5), high - 0.5)
        block[COLUMN] = self.priors[0].to_blocks(np.array([logn, 0.0, 1.0]))[COLUMN]
        return block

    def to_sources(self, blocks: Floats) -> Floats:
        _, velocity_kms, b_kms = self.structure.sources.T
        sources = np.empty((*blocks.shape[:-1], len(b_kms), SOURCE_SIZE))
        for k, (at, prior) in zip(self.ranked, self._species, strict=True):
            sources[..., k, 0] = prior.to_sources(blocks[..., [at, VELOCITY, WIDTH]])[..., 0]
            if at != COLUMN:
                sources[..., k, 0] += sources[..., self.ranked[0], 0]
        width = blocks[..., [WIDTH]]
        sources[..., 1] = velocity_kms + blocks[..., [VELOCITY]]
        sources[..., 2] = b_kms * ((1.0 + width) / (1.0 - width)) ** self._width_scales
        return sources.reshape(len(blocks), blocks.shape[1] * len(b_kms), 1, SOURCE_SIZE)


class _TemplateModel(RecastModel):
    layout: _Template

    def started_from(self, point: Floats) -> Model:
        """The kernels' own starts are for a free component, so they are always given one."""
        if len(point) == self.kernel.n_shared:
            point = np.append(point, self.layout.start())
        return self.changed(guess=np.array(point), n_settled=1)


class _Fitter(InitialFitter):
    """The ion is there or not; all else is a neighbour."""

    model: _TemplateModel

    def with_component(self, fit: InitialFit, n_starts: int) -> InitialFit:
        """Start from the apparent column and, if that is saturated, from a far higher one too."""
        layout = self.model.layout
        more = self.settle(fit.model, np.append(fit.theta, layout.start()))
        if more.best.passed.min() > 0.2:
            return more
        damped = self.settle(fit.model, np.append(fit.theta, layout.start(2.5)))
        return max(more, damped, key=lambda it: it.ln_posterior)

    def more_components(self, fit: InitialFit, n_starts: int) -> InitialFit:
        if fit.n_components:
            return fit
        return max(fit, self.with_component(fit, 1), key=lambda it: it.ln_posterior)

    def claim(self, fit: InitialFit) -> InitialFit:
        return fit

    _release = _claim_cores = claim


class _Description(Description):
    def _absorber(
        self, ion: str, named: Transition | None, arms: Sequence[Spectrum], flags: Flag
    ) -> Row:
        of_free = Flag.B_AT_LIMIT | Flag.LOGN_AT_LIMIT | Flag.AT_MAX_COMPONENTS
        row = super()._absorber(
            ion, named, arms, flags & ~(of_free | Flag.AT_WINDOW_EDGE) | Flag.FOLLOWS
        )
        # In a tangle of lines the neighbours leave a misfit, which any further ion would lessen.
        is_tangled = self.system.dimming > FOREST_DIMMING or flags & Flag.POOR_FIT
        if row["status"] == "detected" and is_tangled and flags & Flag.BLENDED:
            row |= {"status": "ambiguous", "p_detect": P_DETECTED}
        if row["status"] == "upper_limit":  # for the shape of the phase, as in a joint fit
            present = replace(self.posterior, problem=replace(self.problem, least_p_kept=-1.0))
            limit, widths_aa = limits.upper_limit(present, 0, self.options)
            self._note_widths(self.system.used, widths_aa, np.full_like(widths_aa, np.nan))
            line = next(line for line in self.system.used if line.name == row["ew_line"])
            row |= {"logn_total": limit, "logn_limit": limit, **self._widths[line]}
            if self.options.finds_neighbours:  # what lies beside that shape may be the ion's too
                limits.allow_for(row, limits.doubtful_column(self.problem.initial, 0))
        return row


def follow(
    arms: Sequence[Spectrum],
    target: Target,
    quoted: dict[str, Transition | None],
    structure: Structure,
    known: Mapping[str, Floats],
    line_list: LineList,
    options: AbsorberOptions,
) -> tuple[Parts, bool]:
    """Fit one ion, with the components of the ions that are `known` held where they blend.

    Also say whether interlopers, which could as well be the ion's, took most of its absorption.
    """
    (ion,), sources = quoted, structure.sources
    fwhm_kms = max(
        float(arm.resolution.fwhm_kms(arm.wave_aa[:1])[0]) for arm in arms if arm.resolution
    )
    reach_kms = 2.0 * np.hypot(sources[:, 2], fwhm_kms)
    window_kms = float(np.min(sources[:, 1] - reach_kms)), float(np.max(sources[:, 1] + reach_kms))
    plan = Plan((ion,), target.z, window_kms)
    system = cut_system(arms, plan, line_list, options)
    options = options.model_copy(update={"min_components": 0, "max_components": 1})
    held = _passed(system, known, line_list, options)

    def fitter_of(one: System) -> _Fitter:
        return _Fitter(_model(one, structure, options).dimmed(held), options)

    fitter = fitter_of(system)
    fitter = fitter_of(_with_doubts(fitter.with_component(fitter.blank(), 1), structure))
    searched = with_zero_level((fitter, fitter.search()), fitter_of)
    prepared = Prepared(plan, *searched, False, any(each.has_rejects for each in system.regions))
    problem = pose(prepared, options, target.least_p_kept)
    problem = replace(problem, fixed=problem.fixed * held)
    posterior = sample_posterior(problem, target.system, options)
    description = _Description(prepared, posterior, options)
    description.ranges = percentiles(
        posterior.model.sources(posterior.points(posterior.n_components))
    )
    parts = description.parts(arms, quoted)
    parts["samples/n_components"] *= len(sources)
    fit = problem.initial
    return parts, limits.doubtful_column(fit, 0) > float(np.sum(10.0 ** fit.sources[..., 0]))


def _with_doubts(fit: InitialFit, structure: Structure) -> System:
    """Add to the errors what the leaders leave unknown of each component's place and width.

    Otherwise interlopers would make up for it, in a follower of a higher S/N than theirs.
    """
    system, sources = fit.model.system, np.tile(fit.sources, (_N_DOUBTS, 1, 1, 1))
    draws = np.random.default_rng(0).normal(size=(2, *sources.shape[:2]))
    sources[..., 0, 1] += draws[0] * structure.velocity_errors_kms
    sources[..., 0, 2] *= np.exp(draws[1] * structure.width_errors)
    doubts = np.split(fit.model.sources_alone(fit.theta, sources).std(axis=0), system.starts[1:-1])
    regions = [replace(region, pixels=region.pixels.copy()) for region in system.regions]
    for region, doubt in zip(regions, doubts, strict=True):
        region.pixels["error"] = np.hypot(region.pixels["error"], doubt / region.noise.scale)
    return replace(system, regions=tuple(regions))


def _model(system: System, structure: Structure, options: AbsorberOptions) -> _TemplateModel:
    plain, (logn, velocity_kms, _) = Model.of(system, options), structure.sources.T
    faint = structure.sources * [0.0, 1.0, 0.5]
    column = apparent_columns(system, absorbed_range_kms(system.used[0], faint, system.fwhm_kms[0]))
    layout = _Template(
        plain.layout.priors,
        "z,b",
        plain=plain,
        structure=structure,
        first_logn=math.log10(column[0][0] / np.sum(10.0 ** (logn - logn.max()))),
    )
    lines = np.tile(plain.kernel.placements[: plain.kernel.n_lines], (len(logn), 1))
    lines["species"] = np.arange(len(logn))[:, None]
    lines["origin"] += velocity_kms[layout.ranked, None] / lines["cell_kms"]
    return _TemplateModel.placing(layout, lines.ravel())


def _passed(
    system: System, known: Mapping[str, Floats], line_list: LineList, options: AbsorberOptions
) -> Floats:
    """Return what the components of other ions let through in a system's pixels."""
    passed, (low, high) = np.ones(len(system.pixels)), system.window_kms
    reach_kms = high - low + system.margin_kms
    for ion in intruding_ions(system.used, (-reach_kms, reach_kms), line_list):
        if ion in known:
            choices = tuple(Choice(line, "") for line in line_list.by_ion[ion])
            model = Model.of(replace(system, ions=(ion,), choices=choices), options)
            passed *= model.sources_alone(model.kernel.guess, known[ion][None, :, None])[0]
    return passed
