"""A blind search of XQR-30 quasars, against the catalogue of Davies et al. (2023).

    python benchmarks/search_xqr30.py DATA [-o RESULT.h5]

DATA has `spectra/`, `catalogues/xqr30_cases.csv` and `catalogues/xqr30_components.csv`. The S/N of
a published line is that of its published components, under the file's own errors.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table, unique
from table import report

import linenest

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "finder"))
import mock_quasars as mock

SLACK_KMS = 50.0


def quasar_of(names):
    return np.array([name.partition("_")[0] for name in names])


def velocity_kms(z, centre):
    return mock.C_KMS * np.log((1 + np.asarray(z)) / (1 + centre))


def line_snrs(data, case, components):
    spectrum = fits.getdata(data / "spectra" / case["spectrum"])[0]
    wave_aa, flux, error = (spectrum[name].astype(float) for name in ("WAVE", "FLUX", "ERROR"))
    is_own = (components["spectrum"] == case["spectrum"]) & (components["ion"] == case["ion"])
    own = components[is_own & np.isclose(components["z_system"], case["z"], rtol=0, atol=1e-5)]
    sources = np.column_stack([own["logn"], velocity_kms(own["z"], case["z"]), own["b_kms"]])
    for line in mock.LINES[case["ion"]]:
        near = (np.abs(velocity_kms(wave_aa / line[0] - 1, case["z"])) < 1000) & (error > 0)
        kept = mock.transmission(wave_aa, [line], case["z"], sources, case["fwhm_kms"])[near]
        yield np.linalg.norm((1 - kept) * np.median(flux[near]) / error[near])


def main(data, output):
    cases, published = (
        Table.read(data / "catalogues" / f"xqr30_{name}.csv") for name in ("cases", "components")
    )
    arms = unique(cases["spectrum", "z_qso", "fwhm_kms"])
    arms["id"] = quasar_of(arms["spectrum"])
    arms["spectrum"] = [str(data / "spectra" / name) for name in arms["spectrum"]]
    start = time.process_time()
    result = linenest.search(arms, output, workers=1, overwrite=True, quiet=True)
    print(f"{result}\n{time.process_time() - start:.0f} s of CPU")

    found, components = result.absorbers, result.components
    is_published, recovered = np.zeros(len(found), bool), []
    for case, quasar in zip(cases, quasar_of(cases["spectrum"]), strict=True):
        v_kms = velocity_kms(components["z"], case["z"])
        is_own = (found["id"][components["system"]] == quasar) & (components["ion"] == case["ion"])
        is_own &= (case["vmin_kms"] - SLACK_KMS < v_kms) & (v_kms < case["vmax_kms"] + SLACK_KMS)
        is_published[components["system"][is_own]] = True
        recovered.append(is_own.any())
    cases["found"] = recovered
    cases["strong"], cases["weak"] = np.round(
        [[*line_snrs(data, own, published)] for own in cases], 1
    ).T
    clean = cases[cases["clean"] == "true"]
    print("Clean, and missed:")
    clean["spectrum", "ion", "z", "strong", "weak"][~clean["found"]].pprint_all()
    print("Found, and not among the cases (which have no Si IV):")
    others = found[
        "id", "ion", "z", "ew_rest", "snr_strong", "snr_weak", "ln_odds", "guided", "group"
    ]
    others["at_a_case"] = np.isin(found["group"], found["group"][is_published])
    others.round(4)
    others[~is_published].pprint_all()
    samples = {
        "Clean, both lines over 5 sigma": clean[np.minimum(clean["strong"], clean["weak"]) > 5],
        "Clean, the doublet over 5 sigma": clean[np.hypot(clean["strong"], clean["weak"]) > 5],
        "Clean, the published N over 5 sigma": clean[clean["logn_total_err"] < 0.2 / np.log(10)],
    }
    met = [
        report(what, f"{sum(own['found'])} of {len(own)}", "90%", np.mean(own["found"]) >= 0.9)
        for what, own in samples.items()
    ]
    print(f"All cases: {sum(recovered)} of {len(cases)}")
    return met[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", dest="output", type=Path)
    sys.exit(not main(**vars(parser.parse_args())))
