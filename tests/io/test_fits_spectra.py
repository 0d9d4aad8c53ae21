"""Each instrument's layout, on files that the tests write and on real ones."""

import gzip

import numpy as np
import pytest
import spectrum_samples as samples
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from spectrum_samples import C_KMS, ERROR, FLUX, WAVE, N, image, primary, table, write

from linenest import InputError
from linenest.io.spectra import cache, layouts
from linenest.io.spectrum import Target, is_spectrum_file, list_targets, read_arms

LINEAR = {"CRVAL1": 5002.0, "CDELT1": 1.0, "CRPIX1": 3}
AIR_KMS = 83.6  # by how much air shortens 5000 Angstrom


def check(arm, wave=WAVE, flux=FLUX, error=ERROR, bad=()):
    error = np.array(error, float)
    error[list(bad)] = np.nan
    np.testing.assert_allclose(arm.wave_aa, wave, rtol=5e-7)
    np.testing.assert_allclose([arm.flux, arm.error], [flux, error], rtol=1e-6)


def test_sdss_drops_bad_pixels_but_not_a_flagged_fibre(tmp_path):
    mask = np.full(N, 1 << 4)
    mask[5:8] |= [1 << 27, 1 << 23, 1 << 16]
    (arm,) = read_arms(samples.sdss(tmp_path / "s.fits", mask))
    check(arm, 10 ** (3.6 + 1e-4 * np.arange(N)), bad=[0, 5])
    assert list(np.flatnonzero(arm.bright_sky)) == [6]
    np.testing.assert_allclose(arm.resolution.fwhm_kms(arm.wave_aa), 162.6 * 0.9, rtol=1e-3)
    assert (arm.target, arm.medium) == ("3655-55240-0002", "vacuum")
    assert list_targets(tmp_path / "s.fits") == [Target("", (10.0, -5.0), 2.5)]


@pytest.mark.parametrize(
    ("zwarning", "kind", "is_doubtful"),
    [(0, "QSO", False), (16, "QSO", False), (4, "QSO", True), (0, "STAR", True)],
)
def test_sdss_says_when_its_redshift_is_doubtful(zwarning, kind, is_doubtful, tmp_path):
    (arm,) = read_arms(samples.sdss(tmp_path / "s.fits", 0, zwarning, kind))
    assert (arm.z_qso, arm.is_z_doubtful) == (2.5, is_doubtful)


def test_sdss_images_have_a_mask_of_good_pixels(tmp_path):
    loglam, is_good = 3.6 + 1e-4 * np.arange(N), (np.arange(N) != 4).astype("u1")
    others = (image(None, data) for data in (ERROR**-2, loglam, is_good))
    path = write(tmp_path / "s.fits", primary(FLUX, TELESCOP="SDSS 2.5-M", RA=1, DEC=1), *others)
    (arm,) = read_arms(path)
    check(arm, 10**loglam, bad=[4])
    assert arm.sky_deg is None  # the header has only the plate's centre


def test_desi_gives_the_arms_of_the_chosen_target(tmp_path):
    path = samples.desi(tmp_path / "coadd.fits")
    assert is_spectrum_file(path)
    assert not is_spectrum_file(
        write(tmp_path / "redrock.fits", primary(), table({"Z": [1]}, "FIBERMAP"))
    )
    first, second = list_targets(path)
    assert second == Target("39632936152072662", (11.0, 1.0))
    arms = read_arms(path, target=39632936152072662)
    assert [arm.name[-3:] for arm in arms] == ["[B]", "[R]", "[Z]"]
    check(arms[1], WAVE + 30, 2 * FLUX, bad=[3])
    assert arms[1].resolution.origin == "resolution matrix"
    assert len(read_arms(path, target=first.name)) == 2  # its last arm has no data


@pytest.mark.parametrize(
    ("target", "cause"),
    [(None, "holds 2 targets"), ("7", "none named 7"), ("3.96329E+16", "all its digits")],
)
def test_a_file_of_many_needs_its_target(target, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_arms(samples.desi(tmp_path / "coadd.fits"), target=target)


@pytest.mark.parametrize(("cards", "shift_kms"), [({}, AIR_KMS), ({"CTYPE1": "WAVE"}, 0)])
def test_weave_is_calibrated_and_in_air(cards, shift_kms, tmp_path):
    counts = np.array([FLUX, 2 * FLUX])
    counts[:, 9] = 0
    fibres = {"TARGID": ["", "q 1"], "TARGRA": [0, 3.0], "TARGDEC": [0, 4.0], "TARGUSE": ["S", "T"]}
    path = write(
        tmp_path / "stack.fit",
        primary(CAMERA="WEAVERED"),
        image("RED_DATA", counts, CRVAL1=5000.0, CD1_1=1.0, CRPIX1=1, **cards),
        image("RED_IVAR", np.array([ERROR, ERROR]) ** -2),
        image("RED_SENSFUNC", np.full((2, N), 1e-20, "f4")),
        table(fibres, "FIBTABLE"),
    )
    assert is_spectrum_file(path)
    assert list_targets(path) == [Target("q 1", (3.0, 4.0))]
    (arm,) = read_arms(path, target="q 1")
    check(arm, WAVE * (1 + shift_kms / C_KMS), 1e-20 * counts[1], 1e-20 * ERROR, bad=[9])


@pytest.mark.parametrize(
    ("ucd", "frame", "shift_kms"),
    [
        ("em.wl", "BARYCENT", 0),
        ("em.wl;obs.atmos", "HELIOCEN", AIR_KMS),
        ("em.wl;obs.atmos", "TOPOCENT", AIR_KMS - 20),
    ],
)
def test_eso_phase_3_obeys_its_header(ucd, frame, shift_kms, tmp_path):
    cells = {"WAVE": WAVE / 10, "FLUX": 0 * FLUX, "FLUX_REDUCED": FLUX, "ERR_REDUCED": ERROR}
    cells |= {"QUAL": 8 * (np.arange(N) == 2), "CONTINUUM": 2 * FLUX}
    cards = {
        "TUNIT1": "nm",
        "TUCD1": ucd,
        "TUTYP1": "Spectrum.Data.SpectralAxis.Value",
        "TUTYP2": "eso:Data.FluxAxis.Value",
        "TUTYP3": "spec:Data.FluxAxis.Value",
        "TUTYP4": "spec:Data.FluxAxis.Accuracy.StatError",
    }
    top = primary(SPEC_RES=5000.0, SPECSYS=frame, OBJECT="Q", **{"ESO QC VRAD BARYCOR": -20.0})
    path = write(tmp_path / "adp.fits", top, table({k: [v] for k, v in cells.items()}, **cards))
    (arm,) = read_arms(path)
    check(arm, WAVE * (1 + shift_kms / C_KMS), bad=[2])
    np.testing.assert_allclose(arm.resolution.fwhm_kms(WAVE), C_KMS / 5000)
    np.testing.assert_allclose(arm.continuum, 2 * FLUX)
    assert not read_arms(path, ("wave", "flux", "err_reduced"))[0].flux.any()


@given(
    in_one_row=st.booleans(),
    step=st.sampled_from([1, -1]),
    noise=st.sampled_from([("ERROR", 1), ("err_flux", 1), ("Sigma", 1), ("ivar", -2), ("VAR", 2)]),
    unit=st.sampled_from([("", 1), ("Angstroms", 1), ("nm", 10), ("um", 1e4), ("0.1 nm", 1)]),
    scale=st.sampled_from([1.0, 1e-17]),
    suffix=st.sampled_from([".fits", ".fits.gz"]),
)
def test_any_table_gives_its_pixels(in_one_row, step, noise, unit, scale, suffix, tmp_path_factory):
    error = (scale * ERROR.astype(float)) ** noise[1]
    cells = {"WAVE": WAVE / unit[1], "FLUX": scale * FLUX, noise[0]: error.astype("f4")}
    cells = {name: [own[::step]] if in_one_row else own[::step] for name, own in cells.items()}
    path = tmp_path_factory.getbasetemp() / f"table{suffix}"
    (arm,) = read_arms(write(path, primary(), table(cells, TUNIT1=unit[0])))
    check(arm, WAVE, scale * FLUX, scale * ERROR)


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("MASK", 0, 1), ("MASK", 1, 0), ("FLAG", 0, 16), ("STATUS", 1, -2)]
)
def test_a_mask_is_read_either_way_round(name, good, bad, tmp_path):
    cells = {"WAVE": WAVE, "FLUX": FLUX, "ERR": ERROR, name: np.where(np.arange(N) == 1, bad, good)}
    check(*read_arms(write(tmp_path / "s.fits", primary(), table(cells))), bad=[1])
    write(tmp_path / "s.fits", primary(), table(cells | {name: np.arange(N) % 2}))
    with pytest.raises(InputError, match="`good` or `bad`"):
        read_arms(tmp_path / "s.fits")


def test_the_flux_need_not_be_the_first_image(tmp_path):
    images = image("WAVE", WAVE), image("SCI", FLUX), image("ERR", ERROR)
    check(*read_arms(write(tmp_path / "s.fits", primary(), *images)))


@pytest.mark.parametrize(
    ("name", "extension", "power"),
    [
        ("q-invvar.fits", None, -2),
        ("q_variance_2.fits", None, 2),
        ("b.fits", "IVAR", -2),
        ("various.fits", None, 1),
    ],
)
def test_an_error_file_may_hold_variances(name, extension, power, tmp_path):
    errors = write(tmp_path / name, primary(), image(extension, ERROR**power))
    check(*read_arms(write(tmp_path / "a.fits", primary(FLUX, **LINEAR)), error_file=errors))


def test_small_errors_can_be_squared(tmp_path):
    cells = {"WAVE": [WAVE], "FLUX": [FLUX], "ERROR": [np.full(N, 1e-24, "f4")]}
    (arm,) = read_arms(write(tmp_path / "x.fits", primary(), table(cells)))
    np.testing.assert_allclose(arm.error**2, 1e-48, rtol=1e-6)


def test_rows_are_arms_unless_they_are_quasars(tmp_path):
    cells = {"WAVE": [WAVE, WAVE + 30], "FLUX": [FLUX, 2 * FLUX], "ERR": [ERROR, ERROR]}
    path = write(tmp_path / "t.fits", primary(), table(cells))
    check(read_arms(path)[1], WAVE + 30, 2 * FLUX)
    write(path, primary(), table(cells | {"WAVE": [WAVE, WAVE]}))
    assert [target.name for target in list_targets(path)] == ["0", "1"]
    write(path, primary(), table(cells | {"ID": [7, 12]}))
    check(*read_arms(path, target="12.0"), WAVE + 30, 2 * FLUX)


@pytest.mark.parametrize("instrument", ["COS", "STIS"])
def test_hubbles_segments_and_orders_stay_apart(instrument, tmp_path):
    flags = np.zeros((2, N), "i2")
    flags[:, 1:3] = [1024, 8]  # only the second is serious
    cells = {"WAVELENGTH": [WAVE + 35, WAVE], "FLUX": [2 * FLUX, FLUX], "ERROR": [ERROR, ERROR]}
    cells |= {"NELEM": [N, N - 1], "DQ": flags}
    if instrument == "COS":
        cells |= {"SEGMENT": ["FUVA", "FUVB"], "DQ_WGT": 1.0 * (flags != 8)}
    top = primary(TELESCOP="HST", INSTRUME=instrument, RA_TARG=1.0, DEC_TARG=2.0)
    blue, red = read_arms(write(tmp_path / "x1d.fits", top, table(cells, "SCI")))
    check(blue, WAVE[:-1], FLUX[:-1], ERROR[:-1], bad=[2])
    check(red, WAVE + 35, 2 * FLUX, bad=[2])
    assert (red.sky_deg, red.medium) == ((1.0, 2.0), "vacuum")


def test_popler_gives_the_expected_fluctuation_and_its_resolution(tmp_path):
    rows = np.ones((9, N))
    rows[:3], rows[4, 6] = [FLUX, 9 * ERROR, ERROR], -2
    cards = {"CRVAL1": 3.5, "CD1_1": 1e-5, "CDELT1": 1.0, "CRPIX1": 1, "DC-FLAG": 1}
    bins = {"Wavelength": [3000.0, 3500, 4000], "NomResolPower": [4e4, 0, 5e4]}
    path = write(tmp_path / "q.fits", primary(rows, UP_DISP=2.5, **cards), table(bins))
    (arm,) = read_arms(path)
    check(arm, 10 ** (3.5 + 1e-5 * np.arange(N)), bad=[6])
    assert arm.resolution.fwhm_kms(np.array([3500.0])) == pytest.approx(C_KMS * 2.25e-5)
    assert np.all(arm.continuum == 1)
    assert is_spectrum_file(path)
    check(*read_arms(write(path, primary(rows, **cards))), arm.wave_aa, bad=[6])


@pytest.mark.parametrize(
    ("cards", "wave"),
    [
        (LINEAR, WAVE),
        ({"CRVAL1": 5000.0, "CDELT1": 1.0}, WAVE),
        ({"CRVAL1": 4999.0, "CDELT1": 1.0, "WAT0_001": "system=equispec"}, WAVE),
        ({"CRVAL1": 500.0, "CD1_1": 0.1, "CRPIX1": 1, "CUNIT1": "nm"}, WAVE),
        (LINEAR | {"CTYPE1": "AWAV"}, WAVE * (1 + AIR_KMS / C_KMS)),
        (LINEAR | {"VACUUM": False}, WAVE * (1 + AIR_KMS / C_KMS)),
        (LINEAR | {"CTYPE1": "WAVE-LOG"}, 5002 * np.exp((WAVE - 5002) / 5002)),
        (
            {"CRVAL1": 3.5, "CDELT1": 1e-4, "CRPIX1": 1, "CTYPE1": "LINEAR", "DC-FLAG": 1},
            10 ** (3.5 + 1e-4 * np.arange(N)),
        ),
    ],
)
def test_an_images_axis_is_read_from_its_header(cards, wave, tmp_path):
    path = write(tmp_path / "s.fits", primary(FLUX, **cards), image("ERRS", ERROR))
    check(*read_arms(path), wave)


@pytest.mark.parametrize(
    ("flux", "error", "power"),
    [
        ("q_f.fits", "q_e.fits", 1),
        ("q_nF.fits.gz", "q_nE.fits.gz", 1),
        ("q_flux.fits", "q_err.fits", 1),
        ("q.fits", "q_ivar.fits", -2),
        ("flux.fits", "ivar.fits", -2),
    ],
)
def test_a_pair_is_found_by_its_names(flux, error, power, tmp_path):
    write(tmp_path / flux, primary(FLUX, RA="12:00:00", DEC="-00:30:00", **LINEAR))
    with pytest.raises(InputError, match="--error-file"):
        read_arms(tmp_path / flux)
    write(tmp_path / error, primary(ERROR**power, **LINEAR))
    (arm,) = read_arms(tmp_path / flux)
    check(arm)
    assert arm.sky_deg == (180, -0.5)
    assert [is_spectrum_file(tmp_path / name) for name in (flux, error)] == [True, False]
    with pytest.raises(InputError, match=f"holds the errors of {flux}"):
        read_arms(tmp_path / error)


def test_an_error_file_must_have_the_same_pixels(tmp_path):
    flux = write(tmp_path / "a.fits", primary(FLUX, **LINEAR))
    check(*read_arms(flux, error_file=write(tmp_path / "b.fits", primary(ERROR))))
    for hdu in (primary(ERROR[1:]), primary(ERROR, **LINEAR | {"CRPIX1": 4})):
        with pytest.raises(InputError, match="does not have the pixels"):
            read_arms(flux, error_file=write(tmp_path / "b.fits", hdu))


def test_an_unknown_layout_lists_what_it_holds(tmp_path):
    hdus = primary(FLUX, **LINEAR), image("W", ERROR**-2), table({"X": WAVE, "Y": FLUX, "S": ERROR})
    path = write(tmp_path / "odd.fits", *hdus)
    with pytest.raises(InputError, match=r"hdu1 W: an image of 40; hdu2: .* X, Y, S.*--columns"):
        read_arms(path)
    check(*read_arms(path, ("x", "y", "s")))
    check(*read_arms(path, ("header", "hdu0", "hdu1:ivar")))


@given(share=st.floats(0.01, 0.9), pack=st.sampled_from([bytes, gzip.compress]))
def test_a_file_cut_short_is_refused(share, pack, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "whole.fits"
    whole = pack((path if path.exists() else samples.desi(path)).read_bytes())
    path.with_name("cut.fits").write_bytes(whole[: int(share * len(whole)) | 1])
    with pytest.raises(InputError, match=r"cut\.fits"):
        read_arms(path.with_name("cut.fits"), target="39632936152072662")


def test_a_file_is_opened_once_until_it_changes(tmp_path, monkeypatch):
    opened = []

    def open_contents(path, request):
        opened.append(path.name)
        return layouts.open_contents(path, request)

    monkeypatch.setattr(cache, "open_contents", open_contents)
    monkeypatch.setattr(cache, "MAX_FILES", 1)
    path = samples.settle(samples.desi(tmp_path / "a.fits", ids=(1, 2)))
    arms = [read_arms(path, target=target)[0] for target in "121"]
    assert opened == ["a.fits"]
    assert not arms[0].flux.flags.writeable
    samples.settle(samples.desi(path, ids=(2, 1)))
    np.testing.assert_array_equal(read_arms(path, target="2")[0].flux, FLUX)
    read_arms(samples.settle(samples.sdss(tmp_path / "b.fits")))
    read_arms(path, target="1")
    assert opened == ["a.fits", "a.fits", "b.fits", "a.fits"]


def test_a_changed_error_file_is_read_again(tmp_path):
    flux = samples.settle(write(tmp_path / "q_f.fits", primary(FLUX, **LINEAR)))
    for scale in (1, 2):
        samples.settle(write(tmp_path / "q_e.fits", primary(scale * ERROR)))
        check(*read_arms(flux), error=scale * ERROR)


def test_every_real_file_is_read(shared_data):
    paths = sorted((shared_data / "spectra").iterdir())
    assert [path.name for path in paths if not is_spectrum_file(path)] == ["um184_mage_err.fits"]
    for path in filter(is_spectrum_file, paths):
        for arm in read_arms(path, target=list_targets(path)[0].name):
            assert 2900 < arm.wave_aa[0] < arm.wave_aa[-1] < 23000
            if arm.flux.size > 10:  # the pixels scatter by about their errors
                scatter = np.nanmedian(np.abs(np.diff(arm.flux)) / arm.error[1:]) / 0.954
                assert 0.4 < scatter < 2, arm.name


@pytest.mark.filterwarnings("ignore")
def test_real_files_match_specutils(shared_data):
    specutils = pytest.importorskip("specutils")
    path = shared_data / "spectra" / "spec-3655-55240-0330.fits"
    twins = [specutils.Spectrum.read(path, format="SDSS-III/IV spec")]
    arms = read_arms(path)
    summary = fits.getdata(path, 2)
    assert (arms[0].z_qso, arms[0].is_z_doubtful) == (summary["Z"][0], True)
    path = shared_data / "spectra" / "desi_coadd-main-dark-9144.fits"
    twins += [arm[1] for arm in specutils.SpectrumList.read(path, format="DESI coadd")]
    for arm, twin in zip(arms + read_arms(path, target=39632936152073654), twins, strict=True):
        has_data = twin.uncertainty.array > 0
        np.testing.assert_allclose(arm.wave_aa, twin.spectral_axis.value, rtol=1e-6)
        np.testing.assert_array_equal(arm.flux, twin.flux.value)
        np.testing.assert_allclose(arm.error[has_data] ** -2, twin.uncertainty.array[has_data])
        assert np.isnan(arm.error[~has_data]).all()
