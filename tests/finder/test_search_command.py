"""`linenest search` from end to end: catalogues, folders, repeats, shards and completeness."""

import h5py
import mock_quasars as mock
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import linenest
from linenest.cli import run
from linenest.finder.detect.species import IONS
from linenest.finder.survey.statistics import incidence

FAST = {"max_components": 2, "samples": 10, "workers": 1, "quiet": True}
FAST_FLAGS = ["--max-components", "2", "--samples", "10", "--workers", "1", "--quiet"]
CLOUD = [(14.1, 0.0, 40.0)]
RICH = [
    ("CIV", 2.1, CLOUD),
    ("SiIV", 2.1, [(13.7, 0, 40)]),
    ("CIV", 2.48, CLOUD),
    ("MgII", 0.9, [(13.4, 0, 40)]),
]
CATALOGUE = """\
ID,Spectrum,Z_QSO,fwhm_kms
007,rich.txt,2.5,150
empty é,empty.txt,2.5,150
gone,absent.txt,2.5,150
text,empty.txt,high,150
blind,empty.txt,2.5,
near,empty.txt,0.1,150
copy,rich.txt,2.5,150
"""


def short_quasar(systems, z_qso=2.5, low_aa=4000, high_aa=5800, **how):
    return mock.quasar(z_qso, systems, wave_aa=mock.grid(low_aa, high_aa), **how)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    mock.save(folder / "rich.txt", short_quasar(RICH, snr=20))
    mock.save(folder / "empty.txt", short_quasar([], seed=1))
    (folder / "list.csv").write_text(CATALOGUE, encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def result(folder):
    linenest.search(folder / "list.csv", folder / "all.h5", **FAST)
    return linenest.load(folder / "all.h5")


def test_systems_are_measured_linked_across_ions_and_marked(result):
    found = result.absorbers[result.absorbers["id"] == "007"]
    truth = sorted(RICH, key=lambda own: own[0])
    assert list(found["ion"]) == [ion for ion, _, _ in truth]
    np.testing.assert_allclose(found["z"], [z for _, z, _ in truth], atol=3e-4)
    true_aa = [mock.equivalent_width_aa(ion, components) for ion, _, components in truth]
    assert np.all(np.abs(found["ew_rest"] - true_aa) < 3 * found["ew_rest_err"])
    assert list(found["proximate"]) == [False, True, False, False]
    assert list(found["in_sample"]) == [True, False, True, True]
    assert found["v_qso"][1] == pytest.approx(mock.C_KMS * np.log(3.48 / 3.5), abs=30)
    assert found["group"][0] == found["group"][3]
    assert len(set(found["group"])) == 3


def test_system_numbers_join_the_tables(result):
    assert list(result.absorbers["system"]) == list(range(len(result)))
    for row in result.absorbers:
        components = result.part("components", row["system"])
        assert set(components["system"]) == {row["system"]}
        assert np.all(np.abs(components["z"] - row["z"]) < 0.01)
        assert tuple(result.sightlines[row["sightline"]]["id", "ion"]) == tuple(row["id", "ion"])


def test_every_quasar_has_a_row_for_each_ion_and_bad_ones_say_why(result, folder):
    sightlines = Table.read(folder / "all.h5", path="sightlines")
    assert len(sightlines) == 21
    rows = {row["id"]: row for row in result.sightlines if row["ion"] == "CIV"}
    assert (rows["empty é"]["status"], rows["empty é"]["n_systems"]) == ("searched", 0)
    assert rows["empty é"]["dz"] == pytest.approx(3.5 * (0.98346 - 0.78784), abs=0.002)
    assert rows["empty é"]["snr"] == pytest.approx(15, rel=0.15)
    for name, cause in {"gone": "absent.txt", "text": "high", "blind": "--fwhm"}.items():
        assert (rows[name]["status"], rows[name]["dX"]) == ("failed", 0.0)
        assert cause in rows[name]["message"]
    assert (rows["near"]["status"], rows["near"]["dX"]) == ("searched", 0.0)
    assert "3 failed" in repr(result)


def test_a_file_listed_twice_counts_once(result):
    copy = result.sightlines[result.sightlines["id"] == "copy"]
    assert set(copy["status", "repeat_of", "dX"].iterrows()) == {("repeat", "007", 0.0)}
    again = result.absorbers[result.absorbers["id"] == "copy"]
    assert (len(again), again["repeat"].all(), again["in_sample"].any()) == (4, True, False)


def test_shards_merge_into_the_same_result(result, folder, capsys):
    command = ["search", str(folder / "list.csv"), "-o", str(folder / "parts.h5"), *FAST_FLAGS]
    assert [run([*command, "--shard", f"{index}/2"]) for index in (1, 0)] == [0, 0]
    assert run(["merge", str(folder / "parts.h5"), "--workers", "1"]) == 0
    merged = linenest.load(folder / "parts.h5")
    for name in ("absorbers", "sightlines", "path", "samples/components", "starts/components"):
        assert merged[name].tobytes() == result[name].tobytes()


def test_a_result_saves_and_plots(result, tmp_path):
    result.save(tmp_path / "copy.h5")
    assert repr(linenest.load(tmp_path / "copy.h5")) == repr(result)
    assert len(result.plot(tmp_path / "all.png").axes[0].lines) == 6
    result.plot(tmp_path / "one.png", system=1)
    assert (tmp_path / "one.png").stat().st_size > 10_000
    with pytest.raises(linenest.InputError, match="--completeness"):
        result.dndx("CIV", 0.3)


def test_a_search_that_finds_nothing_is_a_whole_result(folder, tmp_path):
    quasars = Table({"spectrum": [str(folder / "empty.txt")], "z_qso": [2.5]})
    result = linenest.search(quasars, fwhm=150, ion="c iv", **FAST)
    assert (len(result), len(result.components), list(result.sightlines["ion"])) == (0, 0, ["CIV"])
    assert "logn_total" in result.absorbers.colnames
    result.plot(tmp_path / "nothing.png")


def test_an_unforeseen_error_fails_one_quasar_whole(folder, monkeypatch):
    def fail_after_a_system(arms, z_qso, sightline, systems, *others):
        if systems:
            raise np.linalg.LinAlgError("singular")
        return []

    monkeypatch.setattr("linenest.finder.survey.job.try_mocks", fail_after_a_system)
    files = [str(folder / name) for name in ("rich.txt", "empty.txt")]
    result = linenest.search(Table({"spectrum": files, "z_qso": [2.5] * 2}), fwhm=150, **FAST)
    assert list(result.sightlines["status"]) == ["failed"] * 3 + ["searched"] * 3
    assert (len(result), result.sightlines["message"][0]) == (0, "LinAlgError: singular")


def write_sdss(path, spectrum, z, ra, warning=0):
    wave_aa, flux, error = spectrum
    pixels = {"flux": flux, "loglam": np.log10(wave_aa), "ivar": error**-2}
    pixels |= {"and_mask": np.zeros(flux.size, np.int32), "wdisp": np.full(flux.size, 0.92)}
    facts = Table({"Z": [z], "CLASS": ["QSO"], "ZWARNING": [warning]})
    first = fits.PrimaryHDU(header=fits.Header({"PLUG_RA": ra, "PLUG_DEC": 10.0}))
    fits.HDUList([first, *map(fits.table_to_hdu, (Table(pixels), facts))]).writeto(path)


def test_a_folder_gives_redshifts_doubts_and_repeats(tmp_path):
    systems = [("CIV", 2.1, CLOUD)]
    write_sdss(tmp_path / "spec-1.fits", short_quasar(systems, snr=18, seed=1), 2.5, 150.0)
    write_sdss(tmp_path / "spec-2.fits", short_quasar(systems, snr=30, seed=2), 2.502, 150.0001)
    write_sdss(tmp_path / "spec-3.fits", short_quasar([], seed=3), 2.5, 150.01, warning=4)
    (tmp_path / "spec-4.fits").write_bytes((tmp_path / "spec-1.fits").read_bytes()[:7000])
    (tmp_path / "README").write_text("Three spectra and a broken one.")
    result = linenest.search(tmp_path, ion="CIV", **FAST)
    rows = result.sightlines
    assert list(rows["status"]) == ["repeat", "searched", "searched", "failed"]
    assert list(rows["z_doubtful"]) == [False, False, True, False]
    assert rows["dX"].sum() == pytest.approx(2 * rows["dX"][2], rel=0.01)
    assert list(result.absorbers["id", "in_sample"].iterrows()) == [
        ("spec-1", False),
        ("spec-2", True),
    ]
    assert "README" in repr(result)


def test_arms_add_path_and_explain_each_others_lines(tmp_path):
    clouds = [(13.9, 0.0, 30.0), (13.55, 499.0, 30.0)]  # Fe II 2382 alone then looks like C IV
    systems = [("FeII", 1.0, clouds), ("MgII", 1.0, clouds)]
    mock.save(tmp_path / "q_VIS.txt", short_quasar(systems, 2.5, 4000, 5300, snr=25))
    mock.save(tmp_path / "q_NIR.txt", short_quasar(systems, 2.5, 5200, 6500, snr=25, seed=1))
    quasars = Table(
        {"spectrum": [str(own) for own in sorted(tmp_path.iterdir())], "z_qso": [2.5] * 2}
    )
    by_row = linenest.search(quasars, fwhm=150, ion=["CIV", "MgII"], **FAST)
    assert set(by_row.absorbers["id", "ion"].iterrows()) == {("0", "MgII")}
    whole_dz = (6500 / 2803.53) - (3.5 * 1215.67 / 2796.35 * 1.00334)
    assert by_row.sightlines["dz"][1::2].sum() == pytest.approx(whole_dz, abs=0.002)

    redshifts = Table({"id": ["q"], "z": [2.5]})
    joined = linenest.search(tmp_path, redshifts=redshifts, fwhm=150, ion="MgII", **FAST)
    assert list(joined.sightlines["id"]) == ["q"]
    assert joined.sightlines["dz"][0] == pytest.approx(whole_dz, abs=0.002)


def test_redshifts_are_joined_on_every_digit_of_targetid(shared_data, tmp_path):
    (tmp_path / "coadd.fits").symlink_to(shared_data / "spectra" / "desi_coadd-main-dark-9144.fits")
    ids = [39632936152073654, 39632936152072661]  # the second is off by one, as a float is not
    redshifts = Table({"TARGETID": ids, "Z": [2.158, 1.937], "ZWARN": [4, 0]})
    rows = linenest.search(tmp_path, redshifts=redshifts, ion="CIV", **FAST).sightlines
    assert sorted(rows["id", "status", "z_doubtful"].iterrows()) == [
        ("39632936152072660", "failed", False),
        ("39632936152073654", "searched", True),
    ]
    with pytest.raises(linenest.InputError, match="lost digits"):
        linenest.search(tmp_path, redshifts=Table({"TARGETID": np.array(ids, float), "Z": [2, 2]}))


@pytest.mark.parametrize(
    ("catalogue", "flags", "cause"),
    [
        ("spectrum,ion,z\nrich.txt,CIV,2.5\n", [], "z_qso"),
        (CATALOGUE, ["--ion", "SiIII"], "CIV, MgII, SiIV"),
        (CATALOGUE, ["--redshifts", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_is_refused_with_its_cause(catalogue, flags, cause, tmp_path, capsys):
    (tmp_path / "list.csv").write_text(catalogue, encoding="utf-8")
    assert run(["search", str(tmp_path / "list.csv"), "-o", str(tmp_path / "o.h5"), *flags]) == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["list.csv"]


def test_completeness_rises_with_width_and_weighs_the_whole_path(folder, tmp_path):
    (tmp_path / "list.csv").write_text(f"spectrum,z_qso\n{folder / 'empty.txt'},2.5\n")
    flags = ["--fwhm", "150", "--ion", "CIV", "--completeness", "30", "--injected-ew", "0.04", "2"]
    command = ["search", str(tmp_path / "list.csv"), "-o", str(tmp_path / "o.h5")]
    assert run([*command, *flags, *FAST_FLAGS]) == 0
    assert (tmp_path / "o.completeness.png").exists()
    result = linenest.load(tmp_path / "o.h5")
    mocks, shares = result.injections, result.completeness
    assert mocks["recovered"][mocks["snr_weak"] > 6].all()
    assert not mocks["recovered"][mocks["snr_weak"] < 1].any()
    strong = mocks[mocks["snr_weak"] > 6]
    assert np.median(strong["ew_found"] / strong["ew_rest"]) == pytest.approx(1, abs=0.1)
    assert mocks["dX"].sum() == pytest.approx(result.sightlines["dX"].sum())
    assert (shares["n_injected"].sum(), shares["n_recovered"].sum()) == (
        30,
        mocks["recovered"].sum(),
    )
    none_found = result.dndx("CIV", 0.6)
    assert (none_found.dndx, none_found.dndx_err) == (0, pytest.approx(1 / mocks["dX"].sum()))
    with h5py.File(tmp_path / "o.h5") as file:
        assert file.attrs["kind"] == "search"


def test_the_incidence_is_unbiased_and_its_errors_are_honest():
    rng, path_dx, true_dndx, pulls = np.random.default_rng(0), 300.0, 2.0, []

    def is_found(ew_aa):
        return rng.random(ew_aa.size) < 0.95 / (1 + (0.35 / ew_aa) ** 3)

    for _ in range(200):
        real_aa = 0.3 + rng.exponential(0.4, rng.poisson(true_dndx * path_dx))
        false_aa, wrong_aa = (0.3 + rng.exponential(0.1, rng.poisson(n)) for n in (30, 60))
        mock_aa = np.exp(rng.uniform(np.log(0.1), np.log(3), 1500))
        mocks = np.rec.fromarrays(
            [mock_aa, np.ones(1500), is_found(mock_aa)], names="ew_rest,dX,recovered"
        )
        found_aa = np.append(real_aa[is_found(real_aa)], false_aa)
        got = incidence(found_aa, wrong_aa, mocks, path_dx, (0.3, np.inf))
        pulls.append((got.dndx - true_dndx) / got.dndx_err)
    assert abs(np.mean(pulls)) < 0.25
    assert np.std(pulls) == pytest.approx(1, abs=0.15)
    with pytest.raises(linenest.InputError, match="larger ew_min"):
        incidence(found_aa, wrong_aa, mocks, path_dx, (0.1, np.inf))


def test_every_ion_can_be_sought_and_injected_and_a_trough_gets_its_whole_width(tmp_path):
    black = [(14.2, v, 30) for v in np.linspace(-750, 750, 31)]
    systems = [("MgII", 1.3, black), ("NV", 2.3, [(14.0, 0, 20)]), ("CIV", 2.3, [(14.0, 0, 20)])]
    wave_aa = mock.grid(4050, 6900, 14.0)
    flux = mock.continuum(wave_aa, 2.4)
    for ion, z, components in systems:
        flux *= mock.transmission(wave_aa, mock.LINES[ion], z, components, 30.0)
    flux += np.random.default_rng(0).normal(0, 0.04, flux.size)
    mock.save(tmp_path / "q.txt", (wave_aa, flux, np.full(flux.size, 0.04)))
    (tmp_path / "q.csv").write_text("spectrum,z_qso,fwhm_kms\nq.txt,2.4,30\n")
    how = {"completeness": 1, "injected_ew": (0.3, 0.5), "workers": 1}
    found = linenest.search(tmp_path / "q.csv", ion=IONS, **how)
    assert list(found.absorbers["ion"]) == ["CIV", "MgII", "NV"]
    width_aa = mock.equivalent_width_aa("MgII", black)
    # Where both lines are black, either could hide a gap in the other.
    assert found.absorbers["ew_rest"][1] == pytest.approx(width_aa, rel=0.1)
    assert {"FeII", "AlIII", "NV"} < set(found.injections["ion"][found.injections["recovered"]])
    found.plot(tmp_path / "all.png")
