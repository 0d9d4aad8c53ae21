"""The posterior samples of one spectrum. A result keeps none, so the fit is repeated."""

from __future__ import annotations

import astropy.units as u
import numpy as np
from astropy.table import Table

from linenest.cube.job import load_kernels
from linenest.cube.profile.fitted import FittedSpectrum
from linenest.cube.spectrum.absorption import absorbed_channels
from linenest.cube.spectrum.decompose import settings_for, summarise
from linenest.cube.spectrum.layout import unit_of
from linenest.cube.spectrum.model import Axis, as_spectra, normalise
from linenest.cube.spectrum.readout import blocks_of, in_physical_units
from linenest.cube.spectrum.records import Flag
from linenest.errors import InputError
from linenest.samplers import make_sampler
from linenest_kernels.models.spectrum.model import BASELINE
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE
from linenest_kernels.models.spectrum.summary import N_SAMPLES


def sample_profile(fit: FittedSpectrum) -> Table:
    """Return samples of equal weight for the chosen model.

    The columns are `peak_1`, `velocity_1` and so on, numbered by the best fit's velocities, and
    the baseline's Legendre coefficients from `baseline_0`.
    """
    name = fit.name or "the spectrum"
    if fit.n_gauss < 1:
        raise InputError(f"{name} has no line, so it has no samples. Choose one with n_gauss > 0.")
    options, axis = fit.options, Axis.of(fit.velocity_kms.astype(float), fit.options.baseline_order)
    load_kernels(options, quiet=False)
    flux = np.where(np.isfinite(fit.flux), fit.flux, np.nan).astype(float)
    rho = fit.rho.astype(float)
    if Flag.ABSORPTION in fit.flags:
        flux[absorbed_channels(flux[None], rho, options.baseline_order)[0]] = np.nan
    scaled, offset, span = normalise(flux[None, axis.order])
    batch = as_spectra(scaled, axis, rho, options, floored=Flag.FLOORED in fit.flags)
    keys = np.array([fit.key], np.int64)
    fits = make_sampler(options).fit(batch, keys, settings_for(options), N_SAMPLES)
    if fits.failure[0]:
        raise InputError(f"{name}: the sampler failed when the fit was repeated. Try again.")
    m = summarise(batch, fits, options).chosen[0]  # this also labels the samples' components
    line, samples = options.line_model, fits.samples[0, m].T.astype(float)
    values = in_physical_units(line, blocks_of(samples, batch)[:, :m], axis, span)
    by_velocity = np.argsort(blocks_of(fits.best[:, m], batch)[0, :m, CENTRE])
    columns = {
        f"{quantity}_{number}": values[quantity][:, block]
        for number, block in enumerate(by_velocity, 1)
        for quantity in line.quantities
    }
    for order, coefficients in enumerate(samples[:, BASELINE : batch.n_shared].T):
        columns[f"baseline_{order}"] = coefficients * span + (offset if order == 0 else 0)
    units = [unit_of(column.rpartition("_")[0], fit.unit) for column in columns]
    return Table(columns, units=[u.Unit(unit, parse_strict="silent") for unit in units])
