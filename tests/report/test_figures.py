"""`linenest plot`, and the cube's side of the Python API."""

import itertools

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.wcs import WCS
from matplotlib.backends.backend_agg import RendererAgg
from report_samples import (
    AWKWARD_NAME,
    DEC,
    LINE_CHANNEL,
    LINE_X,
    LINE_Y,
    RA,
    RELEASED,
    VELOCITY,
    command,
    fit_quickly,
    line_hdu,
    released_copy,
)

import linenest


@pytest.mark.parametrize(
    ("axes", "below"), [((RA, DEC, VELOCITY), "Right ascension"), ((DEC, RA, VELOCITY), "Decl")]
)
def test_a_map_has_sky_axes_its_unit_and_the_beam(axes, below, tmp_path):
    hdu = line_hdu(axes)
    hdu.writeto(tmp_path / AWKWARD_NAME)
    figure = fit_quickly(tmp_path / AWKWARD_NAME).plot(tmp_path / "map.pdf", show="moment0")
    panel, bar = figure.axes
    assert panel.get_title().startswith(AWKWARD_NAME)
    assert bar.get_ylabel() == "Intensity (Jy/beam km/s)"
    (bottom,) = (world for world in panel.coords if "b" in world.get_axislabel_position())
    assert bottom.get_axislabel().startswith(below)
    outline = WCS(hdu.header).celestial.pixel_to_world(*panel.patches[0].get_xy()[:-1].T)
    across = outline[:24].separation(outline[24:48]).deg
    assert (across.max(), across.min()) == pytest.approx((0.006, 0.004), rel=1e-3)
    widest = across.argmax()
    angle_deg = outline[widest].position_angle(outline[widest + 24]).deg
    assert angle_deg % 180 == pytest.approx(30, abs=0.1)
    assert b"/Type3" not in (tmp_path / "map.pdf").read_bytes()


def test_a_cube_with_no_sky_is_drawn_in_pixels(tmp_path):
    result = fit_quickly(line_hdu(({"CTYPE": "X"}, {"CTYPE": "Y"}, VELOCITY)))
    figure = result.plot(tmp_path / "components.png", show="components")
    assert figure.axes[0].get_ylabel() == "y (pixels)"
    shown = figure.axes[0].images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(shown, result["components/intensity"][0])
    corner = result.plot(tmp_path / "corner.png", pixel=(LINE_X, LINE_Y), corner=True)
    assert len(corner.axes) == 9


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("cube", ["--show", "bulk_speed"], "bulk_velocity"),
        ("cube", ["--pixel", 3, 900], "not a pixel"),
        ("cube", ["--corner"], "--pixel X Y"),
        ("cube", ["--system", 0], "--system does not apply"),
        ("cube", ["--show", "snr", "--limits", 5, 1], "the lower one first"),
        ("cube", ["--show", "snr", "--velocity-limits", 1, 5], "no map of velocity"),
        ("profile", ["--limits", 1, 5], "no colour scale"),
        ("profile", ["--size", 800, 600], "1 to 60 inches"),
        ("rings", ["--pixel", 1, 1], "--pixel does not apply"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_explained(name, flags, message, tmp_path, capsys):
    assert command("plot", RELEASED / f"{name}.h5", "-o", tmp_path / "a.png", *flags) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_command_keeps_an_existing_figure(tmp_path, capsys):
    (figure := tmp_path / "a.svg").write_text("mine")
    flags = "plot", RELEASED / "cube.h5", "--pixel", 10, 10, "-o"
    assert command(*flags, figure) == 2
    assert command(*flags, tmp_path / "a.fits") == 2
    assert "names no format" in capsys.readouterr().err
    assert figure.read_text() == "mine"
    assert command(*flags, figure, "--overwrite") == 0
    assert "galaxy.fits, x = 10, y = 10" in figure.read_text()


@pytest.mark.filterwarnings("ignore")
def test_a_spectral_cube_goes_in_and_quantities_come_out():
    from spectral_cube import SpectralCube

    cube = SpectralCube.read(line_hdu()).with_spectral_unit(u.m / u.s)
    result = fit_quickly(cube, baseline="free")  # a lone spectrum cannot measure the cube's prior
    centre = (500 + 4 * LINE_CHANNEL) * u.km / u.s
    assert abs(result.quantity("maps/single/velocity")[LINE_Y, LINE_X] - centre) < 1 * u.km / u.s
    assert result.components["intensity"].unit == cube.unit * u.km / u.s
    position = cube.wcs.celestial.pixel_to_world(LINE_X, LINE_Y).galactic
    assert result.pixel_at(position) == (LINE_X, LINE_Y)
    alone = linenest.fit_profile(
        cube.spectral_axis, cube[:, LINE_Y, LINE_X], rho=0, baseline="free"
    )
    in_cube = result.profile(LINE_X, LINE_Y)
    for name in ("peak", "velocity"):
        assert u.allclose(alone.components[name].quantity, in_cube.components[name].quantity, 1e-3)


@pytest.mark.parametrize("name", ["cube", "rings", "profile", "survey"])
def test_any_figure_takes_a_title_and_a_size(name, tmp_path):
    flags = "--title", "<b> $\\frac$", "--size", 7, 5
    assert command("plot", RELEASED / f"{name}.h5", "-o", tmp_path / "a.svg", *flags) == 0
    drawing = (tmp_path / "a.svg").read_text()
    assert 'width="504pt" height="360pt"' in drawing
    assert drawing.count("&lt;b&gt; $\\frac$") == 1


def test_a_narrow_figure_keeps_its_whole_legend(tmp_path):
    result = linenest.load(RELEASED / "survey.h5")
    wide, narrow = (result.plot(tmp_path / "a.png", size=(width, 4)) for width in (9, 2.5))
    labels = [[text.get_text() for text in each.legends[0].get_texts()] for each in (wide, narrow)]
    assert labels[0] == labels[1]
    box = narrow.legends[0].get_window_extent(RendererAgg(*narrow.bbox.size, narrow.dpi))
    assert 0 <= box.x0 < box.x1 <= narrow.bbox.width


def test_a_model_of_one_bin_shows_its_tests(tmp_path):
    model = linenest.load(RELEASED.with_name("format1-0.2.0") / "profile_model.h5")
    panel = model.plot(tmp_path / "a.png").axes[0]
    assert np.ptp(panel.collections[0].get_coordinates()[..., 1]) == 1
    assert np.all(panel.get_xticks() % 1 == 0)


def test_a_resized_map_keeps_its_shape_and_takes_limits(tmp_path):
    result = linenest.load(RELEASED / "cube.h5")
    figure = result.plot(tmp_path / "a.png", show="moment0", size=(3, 8), limits=(1, 2), title="M")
    panel, bar = figure.axes
    assert (panel.get_title(), figure.get_suptitle(), bar.get_ylim()) == ("M", "", (1, 2))
    across, up = np.diff(panel.transData.transform([(0, 0), (1, 1)]), axis=0)[0]
    assert across == pytest.approx(up)


def test_neighbouring_panels_keep_their_labels_apart_and_no_class_saturates(tmp_path):
    (path,) = released_copy(tmp_path, "cube.h5")
    with h5py.File(path, "r+") as file:
        file["maps/warm/intensity"][:] = 30 * file["maps/single/intensity"][()]
    figure = linenest.load(path).plot(tmp_path / "a.png", velocity_limits=(-5, 5))
    panels = [axes for axes in figure.axes if axes.images]
    for panel in panels[:5]:
        values = panel.images[0].get_array().compressed()
        assert np.sum(values > panel.images[0].norm.vmax) <= 1 + 0.01 * values.size
    moment0 = panels[0].images[0]
    assert moment0.norm(moment0.get_array().max()) > 0.15  # and the faint ones still show
    assert sum(panel.images[0].get_clim() == (-5, 5) for panel in panels) == 6
    renderer = RendererAgg(*figure.bbox.size, figure.dpi)
    boxes = [panel.get_tightbbox(renderer) for panel in panels]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
