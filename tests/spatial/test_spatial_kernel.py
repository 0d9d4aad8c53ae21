"""The refit of one spectrum under a prior, against SciPy's least squares."""

import numpy as np
import pytest
from scipy import optimize, stats

from linenest.cube.spatial.field import compiled
from linenest_kernels.models.spatial.refit import Refits, Voxels, new_workspace
from linenest_kernels.models.spectrum.shapes.gaussian import Gaussian

X = np.arange(64.0)
MEAN = np.array([[4.0, 25.0, np.log(5.0)], [9.0, 9.0, 0.0], [3.0, 33.0, np.log(2.0)]])
SIGMA = np.array([[1.0, 1.0, 0.1], [1.0, 1.0, 1.0], [0.5, 0.4, 0.2]])
PRESENT, LEVEL_SIGMA = np.array([True, False, True]), 0.3


def model(theta):
    peak, centre, ln_sigma = np.reshape(theta, (-1, 3)).T[..., None]
    return (peak * np.sqrt(2 * np.pi) * stats.norm.pdf((X - centre) / np.exp(ln_sigma))).sum(axis=0)


def test_the_fit_its_errors_and_its_evidence_match_laplace():
    rng = np.random.default_rng(0)
    weight = rng.uniform(1, 2, X.size) * (X != 30)
    flux = model(MEAN[PRESENT] + SIGMA[PRESENT]) + 0.2 + rng.standard_normal(X.size) / 1.5

    def residuals(values):
        prior = (values[:-1] - MEAN[PRESENT].ravel()) / SIGMA[PRESENT].ravel()
        data = weight * (flux - model(values[:-1]) - values[-1])
        return np.concatenate([data, prior, values[-1:] / LEVEL_SIGMA])

    twin = optimize.least_squares(residuals, np.append(MEAN[PRESENT], 0))
    covariance = np.linalg.inv(twin.jac.T @ twin.jac)[:-1, :-1]
    ln_evidence = -twin.cost + np.linalg.slogdet(covariance)[1] / 2 - np.log(SIGMA[PRESENT]).sum()

    limits = np.array([[-np.inf, 0, -1], [np.inf, 63, 3]])
    arrays = np.float32(X), np.float32([flux]), np.float32([weight]), np.array([LEVEL_SIGMA**-2])
    voxels = Voxels(*arrays, *limits, 1e6, Gaussian())  # so many degrees of freedom make a Gaussian
    fits = Refits(
        np.zeros(1, np.int64),
        *(np.array([each]) for each in (PRESENT, MEAN, SIGMA**2, MEAN, 0 * MEAN, np.eye(9))),
        *np.zeros((3, 1)),
        np.zeros((1, X.size), np.float32),
    )
    compiled(voxels)(voxels, fits, 30, new_workspace(3, 3, X.size))
    free = np.repeat(PRESENT, 3)
    np.testing.assert_allclose(fits.theta[0, PRESENT].ravel(), twin.x[:-1], atol=1e-3)
    np.testing.assert_allclose(fits.covariance[0][np.ix_(free, free)], covariance, 0.01, 1e-5)
    np.testing.assert_allclose(fits.residual[0], twin.fun[: X.size], atol=2e-3)
    assert fits.level[0] == pytest.approx(twin.x[-1], abs=1e-3)
    assert fits.ln_evidence[0] == pytest.approx(ln_evidence, abs=0.01)
