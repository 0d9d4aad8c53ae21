"""Fits of a model that the user gives, against a plain twin, quadrature and known truths."""

import numpy as np
import pytest
from absorber_twin import C_KMS, LINES, mock, observe
from astropy.table import Table
from scipy import special

import linenest
from linenest import cli
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.arms import read_with
from linenest.absorbers.table.files import read_model
from linenest.absorbers.table.solve import pose
from linenest.atomic.lines import LineList

Z, FWHM_KMS, SNR = 2.0, 10.0, 40.0
PLAIN = {"fwhm": FWHM_KMS, "f_values": "morton", "quiet": True}
EXACT = PLAIN | {"continuum": 1.0, "error_scale": 1.0, "model_only": True}
CIV_AA, SIIV_AA = 1548.204 * (1 + Z), 1393.7602 * (1 + Z)


def z_at(velocity_kms):
    return (1 + Z) * np.exp(velocity_kms / C_KMS) - 1


def civ(components, seed=0):
    return mock("CIV", Z, components, fwhm_kms=FWHM_KMS, pixel_kms=4.0, snr=SNR, seed=seed)


def table(*rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return Table({name: [str(row.get(name, "")) for row in rows] for name in names})


def row(ion, velocity_kms, logn, b_kms, **more):
    return {"ion": ion, "z": z_at(velocity_kms), "logn": logn, "b": b_kms, **more}


def assert_near(found, name, truth):
    assert np.all(np.abs(found[name] - truth) < 3.5 * found[f"{name}_err"])


@pytest.fixture(scope="module")
def two_ions(tmp_path_factory):
    """Thermal Si IV and C IV, a blend, and a shift, a zero level and a tilt in C IV's region."""
    folder, rng = tmp_path_factory.mktemp("two_ions"), np.random.default_rng(1)
    steps = np.exp(np.arange(-300.0, 300.0, 4.0) / C_KMS)
    blue_aa, red_aa = SIIV_AA * steps, CIV_AA * steps
    silicon = observe(blue_aa, LINES["SiIV"], Z, [(13.2, 0, np.sqrt(36 + 108 * 12.01 / 28.09))], 10)
    silicon *= observe(blue_aa, LINES["HI"], SIIV_AA / 1215.67 - 1, [(13.0, 90, 25)], 10)
    carbon = observe(red_aa, LINES["CIV"], Z, [(14.2, 3.0, 12.0)], 10)
    carbon = (0.05 + 0.95 * carbon) * (0.93 + 20 * (red_aa / CIV_AA - 1))
    flux = np.concatenate([silicon, carbon]) + rng.normal(0, 0.005, 300)
    columns = [np.concatenate([blue_aa, red_aa]), 7 * flux, np.full(300, 0.035), np.full(300, 7.0)]
    np.savetxt(folder / "q.txt", np.transpose(columns))
    at = CIV_AA / 1215.67 - 1
    (folder / "fit.f26").write_text(
        f"""%% q.txt 1 {blue_aa[10]} {blue_aa[-10]} vfwhm=10 ! 1
%% q.txt 1 {red_aa[10]} {red_aa[-10]} vsig=4.2466
 C IV 2.00003aa 0.0 10.0ba 0.0 14.0 0.0 0 [ 5.0 1.0 5.4E+04 1.0E+03
 SiIV 2.00003AA 0.0 7.55BA ****** 13.0 0.0 0
 H I {SIIV_AA / 1215.67 * 1.0003 - 1} 0.0 20.0 0.0 13.3 nan 0
 MgII 2.0 0.0 5.0 0.0 12.0 0.0 0
 <> {at}SZ 0.0 0.0 0.0 1.0 0.0 0
 __ {at}SZ 0.0 0.0SZ 0.0 0.0 0.0 0
 >> 0.0SZ 0.0 0.0 0.0 1.0SZ 0.0 2
"""
    )
    options = {"model_only": True, "f_values": "morton", "quiet": True}
    return folder, linenest.fit_absorber(model=folder / "fit.f26", **options), options


def test_every_kind_of_row_is_recovered(two_ions):
    result = two_ions[1]
    carbon, silicon, blend, unseen, level, zero, shift = result["model/rows"]
    for found, truths in (
        (carbon, {"z": Z, "logn": 14.2, "b": 12.0, "b_turb": 6.0, "temperature": 78_000}),
        (silicon, {"z": Z, "logn": 13.2, "b": 9.065}),
        (blend, {"logn": 13.0, "b": 25.0}),
        (level, {"logn": 0.93, "b": 20.0}),
        (zero, {"logn": 0.05}),
        (shift, {"b": 3.0}),
    ):
        for name, truth in truths.items():
            assert_near(found, name, truth)
    assert carbon["logn_err"] < 0.02
    assert (unseen["z"], unseen["logn"], unseen["b"]) == (2.0, 12.0, 5.0)
    assert "MgII at z = 2.000000 (line 6)" in result.summary()
    rows = result.absorbers
    assert list(rows["system", "ion", "status"].iterrows()) == [
        *[(0, "CIV", "detected"), (0, "SiIV", "detected"), (0, "MgII", "failed")],
        (1, "HI", "detected"),
    ]
    assert rows["chi2"][0] / rows["n_pixels"][0] == pytest.approx(1, abs=0.3)


def test_the_gradient_and_the_curvature_are_those_of_the_likelihood(two_ions):
    lines, options = LineList.load(), AbsorberOptions()
    model = read_model(two_ions[0] / "fit.f26", lines)
    arms = read_with(options, [two_ions[0] / "q.txt"], as_vpfit=True)
    (group,) = (problem := pose(arms, model, lines, options)[0]).groups
    position = group.position_of(problem.parameters.start[group.free])
    _, gradient, curvature = group.expand(position)
    steps = np.diag(0.5 / np.sqrt(np.diag(curvature)))
    above, below = (group.density(position + sign * steps)[0] for sign in (1, -1))
    for found in (gradient, group.density(position[None])[1][0]):
        np.testing.assert_allclose(steps @ found, (above - below) / 2, rtol=0.02, atol=0.03)


@pytest.mark.parametrize(
    ("part", "suffix", "name"),
    [("model", "fits", "*.ecsv"), ("model", "csv", "*.csv"), ("vpfit", "fits", "*.f26")],
)
def test_an_export_is_the_same_model(two_ions, part, suffix, name, tmp_path):
    _, result, options = two_ions
    linenest.export(result, tmp_path, only=part, format=suffix)
    again = linenest.fit_absorber(model=next(tmp_path.glob(name)), **options)
    before, after = result["model/rows"], again["model/rows"]
    assert list(before["ion"]) == list(after["ion"])
    for column in ("z", "logn", "b"):
        errors = before[f"{column}_err"]
        assert np.all(np.abs(after[column] - before[column]) <= 0.5 * errors + 1e-7)
        np.testing.assert_allclose(after[f"{column}_err"], errors, rtol=0.4, atol=1e-12)


def test_such_a_result_has_all_that_others_have(two_ions, tmp_path):
    result = two_ions[1]
    linenest.export(result, tmp_path / "all")
    linenest.write_report(result, tmp_path / "page.html")
    assert (tmp_path / "all" / "system_1_samples.txt").exists()
    silicon = next(panel for panel in result.panels() if panel.ion == "SiIV")
    np.testing.assert_allclose(silicon.own * silicon.neighbours, silicon.model, atol=0.01)
    assert silicon.neighbours.min() < 0.8


@pytest.mark.parametrize(
    "sampler",
    ["native", *(pytest.param(n, marks=pytest.mark.needs(n)) for n in ("multinest", "polychord"))],
)
def test_a_saturated_line_has_the_evidence_and_the_posterior_of_quadrature(sampler):
    wave_aa, flux, error = civ([(15.0, 0, 6.0)])
    is_near = np.abs(wave_aa / CIV_AA - 1) * C_KMS < 60
    wave_aa, flux, error = wave_aa[is_near], flux[is_near], error[is_near]
    logn, b_kms = np.linspace(14, 16, 51)[1::2], np.linspace(4, 8, 121)[1::2]
    models = [
        [observe(wave_aa, LINES["CIV"], Z, [(n, 0, b)], 10, 0.5) for b in b_kms] for n in logn
    ]
    ln_l = -0.5 * np.sum(((flux - models) / error) ** 2 + np.log(2 * np.pi * error**2), axis=-1)
    below = np.cumsum(special.softmax(ln_l).sum(axis=1))
    limits = {"fixed": "z", "logn_min": 14, "logn_max": 16, "b_min": 4, "b_max": 8}
    result = linenest.fit_absorber(
        (wave_aa, flux, error),
        model=table(row("CIV", 0, 14.5, 7, **limits)),
        fit_range=[4000, 5000],
        method="paper",
        sampler=sampler,
        live_points=200,
        **EXACT,
    )
    ln_z = special.logsumexp(ln_l) - np.log(ln_l.size)
    assert result.absorbers["ln_evidence"][0] == pytest.approx(ln_z, abs=0.5)
    shares = np.interp(np.percentile(result.samples()["logn"], [16, 50, 84]), logn + 0.04, below)
    np.testing.assert_allclose(shares, [0.16, 0.5, 0.84], atol=0.08)


def test_values_are_fixed_bounded_and_tied():
    model = table(
        row("CIV", -40, 13.0, 9, fixed="b", logn_tie="n"),
        row("CIV", 30, 13.3, 12, logn_tie="n", b_min=11, b_max=13),
    )
    result = linenest.fit_absorber(civ([(13.4, -40, 9), (13.7, 30, 18)]), model=model, **EXACT)
    first, second = result.samples()[::2], result.samples()[1::2]
    assert set(first["b"]) == {9}
    assert 12.5 < second["b"].min() < second["b"].max() <= 13
    np.testing.assert_allclose(second["logn"] - first["logn"], 0.3, atol=1e-5)


def test_the_evidence_adds_what_is_missing_and_no_more():
    wave_aa, flux, error = civ([(13.5, -30, 10), (13.2, 25, 8)])
    flux *= observe(wave_aa, LINES["HI"], CIV_AA / 1215.67 - 1, [(12.9, -130, 12)], 10)
    rough = table(row("CIV", -10, 13.0, 20))
    given = {"model": rough, "window": (-150, 150), **PLAIN}
    assert len(linenest.fit_absorber((wave_aa, flux, error), model_only=True, **given).model) == 1
    result = linenest.fit_absorber((wave_aa, flux, error), **given)
    assert sorted(result.model["ion"]) == ["??", "CIV", "CIV"]
    assert_near(result.components, "logn", [13.5, 13.2])


def test_a_fit_is_edited_and_fitted_again(tmp_path):
    np.savetxt(spectrum := tmp_path / "q.txt", np.transpose(civ([(13.5, -30, 10), (13.2, 25, 8)])))
    masked = [CIV_AA + 1.0, CIV_AA + 1.6]
    first = linenest.fit_absorber(spectrum, "CIV", Z, exclude=masked, **PLAIN)
    model = first.model
    model["b"][1], model["fixed"][1] = 8.0, "b"
    again = linenest.fit_absorber(model=model, model_only=True, f_values="morton")
    assert again.absorbers["n_pixels"][0] == first.absorbers["n_pixels"][0]
    assert again.components["b"][1] == 8
    assert_near(again.components, "logn", [13.5, 13.2])

    for edited in (first.model, Table(first.model, masked=False)):
        edited.add_row({"ion": "HI", "z": 2.82})
        added = read_model(edited, LineList.load()).rows[-1]
        assert (added.system, added.b, added.is_thermal) == (-1, 30, False)

    linenest.export(first, tmp_path / "out", only="vpfit")
    wave_aa, _, error, _ = np.loadtxt(tmp_path / "out" / "system_0_data0.txt").T
    np.testing.assert_allclose(np.diff(np.log(wave_aa)) * C_KMS, 4.0, rtol=0.01)
    assert np.all(error[(masked[0] < wave_aa) & (wave_aa < masked[1])] < 0)
    for each in read_model(tmp_path / "out" / "system_0.f26", LineList.load()).ranges:
        assert wave_aa[10] < each.wave_min < each.wave_max < wave_aa[-10]


@pytest.mark.parametrize(("part", "name"), [("model", "0_model.csv"), ("vpfit", "0.f26")])
def test_a_refit_keeps_the_f_values_unless_it_is_given_others(part, name, tmp_path):
    spectrum = mock("ZnII", Z, [(12.6, 0, 12)], fwhm_kms=20, pixel_kms=8, snr=150, seed=0)
    np.savetxt(path := tmp_path / "q.txt", np.transpose(spectrum))
    first = linenest.fit_absorber(path, "ZnII", Z, fwhm=20, f_values="morton")
    linenest.export(first, tmp_path / "out", only=part, format="csv")
    command = f"absorber --model {tmp_path}/out/system_{name} --model-only --overwrite"
    for extra, logn in (("", 12.6), ("--f-values cashman", 12.5)):
        assert cli.run(f"{command} -o {tmp_path}/a.h5 {extra}".split()) == 0
        found = linenest.load(tmp_path / "a.h5").absorbers["logn_total"][0]
        assert found == pytest.approx(logn, abs=0.03)


def test_a_start_that_is_far_too_black_finds_the_line():
    model = Table({"ion": ["CIV"], "z": [Z], "logn": [17.3], "b": [4.0]})
    result = linenest.fit_absorber(civ([(13.6, 0, 10)]), model=model, model_only=True, **PLAIN)
    assert_near(result.components, "logn", [13.6])


def test_a_tie_is_held_where_any_of_its_rows_is_fixed():
    rows = {"ion": ["CIV", "NV"], "z": [Z, Z], "b": [5, 9], "b_tie": ["a", "a"], "fixed": ["", "b"]}
    assert [row.b for row in read_model(Table(rows), LineList.load()).rows] == [9, 9]
