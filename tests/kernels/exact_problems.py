"""A second model for the native sampler: bent Gaussians in a box, whose evidence is known."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from linenest.options.fitting import FitOptions
from linenest.samplers import make_sampler
from linenest_kernels.backend.jit import implements, kernel
from linenest_kernels.numerics.random import uniform
from linenest_kernels.sampler.protocol import (
    criterion,
    linearise,
    linearise_prior,
    ln_likelihood,
    ln_prior,
    propose,
    select,
)
from linenest_kernels.sampler.workspace import Settings

HALF_WIDTH = 10.0
LN_PRIOR_PEAK = math.log(HALF_WIDTH / math.atan(HALF_WIDTH))


class Hills(NamedTuple):
    """A sum of Gaussians of one shape in (x0, x1 - bend x0^2, x2, ...), a map of unit Jacobian."""

    n_shared: int
    block_size: int
    lower: np.ndarray
    upper: np.ndarray
    centres: np.ndarray
    ln_heights: np.ndarray
    precision: np.ndarray
    bend: float
    n_cauchy: int = 0  # the first parameters have a unit Cauchy prior, and not a flat one

    def rows_shape(self, size):
        return 1, 1


@kernel
def _offset(model, hill, point, i):
    return point[i] - model.centres[hill, i] - (model.bend * point[0] ** 2 if i == 1 else 0.0)


@kernel
def _ln_sum(model, point):
    """Return ln L and the hill that gives most of it."""
    total, nearest, highest = -math.inf, 0, -math.inf
    for hill in range(model.ln_heights.size):
        value = model.ln_heights[hill]
        for i in range(model.n_shared):
            for j in range(model.n_shared):
                pair = _offset(model, hill, point, i) * _offset(model, hill, point, j)
                value -= 0.5 * model.precision[i, j] * pair
        total = max(total, value) + math.log1p(math.exp(-abs(total - value)))
        if value > highest:
            nearest, highest = hill, value
    return total, nearest


@implements(select, Hills)
def _select(batch, index):
    return batch


@implements(ln_likelihood, Hills)
def _ln_likelihood(model, m, theta, out, scratch):
    for lane in range(out.size):
        out[lane] = _ln_sum(model, theta[:, lane])[0]


@implements(linearise, Hills)
def _linearise(model, m, theta, gradient, curvature, scratch):
    ln_l, hill = _ln_sum(model, theta)
    size, tilt = model.n_shared, -2.0 * model.bend * theta[0]
    for i in range(size):
        gradient[i] = 0.0
        for j in range(size):
            gradient[i] -= model.precision[i, j] * _offset(model, hill, theta, j)
            curvature[i, j] = model.precision[i, j]
    gradient[0] += tilt * gradient[1]
    for i in range(size):
        curvature[i, 0] += tilt * curvature[i, 1]
    curvature[0, 0] += tilt * curvature[1, 0]
    return ln_l


@implements(ln_prior, Hills)
def _ln_prior(model, m, theta, out, scratch):
    for i in range(model.n_cauchy):
        for lane in range(out.size):
            out[lane] += LN_PRIOR_PEAK - math.log1p(theta[i, lane] ** 2)


@implements(linearise_prior, Hills)
def _linearise_prior(model, m, theta, gradient, curvature, scratch):
    total = 0.0
    for i in range(model.n_cauchy):
        gradient[i] -= 2.0 * theta[i] / (1.0 + theta[i] ** 2)
        curvature[i, i] += 2.0 / (1.0 + theta[i] ** 2)
        total += LN_PRIOR_PEAK - math.log1p(theta[i] ** 2)
    return total


@implements(propose, Hills)
def _propose(model, m, parent, starts, stream, scratch):
    for row in range(starts.shape[0]):
        for i in range(model.n_shared):
            starts[row, i] = model.lower[i] + (model.upper[i] - model.lower[i]) * uniform(stream)
    return starts.shape[0]


@implements(criterion, Hills)
def _criterion(model, m, theta, best_ln_likelihood, scratch):
    return 0.0


class Problem(NamedTuple):
    model: Hills
    ln_evidence: float
    covariance: np.ndarray

    def fit(self, n_runs, **settings):
        settings = Settings(n_starts=32)._replace(**settings)  # the starts are blind
        return make_sampler(FitOptions()).fit(self.model, np.arange(n_runs), settings, 1024)


def _problem(centres, masses, covariance, bend=0.0, share_inside=1.0):
    size = len(covariance)
    ln_peak = stats.multivariate_normal(cov=covariance).logpdf(np.zeros(size))
    limits = np.full(size, -HALF_WIDTH), np.full(size, HALF_WIDTH)
    hills = np.array(centres, float), np.log(masses) + ln_peak
    model = Hills(size, 0, *limits, *hills, np.linalg.inv(covariance), bend)
    ln_evidence = math.log(sum(masses) * share_inside) - size * math.log(2 * HALF_WIDTH)
    return Problem(model, ln_evidence, covariance)


def gaussian(size):
    """Correlated, with widths from 0.01 to 0.5."""
    rng = np.random.default_rng(size)
    axes = stats.ortho_group(size, seed=rng).rvs()
    covariance = axes @ np.diag(np.geomspace(0.01, 0.5, size) ** 2) @ axes.T
    return _problem([rng.uniform(-5, 5, size)], [1.0], covariance)


def separated_modes():
    centres = [[-5, -5, 0, 1, 2], [5, -4, 1, 0, -2], [0, 6, -1, -1, 0]]
    return _problem(centres, [0.6, 0.3, 0.1], 0.1**2 * np.eye(5))


def curved_ridge():
    """A parabola 20 times as long as it is wide, in four dimensions."""
    return _problem([[0, -7, 0, 0]], [1.0], np.diag([1.0, 0.05, 0.2, 0.2]) ** 2, bend=0.5)


def mode_at_edge():
    """The prior cuts the mode in half along two of its five axes."""
    centres = [[HALF_WIDTH, -HALF_WIDTH, 0, 3, -2]]
    return _problem(centres, [1.0], 0.2**2 * np.eye(5), share_inside=0.25)


def with_heavy_tailed_prior():
    """Return a model whose prior pulls it well off the likelihood's peak, and answers on a grid."""
    centre, covariance = [1.5, -1.0], np.array([[0.8, 0.4], [0.4, 0.5]])
    likelihood = stats.multivariate_normal(centre, covariance)
    axis = np.linspace(-HALF_WIDTH, HALF_WIDTH, 801)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    prior = stats.cauchy.pdf(points[:, 0])
    mass = likelihood.pdf(points) * prior / prior.sum()
    mean = np.average(points, axis=0, weights=mass)
    return _problem([centre], [1.0], covariance).model._replace(n_cauchy=1), {
        "ln_evidence": np.log(mass.sum()),
        "mean": mean,
        "std": np.sqrt(np.average((points - mean) ** 2, axis=0, weights=mass)),
        "mode": points[mass.argmax()],
        "likelihood": likelihood,
    }


PROBLEMS = {
    **{f"Gaussian, {size} dimensions": gaussian(size) for size in (2, 5, 10, 20, 40)},
    "three separated modes": separated_modes(),
    "thin curved ridge": curved_ridge(),
    "mode at the prior's edge": mode_at_edge(),
}
