"""Abundances, LaTeX tables and the velocity stack."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.table import Table

import linenest
from linenest.absorbers.records import Flag, table
from linenest.absorbers.result.abundances import abundances
from linenest.cli import run
from linenest.results.upgrade import replace_array

sys.path.append(str(Path(__file__).resolve().parents[1] / "absorbers"))
import absorber_twin as twin

Z, LOGN = 2.0, {"FeII": 14.2, "ZnII": 12.7, "MgI": 12.6}
MASKED_AA = 2382.7652 * (1 + Z) * np.exp(np.array([40.0, 80.0]) / twin.C_KMS)


def ion_row(ion, logn, error=0.0, **more):
    row = {"ion": ion, "status": "detected", "z": Z, "logn_total": logn, "logn_sys": 0.0}
    return row | {"logn_total_lo": logn - error, "logn_total_hi": logn + error} | more


def abundance(metal, hydrogen):
    (row,) = abundances(table("absorbers", [hydrogen, metal]))
    return row["limit"].decode(), *(float(row[f"value{end}"]) for end in ("", "_lo", "_hi"))


DAMPED = ion_row("HI", 21.0, 0.04, saturated=True, flags=Flag.DAMPED)
BLACK = ion_row("HI", 19.5, 0.4, saturated=True)
NAN = np.nan


@pytest.mark.parametrize(
    ("metal", "hydrogen", "expected"),
    [
        (ion_row("FeII", 15.0, 0.03), DAMPED, ("", -1.5, -1.55, -1.45)),
        (ion_row("FeII", 15.0, 0.03, saturated=True), DAMPED, ("lower", -1.55, -1.55, -1.45)),
        (ion_row("FeII", 15.0, 0.3), BLACK, ("upper", 0.5, -0.5, 0.5)),
        (ion_row("FeII", 15.0, 0.3, saturated=True), BLACK, ("range", NAN, -0.5, 0.5)),
        (
            ion_row("ZnII", 12.0, status="upper_limit", logn_limit=12.0),
            DAMPED,
            ("upper", -1.52, NAN, -1.52),
        ),
        (
            ion_row("ZnII", 12.0, 0.1, status="ambiguous", logn_limit=12.3),
            DAMPED,
            ("upper", -1.22, NAN, -1.22),
        ),
        (ion_row("SiII", 13.0), ion_row("HI", 17.0), ("", NAN, NAN, NAN)),
        (ion_row("OI", 13.0), ion_row("HI", 17.0), ("", -0.69, -0.69, -0.69)),
    ],
)
def test_limits_are_carried_into_abundances(metal, hydrogen, expected):
    assert abundance(metal, hydrogen) == pytest.approx(expected, nan_ok=True)


def test_only_main_ions_beside_their_own_hydrogen_give_abundances():
    rows = [DAMPED, *(ion_row(ion, 13.0) for ion in ("CIV", "MgI", "CaII", "AlIII", "NiII"))]
    rows += [ion_row("FeII", 14.0, z=1.0), ion_row("SiII", 14.0, system=1)]
    assert abundances(table("absorbers", rows))["element"].tolist() == [b"Ni"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Mg I 2026 lies on Zn II 2026, a stray line beside Fe II 2600, and a mask in Fe II 2382."""
    wave_aa = (1 + Z) * np.exp(np.arange(np.log(2000), np.log(2880), 6 / twin.C_KMS))
    lines = [
        ((line_aa, f * 10 ** (logn - 13), gamma), 0, 15)
        for ion, logn in LOGN.items()
        for line_aa, f, gamma in twin.LINES[ion]
    ]
    flux = twin.observe_lines(wave_aa, [*lines, ((2600.17, 0.3, 1e8), 120, 12)], Z, 15, 2)
    flux += np.random.default_rng(0).normal(size=flux.size) / 50
    path = tmp_path_factory.mktemp("paper") / "fit.h5"
    how = {"fwhm": 15, "exclude": MASKED_AA, "max_components": 2, "samples": 100}
    linenest.fit_absorber((wave_aa, flux, 0.02), list(LOGN), Z, path, **how)
    return path


def test_panels_tell_a_line_from_its_blends_neighbours_and_gaps(fitted):
    panels = {panel.line: panel for panel in linenest.load(fitted).panels()}
    zinc, stray, masked = (panels[name] for name in ("ZnII 2026", "FeII 2600", "FeII 2382"))
    assert zinc.velocity_kms[zinc.blends.argmin()] == pytest.approx(50, abs=6)
    assert stray.velocity_kms[stray.neighbours.argmin()] == pytest.approx(120, abs=6)
    assert stray.own[stray.neighbours.argmin()] > 0.999
    (gap,) = masked.gaps
    assert masked.velocity_kms[[gap - 1, gap]] == pytest.approx([37, 83], abs=4)
    assert not len(stray.gaps)


def test_the_stack_fits_a_page_and_no_labels_collide(fitted, tmp_path):
    figure = linenest.load(fitted).plot(tmp_path / "stack.png")
    assert np.all(figure.get_size_inches() < [7.5, 9.6])
    figure.draw_without_rendering()
    boxes = [
        label.get_window_extent()
        for axis in figure.axes[:-1]
        for label in (*axis.get_xticklabels(), *axis.get_yticklabels())
    ]
    assert len(boxes) > 20
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert {"Neighbours, not counted", "Other fitted lines"} < {
        text.get_text() for text in figure.legends[0].get_texts()
    }


def test_lines_are_drawn_as_chosen_and_broken_at_masks(fitted, tmp_path, capsys):
    figure = linenest.load(fitted).plot(tmp_path / "some.png", lines=["2382", "zn ii"])
    names = [axis.texts[0].get_text() for axis in figure.axes]
    assert names == ["Fe II 2382", "Zn II 2026", "Zn II 2062"]
    assert np.isnan(figure.axes[0].lines[0].get_ydata()).any()
    assert run(["plot", str(fitted), "-o", str(tmp_path / "x.png"), "--lines", "CIV1548"]) == 2
    assert "Choose from FeII 2382" in capsys.readouterr().err


def test_latex_compiles_and_text_stays_text(fitted, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    path, name = shutil.copy(fitted, tmp_path), r"\input{x} 50% a_b&c #$^~ é λ 星 <!`"
    with h5py.File(path, "r+") as file:
        file.attrs["input_name"] = name
        components = Table(np.repeat(file["components"][()], 40))
        components["phase"] = np.resize([b"[cool]", b"\\hot}"], len(components))
        replace_array(file, "components", components.as_array())
        rows = file["absorbers"][()]
        rows["ion"][2], rows["logn_total"][2] = b"HI", 21.0
        rows["logn_total_lo"][2], rows["logn_total_hi"][2] = 20.9, 21.1
        replace_array(file, "absorbers", np.append(rows, file["absorbers"][2:]))
    linenest.export(path, tmp_path, only="latex")
    assert r"Fe\,\textsc{ii} & 7.50 & $-2.3" in (tmp_path / "abundances.tex").read_text()
    assert r"\textbackslash{}input\{x\} 50\%" in (tmp_path / "totals.tex").read_text()
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log
    assert b"too large" not in log


def test_latex_keeps_the_components_of_an_ion_that_failed(fitted, tmp_path):
    with h5py.File(path := shutil.copy(fitted, tmp_path), "r+") as file:
        file["absorbers"]["status", 2] = b"failed"
    linenest.export(path, tmp_path, only="latex")
    texts = [(tmp_path / f"{name}.tex").read_text() for name in ("components", "totals")]
    assert [r"Mg\,\textsc{i}" in text for text in texts] == [True, False]
