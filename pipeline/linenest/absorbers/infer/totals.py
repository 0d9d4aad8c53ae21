"""An ion's total column, with an interval that holds whatever the structure, and its dv90."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import ndimage

from linenest.absorbers.infer.initial_fit import SATURATED_DEPTH, SEEN_SNR
from linenest.absorbers.infer.limits import LIMIT_SIGMAS, narrow_logn
from linenest.absorbers.infer.posterior import Posterior, percentiles
from linenest.absorbers.infer.window import WING_DEPTH
from linenest.absorbers.prepare.transitions import USEFUL
from linenest.arrays import Floats, Reals
from linenest.atomic.instrument import SIGMA_PER_FWHM
from linenest.atomic.lines import Transition
from linenest.constants import C_KMS
from linenest.options.presets import Preset

_SATURATED_SHARE = 0.08  # of the samples: half of those that would move the 84th percentile
_SURE = 97.72  # the percentile at 2 sigma


class Total:
    """One ion's part of the posterior.

    `sources` are all samples by number of components. `few` are some of them, for what is slower.
    """

    def __init__(
        self, posterior: Posterior, ion: int, sources: dict[int, Floats], few: list[Floats]
    ) -> None:
        self._posterior, self._ion, self._system = posterior, ion, posterior.model.system
        self._few = [drawn[:, :, ion].astype(np.float32) for drawn in few]
        self.logn, centres_kms = {}, []
        for m in sorted(sources.keys() - {0}):
            column = 10.0 ** sources[m][:, :, ion, 0]
            self.logn[m] = np.log10(column.sum(axis=1))
            centres_kms.append((column * sources[m][:, :, ion, 1]).sum(axis=1) / column.sum(axis=1))
        self._centres_kms = centres_kms

    def describe(self, widths_aa: Floats, preset: Preset) -> dict[str, Any]:
        """Return columns of `/absorbers`, given the few samples' widths in the used lines."""
        every = np.concatenate(list(self.logn.values()))
        low, logn, high = percentiles(every)
        narrow_high, narrow_limit = narrow_logn(self._posterior, self._ion)
        limit = max(logn + LIMIT_SIGMAS * (high - logn), narrow_limit)
        peaks = np.concatenate([depth.max(axis=1) for _, depth in self._profiles])
        is_saturated = np.mean(peaks > SATURATED_DEPTH) > _SATURATED_SHARE
        if is_saturated and preset.widens_saturated and not self.is_damped:
            # The fitted components may stand for many fainter ones, or for a narrower one.
            low = min(low, percentiles(self._least_logn(widths_aa))[0])
            high = max(float(np.percentile(every, _SURE)), narrow_high)
            limit = max(limit, every.max())
        dv90_low, dv90, dv90_high = percentiles(
            np.concatenate([_dv90_kms(*profile) for profile in self._profiles])
        )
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
        line, reaches = self._system.strongest[self._ion], []
        for logn, velocity_kms, b_kms in (np.moveaxis(drawn, -1, 0) for drawn in self._few):
            area_kms = 10.0**logn * line.area_kms_cm2
            wings_kms = np.sqrt(area_kms.sum(axis=1) * line.damping_kms / (math.pi * WING_DEPTH))
            core_kms = b_kms * np.sqrt(np.log1p(area_kms / b_kms))
            blue, red = (velocity_kms - core_kms).min(axis=1), (velocity_kms + core_kms).max(axis=1)
            reaches.append(wings_kms - 0.5 * (red - blue))
        return bool(np.mean(np.concatenate(reaches) > self._system.fwhm_kms[0]) > _SURE / 100.0)

    @functools.cached_property
    def _lines(self) -> list[Transition]:
        """The used lines, but for far weaker ones that the noise hides."""
        model, lines = self._posterior.model, self._system.used_of(self._system.ions[self._ion])
        while lines[-1].area_kms_cm2 < USEFUL * lines[0].area_kms_cm2:
            best = self._posterior.best(self._posterior.n_components)
            depth = 1.0 - model.sources_alone(best, model.sources(best[None]))[0]
            signal = (depth * model.kernel.precision)[self._system.near(lines[-1])]
            if np.linalg.norm(signal) > SEEN_SNR:
                break
            lines = lines[:-1]
        return lines

    @functools.cached_property
    def _profiles(self) -> list[tuple[Floats, Floats]]:
        """Velocities, and the weakest line's depth without its wings, for the few samples."""
        profiles, steps = [], np.linspace(-3.5, 3.5, 15, dtype=np.float32)
        for drawn in self._few:
            velocity_kms = np.sort(
                (drawn[..., 1:2] + drawn[..., 2:] * steps).reshape(len(drawn), -1)
            )
            profiles.append((velocity_kms, self._depth(drawn, velocity_kms)))
        return profiles

    def _depth(self, drawn: Reals, at_kms: Reals) -> Floats:
        logn, centre_kms, b_kms = drawn.transpose(2, 0, 1)[..., None]
        peak = 10.0**logn * (self._lines[-1].area_kms_cm2 / math.sqrt(math.pi)) / b_kms
        apart = (at_kms[:, None] - centre_kms) / b_kms
        return np.asarray((peak * np.exp(-np.minimum(apart * apart, 50.0))).sum(axis=1))

    def _least_logn(self, widths_aa: Floats) -> Floats:
        """Return the least column that could give each of the few samples' pixels.

        Blurring can only lower an apparent optical depth. And of all profiles with the equivalent
        widths of two lines, a flat one has the least column.
        """
        system, weak = self._system, self._lines[-1]
        sigma_kms = SIGMA_PER_FWHM * system.fwhm_kms[0]
        ends_kms = np.concatenate([velocity[:, [0, -1]] for velocity, _ in self._profiles])
        low, high = ends_kms.min() - 3.0 * sigma_kms, ends_kms.max() + 3.0 * sigma_kms
        n_steps = 2 + int((high - low) / min(sigma_kms, 4.0))
        grid_kms, step_kms = np.linspace(low, high, n_steps, retstep=True, dtype=np.float32)
        depth = np.concatenate([self._depth(drawn, grid_kms[None]) for drawn in self._few])
        passed = ndimage.gaussian_filter1d(np.exp(-depth), sigma_kms / step_kms, truncate=2.5)
        # No flux under the noise is known.
        floor = min(float(np.median(system.pixels["error"][system.near(weak)])), 0.5) / 2.0
        area_kms = -np.log(np.maximum(passed, floor)).sum(axis=1) * step_kms
        ratios = np.array([line.area_kms_cm2 for line in self._lines]) / weak.area_kms_cm2
        if ratios[0] > 1.5:
            partner = int(np.flatnonzero(ratios > 1.5)[-1])
            strong_kms, weak_kms = (
                widths_aa[:, system.used.index(line)] * C_KMS / line.wavelength_aa
                for line in (self._lines[partner], weak)
            )
            flat = np.geomspace(-math.log(floor), 0.01, 40)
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
        model, best = self._posterior.model, self._posterior.best(self._posterior.n_components)
        flat, sources = model.flat(), np.repeat(model.sources(best[None]), 2, axis=0)
        sources[1, :, self._ion, 0] += 0.01
        residual = flat.predict(flat.point(best[: model.kernel.n_shared], sources)).residual
        slope = (residual[0] - residual[1]) / 0.01
        near = np.array([self._system.near(line) for line in self._lines])
        weight, pull = near @ slope**2 + 1e-9, near @ (slope * residual[0])
        excess = np.sum(pull**2 / weight) - pull.sum() ** 2 / weight.sum() - (len(weight) - 1)
        shares = weight / weight.sum()
        variance = max(excess, 0.0) / (weight.sum() * (1.0 - shares @ shares) + 1e-9)
        return math.sqrt(variance * (shares @ shares))


def _dv90_kms(velocity_kms: Floats, depth: Floats) -> Floats:
    """Return the range that holds the middle 90% of each row's depth, cut off where it is black."""
    depth = np.minimum(depth, SATURATED_DEPTH)
    below = np.cumsum((depth[:, 1:] + depth[:, :-1]) * np.diff(velocity_kms), axis=1, dtype=float)
    # Each row's shares are raised by its number, so that one interpolation serves all.
    rows = np.arange(len(below))[:, None]
    shares = np.hstack([rows, rows + below / (below[:, -1:] + 1e-30)])
    ends_kms = np.interp(rows + [0.05, 0.95], shares.ravel(), velocity_kms.ravel())  # noqa: RUF005
    return np.asarray(ends_kms[:, 1] - ends_kms[:, 0])
