"""The compiled Voigt model against a plain SciPy twin."""

import absorber_twin as twin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import linenest
from linenest.absorbers.arms import with_resolutions
from linenest.absorbers.model import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.system import Plan, cut_system
from linenest.atomic.lines import LineList
from linenest.io.spectrum import Spectrum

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
    arms = with_resolutions([Spectrum.of("", wave_aa, np.ones(len(wave_aa)), 0.1)], options)
    plan = Plan((ion,), Z, (-300, 300))
    return Model.of(cut_system(arms, plan, LineList.load(), options), options)


def flux_of(model, components, shared=()):
    best = model.predict(model.point(shared, np.array([components], float)[:, :, None]))
    return best.passed[0] * best.continuum[0]


def twin_flux(model, ion, wave_aa, components, fwhm_kms):
    fitted = np.searchsorted(wave_aa, model.system.pixels["wave"])
    return twin.observe(wave_aa, twin.LINES[ion], Z, components, fwhm_kms, 0.15)[fitted]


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
