"""The fit of a table model as the rows and arrays of an ordinary result, a system at a time."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from linenest.absorbers.infer import limits
from linenest.absorbers.infer.describe import Description, Parts, Row
from linenest.absorbers.infer.measures import is_hopeless
from linenest.absorbers.infer.posterior import LEAST_ESS, percentiles, thin
from linenest.absorbers.infer.totals import Total
from linenest.absorbers.model.voigt import Model, Prediction
from linenest.absorbers.prepare.direct import absorbed_range_kms
from linenest.absorbers.prepare.system import MARGIN_KMS, System
from linenest.absorbers.prepare.transitions import Choice
from linenest.absorbers.records import P_DETECTED, SAMPLED_COMPONENT, Flag, blank_arrays, table
from linenest.absorbers.table.components import (
    COLUMNS,
    ERRORS,
    TERMS,
    UNKNOWN,
    Component,
    TableModel,
    mean_z,
    systems_of,
)
from linenest.absorbers.table.likelihood import Problem
from linenest.absorbers.table.pixels import sources_of, window_about
from linenest.arrays import Bools, Floats, Records
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.io.spectrum import Spectrum

_N_FEW, _MOST_DEPTHS = 64, 3e5  # samples behind widths and dv90; and that times components squared
_LEAST_P_KEPT = 0.8
_RANGE_COLUMNS = {"spectrum": str, "wave_min": float, "wave_max": float, "fwhm": float} | {
    "has_continuum": bool,
    "arm": int,
}
_UNSEEN = "in no fitted region"


@dataclass(frozen=True)
class TableFit:
    problem: Problem
    values: Floats  # (samples, values), of equal weight
    best: Floats
    ln_evidence: float
    ln_evidence_err: float
    ess: float

    @functools.cached_property
    def by_row(self) -> Floats:
        """Log N, z and b, shape (samples, rows, 3)."""
        return self.problem.parameters.by_row(self.values)

    @functools.cached_property
    def prediction(self) -> Prediction:
        return self.problem.predict(self.best)

    @functools.cached_property
    def rows(self) -> list[Component]:
        """The model's rows with their medians, and the errors of those."""
        rows, parameters = [], self.problem.parameters
        for k, row in enumerate(self.problem.rows):
            samples = dict(zip(("logn", "z", "b"), self.by_row[:, k].T, strict=True))
            if row.is_thermal and parameters.leads["b"][k] == k and row.ion not in TERMS:
                samples |= parameters.thermal(k, self.values)
            found = {name: percentiles(each).tolist() for name, each in samples.items()}
            medians: dict[str, Any] = {name: middle for name, (_, middle, _) in found.items()}
            errors = {name: 0.5 * (high - low) for name, (low, _, high) in found.items()}
            rows.append(replace(row, **medians, errors=errors))
        return rows

    @functools.cached_property
    def pixels(self) -> Records:
        """All fitted pixels in the input's unit, with the best fit."""
        whole, best = self.problem.data.whole, self.prediction
        pixels, unit = whole.pixels.copy(), whole.pixels["continuum"]
        pixels["flux"] *= unit
        pixels["error"] *= unit * whole.by_region([r.noise.pixel_scale for r in whole.regions])
        pixels["model"] = unit * best.continuum[0] * best.passed[0]
        pixels["continuum"] *= np.maximum(best.continuum[0] * self.problem.factor(self.best), 1e-3)
        return pixels

    def flags(self) -> Flag:
        problem, whole = self.problem, self.problem.data.whole
        parameters, chi2 = problem.parameters, float(np.sum(self.prediction.residual**2))
        n_free = max(len(self.pixels) - int(parameters.is_free.sum()), 1)
        low, _, high = percentiles(self.values)
        ions = parameters.sources[[row.is_ion for row in problem.rows]]
        at_b_limit = (low < 1.1 * parameters.low) | (high > parameters.high / 1.1)
        raised = {
            Flag.POOR_FIT: is_hopeless(whole, chi2, n_free),
            Flag.FEW_SAMPLES: self.ess < LEAST_ESS / 4.0 or math.isnan(self.ln_evidence_err),
            Flag.PIXELS_REJECTED: any(region.has_rejects for region in whole.regions),
            Flag.LOGN_AT_LIMIT: (high > parameters.high - 0.1)[ions["logn_at"]].any(),
            Flag.B_AT_LIMIT: at_b_limit[ions["b_at"]].any(),
        }
        return Flag(sum(flag for flag, is_raised in raised.items() if is_raised))


def describe(fit: TableFit, arms: Sequence[Spectrum], given: TableModel, z: float) -> list[Parts]:
    """Return each system's records. The first also holds the model, and all pixels."""
    rows, flags = fit.rows, fit.flags()
    systems = [_System(fit, own, arms) for own in systems_of(fit.problem.rows, z)]
    systems.sort(key=lambda system: not system.ions)
    notes = [*given.notes, *(note for arm in arms for note in arm.notes)]
    if unseen := [row for row, line in zip(rows, fit.problem.seen, strict=True) if not line]:
        named = "; ".join(
            f"{row.ion} at z = {row.z:.6f}"
            + f" ({row.place.rpartition(', ')[2]})" * bool(row.place)
            for row in unseen[:8]
        )
        more = f"; and {len(unseen) - 8} more" * (len(unseen) > 8)
        notes.append(f"Kept as given, but for any ties, since {_UNSEEN}: {named}{more}.")
    if n_added := len(rows) - len(given.rows):
        notes.append(f"The evidence added the last {n_added} of the model's {len(rows)} rows.")
    width = max(fit.problem.data.options.max_components, *(each.n_slots for each in systems))
    parts = [system.parts(flags, width, is_main=not k) for k, system in enumerate(systems)]
    parts[0]["absorbers"] = [
        {"message": " ".join(dict.fromkeys(notes))} | row for row in parts[0]["absorbers"]
    ]
    unknown = [row for row in rows if row.ion == UNKNOWN]
    parts[0]["neighbours"] = [
        {"wave": row.wave_aa, "logn": row.logn, "b": row.b} for row in unknown
    ]
    parts[0]["model/rows"] = table(
        COLUMNS | dict.fromkeys(ERRORS.values(), float),
        [_record(row) | {"fixed": " ".join(row.fixed)} for row in rows],
    )
    parts[0]["model/regions"] = table(_RANGE_COLUMNS, list(map(asdict, given.ranges)))
    return parts


def _record(row: Component) -> Row:
    return asdict(row) | {ERRORS[name]: error for name, error in row.errors.items()}


class _System:
    """The rows that lie at one redshift."""

    def __init__(self, fit: TableFit, own: list[int], arms: Sequence[Spectrum]) -> None:
        self.fit, self.own, self.arms = fit, own, arms
        data, rows = fit.problem.data, [fit.rows[k] for k in own]
        self.z = mean_z(rows)
        sources = sources_of(rows, self.z)
        self.of_ion = {row.ion: [k for k in own if fit.rows[k].ion == row.ion] for row in rows}
        self.whole = replace(data.whole, z=self.z, window_kms=window_about(sources))
        seen = [(line, sources[[j]]) for j, k in enumerate(own) if (line := fit.problem.seen[k])]
        wings_kms = [absorbed_range_kms(*each, data.whole.fwhm_kms[1]) for each in seen]
        ends_kms = np.array([self.whole.window_kms, *wings_kms])
        self.reach_kms = float(ends_kms.min()), float(ends_kms.max())
        if not all(self.whole.near(line).any() for line, _ in seen):  # only its wings are fitted
            self.whole = replace(self.whole, window_kms=self.reach_kms)
        self.choices = {
            ion: tuple(self._choice(line, of_ion) for line in data.line_list.by_ion[ion])
            for ion, of_ion in self.of_ion.items()
        }
        self.ions = [ion for ion, own in self.choices.items() if not all(c.reason for c in own)]
        counts: Counter[tuple[float, str]] = Counter()
        keys = {}  # rows at one redshift share a place in the samples, but for a second of one ion
        for k in (k for ion in self.ions for k in self.of_ion[ion]):
            counts[key := (fit.rows[k].z, fit.rows[k].ion)] += 1
            keys[k] = key[0], counts[key]
        order = {key: slot for slot, key in enumerate(sorted(set(keys.values())))}
        self.slots, self.n_slots = {k: order[key] for k, key in keys.items()}, len(order)

    def _choice(self, line: Transition, of_ion: list[int]) -> Choice:
        problem = self.fit.problem
        met = [k for k in of_ion if problem.seen[k] and line in dict(problem.met[k][0])]
        spans_kms = (
            absorbed_range_kms(line, sources_of([self.fit.rows[k]], self.z), self.whole.fwhm_kms[1])
            for k in met
        )
        is_fitted = line in (problem.seen[k] for k in met) or any(
            self.whole.near(line, span_kms).any() for span_kms in spans_kms
        )
        if is_fitted and self.whole.near(line).any():
            return Choice(line, "")
        wave_aa = line.wavelength_aa * (1.0 + self.z)
        is_covered = any(arm.wave_aa[0] < wave_aa < arm.wave_aa[-1] for arm in self.arms)
        return Choice(line, _UNSEEN if is_covered else "outside the spectrum")

    def near(self, ions: Sequence[str]) -> Bools:
        """Return the pixels about the used lines of some ions."""
        range_kms = self.reach_kms[0] - MARGIN_KMS, self.reach_kms[1] + MARGIN_KMS
        used = [choice.line for ion in ions for choice in self.choices[ion] if not choice.reason]
        return functools.reduce(
            np.logical_or,
            (self.whole.near(line, range_kms) for line in used),
            np.zeros(len(self.fit.pixels), bool),
        )

    def parts(self, flags: Flag, width: int, *, is_main: bool) -> Parts:
        fit, problem = self.fit, self.fit.problem
        is_kept = self.near(self.ions) | is_main
        others = problem.predict(fit.best, self.own).passed[0] / problem.factor(fit.best)
        pixels = fit.pixels.copy()
        pixels["neighbours"] = others
        described = {ion: _Ion(self, ion) for ion in self.ions}
        n_lines = sum(len(each.system.used) for each in described.values())
        common = {
            "ln_evidence": fit.ln_evidence,
            "chi2": np.sum(fit.prediction.residual[0, is_kept] ** 2),
            "n_pixels": np.count_nonzero(is_kept),
        }
        unfitted = {"status": "failed", "z": self.z, "n_components": -1}
        regions, (low, high) = problem.data.regions, self.whole.window_kms
        media = [self.arms[int(region.pixels["arm"][0])].medium for region in regions]
        system = {"z": self.z, "vmin_kms": low, "vmax_kms": high, "ess": min(fit.ess, 1e9)}
        system |= dict(zip(("fwhm_min_kms", "fwhm_max_kms"), self.whole.fwhm_kms, strict=True))
        system |= {name: pixels[name].mean(dtype=float) for name in ("fwhm_kms", "continuum")}
        origins = dict.fromkeys(region.resolution.origin for region in regions)
        texts = {"medium": ", ".join(dict.fromkeys(media)), "resolution": ", ".join(origins)}
        return {
            "absorbers": [
                described[ion].total(flags | Flag.SINGLE_LINE * (n_lines == 1)) | common
                if ion in described
                else unfitted | {"ion": ion, "message": f"its lines are {_UNSEEN}."}
                for ion in self.of_ion
            ],
            "components": [
                _record(row)
                for of_ion in self.of_ion.values()
                for row in sorted((fit.rows[k] for k in of_ion), key=lambda row: row.z)
            ],
            "lines": [row for each in described.values() for row in each.lines()],
            "neighbours": [],
            "systems": [system | texts],
            **self._arrays(width),
            "pixels": pixels[is_kept],
        }

    def _arrays(self, width: int) -> Parts:
        """Return the evidence and the samples, in which an absent ion has a log N of 0."""
        fit, m, ions = self.fit, self.n_slots, list(self.of_ion)
        n_kept = fit.problem.data.options.samples or 1
        arrays, drawn = blank_arrays(width, n_kept, len(ions)), fit.by_row[:n_kept]
        if not m:
            return arrays
        arrays["models/probability"][:] = np.arange(width + 1) == m
        arrays["models/ln_evidence"][0, m] = fit.ln_evidence
        arrays["models/ln_evidence_err"][0, m] = fit.ln_evidence_err
        arrays["samples/n_components"] = np.full((1, n_kept), m, np.int16)
        samples = np.zeros((n_kept, m, len(self.ions)), SAMPLED_COMPONENT)
        samples["ion"] = [ions.index(ion) for ion in self.ions]
        for k, slot in self.slots.items():
            samples["z"][:, slot], samples["b"][:, slot] = drawn[:, k, 1:2], drawn[:, k, 2:]
        for index, ion in enumerate(self.ions):
            of_ion = self.of_ion[ion]
            slots = [self.slots[k] for k in of_ion]
            logn, b_kms = drawn[:, of_ion, 0], drawn[:, of_ion, 2]
            samples["logn"][:, slots, index], samples["b"][:, slots, index] = logn, b_kms
            arrays["samples/logn_total"][ions.index(ion)] = np.log10(np.sum(10.0**logn, axis=1))
        return arrays | {"samples/components": samples.ravel()}


@dataclass(frozen=True)
class _Fitted:
    """The `BestFit` of one ion."""

    model: Model
    n_components: int
    best_sources: Floats

    def best(self, m: int) -> Floats:
        return self.best_sources.ravel()


class _Ion(Description):
    """One ion's components as an ordinary fit, in which all else is held at its best."""

    def __init__(self, system: _System, ion: str) -> None:
        fit, own, is_near = system.fit, system.of_ion[ion], system.near([ion])
        problem, self.ion, self.options = fit.problem, ion, fit.problem.data.options
        alone: System = replace(system.whole, ions=(ion,), choices=system.choices[ion])
        self.system = alone.keeping(is_near)
        drawn, best = fit.by_row[:, own], problem.parameters.by_row(fit.best)[None, own]
        for sources in (drawn, best):
            sources[..., 1] = C_KMS * np.log((1.0 + sources[..., 1]) / (1.0 + system.z))
        self.sources, self.ranges = {len(own): drawn[:, :, None]}, percentiles(drawn[:, :, None])
        model = Model.of(self.system, self.options).flat()
        others = problem.predict(fit.best, own).passed[0, is_near]
        self.best = Prediction(np.zeros(1), *(a[:, is_near] for a in fit.prediction[1:]))
        # With this flux the residuals are the whole fit's, whatever terms its regions have.
        passed = others * model.predict(best.reshape(1, -1)).passed[0] - self.best.passed[0]
        flux = model.kernel.flux + self.best.continuum[0] * passed
        self.model = model.dimmed(others).changed(flux=flux.astype(np.float32))
        self._fitted = _Fitted(self.model, len(own), best[:, :, None])
        self.__dict__["_continuum"] = fit.pixels["continuum"][is_near]
        n_few = int(np.clip(_MOST_DEPTHS / len(own) ** 2, 3, _N_FEW))
        self._few = drawn[thin(len(drawn), n_few), :, None]
        self._widths, self._widths_aa = {}, self.model.widths_aa(self._few)
        low, middle, high = percentiles(self._widths_aa)
        self._note_widths(self.system.used, middle, 0.5 * (high - low))
        strongest = problem.parameters.sources[own[int(np.argmax(best[0, :, 0]))]]
        self._is_open = problem.parameters.is_free[[strongest["logn_at"], strongest["b_at"]]].all()

    def lines(self) -> list[Row]:
        return self._lines()

    def total(self, flags: Flag) -> Row:
        """Return the ion's row of `/absorbers`. A structure that the user fixed is believed."""
        p_ion, lines = limits.ion_probability(self._fitted, 0), self.system.used
        if p_ion > _LEAST_P_KEPT:
            preset, total = self.options.preset, Total(self._fitted, 0, self.sources, self._few)
            preset = replace(preset, widens_saturated=preset.widens_saturated and self._is_open)
            row = total.describe(self._widths_aa, preset)
            row["status"] = "detected" if p_ion > P_DETECTED else "ambiguous"
            row["saturated"] &= (
                row["logn_total_hi"] - row["logn_total_lo"] > 1e-3
            )  # else it is given
            if row["saturated"] and total.is_damped:
                flags = flags & ~Flag.SINGLE_LINE | Flag.DAMPED
        else:
            limit, widths_aa = limits.upper_limit(self._fitted, 0, self.options)
            row = {"status": "upper_limit", "logn_total": limit, "logn_limit": limit}
            self._note_widths(lines, widths_aa, np.full_like(widths_aa, math.nan))
        scales = [region.error_scale for region in self.system.regions]
        return {"z": self.system.z, **row, **self._widths[lines[0]]} | {
            "ion": self.ion,
            "p_detect": p_ion,
            "n_components": self._fitted.n_components,
            "ew_line": lines[0].name,
            "error_scale": np.mean(scales),
            "flags": flags,
        }
