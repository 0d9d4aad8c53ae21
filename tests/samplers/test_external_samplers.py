"""MultiNest and PolyChord, the real libraries, on a model with exact answers."""

import logging
from concurrent.futures import ThreadPoolExecutor

import external_toys as toys
import numpy as np
import pytest
from external_toys import CENTRE, LOWER, SIGMA, UPPER, bells

from linenest.errors import InputError
from linenest.options.fitting import FitOptions
from linenest.samplers import make_sampler
from linenest.samplers.external import ExternalSampler
from linenest.samplers.protocol import Failure, Method
from linenest_kernels.sampler.workspace import Settings

# Each parameter's Gaussian integral over the width of its prior.
LN_FACTORS = np.log(np.sqrt(2 * np.pi) * SIGMA / np.subtract(UPPER, LOWER))
ONE_BLOCK = Settings(min_components=1, max_components=1)


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.needs(name)) for name in ("multinest", "polychord")
    ]
)
def library(request):
    return request.param


def fit(library, batch, settings=ONE_BLOCK, keys=None, patience_s=60.0, **options):
    sampler = ExternalSampler(FitOptions(sampler=library, **options), patience_s)
    keys = np.arange(len(batch.habits)) if keys is None else np.array(keys)
    return sampler.fit(batch, keys, settings, 500)


def test_default_runs_find_the_exact_evidence_and_posterior(library, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    sampler = make_sampler(FitOptions(sampler=library))
    fits = sampler.fit(bells(toys.SOUND), np.array([7]), Settings(max_components=2), 500)
    assert fits.failure == Failure.NONE
    assert np.all(fits.method == Method[library.upper()])
    for m, size in enumerate((1, 3, 5)):
        exact, error = LN_FACTORS[0] + m * LN_FACTORS[1:].sum(), fits.ln_evidence_err[0, m]
        assert 0.03 < error < 0.5
        assert fits.ln_evidence[0, m] == pytest.approx(exact, abs=3 * error)
        samples, noise = fits.samples[0, m, :size], np.sqrt(1 / fits.ess[0, m] + 1 / 500)
        np.testing.assert_allclose(samples.mean(axis=1), CENTRE, atol=4 * SIGMA * noise)
        np.testing.assert_allclose(samples.std(axis=1), SIGMA, rtol=3 * noise)
        at_best = -0.5 * np.sum(((fits.best[0, m, :size] - CENTRE) / SIGMA) ** 2)
        assert fits.ln_likelihood[0, m] == pytest.approx(at_best, abs=1e-6)
        at_samples = -0.5 * np.sum(((samples - CENTRE) / SIGMA) ** 2, axis=0)
        assert at_best >= at_samples.max() - 1e-5
        assert np.isnan(fits.best[0, m, size:]).all()
        assert 30 < fits.ess[0, m] < fits.n_calls[0, m]
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_the_quoted_error_is_the_scatter(library):
    fits = fit(library, bells(*[toys.SOUND] * 30), live_points=30, repeats=6)
    pulls = (fits.ln_evidence[:, 1] - LN_FACTORS.sum()) / fits.ln_evidence_err[:, 1]
    assert abs(pulls.mean()) < 0.6
    assert 1 / 1.5 < pulls.std() < 1.5
    assert np.isnan(fits.ln_evidence[:, 0]).all()
    assert np.all(fits.method[:, 0] == Method.NOT_FITTED)


def test_the_evidence_counts_the_prior_where_the_likelihood_is_zero(library):
    fits = fit(library, bells(toys.WALLED), live_points=300, repeats=6)
    assert fits.ln_evidence[0, 1] == pytest.approx(LN_FACTORS.sum() - np.log(2), abs=0.45)
    assert np.all(fits.samples[0, 1, 0] <= CENTRE)


def test_models_without_blocks_or_without_any_parameter(library):
    fits = fit(library, bells(toys.SOUND, n_shared=3, block_size=0), Settings(), live_points=100)
    assert fits.ln_evidence[0, 0] == pytest.approx(LN_FACTORS.sum(), abs=0.75)
    fits = fit(library, bells(toys.SOUND, n_shared=0), Settings(max_components=1), live_points=100)
    assert (fits.ln_evidence[0, 0], fits.ln_likelihood[0, 0], fits.n_calls[0, 0]) == (0, 0, 1)
    assert fits.ln_evidence[0, 1] == pytest.approx(LN_FACTORS[:2].sum(), abs=0.6)


def test_a_flat_likelihood_is_its_own_evidence(library):
    two_sigma_off = np.full(3, CENTRE + 2 * SIGMA)
    batch = bells(toys.SOUND)._replace(lower=two_sigma_off, upper=two_sigma_off)
    fits = fit(library, batch, live_points=50)
    assert fits.ln_evidence[0, 1] == pytest.approx(-6.0, abs=0.05)
    assert 0 <= fits.ln_evidence_err[0, 1] < 0.05


def test_a_fit_depends_on_its_seed_and_key_alone(library):
    def samples(keys, seed=0):
        batch = bells(*[toys.SOUND] * len(keys))
        return fit(library, batch, keys=keys, seed=seed, live_points=25).samples[:, 1]

    with ThreadPoolExecutor(2) as threads:
        together, alone = threads.map(samples, ([5, 5 + 31328, -1], [-1]))
    np.testing.assert_array_equal(together[2], alone[0])
    assert not np.array_equal(together[0], together[1])  # MultiNest's own seeds wrap there
    assert not np.array_equal(alone, samples([-1], seed=2**63 - 1))


def test_each_option_reaches_the_library(library):
    def n_calls(**options):
        return fit(library, bells(toys.SOUND), **{"live_points": 30} | options).n_calls[0, 1]

    usual = n_calls()
    assert n_calls(live_points=90) > 2 * usual
    assert n_calls(tolerance=1e-6) > 1.2 * usual
    assert n_calls(repeats=3) < usual / 3 if library == "polychord" else n_calls(repeats=3) == usual


@pytest.mark.parametrize(
    ("habit", "failure", "detail"),
    [
        (toys.ALWAYS_NAN, Failure.HUNG, "No finite likelihood"),
        (toys.SLEEPS, Failure.HUNG, "No better point"),
        (toys.RAISES, Failure.RAISED, "the bell cracked"),
        (toys.EXITS, Failure.STOPPED, "without an answer"),
        (toys.CRASHES, Failure.STOPPED, "without an answer"),
    ],
)
def test_a_fault_fails_one_fit_and_the_next_is_sound(
    library, habit, failure, detail, caplog, capfd
):
    patience_s = 1.0 if habit == toys.SLEEPS else 60.0
    with caplog.at_level(logging.INFO, "linenest"):
        fits = fit(library, bells(habit, toys.SOUND), patience_s=patience_s, live_points=25)
    assert list(fits.failure) == [failure, Failure.NONE]
    assert np.isnan(fits.ln_evidence[0]).all()
    assert fits.ln_evidence[1, 1] == pytest.approx(LN_FACTORS.sum(), abs=1.5)
    assert detail in caplog.text
    assert capfd.readouterr() == ("", "")


@pytest.mark.needs("multinest")
def test_a_slow_fit_has_not_hung():
    fits = fit("multinest", bells(toys.SLOW), patience_s=1.0, live_points=50)
    assert fits.failure == Failure.NONE
    assert fits.n_calls[0, 1] > 1500  # of a millisecond each


def test_fewer_live_points_than_parameters_are_refused():
    with pytest.raises(InputError, match=r"--live-points 20 .* 21 parameters .* at least 23"):
        fit("polychord", bells(toys.SOUND), Settings(max_components=10), live_points=20)
