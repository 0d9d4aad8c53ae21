"""One spectrum, from Python."""

import astropy.units as u
import numpy as np
import pytest
from astropy.utils.masked import Masked
from scipy.optimize import curve_fit

import linenest

VELOCITY = np.linspace(-150, 150, 120)
TRUTH = np.array([[12.0, -40.0, 6.0], [7.0, 35.0, 14.0]])  # peak, velocity, dispersion
RMS = 0.5


def profile(velocity, baseline, *lines):
    peak, centre, sigma = np.reshape(lines, (-1, 3, 1)).swapaxes(0, 1)
    return baseline + (peak * np.exp(-0.5 * ((velocity - centre) / sigma) ** 2)).sum(axis=0)


FLUX = profile(VELOCITY, 2.0, *TRUTH.ravel()) + np.random.default_rng(0).normal(0, RMS, 120)


def test_two_lines_are_found_in_any_unit_and_order():
    fit = linenest.fit_profile((VELOCITY * 1e3 * u.m / u.s)[::-1], (FLUX * u.K)[::-1])
    assert fit.n_gauss == 2
    table = fit.components
    for name, truth in zip(("peak", "velocity", "dispersion"), TRUTH.T, strict=True):
        assert (np.abs(table[name] - truth) < 4 * table[f"{name}_err"]).all()
    assert table["intensity"].unit == u.K * u.km / u.s
    least_squares, _ = curve_fit(profile, VELOCITY, FLUX, [2.0, *TRUTH.ravel()])
    np.testing.assert_allclose(fit.model[::-1], profile(VELOCITY, *least_squares), atol=RMS)
    assert "n_gauss 2" in repr(fit)


@pytest.mark.parametrize("masked", [np.ma.array, lambda flux, mask: Masked(flux * u.K, mask)])
def test_masked_channels_are_left_out(masked):
    spike = VELOCITY > 140
    fit = linenest.fit_profile(VELOCITY, masked(FLUX + 99 * spike, mask=spike))
    blanked = linenest.fit_profile(VELOCITY, np.where(spike, np.nan, FLUX))
    assert fit.record.tobytes() == blanked.record.tobytes()


def test_a_saved_fit_loads_the_same(tmp_path):
    fit = linenest.fit_profile(VELOCITY, FLUX * u.K, rho=np.array([0.2]), baseline_order=1)
    fit.save(tmp_path / "fit.h5")
    loaded = linenest.load(tmp_path / "fit.h5")
    assert loaded.record.tobytes() == fit.record.tobytes()
    assert (loaded.options, loaded.unit, list(loaded.rho)) == (fit.options, "K", [0.2])


def test_a_blank_spectrum_is_a_flagged_result(tmp_path):
    fit = linenest.fit_profile(VELOCITY, FLUX * np.nan)
    assert repr(fit) == "ProfileResult: not fitted, flags BLANK"
    assert not fit.plot(tmp_path / "blank.png").axes[0].collections


@pytest.mark.parametrize(
    ("velocity", "flux", "options", "message"),
    [
        (VELOCITY[1:], FLUX, {}, "same length"),
        (VELOCITY[:4], FLUX[:4], {}, "too short"),
        (np.abs(VELOCITY), FLUX, {}, "rise or fall"),
        (VELOCITY * u.Hz, FLUX, {}, "not a velocity"),
        (VELOCITY, FLUX, {"max_component": 2}, "Did you mean max_components"),
        (VELOCITY, FLUX, {"max_components": 0}, "max_components=0"),
        (VELOCITY, FLUX, {"rho": 1.5}, "between -1 and 1"),
    ],
)
def test_bad_input_is_named(velocity, flux, options, message):
    with pytest.raises(linenest.InputError, match=message):
        linenest.fit_profile(velocity, flux, **options)
