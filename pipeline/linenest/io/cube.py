"""A spectral cube, read in parts. Astropy is needed to open one, but not to read it in a worker."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linenest.arrays import Indices, Singles
from linenest.errors import InputError
from linenest.io.fits.beam import Beam, parse_beam, read_beam
from linenest.io.stored import Closing, Volume
from linenest.io.units import mend_brightness
from linenest.paths import PathLike

if TYPE_CHECKING:
    from astropy.wcs import WCS

    from linenest.io.fits.image import FitsImage

ALL = slice(None)


@dataclass(frozen=True, eq=False)
class CubeFacts:
    """What a cube's values mean and where they lie. A result keeps these."""

    velocity_kms: NDArray[np.float64] = field(repr=False)
    """One per channel, in file order, rising or falling."""
    convention: str
    """`radio`, `optical` or `relativistic`."""
    frame: str | None
    """A FITS SPECSYS value such as `BARYCENT`, or None if the file does not say."""
    rest_frequency_hz: float | None
    unit: str
    beam: Beam | None
    pixel_arcsec: float | None
    """Side of a square with a pixel's area; None with no sky WCS."""
    sky_cards: str | None = field(repr=False)
    """The two-axis sky WCS as FITS header text; None with no sky WCS."""
    object_name: str | None

    @property
    def channel_kms(self) -> float:
        """The median channel width, always positive."""
        return float(np.median(np.abs(np.diff(self.velocity_kms))))

    @property
    def pixels_per_beam(self) -> float | None:
        if self.beam is None or self.pixel_arcsec is None:
            return None
        return self.beam.area_arcsec2 / self.pixel_arcsec**2

    @property
    def wcs(self) -> WCS | None:
        from linenest.io.fits.sky import wcs_of

        return wcs_of(self.sky_cards)


@dataclass(frozen=True, eq=False)
class GivenNoise(Closing):
    """The standard deviation of a cube's voxels; NaN where it is blank or not positive."""

    name: str
    volume: Volume | None = field(repr=False)  # None for one number, which is then `factor`
    lookup: tuple[Indices, Indices, Indices] = field(repr=False)
    """For each channel, row and column of the cube: the volume's."""
    power: float = 1.0
    factor: float = 1.0

    def read(self, y: slice = ALL, x: slice = ALL) -> Singles:
        """Return the noise of `cube.read(y, x)`."""
        return self._sigma(self.values(ALL, y, x))

    def read_pixels(self, y: ArrayLike, x: ArrayLike) -> Singles:
        """Return the noise of `cube.read_pixels(y, x)`."""
        channels, rows, columns = self.lookup
        if self.volume is None:
            return self._sigma(np.ones((channels.size, np.size(y))))
        spectra = self.volume.spectra(rows[np.ravel(y)], columns[np.ravel(x)], np.float64)
        return self._sigma(spectra[channels])

    def values(self, channels: slice, y: slice, x: slice) -> np.ndarray:
        """Return what is stored for a box of the cube."""
        wanted = [axis[part] for axis, part in zip(self.lookup, (channels, y, x), strict=True)]
        if self.volume is None:
            return np.ones([axis.size for axis in wanted])
        k, j, i = (slice(axis.min(), axis.max() + 1) for axis in wanted)
        block = self.volume.block(k, j, i, np.float64)  # a variance may not fit in float32
        return block[np.ix_(*(axis - axis.min() for axis in wanted))]

    def checksum(self) -> str:
        return repr(self.factor) if self.volume is None else self.volume.stored.checksum()

    def close(self) -> None:
        if self.volume is not None:
            self.volume.stored.close()

    def _sigma(self, values: np.ndarray) -> Singles:
        usable = np.where((values > 0) & np.isfinite(values), values, np.nan)
        return np.asarray(self.factor * usable ** (1 / self.power), np.float32)


@dataclass(frozen=True, eq=False)
class Cube(CubeFacts, Closing):
    """A cube as (channel, y, x), with blanks as NaN. A pickled copy holds no data.

    Use it in a `with` block, or call `close`, to remove the unpacked copy of a compressed file.
    Copies sent to workers can read for as long as the original is open.
    """

    name: str
    notes: tuple[str, ...]
    """What the user should be told about how the file was read."""
    volume: Volume = field(repr=False)
    image: FitsImage = field(repr=False)
    """The header as it was read. A pickled copy lacks it, so that workers need no astropy."""
    noise: GivenNoise | None = None
    """The noise that came with it, if that was opened too."""
    axis_kind: str = "velocity"
    """What the file's axis holds: `velocity`, `frequency`, or wavelengths in `air` or `vacuum`."""
    first_channel: int = 0
    """The file's channel that is the first here."""
    settled: dict[str, Any] = field(default_factory=dict, repr=False)
    """Options that were settled when its channels were chosen."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"image": None}

    @property
    def shape(self) -> tuple[int, int, int]:
        """(n_channels, ny, nx)."""
        return self.volume.shape

    def read(self, y: slice = ALL, x: slice = ALL) -> NDArray[np.float32]:
        """Return all channels of a box, shape (n_channels, ny, nx)."""
        return self.volume.block(ALL, y, x)

    def read_channels(self, channels: slice, y: slice = ALL, x: slice = ALL) -> NDArray[np.float32]:
        """Return a range of channel planes, shape (n_chosen, ny, nx)."""
        return self.volume.block(channels, y, x)

    def read_pixels(self, y: ArrayLike, x: ArrayLike) -> NDArray[np.float32]:
        """Return the spectra at the pixels (y[i], x[i]), shape (n_channels, n_pixels)."""
        return self.volume.spectra(np.ravel(y).astype(np.intp), np.ravel(x).astype(np.intp))

    def checksum(self) -> str:
        """Return a SHA-256 of header and data; for a primary HDU, that of the unzipped file."""
        return self.volume.stored.checksum()

    def close(self) -> None:
        self.volume.close()
        if self.noise is not None:
            self.noise.close()


def open_cube(
    source: Any,
    *,
    convention: str | None = None,
    rest_frequency: Any = None,
    line_hz: float | None = None,
    beam: Any = None,
    scratch: PathLike | None = None,
) -> Cube:
    """Open a cube and check it, reading no more than is needed to find a value that is not blank.

    Parameters
    ----------
    source
        A path (optionally ending in `[HDU]`), an HDU, an HDUList or a SpectralCube.
    convention
        `radio`, `optical` or `relativistic`. By default a velocity axis keeps its own, a frequency
        axis becomes radio velocity and a wavelength axis optical velocity.
    rest_frequency
        Replaces the header's: a number in Hz, text such as `1420.405MHz`, or a Quantity.
    line_hz
        The rest frequency, should there be no other.
    beam
        Replaces the header's: major and minor FWHM in arcsec, and position angle in degrees.
    scratch
        Folder for the plain copy of a compressed or in-memory cube, which every worker must be
        able to see (default: the system's temporary folder).
    """
    from linenest.io.fits.axes import describe_axes, find_axes
    from linenest.io.fits.image import opened_image
    from linenest.io.fits.sky import pixel_size_arcsec, read_sky_header
    from linenest.io.fits.spectral_axis import read_spectral_axis

    with opened_image(source, 3, scratch) as image:
        axes = find_axes(image)
        if axes.spectral is None or image.lengths[axes.spectral] < 2:
            raise InputError(
                f"it has no spectral axis with several channels ({describe_axes(image)}). Give a "
                "cube with an axis whose CTYPE is a frequency, velocity or wavelength."
            )
        spectral = read_spectral_axis(image, axes.spectral, convention, rest_frequency, line_hz)
        notes = [*axes.notes, *spectral.notes]
        unit = mend_brightness(image.cards.get("BUNIT", ""), str(image.cards.get("TEMPSCAL", "")))
        volume, unit = _in_float32_range(axes.volume(image), unit, notes)
        sky = read_sky_header(image, axes)
        pixel_arcsec = pixel_size_arcsec(sky, volume.shape[1:])
        if sky is None:
            notes.append("The header has no sky coordinates, so sizes on the sky are unknown.")
        return Cube(
            name=image.name,
            velocity_kms=spectral.velocity_kms,
            convention=spectral.convention,
            frame=spectral.frame,
            rest_frequency_hz=spectral.rest_frequency_hz,
            unit=unit,
            beam=read_beam(image, pixel_arcsec, notes) if beam is None else parse_beam(beam),
            pixel_arcsec=pixel_arcsec,
            sky_cards=None if sky is None else sky.tostring(),
            object_name=str(image.cards.get("OBJECT", "")).strip() or None,
            notes=tuple(notes),
            volume=volume,
            image=image,
            axis_kind=spectral.kind,
        )


def _in_float32_range(volume: Volume, unit: str, notes: list[str]) -> tuple[Volume, str]:
    """Move a power of ten into the unit if the values would overflow or vanish in float32."""
    exponent = round(math.log10(_magnitude(volume)))
    if abs(exponent) <= 30:
        return volume, unit
    stored, factor = volume.stored, 10.0**-exponent
    stored = replace(stored, scale=stored.scale * factor, zero=stored.zero * factor)
    unit = f"1e{exponent} {unit}".strip()
    notes.append(f"Values are given in units of {unit}.")
    return replace(volume, stored=stored), unit


def _magnitude(volume: Volume) -> float:
    """Return the largest size among the values, read only until one fits in float32."""
    largest = 0.0
    for box in [(slice(1), slice(64), slice(64)), *volume.boxes()]:  # a corner will mostly do
        for plane in volume.block(*box, dtype=np.float64):
            largest = float(np.max(np.abs(plane), where=np.isfinite(plane), initial=largest))
            if largest > 1e-30:
                return largest
    if largest == 0.0:
        raise InputError(
            "every value is blank or zero. Check the step that made or masked the cube."
        )
    return largest
