"""What a result keeps of its cube: the axes, the beam and the noise correlation."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import h5py
import numpy as np
from astropy.io.fits import Header
from astropy.wcs import WCS

from linenest.cube.baseline import Floats
from linenest.cube.cube_noise import CubeNoise
from linenest.cube.noise import correlation_factor
from linenest.io.beam import Beam
from linenest.io.cube import Cube
from linenest.io.hdf5 import write_array


@dataclass(frozen=True, eq=False)
class CubeHeader:
    """The fields mean what they do in `Cube` and `CubeNoise`."""

    velocity_kms: Floats
    convention: str
    frame: str | None
    rest_frequency_hz: float | None
    unit: str
    beam: Beam | None
    pixel_arcsec: float | None
    sky_cards: str | None
    rho: Floats
    pixels_per_independent_beam: float

    @classmethod
    def of(cls, cube: Cube, noise: CubeNoise) -> CubeHeader:
        return cls(
            velocity_kms=cube.velocity_kms,
            convention=cube.convention,
            frame=cube.frame,
            rest_frequency_hz=cube.rest_frequency_hz,
            unit=cube.unit,
            beam=cube.beam,
            pixel_arcsec=cube.pixel_arcsec,
            sky_cards=cube.sky_cards,
            rho=noise.rho,
            pixels_per_independent_beam=noise.pixels_per_independent_beam,
        )

    @property
    def channel_kms(self) -> float:
        return float(np.median(np.abs(np.diff(self.velocity_kms))))

    @property
    def wcs(self) -> WCS | None:
        cards = self.sky_cards
        return None if cards is None else WCS(Header.fromstring(cards), fix=False)

    def write(self, file: h5py.File) -> None:
        file.attrs["data_unit"] = self.unit
        axis = write_array(file, "spectral_axis", self.velocity_kms, "km/s")
        for name in ("convention", "frame", "rest_frequency_hz"):
            if (value := getattr(self, name)) is not None:
                axis.attrs[name] = value
        write_array(file, "noise_correlation", self.rho).attrs.update(
            k=correlation_factor(self.rho),
            pixels_per_independent_beam=self.pixels_per_independent_beam,
        )
        if self.beam is not None:
            file.create_group("beam").attrs.update(asdict(self.beam))
        if self.sky_cards is not None:
            write_array(file, "sky_wcs", self.sky_cards)
        if self.pixel_arcsec is not None:
            file.attrs["pixel_arcsec"] = self.pixel_arcsec

    @classmethod
    def read(cls, file: h5py.File) -> CubeHeader:
        axis, noise = file["spectral_axis"], file["noise_correlation"]
        return cls(
            velocity_kms=axis[()],
            convention=axis.attrs["convention"],
            frame=axis.attrs.get("frame"),
            rest_frequency_hz=axis.attrs.get("rest_frequency_hz"),
            unit=file.attrs["data_unit"],
            beam=Beam(**file["beam"].attrs) if "beam" in file else None,
            pixel_arcsec=file.attrs.get("pixel_arcsec"),
            sky_cards=file["sky_wcs"].asstr()[()] if "sky_wcs" in file else None,
            rho=noise[()],
            pixels_per_independent_beam=noise.attrs["pixels_per_independent_beam"],
        )
