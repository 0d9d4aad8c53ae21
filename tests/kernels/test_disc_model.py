"""The compiled thick disc against sums over a grid in three dimensions, in NumPy and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

from linenest.cube.cubelets import Box
from linenest.cube.disc.cutout import Cutout
from linenest.cube.disc.model import RADII, ThickDisc, Voxels
from linenest.cube.disc.problem import Problem
from linenest.cube.disc.weights import Jitter, weigh
from linenest.rings.field import Frame
from linenest.rings.model.priors import Parameters
from linenest_kernels.models.disc import model as kernel

BEAM = np.array([[5.0, 1.5], [1.5, 3.0]])  # in arcsec squared, east and north
TO_SKY = np.array([[-1.9, 0.5], [0.5, 1.9]])
FRAME = Frame(np.array([10.0, 9.0]), TO_SKY, BEAM)
VELOCITY = 500 + 6.0 * np.arange(-16, 16)
REACH, TURNOVER, SPEED, DISPERSION = 22.0, 4.0, 55.0, 7.0
SKY = Box(0, 19, 0, 21)


def brightness(radius):
    return 3 * np.exp(-0.5 * (radius / 5) ** 2)


def thick_disc(pa=0.7, inc=1.0, height=1.0, lagging=0.0, twist=0.0, outflow=0.0):
    scalars = [
        0.4,
        -0.3,
        3,
        pa,
        inc,
        np.log(TURNOVER),
        np.log(height),
        0.3,
        -0.2,
        lagging,
        0.5,
        1.4,
    ]
    curves = {
        kernel.LN_BRIGHTNESS: (np.log(brightness(REACH * RADII)), 1),
        kernel.ROTATION: (1 + 0 * RADII, SPEED * np.tanh(kernel.PIVOT * REACH / TURNOVER)),
        kernel.EXPANSION: (RADII, outflow),
        kernel.LN_DISPERSION: (1 + 0 * RADII, np.log(DISPERSION)),
        kernel.TWIST: (RADII, twist),
        kernel.ARMS_SIN: (RADII, 0.4),
    }
    basis, coefficients = map(np.array, zip(*curves.values(), strict=True))
    values = np.append(scalars, coefficients)
    return ThickDisc(FRAME, 500.0, REACH, np.array(list(curves)), basis, values)


def twin(x, y, pa=0.7, inc=1.0, height=1.0, lagging=0.0, twist=0.0, outflow=0.0):
    """Return the spectrum of one pixel, and the mean and variance of the disc's own velocities."""
    side, up = np.linspace(-REACH, REACH, 90), np.linspace(-4, 4, 17)
    major, minor = (axis.ravel() for axis in np.meshgrid(side, side))
    radius = np.hypot(major, minor)
    arms = np.exp(0.4 * radius / REACH * np.sin(2 * np.arctan2(minor, major)))
    gas = (
        arms
        * brightness(radius)
        * (1 + (0.3 * major - 0.2 * minor) / REACH)
        * (side[1] - side[0]) ** 2
    )
    across, angle = (
        minor * np.cos(inc) + height * up[:, None] * np.sin(inc),
        pa + twist * radius / REACH,
    )
    east = major * np.sin(angle) + across * np.cos(angle)
    north = major * np.cos(angle) - across * np.sin(angle)
    beam = stats.multivariate_normal(TO_SKY @ (x - 10.4, y - 8.7), BEAM)
    seen = gas * (stats.norm.pdf(up) * (up[1] - up[0]) @ beam.pdf(np.stack([east, north], -1)))
    turning, rest = (
        SPEED * np.tanh(radius / TURNOVER) * major / radius,
        503 + outflow * minor / REACH,
    )
    spectrum = sum(
        share * stats.norm.pdf(VELOCITY[:, None], rest + speed * turning, width) @ seen
        for share, speed, sigma in ((1 - lagging, 1, DISPERSION), (lagging, 0.5, 1.4 * DISPERSION))
        for width in [np.hypot(sigma, 6 / np.sqrt(12))]
    )
    mean = np.average(rest + turning, weights=seen)
    return spectrum, mean, np.average((rest + turning - mean) ** 2, weights=seen)


@settings(max_examples=8, deadline=None, phases=[Phase.generate])
@given(
    st.fixed_dictionaries(
        {
            "pa": st.floats(-7, 7),
            "inc": st.floats(0.1, np.pi / 2),
            "height": st.floats(0.1, 2.5),
            "lagging": st.floats(0, 0.4),
            "twist": st.floats(-0.5, 0.5),
            "outflow": st.floats(-20, 20),
        }
    )
)
def test_the_cube_and_its_moments_match_the_twin(shape):
    disc = thick_disc(**shape)
    cube, moments = disc.cube(VELOCITY, SKY), disc.moments(SKY)
    for x, y in ((10, 9), (12, 8), (9, 11)):
        spectrum, mean, variance = twin(x, y, **shape)
        np.testing.assert_allclose(cube[:, y, x], spectrum, atol=0.01 * cube.max())
        assert moments[1:, y, x] == pytest.approx([mean, np.sqrt(variance)], abs=0.4)


def test_any_box_and_either_order_of_channels_give_the_same_cube():
    disc = thick_disc()
    whole, part = disc.cube(VELOCITY, SKY), disc.cube(VELOCITY[22:4:-1], Box(7, 12, 9, 10))
    np.testing.assert_allclose(part, whole[22:4:-1, 7:12, 9:10], atol=1e-3 * whole.max())
    assert not disc.cube(VELOCITY + 5000, SKY).any()
    flux = 3 * 2 * np.pi * 25 / abs(np.linalg.det(TO_SKY))
    assert 6 * whole.sum() == pytest.approx(flux, rel=0.01)


def test_the_best_fit_is_the_peak_of_scipys_likelihood():
    disc, voxels = thick_disc(), Voxels(0, 0, 1, SKY.shape, VELOCITY, 6.0)
    renderer, rng = disc.renderer(voxels), np.random.default_rng(0)
    model = renderer.cube(disc.values)
    data = (model + 1e-3 * rng.standard_normal(model.shape)).astype(np.float32)
    weights = weigh(Cutout(voxels, data, np.ones_like(data)), model, model, Jitter(0.2, 2.0))
    weights = replace(weights, neighbours=(0.0, 0.0, 0.5))
    spectra, free = weights.spectra, [kernel.X0, kernel.VSYS, kernel.PA, kernel.INC]
    width, prior = np.zeros(disc.values.size), np.eye(disc.values.size)[[kernel.VSYS]] / 0.5
    width[free] = 2, 10, 0.5, 0.5
    limits = disc.values - width, disc.values + width
    parameters = Parameters(disc.values, *limits, 1e-3 + 0 * width, prior, np.array([2 / 0.5]))
    slope = np.gradient(model, 6.0, axis=2).ravel()

    def ln_likelihood(values):
        miss, total = (data - renderer.cube(values)).ravel(), 0.0
        for first, start, end in zip(spectra.first, spectra.ends, spectra.ends[1:], strict=False):
            run, weight = slice(first, first + end - start), spectra.weight[start:end]
            gain, shift = 0.2 * model.ravel()[run] * weight, 2 * slope[run] * weight
            shift = shift - gain * (gain @ shift) / (gain @ gain + 1e-12)
            covariance = np.eye(end - start) + np.outer(gain, gain) + np.outer(shift, shift)
            total += (miss[run] * weight) @ np.linalg.solve(covariance, miss[run] * weight)
        temper = sum(0.5 ** (lag**2) for lag in range(-5, 6))
        ln_prior = np.log(np.sin(values[kernel.INC])) - 0.5 * ((values[kernel.VSYS] - 2) / 0.5) ** 2
        return ln_prior - 0.5 * total / temper

    found, ln_l = Problem(disc, renderer, weights, parameters).search(
        (disc.values + width / 4)[None]
    )
    assert ln_l == pytest.approx(ln_likelihood(found.disc.values), abs=0.05)
    for change in np.diag(0.02 * width)[free]:
        assert max(ln_likelihood(found.disc.values + sign * change) for sign in (-1, 1)) < ln_l
