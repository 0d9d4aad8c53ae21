"""Purity and completeness of the search for the rarer doublets, in mock spectra with a forest.

    python benchmarks/search_forest.py [-n QUASARS] [--seed N] [--fit] [KIND ...]

The mocks are those of the tests, which share no code with the search. A system is `clear` if its
weaker line would have an S/N over 5 with no forest. With --fit, each system is fitted too.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from linenest.absorbers.infer.solve import Target
from linenest.finder.detect.find import Finder
from linenest.finder.detect.sightline import Sightline
from linenest.finder.options import SearchOptions
from linenest.finder.survey.quasar import fit_system
from linenest.io.resolution import Resolution
from linenest.io.spectrum import Spectrum

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "finder"))
import mock_forests

# The quasar's redshift, the wavelengths, the FWHM and the S/N per pixel.
KINDS = {
    "cos": (0.45, 1140.0, 1790.0, 18.0, 12.0),
    "echelle": (2.5, 3250.0, 6500.0, 10.0, 35.0),
    "xshooter": (3.0, 3700.0, 9000.0, 45.0, 30.0),
    "sdss": (2.9, 3650.0, 9000.0, 150.0, 12.0),
}
IONS = ("OVI", "NV", "AlIII", "FeII")


def measure(kind, args):
    z_qso, low_aa, high_aa, fwhm_kms, snr = KINDS[kind]
    counts, start = {ion: np.zeros(6) for ion in IONS}, time.process_time()
    for seed in range(args.seed, args.seed + args.n):
        spectrum, truth = mock_forests.sightline(z_qso, low_aa, high_aa, fwhm_kms, snr, seed)
        arm = replace(Spectrum.of("mock", *spectrum), resolution=Resolution.constant(fwhm_kms))
        sightline = Sightline.of([arm], z_qso, IONS)
        finder = Finder(sightline, 1.0, 500.0, IONS)
        systems = finder.systems()
        for ion in IONS:
            found = [system for system in systems if system.doublet.ion == ion]
            if args.fit:
                found = [system for system in found if is_confirmed(arm, system, z_qso)]
            true = np.reshape([(z, snr) for name, z, snr in truth if name == ion], (-1, 2))
            at_kms = mock_forests.C_KMS * np.log1p(true[:, 0])
            windows = np.reshape([system.window_kms for system in found], (-1, 2))
            holds = (windows[:, :1] < at_kms) & (at_kms < windows[:, 1:])
            is_clear = true[:, 1] > 5
            is_blind = np.array([not system.is_guided for system in found], bool)
            counts[ion] += [
                *(is_blind.sum(), holds[is_blind].any(axis=1).sum()),
                *((~is_blind).sum(), holds[~is_blind].any(axis=1).sum()),
                *(is_clear.sum(), holds.any(axis=0)[is_clear].sum()),
            ]
    print(f"{kind}: {(time.process_time() - start) / args.n:.2f} CPU s a quasar")
    for ion, row in counts.items():
        text = "blind {:g}, true {:g}; guided {:g}, true {:g}; "
        print(f"  {ion:6}", (text + "clear {:g}, found {:g}").format(*row))


def is_confirmed(arm, system, z_qso):
    target = Target(0, "", "", system.doublet.ion, system.z)
    return fit_system([arm], system, target, z_qso, SearchOptions().of_fits()) is not None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("-n", type=int, default=20)
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.kinds:
        measure(name, arguments)
