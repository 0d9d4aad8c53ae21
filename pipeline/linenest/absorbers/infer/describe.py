"""A fitted system as the rows and arrays of a result."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from linenest.absorbers.infer import limits, measures
from linenest.absorbers.infer.posterior import Posterior, mix, percentiles, thin
from linenest.absorbers.infer.totals import Total, padded
from linenest.absorbers.infer.window import Prepared, edges_crossed
from linenest.absorbers.model.priors import usual_b_kms
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.direct import absorbed_range_kms, measure_directly
from linenest.absorbers.prepare.region import Region
from linenest.absorbers.prepare.system import aim_kms
from linenest.absorbers.prepare.transitions import explain_absence
from linenest.absorbers.records import P_DETECTED, SAMPLED_COMPONENT, Flag, blank_arrays
from linenest.arrays import Floats, Indices, Records
from linenest.atomic.instrument import width_at
from linenest.atomic.lines import Transition
from linenest.io.spectrum import Spectrum

_LEAST_CONTINUUM = 1e-3  # over its first estimate; plots divide by it
_N_FEW = 64  # samples behind equivalent widths and dv90
Row = dict[str, Any]
Parts = dict[str, Any]


class Description:
    def __init__(self, prepared: Prepared, posterior: Posterior, options: AbsorberOptions) -> None:
        self.prepared, self.problem, self.posterior = prepared, posterior.problem, posterior
        self.options, self.model, self.system = options, posterior.model, posterior.model.system
        model, m = posterior.model, posterior.n_components
        chosen = posterior.matched(m)
        self.mixture = mix(posterior, chosen)
        self.sources = {k: model.sources(points) for k, points in self.mixture.items()}
        self.ranges = measures.located(
            model, percentiles(model.sources(chosen)), options.min_components
        )
        self.shared = chosen[:, : model.kernel.n_shared].sum(axis=0) / len(chosen)
        self.best = model.predict(posterior.best(m)[None])
        self.chi2 = float(self.best.residual[0] @ self.best.residual[0])
        groups = [
            drawn.take(_by_depth(drawn)[thin(len(drawn), count)], 0)
            for drawn in self.sources.values()
            if m and (count := round(_N_FEW * len(drawn) / len(chosen)))
        ]
        few = padded(groups) if m else np.empty((0, 0, len(self.system.ions), 3))
        self.totals = {
            ion: Total(posterior, self.system.ions.index(ion), self.sources, few)
            for ion in prepared.plan.ions
            if ion in self.system.ions
        }
        self._widths: dict[Transition, Row] = {}
        if m:
            self._widths_aa = model.widths_aa(few)
            low, middle, high = percentiles(self._widths_aa)
            self._note_widths(self.system.used, middle, 0.5 * (high - low))

    def parts(self, arms: Sequence[Spectrum], quoted: dict[str, Transition | None]) -> Parts:
        """Return a list of rows for each table, and the arrays. `quoted` names each ion's line."""
        flags = self._flags()
        rows = [self._absorber(ion, line, arms, flags) for ion, line in quoted.items()]
        if notes := " ".join(dict.fromkeys(note for arm in arms for note in arm.notes)):
            rows = [{"message": notes} | row for row in rows]
        fitted = [row["ion"] for row in rows if row["status"] in ("detected", "ambiguous")]
        return {
            "absorbers": rows,
            "components": [row for ion in fitted for row in self._components(ion)],
            "lines": self._lines(),
            "neighbours": self._neighbours(),
            "systems": [self._system(arms)],
            **self._arrays(),
        }

    def _note_widths(self, lines: Sequence[Transition], widths_aa: Floats, errors: Floats) -> None:
        for line, width_aa, error_aa in zip(self.system.used, widths_aa, errors, strict=True):
            if line in lines:
                self._widths[line] = {"ew_rest": width_aa, "ew_rest_err": error_aa}

    def _flags(self) -> Flag:
        return Flag(
            int(measures.find_flags(self.posterior, self.ranges, self.chi2, self.options))
            | Flag.REGION_GROWN * self.prepared.has_grown
            | Flag.PIXELS_REJECTED * self.prepared.has_rejects
            | Flag.AT_WINDOW_EDGE * any(edges_crossed(self.problem.initial))
        )

    def _absorber(
        self, ion: str, named: Transition | None, arms: Sequence[Spectrum], flags: Flag
    ) -> Row:
        system, posterior = self.system, self.posterior
        row: Row
        if ion not in system.ions:
            choices = [choice for choice in system.choices if choice.line.ion == ion]
            row = {"ion": ion, "status": "failed", "z": system.z, "n_components": -1}
            return row | {"message": explain_absence(arms, choices, system.z)}
        index, lines, p_detect = system.ions.index(ion), system.used_of(ion), posterior.p_detect
        p_ion = float(posterior.n_components > 0)
        if p_ion and len(system.ions) > 1 and self.options.tie != "all":
            p_ion = limits.ion_probability(posterior, index)
            p_detect *= p_ion
        if p_ion > self.problem.least_p_kept:
            row = self.totals[ion].describe(self._widths_aa, self.options.preset)
            row["status"] = "detected" if p_detect > P_DETECTED else "ambiguous"
            row["n_components"] = self.ranges.shape[1]
            if row["saturated"] and self.totals[ion].is_damped:
                flags = flags & ~Flag.SINGLE_LINE | Flag.DAMPED
        else:
            limit, widths_aa = limits.upper_limit(posterior, index, self.options)
            row = {"status": "upper_limit", "z": system.z, "logn_total": limit, "logn_limit": limit}
            self._note_widths(lines, widths_aa, np.full_like(widths_aa, np.nan))
        row["flags"] = flags
        # A limit with no components holds anywhere in the window already.
        if self.options.finds_neighbours and posterior.n_components:
            limits.allow_for(row, limits.doubtful_column(self.problem.initial, index))
        line = named if named is not None and named in lines else lines[0]
        return row | {
            **self._widths[line],
            "ion": ion,
            "p_detect": p_detect,
            "ew_line": line.name,
            "ln_evidence": posterior.ln_evidence,
            "chi2": self.chi2,
            "n_pixels": len(system.pixels),
            "error_scale": _mean_scale(
                [region for line in lines for region in self._regions(line)]
            ),
        }

    def _regions(self, line: Transition) -> list[Region]:
        """Return those in which a line lies, one for each arm."""
        (low, high), system = self.system.window_kms, self.system
        if len(system.regions) == 1:
            return list(system.regions)
        near = system.near(line, (low - system.fwhm_kms[1], high + system.fwhm_kms[1]))
        return [system.regions[k] for k in set(system.pixels["region"][near].tolist())]

    def _components(self, ion: str) -> list[Row]:
        ranges = self.ranges[:, :, self.system.ions.index(ion)]
        return [row | {"ion": ion} for row in measures.describe_components(self.model, ranges)]

    def _lines(self) -> list[Row]:
        rows = []
        for choice in self.system.choices:
            line = choice.line
            row: Row = {"line": line.name, "ion": line.ion, "used": not choice.reason, "f": line.f}
            row |= {"wavelength": line.wavelength_aa, "gamma": line.gamma_per_s}
            row |= {"reason": choice.reason, "source": line.source, **self._widths.get(line, {})}
            if not choice.reason:
                row["chi2"] = self.best.residual[0] ** 2 @ self.system.near(line)
                regions = self._regions(line)
                row["error_scale"] = _mean_scale(regions)
                row["shift_kms"] = max(
                    (region.shift_kms for region in regions), key=abs, default=0.0
                )
                row["zero_level"] = max(
                    (region.zero_level for region in regions), key=abs, default=0.0
                )
                row |= self._measure_directly(line)
            rows.append(row)
        return rows

    def _measure_directly(self, line: Transition) -> Row:
        """Sum the pixels over the fitted components, or over a usual line at z."""
        system = self.system
        components = self.ranges[1, :, system.ions.index(line.ion)]
        if not len(components):
            components = np.array([[0.0, aim_kms(system.window_kms), usual_b_kms(line.ion)]])
        range_kms = absorbed_range_kms(line, components, system.fwhm_kms[1])
        return measure_directly(
            system, line, self._continuum / system.pixels["continuum"], range_kms
        )

    def _neighbours(self) -> list[Row]:
        """Return the fillers of the initial fit, or the user's."""
        system, fit, rows = self.system, self.problem.initial, []
        fillers = fit.neighbours
        if not self.options.finds_neighbours:
            fillers = self.model.fillers(self.posterior.best(self.posterior.n_components)[None])[0]
        for logn, place_kms, b_kms in fillers:
            zone = self.model.zone_of(place_kms)
            own_logn = logn + math.log10(system.strongest[0].area_kms_cm2 / zone.line.area_kms_cm2)
            rows.append(
                {
                    "ion": zone.ion,
                    "wave": float(zone.wave_aa(place_kms)),
                    "logn": own_logn,
                    "b": b_kms,
                }
            )
        return sorted(rows, key=lambda row: row["wave"])

    @property
    def _fwhm_kms(self) -> Floats:
        if self.system.fwhm_range_kms is None:
            return np.asarray(self.system.pixels["fwhm_kms"])
        return width_at(self.shared[self.model.n_nuisances - 1], self.system.fwhm_range_kms)

    @functools.cached_property
    def _continuum(self) -> Floats:
        unit, fixed = self.system.pixels["continuum"], np.maximum(self.problem.fixed, 1e-20)
        return np.asarray(unit * np.maximum(self.best.continuum[0] / fixed, _LEAST_CONTINUUM))

    def _system(self, arms: Sequence[Spectrum]) -> Row:
        system, posterior = self.system, self.posterior
        media = [arms[int(region.pixels["arm"][0])].medium for region in system.regions]
        ln_singles = posterior.ln_interlopers if posterior.ln_interlopers > -math.inf else math.nan
        return {
            "z": system.z,
            "vmin_kms": system.window_kms[0],
            "vmax_kms": system.window_kms[1],
            "fwhm_min_kms": system.fwhm_kms[0],
            "fwhm_max_kms": system.fwhm_kms[1],
            "fwhm_kms": float(self._fwhm_kms.sum(dtype=float) / self._fwhm_kms.size),
            "continuum": float(self._continuum.sum() / self._continuum.size),
            "ess": posterior.ess,
            "medium": ", ".join(dict.fromkeys(media)),
            "resolution": ", ".join(
                dict.fromkeys(region.resolution.origin for region in system.regions)
            ),
            "ln_bayes_none": posterior.ln_present - posterior.fits.ln_evidence[0, 0],
            "ln_bayes_singles": posterior.ln_present - ln_singles,
        }

    def _pixels(self) -> Records:
        """Return the fitted pixels in the input's unit, with the best fit."""
        system, pixels = self.system, self.system.pixels.copy()
        unit = system.pixels["continuum"]
        fillers = self.model.fillers_alone(self.posterior.best(self.posterior.n_components))
        pixels["flux"] *= unit
        pixels["error"] *= unit * system.by_region([r.noise.pixel_scale for r in system.regions])
        pixels["model"] = unit * self.best.continuum[0] * self.best.passed[0]
        pixels["neighbours"] = self.problem.fixed * fillers.prod(axis=0)
        pixels["continuum"], pixels["fwhm_kms"] = self._continuum, self._fwhm_kms
        return pixels

    def _arrays(self) -> Parts:
        """Return the pixels, the evidences and the thinned samples."""
        posterior, ions, n_kept = self.posterior, self.prepared.plan.ions, self.options.samples or 1
        arrays = blank_arrays(self.options.max_components, n_kept, len(ions))
        n_tried, ln_z = len(posterior.probability), posterior.fits.ln_evidence[0]
        arrays["pixels"], arrays["models/probability"][:] = self._pixels(), 0.0
        arrays["models/probability"][0, :n_tried] = posterior.probability
        arrays["models/ln_evidence"][0, :n_tried] = ln_z
        arrays["models/ln_evidence_err"][0, :n_tried] = posterior.fits.ln_evidence_err[0]

        counts = [len(points) for points in self.mixture.values()]
        kept, starts = thin(sum(counts), n_kept), [0, *itertools.accumulate(counts)]
        fitted = [self.system.ions.index(ion) for ion in self.totals]
        sources, shared, ends = [], [], kept.searchsorted(starts).tolist()
        for k, (m, points) in enumerate(self.mixture.items()):
            own = slice(ends[k], ends[k + 1])
            rows, arrays["samples/n_components"][0, own] = kept[own] - starts[k], m
            shared.append(points[rows, : self.model.kernel.n_shared].ravel())
            sources.append(self.sources[m].take(rows, 0).take(fitted, 2).reshape(-1, 3))
            for ion, total in self.totals.items() if m else ():
                arrays["samples/logn_total"][ions.index(ion), own] = total.logn[m][rows]
        logn, velocity_kms, b_kms = np.concatenate(sources).T
        components = arrays["samples/components"] = np.empty(len(logn), SAMPLED_COMPONENT)
        components["z"] = self.system.redshift(velocity_kms)
        components["logn"], components["b"] = logn, b_kms
        components["ion"].reshape(-1, len(fitted))[:] = [ions.index(ion) for ion in self.totals]
        arrays["samples/shared"] = np.concatenate(shared, dtype=np.float32)
        return arrays


def _by_depth(sources: Floats) -> Indices:
    """Order samples by their deepest line, so that a few of them show how many are saturated."""
    return np.asarray((sources[:, :, 0, 0] - np.log10(sources[:, :, 0, 2])).max(axis=1).argsort())


def _mean_scale(regions: list[Region]) -> float:
    return sum(region.error_scale for region in regions) / len(regions) if regions else math.nan
