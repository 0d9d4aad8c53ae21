"""The best fit of a disc and its posterior, widened to allow for correlated residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linenest.io.sky import Floats
from linenest.options.fitting import FitOptions
from linenest.rings.cells import Cells
from linenest.rings.correlation import score_covariance
from linenest.rings.field import Indices
from linenest.rings.model import FINE_CIRCLES, Disc
from linenest.rings.priors import Parameters
from linenest.runner import RunError
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Failure
from linenest_kernels.rings.likelihood import Rings
from linenest_kernels.rings.model import FLOOR, INC, LN_SCALE, PA, VSYS, Points
from linenest_kernels.student_t import student_t
from linenest_kernels.workspace import Fits, Settings

N_SAMPLES = 1000
TAILS = student_t(3.0)
_SEARCH_ONLY = Settings(target_ess=1.0, max_tiles=1, max_batches=1)
_SAMPLING = Settings(target_ess=300.0, max_batches=64)
_MANY_CELLS = 500  # a galaxy this large is little smeared, and four nodes of the beam will do


@dataclass(frozen=True, eq=False)
class Problem:
    disc: Disc
    cells: Cells
    parameters: Parameters
    temper: float
    """Cells per independent measurement."""

    @cached_property
    def points(self) -> Points:
        n_circles = 1 if self.cells.x.size > _MANY_CELLS else FINE_CIRCLES
        return self.disc.points(self.cells.x, self.cells.y, n_circles)

    def for_kernels(self, starts: Floats) -> Rings:
        parameters, free = self.parameters, self.parameters.free
        source = np.full(parameters.start.size, -1, np.int64)
        source[free] = np.arange(free.size)
        fixed = np.where(source < 0, parameters.lower, 0.0)
        return Rings(
            n_shared=free.size,
            block_size=0,
            lower=parameters.lower[free],
            upper=parameters.upper[free],
            layout=self.disc.layout(),
            points=self.points,
            velocity=(self.cells.velocity_kms - self.disc.zero_kms).astype(np.float32),
            variance=self.cells.variance.astype(np.float32),
            tails=TAILS,
            temper=float(self.temper),
            values=fixed,
            source=source,
            steps=parameters.step[free],
            prior_rows=np.ascontiguousarray(parameters.rows[:, free]),
            prior_targets=parameters.targets - parameters.rows @ fixed,
            starts=np.ascontiguousarray(parameters.inside(starts)[:, free]),
        )

    def run(self, starts: Floats, sampling: FitOptions, settings: Settings) -> Fits:
        keys = np.zeros(1, np.int64)
        fits = make_sampler(sampling).fit(self.for_kernels(starts), keys, settings, N_SAMPLES)
        if fits.failure[0]:
            raise RunError(
                f"{sampling.sampler} gave no answer for the rings "
                f"({Failure(fits.failure[0]).name.lower()}). Try --sampler native."
            )
        return fits

    def values(self, theta: Floats) -> Floats:
        """Add the fixed parameters to rows of the free ones."""
        values = np.tile(self.parameters.lower, (len(theta), 1))
        values[:, self.parameters.free] = theta
        return values

    def tilted(self, values: Floats, tilts_deg: list[float]) -> Floats:
        """Return copies of a disc at other inclinations, from which to search."""
        starts, places = np.tile(values, (len(tilts_deg), 1)), self.disc.splines.places(INC)
        tilted = starts[:, places] + np.radians(tilts_deg)[:, None]
        starts[:, places] = tilted.clip(np.radians(15), np.radians(82))
        return np.vstack([values, starts])


@dataclass(frozen=True, eq=False)
class Expansion:
    """A fit to first order in its free parameters, other than those of the noise."""

    places: Indices
    residual_kms: Floats
    slopes: Floats
    """Shape (parameters, cells): derivatives of the model, over the noise."""
    scores: Floats
    """The Student-t's pull on each cell; for small residuals, they over the noise."""
    prior_precision: Floats
    score_covariance: Floats

    @classmethod
    def about(cls, best: Floats, problem: Problem) -> Expansion:
        parameters, cells = problem.parameters, problem.cells
        places = parameters.free[parameters.step[parameters.free] > 0]
        stepped = best + np.diag(parameters.step)[places]
        predicted, _ = problem.disc.predict(problem.points, np.vstack([best, stepped]))
        residual_kms = cells.velocity_kms - problem.disc.zero_kms - predicted[0]
        scale = np.exp(best[LN_SCALE]) * np.sqrt(best[FLOOR] + (1 - best[FLOOR]) * cells.variance)
        scale *= TAILS.width
        ratio = residual_kms / scale
        weight = 2 * TAILS.power / (1 + ratio**2)
        root = np.sqrt(max(np.mean(weight * (1 - ratio**2) / (1 + ratio**2)), 1.0))
        slopes = (predicted[1:] - predicted[0]) / parameters.step[places, None] * root / scale
        scores = weight * ratio / root
        rows, width = parameters.rows[:, places], (parameters.upper - parameters.lower)[places]
        prior = rows.T @ rows + np.diag(12 / width**2)
        hat = np.linalg.solve(
            np.linalg.cholesky(slopes @ slopes.T + problem.temper * prior), slopes
        )
        covariance = score_covariance(scores, slopes, hat, cells, problem.disc.frame)
        return cls(places, residual_kms, slopes, scores, prior, covariance)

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
        influence = self.covariances(problem.temper)[0][chosen]
        true, white = (
            np.diag(influence @ middle @ influence.T)
            for middle in (self.score_covariance, self.slopes @ self.slopes.T)
        )
        return max(float(np.mean(true / np.maximum(white, 1e-300))), 0.5)


@dataclass(frozen=True, eq=False)
class Posterior:
    problem: Problem
    expansion: Expansion
    values: Floats
    """The posterior mean, or the best fit if the posterior was not sampled."""
    samples: Floats
    ln_evidence: float
    ess: float


def find_posterior(problem: Problem, sampling: FitOptions, *, quick: bool) -> Posterior:
    """Fit the disc and its noise, measure the noise's correlation, then sample with it fixed."""
    searching = FitOptions(seed=sampling.seed)
    starts = problem.tilted(problem.parameters.start, [-15] if quick else [-15, 15])
    best = problem.values(problem.run(starts, searching, _SEARCH_ONLY).best[0])[0]
    expansion = Expansion.about(best, problem)
    parameters = problem.parameters.fixing([LN_SCALE, FLOOR], best)
    problem = replace(problem, parameters=parameters, temper=expansion.matching_temper(problem))
    assumed, true = expansion.covariances(problem.temper)
    if quick or not parameters.free.size:
        normals = np.random.default_rng(sampling.seed).standard_normal((N_SAMPLES, len(true)))
        values, offsets, ln_evidence, ess = (
            best,
            normals @ np.linalg.cholesky(assumed).T,
            np.nan,
            np.inf,
        )
    else:
        fits = problem.run(problem.tilted(best, [-20, 20]), sampling, _SAMPLING)
        theta = fits.samples[0, 0].T.astype(np.float64)
        values, offsets = problem.values(theta.mean(axis=0)[None])[0], theta - theta.mean(axis=0)
        ln_evidence, ess = fits.ln_evidence[0, 0], fits.ess[0, 0]
    samples = problem.values(values[parameters.free] + offsets @ _stretch(assumed, true).T)
    samples = samples.clip(parameters.lower, parameters.upper)
    return Posterior(problem, expansion, values, samples, float(ln_evidence), float(ess))


def _stretch(assumed: Floats, true: Floats) -> Floats:
    """Return the least change of coordinates that turns one covariance into the other.

    One tempering cannot suit all parameters: correlated noise moves broad patterns more than fine.
    """
    factor = np.linalg.cholesky(assumed)
    inverse = np.linalg.inv(factor)
    ratios, axes = np.linalg.eigh(inverse @ true @ inverse.T)
    return np.asarray(factor @ (axes * np.sqrt(ratios.clip(0))) @ axes.T @ inverse)
