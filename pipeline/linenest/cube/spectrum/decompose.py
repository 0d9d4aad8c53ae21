"""Split a block of spectra into components, with any sampler."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats, Records
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.model import Axis, as_spectra, normalise
from linenest.cube.spectrum.readout import fill_records
from linenest.cube.spectrum.records import Flag, record_dtype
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


def blank_records(n_spectra: int, options: ProfileOptions) -> Records:
    """Return the records of spectra that were not fitted."""
    records = np.zeros(
        n_spectra, record_dtype(options.line_model, options.max_components, options.baseline_order)
    )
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
    axis = Axis.of(ramp, options.baseline_order or 0)
    batch, settings = as_spectra(ramp[None], axis, rho, options), settings_for(options)
    if options.sampler != "native":
        make_sampler(options).warm_up(batch, once)
    sampler = NativeSampler(options, device, keeps_samples=True)
    sampler.warm_up(batch, once, settings)
    no_fits = sampler.fit(batch, np.zeros(0, np.int64), settings, N_SAMPLES)
    device.load(_summarising(batch, no_fits, options), once)
    device.load(screening(ramp[None], axis, rho), once)


def decompose(
    flux: NDArray[np.floating[Any]],
    velocity_kms: Floats,
    keys: NDArray[np.int64],
    rho: Floats,
    options: ProfileOptions,
    *,
    skip_empty: bool,
    floored: bool = False,
    device: Device = CPU,
) -> Records:
    """Return one record for each row of `flux`.

    Parameters
    ----------
    flux
        Shape (n_spectra, n_channels), in any unit, with NaN for blanks.
    velocity_kms
        Of each channel, all different, in any order.
    keys
        Integers that seed the fits, so that a spectrum's result does not depend on its block.
    rho
        Correlation of the noise between channels 1, 2, ... apart.
    skip_empty
        Fit only a baseline where matched filters find no line. It needs evenly spaced channels.
    floored
        Keep the baseline from sinking under the whole spectrum.
    """
    axis = Axis.of(velocity_kms, options.baseline_order)
    records = blank_records(len(flux), options)
    values = np.asarray(flux, np.float64)[:, axis.order]
    records["flags"] = _blank_out_bad_data(values, options)
    (usable,) = np.nonzero((records["flags"] & (Flag.BLANK | Flag.CONSTANT)) == 0)
    if not usable.size:
        return records
    scaled, offset, span = normalise(values[usable])
    quick_test = np.full(len(usable), CLEAR)
    if skip_empty:
        quick_test = judge(scaled, axis, rho, options, device)
    block = _Block(scaled, offset, span, keys[usable], quick_test, records["flags"][usable])

    def fit(is_wanted: NDArray[np.bool_], n_samples: int, how: ProfileOptions) -> None:
        size = 1 + len(axis.basis) + len(options.line_model.parameters) * options.max_components
        bytes_each = 4 * n_samples * size * (options.max_components + 1)
        rows, at_once = np.flatnonzero(is_wanted), max(device.sample_bytes // bytes_each, 1)
        for first in range(0, len(rows), at_once):
            some = rows[first : first + at_once]
            part = _Block._make(np.asarray(column)[some] for column in block)
            batch = as_spectra(part.scaled, axis, rho, how, floored=floored)
            batch = batch._replace(quick_test=part.quick_test)
            records[usable[some]] = _fit(part, batch, axis, n_samples, how, device)

    # Empty sky never goes to a Fortran sampler: a baseline alone is not worth its time.
    native = options.model_copy(update={"sampler": "native"})
    fit(quick_test == EMPTY, 1, native)
    if options.sampler != "native":
        fit(quick_test == DOUBTFUL, 1, native)
    fit((records["flags"][usable] & Flag.SKIPPED_EMPTY) == 0, N_SAMPLES, options)
    return records


class _Block(NamedTuple):
    """Normalised spectra, and what is known of each before its fit."""

    scaled: Floats
    offset: Floats
    span: Floats
    keys: Ints
    quick_test: Ints
    flags: NDArray[np.uint16]


def _fit(
    block: _Block,
    batch: Spectra,
    axis: Axis,
    n_samples: int,
    options: ProfileOptions,
    device: Device,
) -> Records:
    settings, records = settings_for(options), blank_records(len(block.keys), options)
    records["flags"] = block.flags
    if options.sampler == "native":
        sampler = NativeSampler(options, device, keeps_samples=True)
        fits = sampler.fit(batch, block.keys, settings, n_samples)
        records["flags"][fits.method[:, 1] == Method.NOT_FITTED] |= np.uint16(Flag.SKIPPED_EMPTY)
    else:
        fits = make_sampler(options).fit(batch, block.keys, settings, n_samples)
    summaries = summarise(batch, fits, options, device)
    fill_records(records, batch, fits, summaries, axis, block.offset, block.span, options)
    return records


def settings_for(options: ProfileOptions) -> Settings:
    """Return the sampler's settings for a spectrum that may hold a line."""
    return Settings(
        max_components=options.max_components,
        always_sampled=1,  # for the maps of a single component
        by_evidence=options.select == "evidence",
        n_starts=6,
        rival_ess=70.0,
        least_share=0.2,
    )


def summarise(
    batch: Spectra, fits: Fits, options: ProfileOptions, device: Device = CPU
) -> Summaries:
    """Choose each spectrum's number of components, and measure their errors."""
    call = _summarising(batch, fits, options)
    device.run(call, len(fits.failure))
    summaries: Summaries = call.output
    return summaries


def _blank_out_bad_data(values: Floats, options: ProfileOptions) -> NDArray[np.uint16]:
    """Replace infinities by NaN, and return the flags that the data alone decide."""
    is_infinite = np.isinf(values)
    values[is_infinite] = np.nan
    n_valid = np.count_nonzero(~np.isnan(values), axis=1)
    is_blank = n_valid < options.baseline_order + 1 + _MIN_FREE_CHANNELS
    is_constant = np.fmax.reduce(values, axis=1) == np.fmin.reduce(values, axis=1)
    flags = (
        is_blank * int(Flag.BLANK)
        + (is_constant & ~is_blank) * int(Flag.CONSTANT)
        + is_infinite.any(axis=1) * int(Flag.INFINITE)
        + (~is_blank & (n_valid < values.shape[1])) * int(Flag.CHANNELS_MISSING)
    )
    return np.asarray(flags, np.uint16)


def _summarising(batch: Spectra, fits: Fits, options: ProfileOptions) -> Call:
    n_spectra, n_models = fits.ln_likelihood.shape
    inputs = batch, fits, options.select == "evidence"
    summaries = new_summaries(n_spectra, n_models - 1, len(options.line_model.quantities))
    return Call(summarise_range, new_summary_workspace(batch, fits), inputs, summaries)
