import pickle

import numpy as np
import pytest
from fits_samples import C_KMS, DATA, HI_HZ, SKY, SPECTRUM, cube_hdu, image_hdu, map_hdu, written
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from linenest.errors import InputError
from linenest.io.cube import open_cube
from linenest.io.mask import open_mask

pytestmark = pytest.mark.filterwarnings("error")

IDS = np.where(DATA > 0.3, 7, 0).astype(np.int32)


@pytest.fixture(scope="module")
def cube():
    with open_cube(cube_hdu(EPOCH=1950.0)) as opened:
        yield opened


@given(
    start=st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 2)),
    stop=st.tuples(st.integers(8, 12), st.integers(5, 7), st.integers(4, 5)),
    flipped=st.booleans(),
    y=st.slices(7),
    x=st.slices(5),
)
def test_a_region_is_aligned_by_its_wcs(cube, start, stop, flipped, y, x):
    box = tuple(map(slice, start, stop))
    cards = {"CRPIX1": 3.0 - start[2], "CRPIX2": 4.0 - start[1], "CRPIX3": 1.0 - start[0]}
    part, expected = IDS[box], np.zeros(IDS.shape, bool)
    expected[box] = part > 0
    if flipped:
        part, cards = part[::-1], cards | {"CRPIX3": float(stop[0]), "CDELT3": -4000.0}
    with open_mask(cube_hdu(part, **cards), cube) as original:
        mask = pickle.loads(pickle.dumps(original))
        assert_array_equal(mask.read(y, x), expected[:, y, x])
        assert_array_equal(mask.footprint, expected.any(axis=0))


@pytest.mark.parametrize(
    "hdu",
    [
        cube_hdu((IDS > 0).astype(np.uint8)),
        cube_hdu(np.where(IDS, 1.0, np.nan)),
        cube_hdu(IDS[None], CTYPE4="STOKES"),
        image_hdu(IDS, {}),
        cube_hdu(np.pad(IDS, 2, constant_values=1), CRPIX1=5.0, CRPIX2=6.0, CRPIX3=3.0),
        cube_hdu(IDS[:, :, ::-1], CDELT1=10 / 3600),
        image_hdu(
            IDS.transpose(0, 2, 1),
            {k[:-1] + "21"[int(k[-1]) - 1]: v for k, v in SKY.items()} | SPECTRUM,
        ),
        cube_hdu(
            IDS,
            CTYPE3="FREQ",
            CUNIT3="Hz",
            RESTFRQ=HI_HZ,
            CRVAL3=HI_HZ * (1 - 1000 / C_KMS),
            CDELT3=-HI_HZ * 4 / C_KMS,
        ),
    ],
)
def test_forms_of_one_mask(tmp_path, cube, hdu):
    mask = open_mask(written(hdu, tmp_path / "m.fits.gz"), cube)
    assert mask.is_3d
    assert_array_equal(mask.read(), IDS > 0)
    assert_array_equal(mask.footprint, IDS.any(axis=0))


@pytest.mark.parametrize("hdu", [map_hdu(IDS[0]), cube_hdu(IDS[:1]), image_hdu(IDS[0], {})])
def test_a_flat_mask_holds_in_every_channel(cube, hdu):
    mask = open_mask(hdu, cube)
    assert not mask.is_3d
    assert_array_equal(mask.read(), np.broadcast_to(IDS[0] > 0, IDS.shape))


@pytest.mark.parametrize(
    ("hdu", "cause"),
    [
        (cube_hdu(IDS, CRPIX1=300.0), "another part of the sky"),
        (cube_hdu(IDS, CRVAL1=330.0), "not on the sky grid"),
        (cube_hdu(IDS, CRPIX2=4.5), "not on the sky grid"),
        (cube_hdu(IDS, CDELT1=-20 / 3600), "not on the sky grid"),
        (cube_hdu(IDS, CRVAL3=2e6), "channels"),
        (cube_hdu(IDS, CDELT3=8000.0), "channels"),
        (cube_hdu(IDS, CDELT3=2000.0), "channels"),
        (image_hdu(IDS[:5], {}), "5 channels"),
        (image_hdu(IDS[0, :3], {}), "5 x 3 pixels"),
        (cube_hdu(IDS * 0), "selects nothing"),
    ],
)
def test_a_mask_that_does_not_match(tmp_path, cube, hdu, cause):
    with pytest.raises(InputError, match=f"m.fits: .*{cause}"):
        open_mask(written(hdu, tmp_path / "m.fits"), cube)


@pytest.mark.parametrize("convention", [None, "optical"])
def test_real_sofia_masks(shared_data, convention):
    cube = open_cube(shared_data / "cubes/eridanus20.fits", convention=convention)
    assert open_mask(shared_data / "cubes/eridanus20_mask.fits.gz", cube).read().sum() == 24591
    with pytest.raises(InputError, match="another part of the sky"):
        open_mask(shared_data / "cubes/eridanus9_mask.fits.gz", cube)
