"""The best fit of a table model, and the components that the evidence adds to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from linenest.absorbers.model.population import (
    FOLLOWED,
    TYPICAL_AREA_KMS,
    gap_density,
    interloper_rate,
)
from linenest.absorbers.prepare.transitions import LYMAN_ALPHA_AA
from linenest.absorbers.table.annealing import Mode, Report, climb
from linenest.absorbers.table.components import (
    MAX_COMPONENTS,
    QUANTITIES,
    THERMAL,
    UNKNOWN,
    Component,
    checked,
)
from linenest.absorbers.table.likelihood import Group, Problem
from linenest.absorbers.table.parameters import ROAM_KMS
from linenest.arrays import Floats
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.constants import C_KMS

_N_STARTS, _LARGE = 4, 300  # beside the user's; a group with so many values gets none
_CLEARLY = 1.0  # in ln Z, which Laplace's estimate does not give more closely
_LEAST_SNR, _PATIENCE, _N_RIVALS = 2.5, 4, 3  # of dips: how deep, how many in vain, and as what


@dataclass(frozen=True)
class Peak:
    """The mode of each of a problem's groups."""

    problem: Problem
    modes: dict[Any, Mode]

    @property
    def values(self) -> Floats:
        values = np.array(self.problem.parameters.start)
        for group in self.problem.groups:
            values[group.free] = group.values_at(self.modes[group.key].position)
        return values

    @property
    def ln_evidence(self) -> float:
        return sum(self.modes[group.key].ln_evidence for group in self.problem.groups)


def best_mode(group: Group, rng: np.random.Generator, report: Report) -> Mode:
    """Climb from the user's values, from broader and from thinner lines, and from near by."""
    parameters = group.problem.parameters
    start, low, high = (a[group.free] for a in (parameters.start, parameters.low, parameters.high))
    is_line = [line is not None for line in group.problem.seen]
    is_b = np.isin(group.free, parameters.sources["b_at"][is_line]) & (low > 0.0)
    usual_logn = start.copy()
    for at, line in zip(parameters.sources["logn_at"], group.problem.seen, strict=True):
        if line:
            usual_logn[group.free == at] = math.log10(TYPICAL_AREA_KMS / line.area_kms_cm2)
    is_black = start > usual_logn + 1.5
    best = climb(group, first := group.position_of(start), report=lambda share: report(0.5 * share))
    n_starts = round(_N_STARTS * math.sqrt(group.problem.data.options.effort))
    for attempt in range(n_starts if 0 < group.size <= _LARGE else 0):
        report(0.5 + 0.5 * attempt / n_starts)
        position = first + rng.normal(0.0, 0.5, group.size)
        if not attempt:
            position = group.position_of(np.where(is_b, np.minimum(3.0 * start, 0.9 * high), start))
        elif attempt == 1 and is_black.any():
            thinner = np.maximum(usual_logn, 0.9 * low + 0.1 * high)
            position = group.position_of(np.where(is_black, thinner, start))
        if (mode := climb(group, position)).ln_density > best.ln_density + _CLEARLY:
            best = mode
    return best


def grown(peak: Peak, tell: Callable[[str], None]) -> Peak:
    """Add a component or an unknown line at each dip of the residuals where the evidence rises."""
    tried: list[tuple[float, float]] = []
    n_added = n_failed = 0
    while n_failed < _PATIENCE and n_added < peak.problem.data.options.max_components:
        if (dip := _deepest_dip(peak, tried)) is None:
            break
        trials = [
            (trial.ln_evidence + ln_odds, trial)
            for rows, ln_odds in _explanations(peak, *dip)
            if len(peak.problem.rows) + len(rows) <= MAX_COMPONENTS and (trial := _with(peak, rows))
        ]
        ln_z, trial = max(trials, key=lambda each: each[0], default=(-math.inf, peak))
        if (gain := ln_z - peak.ln_evidence) > _CLEARLY:
            ions = " ".join(row.ion for row in trial.problem.rows[len(peak.problem.rows) :])
            tell(f"Added {ions} at {dip[0]:.2f} A, for which ln Z rises by {gain:.1f}.")
            peak, n_added, n_failed = trial, n_added + 1, 0
        else:
            tried.append((dip[0], 2.0 * dip[1]))
            n_failed += 1
    return peak


def _with(peak: Peak, rows: list[Component]) -> Peak:
    """Return the peak with more rows. Only the groups that they touch are fitted again."""
    old, found = peak.problem, peak.values
    problem = Problem(checked([*old.rows, *rows], old.data.line_list), old.data, old)
    start = np.concatenate([found, problem.parameters.start[len(found) :]])
    modes = {
        group.key: peak.modes.get(group.key) or climb(group, group.position_of(start[group.free]))
        for group in problem.groups
    }
    return Peak(problem, modes)


def _deepest_dip(
    peak: Peak, tried: list[tuple[float, float]]
) -> tuple[float, float, float, float] | None:
    """Return a dip's wavelength, its b and its area in km/s, and the rate of interlopers there."""
    whole, fit = peak.problem.data.whole, peak.problem.predict(peak.values)
    deepest, found = _LEAST_SNR, None
    for region, first, last in zip(whole.regions, whole.starts, whole.starts[1:], strict=False):
        pixels, residual = region.pixels, fit.residual[0, first:last]
        pixel_kms = C_KMS * math.log(pixels["wave_high"][0] / pixels["wave_low"][0])
        is_new = np.ones(len(pixels), bool)
        for wave_aa, reach_kms in tried:
            is_new &= C_KMS * np.abs(pixels["wave"] / wave_aa - 1.0) > reach_kms + pixel_kms
        for b_kms in (4.0, 12.0, 36.0):
            sigma = math.hypot(0.7 * b_kms, SIGMA_PER_FWHM * pixels["fwhm_kms"][0]) / pixel_kms
            gain = math.sqrt(2.0 * math.sqrt(math.pi) * sigma)
            snr = -gain * ndimage.gaussian_filter1d(residual, sigma, mode="constant") * is_new
            if snr[at := int(np.argmax(snr))] > deepest:
                deepest, passed = snr[at], max(fit.passed[0, first + at], 0.1)
                area_kms = deepest * gain * pixels["error"][at] * region.error_scale * pixel_kms
                width_kms = min(area_kms / passed, 3.0 * b_kms + area_kms)
                found = pixels["wave"][at], b_kms, width_kms, interloper_rate(region)
    return found


def _explanations(
    peak: Peak, wave_aa: float, b_kms: float, area_kms: float, rate: float
) -> Iterator[tuple[list[Component], float]]:
    """Yield rows that could make a dip, with the ln of their prior odds of lying about there."""
    problem, data = peak.problem, peak.problem.data
    fitted = problem.parameters.by_row(peak.values)
    span_kms = 2.0 * math.hypot(b_kms, data.whole.fwhm_kms[0])  # of a new row's prior on z
    alpha = data.line_list.by_ion["HI"][0]
    logn = math.log10(area_kms / alpha.area_kms_cm2)
    unknown = Component(UNKNOWN, wave_aa / LYMAN_ALPHA_AA - 1.0, logn, b_kms)
    yield [unknown], math.log(rate * span_kms)
    nearest: dict[tuple[str, str], tuple[float, int, Any]] = {}
    for k, row in enumerate(problem.rows):
        for line in row.lines(data.line_list) if row.is_ion and problem.seen[k] else ():
            gap_kms = C_KMS * abs(math.log(wave_aa / (line.wavelength_aa * (1.0 + fitted[k, 1]))))
            if gap_kms < nearest.get((row.ion, row.phase), (ROAM_KMS,))[0]:
                nearest[row.ion, row.phase] = gap_kms, k, line
    for gap_kms, k, line in sorted(nearest.values(), key=lambda each: each[0])[:_N_RIVALS]:
        z, logn = wave_aa / line.wavelength_aa - 1.0, math.log10(area_kms / line.area_kms_cm2)
        rows = _like(problem, k, fitted[:, 0] - fitted[k, 0] + logn, z, b_kms)
        yield rows, math.log(FOLLOWED * float(gap_density(np.array(gap_kms))) * span_kms)


def _like(problem: Problem, k: int, logn: Floats, z: float, b_kms: float) -> list[Component]:
    """Return a free component with the ions and the ties of a row's own."""
    leads, mark, rows = problem.parameters.leads, f"+{len(problem.rows) + 1}", []
    for index, row in enumerate(problem.rows):
        if leads["z"][index] == leads["z"][k] and problem.seen[index]:
            lead = problem.rows[leads["b"][index]]
            labels = {f"{name}_tie": getattr(row, f"{name}_tie") for name in QUANTITIES}
            ties: dict[str, Any] = {name: old and old + mark for name, old in labels.items()}
            held = tuple(name for name in THERMAL if name in lead.fixed)[:1]
            added = Component(row.ion, z, min(max(logn[index], 9.0), 20.0), b_kms, **ties)
            added = replace(added, temperature=lead.temperature, b_turb=lead.b_turb, fixed=held)
            rows.append(replace(added, phase=row.phase, system=row.system))
    return rows
