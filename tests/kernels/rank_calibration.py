"""Simulation-based calibration: ranks of truths drawn from the prior must be uniform."""

import line_twin
import numpy as np
from scipy import stats

from linenest.options.fitting import FitOptions
from linenest.samplers import make_sampler
from linenest_kernels.sampler.workspace import Settings

N_CHANNELS, DOF, N_SAMPLES = 64, 8, 512
# ln(scale), baseline, then peak, centre and ln(sigma): peak S/N from 0 to 50.
LOWER = np.array([np.log(0.02), -0.2, 0.0, -25.0, np.log(0.8)])
UPPER = np.array([np.log(0.1), 0.2, 1.0, 25.0, np.log(8.0)])


def _statistics(theta):
    """Return what does not depend on labels, from shape (fits, parameters, points)."""
    blocks = theta[:, 2:].reshape(len(theta), -1, 3, theta.shape[-1])
    blocks = np.take_along_axis(blocks, np.argsort(blocks[:, :, 1:2], axis=1), axis=1)
    area = np.sum(blocks[:, :, 0] * np.exp(blocks[:, :, 2]), axis=1, keepdims=True)
    return np.concatenate([theta[:, :2], blocks.reshape(len(theta), -1, theta.shape[-1]), area], 1)


def p_values(n_components, n_fits, seed=0):
    """Return a Kolmogorov-Smirnov p for each parameter, by centre, and for the total area."""
    rng = np.random.default_rng([seed, n_components])
    columns = [0, 1, *[2, 3, 4] * n_components]
    truth = rng.uniform(LOWER[columns], UPPER[columns], (n_fits, len(columns)))
    peak, centre, ln_sigma = truth[:, 2:].reshape(n_fits, -1, 3).transpose(2, 0, 1)
    flux = line_twin.lines(line_twin.channels(N_CHANNELS), peak, centre, np.exp(ln_sigma))
    scale = np.exp(truth[:, :1]) * np.sqrt((DOF - 2) / DOF)
    batch = line_twin.batch_of(flux + truth[:, 1:2] + scale * rng.standard_t(DOF, flux.shape))
    batch.lower[:], batch.upper[:] = LOWER, UPPER
    batch = batch._replace(noise=batch.noise._replace(temper=1.0))
    settings = Settings(max_components=n_components, always_sampled=n_components)
    fits = make_sampler(FitOptions()).fit(batch, np.arange(n_fits), settings, N_SAMPLES)
    below = _statistics(fits.samples[:, n_components]) < _statistics(truth[..., None])
    ranks = (below.sum(axis=2) + rng.uniform(size=below.shape[:2])) / (N_SAMPLES + 1)
    return stats.kstest(ranks, "uniform", axis=0).pvalue
