"""Cutting one system out of its spectra: its transitions, its window and its regions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import resolution_of, within
from linenest.absorbers.prepare.background import WIDEST_DIP_KMS
from linenest.absorbers.prepare.damped import DampedLine
from linenest.absorbers.prepare.region import Region, Setting, cut_region
from linenest.absorbers.prepare.tellurics import TELLURIC_BANDS_AA
from linenest.absorbers.prepare.transitions import (
    IN_FOREST,
    LYMAN_ALPHA_AA,
    MIN_PIXELS,
    NO_CONTINUUM,
    Choice,
    can_spare,
    choose_lines,
    explain_absence,
    forest_edge_aa,
    lines_named,
    span_about,
)
from linenest.arrays import Bools, Floats, Records
from linenest.atomic import lyman
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum

MAX_PIXELS = 50_000
MARGIN_KMS = 100.0
FOREST_DIMMING = 0.12  # a forest at z = 2 takes more; metal lines seldom take over 0.04


@dataclass(frozen=True)
class Companion:
    """An ion, at its own redshift, with a line among the fitted ones."""

    lines: tuple[Transition, ...]  # the strongest first
    z: float


@dataclass(frozen=True)
class Plan:
    """What to cut out. A first look at the data may revise it."""

    ions: tuple[str, ...]
    z: float
    window_kms: Pair
    wings_kms: float = 0.0  # a wider margin, for damping wings
    companions: tuple[Companion, ...] = ()
    left_out: dict[Transition, str] = field(default_factory=dict)
    room_kms: Pair = (-math.inf, math.inf)  # beyond which a default window never reaches


@dataclass(frozen=True)
class System:
    """All that a fit sees. Velocities are c ln(wavelength / that of the line at z)."""

    z: float
    window_kms: Pair
    margin_kms: float
    ions: tuple[str, ...]  # those with a used line, in the order of the model's parameters
    choices: tuple[Choice, ...]  # every line of every ion, the strongest of each first
    regions: tuple[Region, ...]
    fwhm_range_kms: Pair | None = None  # if the resolution is fitted
    forest_edge_aa: float = 0.0
    companions: tuple[Companion, ...] = ()
    is_damped: bool = False  # its Lyman-alpha has wings, on which the forest counts as noise

    @functools.cached_property
    def used(self) -> list[Transition]:
        return [choice.line for choice in self.choices if not choice.reason]

    @property
    def in_forest(self) -> Bools:
        """Which of the used lines are metal lines in a forest, as stated or as the data show."""
        is_metal = np.array([line.ion != "HI" for line in self.used])
        is_seen = self.dimming > FOREST_DIMMING
        return np.asarray(is_metal & (is_seen | (self._centres_aa < self.forest_edge_aa)))

    @property
    def dimming(self) -> float:
        """The least share of the light that other lines take around any region."""
        return min(region.dimming for region in self.regions)

    @property
    def zero_level(self) -> float:
        return self.regions[0].zero_level

    @property
    def is_contaminated(self) -> bool:
        """Whether every used line lies in the forest or in a telluric band."""
        return bool((self.in_forest | within(self._centres_aa, TELLURIC_BANDS_AA)).all())

    @functools.cached_property
    def _centres_aa(self) -> Floats:
        return np.array([line.wavelength_aa * (1.0 + self.z) for line in self.used])

    def used_of(self, ion: str) -> list[Transition]:
        return [line for line in self.used if line.ion == ion]

    @functools.cached_property
    def strongest(self) -> list[Transition]:
        """The strongest used line of each ion."""
        return [self.used_of(ion)[0] for ion in self.ions]

    @functools.cached_property
    def pixels(self) -> Records:
        pixels = np.concatenate([region.pixels for region in self.regions])
        pixels["region"] = self.by_region(range(len(self.regions)))
        return pixels

    @functools.cached_property
    def starts(self) -> list[int]:
        """The first pixel of each region, then the end."""
        return [0, *itertools.accumulate(len(region.pixels) for region in self.regions)]

    @functools.cached_property
    def fwhm_kms(self) -> Pair:
        """The least and the greatest resolution."""
        widths_kms = self.pixels["fwhm_kms"]
        return self.fwhm_range_kms or (float(widths_kms.min()), float(widths_kms.max()))

    def velocity_kms(self, line: Transition, wave_aa: Floats) -> Floats:
        return np.asarray(C_KMS * np.log(wave_aa / (line.wavelength_aa * (1.0 + self.z))))

    def redshift(self, velocity_kms: Floats) -> Floats:
        return np.asarray((1.0 + self.z) * np.exp(velocity_kms / C_KMS) - 1.0)

    def near(self, line: Transition, range_kms: Pair | None = None) -> Bools:
        """Return the pixels in a range of velocity about a line, by default its window."""
        wave_aa, centre_aa = self.pixels["wave"], line.wavelength_aa * (1.0 + self.z)
        low, high = range_kms or self.window_kms
        blue_aa, red_aa = centre_aa * math.exp(low / C_KMS), centre_aa * math.exp(high / C_KMS)
        return (blue_aa <= wave_aa) & (wave_aa <= red_aa)

    @functools.cached_property
    def used_kms(self) -> Floats:
        """The velocity of each pixel in each used line, shape (lines, pixels)."""
        return np.asarray(C_KMS * np.log(self.pixels["wave"] / self._centres_aa[:, None]))

    def by_region(self, values: Sequence[float] | Floats) -> Floats:
        """Return each region's value in each of its pixels."""
        return np.array(values).repeat([len(region.pixels) for region in self.regions])

    def keeping(self, is_kept: Bools) -> System:
        parts = zip(self.regions, np.split(is_kept, self.starts[1:-1]), strict=True)
        return replace(
            self, regions=tuple(region.keeping(kept) for region, kept in parts if kept.any())
        )


def aim_kms(window_kms: Pair) -> float:
    """Return where the absorber is expected: at z, unless the window lies to one side of it."""
    low, high = window_kms
    return 0.0 if low < 0.0 < high else 0.5 * (low + high)


def cut_system(
    arms: Sequence[Spectrum], plan: Plan, line_list: LineList, options: AbsorberOptions
) -> System:
    """Return the pixels within a margin of each usable line's window. Arms need a resolution."""
    choices = _choose(arms, plan, line_list, options)
    used = [choice for choice in choices if not choice.reason]
    centres_aa = {choice: choice.line.wavelength_aa * (1.0 + plan.z) for choice in used}
    widths_kms = [
        float(resolution_of(arms[index]).fwhm_kms(np.array(centre_aa)))
        for choice, centre_aa in centres_aa.items()
        for index in choice.arms
    ]
    widest_kms = options.fwhm_range[1] if options.fwhm_range else max(widths_kms)
    margin_kms = max(MARGIN_KMS, 2.0 * widest_kms, plan.wings_kms)
    beside_aa = {
        choice: choice.line.wavelength_aa * (1.0 + other.z)
        for other in plan.companions
        for choice in choose_lines(arms, other.lines, other.z, plan.window_kms, (), {}, options)
        if not choice.reason
    }
    regions = _cut_regions(
        arms, [*centres_aa.items(), *beside_aa.items()], plan, margin_kms, options
    )

    wave_aa = np.concatenate([[], *(region.pixels["wave"] for region in regions)])
    seen = C_KMS * np.log(wave_aa / np.array(list(centres_aa.values()))[:, None])
    blur_kms, (low, high) = min(widths_kms), plan.window_kms
    is_seen = (low - blur_kms <= seen) & (seen <= high + blur_kms)
    if dark := [choice.line for choice, row in zip(used, is_seen, strict=True) if not row.any()]:
        left_out = plan.left_out | dict.fromkeys(dark, NO_CONTINUUM)
        return cut_system(arms, replace(plan, left_out=left_out), line_list, options)
    # Where no line has data nothing is known, and components there would only echo the prior.
    first, last = seen[is_seen].min() - 0.5 * blur_kms, seen[is_seen].max() + 0.5 * blur_kms
    if not first < aim_kms(plan.window_kms) < last:
        raise InputError(
            f"{arms[0].name}: the lines of {' and '.join(plan.ions)} at z = {plan.z} are masked or "
            f"outside the spectrum, but for {first:.0f} to {last:.0f} km/s. Check z, or give that "
            "--window."
        )
    window_kms = max(low, float(first)), min(high, float(last))
    ions = tuple(dict.fromkeys(choice.line.ion for choice in used))
    edge_aa = forest_edge_aa(arms, plan.z, options)
    system = System(
        plan.z,
        window_kms,
        margin_kms,
        ions,
        choices,
        regions,
        options.fwhm_range,
        edge_aa,
        plan.companions,
        is_damped=plan.wings_kms > 0.0,
    )
    if not options.lines and (crowded := _in_seen_forest(system)):
        left_out = plan.left_out | dict.fromkeys(crowded, IN_FOREST)
        return cut_system(arms, replace(plan, left_out=left_out), line_list, options)
    return system


def _in_seen_forest(system: System) -> list[Transition]:
    """Return the metal lines around which the data show a forest, where two others are clear.

    A quasar's redshift is seldom given, and each line of its forest would have to be fitted.
    """
    if not system.dimming < FOREST_DIMMING < max(region.dimming for region in system.regions):
        return []
    is_dimmed = system.by_region([region.dimming for region in system.regions]) > FOREST_DIMMING
    found = []
    for lines in (system.used_of(ion) for ion in system.ions if ion != "HI"):
        crowded = [line for line in lines if is_dimmed[system.near(line)].all()]
        found += crowded * can_spare(lines, crowded, 2)
    return found


def _choose(
    arms: Sequence[Spectrum], plan: Plan, line_list: LineList, options: AbsorberOptions
) -> tuple[Choice, ...]:
    wanted, skipped = (
        lines_named(names, plan.ions, line_list) for names in (options.lines, options.skip_lines)
    )
    unwanted = plan.left_out | dict.fromkeys(skipped, "left out by the user")
    by_ion = [
        choose_lines(
            arms, line_list.by_ion[ion], plan.z, plan.window_kms, wanted, unwanted, options
        )
        for ion in plan.ions
    ]
    if all(choice.reason for choices in by_ion for choice in choices):
        raise InputError(explain_absence(arms, by_ion[0], plan.z))
    return tuple(choice for choices in by_ion for choice in choices)


def _cut_regions(
    arms: Sequence[Spectrum],
    centres_aa: Sequence[tuple[Choice, float]],
    plan: Plan,
    margin_kms: float,
    options: AbsorberOptions,
) -> tuple[Region, ...]:
    """Return each pixel once: spans that meet in an arm form one region."""
    low, high = plan.window_kms
    ratios = math.exp(low / C_KMS), math.exp(high / C_KMS)
    windows_aa = [(centre * ratios[0], centre * ratios[1]) for _, centre in centres_aa]
    damped = None
    if plan.wings_kms:
        centre_aa = LYMAN_ALPHA_AA * (1.0 + plan.z) * math.exp(aim_kms(plan.window_kms) / C_KMS)
        beyond_kms = C_KMS * math.log(max(forest_edge_aa(arms, plan.z, options) / centre_aa, 1.0))
        emission_kms = beyond_kms if beyond_kms > high - low else math.inf
        damped = DampedLine(centre_aa, 0.5 * (high - low), plan.wings_kms, emission_kms)
    limit_aa = lyman.edge_aa((choice.line for choice, _ in centres_aa), plan.z)
    regions, n_pixels = [], 0
    for index, arm in enumerate(arms):
        spans = [
            span_about(arm, centre_aa, (low - margin_kms, high + margin_kms))
            for choice, centre_aa in centres_aa
            if index in choice.arms
        ]
        if arm.wave_aa[0] < limit_aa < arm.wave_aa[-1]:
            spans.append(span_about(arm, limit_aa, (low - WIDEST_DIP_KMS, high)))
        if options.fit_range:
            spans = list(map(tuple, np.searchsorted(arm.wave_aa, options.fit_range).tolist()))
        spans = _merged(spans)
        n_pixels += sum(last - first for first, last in spans)
        if n_pixels > MAX_PIXELS:
            raise InputError(
                f"{arm.name}: the fit would take {n_pixels} pixels or more, and the limit is "
                f"{MAX_PIXELS}. Narrow the --window, or choose fewer --lines."
            )
        edge_aa = forest_edge_aa(arms, plan.z, options)
        setting = Setting(windows_aa, edge_aa, damped, limit_aa)
        for span in spans:
            has_data = np.isfinite(arm.error[slice(*span)]).any()
            if has_data and (region := cut_region(arm, span, setting, options)):
                region.pixels["arm"] = index
                regions.append(region)
    return tuple(regions)


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return [(first, last) for first, last in merged if last - first >= MIN_PIXELS]
