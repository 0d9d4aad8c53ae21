"""Mock cubes of extended gas with known components. They share no code with linenest.

The noise is 1 and, unless a mock says otherwise, is smoothed by the beam as the gas is.
"""

from typing import NamedTuple

import numpy as np
from astropy.io import fits
from scipy import ndimage

FWHM, BEAM_PIXELS, CHANNEL_KMS = 2.3548, 3.0, 2.0
VELOCITY = CHANNEL_KMS * np.arange(90)


class Mock(NamedTuple):
    data: np.ndarray
    peak: np.ndarray  # (layers, ny, nx), after the beam
    velocity: np.ndarray
    dispersion: np.ndarray

    @property
    def intensity(self):
        return np.sqrt(2 * np.pi) * self.peak * self.dispersion

    def hdu(self):
        header = fits.Header()
        header.update(
            CTYPE1="RA---SIN", CRVAL1=54.0, CRPIX1=1.0, CDELT1=-10 / 3600,
            CTYPE2="DEC--SIN", CRVAL2=-22.0, CRPIX2=1.0, CDELT2=10 / 3600,
            CTYPE3="VRAD", CRVAL3=0.0, CRPIX3=1.0, CDELT3=1e3 * CHANNEL_KMS, CUNIT3="m/s",
            RESTFRQ=1420405751.768, SPECSYS="BARYCENT", BUNIT="Jy/beam",
            BMAJ=BEAM_PIXELS / 360, BMIN=BEAM_PIXELS / 360, BPA=0.0,
        )  # fmt: skip
        return fits.PrimaryHDU(self.data.astype("f4"), header)


def blur(values, beams=1.0):
    return ndimage.gaussian_filter(values, beams * BEAM_PIXELS / FWHM, axes=(-2, -1))


def field(rng, side, beams=None, slope=None):
    """Return a random map of unit scatter: smooth over some beams, or with a power-law spectrum."""
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(2 * side)] * 2))
    k[0, 0] = np.inf
    gain = k ** (slope / 2) if slope else np.exp(-2 * (np.pi * k * beams * BEAM_PIXELS / FWHM) ** 2)
    values = np.fft.ifft2(gain * np.fft.fft2(rng.standard_normal(k.shape))).real[:side, :side]
    return (values - values.mean()) / values.std()


def observe(rng, layers, *, white=False, hanning=False, blurred=True):
    """Return the cube of layers, each a peak, a velocity and a dispersion, and their moments."""
    cube, truth, v = 0.0, [], VELOCITY[:, None, None]
    for peak, centre, sigma in layers:
        gas = peak * np.exp(-0.5 * ((v - centre) / sigma) ** 2)
        gas = blur(gas) if blurred else gas
        total = gas.sum(axis=0) + 1e-30
        mean = np.where(total > 1e-6, (gas * v).sum(axis=0) / total, centre)
        width = np.where(total > 1e-6, np.sqrt((gas * (v - mean) ** 2).sum(axis=0) / total), sigma)
        truth.append((total * CHANNEL_KMS / (np.sqrt(2 * np.pi) * width), mean, width))
        cube = cube + gas
    noise = rng.standard_normal(np.add(cube.shape, 12))
    noise = noise if white else blur(noise)
    noise = ndimage.convolve1d(noise, [1, 2, 1], axis=0) if hanning else noise
    noise = noise[6:-6, 6:-6, 6:-6]
    return Mock(cube + noise / noise.std(), *np.swapaxes(truth, 0, 1))


def _sheet(rng, side, peak, centre, sigma):
    smooth = [field(rng, side, beams) for beams in (3.5, 5, 5)]
    return peak * np.exp(0.3 * smooth[0]), centre + 2.5 * smooth[1], sigma * np.exp(0.1 * smooth[2])


def crossing(rng, side, **noise):
    """A warm sheet, and two cold ones that pass through it and each other."""
    ramp = np.indices((side, side))[1] - side / 2
    sheets = (4, 90, 14), (6, 90 + 0.9 * ramp, 3.5), (4.5, 90 - 0.9 * ramp, 4.5)
    return observe(rng, [_sheet(rng, side, *each) for each in sheets], **noise)


def hanning(rng, side):
    """A broad sheet, a narrow one beside it and a faint one, in Hanning-smoothed noise."""
    flow = 100 + 0.5 * np.indices((side, side))[0]
    sheets = (6, flow, 11), (7, flow + 9, 4), (2, flow - 60, 7)
    return observe(rng, [_sheet(rng, side, *each) for each in sheets], hanning=True)


def white(rng, side):
    """The crossing sheets, in noise that is independent from pixel to pixel."""
    return crossing(rng, side, white=True)


def edges(rng, side):
    """A sheet with a shock of 25 km/s across it, and a cloud with a sharp rim."""
    y, x = np.indices((side, side)) - side / 2
    peak, centre, sigma = _sheet(rng, side, 4, 60, 8)
    cloud, ahead = _sheet(rng, side, 4, 125, 5), y + 0.4 * x > 2
    cloud = cloud[0] * (np.hypot(x - 3, y + 2) < 0.33 * side), *cloud[1:]
    return observe(rng, [(peak * ahead, centre + 25, sigma), (peak * ~ahead, centre, sigma), cloud])


def turbulent(rng, side):
    """Two blended clouds whose density, velocity and width have power-law spectra."""
    layers = []
    for peak, centre, sigma in (5, 80, 9), (5, 98, 5):
        density, flow, width = (field(rng, side, slope=each) for each in (-3, -11 / 3, -3))
        layers.append((peak * np.exp(0.5 * density), centre + 4 * flow, sigma * 1.15**width))
    return observe(rng, layers)


def disc(rng, side):
    """An inclined, rotating disc with some clumps, which fades into the noise."""
    y, x = np.indices((side, side)) - side / 2 + 0.5
    along, across = 0.8 * x + 0.6 * y, (0.8 * y - 0.6 * x) / 0.65
    radius = np.hypot(along, across)
    centre = 90 + 55 * np.tanh(radius / (0.2 * side)) * along / radius
    peak = 6 * np.exp(-((radius / (0.42 * side)) ** 3) + 0.2 * field(rng, side, 2))
    return observe(rng, [(peak, centre, 8 * np.exp(0.08 * field(rng, side, 4)))])


def clouds(rng, side):
    """Clouds the size of the beam: in empty sky, beside a sheet, and at the sheet's velocity."""
    peak, centre, sigma = _sheet(rng, side, 4, 70, 10)
    spots, offset = np.zeros((2, side, side))
    for index, (y, x) in enumerate(np.ndindex(side // 9, side // 9)):
        y, x = 9 * y + rng.integers(3, 6), 9 * x + rng.integers(3, 6)
        spots[y, x] = rng.uniform(4.5, 9) * 2 * np.pi * (BEAM_PIXELS / FWHM) ** 2
        offset[y, x] = rng.uniform(40, 80) if index % 2 else rng.uniform(-6, 6)
    peak = peak * (np.indices(peak.shape)[0] > side / 3)
    return observe(rng, [(peak, centre, sigma), (spots, centre + offset, 4.0 + 0 * sigma)])


def unrelated(rng, side):
    """Spectra with up to three lines, which know nothing of their neighbours."""
    count, layers = rng.integers(0, 4, (side, side)), []
    for index in range(3):
        peak, centre, sigma = (rng.uniform(*r, count.shape) for r in ((3, 12), (55, 125), (3, 10)))
        layers.append((peak * (count > index), centre, sigma))
    return observe(rng, layers, white=True, blurred=False)


def noise(rng, side, **how):
    """No gas at all."""
    return observe(rng, [(np.zeros((2 * side, 2 * side)), 90.0, 5.0)], **how)


def white_noise(rng, side):
    return noise(rng, side, white=True)


EXTENDED = crossing, edges, turbulent, disc, hanning, white
MOCKS = {each.__name__: each for each in (*EXTENDED, clouds, unrelated, noise, white_noise)}


def components(result, prefix=""):
    """Return a result's best components or, with the prefix `independent/`, its lone ones."""
    names = "intensity", "peak", "velocity", "dispersion"
    return {n + end: result[f"{prefix}components/{n}{end}"] for n in names for end in ("", "_err")}


def cloud_peaks(components, mock):
    """Return the share of each small cloud's peak that the fit holds, over the sheet under it."""
    at = (mock.peak[1] == ndimage.maximum_filter(mock.peak[1], 5)) & (mock.peak[1] > 3)

    def height(peak, velocity, dispersion):
        offset = (mock.velocity[1] - velocity) / dispersion
        return np.nansum(peak * np.exp(-0.5 * offset**2), axis=0)[at]

    fitted = height(components["peak"], components["velocity"], components["dispersion"])
    return (fitted - height(*(each[:1] for each in mock[1:]))) / mock.peak[1][at]


def match(components, mock):
    """Return each component's layer, or -1: the nearest in velocity and width, if it is near."""
    velocity, dispersion = components["velocity"][:, None], components["dispersion"][:, None]
    distance = ((velocity - mock.velocity) / mock.dispersion) ** 2
    distance += (np.log(dispersion / mock.dispersion) / 0.4) ** 2
    distance = np.nan_to_num(distance, nan=np.inf)
    return np.where(distance.min(axis=1) < 9, distance.argmin(axis=1), -1)


def map_errors(components, mock):
    """Return the rms error of each layer's intensity map, over the rms of its true map."""
    layer, errors = match(components, mock), []
    for index, truth in enumerate(mock.intensity):
        found = np.where(layer == index, components["intensity"], 0).sum(axis=0)
        errors.append(np.sqrt(np.mean((found - truth) ** 2) / np.mean(truth**2)))
    return np.array(errors)


def coverage(components, mock):
    """Return the share of matched intensities, velocities and dispersions within one error."""
    layer, shares = match(components, mock), []
    for name in ("intensity", "velocity", "dispersion"):
        truth = np.take_along_axis(getattr(mock, name), np.maximum(layer, 0), axis=0)
        shares.append((np.abs(components[name] - truth) < components[f"{name}_err"])[layer >= 0])
    return np.mean(shares, axis=1)


def without_counterpart(components):
    """Return the share of blended components that a pixel next door has nothing like.

    A component is blended if another lies within twice the sum of their dispersions. A counterpart
    lies within one dispersion in velocity and a factor of 1.5 in width. Each of the four
    neighbours that has a line counts once.
    """
    velocity, sigma = components["velocity"], components["dispersion"]
    blended = (np.abs(velocity[:, None] - velocity) < 2 * (sigma[:, None] + sigma)).sum(axis=1) > 1
    padded = np.pad([velocity, sigma], ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    alone = []
    for axis, step in (2, 1), (2, -1), (3, 1), (3, -1):
        other, width = np.roll(padded, step, axis)[:, :, 1:-1, 1:-1]
        near = np.abs(velocity[:, None] - other) < sigma[:, None]
        near &= np.abs(np.log(sigma[:, None] / width)) < np.log(1.5)
        alone.append(~near.any(axis=1)[blended & np.isfinite(other[0])])
    pairs = np.concatenate(alone)
    return pairs.mean() if len(pairs) >= 200 else np.nan  # too few blends to tell
