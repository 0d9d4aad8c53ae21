"""Multiplets in real spectra, against published fits and direct sums.

    python benchmarks/line_real.py FOLDER

FOLDER holds `l1688/`, with the NH3 (1,1) spectra and `fits.csv` of SpandanCh/L1688_2-cmp_ltr, and
`shoc579_sdss.fits`, the SDSS spectrum 0358-51818-0504. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from table import report

import linenest

# Our name, the pipeline's, and in the rest frame the ends of the sum and of the line-free sides.
SUMS = {
    "halpha": [
        ("Halpha", "H_alpha", (6555, 6577), (6480, 6510, 6625, 6655)),
        ("NII6583", "[N_II] 6583", (6578, 6593), (6480, 6510, 6625, 6655)),
        ("SII6716", "[S_II] 6716", (6710, 6725.5), (6692, 6708, 6748, 6768)),
        ("SII6731", "[S_II] 6730", (6725.5, 6741), (6692, 6708, 6748, 6768)),
    ],
    "oiii": [
        ("Hbeta", "H_beta", (4851, 4875), (4800, 4838, 4886, 4912)),
        ("OIII4959", "[O_III] 4959", (4948, 4973), (4932, 4944, 5040, 5070)),
        ("OIII5007", "[O_III] 5007", (4996, 5021), (4932, 4944, 5040, 5070)),
    ],
}


def ammonia(folder):
    for row in Table.read(folder / "fits.csv"):
        data, header = fits.getdata(folder / f"{row['region']}_11.fits", header=True)
        frequency = WCS(header).spectral.wcs_pix2world(np.arange(data.size), 0)[0] * u.Hz
        fit = linenest.fit_profile(frequency, data.ravel(), line="NH3-11", max_components=1)
        apart, ratio = (
            fit.record["velocity"][0] - row["v"],
            fit.record["dispersion"][0] / row["sigma"],
        )
        is_met = abs(apart) < 0.02 and abs(ratio - 1) < 0.1
        yield report(row["region"], f"{apart:+.4f} km/s, width x {ratio:.3f}", "0.02, 10%", is_met)


def galaxy(path):
    data, theirs = Table.read(path, "COADD"), Table.read(path, "SPZLINE")
    theirs = dict(
        zip(np.char.strip(theirs["LINENAME"].astype(str)), theirs["LINEAREA"], strict=True)
    )
    wave_aa, flux = 10 ** np.array(data["loglam"], float), np.array(data["flux"], float)
    noise = np.where(data["ivar"] > 0, data["ivar"], np.nan) ** -0.5
    for line, sums in SUMS.items():
        fit = linenest.fit_profile(wave_aa * u.AA, flux, noise=noise, line=line, quiet=True)
        ours, rest_aa = dict(fit.lines.iterrows("name", "value")), wave_aa / (1 + fit.options.z)
        for name, their_name, ends, sides in sums:
            is_side, inside = np.digitize(rest_aa, sides) % 2 == 1, np.digitize(rest_aa, ends) == 1
            left = flux - np.polyval(np.polyfit(rest_aa[is_side], flux[is_side], 1), rest_aa)
            ratio = ours[name] / np.sum((left * np.gradient(wave_aa))[inside])
            measured = f"{ratio:.3f} sum, {ours[name] / theirs[their_name]:.3f} pipeline"
            yield report(f"SHOC 579, {name}", measured, "10% of the sum", abs(ratio - 1) < 0.1)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    met = [*ammonia(folder / "l1688"), *galaxy(folder / "shoc579_sdss.fits")]
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
