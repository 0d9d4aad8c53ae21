"""A catalogue of absorbers, good rows and bad."""

import absorber_twin as twin
import numpy as np
import pytest
from astropy.table import Table

import linenest
from linenest.cli import run

CATALOGUE = """\
ID,Spectrum,Ion,z,fwhm_kms,vmin_kms,vmax_kms
007,spectra/a.txt,CIV,3.0,60,,
quasar é,spectra/empty.txt,C IV,3.0,60,-100,150
gone,spectra/absent.txt,CIV,3.0,60,,
ion,spectra/a.txt,CVI,3.0,60,,
text,spectra/a.txt,CIV,high,60,,
blind,spectra/a.txt,CIV,3.0,,,
window,spectra/a.txt,CIV,3.0,60,100,-100
last,spectra/a.txt,civ 1550,3.0,60,,
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    (folder / "spectra").mkdir()
    for name, components in {"a": [(13.8, 0, 25)], "empty": []}.items():
        spectrum = twin.mock("CIV", 3.0, components, fwhm_kms=60, pixel_kms=16, snr=20, seed=1)
        np.savetxt(folder / "spectra" / f"{name}.txt", np.transpose(spectrum))
    (folder / "list.csv").write_text(CATALOGUE, encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return linenest.fit_survey(folder / "list.csv", folder / "one.h5", workers=1, quiet=True)


def test_bad_rows_fail_alone_and_say_why(result):
    rows = result.absorbers
    assert list(rows["system"]) == list(range(8))
    assert list(rows["id"][:2]) == ["007", "quasar é"]
    assert list(rows["status"]) == ["detected", "upper_limit", *["failed"] * 5, "detected"]
    causes = ["cannot be read", "not a known ion", "Give a number", "no resolution", "lower limit"]
    assert all(cause in text for cause, text in zip(causes, rows["message"][2:7], strict=True))
    for row in rows[[0, 7]]:
        assert abs(row["logn_total"] - 13.8) < 3 * (row["logn_total"] - row["logn_total_lo"]) < 0.3
    assert np.isnan(rows["logn_total"][2:7]).all()
    assert "2 detected (0 saturated), 0 ambiguous, 1 upper limits, 5 failed" in repr(result)


def test_each_system_finds_its_own_rows_and_samples(result, tmp_path):
    assert result["systems"][["vmin_kms", "vmax_kms"]][1].tolist() == (-100, 150)
    assert set(result.part("lines", 7)["system"]) == {7}
    assert len(result.samples(3)) == 0
    assert np.median(result.samples(7)["logn"]) == pytest.approx(13.8, abs=0.1)
    assert len(result.plot(tmp_path / "limit.png", system=1).axes) == 3
    with pytest.raises(linenest.InputError, match="no fit to draw"):
        result.plot(system=2)


def test_two_workers_give_identical_results(result, folder):
    assert (
        run(["survey", str(folder / "list.csv"), "-o", str(folder / "two.h5"), "--workers=2"]) == 0
    )
    other = linenest.load(folder / "two.h5")
    for path in ("absorbers", "components", "lines", "samples/components", "starts/pixels"):
        assert other[path].tobytes() == result[path].tobytes()


@pytest.mark.parametrize("suffix", [None, "fits", "ecsv"])
def test_tables_of_other_kinds_serve(suffix, result, folder):
    table = Table({"SPECTRUM": [str(folder / "spectra/a.txt")], "ION": ["CIV"], "Z": [3.0]})
    if suffix:
        table.write(folder / f"list.{suffix}")
    other = linenest.fit_survey(folder / f"list.{suffix}" if suffix else table, fwhm=60)
    assert other.absorbers["logn_total"][0] == result.absorbers["logn_total"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spectrum,ion\na.txt,CIV\n", "no column z"),
        ("spectrum,ion,z\n", "no rows"),
        ("spectrum,ion,z\na.txt,CIV,3,01\n", "line 2"),
        ("spectrum,ion,z,Z\na.txt,CIV,3,2\n", "two columns named z"),
    ],
)
def test_a_bad_catalogue_is_refused(text, cause, tmp_path):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(linenest.InputError, match=cause):
        linenest.fit_survey(tmp_path / "bad.csv", tmp_path / "out.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


def test_a_spectrum_is_never_replaced_by_the_output(folder):
    with pytest.raises(linenest.InputError, match="is an input"):
        linenest.fit_survey(folder / "list.csv", folder / "spectra/a.txt", overwrite=True)


def test_an_unforeseen_error_fails_only_its_row(folder, monkeypatch):
    def break_down(*_, **__):
        raise IndexError("odd data")

    monkeypatch.setattr("linenest.absorbers.job.solve_in_steps", break_down)
    table = Table({"spectrum": [str(folder / "spectra/a.txt")], "ion": ["CIV"], "z": [3.0]})
    result = linenest.fit_survey(table, workers=1, quiet=True, fwhm=60)
    assert result.absorbers["message"][0] == "IndexError: odd data"
    assert result.all_failed
    with pytest.raises(linenest.InputError, match="no system -1"):
        result.samples(-1)
