"""A mock cube with its truth, and their FITS form."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from astropy.io import fits
from astropy.table import Table
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.constants import C_KMS, HI_REST_HZ
from linenest.cube.mock.options import MockCubeOptions
from linenest.lines.table import line_table
from linenest.options.line_table import LineTable
from linenest.paths import PathLike


@dataclass(frozen=True)
class TrueMaps:
    """One kind of gas as it appears in the cube; NaN where there is none."""

    intensity: Floats
    """The line's area, in the cube's unit times km/s."""
    velocity: Floats
    """Its mean, in km/s."""
    dispersion: Floats
    """Its sigma, in km/s."""

    @property
    def peak(self) -> Floats:
        """The height of a Gaussian with this area and width."""
        return self.intensity / (math.sqrt(2 * math.pi) * self.dispersion)


@dataclass(frozen=True, eq=False)
class MockCube:
    """A mock cube and what went into it."""

    options: MockCubeOptions
    data: NDArray[np.float32] = field(repr=False)
    """Shape (n_channels, ny, nx)."""
    velocity_kms: Floats = field(repr=False)
    x0: float
    """The disc's centre, in pixels counted from 0."""
    y0: float
    maps: dict[str, TrueMaps] = field(repr=False)
    """`bulk`, `cold` and `warm`; also `displaced`, `foreground` and `companion` if asked for."""
    disc: NDArray[np.bool_] = field(repr=False)
    """The pixels that the disc covers before smoothing."""
    unsmeared_velocity: Floats = field(repr=False)
    """The disc's mean velocity along each line of sight, with no beam."""
    rings: Table = field(repr=False)
    """`radius_arcsec`, `vrot`, `inc`, `pa`, `dispersion` and face-on `surface_brightness`."""
    name: str = ""
    """The file that the command wrote it to."""

    @property
    def _table(self) -> LineTable | None:
        return None if self.options.line == "hi" else line_table(self.options.line)

    @property
    def unit(self) -> str:
        if table := self._table:
            return "1e-17 erg/(s cm2 Angstrom)" if table.is_optical else "K"
        return "Jy/beam" if self.options.beam_arcsec else "Jy/pixel"

    def summary(self) -> str:
        options, band_kms = self.options, self.velocity_kms[[0, -1]]
        text = (
            f"{options.n_pixels} x {options.n_pixels} pixels, {len(self.data)} channels from "
            f"{band_kms[0]:g} to {band_kms[1]:g} km/s; a disc with a {options.rotation_curve} "
            f"rotation curve, inclination {options.inc:g} and position angle {options.pa:g}."
        )
        bulk = self.maps["bulk"]
        reach_kms = (np.abs(bulk.velocity - options.vsys) + 2 * bulk.dispersion)[self.disc].max()
        if reach_kms > (options.n_channels - 1) * options.channel_kms / 2:
            text += " Its lines run off the spectrum; more channels would hold them."
        return f"{self.name}: {text}" if self.name else text

    def hdus(self) -> fits.HDUList:
        """Return the cube, then its truth as 2D images and tables."""
        cube = fits.PrimaryHDU(self.data, self._cube_header())
        images = {"DISC": (self.disc.astype(np.uint8), "")}
        images["UNSMEARED_VELOCITY"] = self.unsmeared_velocity.astype(np.float32), "km/s"
        units = {"intensity": f"{self.unit} km/s", "velocity": "km/s", "dispersion": "km/s"}
        for kind, maps in self.maps.items():
            for name, unit in units.items():
                images[f"{kind}_{name}".upper()] = getattr(maps, name).astype(np.float32), unit
        hdus = fits.HDUList([cube])
        for name, (values, unit) in images.items():
            hdus.append(fits.ImageHDU(values, self._sky_header(unit), name=f"TRUE_{name}"))
        parameters = self.options.model_dump() | {"x0": self.x0, "y0": self.y0}
        hdus.append(fits.BinTableHDU(self.rings, name="TRUE_RINGS"))
        hdus.append(fits.BinTableHDU(Table([parameters]), name="TRUE_PARAMETERS"))
        return hdus

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        self.hdus().writeto(path, overwrite=overwrite)

    def _sky_header(self, unit: str) -> fits.Header:
        options = self.options
        cards: dict[str, float | str] = {"BUNIT": unit, "RADESYS": "ICRS"}
        for n, name, value, sign in ((1, "RA---SIN", 150.0, -1), (2, "DEC--SIN", -30.0, 1)):
            cards |= {f"CTYPE{n}": name, f"CUNIT{n}": "deg", f"CRVAL{n}": value}
            cards[f"CRPIX{n}"] = (self.x0, self.y0)[n - 1] + 1
            cards[f"CDELT{n}"] = sign * options.pixel_arcsec / 3600
        if major_deg := options.beam_arcsec / 3600:
            cards |= {"BMAJ": major_deg, "BMIN": major_deg * options.beam_axis_ratio}
            cards["BPA"] = options.beam_pa
        return fits.Header(cards | {"OBJECT": "mock galaxy", "ORIGIN": "linenest"})

    def _cube_header(self) -> fits.Header:
        header = self._sky_header(self.unit)
        header.update(CTYPE3="VRAD", CUNIT3="m/s", CRPIX3=1.0, CRVAL3=1e3 * self.velocity_kms[0])
        header.update(CDELT3=1e3 * self.options.channel_kms, RESTFRQ=HI_REST_HZ, SPECSYS="BARYCENT")
        if table := self._table:
            header["RESTFRQ"] = table.lines[0].frequency_hz
        if table and table.is_optical:
            # The channels are even in the logarithm of wavelength, as MaNGA's are.
            first_aa = 1e13 * C_KMS / header.pop("RESTFRQ") * math.exp(self.velocity_kms[0] / C_KMS)
            header.update(CTYPE3="WAVE-LOG", CUNIT3="Angstrom", CRVAL3=first_aa)
            header["CDELT3"] = first_aa * self.options.channel_kms / C_KMS
        return header
