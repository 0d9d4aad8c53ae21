import numpy as np
import pytest
from astropy.wcs import WCS
from fits_samples import C_KMS, HI_HZ, SKY, SPECTRUM, cube_hdu, image_hdu, map_hdu, written
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from linenest.errors import InputError
from linenest.io.field import read_field, reproject_field

pytestmark = pytest.mark.filterwarnings("error")

Y, X = np.indices((20, 16))
PLANE = 800 + 3.0 * X - 2.0 * Y
FIELD = np.where(X < 3, np.nan, PLANE)


def blanked(value):
    return np.nan_to_num(FIELD, nan=value)


@pytest.mark.parametrize(
    "hdu",
    [
        map_hdu(FIELD),
        map_hdu(FIELD * 1000, BUNIT="M/S"),
        map_hdu(FIELD * 1000, BUNIT="m s**-1"),
        map_hdu(FIELD * 1000, BUNIT=None),
        map_hdu(FIELD, BUNIT=None),
        map_hdu(FIELD[None, None], **SPECTRUM, CTYPE4="STOKES"),
        map_hdu(HI_HZ * (1 - FIELD / C_KMS), BUNIT="Hz", RESTFRQ=HI_HZ),
        *(map_hdu(blanked(value)) for value in (-999, -9999, 0, np.inf, 1e90, -1e9)),
        map_hdu(blanked(-999.9).astype(np.float32)),
        map_hdu(blanked(-1).astype(np.int16), BLANK=-1),
    ],
)
def test_forms_of_one_field(tmp_path, hdu):
    for source in (hdu, written(hdu, tmp_path / "v.fits")):
        field = read_field(source)
        assert_allclose(field.velocity_kms, FIELD)
        assert field.pixel_arcsec == pytest.approx(10)


def test_zeros_along_the_minor_axis_of_a_disc_at_rest_are_kept():
    assert_array_equal(read_field(map_hdu(X - 8.0)).velocity_kms, X - 8)


@pytest.mark.parametrize(("unit", "scale"), [("km/s", 1), ("m/s", 1000), (None, 1000)])
def test_pixels_with_unusable_errors_are_left_out(unit, scale):
    errors = np.full(FIELD.shape, 2.0 * scale)
    errors[5, 5:10] = np.inf, 0, -1, np.nan, -999
    field = read_field(map_hdu(FIELD * 1000, BUNIT="m/s"), map_hdu(errors, BUNIT=unit))
    usable = np.isfinite(FIELD) & (errors == 2 * scale)
    assert_allclose(field.velocity_kms, np.where(usable, FIELD, np.nan))
    assert_allclose(field.error_kms, np.where(usable, 2, np.nan))
    assert field.notes == ("5 pixels have no positive, finite error and are left out.",)


@given(angle=st.floats(0, 360), scale=st.floats(0.3, 2), galactic=st.booleans())
def test_reprojection_keeps_a_plane(angle, scale, galactic):
    field = read_field(map_hdu(FIELD))
    centre = field.wcs.pixel_to_world(9, 10)
    centre = (centre.galactic if galactic else centre).spherical
    target = WCS(naxis=2)
    target.wcs.ctype = ["GLON-TAN", "GLAT-TAN"] if galactic else ["RA---TAN", "DEC--TAN"]
    target.wcs.crval, target.wcs.crpix = [centre.lon.deg, centre.lat.deg], [15, 15]
    target.wcs.cdelt, target.wcs.crota = [scale / 360] * 2, [0, angle]
    found = reproject_field(field, target, (30, 28)).velocity_kms
    x, y = field.wcs.world_to_pixel(target.pixel_to_world(*np.indices((30, 28))[::-1]))
    outside_by = np.maximum(np.abs(x - 9) - 6, np.abs(y - 9.5) - 9.5)
    assert_allclose(found[outside_by < 0], (800 + 3 * x - 2 * y)[outside_by < 0], atol=1e-3)
    assert np.isnan(found[outside_by > 0.51]).all()


def test_reprojection_to_the_same_grid_changes_only_the_convention():
    field = read_field(map_hdu(FIELD[None], **SPECTRUM))
    assert_array_equal(reproject_field(field, field.wcs, field.shape).velocity_kms, FIELD)
    optical = reproject_field(field, field.wcs, field.shape, "optical")
    assert_allclose(optical.velocity_kms, FIELD / (1 - FIELD / C_KMS))


@pytest.mark.parametrize(
    ("hdus", "cause"),
    [
        ([cube_hdu()], "this is a cube"),
        ([map_hdu(PLANE * 0 - 999)], "every pixel is blank"),
        ([map_hdu(FIELD, BUNIT="Jy/beam km/s")], "not a velocity"),
        ([map_hdu(FIELD, BUNIT="Hz")], "no rest frequency"),
        ([map_hdu(FIELD * 1e3)], "speed of light"),
        ([map_hdu(FIELD), map_hdu(PLANE * np.inf)], "positive, finite error"),
        ([map_hdu(FIELD), image_hdu(PLANE[:4], {})], "16 x 4 pixels"),
    ],
)
def test_bad_fields(hdus, cause):
    with pytest.raises(InputError, match=cause):
        read_field(*hdus)


def test_a_field_of_another_galaxy_is_refused():
    elsewhere = WCS(image_hdu(FIELD, SKY | {"CRVAL1": 330.0}).header)
    with pytest.raises(InputError, match="same galaxy"):
        reproject_field(read_field(map_hdu(FIELD)), elsewhere, (5, 5))


@pytest.mark.parametrize(("name", "n_valid"), [("ngc4451", 2218), ("ngc4701", 1397)])
def test_real_fields(shared_data, name, n_valid):
    field = read_field(*(shared_data / f"fields/{name}_{kind}.fits" for kind in ("vel", "err")))
    assert np.isfinite(field.velocity_kms).sum() == np.isfinite(field.error_kms).sum() == n_valid
    assert np.nanmax(field.error_kms) < 4
    assert field.beam.major_arcsec == pytest.approx(2.7, abs=0.05)
