import line_twin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, stats

from linenest.cube.spectrum.records import Flag, Objection

VELOCITY = 500.0 + 4.0 * np.arange(80)
RHO = {"white": np.zeros(0), "hanning": np.array([2 / 3, 1 / 6])}


def noise(n_spectra, kind="white", seed=0):
    white = np.random.default_rng(seed).normal(size=(n_spectra, 82))
    smoothed = (white[:, :-2] + 2 * white[:, 1:-1] + white[:, 2:]) / np.sqrt(6)
    return white[:, :80] if kind == "white" else smoothed


def line(peak, centre_kms, sigma_kms):
    return peak * np.exp(-0.5 * ((VELOCITY - centre_kms) / sigma_kms) ** 2)


def fit(flux, kind="white", velocity=VELOCITY, **options):
    return line_twin.fit(flux, velocity, RHO[kind], **{"max_components": 3} | options)


@pytest.mark.parametrize("kind", RHO)
def test_noise_rarely_gives_a_line_and_its_rms_is_right(kind):
    found = fit(0.02 * noise(5000, kind), kind)
    assert np.mean(found["n_gauss"] > 0) <= 0.005
    assert found["rms"].mean() == pytest.approx(0.02, rel=0.015)


@pytest.mark.parametrize("kind", RHO)
@pytest.mark.parametrize("sigma_kms", [6.0, 24.0])
def test_errors_of_a_single_line_cover_the_truth(kind, sigma_kms):
    found = fit(line(15, 641.0, sigma_kms) + noise(500, kind), kind, max_components=2)
    assert np.mean(found["n_gauss"] == 1) >= 0.98
    truth = {"peak": 15, "velocity": 641.0, "dispersion": sigma_kms}
    for name, value in (truth | {"intensity": 15 * sigma_kms * np.sqrt(2 * np.pi)}).items():
        inside = abs(found[f"single_{name}"] - value) < found[f"single_{name}_err"]
        assert inside.mean() == pytest.approx(0.683, abs=0.07), name


def test_a_narrow_and_a_broad_line_at_one_centre_keep_their_own_errors():
    found = fit(line(20, 660, 8) + line(10, 660, 28) + noise(150))
    found = found[found["n_gauss"] == 2]
    order = np.argsort(found["dispersion"], axis=1)[:, :2]
    widths, errors = (
        np.take_along_axis(found[k], order, 1) for k in ("dispersion", "dispersion_err")
    )
    assert len(found) > 140
    np.testing.assert_allclose(widths.mean(axis=0), [8, 28], rtol=0.02)
    np.testing.assert_allclose(np.median(errors, axis=0), widths.std(axis=0), rtol=0.2)


def test_a_lowest_bic_that_loses_has_the_objection_that_applied():
    def objections(found):
        lowest, codes = np.nanargmin(found["bic"], axis=1), found["objection"]
        np.testing.assert_array_equal(codes > 0, lowest != found["n_gauss"])
        return set(codes.tolist()) - {Objection.NONE}

    blends = line(12, 640, 14) + line(9, 668, 14) + noise(150, "hanning")
    flat = {"baseline": "free", "skip_empty": False}
    assert objections(fit(blends[:5], "hanning", min_snr=500, **flat)) == {Objection.FAINT}
    found = fit(blends, "hanning", min_snr=3.8, **flat)
    assert objections(found) - {Objection.FAINT} == {Objection.ADDS_LITTLE}
    assert np.nanargmin(found["bic"][found["objection"] == Objection.ADDS_LITTLE], 1).min() > 1

    # With no cut, only a prior on the baseline is left to object.
    sky = 0.15 * np.random.default_rng(1).normal(size=(500, 1)) + noise(500)
    model = line_twin.noise_model(sky, VELOCITY, RHO["white"])
    found = fit(line(1.2, 660, 60) + sky[:100], model=model, min_snr=0, skip_empty=False)
    assert objections(found) == {Objection.UNLIKELY_BASELINE}


def test_skipping_empty_sky_loses_no_faint_broad_or_crowded_line():
    profiles = [
        line(1.6, 660, 40),
        line(5, 530, 2),
        sum(line(4, v, 12) for v in range(540, 800, 60)),
    ]
    flux = np.repeat(profiles, 100, axis=0) + noise(300)
    careful, quick = fit(flux, skip_empty=False), fit(flux)
    assert np.mean(careful["n_gauss"] > 0) > 0.4
    assert np.sum(quick["n_gauss"] != careful["n_gauss"]) <= 1


@pytest.mark.parametrize("kind", RHO)
@pytest.mark.parametrize("options", [{}, {"baseline": "free", "baseline_order": 2}])
def test_the_baseline_of_empty_sky_is_the_one_that_the_sampler_finds(kind, options):
    flux = 3e-4 * (noise(120, kind) + np.random.default_rng(1).normal(0, 0.3, (120, 1)))
    flux[::3, 10:17], flux[1::7, 40] = np.nan, -9e-4
    quick = fit(flux, kind, max_components=1, **options)
    sampled = fit(flux, kind, max_components=1, skip_empty=False, **options)
    is_skipped = quick["flags"] & Flag.SKIPPED_EMPTY != 0
    assert is_skipped.mean() > 0.9
    quick, sampled = quick[is_skipped], sampled[is_skipped]
    np.testing.assert_allclose(quick["rms"], sampled["rms"], rtol=0.01)
    np.testing.assert_allclose(quick["baseline"], sampled["baseline"], atol=0.03 * 3e-4)
    for name, tolerance in ("ln_likelihood", 0.15), ("bic", 0.3):
        np.testing.assert_allclose(quick[name][:, 0], sampled[name][:, 0], atol=tolerance)
    apart = (quick["ln_evidence"] - sampled["ln_evidence"])[:, 0]
    assert abs(apart.mean()) < 0.1
    assert np.all(
        abs(apart) < 4 * np.hypot(quick["ln_evidence_err"], sampled["ln_evidence_err"])[:, 0]
    )


def test_a_line_narrower_than_a_channel_is_kept_but_cut_by_the_paper():
    flux = line(30, 661, 2.6) + noise(1)
    kept, cut = fit(flux)[0], fit(flux, method="paper")[0]
    assert (kept["n_gauss"], cut["n_gauss"]) == (1, 0)
    assert kept["flags"] & Flag.NARROW


def test_the_papers_likelihood_and_bic_are_scipys_in_the_cubes_unit():
    flux = 3e-3 * (line(12, 640, 14) + noise(1)[0] + 5)

    def cost(theta):
        residual = flux - 3e-3 * (theta[1] + line(*theta[2:]))
        return -stats.t.logpdf(residual, 3, scale=3e-3 * theta[0] / np.sqrt(3)).sum()

    twin = optimize.minimize(cost, [1.4, 5, 12, 640, 14])
    found = fit(flux[None], method="paper", max_components=1)[0]
    assert found["ln_likelihood"][1] == pytest.approx(-twin.fun, abs=0.02)
    assert found["bic"][1] == pytest.approx(5 * np.log(80) + 2 * twin.fun, abs=0.04)
    assert found["velocity"][0] == pytest.approx(twin.x[3], abs=0.1)


def test_a_result_depends_on_its_key_and_not_on_its_block_or_the_axis_order():
    flux = line(9, 620, 9) * (np.arange(12) % 2)[:, None] + noise(12)
    flux[3, 5:9] = np.nan
    flux[5] += 7
    model = line_twin.noise_model(flux, VELOCITY, RHO["white"])
    whole = fit(flux, model=model)
    apart = [fit(flux[[key]], model=model, keys=np.array([key])) for key in range(12)]
    assert np.concatenate(apart).tobytes() == whole.tobytes()
    falling = fit(flux[:, ::-1], velocity=VELOCITY[::-1])
    np.testing.assert_allclose(falling["intensity"], whole["intensity"], rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_the_unit_of_flux_does_not_matter(unit):
    flux = line(20, 600, 9) + line(10, 700, 15) + noise(3)
    plain, scaled = fit(flux), fit(flux * unit)
    np.testing.assert_allclose(
        scaled["intensity"] / np.float64(unit), plain["intensity"], rtol=1e-3
    )


def test_eight_components_on_a_curved_baseline_are_chosen_by_evidence():
    centres = np.linspace(530, 790, 8)
    flux = sum(line(60, v, 6) for v in centres) + 8 * np.linspace(-1, 1, 80) ** 2 + noise(2)
    found = fit(flux, max_components=9, baseline_order=2, select="evidence")
    assert (found["n_gauss"] == 8).all()
    np.testing.assert_allclose(found["velocity"][:, :8], [centres] * 2, atol=0.5)


def test_a_line_without_noise_is_one_component():
    found = fit(line(1.0, 633.3, 11.0)[None])[0]
    assert found["n_gauss"] == 1
    assert (found["velocity"][0], found["dispersion"][0]) == pytest.approx((633.3, 11.0), abs=0.01)


@given(
    arrays(
        np.float32, 80, elements=st.floats(width=32).filter(lambda v: not 1e30 < abs(v) < np.inf)
    )
)
def test_any_values_give_a_flag_or_a_finite_answer(flux):
    found = fit(flux[None], skip_empty=False)[0]
    if found["n_gauss"] < 0:
        assert found["flags"] & (Flag.BLANK | Flag.CONSTANT)
    else:
        assert np.isfinite([found["rms"], *found["bic"], *found["ln_evidence"]]).all()
        assert np.isfinite(found["velocity_err"][: found["n_gauss"]]).all()
