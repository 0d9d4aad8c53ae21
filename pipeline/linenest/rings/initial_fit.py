"""The initial fit: a flat disc with an arctangent rotation curve, robust against outliers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy

from linenest.arrays import Floats
from linenest.constants import RMS_PER_MAD

_MAX_POINTS = 400


class InitialDisc(NamedTuple):
    """Positions in arcsec, angles in radians, velocities in km/s."""

    east: float
    north: float
    vsys: float
    pa: float
    inc: float
    slope: float
    """Of the projected rotation curve at the centre."""
    bend: float
    """One over the radius at which the curve turns over."""

    def in_plane(self, sky: Floats) -> tuple[Floats, Floats]:
        """Return the distance along the major axis, and the radius."""
        east, north = sky[0] - self.east, sky[1] - self.north
        major = east * math.sin(self.pa) + north * math.cos(self.pa)
        minor = east * math.cos(self.pa) - north * math.sin(self.pa)
        return major, np.hypot(major, minor / math.cos(self.inc)) + 1e-9

    def curve(self, radius_arcsec: Floats) -> Floats:
        return self.slope * np.arctan(radius_arcsec * self.bend) / self.bend

    def velocity(self, sky: Floats) -> Floats:
        major, radius = self.in_plane(sky)
        return self.vsys + self.curve(radius) * major / radius


def robust_rms(residuals: Floats) -> float:
    return RMS_PER_MAD * float(np.median(np.abs(residuals)))


def half_span(velocity_kms: Floats) -> float:
    """Return half the range of some velocities, less their extremes."""
    return max(0.5 * float(np.ptp(np.percentile(velocity_kms, [1, 99]))), 1e-6)


def fit_plane(sky: Floats, velocity_kms: Floats) -> tuple[Floats, float]:
    """Return the gradient of the velocity, and the sum of squares that it explains."""
    offsets = (sky - sky.mean(axis=1, keepdims=True)).T
    gradient = np.linalg.lstsq(offsets, velocity_kms - velocity_kms.mean())[0].astype(np.float64)
    return gradient, float(np.sum((offsets @ gradient) ** 2))


def fit_initial_disc(
    sky: Floats, velocity_kms: Floats, start: InitialDisc | None = None
) -> InitialDisc:
    """Fit by a Cauchy loss of shrinking scale, so that the disc follows most points."""
    if velocity_kms.size > _MAX_POINTS:
        chosen = np.random.default_rng(0).choice(velocity_kms.size, _MAX_POINTS, replace=False)
        sky, velocity_kms = sky[:, chosen], velocity_kms[chosen]
    guess, size_arcsec = _guess(sky, velocity_kms)
    amplitude = half_span(velocity_kms)
    # A solid body shows no centre or inclination, so weak priors keep them near the guess.
    prior_sigma = np.array([0.2 * size_arcsec] * 2 + [math.inf] * 2 + [0.1] + [math.inf] * 2)
    units = np.array(
        [size_arcsec] * 2 + [amplitude, 1, 1, amplitude / size_arcsec, 3 / size_arcsec]
    )

    def to_disc(scaled: Floats) -> InitialDisc:
        *rest, inc, slope, bend = scaled * units
        return InitialDisc(*rest, min(abs(inc), 1.5), slope, abs(bend) + 1e-3 / size_arcsec)  # type: ignore[call-arg]

    def residuals(scaled: Floats, scale: float) -> Floats:
        ratio = (velocity_kms - to_disc(scaled).velocity(sky)) / scale
        cauchy = np.sign(ratio) * np.sqrt(np.log1p(ratio**2))
        return np.concatenate([cauchy, (scaled * units - guess) / prior_sigma])

    initial = start or guess
    for share in (1.0, 0.7) if start else (1.0, 0.7, 0.7):
        scale = share * robust_rms(velocity_kms - initial.velocity(sky)) + 0.01 * amplitude
        scaled, *_ = scipy.optimize.leastsq(
            residuals, initial / units, (scale,), full_output=True, ftol=1e-3, maxfev=160,
            epsfcn=1e-8, diag=np.ones(units.size), factor=0.3,
        )  # fmt: skip
        initial = to_disc(scaled)
    if initial.slope < 0:
        return initial._replace(pa=initial.pa + math.pi, slope=-initial.slope)
    return initial


def _guess(sky: Floats, velocity_kms: Floats) -> tuple[InitialDisc, float]:
    """Return a disc from the outline and the mean gradient, and the outline's radius."""
    gradient, _ = fit_plane(sky, velocity_kms)
    narrow, wide = np.linalg.eigvalsh(np.cov(sky)).clip(1e-12)
    size_arcsec = 2 * math.sqrt(wide)
    east, north = sky.mean(axis=1)
    inc = float(np.clip(math.acos(math.sqrt(narrow / wide)), 0.5, 1.35))
    pa, slope = math.atan2(*gradient), 2 * math.hypot(*gradient)
    vsys = float(velocity_kms.mean())
    return InitialDisc(east, north, vsys, pa, inc, slope, 3 / size_arcsec), size_arcsec
