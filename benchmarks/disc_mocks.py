"""Discs as WALLABY sees them, drawn as particles. They share no code with the product.

Their curves, radial profiles, sech-squared layers, clumps and spiral arms are not the model's.
"""

import math
from typing import NamedTuple

import numpy as np
from astropy.io import fits
from scipy import ndimage

PIXEL_ARCSEC, BEAM_ARCSEC, CHANNEL_KMS, RMS_JY = 6.0, 30.0, 4.0, 1.6e-3
VSYS_KMS = 1500.0
_BEAM_SIGMA = BEAM_ARCSEC / PIXEL_ARCSEC / 2.3548
_N_PARTICLES = 150_000

CURVES = {
    "exponential": lambda x, turn: 1 - np.exp(-x / turn),
    "arctan": lambda x, turn: np.arctan(x / turn * 2) * 2 / np.pi,
    "rising": lambda x, turn: x / (x + 2 * turn) * (1 + 2 * turn),
    "falling": lambda x, turn: (1 - np.exp(-2 * x / turn)) * (1.1 - 0.2 * x),
}
PROFILES = {
    "exponential": lambda x: np.exp(-x / 0.45),
    "flat": lambda x: 1 / (1 + np.exp((x - 0.8) / 0.1)),
    "ring": lambda x: np.exp(-0.5 * ((x - 0.4) / 0.3) ** 2),
}


class Galaxy(NamedTuple):
    radius_arcsec: float = 120.0
    inc: float = 60.0
    pa: float = 120.0
    vmax: float = 150.0
    curve: str = "exponential"
    turn: float = 0.15
    profile: str = "ring"
    dispersion: float = 9.0
    height: float = 0.02  # over the radius
    brightness: float = 1.0  # 1 is a mean of 4e-4 Jy km/s a square arcsec
    clumps: float = 0.0  # rms of the logarithm of the brightness
    lopsided: float = 0.0
    arms: float = 0.0
    bar: float = 0.0  # the gas is this much brighter along the major axis
    streaming: float = 0.0  # km/s
    lagging: float = 0.0  # share of the gas that turns 45% more slowly
    twist: float = 0.0  # degrees, from the centre to the radius
    seed: int = 0

    def speed(self, radius_arcsec):
        return self.vmax * CURVES[self.curve](radius_arcsec / self.radius_arcsec, self.turn)


def random_galaxy(seed: int) -> Galaxy:
    """Return a disc 3 to 9 beams across, inclined 35 degrees or more. Most are disturbed."""
    rng = np.random.default_rng([seed, 1])
    radius = 45 * 3 ** rng.random()
    return Galaxy(
        radius_arcsec=radius,
        inc=math.degrees(math.acos(rng.uniform(0.03, math.cos(math.radians(35))))),
        pa=rng.uniform(0, 360),
        vmax=1.4 * radius * math.exp(rng.normal(0, 0.15)),
        curve=rng.choice(list(CURVES)),
        turn=rng.uniform(0.1, 0.3),
        profile=rng.choice(list(PROFILES)),
        dispersion=rng.uniform(7, 12),
        height=rng.uniform(0.01, 0.05),
        brightness=math.exp(rng.normal(0, 0.3)),
        clumps=rng.uniform(0, 0.5),
        lopsided=rng.uniform(0, 0.4),
        arms=rng.uniform(0, 0.4) * (rng.random() < 0.5),
        streaming=rng.uniform(0, 4) * (rng.random() < 0.5),
        seed=seed,
    )


def observe(galaxy: Galaxy) -> fits.PrimaryHDU:
    g, rng, count = galaxy, np.random.default_rng([galaxy.seed, 2]), _N_PARTICLES
    grid = np.linspace(0, 1.15, 300)
    mass = np.cumsum(grid * PROFILES[g.profile](grid))
    x = np.interp((np.arange(count) + 0.5) / count, mass / mass[-1], grid)
    azimuth = np.arange(count) * math.pi * (3 - math.sqrt(5))
    r, cosine, sine = x * g.radius_arcsec, np.cos(azimuth), np.sin(azimuth)

    def random_field(length):
        field = ndimage.gaussian_filter(rng.standard_normal((96, 96)), 40 * length, mode="wrap")
        return (
            field[(48 + 40 * x * cosine).astype(int), (48 + 40 * x * sine).astype(int)]
            / field.std()
        )

    weight = np.exp(g.clumps * random_field(rng.uniform(0.04, 0.15)))
    weight *= 1 + g.lopsided * np.cos(azimuth + rng.uniform(0, math.tau))
    weight *= 1 + g.arms * np.cos(2 * azimuth + 5 * np.log(x + 0.05) + rng.uniform(0, math.tau))
    weight *= 1 + g.bar * np.cos(2 * azimuth)
    inc, pa = math.radians(g.inc), np.radians(g.pa + g.twist * x)
    speed = g.speed(r) * np.where(rng.random(count) < g.lagging, 0.55, 1)
    velocity = speed * cosine * math.sin(inc) + g.streaming * random_field(0.1)
    velocity += rng.normal(0, g.dispersion, count)
    major, height = r * cosine, rng.logistic(0, 0.55 * g.height * g.radius_arcsec, count)
    minor = r * sine * math.cos(inc) + height * math.sin(inc)
    east, north = major * np.sin(pa) + minor * np.cos(pa), major * np.cos(pa) - minor * np.sin(pa)

    side = int(2.3 * g.radius_arcsec / PIXEL_ARCSEC) + 22
    shape = int(2.2 * (g.vmax * math.sin(inc) + 3 * g.dispersion) / CHANNEL_KMS) + 36, side, side
    places = np.array([velocity / CHANNEL_KMS, north / PIXEL_ARCSEC, -east / PIXEL_ARCSEC])
    index = np.floor(places + np.array(shape)[:, None] / 2).astype(int)
    gas = np.bincount(np.ravel_multi_index(index, shape, "clip"), weight, math.prod(shape))
    flux = 4e-4 * math.pi * g.radius_arcsec**2 * g.brightness
    gas *= math.tau * _BEAM_SIGMA**2 * flux / CHANNEL_KMS / weight.sum()
    blur = 0, _BEAM_SIGMA, _BEAM_SIGMA
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), blur, mode="wrap")
    data = ndimage.gaussian_filter(gas.reshape(shape), blur) + RMS_JY * noise / noise.std()

    header = fits.Header({"BUNIT": "Jy/beam", "RESTFRQ": 1420405751.768, "SPECSYS": "BARYCENT"})
    header.update(BMAJ=BEAM_ARCSEC / 3600, BMIN=BEAM_ARCSEC / 3600, BPA=0.0, CUNIT3="km/s")
    axes = (
        ("RA---SIN", 150.0, -PIXEL_ARCSEC / 3600),
        ("DEC--SIN", -20.0, PIXEL_ARCSEC / 3600),
        ("VRAD", VSYS_KMS, CHANNEL_KMS),
    )
    for n, (kind, middle, step) in enumerate(axes, 1):
        header[f"CTYPE{n}"], header[f"CRVAL{n}"], header[f"CDELT{n}"] = kind, middle, step
        header[f"CRPIX{n}"] = (shape[-n] + 1) / 2
    return fits.PrimaryHDU(data.astype(np.float32), header)


def source_mask(cube: fits.PrimaryHDU) -> fits.PrimaryHDU:
    """Smooth and clip at 4 sigma, as a source finder does, and keep the large pieces."""
    found = np.zeros(cube.data.shape, bool)
    for blur in ((1, 0, 0), (2, 2, 2), (5, 2, 2)):
        smooth = ndimage.gaussian_filter(cube.data, blur)
        found |= smooth > -4 * 1.4826 * np.median(smooth[smooth < 0])
    pieces = ndimage.label(found)[0]
    sizes = np.bincount(pieces.ravel(), found.ravel())
    return fits.PrimaryHDU((sizes > 0.2 * sizes.max())[pieces].astype(np.uint8), cube.header)
