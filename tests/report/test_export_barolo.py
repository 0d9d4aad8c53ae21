"""The exported rings, put through 3D-Barolo's own geometry, give the cube's channels."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from linenest.io.cube import open_cube
from linenest.io.fits.sky import sky_offset_matrix
from linenest.report.export.barolo import write_barolo

C_KMS, HI_HZ = 299792.458, 1420405751.768
SKY = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CRVAL1": 10.0, "CRVAL2": 20.0}
SKY |= {"CRPIX1": 3.0, "CRPIX2": 3.0, "CDELT1": -1e-3, "CDELT2": 1e-3, "CRPIX3": 21.0}
FREQ = {"CTYPE3": "FREQ", "CRVAL3": 1.35e9, "CDELT3": 1e5, "RESTFRQ": HI_HZ}
AIR = {"CTYPE3": "AWAV", "CUNIT3": "Angstrom", "CRVAL3": 6800.0, "CDELT3": 0.5}
VELOCITY = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": 9000.0, "CDELT3": 20.0}
PA, INC, VROT, VEXP = 70.0, 55.0, 200.0, 40.0


def exported(cards, folder, path="cube.fits", **options):
    cube = open_cube(fits.PrimaryHDU(np.ones((41, 5, 5)), fits.Header(SKY | cards)), **options)
    row = {"radius_arcsec": [30.0], "vrot": [VROT], "vexp": [VEXP], "inc": [INC], "pa": [PA]}
    frame = SimpleNamespace(matrix=sky_offset_matrix(cube.wcs, 2, 2))
    rings = SimpleNamespace(
        table=Table(row), x0=2, y0=2, vsys=cube.velocity_kms[18], disc=SimpleNamespace(frame=frame)
    )
    rings.redshift = np.nan  # its speeds are those along the cube's axis
    write_barolo(rings, cube.convention, None, path, cube, folder)
    lines = (folder / "barolo.par").read_text(encoding="utf-8").splitlines()
    return cube, rings, dict(line.split(None, 1) for line in lines)


def barolos_axis(cards, settings):
    values = cards["CRVAL3"] + cards["CDELT3"] * (np.arange(41) - 20)
    if cards["CTYPE3"] == "FREQ":
        return C_KMS * (1 - values / cards["RESTFRQ"])
    if cards["CTYPE3"] == "AWAV":
        squared = (values / float(settings["RESTWAVE"])) ** 2
        return C_KMS * (squared - 1) / (squared + 1)
    return values


@pytest.mark.parametrize(
    ("cards", "options"),
    [
        (VELOCITY, {"convention": "optical"}),
        (FREQ, {"convention": "optical"}),
        (FREQ, {"rest_frequency": "1350MHz"}),
        (AIR, {"rest_frequency": "6564.6 AA"}),
        (VELOCITY | {"CROTA2": 25.0}, {}),
        (VELOCITY | {"CROTA2": 25.0, "CROTA": 25.0}, {}),
        (VELOCITY | {"PC1_1": 0.6, "PC1_2": 0.8, "PC2_1": -0.8, "PC2_2": 0.6}, {}),
        (VELOCITY | {"CDELT1": 1e-3}, {}),
        (VELOCITY | {"CDELT1": 1e-3, "PC1_1": -1.0}, {}),
    ],
)
def test_barolos_clouds_land_in_our_channels(cards, options, tmp_path):
    cube, rings, settings = exported(cards, tmp_path, **options)
    _, _, vrot, _, inc, pa, *_, vsys, vrad = np.loadtxt(tmp_path / "barolo_rings.txt")
    cards, azimuth, inc = SKY | cards, np.arange(6.0), math.radians(inc)
    # 3D-Barolo's GALMOD
    angle, x, y = (
        math.radians(pa + cards.get("CROTA", 0)),
        np.cos(azimuth),
        np.sin(azimuth) * math.cos(inc),
    )
    dx = (x * math.sin(angle) - y * math.cos(angle)) / cards["CDELT1"]
    dy = (x * math.cos(angle) + y * math.sin(angle)) / cards["CDELT2"]
    its_kms = vsys + (vrot * np.cos(azimuth) + vrad * np.sin(azimuth)) * math.sin(inc)
    # Our model, at the same places
    turn = np.arctan2(*rings.disc.frame.matrix @ [dx, dy]) - math.radians(PA)
    ours = np.arctan2(np.sin(turn) / math.cos(inc), np.cos(turn))
    our_kms = rings.vsys + (VROT * np.cos(ours) + VEXP * np.sin(ours)) * math.sin(inc)
    channels = [
        np.polyval(np.polyfit(axis, np.arange(41), 2), kms)
        for axis, kms in ((barolos_axis(cards, settings), its_kms), (cube.velocity_kms, our_kms))
    ]
    np.testing.assert_allclose(*channels, atol=0.01)


def test_the_rest_wavelength_is_in_air_and_the_path_is_as_written(tmp_path):
    *_, settings = exported(AIR, tmp_path, "/données/M31\nFREE PA", rest_frequency="6564.61 AA")
    assert float(settings["RESTWAVE"]) == pytest.approx(6562.80, abs=0.01)
    assert (settings["FITSFILE"], settings["FREE"]) == ("/données/M31?FREE PA", "VROT VDISP")
