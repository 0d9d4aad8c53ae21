"""The width of a global profile at a share of its peak."""

from __future__ import annotations

import math

import numpy as np
from astropy.table import Table
from scipy import ndimage

from linenest.arrays import Bools, Floats, Reals

LEVELS = {"w50": 0.5, "w20": 0.2}
_WANTED_SNR = 20.0  # at the peak, towards which the profile is smoothed
_LEAST_SNR = 2.0  # at the level where a width is measured
_WING = 0.15  # of the template's peak; the edges are sought outward from within this
_SAMPLING_ERROR = 0.15  # channels, from finding the peak and the edges between samples
_SLOPE_ERROR = 0.2  # of the step from W50 to W20, where only the model gives it
_N_DRAWS = 200


def line_widths(profile: Table, rho: Reals) -> dict[str, float]:
    """Return each of LEVELS with its error, along the profile's axis; NaN if it cannot be measured.

    Noise raises a peak and smoothing widens a line. Both are measured on noisy copies of the
    model, or of the smoothed data if there is none, and are taken off.
    """
    found = {name + end: math.nan for name in LEVELS for end in ("", "_err")}
    order = np.argsort(profile["velocity"])
    velocity_kms, flux, error, model = (
        np.asarray(profile[name])[order] for name in ("velocity", "flux", "flux_err", "model")
    )
    if (known := np.isfinite(flux + error)).sum() < 5:
        return found
    flux, error = (np.interp(velocity_kms, velocity_kms[known], v[known]) for v in (flux, error))
    noise = error * _unit_noise(flux.size, rho)
    sigma = _smoothing(flux, noise)
    smooth = _smoothed(flux, sigma)
    template = model if np.isfinite(model).all() and model.max() > 0 else smooth
    if template is model:
        template = model * (smooth @ model) / (_smoothed(model, sigma) @ model)
    copies = _smoothed(template + noise, sigma)
    peak_snr = smooth.max() / copies[:, smooth.argmax()].std()
    floor_kms = _SAMPLING_ERROR * float(np.median(np.diff(velocity_kms)))
    inside = template > (_WING if template is not smooth else 0.5) * template.max()
    # A real profile may have a weak horn that the model lacks, and then two possible edges.
    own_copies = smooth + _smoothed(noise, sigma)
    for name, level in LEVELS.items():
        value, ideal, *draws = (
            _width(velocity_kms, each, level, inside) for each in (smooth, template, *copies)
        )
        if level * peak_snr < _LEAST_SNR or np.isnan(value) or np.isnan(draws).mean() > 0.3:
            continue
        low, middle, high = np.nanpercentile(draws, [16, 50, 84])
        bias, scatter = np.nan_to_num(middle - ideal), (high - low) / 2
        own = [_width(velocity_kms, each, level, inside) for each in own_copies]
        scatter = max(scatter, np.ptp(np.nanpercentile([value, *own], [16, 84])) / 2)
        # The correction is only as good as the template's edges.
        found |= {
            name: float(value - bias),
            f"{name}_err": math.hypot(scatter, bias / 4, floor_kms),
        }
    if math.isnan(found["w20"]) and template is not smooth:
        # The foot of a faint profile is lost in the noise, but the disc gives its edges' slope.
        half, foot = (_width(velocity_kms, template, level, inside) for level in LEVELS.values())
        found["w20"] = found["w50"] + foot - half
        found["w20_err"] = math.hypot(found["w50_err"], _SLOPE_ERROR * (foot - half))
    return found


def sum_with_error(
    profile: Table, rho: Reals, span_kms: tuple[float, float]
) -> tuple[float, float]:
    """Return the integral of a profile between two velocities, bridging any blank channels."""
    order = np.argsort(profile["velocity"])
    velocity_kms, flux, error = (
        np.asarray(profile[n])[order] for n in ("velocity", "flux", "flux_err")
    )
    if not (known := np.isfinite(flux + error)).any():
        return math.nan, math.nan
    flux, error = (np.interp(velocity_kms, velocity_kms[known], v[known]) for v in (flux, error))
    width_kms = (
        np.gradient(velocity_kms) * (velocity_kms >= span_kms[0]) * (velocity_kms <= span_kms[1])
    )
    scaled = error * width_kms
    variance = scaled @ np.convolve(np.pad(scaled, len(rho)), [*rho[::-1], 1, *rho], "valid")
    return float(flux @ width_kms), math.sqrt(max(variance, 0))


def _unit_noise(size: int, rho: Reals) -> Floats:
    """Return rows of noise whose channels are correlated as the cube's are."""
    length = 2 * (size + len(rho))
    power = np.fft.rfft(
        np.concatenate([[1], rho, np.zeros(length - 1 - 2 * len(rho)), rho[::-1]])
    ).real
    white = np.random.default_rng(0).standard_normal((_N_DRAWS, length))
    return np.fft.irfft(np.fft.rfft(white) * np.sqrt(power.clip(0)))[:, :size]


def _smoothed(values: Floats, sigma: float) -> Floats:
    return np.asarray(ndimage.gaussian_filter1d(values, sigma, mode="nearest")) if sigma else values


def _smoothing(flux: Floats, noise: Floats) -> float:
    """Return the least sigma, in channels, that gives enough S/N, or a 16th of the width."""
    for sigma in (0.0, *0.7 * 1.4 ** np.arange(16)):
        smooth = _smoothed(flux, sigma)
        snr = smooth.max() / _smoothed(noise, sigma)[:, smooth.argmax()].std()
        if snr > _WANTED_SNR or (snr > 5 and sigma > 0.06 * np.sum(smooth > 0.5 * smooth.max())):
            break
    return float(sigma)


def _width(velocity_kms: Floats, flux: Floats, level: float, inside: Bools) -> float:
    """Return the width at a share of the peak; NaN if the band cuts the line off."""
    peak = flux.max(where=inside, initial=0)
    horns, below = np.flatnonzero(inside & (flux >= peak / 2)), np.flatnonzero(flux < level * peak)
    if not peak > 0 or not below.size or below[0] > horns[0] or below[-1] < horns[-1]:
        return math.nan
    first, last = below[below < horns[0]][-1], below[below > horns[-1]][0]
    low_kms, high_kms = (
        np.interp(level * peak, flux[pair], velocity_kms[pair])
        for pair in ([first, first + 1], [last, last - 1])
    )
    return float(high_kms - low_kms)
