"""An ion's total column, with an interval that holds whatever the structure, and its dv90."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from linenest.absorbers.entries import call
from linenest.absorbers.infer.initial_fit import SATURATED_DEPTH
from linenest.absorbers.infer.limits import LIMIT_SIGMAS, narrow_logn
from linenest.absorbers.infer.posterior import BestFit, percentiles
from linenest.absorbers.infer.window import WING_DEPTH
from linenest.absorbers.prepare.filters import gaussian, median
from linenest.absorbers.prepare.transitions import USEFUL
from linenest.arrays import Floats, Reals
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.options.presets import Preset
from linenest_kernels.absorption.measures import measure_extents, sum_apparent_depths

_SATURATED_SHARE = 0.08  # of the samples: half of those that would move the 84th percentile
_SURE = 0.9772  # the quantile at 2 sigma
# A black line leaves each component free to fit a dip of the noise in a far weaker line.
_CLEAR_SIGMAS = 5.0
_STEPS_IN_B = np.linspace(-3.5, 3.5, 15, dtype=np.float32)[:, None, None]


class Total:
    """One ion's part of the posterior.

    `sources` are all samples by number of components. `few` are some of them, for what is slower,
    as `padded` gives them.
    """

    def __init__(
        self, posterior: BestFit, ion: int, sources: dict[int, Floats], few: Floats
    ) -> None:
        self._posterior, self._ion, self._system = posterior, ion, posterior.model.system
        self._few = few[:, :, ion].transpose(2, 1, 0).astype(np.float32, order="C")
        self.logn, self._centres_kms = {}, []
        for m in sorted(sources.keys() - {0}):
            column = 10.0 ** sources[m][:, :, ion, 0]
            total = column.sum(axis=1)
            self.logn[m] = np.log10(total)
            self._centres_kms.append(np.vecdot(column, sources[m][:, :, ion, 1]) / total)

    def describe(self, widths_aa: Floats, preset: Preset) -> dict[str, Any]:
        """Return columns of `/absorbers`, given the few samples' widths in the used lines."""
        every = np.sort(np.concatenate(list(self.logn.values())))
        low, logn, high = percentiles(every)
        narrow_high, narrow_limit = narrow_logn(self._posterior, self._ion)
        limit = max(logn + LIMIT_SIGMAS * (high - logn), narrow_limit)
        at_kms, extents = self._velocities_kms, np.empty((2, self._few.shape[2]))
        call(measure_extents, self._components, at_kms, SATURATED_DEPTH, at_kms.copy(), extents)
        peaks, dv90_kms = extents
        is_saturated = np.count_nonzero(peaks > SATURATED_DEPTH) > _SATURATED_SHARE * len(peaks)
        if is_saturated and preset.widens_saturated and not self.is_damped:
            # The fitted components may stand for many fainter ones, or for a narrower one.
            low = min(low, percentiles(self._least_logn(widths_aa))[0])
            high = max(every[int(_SURE * len(every))], narrow_high)
            limit = max(limit, every[-1])
        dv90_low, dv90, dv90_high = percentiles(dv90_kms)
        return {
            "z": float(self._system.redshift(percentiles(np.concatenate(self._centres_kms))[1])),
            "logn_total": logn,
            "logn_total_lo": low,
            "logn_total_hi": high,
            "logn_limit": limit,
            "logn_sys": self._disagreement_dex(),
            "saturated": is_saturated,
            "dv90": dv90,
            "dv90_err": 0.5 * (dv90_high - dv90_low),
        }

    @functools.cached_property
    def is_damped(self) -> bool:
        """Whether nearly all samples have damping wings that reach clear of the blurred core."""
        line, (logn, velocity_kms, b_kms) = self._system.strongest[self._ion], self._few
        area_kms = 10.0**logn * line.area_kms_cm2
        wings_kms = np.sqrt(area_kms.sum(axis=0) * (line.damping_kms / (math.pi * WING_DEPTH)))
        core_kms = b_kms * np.sqrt(np.log1p(area_kms / b_kms))
        blue, red = (velocity_kms - core_kms).min(axis=0), (velocity_kms + core_kms).max(axis=0)
        is_clear = wings_kms - 0.5 * (red - blue) > self._system.fwhm_kms[0]
        return bool(np.count_nonzero(is_clear) > _SURE * len(is_clear))

    @functools.cached_property
    def _lines(self) -> list[Transition]:
        """The used lines, but for far weaker ones that the noise hides."""
        lines = self._system.used_of(self._system.ions[self._ion])
        while lines[-1].area_kms_cm2 < USEFUL * lines[0].area_kms_cm2:
            fitted, absent = self._residuals(-self._posterior.best_sources[0, :, self._ion, 0])
            if (absent**2 - fitted**2) @ self._system.near(lines[-1]) > _CLEAR_SIGMAS**2:
                break
            lines = lines[:-1]
        return lines

    def _residuals(self, added_dex: Floats | float) -> Floats:
        """Return the whitened residuals of the best fit, and of that with other columns."""
        model, best = self._posterior.model, self._posterior.best(self._posterior.n_components)
        flat, sources = model.flat(), self._posterior.best_sources.repeat(2, axis=0)
        sources[1, :, self._ion, 0] += added_dex
        return flat.predict(flat.point(best[: model.kernel.n_shared], sources)).residual

    @functools.cached_property
    def _components(self) -> Reals:
        """The few samples of the weakest line, without its wings, as the kernels take them."""
        logn, centre_kms, b_kms = self._few
        area_kms = 10.0**logn * (self._lines[-1].area_kms_cm2 / math.sqrt(math.pi))
        return np.array([area_kms / b_kms, centre_kms, 1.0 / b_kms], np.float32)

    @functools.cached_property
    def _velocities_kms(self) -> Reals:
        """Those that resolve each component, in increasing order, with a column for each sample."""
        _, centre_kms, b_kms = self._few
        return np.sort((centre_kms + b_kms * _STEPS_IN_B).reshape(-1, b_kms.shape[1]), axis=0)

    def _least_logn(self, widths_aa: Floats) -> Floats:
        """Return the least column that could give each of the few samples' pixels.

        Blurring can only lower an apparent optical depth. And of all profiles with the equivalent
        widths of two lines, a flat one has the least column.
        """
        system, weak = self._system, self._lines[-1]
        sigma_kms = SIGMA_PER_FWHM * system.fwhm_kms[0]
        blue_kms, red_kms = self._velocities_kms[[0, -1]]
        low, high = float(blue_kms.min()) - 3.0 * sigma_kms, float(red_kms.max()) + 3.0 * sigma_kms
        n_steps = 2 + int((high - low) / min(sigma_kms, 4.0))
        step_kms = (high - low) / (n_steps - 1)
        at_kms, blur = low + step_kms * np.arange(n_steps), gaussian(sigma_kms / step_kms, 2.5)
        # No flux under the noise is known.
        floor = min(median(system.pixels["error"][system.near(weak)]), 0.5) / 2.0
        rows, total = np.empty((n_steps + 1, len(blue_kms)), np.float32), np.zeros(len(blue_kms))
        call(sum_apparent_depths, self._components, at_kms, blur / blur.sum(), floor, rows, total)
        area_kms = step_kms * total
        ratios = np.array([line.area_kms_cm2 for line in self._lines]) / weak.area_kms_cm2
        if ratios[0] > 1.5:
            partner = int(np.flatnonzero(ratios > 1.5)[-1])
            strong_kms, weak_kms = (
                widths_aa[:, system.used.index(line)] * C_KMS / line.wavelength_aa
                for line in (self._lines[partner], weak)
            )
            flat = 0.01 * (-math.log(floor) / 0.01) ** (np.arange(39, -1, -1) / 39)
            growth = np.expm1(-ratios[partner] * flat) / np.expm1(-flat)
            flat = np.interp(strong_kms / weak_kms, growth, flat)
            area_kms = np.maximum(area_kms, weak_kms * flat / -np.expm1(-flat))
        return np.asarray(np.log10(area_kms / weak.area_kms_cm2))

    def _disagreement_dex(self) -> float:
        """Return the error of log N from its lines asking for different columns, beyond the noise.

        Wrong f-values, hidden blends and a wrong resolution all do that. The scatter is DerSimonian
        and Laird's, of each line's own best factor on the column.
        """
        if len(self._lines) < 2:
            return 0.0
        residual = self._residuals(0.01)
        slope = (residual[0] - residual[1]) / 0.01
        near = np.array([self._system.near(line) for line in self._lines])
        # A black line has no slope, and would ask for any factor: none may be far over 0.5 dex.
        weight, pull = near @ slope**2 + 0.5**-2, near @ (slope * residual[0])
        total = float(weight.sum())
        excess = pull @ (pull / weight) - pull.sum() ** 2 / total - (len(weight) - 1)
        unevenness = weight @ weight / total**2
        return math.sqrt(max(excess, 0.0) * unevenness / (total * (1.0 - unevenness) + 1e-9))


def padded(groups: list[Floats]) -> Floats:
    """Join sources of different numbers of components. Those that one lacks have a log N of 0."""
    most = max(group.shape[1] for group in groups)
    joined, first = np.zeros((sum(map(len, groups)), most, *groups[0].shape[2:])), 0
    for group in groups:
        own, first = joined[first : first + len(group)], first + len(group)
        own[..., 1:], own[:, : group.shape[1]] = group[:, :1, :, 1:], group
    return joined
