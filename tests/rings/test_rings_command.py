"""`linenest rings` and `fit_rings`: files in, results out, and bad input."""

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.table import Table
from ring_samples import VSYS, angle_between, disc, fit, noise, smooth, write

import linenest
from linenest.cli import run
from linenest.rings.results import RingFit


@pytest.fixture
def field(tmp_path):
    return write(tmp_path / "field.fits", disc()[0] + noise())


def test_the_command_writes_the_documented_file(field, tmp_path, capsys):
    output = tmp_path / "out.h5"
    flags = ["--ring-width", "40", "--fix", "inc=55", "--fix", "vsys=800", "--prior", "pa=50,5"]
    assert run(["rings", str(field), "-o", str(output), *flags]) == 0
    assert "inc 55.00" in capsys.readouterr().out
    with h5py.File(output) as file:
        attributes = dict(file["rings"].attrs)
    assert attributes["converged"]
    assert (attributes["vsys"], attributes["inc_err"]) == pytest.approx((VSYS, 0))
    assert attributes["pa"] == pytest.approx(50, abs=0.3)
    table = Table.read(output, path="rings/table")
    np.testing.assert_allclose(table["radius_arcsec"], np.arange(20, 280, 40))
    assert table["vrot_receding_err"].unit == u.km / u.s
    assert run(["rings", str(field), "-o", str(output)]) == 2
    assert run(["rings", str(field), "-o", str(field), "--overwrite"]) == 2


def test_a_result_survives_saving_and_can_be_drawn(field, tmp_path):
    result = linenest.fit_rings(field, beam=(30, 20, 10), pa_order=1, fix={"inc": 55 * u.deg})
    result.save(tmp_path / "out.h5")
    loaded = linenest.load(tmp_path / "out.h5")
    assert repr(loaded) == repr(result)
    assert loaded.options == result.options
    np.testing.assert_array_equal(loaded.model_field(), result.model_field())
    np.testing.assert_array_equal(loaded.table["vrot"], result.table["vrot"])
    assert loaded.plot(tmp_path / "figure.png").axes[0].get_title() == "Field"
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_a_failed_fit_survives_saving(tmp_path):
    with h5py.File(tmp_path / "out.h5", "w") as file:
        fit(disc(radius=20)[0]).write(file)
        found = RingFit.read(file)
    assert "Too few pixels" in repr(found)
    assert np.isnan(found.pa)
    assert len(found.table) == 0


def test_blanks_units_and_infinite_errors_change_nothing(tmp_path):
    velocity = (disc()[0] + noise()).astype(np.float32)
    error = np.full(velocity.shape, 2.0)
    error[30, 25:35] = np.inf
    clean = linenest.fit_rings(write(tmp_path / "a.fits", np.where(error > 2, np.nan, velocity)))
    untidy = linenest.fit_rings(
        write(tmp_path / "b.fits", np.nan_to_num(1e3 * velocity, nan=-999), "m/s"),
        errors=write(tmp_path / "errors.fits", error),
    )
    for name in ("x0", "vsys", "pa", "inc"):
        tolerance = 0.2 * getattr(clean, f"{name}_err")
        assert getattr(untidy, name) == pytest.approx(getattr(clean, name), abs=tolerance)


def test_an_intensity_map_sharpens_the_inclination(tmp_path, capsys):
    velocity, radius = disc(inc=60, radius=130, curve=lambda radius: 150 * np.tanh(radius / 30))
    gas = np.where(np.isfinite(velocity), np.exp(-radius / 70), 0)
    seen = smooth(gas * np.nan_to_num(velocity)) / np.where(smooth(gas) > 0.02, smooth(gas), np.nan)
    field = write(tmp_path / "mom1.fits", 1e3 * (seen + noise(rms=1, beams=1)), "METR/SEC")
    column = write(tmp_path / "nhi.fits", 1e22 * smooth(gas), "cm-2")
    command = ["rings", str(field), "--beam", "30", "30", "0", "--overwrite", "--intensity"]
    assert run([*command, str(column), "-o", str(tmp_path / "out.h5")]) == 0
    found = linenest.load(tmp_path / "out.h5")
    assert found.inc == pytest.approx(60, abs=2)
    assert found.inc_err < 0.7 * linenest.fit_rings(field, beam=(30, 30, 0)).inc_err
    assert run([*command, str(column), "-o", str(column)]) == 2
    assert run([*command, str(field), "-o", str(tmp_path / "out.h5")]) == 2
    assert "mom1.fits: it holds velocities" in capsys.readouterr().err
    assert "is not used" in linenest.fit_rings(field, intensity=column).notes[0]


def test_too_few_pixels_are_refused_and_leave_no_file(tmp_path, capsys):
    field = write(tmp_path / "tiny.fits", disc(radius=20)[0])
    assert run(["rings", str(field), "-o", str(tmp_path / "out.h5")]) == 2
    assert "tiny.fits: Too few pixels" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [field]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": "tilt=3"}, "names no ring parameter"),
        ({"fix": "inc=95"}, "out of range"),
        ({"fix": "inc=nan"}, "cannot be read"),
        ({"prior": "inc=60"}, "MEAN,SIGMA"),
        ({"prior": "inc=70:50"}, "no width"),
        ({"fix": "pa=3", "prior": "pa=3,1"}, "twice"),
        ({"ring_width": 0}, "greater than 0"),
    ],
)
def test_bad_options_are_named(field, options, message):
    with pytest.raises(linenest.InputError, match=message):
        linenest.fit_rings(field, **options)


def fit_co_field(shared_data, name, **options):
    velocity, errors = (shared_data / "fields" / f"{name}_{kind}.fits" for kind in ("vel", "err"))
    return linenest.fit_rings(velocity, errors=errors, **options)


@pytest.mark.parametrize(("name", "vsys", "pa"), [("ngc4451", 849, 178), ("ngc4701", 725, 230)])
def test_co_fields_agree_with_their_paper(shared_data, name, vsys, pa):
    """Cooke et al. (2022) give relativistic velocities, 1 km/s above the maps' radio ones.

    Both of their inclinations are 49 +- 3 degrees.
    """
    found = fit_co_field(shared_data, name)
    assert found.trustworthy
    assert found.vsys + 1 == pytest.approx(vsys, abs=6)
    assert angle_between(found.pa, pa) < 5
    assert found.inc == pytest.approx(49, abs=np.hypot(3, found.inc_err))


@pytest.mark.parametrize(
    ("name", "fix"),
    [("ngc4451", {}), ("ngc4701", {"smearing": 0}), ("ngc4701", {})],
)
def test_co_inclinations_are_within_five_degrees_of_their_papers(shared_data, name, fix):
    assert fit_co_field(shared_data, name, fix=fix).inc == pytest.approx(49, abs=5)
