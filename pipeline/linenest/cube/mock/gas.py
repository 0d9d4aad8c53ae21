"""Gas that does not follow a mock disc. It is added after the beam, so each line is a Gaussian."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from linenest.arrays import Bools, Floats, Singles
from linenest.constants import C_KMS, FWHM_PER_SIGMA
from linenest.cube.mock.options import MAX_VOXELS, MockCubeOptions
from linenest.cube.mock.truth import TrueMaps
from linenest.errors import InputError
from linenest.lines.table import line_table

# The ranges of Oh et al. (2019), section 3.1, relative to the disc's line.
PEAK_RANGE = (0.2, 2.0)
DISPERSION_RANGES = {"cold": (0.2, 0.7), "warm": (1.5, 2.0)}
FOREGROUND_DISPERSION_KMS = 6.0


def random_motions(
    kind: str, options: MockCubeOptions, bulk: TrueMaps, disc: Bools, rng: np.random.Generator
) -> TrueMaps:
    """Return the `cold` or `warm` component."""
    size_pixels = options.patch_beams * (options.beam_arcsec / options.pixel_arcsec or 1)

    def draw(low: float, high: float) -> Floats:
        return low + (high - low) * _uniform_field(disc.shape, size_pixels, rng)

    share = options.cold_share if kind == "cold" else options.warm_share
    depth = _depth_in_patches(draw(0, 1), disc, share)
    peak = np.interp(depth, (0, 1), PEAK_RANGE)  # so that a patch fades towards its edge
    width = draw(*DISPERSION_RANGES[kind])
    shift_kms = draw(-options.max_shift, options.max_shift) * bulk.dispersion
    intensity = bulk.intensity * peak * width
    return _only_in(depth > 0, intensity, bulk.velocity + shift_kms, bulk.dispersion * width)


def displaced_gas(
    options: MockCubeOptions, bulk: TrueMaps, disc: Bools, rng: np.random.Generator
) -> TrueMaps:
    """Return a few large patches that all move the same way, which no averaging removes."""
    size_pixels = 0.4 * options.radius_arcsec / options.pixel_arcsec
    field = _uniform_field(disc.shape, size_pixels, rng)
    present = _depth_in_patches(field, disc, options.displaced_share) > 0
    intensity = bulk.intensity * options.displaced_brightness
    return _only_in(present, intensity, bulk.velocity + options.displaced_kms, bulk.dispersion)


def foreground_gas(options: MockCubeOptions, rng: np.random.Generator) -> TrueMaps:
    """Return foreground gas like the Milky Way's, which varies slowly over the whole field."""
    shape = (options.n_pixels, options.n_pixels)
    bright, fast, wide = (2 * _uniform_field(shape, shape[0] / 3, rng) - 1 for _ in range(3))
    dispersion = FOREGROUND_DISPERSION_KMS * (1 + 0.2 * wide)
    peak = options.foreground_snr * options.rms * (1 + 0.4 * bright)
    velocity = options.vsys + options.foreground_kms + 4 * fast
    return TrueMaps(peak * dispersion * math.sqrt(2 * math.pi), velocity, dispersion)


def add_lines(data: NDArray[np.float32], velocity_kms: Floats, gas: TrueMaps) -> None:
    present = np.isfinite(gas.intensity)
    peak, centre, sigma = gas.peak[present], gas.velocity[present], gas.dispersion[present]
    for plane, velocity in zip(data, velocity_kms, strict=True):
        plane[present] += peak * np.exp(-0.5 * ((velocity - centre) / sigma) ** 2)


def as_multiplet(data: Singles, velocity_kms: Floats, name: str) -> tuple[Singles, Floats]:
    """Repeat a cube's line at each of a multiplet's, in a band that is wider by their span."""
    table = line_table(name)
    channel_kms, main_hz = velocity_kms[1] - velocity_kms[0], table.lines[0].frequency_hz
    shifts = [C_KMS * math.log(main_hz / line.frequency_hz) / channel_kms for line in table.lines]
    before, after = math.ceil(-min(shifts)), math.ceil(max(shifts))
    if (length := before + len(data) + after) * data[0].size > MAX_VOXELS:
        raise InputError(f"{name} would need {length} channels. Give a larger --channel-kms.")
    cycles = np.outer(np.fft.rfftfreq(length), np.add(shifts, before))
    transfer = np.exp(-2j * np.pi * cycles) @ table.usual_fluxes()
    wider = np.fft.irfft(np.fft.rfft(data, length, 0) * transfer[:, None, None], length, 0)
    return wider.astype(np.float32), velocity_kms[0] + channel_kms * (np.arange(length) - before)


def _uniform_field(shape: tuple[int, ...], size_pixels: float, rng: np.random.Generator) -> Floats:
    """Return values spread evenly from 0 to 1, and smooth over `size_pixels`."""
    spectrum = np.fft.fft2(rng.standard_normal(shape))
    sigma_pixels = min(size_pixels, shape[0] / 2) / FWHM_PER_SIGMA
    field = np.fft.ifft2(ndimage.fourier_gaussian(spectrum, sigma_pixels)).real
    return np.asarray(special.ndtr((field - field.mean()) / field.std()), np.float64)


def _depth_in_patches(field: Floats, disc: Bools, share: float) -> Floats:
    """Return 1 where `field` is lowest, falling to 0 at the edge of that share of the disc."""
    order = np.argsort(np.where(disc, field, np.inf), axis=None)
    depth, n_chosen = np.zeros(disc.shape), round(share * disc.sum())
    depth.flat[order[:n_chosen]] = np.linspace(1, 0, n_chosen, endpoint=False)
    return depth


def _only_in(present: Bools, *maps: Floats) -> TrueMaps:
    return TrueMaps(*(np.where(present, values, np.nan) for values in maps))
