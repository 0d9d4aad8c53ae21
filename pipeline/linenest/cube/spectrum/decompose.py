"""Split a block of spectra into components, with any sampler."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Bools, Records
from linenest.cube.noise.baseline import BaselinePrior
from linenest.cube.noise.blanks import between_windows
from linenest.cube.noise.level import has_data
from linenest.cube.noise.look import Look
from linenest.cube.noise.model import SpectralNoise, Voxels
from linenest.cube.noise.residuals import noise_and_misfit
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.empty import fill_baselines
from linenest.cube.spectrum.model import Axis, Scaled, as_spectra, normalise
from linenest.cube.spectrum.readout import fill_records, raise_flag
from linenest.cube.spectrum.records import Flag, baseline_of, lines_of, record_dtype
from linenest.cube.spectrum.screen import judge, screening
from linenest.samplers import make_sampler
from linenest.samplers.devices import CPU, Call, Device
from linenest.samplers.native import NativeSampler
from linenest.samplers.protocol import Method
from linenest_kernels.backend.jit import Ints
from linenest_kernels.models.spectrum.model import CLEAR, DOUBTFUL, EMPTY, Spectra
from linenest_kernels.models.spectrum.summary import (
    N_SAMPLES,
    Summaries,
    new_summaries,
    new_summary_workspace,
    summarise_range,
)
from linenest_kernels.sampler.workspace import Fits, Settings

_MIN_FREE_CHANNELS = 7  # beyond the baseline's terms
_TOUCHING = 0.01  # of their peak: lines this high in absorbed channels may be cut by the dip


def blank_records(n_spectra: int, options: ProfileOptions) -> Records:
    """Return the records of spectra that were not fitted."""
    line = options.line_model
    n_powers = (options.baseline_order + 1) * max(len(line.windows_kms), 1)
    records = np.zeros(n_spectra, record_dtype(line, options.max_components, n_powers))
    for name in records.dtype.names or ():
        if records[name].dtype.kind == "f":
            records[name] = np.nan
    records["n_gauss"] = -1
    return records


def warm_up(
    options: ProfileOptions, announce: Callable[[], None], n_channels: int, device: Device = CPU
) -> None:
    """Check that the sampler is there, and load its kernels, or announce and compile them."""
    ramp, rho, once = np.arange(float(n_channels)), np.zeros(0), functools.cache(announce)
    noise = SpectralNoise.even(
        ramp, rho, BaselinePrior.about_zero("free", options.baseline_order or 0)
    )
    axis, ones = Axis.of(noise), np.ones((1, noise.baseline.width.size))
    scaled = Scaled(ramp[None], 1 + 0 * ramp[None], ones[:, 0], ones, ones, 0 * ones[:, 0])
    batch, settings = as_spectra(scaled, axis, rho, options), settings_for(options)
    if options.sampler != "native":
        make_sampler(options).warm_up(batch, once)
    sampler = NativeSampler(options, device, keeps_samples=True)
    sampler.warm_up(batch, once, settings)
    no_fits = sampler.fit(batch, np.zeros(0, np.int64), settings, N_SAMPLES)
    device.load(_summarising(batch, no_fits, options), once)
    device.load(screening(ramp[None], axis.basis, rho), once)


def decompose(
    look: Look,
    keys: NDArray[np.int64],
    noise: SpectralNoise,
    options: ProfileOptions,
    *,
    skip_empty: bool,
    device: Device = CPU,
) -> Records:
    """Return one record for each spectrum.

    Parameters
    ----------
    look
        The spectra, as `first_look` gives them under the same `noise`.
    keys
        Integers that seed the fits, so that a spectrum's result does not depend on its block.
    skip_empty
        Fit only a baseline where matched filters find no line. It needs evenly spaced channels.
    """
    options = options.model_copy(update={"baseline_order": noise.baseline.order})
    records = blank_records(len(keys), options)
    records["flags"] = _flags_of_data(look, noise, options)
    (usable,) = np.nonzero((records["flags"] & (Flag.BLANK | Flag.CONSTANT)) == 0)
    if not usable.size:
        return records
    axis, look, keys, found = Axis.of(noise), look.rows(usable), keys[usable], records[usable]
    quick_test = np.full(len(usable), CLEAR)
    if skip_empty:
        quick_test = judge(look, keys, axis, noise, options, device)
        if (is_empty := quick_test == EMPTY).any():
            empty = found[is_empty]
            fill_baselines(empty, look.rows(is_empty), noise, options)
            found[is_empty] = empty

    def fit(is_wanted: Bools, n_samples: int, how: ProfileOptions) -> None:
        size = 1 + len(axis.basis) + len(options.line_model.parameters) * options.max_components
        bytes_each = 4 * n_samples * size * (options.max_components + 1)
        at_once = max(device.sample_bytes // bytes_each, 1)
        # A spectrum with a baseline of its own samples terms that are fixed in the others.
        for rows in map(np.flatnonzero, (is_wanted & look.is_own, is_wanted & ~look.is_own)):
            for first in range(0, len(rows), at_once):
                some = rows[first : first + at_once]
                part = normalise(look.rows(some), axis, noise)
                blank = blank_records(len(some), options)
                batch = as_spectra(part, axis, noise.rho, how)._replace(quick_test=quick_test[some])
                fits = _sample(batch, keys[some], n_samples, how, device)
                blank["flags"] = found["flags"][some]
                if how.sampler == "native":
                    raise_flag(blank, Flag.SKIPPED_EMPTY, fits.method[:, 1] == Method.NOT_FITTED)
                fill_records(
                    blank, batch, fits, summarise(batch, fits, how, device), axis, part, how
                )
                found[some] = blank

    # Empty sky never goes to a Fortran sampler: a baseline alone is not worth its time.
    if options.sampler != "native":
        fit(quick_test == DOUBTFUL, 1, options.model_copy(update={"sampler": "native"}))
    fit((found["flags"] & Flag.SKIPPED_EMPTY) == 0, N_SAMPLES, options)
    _check_residuals(found, look, noise, options)
    records[usable] = found
    return records


def _sample(
    batch: Spectra, keys: Ints, n_samples: int, options: ProfileOptions, device: Device
) -> Fits:
    if options.sampler == "native":
        sampler = NativeSampler(options, device, keeps_samples=True)
        return sampler.fit(batch, keys, settings_for(options), n_samples)
    return make_sampler(options).fit(batch, keys, settings_for(options), n_samples)


def _check_residuals(
    records: Records, look: Look, noise: SpectralNoise, options: ProfileOptions
) -> None:
    """Fill in the noise, and flag the fits that leave more than it or that touch a dip."""
    is_known = np.isfinite(look.known_rms) & (records["n_gauss"] >= 0)
    records["noise"] = np.where(is_known, look.known_rms, records["rms"])
    (rows,) = np.nonzero(records["n_gauss"] > 0)
    if not rows.size:
        return
    fitted, look = records[rows], look.rows(rows)
    lines = lines_of(fitted, options.line_model, noise.velocity_kms)
    left = Voxels(look.flux - baseline_of(fitted, noise) - lines, look.fitted_weight)
    fitted["noise"], is_misfit = noise_and_misfit(
        left, lines, fitted["rms"], look.known_rms, noise.rho
    )
    raise_flag(fitted, Flag.MISFIT, is_misfit)
    beside = (lines * look.absorbed).max(axis=1) > _TOUCHING * lines.max(axis=1)
    # Stars absorb under most optical lines, but unlike gas in front they hide none of the emission.
    if not (options.line_table and options.line_table.is_optical):
        raise_flag(fitted, Flag.BESIDE_ABSORPTION, beside)
    records[rows] = fitted


def settings_for(options: ProfileOptions) -> Settings:
    """Return the sampler's settings for a spectrum that may hold a line."""
    return Settings(
        max_components=options.max_components,
        always_sampled=1,  # for the maps of a single component
        always_share=0.5,
        by_evidence=options.select == "evidence",
        n_starts=6,
        target_ess=400.0,
        rival_ess=30.0,
        fading=1.0,
        least_share=0.3,
        proposal_rate=1.0,
        n_faint=3,
    )


def summarise(
    batch: Spectra, fits: Fits, options: ProfileOptions, device: Device = CPU
) -> Summaries:
    """Choose each spectrum's number of components, and measure their errors."""
    call = _summarising(batch, fits, options)
    device.run(call, len(fits.failure))
    summaries: Summaries = call.output
    return summaries


def _flags_of_data(look: Look, noise: SpectralNoise, options: ProfileOptions) -> NDArray[np.uint16]:
    """Return the flags that the data alone decide."""
    is_fitted = look.fitted_weight > 0
    wanted = ~between_windows(noise.velocity_kms, options.line_model.windows_kms)
    is_blank = is_fitted.sum(axis=1) < noise.baseline.n_powers + _MIN_FREE_CHANNELS
    is_constant = ~has_data(np.where(is_fitted, look.flux, np.nan))
    flags = (
        is_blank * int(Flag.BLANK)
        + (is_constant & ~is_blank) * int(Flag.CONSTANT)
        + look.has_infinity * int(Flag.INFINITE)
        + (~is_blank & ((look.weight == 0) & wanted).any(axis=1)) * int(Flag.CHANNELS_MISSING)
        + look.absorbed.any(axis=1) * int(Flag.ABSORPTION)
        + (look.is_own & ~is_blank & ~is_constant) * int(Flag.OWN_BASELINE)
    )
    return np.asarray(flags, np.uint16)


def _summarising(batch: Spectra, fits: Fits, options: ProfileOptions) -> Call:
    n_spectra, n_models = fits.ln_likelihood.shape
    inputs = batch, fits, options.select == "evidence"
    summaries = new_summaries(n_spectra, n_models - 1, len(options.line_model.quantities))
    return Call(summarise_range, new_summary_workspace(batch, fits), inputs, summaries)
