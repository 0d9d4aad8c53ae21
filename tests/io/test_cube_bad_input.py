"""Each bad input gives one InputError that names the file, and leaves nothing behind."""

import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from fits_samples import DATA, HI_HZ, SKY, SPECTRUM, cube_hdu, map_hdu, written
from hypothesis import given, settings
from hypothesis import strategies as st

from linenest.errors import InputError
from linenest.io import stored
from linenest.io.cube import open_cube

pytestmark = pytest.mark.filterwarnings("error")

FREQUENCY = {"CTYPE3": "FREQ", "CUNIT3": "Hz", "CRVAL3": 1.41e9, "CDELT3": 2e4}


def refusal(path, **options):
    before = sorted(path.parent.iterdir())
    with pytest.raises(InputError) as caught:
        open_cube(path, scratch=path.parent, **options)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)
    assert sorted(path.parent.iterdir()) == before
    return str(caught.value)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a FITS file"),
        (lambda data: b"velocity,flux\n1,2\n", "not a FITS file"),
        (lambda data: data[:1000], "truncated"),
        (lambda data: data[:2880], "truncated"),
        (lambda data: data[: 2880 + DATA.nbytes - 1], "truncated"),
        (lambda data: gzip.compress(data)[:-100], "truncated"),
        (lambda data: gzip.compress(data[:3000]), "truncated"),
        (lambda data: gzip.compress(b"text"), "not a FITS file"),
    ],
)
def test_damaged_files(tmp_path, damage, cause):
    path = written(cube_hdu(), tmp_path / "c.fits")
    path.write_bytes(damage(path.read_bytes()))
    assert cause in refusal(path)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("n_bytes", [4000, 6000])
def test_truncated_extensions(tmp_path, kind, n_bytes):
    path = written(cube_hdu(kind=kind), tmp_path / "c.fits")
    path.write_bytes(path.read_bytes()[:n_bytes])
    assert "truncated" in refusal(path)


def test_missing_file_folder_and_wrong_object(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.fits")
    (tmp_path / "casa.image").mkdir()
    assert "directory" in refusal(tmp_path / "casa.image")
    with pytest.raises(InputError, match="give a path"):
        open_cube(DATA)
    with pytest.raises(InputError, match="cannot write an unpacked copy"):
        open_cube(cube_hdu(), scratch=tmp_path / "absent")


@pytest.mark.parametrize(
    ("hdu", "options", "cause"),
    [
        (map_hdu(DATA[0]), {}, "no spectral axis"),
        (cube_hdu(DATA[:1]), {}, "no spectral axis"),
        (cube_hdu(CTYPE3="TIME"), {}, "no spectral axis"),
        (map_hdu(DATA[0], CTYPE2="VRAD"), {}, "two sky axes"),
        (fits.BinTableHDU(Table({"flux": [1.0]})), {}, "no image"),
        (cube_hdu(**FREQUENCY), {}, "--rest-frequency"),
        (cube_hdu(**FREQUENCY, RESTFRQ=0.0), {}, "--rest-frequency"),
        (cube_hdu(**FREQUENCY, RESTFRQ=1420.4), {}, "nowhere near"),
        (cube_hdu(**FREQUENCY), {"rest_frequency": "1420.405"}, "bare number is in Hz"),
        (cube_hdu(**FREQUENCY), {"rest_frequency": "21 km/s"}, "not the rest frequency"),
        (cube_hdu(**FREQUENCY | {"CTYPE3": "FREQ-OHEL"}, FREQ0=HI_HZ), {}, "reference velocity"),
        (cube_hdu(CUNIT3=None, CRVAL3=1000.0, CDELT3=4.0), {}, "CUNIT3"),
        (cube_hdu(CUNIT3="km/s"), {}, "not believable"),
        (cube_hdu(CUNIT3="furlong"), {}, "WCS cannot be used"),
        (cube_hdu(CDELT3=None), {}, "CDELT3"),
        (cube_hdu(CRVAL3=None), {}, "CRVAL3"),
        (cube_hdu(), {"convention": "sideways"}, "Choose from"),
        (cube_hdu(), {"beam": (30, -1, 0)}, "not a beam"),
        (cube_hdu(np.stack([DATA] * 2), CTYPE4="STOKES", CRVAL4=-5, CDELT4=-1), {}, "Stokes I"),
        (cube_hdu(np.stack([DATA] * 2), CTYPE4="TIME"), {}, "axis 4"),
        (cube_hdu(DATA * np.nan), {}, "every value is blank"),
    ],
)
def test_unusable_contents(tmp_path, hdu, options, cause):
    assert cause in refusal(written(hdu, tmp_path / "c.fits.gz"), **options)


def test_one_value_in_the_last_channel_is_enough(monkeypatch):
    monkeypatch.setattr(stored, "SLAB_BYTES", 1)
    data = DATA * np.nan
    data[-1, -1, -1] = 2
    assert np.nansum(open_cube(cube_hdu(data)).read()) == 2


KEYS = [*SKY, *SPECTRUM, "BMAJ", "BMIN", "VELREF", "RESTFRQ", "EQUINOX", "CD3_3", "PC1_1", "CUNIT1"]
VALUES = [None, 0, -1.0, 1e30, True, "", "abc", "1.5", "FREQ", "FELO-HEL", "STOKES", "Hz", "ZOPT"]


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), min_size=1, max_size=3))
def test_a_garbled_header_is_read_or_refused_plainly(cards):
    try:
        cube = open_cube(cube_hdu(**cards))
    except InputError:
        return
    assert np.isfinite(cube.velocity_kms).all()
    assert cube.channel_kms > 0
    assert cube.pixel_arcsec is None or cube.pixel_arcsec > 0
