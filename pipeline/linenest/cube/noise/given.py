"""The noise that comes with a cube: a file of its own, a number, or an extension of the cube's."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linenest.arrays import Indices
from linenest.cube.options import CubeFitOptions
from linenest.errors import InputError
from linenest.io.cube import Cube, GivenNoise
from linenest.io.stored import Volume
from linenest.io.units import mend_brightness
from linenest.paths import PathLike

if TYPE_CHECKING:
    from linenest.io.fits.image import FitsImage

_NAMES_BY_POWER = {
    1.0: "ERR ERROR ERRS ERRORS NOISE RMS SIGMA STDDEV UNCERT UNCERTAINTY",
    2.0: "VAR VARIANCE STAT",
    -2.0: "IVAR INVVAR",
}
# The power of the noise that an extension of this name holds.
POWERS = {name: power for power, names in _NAMES_BY_POWER.items() for name in names.split()}
_REMEDY = "Give the rms in the cube's unit: a map, a spectrum or a cube on the same grid."


def with_noise(
    cube: Cube, source: Any, options: CubeFitOptions, scratch: PathLike | None = None
) -> Cube:
    """Add the noise of `--noise`, or else an extension of the cube's `source`, if any."""
    if options.noise is None and not options.preset.weighs_channels:
        return cube
    try:
        return replace(cube, noise=_open_noise(options.noise, source, cube, scratch))
    except InputError:
        cube.close()
        raise


def _open_noise(given: Any, source: Any, cube: Cube, scratch: PathLike | None) -> GivenNoise | None:
    from linenest.io.fits.image import opened_image

    # The cube's values may have been rescaled to fit in single precision.
    factor = cube.volume.stored.scale / cube.image.stored.scale
    if given is None:
        if not (name := next((name for name in cube.image.siblings if name in POWERS), None)):
            return None
        with opened_image(source, 1, scratch, choice=name) as image:
            volume, power = replace(cube.volume, stored=image.stored), _power(image, name)
            if power == 1 and "2" in str(image.cards.get("BUNIT", "")):  # it may be a variance
                _require_unit(image, cube)
            k, j, i = map(np.arange, cube.shape)
            noise = GivenNoise(f"extension {name}", volume, (k, j, i), power, factor)
            if not any((noise.values(*box) > 0).any() for box in volume.boxes()):
                noise.close()  # Some pipelines write an empty one as a placeholder.
                return None
            return noise
    if (number := _as_number(given)) is not None:
        if not 0 < number < math.inf:
            raise InputError(f"--noise {given} is not positive. {_REMEDY}")
        k, j, i = (np.zeros(length, np.intp) for length in cube.shape)
        return GivenNoise(f"--noise {number:g}", None, (k, j, i), 1.0, factor * number)
    with opened_image(given, 1, scratch) as image:
        power = _power(image, str(image.cards.get("EXTNAME", "")).strip().upper())
        if power == 1:
            _require_unit(image, cube)
        noise = GivenNoise(image.name, *_aligned(image, cube), power, factor)
        _require_positive(noise, cube)
        return noise


def _as_number(given: Any) -> float | None:
    try:
        return float(given)
    except (TypeError, ValueError):
        return None


def _power(image: FitsImage, name: str) -> float:
    """Astropy's CCDData calls every kind of uncertainty UNCERT, and says which it is in UTYPE."""
    by_type = {"VarianceUncertainty": 2.0, "InverseVariance": -2.0}
    return by_type.get(str(image.cards.get("UTYPE")), POWERS.get(name, 1.0))


def _require_unit(image: FitsImage, cube: Cube) -> None:
    unit, wanted = (mend_brightness(each.cards.get("BUNIT", "")) for each in (image, cube.image))
    if unit and wanted and unit != wanted:
        raise InputError(f"the noise is in {unit} and {cube.name} is in {wanted}. {_REMEDY}")


def _aligned(image: FitsImage, cube: Cube) -> tuple[Volume, tuple[Indices, Indices, Indices]]:
    """Return the values and, along each axis of the cube, their index."""
    from linenest.io.mask_alignment import align_mask, align_spectrum

    is_spectrum = sum(length > 1 for length in image.lengths) <= 1
    try:
        volume, lookup = (align_spectrum if is_spectrum else align_mask)(image, cube)
    except InputError as error:
        cause = str(error).partition(" Give ")[0].replace("the mask", "the noise")
        raise InputError(f"{cause} {_REMEDY}") from None
    if any((axis < 0).any() for axis in lookup):
        raise InputError(f"the noise covers only a part of {cube.name}. {_REMEDY}")
    return volume, lookup


def _require_positive(noise: GivenNoise, cube: Cube) -> None:
    """Refuse a noise that is zero or negative where the cube has data, or is blank throughout."""
    assert noise.volume is not None
    is_positive = False
    for box in cube.volume.boxes():
        values = noise.values(*box)
        is_positive |= bool(((values > 0) & np.isfinite(values)).any())
        is_wrong = values < 0 if noise.power < 0 else values <= 0
        if is_wrong.any() and (is_wrong := is_wrong & (abs(cube.volume.block(*box)) > 0)).any():
            channel, y, x = np.argwhere(is_wrong)[0] + [part.start for part in box]
            raise InputError(
                f"the noise is not positive where {cube.name} has data, first at x = {x}, y = {y}, "
                f"channel {channel}. Give the rms, with NaN for the voxels to leave out."
            )
    if not is_positive:
        raise InputError(f"the noise has no positive value. {_REMEDY}")
