import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, stats

from linenest_kernels.backend import fastmath, packs, team
from linenest_kernels.backend.jit import OPTIONS
from linenest_kernels.numerics import linalg, random
from linenest_kernels.numerics.student_t import student_t
from linenest_kernels.sampler.spread import half_width

compiled = numba.njit(**OPTIONS)
exp, log = compiled(fastmath.exp), compiled(lambda x: fastmath.log(x))  # noqa: PLW0108
start_stream, fill_normal = compiled(random.start_stream), compiled(random.fill_normal)


@given(st.floats(-50, 50, width=32))
def test_exp_and_log_match_numpy(x):
    assert exp(np.float32(x)) == pytest.approx(np.exp(x), rel=1e-5)
    assert log(np.float32(np.exp(x))) == pytest.approx(x, rel=1e-6, abs=3e-7)


def normals(*key, shape=(3000, 64)):
    stream, out = np.zeros(1, np.uint64), np.empty(shape, np.float32)
    start_stream(stream, *key)
    for rows in np.array_split(out, max(len(out) // 10, 1)):
        fill_normal(stream, len(rows), rows)
    return out


def test_normal_draws_are_normal_and_independent():
    draws = normals(0, 0, 0)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.mean(abs(draws) > 3) == pytest.approx(2 * stats.norm.sf(3), rel=0.15)
    for power in (1, 2):
        assert abs(np.corrcoef(draws.T**power) - np.eye(64)).max() < 0.09
        neighbours = draws[1:].ravel() ** power, draws[:-1].ravel() ** power
        assert abs(np.corrcoef(*neighbours)[0, 1]) < 0.01


def test_draws_depend_on_every_part_of_the_key_and_nothing_else():
    keys = [(1, 2, 3), (1, 2, 3), (2, 2, 3), (1, 3, 3), (1, 2, 4), (2, 1, 3)]
    first, again, *others = (normals(*key, shape=(2, 8)).tobytes() for key in keys)
    assert first == again
    assert len({first, *others}) == 5


def _on_packs(values, out):
    total = highest = packs.splat(0.0)
    for lane in team.each_pack(values.shape[1]):
        x, y = packs.load(values, 0, lane), packs.load(values, 1, lane)
        packs.store(fastmath.exp(-abs(x)) / (np.float32(2.0) + y * y), out, 0, lane)
        packs.store(fastmath.log(math.sqrt(packs.at_least(y, 0.5))) - x, out, 1, lane)
        packs.store(packs.if_negative(x, y, packs.at_most(y, 1.0)), out, 2, lane)
        total, highest = total + x, packs.at_least(y, highest)
    return team.team_sum(total), team.team_max(highest), packs.any_negative(total)


on_packs = compiled(_on_packs)


@given(arrays(np.float32, (2, 16), elements=st.floats(-20, 20, width=32, allow_subnormal=False)))
def test_packs_work_lane_by_lane_as_numpy_does(values):
    out, (x, y) = np.zeros((3, 16), np.float32), values.astype(float)
    total, highest, has_negative = on_packs(values, out)
    twin = np.exp(-abs(x)) / (2 + y * y), 0.5 * np.log(np.maximum(y, 0.5)) - x
    np.testing.assert_allclose(out[0], twin[0], rtol=2e-5)
    np.testing.assert_allclose(out[1], twin[1], atol=1e-5)
    np.testing.assert_array_equal(out[2], np.where(x < 0, y, np.minimum(y, 1)))
    assert total == pytest.approx(x.sum(), abs=1e-3)
    assert (highest, has_negative) == (max(y.max(), 0), (x < 0).any())


@given(st.integers(1, 12), st.integers(0, 1000))
def test_cholesky_solves_as_numpy_does(size, seed):
    rng = np.random.default_rng(seed)
    rows, vector = rng.normal(size=(size + 3, size)), rng.normal(size=size)
    matrix, solution = rows.T @ rows, vector.copy()
    factor = np.tril(matrix)
    linalg.cholesky(factor, size)
    product = linalg.solve(factor, size, solution)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, vector), rtol=1e-8, atol=1e-10)
    assert product == pytest.approx(vector @ solution)


def test_half_width_is_sigma_for_a_gaussian_and_ignores_far_outliers():
    samples = (3 + 0.2 * stats.norm.ppf((np.arange(500) + 0.5) / 500)).astype(np.float32)
    assert half_width(samples, 3.0) == pytest.approx(0.2, rel=0.005)
    samples[:5] = 30.0
    assert half_width(samples, 3.0) == pytest.approx(0.2, rel=0.01)


@pytest.mark.parametrize("dof", [3.0, 8.0, 21.3])
def test_scale_on_gaussian_noise_is_what_scipy_fits(dof):
    noise = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    fitted = optimize.minimize_scalar(
        lambda scale: -stats.t.logpdf(noise, dof, scale=scale).sum(), bounds=(0.5, 2)
    )
    deviation = stats.t(dof, scale=fitted.x).std()
    assert student_t(dof).scale_per_rms == pytest.approx(deviation, rel=1e-3)
