"""Text spectra as people save them, and spectra that are already in memory."""

import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.table import MaskedColumn, QTable, Table
from hypothesis import given
from hypothesis import strategies as st

from linenest import InputError
from linenest.io.spectrum import is_spectrum_file, read_arms
from linenest.io.tables import number_table

EXPECTED = [[6000.5, 6001.5], [0.75, 1.25], [0.25, 0.5]]
ROWS = "6000.5 0.75 0.25\n6001.5 1.25 0.5\n"
NA_D2_AIR_AA, NA_D2_VACUUM_AA = 5889.9510, 5891.5833  # Morton 2003


def arms_of(text, folder, name="spectrum.txt", **how):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_arms(folder / name, **how)


def read(text, folder, name="spectrum.txt", **how):
    (arm,) = arms_of(text, folder, name, **how)
    return np.array([arm.wave_aa, arm.flux, arm.error])


def as_text(*columns):
    return "".join(" ".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "# Wave Flux Err\n6001.5 1.25 0.5\n\n6000.5 0.75 0.25 # bad?\n",
        "\ufeffQ0002, night 2\r\n\r\nERROR,FLUX,WAVE\r\n0.25,0.75,6000.5\r\n,,\r\n0.5,1.25,6001.5",
        "wave;flux;err\r6000,5;0,75;0,25\r6001,5;1,25;0,5\r",
        "6000,5\t0,75\t0,25\n6001,5\t1,25\t0,5\n",
        "6000,5 0,75 0,25\n6001,5 1,25 0,5\n",
        "6.000,5;0,75;0,25\n6 001,5;1,25;0,5\n",
        '"6,000.5",0.75,0.25\n"6,001.5",1.25,0.5\n',
        "\t6000.5\t0.75\t0.25\n\t6001.5\t1.25\t0.5\n",
        "6000.5\t0.75\t0.25\n6001.5 1.25 0.5\n",
        "Wavelength (nm) Flux ivar\n600.05 0.75 16\n600.15 1.25 4\n",
        "wave flux err\nnm - -\n600.05 0.75 0.25\n600.15 1.25 0.5\n",
        "# wavelengths in nm\n600.05 0.75 0.25\n600.15 1.25 0.5\n",
        "# wavelengths in nm, converted to Angstrom\n" + ROWS,
        "lambda\tFlux\te_Flux\n0.1nm\tmJy\tmJy\n---\t---\t---\n" + ROWS.replace(" ", "\t"),
        "# central wavelength (nm): 600\n# WLEN = 580.0 / Grating wavelength [nm]\n" + ROWS,
        "# 2 wavelengths shown\n" + ROWS,
        "# central wavelength 600 nm\n" + ROWS,
        f"loglam flux err\n{np.log10(6000.5)} 0.75 0.25\n{np.log10(6001.5)} 1.25 0.5\n",
        '"","wave","flux","var"\n"1",6000.5,0.75,0.0625\n"2",6001.5,1.25,0.25\n',
        '"wave" "flux" "err"\n"1" 6000.5 0.75 0.25\n"2" 6001.5 1.25 0.5\n',
        "wave flux sigma flag\n6.0005D3 0.75 0.25 ok\n6.0015D3 1.25 0.5 ok\n",
        "Flux report,,\n,,\n6000.5,0.75,0.25\n6001.5,1.25,0.5\nTotal,2,0.75\nSaved by me\n",
        "QSO 3.0 8.0\nwave flux err\n" + ROWS,
        "My best quasar\n\n" + ROWS,
        "# Normalised flux spectrum\n" + ROWS,
        "# Columns: wave ivar flux\n6000.5 16 0.75\n6001.5 4 1.25\n",
        "Observed wavelength   Normalised flux   Error\n" + ROWS,
        "# 1: flux, cgs\n# 2: wavelength\n# 3: flux error\n0.75 6000.5 0.25\n1.25 6001.5 0.5\n",
        "wave flux err\n6000.5 0.75 0.25\nwave flux err\n6001.5 1.25 0.5\n",
        "| wave | flux | err |\n|:--|:--|:--|\n|6000.5|0.75|0.25|\n|6001.5|1.25|0.5|\n",
        "wave wave_air flux err\n6000.5 1 0.75 0.25\n6001.5 2 1.25 0.5\n",
        "wave flux_norm err_norm flux err\n6000.5 1 1 0.75 0.25\n6001.5 1 1 1.25 0.5\n",
    ],
)
def test_a_spectrum_is_read_however_it_was_saved(text, tmp_path):
    np.testing.assert_allclose(read(text, tmp_path), EXPECTED)
    np.testing.assert_allclose(read(gzip.compress(text.encode()), tmp_path, "s.gz"), EXPECTED)


@given(
    values=st.lists(st.floats(1e-3, 1e5), min_size=2, max_size=20, unique=True).map(sorted),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";", "   "]),
    header=st.sampled_from([[], ["wave", "flux", "err"], ["# LAMBDA", "F", "Sigma"]]),
    title=st.sampled_from([[], ["Night 2 of 3", ""], ["# z = 3.0"]]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    step=st.sampled_from([1, -1]),
)
def test_numbers_survive_any_form(
    values, separator, header, title, line_end, step, tmp_path_factory
):
    rows = [header] + [[v, -v, 2 * v] for v in values[::step]]
    text = line_end.join(title + [separator.join(map(str, row)) for row in rows])
    found = read(text, tmp_path_factory.getbasetemp())
    np.testing.assert_array_equal(found, np.outer([1, -1, 2], values))


@given(st.lists(st.sampled_from([*'\n\n \t,;|"#(', "1", "2.5", "wave", "flux", "err", "nan"])))
def test_any_text_gives_a_spectrum_or_a_message(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp()
    try:
        outcome = (np.diff(read("".join(pieces) + "\n" + ROWS, folder)[0]) > 0).all()
    except InputError as error:
        outcome = "spectrum.txt" in str(error)
    assert outcome


def test_thousands_are_told_from_decimals_by_the_other_cells(tmp_path):
    assert list(read("6,000\t0.75\t0.25\n6,001\t1.25\t0.5\n", tmp_path)[0]) == [6000, 6001]
    assert list(read("6,000\t0,75\t0,25\n6,001\t1,25\t0,5\n", tmp_path)[0]) == [6.0, 6.001]


def test_blanks_and_errors_of_zero_mean_no_data(tmp_path):
    text = "wave,flux,err\n1,1,0.1\n2,,0.1\n3,1,0\n4,1,-1\n5,nan,1\n6,#DIV/0!,1\n"
    np.testing.assert_array_equal(read(text, tmp_path)[2], [0.1, *[np.nan] * 5])


@pytest.mark.parametrize(
    ("name", "marks"), [("bad", "0 4 0 0"), ("bad", "False True False False"), ("good", "1 0 1 1")]
)
def test_pixels_marked_bad_are_left_out(name, marks, tmp_path):
    text = f"wave flux err {name}\n" + as_text(range(1, 5), [1] * 4, [1] * 4, marks.split())
    (arm,) = arms_of(text, tmp_path)
    np.testing.assert_array_equal(arm.error, [1, np.nan, 1, 1])
    assert arm.notes == (f"The column {name} leaves pixels out.",)


@pytest.mark.parametrize("name", ["mask", "flag", "status", "quality"])
@pytest.mark.parametrize("marks", [[0, 1, 0, 0], [0, 1, 1, 0], [1, 1, 1, 1]])
def test_other_flags_cost_no_pixel(name, marks, tmp_path):
    table = Table({"wave": range(1, 5), "flux": [1, 0.2, 1, 1], "err": [0.1] * 4, name: marks})
    table.write(tmp_path / "s.csv")
    for arm in read_arms([table, tmp_path / "s.csv"]):
        assert list(arm.error) == [0.1] * 4
        assert [name in note for note in arm.notes] == [True] * (0 in marks)


@pytest.mark.parametrize(
    ("flux_level", "level", "share", "is_used"),
    [
        (1e-17, 1e-17, 1, True),
        (1, 1, 1, True),
        (1, 150, 1, False),  # the flux is already divided by it
        (1, 1e-17, 1, False),
        (1, 2.5, 1, False),
        (1e-17, 1, 1, False),  # a placeholder
        (5, 5, 0.5, False),  # fitted only in part
    ],
)
def test_a_continuum_is_used_only_if_the_flux_follows_it(flux_level, level, share, is_used):
    wave = np.arange(4000.0, 5000)
    flux = np.where(wave < 4600, 0.2, 1) + np.random.default_rng(0).normal(0, 0.3, wave.size)
    continuum = np.where(wave >= 5000 - 1000 * share, level, 0)
    (arm,) = read_arms({"wave": wave, "flux": flux_level * flux, "err": wave, "cont": continuum})
    assert (arm.continuum is not None) == is_used


@pytest.mark.parametrize("units", [("ADU/px", "ADU/px"), ("ct", "ADU/px"), ("Jy", "ct")])
def test_units_that_are_only_labels_change_nothing(units):
    (arm,) = read_arms(Table(EXPECTED, names=("wave", "flux", "err"), units=(None, *units)))
    np.testing.assert_array_equal(arm.error, EXPECTED[2])


@pytest.mark.parametrize(
    ("above", "medium", "is_air"),
    [
        ("wave_air flux err", None, True),
        ("Wavelength (air), flux, err", None, True),
        ("# AIRORVAC= 'air'", None, True),
        ("# The wavelengths are in air", None, True),
        ("# VACUUM = F / wavelengths in vacuum", None, True),
        ("# wavelengths converted from air to vacuum", None, False),
        ("# wavelength solution at air mass 1.2", None, False),
        ("", "air", True),
        ("wave_air flux err", "air", True),
        ("wave_air flux err", "vacuum", False),
        ("# wavelengths: vacuum (not air)", "vacuum", False),
    ],
)
def test_air_is_converted_once(above, medium, is_air, tmp_path):
    (arm,) = arms_of(f"{above}\n1500 1 1\n{NA_D2_AIR_AA} 1 1\n", tmp_path, medium=medium)
    expected = [1500, NA_D2_VACUUM_AA if is_air else NA_D2_AIR_AA]
    np.testing.assert_allclose(arm.wave_aa, expected, atol=5e-4, rtol=0)
    assert (arm.medium == "air") == is_air
    assert read_arms(arm, medium="air")[0] is arm


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("dy y x\n0.25 0.75 6000.5\n0.5 1.25 6001.5\n", ("x", "y", "dy")),
        ("# w y x\n16 0.75 600.05\n4 1.25 600.15\n", ("x:nm", "Y", "w:ivar")),
        ("9 0.25 0.75 6000.5\n9 0.5 1.25 6001.5\n", ("col4", "col3", "col2")),
    ],
)
def test_columns_can_be_named(text, columns, tmp_path):
    np.testing.assert_allclose(read(text, tmp_path, columns=columns), EXPECTED)
    assert is_spectrum_file(tmp_path / "spectrum.txt", columns)


def test_overlapping_arms_in_one_file_are_not_merged(tmp_path):
    blue, red = np.arange(5000.0, 5100), np.arange(5080.0, 5200, 1.5)
    wave = np.concatenate([blue, red])
    arms = arms_of(as_text(wave, wave, wave), tmp_path)
    assert [list(arm.flux) for arm in arms] == [list(blue), list(red)]
    twice = np.tile(blue, 2)
    with pytest.raises(InputError, match="more than once"):
        arms_of(as_text(twice, twice, twice), tmp_path)


def test_poplers_text_gives_the_expected_fluctuation(tmp_path):
    rows = "4000 0.9 0.02 0.021 150\n4001 1 -1e32 -1e32 150\n4002 0.2 0.01 0.011 150\n"
    (arm,) = arms_of(rows, tmp_path)
    np.testing.assert_array_equal(arm.error, [0.021, np.nan, 0.011])
    assert np.all(arm.continuum == 1)
    assert "--columns" in arm.notes[0]
    (arm,) = arms_of("4000 0.9 0.02 1 150\n4001 1 0.02 1 150\n", tmp_path)
    assert list(arm.error) == [0.02, 0.02]
    assert not np.all(arm.continuum == 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows of numbers"),
        ("dy y x\n1 2 3\n2 3 4\n", "--columns"),
        ("wave flux continuum\n1 2 3\n2 3 4\n", "no error column"),
        ("1 2\n2 3\n", "no error column"),
        ("wave,flux,err\n1,2,\n2,3,\n", "no numbers in its error"),
        ("# wavelengths: vacuum (not air)\n" + ROWS, "--medium"),
        ("1 2 3\n2 3\n3 4 5\n", "line 2"),
        ("1 2 3\n2 3 4\n3 4", "line 3"),
        ("1 2 3\nabout 2 3\n3 4 5\n", "line 2"),
        ("1 2 3\n1 3 4\n", "more than once"),
        ("1 2 3\n2 3 4\n".encode("utf-16"), "UTF-8"),
        (gzip.compress(ROWS.encode())[:-9], "cannot be read"),
    ],
)
def test_an_unclear_spectrum_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(text, tmp_path)


def test_the_limit_counts_unpacked_text(tmp_path, monkeypatch):
    monkeypatch.setattr(number_table, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="the limit"):
        read(gzip.compress(ROWS.encode() * 100), tmp_path)


@pytest.mark.parametrize(
    ("text", "is_spectrum"),
    [
        ("wave flux err\n" + ROWS, True),
        (as_text(range(4000, 4030), [1] * 30, [1] * 30), True),
        ("ra dec z\n" + as_text(range(30), range(30), range(30)), False),
        ("spectrum,z_qso\na.fits,2.5\n", False),
        ("# Notes\n\nNothing to see.\n", False),
        ("", False),
    ],
)
def test_spectra_are_told_from_other_text(text, is_spectrum, tmp_path):
    (tmp_path / "file.txt").write_text(text)
    assert is_spectrum_file(tmp_path / "file.txt") == is_spectrum


def test_tables_and_arrays_keep_their_units_and_masks(tmp_path):
    wave, flux, error = np.array(EXPECTED)
    table = QTable({"wave": wave / 10 * u.nm, "flux": flux * u.Jy, "err": error * 1e3 * u.mJy})
    table.write(tmp_path / "s.ecsv")
    sources = [table, tmp_path / "s.ecsv", (wave, flux, error), np.array(EXPECTED).T]
    arms = [*(read_arms(source)[0] for source in sources), *read_arms(sources[:3])]
    assert len(arms) == 7
    for arm in arms:
        np.testing.assert_allclose([arm.wave_aa, arm.flux, arm.error], EXPECTED)
    masked = Table({"wave": wave, "flux": MaskedColumn(flux, mask=[1, 0]), "err": error})
    np.testing.assert_array_equal(read_arms(masked)[0].error, [np.nan, 0.5])


@pytest.mark.parametrize(
    ("above", "medium"),
    [
        ("\\STAR = 'HD 1'", "vacuum (assumed)"),
        ("\\ Wavelengths are in air", "air"),
        ("\\VACUUM = F", "air"),
    ],
)
def test_an_ipac_table_keeps_its_units_nulls_and_medium(above, medium, tmp_path):
    text = (
        f"{above}\n"
        "|wavelength|flux_density| error |\n"
        "|    double|      double| double|\n"
        "|   microns|          Jy|    mJy|\n"
        "|      null|        -999|   null|\n"
        "    0.15005         0.75     250\n"
        "    0.15015         -999     500\n"
    )
    (arm,) = arms_of(text, tmp_path, "s.tbl")
    np.testing.assert_allclose([arm.wave_aa, arm.error], [[1500.5, 1501.5], [0.25, np.nan]])
    assert arm.medium == medium
    assert is_spectrum_file(tmp_path / "s.tbl")
