"""The compiled Voigt model against a plain SciPy twin."""

import absorber_twin as twin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import linenest
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.arms import with_resolutions
from linenest.absorbers.prepare.system import Plan, cut_system
from linenest.atomic.lines import LineList
from linenest.io.spectrum import Spectrum
from linenest.samplers import make_sampler
from linenest.samplers.devices import CPU
from linenest.samplers.native import NativeSampler
from linenest_kernels.sampler.workspace import Settings

Z = 2.0
COMPONENTS = st.lists(
    st.tuples(st.floats(11, 21), st.floats(-60, 60), st.floats(0, 5).map(np.exp)),
    min_size=1,
    max_size=3,
)


def model_of(ion, wave_aa, **options):
    options = AbsorberOptions(
        **options if "continuum_range" in options else options | {"continuum": 1}
    )
    arms = with_resolutions([Spectrum.of("", wave_aa, np.ones(len(wave_aa)), 0.003)], options)
    plan = Plan((ion,), Z, (-300, 300))
    return Model.of(cut_system(arms, plan, LineList.load(), options), options)


def flux_of(model, components, shared=()):
    best = model.predict(model.point(shared, np.array([components], float)[:, :, None]))
    return best.passed[0] * best.continuum[0]


def twin_flux(model, ion, wave_aa, components, fwhm_kms):
    fitted = np.searchsorted(wave_aa, model.system.pixels["wave"])
    # With coarser steps the twin's own sums err by over 1e-4 at the edge of a black line.
    step_kms = min(0.15, fwhm_kms / 60)
    return twin.observe(wave_aa, twin.LINES[ion], Z, components, fwhm_kms, step_kms)[fitted]


@pytest.mark.parametrize(
    ("ion", "fwhm_kms", "pixel_kms"),
    [("CIV", 60, 16), ("SiIII", 8, 2.5), ("HI", 160, 69), ("MgII", 25, 10), ("CII", 3, 4)],
)
@given(components=COMPONENTS)
def test_flux_matches_wofz_to_1e_4(ion, fwhm_kms, pixel_kms, components):
    wave_aa = twin.pixel_grid(ion, Z, pixel_kms, 650)
    model = model_of(ion, wave_aa, fwhm=fwhm_kms)
    expected = twin_flux(model, ion, wave_aa, components, fwhm_kms)
    np.testing.assert_allclose(flux_of(model, components), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("place", [-1.0, -0.3, 0.8])
def test_a_free_resolution_and_continuum_match_the_twin(place):
    wave_aa, components = twin.pixel_grid("CIV", Z, 2.5), [(14.0, 10, 3), (13.0, -20, 12)]
    model = model_of("CIV", wave_aa, fwhm_range=(5, 15), continuum_range=(0.8, 1.2))
    expected = 1.07 * twin_flux(model, "CIV", wave_aa, components, 5 * 3 ** ((place + 1) / 2))
    np.testing.assert_allclose(flux_of(model, components, [0.07, place]), expected, atol=1e-4)


def test_missing_rows_leave_the_other_pixels_as_they_were():
    wave_aa, components = twin.pixel_grid("CIV", Z, 16), [(14.0, 0, 10)]
    holed = model_of("CIV", np.delete(wave_aa, [29, 30, 33]), fwhm=60)
    expected = twin_flux(holed, "CIV", wave_aa, components, 60)
    np.testing.assert_allclose(flux_of(holed, components), expected, atol=1e-4)


@pytest.mark.parametrize(("logn", "b_kms"), [(12.0, 1.0), (14.5, 8.0), (17.0, 3.0), (20.5, 30.0)])
def test_equivalent_width_matches_quadrature(logn, b_kms):
    model = model_of("HI", twin.pixel_grid("HI", Z, 16), fwhm=60)
    (width_aa,) = model.widths_aa(np.array([[[[logn, 40.0, b_kms]]]]))[0]
    velocity_kms = 0.01 * np.sinh(np.linspace(-17.5, 17.5, 20001))
    depth = twin.depth(
        1215.67 * np.exp(velocity_kms / twin.C_KMS), twin.LINES["HI"], 0, [(logn, 0, b_kms)]
    )
    expected_aa = integrate.simpson(-np.expm1(-depth), x=velocity_kms) * 1215.67 / twin.C_KMS
    assert width_aa == pytest.approx(expected_aa, rel=5e-3)


def test_evidence_and_percentiles_match_quadrature():
    """One component under the paper's flat priors, summed over a grid of the twin's models."""
    spectrum = twin.mock("CII", Z, [(14.0, 5, 15)], fwhm_kms=60, pixel_kms=16, snr=20, seed=1)
    limits = {"logn_range": (13.5, 14.5), "window": (-10, 20), "b_range": (8, 30)}
    result = linenest.fit_absorber(
        spectrum,
        "CII",
        Z,
        fwhm=60,
        method="paper",
        max_components=1,
        effort=16,
        samples=10_000,
        **limits,
    )
    fitted = np.isin(spectrum[0], result["pixels"]["wave"])
    wave_aa, flux, error = (column[fitted] for column in spectrum)
    logn, velocity, b = (
        low + (high - low) * (np.arange(n) + 0.5) / n
        for (low, high), n in zip(limits.values(), (25, 7, 24), strict=True)
    )
    grid = np.stack(np.meshgrid(logn, velocity, b, indexing="ij"), axis=-1).reshape(-1, 1, 3)
    models = [twin.observe(wave_aa, twin.LINES["CII"], Z, point, 60, 4.0) for point in grid]
    likelihood = np.exp(stats.norm.logpdf(flux, models, error).sum(axis=1)).reshape(25, -1)
    expected = [stats.norm.logpdf(flux, 1, error).sum(), np.log(likelihood.mean())]
    np.testing.assert_allclose(result["models/ln_evidence"][0], expected, atol=0.06)
    below = np.cumsum(likelihood.sum(axis=1)) / likelihood.sum()
    row = result["absorbers"][0]
    np.testing.assert_allclose(
        [row["logn_total_lo"], row["logn_total"], row["logn_total_hi"]],
        np.interp([0.1587, 0.5, 0.8413], below, logn + 0.02),
        atol=0.015,
    )


def joint_model(tie):
    """Return two ions in two arms, with a curved continuum and correlated noise, and a point."""
    rng, arms = np.random.default_rng(0), []
    for ion in ("CIV", "SiIV"):
        wave_aa = twin.pixel_grid(ion, Z, 10, 4000)
        flux = twin.observe(wave_aa, twin.LINES[ion], Z, [(13.5, 0, 15)], 25, 2.5)
        flux += np.convolve(rng.normal(size=flux.size), [0.02, 0.015, 0.01], "same")
        arms.append(Spectrum.of("", wave_aa, flux * (2 + np.sin(wave_aa / 8)), 0.04))
    options = AbsorberOptions(fwhm=25, tie=tie, fillers=1)
    plan = Plan(("CIV", "SiIV"), Z, (-100, 100))
    system = cut_system(with_resolutions(arms, options), plan, LineList.load(), options)
    model = Model.of(system, options)
    sources = np.array([[[[13.4, 3, 14], [13.4, 3, 12]], [[12.9, -30, 20], [12.5, -30, 16]]]])
    return model, model.point([-0.4, 150.0, 0.2], sources)


def test_the_likelihood_integrates_over_the_continuum_under_correlated_noise():
    model, point = joint_model("z")
    best, expected = model.predict(point), 0.0
    for region, passed in zip(
        model.system.regions, np.split(best.passed[0], model.system.starts[1:-1]), strict=True
    ):
        noise, n = region.noise, len(passed)
        assert noise.gain > 0
        lags = np.subtract.outer(np.arange(n), np.arange(n))
        drift = noise.gain * (noise.gain + noise.decay) ** np.maximum(lags - 1, 0) * (lags > 0)
        root = noise.scale * region.pixels["error"][:, None] * (np.eye(n) + drift)
        modes = region.continuum.modes * passed
        expected += stats.multivariate_normal.logpdf(
            region.pixels["flux"], region.continuum.level * passed, root @ root.T + modes.T @ modes
        )
    assert best.ln_likelihood[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("tie", ["z,b", "z", "thermal", "all"])
def test_the_samplers_likelihood_and_the_searchs_peak_agree_with_it(tie):
    model, point = joint_model(tie)
    settings = Settings(min_components=2, max_components=2)
    fits = make_sampler(AbsorberOptions()).fit(
        model.started_from(point[0]).kernel, [0], settings, 400
    )
    peak, samples = fits.best[0, 2], fits.samples[0, 2].T.astype(float)
    highest = model.predict(peak[None]).ln_likelihood[0]
    assert fits.ln_likelihood[0, 2] == pytest.approx(highest, abs=0.02)
    # Posterior samples lie about half a unit of ln L below the peak for each measured parameter.
    assert 1 < highest - model.predict(samples).ln_likelihood.mean() < 0.5 * len(peak) + 4
    steps = 0.01 * samples.std(axis=0) * np.vstack([np.eye(len(peak)), -np.eye(len(peak))])
    nearby = np.clip(peak + steps, samples.min(axis=0), samples.max(axis=0))
    assert model.predict(nearby).ln_likelihood.max() < highest + 0.05


@pytest.mark.parametrize(("fwhm_kms", "pixel_kms"), [(8, 2.5), (60, 16), (160, 69)])
@pytest.mark.parametrize("error", [0.003, 0.2])
def test_a_pack_of_points_has_the_likelihood_that_each_has_alone(fwhm_kms, pixel_kms, error):
    wave_aa, rng = twin.pixel_grid("CIV", Z, pixel_kms), np.random.default_rng(0)
    flux = twin.observe(wave_aa, twin.LINES["CIV"], Z, [(14.6, 30, 6)], fwhm_kms, 0.5)
    arm = Spectrum.of("", wave_aa, flux + error * rng.normal(size=flux.size), error)
    options = AbsorberOptions(fwhm=fwhm_kms, continuum=1, fillers=1)
    plan = Plan(("CIV",), Z, (-300, 300))
    system = cut_system(with_resolutions([arm], options), plan, LineList.load(), options)
    model = Model.of(system, options)
    for key in range(4):
        # The sampler's last draws, in which the spare lines are faint, black, narrow and broad.
        call = NativeSampler(options)._call(model.kernel, [key], Settings(max_components=3), 1)
        CPU.run(call, 1)
        draws = call.work.draws
        alone = model.predict(draws.theta.T).ln_likelihood
        np.testing.assert_allclose(
            draws.ln_density - alone.max(), alone - alone.max(), atol=0.06, rtol=0.003
        )
