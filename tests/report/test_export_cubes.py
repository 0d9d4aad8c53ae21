"""Exported maps and cubes, read back with astropy alone."""

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from report_samples import (
    AWKWARD_NAME,
    DEC,
    LINE_CHANNEL,
    LINE_SIGMA,
    LINE_X,
    LINE_Y,
    NX,
    NY,
    RA,
    RELEASED,
    VELOCITY,
    command,
    fit_quickly,
    line_hdu,
    line_values,
    released_copy,
)
from scipy import stats

import linenest
from linenest import export
from linenest.io.field import read_field
from linenest.report.export import fits_files, model_cubes

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")

FREQUENCY = {"CTYPE": "FREQ", "CRVAL": 1.418e9, "CDELT": 2e4, "CRPIX": 9.0}
STOKES = {"CTYPE": "STOKES", "CRVAL": 2.0, "CDELT": -1.0, "CRPIX": 1.0}
ARCSEC = {"CUNIT": "arcsec", "CDELT": 9.0}
VALUES = line_values()
LAYOUTS = {
    "NCP in B1950, by frequency": line_hdu(
        (RA | {"CTYPE": "RA---NCP", "CRPIX": 900.0}, DEC | {"CTYPE": "DEC--NCP"}, FREQUENCY),
        EPOCH=1950.0,
        RESTFREQ=1.420405752e9,
    ),
    "spectrum first": line_hdu((VELOCITY, RA, DEC), VALUES.transpose(1, 2, 0)),
    "declination first, spectrum between": line_hdu(
        (DEC, VELOCITY, RA), VALUES.transpose(1, 0, 2), PC1_1=0.8, PC1_3=0.6, PC3_1=-0.6, PC3_3=0.8
    ),
    "galactic, rotated, in arcsec": line_hdu(
        (
            RA | ARCSEC | {"CTYPE": "GLON-CAR", "CRVAL": 10.0},
            DEC | ARCSEC | {"CTYPE": "GLAT-CAR", "CRVAL": 0.0, "CROTA": 25.0},
            VELOCITY,
        )
    ),
    "Stokes I second of two": line_hdu(
        (RA, DEC, STOKES, VELOCITY), np.stack([-VALUES, VALUES], axis=1)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_maps_land_on_the_sky_and_cubes_add_up(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(model_cubes, "STRIP_VALUES", 500)
    given = LAYOUTS[layout]
    given.writeto(tmp_path / "in.fits.gz")
    export(fit_quickly(tmp_path / "in.fits.gz"), tmp_path)

    sky = WCS(given.header).celestial
    y, x = np.indices((NY, NX))
    for name in ("single_intensity", "components_velocity"):
        header = fits.getheader(tmp_path / f"{name}.fits")
        found = WCS(header).celestial.pixel_to_world(x, y)
        assert found.separation(sky.pixel_to_world(x, y)).max() < 1e-6 * u.arcsec
        assert [header[key] for key in ("BMAJ", "BMIN", "BPA")] == pytest.approx([6e-3, 4e-3, 30])
    intensity, header = fits.getdata(tmp_path / "single_intensity.fits", header=True)
    assert np.nanargmax(intensity) == LINE_Y * NX + LINE_X
    assert u.Unit(header["BUNIT"], format="fits") == u.Jy / u.beam * u.km / u.s
    assert read_field(tmp_path / "single_velocity.fits").convention == "radio"
    row = Table.read(tmp_path / "components.fits")[0]
    expected = sky.pixel_to_world(LINE_X, LINE_Y).spherical
    assert list(row[2:4]) == pytest.approx([expected.lon.deg, expected.lat.deg], abs=1e-9)

    model, header = fits.getdata(tmp_path / "model.fits", header=True)
    residual = fits.getdata(tmp_path / "residual.fits")
    stokes_i = given.data if given.data.ndim == 3 else given.data[:, 1:]
    np.testing.assert_allclose(model + residual, stokes_i, atol=1e-5)
    assert np.nanstd(residual) == pytest.approx(1, abs=0.1)
    assert np.nanmean(residual) == pytest.approx(0, abs=0.05)
    voxel = np.array([[3.0, 2.0, 0.0, 7.0][: model.ndim]])
    in_input = voxel + ([0, 0, 1, 0] if model.ndim == 4 else 0)
    np.testing.assert_allclose(
        WCS(header).all_pix2world(voxel, 0), WCS(given.header).all_pix2world(in_input, 0), 1e-12
    )


def test_a_class_cube_holds_its_own_gaussians(tmp_path, monkeypatch):
    monkeypatch.setattr(model_cubes, "BLOCK_PIXELS", 8)
    monkeypatch.setattr(fits_files, "STRIP_VALUES", 50)
    assert command("export", RELEASED / "cube.h5", "-o", tmp_path, "--classes") == 0
    result, data = linenest.load(RELEASED / "cube.h5"), fits.getdata(RELEASED / "galaxy.fits")
    velocity_kms = result["spectral_axis"][:, None, None]
    for name in ("bulk", "cold"):  # each has at most one component in a pixel
        area, centre, sigma = (
            fits.getdata(tmp_path / f"{name}_{part}.fits")
            for part in ("intensity", "velocity", "dispersion")
        )
        model = fits.getdata(tmp_path / f"model_{name}.fits")
        twin = np.nan_to_num(area * stats.norm.pdf(velocity_kms, centre, sigma))
        assert twin.max() > 0
        np.testing.assert_allclose(model, twin, atol=1e-4 * twin.max())
        np.testing.assert_allclose(
            model + fits.getdata(tmp_path / f"residual_{name}.fits"), data, atol=1e-8
        )
    for name, path in {"n_gauss": "maps/n_gauss", "models_bic": "models/bic"}.items():
        with fits.open(tmp_path / f"{name}.fits") as hdus:
            hdus.verify("exception")
            np.testing.assert_array_equal(hdus[0].data, result[path])


def test_barolo_reads_each_parameter_from_its_column(tmp_path):
    export(RELEASED / "cube.h5", tmp_path, only="barolo")
    rings = linenest.load(RELEASED / "cube.h5").rings
    settings = dict(line.split(None, 1) for line in (tmp_path / "barolo.par").open())
    expected = {"RADII": rings.table["radius_arcsec"], "VROT": rings.table["vrot"]}
    expected |= {"INC": rings.inc, "PA": rings.pa, "XPOS": rings.x0, "YPOS": rings.y0}
    for keyword, values in (expected | {"VSYS": rings.vsys}).items():
        name, column = settings[keyword].strip().removeprefix("file(").removesuffix(")").split(",")
        rows = np.loadtxt(tmp_path / name)
        np.testing.assert_allclose(rows[:, int(column) - 1], values, atol=1e-4)
    assert rows.shape[1] == 13
    assert np.isfinite(rows).all()


def test_a_ring_fit_exports_its_field_with_the_beam(tmp_path):
    rings = linenest.load(RELEASED / "rings.h5")
    export(rings, tmp_path, format="csv")
    model, header = fits.getdata(tmp_path / "model.fits", header=True)
    np.testing.assert_allclose(model, rings.model_field(), rtol=1e-6)
    area_pixels = 1.1331 * header["BMAJ"] * header["BMIN"] / header["CDELT2"] ** 2
    assert area_pixels == pytest.approx(rings.disc.frame.pixels_per_beam, rel=1e-3)
    np.testing.assert_array_equal(Table.read(tmp_path / "rings.csv")["vrot"], rings.table["vrot"])
    assert Table.read(tmp_path / "geometry.csv")["inc"][0] == rings.inc


def test_a_pixels_samples_open_in_anesthetic_and_repeat_its_fit(tmp_path):
    from anesthetic import read_chains

    line_hdu().writeto(tmp_path / "in.fits")
    result = fit_quickly(tmp_path / "in.fits", tmp_path / "out.h5", seed=5)
    assert command("export", tmp_path / "out.h5", "-o", tmp_path, "--pixel", LINE_X, LINE_Y) == 0
    samples = read_chains(tmp_path / f"pixel_{LINE_X}_{LINE_Y}_samples")
    truth = {"peak": 60, "velocity": 500 + 4 * LINE_CHANNEL, "dispersion": 4 * LINE_SIGMA}
    (stored,) = result.profile(LINE_X, LINE_Y).components
    for name, value in truth.items():
        values, error = samples[f"{name}_1"].to_numpy(), stored[f"{name}_err"]
        assert abs(values.mean() - value) < 4 * error
        assert np.quantile(abs(values - stored[name]), 0.6827) == pytest.approx(error, rel=0.1)
    assert samples["baseline_0"].mean() == pytest.approx(0.5, abs=0.6)
    spectrum = Table.read(tmp_path / f"pixel_{LINE_X}_{LINE_Y}_spectrum.fits")
    np.testing.assert_array_equal(spectrum["flux"], line_values()[:, LINE_Y, LINE_X])


def test_a_name_stays_text_in_a_header(tmp_path):
    name = 3 * AWKWARD_NAME
    line_hdu(OBJECT="Barnard's").writeto(tmp_path / name)
    for path in export(fit_quickly(tmp_path / name), tmp_path, only=["cubes", "tables"]).files:
        header = fits.getheader(path, -1)
        assert header["INFILE"] == name.replace("é", r"\xe9")
        assert header["OBJECT"] == "Barnard's"


def test_nothing_is_replaced_unasked_and_an_input_never(tmp_path, capsys):
    line_hdu().writeto(cube := tmp_path / "model.fits")
    before = cube.read_bytes()
    fit_quickly(cube, result := tmp_path / "out.h5")
    (folder := tmp_path / "maps").mkdir()
    (folder / "snr.fits").write_text("mine")
    assert command("export", result, "-o", folder) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]
    assert command("export", result, "-o", folder, "--overwrite") == 0
    assert fits.getdata(folder / "snr.fits").shape == (NY, NX)
    assert command("export", result, "-o", tmp_path, "--overwrite") == 2
    assert command("report", result, "-o", cube, "--overwrite") == 2
    assert command("report", result, "-o", result, "--overwrite") == 2
    assert capsys.readouterr().err.count("is an input") == 3
    assert cube.read_bytes() == before


def test_a_moved_or_changed_cube_is_reported_and_can_be_named(tmp_path, capsys):
    (result,) = released_copy(tmp_path, "cube.h5")
    with h5py.File(result, "r+") as file:
        file.attrs["input_path"] = str(tmp_path / "gone" / "galaxy.fits")
    assert command("export", result, "-o", tmp_path / "a") == 0
    assert "cubes are left out" in capsys.readouterr().out
    assert (tmp_path / "a" / "bulk_velocity.fits").exists()
    line_hdu().writeto(tmp_path / "galaxy.fits")
    assert command("export", result, "-o", tmp_path / "b", "--only", "cubes") == 2
    assert "checksum differs" in capsys.readouterr().err
    named = "--only", "cubes", "--cube", RELEASED / "galaxy.fits"
    assert command("export", result, "-o", tmp_path / "b", *named) == 0
    assert {path.name for path in (tmp_path / "b").glob("[!.]*")} == {"model.fits", "residual.fits"}
