"""Vetting a survey on its page, in Chromium."""

import re
import shutil
from urllib.parse import quote

import h5py
import numpy as np
import pytest
from absorber_twin import LINES, observe, pixel_grid
from astropy.table import Table
from report_samples import RELEASED, assert_draws, heights, numbers

import linenest
from linenest import write_report
from linenest.absorbers.records import Flag
from linenest.finder.options import SearchOptions
from linenest.report.page.absorber_page import _probabilities

pytestmark = pytest.mark.needs("chromium")
expect = pytest.importorskip("playwright.sync_api").expect

Z, FWHM_KMS, N_LOST = 2.5, 20.0, 40
PLAIN, BLACK, BESIDE, POOR, TWO_IONS = range(5)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A plain and a black doublet, a lone line, a flagged fit, two ions, and many lost files."""
    folder, rng = tmp_path_factory.mktemp("survey"), np.random.default_rng(2)
    wave_aa = np.concatenate([pixel_grid(ion, Z, 8.0, 700.0) for ion in ("SiIV", "CIV")])

    def doublet(logn, b_kms, lines=LINES["CIV"], velocity_kms=0.0):
        parts = np.split(wave_aa, 1 + np.flatnonzero(np.diff(wave_aa) > 1))
        component = [(logn, velocity_kms, b_kms)]
        return np.concatenate([observe(part, lines, Z, component, FWHM_KMS, 1.0) for part in parts])

    fluxes = {
        "J0100+28": doublet(13.6, 20),
        "black": doublet(15.5, 15),
        "beside": doublet(14.3, 15, LINES["CIV"][1:], 150.0),
        "poor": doublet(13.8, 20),
        "two": doublet(13.7, 15) * doublet(13.2, 15, LINES["SiIV"]),
    }
    for name, flux in fluxes.items():
        noisy = flux + rng.normal(0, 0.03, flux.size)
        np.savetxt(folder / f"{name}.txt", np.transpose([wave_aa, noisy, 0.03 + 0 * flux]))
    names = [*fluxes, *(f"lost{number}" for number in range(N_LOST))]
    rows = [(f"{name}.txt", "CIV SiIV" if name == "two" else "CIV", Z) for name in names]
    Table(rows=rows, names=("spectrum", "ion", "z")).write(folder / "list.csv")
    flags = {"fwhm": FWHM_KMS, "max_components": 3, "workers": 1, "quiet": True}
    linenest.fit_survey(folder / "list.csv", folder / "out.h5", **flags)
    with h5py.File(folder / "out.h5", "r+") as file:
        file["absorbers"][POOR, "flags"] = int(Flag.POOR_FIT | Flag.BLENDED)
    return linenest.load(folder / "out.h5")


@pytest.fixture(scope="module")
def report(survey):
    return write_report(survey, survey.stored.path.with_suffix(".html")).path


def column(page, name):
    place = page.locator("#absorbers th button").all_inner_texts().index(name)
    return page.locator(f"#absorbers td:nth-child({place + 1})")


def opened(visit, report, fragment=""):
    page = visit(report, fragment)
    expect(page.locator("#title")).not_to_be_empty()
    return page


def sort_by(page, name):
    page.locator("#absorbers th").get_by_text(name, exact=True).click()


def test_flags_are_words_in_sight_that_sort_and_filter(visit, report):
    page = opened(visit, report)
    flags, table = column(page, "flags"), page.locator("#absorbers").bounding_box()
    cell = flags.first.bounding_box()
    assert cell["x"] + cell["width"] <= table["x"] + table["width"]
    sort_by(page, "flags")
    expect(flags.first).to_contain_text("poor fit")
    page.locator(".chips").get_by_text("poor fit").click()
    expect(column(page, "system")).to_have_text([str(POOR)])
    expect(page.locator("#about")).to_contain_text("poor fit: chi2 is far too high or too low")
    expect(page.locator("#key")).to_contain_text("chi2 is far too high or too low")


def test_limits_sort_apart_from_measurements(visit, report, survey):
    page, rows = opened(visit, report), survey.absorbers
    cells = column(page, "logn_total")
    for _ in range(2):
        sort_by(page, "logn_total")
        expect(cells.nth(5)).to_have_text(f"< {rows['logn_total'][BESIDE]:.2f}")
    expect(cells.first).to_contain_text("sat.")
    logn, above, below = numbers(cells.first.inner_text().removeprefix("sat."))
    stored = rows[BLACK]["logn_total", "logn_total_hi", "logn_total_lo"]
    assert [logn, logn + above, logn + below] == pytest.approx(list(stored), abs=0.011)
    expect(cells.nth(6)).to_have_text("\N{EN DASH}")


def test_a_neighbour_is_drawn_apart_from_a_limit(visit, report, survey):
    page = opened(visit, report, f"system={BESIDE}")
    expect(page.locator("#about")).to_contain_text("not detected")
    expect(page.locator("#legend")).to_contain_text("neighbours, not counted")
    panel = survey.panels(BESIDE)[1]
    assert panel.flux.min() < 0.5
    assert_draws(heights(page, ".panel .neighbours >> nth=-1"), panel.flux, 0.12)
    assert np.ptp(heights(page, ".panel .own >> nth=1")) == 0


def test_a_filter_finds_what_is_shown_and_the_panel_follows(visit, report):
    page = opened(visit, report)
    shown_z = column(page, "z").nth(POOR).inner_text()
    for query, systems in {
        "saturated": [BLACK],
        "j0100+28": [PLAIN],
        f"{shown_z} poor.txt": [POOR],
        "upper limit": [BESIDE],
        column(page, "logn_total").nth(BESIDE).inner_text(): [BESIDE],
        "ion=SiIV": [TWO_IONS],
        "status=upper limit": [BESIDE],
        "status!=failed ion!=CIV": [TWO_IONS],
        'flags="" status=detected system!=4': [PLAIN],
        "logn_total > 13.75": [BLACK, POOR],
        f"z = {shown_z} flags=poor_fit": [POOR],
    }.items():
        page.locator("#absorbers").get_by_label("Filter").fill(query)
        expect(column(page, "system")).to_have_text(list(map(str, systems)))
        expect(page.locator("#title")).to_have_text(f"System {systems[0]}")
    page.locator("#absorbers").get_by_label("Filter").fill("9.87")
    expect(page.locator("#title")).to_have_text("No row matches")
    assert page.locator(".panel").count() == 0


def test_arrow_keys_walk_on_after_a_sort_or_a_button(visit, report):
    page, last = opened(visit, report), TWO_IONS + N_LOST
    page.set_viewport_size({"width": 1280, "height": 500})
    sort_by(page, "system"), sort_by(page, "system")
    for _ in range(19):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#title")).to_have_text(f"System {last - 19}")
    expect(page.locator("[aria-selected=true]")).to_be_in_viewport()
    for _ in range(2):  # the second click disables the button, which loses the focus
        page.locator("#absorbers").get_by_role("button", name="Next").click()
    page.keyboard.press("ArrowUp")
    expect(page.locator("#title")).to_have_text(f"System {last - 39}")
    expect(page.locator("[aria-selected=true]")).to_be_in_viewport()


def test_the_address_holds_the_view_and_stays_text(visit, report):
    page = opened(visit, report)
    page.locator("#absorbers").get_by_label("Filter").fill("status=detected")
    sort_by(page, "ion"), sort_by(page, "ion")
    column(page, "ion").first.click()
    page.get_by_role("link", name="Summary").click()
    expect(page).to_have_url(re.compile(f"sort=-ion.*system={TWO_IONS}&ion=SiIV$"))
    order = column(page, "system").all_inner_texts()
    opened(visit, report, page.url.partition("#")[2])
    expect(column(page, "system")).to_have_text(order)
    expect(page.locator("[aria-selected=true]")).to_contain_text("SiIV")
    expect(page.locator(".panel")).to_have_count(4)
    page.evaluate(f"location.hash = 'system={BLACK}'")  # as when another is pasted
    expect(page.locator("#title")).to_have_text(f"System {BLACK}")

    markup = '"><b>x</b> & %'
    opened(visit, report, "&".join(f"{n}={quote(markup)}" for n in ("filter", "sort", "system")))
    expect(page.locator("#absorbers").get_by_label("Filter")).to_have_value(markup)
    assert page.locator("b").count() == 0


def test_an_address_that_names_no_row_says_so(visit, report):
    page = opened(visit, report, "system=999")
    expect(page.locator("#absorbers .lost")).to_contain_text("system 999, which is not among")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#absorbers .lost")).to_be_hidden()


def test_the_counts_add_up_and_no_error_reads_as_zero(visit, survey, tmp_path):
    with h5py.File(path := shutil.copy(survey.stored.path, tmp_path), "r+") as file:
        for name, value in {"": 13.6012, "_lo": 13.5982, "_hi": 13.6052}.items():
            file["absorbers"][PLAIN, f"logn_total{name}"] = value
        file["components"][0, "b_err"] = 0.03
        file["absorbers"][BLACK, "flags"] = int(Flag.DAMPED)
    page = opened(visit, write_report(path, tmp_path / "r.html").path)
    n_systems, n_rows, *counts, n_limits, n_failed = numbers(page.inner_text(".facts"))
    assert n_systems + 1 == n_rows == counts[0] + counts[1] + n_limits + n_failed
    assert numbers(column(page, "logn_total").first.inner_text()) == [13.601, 0.004, -0.003]
    expect(page.locator("#components td").last).to_contain_text("± 0.03")
    expect(column(page, "logn_total").nth(BLACK)).not_to_contain_text("sat.")
    page.locator("#absorbers").get_by_label("Filter").fill("13.601")
    expect(column(page, "system")).to_have_text([str(PLAIN)])


@pytest.mark.parametrize("system", [PLAIN, BLACK, BESIDE, TWO_IONS])
def test_the_samples_give_the_chart_that_a_first_fit_stores(survey, system):
    rows, stored = survey.part("absorbers", system), survey.part("models/probability", system)
    rows["fit"] = 1
    np.testing.assert_allclose(_probabilities(survey, system, rows)[1], stored, atol=0.02)
    if system == PLAIN:
        rows["p_detect"] = 0.8
        assert _probabilities(survey, system, rows)[1][:2] == pytest.approx(
            [0.2, 0.8 * stored[1]], abs=0.02
        )


def edited_search(folder, probability, flags):
    """Return a search whose second system, of two components, has these instead."""
    path = shutil.copy(RELEASED.with_name("format1-0.2.0") / "search.h5", folder)
    with h5py.File(path, "r+") as file:
        file["models/probability"][1] = 0
        file["models/probability"][1, : len(probability)] = probability
        file["absorbers"]["flags"] = [0, flags]
    return write_report(path, folder / "r.html").path


def test_a_search_names_the_cap_that_it_set(visit, tmp_path, no_figures):
    page = visit(edited_search(tmp_path, [0, 0.1, 0.9], Flag.AT_MAX_COMPONENTS), "system=1")
    expect(page.locator("#about")).to_contain_text("2, is the most tried, as a search tries no")
    assert "--max-components" not in page.locator("#explore").text_content()
    expect(page.locator("#reason")).to_be_empty()


def test_a_search_advises_only_options_that_it_has(visit, tmp_path, no_figures):
    page = opened(visit, edited_search(tmp_path, [0, 0.1, 0.9], sum(Flag)), "system=1")
    named = re.findall(r"\(--([\w-]+)\)", page.locator("#explore").text_content())
    assert "fwhm" in named
    assert {name.replace("-", "_") for name in named} <= set(SearchOptions.model_fields)


@pytest.mark.parametrize(
    ("probability", "reason"),
    [([0, 0, 0.3, 0.7], "3 components, of which the data place only 2"), ([0.7, 0, 0.3], "if the")],
)
def test_a_list_that_differs_from_its_chart_says_why(
    probability, reason, visit, tmp_path, no_figures
):
    page = visit(edited_search(tmp_path, probability, 0), "system=1")
    expect(page.locator("#reason")).to_contain_text(reason)


def test_of_many_lines_the_rows_ion_comes_first_with_its_phase(visit, tmp_path):
    truth = {"CIV": (13.7, 40.0, 25.0), "FeII": (13.6, -30.0, 8.0), "MgII": (13.0, -30.0, 8.0)}
    parts = []
    for ion, component in truth.items():
        for line in LINES[ion]:
            wave_aa = line[0] * (1 + Z) * np.exp(np.arange(-30, 30) * 2.5e-5)
            parts.append([wave_aa, observe(wave_aa, [line], Z, [component], FWHM_KMS, 1.0)])
    wave_aa, flux = np.hstack(sorted(parts, key=lambda part: part[0][0]))
    flux += np.random.default_rng(4).normal(0, 0.02, flux.size)
    np.savetxt(tmp_path / "a.txt", np.transpose([wave_aa, flux, 0.02 + 0 * flux]))
    options = {"ion": list(truth), "z": Z, "window": (-120, 120), "fwhm": FWHM_KMS, "quiet": True}
    result = linenest.fit_absorber(tmp_path / "a.txt", **options)
    page = visit(write_report(result, tmp_path / "r.html").path, "ion=MgII")
    expect(page.locator("#panels .label", has_text="MgII")).to_have_count(2)
    expect(page.locator("#others .panel")).to_have_count(len(result.panels()) - 2)
    expect(page.locator("#components td.text")).to_have_text(["MgII low"])
    assert set(result.absorbers["fit"]) == {0, 1}
    expect(page.locator("#probability > svg")).to_be_visible()
    colours = page.locator(".component").evaluate_all("all => all.map(a => a.getAttribute('fill'))")
    assert colours.count(colours[0]) == len(colours) - 2  # only C IV has another component
    page.keyboard.press("ArrowUp"), page.keyboard.press("ArrowUp")
    expect(page.locator("#components td.text")).to_have_text(["CIV high"])
    expect(page.locator("#probability > svg")).to_be_visible()


def test_a_users_model_has_one_panel_for_the_ranges_of_a_line(visit, survey, tmp_path):
    shutil.copy(survey.stored.path.with_name("poor.txt"), tmp_path)
    ranges = [f"%% poor.txt 1 {ends} vfwhm=20" for ends in ("5416.5 5418.4", "5418.9 5421.0")]
    (tmp_path / "a.f26").write_text("\n".join([*ranges, "C IV 2.5 0.0 20.0 0.0 13.8 0.0 0 !"]))
    result = linenest.fit_absorber(model=tmp_path / "a.f26", model_only=True, quiet=True)
    page = opened(visit, write_report(result, tmp_path / "r.html").path)
    expect(page.locator(".panel")).to_have_count(1)
    assert page.locator(".panel .model").get_attribute("d").count("M") == 2
    model = np.hstack([panel.model for panel in result.panels()])
    assert_draws(heights(page, ".panel .model"), model, 0.005)
    assert page.locator("#probability svg").count() == 0  # the number was not fitted
