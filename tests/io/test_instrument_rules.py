"""What particular instruments and pipelines mean by their files."""

import numpy as np
import pytest
from spectrum_samples import C_KMS, ERROR, FLUX, WAVE, N, image, primary, table, write

from linenest import InputError
from linenest.io.spectrum import Target, is_spectrum_file, list_targets, read_arms


def blanked(bad):
    return np.where(np.isin(np.arange(N), bad), np.nan, ERROR)


def fourmost(path, first_aa, last_aa, power):
    cells = {"WAVE": [np.linspace(first_aa, last_aa, N)], "FLUX": [FLUX], "ERR_FLUX": [ERROR]}
    top = primary(INSTRUME="QMOST", SPEC_RES=power, OBJECT="field 7")
    (arm,) = read_arms(write(path, top, table(cells, "PHASE3SPECTRUM", TRG_NME="J0012-34")))
    return arm


def test_4most_has_its_manuals_resolution_and_its_targets_name(tmp_path):
    arm = fourmost(tmp_path / "LJ1.fits", 3700, 9500, 6500)
    fwhm_kms = arm.resolution.fwhm_kms(np.array([3700.0, 3874, 6390, 7993, 9500]))
    np.testing.assert_allclose(C_KMS / fwhm_kms, [3820, 4129, 6667, 6421, 7661], rtol=0.01)
    assert arm.target == "J0012-34"
    # Where two arms overlap, each keeps its own curve, and their join lies between them.
    green, red = (
        fourmost(tmp_path / "arm.fits", *ends, 6500) for ends in [(5240, 7210), (6910, 9500)]
    )
    powers = [C_KMS / one.resolution.fwhm_kms(7050.0) for one in (green, arm, red)]
    assert powers[::2] == pytest.approx([7490, 5540], rel=0.01)
    assert powers[0] > powers[1] > powers[2]
    high = fourmost(tmp_path / "HG1.fits", 5160, 5730, 20000)
    assert high.resolution.fwhm_kms(5500.0) == pytest.approx(C_KMS / 20000)


@pytest.mark.parametrize(
    ("detector", "bad"), [("FUV-MAMA", [2]), ("NUV-MAMA", [2]), ("CCD", [1, 2])]
)
def test_a_high_dark_rate_costs_only_stis_ccd_its_pixels(detector, bad, tmp_path):
    flags = np.zeros(N, "i2")
    flags[1:3] = [16, 16 + 512]
    cells = {"WAVELENGTH": [WAVE], "FLUX": [FLUX], "ERROR": [ERROR], "DQ": [flags]}
    top = primary(INSTRUME="STIS", DETECTOR=detector, APERTURE="0.2X0.06")
    (arm,) = read_arms(write(tmp_path / "x1d.fits", top, table(cells, "SCI", SDQFLAGS=31743)))
    np.testing.assert_array_equal(arm.error, blanked(bad))
    assert arm.aperture == "0.2X0.06"


def test_weave_tells_objects_apart_and_leaves_out_idle_fibres(tmp_path):
    fibres = {
        "TARGID": ["7", "7", "8", "9", ""],
        "CNAME": ["WVE_a", "WVE_b", "WVE_c", "WVE_d", "WVE_e"],
        "TARGUSE": ["T"] * 5,
        "STATUS": ["A", "A", "A", "P", "A"],
    }
    path = write(
        tmp_path / "stack.fit",
        primary(),
        image("BLUE_DATA", np.outer(np.arange(1, 6), FLUX), CRVAL1=5000.0, CD1_1=1.0),
        image("BLUE_IVAR", np.ones((5, N))),
        table(fibres, "FIBTABLE"),
    )
    assert [target.name for target in list_targets(path)] == ["WVE_a", "WVE_b", "8", "WVE_e"]
    for name, factor in {"WVE_b": 2, "8": 3, "WVE_c": 3}.items():
        (arm,) = read_arms(path, target=name)
        np.testing.assert_allclose(arm.flux, factor * FLUX, rtol=1e-6)
    for name, cause in {"7": "WVE_a, WVE_b", "9": "STATUS P", "WVE_d": "STATUS P"}.items():
        with pytest.raises(InputError, match=cause):
            read_arms(path, target=name)


def extraction(name, wave, *kinds):
    columns = {}
    for factor, kind in enumerate(kinds, start=1):
        columns |= {f"{kind[:3]}_WAVE": wave, kind: factor * FLUX, f"{kind}_IVAR": ERROR**-2}
        columns[f"{kind[:3]}_MASK"] = np.arange(N) != 4
    return table(columns, name)


def test_pypeits_orders_join_and_its_objects_do_not(tmp_path):
    path = write(
        tmp_path / "spec1d.fits",
        primary(),
        extraction("OBJ0500-DET01-ORDER0012", WAVE, "BOX_COUNTS", "OPT_COUNTS", "OPT_FLAM"),
        extraction("OBJ0500-DET01-ORDER0011", WAVE + 30, "OPT_FLAM"),
        extraction("OBJ0500-DET01-ORDER0010", 0 * WAVE, "OPT_FLAM"),
        extraction("OBJ0800-DET01-ORDER0012", WAVE, "BOX_COUNTS"),
        table({"gain": [1.0]}, "DET01-DETECTOR"),
    )
    assert is_spectrum_file(path)
    assert [target.name for target in list_targets(path)] == ["OBJ0500-DET01", "OBJ0800-DET01"]
    blue, red = read_arms(path, target="OBJ0500-DET01")
    np.testing.assert_allclose(
        [blue.flux, blue.error, red.wave_aa], [3 * FLUX, blanked([4]), WAVE + 30], rtol=1e-6
    )
    assert blue.medium == "vacuum"
    assert len(read_arms(path, target="OBJ0800-DET01")) == 1


@pytest.mark.parametrize("n_rows", [4, 5])
def test_an_spspec_file_has_its_error_in_the_third_row(n_rows, tmp_path):
    rows = np.zeros((n_rows, N), "f4")
    rows[:3], rows[3, 5:8] = [FLUX, FLUX - 2, ERROR], [2**24, 2**30, 2**23]
    cards = {"COEFF0": 3.58, "COEFF1": 1e-4, "PLATEID": 266, "MJD": 51630, "FIBERID": 3}
    cards |= {"RA": 1.0, "DEC": 1.0, "RAOBJ": 2.0, "DECOBJ": 3.0, "Z": 2.5, "SPEC_CLN": 4}
    path = write(tmp_path / "spSpec-51630-0266-003.fit", primary(rows, **cards))
    assert is_spectrum_file(path)
    assert list_targets(path) == [Target("", (2.0, 3.0), 2.5)]
    (arm,) = read_arms(path)
    np.testing.assert_allclose(arm.wave_aa[[0, 10]], [3801.894, 3810.658], atol=1e-3)
    np.testing.assert_array_equal([arm.flux, arm.error], [FLUX, blanked([5])])
    assert (list(np.flatnonzero(arm.bright_sky)), arm.is_z_doubtful) == ([7], False)
