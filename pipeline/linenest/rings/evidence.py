"""The evidence for a rotating disc, against a smooth field of velocities that does not rotate.

Turbulence is strongest on the largest scale, so any cloud shows a gradient. What marks a disc is a
pattern far stronger than the motions on smaller scales would lead one to expect. The two models are

    cloud:  v = constant + turbulence + noise
    disc:   v = constant + initial disc + turbulence + noise

Turbulence is a Gaussian process with Kolmogorov's structure function, and the noise is correlated
over the beam. The disc is linear about its best fit, so only the two amplitudes need a grid.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from linenest.arrays import Floats
from linenest.rings.field import Frame
from linenest.rings.initial_fit import InitialDisc, fit_initial_disc, half_span, robust_rms
from linenest.rings.model.cells import Cells

_MAX_POINTS = 150
_KOLMOGOROV = 5 / 3  # the slope of the structure function of line centres, on the sky
_WHITE_SHARES = 0.01, 0.15, 0.9  # of the noise's variance, which pixels in one beam do not share
_AMPLITUDES = np.geomspace(1e-3, 5, 20)  # of turbulence and noise, over the rms of the field
# The median and the logarithmic width of the pattern's rms: in km/s, and in line widths.
_CLOUD_KMS, _DISC_KMS = (5.0, 1.0), (35.0, 1.0)
_CLOUD_WIDTHS, _DISC_WIDTHS = (0.6, 0.5), (3.0, 0.8)
_OUTLIER_SIGMAS = 4.0
_OUTLINE_SCATTER = 0.15  # in the ellipticity of a disc's gas
_MISALIGNED = 0.15  # the share of discs whose outline says nothing of their axis


def ln_odds_of_rotation(cells: Cells, frame: Frame, dispersion_kms: float | None) -> float:
    """Return the logarithm of the evidence for a disc over that for a cloud.

    `dispersion_kms` is the width of the lines, if that is known.
    """
    chosen = np.random.default_rng(0).permutation(cells.x.size)[:_MAX_POINTS]
    sky, velocity_kms = frame.to_sky(cells.x[chosen], cells.y[chosen]), cells.velocity_kms[chosen]
    disc = fit_initial_disc(sky, velocity_kms)
    model_kms = disc.velocity(sky)
    limit_kms = _OUTLIER_SIGMAS * robust_rms(velocity_kms - model_kms)
    residual_kms = (velocity_kms - model_kms).clip(-limit_kms, limit_kms)
    if not (rms_kms := float(np.std(model_kms))) > 0 or chosen.size < 4:
        return -math.inf

    data_kms, freedom = model_kms + residual_kms, _freedom(disc, sky)
    turbulence, noise = np.meshgrid(*[np.var(data_kms) * _AMPLITUDES**2] * 2, indexing="ij")
    with_disc, without = list[Floats](), list[Floats]()
    for powers, to_modes in _modes(sky, 1 + cells.variance[chosen].clip(max=10), frame):
        variance = turbulence[..., None] * powers + noise[..., None]
        ln_jacobian = np.linalg.slogdet(to_modes.T @ to_modes)[1] / 2
        for found, terms in ((with_disc, freedom), (without, freedom[:0])):
            ln_l = _ln_likelihood(data_kms @ to_modes, variance, terms @ to_modes)
            found.append(ln_l + ln_jacobian)
    ln_odds = special.logsumexp(with_disc) - special.logsumexp(without)
    ln_odds += _ln_odds_of_outline(frame.to_sky(cells.x, cells.y), disc.pa)

    # A cloud's velocities scatter by less than its lines' width, and by far less than a galaxy's.
    size, cloud, galaxy = (
        (rms_kms, _CLOUD_KMS, _DISC_KMS)
        if dispersion_kms is None
        else (rms_kms / dispersion_kms, _CLOUD_WIDTHS, _DISC_WIDTHS)
    )
    as_cloud, as_disc = (
        # Student's t of 6 degrees of freedom, less its constant.
        -3.5 * math.log1p((math.log(max(size, cloud[0]) / median) / width) ** 2 / 6)
        - math.log(width)
        for median, width in (cloud, galaxy)
    )
    return float(ln_odds + as_disc - as_cloud)


def _ln_odds_of_outline(sky: Floats, pa: float) -> float:
    """An inclined disc is longest along its gradient, while a cloud may be so in any direction."""
    east, north = sky - sky.mean(axis=1, keepdims=True)
    stretch = np.sum((north + 1j * east) ** 2) / np.sum(north**2 + east**2)
    sharpness = (abs(stretch) / _OUTLINE_SCATTER) ** 2
    # The von Mises density over the uniform one.
    aligned = math.exp(sharpness * (math.cos(np.angle(stretch) - 2 * pa) - 1))
    aligned /= special.i0e(sharpness)
    return math.log(_MISALIGNED + (1 - _MISALIGNED) * aligned)


def _modes(sky: Floats, variance: Floats, frame: Frame) -> Iterator[tuple[Floats, Floats]]:
    """Yield the power of turbulence in modes of unit noise, and the matrix that gives those.

    There is a set for each kind of noise. The modes leave out the constant.
    """
    beam = max(np.trace(frame.beam_covariance) / 2, frame.pixel_arcsec**2 / 12)
    lags = np.sum((sky[:, :, None] - sky[:, None, :]) ** 2, axis=0) / (4 * beam)
    contrasts = linalg.helmert(len(lags))
    # This is the structure function once both of its points are smoothed by a Gaussian beam.
    turbulence = -contrasts @ special.hyp1f1(-_KOLMOGOROV / 2, 1, -lags) @ contrasts.T
    turbulence /= np.diag(turbulence).mean()
    for white in _WHITE_SHARES:
        noise = (1 - white) * np.exp(-lags) + white * np.eye(len(lags))
        noise = contrasts @ (noise * np.sqrt(np.outer(variance, variance))) @ contrasts.T
        powers, modes = linalg.eigh(turbulence, noise)
        yield powers.clip(0), contrasts.T @ modes


def _freedom(disc: InitialDisc, sky: Floats) -> Floats:
    """Return the change in a disc's velocities for one prior sigma of each of its parameters."""
    size_arcsec = half_span(disc.in_plane(sky)[0])
    sigmas = {"east": 0.15 * size_arcsec, "north": 0.15 * size_arcsec, "pa": 1.0, "inc": 0.3}
    sigmas |= {"slope": disc.slope, "bend": disc.bend + 1 / size_arcsec}
    moved = (disc._replace(**{k: getattr(disc, k) + 1e-3 * sigma}) for k, sigma in sigmas.items())
    return 1e3 * (np.array([each.velocity(sky) for each in moved]) - disc.velocity(sky))


def _ln_likelihood(data: Floats, variance: Floats, terms: Floats) -> Floats:
    """Return ln N(data; 0, diag(variance) + terms.T @ terms) for each variance, but a constant."""
    weighted = terms / variance[..., None, :]
    normal, pull = weighted @ terms.T + np.eye(len(terms)), weighted @ data
    explained = np.sum(pull * np.linalg.solve(normal, pull[..., None])[..., 0], axis=-1)
    misfit = np.sum(data**2 / variance + np.log(variance), axis=-1) - explained
    return np.asarray(-0.5 * (misfit + np.linalg.slogdet(normal)[1]))
