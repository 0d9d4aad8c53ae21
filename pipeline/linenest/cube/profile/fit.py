"""Decomposing one spectrum, and its result."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import astropy.units as u
import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from linenest.arrays import Reals
from linenest.cube.band import Band, channels_to_fit, place_lines
from linenest.cube.noise.level import MIN_FREE_CHANNELS
from linenest.cube.options import SpectrumOptions
from linenest.cube.profile.fitted import FittedSpectrum
from linenest.cube.spectrum.layout import read_noise, read_record, write_noise, write_record
from linenest.cube.spectrum.records import record_dtype
from linenest.errors import InputError
from linenest.io.hdf5 import write_array
from linenest.lines import LINES
from linenest.lines.doppler import velocity_of
from linenest.notices import print_notes
from linenest.options.parsing import parse_options
from linenest.paths import PathLike
from linenest.plotting.look import Look
from linenest.results.base import Result
from linenest.results.file import ResultFile, UnwrittenFile, root_attributes

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

_LEAST_OPTICAL_CHANNEL_KMS = 10.0


@dataclass(frozen=True, eq=False, repr=False)
class ProfileResult(FittedSpectrum, Result[SpectrumOptions]):
    """A fitted spectrum that can be sampled, drawn and saved."""

    kind, exports = "profile", ("tables", "profile_samples")

    loaded_from: ResultFile | None = None

    def samples(self) -> Table:
        """Repeat the fit with its own seed, and return posterior samples of equal weight."""
        from linenest.cube.profile.posterior import sample_profile

        return sample_profile(self)

    def plot(
        self, path: PathLike | None = None, *, corner: bool = False, **look: Unpack[Look]
    ) -> Figure:
        """Draw the spectrum, its components, the residual and the BIC, or else the corner plot.

        The figure is saved to `path` if there is one.
        """
        from linenest.cube.profile.plots import plot_corner, plot_profile
        from linenest.plotting.figures import finish

        title = self.name
        figure = plot_corner(self, self.samples(), title) if corner else plot_profile(self, title)
        return finish(figure, path, **look)

    def table_paths(self) -> dict[str, str]:
        return {
            name: name
            for name in (
                "components",
                "models",
                "spectrum",
                *["lines"] * bool(self.options.line_model.totals),
            )
        }

    def read_table(self, path: str) -> Table:
        return getattr(self, path)

    @cached_property
    def stored(self) -> ResultFile:  # type: ignore[override]
        return self.loaded_from or UnwrittenFile(
            root_attributes(self.kind, self.options, self.name), self._write
        )

    def _write(self, file: h5py.File) -> None:
        file.attrs.update(data_unit=self.unit, key=self.key)
        write_noise(file, self.noise_model)
        write_array(file, "flux", self.flux, self.unit)
        if self.given_noise is not None:
            write_array(file, "given_noise", self.given_noise, self.unit)
        write_record(file, self.record)

    @classmethod
    def read(cls, stored: ResultFile) -> ProfileResult:
        with stored.open() as file:
            options = SpectrumOptions.model_validate_json(file.attrs["options"])
            dtype = record_dtype(options.line_model, options.max_components, len(file["baseline"]))
            return cls(
                velocity_kms=file["spectral_axis"][()],
                flux=file["flux"][()],
                unit=file.attrs["data_unit"],
                noise_model=read_noise(file),
                given_noise=file["given_noise"][()] if "given_noise" in file else None,
                record=read_record(file, dtype),
                options=options,
                name=file.attrs["input_name"],
                key=int(file.attrs["key"]),
                loaded_from=stored,
            )

    def summary(self) -> str:
        """Return a heading and the components."""
        flags = f", flags {self.flags.name}" if self.flags else ""
        if self.n_gauss < 0:
            return f"ProfileResult: not fitted{flags}"
        rms = f"{self.rms:.3g} {self.unit}".strip()
        heading = f"ProfileResult: n_gauss {self.n_gauss}, rms {rms}, S/N {self.snr:.1f}{flags}"
        components, lines = self.components, self.lines
        components.remove_columns([name for name in components.colnames if "/" in name])
        tables = [table for table in (components, lines) if len(table) and self.n_gauss]
        return "\n".join([heading, *(row for each in tables for row in each.pformat(max_width=-1))])


def fit_profile(
    velocity: ArrayLike,
    flux: ArrayLike,
    *,
    noise: ArrayLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> ProfileResult:
    """Split one spectrum into components.

    Parameters
    ----------
    velocity
        In km/s unless it is a Quantity; rising or falling. For the lines of a table it may
        also be a Quantity of wavelengths or frequencies.
    flux
        In any unit. NaN, masked channels and exact zeros are left out.
    noise
        The rms of each channel. It sets their weights; the scale is still fitted.
    quiet
        Do not print notes, or announce the one-off compilation.
    options
        The fields of `SpectrumOptions`. One spectrum shows only a strong correlation between
        channels, so give `rho` if it is known.
    """
    from linenest.cube.job import load_kernels
    from linenest.cube.noise.look import first_look
    from linenest.cube.noise.measure import measure_spectrum_noise
    from linenest.cube.noise.sample import Sample
    from linenest.cube.spectrum.decompose import decompose

    parsed = parse_options(SpectrumOptions, options)
    unit = getattr(flux, "unit", None)
    unit_text = "" if unit is None else str(unit).replace(" / ", "/")
    band, values = _as_band(velocity, unit_text, parsed), _as_floats(flux, "flux")
    _require_spectrum(band.velocity_kms, values)
    require_enough_channels(len(values), parsed)
    sigma = None if noise is None else _as_noise(noise, flux, len(values))
    relative = np.ones(len(values)) if sigma is None else sigma
    settled, notes = place_lines(band, parsed, lambda part: [(values[part], relative[part])])
    print_notes(notes, quiet=quiet)
    parsed = parsed.model_copy(update=settled)
    velocity_kms, channels, _ = channels_to_fit(band, parsed)
    values, sigma = values[channels], None if sigma is None else sigma[channels]
    sample = Sample(values[None], None if sigma is None else sigma[None])
    model = measure_spectrum_noise(sample, velocity_kms, parsed)
    parsed = parsed.model_copy(update={"baseline_order": model.baseline.order})
    load_kernels(parsed, quiet=quiet)
    look, keys = first_look(sample.flux, model, sample.sigma), np.zeros(1, np.int64)
    records = decompose(look, keys, model, parsed, skip_empty=False)
    return ProfileResult(
        velocity_kms, values, unit_text, model, records[0], parsed, given_noise=sigma
    )


def require_enough_channels(n_channels: int, options: SpectrumOptions) -> None:
    """Refuse spectra too short to show both a line and its noise."""
    if n_channels < (needed := MIN_FREE_CHANNELS + (options.baseline_order or 0)):
        raise InputError(
            f"a spectrum of {n_channels} channels is too short: a line, a baseline of order "
            f"{options.baseline_order or 0} and the noise need {needed}. Give a wider band."
        )


def _as_noise(noise: Any, flux: Any, n_channels: int) -> Reals:
    """Return the given noise in the unit of the flux, with NaN for the channels to leave out."""
    if hasattr(noise, "unit") and hasattr(flux, "unit"):
        if not noise.unit.is_equivalent(flux.unit):
            raise InputError(f"noise is in '{noise.unit}' and flux in '{flux.unit}'. Give the rms.")
        noise = noise.to(flux.unit)
    sigma = _as_floats(noise, "noise")
    if sigma.shape not in ((), (n_channels,)) or (sigma <= 0).any() or not (sigma > 0).any():
        raise InputError(
            f"noise must be one positive number, or {n_channels}: one for each channel."
        )
    return np.where(np.isfinite(sigma), sigma, np.nan) * np.ones(n_channels)


def _as_band(axis: Any, unit: str, options: SpectrumOptions) -> Band:
    """Return the channels. Those of a table's lines may be wavelengths or frequencies."""
    table, axis_unit = options.unplaced_table(), getattr(axis, "unit", None)
    line_hz = None if options.line in LINES else table.lines[0].frequency_hz
    convention = "optical" if table.is_optical else "radio"
    if axis_unit is None or axis_unit.is_equivalent(u.km / u.s):
        kms = axis if axis_unit is None else u.Quantity(axis).to_value(u.km / u.s)
        kms = _as_floats(kms, "velocity")
        is_bare = table.is_optical and axis_unit is None and kms.ndim == 1 and kms.size > 1
        if is_bare and kms.min() > 0 and np.abs(np.diff(kms)).min() < _LEAST_OPTICAL_CHANNEL_KMS:
            raise InputError(
                "velocity has no unit, so it is in km/s, but it looks like wavelengths. Attach the "
                "unit, as in wavelength * astropy.units.AA."
            )
        return Band(kms, convention, line_hz, "velocity", unit)
    if line_hz is None or not axis_unit.is_equivalent(u.Hz, u.spectral()):
        raise InputError(
            f"velocity is in '{axis_unit}', which is not a velocity. Convert it first, with "
            "astropy.units.doppler_radio or doppler_optical."
        )
    frequency_hz = _as_floats(
        u.Quantity(axis, dtype=float).to_value(u.Hz, u.spectral()), "velocity"
    )
    kind = "vacuum" if axis_unit.is_equivalent(u.m) else "frequency"
    return Band(velocity_of(frequency_hz / line_hz, convention), convention, line_hz, kind, unit)


def _as_floats(values: Any, name: str) -> NDArray[np.float64]:
    """Return a plain copy with NaN where `values` is masked."""
    try:
        plain = np.array(getattr(values, "unmasked", values), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers ({error}).") from None
    if isinstance(masked := getattr(values, "mask", None), np.ndarray):
        plain[masked] = np.nan
    return plain


def _require_spectrum(velocity_kms: Reals, flux: Reals) -> None:
    if flux.ndim != 1 or velocity_kms.shape != flux.shape:
        raise InputError(
            f"velocity has shape {velocity_kms.shape} and flux {flux.shape}. Give two "
            "one-dimensional arrays of the same length, or use fit_cube for many spectra."
        )
    steps = np.diff(velocity_kms)
    if not (np.isfinite(velocity_kms).all() and ((steps > 0).all() or (steps < 0).all())):
        raise InputError(
            "velocity must be finite and rise or fall throughout. Sort the spectrum by velocity "
            "and drop repeated channels."
        )
