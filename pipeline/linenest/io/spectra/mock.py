"""The files of `linenest mock profiles`: a normalised spectrum in each row, named by its number."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.resolution import Resolution
from linenest.io.spectra.arm import Spectrum
from linenest.io.spectra.contents import Contents, Target, no_such_target

_DATASETS = ("velocity", "flux", "error")
_PER_PROFILE = ("wavelength_aa", "fwhm_kms")


class MockFile(Contents):
    n_bytes = 2**24  # HDF5's own caches

    def __init__(self, path: Path, file: Any) -> None:
        known = {*file, *file.attrs, *(file["truth"].dtype.names if "truth" in file else ())}
        if missing := [n for n in (*_DATASETS, "ion", "z", "wavelength_aa") if n not in known]:
            raise InputError(f"{path} lacks {', '.join(missing)}. Make the mock profiles again.")
        self._label, self._flux, self._error = str(path), file["flux"], file["error"]
        self._attributes, self._truth = dict(file.attrs), file.get("truth")
        self._stretch = np.exp(file["velocity"][:].astype(np.float64) / C_KMS)
        self.n_profiles, self.z = len(self._flux), float(file.attrs["z"])

    def values(self, name: str, first: int, last: int) -> list[Any]:
        """Return a property of some profiles: a column of `/truth`, or else the whole file's."""
        if self._truth is not None and name in self._truth.dtype.names:
            values = self._truth[first:last][name].tolist()
        else:
            values = [self._attributes.get(name)] * len(range(self.n_profiles)[first:last])
        return [value.decode() if isinstance(value, bytes) else value for value in values]

    def targets(self) -> list[Target]:
        return [Target(str(row)) for row in range(self.n_profiles)]

    def arms(self, target: str | None) -> list[Spectrum]:
        name = "0" if target is None and self.n_profiles == 1 else target or ""
        if not (name.isdecimal() and len(name) < 20 and (row := int(name)) < self.n_profiles):
            raise no_such_target(self._label, target, range(self.n_profiles))
        if not (error := self._error[row]).any():
            raise InputError(f"{self._label} has no noise, so no errors. Make it with --snr.")
        rest_aa, fwhm_kms = (self.values(key, row, row + 1)[0] for key in _PER_PROFILE)
        spectrum = Spectrum.of(
            f"{self._label}[{row}]",
            rest_aa * (1.0 + self.z) * self._stretch,
            self._flux[row],
            error,
            resolution=Resolution.constant(fwhm_kms, "mock") if fwhm_kms else None,
            continuum=np.ones_like(self._stretch),
            medium="vacuum",
            target=str(row),
        )
        return [spectrum]


def open_mock_profiles(path: Path) -> MockFile | None:
    """Return the profiles of an HDF5 file, or None if it holds something else."""
    import h5py

    with ExitStack() as opened:
        try:
            # Through a stream, HDF5 takes no lock that would keep the user from rewriting the file.
            file = opened.enter_context(h5py.File(opened.enter_context(path.open("rb")), "r"))
            if file.attrs.get("kind") != "mock_profiles":
                return None
            profiles = MockFile(path, file)
        except OSError as cause:
            raise InputError(f"{path} is damaged or cut short ({cause}). Make it again.") from None
        weakref.finalize(profiles, opened.pop_all().close)
    return profiles
