"""A 2D velocity field with its errors, and its reprojection onto another sky grid."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage

from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.errors import InputError, naming
from linenest.io.cube import ALL
from linenest.io.fits.axes import Axes, describe_axes, find_axes
from linenest.io.fits.beam import Beam, parse_beam, read_beam
from linenest.io.fits.image import FitsImage, opened_image
from linenest.io.fits.sky import matching_pixels, pixel_size_arcsec, read_sky_header
from linenest.io.fits.spectral_axis import convert_convention, header_rest_hz, stated_convention
from linenest.io.units import mend_unit

_BLANK_MARKERS = (-999.0, -999.9, -999.99, -9999.0, -99999.0, -999999.0, -32768.0)
# No galaxy's field spans more than this many km/s, and few span fewer m/s.
_WIDEST_FIELD_KMS = 3000.0
_SPEEDS = (u.km / u.s, u.m / u.s)


@dataclass(frozen=True, eq=False)
class VelocityField:
    """Velocities of shape (ny, nx). A pixel is NaN in both arrays or in neither."""

    name: str
    velocity_kms: Floats = field(repr=False)
    error_kms: Floats | None = field(repr=False)
    sky_header: fits.Header | None = field(repr=False)
    beam: Beam | None
    convention: str | None
    """`radio`, `optical` or `relativistic`; None if the file does not say."""
    checksum: str
    notes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.velocity_kms.shape[0], self.velocity_kms.shape[1]

    @property
    def wcs(self) -> WCS | None:
        return None if self.sky_header is None else WCS(self.sky_header, fix=False)

    @property
    def pixel_arcsec(self) -> float | None:
        return pixel_size_arcsec(self.sky_header, self.shape)


def read_field(source: Any, errors: Any = None, *, beam: Any = None) -> VelocityField:
    """Read a velocity field and, optionally, its 1-sigma errors, each from a path or an HDU.

    Pixels whose error is blank, infinite or not positive are left out. `beam` replaces the
    header's, as in `open_cube`.
    """
    with opened_image(source, 2) as image, image.stored:
        notes: list[str] = []
        axes, values = _read_plane(image)
        values = _blank_zeros(values, notes)
        if not np.isfinite(values).any():
            raise InputError("every pixel is blank. Check the step that made or masked the field.")
        kms_per_unit, zero_kms = _unit_to_kms(image) or _guess_unit(values, notes)
        velocity_kms = zero_kms + kms_per_unit * values
        velocity_kms[np.abs(velocity_kms) >= C_KMS] = np.nan
        if not np.isfinite(velocity_kms).any():
            raise InputError("every velocity exceeds the speed of light. Correct BUNIT.")
        sky = read_sky_header(image, axes)
        pixel_arcsec = pixel_size_arcsec(sky, values.shape)
        result = VelocityField(
            name=image.name,
            velocity_kms=velocity_kms,
            error_kms=None,
            sky_header=sky,
            beam=read_beam(image, pixel_arcsec, notes) if beam is None else parse_beam(beam),
            convention="radio" if zero_kms else stated_convention(image.cards),
            checksum=image.stored.checksum(),
            notes=tuple(notes),
        )
    return result if errors is None else _with_errors(result, errors, abs(kms_per_unit))


def read_intensity(source: Any, velocity: VelocityField) -> Floats:
    """Read a map of the line's brightness, in any unit, onto the grid of its velocity field."""
    with opened_image(source, 2) as image, image.stored:
        axes, values = _read_plane(image, largest=np.inf)
        if u.Unit(mend_unit(image.cards.get("BUNIT", "")), parse_strict="silent") in _SPEEDS:
            raise InputError("it holds velocities. Give a map of intensity, such as moment 0.")
        intensity = _onto(velocity, values, read_sky_header(image, axes))
        if np.mean(intensity[np.isfinite(velocity.velocity_kms)] > 0) < 0.5:
            raise InputError(
                f"it is blank or negative in most pixels of {velocity.name}. Give the intensity "
                "of the same line, such as its moment 0."
            )
    return intensity


def reproject_field(
    source: VelocityField, wcs: WCS | None, shape: tuple[int, int], convention: str | None = None
) -> VelocityField:
    """Return the field on an (ny, nx) sky grid, and in `convention` if its own is known."""
    with naming(source.name):
        velocity_kms = _resample(source.velocity_kms, source.wcs, wcs, shape)
    error_kms, notes = source.error_kms, source.notes
    if error_kms is not None:
        error_kms = _resample(error_kms, source.wcs, wcs, shape)
    if source.convention and convention and convention != source.convention:
        velocity_kms = convert_convention(velocity_kms, source.convention, convention)
        notes += (f"The field's {source.convention} velocities were converted to {convention}.",)
    return replace(
        source,
        velocity_kms=velocity_kms,
        error_kms=error_kms,
        sky_header=None if wcs is None else wcs.to_header(),
        convention=source.convention and (convention or source.convention),
        notes=notes,
    )


def _read_plane(image: FitsImage, largest: float = 1e20) -> tuple[Axes, Floats]:
    axes = find_axes(image)
    volume = axes.volume(image)
    if volume.shape[0] > 1 or axes.unnamed is not None:
        raise InputError(
            f"this is a cube ({describe_axes(image)}). Give a 2D map, such as its moment 1."
        )
    values = volume.block(ALL, ALL, ALL, np.float64)[0]
    markers = [*_BLANK_MARKERS, *np.array(_BLANK_MARKERS, np.float32)]
    values[np.isin(values, markers) | ~(np.abs(values) < largest)] = np.nan
    return axes, values


def _blank_zeros(values: Floats, notes: list[str]) -> Floats:
    """Take exact zeros for blanks if they are too many, or too far off, to be velocities."""
    zeros, others = values == 0, values[np.abs(values) > 0]
    is_crossed = others.size > 0 and others.min() < 0 < others.max()
    # A noise-free field at rest is zero along its minor axis, a line across the image.
    if zeros.sum() > (max(values.shape) if is_crossed else 0):
        notes.append(f"{zeros.sum()} pixels are exactly zero and are taken as blank.")
        return np.where(zeros, np.nan, values)
    return values


def _unit_to_kms(image: FitsImage) -> tuple[float, float] | None:
    """Return (a, b) such that km/s = a * value + b, or None if there is no BUNIT."""
    if not (text := mend_unit(image.cards.get("BUNIT", ""))):
        return None
    unit = u.Unit(text, parse_strict="silent")
    if unit.is_equivalent(u.km / u.s):
        return float(unit.to(u.km / u.s)), 0.0
    if not unit.is_equivalent(u.Hz):
        raise InputError(
            f"its unit is {text!r}, which is not a velocity. Give a velocity map, or set BUNIT to "
            "'km/s' or 'm/s'."
        )
    if (rest_hz := header_rest_hz(image.cards)) is None:
        raise InputError(
            "it holds frequencies but gives no rest frequency. Set RESTFRQ in the header, in Hz."
        )
    return -C_KMS * float(unit.to(u.Hz)) / rest_hz, C_KMS


def _guess_unit(values: Floats, notes: list[str]) -> tuple[float, float]:
    low, high = np.nanpercentile(values, [5, 95])
    in_ms = high - low > _WIDEST_FIELD_KMS or max(-low, high) > C_KMS
    notes.append(
        f"The field has no unit (BUNIT). Its values run from {low:.6g} to {high:.6g}, so they are "
        f"read as {'m/s' if in_ms else 'km/s'}."
    )
    return 1e-3 if in_ms else 1.0, 0.0


def _with_errors(result: VelocityField, source: Any, field_kms_per_unit: float) -> VelocityField:
    with opened_image(source, 2) as image, image.stored:
        axes, values = _read_plane(image)
        is_in_hz = mend_unit(image.cards.get("BUNIT", "")).endswith("Hz")
        inherits = is_in_hz and header_rest_hz(image.cards) is None
        scale = None if inherits else _unit_to_kms(image)
        values[values <= 0] = np.nan
        if np.isnan(values).all():
            raise InputError("no pixel has a positive, finite error. Give a map of 1-sigma errors.")
        values *= field_kms_per_unit if scale is None else abs(scale[0])
        error_kms = _onto(result, values, read_sky_header(image, axes))
        has_velocity = np.isfinite(result.velocity_kms)
        usable = has_velocity & np.isfinite(error_kms)
        if not usable.any():
            raise InputError(
                f"no pixel of {result.name} has a positive, finite error here. Give its error map."
            )
    notes = result.notes
    if n_dropped := int((has_velocity & ~usable).sum()):
        notes += (f"{n_dropped} pixels have no positive, finite error and are left out.",)
    velocity_kms, error_kms = (
        np.where(usable, a, np.nan) for a in (result.velocity_kms, error_kms)
    )
    return replace(result, velocity_kms=velocity_kms, error_kms=error_kms, notes=notes)


def _onto(velocity: VelocityField, values: Floats, header: fits.Header | None) -> Floats:
    return _resample(values, header and WCS(header), velocity.wcs, velocity.shape)


def _resample(
    values: Floats, source: WCS | None, target: WCS | None, shape: tuple[int, int]
) -> Floats:
    """Interpolate linearly among the valid neighbours, so that blanks neither spread nor fill."""
    if source is None or target is None:
        if values.shape != shape:
            raise InputError(
                f"it is {values.shape[1]} x {values.shape[0]} pixels where {shape[1]} x {shape[0]} "
                "are needed, with no sky WCS to reproject by. Add one, or regrid the map."
            )
        return values
    y, x = np.indices(shape, np.float64)
    source_x, source_y = matching_pixels(target, x, y, source)
    # Rounding keeps the values exact where the two grids share their pixels.
    at = np.nan_to_num([source_y, source_x], nan=-9.0).round(4)
    valid = np.isfinite(values)
    total, weight = (
        ndimage.map_coordinates(plane, at, order=1, mode="grid-constant")
        for plane in (np.where(valid, values, 0.0), valid.astype(np.float64))
    )
    if not (weight >= 0.5).any():
        raise InputError(
            "none of its valid pixels lies on the part of the sky that is needed. Check that it "
            "is a map of the same galaxy, and its WCS."
        )
    return np.asarray(total / np.where(weight >= 0.5, weight, np.nan), np.float64)
