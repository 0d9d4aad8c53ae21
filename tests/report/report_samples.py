"""Small results for the tests of reports, figures and exports."""

import re
import shutil
from pathlib import Path

import numpy as np
from astropy.io import fits

import linenest
from linenest import cli

RELEASED = Path(__file__).parents[1] / "released" / "format1"
AWKWARD_NAME = "<img src=x>&'$\\frac$ é{{7}}.fits"
N_CHANNELS, NY, NX = 40, 5, 6
LINE_X, LINE_Y, LINE_CHANNEL, LINE_SIGMA = 4, 1, 17.0, 2.5

RA = {"CTYPE": "RA---TAN", "CRVAL": 150.0, "CDELT": -0.002, "CRPIX": 3.0}
DEC = {"CTYPE": "DEC--TAN", "CRVAL": -33.0, "CDELT": 0.002, "CRPIX": 2.0}
VELOCITY = {"CTYPE": "VRAD", "CRVAL": 500.0, "CDELT": 4.0, "CRPIX": 1.0, "CUNIT": "km/s"}


def command(*arguments):
    return cli.run([str(argument) for argument in arguments])


def released_copy(folder, *names):
    return [Path(shutil.copy(RELEASED / name, folder)) for name in names]


def line_values():
    """Return (channel, y, x) noise on an offset, with one line and one blank spectrum."""
    values = np.random.default_rng(3).normal(0.5, 1.0, (N_CHANNELS, NY, NX))
    offsets = (np.arange(N_CHANNELS) - LINE_CHANNEL) / LINE_SIGMA
    values[:, LINE_Y, LINE_X] += 60 * np.exp(-0.5 * offsets**2)
    values[:, 0, 0] = np.nan
    return values.astype(np.float32)


def line_hdu(axes=(RA, DEC, VELOCITY), values=None, **cards):
    header = fits.Header({"BUNIT": "Jy/beam", "BMAJ": 0.006, "BMIN": 0.004, "BPA": 30.0} | cards)
    for number, axis in enumerate(axes, 1):
        header.update({f"{key}{number}": value for key, value in axis.items()})
    return fits.PrimaryHDU(line_values() if values is None else values, header)


def fit_quickly(source, output=None, **options):
    settings = {"max_components": 2, "reference": "none", "rho": 0, "workers": 1, "quiet": True}
    return linenest.fit_cube(source, output, **settings | options)


def numbers(text):
    return list(map(float, re.findall(r"-?\d[\d.]*", text.replace("\N{MINUS SIGN}", "-"))))


def heights(page, selector):
    """Return the y of each point of a drawn line."""
    points = re.findall(r"[ML][^,]+,([^ML]+)", page.locator(selector).get_attribute("d"))
    return np.array(points, float)


def assert_draws(drawn, values, tolerance):
    slope, zero = np.polyfit(drawn, values, 1)
    assert slope < 0
    np.testing.assert_allclose(slope * drawn + zero, values, atol=tolerance)
