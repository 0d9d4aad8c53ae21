"""The matched-filter scan of a whole sightline: its lines, and the pairs that may be doublets."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from linenest.absorbers.prepare.filters import Filtered, matched
from linenest.absorbers.prepare.noise import local_scatter
from linenest.arrays import Floats
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.spans import runs
from linenest.finder.detect.species import Doublet

_LEAST_PAIR_SNR = 3.0  # the geometric mean of the two lines' S/N
_LEAST_MEMBER_SNR = 1.7
_LEAST_GUIDED_SNR, _USUAL_RATIO, GUIDED_REACH_KMS = 3.3, 0.6, 60.0
_WIDEST_PER_SPACING = 0.5
WIDEST_IN_FOREST_KMS = 60.0  # a wider dip there is a blend of Lyman lines
_FEATURE_SNR = 4.0
_REACH, _CROWDED_SPACING = 5.0, 10.0  # in units of a candidate's width
_MOST_TAKEN_UP = 0.6  # of the noise, by the continuum
_SIGMA_RANGE_KMS = 5.0, 230.0  # of the filters
_SQRT_2PI = math.sqrt(2.0 * math.pi)

FEATURE = np.dtype(
    [*((name, float) for name in ("position_kms", "area_kms", "sigma_kms")), ("is_sky", bool)]
)


@dataclass(frozen=True)
class Candidate:
    doublet: Doublet
    position_kms: float  # of the stronger line
    sigma_kms: float
    noise_scale: tuple[float, float]  # at each line, for lines of this width
    is_guided: bool = False  # its redshift is known, so one clear line may do

    @property
    def members_kms(self) -> Floats:
        return np.array([self.position_kms, self.position_kms + self.doublet.spacing_kms])

    @property
    def reach_kms(self) -> float:
        """How far to either side of each line the pixels are weighed."""
        # Where the lines nearly touch, a second component's may lie between them and beyond.
        is_crowded = self.doublet.spacing_kms < _CROWDED_SPACING * self.sigma_kms
        return max(_REACH * self.sigma_kms, self.doublet.spacing_kms * is_crowded)


@dataclass(frozen=True)
class Scan:
    """A sightline filtered at widths a factor of sqrt(2) apart."""

    levels: list[Filtered]  # the continuum's error counts in their S/N
    noise_scales: list[Floats]  # it does not in these
    sharper: list[
        Floats
    ]  # the best S/N of a much narrower line inside each; a wide one must beat it
    features: NDArray[np.void]  # every line or spike that stands out
    has_forest: bool = False

    @classmethod
    def of(cls, sightline: Sightline) -> Scan:
        pixels = sightline.pixels
        if not pixels.size:
            return cls([], [], [], np.empty(0, FEATURE))
        position, depth, weight = (
            pixels[name].copy() for name in ("position_kms", "depth", "weight")
        )
        quiet_weight = weight * ~pixels["is_line"]
        levels: list[Filtered] = []
        scales: list[Floats] = []
        for sigma_kms in _widths_kms(float(np.percentile(pixels["sigma_kms"], 20))):
            level = matched(position, depth, weight, sigma_kms)
            offset = np.interp(level.grid_kms, position, pixels["continuum_error"])
            of_continuum, scale = math.sqrt(2.0) * offset * level.precision, np.ones_like(offset)
            if levels:  # the weights are already true at the narrowest width
                # The continuum takes up part of the noise, but not under a line.
                quiet = matched(position, depth, quiet_weight, sigma_kms)
                left = local_scatter(quiet.snr, quiet.precision > 0)
                whole = np.hypot(left, np.minimum(of_continuum, _MOST_TAKEN_UP))
                scale = np.maximum(whole, levels[-1].at(scales[-1], level.grid_kms)).clip(1.0)
            levels.append(level.scaled(np.hypot(scale, of_continuum)))
            scales.append(scale)
        sharper = _sharper(levels)
        return cls(
            levels, scales, sharper, _features(pixels, levels, sharper), sightline.has_forest
        )

    def candidates(self, doublet: Doublet, low_kms: float, high_kms: float) -> list[Candidate]:
        """Return the pairs of dips whose bluer one lies between two positions."""
        levels = self._levels_of(doublet)
        scores = [_pair_snr(level, level.snr, doublet) for level in levels]
        floors = [
            np.maximum(_pair_snr(level, sharper, doublet), _LEAST_PAIR_SNR)
            for level, sharper in zip(levels, self.sharper, strict=False)
        ]
        return [
            self._candidate(doublet, index, kms)
            for index, at in enumerate(_summits(levels, scores, floors))
            for kms in levels[index].grid_kms[at].tolist()
            if low_kms <= kms <= high_kms
        ]

    def best_near(self, doublet: Doublet, position_kms: float, sigma_kms: float) -> list[Candidate]:
        """Return the best match, if any stands out, to a doublet of about this place and width."""
        matches = []
        for index, level in enumerate(self._levels_of(doublet)):
            if level.sigma_kms > 1.5 * sigma_kms + 30.0:
                break
            (at,) = np.nonzero(np.abs(level.grid_kms - position_kms) < sigma_kms + GUIDED_REACH_KMS)
            partner_kms = level.grid_kms[at] + doublet.spacing_kms
            strong, weak = (
                level.precision[at],
                _USUAL_RATIO * level.at(level.precision, partner_kms),
            )
            signal = strong * level.snr[at] + weak * level.at(level.snr, partner_kms)
            snr = signal / (np.hypot(strong, weak) + 1e-30)
            is_own = snr > np.maximum(self.sharper[index][at], _LEAST_GUIDED_SNR)
            matches += [(snr[i], index, level.grid_kms[at[i]]) for i in np.flatnonzero(is_own)]
        best = sorted(matches)[-1:]
        return [
            self._candidate(doublet, index, float(kms), is_guided=True) for _, index, kms in best
        ]

    def _levels_of(self, doublet: Doublet) -> list[Filtered]:
        widest_kms = _WIDEST_PER_SPACING * doublet.spacing_kms
        if doublet.is_in_forest and self.levels:
            widest_kms = min(widest_kms, math.hypot(WIDEST_IN_FOREST_KMS, self.levels[0].sigma_kms))
        return [
            *self.levels[:1],
            *(level for level in self.levels[1:] if level.sigma_kms < widest_kms),
        ]

    def _candidate(
        self, doublet: Doublet, index: int, kms: float, *, is_guided: bool = False
    ) -> Candidate:
        level, members_kms = self.levels[index], [kms, kms + doublet.spacing_kms]
        strong, weak = np.interp(members_kms, level.grid_kms, self.noise_scales[index])
        return Candidate(doublet, kms, level.sigma_kms, (strong, weak), is_guided)

    def depth_at(self, position_kms: Floats, sigma_kms: float) -> tuple[Floats, Floats]:
        """Return the central depth of lines of some width, and its error."""
        level = min(self.levels, key=lambda level: abs(math.log(level.sigma_kms / sigma_kms)))
        precision = np.maximum(level.at(level.precision, position_kms), 1e-3)
        return level.at(level.snr, position_kms) / precision, 1.0 / precision


def _widths_kms(narrowest_kms: float) -> Floats:
    narrowest_kms = max(narrowest_kms, _SIGMA_RANGE_KMS[0])
    n_wider = max(round(2.0 * math.log2(_SIGMA_RANGE_KMS[1] / narrowest_kms)), 0)
    return np.asarray(narrowest_kms * math.sqrt(2.0) ** np.arange(n_wider + 1.0))


def _peaks(values: Floats, floor: Floats) -> NDArray[np.intp]:
    inner = values[1:-1]
    return np.flatnonzero((inner > floor[1:-1]) & (inner > values[:-2]) & (inner >= values[2:])) + 1


def _pair_snr(level: Filtered, snr: Floats, doublet: Doublet) -> Floats:
    partner = level.at(snr, level.grid_kms + doublet.spacing_kms)
    return np.asarray(np.sqrt(snr * partner * (np.minimum(snr, partner) > _LEAST_MEMBER_SNR)))


def _summits(
    levels: list[Filtered], scores: list[Floats], floors: list[Floats]
) -> list[NDArray[np.intp]]:
    """Return each level's peaks above a floor, but for those that a neighbouring width betters."""
    all_peaks = [_peaks(score, floor) for score, floor in zip(scores, floors, strict=True)]
    summits = []
    for index, at in enumerate(all_peaks):
        for other in {index - 1, index + 1} & set(range(len(levels))):
            rivals = all_peaks[other]
            apart_kms = levels[index].grid_kms[at, None] - levels[other].grid_kms[rivals]
            is_same = np.abs(apart_kms) < 1.1 * levels[min(index, other)].sigma_kms
            at = at[~np.any(is_same & (scores[other][rivals] > scores[index][at, None]), axis=1)]
        summits.append(at)
    return summits


def _sharper(levels: list[Filtered]) -> list[Floats]:
    """Return the highest S/N, within 1.5 widths of each point, at half the width or less."""
    sharper = [np.zeros_like(level.snr) for level in levels]
    for index, (narrow, wide) in enumerate(zip(levels, levels[2:], strict=False)):
        best = np.maximum(
            ndimage.maximum_filter1d(narrow.snr, 13), ndimage.maximum_filter1d(sharper[index], 7)
        )
        between = levels[index + 1].at(sharper[index + 1], wide.grid_kms)
        sharper[index + 2] = np.maximum(narrow.at(best, wide.grid_kms), between)
    return sharper


def _features(
    pixels: NDArray[np.void], levels: list[Filtered], sharper: list[Floats]
) -> NDArray[np.void]:
    spikes = pixels[(runs(pixels["is_spike"]).sum(axis=1) - 1) // 2]
    positions = [spikes["position_kms"]]
    areas = [np.abs(spikes["depth"]) * spikes["sigma_kms"] + 1e-3]
    widths = [spikes["sigma_kms"]]
    floors = [np.maximum(inside, _FEATURE_SNR) for inside in sharper]
    for level, at in zip(
        levels, _summits(levels, [level.snr for level in levels], floors), strict=True
    ):
        positions.append(level.grid_kms[at])
        areas.append(level.snr[at] / level.precision[at] * level.sigma_kms)
        widths.append(np.full(len(at), level.sigma_kms))
    features = np.empty(sum(map(len, areas)), FEATURE)
    features["sigma_kms"] = np.concatenate(widths)
    features["position_kms"], features["area_kms"] = (
        np.concatenate(positions),
        _SQRT_2PI * np.concatenate(areas),
    )
    features["is_sky"] = (
        np.interp(features["position_kms"], pixels["position_kms"], pixels["is_sky"]) > 0.5
    )
    features["is_sky"][: len(spikes)] = True
    return features
