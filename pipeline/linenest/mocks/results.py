"""A file of mock profiles."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.mocks.options import MockProfileOptions
from linenest.notices import labelled
from linenest.paths import PathLike
from linenest.plotting.look import Look
from linenest.results.base import Result

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

_KEPT_BY = {"native": "keep_native", "noise_free": "keep_noise_free"}
_N_DESCRIBED, _RUN = 100_000, 500  # profiles that summaries and figures read, and how many at once


class MockProfiles(Result[MockProfileOptions]):
    """Normalised spectra of mock absorbers, and their truth. Each array is read on first use."""

    kind, options_class = "mock_profiles", MockProfileOptions

    @functools.cached_property
    def velocity(self) -> NDArray[np.float64]:
        """The pixels' centres in km/s."""
        return self["velocity"]

    def __len__(self) -> int:
        with self.stored.open() as file:
            return len(file["truth"])

    def rows(self, path: str, which: Any = ()) -> NDArray[Any]:
        if (option := _KEPT_BY.get(path.partition("/")[0])) and not getattr(self.options, option):
            flag = "--" + option.replace("_", "-")
            raise InputError(f"/{path} was not kept. Make the mocks with {flag}.")
        return super().rows(path, which)

    @functools.cached_property
    def flux(self) -> NDArray[np.float32]:
        return self.rows("flux")

    @functools.cached_property
    def error(self) -> NDArray[np.float32]:
        return self.rows("error")

    @functools.cached_property
    def noise_free(self) -> NDArray[np.float32]:
        return self.rows("noise_free")

    @functools.cached_property
    def native_velocity(self) -> NDArray[np.float64]:
        return self.rows("native/velocity")

    @functools.cached_property
    def native_flux(self) -> NDArray[np.float32]:
        """The flux at 1 km/s, before the instrument."""
        return self.rows("native/flux")

    @functools.cached_property
    def truth(self) -> Table:
        return self.read_table("truth")

    def spectrum(self, index: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return one profile's observed wavelength in Angstrom, flux and error."""
        truth, attributes = self.rows("truth", index), self.stored.attributes
        source: Any = truth if "wavelength_aa" in (truth.dtype.names or ()) else attributes
        wave_aa = source["wavelength_aa"] * (1.0 + attributes["z"]) * np.exp(self.velocity / C_KMS)
        return wave_aa, self.rows("flux", index), self.rows("error", index)

    def described(self) -> NDArray[Any]:
        """Return the truth of an even sample of the profiles, or of all if they are few."""
        with self.stored.open() as file:
            truth = file["truth"]
            step = max(_RUN, len(truth) * _RUN // _N_DESCRIBED)
            return np.concatenate([truth[at : at + _RUN] for at in range(0, len(truth), step)])

    def plot(
        self, path: PathLike | None = None, system: int | None = None, **look: Unpack[Look]
    ) -> Figure:
        """Draw some profiles and the truth of all, or just one; save to `path` if any."""
        from linenest.mocks.plots import plot_mocks, plot_one
        from linenest.plotting.figures import finish

        if system is not None and not 0 <= system < len(self):
            raise InputError(f"There is no profile {system}. Give one from 0 to {len(self) - 1}.")
        if system is None:
            return finish(plot_mocks(self, len(self), self.described()), path, **look)
        return finish(plot_one(self, system), path, **look)

    def summary(self) -> str:
        """Return what the profiles are, and how they were observed."""
        truth, attributes = self.described(), self.stored.attributes
        fwhm = (
            truth["fwhm_kms"] if "fwhm_kms" in (truth.dtype.names or ()) else attributes["fwhm_kms"]
        )
        blur = f"FWHM {_span(fwhm)} km/s" if np.any(fwhm) else "unconvolved"
        lines = {
            "Shapes": f"from {self.name}",
            "log N": _span(truth["logn"]),
            "dv90": _percentiles(truth["dv90"], "km/s"),
            "Rest EW": _percentiles(truth["ew_rest"], "Angstrom"),
            "Pixels": f"{self.velocity.size:,} of {attributes['pixel_kms']:.4g} km/s, from "
            f"{self.velocity[0]:.0f} to {self.velocity[-1]:.0f}; {blur}",
            "S/N": "no noise" if self.options.no_noise else f"{_span(truth['snr'])} in a pixel",
            "Result": str(self.stored.path or ""),
        }
        names = attributes["lines"].replace(",", ", ")
        return labelled(f"{len(self):,} mock profiles of {names} at z = {attributes['z']:g}", lines)


def _span(values: Any) -> str:
    return " to ".join(dict.fromkeys(f"{end:.4g}" for end in (np.min(values), np.max(values))))


def _percentiles(values: NDArray[Any], unit: str) -> str:
    low, median, high = (float(f"{value:.3g}") for value in np.percentile(values, [16, 50, 84]))
    return f"median {median:g} {unit}; 68% from {low:g} to {high:g}"
