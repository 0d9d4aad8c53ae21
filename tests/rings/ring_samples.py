"""Velocity fields with a known truth, drawn with none of the product's code."""

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage

from linenest.io.fits.beam import Beam
from linenest.options.fitting import FitOptions
from linenest.rings.field import Field
from linenest.rings.fit import fit_field
from linenest.rings.options import RingOptions

SIZE, PIXEL_ARCSEC, BEAM_ARCSEC = 72, 10.0, 30.0
X0, Y0, VSYS = 37.3, 34.6, 800.0


def flat_curve(radius_arcsec):
    return 150 * np.tanh(radius_arcsec / 70)


def sky_header(rotation_deg=0.0, flipped=False, size=SIZE):
    angle, step = np.radians(rotation_deg), PIXEL_ARCSEC / 3600
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---SIN", "DEC--SIN"], [40.0, 55.0]
    wcs.wcs.crpix = [size / 2, size / 2]
    wcs.wcs.cd = matrix @ np.diag([step if flipped else -step, step])
    return wcs.to_header()


def disc(header=None, pa=50.0, inc=55.0, curve=flat_curve, radius=280.0, twist=0.0, vexp=0.0):
    """Return the velocity and radius of each pixel, by astropy's angles on the sky."""
    wcs = WCS(header or sky_header())
    y, x = np.indices((SIZE, SIZE))
    centre, pixels = wcs.pixel_to_world(X0, Y0), wcs.pixel_to_world(x, y)
    distance, bearing = centre.separation(pixels).arcsec, centre.position_angle(pixels).rad
    ring = distance
    for _ in range(30 if twist else 1):
        angle = bearing - np.radians(pa + twist * np.minimum(ring / radius, 1))
        azimuth = np.arctan2(np.sin(angle) / np.cos(np.radians(inc)), np.cos(angle))
        ring = distance * np.hypot(np.cos(angle), np.sin(angle) / np.cos(np.radians(inc)))
    in_plane = curve(ring) * np.cos(azimuth) + vexp * np.sin(azimuth)
    return np.where(ring < radius, VSYS + in_plane * np.sin(np.radians(inc)), np.nan), ring


def smooth(image, beams=1.0):
    return ndimage.gaussian_filter(image, beams * BEAM_ARCSEC / PIXEL_ARCSEC / 2.3548)


def noise(seed=0, rms=2.0, beams=0.0):
    pattern = smooth(np.random.default_rng(seed).standard_normal((SIZE, SIZE)), beams)
    return rms * pattern / pattern.std()


def fit(velocity, header=None, beam=False, quick=False, maps=None, sampler="native", **options):
    shape = Beam(BEAM_ARCSEC, BEAM_ARCSEC) if beam else None
    field = Field(velocity, wcs=WCS(header or sky_header()), beam=shape, **maps or {})
    return fit_field(field, RingOptions(**options), FitOptions(sampler=sampler), quick=quick)


def write(path, values, unit="km/s"):
    header = sky_header()
    header["BUNIT"] = unit
    fits.writeto(path, np.asarray(values, np.float32), header)
    return path


def angle_between(first, second):
    return abs((first - second + 180) % 360 - 180)
