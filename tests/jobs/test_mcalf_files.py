"""MC-ALF's configurations, and the files that its users' scripts read."""

import re
import subprocess
import tomllib
from pathlib import Path

import absorber_twin as twin
import numpy as np
import pytest

import linenest

Z, FWHM_KMS, SIGMA = 3.0, 20.0, 0.02
COMPONENTS = [(13.6, -40.0, 14.0), (13.3, 35.0, 10.0)]
FILLER = (13.9, 6198.0, 12.0)  # log N, observed wavelength and b
CONFIG = """
[input]
specfile = qso.txt
wavefit = 6189.5,6199.5, 6200.5,6206
linelist = CIV 1548, CIV 1550
specres = 20
solver = jaxns

[pathing]
outdir = out/
chainfmt = civ_{0}

[components]
ncomp = 1,4
nfill = 1
Nrange = 12.5,15
zrange = 2.998,3.002
wrangefill = 6197,6199

[run]
doplot = False
"""


def transmission(wave_aa, triples, filler, fwhm_kms):
    """MC-ALF's model, from its own parameters: the filler has the first line's f, at 250 A."""
    as_velocity = [(logn, twin.C_KMS * np.log((1 + z) / (1 + Z)), b) for logn, z, b in triples]
    logn, z, b = filler
    line = [(250.0, *twin.LINES["CIV"][0][1:])]
    doublet = twin.observe(wave_aa, twin.LINES["CIV"], Z, as_velocity, fwhm_kms, 0.5)
    return doublet * twin.observe(wave_aa, line, z, [(logn, 0.0, b)], fwhm_kms, 0.5)


@pytest.fixture
def spectrum(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wave_aa = twin.pixel_grid("CIV", Z, 6.0)
    triples = [(logn, (1 + Z) * np.exp(v / twin.C_KMS) - 1, b) for logn, v, b in COMPONENTS]
    flux = transmission(wave_aa, triples, (FILLER[0], FILLER[1] / 250 - 1, FILLER[2]), FWHM_KMS)
    flux += np.random.default_rng(1).normal(0, SIGMA, flux.size)
    table = np.column_stack([np.full_like(flux, SIGMA), wave_aa, flux])
    np.savetxt("qso.txt", table, header="Err Wave Flux")
    Path("fit.cfg").write_text(CONFIG)
    return wave_aa, flux


def test_a_row_of_the_chain_means_what_it_does_in_mcalf(command, spectrum):
    free = ["--set", "specres=15,25", "--set", "contval=0.9,1.1"]
    assert "lacks the solver jaxns" in command("run", "fit.cfg", *free).err
    chain = np.loadtxt("out/fits/civ_1_equal_weights.txt")
    assert chain.shape[1] == 2 + 2 + 1 + 3 * 4 + 3
    assert set(chain[:, 0]) == {1}
    assert set(chain[:, 4]) <= {1, 2, 3}
    assert np.median(chain[:, 4]) == 2
    logn, z, _ = np.median(chain[:, -3:], axis=0)
    assert (logn, 250 * (1 + z)) == pytest.approx(FILLER[:2], abs=0.1)

    wave_aa, flux = spectrum
    fitted = ((wave_aa > 6189.5) & (wave_aa < 6199.5)) | ((wave_aa > 6200.5) & (wave_aa < 6206))
    for row in chain[::300]:
        fwhm_kms, level, number = row[2:5]
        triples = row[5:-3].reshape(-1, 3)[: int(number)]
        model = level * transmission(wave_aa, triples, row[-3:], fwhm_kms)
        terms = ((flux - model) / SIGMA) ** 2 + np.log(2 * np.pi * SIGMA**2)
        assert row[1] == pytest.approx(terms[fitted].sum(), abs=0.5)

    ln_z = linenest.load("out/fits/civ_1.h5")["models/ln_evidence"][0, 1:]
    words = Path("out/fits/civ_1.stats").read_text().split()
    assert words[0] == "log(Z)"
    assert float(words[2]) == pytest.approx(np.logaddexp.reduce(ln_z) - np.log(3), abs=1e-3)


def test_mcalfs_own_files_are_not_replaced_and_a_fit_can_be_plotted_later(command, spectrum):
    assert "no earlier fit" in command("run", "fit.cfg", "--set=dofit=False", status=2)
    (old := Path("out/fits/civ_1.stats")).parent.mkdir(parents=True)
    old.write_text("from MC-ALF")
    assert "civ_1.stats already exists" in command("run", "fit.cfg", status=2)
    assert old.read_text() == "from MC-ALF"
    command("run", "fit.cfg", "--overwrite")
    command("run", "fit.cfg", "--set=dofit=False", "--set=doplot=True")
    assert Path("out/plots/civ_1.pdf").read_bytes().startswith(b"%PDF")


def test_absent_keys_take_mcalfs_defaults(command, spectrum):
    Path("fit.cfg").write_text("[input]\nspecfile=qso.txt\nwavefit=6190,6196\nlinelist=CIV 1550")
    keys = tomllib.loads(command("run", "fit.cfg", "--print-job").out)
    expected = {"sampler": "polychord", "fwhm": [7], "continuum": 1, "fillers": 0}
    expected |= {"min_components": 1, "max_components": 1, "logn_range": [11.5, 16]}
    assert expected.items() <= keys.items()
    centres_aa = 1550.781 * (1 + keys["z"]) * np.exp(np.array(keys["window"]) / twin.C_KMS)
    assert centres_aa == pytest.approx([6190.25, 6195.75])


def test_case_quotes_comments_and_line_ends_change_nothing(command, spectrum):
    expected = command("run", "fit.cfg", "--print-job").out
    text = CONFIG.replace("[components]\nncomp = 1,4", "[Components]\nNcomp : 1, 4  # or more")
    Path("fit.cfg").write_text(
        text.replace("out/", '"out/"').replace("False", "false"), newline="\r"
    )
    assert command("run", "fit.cfg", "--print-job").out == expected


def test_polychords_settings_are_passed_on_and_other_keys_are_named(command, spectrum):
    extra = "[pc_settings]\nnlive = 60\nwrite_dead = True\n[priors]\nbrange = 1,5\n"
    config = CONFIG.replace("jaxns", "polychord\nasymmlike = True") + extra
    Path("fit.cfg").write_text(config.replace("2.998,3.002", "2.998,3, 3,3.002"))
    printed = command("run", "fit.cfg", "--print-job").out
    keys = tomllib.loads(printed)
    assert (keys["live_points"], keys["repeats"], keys["b_range"]) == (60, 20, [1, 30])
    named = set(re.findall(r"Not used: ([\w.]*\w)", printed))
    assert named == {"input.asymmlike", "pc_settings.write_dead", "priors.brange", "zrange"}


def test_polychord_gives_way_to_native_where_it_is_not_installed(spectrum, monkeypatch):
    Path("pypolychord.py").write_text("raise ImportError('not installed')")
    monkeypatch.setenv("LINENEST_POLYCHORD_PATH", ".")
    Path("fit.cfg").write_text(CONFIG.replace("solver = jaxns", ""))
    done = subprocess.run(
        ["linenest", "run", "fit.cfg"], capture_output=True, text=True, check=True
    )
    assert "polychord is not installed" in done.stderr
    assert linenest.load("out/fits/civ_1.h5").options.sampler == "native"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("specfile", "specfil", "specfile is missing"),
        (", 6200.5,6206", ", 6200.5", "wavefit = "),
        ("CIV 1550", "CIV 1600", "not a known line"),
        ("CIV 1550", "CIV", "lacks a wavelength"),
        ("12.5,15", "12,5;15", "nrange = "),
        ("civ_{0}", "civ_{}_{1}", "chainfmt"),
        ("doplot = False", "doplot = never", "True or False"),
        ("[input]", "", "INI format"),
        ("nfill = 1", "nfill = 1\nnfill = 2", "already exists"),
    ],
)
def test_a_bad_key_is_named(command, spectrum, old, new, cause):
    Path("fit.cfg").write_text(CONFIG.replace(old, new))
    assert cause in command("run", "fit.cfg", status=2)


def test_mcalfs_own_example_gives_its_ten_components(command, shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("testdata").mkdir()
    peers = shared_data / "peers"
    Path("testdata/civ_mock_spec_multicomp.txt").symlink_to(peers / "mcalf_civ_multicomp.txt")
    command("run", peers / "mcalf_fit.cfg", "--set=doplot=False")
    chain = np.loadtxt("testdata/output/fits/pc_fits_0_equal_weights.txt")
    assert chain.shape[1] == 3 + 3 * 11
    assert np.median(chain[:, 2]) == 10
    truth = [13.6, 13.0, 13.8, 13.2, 13.6, 13.4, 13.5, 14.0, 14.2, 13.7]
    total = np.median(np.log10(np.nansum(10 ** chain[:, 3::3], axis=1)))
    assert total == pytest.approx(np.log10(np.sum(np.power(10, truth))), abs=0.02)
