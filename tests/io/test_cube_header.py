"""Spectral axes against the Doppler formulae, and beams and sky grids against known values."""

import warnings

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from fits_samples import C_KMS, HI_HZ, SKY, VELOCITY_KMS, cube_hdu
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from linenest.io.cube import open_cube
from linenest.io.fits.beam import Beam
from linenest.io.fits.sky import sky_offset_matrix

pytestmark = pytest.mark.filterwarnings("error")

CHANNEL = np.arange(12)
FREQUENCY = {"CTYPE3": "FREQ", "CUNIT3": "Hz", "CRVAL3": 1.41e9, "CDELT3": 2e4}
DOPPLER = {
    "radio": lambda ratio: C_KMS * (1 - ratio),
    "optical": lambda ratio: C_KMS * (1 / ratio - 1),
    "relativistic": lambda ratio: C_KMS * (1 - ratio**2) / (1 + ratio**2),
}
RATIO = (1.41e9 + 2e4 * CHANNEL) / HI_HZ
IN_KMS = {"CRVAL3": 1000.0, "CDELT3": 4.0}


@pytest.mark.parametrize(
    ("cards", "convention", "frame"),
    [
        ({"CTYPE3": "VOPT", "SPECSYS": "LSRK"}, "optical", "LSRK"),
        ({"CTYPE3": "VELO"}, "relativistic", None),
        ({"CTYPE3": "VELO", "VELREF": 258}, "radio", "BARYCENT"),
        ({"CTYPE3": "VELO-HEL"}, "optical", "BARYCENT"),
        ({"CTYPE3": "VELO-HEL", "VELREF": 257}, "radio", "LSRK"),
        ({"CTYPE3": "VELO-OBS", "VELREF": 3, "SPECSYS": "LSRK"}, "optical", "LSRK"),
        ({"CTYPE3": "VELOCITY"}, "radio", None),
        ({"CUNIT3": None}, "radio", None),
        ({"CUNIT3": "M/S"}, "radio", None),
        ({"CUNIT3": "Km/s"} | IN_KMS, "radio", None),
        ({"CUNIT3": "km s-1"} | IN_KMS, "radio", None),
        ({"CRPIX3": -9.0, "CRVAL3": 960e3}, "radio", None),
        ({"CDELT3": 1000.0, "PC3_3": 4.0}, "radio", None),
        ({"CDELT3": 1000.0, "PC03_03": 4.0}, "radio", None),
        ({"CDELT3": 1000.0, "PC003003": 4.0}, "radio", None),
        ({"CDELT3": None, "CD3_3": 4000.0}, "radio", None),
        ({"CD1_1": -10 / 3600, "CD2_2": 10 / 3600}, "radio", None),
        ({"CTYPE4": "STOKES", "PC4_4": 1.0, "PC04_03": 0.0, "WCSAXES": 4}, "radio", None),
        ({"CROTA2": 30.0, "CROTA3": 0.0, "CUNIT1": "DEGREE", "CUNIT2": "Degrees"}, "radio", None),
        (
            {"CTYPE3": "BETA", "CUNIT3": None, "CRVAL3": 1e3 / C_KMS, "CDELT3": 4 / C_KMS},
            "relativistic",
            None,
        ),
    ],
)
def test_velocity_axes(cards, convention, frame):
    cube = open_cube(cube_hdu(**cards))
    assert_allclose(cube.velocity_kms, VELOCITY_KMS, rtol=1e-12)
    assert (cube.convention, cube.frame) == (convention, frame)
    assert cube.pixel_arcsec == pytest.approx(10)


@pytest.mark.parametrize("convention", [None, *DOPPLER])
@pytest.mark.parametrize("key", ["RESTFRQ", "RESTFREQ", "FREQ0"])
def test_frequency_axes(key, convention):
    cube = open_cube(cube_hdu(**FREQUENCY, **{key: HI_HZ}), convention=convention)
    assert_allclose(cube.velocity_kms, DOPPLER[convention or "radio"](RATIO), atol=1e-7)
    assert cube.rest_frequency_hz == HI_HZ


@pytest.mark.parametrize(
    "rest",
    [
        HI_HZ,
        "1420405751.768",
        "1.420405751768e9",
        "1420.405751768MHz",
        " 1.420405751768 ghz ",
        1420.405751768 * u.MHz,
        f"{C_KMS * 1e5 / HI_HZ} cm",
    ],
)
def test_rest_frequency_as_typed(rest):
    cards = FREQUENCY | {"CUNIT3": "MHZ", "CRVAL3": 1410.0, "CDELT3": 0.02, "RESTFRQ": 1.4e9}
    cube = open_cube(cube_hdu(**cards), rest_frequency=rest)
    assert_allclose(cube.velocity_kms, DOPPLER["radio"](RATIO), atol=1e-7)


@pytest.mark.parametrize(
    "cards", [{"CTYPE3": "FELO-HEL"}, {"CTYPE3": "VOPT-F2W", "RESTFRQ": HI_HZ}]
)
def test_optical_velocities_even_in_frequency(cards):
    start = 1 / (1 + 1000 / C_KMS)
    expected = DOPPLER["optical"](start - 4 / C_KMS * start**2 * CHANNEL)
    assert_allclose(open_cube(cube_hdu(**cards)).velocity_kms, expected, atol=1e-7)


def test_convention_converts_a_stated_axis_and_labels_an_unstated_one():
    stated = open_cube(cube_hdu(), convention="optical")
    assert_allclose(stated.velocity_kms, DOPPLER["optical"](1 - VELOCITY_KMS / C_KMS))
    unstated = open_cube(cube_hdu(CTYPE3="VELO-LSR"), convention="radio")
    assert_allclose(unstated.velocity_kms, VELOCITY_KMS)
    assert (unstated.convention, unstated.notes) == ("radio", ())
    assert "--convention" in open_cube(cube_hdu(CTYPE3="VELO-LSR")).notes[0]


def test_gipsy_axis_takes_its_frame_from_the_reference_velocity():
    cards = FREQUENCY | {"CTYPE3": "FREQ-OHEL", "FREQ0": HI_HZ, "DRVAL3": 2190.0, "DUNIT3": "KM/S"}
    cube = open_cube(cube_hdu(**cards))
    assert_allclose(cube.velocity_kms, DOPPLER["optical"](RATIO / RATIO[0] / (1 + 2190 / C_KMS)))
    assert (cube.convention, cube.frame) == ("optical", "BARYCENT")


@pytest.mark.parametrize(
    ("ctype", "start_aa", "wave_aa"),
    [
        ("WAVE", 6564.6, 6564.6 + 0.5 * CHANNEL),
        ("WAVE-LOG", 6564.6, 6564.6 * np.exp(0.5 * CHANNEL / 6564.6)),
        ("AWAV", 6562.8, 6564.613 + 0.5 * 1.000276 * CHANNEL),  # H-alpha in air and in vacuum
    ],
)
def test_wavelength_axes(ctype, start_aa, wave_aa):
    hdu = cube_hdu(CTYPE3=ctype, CUNIT3="Angstroms", CRVAL3=start_aa, CDELT3=0.5, RESTWAV=6.5646e-7)
    for cube in (open_cube(hdu), open_cube(hdu, rest_frequency="6564.6 AA")):
        assert cube.convention == "optical"
        assert_allclose(cube.velocity_kms, C_KMS * (wave_aa / 6564.6 - 1), atol=0.05)


def test_tabulated_axis():
    hz = 1.41e9 + 2e4 * CHANNEL + 300.0 * CHANNEL**2
    column = fits.Column("FREQ", "12D", unit="Hz", dim="(1,12)", array=hz.reshape(1, 12, 1))
    table = fits.BinTableHDU.from_columns([column], name="WCS-TAB")
    cards = {"CTYPE3": "FREQ-TAB", "CUNIT3": "Hz", "CRVAL3": 1.0, "CDELT3": 1.0, "RESTFRQ": HI_HZ}
    cube = open_cube(fits.HDUList([cube_hdu(**cards, PS3_0="WCS-TAB", PS3_1="FREQ"), table]))
    assert_allclose(cube.velocity_kms, DOPPLER["radio"](hz / HI_HZ))


@pytest.mark.parametrize(
    ("cards", "history"),
    [
        ({"BMAJ": 0.01, "BMIN": 0.005, "BPA": 20.0}, []),
        ({"BMAJ": 0.005, "BMIN": 0.01, "BPA": 110.0}, []),
        ({"BMAJ": 36.0, "BMIN": 18.0, "BPA": 20.0}, []),
        (
            {
                "BMAJ": 0.01,
                "BMIN": 0.005,
                "BPA": 20.0,
                "CD1_2": 3e-3,
                "CD2_1": 3e-3,
                "CD2_2": 1e-19,
            },
            [],
        ),
        (
            {"BMMAJ": 0.01, "BMMIN": 0.005, "BMPA": 20.0, "CTYPE1": "RA-NCP", "CTYPE2": "DEC-NCP"},
            [],
        ),
        ({"CLBMMAJ": "0.36D+02", "CLBMMIN": "0.18D+02", "CLBMPA": 20.0}, []),
        ({"BMMAJ": 36.0, "BMMIN": 18.0, "BMPA": 20.0}, []),
        (
            {},
            [
                "BMAJ= 0.1 BMIN= 0.1 BPA= 0",
                "AIPS CLEAN BMAJ=  1.0000E-02 BMIN=  5.0000E-03 BPA=  20.00",
            ],
        ),
        ({}, ["restoration: 36.0 by 18.0 (arcsec) at pa 20.0 (deg)"]),
    ],
)
def test_beam_in_the_header(cards, history):
    hdu = cube_hdu(**cards)
    for line in history:
        hdu.header.add_history(line)
    assert open_cube(hdu).beam == Beam(36, 18, 20)


@pytest.mark.parametrize(("unit", "scale"), [(None, 1), ("arcsec", 1), ("DEGREES", 1 / 3600)])
def test_beam_table_gives_the_median(unit, scale):
    major = np.array([34, np.nan, 36, 300, 0]) * scale
    table = fits.BinTableHDU(
        Table({"BMAJ": major, "BMIN": major / 2, "BPA": [20.0] * 5}), name="BEAMS"
    )
    table.columns["BMAJ"].unit = unit
    cube = open_cube(fits.HDUList([cube_hdu(), table]))
    assert (cube.beam.major_arcsec, cube.beam.minor_arcsec) == pytest.approx((36, 18))
    assert cube.notes[0].endswith("1, 3 to 4.")
    assert "varies by 11%" in cube.notes[1]


@pytest.mark.parametrize("beam", [(30, 20, 5), (0.5 * u.arcmin, 20 * u.arcsec, 5 * u.deg)])
def test_the_users_beam_wins(beam):
    cube = open_cube(cube_hdu(BMAJ=0.1, BUNIT="beam-1 Jy"), beam=beam)
    assert (cube.beam, cube.unit) == (Beam(30, 20, 5), "Jy/beam")
    assert cube.pixels_per_beam == pytest.approx(1.1331 * 6, rel=1e-4)


def test_a_prefixed_flux_unit_may_have_a_capital_beam():
    assert open_cube(cube_hdu(BUNIT="mJy/Beam")).unit == "mJy/beam"


def test_a_cube_with_no_sky_coordinates_opens():
    cube = open_cube(cube_hdu(**dict.fromkeys(SKY)))
    assert (cube.wcs, cube.pixel_arcsec, cube.shape) == (None, None, (12, 7, 5))


@pytest.mark.parametrize(
    "cards",
    [
        {"CROTA2": 30.0},
        {"CD1_1": -2e-3, "CD1_2": 1e-3, "CD2_1": 1e-3, "CD2_2": 2e-3},
        {"CTYPE1": "RA---NCP", "CTYPE2": "DEC--NCP", "EPOCH": 1950.0},
        {"CTYPE1": "RA---GLS", "CTYPE2": "DEC--GLS"},
    ],
)
def test_sky_wcs_is_that_of_the_whole_header(cards):
    hdu = cube_hdu(**cards)
    with warnings.catch_warnings(action="ignore"):
        expected = WCS(hdu.header, naxis=2).pixel_to_world([0, 400], [0, -300])
    found = open_cube(hdu).wcs.pixel_to_world([0, 400], [0, -300])
    assert found.frame.name == expected.frame.name
    assert found.separation(expected).arcsec.max() < 1e-5


@given(
    angle=st.floats(0, 360),
    flip=st.sampled_from([-1, 1]),
    ra=st.sampled_from([0.0, 150.0]),
    dec=st.floats(-89, 89),
    transposed=st.booleans(),
)
def test_offset_matrix_agrees_with_sky_coordinates(angle, flip, ra, dec, transposed):
    wcs, order = WCS(naxis=2), slice(None, None, -1 if transposed else 1)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---SIN", "DEC--SIN"][order], [ra, dec][order]
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    wcs.wcs.cd = np.array([[flip * cos, -sin], [flip * sin, cos]]) / 3600
    here, there = wcs.pixel_to_world(900, -700), wcs.pixel_to_world(902, -703)
    towards = here.position_angle(there).rad
    expected = here.separation(there).arcsec * np.array([np.sin(towards), np.cos(towards)])
    assert_allclose(sky_offset_matrix(wcs, 900, -700) @ [2, -3], expected, atol=1e-4)
