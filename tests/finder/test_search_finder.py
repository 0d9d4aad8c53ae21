"""What the scan and the evidence make of spectra whose truth is known. No system is fitted here."""

from dataclasses import replace

import mock_forests
import mock_quasars as mock
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage

from linenest.finder.detect import spans
from linenest.finder.detect.find import Finder
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.species import doublet
from linenest.finder.survey import path
from linenest.io.resolution import Resolution
from linenest.io.spectrum import Spectrum

STRONG = [(14.2, 0.0, 40.0)]
EVERYWHERE = np.array([[0.0, 1e7]])


def sightline_of(spectrum, z_qso, fwhm_kms=150.0, ions=()):
    arm = replace(Spectrum.of("mock", *spectrum), resolution=Resolution.constant(fwhm_kms))
    return Sightline.of([arm], z_qso, ions)


def find(spectrum, z_qso, fwhm_kms=150.0, link_kms=500.0):
    return Finder(sightline_of(spectrum, z_qso, fwhm_kms), 1.0, link_kms).systems()


def named(systems):
    return [(system.doublet.ion, round(system.z, 2)) for system in systems]


def test_three_ions_are_found_where_they_are_and_the_forest_is_not_searched():
    truth = [("CIV", 2.3, STRONG), ("MgII", 1.4, [(13.6, 0, 40)]), ("SiIV", 2.45, [(13.9, 0, 40)])]
    systems = find(mock.quasar(2.8, [*truth, ("CIV", 1.7, STRONG)]), 2.8)
    assert named(systems) == [(ion, z) for ion, z, _ in truth]
    for system, (_, z, _) in zip(systems, truth, strict=True):
        assert abs(system.z - z) / (1 + z) * mock.C_KMS < 40


@pytest.mark.parametrize(("z_qso", "snr"), [(0.6, 100), (2.2, 5), (2.5, 30), (3.3, 200)])
def test_emission_lines_and_noise_are_no_absorbers(z_qso, snr):
    assert find(mock.quasar(z_qso, snr=snr, seed=1), z_qso) == []


def test_the_noise_is_measured_when_the_errors_are_wrong():
    wave_aa, flux, error = mock.quasar(2.5, [("CIV", 2.2, STRONG)], snr=1e4)
    noise = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=(6, flux.size)), 0.7)
    # A line's S/N seems 2.6 times what it is, which would pass dozens of pairs in each spectrum.
    found = [named(find((wave_aa, flux + 700 * error * own, 250 * error), 2.5)) for own in noise]
    assert all(("CIV", 2.2) in own for own in found)
    n_false = sum(map(len, found)) - len(found)
    assert n_false <= 2  # the 97th percentile, at the 0.1 a spectrum that 100 such spectra show


def test_sky_residuals_are_no_absorbers():
    wave_aa, flux, error = mock.quasar(2.5, [("MgII", 1.0, STRONG)])
    rng = np.random.default_rng(2)
    for centre in rng.uniform(0.6, 1.0, 120) * wave_aa.size:
        sky = error * np.exp(-0.5 * (np.arange(wave_aa.size) - centre) ** 2)
        flux, error = flux + 4 * rng.normal() * sky, np.hypot(error, 1.5 * sky)
    assert named(find((wave_aa, flux, error), 2.5)) == [("MgII", 1.0)]


def test_a_telluric_band_is_not_a_run_of_absorbers():
    wave_aa, rng = mock.grid(7000, 8000, 10.0), np.random.default_rng(3)
    band = [
        ("OI", own / 1302.17 - 1, [(rng.uniform(13.5, 14.3), 0, 6)])
        for own in rng.uniform(7594, 7700, 40)
    ]
    spectrum = mock.quasar(4.5, band, snr=30, fwhm_kms=30, wave_aa=wave_aa)
    assert len(find(spectrum, 4.5, 30.0)) <= 1


def test_an_uncorrected_a_band_takes_both_bands_of_oxygen_out_of_the_path():
    wave_aa = mock.grid(6500, 8000, 20.0)
    band = [("OI", own / 1302.17 - 1, [(14.5, 0, 8)]) for own in np.arange(7595.0, 7670, 3.7)]
    z = np.array([6600.0, 6890.0, 7400.0, 7630.0]) / 2796.35 - 1
    for systems, expected in ((band, [True, False, True, False]), ([], [True] * 4)):
        spectrum = mock.quasar(3.0, systems, snr=30, fwhm_kms=60, wave_aa=wave_aa)
        path_z = path.path_z(sightline_of(spectrum, 3.0, 60.0), doublet("MgII"), 5000.0, EVERYWHERE)
        assert spans.inside(z, path_z).tolist() == expected


def test_iron_lines_of_a_found_system_are_not_doublets():
    # Each line of Fe II is then a pair 499 km/s apart, in the ratio of C IV.
    clouds = [(13.9, 0.0, 30.0), (13.55, 499.0, 30.0)]
    iron = ("FeII", 0.9, clouds)
    assert "CIV" in dict(named(find(mock.quasar(2.6, [iron], snr=25), 2.6)))
    systems = find(mock.quasar(2.6, [iron, ("MgII", 0.9, clouds)], snr=25), 2.6)
    assert set(named(systems)) == {("MgII", 0.9)}


def test_a_wide_black_trough_of_carbon_is_not_magnesium():
    clouds = [(14.8, velocity_kms, 35.0) for velocity_kms in range(-280, 281, 70)]
    spectrum = mock.quasar(2.35, [("CIV", 2.1, clouds)], snr=20, fwhm_kms=70)
    assert set(named(find(spectrum, 2.35, 70.0))) == {("CIV", 2.1)}


def test_oxygen_and_silicon_are_not_carbon():
    gas = [
        ("OI", 3.4, [(15.0, 0, 30)]),
        ("SiII", 3.4, [(14.3, 0, 30)]),
        ("CII", 3.4, [(14.8, 0, 30)]),
    ]
    assert find(mock.quasar(3.5, gas, snr=25), 3.5) == []


def test_a_pair_in_the_wrong_ratio_is_not_a_doublet():
    z = [1548.204 * 3.2 / 1302.1685 - 1, 1550.781 * 3.2 / 1302.1685 - 1]
    lines = [("OI", z[0], [(14.1, 0, 30)]), ("OI", z[1], [(15.5, 0, 60)])]
    assert find(mock.quasar(2.5, lines, snr=40), 2.5) == []


@pytest.mark.parametrize(("link_kms", "n_systems"), [(500.0, 2), (200.0, 3), (1500.0, 1)])
def test_components_are_linked_as_friends_of_friends(link_kms, n_systems):
    truth = [("CIV", 3.2 * np.exp(v / mock.C_KMS) - 1, [(13.6, 0, 15)]) for v in (0, 320, 1500)]
    spectrum = mock.quasar(2.5, truth, snr=30, fwhm_kms=30, wave_aa=mock.grid(4700, 5300, 10))
    systems = find(spectrum, 2.5, 30.0, link_kms)
    assert len(systems) == n_systems
    assert np.all(np.diff(np.ravel([system.window_kms for system in systems])) >= 0)


def test_a_faint_doublet_at_a_known_redshift_is_guided():
    faint = ("SiIV", 2.4, [(13.1, 0, 30)])
    assert find(mock.quasar(2.6, [faint], seed=5), 2.6) == []
    systems = find(mock.quasar(2.6, [faint, ("CIV", 2.4, STRONG)], seed=5), 2.6)
    assert [(own.doublet.ion, own.is_guided) for own in systems] == [("CIV", False), ("SiIV", True)]


def test_a_broad_trough_is_flagged_and_leaves_the_path():
    rng, real = np.random.default_rng(4), ("CIV", 1.9, STRONG)
    clouds = [(2.3 + 0.004 * i, [(rng.uniform(14.3, 15.0), 0, 180)]) for i in range(16)]
    trough = [
        (ion, z, np.add(own, [shift, 0, 0]))
        for z, own in clouds
        for ion, shift in (("CIV", 0), ("SiIV", -1))
    ]
    plain, with_trough = (
        sightline_of(mock.quasar(2.5, own), 2.5) for own in ([real], [real, *trough])
    )
    assert (len(plain.outflows_kms), len(with_trough.outflows_kms)) == (0, 1)
    assert named(Finder(with_trough, 1.0, 500.0).systems()) == [("CIV", 1.9)]
    path_z = path.path_z(with_trough, doublet("CIV"), 5000.0, EVERYWHERE)
    assert spans.inside(np.array([2.2, 2.31, 2.35, 2.41]), path_z).tolist() == [
        True,
        False,
        False,
        True,
    ]


def test_a_very_strong_doublet_is_not_a_trough():
    clouds = [(15.0, v, 40) for v in (-200, -100, 0, 100, 200)]
    systems = find(mock.quasar(2.5, [("MgII", 1.2, clouds), ("CIV", 2.2, clouds)]), 2.5)
    assert named(systems) == [("CIV", 2.2), ("MgII", 1.2)]


def test_wide_carbon_is_not_taken_for_magnesium():
    # Its outer edges lie about as far apart as the lines of Mg II.
    clouds = [(14.6, v, 50) for v in (-130, 0, 130)]
    for seed in range(5):
        spectrum = mock.quasar(
            2.5, [("CIV", 2.2, clouds)], snr=7, seed=seed, wave_aa=mock.grid(4300, 5600)
        )
        assert named(find(spectrum, 2.5)) == [("CIV", 2.2)]


def test_wrong_spacings_find_a_pair_at_that_spacing_and_not_the_real_doublet():
    z = 5000.0 / 1302.1685 * np.exp(np.array([0.0, 635.0]) / mock.C_KMS) - 1
    pair = [("OI", z[0], [(14.8, 0, 40)]), ("OI", z[1], [(14.5, 0, 40)])]
    finder = Finder(sightline_of(mock.quasar(2.5, [*pair, ("CIV", 2.0, STRONG)]), 2.5), 1.0, 500.0)
    assert named(finder.systems()) == [("CIV", 2.0)]
    (wrong,) = finder.at_wrong_spacings()
    assert wrong.doublet.rest_aa * (1 + wrong.z) == pytest.approx(5000.0, abs=1.0)


def test_the_path_runs_from_the_forest_to_the_proximate_zone_around_gaps():
    wave_aa, flux, error = mock.quasar(2.5)
    error[(wave_aa > 4800) & (wave_aa < 4900)] = 0.0
    path_z = path.path_z(
        sightline_of((wave_aa, flux, error), 2.5), doublet("CIV"), 5000.0, EVERYWHERE
    )
    first, last = (
        3.5 * 1215.67 / 1548.204 * np.exp(1000 / mock.C_KMS),
        3.5 * np.exp(-5000 / mock.C_KMS),
    )
    expected = [[first, 4800 / 1550.781], [4900 / 1548.204, last]]
    np.testing.assert_allclose(1 + path_z, expected, atol=1e-3)


def test_the_absorption_distance_matches_quadrature_and_inverts():
    universe, path_z = FlatLambdaCDM(70, 0.31), np.array([[0.5, 1.0], [2.0, 4.0]])
    exact = [integrate.quad(lambda z: (1 + z) ** 2 / universe.efunc(z), *own)[0] for own in path_z]
    np.testing.assert_allclose(path.lengths(path_z, 0.31), exact, rtol=1e-9)
    shares = np.array([0.0, exact[0] / sum(exact) + 1e-12, 1.0])
    np.testing.assert_allclose(path.redshift_along(path_z, shares, 0.31), [0.5, 2.0, 4.0])


INTERVALS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted), max_size=5)


@given(INTERVALS, INTERVALS)
def test_intervals_behave_as_sets(one, other):
    def cells(intervals):
        return {cell for low, high in intervals for cell in range(int(low), int(high))}

    arrays = [np.reshape(own, (-1, 2)).astype(float) for own in (one, other)]
    assert cells(spans.overlap(*arrays)) == cells(one) & cells(other)
    assert cells(spans.without(*arrays)) == cells(one) - cells(other)


@given(
    st.integers(2, 400),
    st.sampled_from([0.0, -1.0, 1.0, 1e-19, 1e20]),
    st.sampled_from([0.0, 1e-6, 0.1, 30.0]),
    st.floats(0, 0.95),
)
def test_hopeless_spectra_give_no_error_and_no_run_of_absorbers(n_pixels, level, noise, masked):
    rng, wave_aa = np.random.default_rng(n_pixels), mock.grid(4500, 5000)[:n_pixels]
    error = np.where(rng.random(n_pixels) < masked, 0.0, (abs(level) or 1.0) * 0.1)
    flux = level + noise * error * rng.normal(size=n_pixels)
    with np.errstate(all="raise", under="ignore"):
        assert len(find((wave_aa, flux, error), 2.5)) <= 1


@pytest.mark.parametrize("fwhm_kms", [150.0, 30.0])
def test_magnesium_as_wide_as_a_trough_is_found_and_a_smooth_dip_is_not(fwhm_kms):
    rng, wave_aa = np.random.default_rng(0), mock.grid(4300, 7000, fwhm_kms / 2.2)
    clouds = [(rng.uniform(13, 14), v, 20) for v in np.linspace(-650, 650, 20)]
    # The second lies where an outflow of C IV might, so only its Fe II tells it.
    iron = ("FeII", 0.88, [(logn - 0.2, v, b) for logn, v, b in clouds])
    for z, more in ((1.3, []), (0.88, [iron])):
        how = {"fwhm_kms": fwhm_kms, "wave_aa": wave_aa}
        systems = find(mock.quasar(2.5, [("MgII", z, clouds), *more], **how), 2.5, fwhm_kms)
        assert named(systems) == [("MgII", z)]
        (system,) = systems
        window_kms = np.subtract(system.window_kms, mock.C_KMS * np.log1p(z))
        assert window_kms == pytest.approx([-800, 800], abs=170)
    _, flux, error = mock.quasar(2.5, **how)
    flux *= 1 - 0.5 * np.exp(-0.5 * (mock.C_KMS * np.log(wave_aa / 6400) / 1000) ** 2)
    assert find((wave_aa, flux, error), 2.5, fwhm_kms) == []


@pytest.mark.parametrize(
    ("kind", "n"), [((0.45, 1140, 1790, 18, 12), 6), ((3, 3700, 6300, 45, 30), 1)]
)
def test_oxygen_in_a_forest_is_pure_and_in_a_thin_one_nearly_complete(kind, n):
    z_qso, fwhm_kms, n_false, recovered = kind[0], kind[3], 0, []
    for seed in range(100, 100 + n):
        spectrum, truth = mock_forests.sightline(*kind, seed)
        sightline = sightline_of(spectrum, z_qso, fwhm_kms, ["OVI"])
        systems = Finder(sightline, 1.0, 500.0, ["OVI"]).systems()
        windows = np.reshape([s.window_kms for s in systems if s.doublet.ion == "OVI"], (-1, 2))
        z, snr = np.reshape([row[1:] for row in truth if row[0] == "OVI"], (-1, 2)).T
        holds = (windows[:, :1] < mock.C_KMS * np.log1p(z)) & (
            mock.C_KMS * np.log1p(z) < windows[:, 1:]
        )
        n_false += np.count_nonzero(~holds.any(axis=1))
        recovered += holds.any(axis=0)[snr > 5].tolist()
    assert n_false <= 1
    assert z_qso > 1 or np.mean(recovered) > 0.6


def test_iron_needs_its_further_lines():
    def iron(lines):
        wave_aa, flux, error = mock.quasar(2.0)
        flux *= mock.transmission(wave_aa, lines, 1.3, [(14.4, 0, 50)], 150.0)
        sightline = sightline_of((wave_aa, flux, 0.5 * error), 2.0)
        return named(Finder(sightline, 1.0, 500.0, ["FeII"]).systems())

    assert iron(mock.LINES["FeII"]) == [("FeII", 1.3)]
    assert iron(mock.LINES["FeII"][2::2]) == []


def test_no_path_lies_at_a_negative_redshift_or_in_our_own_lyman_alpha():
    spectrum, _ = mock_forests.sightline(0.2, 1140, 1790, 18, 12, 0)
    sightline = sightline_of(spectrum, 0.2, 18.0, ["OVI"])
    assert not path.path_z(sightline, doublet("MgII"), 0.0, EVERYWHERE).size
    path_z = path.path_z(sightline, doublet("OVI"), 0.0, EVERYWHERE)
    assert spans.inside(np.array([0.15, 1215.67 / 1031.93 - 1]), path_z).tolist() == [True, False]
