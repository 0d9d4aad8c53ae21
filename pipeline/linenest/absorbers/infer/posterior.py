"""The posterior of the number of components, and samples that mix over it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.infer.neighbours import Problem
from linenest.absorbers.model.priors import number_prior
from linenest.absorbers.model.voigt import Model, compiled
from linenest.absorbers.options import AbsorberOptions
from linenest.arrays import Floats
from linenest.runner import RunError
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Failure
from linenest_kernels.models.voigt import readout
from linenest_kernels.models.voigt.model import VELOCITY
from linenest_kernels.sampler.workspace import Fits, Settings, new_fits, new_labels

N_SAMPLES = 1000  # behind each summary
_LEAST_ESS = 200.0  # of all models together
_MAX_REFINEMENTS = 5
_TAIL_ERROR = 0.17  # of the 84th percentile of total log N, in half-widths of its interval
_MISSED_MODE = 6.0  # in ln L
_SPENT = 0.04  # no more components are tried if they would hold less probability than this


@dataclass(frozen=True)
class Posterior:
    """By number of components, from 0 to the most that were tried."""

    problem: Problem
    fits: Fits
    prior: Floats
    probability: Floats
    ln_evidence: float  # of there being an absorber or not, all numbers together
    ln_singles: float  # the part of that in which unrelated lines stand for the absorber

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def p_detect(self) -> float:
        return 1.0 - float(self.probability[0])

    @property
    def n_components(self) -> int:
        """The likeliest number in a detected absorber, else 0."""
        is_detected = self.p_detect > self.problem.least_p_detect
        return 1 + int(np.argmax(self.probability[1:])) if is_detected else 0

    @property
    def ess(self) -> float:
        """The effective number of independent samples in the mixture."""
        counted = self.probability > 0
        return 1.0 / float(np.sum(self.probability[counted] ** 2 / self.fits.ess[0, counted]))

    def best(self, m: int) -> Floats:
        """Return the point of highest likelihood with m components."""
        kernel = self.model.kernel
        return np.asarray(self.fits.best[0, m, : kernel.n_shared + kernel.block_size * m])

    def points(self, m: int) -> Floats:
        """Return the samples with m components, as rows, in whatever labelling they came."""
        return np.array(self.fits.samples[0, m, : len(self.best(m))].T, np.float64, order="C")

    def matched(self, m: int) -> Floats:
        """Return `points`, with like components in like places, by increasing velocity."""
        kernel, points = self.model.kernel, self.points(m)
        if m < 2:
            return points
        labels, first = new_labels(points.shape[1], m), kernel.n_shared
        b_kms = self.model.sources(self.best(m)[None])[0, :, 0, 2]
        spread = np.tile(0.15 * (kernel.upper - kernel.lower)[first:], (m, 1))
        spread[:, VELOCITY] = 0.5 * b_kms
        centre, spread = self.best(m)[first:], spread.ravel()
        for _ in range(2):
            labels.centre[first:], labels.precision[first:] = centre, spread**-2.0
            compiled(readout.match_blocks)(kernel, m, labels, points)
            low, centre, high = percentiles(points[:, first:])
            spread = 0.5 * (high - low) + 1e-4
        blocks = points[:, first:].reshape(len(points), m, kernel.block_size)
        order = np.argsort(centre[VELOCITY :: kernel.block_size])
        return np.hstack([points[:, :first], blocks[:, order].reshape(len(points), -1)])


def percentiles(samples: Floats) -> Floats:
    """Return the 16th, 50th and 84th percentiles along the first axis."""
    ranks = (np.array([0.1587, 0.5, 0.8413]) * len(samples)).astype(int)
    return np.asarray(np.sort(samples, axis=0)[ranks])


def thin(n_available: int, n_wanted: int) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    """Return evenly spread indices, which keep the strata of systematic samples."""
    return (2 * np.arange(n_wanted) + 1) * n_available // (2 * max(n_wanted, 1))


def mix(posterior: Posterior, chosen: Floats) -> dict[int, Floats]:
    """Return samples by number of components, as many of each as its probability asks.

    `chosen` are the matched samples of the likeliest number.
    """
    n_samples = len(chosen)
    counts = np.diff(np.rint(np.cumsum([0.0, *posterior.probability]) * n_samples)).astype(int)
    return {
        m: (chosen if m == posterior.n_components else posterior.points(m))[thin(n_samples, count)]
        for m, count in enumerate(counts.tolist())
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
    expected = max(problem.n_expected, least)
    # Where the initial fit saw nothing, the draws mostly serve to weigh an absorber against none.
    n_spare, share = (2, 1.0) if problem.n_expected else (1, 0.25)
    most = min(expected + n_spare, options.max_components)
    fits = _fit_none(model, key, options)
    while True:
        fits, earlier = _fit(model, key, settings_for(least, most, expected, share), options), fits
        for m in range(min(least, earlier.ess.shape[1])):
            _replace_model(fits, earlier, m)
        posterior = _weigh(problem, fits, options)
        before, last = posterior.probability[-2:]
        # The sum of a geometric series beyond.
        if most == options.max_components or last * last <= _SPENT * (before - last):
            break
        least, most = most + 1, min(most + 1 + most // 6, options.max_components)
        model = problem.model.started_from(posterior.best(least - 1))
        share = last * min(last / max(before, 1e-9), 1.0)
    return _refine(problem, posterior, key, options) if options.sampler == "native" else posterior


def _fit_none(model: Model, key: int, options: AbsorberOptions) -> Fits:
    if model.kernel.n_shared:
        return _fit(model, key, settings_for(0, 0), options)
    fits = new_fits(1, 0, 0, 0)
    fits.ln_evidence[:] = fits.ln_likelihood[:] = model.predict(np.empty((1, 0))).ln_likelihood
    fits.ln_evidence_err[:], fits.ess[:] = 0.0, N_SAMPLES
    return fits


def _refine(
    problem: Problem, posterior: Posterior, key: int, options: AbsorberOptions
) -> Posterior:
    """Sample again each model whose few effective samples limit the posterior or its upper tail."""
    fits, n_repeats = posterior.fits, np.zeros(len(posterior.probability), int)
    n_tail_rounds = int((options.samples or 0) >= N_SAMPLES)  # a survey, with fewer, wants speed
    for attempt in range(1, _MAX_REFINEMENTS + 1):
        variance = posterior.probability**2 / np.maximum(np.nan_to_num(fits.ess[0]), 1.0)
        variance[0] = variance[n_repeats == 3] = 0.0
        if variance.sum() * _LEAST_ESS > 1.0:
            m = int(np.argmax(variance))
        elif attempt > n_tail_rounds or not (m := _noisiest_in_tail(posterior)):
            break
        settings = settings_for(m, m)._replace(target_ess=1500.0, max_batches=64, least_share=0.05)
        settings = _thorough(m, int(n_repeats[m])) if n_repeats[m] else settings
        n_repeats[m] += 1
        model = posterior.model.started_from(posterior.best(m))
        _pool(fits, _fit(model, key + (attempt << 48), settings, options), m)
        posterior = _weigh(problem, fits, options)
    return posterior


def _noisiest_in_tail(posterior: Posterior) -> int:
    """Return the number that most blurs the total's 84th percentile, or 0 if that is steady."""
    numbers = np.flatnonzero(posterior.probability[1:] > 0.01) + 1
    if not posterior.n_components:
        return 0
    logn = [posterior.model.sources(posterior.points(m)[::4])[:, :, 0, 0] for m in numbers.tolist()]
    totals = np.log10([np.sum(10.0**columns, axis=1) for columns in logn])
    shares, order = posterior.probability[numbers], np.argsort(totals, axis=None)
    below = np.cumsum(np.repeat(shares / shares.sum(), totals.shape[1])[order]) / totals.shape[1]
    low, high = np.interp([0.16, 0.84], below, totals.flat[order])
    above = np.mean(totals > high, axis=1)
    variance = shares**2 * (above * (1.0 - above) + (above - 0.16) ** 2)
    variance /= posterior.fits.ess[0, numbers]
    blur = math.sqrt(variance.sum())
    error = 0.5 * np.ptp(np.interp([0.84 - blur, 0.84 + blur], below, totals.flat[order]))
    return int(numbers[np.argmax(variance)]) * bool(error > _TAIL_ERROR * 0.5 * (high - low))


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


def _weigh(problem: Problem, fits: Fits, options: AbsorberOptions) -> Posterior:
    ln_z = fits.ln_evidence[0].copy()
    prior = number_prior(options)[: len(ln_z)]
    expected = min(max(problem.n_expected, options.min_components), len(ln_z) - 1)
    ln_singles = float(ln_z[expected]) + problem.ln_singles
    ln_z[0] = np.logaddexp(ln_z[0], ln_singles) - problem.ln_aim
    ln_weight = np.full(len(prior), -np.inf)
    ln_weight[prior > 0] = ln_z[prior > 0] + np.log(prior[prior > 0])
    ln_evidence = float(np.logaddexp.reduce(ln_weight))
    if not np.isfinite(ln_evidence):
        raise RunError("the sampler found no finite evidence. Check the flux and its errors.")
    return Posterior(problem, fits, prior, np.exp(ln_weight - ln_evidence), ln_evidence, ln_singles)


def _fit(model: Model, key: int, settings: Settings, options: AbsorberOptions) -> Fits:
    n_samples = max(N_SAMPLES, options.samples or 0)
    fits = make_sampler(options).fit(model.kernel, np.array([key]), settings, n_samples)
    if failure := Failure(fits.failure[0]):
        raise RunError(f"{options.sampler} {failure.name.lower()}. Try --sampler native.")
    return fits
