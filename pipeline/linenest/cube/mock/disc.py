"""A thick, warped, rotating disc, integrated along each line of sight.

The ring fit is tested against this, so the two share no geometry. A point lies `east` and `north`
of the centre and `depth` behind it, all in arcsec. Its distance from the centre picks the tilted
ring, and that ring's plane gives its height and cylindrical radius.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.cube.mock.options import MockCubeOptions

_HEIGHTS = 4.5  # how many sigmas of the vertical profile are integrated
_MAX_STEPS = 400
_SAMPLES_AT_ONCE = 200_000
_BINS_PER_SIGMA = 12


@dataclass(frozen=True)
class DiscImage:
    """A disc before any beam, in units of its central face-on intensity."""

    spectra: NDArray[np.float32]
    """Shape (n_channels, ny, nx), per km/s."""
    moments: Floats
    """Shape (3, ny, nx): the integrals of 1, v and v squared, with v from the systemic velocity."""


def rotation_kms(disc: MockCubeOptions, radius_arcsec: Floats) -> Floats:
    x = radius_arcsec / disc.radius_arcsec
    if disc.rotation_curve == "solid":
        return disc.vmax * x
    if disc.rotation_curve == "rising":
        return disc.vmax * np.arctan(x / 0.35) / math.atan(1 / 0.35)
    return disc.vmax * np.tanh(x / 0.18) / math.tanh(1 / 0.18)


def orientation_deg(disc: MockCubeOptions, radius_arcsec: Floats) -> tuple[Floats, Floats]:
    """Return each ring's inclination and position angle; a warp sets in as a parabola."""
    beyond = (radius_arcsec / disc.radius_arcsec - disc.warp_start) / (1 - disc.warp_start)
    bend = np.clip(beyond, 0, 1) ** 2
    return disc.inc + disc.warp_inc * bend, disc.pa + disc.warp_pa * bend


def face_on_brightness(disc: MockCubeOptions, radius_arcsec: Floats) -> Floats:
    x = radius_arcsec / disc.radius_arcsec
    return np.where(x <= 1, np.exp(-x / disc.scale_length), 0.0)


def render_disc(
    disc: MockCubeOptions, east: Floats, north: Floats, velocity_kms: Floats, n_rays: int
) -> DiscImage:
    """Average `n_rays` squared lines of sight in each pixel, whose centres are (east, north)."""
    within = ((np.arange(n_rays) + 0.5) / n_rays - 0.5) * disc.pixel_arcsec
    ray_east = east.reshape(-1, 1) + np.repeat(within, n_rays)
    ray_north = north.reshape(-1, 1) + np.tile(within, n_rays)
    near, far = _depth_range(disc, ray_east, ray_north)
    n_steps = _count_steps(disc, float((far - near).max()))
    bins_kms, line_shapes = _line_shapes(disc, velocity_kms)
    spectra = np.zeros((velocity_kms.size, east.size), np.float32)
    moments = np.zeros((3, east.size))
    hit = np.flatnonzero((far > near).any(axis=1))
    per_pixel = max(n_steps * n_rays**2, bins_kms.size // 4)
    for pixels in np.array_split(hit, 1 + hit.size * per_pixel // _SAMPLES_AT_ONCE):
        rays = (part[pixels, :, None] for part in (ray_east, ray_north, near, far))
        amount, los_kms = _sample_rays(disc, n_steps, *rays)
        amount /= n_rays**2
        moments[:, pixels] = [(amount * los_kms**power).sum(axis=(1, 2)) for power in range(3)]
        spectra[:, pixels] = (_histogram(amount, los_kms, bins_kms) @ line_shapes).T
    return DiscImage(spectra.reshape(-1, *east.shape), moments.reshape(3, *east.shape))


def _height_arcsec(disc: MockCubeOptions) -> float:
    return max(disc.thickness_arcsec, 1e-4 * disc.pixel_arcsec)


def _depth_range(disc: MockCubeOptions, east: Floats, north: Floats) -> tuple[Floats, Floats]:
    """Return the stretch of each line of sight that can hold gas."""
    reach = _HEIGHTS * _height_arcsec(disc)
    chord = np.sqrt(np.maximum(disc.radius_arcsec**2 + reach**2 - east**2 - north**2, 0))
    near, far = np.full_like(east, np.inf), np.full_like(east, -np.inf)
    radii = np.linspace(disc.warp_start, 1, 17 if disc.warp_inc or disc.warp_pa else 1)
    for inc, pa in zip(*np.radians(orientation_deg(disc, radii * disc.radius_arcsec)), strict=True):
        middle = (east * math.cos(pa) - north * math.sin(pa)) * math.tan(inc)
        half = reach / abs(math.cos(inc))
        near, far = np.minimum(near, middle - half), np.maximum(far, middle + half)
    if disc.inc + disc.warp_inc > 90:  # The warp passes through edge-on.
        return -chord, chord
    margin = 5 / _MAX_STEPS * (far - near)  # room for a thin disc that is widened to the steps
    return np.clip(near - margin, -chord, chord), np.clip(far + margin, -chord, chord)


def _count_steps(disc: MockCubeOptions, longest_arcsec: float) -> int:
    """Resolve both the vertical profile and the steepest change of velocity."""
    cos_inc = max(abs(math.cos(math.radians(i))) for i in (disc.inc, disc.inc + disc.warp_inc))
    inner_arcsec = 0.01 * disc.radius_arcsec
    shear = float(rotation_kms(disc, np.array(inner_arcsec))) / inner_arcsec
    per_arcsec = max(cos_inc / _height_arcsec(disc), shear / disc.dispersion, 0.3 / inner_arcsec)
    return int(np.clip(math.ceil(longest_arcsec * per_arcsec), 9, _MAX_STEPS))


def _sample_rays(
    disc: MockCubeOptions, n_steps: int, east: Floats, north: Floats, near: Floats, far: Floats
) -> tuple[Floats, Floats]:
    """Return the gas in each step along the rays, and its velocity from the systemic."""
    step = (far - near) / n_steps
    depth = near + step * (np.arange(n_steps) + 0.5)
    is_warped = disc.warp_inc or disc.warp_pa
    distance = np.sqrt(east**2 + north**2 + depth**2) if is_warped else np.zeros(1)
    inc, pa = np.radians(orientation_deg(disc, distance))
    along_major = east * np.sin(pa) + north * np.cos(pa)
    along_minor = east * np.cos(pa) - north * np.sin(pa)
    cos_inc, sin_inc = np.cos(inc), np.sin(inc)
    height = depth * cos_inc - along_minor * sin_inc
    radius = np.sqrt(along_major**2 + (along_minor * cos_inc + depth * sin_inc) ** 2) + 1e-12
    # A warped disc thinner than the steps is widened to them, which keeps its column.
    sigma = np.maximum(_height_arcsec(disc), step * np.abs(cos_inc))
    vertical = np.exp(-0.5 * (height / sigma) ** 2) / (math.sqrt(2 * math.pi) * sigma)
    los_kms = rotation_kms(disc, np.minimum(radius, disc.radius_arcsec)) * sin_inc
    return face_on_brightness(disc, radius) * vertical * step, los_kms * along_major / radius


def _line_shapes(disc: MockCubeOptions, velocity_kms: Floats) -> tuple[Floats, Floats]:
    """Return fine velocity bins, and the line that unit gas in each gives in the channels."""
    width = disc.dispersion / _BINS_PER_SIGMA
    n_bins = math.ceil(disc.vmax / width) + 2
    bins_kms = np.arange(-n_bins, n_bins + 1) * width
    variance = disc.dispersion**2 - width**2 / 6  # Sharing gas between two bins adds the rest.
    offsets = velocity_kms - disc.vsys - bins_kms[:, None]
    shapes = np.exp(-0.5 * offsets**2 / variance) / math.sqrt(2 * math.pi * variance)
    return np.asarray(bins_kms, np.float64), shapes


def _histogram(amount: Floats, los_kms: Floats, bins_kms: Floats) -> Floats:
    """Share each sample between its two nearest bins; the result is (n_pixels, n_bins)."""
    n_pixels, size = len(amount), len(amount) * bins_kms.size
    place = (los_kms - bins_kms[0]) / (bins_kms[1] - bins_kms[0])
    below = place.astype(np.intp)
    upper = amount * (place - below)
    index = (below + bins_kms.size * np.arange(n_pixels)[:, None, None]).ravel()
    total = np.bincount(index, (amount - upper).ravel(), size)
    total += np.bincount(index + 1, upper.ravel(), size)
    return np.asarray(total, np.float64).reshape(n_pixels, bins_kms.size)
