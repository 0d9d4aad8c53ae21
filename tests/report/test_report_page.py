"""The HTML report, opened from its file in Chromium."""

import re
import shutil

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
    RELEASED,
    command,
    fit_quickly,
    line_hdu,
    released_copy,
)

import linenest
from linenest import write_report
from linenest.report.page.content import Content

pytestmark = pytest.mark.needs("chromium")
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    flags = [f"--{flag}" for flag in (*FLAGS.split(), "disable-component-update")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Open a page. Any error in it, and any request for another file, fails the test."""
    page, problems = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not problems


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(Content, "add_figure", lambda *_, **__: None)


def numbers(text):
    return list(map(float, re.findall(r"-?[\d.]+", text.replace("\N{MINUS SIGN}", "-"))))


def heights(page, selector):
    """Return the y of each point of a drawn line."""
    points = re.findall(r"[ML][^,]+,([^ML]+)", page.locator(selector).get_attribute("d"))
    return np.array(points, float)


def assert_draws(drawn, values, tolerance):
    slope, zero = np.polyfit(drawn, values, 1)
    assert slope < 0
    np.testing.assert_allclose(slope * drawn + zero, values, atol=tolerance)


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

    ids = page.locator("#absorbers td:nth-child(2)")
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
