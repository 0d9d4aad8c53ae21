"""The posterior samples of one spectrum. A result keeps none, so the fit is repeated."""

from __future__ import annotations

import astropy.units as u
import numpy as np
from astropy.table import Table

from linenest.cube.job import load_kernels
from linenest.cube.noise.measure import measure_spectrum_noise
from linenest.cube.noise.sample import Sample
from linenest.cube.profile.fitted import FittedSpectrum
from linenest.cube.spectrum.decompose import settings_for, summarise
from linenest.cube.spectrum.layout import unit_of
from linenest.cube.spectrum.model import Axis, as_spectra, baseline_terms, normalise
from linenest.cube.spectrum.readout import blocks_of, in_physical_units
from linenest.errors import InputError
from linenest.notices import tell
from linenest.samplers import make_sampler
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE
from linenest_kernels.models.spectrum.summary import N_SAMPLES


def sample_profile(fit: FittedSpectrum) -> Table:
    """Return samples of equal weight for the chosen model.

    The columns are `peak_1`, `velocity_1` and so on, numbered by the best fit's velocities, and
    the baseline's terms from `baseline_0` and `ripple_0`. A term that is fixed has one value.
    """
    name = fit.name or "the spectrum"
    if fit.n_gauss < 1:
        raise InputError(f"{name} has no line, so it has no samples. Choose one with n_gauss > 0.")
    options, noise = fit.options, fit.noise_model
    if not noise.was_used:
        tell(
            f"Note: {name} was fitted by an earlier release. It is sampled under today's model of "
            "the noise and the baseline, so the samples may differ from the stored fit.",
            quiet=False,
        )
        known = options.model_copy(update={"rho": tuple(noise.rho)})
        noise = measure_spectrum_noise(Sample(fit.flux[None], None), fit.velocity_kms, known)
    if fit.is_joint:
        note = f"Note: {name} was fitted with its neighbours. These samples are of it alone."
        tell(note, quiet=False)
    load_kernels(options, quiet=False)
    axis = Axis.of(noise)
    scaled = normalise(fit.look(noise), axis, noise)
    batch = as_spectra(scaled, axis, noise.rho, options)
    keys = np.array([fit.key], np.int64)
    fits = make_sampler(options).fit(batch, keys, settings_for(options), N_SAMPLES)
    if fits.failure[0]:
        raise InputError(f"{name}: the sampler failed when the fit was repeated. Try again.")
    m = summarise(batch, fits, options).chosen[0]  # this also labels the samples' components
    m = m or fit.n_gauss  # Today's model may see no line where an earlier release did.
    line, samples = options.line_model, fits.samples[0, m].T.astype(float)
    values = in_physical_units(line, blocks_of(samples, batch)[:, :m], axis, scaled.span)
    by_velocity = np.argsort(blocks_of(fits.best[:, m], batch)[0, :m, CENTRE])
    columns = {
        f"{quantity}_{number}": values[quantity][:, block]
        for number, block in enumerate(by_velocity, 1)
        for quantity in line.quantities
    }
    terms, n_powers = baseline_terms(samples, scaled).T, noise.baseline.n_powers
    for index in range(len(terms)):
        label = f"baseline_{index}" if index < n_powers else f"ripple_{index - n_powers}"
        columns[label] = terms[index]
    units = [unit_of(column.rpartition("_")[0], fit.unit) for column in columns]
    return Table(columns, units=[u.Unit(unit, parse_strict="silent") for unit in units])
