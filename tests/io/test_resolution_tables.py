"""Line-spread functions from a matrix and from users' tables, against SciPy."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import sparse, stats
from spectrum_samples import C_KMS

from linenest import InputError
from linenest.io.resolution import from_matrix
from linenest.io.resolution_table import read_resolution
from linenest.io.spectrum import read_arms

LOG_WAVE = 5000 * np.exp(np.arange(200) * 4 / C_KMS)  # 4 km/s pixels
COS_WAVE = 1200 + 0.00997 * np.arange(20000)


def through_function(resolution, wave, depth, pixels):
    """Spread a fine model with the function, then average it over each pixel."""
    step_aa = wave[1] - wave[0]
    fine = (np.arange(-400, 400) + 0.5) / 40  # in pixels, about each pixel's centre
    shifts = (np.arange(20) + 0.5) / 20 - 0.5
    edges = (np.arange(-400, 401) / 40)[None] * step_aa * C_KMS / wave[pixels, None]
    weights = np.diff(resolution.cumulative(wave[pixels], edges))
    places = wave[pixels, None] - fine * step_aa
    return np.mean([(weights * depth(places + own * step_aa)).sum(1) for own in shifts], axis=0)


def through_matrix(diagonals, wave, line):
    half, step_aa = len(diagonals) // 2, wave[1] - wave[0]
    matrix = sparse.dia_array((diagonals, np.arange(half, -half - 1, -1)), (wave.size,) * 2)
    binned = (line.cdf(wave + step_aa / 2) - line.cdf(wave - step_aa / 2)) / step_aa
    return matrix @ binned / (matrix @ np.ones(wave.size))


def check_against_matrix(resolution, diagonals, wave, centre):
    pixels = np.arange(centre - 10, centre + 11)
    # The matrix sees only the pixel that a sharp line lies in, so it cannot agree as closely there.
    for offset_aa, sigma_aa, tolerance in [(0.3, 0.8, 0.004), (0.0, 0.1, 0.08)]:
        line = stats.norm(wave[centre] + offset_aa, sigma_aa)
        expected = through_matrix(diagonals, wave, line)[pixels]
        found = through_function(resolution, wave, line.pdf, pixels)
        np.testing.assert_allclose(found, expected, atol=tolerance * expected.max())
        assert found.sum() == pytest.approx(expected.sum(), rel=0.01)


def test_a_lopsided_changing_matrix_acts_as_on_the_binned_model():
    wave = 5000 + 0.8 * np.arange(60)
    widths = np.linspace(0.9, 1.6, 60)
    diagonals = stats.skewnorm(1.5, scale=widths).pdf(np.arange(-5, 6)[:, None])
    check_against_matrix(from_matrix(wave, diagonals), diagonals, wave, 30)


def test_desis_matrix_acts_as_on_the_binned_model(shared_data):
    path = shared_data / "spectra" / "desi_coadd-main-dark-9144.fits"
    for camera, arm in zip("BRZ", read_arms(path, target="39632936152072660"), strict=True):
        diagonals = fits.getdata(path, f"{camera}_RESOLUTION")[0].astype(float)
        check_against_matrix(arm.resolution, diagonals, arm.wave_aa, 1200)
        power = C_KMS / arm.resolution.fwhm_kms(arm.wave_aa)
        assert 2000 < power.min() < power.max() < 6000


def test_empty_columns_of_a_matrix_take_their_neighbours_shape():
    wave = 5000 + 0.8 * np.arange(60)
    diagonals = np.tile(stats.norm.pdf(np.arange(-5, 6))[:, None], 60)
    diagonals[:, 20:23] = 0
    fwhm_aa = from_matrix(wave, diagonals).fwhm_kms(wave) * wave / C_KMS
    np.testing.assert_allclose(fwhm_aa, 2.355 * 0.8, rtol=0.01)
    assert from_matrix(wave, 0 * diagonals) is None


def save(folder, text):
    (folder / "lsf.txt").write_text(text)
    return folder / "lsf.txt"


def rows(*columns, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def check_shape(resolution, wave_aa, shape):
    offsets = np.linspace(-300, 300, 301)[None]
    found = resolution.cumulative(np.array([wave_aa]), offsets)
    np.testing.assert_allclose(found, shape.cdf(offsets), atol=2e-3)


@pytest.mark.parametrize(("name", "unit_kms"), [("Velocity (km/s)", 1), ("pixel", 4)])
def test_a_function_keeps_its_shape(name, unit_kms, tmp_path):
    shape, offsets = stats.skewnorm(2, scale=12), np.arange(60.0, -42, -3)
    text = f"{name},LSF\n" + rows(offsets / unit_kms, 7 * shape.pdf(offsets), separator=",")
    resolution = read_resolution(save(tmp_path, text), LOG_WAVE)
    check_shape(resolution, 5005.0, shape)
    assert resolution.reach_kms(LOG_WAVE) == pytest.approx(60, rel=1e-3)


def test_a_table_of_cos_counts_the_detectors_pixels(tmp_path):
    functions = [stats.norm(scale=sigma).pdf(np.arange(-30, 31)) for sigma in (3, 4)]
    text = "1250 1350\n" + rows(*functions)
    shape = stats.norm(scale=4 * 0.00997 / 1350 * C_KMS)
    resolution = read_resolution(save(tmp_path, text), COS_WAVE)
    check_shape(resolution, 1350.0, shape)
    assert resolution.fwhm_kms(np.array([1350.0])) == pytest.approx(2.355 * shape.std(), rel=2e-3)
    with pytest.raises(InputError, match="pixel_aa"):
        read_resolution(save(tmp_path, text), COS_WAVE[::3])
    stated = save(tmp_path, "# pixel_aa = 0.00997\n" + text)
    check_shape(read_resolution(stated, COS_WAVE[::3]), 1350.0, shape)


@pytest.mark.parametrize(
    "text",
    [
        "wavelength fwhm_kms\n6000 40\n4000 20\n",
        "# Wave (nm); FWHM (km/s)\n400;20,0\n600;40,0\n",
        "wave fwhm\nnm km/s\n400 20\n600 40\n",
        f"R,lambda\n{C_KMS / 20},4000\n{C_KMS / 40},6000\n",
        f"wave fwhm_aa\n4000 {4000 * 20 / C_KMS}\n6000 {6000 * 40 / C_KMS}\n",
    ],
)
def test_widths_are_interpolated(text, tmp_path):
    resolution = read_resolution(save(tmp_path, text), LOG_WAVE)
    check_shape(resolution, 5000.0, stats.norm(scale=30 / 2.3548))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("4000 5000\n5000 6000\n6000 7000\n7000 8000\n", "Name its columns"),
        ("", "Name its columns"),
        ("wave R\n400 5000\n600 5000\n", "covers 400 to 600"),
        ("wave R\n4000 30\n6000 30\n", "FWHM of"),
        ("wave R\n4000 0\n6000 30\n", "0 or less"),
        ("wave,R\nabout 4000,5000\n5000,6000\n6000,7000\n", "line 2"),
        ("wave fwhm_pixels\n4000 3\n6000 3\n", "km/s or Angstrom"),
        ("pixel lsf\n0 1\n1 2\n2 1\n", "both sides of 0"),
        ("v lsf\n-1 1\n0 2\n0 1\n1 1\n", "twice"),
    ],
)
def test_an_unclear_table_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_resolution(save(tmp_path, text), LOG_WAVE)


@pytest.mark.parametrize("header", ["rel_pix,1250A,1350A", "pixel 1250 1350"])
@pytest.mark.parametrize(("step", "first"), [(1, -30), (1, 1), (1 / 3, -30)])
def test_cos_tables_may_have_a_column_of_pixels(header, step, first, tmp_path):
    offsets = np.arange(-30, 30.1, step)
    functions = [stats.norm(scale=sigma).pdf(offsets) for sigma in (3, 4)]
    path = save(tmp_path, f"{header}\n" + rows(offsets + 30 + first, *functions, separator="\t"))
    check_shape(
        read_resolution(path, COS_WAVE), 1350.0, stats.norm(scale=4 * 0.00997 / 1350 * C_KMS)
    )


@pytest.mark.parametrize(
    ("grating", "first_aa", "pixel_aa"), [("G130M", 1200, 0.00997), ("G160M", 1450, 0.01223)]
)
def test_linetools_tables_equal_their_plain_copies(shared_data, grating, first_aa, pixel_aa):
    names = f"fuv_{grating}_lp1.txt", f"{grating.lower()}_plain.dat"
    wave = first_aa + pixel_aa * np.arange(9000)
    shipped, plain = (read_resolution(shared_data / "cos" / name, wave) for name in names)
    np.testing.assert_allclose(shipped.shares, plain.shares, atol=1e-12)


def test_a_table_of_stis_is_read_for_the_aperture(tmp_path):
    offsets = np.arange(-12, 12.1, 0.1).round(1)
    text = "STIS Model Line Spread Function vs Aperture at 550 nm\nRel pixel    52x0.1    52x2.0\n"
    path = save(tmp_path, text + rows(offsets, *(stats.norm.pdf(offsets / s) for s in (1, 2))))
    check_shape(read_resolution(path, LOG_WAVE, "52X2E1"), 5005.0, stats.norm(scale=8))
    check_shape(read_resolution(f"{path}[52x0.1]", LOG_WAVE, "52X2"), 5005.0, stats.norm(scale=4))
    for aperture in ("", "52X0.5"):
        with pytest.raises(InputError, match=r"lsf.txt\[52x0.1\]"):
            read_resolution(path, LOG_WAVE, aperture)
