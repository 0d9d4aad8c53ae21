"""What a result keeps of its cube: the axes, the beam and the model of its noise."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields

import h5py

from linenest.arrays import Reals
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.model import CubeNoise, SpectralNoise
from linenest.cube.spectrum.layout import read_noise, write_noise
from linenest.io.cube import CubeFacts
from linenest.io.fits.beam import Beam
from linenest.io.hdf5 import printable, write_array


@dataclass(frozen=True, eq=False)
class CubeHeader(CubeFacts):
    """A cube's facts, with those of its noise, which mean what they do in `CubeNoise`."""

    noise: SpectralNoise
    pixels_per_independent_beam: float

    @property
    def rho(self) -> Reals:
        return self.noise.rho

    @classmethod
    def of(cls, cube: CubeFacts, noise: CubeNoise) -> CubeHeader:
        return cls(
            **{item.name: getattr(cube, item.name) for item in fields(CubeFacts)},
            noise=noise.spectral,
            pixels_per_independent_beam=noise.pixels_per_independent_beam,
        )

    def write(self, file: h5py.File) -> None:
        file.attrs["data_unit"] = self.unit
        write_noise(file, self.noise)
        axis = file["spectral_axis"]
        for name in ("convention", "frame", "rest_frequency_hz"):
            if (value := getattr(self, name)) is not None:
                axis.attrs[name] = value
        file["noise_correlation"].attrs.update(
            k=correlation_factor(self.rho),
            pixels_per_independent_beam=self.pixels_per_independent_beam,
        )
        if self.beam is not None:
            file.create_group("beam").attrs.update(asdict(self.beam))
        if self.sky_cards is not None:
            write_array(file, "sky_wcs", self.sky_cards)
        if self.pixel_arcsec is not None:
            file.attrs["pixel_arcsec"] = self.pixel_arcsec
        if self.object_name is not None:
            file.attrs["object_name"] = printable(self.object_name)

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
            object_name=file.attrs.get("object_name"),
            noise=read_noise(file),
            pixels_per_independent_beam=noise.attrs["pixels_per_independent_beam"],
        )
