"""The Gaussian model in plain SciPy, sharing no code with the kernels, and data to try it on."""

import numpy as np
from scipy import integrate, optimize, special, stats

from linenest.cube.noise.baseline import BaselinePrior
from linenest.cube.noise.look import first_look
from linenest.cube.noise.measure import measure_spectrum_noise
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.noise.sample import Sample
from linenest.cube.options import ProfileOptions, SpectrumOptions
from linenest.cube.spectrum.decompose import decompose
from linenest.cube.spectrum.model import Axis, Scaled, as_spectra

WHITE, HANNING = np.zeros(0), np.array([2 / 3, 1 / 6])


def noise(rng, shape, rho=WHITE):
    """Return noise of unit variance, white or Hanning-smoothed."""
    white = rng.normal(size=(*shape[:-1], shape[-1] + 2))
    if not len(rho):
        return white[..., 1:-1]
    return (white[..., :-2] + 2 * white[..., 1:-1] + white[..., 2:]) / np.sqrt(6)


def lines(x, peak, centre, sigma):
    """Return the sum of Gaussians whose parameters run along their last axis."""
    peak, centre, sigma = (np.asarray(value, float)[..., None] for value in (peak, centre, sigma))
    return np.sum(peak * np.exp(-0.5 * ((x - centre) / sigma) ** 2), axis=-2)


def ln_likelihood(theta, x, flux, dof, temper=1.0, order=0, weight=1.0):
    """`theta` holds ln(standard deviation), Legendre terms, then peak, centre, ln(sigma) each."""
    peak, centre, ln_sigma = np.reshape(theta[order + 2 :], (-1, 3)).T
    baseline = np.polynomial.legendre.legval(x / np.max(np.abs(x)), [*theta[1 : order + 2], 0])
    residual = flux - baseline - lines(x, peak, centre, np.exp(ln_sigma))
    scale = np.exp(theta[0]) * np.sqrt((dof - 2) / dof)
    return np.nansum(stats.t.logpdf(weight * residual, dof, scale=scale)) / temper


def tempering(dof, rho):
    """Return the degrees of freedom and the divisor of ln L, as docs/cube-method.md defines them.

    The divisor is the noise's correlation length, times the variance of the Student-t score over
    its slope, for unit Gaussian noise and the scale that fits it best.
    """
    length = 1 + 2 * np.sum(rho)
    dof = dof * length

    def mean(function):
        return integrate.quad(lambda r: function(r) * np.exp(-0.5 * r * r), -12, 12)[0] / np.sqrt(
            2 * np.pi
        )

    width2 = optimize.brentq(lambda w: (dof + 1) * mean(lambda r: r * r / (w + r * r)) - 1, 1, 1e3)
    variance = mean(lambda r: ((dof + 1) * r / (width2 + r * r)) ** 2)
    slope = mean(lambda r: (dof + 1) * (width2 - r * r) / (width2 + r * r) ** 2)
    return dof, length * variance / slope


def channels(n_channels):
    return np.arange(n_channels) - (n_channels - 1) / 2


def batch_of(flux, rho=WHITE, weight=1.0, width=np.inf, **options):
    """Return the kernels' model of spectra as they are, on the axis of `channels`.

    `width` is that of the prior on each term of the baseline.
    """
    parsed, n = ProfileOptions(**options), len(flux)
    prior = BaselinePrior.about_zero("free", parsed.baseline_order)
    axis = Axis.of(SpectralNoise.even(channels(flux.shape[1]), rho, prior))
    terms = np.zeros((n, parsed.baseline_order + 1))
    weight = np.isfinite(flux) * weight
    scaled = Scaled(np.nan_to_num(flux), weight, np.ones(n), terms, terms + width, np.zeros(n))
    return as_spectra(scaled, axis, rho, parsed)


def noise_model(flux, velocity, rho, **options):
    """Return what a cube of these spectra would show of its baselines."""
    parsed = SpectrumOptions(rho=tuple(rho), **options)
    return measure_spectrum_noise(Sample(flux, None, 1.0), velocity, parsed)


def fit(flux, velocity, rho, keys=None, skip_empty=True, model=None, **options):
    """Decompose spectra as `linenest cube` would, with the correlation given."""
    model = model or noise_model(flux, velocity, rho, **options)
    keys, parsed = np.arange(len(flux)) if keys is None else keys, SpectrumOptions(**options)
    return decompose(first_look(flux, model), keys, model, parsed, skip_empty=skip_empty)


def one_line_by_quadrature(n_points=26):
    """Return a spectrum with one clear line, as the paper's model, and its ln Z on a 5D grid."""
    x = channels(32)
    flux = lines(x, [0.8], [2.3], [2.0]) + 0.06 * noise(np.random.default_rng(3), (32,))
    batch = batch_of(flux[None], method="paper")
    spans = [(-3.4, -1.4), (-0.08, 0.08), (0.55, 1.1), (1.7, 2.9), (0.35, 1.05)]
    ln_scales, levels, *block = (np.linspace(*span, n_points) for span in spans)
    peak, centre, ln_sigma = (grid[..., None] for grid in np.meshgrid(*block))
    residual = flux - lines(x, peak, centre, np.exp(ln_sigma))
    slices = [
        special.logsumexp(
            np.sum(np.log(2 / np.pi / scale) - 2 * np.log1p(((residual - level) / scale) ** 2), -1)
        )
        for scale in np.exp(ln_scales)
        for level in levels
    ]
    cell = np.prod(np.ptp(spans, axis=1) / (n_points - 1)) / np.prod(batch.upper - batch.lower)
    return batch, special.logsumexp(slices) + np.log(cell)
