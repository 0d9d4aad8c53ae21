"""Beams, units of brightness and velocity conventions, as other programs write them."""

import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from fits_samples import C_KMS, DATA, HI_HZ, VELOCITY_KMS, cube_hdu, map_hdu

from linenest import InputError
from linenest.cube.result.flux_scale import flux_notes, flux_scale
from linenest.io.cube import open_cube
from linenest.io.mask import open_mask

BEAM = {"BMAJ": 30 / 3600, "BMIN": 30 / 3600}
BLANK = 1.1754944e-38
MIRIAD = "Miriad fits: CVS Revision 1.19"


def with_beams(sizes, unit=None, **cards):
    table = fits.BinTableHDU(Table({"BMAJ": sizes, "BMIN": sizes, "BPA": 0 * sizes}), name="BEAMS")
    table.columns["BMAJ"].unit = unit
    return open_cube(fits.HDUList([cube_hdu(**cards), table]))


@pytest.mark.parametrize(
    ("size", "unit", "cards"),
    [
        (30 / 3600, None, BEAM),
        (30 / 3600, None, {}),
        (30 / 3600, "arcsec", {}),
        (30.0, "deg", {}),
        (0.5, None, BEAM),
        (0.5, "arcmin", {}),
        (math.radians(30 / 3600), "rad", {}),
        (BLANK, "arcsec", BEAM),
    ],
)
def test_a_tables_unit_is_judged_by_the_pixels_and_the_header(size, unit, cards):
    assert with_beams(np.full(12, size), unit, **cards).beam.major_arcsec == pytest.approx(30)


def test_a_tables_angle_may_be_in_radians():
    columns = {"BMAJ": [30.0] * 12, "BMIN": [20.0] * 12, "BPA": [math.pi / 6] * 12}
    table = fits.BinTableHDU(Table(columns, units={"BPA": "rad"}), name="BEAMS")
    assert open_cube(fits.HDUList([cube_hdu(), table])).beam.pa_deg == pytest.approx(30)


def test_a_label_in_bunit_outranks_tempscal():
    assert open_cube(cube_hdu(BUNIT="K (Tmb)", TEMPSCAL="TA*")).unit == "K"


def test_a_beam_that_may_be_in_arcmin_is_named():
    assert not open_cube(cube_hdu(**BEAM)).notes
    (note,) = open_cube(cube_hdu(BMAJ=0.5, BMIN=0.5)).notes
    assert "read as 1800 arcsec" in note


@pytest.mark.parametrize("blank", [BLANK, 1e-6, 0, np.nan])
def test_blank_beams_are_named_and_not_counted(blank):
    sizes = np.array([blank] * 7 + [30, 30, 90, 30, 30])
    cube = with_beams(sizes, "arcsec")
    assert cube.beam.major_arcsec == 30
    assert [note.endswith(": 0 to 6, 9.") for note in cube.notes] == [True]


def test_a_header_beam_that_is_blank_or_differs_is_reported():
    cube = open_cube(cube_hdu(BMAJ=BLANK, BMIN=BLANK))
    assert cube.beam is None
    assert "no beam" in cube.notes[0]
    assert "0.444 times" in with_beams(np.full(12, 20.0), "arcsec", **BEAM).notes[0]


PER_BEAM = 100 / (math.pi / (4 * math.log(2)) * 900)  # pixels of 10 arcsec
PIXEL_SR = math.radians(10 / 3600) ** 2
PER_KELVIN = 2 * 1.380649e-23 * (HI_HZ * (1 - 1022 / C_KMS) / C_KMS / 1e3) ** 2 * PIXEL_SR * 1e26


@pytest.mark.parametrize(
    ("text", "jansky"),
    [
        *((text, PER_KELVIN) for text in ("K (Tmb)", "K(T_MB)", "K [Tb]", "Tmb (K)", "KELVIN")),
        ("mK (Tmb)", 1e-3 * PER_KELVIN),
        *(
            (text, 1e-3 * PER_BEAM)
            for text in ("MJY/BEAM", "Mjy/Beam", "mJy beam-1", "beam-1 mJy", "mJy/bm")
        ),
        *((text, 1e-6 * PER_BEAM) for text in ("UJY/BEAM", "uJy.beam**-1")),
        *((text, 1e6 * PIXEL_SR) for text in ("MJy/sr", "MJY/SR", "mjy/sr", "MJy sr-1")),
        ("Jy/arcsec^2", 100),
        ("JY/PIXEL", 1),
    ],
)
def test_brightness_becomes_jansky(text, jansky):
    cube = open_cube(cube_hdu(BUNIT=text, RESTFRQ=HI_HZ, **BEAM))
    scale = flux_scale(cube, None)
    assert (scale.flux, scale.flux_unit) == (pytest.approx(jansky, rel=1e-5), "Jy km s-1")
    assert not flux_notes(cube)


@pytest.mark.parametrize(
    ("cards", "unit", "cause"),
    [
        (BEAM | {"BUNIT": "K (Ta*)"}, "pix K km s-1", "efficiency"),
        (BEAM | {"BUNIT": "K (T_A^*)"}, "pix K km s-1", "efficiency"),
        (BEAM | {"BUNIT": "K", "TEMPSCAL": "TA*"}, "pix K km s-1", "efficiency"),
        (BEAM | {"BUNIT": "W.U."}, "pix W.U. km s-1", "'W.U.'"),
        (BEAM | {"BUNIT": None}, "pix km s-1", "missing"),
        ({}, "pix km s-1 Jy/beam", "--beam"),
    ],
)
def test_other_totals_stay_sums_and_say_why(cards, unit, cause):
    cube = open_cube(cube_hdu(RESTFRQ=HI_HZ, **cards))
    scale = flux_scale(cube, None)
    assert (scale.flux, scale.flux_unit) == (1, unit)
    assert cause in flux_notes(cube)[0]
    with pytest.raises(InputError, match=cause):
        flux_scale(cube, 10.0)


@pytest.mark.parametrize(
    ("cards", "convention"),
    [
        ({"ORIGIN": MIRIAD}, "radio"),
        ({"ORIGIN": "SoFiA 2.5", "HISTORY": f"FITS: {MIRIAD}"}, "radio"),
        ({"ORIGIN": "WFITS VERSION 1.3", "HISTORY": f"FITS: {MIRIAD}"}, "optical"),
        ({"ORIGIN": MIRIAD, "VELREF": 2}, "optical"),
    ],
)
def test_miriads_velo_is_a_radio_velocity(cards, convention):
    cube = open_cube(cube_hdu(CTYPE3="VELO-HEL", **cards))
    assert (cube.convention, cube.frame) == (convention, "BARYCENT")
    np.testing.assert_allclose(cube.velocity_kms, VELOCITY_KMS)


def test_miriads_velocities_are_converted_with_their_mask():
    cube = open_cube(cube_hdu(CTYPE3="VELO-LSR", ORIGIN=MIRIAD), convention="optical")
    np.testing.assert_allclose(cube.velocity_kms, VELOCITY_KMS / (1 - VELOCITY_KMS / C_KMS))
    mask = open_mask(cube_hdu(1 * (DATA > 0), CTYPE3="VELO-LSR"), cube)
    np.testing.assert_array_equal(mask.read(), DATA > 0)


@pytest.mark.parametrize(
    ("off", "on"),
    [
        ([-1], [1]),
        ([-999], [3, 4]),
        ([-1, -1, -999], [1]),
        ([-1], [0]),
        ([-1], [0, 1, 2]),
        ([0, 0, -1], [1]),
        ([0], [-1]),
        ([0], [-0.5, -0.2, 2]),
    ],
)
@pytest.mark.parametrize("make", [cube_hdu, map_hdu])
def test_a_mask_selects_its_sources_whatever_marks_the_rest(off, on, make):
    is_source = np.zeros(DATA.shape if make is cube_hdu else DATA.shape[1:], bool)
    is_source[..., 2:5, 1:3] = True
    values = np.where(is_source, *(np.resize(v, is_source.shape) for v in (on, off)))
    mask = open_mask(make(values), open_cube(cube_hdu()))
    np.testing.assert_array_equal(mask.read(), np.broadcast_to(is_source, DATA.shape))
    assert mask.footprint.sum() == 6
    assert bool(mask.notes) == (min(off + on) <= -1)


def test_a_mask_that_is_off_everywhere_is_refused():
    with pytest.raises(InputError, match="selects nothing"):
        open_mask(map_hdu(np.full(DATA.shape[1:], -1)), open_cube(cube_hdu()))
