"""Damped H I put into real forests.

    python benchmarks/absorber_damped.py SPECTRA [-n FITS] [--seed S]

SPECTRA is a folder with the quasars below. Each line has a log N from 20 to 21.3, and lies at
random in the forest, away from the quasar's own damped lines. The noise that it hides is put back.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from table import report

import linenest
from linenest.io.spectrum import read_arms

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "absorbers"))
import absorber_twin as twin

# The FWHM in km/s, the quasar's redshift, and the observed Angstrom between which lines are put.
FORESTS = {
    "q0002-422.txt.gz": (6.0, 2.767, 3950, 4480),
    "um184_mage_flux.fits": (60.0, 3.02, 4500, 4760),
    "phl957.txt.gz": (45.0, 2.69, 4170, 4400),
    "spec-3655-55240-0388.fits": (160.0, 2.624, 3820, 4310),
    "spec-3655-55240-0114.fits": (160.0, 2.683, 3870, 4380),
}


def injected(folder, n, seed):
    """Yield each forest's name, an arm with a damped line, its z and log N, and the options."""
    rng = np.random.default_rng(seed)
    for name, (fwhm_kms, z_qso, low_aa, high_aa) in FORESTS.items():
        (arm,) = read_arms(folder / name)
        for _ in range(n // len(FORESTS)):
            z, logn = rng.uniform(low_aa, high_aa) / 1215.67 - 1, rng.uniform(20.0, 21.3)
            passed = np.exp(-twin.depth(arm.wave_aa, twin.LINES["HI"][:1], z, [(logn, 0, 30)]))
            lost = np.nan_to_num(arm.error) * np.sqrt(1 - passed**2)
            flux = arm.flux * passed + lost * rng.normal(size=passed.size)
            yield name, replace(arm, flux=flux), z, logn, {"fwhm": fwhm_kms, "z_qso": z_qso}


def main(spectra, n, seed):
    rows, start = [], time.process_time()
    for name, arm, z, logn, options in injected(spectra, n, seed):
        row = linenest.fit_absorber(arm, "HI", z, lines="1215", **options).absorbers[0]
        rows.append((name, *(row[f"logn_total{end}"] - logn for end in ("", "_lo", "_hi"))))
    names, offset, low, high = map(np.array, zip(*rows, strict=True))
    for name, chosen in [*((name, names == name) for name in FORESTS), ("all", names != "")]:
        print(
            f"{name:26} mean {offset[chosen].mean():+.3f}, rms {offset[chosen].std():.3f}, "
            f"half-width {np.median((high - low)[chosen]) / 2:.3f}; "
            f"truth under the interval in {np.mean(low[chosen] > 0):.0%}, over it in "
            f"{np.mean(high[chosen] < 0):.0%}"
        )
    print(f"{(time.process_time() - start) / len(rows):.2f} CPU s a fit")
    return report("Mean offset", f"{offset.mean():+.3f} dex", "0.04", abs(offset.mean()) < 0.04)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spectra", type=Path)
    parser.add_argument("-n", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(not main(**vars(parser.parse_args())))
