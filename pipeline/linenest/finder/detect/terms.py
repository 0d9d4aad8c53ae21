"""Accounts of some pixels as sums of Gaussians in depth, from a grid of positions and widths.

Depths are integrated analytically, and positions and widths by summing over the grid.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from linenest.arrays import Floats
from linenest.finder.detect.scan import Candidate
from linenest.finder.detect.surroundings import (
    COMPONENT,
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
_RATIOS = np.array([0.52, 0.7, 0.92])  # of the two depths
# Each ratio's prior for a very weak and a very strong doublet, and the km/s of width between them.
_THIN_SHARES, _THICK_SHARES, _SATURATION_KMS = (
    np.array([0.85, 0.14, 0.01]),
    np.array([0.25, 0.4, 0.35]),
    50.0,
)
_TYPICAL_SIGMA_KMS = 20.0
# Lines per km/s of path and per e-fold of equivalent width at 100 km/s; the power of that width.
_UNRELATED_RATE, _WIDTH_POWER = 8e-6, -0.7
_LN_AREAS = np.linspace(-2.0, 8.0, 41)
_SKY_RATE_FACTOR = 4.0
_EXPECTED_SHARE = 0.3  # of systems that have a given line about as strong as expected
_INDEPENDENT = 0.1  # terms less correlated than this do not move each other
_NEGLIGIBLE_CHI2 = 30.0
_CLUSTERING = 10.0  # how much likelier a doublet is beside another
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
        doublet_rate = candidate.doublet.rate_per_kms * _CLUSTERING**known.is_in_system
        pairs = strong[is_real] + _RATIOS[:, None, None] * weak[is_real]
        pair_prior = np.outer(np.ones(len(_RATIOS)), share[is_real] * doublet_rate)

        self._data = whitening @ bins.depth
        self._shapes = np.vstack([np.vstack([strong, weak])[is_single], *pairs])
        self._prior = np.concatenate([np.tile(share, 2)[is_single], pair_prior.ravel()])
        self._sigma_kms = np.concatenate(
            [np.tile(sigma_kms, 2)[is_single], np.tile(sigma_kms[is_real], len(_RATIOS))]
        )
        self._shares = np.repeat([_THIN_SHARES, _THICK_SHARES], is_real.sum(), axis=1)
        self._on_sky = on_sky.ravel()[is_single]
        self._rates = _unrelated_rates(known.unexplained, spacing_kms)
        self._signal = self._shapes @ self._data
        self._norm = np.einsum("ij,ij->i", self._shapes, self._shapes)
        n_singles = int(is_single.sum())
        self.singles, self.anything = np.arange(n_singles), np.arange(len(self._prior))
        is_core = np.tile(np.abs(offset[is_real]) < _CORE, len(_RATIOS))
        self.core = n_singles + np.flatnonzero(is_core)
        self._pairs = np.zeros(pair_prior.shape, COMPONENT)
        self._pairs["position_kms"], self._pairs["sigma_kms"] = (
            centre_kms[0, is_real],
            sigma_kms[is_real],
        )
        self._pairs["ratio"] = _RATIOS[:, None]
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
            term, ln_gain, ln_factor = self._best(kind, chosen)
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
                term, ln_gain, ln_factor = self._best(kinds[i], chosen[:i] + chosen[i + 1 :])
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

    def _best(self, kind: NDArray[np.intp], others: list[int]) -> tuple[int, float, float]:
        """Return the best further term, ln of the evidence that one adds, and its Occam factor."""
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
        ln_area = np.log(depth * self._sigma_kms[kind]) + _LN_SQRT_2PI
        density = self._prior[kind] / depth * np.exp(_WIDTH_POWER * (ln_area - math.log(100.0)))
        n = np.searchsorted(kind, len(self.singles))
        clear, sky = (np.interp(ln_area[:n], _LN_AREAS, rate) for rate in self._rates)
        density[:n] *= clear + sky * self._on_sky[kind[:n]]
        thin, thick = self._shares[:, kind[n:] - len(self.singles)]
        density[n:] *= thick + (thin - thick) / (1.0 + np.exp(ln_area[n:]) / _SATURATION_KMS)
        if self._expected_depth.size:
            falling = np.exp(-depth / self._expected_depth) / self._expected_depth
            density += np.sum(self._expected_prior[:, kind] * falling, axis=0)
        ln_terms = 0.5 * snr**2 + np.log(density * error * special.ndtr(snr)) + _LN_SQRT_2PI
        best = int(np.argmax(ln_terms))
        ln_gain = float(ln_terms[best] + np.log(np.exp(ln_terms - ln_terms[best]).sum()))
        return int(kind[best]), ln_gain, ln_gain - 0.5 * float(snr[best]) ** 2


def _unrelated_rates(features: NDArray[np.void], spacing_kms: float) -> tuple[Floats, Floats]:
    """Return the rate of unrelated lines over its usual fall with width, and what sky adds."""
    ln_spread = 0.5
    counts = gaussian((_LN_AREAS - np.log(features["area_kms"])[:, None]) / ln_spread)
    span_kms = 2.0 * NEIGHBOURHOOD_KMS + spacing_kms
    usual = np.exp(_WIDTH_POWER * (_LN_AREAS - math.log(100.0)))
    rates = counts / (ln_spread * math.sqrt(2.0 * math.pi) * span_kms * usual)
    clear, sky = (
        _UNRELATED_RATE + rates[features["is_sky"] == is_sky].sum(axis=0)
        for is_sky in (False, True)
    )
    return clear, _SKY_RATE_FACTOR * sky


def _ln_width_density(sigma_kms: Floats, resolution_kms: float) -> Floats:
    """Return the prior of ln(width): flat up to a typical line's, and then falling."""
    knee_kms = max(resolution_kms, _TYPICAL_SIGMA_KMS)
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
