import pickle

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import linenest
from linenest import InputError
from linenest.cli import run
from linenest.mocks import generate
from linenest.mocks.widths import read_widths


def test_the_command_writes_what_python_makes(tmp_path, capsys):
    path = tmp_path / "mocks.h5"
    flags = "-n 30 --ion MgII --logn 12 13 --snr 20 --fwhm 45 --pixel-kms 15 --window -500 1300"
    assert run(["mock", "profiles", "-o", str(path), *flags.split()]) == 0
    assert "30 mock profiles of MgII 2796, MgII 2803" in capsys.readouterr().out
    made = linenest.mock_profiles(
        30,
        ion="Mg II",
        logn=[1e12, 1e13] * u.cm**-2,
        snr=20,
        fwhm=45e3 * u.m / u.s,
        pixel_kms=15 * u.km / u.s,
        window=(-500 * u.km / u.s, 1.3e6 * u.m / u.s),
    )
    with h5py.File(path) as file:
        assert file["flux"].shape == file["error"].shape == (30, file["velocity"].size)
        np.testing.assert_array_equal(file["flux"], made.flux)
    assert Table.read(path, path="truth").colnames == ["logn", "snr", "dv90", "ew_rest"]
    assert run(["mock", "profiles", "-o", str(path)]) == 2
    assert len(linenest.load(path)) == 30


def test_a_result_saves_and_plots(tmp_path):
    linenest.mock_profiles(2, keep_native=True, keep_noise_free=True).save(tmp_path / "two.h5")
    mocks = linenest.load(tmp_path / "two.h5")
    assert "simulated" in repr(mocks)
    assert len(mocks.plot(tmp_path / "all.png").axes) == 5
    (axis,) = mocks.plot(tmp_path / "one.png", system=1).axes
    np.testing.assert_array_equal(axis.lines[0].get_ydata(), mocks.flux[1])
    assert np.interp(0, mocks.velocity, mocks.spectrum(0)[0]) == pytest.approx(4 * 1548.204)
    with pytest.raises(InputError, match="--keep-native"):
        _ = linenest.mock_profiles(2).native_flux


def test_a_profile_depends_on_the_seed_and_its_number_alone(monkeypatch):
    many = linenest.mock_profiles(50, seed=4)
    monkeypatch.setattr(generate, "_MAX_BATCH", 7)
    np.testing.assert_array_equal(linenest.mock_profiles(30, seed=4).flux, many.flux[:30])
    quieter = linenest.mock_profiles(50, seed=4, snr=100)
    np.testing.assert_array_equal(quieter.truth["ew_rest"], many.truth["ew_rest"])
    assert not np.isin(linenest.mock_profiles(50, seed=5).truth["dv90"], many.truth["dv90"]).any()


def test_values_for_each_profile_come_from_arrays_or_a_table(tmp_path):
    given = {"ion": ["MgII", "CIV", "MgII"], "logn": [12.5, 13.5, 13], "snr": [9, 99, 999]}
    given |= {"fwhm": [30, 40, 50], "dv90": [25, 90, 200]}
    Table(given).write(tmp_path / "each.csv")
    mocks = linenest.mock_profiles(**given, keep_noise_free=True)
    from_file = linenest.mock_profiles(per_profile=tmp_path / "each.csv")
    np.testing.assert_array_equal(mocks.flux, from_file.flux)
    assert list(mocks.truth["ion"]) == given["ion"]
    np.testing.assert_allclose(mocks.truth["dv90"], given["dv90"], rtol=0.01)
    np.testing.assert_allclose(mocks.error[:, 0], np.reciprocal([9.0, 99, 999]), rtol=1e-5)
    for row, split_kms in ((0, 769), (1, 499)):
        red = np.where(mocks.velocity > 300, 1 - mocks.noise_free[row], 0)
        assert np.average(mocks.velocity, weights=red) == pytest.approx(split_kms, abs=25)


def test_of_two_profiles_a_tuple_is_a_range_and_a_list_their_values():
    assert list(linenest.mock_profiles(2, logn=[14, 13]).truth["logn"]) == [14, 13]
    assert all(13 < logn < 14 for logn in linenest.mock_profiles(2, logn=(13, 14)).truth["logn"])


def test_a_line_list_sets_the_doublet(tmp_path):
    lines = tmp_path / "lines.csv"
    lines.write_text("ion,wavelength,f,gamma\nXeIX,2000,0.3,0\nXeIX,2010,0.1,0\n")
    mocks = linenest.mock_profiles(3, ion="XeIX", line_list=lines, keep_native=True)
    depth, is_red = mocks.rows("native/depth"), mocks.native_velocity > 750
    ratio = depth[:, is_red].sum(axis=1) / depth[:, ~is_red].sum(axis=1)
    np.testing.assert_allclose(ratio, 0.1 * 2010 / (0.3 * 2000), rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "50 1\n70 0\n300 3\n",
        "# widths of my survey\n50;0,5\n70;0\n300;1,5\n",
        "Weight,dv90 (km/s)\n1,50\n0,70\n3,300\n",
    ],
)
def test_mocks_follow_a_users_distribution(tmp_path, text):
    (path := tmp_path / "widths.txt").write_text(text)
    dv90 = linenest.mock_profiles(2000, distribution=path).truth["dv90"]
    assert np.mean(abs(dv90 - 50) < 10.5) == pytest.approx(0.25, abs=0.03)
    assert np.all((abs(dv90 - 50) < 10.5) | (abs(dv90 - 300) < 13))


@given(st.dictionaries(st.integers(12, 1500), st.floats(1e-3, 1e3), min_size=1, max_size=20))
def test_a_distribution_keeps_its_mean(weights):
    widths = read_widths((list(weights), list(weights.values())))
    mean = np.average(list(weights), weights=list(weights.values()))
    assert widths.at(np.arange(0.5, 20_000) / 20_000).mean() == pytest.approx(mean, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distribution": ([50, 60], [1, -1])}, "weight that is negative"),
        ({"distribution": ([-50, 60], [1, 1])}, "dv90 that is negative"),
        ({"distribution": ([50, 60], [0, 0])}, "every weight is 0"),
        ({"distribution": ([], [])}, "is empty"),
        ({"distribution": ([5e4], [1])}, "in km/s"),
        ({"distribution": ([50], [1]), "family": "low"}, "only one of"),
        ({"pixel_kms": 1500}, "wider than the profile's grid"),
        ({"pixel_kms": 0.1, "fwhm": 3000}, "too many"),
        ({"logn": (14, 13)}, "LO HI"),
        ({"logn": 1e14}, "from 8 to 22.5"),
        ({"logn": [13, 14, 15]}, "3 values of logn are given for 4"),
        ({"snr": [5, 5, np.nan, 5]}, "snr of profile 2 is nan"),
        ({"fwhm": 3 * u.K}, "fwhm"),
        ({"ion": "CIW"}, "not a known ion"),
        ({"model": "missing.h5"}, "missing.h5"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        linenest.mock_profiles(4, tmp_path / "mocks.h5", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["", "dv90,weight\n"])
def test_an_empty_distribution_file_is_named(tmp_path, text):
    (path := tmp_path / "widths.csv").write_text(text)
    with pytest.raises(InputError, match=r"widths\.csv is empty"):
        linenest.mock_profiles(4, distribution=path)


def _dictionary():
    def part(edges, sigma_kms):
        basis = np.exp(-0.5 * ((np.arange(1198) - [[595], [603]]) / sigma_kms) ** 2)
        return {"edg": edges, "X": np.eye(2), "C": np.asfortranarray(basis), "V_comp": "all"}

    return {0: part([40.0, 200.0], 20), 1: part([0.0, 40.0], 5), 2: part([40.0, 200.0], 40)}


def test_a_dictionary_like_nmfpms_shares_a_split_bins_draws(tmp_path):
    (path := tmp_path / "NMF_dictionary.json").write_bytes(pickle.dumps(_dictionary(), 3))
    truth = linenest.mock_profiles(1000, model=path, dv90=100, method="paper").truth
    assert np.mean(abs(truth["dv90"] - 3.29 * 20) < 2) == pytest.approx(0.5, abs=0.05)
    assert np.mean(abs(truth["dv90"] - 3.29 * 40) < 2) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"V_comp": range(3)}, "refers to builtins.range"),
        ({"X": np.eye(2).astype(object)}, "does not hold floats"),
        ({"X": -np.eye(2)}, "negative"),
        ({"X": np.zeros((2, 2))}, "no profiles"),
    ],
)
def test_only_arrays_of_floats_are_read_from_a_pickle(tmp_path, entry, message):
    (path := tmp_path / "odd.json").write_bytes(pickle.dumps({0: _dictionary()[0] | entry}))
    with pytest.raises(InputError, match=message):
        linenest.mock_profiles(1, model=path)


def test_nmfpms_own_files_give_its_published_widths(shared_data):
    mocks = linenest.mock_profiles(
        10_000,
        model=shared_data / "peers" / "nmfpm_NMF_dictionary.json",
        distribution=shared_data / "peers" / "nmfpm_pdf_low.txt.gz",
        logn=13,
        snr=None,
    )
    percentiles = np.percentile(mocks.truth["dv90"], [16, 50, 84])
    np.testing.assert_allclose(percentiles, [22, 59, 161], rtol=0.05)
    assert len(np.unique(mocks.flux, axis=0)) == 10_000
    assert np.ptp(mocks.truth["ew_rest"]) < 0.04
