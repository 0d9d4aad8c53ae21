"""The files of `linenest mock profiles`: a normalised spectrum in each row, named by its number."""

from __future__ import annotations

import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from linenest.errors import InputError
from linenest.io.resolution import C_KMS, Resolution
from linenest.io.spectra.arm import Spectrum
from linenest.io.spectra.contents import Contents, Target, no_such_target

HDF5_START = b"\x89HDF"
_ATTRIBUTES, _DATASETS = ("ion", "z", "wavelength_aa"), ("velocity", "flux", "error")


class MockProfiles(Contents):
    n_bytes = 2**24  # HDF5's own caches

    def __init__(self, path: Path, file: Any) -> None:
        missing = [name for name in _ATTRIBUTES if name not in file.attrs]
        if missing := missing + [name for name in _DATASETS if name not in file]:
            raise InputError(f"{path} lacks {', '.join(missing)}. Make the mock profiles again.")
        self._label, self._flux, self._error = str(path), file["flux"], file["error"]
        self.ion, self.z = str(file.attrs["ion"]), float(file.attrs["z"])
        self.n_profiles = len(self._flux)
        centre_aa = float(file.attrs["wavelength_aa"]) * (1.0 + self.z)
        self._wave_aa = centre_aa * np.exp(file["velocity"][:].astype(np.float64) / C_KMS)
        self._fwhm_kms = float(file.attrs.get("fwhm_kms", np.nan))
        truth = file.get("truth")
        self._truth = truth if truth and "fwhm_kms" in (truth.dtype.names or ()) else None

    def targets(self) -> list[Target]:
        return [Target(str(row)) for row in range(self.n_profiles)]

    def arms(self, target: str | None) -> list[Spectrum]:
        name = "0" if target is None and self.n_profiles == 1 else target or ""
        if not (name.isdecimal() and len(name) < 20 and (row := int(name)) < self.n_profiles):
            raise no_such_target(self._label, target, range(self.n_profiles))
        fwhm_kms = self._fwhm_kms if self._truth is None else self._truth[row]["fwhm_kms"]
        spectrum = Spectrum.of(
            f"{self._label}[{row}]",
            self._wave_aa,
            self._flux[row],
            self._error[row],
            resolution=Resolution.constant(fwhm_kms, "mock") if fwhm_kms > 0 else None,
            continuum=np.ones_like(self._wave_aa),
            medium="vacuum",
            target=str(row),
        )
        return [spectrum]


def open_mock_profiles(path: Path) -> MockProfiles | None:
    """Return the profiles of an HDF5 file, or None if it holds something else."""
    import h5py

    # Through a stream, HDF5 takes no lock that would keep the user from rewriting the file.
    stream, file, profiles = path.open("rb"), None, None
    try:
        file = h5py.File(stream, "r")
        if file.attrs.get("kind") == "mock_profiles":
            profiles = MockProfiles(path, file)
            weakref.finalize(profiles, _close, file, stream)
    except OSError as cause:
        raise InputError(f"{path} is damaged or cut short ({cause}). Make it again.") from None
    finally:
        if profiles is None:
            _close(file, stream)
    return profiles


def _close(file: Any, stream: IO[bytes]) -> None:
    if file is not None:
        file.close()
    stream.close()
