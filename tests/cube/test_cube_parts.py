"""The cubelets, the emission mask, the classes and the flux scale, each on its own."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linenest.cube.cubelets import BLOCK_PIXELS, blocks, plan_cubelets
from linenest.cube.kinematics.classes import class_by_dispersion, combine
from linenest.cube.mock.generate import mock_cube
from linenest.cube.noise.emission import EmissionFinder
from linenest.cube.noise.look import first_look
from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.options import ClassifyOptions, CubeFitOptions, ProfileOptions
from linenest.cube.result.flux_scale import flux_scale
from linenest.errors import InputError
from linenest.io.cube import open_cube
from linenest.io.fits.beam import Beam

NAN = np.nan


@given(st.integers(1, 150), st.integers(1, 150), st.floats(0, 1), st.sampled_from([20, 5000]))
def test_cubelets_hold_each_chosen_pixel_once(ny, nx, share, n_channels):
    chosen = np.random.default_rng(0).random((ny, nx)) < share
    covered = np.zeros((ny, nx), int)
    for box in plan_cubelets(chosen, n_channels, 0.01, ProfileOptions()):
        covered[box.slices] += 1
        assert chosen[box.slices].any()
        assert np.prod(box.shape) * n_channels <= 2**20
        assert box.y0 // BLOCK_PIXELS == (box.y1 - 1) // BLOCK_PIXELS
        assert box.x0 // BLOCK_PIXELS == (box.x1 - 1) // BLOCK_PIXELS
    assert (covered[chosen] == 1).all()
    assert covered.max() <= 1


def test_small_cubes_and_slow_samplers_get_small_cubelets():
    chosen = np.ones((40, 40), bool)
    assert len(plan_cubelets(chosen, 80, 1.0, ProfileOptions())) >= 32
    assert len(plan_cubelets(chosen, 80, 1.0, ProfileOptions(sampler="multinest"))) == 1600


def finder_and_data(**changes):
    with open_cube(mock_cube(**changes).hdus()[0]) as cube:
        noise, data = measure_cube_noise(cube, CubeFitOptions()), np.moveaxis(cube.read(), 0, -1)
    look = first_look(data.reshape(-1, data.shape[2]), noise.spectral)
    return EmissionFinder(noise), look.snr(noise.spectral.basis).reshape(data.shape)


def test_the_mask_holds_faint_emission_and_is_the_same_for_any_tiling():
    finder, data = finder_and_data(snr=2.5)
    whole = finder.find(data)
    truth = np.moveaxis(mock_cube(snr=2.5, noise="none").data, 0, -1)
    assert truth[whole].sum() > 0.85 * truth.sum()
    assert whole.mean() < 0.15
    for box in blocks(data.shape[:2], 23):
        wider = box.grown(finder.halo, data.shape)
        part = finder.find(data[wider.slices].copy())[box.within(wider)]
        np.testing.assert_array_equal(part, whole[box.slices])


@pytest.mark.parametrize("noise", ["white", "hanning"])
def test_the_mask_of_noise_is_nearly_empty(noise):
    finder, data = finder_and_data(snr=1e-3, noise=noise)
    assert finder.find(data).mean() < 0.003


def lines(dispersion, velocity=0.0, error=0.1):
    ones = np.where(np.isnan(dispersion), NAN, 1.0)
    values = {"intensity": 1, "velocity": velocity, "dispersion": dispersion}
    return {name: ones * value for name, value in (values | {"dispersion_err": error}).items()}


def test_widths_that_errors_or_the_beam_explain_are_neither_cold_nor_warm():
    """Smearing by 9 km/s can widen half of a line from 9 to 15.6 km/s, and by 8 to 14.5."""
    pairs = lines(np.array([[9.0] * 4, [15.0] * 4]), error=np.array([0.1, 0.1, 2.0, 2.2]))
    smearing = np.array([8.0, 9.0, 0.0, 0.0])
    members = class_by_dispersion(pairs, smearing, ClassifyOptions())
    assert members["cold"][0].tolist() == members["warm"][1].tolist() == [True, False, True, False]
    assert class_by_dispersion(pairs, smearing, ClassifyOptions(method="paper"))["cold"][0].all()


def test_cold_and_warm_by_rank_and_by_limit():
    dispersion = np.array([[5, 9, 20, NAN], [NAN, 3, 4, NAN], [NAN, NAN, 8, NAN]])
    by_rank = [[0, 2, 2, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    by_limit = [[1, 2, 2, 0], [0, 1, 1, 0], [0, 0, 2, 0]]
    for options, expected in (
        (ClassifyOptions(), by_rank),
        (ClassifyOptions(cold_below=6), by_limit),
    ):
        members = class_by_dispersion(lines(dispersion), 0.0, options)
        np.testing.assert_array_equal(members["cold"] + 2 * members["warm"], expected)


def test_classes_by_limits_of_dispersion_and_velocity():
    dispersion, velocity = np.array([[4, 5, 12, 39, 40, 90.0]]), np.array([[0, 0, 0, 0, 0, 300.0]])
    options = ClassifyOptions(cool="5,12", warm=(12, 40), hot="40,999,-100,100")
    members = class_by_dispersion(lines(dispersion, velocity), 0.0, options)
    found = {name: dispersion[members[name]].tolist() for name in ("cool", "warm", "hot")}
    assert found == {"cool": [5], "warm": [12, 39], "hot": [40]}


def test_errors_of_a_shared_class_match_random_draws():
    values = {"intensity": [3, 1, 9], "velocity": [10, 50, 90], "dispersion": [4, 8, 30]}
    errors = {"intensity": [0.1, 0.05, 1], "velocity": [0.5, 1, 1], "dispersion": [0.2, 0.4, 1]}
    components = {name: np.array(values[name], float)[:, None] for name in values}
    components |= {f"{name}_err": np.array(errors[name], float)[:, None] for name in values}
    maps = combine(components, np.array([[True], [True], [False]]), np.array([NAN]))
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(values[name][:2], errors[name][:2], (20_000, 2)) for name in values}
    for name, drawn in draws.items():
        combined = drawn.sum(1) if name == "intensity" else np.average(drawn, 1, draws["intensity"])
        assert maps[name][0] == pytest.approx(combined.mean(), rel=0.002)
        assert maps[f"{name}_err"][0] == pytest.approx(combined.std(), rel=0.03)


def header(unit, **changes):
    fields = {"unit": unit, "beam": Beam(30, 20), "pixel_arcsec": 5.0, "convention": "radio"}
    fields |= {"rest_frequency_hz": 1420.405752e6, "velocity_kms": np.zeros(3)}
    fields |= {"pixels_per_beam": Beam(30, 20).area_arcsec2 / 25}
    return SimpleNamespace(**fields | changes)


def test_flux_scales_match_the_textbook():
    per_beam = 25 / (1.1331 * 30 * 20)
    assert flux_scale(header("Jy/beam"), None).flux == pytest.approx(per_beam, rel=1e-4)
    assert flux_scale(header("mJy/beam"), None).flux == pytest.approx(per_beam / 1e3, rel=1e-4)
    assert flux_scale(header("Jy/pixel", beam=None), None).flux == 1
    # For HI, 1 mJy/beam is 605.7 K over the product of the beam's FWHM in arcsec.
    assert flux_scale(header("K"), None).flux == pytest.approx(per_beam * 600 / 605.7e3, rel=1e-3)
    assert "Jy" not in flux_scale(header("K", beam=None), None).flux_unit


def test_hi_mass_is_the_same_in_radio_and_optical_velocity():
    c_kms, frequency = 299_792.458, np.array([0.9, 0.90001])  # over the rest frequency
    masses = []
    for convention, beta in {"radio": 1 - frequency, "optical": 1 / frequency - 1}.items():
        scale = flux_scale(header("Jy/pixel", convention=convention, velocity_kms=c_kms * beta), 10)
        masses.append(scale.hi_mass_msun * c_kms * np.ptp(beta))
    assert masses == pytest.approx([49.7 * 10**2 * 1420.405752e6 * 1e-5] * 2, rel=1e-3)


@pytest.mark.parametrize("changes", [{"beam": None}, {"rest_frequency_hz": 115.27e9}])
def test_a_distance_that_can_give_no_hi_mass_is_refused(changes):
    with pytest.raises(InputError, match="--distance"):
        flux_scale(header("Jy/beam", **changes), 10.0)
