"""The posterior of the number of components, and samples that mix over it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linenest.absorbers.model import Model, compiled
from linenest.absorbers.neighbours import Problem
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.priors import number_prior
from linenest.atomic.instrument import Floats
from linenest.runner import RunError
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Failure
from linenest_kernels.voigt import readout
from linenest_kernels.voigt.model import VELOCITY
from linenest_kernels.workspace import Fits, Settings, new_fits, new_labels

DETECTION = 0.99
N_SAMPLES = 1000  # behind each summary
_LEAST_ESS = 200.0  # of all models together
_MAX_REFINEMENTS = 5
_MISSED_MODE = 6.0  # in ln L
_SPENT = 0.04  # no more components are tried if they would hold less probability than this


@dataclass(frozen=True)
class Posterior:
    """By number of components, from 0 to the most that were tried."""

    model: Model
    fits: Fits
    prior: Floats
    probability: Floats
    ln_evidence: float  # of there being an absorber or not, all numbers together
    ln_singles: float  # the part of that in which unrelated lines stand for the absorber

    @property
    def p_detect(self) -> float:
        return 1.0 - float(self.probability[0])

    @property
    def n_components(self) -> int:
        """The likeliest number in a detected absorber, else 0."""
        return 1 + int(np.argmax(self.probability[1:])) if self.p_detect > DETECTION else 0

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


def settings_for(least: int, most: int) -> Settings:
    """Return lean settings for the native sampler; `_refine` makes up for them where needed."""
    return Settings(
        min_components=least,
        max_components=most,
        by_evidence=True,
        margin=6.0,
        n_starts=6 if most <= 4 else 6 + most,
        target_ess=500.0,
        rival_ess=50.0,
        max_tiles=20,
        max_batches=32,
    )


def _thorough(m: int, boost: int) -> Settings:
    """Return settings for one number of components that the usual ones left undersampled."""
    return settings_for(m, m)._replace(
        n_starts=6 + m,
        n_modes=12,
        target_ess=600.0 * boost,
        least_share=0.4,
        max_tiles=60,
        max_batches=96 * boost,
        live_batches=3 * boost,
        max_levels=20,
        n_steps=12,
    )


def sample_posterior(problem: Problem, key: int, options: AbsorberOptions) -> Posterior:
    """Fit ever more components, until the posterior of their number has fallen away."""
    model, least = problem.model, max(options.min_components, 1)
    most = min(max(problem.n_expected, least - 1) + 2, options.max_components)
    fits = _fit_none(model, key, options)
    while True:
        fits, earlier = _fit(model, key, settings_for(least, most), options), fits
        for m in range(min(least, earlier.ess.shape[1])):
            _replace_model(fits, earlier, m)
        posterior = _weigh(problem, fits, options)
        before, last = posterior.probability[-2:]
        # The sum of a geometric series beyond.
        if most == options.max_components or last * last <= _SPENT * (before - last):
            break
        least, most = most + 1, min(most + 1 + most // 4, options.max_components)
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
    """Sample again, harder, each model whose few effective samples limit the whole posterior.

    That also takes back an evidence that one heavy draw had raised.
    """
    model, fits = posterior.model, posterior.fits
    n_repeats = np.zeros(len(posterior.probability), int)
    for attempt in range(1, _MAX_REFINEMENTS + 1):
        variance = posterior.probability**2 / np.maximum(fits.ess[0], 1.0)
        variance[0] = variance[n_repeats == 2] = 0.0
        m = int(np.argmax(variance))
        if variance.sum() * _LEAST_ESS < 1.0:
            break
        n_repeats[m] += 1
        again = _fit(model, key + (attempt << 48), _thorough(m, int(n_repeats[m])), options)
        # A search from other starts may miss the best mode, and its evidence with it.
        if again.ln_likelihood[0, m] > fits.ln_likelihood[0, m] - _MISSED_MODE:
            _replace_model(fits, again, m)
            posterior = _weigh(problem, fits, options)
    return posterior


def _replace_model(fits: Fits, other: Fits, m: int) -> None:
    for whole, part in zip(map(np.asarray, fits), map(np.asarray, other), strict=True):
        if whole.ndim > 1:
            whole[0, m : m + 1][tuple(map(slice, (1, *part.shape[2:])))] = part[0, m]


def _weigh(problem: Problem, fits: Fits, options: AbsorberOptions) -> Posterior:
    ln_z = fits.ln_evidence[0].copy()
    prior = number_prior(options)[: len(ln_z)]
    expected = min(max(problem.n_expected, options.min_components), len(ln_z) - 1)
    ln_singles = float(ln_z[expected]) + problem.ln_singles
    ln_z[0] = np.logaddexp(ln_z[0], ln_singles)
    ln_weight = np.full(len(prior), -np.inf)
    ln_weight[prior > 0] = ln_z[prior > 0] + np.log(prior[prior > 0])
    ln_evidence = float(np.logaddexp.reduce(ln_weight))
    if not np.isfinite(ln_evidence):
        raise RunError("the sampler found no finite evidence. Check the flux and its errors.")
    return Posterior(
        problem.model, fits, prior, np.exp(ln_weight - ln_evidence), ln_evidence, ln_singles
    )


def _fit(model: Model, key: int, settings: Settings, options: AbsorberOptions) -> Fits:
    n_samples = max(N_SAMPLES, options.samples or 0)
    fits = make_sampler(options).fit(model.kernel, np.array([key]), settings, n_samples)
    if failure := Failure(fits.failure[0]):
        raise RunError(f"{options.sampler} {failure.name.lower()}. Try --sampler native.")
    return fits
