"""The multiplet and Gauss-Hermite shapes, in the kernels and in NumPy, against plain twins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from line_mocks import C_KMS, CASES, OPTICAL_AA, REDSHIFT
from scipy import special
from shape_probe import probe

from linenest.cube.band import Band, place_lines
from linenest.cube.options import SpectrumOptions

SHARES = st.lists(st.floats(0, 1), min_size=6, max_size=6)


def placed(velocity_kms, convention="radio", unit="", **options):
    options = SpectrumOptions(**options)
    rest_hz = options.unplaced_table().lines[0].frequency_hz
    settled, _ = place_lines(
        Band(velocity_kms, convention, rest_hz, "velocity", unit), options, lambda _: []
    )
    return options.model_copy(update=settled).line_model


def between(shares, *ranges):
    return [low + share * (high - low) for share, (low, high) in zip(shares, ranges, strict=False)]


def check_kernel(line, velocity_kms, values):
    """The kernel's profile, derivatives and derived values are those of the line model."""
    velocity_kms = velocity_kms[: len(velocity_kms) // 8 * 8]
    step, middle = velocity_kms[1] - velocity_kms[0], velocity_kms.mean()

    def physical(block):
        numbers = block[0], middle + step * block[1], step * np.exp(block[2]), *block[3:]
        return dict(zip(line.parameters, numbers, strict=True))

    def curve(block):
        return line.evaluate(velocity_kms, physical(block))

    peak, centre, sigma, *extras = (values[name] for name in line.parameters)
    block = np.array([peak, (centre - middle) / step, np.log(sigma / step), *extras])
    shape, x = line.kernel_shape(step, middle), (velocity_kms - middle) / step
    profile, slopes, derived = probe(shape, block, x, len(line.derived))
    np.testing.assert_allclose(peak * profile, curve(block), atol=1e-3 * curve(block).max())
    for slope, nudge in zip(slopes, 1e-5 * np.eye(len(block)), strict=True):
        twin = (curve(block + nudge) - curve(block - nudge)) / 2e-5
        # The slope by tau is a difference of two terms of about 1 / tau, each good to 1e-4.
        rounding = 1e-4 * peak / values.get("tau", 10)
        np.testing.assert_allclose(slope, twin, atol=4e-3 * np.abs(twin).max() + rounding)
    for name, value in zip(line.derived, derived, strict=True):
        unit = step if name.endswith(("intensity", "velocity")) else 1
        value = value * unit + middle * name.endswith("velocity")
        assert value == pytest.approx(line.derive(values)[name], rel=1e-4, abs=1e-4), name


@given(SHARES)
@pytest.mark.parametrize("name", ["NH3-11", "N2H+-10"])
def test_a_thick_multiplet(name, shares):
    case = CASES[name]
    line, truth = (
        placed(case.axis, line=name),
        between(shares, (1, 2), (-2, 2), (0.1, 1), (0.1, 30)),
    )
    values = dict(zip(line.parameters, truth, strict=True))
    values["peak"] *= truth[0] / line.derive(values)["amplitude"] / -np.expm1(-0.4 * truth[3])
    np.testing.assert_allclose(line.evaluate(case.axis, values), case.curve(truth), atol=5e-3)
    area = case.measured(truth)["intensity"]
    assert line.derive(values)["intensity"] == pytest.approx(area, rel=2e-3)
    check_kernel(line, case.axis, values)


@given(SHARES)
def test_optical_lines_with_free_ratios(shares):
    case = CASES["halpha"]
    velocity_kms = C_KMS * (case.axis / (OPTICAL_AA[1] * (1 + REDSHIFT)) - 1)
    line = placed(velocity_kms, "optical", line="halpha", z=0, fwhm=case.options["fwhm"])
    truth = between(shares, (1, 2), (-400, 400), (10, 300), (0.05, 3), (0.05, 1), (0.7, 2.2))
    values = dict(zip(line.parameters, truth, strict=True))
    values["peak"] *= case.halpha(truth) / line.derive(values)["lines/Halpha/intensity"]
    twin = case.curve(truth)
    np.testing.assert_allclose(line.evaluate(velocity_kms, values), twin, atol=4e-3 * twin.max())
    for name, value in case.measured(truth).items():
        assert (values | line.derive(values))[name] == pytest.approx(value)
    check_kernel(line, velocity_kms, values)


@given(SHARES)
def test_a_hermite_line(shares):
    case, line = CASES["hermite"], SpectrumOptions(line="hermite").line_model
    truth = between(shares, (1, 2), (-40, 40), (6, 20), (-0.4, 0.4), (-0.15, 0.4))
    measured = case.measured(truth)
    values = measured | {"peak": case.curve(truth, measured["velocity"])}
    np.testing.assert_allclose(line.evaluate(case.axis, values), case.curve(truth), atol=3e-3)
    assert line.derive(values)["intensity"] == pytest.approx(measured["intensity"], rel=1e-4)
    assert line.derive(values)["gaussian/velocity"] == pytest.approx(truth[1], abs=0.02)
    check_kernel(line, case.axis, values)


@pytest.mark.parametrize("fwhm", [2.5, 6, 15, 40])
@pytest.mark.parametrize("centre", [0.0, 3.0, 5.0])
def test_a_narrow_line_is_integrated_over_its_channel(fwhm, centre):
    edges_kms = 10.0 * np.arange(-20, 21) - 5
    velocity_kms = edges_kms[1:] - 5
    line, values = placed(velocity_kms, fwhm=fwhm), {"peak": 1, "velocity": centre, "dispersion": 1}
    share = np.diff(special.ndtr((edges_kms - centre) / np.hypot(1, fwhm / 2.35482)))
    twin = line.derive(values)["intensity"] * share / 10
    np.testing.assert_allclose(line.evaluate(velocity_kms, values), twin, atol=3e-3 * twin.max())


def test_weights_are_fluxes_in_a_density_per_frequency_too():
    velocity_kms = np.arange(-12_000.0, 3000, 5)
    line = placed(velocity_kms, "optical", "MJy/sr", line="oiii", z=0)
    values = {"peak": 1, "velocity": 0, "dispersion": 80, "lines/Hbeta/ratio": 0.5}
    flux = line.evaluate(velocity_kms, values) * -np.gradient(1 / (1 + velocity_kms / C_KMS))
    hbeta, weaker, main = np.add.reduceat(flux, np.searchsorted(velocity_kms, [-12e3, -6e3, -1400]))
    assert (hbeta / main, weaker / main) == pytest.approx((0.5, 0.35), rel=1e-4)
