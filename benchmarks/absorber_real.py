"""Absorbers in real spectra: published systems, empty windows and injected doublets.

    python benchmarks/absorber_real.py cases|low_ions|joint|blank|inject DATA [-n FITS] [-o OUT.h5]

DATA holds `spectra/`, with the X-shooter spectra of four XQR-30 quasars and of Q1313+1441, and
`catalogues/xqr30_cases.csv`, with the C IV and Mg II systems of Davies et al. (2023) in them.
`catalogues/xqr30_low_ions.csv` lists that paper's low ions in two more quasars. Published columns
are compared under Morton's f-values.
Blank and injected windows lie at random redward of Lyman-alpha emission, at least 500 km/s from
the listed systems of their ion. They use the default window, and no other line is avoided.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table

import linenest
from linenest.io.spectrum import read_arms

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

Q1313 = {"FeII": 15.36, "MgI": 13.04, "CrII": 13.77, "ZnII": 13.15}  # from VoigtFit's example
INJECTED_LOGN = {"CIV": (13.1, 14.0), "MgII": (12.4, 13.2)}


def read_cases(data):
    table = Table.read(data / "catalogues" / "xqr30_cases.csv")
    table["spectrum"] = [str(data / "spectra" / name) for name in table["spectrum"]]
    return table


def timed_survey(table, output, **options):
    linenest.fit_survey(table[:1], workers=1, quiet=True)
    start = time.process_time()
    result = linenest.fit_survey(table, output, workers=1, quiet=True, overwrite=True, **options)
    return result.absorbers, (time.process_time() - start) / len(table)


def cases(arguments):
    table = read_cases(arguments.data)
    compare(table, table["clean"] == "true", 0.1, arguments.output)


def low_ions(arguments):
    table = Table.read(arguments.data / "catalogues" / "xqr30_low_ions.csv")
    table["spectrum"] = [cell.replace("..", str(arguments.data)) for cell in table["spectrum"]]
    compare(table, np.ones(len(table), bool), 0.15, arguments.output)


def compare(table, is_clean, tolerance_dex, output):
    rows, seconds = timed_survey(table, output, f_values="morton")
    offset = rows["logn_total"] - table["logn_total"]
    own_error = np.where(offset > 0, rows["logn_total_lo"], rows["logn_total_hi"])
    error = np.hypot(own_error - rows["logn_total"], np.ma.filled(table["logn_total_err"], 0.0))
    is_found = rows["n_components"] > 0
    agrees = is_found & (np.abs(offset) <= np.maximum(tolerance_dex, 2.0 * error))
    is_under = (rows["status"] == "upper_limit") & (offset > 0)
    for index in np.flatnonzero(~agrees):
        case, row = table[index], rows[index]
        print(
            f"{index:3} {'clean' if is_clean[index] else '':5} {Path(case['spectrum']).stem} "
            f"{case['ion']:4} {case['z']:.4f}: {case['logn_total']:.2f} +- "
            f"{case['logn_total_err']} published; {row['status']} {row['logn_total']:.2f} "
            f"({row['logn_total_lo']:.2f} to {row['logn_total_hi']:.2f}), p {row['p_detect']:.3f}, "
            f"scale {row['error_scale']:.1f}, flags {row['flags']}, saturated {row['saturated']}"
        )
    for name, chosen in (("clean", is_clean), ("other", ~is_clean))[: 2 - int(is_clean.all())]:
        print(
            f"{name}: of {chosen.sum()}, {np.sum(is_found & chosen)} hold a fit "
            f"({np.sum(chosen & (rows['status'] == 'ambiguous'))} ambiguous) and "
            f"{np.sum(agrees & chosen)} agree, with a median offset of "
            f"{np.median(offset[is_found & chosen]):+.3f} dex; {np.sum(is_under & chosen)} more "
            "are limits above the published value"
        )
    print(f"{seconds:.3f} CPU s a system, reading included")


def joint(arguments):
    arms = [arguments.data / "spectra" / f"q1313+1441_{arm}.txt.gz" for arm in ("uvb", "vis")]
    start = time.process_time()
    result = linenest.fit_absorber(
        arms, list(Q1313), 1.7941, arguments.output, fwhm=[37, 25.4], overwrite=True
    )
    print(result, f"{time.process_time() - start:.1f} CPU s", sep="\n")
    for row in result.absorbers:
        print(f"{row['ion']}: {row['logn_total'] - Q1313[row['ion']]:+.3f} dex from VoigtFit")


def random_windows(data, n, seed):
    """Return catalogue rows, evenly spread in velocity over what each quasar shows of each ion."""
    table, rng, rows = read_cases(data), np.random.default_rng(seed), []
    while len(rows) < n:
        case, ion = table[rng.integers(len(table))], rng.choice(["CIV", "MgII"])
        (blue_aa, *_), (red_aa, *_) = twin.LINES[ion]
        least_aa = 1215.67 * 1.01 * (1 + case["z_qso"])
        wave_aa = np.exp(rng.uniform(*np.log([least_aa, blue_aa * (1 + case["z_qso"])])))
        z, quasar = wave_aa / blue_aa - 1, case["spectrum"][:-9]
        listed = table["z"][
            np.strings.startswith(table["spectrum"], quasar) & (table["ion"] == ion)
        ]
        is_far = np.all(twin.C_KMS * np.abs(np.log((1 + listed) / (1 + z))) > 500)
        if is_far and case["spectrum"].endswith("VIS.fits") == (red_aa * (1 + z) < 10_100):
            rows.append({name: case[name] for name in ("spectrum", "fwhm_kms", "z_qso")})
            rows[-1] |= {"ion": str(ion), "z": z}
    return Table(sorted(rows, key=lambda row: row["spectrum"]))


def blank(arguments):
    table = random_windows(arguments.data, arguments.n, [arguments.seed, 1])
    rows, seconds = timed_survey(table, arguments.output)
    for row in rows[rows["status"] == "detected"]:
        print(
            f"{row['system']:3} {Path(table['spectrum'][row['system']]).stem} {row['ion']} at "
            f"{row['z']:.4f}: log N {row['logn_total']:.2f}, p {row['p_detect']:.4f}"
        )
    print(
        *(f"{n} {s}" for s, n in zip(*np.unique(rows["status"], return_counts=True), strict=True))
    )
    print(f"{seconds:.3f} CPU s each")


def inject(arguments):
    rng, rows, truths = np.random.default_rng([arguments.seed, 2]), [], []
    noise = np.random.default_rng([arguments.seed, 4])  # replaces what the lines multiply away
    for place in random_windows(arguments.data, arguments.n, [arguments.seed, 3]):
        ion, z, fwhm_kms = place["ion"], place["z"], place["fwhm_kms"]
        low, high = INJECTED_LOGN[ion]
        truth = rng.uniform([low, -80, 10], [high, 80, 35], (rng.integers(1, 3), 3))
        (arm,) = read_arms(place["spectrum"])
        flux, grid_aa = arm.flux.copy(), twin.pixel_grid(ion, z, 10.0, 600)
        near = slice(*np.searchsorted(arm.wave_aa, grid_aa[[0, -1]]))
        passed = twin.observe(arm.wave_aa[near], twin.LINES[ion], z, truth, fwhm_kms, 2.0)
        lost = np.nan_to_num(arm.error[near]) * np.sqrt(np.abs(1 - passed**2))
        flux[near] = flux[near] * passed + lost * noise.normal(size=passed.size)
        options = {"fwhm": fwhm_kms, "z_qso": place["z_qso"]}
        try:
            rows.append(
                linenest.fit_absorber(replace(arm, flux=flux), ion, z, **options).absorbers[0]
            )
        except linenest.InputError:  # an opaque band of the air
            continue
        truths.append(np.log10(np.sum(10 ** truth[:, 0])))
    rows, truths = Table(rows=rows, names=rows[0].colnames), np.array(truths)
    is_found = rows["status"] == "detected"
    under, over = (
        (truths < rows["logn_total_lo"])[is_found],
        (truths > rows["logn_total_hi"])[is_found],
    )
    print(f"{is_found.sum()} of {len(rows)} detected. The truth is inside the 16th to 84th")
    print(f"percentiles in {np.mean(~(under | over)):.1%}, under in {under.mean():.1%} and over in")
    print(
        f"{over.mean():.1%}. It is above {np.sum((truths > rows['logn_limit'])[~is_found])} limits."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tests = {test.__name__: test for test in (cases, low_ions, joint, blank, inject)}
    parser.add_argument("test", choices=tests)
    parser.add_argument("data", type=Path)
    parser.add_argument("-n", type=int, default=400)
    parser.add_argument("-o", "--output")
    parser.add_argument("--seed", type=int, default=0)
    parsed = parser.parse_args()
    tests[parsed.test](parsed)
