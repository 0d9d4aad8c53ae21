import h5py
import numpy as np
import profile_twin as twin
import pytest
from astropy.table import Table, vstack
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import linenest
from linenest import InputError
from linenest.cli import run
from linenest.mocks.model import BUILT_IN
from linenest.mocks.options import TrainOptions
from linenest.mocks.simulated import simulated_library
from linenest.mocks.training import selection
from linenest.mocks.training.library import read_library


def singles(n, first_id=0):
    b_kms = np.linspace(5, 16, n)
    ids = np.arange(n) + first_id
    return Table(
        {"id": ids, "ion": ["CIV"] * n, "dv_kms": ids * 7.3, "logn": [13.0] * n, "b": b_kms}
    )


@pytest.fixture(scope="module")
def model():
    return linenest.train_profiles(simulated_library(70, seed=3), max_components=10, quiet=True)


def test_profiles_are_centred_on_their_median_and_have_unit_area():
    z = np.expm1((np.log(4) * twin.C_KMS + np.array([0, 80])) / twin.C_KMS)
    pair = Table({"id": ["a", "a"], "z": z, "logn": [13.0, 13.5], "b": [8.0, 20.0]})
    others = Table({"id": list("bcdefghijklmnopqrstu"), "z": [2.0] * 20, "logn": [13.0] * 20})
    others["b"] = 10.0
    library = read_library(vstack([pair, others]), TrainOptions())
    fine = np.arange(-300, 300, 0.01)
    depth = stats.norm(0, 8 / 2**0.5).pdf(fine) + 10**0.5 * stats.norm(80, 20 / 2**0.5).pdf(fine)
    low, median, high = np.interp([0.05, 0.5, 0.95], np.cumsum(depth) / depth.sum(), fine)
    expected = np.interp(np.arange(-600, 601) + median, fine, depth) / (1 + 10**0.5)
    np.testing.assert_allclose(library.shapes[0], expected, atol=1e-4)
    assert library.profiles["dv90"][0] == pytest.approx(high - low, abs=0.1)


def test_saturated_and_overlong_systems_are_left_out():
    table = singles(26)
    table["logn"][:2] = 15.0, 14.0  # the weaker line peaks at a depth of 44, and of 4
    table["id"][-1], table["dv_kms"][-1] = table["id"][-2], 2000
    library = read_library(table, TrainOptions())
    assert list(library.profiles["id"]) == [str(n) for n in range(1, 24)]
    table["saturated"] = table["id"] == 5
    assert set(map(str, range(24))) - set(read_library(table, TrainOptions()).profiles["id"]) == {
        "5"
    }


def test_an_ion_is_one_however_it_is_spelt():
    table = vstack([singles(20), singles(20)])
    table["ion"] = ["CIV"] * 20 + ["C IV", "civ"] * 10
    assert list(read_library(table, TrainOptions()).profiles["n_voigt"]) == [2] * 20


def test_a_large_library_is_sampled_evenly():
    library = read_library(singles(300), TrainOptions(max_profiles=40))
    assert len(library.shapes) == 40
    assert stats.kstest(library.components["b"], stats.uniform(5, 11).cdf).pvalue > 0.05


def test_the_median_p_is_that_of_scipys_tests():
    rng = np.random.default_rng(0)
    known, draws = rng.integers(30, size=40), rng.integers(3, 33, size=(21, 26))
    expected = np.median([stats.ks_2samp(known, row).pvalue for row in draws])
    assert selection.median_ks_p(known, draws) == pytest.approx(expected)


@given(st.lists(st.floats(1, 900), min_size=8, max_size=80), st.integers(0, 3))
def test_bins_tile_the_library_and_none_is_too_small(widths, choice):
    widths, low_kms, rows = np.array(widths), 0.0, []
    while low_kms < widths.max():
        candidates = selection.next_bins(widths, low_kms)
        chosen = candidates[choice % len(candidates)]
        assert chosen.rows.size >= 8
        assert chosen.high_kms % 20 == 0
        low_kms, rows = chosen.high_kms, [*rows, *chosen.rows]
    assert sorted(rows) == list(range(widths.size))


def test_the_choices_follow_the_papers_rules():
    model, n_split, n_by_rule = linenest.load(BUILT_IN), 0, 0
    trials = model.trials
    for row in model.bins:
        at_edge = trials[trials["low_kms"] == row["low_kms"]]
        own = at_edge[
            (at_edge["high_kms"] == row["high_kms"]) & (at_edge["subset"] == row["subset"])
        ]
        assert list(own["n_components"]) == list(range(2, len(own) + 2))
        if row["subset"] != "all":
            assert not at_edge[at_edge["subset"] == "all"]["passed"].any()
            n_split += 1
        passed = own[(own["p_reconstructed"] > 0.1) & (own["p_simulated"] > 0.1)]
        if len(passed) and (is_better := passed["variance"] < 0.6 * passed["variance"][0]).any():
            assert row["n_components"] == passed["n_components"][is_better][0]
            n_by_rule += 1
    assert min(n_split, n_by_rule) > 0
    few, many = (
        model.profiles[model.profiles["bin"] == list(model.bins["subset"]).index(subset)]["n_voigt"]
        for subset in ("few", "many")
    )
    assert few.max() < many.min()


def test_the_built_in_model_is_that_of_its_script():
    library = read_library(simulated_library(), TrainOptions())
    stored = linenest.load(BUILT_IN).profiles
    np.testing.assert_allclose(stored["dv90"], library.profiles["dv90"], rtol=1e-6)


def test_mocks_follow_the_library_of_their_model(model, tmp_path):
    known = model.profiles["dv90"]
    assert model.bins["n_profiles"].sum() == len(known) == 70
    model.save(tmp_path / "model.h5")
    mocks = linenest.mock_profiles(700, model=tmp_path / "model.h5")
    assert stats.ks_2samp(known, mocks.truth["dv90"]).pvalue > 0.5
    np.testing.assert_array_equal(mocks.flux, linenest.mock_profiles(700, model=model).flux)
    model.plot(tmp_path / "tests.png")
    assert (tmp_path / "tests.png").stat().st_size > 50_000


def test_a_library_of_symmetric_lines_gives_symmetric_mocks(tmp_path, capsys):
    vstack([singles(30), singles(5, first_id=30)]).write(tmp_path / "library.csv")
    paths = [str(tmp_path / name) for name in ("library.csv", "model.h5")]
    assert run(["mock", "train", paths[0], "-o", paths[1], "--ion", "C IV", "--quiet"]) == 0
    assert "a model of 35 profiles" in capsys.readouterr().out
    mocks = linenest.mock_profiles(30, model=paths[1], single=True, keep_native=True)
    depth = mocks.rows("native/depth")[:, abs(mocks.native_velocity) <= 100]
    np.testing.assert_allclose(depth, depth[:, ::-1], atol=1e-4 * depth.max())
    assert np.all((mocks.truth["dv90"] > 2.32 * 4.5) & (mocks.truth["dv90"] < 2.33 * 16.5))


def test_a_survey_fits_mocks_and_its_result_trains_a_model(tmp_path):
    logn = np.r_[np.linspace(13.2, 13.5, 22), 10.0, 15.5]  # a non-detection and a saturated line
    observed = {"dv90": (25, 60), "snr": 40, "fwhm": 20, "window": (-350, 850)}
    linenest.mock_profiles(24, tmp_path / "mocks.h5", logn=logn, **observed)
    survey = linenest.fit_survey(tmp_path / "mocks.h5", workers=1, max_components=2, quiet=True)
    np.testing.assert_allclose(survey.absorbers["logn_total"][:22], logn[:22], atol=0.06)
    survey.save(tmp_path / "survey.h5")
    trained = linenest.train_profiles(survey, max_components=3, quiet=True)
    assert list(trained.profiles["id"]) == [str(n) for n in range(22)]
    np.testing.assert_allclose(trained.profiles["logn"], logn[:22], atol=0.06)
    with h5py.File(tmp_path / "survey.h5", "r+") as file:
        file["absorbers"][0, "logn_total"] += 0.3
    assert read_library(tmp_path / "survey.h5", TrainOptions()).left_out == {
        "saturated": 1,
        "whose components hold too little of the total": 1,
    }


def _changed(**columns):
    table = singles(25)
    for name, value in columns.items():
        table[name] = [value] * 25
    return table


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (singles(5), "too small to train on: it has 5 usable"),
        (singles(0), "too small to train on: it has no rows"),
        (_changed(saturated=True), "0 usable systems, 25 saturated"),
        (_changed(saturated="maybe"), "true or false"),
        (_changed(ion="C4?"), "the table: .* not a known ion"),
        (_changed(b=-1.0), "row 1: b is -1"),
        (_changed(logn="high"), "row 1: the logn 'high' is not a number"),
        (singles(25)["id", "logn", "b"], "no column dv_kms or z"),
        (BUILT_IN, "with no absorbers"),
    ],
)
def test_a_bad_library_is_named(library, message):
    with pytest.raises(InputError, match=message):
        linenest.train_profiles(library)
