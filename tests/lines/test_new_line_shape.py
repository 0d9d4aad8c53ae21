"""A shape added from outside, by one kernel file and one LineModel, works everywhere."""

import re
import shutil
from importlib import resources
from types import MappingProxyType

import numpy as np
import pytest
from astropy.io import fits
from lorentzian_shape import Lorentzian
from scipy import stats

import linenest
from linenest.calibration.injections import add_lines, plan_trials
from linenest.calibration.noise_pool import NoisePool
from linenest.calibration.options import CalibrateOptions
from linenest.errors import InputError
from linenest.lines import LINES
from linenest.lines.formula import OPERATIONS
from linenest.lines.model import LineModel


class LorentzianLine(LineModel):
    noun = "Lorentzian"
    reach_sigmas = 20.0
    extras = MappingProxyType({"skew": (-1.5, 1.5)})
    derived = ("intensity", "full/dispersion")  # the second is the full width at half maximum

    def kernel_shape(self, channel_kms, middle_kms):
        return Lorentzian()

    def profile(self, offset_kms, values):
        u = offset_kms / values["dispersion"]
        return (1 + values["skew"] * u / (1 + u**2)) / (1 + u**2)

    def derive(self, values):
        area = np.pi * values["peak"] * values["dispersion"]
        return {"intensity": area, "full/dispersion": 2 * values["dispersion"]}


VELOCITY_KMS, RMS = 100.0 + 2.0 * np.arange(300), 0.02
TRUTH = {
    "intensity": np.array([12.0, 20.0]),
    "velocity": np.array([210.3, 560.8]),
    "dispersion": np.array([3.0, 9.0]),
    "skew": np.array([-1.0, 1.0]),  # near zero, a skew only mimics a shift
}


def spectrum(intensity, velocity, dispersion, skew):
    """Return the sum of skewed Lorentzians, from SciPy's Cauchy distribution."""
    u = (VELOCITY_KMS[:, None] - velocity) / dispersion
    density = stats.cauchy.pdf(u)
    return np.sum(intensity / dispersion * density * (1 + skew * u * np.pi * density), axis=1)


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(LINES, "lorentzian", LorentzianLine())
        yield


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lorentzian")
    noise = np.random.default_rng(0).normal(0, RMS, (len(VELOCITY_KMS), 8, 8))
    axis = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRPIX3": 1, "CRVAL3": 100.0, "CDELT3": 2.0}
    data = np.float32(spectrum(**TRUTH)[:, None, None] + noise)
    fits.writeto(folder / "in.fits", data, fits.Header(axis | {"BUNIT": "K"}))
    options = {"line": "Lorentzian", "max_components": 3, "reference": "none", "rho": 0}
    options["spatial"] = "off"  # so that the pixels are independent trials
    linenest.fit_cube(folder / "in.fits", folder / "out.h5", workers=1, quiet=True, **options)
    return linenest.load(folder / "out.h5")


def test_it_is_fitted_with_honest_errors(result):
    assert np.mean(result.n_gauss == 2) > 0.95
    for name, truth in (TRUTH | {"full/dispersion": 2 * TRUTH["dispersion"]}).items():
        found, error = (
            result[f"components/{name}{end}"][:2, result.n_gauss == 2] for end in ("", "_err")
        )
        pulls = (found - truth[:, None]) / error
        assert abs(pulls.mean()) < 0.35, name
        assert 0.75 < pulls.std() < 1.25, name
    assert result.quantity("components/full/dispersion_err").unit == "km/s"
    assert {"skew", "skew_err"} < set(result.components.colnames)


def test_it_is_plotted_and_sampled(result, tmp_path):
    fit = result.profile(2, 3)
    axes = fit.plot(tmp_path / "fit.png").axes
    (model,) = (line for line in axes[0].lines if line.get_label() == "model")
    drawn = np.interp(VELOCITY_KMS, *model.get_data())
    np.testing.assert_allclose(drawn, spectrum(**TRUTH), atol=3 * RMS)
    assert "Number of Lorentzians" in [axis.get_xlabel() for axis in axes]
    assert np.mean(fit.samples()["skew_2"]) == pytest.approx(1.0, abs=0.2)


def test_it_is_exported(result, tmp_path):
    linenest.export(result, tmp_path, only="cubes")
    model, residual = (fits.getdata(tmp_path / f"{name}.fits") for name in ("model", "residual"))
    np.testing.assert_allclose(model.mean(axis=(1, 2)), spectrum(**TRUTH), atol=0.5 * RMS)
    assert residual.std() == pytest.approx(RMS, rel=0.04)


@pytest.mark.needs("chromium")
def test_the_page_draws_it(result, tmp_path):
    from playwright.sync_api import sync_playwright

    linenest.write_report(result, tmp_path / "page.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        page.locator("#close-up").uncheck()
        path = page.locator("#spectrum .model").get_attribute("d")
        assert "skew" in page.locator("#components").inner_text().lower()
    x, y = np.array(re.findall(r"[ML]([^,]+),([^ML]+)", path), float).T
    drawn = np.interp(np.linspace(x[0], x[-1], len(VELOCITY_KMS)), x, -y)
    assert np.corrcoef(drawn, spectrum(**TRUTH))[0, 1] > 0.999


def test_the_script_has_every_operation_that_a_line_may_use():
    script = resources.files("linenest.report.page").joinpath("assets/spectrum.js").read_text()
    table = script.partition("const OPERATIONS = {")[2].partition("};")[0]
    assert set(re.findall(r"(\w+):", table)) == OPERATIONS


def test_it_is_injected():
    options, stretch = CalibrateOptions(line="lorentzian", injections=100), [[0, len(VELOCITY_KMS)]]
    pool = NoisePool(
        np.zeros((1, len(VELOCITY_KMS))), None, np.ones(1), np.array(stretch), None, None, True
    )
    trials = plan_trials(pool, VELOCITY_KMS, options)[1:2]
    truth = [trials[name][0, :1] for name in ("intensity", "velocity", "dispersion")]
    added = add_lines(trials, pool, VELOCITY_KMS, options.line_model)[0]
    np.testing.assert_allclose(added, spectrum(*truth, skew=0.0))


def test_an_unknown_shape_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match="gaussian, hermite, lorentzian, NH3-11"):
        linenest.fit_profile(VELOCITY_KMS, spectrum(**TRUTH), line="voigt")
