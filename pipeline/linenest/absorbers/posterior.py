"""The posterior of the number of components, and samples that mix over it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linenest.absorbers.model import Model, compiled
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.priors import number_prior
from linenest.atomic.instrument import Floats
from linenest.runner import RunError
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Failure
from linenest_kernels.voigt import readout
from linenest_kernels.voigt.model import BLOCK_SIZE, VELOCITY
from linenest_kernels.workspace import Fits, Settings, new_labels

DETECTION = 0.99
N_SAMPLES = 1000  # behind each summary
_STAGES = (4, 8, 15, 30)  # the most components tried at first, and then if that was too few
_SPENT = 0.03  # the probability of a stage's last model under which no more are tried


@dataclass(frozen=True)
class Posterior:
    """By number of components, from 0 to the most that were tried."""

    model: Model
    fits: Fits
    probability: Floats
    ln_evidence: float  # of there being an absorber or not, all numbers together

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
        return np.asarray(self.fits.best[0, m, : self.model.kernel.n_shared + BLOCK_SIZE * m])

    def points(self, m: int) -> Floats:
        """Return the samples with m components, as rows, in whatever labelling they came."""
        return np.array(self.fits.samples[0, m, : len(self.best(m))].T, np.float64, order="C")

    def matched(self, m: int) -> Floats:
        """Return `points`, with like components in like places, by increasing velocity."""
        kernel, points = self.model.kernel, self.points(m)
        if m < 2:
            return points
        labels, first = new_labels(points.shape[1], m), kernel.n_shared
        b_kms = self.model.sources(self.best(m)[None])[0, :, 2]
        spread = np.tile(0.15 * (kernel.upper - kernel.lower)[first:], (m, 1))
        spread[:, VELOCITY] = 0.5 * b_kms
        centre, spread = self.best(m)[first:], spread.ravel()
        for _ in range(2):
            labels.centre[first:], labels.precision[first:] = centre, spread**-2.0
            compiled(readout.match_blocks)(kernel, m, labels, points)
            low, centre, high = percentiles(points[:, first:])
            spread = 0.5 * (high - low) + 1e-4
        blocks = points[:, first:].reshape(len(points), m, BLOCK_SIZE)
        order = np.argsort(centre[VELOCITY::BLOCK_SIZE])
        return np.hstack([points[:, :first], blocks[:, order].reshape(len(points), -1)])


def percentiles(samples: Floats) -> Floats:
    """Return the 16th, 50th and 84th percentiles along the first axis."""
    ranks = (np.array([0.1587, 0.5, 0.8413]) * len(samples)).astype(int)
    return np.take(np.sort(samples, axis=0), ranks, axis=0)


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
    return Settings(
        min_components=least,
        max_components=most,
        by_evidence=True,
        n_starts=6 if most <= _STAGES[0] else 4 + most,
    )


def sample_posterior(model: Model, key: int, options: AbsorberOptions) -> Posterior:
    """Fit ever more components, until the posterior of their number has fallen away."""
    n_samples, prior = max(N_SAMPLES, options.samples or 0), number_prior(options)
    least = options.min_components if options.min_components > 1 else 0
    stages = [most for most in _STAGES if least + 1 < most < options.max_components - 1]
    for most in [*stages, options.max_components]:
        fits = _fit(model, key, settings_for(least, most), n_samples, options)
        if least:
            empty = _fit(model, key, settings_for(0, 0), n_samples, options)
            for whole, part in zip(map(np.asarray, fits), map(np.asarray, empty), strict=True):
                whole[tuple(slice(n) for n in part.shape)] = part
        (allowed,) = np.nonzero(prior[: most + 1])
        ln_weight = np.full(most + 1, -np.inf)
        ln_weight[allowed] = fits.ln_evidence[0, allowed] + np.log(prior[allowed])
        ln_evidence = float(np.logaddexp.reduce(ln_weight))
        if not np.isfinite(ln_evidence):
            raise RunError("the sampler found no finite evidence. Check the flux and its errors.")
        probability = np.exp(ln_weight - ln_evidence)
        if probability[-1] < _SPENT:
            break
    return Posterior(model, fits, probability, ln_evidence)


def _fit(
    model: Model, key: int, settings: Settings, n_samples: int, options: AbsorberOptions
) -> Fits:
    fits = make_sampler(options).fit(model.kernel, np.array([key]), settings, n_samples)
    if failure := Failure(fits.failure[0]):
        raise RunError(f"{options.sampler} {failure.name.lower()}. Try --sampler native.")
    return fits
