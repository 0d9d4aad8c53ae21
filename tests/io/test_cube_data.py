"""The values of a cube come back the same however the file stores them."""

import gc
import gzip
import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from fits_samples import DATA, SKY, SPECTRUM, VELOCITY_KMS, cube_hdu, image_hdu, written
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from linenest.errors import InputError
from linenest.io import stored
from linenest.io.cube import open_cube
from linenest.io.fits import image as fits_image

pytestmark = pytest.mark.filterwarnings("error")


@given(
    order=st.permutations([1, 2, 3, 4]),
    y=st.slices(7),
    x=st.slices(5),
    channels=st.slices(12),
    slab_bytes=st.sampled_from([1, 300, 10**6]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_any_axis_order_box_and_slab(tmp_path_factory, order, y, x, channels, slab_bytes, dtype):
    standard = SKY | SPECTRUM | {"CTYPE4": "STOKES", "CRVAL4": 2, "CRPIX4": 1, "CDELT4": -1}
    cards = {f"{key[:-1]}{order.index(int(key[-1])) + 1}": v for key, v in standard.items()}
    data = np.stack([-DATA, DATA]).astype(dtype).transpose([4 - axis for axis in order[::-1]])
    expected = DATA
    if order.index(1) > order.index(2):  # x is whichever sky axis comes first in the file
        expected, y, x = DATA.transpose(0, 2, 1), x, y
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "SLAB_BYTES", slab_bytes)
        cube = open_cube(written(image_hdu(data, cards), tmp_path_factory.mktemp("c") / "c.fits"))
        block = cube.read_channels(channels, y, x)
        assert block.dtype == np.float32
        assert block.flags.c_contiguous
        assert_array_equal(block, expected[channels, y, x])
        rows, columns = np.random.default_rng(0).integers(cube.shape[1:], size=(20, 2)).T
        assert_array_equal(cube.read_pixels(rows, columns), expected[:, rows, columns])
    assert_allclose(cube.velocity_kms, VELOCITY_KMS)
    assert cube.pixel_arcsec == pytest.approx(10)


def test_a_sky_axis_of_one_pixel_is_kept():
    assert open_cube(cube_hdu(DATA[:, :1, :1])).shape == (12, 1, 1)


@pytest.mark.parametrize("kind", [fits.PrimaryHDU, fits.CompImageHDU])
@pytest.mark.parametrize("zero", [-3.0, 0.0])
def test_scaled_integers_with_blanks(tmp_path, monkeypatch, kind, zero):
    monkeypatch.setattr(fits_image, "SLAB_BYTES", 600)
    raw = (DATA * 1000).astype(np.int16)
    raw[2, 3, 4] = -32768
    hdu = cube_hdu(raw, kind)
    hdu.header.update(BSCALE=0.25, BZERO=zero, BLANK=-32768)
    path = written(hdu, tmp_path / "c.fits")
    expected = np.where(raw == -32768, np.nan, 0.25 * raw + zero)
    assert_array_equal(open_cube(path).read(), expected)
    for unscaled in (False, True):
        with fits.open(path, do_not_scale_image_data=unscaled) as hdus:
            assert_array_equal(open_cube(hdus).read(), expected)


def test_unsigned_integers_are_offset_once(tmp_path):
    values = (DATA * 1000 + 40000).astype(np.uint16)
    assert_array_equal(open_cube(cube_hdu(values)).read(), values)
    assert_array_equal(open_cube(written(cube_hdu(values), tmp_path / "c.fits")).read(), values)


@pytest.mark.parametrize("compression", ["RICE_1", "GZIP_2"])
def test_tile_compressed_floats(tmp_path, compression):
    data = np.where(DATA > 2, np.nan, DATA)
    hdu = fits.CompImageHDU(data, cube_hdu().header, compression_type=compression)
    path = written(hdu, tmp_path / "c.fits.fz")
    values = open_cube(path).read()
    assert_array_equal(values, fits.getdata(path))
    assert_allclose(values, data, atol=0.1)


@pytest.mark.parametrize("scale", [1e-19, 1e-50, 1e42])
def test_very_small_and_large_values_survive(scale):
    cube = open_cube(cube_hdu(DATA.astype(float) * scale, BUNIT="erg"))
    factor = float(cube.unit.removesuffix("erg") or 1)
    assert_allclose(cube.read().astype(float) * factor, DATA.astype(float) * scale, rtol=1e-6)


def test_gzip_is_unpacked_once_and_removed_by_its_owner(tmp_path):
    plain = written(cube_hdu(), tmp_path / "c.fits").read_bytes()
    (tmp_path / "c.fits.gz").write_bytes(gzip.compress(plain))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with open_cube(tmp_path / "c.fits.gz", scratch=scratch) as cube:
        with pickle.loads(pickle.dumps(cube)) as copy:
            assert_array_equal(copy.read(), DATA)
        assert len(list(scratch.iterdir())) == 1
        assert cube.checksum() == hashlib.sha256(plain).hexdigest()
    assert not list(scratch.iterdir())
    open_cube(tmp_path / "c.fits.gz", scratch=scratch)
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_cube_from_memory_pickles_without_its_data_and_checksums_its_header():
    cube = open_cube(cube_hdu(np.ones((50, 100, 100), np.float32)))
    assert len(pickle.dumps(cube)) < 10_000
    sums = [open_cube(cube_hdu(CRVAL3=start)).checksum() for start in (1e6, 1e6, 2e6)]
    assert sums[0] == sums[1] != sums[2]


def test_an_object_like_a_spectral_cube_has_its_mask_blanked():
    class Masked:
        def with_fill_value(self, value):
            self.hdulist = fits.HDUList([cube_hdu(np.where(DATA > 1, np.float32(value), DATA))])
            return self

    assert_array_equal(open_cube(Masked()).read(), np.where(DATA > 1, np.nan, DATA))


def test_extensions_are_found_or_chosen(tmp_path):
    first, second = (cube_hdu(DATA * k, fits.ImageHDU, EXTNAME=f"E{k}") for k in (1, 2))
    hdus = fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(DATA[0]), first])
    assert_array_equal(open_cube(written(hdus, tmp_path / "c.fits")).read(), DATA)
    hdus.append(second)
    path = written(hdus, tmp_path / "c.fits")
    with pytest.raises(InputError, match=r"several images.*E1.*E2"):
        open_cube(path)
    assert_array_equal(open_cube(f"{path}[e2]").read(), 2 * DATA)
    assert_array_equal(open_cube(f"{path}[2]").read(), DATA)
    assert open_cube(f"{path}[2]").checksum() != open_cube(f"{path}[3]").checksum()


def test_missing_padding_and_a_broken_card_do_no_harm(tmp_path):
    path = written(cube_hdu(OBSERVER="someone"), tmp_path / "c.fits")
    path.write_bytes(path.read_bytes()[: 2880 + DATA.nbytes].replace(b"'someone '", b"someone's "))
    assert_array_equal(open_cube(path).read(), DATA)


def test_a_worker_reads_a_large_cube_in_flat_memory_without_astropy(tmp_path):
    header = cube_hdu().header
    header.update(NAXIS1=512, NAXIS2=512, NAXIS3=300)
    with (tmp_path / "c.fits").open("wb") as file:
        file.write(header.tostring().encode() + DATA.astype(">f4").tobytes())
        file.truncate(2880 + 300 * 2**20)
    script = (
        "import pickle, sys; cube = pickle.load(sys.stdin.buffer);"
        "cube.read(slice(None), slice(0, 8)); import numpy;"
        "cube.read_pixels(*numpy.random.default_rng(0).integers(512, size=(2, 3000)));"
        "assert 'astropy' not in sys.modules;"
        "print(open('/proc/self/status').read() if sys.platform == 'linux' else 'VmHWM: 0')"
    )
    cube = pickle.dumps(open_cube(tmp_path / "c.fits"))
    done = subprocess.run(
        [sys.executable, "-c", script], input=cube, capture_output=True, check=True
    )
    assert int(done.stdout.split(b"VmHWM:")[1].split()[0]) < 150_000


@pytest.mark.parametrize(
    ("name", "step_kms", "beam_arcsec", "pixel_arcsec", "unit"),
    [
        ("ngc2403", 5.30, None, 90, "Jy/beam"),
        ("ngc2903", 4.13, 57.4, 20, "Jy/beam"),
        ("eso121-g6", 3.30, 28.6, 10, "Jy/beam"),
        ("eridanus20", -3.91, 30, 6, "Jy/beam"),
        ("eridanus9", -3.91, 30, 6, "Jy/beam"),
        ("grs_10x10", 0.213, None, 22.14, "K"),
    ],
)
def test_real_cubes(shared_data, name, step_kms, beam_arcsec, pixel_arcsec, unit):
    path = shared_data / "cubes" / f"{name}.fits"
    cube = open_cube(path)
    assert_array_equal(cube.read(), fits.getdata(path).squeeze())
    assert_allclose(np.diff(cube.velocity_kms), step_kms, rtol=3e-3)
    assert (cube.beam and round(cube.beam.major_arcsec, 1)) == beam_arcsec
    assert (cube.pixel_arcsec, cube.unit) == (pytest.approx(pixel_arcsec, rel=1e-3), unit)
