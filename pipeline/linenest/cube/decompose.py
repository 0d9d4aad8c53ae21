"""Split a block of spectra into Gaussians, with any sampler."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linenest.cube.model import Axis, Floats, as_spectra, least_snr, normalise
from linenest.cube.options import ProfileOptions
from linenest.cube.readout import fill_records, papers_peak_snr
from linenest.cube.records import Flag, record_dtype
from linenest.cube.screen import filtered_snr
from linenest.samplers import make_sampler
from linenest_kernels.cache import cached_jit, ensure_compiled, run_compiled
from linenest_kernels.gaussians.model import Spectra
from linenest_kernels.gaussians.summary import Summaries, new_desk, new_summaries, summarise_range
from linenest_kernels.jit import OPTIONS
from linenest_kernels.workspace import Fits, Settings, new_fits

Records = NDArray[np.void]

N_SAMPLES = 512  # posterior samples behind each error
_MIN_FREE_CHANNELS = 7  # beyond the baseline's terms
# A baseline alone has a simple posterior, and empty sky needs no errors.
_BASELINE_ONLY = Settings(target_ess=20.0, tile_rate=0.0)
_NO_SAMPLING: dict[str, Any] = {
    "margin": -np.inf,
    "max_tiles": 1,
    "max_batches": 1,
    "least_share": 0.0,
}
_CLEAR = 1.6  # times the cut: noise does not take the matched filters this high


def blank_records(n_spectra: int, options: ProfileOptions) -> Records:
    """Return the records of spectra that were not fitted."""
    records = np.zeros(n_spectra, record_dtype(options.max_components, options.baseline_order))
    for name in records.dtype.names or ():
        if records[name].dtype.kind == "f":
            records[name] = np.nan
    records["n_gauss"] = -1
    return records


def warm_up(options: ProfileOptions, announce: Callable[[], None]) -> None:
    """Check that the sampler is there, and load its kernels, or announce and compile them."""
    ramp = np.arange(8.0)
    batch = as_spectra(ramp[None], Axis.of(ramp, 0), np.zeros(0), options)
    announce_once = functools.cache(announce)
    make_sampler(options).warm_up(batch, announce_once)
    arguments = _summary_arguments(batch, new_fits(1, 1, 5, 1), options)
    ensure_compiled(_compiled_summary(), arguments, announce_once)


def decompose(
    flux: NDArray[np.floating[Any]],
    velocity_kms: Floats,
    keys: NDArray[np.int64],
    rho: Floats,
    options: ProfileOptions,
    *,
    skip_empty: bool,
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
    """
    axis = Axis.of(velocity_kms, options.baseline_order)
    records = blank_records(len(flux), options)
    values = np.asarray(flux, np.float64)[:, axis.order]
    records["flags"] = _blank_out_bad_data(values, options)
    (usable,) = np.nonzero((records["flags"] & (Flag.BLANK | Flag.CONSTANT)) == 0)
    if not usable.size:
        return records
    scaled, offset, span = normalise(values[usable])

    is_empty = np.zeros(len(usable), bool)
    if skip_empty:
        is_empty = ~_might_hold_line(scaled, keys[usable], axis, rho, options)
        records["flags"][usable[is_empty]] |= np.uint16(Flag.SKIPPED_EMPTY)

    # Empty sky never goes to a Fortran sampler: a baseline alone is not worth its time.
    native = make_sampler(options.model_copy(update={"sampler": "native"}))
    for rows, settings, sampler, at_once, n_samples in (
        (np.flatnonzero(is_empty), _BASELINE_ONLY, native, len(flux), 1),
        (np.flatnonzero(~is_empty), settings_for(options), make_sampler(options), 64, N_SAMPLES),
    ):
        for first in range(0, len(rows), at_once):  # which bounds the memory that samples take
            some = rows[first : first + at_once]
            batch = as_spectra(scaled[some], axis, rho, options)
            fits = sampler.fit(batch, keys[usable[some]], settings, n_samples)
            summaries, part = summarise(batch, fits, options), records[usable[some]]
            fill_records(part, batch, fits, summaries, axis, offset[some], span[some], options)
            records[usable[some]] = part
    return records


def settings_for(options: ProfileOptions) -> Settings:
    """Return the sampler's settings for a spectrum that may hold a line."""
    return Settings(
        max_components=options.max_components,
        always_sampled=1,  # for the single-Gaussian maps
        by_evidence=options.select == "evidence",
        n_starts=6,
        rival_ess=70.0,
        least_share=0.2,
    )


def summarise(batch: Spectra, fits: Fits, options: ProfileOptions) -> Summaries:
    """Choose each spectrum's number of components, and measure their errors."""
    arguments = _summary_arguments(batch, fits, options)
    run_compiled(_compiled_summary(), *arguments)
    summaries: Summaries = arguments[-2]
    return summaries


def _might_hold_line(
    scaled: Floats, keys: NDArray[np.int64], axis: Axis, rho: Floats, options: ProfileOptions
) -> NDArray[np.bool_]:
    """Sift by matched filters, and then settle the doubtful spectra by a search alone."""
    n_valid = np.count_nonzero(~np.isnan(scaled), axis=1)
    level = least_snr(options, n_valid, rho)
    if options.method == "paper":
        # A line that passes a cut on its peak has at least that matched-filter S/N.
        level += papers_peak_snr(options)
        rho = rho[:0]
    snr = filtered_snr(np.nan_to_num(scaled), axis, rho)
    # Blanks, filled with the median, hide a little of a line beside them.
    passes = snr >= level * np.where(n_valid < len(axis.x), 0.9 * n_valid / len(axis.x), 1.0)
    if (doubtful := np.flatnonzero(passes & (snr < _CLEAR * level))).size:
        batch = as_spectra(scaled[doubtful], axis, rho, options)
        quick = options.model_copy(update={"sampler": "native", "select": "bic"})
        settings = settings_for(quick)._replace(**_NO_SAMPLING)
        fits = make_sampler(quick).fit(batch, keys[doubtful], settings, 1)
        passes[doubtful] = summarise(batch, fits, quick).chosen > 0
    return np.asarray(passes)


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


@functools.cache
def _compiled_summary() -> Any:
    return cached_jit(summarise_range, nogil=True, **OPTIONS)


def _summary_arguments(batch: Spectra, fits: Fits, options: ProfileOptions) -> tuple[Any, ...]:
    n_spectra, n_models = fits.ln_likelihood.shape
    summaries = new_summaries(n_spectra, n_models - 1)
    by_evidence = options.select == "evidence"
    return batch, fits, 0, n_spectra, by_evidence, summaries, new_desk(batch, fits)
