"""The HTML report, opened from its file in Chromium."""

import re

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from report_samples import (
    AWKWARD_NAME,
    LINE_X,
    LINE_Y,
    NX,
    NY,
    RELEASED,
    assert_draws,
    command,
    fit_quickly,
    heights,
    line_hdu,
    numbers,
    released_copy,
)

import linenest
from linenest import write_report
from linenest.report.page.content import Content

pytestmark = pytest.mark.needs("chromium")
expect = pytest.importorskip("playwright.sync_api").expect


def go_to(page, x, y):
    expect(page.locator("#about")).to_contain_text("rms")
    page.evaluate(f"x.value = {x}; y.value = {y}; y.dispatchEvent(new Event('change'))")


def test_a_click_shows_that_pixels_fit(visit, tmp_path):
    assert command("report", RELEASED / "cube.h5", "-o", tmp_path / "r.html") == 0
    page, result = visit(tmp_path / "r.html"), linenest.load(RELEASED / "cube.h5")
    expect(page.locator("#spectrum .model")).to_be_visible()
    assert page.locator("#left-out").count() == 0
    are_drawn = page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 999)")
    assert are_drawn == [True] * 3  # the maps, the galaxy and its rings
    (ny, nx), first = result.n_gauss.shape, page.locator("#position").inner_text()
    y, x = np.argwhere(result.n_gauss == 2)[0]
    canvas = page.locator("#map canvas")
    width, height = (canvas.bounding_box()[side] for side in ("width", "height"))
    canvas.click(position={"x": (x + 0.5) / nx * width, "y": (1 - (y + 0.5) / ny) * height})
    expect(page.locator("#position")).not_to_have_text(first)
    assert [page.input_value(f"#{axis}") for axis in "xy"] == [str(x), str(y)]

    sky = WCS(fits.getheader(RELEASED / "galaxy.fits")).celestial.pixel_to_world(x, y)
    ra, dec = page.locator("#position").inner_text().replace("\N{MINUS SIGN}", "-").split()
    assert type(sky)(ra, dec, unit="hourangle,deg", frame=sky.frame).separation(sky).arcsec < 0.15
    fit = result.profile(x, y)
    data = fits.getdata(RELEASED / "galaxy.fits")[:, y, x]
    assert_draws(heights(page, "#spectrum .data")[::2], data, 0.1 * fit.rms)
    assert_draws(heights(page, "#residual .data")[::2], (data - fit.model) / fit.rms, 0.1)
    assert page.locator("#spectrum .component").count() == 2
    for row, stored in zip(page.locator("#components tbody tr").all(), fit.components, strict=True):
        velocity, error = numbers(row.locator("td").nth(1).inner_text())
        assert velocity == pytest.approx(stored["velocity"], abs=0.06 * error)
        assert error == pytest.approx(stored["velocity_err"], rel=0.06)
    behind = fit.models["bic"][0] - fit.models["bic"].min()
    assert f"{behind:.0f}" in page.locator("#ladder text").all_text_contents()

    page.keyboard.press("ArrowUp")
    expect(page.locator("#y")).to_have_value(str(y + 1))
    page.select_option("#group", "Moments")
    page.get_by_role("button", name="Intensity").click()
    expect(page.locator("#map")).to_contain_text("Intensity (Jy/beam km/s)")
    canvas.hover(position={"x": (x + 0.5) / nx * width, "y": (1 - (y + 0.5) / ny) * height})
    shown = numbers(page.locator("#readout").inner_text())[-1]
    assert shown == pytest.approx(result["maps/moment0"][y, x], rel=0.01)


def test_a_page_says_what_it_left_out_and_keeps_a_name_as_text(visit, tmp_path, no_figures):
    line_hdu().writeto(cube := tmp_path / AWKWARD_NAME)
    fit_quickly(cube, tmp_path / "out.h5")
    cube.rename(tmp_path / "moved.fits")
    assert "without the data" in write_report(tmp_path / "out.h5", tmp_path / "a.html").left_out[0]
    page = visit(tmp_path / "a.html")
    expect(page.locator("#spectrum .model")).to_be_visible()
    assert [page.input_value(f"#{axis}") for axis in "xy"] == [str(LINE_X), str(LINE_Y)]
    assert page.locator("h1").inner_text() == AWKWARD_NAME
    assert AWKWARD_NAME in page.locator("#left-out").inner_text()
    assert page.locator("img, .data").count() == 0
    go_to(page, 0, 0)
    expect(page.locator("#about")).to_contain_text("Not fitted")
    named = write_report(tmp_path / "out.h5", tmp_path / "b.html", cube=tmp_path / "moved.fits")
    assert not named.left_out


def test_a_page_with_little_room_keeps_lines_first(visit, tmp_path, no_figures, monkeypatch):
    from linenest.report.page import cube_page, cube_spectra

    monkeypatch.setattr(Content, "spare_bytes", 4000)
    for module in (cube_page, cube_spectra):
        monkeypatch.setattr(module, "TILE", 8)
    result = linenest.load(released_copy(tmp_path, "cube.h5", "galaxy.fits")[0])
    lines, empty = write_report(result, tmp_path / "r.html").left_out
    assert re.search(rf"of \d\d of the {(result.n_gauss > 0).sum()} pixels with lines", lines)
    assert " of 0 of " in empty
    page = visit(tmp_path / "r.html")
    go_to(page, 11, 12)
    expect(page.locator("#about")).to_contain_text("nearest to 11, 12")
    x, y = (int(page.input_value(f"#{axis}")) for axis in "xy")
    assert np.hypot(x - 11, y - 12) < 3
    fit = result.profile(x, y)
    assert_draws(heights(page, "#spectrum .data")[::2], fit.flux, 0.1 * fit.rms)


@pytest.mark.parametrize(("name", "table"), [("rings", "rings"), ("profile", "components")])
def test_other_kinds_show_their_summary_and_tables(name, table, visit, tmp_path, no_figures):
    result = linenest.load(RELEASED / f"{name}.h5")
    write_report(result, tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    assert page.locator("#summary pre").text_content() == result.summary()
    expect(page.locator(f"[data-block=table-{table}] tbody tr").first).to_be_visible()


def test_a_catalogue_sorts_and_shows_each_fit(visit, tmp_path):
    (path,) = released_copy(tmp_path, "survey.h5")
    with h5py.File(path, "r+") as file:
        rows = Table(file.pop("absorbers")[()])
        rows["id"] = [b"b10", b"</script><b>b9</b>", b"b9"]
        file["absorbers"] = rows.as_array()
    write_report(result := linenest.load(path), tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    expect(page.locator(".panel")).to_have_count(2)
    panel = result.panels(0)[0]
    assert_draws(heights(page, ".panel .data >> nth=0")[::2], panel.flux, 0.1 * panel.error.max())
    assert_draws(heights(page, ".panel .model >> nth=0"), panel.model, 0.004)
    redshifts = page.locator("#components td:nth-child(2)").all_inner_texts()
    assert [numbers(z)[0] for z in redshifts] == pytest.approx(result.components["z"], abs=1e-6)

    ids = page.locator("#absorbers td[data-column=id]")
    page.get_by_role("button", name="id", exact=True).click()
    expect(ids).to_have_text(["</script><b>b9</b>", "b9", "b10"])
    for _ in range(2):
        page.get_by_text("logn_total", exact=True).first.click()
    expect(ids).to_have_text(["b10", "</script><b>b9</b>", "b9"])  # a blank stays last
    ids.nth(1).click()
    expect(page.locator("#about")).to_contain_text("not detected")
    expect(page.locator("#source")).to_contain_text("</script><b>b9</b>")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#about")).to_contain_text(result.absorbers["message"][2])
    assert page.locator("b, .panel").count() == 0


def test_a_long_table_filters_and_turns_pages(visit, tmp_path, no_figures):
    trials = linenest.load(RELEASED / "calibration.h5").trials
    write_report(RELEASED / "calibration.h5", tmp_path / "r.html")
    table = visit(tmp_path / "r.html").locator("[data-block=table-trials]")
    table.get_by_label("Filter").fill("PAIR")
    table.get_by_role("button", name="Next").click()
    expect(table).to_contain_text(f"21 to 40 of {sum(trials['kind'] == 'pair'):,}")


def test_a_catalogue_with_little_room_keeps_detections(visit, tmp_path, monkeypatch):
    from linenest.report.page import absorber_page

    monkeypatch.setattr(absorber_page, "_SYSTEMS_PER_BLOCK", 1)
    room = property(lambda content: 100 - 90 * ("systems-0" in content.blocks))
    monkeypatch.setattr(Content, "spare_bytes", room)
    write_report(RELEASED / "survey.h5", tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    expect(page.locator("#left-out")).to_contain_text("fits of 1 of the 3 systems")
    expect(page.locator(".panel")).to_have_count(2)
    page.locator("#absorbers tbody tr").nth(1).click()
    expect(page.locator("#about")).to_contain_text("linenest plot --system 1")


@pytest.fixture(scope="module")
def galaxy(tmp_path_factory):
    path = tmp_path_factory.mktemp("galaxy") / "r.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Content, "add_figure", lambda *_, **__: None)
        return write_report(RELEASED / "cube.h5", path).path


def place_at(page, across, down):
    """Return the x and y that the map has at some shares of its width and height."""
    box = page.locator("#map canvas").bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    return numbers(page.locator("#readout").inner_text())[:2]


def test_a_place_outside_the_cube_shows_no_spectrum(visit, galaxy):
    page = visit(galaxy)
    go_to(page, 500, 3)
    expect(page.locator("#about")).to_contain_text("outside the cube: x runs from 0 to 19")
    assert (page.input_value("#x"), page.locator("#spectrum svg").count()) == ("500", 0)
    place_at(page, 0.5, 0.5)
    page.mouse.down(), page.mouse.up()
    expect(page.locator("#spectrum .model")).to_be_attached()
    place_at(page, -0.1, 0.5)
    page.mouse.down(), page.mouse.up()
    expect(page.locator("#about")).to_contain_text("outside the cube")
    assert page.locator("#spectrum svg").count() == 0


def test_a_zoom_keeps_a_panned_view_and_the_arrow_keys_go_on(visit, galaxy):
    page = visit(galaxy, "x=3&y=3")
    expect(page.locator("#about")).to_contain_text("rms")
    page.get_by_label("Zoom in").click()
    assert max(place_at(page, 0.5, 0.5)) < 7
    place_at(page, 0.9, 0.1)
    page.mouse.down(), place_at(page, 0.6, 0.4), page.mouse.up()
    middle = place_at(page, 0.5, 0.5)
    assert min(middle) > 9
    page.get_by_label("Zoom in").click()
    page.locator("#close-up").check()
    assert place_at(page, 0.5, 0.5) == middle
    for button, x in (("Zoom out", "4"), ("Dispersion", "5")):
        page.get_by_role("button", name=button, exact=True).click()
        page.keyboard.press("ArrowRight")
        expect(page.locator("#x")).to_have_value(x)
    page.keyboard.press("ArrowDown")
    expect(page).to_have_url(re.compile("x=5&y=2&close-up=true&map=maps%2Fbulk%2Fdispersion"))
    assert page.evaluate("scrollY") == 0
    page.reload()
    expect(page.locator("#y")).to_have_value("2")
    expect(page.locator("#map")).to_contain_text("Dispersion (km/s)")
    page.select_option("#group", "Ring model")
    expect(page.locator("#map")).to_contain_text("Beam smearing (km/s)")
    expect(page.locator("#quantities [aria-pressed=true]")).to_have_text("Beam smearing")


def test_a_choice_that_is_not_the_lowest_bic_has_its_reason(visit, galaxy):
    result = linenest.load(RELEASED / "cube.h5")
    bic = np.nan_to_num(result["models/bic"], nan=1e30)
    behind = np.take_along_axis(bic, result.n_gauss[None], 0)[0] - bic.min(axis=0)
    y, x = np.unravel_index(behind.argmax(), behind.shape)
    page = visit(galaxy, f"x={x}&y={y}")
    best = bic[:, y, x].argmin()
    expect(page.locator("#reason")).to_contain_text(f"with {best} has the lowest BIC, but a comp")
    go_to(page, *np.argwhere((behind == 0) & (result.n_gauss == 1))[0][::-1])
    expect(page.locator("#reason")).to_be_empty()


def test_the_page_and_the_figure_name_the_cut_that_applied(visit, tmp_path, no_figures):
    result = fit_quickly(
        line_hdu(), tmp_path / "a.h5", min_snr=500, mask=fits.PrimaryHDU(np.ones((NY, NX)))
    )
    assert result["maps/objection"][LINE_Y, LINE_X] == 1
    page = visit(write_report(result, tmp_path / "r.html").path, f"x={LINE_X}&y={LINE_Y}")
    expect(page.locator("#reason")).to_contain_text("under the least S/N (--min-snr).")
    figure = result.plot(tmp_path / "a.png", pixel=(LINE_X, LINE_Y))
    assert any(axes.get_title().endswith(": faint") for axes in figure.axes)


def test_a_thinned_map_says_which_pixel_it_shows(visit, tmp_path, no_figures, monkeypatch):
    from linenest.report.page import cube_page

    monkeypatch.setattr(cube_page, "_SIDE_AT_50_MB", 7)
    write_report(result := linenest.load(RELEASED / "cube.h5"), tmp_path / "r.html")
    page = visit(tmp_path / "r.html", "x=10&y=13&map=<b>")
    expect(page.locator("#left-out")).to_contain_text("one pixel in 3")
    expect(page.locator("#about")).to_contain_text("nearest to 10, 13")
    fit = result.profile(9, 12)
    assert_draws(heights(page, "#spectrum .data")[::2], fit.flux, 0.1 * fit.rms)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#x")).to_have_value("12")


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """A disc that turns at 90 km/s, a cube of noise, and a file that is no cube."""
    (cubes := tmp_path_factory.mktemp("field") / "cubes").mkdir()
    linenest.mock_cube(n_pixels=22, radius_arcsec=90, vmax=90, inc=55).save(cubes / "disc.fits")
    noise = np.random.default_rng(1).normal(size=(40, 5, 6))
    line_hdu(values=noise).writeto(cubes / "<b>noise.fits")
    (cubes / "broken.fits").write_text("no")
    flags = {"max_components": 1, "spatial": "off", "workers": 1, "quiet": True}
    return linenest.fit_cube(cubes, cubes.with_name("field.h5"), **flags)


def test_many_cubes_have_a_table_of_grades_and_each_galaxy(visit, field, tmp_path, no_figures):
    page = visit(write_report(field, tmp_path / "r.html").path)
    disc, grades = field["disc"], page.locator("#cubes td[data-column=quality]")
    page.get_by_role("button", name="quality").click()
    expect(grades).to_have_text([disc.galaxy["quality"][0], grades.nth(1).inner_text(), "failed"])
    grades.first.click()
    expect(page.locator(".map image")).to_have_count(2)
    assert_draws(heights(page, ".curve .data"), disc.rings.table["vrot"], 0.3)
    assert_draws(heights(page, ".profile .model"), disc.global_profile["model"], 0.02)
    # The rings' speeds lie on the ridge of the major axis, so within its model's contours.
    ridge = heights(page, ".slice .model >> nth=0")
    speeds = page.locator(".speed").evaluate_all("all => all.map(dot => dot.cy.baseVal.value)")
    assert ridge.min() < min(speeds) < ridge.min() + 0.25 * np.ptp(ridge)
    assert ridge.max() > max(speeds) > ridge.max() - 0.25 * np.ptp(ridge)
    page.keyboard.press("ArrowDown")
    expect(page.locator("#about")).to_contain_text("<b>noise.fits has no line")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#about")).to_contain_text("not a FITS file")
    expect(page).to_have_url(re.compile("sort=quality&id=broken"))
    assert page.locator("b, #panels svg").count() == 0


def test_many_cubes_with_little_room_say_so(visit, field, tmp_path, no_figures, monkeypatch):
    room = property(lambda content: 100 - 90 * (len(content.blocks) > 1))
    monkeypatch.setattr(Content, "spare_bytes", room)
    page = visit(write_report(field, tmp_path / "r.html").path, "id=disc")
    expect(page.locator("#left-out")).to_contain_text("first 1 of the 2 galaxies")
    expect(page.locator("#more")).to_contain_text("linenest report field_cubes/disc.h5")


def test_a_pixel_shows_the_discs_own_spectrum(visit, field, tmp_path, no_figures):
    linenest.export(result := field["disc"], tmp_path, only="cubes")
    page = visit(write_report(result, tmp_path / "r.html").path, "x=13&y=8")
    expect(page.locator("#legend")).to_contain_text("disc model")
    model, noise = fits.getdata(tmp_path / "model_disc.fits")[:, 8, 13], result["maps/rms"][8, 13]
    assert model.max() > 3 * noise
    assert_draws(heights(page, "#spectrum .disc"), model, 0.2 * noise)
