import line_twin
import numpy as np
import pytest
import rank_calibration
from exact_problems import PROBLEMS, with_heavy_tailed_prior

from linenest.options.fitting import FitOptions
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Method
from linenest_kernels.sampler.workspace import Settings


@pytest.mark.parametrize("name", PROBLEMS)
def test_evidence_is_unbiased_and_its_error_honest(name):
    fits = PROBLEMS[name].fit(40)
    assert fits.ln_evidence.mean() == pytest.approx(PROBLEMS[name].ln_evidence, abs=0.1)
    assert 1 / 1.5 < fits.ln_evidence.std() / np.sqrt(np.mean(fits.ln_evidence_err**2)) < 1.5


def test_posterior_in_forty_dimensions():
    problem = PROBLEMS["Gaussian, 40 dimensions"]
    fits = problem.fit(4)
    samples, centre = np.hstack(fits.samples[:, 0]).T, problem.model.centres[0]
    whitened = np.linalg.solve(np.linalg.cholesky(problem.covariance), (samples - centre).T)
    assert abs(whitened.mean(axis=1)).max() < 0.1
    assert abs(np.cov(whitened) - np.eye(40)).max() < 0.15
    np.testing.assert_allclose(fits.ln_likelihood, problem.model.ln_heights[0], atol=0.05)


def test_separated_modes_get_their_shares():
    problem = PROBLEMS["three separated modes"]
    samples = np.hstack(problem.fit(10).samples[:, 0]).T
    nearest = np.linalg.norm(samples[:, None] - problem.model.centres, axis=2).argmin(axis=1)
    np.testing.assert_allclose(np.bincount(nearest) / len(samples), [0.6, 0.3, 0.1], atol=0.02)


def test_nested_sampling_recovers_what_one_proposal_misses():
    ridge = PROBLEMS["thin curved ridge"]
    settings = {"max_proposals": 1, "max_batches": 8, "target_ess": 2000.0}
    alone = ridge.fit(60, least_share=0.0, **settings)
    nested = ridge.fit(60, least_share=0.5, n_steps=40, max_levels=25, **settings)
    assert (alone.method == Method.IMPORTANCE).all()
    assert (nested.method == Method.NESTED).all()
    assert np.median(alone.ln_evidence) < ridge.ln_evidence - 0.3
    assert np.median(nested.ln_evidence) == pytest.approx(ridge.ln_evidence, abs=0.2)


@pytest.mark.parametrize(
    ("sampler", "n_runs"),
    [
        ("native", 20),
        pytest.param("multinest", 2, marks=pytest.mark.needs("multinest")),
        pytest.param("polychord", 2, marks=pytest.mark.needs("polychord")),
    ],
)
def test_a_prior_that_is_no_box_matches_quadrature(sampler, n_runs):
    model, exact = with_heavy_tailed_prior()
    options = FitOptions(sampler=sampler, **({} if sampler == "native" else {"live_points": 200}))
    fits = make_sampler(options).fit(model, np.arange(n_runs), Settings(), 1024)
    error = np.sqrt(np.mean(fits.ln_evidence_err**2) / n_runs)
    assert fits.ln_evidence.mean() == pytest.approx(exact["ln_evidence"], abs=3.5 * error)
    samples = np.hstack(fits.samples[:, 0])
    np.testing.assert_allclose(samples.mean(axis=1), exact["mean"], atol=0.1)
    np.testing.assert_allclose(samples.std(axis=1), exact["std"], rtol=0.12)
    for best, ln_likelihood in zip(fits.best[:, 0], fits.ln_likelihood[:, 0], strict=True):
        np.testing.assert_allclose(best, exact["mode"], atol=0.1)
        assert ln_likelihood == pytest.approx(exact["likelihood"].logpdf(best), abs=1e-4)


def test_evidence_of_one_line_matches_quadrature():
    batch, exact = line_twin.one_line_by_quadrature(n_points=18)
    fits = make_sampler(FitOptions()).fit(batch, np.arange(1), Settings(max_components=1), 1)
    assert fits.ln_evidence[0, 1] == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_ranks_of_the_truth_are_uniform(n_components):
    p_values = rank_calibration.p_values(n_components, 400, seed=1)
    assert p_values.min() > 0.01 / (3 * len(p_values))


def test_effort_follows_a_models_share_of_the_posterior():
    rng, x = np.random.default_rng(0), line_twin.channels(80)
    flux = line_twin.lines(x, [20.0], [3.0], [3.0]) + line_twin.noise(rng, (20, 80))
    batch = line_twin.batch_of(flux / np.ptp(flux, axis=1, keepdims=True))
    likely, unlikely = (
        make_sampler(FitOptions()).fit(
            batch, np.arange(20), Settings(max_components=2, odds=odds, margin=30.0), 1
        )
        for odds in (1e3, 1e-2)
    )
    assert unlikely.n_calls[:, 2].mean() < 0.5 * likely.n_calls[:, 2].mean()
    np.testing.assert_array_equal(likely.ln_evidence[:, 1], unlikely.ln_evidence[:, 1])
    assert np.median(unlikely.ln_evidence[:, 2] - likely.ln_evidence[:, 2]) == pytest.approx(
        0, abs=0.4
    )
