"""Mock cubes with known truth, after section 3.1 of Oh, Staveley-Smith & For (2019)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray
from scipy import fft

from linenest.arrays import Floats
from linenest.constants import FWHM_PER_SIGMA
from linenest.cube.mock.disc import face_on_brightness, orientation_deg, render_disc, rotation_kms
from linenest.cube.mock.gas import (
    add_lines,
    as_multiplet,
    displaced_gas,
    foreground_gas,
    random_motions,
)
from linenest.cube.mock.options import MockCubeOptions
from linenest.cube.mock.truth import MockCube, TrueMaps
from linenest.driver import Request
from linenest.errors import InputError
from linenest.options.parsing import parse_options
from linenest.runner import claim_output

_RAYS_PER_BEAM = 6
_FAINTEST_MAPPED = 1e-4  # of the highest intensity


@dataclass(frozen=True)
class _SeenDisc:
    """A disc through the beam, scaled to its S/N."""

    data: NDArray[np.float32]
    maps: TrueMaps
    covered: NDArray[np.bool_]
    unsmeared_velocity: Floats
    central_brightness: float


def mock_cube(options: MockCubeOptions | None = None, /, **changes: Any) -> MockCube:
    """Return a seeded mock galaxy and its truth.

    Keywords are the fields of `MockCubeOptions`, as in `mock_cube(inc=60, noise="hanning")`. Each
    kind of gas and the noise have their own random stream, so changing one leaves the rest alone.
    """
    options = parse_options(MockCubeOptions, (options.model_dump() if options else {}) | changes)
    noise_rng, *gas_rngs = np.random.default_rng(options.seed).spawn(5)
    channels = np.arange(options.n_channels) - (options.n_channels - 1) / 2
    velocity_kms = options.vsys + options.channel_kms * channels
    galaxy = _observe_disc(options, velocity_kms)
    data, added = galaxy.data, _added_gas(options, galaxy, gas_rngs)
    for gas in added.values():
        add_lines(data, velocity_kms, gas)
    if options.companion_snr:
        companion = _observe_disc(_companion(options), velocity_kms)
        data += companion.data
        added["companion"] = companion.maps
    if options.line != "hi":
        data, velocity_kms = as_multiplet(data, velocity_kms, options.line)
    if options.noise != "none":
        _add_noise(data, options, noise_rng)
    x0, y0 = _centre(options)
    return MockCube(
        options=options,
        data=data,
        velocity_kms=velocity_kms,
        x0=x0,
        y0=y0,
        maps={"bulk": galaxy.maps} | added,
        disc=galaxy.covered,
        unsmeared_velocity=galaxy.unsmeared_velocity,
        rings=_ring_table(options, galaxy.central_brightness),
    )


def run_mock_cube(request: Request[MockCubeOptions]) -> MockCube:
    """Make a mock and save it. A path that cannot be written is refused before the work."""
    with claim_output(request.path, overwrite=request.running.overwrite) as output:
        mock = mock_cube(request.options)
        with output.writing() as partial:
            mock.save(partial)
    return replace(mock, name=str(request.path))


def _centre(options: MockCubeOptions) -> tuple[float, float]:
    middle = (options.n_pixels - 1) / 2
    return middle + options.offset_pixels[0], middle + options.offset_pixels[1]


def _observe_disc(disc: MockCubeOptions, velocity_kms: Floats) -> _SeenDisc:
    beam_pixels = disc.beam_arcsec * disc.beam_axis_ratio / disc.pixel_arcsec
    is_smeared = beam_pixels > 0 and not disc.no_smearing
    n_rays = math.ceil(_RAYS_PER_BEAM / beam_pixels) if is_smeared else 1
    # Averaging rays over a pixel already smooths a little, so the kernel leaves that much out.
    kernel = _beam_kernel(disc, (1 - n_rays**-2) / 12) if is_smeared else np.ones((1, 1))
    margin, (x0, y0) = len(kernel) // 2, _centre(disc)
    y, x = np.indices((disc.n_pixels + 2 * margin,) * 2) - margin
    east, north = (x0 - x) * disc.pixel_arcsec, (y - y0) * disc.pixel_arcsec
    image = render_disc(disc, east, north, velocity_kms, n_rays)
    unsmeared = image.moments[:, margin : len(y) - margin, margin : len(y) - margin]
    covered = unsmeared[0] >= 0.5 * math.exp(-1 / disc.scale_length)  # half that at the edge
    if not covered.any():
        raise InputError("the mock disc covers no pixel. Make it larger, or the pixels smaller.")
    moments, data = _smooth(image.moments, kernel), _smooth(image.spectra, kernel)
    scale = disc.snr * disc.rms / np.median(_maps(moments, disc, covered).peak[covered])
    data *= np.float32(scale)
    maps = _maps(moments * scale, disc, covered)
    return _SeenDisc(data, maps, covered, _maps(unsmeared, disc, covered).velocity, float(scale))


def _maps(moments: Floats, disc: MockCubeOptions, covered: NDArray[np.bool_]) -> TrueMaps:
    is_mapped = covered | (moments[0] > _FAINTEST_MAPPED * moments[0].max())
    intensity = np.where(is_mapped, moments[0], np.nan)
    mean_kms = moments[1] / intensity
    variance = np.maximum(moments[2] / intensity - mean_kms**2, 0) + disc.dispersion**2
    return TrueMaps(intensity, disc.vsys + mean_kms, np.sqrt(variance))


def _beam_kernel(options: MockCubeOptions, less_variance: float = 0.0) -> Floats:
    """Return the beam on the pixel grid, with unit sum."""
    major = options.beam_arcsec / options.pixel_arcsec / FWHM_PER_SIGMA
    minor, angle = major * options.beam_axis_ratio, math.radians(options.beam_pa)
    reach = math.ceil(4.5 * major)
    north, west = np.indices((2 * reach + 1,) * 2) - reach
    along = north * math.cos(angle) - west * math.sin(angle)
    across = north * math.sin(angle) + west * math.cos(angle)
    exponent = along**2 / (major**2 - less_variance) + across**2 / (minor**2 - less_variance)
    kernel: Floats = np.exp(-0.5 * exponent)
    return kernel / float(kernel.sum())


def _smooth(planes: NDArray[Any], kernel: Floats) -> NDArray[Any]:
    """Convolve each plane with `kernel`, and drop the margin that it does not fully cover."""
    if kernel.size == 1:
        return planes
    size, trim = planes.shape[-1], len(kernel) - 1
    padded = (fft.next_fast_len(size, real=True),) * 2
    transfer = fft.rfft2(kernel, padded)
    smoothed = np.empty((len(planes), size - trim, size - trim), planes.dtype)
    for plane, out in zip(planes, smoothed, strict=True):
        out[:] = fft.irfft2(fft.rfft2(plane, padded) * transfer, padded)[trim:size, trim:size]
    return smoothed


def _added_gas(
    options: MockCubeOptions, galaxy: _SeenDisc, rngs: list[np.random.Generator]
) -> dict[str, TrueMaps]:
    bulk, disc = galaxy.maps, galaxy.covered
    added = {
        kind: random_motions(kind, options, bulk, disc, rng)
        for kind, rng in zip(("cold", "warm"), rngs[:2], strict=True)
    }
    if options.displaced_share:
        added["displaced"] = displaced_gas(options, bulk, disc, rngs[2])
    if options.foreground_snr:
        added["foreground"] = foreground_gas(options, rngs[3])
    return added


def _companion(options: MockCubeOptions) -> MockCubeOptions:
    """Return a dwarf in the corner of the image nearest the galaxy's minor axis."""
    angle, corner = math.radians(options.pa + 90), 0.34 * options.n_pixels
    offset = math.copysign(corner, -math.sin(angle)), math.copysign(corner, math.cos(angle))
    radius_arcsec = 0.125 * options.n_pixels * options.pixel_arcsec
    changes = {
        "radius_arcsec": radius_arcsec,
        "thickness_arcsec": radius_arcsec / 20,
        "offset_pixels": offset,
        "vsys": options.vsys + options.companion_kms,
        "snr": options.companion_snr,
        "vmax": options.vmax / 3,
        "rotation_curve": "rising",
        "pa": options.pa + 120,
    }
    return options.model_copy(update=changes | {"inc": 45.0, "warp_inc": 0.0, "warp_pa": 0.0})


def _add_noise(
    data: NDArray[np.float32], options: MockCubeOptions, rng: np.random.Generator
) -> None:
    """Add noise of exactly `rms`, smoothed by the beam as in an interferometer's image."""
    kernel = _beam_kernel(options) if options.beam_arcsec else np.ones((1, 1))
    weights = np.array([0.25, 0.5, 0.25] if options.noise == "hanning" else [1.0])
    size = options.n_pixels + len(kernel) - 1
    white = rng.standard_normal((len(data) + weights.size - 1, size, size), np.float32)
    noise = _smooth(white, kernel)
    weights *= options.rms / (np.linalg.norm(weights) * np.linalg.norm(kernel))
    for channel in range(len(data)):
        data[channel] += np.tensordot(weights, noise[channel : channel + weights.size], 1)


def _ring_table(options: MockCubeOptions, central_brightness: float) -> Table:
    radius_arcsec = np.linspace(0, options.radius_arcsec, 101)
    inc, pa = orientation_deg(options, radius_arcsec)
    brightness = central_brightness * face_on_brightness(options, radius_arcsec)
    columns = {
        "radius_arcsec": radius_arcsec,
        "vrot": rotation_kms(options, radius_arcsec),
        "inc": inc,
        "pa": pa % 360,
        "dispersion": np.full_like(radius_arcsec, options.dispersion),
        "surface_brightness": brightness,
    }
    units = {"radius_arcsec": "arcsec", "vrot": "km/s", "dispersion": "km/s"}
    return Table(columns, units=units | {"inc": "deg", "pa": "deg"})
