"""Optical and molecular cubes as they come, and Gauss-Hermite lines, from the file to the maps."""

import re
import shutil

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from line_mocks import C_KMS, CASES, OPTICAL_AA, REDSHIFT

import linenest
from linenest.errors import InputError

HALPHA, GAS = CASES["halpha"], (30.0, 0.0, 70.0, 0.6, 0.3, 0.8)
QUICK = {"workers": 1, "quiet": True, "reference": "none", "max_components": 2, "spatial": "off"}
UNIT = "10**(-20)*erg/s/cm**2/Angstrom"


def optical_cube(kind):
    """Return 4 x 6 spectra with lines, in a wide band, laid out as an instrument's are."""
    noise = np.pad(HALPHA.noise(), 100, constant_values=1)[:, None, None] * np.ones((4, 6))
    flux = np.pad(HALPHA.curve(GAS), 100)[:, None, None] + 8
    flux = flux + noise * np.random.default_rng(0).normal(size=noise.shape)
    first_aa = HALPHA.axis[0] - 125
    cards = HALPHA.cards | {"CRVAL3": first_aa, "BUNIT": UNIT}
    is_bad = np.zeros(flux.shape, bool)
    is_bad[150:161, 1, 2] = kind != "MUSE"
    flux[is_bad] = 500
    if kind == "MUSE":
        cards |= {"CTYPE3": "AWAV", "CRVAL3": first_aa / 1.0002762, "CDELT3": 1.25 / 1.000273}
        images = {"DATA": flux, "STAT": noise**2}
    elif kind == "MaNGA":
        images = {"FLUX": flux, "IVAR": noise**-2, "MASK": np.int32(1024) * is_bad}
    else:
        cards |= {"CUNIT3": "um", "CRVAL3": first_aa / 1e4, "CDELT3": 1.25e-4}
        images = {"SCI": flux, "ERR": noise, "DQ": np.uint32(np.where(is_bad, 513, 4))}
    hdus = [fits.ImageHDU(data, fits.Header(cards), name) for name, data in images.items()]
    return fits.HDUList([fits.PrimaryHDU(header=fits.Header({"TELESCOP": kind})), *hdus])


@pytest.fixture(scope="module")
def muse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("muse")
    optical_cube("MUSE").writeto(folder / "in.fits")
    linenest.fit_cube(folder / "in.fits", folder / "out.h5", line="Halpha", fwhm=115, **QUICK)
    return linenest.load(folder / "out.h5")


def assert_honest(result, truth, path="components/{}"):
    for name, value in truth.items():
        found, error = (result[path.format(name) + end] for end in ("", "_err"))
        pulls = ((found - value) / error).reshape(-1, *result.n_gauss.shape)[0]
        assert abs(pulls.mean()) < 0.7, name
        assert 0.55 < pulls.std() < 1.45, name


def test_a_muse_cube_needs_only_the_line(muse):
    assert muse.options.z == pytest.approx(REDSHIFT, abs=3e-5)
    assert (muse.n_gauss == 1).all()
    assert len(muse.header.velocity_kms) < 260
    assert muse["baseline"].mean(axis=(1, 2)) == pytest.approx([8, 0, 0] * 2, abs=0.2)
    truth = HALPHA.measured(GAS) | {"velocity": C_KMS * ((1 + REDSHIFT) / (1 + muse.options.z) - 1)}
    assert_honest(muse, truth)
    assert_honest(muse, {name: truth[name] for name in truth if "/" in name}, "maps/total/{}")
    assert np.mean(muse["maps/moment1"]) == pytest.approx(truth["velocity"], abs=3)
    assert np.mean(muse["maps/moment2"]) == pytest.approx(GAS[2], rel=0.1)
    totals = dict(muse.totals.iterrows("name", "flux"))
    assert totals["model"] == pytest.approx(24 * 1.25 * HALPHA.curve(GAS).sum(), rel=0.02)
    assert muse.totals["flux"].unit == u.Unit("1e-20 erg/(s cm2)")


@pytest.mark.parametrize("kind", ["MaNGA", "JWST"])
def test_flagged_voxels_are_left_out(kind):
    result = linenest.fit_cube(optical_cube(kind), line="halpha", z=REDSHIFT, fwhm=115, **QUICK)
    assert (result.n_gauss == 1).all()
    assert np.argwhere(result["maps/flags"] & 8).tolist() == [[1, 2]]
    assert (
        np.isinf(result.profile(2, 1).noise).sum()
        == np.isinf(result.profile(0, 0).noise).sum() + 11
    )
    assert_honest(result, HALPHA.measured(GAS))


def test_exports_keep_the_wavelengths(muse, tmp_path):
    linenest.export(muse, tmp_path)
    model, header = fits.getdata(tmp_path / "model.fits", header=True)
    air_aa = 1e10 * WCS(header).spectral.wcs_pix2world(np.arange(len(model)), 0)[0]
    twin = np.interp(air_aa * 1.0002759, HALPHA.axis, HALPHA.curve(GAS)) + 8
    np.testing.assert_allclose(model.mean(axis=(1, 2)), twin, atol=1)
    (ratio,) = tmp_path.glob("total_ratios_NII_Halpha.fits")
    assert fits.getdata(ratio).mean() == pytest.approx(GAS[3], rel=0.03)


@pytest.mark.needs("chromium")
def test_the_page_draws_every_line_and_both_baselines(muse, tmp_path):
    from playwright.sync_api import sync_playwright

    linenest.write_report(muse, tmp_path / "page.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        page.locator("#close-up").uncheck()
        path = page.locator("#spectrum .model").get_attribute("d")
        assert "nii / halpha" in page.locator("#components").inner_text().lower()
        ticks = page.locator(".wavelength").evaluate_all(
            "all => all.map(tick => [tick.getAttribute('x') - 66, +tick.textContent])"
        )
    x, y = np.array(re.findall(r"[ML]([^,]+),([^ML]+)", path), float).T
    model = muse.profile(*np.unravel_index(muse["maps/snr"].argmax(), (4, 6))[::-1]).model
    assert np.corrcoef(np.interp(np.linspace(x[0], x[-1], len(model)), x, -y), model)[0, 1] > 0.999
    top_aa = np.polyval(np.polyfit(*np.transpose(ticks), 1), x[y.argmin()])
    assert top_aa == pytest.approx(HALPHA.axis[HALPHA.curve(GAS).argmax()], abs=1)


def test_a_pixels_figure_has_a_wavelength_axis(muse, tmp_path):
    (top,) = muse.plot(tmp_path / "a.png", pixel=(1, 1)).axes[0].child_axes
    wave_aa = [float(label.get_text()) for label in top.get_xticklabels()]
    at_rest_aa = np.interp(0, top.get_xticks(), wave_aa)
    assert at_rest_aa == pytest.approx(OPTICAL_AA[1] * (1 + muse.options.z), abs=0.05)


def test_a_result_needs_the_users_table_no_more(tmp_path):
    table = tmp_path / "mine.csv"
    rows = [
        "name,wavelength (nm),weight,min,max",
        "Ha,656.4608,1,,",
        "N2,658.527,1,0,2",
        "N1,654.986,1,0,2",
    ]
    table.write_text("\n".join([*rows, "far,900,1,0,2"]))
    flux = (HALPHA.curve(GAS) + np.random.default_rng(1).normal(0, 0.1, len(HALPHA.axis))) * u.Unit(
        "W/nm"
    )
    fit = linenest.fit_profile(HALPHA.axis * u.AA, flux, line=table, fwhm=115, quiet=True)
    fit.save(tmp_path / "fit.h5")
    table.unlink()
    lines = linenest.load(tmp_path / "fit.h5").lines
    aa_per_kms = OPTICAL_AA[1] * (1 + REDSHIFT) / C_KMS
    assert list(lines["name"]) == ["Ha", "N2", "N1"]
    truth = HALPHA.halpha(GAS) * aa_per_kms * np.array([1, 0.6, 0.204])
    np.testing.assert_allclose(lines["value"], truth, rtol=0.03)


def test_a_curved_continuum_is_no_broad_line():
    place = (HALPHA.axis - OPTICAL_AA[1] * (1 + REDSHIFT)) / 70
    flux = HALPHA.curve(GAS) + 100 - 5 * place**2 + np.random.default_rng(6).normal(size=len(place))
    fit = linenest.fit_profile(HALPHA.axis * u.AA, flux, line="halpha", quiet=True)
    assert fit.n_gauss == 1


def stellar_absorption():
    return 100 - 15 * np.exp(-0.5 * ((HALPHA.axis - OPTICAL_AA[1] * (1 + REDSHIFT)) / 7) ** 2)


def test_nitrogen_does_not_pass_for_a_swallowed_h_alpha():
    flux = HALPHA.curve((11, 0, 40, 1.2, 0.3, 0.8)) + stellar_absorption()
    flux += np.random.default_rng(7).normal(size=len(flux))
    fit = linenest.fit_profile(HALPHA.axis * u.AA, flux, line="halpha", z=REDSHIFT, quiet=True)
    assert fit.components["velocity"] == pytest.approx([0], abs=15)


@pytest.mark.parametrize("has_stars", [False, True])
def test_sky_lines_and_stars_give_no_redshift(has_stars):
    noise = HALPHA.noise()[:, None, None] * np.random.default_rng(8).normal(size=(242, 8, 8))
    stars = has_stars * stellar_absorption() * np.linspace(2, 2.4, 242)
    cube = fits.PrimaryHDU(noise + stars[:, None, None], fits.Header(HALPHA.cards))
    with pytest.raises(InputError, match="Give --z"):
        linenest.fit_cube(cube, line="halpha", **QUICK)


def test_a_redshift_that_misses_the_lines_is_noted(capsys):
    flux = HALPHA.curve(GAS) + np.random.default_rng(9).normal(size=len(HALPHA.axis))
    linenest.fit_profile(HALPHA.axis * u.AA, flux, line="halpha", z=0.035, max_components=1)
    assert "puts halpha at z = 0.030" in " ".join(capsys.readouterr().err.split())


def test_the_redshift_is_not_that_of_a_brighter_line():
    wave_aa = np.arange(4750, 9350, 1.25)
    flux = np.random.default_rng(2).normal(20, 1, len(wave_aa))
    for rest_aa, height in (
        (5008.24, 300),
        (4960.3, 105),
        (4862.7, 30),
        *zip(OPTICAL_AA, (4, 90, 12, 9, 7), strict=True),
    ):
        flux += height * np.exp(-0.5 * ((wave_aa - 1.36 * rest_aa) / 2) ** 2)
    for line in ("halpha", "oiii"):
        fit = linenest.fit_profile(wave_aa * u.AA, flux, line=line, max_components=1, quiet=True)
        assert fit.options.z == pytest.approx(0.36, abs=1e-4)
    with pytest.raises(InputError, match="Give --z"):
        linenest.fit_profile(wave_aa[3900 // 2 :][:600] * u.AA, flux[1950:][:600], line="halpha")
    with pytest.raises(InputError, match="holds none of the lines of halpha"):
        linenest.fit_profile(wave_aa * u.AA, flux, line="halpha", z=0.6)


def test_velocities_are_the_main_lines_whichever_the_header_names():
    case, truth = CASES["N2H+-10"], (12.0, 0.7, 0.25, 4.0)
    flux = case.curve(truth)[:, None, None] + np.random.default_rng(3).normal(size=(360, 4, 6))
    # The isolated line, 8 km/s to the blue, is often given as the rest frequency.
    cards = case.cards | {"RESTFRQ": 93176.2479e6, "CRVAL3": case.axis[0] + 7.993}
    result = linenest.fit_cube(fits.PrimaryHDU(flux, fits.Header(cards)), line="n2h+-10", **QUICK)
    assert (result.n_gauss == 1).all()
    assert_honest(result, case.measured(truth))


def test_a_thin_multiplet_has_no_amplitude_and_its_faint_lines_count_in_the_data():
    case, truth = CASES["NH3-11"], (6.0, 0.7, 0.3, 0.1)
    flux = case.curve(truth)[:, None, None] + np.random.default_rng(10).normal(size=(640, 4, 6))
    result = linenest.fit_cube(
        fits.PrimaryHDU(flux, fits.Header(case.cards)), line="NH3-11", **QUICK
    )
    assert np.isnan(result["components/amplitude"][0]).mean() > 0.85
    assert result["maps/moment0"].mean() == pytest.approx(
        case.measured(truth)["intensity"], rel=0.06
    )


def test_the_redshift_of_a_blend_is_its_main_lines(tmp_path):
    (tmp_path / "oii.csv").write_text(
        "wave_aa,weight,min,max\n3727.092,1,,\n3729.875,1.2,0.38,1.46"
    )
    wave_aa = np.arange(6500, 6900, 1.25)
    flux = np.exp(-0.5 * ((wave_aa[:, None] / 1.8 - [3727.092, 3729.875]) / 0.9) ** 2) @ [30, 39]
    flux += np.random.default_rng(11).normal(size=len(flux))
    fit = linenest.fit_profile(wave_aa * u.AA, flux, line=tmp_path / "oii.csv", quiet=True)
    assert fit.options.z == pytest.approx(0.8, abs=1e-4)
    with pytest.raises(InputError, match="looks like wavelengths"):
        linenest.fit_profile(wave_aa, flux, line=tmp_path / "oii.csv")


def test_neighbours_show_lines_and_ratios_that_no_spectrum_does_alone():
    velocity_kms = 8.0 * np.arange(-6, 6)
    flux = np.array([HALPHA.curve((3, each, 60, 0.6, 0.3, 0.8)) for each in velocity_kms]).T[
        :, None
    ]
    cube = fits.PrimaryHDU(
        flux + np.random.default_rng(0).normal(size=(242, 12, 12)), fits.Header(HALPHA.cards)
    )
    result = linenest.fit_cube(cube, line="halpha", **HALPHA.options | QUICK | {"spatial": "on"})
    assert np.mean(result["independent/n_gauss"] == 1) < 0.5 < 0.9 < np.mean(result.n_gauss == 1)
    assert np.nanstd(result["components/velocity"][0] - velocity_kms) < 15
    assert np.nanmean(result["maps/total/ratios/NII_Halpha"]) == pytest.approx(0.6, abs=0.1)


def test_the_quick_test_stacks_lines_that_are_too_faint_alone():
    case = CASES["N2H+-10"]
    flux = np.random.default_rng(4).normal(size=(360, 4, 10))
    flux[:, :2] += case.curve((2.0, 0.7, 0.1, 35.0))[:, None, None]
    result = linenest.fit_cube(
        fits.PrimaryHDU(flux, fits.Header(case.cards)), line="N2H+-10", **QUICK
    )
    assert np.mean(result.n_gauss[:2] == 1) > 0.9
    assert (result.n_gauss[2:] == 0).all()
    assert np.mean(result["maps/flags"][2:] & 32 > 0) > 0.7


def test_the_velocity_of_a_hermite_line_is_that_of_its_peak():
    case, truth = CASES["hermite"], (40.0, 10.0, 15.0, 0.15, 0.05)
    flux = case.curve(truth)[:, None, None] + np.random.default_rng(5).normal(size=(100, 4, 6))
    result = linenest.fit_cube(
        fits.PrimaryHDU(flux, fits.Header(case.cards)), line="hermite", **QUICK
    )
    assert (result.n_gauss == 1).all()
    assert_honest(result, case.measured(truth) | {"gaussian/velocity": 10.0}, "maps/single/{}")
    assert "Single Gauss-Hermite line" in [axes.get_title() for axes in result.plot().axes]
