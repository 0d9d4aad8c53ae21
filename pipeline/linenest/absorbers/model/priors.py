"""The priors: on the number of components, and on each one's log N and b in every ion."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass, replace

import numpy as np

from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.arrays import Floats
from linenest.atomic.elements import mass_amu
from linenest.atomic.lines import Transition
from linenest.options.presets import Preset

TYPICAL_AREA_KMS = 20.0  # log N is centred where the strongest line's depth integrates to this
# Only the low ions of the commonest elements pass the second limit. If the others could, their
# damping wings would stand in for a blend of components wherever the resolution is low.
MOST_LOGN, MOST_RARE_LOGN = 22.5, 17.0
_COMMON_ION = re.compile(r"(H|D|He|C|N|O)I{1,3}\**")
TYPICAL_B_KMS, LN_B_SCALE = 15.0, 0.4
_RESOLVED_B_KMS = 9.0
B_RANGE_KMS = (1.0, 150.0)
RATIO_SCALE, RATIO_REACH = 0.5, 5.0  # in dex, of an ion's column over the first ion's


@dataclass(frozen=True)
class SourcePrior:
    """The prior of a component or a filler, and the coordinates in which it is flat.

    The kernels hold the same maps from those coordinates, in `voigt.model`.
    """

    logn_range: Pair
    b_range_kms: Pair
    logn_centre: float | None = None  # None makes it uniform in log N and b themselves
    logn_scale: float = 1.0
    b_centre_kms: float = TYPICAL_B_KMS

    @classmethod
    def of(
        cls, line: Transition, logn_range: Pair | None, b_range: Pair | None, preset: Preset
    ) -> SourcePrior:
        if flat := preset.flat_logn_b_ranges:
            return cls(logn_range or flat[0], b_range or flat[1])
        centre = math.log10(TYPICAL_AREA_KMS / line.area_kms_cm2)
        most = MOST_LOGN if _COMMON_ION.fullmatch(line.ion) else MOST_RARE_LOGN
        return cls(logn_range or (min(11.0, centre - 2.5), most), b_range or B_RANGE_KMS, centre)

    def record(self) -> tuple[float, ...]:
        """Return its fields of the kernels' `SPECIES`."""
        if self.logn_centre is None:
            return 0.0, 1.0, 0.0, 1.0, 0.0
        return self.logn_centre, self.logn_scale, math.log(self.b_centre_kms), LN_B_SCALE, 1.0

    def box(self, window_kms: Pair) -> Floats:
        """Return a block's lower limits, then its upper ones."""
        return self.to_blocks(np.array([self.logn_range, window_kms, self.b_range_kms]).T)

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
        # An echelle splits metal lines into the narrow components that lower resolutions blend.
        b_kms = min(max(0.75 * fwhm_kms, _RESOLVED_B_KMS), TYPICAL_B_KMS)
        first, *others = (
            replace(
                SourcePrior.of(line, options.logn_range, options.b_range, options.preset),
                b_centre_kms=TYPICAL_B_KMS if line.ion == "HI" else b_kms,
            )
            for line in strongest
        )
        follows = options.preset.ion_ratio_prior and not options.logn_range and options.tie != "all"
        if follows:
            others = [
                replace(
                    prior,
                    logn_range=(r - RATIO_REACH, r + RATIO_REACH),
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
        return cls((first, *others), options.tie, follows, lightness if any(lightness) else ())

    def flat(self) -> Layout:
        """Return a layout whose parameters are each ion's own log N and b."""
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

    @property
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
        limits = np.outer([0.0, 1.0], np.ones(self.size))
        for places, prior in zip(self.places, self.priors, strict=True):
            limits[:, places] = prior.box(window_kms)
        return limits

    def to_sources(self, blocks: Floats) -> Floats:
        each = zip(self.places, self.priors, strict=True)
        sources = np.stack([prior.to_sources(blocks[..., at]) for at, prior in each], axis=-2)
        if self.follows:
            sources[..., 1:, 0] += sources[..., :1, 0]
        if self.lightness:
            sources[..., 2] *= np.sqrt(1.0 + blocks[..., [self.heat_at]] * self.lightness)
        return sources

    def to_blocks(self, sources: Floats) -> Floats:
        """Undo `to_sources`."""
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


def number_prior(options: AbsorberOptions) -> Floats:
    """Return the probability of 0, 1, ... components: a half for none, and half as much each time.

    The paper's prior is the same for every number above 0.
    """
    numbers = np.arange(1.0, options.max_components + 1)
    shares = options.preset.component_odds**numbers
    shares[numbers < options.min_components] = 0.0
    return np.concatenate([[0.5], 0.5 * shares / shares.sum()])
