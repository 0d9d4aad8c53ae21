"""Accounts of some pixels as sums of Gaussians in depth, from a grid of positions and widths.

Depths are integrated analytically, and positions and widths by summing over the grid. The prior
is that of the fit, in `absorbers.model.population`.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from linenest.absorbers.model import population
from linenest.absorbers.model.priors import HOT_B_KMS
from linenest.arrays import Floats
from linenest.finder.detect.scan import WIDEST_IN_FOREST_KMS, Candidate
from linenest.finder.detect.species import COMPONENT
from linenest.finder.detect.surroundings import (
    NEIGHBOURHOOD_KMS,
    Dips,
    Surroundings,
    gaussian,
)

# Lengths are in units of the candidate's width.
_STEP, _MARGIN = 1.0 / 3.0, 1.6
_CORE = 1.4
_LN_WIDTH_STEP = math.log(2.0) / 3.0
_WIDTHS = np.exp(_LN_WIDTH_STEP * np.arange(-4, 6))
_FILLED = np.array([0.04, 0.4, 0.84])  # the ratio of the depths, from its thin value to 1
# Each ratio's prior for a very weak and a very strong doublet, and the km/s of width between them.
_THIN_SHARES, _THICK_SHARES, _SATURATION_KMS = (
    np.array([0.85, 0.14, 0.01]),
    np.array([0.25, 0.4, 0.35]),
    50.0,
)
_SKY_RATE_FACTOR = 4.0
# Of a forest's lines: hydrogen's share, its sigma and the spread of ln(sigma), the mean equivalent
# width, and the density of ln(area) among the strong ones.
_LYMAN_SHARE, _LYMAN_SIGMA_KMS, _LYMAN_SPREAD = 0.7, 21.0, 0.4
_LYMAN_WIDTH_KMS, _LYMAN_PER_LN_AREA = 40.0, 0.15
_EXPECTED_SHARE = 0.3  # of systems that have a given line about as strong as expected
_INDEPENDENT = 0.1  # terms less correlated than this do not move each other
_NEGLIGIBLE_CHI2 = 30.0
_MAX_LINES = 10
_LN_SQRT_2PI = 0.5 * math.log(2.0 * math.pi)


class Terms:
    """Every single line and doublet that may enter an account of the pixels, with its prior."""

    def __init__(self, candidate: Candidate, known: Surroundings, bins: Dips) -> None:
        unit_kms, spacing_kms = candidate.sigma_kms, candidate.doublet.spacing_kms
        widths_kms = unit_kms * _WIDTHS
        widths_kms = widths_kms[widths_kms > 0.55 * bins.resolution_kms]
        n_steps = int((candidate.reach_kms / unit_kms - _MARGIN) / _STEP)
        offsets = _STEP * np.arange(-n_steps, n_steps + 1)
        offset, sigma_kms = (grid.ravel() for grid in np.meshgrid(offsets, widths_kms))
        centre_kms = candidate.members_kms[:, None] + unit_kms * offset
        whitening = bins.whitening()
        shapes = gaussian((bins.position_kms - centre_kms[..., None]) / sigma_kms[:, None])
        strong, weak = shapes @ whitening.T

        cell_kms = unit_kms * _STEP
        share = cell_kms * _LN_WIDTH_STEP * _ln_width_density(sigma_kms, bins.resolution_kms)
        on_sky = np.interp(centre_kms, bins.position_kms, bins.sky_share)
        is_new = centre_kms[1] > centre_kms[0].max()  # where the two grids overlap, one serves
        is_single = np.concatenate([np.ones(offset.size, bool), is_new])
        # Noise spikes can be narrower than the resolution, but absorbers cannot.
        is_real = sigma_kms > 0.87 * bins.resolution_kms
        is_real &= sigma_kms < max(0.6 * spacing_kms, 1.2 * bins.resolution_kms)
        self._strength = candidate.doublet.strength
        self._is_in_forest, single_share = candidate.doublet.is_in_forest, share
        if self._is_in_forest:
            is_real &= sigma_kms < math.hypot(WIDEST_IN_FOREST_KMS, 1.2 * bins.resolution_kms)
            usual_kms = math.hypot(_LYMAN_SIGMA_KMS, bins.resolution_kms)
            lyman = gaussian(np.log(sigma_kms / usual_kms) / _LYMAN_SPREAD) / _LYMAN_SPREAD
            lyman *= cell_kms * _LN_WIDTH_STEP / math.exp(_LN_SQRT_2PI)
            single_share = share + _LYMAN_SHARE * (lyman - share)
        ratios = candidate.doublet.ratio + (1.0 - candidate.doublet.ratio) * _FILLED
        pairs = strong[is_real] + ratios[:, None, None] * weak[is_real]
        pair_prior = np.outer(np.ones(len(ratios)), share[is_real])

        self._data = whitening @ bins.depth
        self._shapes = np.vstack([np.vstack([strong, weak])[is_single], *pairs])
        self._prior = np.concatenate([np.tile(single_share, 2)[is_single], pair_prior.ravel()])
        self._sigma_kms = np.concatenate(
            [np.tile(sigma_kms, 2)[is_single], np.tile(sigma_kms[is_real], len(ratios))]
        )
        self._shares = np.repeat([_THIN_SHARES, _THICK_SHARES], is_real.sum(), axis=1)
        self._at_kms = np.append(
            centre_kms.ravel()[is_single], [centre_kms[0, is_real]] * len(ratios)
        )
        is_sky, span_kms = known.unexplained["is_sky"], 2.0 * NEIGHBOURHOOD_KMS
        span_kms *= 1 + (spacing_kms > span_kms)  # each line then has a neighbourhood of its own
        clear, sky = (
            population.counted_rate(int(n), span_kms) for n in (sum(~is_sky), 2 * sum(is_sky))
        )
        clear = max(clear, known.dimming / _LYMAN_WIDTH_KMS)  # counting misses blended lines
        self._rate = np.full(len(self._prior), candidate.doublet.rate_per_kms)
        self._rate[: is_single.sum()] = clear + _SKY_RATE_FACTOR * sky * on_sky.ravel()[is_single]
        self._system_kms, self._resolution_kms = known.system_kms, bins.resolution_kms
        self._signal = self._shapes @ self._data
        self._norm = np.einsum("ij,ij->i", self._shapes, self._shapes)
        n_singles = int(is_single.sum())
        self.singles, self.anything = np.arange(n_singles), np.arange(len(self._prior))
        is_core = np.tile(np.abs(offset[is_real]) < _CORE, len(ratios))
        self.core = n_singles + np.flatnonzero(is_core)
        self._pairs = np.zeros(pair_prior.shape, COMPONENT)
        self._pairs["position_kms"], self._pairs["sigma_kms"] = (
            centre_kms[0, is_real],
            sigma_kms[is_real],
        )
        self._pairs["ratio"] = ratios[:, None]
        self._expected_depth = known.expected["depth"][:, None]
        self._expected_prior = np.zeros((len(known.expected), len(self._prior)))
        self._expected_prior[:, :n_singles] = (
            _EXPECTED_SHARE
            * cell_kms
            * _expected_density(
                known.expected, centre_kms.ravel()[is_single], np.tile(sigma_kms, 2)[is_single]
            )
        )

    def explain(
        self, required: list[NDArray[np.intp]], optional: NDArray[np.intp]
    ) -> tuple[float, list[int]]:
        """Return ln Z, over that of no absorption, and the terms of the best account.

        It has a term from each of `required`, and as many from `optional` as the data ask for.
        """
        chosen: list[int] = []
        ln_occam: list[float] = []
        kinds, ln_more = [*required, *[optional] * _MAX_LINES], 0.0
        for kind in kinds:
            if len(chosen) + sum(term >= len(self.singles) for term in chosen) >= _MAX_LINES:
                break
            term, ln_gain, ln_factor = self._best(kind, chosen, chosen)
            if len(chosen) >= len(required) and ln_gain < 0.0:
                ln_more = math.log1p(math.exp(ln_gain))
                break
            if not math.isfinite(ln_gain):
                return -math.inf, []
            chosen.append(term)
            ln_occam.append(ln_factor)
            overlaps = self._shapes[chosen[:-1]] @ self._shapes[term]
            if np.any(overlaps**2 > _INDEPENDENT**2 * self._norm[chosen[:-1]] * self._norm[term]):
                self._refit(chosen, ln_occam, kinds)
        fitted = self._basis(chosen).T @ self._data
        return 0.5 * float(fitted @ fitted) + sum(ln_occam) + ln_more, chosen

    def components(self, chosen: list[int]) -> NDArray[np.void]:
        """Return the doublets among some terms, with their best depths."""
        depths = np.linalg.lstsq(self._shapes[chosen].T, self._data)[0]
        index = np.array(chosen) - len(self.singles)
        components = np.take(self._pairs, index[index >= 0])
        components["depth"] = np.maximum(depths[index >= 0], 0.0)
        return np.asarray(components)

    def _refit(
        self, chosen: list[int], ln_occam: list[float], kinds: list[NDArray[np.intp]]
    ) -> None:
        """Choose each term again, given the others, since the first was chosen without them."""
        for _ in range(2):
            before = list(chosen)
            for i in range(len(chosen)):
                term, ln_gain, ln_factor = self._best(
                    kinds[i], chosen[:i] + chosen[i + 1 :], chosen[:i]
                )
                if math.isfinite(ln_gain):
                    chosen[i], ln_occam[i] = term, ln_factor
            if chosen == before:
                break

    def _basis(self, chosen: list[int]) -> Floats:
        """Return orthonormal columns that span some terms."""
        basis = self._shapes[chosen].copy()
        for i, row in enumerate(basis):
            row -= (basis[:i] @ row) @ basis[:i]
            row /= math.sqrt(row @ row) + 1e-30
        return np.asarray(basis.T)

    def _best(
        self, kind: NDArray[np.intp], others: list[int], earlier: list[int]
    ) -> tuple[int, float, float]:
        """Return the best further term, ln of the evidence that one adds, and its Occam factor.

        It is fitted beside the `others`, and may follow one of the `earlier` in a clump.
        """
        if not kind.size:
            return -1, -math.inf, -math.inf
        basis = self._basis(others)
        overlap = (basis.T @ self._shapes[: kind[-1] + 1].T)[:, kind]
        whole = self._norm[kind]
        norm = whole - (overlap * overlap).sum(axis=0)
        error = np.maximum(norm, 1e-12) ** -0.5
        snr = (self._signal[kind] - self._data @ basis @ overlap) * error
        # A term much like the others could improve the fit only by making one of them negative.
        snr[norm < 0.15 * whole + 1e-12] = 0.0
        is_apt = snr > math.sqrt(max(snr.max() ** 2 - _NEGLIGIBLE_CHI2, 1.0))
        if not is_apt.any():
            return -1, -math.inf, -math.inf
        kind, error, snr = kind[is_apt], error[is_apt], snr[is_apt]
        depth = snr * error
        area_kms = depth * self._sigma_kms[kind] * math.exp(_LN_SQRT_2PI)
        rate, n_singles = self._rate[kind] * population.rarity(area_kms), len(self.singles)
        n = np.searchsorted(kind, n_singles)
        strength = population.strength_density(area_kms)
        if self._is_in_forest:  # whose lines are often stronger than any of these ions
            rate = self._rate[kind]
            rate[n:] *= population.rarity(area_kms[n:] / self._strength)
            strength[:n] = np.maximum(strength[:n], _LYMAN_PER_LN_AREA * (area_kms[:n] > 20.0))
        singles_kms = [self._at_kms[term] for term in earlier if term < n_singles]
        pairs_kms = [
            *(self._at_kms[term] for term in earlier if term >= n_singles),
            *self._system_kms,
        ]
        for part, like_kms in ((slice(n), singles_kms), (slice(n, None), pairs_kms)):
            if like_kms:
                gap_kms = np.abs(self._at_kms[kind[part], None] - like_kms).min(axis=1)
                rate[part] += population.FOLLOWED * population.gap_density(gap_kms)
        density = self._prior[kind] * rate * strength / depth
        thin, thick = self._shares[:, kind[n:] - len(self.singles)]
        hidden_kms = area_kms[n:]
        if self._is_in_forest:  # in optical depth, only unresolved lines seem to saturate
            hidden_kms = hidden_kms * (self._resolution_kms / self._sigma_kms[kind[n:]]) ** 2
        density[n:] *= thick + (thin - thick) / (1.0 + hidden_kms / _SATURATION_KMS)
        if self._expected_depth.size:
            falling = np.exp(-depth / self._expected_depth) / self._expected_depth
            density += np.sum(self._expected_prior[:, kind] * falling, axis=0)
        ln_terms = 0.5 * snr**2 + np.log(density * error * special.ndtr(snr)) + _LN_SQRT_2PI
        best = int(np.argmax(ln_terms))
        ln_gain = float(ln_terms[best] + np.log(np.exp(ln_terms - ln_terms[best]).sum()))
        return int(kind[best]), ln_gain, ln_gain - 0.5 * float(snr[best]) ** 2


def _ln_width_density(sigma_kms: Floats, resolution_kms: float) -> Floats:
    """Return the prior of ln(width): flat up to a typical line's, and then falling."""
    knee_kms = max(resolution_kms, HOT_B_KMS / math.sqrt(2.0))
    return np.asarray(
        np.minimum(knee_kms / sigma_kms, 1.0) / (1.0 + math.log(knee_kms / resolution_kms))
    )


def _expected_density(expected: NDArray[np.void], centre_kms: Floats, sigma_kms: Floats) -> Floats:
    """Return each expected line's prior per km/s at each step of width, shape (lines, terms)."""
    own_kms, ln_spread = expected["sigma_kms"][:, None], 0.4
    spread_kms = 0.5 * own_kms + 5.0  # other ions lie in the same gas, but not in the same shares
    in_position = gaussian((centre_kms - expected["position_kms"][:, None]) / spread_kms)
    in_width = gaussian(np.log(sigma_kms / own_kms) / ln_spread) * _LN_WIDTH_STEP
    return np.asarray(in_position * in_width / (2.0 * math.pi * spread_kms * ln_spread))
