"""One spectrum with its fit, as curves and as tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np

from linenest.arrays import Reals
from linenest.cube.noise.look import Look, first_look
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import SpectrumOptions
from linenest.cube.spectrum.layout import unit_of
from linenest.cube.spectrum.records import Flag, baseline_of
from linenest.io.units import times
from linenest.lines.model import label_of

if TYPE_CHECKING:
    from astropy.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class FittedSpectrum:
    """One spectrum and its components. `record` has every field that a cube's pixel has."""

    velocity_kms: Reals
    flux: Reals
    unit: str
    noise_model: SpectralNoise
    record: np.void
    options: SpectrumOptions
    name: str = ""
    key: int = 0
    """Seeds the fit, with the options' seed. In a cube it is y * nx + x."""
    classes: tuple[str, ...] = ()
    """Those of each component, for a pixel of a cube."""
    given_noise: Reals | None = None
    is_joint: bool = False
    """Whether it is a pixel of a cube that was fitted together with its neighbours."""

    @property
    def rho(self) -> Reals:
        return self.noise_model.rho

    @property
    def noise(self) -> Reals:
        """The noise of each channel; infinite where the fit left it out."""
        weight = self.look().fitted_weight[0]
        return np.where(weight > 0, self.record["noise"] / np.where(weight > 0, weight, 1), np.inf)

    def look(self, noise_model: SpectralNoise | None = None) -> Look:
        """Return the spectrum as its fit saw it, or as it appears under another model."""
        sigma = None if self.given_noise is None else self.given_noise[None]
        return first_look(self.flux[None], noise_model or self.noise_model, sigma)

    @property
    def n_gauss(self) -> int:
        """The chosen number of components; 0 for no line, -1 for not fitted."""
        return int(self.record["n_gauss"])

    @property
    def flags(self) -> Flag:
        return Flag(int(self.record["flags"]))

    @property
    def rms(self) -> float:
        return float(self.record["rms"])

    @property
    def snr(self) -> float:
        """The best fit's peak over `rms`."""
        return float(self.record["snr"])

    @property
    def components(self) -> Table:
        """A row per component, by velocity: intensity, peak, velocity, dispersion and errors."""
        return self._table(self.options.line_model.fields, max(self.n_gauss, 0))

    @property
    def lines(self) -> Table:
        """A row for each line and usual ratio of a multiplet, of all components together.

        A line's value is its flux if it is optical, and otherwise its intensity.
        """
        from astropy.table import Table

        line, rows = self.options.line_model, []
        for name in line.totals:
            factor, unit = 1.0, unit_of(name, self.unit)
            if unit and (per_kms := line.flux_per_kms()):
                factor, unit = per_kms[0], times(self.unit, per_kms[1])
            value, error = (
                factor * float(self.record[f"total_{name}{end}"]) for end in ("", "_err")
            )
            rows.append((label_of(name), value, error, unit))
        table = Table(
            rows=rows or None,
            names=("name", "value", "error", "unit"),
            dtype=(str, float, float, str),
        )
        table["value"].format, table["error"].format = ".6g", ".2g"
        return table

    @property
    def models(self) -> Table:
        """A row per number of components, from 0: BIC, best likelihood and evidence."""
        names = ["bic", "ln_likelihood", "ln_evidence", "ln_evidence_err", "method"]
        return self._table(names, None)

    @property
    def spectrum(self) -> Table:
        """A row per channel: velocity, flux, model, residual, baseline, each component, noise."""
        from astropy.table import Table

        fluxes = {"flux": self.flux, "model": self.model, "residual": self.flux - self.model}
        fluxes["baseline"] = self.baseline
        for number, curve in enumerate(self.curves(self.velocity_kms), 1):
            fluxes[f"component_{number}"] = curve
        fluxes["noise"] = self.noise
        units = dict.fromkeys(fluxes, u.Unit(self.unit, parse_strict="silent"))
        return Table({"velocity": self.velocity_kms * u.km / u.s} | fluxes, units=units)

    @property
    def baseline(self) -> Reals:
        """The baseline in each channel."""
        return baseline_of(self.record, self.noise_model)

    @property
    def model(self) -> Reals:
        """The baseline plus all components, in each channel."""
        return np.asarray(self.baseline + self.curves(self.velocity_kms).sum(axis=0))

    def curves(self, velocity_kms: Reals) -> Reals:
        """Return each component at the given velocities, shape (n_gauss, n_velocities)."""
        line, count = self.options.line_model, max(self.n_gauss, 0)
        values = {name: self.record[name][:count, None] for name in line.parameters}
        return np.asarray(line.evaluate(velocity_kms, values))

    def _table(self, names: list[str], n_rows: int | None) -> Table:
        from astropy.table import Table

        table = Table({name: self.record[name][:n_rows] for name in names})
        for name in names:
            if unit := unit_of(name, self.unit):
                table[name].unit = u.Unit(unit, parse_strict="silent")
            table[name].format = ".2g" if name.endswith("_err") else ".6g"
        return table
