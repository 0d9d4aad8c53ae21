import line_twin
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.sampler import protocol as stubs
from linenest_kernels.sampler.workspace import new_scratch


def _both_ways(batch, m, points, out, gradient, curvature, scratch, theta):
    model = stubs.select(batch, 0)
    stubs.ln_likelihood(model, m, points, out, scratch)
    stubs.ln_prior(model, m, points, out, scratch)
    ln_l = stubs.linearise(model, m, theta, gradient, curvature, scratch)
    return ln_l + stubs.linearise_prior(model, m, theta, gradient, curvature, scratch)


both_ways = numba.njit(**OPTIONS)(_both_ways)
HANNING_TEMPERING = line_twin.tempering(8, line_twin.HANNING)


@given(
    n_channels=st.integers(12, 300),
    m=st.integers(0, 8),
    order=st.integers(-1, 3),
    n_lanes=st.sampled_from([1, 7, 64]),
    paper=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_likelihood_and_gradient_match_scipy(n_channels, m, order, n_lanes, paper, seed):
    rng = np.random.default_rng(seed)
    x, flux = line_twin.channels(n_channels), rng.uniform(-0.2, 0.8, n_channels)
    flux[rng.uniform(size=n_channels) < 0.2 * (seed % 2)] = np.nan
    method = "paper" if paper else "default"
    weight, width = rng.uniform(0.1, 2, n_channels), 0.1 if order >= 0 else 0.0  # -1: no baseline
    batch = line_twin.batch_of(
        flux[None], line_twin.HANNING, weight, width, baseline_order=max(order, 0), method=method
    )
    columns = [*range(order + 2), *[order + 2, order + 3, order + 4] * m]
    points = rng.uniform(
        batch.lower[0, columns], batch.upper[0, columns], (stubs.LANES, len(columns))
    )
    points[:, 0] = rng.uniform(-3, 0, stubs.LANES)
    points = points.astype(np.float32)
    size, theta = len(columns), points[0].astype(float)
    out, gradient, curvature = np.zeros(n_lanes), np.zeros(size), np.zeros((size, size))
    scratch = new_scratch(size, batch.rows_shape(size))

    ln_l = both_ways(batch, m, points.T.copy(), out, gradient, curvature, scratch, theta)

    dof, temper = (3, 1.0) if paper else HANNING_TEMPERING

    def twin(point):
        point, box = point.astype(float), (batch.upper - batch.lower)[0, 1 : order + 2]
        ln_prior = np.sum(stats.norm.logpdf(point[1 : order + 2], scale=0.1) + np.log(box))
        return ln_prior + line_twin.ln_likelihood(point, x, flux, dof, temper, order, weight)

    np.testing.assert_allclose(out, [twin(p) for p in points[:n_lanes]], rtol=2e-5, atol=3e-3)
    assert ln_l == pytest.approx(twin(theta), rel=2e-5, abs=3e-3)
    slopes = optimize.approx_fprime(theta, twin, 1e-6)
    np.testing.assert_allclose(gradient, slopes, rtol=3e-3, atol=0.02)
    whole = np.tril(curvature) + np.tril(curvature, -1).T
    assert np.linalg.eigvalsh(whole).min() > -1e-5 * whole.max()
