"""The best fit of a disc and its posterior, widened to allow for correlated residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from linenest.arrays import Floats, Indices
from linenest.options.fitting import FitOptions
from linenest.rings.model.correlation import score_covariance
from linenest.rings.model.disc import Splines
from linenest.rings.model.problem import N_SAMPLES, TAILS, Problem
from linenest_kernels.models.rings.model import FLOOR, INC, LN_SCALE, PA, VSYS
from linenest_kernels.sampler.workspace import Settings

# A long tail towards face-on gives a few draws great weight, and they would move the mean.
_SAMPLING = Settings(target_ess=1600.0, least_share=0.5, max_proposals=80, max_batches=256)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A fit to first order in its free parameters, other than those of the noise."""

    places: Indices
    residual_kms: Floats
    slopes: Floats
    """Shape (parameters, cells): derivatives of the model, over the noise."""
    inverse_noise: Floats
    scores: Floats
    """The slope of ln L in each cell's velocity, times the noise."""
    prior_precision: Floats
    score_covariance: Floats

    @classmethod
    def about(
        cls, best: Floats, problem: Problem, pattern_kms: Floats | None = None
    ) -> Linearisation:
        """`pattern_kms` adds a last parameter: its amplitude, with a unit normal prior."""
        parameters, cells = problem.parameters, problem.cells
        places = parameters.free[parameters.step[parameters.free] > 0]
        stepped = best + np.diag(parameters.step)[places]
        predicted = problem.predict(np.vstack([best, stepped]))
        residual_kms = cells.velocity_kms - predicted[0]
        scale = np.exp(best[LN_SCALE]) * np.sqrt(best[FLOOR] + (1 - best[FLOOR]) * cells.variance)
        scale *= TAILS.width
        ratio = residual_kms / scale
        weight = 2 * TAILS.power / (1 + ratio**2)
        root = np.sqrt(max(np.mean(weight * (1 - ratio**2) / (1 + ratio**2)), 1.0))
        slopes = (predicted[1:] - predicted[0]) / parameters.step[places, None] * root / scale
        scores = weight * ratio / root
        rows, width = parameters.rows[:, places], (parameters.upper - parameters.lower)[places]
        prior = rows.T @ rows + np.diag(12 / width**2)
        if pattern_kms is not None:
            slopes, prior = (
                np.vstack([slopes, pattern_kms * root / scale]),
                linalg.block_diag(prior, 1),
            )
        hat = np.linalg.solve(
            np.linalg.cholesky(slopes @ slopes.T + problem.temper * prior), slopes
        )
        covariance = score_covariance(scores, slopes, hat, cells, problem.disc.frame)
        return cls(places, residual_kms, slopes, root / scale, scores, prior, covariance)

    def covariances(self, temper: float) -> tuple[Floats, Floats]:
        """Return the covariance of the tempered posterior, and the true (sandwich) one."""
        assumed = np.linalg.inv(self.slopes @ self.slopes.T / temper + self.prior_precision)
        true = assumed @ (self.score_covariance / temper**2 + self.prior_precision) @ assumed
        return np.asarray(assumed, np.float64), true

    def matching_temper(self, problem: Problem) -> float:
        """Return the tempering that gives the right errors to the parameters of the whole disc."""
        splines = problem.disc.splines
        chosen = np.isin(self.places, [VSYS, *splines.places(PA), *splines.places(INC)])
        if not chosen.any():
            return problem.temper
        influence = self.covariances(problem.temper)[0][np.flatnonzero(chosen)]
        true, white = (
            np.diag(influence @ middle @ influence.T)
            for middle in (self.score_covariance, self.slopes @ self.slopes.T)
        )
        return max(float(np.mean(true / np.maximum(white, 1e-300))), 0.5)


@dataclass(frozen=True, eq=False)
class Posterior:
    problem: Problem
    linear: Linearisation
    values: Floats
    """The posterior mean, or the best fit if the posterior was not sampled."""
    samples: Floats
    ln_evidence: float
    ess: float
    other_warps: tuple[Splines, Floats] | None = None
    """Freer splines, with values for the chosen warp and then for one warp to each sample."""

    @property
    def rows(self) -> Floats:
        return np.vstack([self.values, self.samples])

    def profile(self, profile: int, radius_arcsec: Floats) -> Floats:
        """Return a radial profile for the values and then for each sample."""
        curves = self.problem.disc.splines.evaluate(profile, self.rows, radius_arcsec)
        if self.other_warps is not None:
            splines, rows = self.other_warps
            others = splines.evaluate(profile, rows, radius_arcsec)
            curves += others - others[0]
        return curves


def sample_about(best: Floats, problem: Problem, sampling: FitOptions, *, quick: bool) -> Posterior:
    """Measure the correlation of a best fit's residuals, then sample with its noise fixed."""
    linear = Linearisation.about(best, problem)
    temper = linear.matching_temper(problem)
    problem = replace(problem.fixing([LN_SCALE, FLOOR], best), temper=temper)
    parameters = problem.parameters
    assumed, true = linear.covariances(problem.temper)
    if quick or not parameters.free.size:
        normals = np.random.default_rng(sampling.seed).standard_normal((N_SAMPLES, len(true)))
        values, offsets = best, normals @ np.linalg.cholesky(assumed).T
        ln_evidence, ess = np.nan, np.inf
    else:
        fits = problem.run(problem.tilted(best, [-20, 20]), sampling, _SAMPLING)
        theta = fits.samples[0, 0].T.astype(np.float64)
        values, offsets = problem.values(theta.mean(axis=0)[None])[0], theta - theta.mean(axis=0)
        ln_evidence, ess = fits.ln_evidence[0, 0], fits.ess[0, 0]
    samples = problem.values(values[parameters.free] + offsets @ stretch(assumed, true).T)
    samples = samples.clip(parameters.lower, parameters.upper)
    return Posterior(problem, linear, values, samples, float(ln_evidence), float(ess))


def stretch(assumed: Floats, true: Floats) -> Floats:
    """Return the least change of coordinates that turns one covariance into the other.

    One tempering cannot suit all parameters: correlated noise moves broad patterns more than fine.
    """
    factor = np.linalg.cholesky(assumed)
    inverse = np.linalg.inv(factor)
    ratios, axes = np.linalg.eigh(inverse @ true @ inverse.T)
    return np.asarray(factor @ (axes * np.sqrt(ratios.clip(0))) @ axes.T @ inverse)
