"""The priors: on the number of components, and on each one's log N and b in every ion."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.model.population import FOLLOWED, TYPICAL_AREA_KMS
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.arrays import Floats
from linenest.atomic.elements import mass_amu
from linenest.atomic.lines import Transition
from linenest.options.presets import Preset

# Only the low ions of the commonest elements pass the second limit. If the others could, their
# damping wings would stand in for a blend of components wherever the resolution is low.
MOST_LOGN, MOST_RARE_LOGN = 22.5, 17.0
_COMMON_ION = re.compile(r"(H|D|He|C|N|O)I{1,3}\**")
LN_B_SCALE = 0.4
# The usual b of a metal in each stage of ionisation, where blends under 25 km/s count as one line.
_B_BY_STAGE_KMS = {"I": 15.0, "II": 15.0, "III": 20.0, "IV": 22.0}
HOT_B_KMS = 30.0  # of higher stages, and of hydrogen
B_RANGE_KMS = (1.0, 150.0)
RATIO_SCALE = 0.5  # in dex, of an ion's column over the first ion's


def usual_b_kms(ion: str) -> float:
    """Return the median b of an ion's components. Two in three lie within a factor of 2 of it."""
    stage = re.fullmatch(r"[A-Z][a-z]?([IVX]+)\**", ion)
    if ion in ("HI", "DI"):
        return HOT_B_KMS
    return _B_BY_STAGE_KMS.get(stage[1] if stage else "II", HOT_B_KMS)


@dataclass(frozen=True)
class SourcePrior:
    """The prior of a component or a filler, and the coordinates in which it is flat.

    The kernels hold the same maps from those coordinates, in `voigt.model`.
    """

    logn_range: Pair
    b_range_kms: Pair
    logn_centre: float | None = None  # None makes it uniform in log N and b themselves
    logn_scale: float = 1.0
    b_centre_kms: float = 1.0

    @classmethod
    @functools.lru_cache(256)
    def of(
        cls,
        line: Transition,
        logn_range: Pair | None,
        b_range: Pair | None,
        fwhm_kms: float,
        preset: Preset,
    ) -> SourcePrior:
        if flat := preset.flat_logn_b_ranges:
            return cls(logn_range or flat[0], b_range or flat[1])
        centre = math.log10(TYPICAL_AREA_KMS / line.area_kms_cm2)
        most = MOST_LOGN if _COMMON_ION.fullmatch(line.ion) else MOST_RARE_LOGN
        # An echelle splits metal lines into the narrow components that lower resolutions blend.
        split = 1.0 if line.ion == "HI" else min(max(fwhm_kms / 20.0, 0.6), 1.0)
        limits = logn_range or (min(11.0, centre - 2.5), most), b_range or B_RANGE_KMS
        return cls(*limits, centre, b_centre_kms=split * usual_b_kms(line.ion))

    def record(self) -> tuple[float, ...]:
        """Return its fields of the kernels' `SPECIES`."""
        if self.logn_centre is None:
            return 0.0, 1.0, 0.0, 1.0, 0.0
        return self.logn_centre, self.logn_scale, math.log(self.b_centre_kms), LN_B_SCALE, 1.0

    def box(self, window_kms: Pair) -> Floats:
        """Return a block's lower limits, then its upper ones."""
        limits = self._limits.copy()
        limits[:, 1] = window_kms
        return limits

    @functools.cached_property
    def _limits(self) -> Floats:
        return self.to_blocks(np.array([self.logn_range, (0.0, 0.0), self.b_range_kms]).T)

    def to_blocks(self, sources: Floats) -> Floats:
        """Map log N, velocity and b, along the last axis, to the flat coordinates."""
        blocks = np.array(sources, np.float64)
        if self.logn_centre is not None:
            x = (sources[..., 0] - self.logn_centre) / self.logn_scale
            blocks[..., 0] = 2.0 * x / (1.0 + np.sqrt(1.0 + 4.0 * x * x))
            blocks[..., 2] = np.tanh(
                np.log(sources[..., 2] / self.b_centre_kms) / (2.0 * LN_B_SCALE)
            )
        return blocks

    def to_sources(self, blocks: Floats) -> Floats:
        """Undo `to_blocks`."""
        sources = np.array(blocks, np.float64)
        if self.logn_centre is not None:
            column, width = sources[..., 0], sources[..., 2]
            sources[..., 0] = self.logn_centre + self.logn_scale * column / (1.0 - column * column)
            sources[..., 2] = self.b_centre_kms * ((1.0 + width) / (1.0 - width)) ** LN_B_SCALE
        return sources


@dataclass(frozen=True)
class Layout:
    """Where a component's block holds each ion's log N and b. Sources have shape (..., ions, 3).

    The first ion has the first three places. The others' columns are measured from its column,
    if they follow it, so that lowering one parameter fades the whole component.
    """

    priors: tuple[SourcePrior, ...]  # by ion
    tie: str
    follows: bool = False
    lightness: tuple[float, ...] = ()  # for a thermal tie: the first ion's mass over each, less 1

    @classmethod
    def of(
        cls, strongest: list[Transition], ratios: Floats, fwhm_kms: float, options: AbsorberOptions
    ) -> Layout:
        """`ratios` are those expected, in dex, of each ion's column to the first's."""
        first, *others = (
            SourcePrior.of(line, options.logn_range, options.b_range, fwhm_kms, options.preset)
            for line in strongest
        )
        follows = options.preset.ion_ratio_prior and not options.logn_range and options.tie != "all"
        if follows:
            others = [
                replace(
                    prior,
                    logn_range=(r - 10.0 * RATIO_SCALE, r + 10.0 * RATIO_SCALE),
                    logn_centre=r,
                    logn_scale=RATIO_SCALE,
                )
                for prior, r in zip(others, ratios[1:].tolist(), strict=True)
            ]
        elif options.tie == "all":
            others = [first] * len(others)
        if options.tie != "z":
            others = [replace(prior, b_centre_kms=first.b_centre_kms) for prior in others]
        lightness: tuple[float, ...] = ()
        if options.tie == "thermal" and others:
            masses = [mass_amu(line.ion) for line in strongest]
            lightness = tuple(masses[0] / mass - 1.0 for mass in masses)
        layout = cls((first, *others), options.tie, follows, lightness if any(lightness) else ())
        return _shared(layout)

    def flat(self) -> Layout:
        """Return a layout whose parameters are each ion's own log N and b."""
        return self._flat

    @functools.cached_property
    def _flat(self) -> Layout:
        return Layout(tuple(replace(prior, logn_centre=None) for prior in self.priors), "z")

    @property
    def heat_at(self) -> int:
        return 3 if self.lightness else 0

    @functools.cached_property
    def places(self) -> list[list[int]]:
        """Where each ion's log N, velocity and b are."""
        first, step = 3 + bool(self.lightness), {"z": 2, "all": 0}.get(self.tie, 1)
        columns = [(first + step * k) * bool(step) for k in range(len(self.priors) - 1)]
        return [[0, 1, 2], *([at, 1, at + 1 if step == 2 else 2] for at in columns)]

    @functools.cached_property
    def size(self) -> int:
        return 1 + max(self.heat_at, *map(max, self.places))

    def records(self) -> list[tuple[float, ...]]:
        """Return the rows of the kernels' `SPECIES`."""
        lightness = self.lightness or [0.0] * len(self.priors)
        return [
            (column, width, *prior.record(), float(self.follows and column > 0), lighter)
            for (column, _, width), prior, lighter in zip(
                self.places, self.priors, lightness, strict=True
            )
        ]

    def box(self, window_kms: Pair) -> Floats:
        """Return a block's lower limits, then its upper ones."""
        limits = np.array([[0.0] * self.size, [1.0] * self.size])
        for places, prior in zip(self.places, self.priors, strict=True):
            limits[:, places] = prior.box(window_kms)
        return limits

    def started_at(self, first: Floats) -> Floats:
        """Return blocks with the first ion's log N, velocity and b, and the others as expected."""
        blocks = np.tile(self.box((0.0, 1.0)).mean(axis=0), (len(first), 1))
        blocks[:, self.places[0]] = self.priors[0].to_blocks(first)
        return blocks

    def to_sources(self, blocks: Floats) -> Floats:
        if len(self.priors) == 1:
            return self.priors[0].to_sources(blocks)[..., None, :]
        each = zip(self.places, self.priors, strict=True)
        sources = np.stack([prior.to_sources(blocks[..., at]) for at, prior in each], axis=-2)
        if self.follows:
            sources[..., 1:, 0] += sources[..., :1, 0]
        if self.lightness:
            sources[..., 2] *= np.sqrt(1.0 + blocks[..., [self.heat_at]] * self.lightness)
        return sources

    def to_blocks(self, sources: Floats) -> Floats:
        """Undo `to_sources`."""
        if len(self.priors) == 1:
            return self.priors[0].to_blocks(sources[..., 0, :])
        sources, blocks = np.array(sources), np.empty((*sources.shape[:-2], self.size))
        if self.follows:
            sources[..., 1:, 0] -= sources[..., :1, 0]
        if self.lightness:
            k = int(np.argmax(np.abs(self.lightness)))
            widening = (sources[..., k, 2] / sources[..., 0, 2]) ** 2
            blocks[..., self.heat_at] = (widening - 1.0) / self.lightness[k]
        for k in reversed(range(len(self.priors))):
            blocks[..., self.places[k]] = self.priors[k].to_blocks(sources[..., k, :])
        return blocks


@functools.lru_cache(64)
def _shared(layout: Layout) -> Layout:
    """Return one object for equal layouts, so that the rows of a survey share what it caches."""
    return layout


def number_prior(options: AbsorberOptions) -> Floats:
    """Return the probability of 0, 1, ... components: a half for none, and the rest as in a clump.

    The paper's prior is the same for every number above 0.
    """
    numbers = np.arange(1.0, options.max_components + 1)
    shares = (FOLLOWED if options.preset.clumps_components else 1.0) ** numbers
    shares[numbers < options.min_components] = 0.0
    return np.concatenate([[0.5], 0.5 * shares / shares.sum()])
