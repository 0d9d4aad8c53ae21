"""Measuring the noise and the baselines of a cube or a lone spectrum, before any fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.baseline import BaselinePrior
from linenest.cube.noise.blanks import (
    between_windows,
    excluded_channels,
    shortest_zero_run,
    was_masked,
)
from linenest.cube.noise.channels import LEAST_SPECTRA, find_spikes, measure_channel_noise
from linenest.cube.noise.correlation import (
    correlation_under_lines,
    measure_correlation,
    usual_sharpness,
)
from linenest.cube.noise.level import (
    MIN_FREE_CHANNELS,
    WHITE,
    correlation_factor,
    differences,
    find_line_free,
)
from linenest.cube.noise.look import measure_levels
from linenest.cube.noise.model import (
    CubeNoise,
    SpectralNoise,
    Voxels,
    median_of_finite,
    robust_rms,
    zero_runs,
)
from linenest.cube.noise.prior import measure_baseline_prior
from linenest.cube.noise.sample import Sample, sample_patches, sample_spectra
from linenest.cube.options import CubeFitOptions, SpectrumOptions
from linenest.errors import InputError
from linenest.io.cube import Cube

FitLines = Callable[[Sample, SpectralNoise], Reals]
"""Fits spectra, and returns the sum of each one's lines in every channel."""

LEAST_SPATIAL_CORRELATION = 0.05
_LEAST_MASKED_RMS = 1e-3  # of the peak, for a model cube with no noise
N_PILOT_SPECTRA = 200
_NOTABLE_ZEROS = 1e-4
_LEAST_RAISED = 0.3  # in rms: the mean of a spectrum whose lines might fill the band
_MOST_EXCESS = (
    1.25  # of k over what the shortest scales allow; beyond it lines were taken for noise
)


def measure_cube_noise(
    cube: Cube, options: CubeFitOptions, fit_lines: FitLines | None = None
) -> CubeNoise:
    """Measure the noise in samples that depend on the cube alone. What is given is kept."""
    patches, with_data = sample_patches(cube)
    sample = sample_spectra(cube, with_data)
    noise = _without_blanks(sample, cube.velocity_kms, options, lambda at: _is_blank(cube, at))
    unproven = spikes = np.zeros(cube.shape[0], bool)
    if options.preset.weighs_channels and not noise.masked_rms:
        # The lines of a multiplet are often unresolved, and no lone spike has their pattern.
        if not (options.line_model.is_multiplet or options.instrument_kms):
            spikes = find_spikes(noise.weigh(sample.flux, sample.sigma))
        noise = replace(noise, channel=np.where(spikes, np.inf, noise.channel))
        uneven, unproven = measure_channel_noise(noise.weigh(sample.flux, sample.sigma))
        noise = replace(noise, channel=noise.channel * uneven)
    rho_y, rho_x = _spatial_correlation(patches.flux, noise)
    # Noise smoothed after imaging is shared over twice the beam's area, so the larger counts.
    measured = correlation_factor(rho_y) * correlation_factor(rho_x)
    pixels_per_beam = max(measured, cube.pixels_per_beam or 1.0)
    n_sharing = 1 + (pixels_per_beam - 1) * sample.share
    noise, line_share = _complete(sample, noise, options, n_sharing)
    if fit_lines and unproven.any():
        noise = _checked_by_fits(sample, noise, unproven, fit_lines)
    zeros = zero_runs(sample.flux, noise.zero_run) | (sample.flux == 0).all(axis=0)
    zero_share = float(zeros.mean()) if zeros.mean() > _NOTABLE_ZEROS else 0.0
    return CubeNoise(
        noise, rho_y, rho_x, pixels_per_beam, line_share, zero_share, int(spikes.sum())
    )


def measure_spectrum_noise(
    sample: Sample, velocity_kms: Reals, options: SpectrumOptions
) -> SpectralNoise:
    """Measure what one spectrum, or a few unrelated ones, can show."""
    noise = _without_blanks(sample, velocity_kms, options, None)
    return _complete(sample, noise, options, 1.0)[0]


def _without_blanks(
    sample: Sample,
    velocity_kms: Reals,
    options: SpectrumOptions,
    is_blank: Callable[[int], bool] | None,
) -> SpectralNoise:
    """Return even noise, less what is blank or excluded, and with what was given."""
    order, zero_run = options.baseline_order, shortest_zero_run(sample.flux)
    noise = SpectralNoise.even(
        velocity_kms, WHITE, BaselinePrior.about_zero("auto", 1 if order is None else order)
    )
    noise = replace(noise, zero_run=zero_run)
    windows_kms = options.line_model.windows_kms
    left_out = excluded_channels(velocity_kms, options.exclude)
    left_out |= between_windows(velocity_kms, windows_kms)
    _require_channels(left_out, options)
    if is_blank and was_masked(sample.flux[:, ~left_out], zero_run):
        noise = _of_masked_cube(sample, noise, options)
    elif is_blank:
        (empty,) = np.nonzero(~np.nan_to_num(sample.flux).any(axis=0) & ~left_out)
        left_out[[channel for channel in empty.tolist() if is_blank(channel)]] = True
        _require_channels(left_out, options)
    noise = noise.with_baseline(noise.baseline.in_windows(windows_kms))
    given: Any = noise.given_channel
    if sample.sigma is not None:
        given = median_of_finite((sample.sigma / median_of_finite(sample.sigma)[:, None]).T)
        given = np.where(np.isfinite(given), given / median_of_finite(given), 1.0).astype(float)
    return replace(noise, channel=np.where(left_out, np.inf, given), given_channel=given)


def _require_channels(left_out: Bools, options: SpectrumOptions) -> None:
    n_left, needed = int((~left_out).sum()), MIN_FREE_CHANNELS + (options.baseline_order or 0)
    if n_left < needed and options.exclude:
        raise InputError(
            f"--exclude leaves {n_left} of {len(left_out)} channels, and a line, its baseline and "
            f"the noise need {needed}. Exclude less; the ranges are in km/s."
        )


def _is_blank(cube: Cube, channel: int) -> bool:
    return not np.nan_to_num(cube.read_channels(slice(channel, channel + 1)), copy=False).any()


def _of_masked_cube(
    sample: Sample, noise: SpectralNoise, options: SpectrumOptions
) -> SpectralNoise:
    """Measure the noise under the emission, where alone it is left."""
    voxels = noise.weigh(sample.flux)
    rho = (
        correlation_under_lines(voxels)[0] if options.rho is None else np.array(options.rho, float)
    )
    rms = float(robust_rms(differences(voxels, 4).ravel())) / usual_sharpness(rho)
    if not rms > 0:  # The mask is under five channels deep, so it was cut at a few sigma.
        rms = float(np.quantile(np.abs(voxels.flux[voxels.weight > 0]), 0.05)) / 3
    rms = max(rms, _LEAST_MASKED_RMS * float(np.abs(voxels.flux).max()))
    return replace(noise, rho=rho, masked_rms=rms, baseline=BaselinePrior.about_zero("zero", 0))


def _checked_by_fits(
    sample: Sample, noise: SpectralNoise, unproven: Bools, fit_lines: FitLines
) -> SpectralNoise:
    """Where narrow lines all over the field may pass for noise, measure it under their fits."""
    rows = slice(None, None, math.ceil(len(sample.flux) / N_PILOT_SPECTRA))
    pilot = Sample(sample.flux[rows], None if sample.sigma is None else sample.sigma[rows])
    trusting = replace(noise, channel=np.where(unproven, noise.given_channel, noise.channel))
    flux, weight = trusting.weigh(pilot.flux, pilot.sigma)
    left = Voxels((flux - fit_lines(pilot, trusting)) * (weight > 0), weight)
    under_fits = trusting.channel * np.maximum(measure_channel_noise(left)[0].round(1), 1)
    # A fit takes up some of the noise too, so what is still uneven keeps its first measure.
    is_even = under_fits**2 < trusting.channel * noise.channel / _MOST_EXCESS
    return replace(noise, channel=np.where(unproven & is_even, under_fits, noise.channel))


def _complete(
    sample: Sample, noise: SpectralNoise, options: SpectrumOptions, n_sharing: float
) -> tuple[SpectralNoise, float]:
    """Add the correlation and the baseline's prior. Also return the share of spectra with lines."""
    if noise.masked_rms:
        return noise, 1.0
    voxels = noise.weigh(sample.flux, sample.sigma)
    kind = options.baseline or options.preset.baseline
    noise = _with_correlation(voxels, noise, options, n_sharing)
    prior = measure_baseline_prior(
        voxels, noise, kind, options.baseline_order, n_sharing=n_sharing, unseen=1 - sample.share
    )
    noise = noise.with_baseline(prior.in_windows(options.line_model.windows_kms))
    if prior.ripple_kms:
        noise = _with_correlation(voxels, noise, options, n_sharing)
    levels = measure_levels(voxels, noise)
    if sample.sigma is not None:
        factor = float(median_of_finite(levels.rms / noise.usual_sigma(sample.sigma)))
        is_measured = factor > 0 and len(sample.flux) >= LEAST_SPECTRA
        noise = replace(noise, given_factor=factor if is_measured else 1.0)
    return noise, float(levels.has_line.mean())


def _with_correlation(
    voxels: Voxels, noise: SpectralNoise, options: SpectrumOptions, n_sharing: float
) -> SpectralNoise:
    sharp = robust_rms(differences(voxels, 4))
    if options.rho is None:
        rho, found = measure_correlation(voxels, noise.basis)
    else:
        rho = np.array(options.rho, float)
        found = find_line_free(voxels, noise.basis, rho)
    sharpness = float(np.nan_to_num(median_of_finite(sharp / found.rms)))
    mean = (voxels.flux * voxels.weight).sum(axis=1) / np.maximum(voxels.weight.sum(axis=1), 1e-30)
    if median_of_finite(mean / found.rms) > _LEAST_RAISED:
        # Lines may fill the band, and then they pass for strongly correlated noise.
        under_lines, most = correlation_under_lines(voxels, n_sharing)
        if options.rho is None and correlation_factor(rho) > _MOST_EXCESS * most:
            rho = under_lines
            noise = noise.with_baseline(
                replace(noise.baseline, hidden=max(noise.baseline.hidden, 1.0))
            )
        sharpness = max(sharpness, usual_sharpness(rho))
    return replace(noise, rho=rho.astype(float), sharpness=sharpness)


def _spatial_correlation(patches: Reals, noise: SpectralNoise) -> tuple[Floats, Floats]:
    """Return the correlation along the columns and the rows, up to the lag at which it is lost.

    It is that of differences along the spectra, which hold neither baselines nor resolved lines.
    """
    voxels = replace(noise, masked_rms=0.0).weigh(patches.reshape(-1, patches.shape[-1]))
    sharp = differences(voxels, 4)
    scale = robust_rms(sharp)[:, None]
    scaled = (sharp / np.where(scale > 0, scale, np.nan)).reshape(patches.shape)
    # A bright line that the whole field shares would pass for noise that it shares.
    shared = median_of_finite(scaled.reshape(sharp.shape)[:: 1 + len(sharp) // 500].T)
    usable = (np.abs(scaled) < 4) & (np.abs(shared) < 1)
    scaled = np.where(usable, scaled, 0)
    return _along(scaled, usable, 1), _along(scaled, usable, 2)


def _along(scaled: Reals, usable: Bools, axis: int) -> Floats:
    scaled, usable = np.moveaxis(scaled, axis, 0), np.moveaxis(usable, axis, 0)
    rho = []
    for lag in range(1, len(scaled)):
        ahead, behind = scaled[lag:] * usable[:-lag], scaled[:-lag] * usable[lag:]
        norm = math.sqrt(np.sum(ahead**2, dtype=float) * np.sum(behind**2, dtype=float))
        if norm == 0:
            break
        value = np.sum(ahead * behind, dtype=float) / norm
        if value < max(LEAST_SPATIAL_CORRELATION, 6 / math.sqrt(np.count_nonzero(ahead))):
            break
        rho.append(value)
    return np.array(rho)
