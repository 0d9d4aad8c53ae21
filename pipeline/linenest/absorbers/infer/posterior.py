"""The posterior of the number of components, and samples that mix over it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linenest.absorbers.entries import call
from linenest.absorbers.infer.initial_fit import LN_DECISIVE
from linenest.absorbers.infer.neighbours import Problem
from linenest.absorbers.model.population import FOLLOWED, ln_clumps_density, ln_system_density
from linenest.absorbers.model.priors import number_prior
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.arrays import Floats, Indices
from linenest.runner import RunError
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Failure
from linenest_kernels.models.voigt import readout
from linenest_kernels.models.voigt.model import VELOCITY
from linenest_kernels.sampler.workspace import Fits, Settings, new_fits, new_labels

LEAST_ESS = 200.0  # of all models together
_MAX_REFINEMENTS = 5
_MISSED_MODE = 6.0  # in ln L
_ODDS = 3.0 * FOLLOWED  # of one more component, which `_clump` favours if it is a near one
_SPENT = 0.04  # no more components are tried if they would hold less probability than this


class BestFit(Protocol):
    """What totals and limits read of a `Posterior`. A fit of the user's model offers it too."""

    @property
    def model(self) -> Model: ...
    @property
    def n_components(self) -> int: ...
    @property
    def best_sources(self) -> Floats: ...
    def best(self, m: int) -> Floats: ...


@dataclass(frozen=True)
class Posterior:
    """By number of components, from 0 to the most that were tried."""

    problem: Problem
    fits: Fits
    prior: Floats
    probability: Floats
    ln_evidence: float  # of there being an absorber or not, all numbers together
    ln_interlopers: float  # the evidence of interlopers in its place, times their prior odds

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def p_detect(self) -> float:
        return 1.0 - float(self.probability[0])

    @functools.cached_property
    def _ln_terms(self) -> Floats:
        """The evidence of each number from 1 up, times its prior given the system."""
        return _ln_products(2.0 * self.prior[1:], self.fits.ln_evidence[0, 1:])

    @functools.cached_property
    def ln_present(self) -> float:
        """The evidence that the system is there, with any number of components."""
        return float(np.logaddexp.reduce(self._ln_terms))

    @functools.cached_property
    def n_components(self) -> int:
        """The likeliest number, or 0 unless the system is likely or its lines are clear."""
        is_clear = self.ln_present - self.fits.ln_evidence[0, 0] > LN_DECISIVE
        is_kept = is_clear or self.p_detect > self.problem.least_p_kept
        return 1 + int(np.argmax(self._ln_terms)) if is_kept else 0

    @functools.cached_property
    def shares(self) -> Floats:
        """The probability of each number, given the system if its fit is kept."""
        if not self.n_components:
            return self.probability
        return np.concatenate([[0.0], np.exp(self._ln_terms - self.ln_present)])

    @property
    def variances(self) -> list[float]:
        """What each number adds to the variance of a mean over the mixture, in posterior units."""
        pairs = zip(self.shares.tolist(), self.fits.ess[0].tolist(), strict=True)
        return [share * share / max(1.0, ess) for share, ess in pairs]

    @property
    def ess(self) -> float:
        """The effective number of independent samples in the mixture."""
        return 1.0 / total if (total := sum(self.variances)) else math.inf

    @functools.cached_property
    def best_sources(self) -> Floats:
        """Those of the likeliest number's best fit, shape (1, components, ions, 3)."""
        return self.model.sources(self.best(self.n_components)[None])

    def best(self, m: int) -> Floats:
        """Return the point of highest likelihood with m components."""
        kernel = self.model.kernel
        return np.asarray(self.fits.best[0, m, : kernel.n_shared + kernel.block_size * m])

    def points(self, m: int) -> Floats:
        """Return the samples with m components, as rows, in whatever labelling they came."""
        return _points(self.model, self.fits, m)

    def matched(self, m: int) -> Floats:
        """Return `points`, with like components in like places, by increasing velocity."""
        kernel, points = self.model.kernel, self.points(m)
        if m < 2:
            return points
        points = np.ascontiguousarray(points)
        labels, first = new_labels(points.shape[1], m), kernel.n_shared
        b_kms = self.model.sources(self.best(m)[None])[0, :, 0, 2]
        spread = np.tile(0.15 * (kernel.upper - kernel.lower)[first:], (m, 1))
        spread[:, VELOCITY] = 0.5 * b_kms
        centre, spread = self.best(m)[first:], spread.ravel()
        for _ in range(2):
            labels.centre[first:], labels.precision[first:] = centre, spread**-2.0
            call(readout.match_blocks, kernel, m, labels, points)
            low, centre, high = percentiles(points[:, first:])
            spread = 0.5 * (high - low) + 1e-4
        blocks = points[:, first:].reshape(len(points), m, kernel.block_size)
        order = np.argsort(centre[VELOCITY :: kernel.block_size])
        return np.hstack([points[:, :first], blocks[:, order].reshape(len(points), -1)])


def percentiles(samples: Floats) -> Floats:
    """Return the 16th, 50th and 84th percentiles along the first axis."""
    ordered, n = samples.T.copy(), len(samples)
    ordered.sort()
    return ordered.take((int(0.1587 * n), n // 2, int(0.8413 * n)), -1).T


def thin(n_available: int, n_wanted: int) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    """Return evenly spread indices, which keep the strata of systematic samples."""
    return np.arange(1, 2 * n_wanted, 2) * n_available // max(2 * n_wanted, 1)


def mix(posterior: Posterior, chosen: Floats) -> dict[int, Floats]:
    """Return samples by number of components, as many of each as its probability asks.

    `chosen` are the matched samples of the likeliest number.
    """
    n_samples = len(chosen)
    ends = [round(n_samples * below) for below in itertools.accumulate(posterior.shares.tolist())]
    return {
        m: (chosen if m == posterior.n_components else posterior.points(m))[thin(n_samples, count)]
        for m, count in enumerate(map(operator.sub, ends, [0, *ends]))
        if count
    }


def settings_for(least: int, most: int, expected: int = -1, share: float = 1.0) -> Settings:
    """Return lean settings for the native sampler; `_refine` makes up for them where needed.

    The number that BIC or the initial fit expects gets the draws that its `share` of the posterior
    asks, and each spare component halves those of the others.
    """
    target_ess = min(max(2000.0 * share**2, 20.0), 500.0)
    return Settings(
        min_components=least,
        max_components=most,
        always_sampled=expected,
        margin=6.0,
        n_starts=6 if most <= 6 else 6 + most,
        n_parents=1 if most <= 4 else 2,
        target_ess=target_ess,
        rival_ess=0.4 * target_ess,
        max_proposals=20 if share > 0.2 else 12,
        max_batches=32 if share > 0.2 else 16,
    )


def _by_share(settings: Settings) -> Settings:
    """Return settings under which each number gets the draws that its share of the posterior asks.

    Where one component is expected, few starts and modes serve too.
    """
    settings = settings._replace(odds=_ODDS, rival_ess=5.0)
    if settings.always_sampled > 1:
        return settings
    target_ess = min(settings.target_ess, 350.0)
    return settings._replace(
        n_starts=4, n_modes=2, margin=4.0, proposal_rate=0.4, target_ess=target_ess
    )


def _thorough(m: int, boost: int) -> Settings:
    """Return settings for one number of components that the usual ones left undersampled."""
    return settings_for(m, m)._replace(
        n_starts=6 + m,
        n_parents=2,
        n_modes=12,
        target_ess=600.0 * boost,
        least_share=0.4,
        max_proposals=60,
        max_batches=96 * boost,
        live_batches=3 * boost,
        max_levels=20,
        n_steps=12,
    )


def sample_posterior(problem: Problem, key: int, options: AbsorberOptions) -> Posterior:
    """Fit ever more components, until the posterior of their number has fallen away."""
    model, least = problem.model, max(options.min_components, 1)
    expected = max(problem.initial.n_components, least)
    # Where the initial fit saw nothing, the draws mostly serve to weigh an absorber against none.
    n_spare, share = (2, 1.0) if problem.initial.n_components else (1, 0.25)
    most = min(expected + n_spare, options.max_components)
    fits, ln_rival = _fit_none(model, key, options), -math.inf
    if problem.rival is not None:
        rival = _fit(problem.rival, key, settings_for(0, 0, share=0.1), options)
        ln_rival = rival.ln_evidence[0, 0] + problem.ln_rival_odds
    while True:
        settings = settings_for(least, most, expected, share)
        if options.preset.clumps_components and least <= expected:
            settings = _by_share(settings)
        fits, earlier = _fit(model, key, settings, options), fits
        for m in range(min(least, earlier.ess.shape[1])):
            _replace_model(fits, earlier, m)
        posterior = _weigh(problem, fits, ln_rival, options)
        before, last = posterior.shares[-2:]
        # The sum of a geometric series beyond.
        if most == options.max_components or last * last <= _SPENT * (before - last):
            break
        least, most = most + 1, min(most + 1 + most // 6, options.max_components)
        model = problem.model.started_from(posterior.best(least - 1))
        share = last * min(last / max(before, 1e-9), 1.0)
    return _refine(posterior, ln_rival, key, options) if options.sampler == "native" else posterior


def _fit_none(model: Model, key: int, options: AbsorberOptions) -> Fits:
    if model.kernel.n_shared:
        return _fit(model, key, settings_for(0, 0), options)
    fits = new_fits(1, 0, 0, 0)
    fits.ln_evidence[:] = fits.ln_likelihood[:] = model.predict(np.empty((1, 0))).ln_likelihood
    fits.ln_evidence_err[:], fits.ess[:] = 0.0, math.inf
    return fits


def _refine(posterior: Posterior, ln_rival: float, key: int, options: AbsorberOptions) -> Posterior:
    """Sample again each model whose few effective samples limit the posterior."""
    fits, n_repeats = posterior.fits, np.zeros(len(posterior.probability), int)
    for attempt in range(1, _MAX_REFINEMENTS + 1):
        variance = np.array(posterior.variances)
        variance[0] = variance[n_repeats == 3] = 0.0
        if variance.sum() * LEAST_ESS < 1.0:
            break
        m = int(np.argmax(variance))
        settings = settings_for(m, m)._replace(target_ess=750.0, max_batches=48, least_share=0.1)
        settings = _thorough(m, int(n_repeats[m])) if n_repeats[m] else settings
        n_repeats[m] += 1
        model = posterior.model.started_from(posterior.best(m))
        _pool(fits, _fit(model, key + (attempt << 48), settings, options), m)
        posterior = _weigh(posterior.problem, fits, ln_rival, options)
    return posterior


def _pool(fits: Fits, again: Fits, m: int) -> None:
    """Join two runs by their effective samples, which discounts one that a heavy draw misled."""
    gain = again.ln_likelihood[0, m] - fits.ln_likelihood[0, m]
    ess = np.nan_to_num([fits.ess[0, m], again.ess[0, m]])
    # A search from other starts may miss the best mode, and its evidence with it.
    if gain < -_MISSED_MODE or not ess[1]:
        return
    if gain > _MISSED_MODE or not ess[0]:
        _replace_model(fits, again, m)
        return
    shares, (_, _, size, n_samples) = ess / ess.sum(), again.samples.shape
    ln_z = [fits.ln_evidence[0, m], again.ln_evidence[0, m]]
    errors = [fits.ln_evidence_err[0, m], again.ln_evidence_err[0, m]]
    fits.ln_evidence[0, m] = np.logaddexp.reduce(ln_z + np.log(shares))
    fits.ln_evidence_err[0, m], fits.ess[0, m] = np.linalg.norm(shares * errors), ess.sum()
    taken = thin(n_samples, round(shares[1] * n_samples))
    fits.samples[0, m, :size][:, taken] = again.samples[0, m][:, taken]
    if gain > 0.0:
        fits.ln_likelihood[0, m], fits.best[0, m, :size] = (
            again.ln_likelihood[0, m],
            again.best[0, m],
        )


def _replace_model(fits: Fits, other: Fits, m: int) -> None:
    for whole, part in zip(map(np.asarray, fits), map(np.asarray, other), strict=True):
        if whole.ndim > 1:
            whole[0, m : m + 1][tuple(map(slice, (1, *part.shape[2:])))] = part[0, m]


def _weigh(problem: Problem, fits: Fits, ln_rival: float, options: AbsorberOptions) -> Posterior:
    ln_z = fits.ln_evidence[0].copy()
    prior = number_prior(options)[: len(ln_z)]
    if (
        options.finds_neighbours
        and problem.model.can_relabel
        and len(problem.model.system.used) == 1
    ):
        ln_rival = _ln_relabelled(problem.model, fits, np.flatnonzero(prior[1:]) + 1)
    ln_z[0] = np.logaddexp(ln_z[0], ln_rival)
    ln_weight = _ln_products(prior, ln_z)
    ln_evidence = float(np.logaddexp.reduce(ln_weight))
    if not math.isfinite(ln_evidence):
        raise RunError("the sampler found no finite evidence. Check the flux and its errors.")
    return Posterior(problem, fits, prior, np.exp(ln_weight - ln_evidence), ln_evidence, ln_rival)


def _ln_products(prior: Floats, ln_z: Floats) -> Floats:
    """A number of components that has no prior was not fitted, and has no evidence."""
    pairs = zip(prior.tolist(), ln_z.tolist(), strict=True)
    return np.array([math.log(share) + own if share else -math.inf for share, own in pairs])


def _points(model: Model, fits: Fits, m: int) -> Floats:
    size = model.kernel.n_shared + model.kernel.block_size * m
    return fits.samples[0, m, :size].astype(np.float64).T  # each parameter stays contiguous


def _ln_relabelled(model: Model, fits: Fits, numbers: Indices) -> float:
    """Return the evidence of interlopers in the place of a system that has one transition.

    Their likelihood is the system's, so only the ratio of the priors is needed.
    """
    system, ln_z = model.system, []
    rate = max(zone.rate for zone in model.zones if not zone.ion)
    for m in numbers.tolist():
        sources = model.sources(_points(model, fits, m)[::8])[:, :, 0]
        ln_ratio = ln_clumps_density(sources, rate, system.used[0])
        ln_ratio -= ln_system_density(sources, system.window_kms)
        ln_z.append(fits.ln_evidence[0, m] + np.logaddexp.reduce(ln_ratio) - math.log(len(sources)))
    return float(np.logaddexp.reduce(ln_z))


def _clump(model: Model, fits: Fits, m: int) -> None:
    """Reweight a fit from the sampler's even prior on velocities to that of a clump."""
    ln_weight = model.ln_clumping(model.sources(_points(model, fits, m)))
    weight = np.exp(ln_weight - (highest := ln_weight.max()))
    below, n = weight.cumsum(), len(weight)
    mean = float(below[-1]) / n
    fits.ln_evidence[0, m] += highest + math.log(mean)
    fits.ess[0, m] *= n * mean**2 / (weight @ weight)
    fits.samples[0, m] = fits.samples[0, m].take(below.searchsorted(np.arange(0.5, n) * mean), 1)


def _fit(model: Model, key: int, settings: Settings, options: AbsorberOptions) -> Fits:
    n_samples = max(int(2.5 * LEAST_ESS), options.samples or 0)
    fits = make_sampler(options).fit(model.kernel, np.array([key]), settings, n_samples)
    if failure := Failure(fits.failure[0]):
        raise RunError(f"{options.sampler} {failure.name.lower()}. Try --sampler native.")
    for m in range(max(settings.min_components, 1), settings.max_components + 1):
        if options.preset.clumps_components and math.isfinite(fits.ln_evidence[0, m]):
            _clump(model, fits, m)
    return fits
