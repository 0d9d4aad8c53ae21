"""A mock survey with a known dN/dX, searched, corrected for completeness and compared.

    python benchmarks/search_mock_survey.py [-n QUASARS] [--completeness N] [-o RESULT.h5]

The quasars are SDSS-like, at z from 2.2 to 3.4 with an S/N of 4 to 20. Their C IV and Mg II systems
come from the tests' SciPy model, not from the profiles that the search injects, and each Mg II
system has Fe II. There are also unrelated lines, and sky lines whose residuals exceed their errors.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "finder"))
import mock_quasars as mock

DNDX = {"CIV": 1.5, "MgII": 0.6}  # of any width
LIMITS_AA = {"CIV": (0.3, 0.6), "MgII": (0.5, 1.0)}
LOG_DEPTHS_KMS = (1.2, 3.0)
Z_GRID = np.linspace(0.0, 4.0, 400)
X_GRID = np.cumsum((1 + Z_GRID) ** 2 / FlatLambdaCDM(70, 0.3).efunc(Z_GRID)) * Z_GRID[1]
FWHM_KMS, MATCH_KMS = 150.0, 400.0


def components_of(rng, ion):
    return mock.random_components(rng, rng.triangular(LOG_DEPTHS_KMS[0], *LOG_DEPTHS_KMS), ion)


def make_quasar(rng):
    z_qso, systems = rng.uniform(2.2, 3.4), []
    for ion, rate in DNDX.items():
        length = np.interp(z_qso, Z_GRID, X_GRID)
        for z in np.interp(rng.uniform(0, length, rng.poisson(rate * length)), X_GRID, Z_GRID):
            systems.append((ion, z, components := components_of(rng, ion)))
            if ion == "MgII":
                systems.append(("FeII", z, components - [rng.uniform(0.0, 0.8), 0, 0]))
    systems += [("OI", z, components_of(rng, "OI")) for z in rng.uniform(2.0, 6.0, 3)]
    snr = np.exp(rng.uniform(np.log(4), np.log(20)))
    wave_aa, flux, error = mock.quasar(z_qso, systems, snr=snr, fwhm_kms=FWHM_KMS, seed=rng)
    for centre in rng.uniform(0.7, 1.0, 40) * wave_aa.size:
        sky = rng.uniform(1, 3) * error * np.exp(-0.5 * (np.arange(wave_aa.size) - centre) ** 2)
        flux += sky * (rng.normal(size=sky.size) + rng.normal())
        error = np.hypot(error, sky)
    return z_qso, (wave_aa, flux, error), systems


def main(n, completeness, seed, output):
    rng, rows, truth = np.random.default_rng(seed), [], {}
    with tempfile.TemporaryDirectory() as folder:
        for name in map(str, range(n)):
            z_qso, spectrum, truth[name] = make_quasar(rng)
            rows.append((name, mock.save(f"{folder}/{name}.txt", spectrum), z_qso))
        quasars = Table(rows=rows, names=("id", "spectrum", "z_qso"))
        options = {"ion": list(DNDX), "fwhm": FWHM_KMS, "injected_ew": (0.15, 3.0)}
        result = linenest.search(
            quasars, output, 1, overwrite=True, completeness=completeness, **options
        )
    print(result)
    met, found, path = [], result.absorbers, result.path
    for ion, rate in DNDX.items():
        widths_aa = np.array(
            [mock.equivalent_width_aa(ion, components_of(rng, ion)) for _ in range(4000)]
        )
        drawn_aa = np.array(
            [
                mock.equivalent_width_aa(ion, components)
                for piece in path[path["ion"] == ion]
                for own, z, components in truth[piece["id"]]
                if own == ion and piece["z_min"] < z < piece["z_max"]
            ]
        )
        for least_aa in LIMITS_AA[ion]:
            known, got = rate * np.mean(widths_aa > least_aa), result.dndx(ion, least_aa)
            print(f"{got}; the systems drawn give {np.sum(drawn_aa > least_aa) / got.path_dx:.3f}")
            measured, is_met = (
                f"{got.dndx:.3f} +- {got.dndx_err:.3f}",
                abs(got.dndx - known) < 2 * got.dndx_err,
            )
            met.append(
                report(f"dN/dX of {ion} over {least_aa} A", measured, f"{known:.3f}", is_met)
            )
        counted = found[found["in_sample"] & (found["ion"] == ion)]
        n_false = sum(
            not any(
                own == ion and abs(z - row["z"]) < MATCH_KMS / mock.C_KMS * (1 + z)
                for own, z, _ in truth[row["id"]]
            )
            for row in counted
        )
        wrong = result.false_positives
        n_told = np.sum(wrong["in_sample"] & (wrong["ion"] == ion)) / 2
        print(f"{n_false} of {len(counted)} {ion} systems are false; wrong spacings say {n_told}")
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=200)
    parser.add_argument("--completeness", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", dest="output", type=Path)
    sys.exit(not main(**vars(parser.parse_args())))
