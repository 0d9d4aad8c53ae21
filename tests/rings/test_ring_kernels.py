"""The compiled ring model against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from linenest.options.fitting import FitOptions
from linenest.rings.field import Field, Frame
from linenest.rings.model.cells import Cells
from linenest.rings.model.disc import Disc, Splines
from linenest.rings.model.priors import Parameters
from linenest.rings.model.problem import Problem
from linenest.rings.model.smearing import Patches, gaussian_nodes
from linenest_kernels.models.rings.model import INC, PA, ROTATION
from linenest_kernels.sampler.workspace import Settings

KNOTS = np.array([0.0, 5.0, 40.0])
FRAME = Frame(np.zeros(2), np.diag([-1.0, 1.0]), np.zeros((2, 2)))
SPLINES = Splines.of(
    {ROTATION: KNOTS, PA: KNOTS[::2], INC: KNOTS[::2]}, {ROTATION: 1, PA: 0, INC: 0}, False
)
DISC = Disc(FRAME, SPLINES, Patches(np.zeros((5, 1, 1)), np.zeros(2), 1.0), 0.0)


def twin(x, y, x0, y0, vsys, inner, outer, pa, inc):
    """Begeman's formula, for a curve of two straight pieces."""
    major = -(x - x0) * np.sin(pa) + (y - y0) * np.cos(pa)
    radius = np.hypot(major, ((x - x0) * np.cos(pa) + (y - y0) * np.sin(pa)) / np.cos(inc))
    speed = np.where(radius < 5, inner * radius / 5, inner + (outer - inner) * (radius - 5) / 35)
    return vsys + speed * np.sin(inc) * major / radius


@given(st.integers(1, 700), st.floats(-7, 7), st.floats(0.1, 1.4), st.floats(-3, 3))
def test_velocities_match_the_twin(n_points, pa, inc, x0):
    x, y = np.random.default_rng(n_points).uniform(-20, 20, (2, n_points))
    values = np.array([0, 1, x0, 1.5, 7.0, 0, 80, 110, pa, inc])
    expected = twin(x, y, x0, 1.5, 7.0, 80, 110, pa, inc)
    np.testing.assert_allclose(DISC.view(values, x, y, smeared=False)[0], expected, atol=0.35)


def test_best_fit_and_likelihood_match_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-15, 15, (2, 301))
    variance = rng.uniform(0.2, 4, x.size)
    truth = np.array([0.5, 0.4, 1.0, -1.0, 3.0, 0, 80, 110, 0.7, 0.9])
    velocity = twin(x, y, *truth[[2, 3, 4, 6, 7, 8, 9]]) + rng.standard_t(3, x.size) * variance**0.5
    width = np.array([2, 0.39, 3, 3, 10, 0, 40, 40, 0.5, 0.5])
    step = np.array([0, 0, 0.01, 0.01, 1, 0, 1, 1, 1e-3, 1e-3])
    prior = np.eye(10)[[4]] / 2, np.array([1.0])
    parameters = Parameters(truth + 0.2 * width, truth - width, truth + width, step, *prior)
    cells = Cells(x, y, velocity, variance, np.zeros((2, x.size), int), 1)
    problem = Problem(DISC, cells, parameters, 2.5)

    def ln_likelihood(values):
        scale = np.exp(values[0]) * np.sqrt((values[1] + (1 - values[1]) * variance) / 3)
        ln_data = stats.t.logpdf(velocity, 3, twin(x, y, *values[[2, 3, 4, 6, 7, 8, 9]]), scale)
        return ln_data.sum() / 2.5 - 0.5 * (values[4] / 2 - 1) ** 2

    fits = problem.run(parameters.start[None], FitOptions(), Settings(target_ess=300.0))
    best, samples = problem.values(fits.best[0])[0], problem.values(fits.samples[0, 0].T)
    assert fits.ln_likelihood[0, 0] == pytest.approx(ln_likelihood(best), abs=0.1)
    # Draws from a posterior of nine parameters lie 4.5 below its peak, on average.
    depths = ln_likelihood(best) - np.array([ln_likelihood(row) for row in samples[::5]])
    assert depths.min() > 0
    assert depths.mean() == pytest.approx(4.5, abs=0.8)


@pytest.mark.parametrize("n_circles", [1, 2])
def test_nodes_integrate_a_gaussian(n_circles):
    x, y, weight = gaussian_nodes(n_circles).T
    moments = [weight @ power for power in (x**0, x, y, x * x, x * y, y * y)]
    np.testing.assert_allclose(moments, [1, 0, 0, 1, 0, 1], atol=1e-12)


@pytest.mark.parametrize("pixels_per_beam", [12.0, 90.0])
def test_an_exponential_shifts_the_patch_by_its_slope(pixels_per_beam):
    variance, x = pixels_per_beam / (2 * np.pi), np.indices((120, 120))[1]
    field = Field(1.0 * x, pixels_per_beam=pixels_per_beam, intensity=np.exp(x / 25))
    galaxy = np.ones(x.shape, bool)
    shift, spread = Patches.of(field, Frame.of(field, galaxy), galaxy).at(*np.full((2, 1), 60.0))
    np.testing.assert_allclose(shift[:, 0], [-variance / 25, 0], rtol=0.03, atol=1e-6)
    np.testing.assert_allclose(spread[:, 0] ** 2, [variance, 0, variance], rtol=0.03, atol=1e-6)
