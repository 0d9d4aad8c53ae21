"""The values behind a model's rows, once ties are resolved, and the prior of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linenest.absorbers.model.priors import LN_B_SCALE, SourcePrior
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.table.components import (
    B2_PER_KELVIN,
    LEVEL,
    QUANTITIES,
    SHIFT,
    TERMS,
    ZERO,
    Component,
    leads,
)
from linenest.arrays import Floats, Records
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest_kernels.models.table.model import EVEN, HEAVY_TAILED, LOG_LOGISTIC, MAP, SOURCE

NOUGHT, ONE = 0, 1  # the first two values
ROAM_KMS = 300.0  # how far a component may move, unless it has limits
# The centre and the scale of each term's prior, and its usual limits.
_TERM_PRIORS = {
    (LEVEL, "logn"): (1.0, 0.1, (0.1, 10.0)),
    (LEVEL, "b"): (0.0, 100.0, (-1e4, 1e4)),
    (ZERO, "logn"): (0.0, 0.03, (-0.9, 0.9)),
    (SHIFT, "b"): (0.0, 2.0, (-100.0, 100.0)),
}


class Value(NamedTuple):
    """One that is free has limits, and a map from the coordinate in which its prior is flat."""

    start: float
    low: float = math.nan
    high: float = math.nan
    shape: int = EVEN
    centre: float = 0.0
    scale: float = 1.0


class Parameters:
    """Values are numbered in the order of the rows, so rows that are added leave them in place.

    `lines` has each row's strongest line among the pixels, or None. What only such unseen rows
    use is held fixed.
    """

    def __init__(
        self,
        rows: Sequence[Component],
        lines: Sequence[Transition | None],
        fwhm_kms: float,
        options: AbsorberOptions,
    ) -> None:
        self.rows, self._fwhm_kms, self._options = rows, fwhm_kms, options
        self.values = [Value(0.0), Value(1.0)]
        self.sources = np.zeros(len(rows), SOURCE)
        self.leads = {name: leads(rows, name) for name in QUANTITIES}
        self._tied: dict[tuple[str, int], list[int]] = {}
        for name in QUANTITIES:
            for k, lead in enumerate(self.leads[name]):
                self._tied.setdefault((name, lead), []).append(k)
        for k, row in enumerate(rows):
            for name, at in zip(QUANTITIES, ("velocity_at", "logn_at", "b_at"), strict=True):
                if (lead := self.leads[name][k]) < k:
                    self.sources[k][at] = self.sources[lead][at]
                    continue
                tied = self._tied[name, k]
                line = next(filter(None, (lines[other] for other in tied)), None)
                is_held = any(name in rows[other].fixed for other in tied)
                self.sources[k][at] = self._add(self._value(row, name, None if is_held else line))
            self.sources[k]["logn_offset"] = row.logn - rows[self.leads["logn"][k]].logn
            if self.leads["b"][k] == k and row.is_thermal and row.ion not in TERMS:
                self._heat(self._tied["b", k], lines)
        start, self.low, self.high, *rest = np.transpose(self.values)
        self.maps = np.rec.fromarrays(rest, dtype=MAP).view(MAP, np.ndarray)
        self.is_free = self.low < self.high
        self.start = np.fmin(np.fmax(start, self.low), self.high)

    def _add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _value(self, row: Component, name: str, line: Transition | None) -> Value:
        start, limits = getattr(row, name), np.array(row.limits(name))
        if name == "z":
            start, limits = 0.0, C_KMS * np.log(np.maximum(1.0 + limits, 1e-9) / (1.0 + row.z))
        if line is None or (row.ion in TERMS and (row.ion, name) not in _TERM_PRIORS):
            return Value(start)
        start = float(np.fmin(np.fmax(start, limits[0]), limits[1]))
        usual, prior = self._prior(row, name, start, line)
        low, high = np.where(np.isnan(limits), usual, limits)
        return Value(start, max(low, 0.05) if prior[0] == LOG_LOGISTIC else low, high, *prior)

    def _prior(
        self, row: Component, name: str, start: float, line: Transition
    ) -> tuple[Pair, tuple[int, float, float]]:
        """Return a value's usual limits, which are widened to hold its start, and its map."""
        options = self._options
        if row.ion in TERMS:
            centre, scale, (low, high) = _TERM_PRIORS[row.ion, name]
            return (min(low, start - scale), max(high, start + scale)), (
                HEAVY_TAILED,
                centre,
                scale,
            )
        if name == "z":  # which keeps each row to its own line, and yet lets it move far
            scale = math.hypot(row.b, self._fwhm_kms)
            return (start - ROAM_KMS, start + ROAM_KMS), (HEAVY_TAILED, start, scale)
        ranges = (options.logn_range, options.b_range) if row.is_ion else (None, None)
        prior = SourcePrior.of(line, *ranges, self._fwhm_kms, options.preset)
        if name == "logn":
            low, high = prior.logn_range
            if not (ranges[0] and low <= start <= high):
                low, high = min(low, start - 1.0), max(high, start + 1.0)
            how = HEAVY_TAILED, prior.logn_centre or 0.0, prior.logn_scale
        else:
            low, high = prior.b_range_kms
            if not (ranges[1] and low <= start <= high):
                low, high = min(low, 0.5 * start), max(high, 2.0 * start)
            how = LOG_LOGISTIC, prior.b_centre_kms, LN_B_SCALE
        return (low, high), (EVEN, 0.0, 1.0) if prior.logn_centre is None else how

    def _heat(self, tied: list[int], lines: Sequence[Transition | None]) -> None:
        """Make a tie of b thermal. Its temperature or its turbulent b may be held, or both."""
        lead, sources = self.rows[tied[0]], self.sources
        lightness = np.array([lead.mass_amu / self.rows[k].mass_amu - 1.0 for k in tied])
        kelvin, turbulent_kms = lead.heat()
        thermal2, turbulent2 = B2_PER_KELVIN * kelvin / lead.mass_amu, turbulent_kms**2
        held = [thermal2] * ("temperature" in lead.fixed) + [turbulent2] * ("b_turb" in lead.fixed)
        at = sources[tied[0]]["b_at"]
        if "temperature" in lead.fixed:
            sources["b2_offset"][tied] = lightness * thermal2
        elif held:
            sources["heat_at"][tied], sources["lightness"][tied] = ONE, lightness
            sources["b2_offset"][tied] = -lightness * turbulent2
        else:
            is_seen = any(lines[k] for k in tied) and lightness.any()
            heat = Value(min(thermal2 / lead.b**2, 1.0), *((0.0, 1.0) if is_seen else ()))
            sources["heat_at"][tied], sources["lightness"][tied] = self._add(heat), lightness
        value, least_kms = self.values[at], math.sqrt(sum(held))
        if len(held) == 2:
            self.values[at] = Value(least_kms)
        elif least_kms >= value.high or (math.isnan(value.high) and least_kms > 1.01 * value.start):
            raise lead.refusal(f"its fixed temperature or b_turb asks for b over {least_kms:.3g}.")
        elif least_kms > value.low:
            self.values[at] = value._replace(low=least_kms)

    def by_row(self, values: Floats) -> Floats:
        """Return each row's log N, z and b from values, along the last axis of both."""
        at, given_z = self.sources, np.array([row.z for row in self.rows])
        is_term = np.array([row.ion in TERMS for row in self.rows])
        z = given_z + (1.0 + given_z) * np.expm1(values[..., at["velocity_at"]] / C_KMS)
        b = values[..., at["b_at"]]
        square = b * b * (1.0 + at["lightness"] * values[..., at["heat_at"]]) + at["b2_offset"]
        b = np.where(is_term, b, np.sqrt(np.maximum(square, 1e-4)))
        return np.stack([values[..., at["logn_at"]] + at["logn_offset"], z, b], axis=-1)

    def thermal(self, k: int, values: Floats) -> dict[str, Floats]:
        """Return the temperature and the turbulent b of the lead of a thermal tie."""
        row, at = self.rows[k], self.sources[k]
        b2, per_kelvin = values[..., at["b_at"]] ** 2, B2_PER_KELVIN / row.mass_amu
        thermal2 = b2 * values[..., at["heat_at"]]
        if "temperature" in row.fixed:
            thermal2 = np.full_like(b2, per_kelvin * row.temperature)
        elif "b_turb" in row.fixed:
            thermal2 = np.maximum(b2 - row.b_turb**2, 0.0)
        turbulent = np.sqrt(np.maximum(b2 - thermal2, 0.0))
        return {"temperature": thermal2 / per_kelvin, "b_turb": turbulent}


def to_values(maps: Records, places: Floats) -> tuple[Floats, Floats]:
    """Return the values at places in which the prior is flat, and their slopes in those."""
    shape, centre, scale = maps["shape"], maps["centre"], maps["scale"]
    bend = (shape != EVEN) * places
    room = np.maximum(1.0 - bend * bend, 1e-14)
    is_log = shape == LOG_LOGISTIC
    logistic = centre * ((1.0 + bend) ** 2 / room) ** (scale * is_log)
    values = np.where(is_log, logistic, centre + scale * places / room)
    return values, scale / room * np.where(is_log, 2.0 * logistic, (2.0 - room) / room)


def to_places(maps: Records, values: Floats) -> Floats:
    """Undo `to_values`."""
    x, is_log = (values - maps["centre"]) / maps["scale"], maps["shape"] == LOG_LOGISTIC
    ratio = np.where(is_log, values, 1.0) / np.where(is_log, maps["centre"], 1.0)
    bent = 2.0 * x / (1.0 + np.sqrt(1.0 + 4.0 * x * x))
    logistic = np.tanh(np.log(ratio) / (2.0 * maps["scale"]))
    return np.asarray(np.choose(maps["shape"], [x, bent, logistic]))
