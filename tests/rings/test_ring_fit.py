"""The ring fit against discs of known truth."""

import numpy as np
import pytest
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from ring_samples import (
    SIZE,
    VSYS,
    X0,
    Y0,
    angle_between,
    disc,
    fit,
    flat_curve,
    noise,
    sky_header,
    smooth,
)

from linenest.options.fitting import FitOptions
from linenest.rings.field import Field
from linenest.rings.fit import fit_field
from linenest.rings.options import RingOptions


def assert_recovers(found, pa=50.0, inc=55.0, within_deg=1.5):
    assert found.trustworthy, found.reason
    assert angle_between(found.pa, pa) < within_deg
    assert found.inc == pytest.approx(inc, abs=2 * within_deg)
    assert (found.x0, found.y0) == pytest.approx((X0, Y0), abs=0.3 * within_deg)
    assert found.vsys == pytest.approx(VSYS, abs=1.5 * within_deg)


@pytest.mark.parametrize(
    ("pa", "rotation_deg", "flipped"),
    [(50, 0, False), (359.95, 0, False), (0.05, 0, True), (200, 35, False), (290, -110, True)],
)
def test_angles_are_on_the_sky_whatever_the_grid(pa, rotation_deg, flipped):
    header = sky_header(rotation_deg, flipped)
    found = fit(disc(header, pa=pa)[0] + noise(), header)
    assert_recovers(found, pa, within_deg=0.4)
    assert 0 <= found.pa < 360
    assert found.pa_err < 0.3
    assert found.converged


@pytest.mark.parametrize("quick", [False, True])
def test_curve_model_and_radii_match_the_truth(quick):
    velocity, radius = disc()
    found = fit(velocity + noise(), quick=quick)
    rings, inside = found.table[2:], np.isfinite(velocity)
    np.testing.assert_allclose(rings["vrot"], flat_curve(rings["radius_arcsec"].value), atol=3)
    assert np.abs(found.model_field() - velocity)[inside & (radius > 20)].max() < 2.5
    np.testing.assert_allclose(found.polar()[0][inside], radius[inside], atol=3)
    assert found.model_field([10.0, 40.0], [30.0, 31.0]) == pytest.approx(
        found.model_field()[[30, 31], [10, 40]]
    )
    assert found.table["n_beams"].sum() == pytest.approx(inside.sum(), rel=0.06)


def test_the_two_sides_are_measured_apart():
    velocity = disc()[0]
    lopsided = VSYS + (velocity - VSYS) * np.where(velocity > VSYS, 1.05, 0.95)
    found = fit(lopsided + noise(), fix={"x0": X0, "y0": Y0, "vsys": VSYS})
    assert found.inc_err < 10  # a coherent residual must not make it pass for a solid body
    rings = fit(lopsided + noise(), fix={"x0": X0, "y0": Y0, "vsys": VSYS, "inc": 55}).table[-5:]
    np.testing.assert_allclose(rings["vrot_receding"], 157, atol=4)
    np.testing.assert_allclose(rings["vrot_approaching"], 142, atol=4)


def test_a_twist_and_expansion_are_recovered():
    found = fit(disc(twist=20)[0] + noise(), pa_order=1, inc_order=1, ring_width=30)
    np.testing.assert_allclose(found.table["pa"], 50 + found.table["radius_arcsec"] / 14, atol=1)
    np.testing.assert_allclose(found.table["inc"], 55, atol=2)
    found = fit(disc(vexp=15)[0] + noise(), expansion=True, ring_width=30)
    assert_recovers(found)
    np.testing.assert_allclose(found.table["vexp"][3:], 15, atol=3)


def test_the_evidence_finds_a_twist_and_invents_none():
    table = fit(disc(twist=20)[0] + noise(beams=1), beam=True, quick=True).table[2:]
    np.testing.assert_allclose(table["pa"], 50 + table["radius_arcsec"] / 14, atol=1.5)
    plain, constant = (
        fit(disc()[0] + noise(beams=1), beam=True, quick=True, pa_order=order).table
        for order in (None, 0)
    )
    assert np.ptp(plain["pa"]) == np.ptp(plain["inc"]) == 0
    assert np.ptp(constant["pa_err"]) < 1e-6 < np.ptp(plain["pa_err"])  # it allows for the choice


def test_disturbed_outskirts_move_neither_vsys_nor_the_curve():
    velocity, radius = disc()
    velocity = velocity + 25 * (radius / 280) ** 2 + noise()
    found = fit(np.where((velocity < VSYS - 105) & (radius > 150), np.nan, velocity), quick=True)
    assert_recovers(found)
    table = found.table[found.table["radius_arcsec"] > 60]
    np.testing.assert_allclose(table["vrot"], flat_curve(table["radius_arcsec"].value), rtol=0.03)
    assert np.nanstd(found.model_field() - velocity) < 2.5
    assert any("lopsided" in note for note in found.notes)


def test_a_ring_with_gas_only_near_the_minor_axis_has_no_speed():
    velocity, radius = disc()
    is_gap = (np.abs(radius - 165) < 22) & (np.abs(velocity - VSYS) > 40)
    table = fit(np.where(is_gap, np.nan, velocity) + noise(), beam=True, quick=True).table
    assert list(np.flatnonzero(np.isnan(table["vrot"]))) == [5]
    assert table["n_beams"][5] > 3


def test_turbulence_with_an_outline_is_no_disc_unless_its_geometry_is_given():
    rng, k = np.random.default_rng(0), np.hypot(*np.meshgrid(*[np.fft.fftfreq(3 * SIZE)] * 2))
    k[0, 0], n_trusted = np.inf, 0
    for _ in range(8):
        modes = np.fft.fft2(rng.standard_normal(k.shape)) * k ** (-11 / 6)
        cloud = smooth(np.fft.ifft2(modes).real[:SIZE, :SIZE])
        cloud = np.where(disc(inc=30, radius=150)[1] < 150, 10 * cloud / cloud.std(), np.nan)
        found = fit(cloud + noise(rms=0.3), beam=True, quick=True)
        n_trusted += found.trustworthy
    assert n_trusted <= 1
    given = fit(cloud, beam=True, quick=True, fix={"pa": found.pa, "inc": 40})
    assert given.trustworthy
    assert "would be refused" in given.notes[0]


def test_parameters_can_be_fixed_or_given_priors():
    velocity = disc(pa=2)[0] + noise()
    fixed = fit(velocity, fix=["inc=60", "pa=-1"])
    assert (fixed.inc, fixed.inc_err, fixed.pa, fixed.pa_err) == pytest.approx((60, 0, 359, 0))
    bounded = fit(velocity, prior={"inc": "58:70", "vsys": (803, 0.01)})
    assert 58 < bounded.inc < 59
    assert bounded.vsys == pytest.approx(803, abs=0.05)
    flat = fit(disc(curve=lambda radius: 150.0)[0] + noise(), fix={"vrot": 150})
    assert_recovers(flat, within_deg=0.3)
    np.testing.assert_allclose(flat.table["vrot"], 150)
    everything = {"x0": X0, "y0": Y0, "vsys": VSYS, "pa": 2, "inc": 55, "vrot": 140}
    assert fit(velocity, fix=everything).table["vrot_err"].max() == 0


def test_a_solid_body_leaves_the_inclination_open():
    velocity = disc(curve=lambda radius: radius / 4, inc=35)[0] + noise(beams=1)
    found = fit(velocity, beam=True)
    assert found.trustworthy
    assert found.inc_err > 20
    assert np.all(found.table["vrot_err"] > 0.15 * found.table["vrot"])
    assert np.nanmax(np.abs(found.model_field() - velocity)) < 9
    rings = fit(velocity, beam=True, fix="inc=35").table
    np.testing.assert_allclose(rings["vrot"], rings["radius_arcsec"] / 4, atol=5)


def test_a_face_on_disc_has_an_uncertain_curve():
    found = fit(disc(inc=9)[0] + noise(beams=1), beam=True)
    assert abs(found.inc - 9) < 2 * found.inc_err
    assert np.all(found.table["vrot_err"] > 0.15 * found.table["vrot"])


def test_beam_smearing_does_not_lower_the_inclination():
    velocity, radius = disc(inc=60, radius=130, curve=lambda radius: 150 * np.tanh(radius / 30))
    gas = np.where(np.isfinite(velocity), np.exp(-radius / 70), 0)
    intensity = smooth(gas)
    seen = smooth(gas * np.nan_to_num(velocity)) / np.where(intensity > 0.02, intensity, np.nan)
    seen += noise(rms=1, beams=1)
    assert fit(seen, beam=True, fix="smearing=0").inc < 55
    assert_recovers(fit(seen, beam=True, maps={"intensity": intensity}), inc=60, within_deg=1)
    guessed = fit(seen, beam=True)
    assert abs(guessed.inc - 60) < min(5, 2 * guessed.inc_err)
    clumps = np.where(noise(1, beams=1) > 0, 4, 1)  # of gas that is not in the field
    misled = fit(seen, beam=True, maps={"intensity": intensity * clumps})
    assert misled.smearing == 0
    assert abs(misled.inc - 60) < 2 * misled.inc_err


@pytest.mark.parametrize(("beams", "in_header"), [(1, True), (2, True), (1, False)])
def test_errors_cover_the_truth_under_correlated_noise(beams, in_header):
    velocity, truth = disc()[0], {"x0": X0, "y0": Y0, "vsys": VSYS, "pa": 50, "inc": 55}
    fits = [fit(velocity + noise(seed, 4, beams), beam=in_header) for seed in range(20)]
    inside = [
        abs(getattr(found, name) - value) < getattr(found, f"{name}_err")
        for found in fits
        for name, value in truth.items()
    ]
    assert 0.55 <= np.mean(inside) <= 0.80


def test_an_error_map_lets_the_good_pixels_count():
    error = np.where(np.indices((SIZE, SIZE))[0] // 6 % 2, 15.0, 1.0)
    velocity = disc()[0] + noise(rms=1) * error
    weighted = fit(velocity, maps={"error_kms": error})
    assert_recovers(weighted, within_deg=0.3)
    assert weighted.pa_err < 0.7 * fit(velocity).pa_err


@pytest.mark.parametrize("foreground_kms", [-200, -60, 0, 115])
def test_a_foreground_sheet_does_not_capture_the_fit(foreground_kms):
    velocity = disc(radius=200)[0]
    sheet = VSYS + foreground_kms + noise(1, rms=2, beams=5)
    found = fit(np.where(np.isfinite(velocity), velocity, sheet) + noise(rms=1), beam=True)
    assert_recovers(found)
    assert (found.galaxy & np.isnan(velocity)).sum() < 0.05 * found.galaxy.sum()


def test_a_companion_and_noise_do_not_capture_the_fit():
    velocity = disc(radius=220)[0]
    y, x = np.indices(velocity.shape)
    companion = np.hypot(x - 55, y - 54) < 12
    with_companion = np.where(companion, VSYS + 160 + 4.0 * (x - 55), velocity) + noise()
    found = fit(with_companion, beam=True)
    assert_recovers(found)
    assert not found.galaxy[companion].any()
    junk = np.random.default_rng(3).uniform(VSYS - 300, VSYS + 300, velocity.shape)
    assert_recovers(fit(np.where(np.isnan(velocity), junk, velocity + noise()), beam=True))


def test_a_disc_in_two_pieces_is_fitted_whole():
    velocity = disc()[0]
    found = fit(np.where(np.abs(velocity - VSYS) > 70, velocity, np.nan) + noise(), beam=True)
    assert_recovers(found)


@pytest.mark.parametrize(
    ("velocity", "reason"),
    [
        (lambda: disc(inc=84)[0] + noise(), "Edge-on"),
        (lambda: disc(radius=50)[0] + noise(), "Too few beams"),
        (lambda: disc(radius=20)[0], "Too few pixels"),
        (lambda: np.full((SIZE, SIZE), np.nan), "Too few pixels"),
        (lambda: np.full((SIZE, SIZE), 5.0), "No rotating disc"),
        (lambda: noise(rms=30), "No rotating disc"),
        (lambda: noise(rms=10, beams=4), "A poor fit"),
        (lambda: 0 * disc()[0] + noise(rms=10, beams=2), "No rotating disc"),
    ],
)
def test_fields_without_a_usable_disc_say_why(velocity, reason):
    found = fit(velocity(), beam=True)
    assert not found.trustworthy
    assert reason in found.reason
    assert found.model_field().shape == (SIZE, SIZE)


@pytest.mark.needs("multinest")
def test_multinest_agrees_with_the_native_sampler():
    velocity = disc(radius=100, curve=lambda radius: 150 * np.tanh(radius / 30))[0] + noise()
    native, other = (
        fit(velocity, sampler=sampler, ring_width=50, fix={"x0": X0, "y0": Y0})
        for sampler in ("native", "multinest")
    )
    for name in ("vsys", "pa", "inc"):
        error = getattr(native, f"{name}_err")
        assert getattr(other, name) == pytest.approx(getattr(native, name), abs=0.4 * error)
        assert getattr(other, f"{name}_err") == pytest.approx(error, rel=0.3)


def test_a_hint_leads_to_the_same_fit():
    velocity = disc()[0] + noise()
    plain = fit(velocity)
    field = Field(velocity, wcs=WCS(sky_header()))
    hinted = fit_field(field, RingOptions(), FitOptions(), hint=plain)
    assert hinted.inc == pytest.approx(plain.inc, abs=0.5 * plain.inc_err)


@given(
    shape=st.tuples(st.integers(2, 30), st.integers(2, 30)),
    blank_share=st.floats(0, 0.95),
    gradient=st.sampled_from([0.0, 1e-6, 1.0, 300.0]),
    step=st.sampled_from([1e-9, 1.0, 50.0]),
    pixels_per_beam=st.sampled_from([1.0, 2.0, 12.0, 400.0]),
    options=st.sampled_from([{}, {"inc_order": 2, "expansion": True}, {"ring_width": 1e-3}]),
)
def test_any_field_gives_numbers_or_a_reason(
    shape, blank_share, gradient, step, pixels_per_beam, options
):
    rng = np.random.default_rng(shape)
    velocity = step * np.round((gradient * np.indices(shape)[0] + rng.normal(size=shape)) / step)
    velocity[rng.random(shape) < blank_share] = np.nan
    field = Field(velocity, rng.lognormal(0, 2, shape), pixels_per_beam=pixels_per_beam)
    found = fit_field(field, RingOptions(**options), FitOptions(), quick=True)
    assert found.reason or np.isfinite([found.pa, found.inc_err, *found.model_field().flat]).all()


@pytest.mark.parametrize("given", [{"x0": X0 + 16, "y0": Y0 + 18}, {"vsys": VSYS + 300}])
def test_a_given_centre_or_velocity_chooses_between_two_galaxies(given):
    large = np.roll(disc(radius=170)[0], (-15, -17), (0, 1))
    small = disc(radius=130, pa=200, curve=lambda radius: flat_curve(radius) / 2)[0]
    field = np.fmin(large, np.roll(small, (18, 16), (0, 1)) + 300) + noise()
    assert angle_between(fit(field, quick=True).pa, 50) < 1
    chosen = fit(field, quick=True, fix=given)
    assert chosen.trustworthy
    assert angle_between(chosen.pa, 200) < 1


@pytest.mark.parametrize(
    ("given", "reason"), [("pa=230", "Give 50"), ("vsys=0", "given vsys"), ("x0=500", "given x0")]
)
def test_a_given_value_that_contradicts_the_field_is_not_trusted(given, reason):
    assert reason in fit(disc()[0] + noise(), quick=True, fix=given).reason


def test_no_ring_lies_beyond_the_galaxy():
    (ring,) = fit(disc()[0] + noise(), quick=True, ring_width=5000).table
    assert ring["radius_arcsec"] == pytest.approx(140, rel=0.05)
    assert ring["vrot"] == pytest.approx(flat_curve(140), rel=0.05)
