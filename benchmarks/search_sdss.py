"""The search on real SDSS and DESI quasars: its speed, what it finds, and injected doublets.

    python benchmarks/search_sdss.py speed|inject SPECTRA [-n COPIES] [--seed S]

SPECTRA is a folder with `spec-*.fits` and `desi_coadd-main-dark-9144.fits`. `inject` puts up to
three doublets, from the tests' SciPy model, anywhere on the path of each copy of each file.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from scipy import ndimage
from table import report

import linenest
from linenest.io.spectrum import read_arms

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "finder"))
import mock_quasars as mock

DESI = "desi_coadd-main-dark-9144.fits"
DESI_REDSHIFTS = {"39632936152072660": 1.937, "39632936152073654": 2.158}
MATCH_KMS, APART_KMS = 300.0, 10_000.0


def catalogue(folder):
    rows = [(path.stem, str(path), "", np.nan) for path in sorted(folder.glob("spec-*.fits"))]
    rows += [(name, str(folder / DESI), name, z) for name, z in DESI_REDSHIFTS.items()]
    return Table(rows=rows, names=("id", "spectrum", "target", "z_qso"))


def apart_kms(z, other_z):
    return mock.C_KMS * np.abs(np.log((1 + np.asarray(z)) / (1 + np.asarray(other_z))))


def speed(arguments):
    quasars = catalogue(arguments.spectra)
    linenest.search(quasars[1:2], workers=1, quiet=True)
    start = time.process_time()
    result = linenest.search(quasars, workers=1, quiet=True)
    each_s = (time.process_time() - start) / len(quasars)
    print(result)
    columns = "id ion z ew_rest ew_rest_err snr_strong snr_weak ln_odds proximate guided repeat"
    shown = result.absorbers[columns.split()]
    shown.round(4)
    shown.pprint_all()
    return report(
        "CPU time for a quasar, three ions", f"{each_s:.2f} s", "under 0.3 s", each_s < 0.3
    )


def draw(rng, arms, pieces):
    """Return some doublets, each as a row of the truth and its transmission in every arm."""
    drawn = []
    for ion in rng.permutation(np.unique(pieces["ion"])):
        own = pieces[pieces["ion"] == ion]
        piece = own[rng.choice(len(own), p=own["dX"] / own["dX"].sum())]
        z = rng.uniform(piece["z_min"], piece["z_max"])
        wave_aa = mock.LINES[ion][0][0] * (1 + z)
        if any(apart_kms(wave_aa, row["wave_aa"]) < APART_KMS for row, _ in drawn):
            continue
        components, kept, squares = mock.random_components(rng, rng.uniform(1.6, 3.2), ion), [], 0.0
        for arm in arms:
            fwhm_kms = float(arm.resolution.fwhm_kms(np.array(wave_aa)))
            strong, weak = (
                mock.transmission(arm.wave_aa, [line], z, components, fwhm_kms)
                for line in mock.LINES[ion]
            )
            squares += np.nansum(
                ((1 - weak) * ndimage.median_filter(arm.flux, 61) / arm.error) ** 2
            )
            kept.append(strong * weak)
        drawn.append(({"ion": ion, "z": z, "wave_aa": wave_aa, "snr": np.sqrt(squares)}, kept))
    return drawn


def write_copy(rng, quasar, arms, drawn, path):
    with fits.open(quasar["spectrum"]) as hdus:
        for index, arm in enumerate(arms):
            if quasar["target"]:
                row = list(hdus["FIBERMAP"].data["TARGETID"]).index(int(quasar["target"]))
                flux = hdus[f"{arm.name[-2]}_FLUX"].data[row]
            else:
                flux = hdus[1].data["FLUX"]
            kept = np.prod([own[index] for _, own in drawn], axis=0)
            lost = np.nan_to_num(arm.error) * np.sqrt(np.abs(1 - kept**2))
            flux[:] = flux * kept + lost * rng.normal(size=kept.size)
        hdus.writeto(path, output_verify="ignore")


def is_on_a_line(row, arms):
    """Say whether the spectrum already has a 4-sigma dip under either of a doublet's lines."""
    for arm in arms:
        dip = np.nan_to_num((ndimage.median_filter(arm.flux, 61) - arm.flux) / arm.error)
        snr = ndimage.uniform_filter1d(dip, 3) * np.sqrt(3)
        for line in mock.LINES[row["ion"]]:
            if np.any(snr[apart_kms(arm.wave_aa, line[0] * (1 + row["z"])) < MATCH_KMS] > 4):
                return True
    return False


def matches(rows, others):
    """Return which of the rows have a counterpart among the others."""
    same = (rows["id"][:, None] == others["id"]) & (rows["ion"][:, None] == others["ion"])
    return np.any(same & (apart_kms(rows["z"][:, None], others["z"]) < MATCH_KMS), axis=1)


def inject(arguments):
    quasars, rng = catalogue(arguments.spectra), np.random.default_rng(arguments.seed)
    truth, copies, known = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        for quasar in quasars:
            plain = linenest.search(Table(quasar), workers=1, quiet=True)
            arms = read_arms(quasar["spectrum"], target=quasar["target"] or None)
            for name in (f"{quasar['id']}-{copy}" for copy in range(arguments.n)):
                drawn = draw(rng, arms, plain.path)
                write_copy(rng, quasar, arms, drawn, path := f"{folder}/{name}.fits")
                copies.append(dict(quasar) | {"id": name, "spectrum": path})
                truth += [
                    row | {"id": name, "on_line": is_on_a_line(row, arms)} for row, _ in drawn
                ]
                known += [{"id": name, "ion": row["ion"], "z": row["z"]} for row in plain.absorbers]
        found = linenest.search(Table(copies), workers=1, quiet=True).absorbers
    truth, found = Table(truth), found[found["status"] != "failed"]
    truth["found"], is_clear = matches(truth, found), truth["snr"] > 5
    print("Missed:", *truth[is_clear & ~truth["found"]].pformat(), sep="\n")
    new = found[matches(found, truth) | ~matches(found, Table(known))]
    is_true = matches(new, truth)
    print("False:", *new["id", "ion", "z", "ln_odds", "guided"][~is_true].pformat(), sep="\n")
    shares = {
        "Recovered, weaker line over 5 sigma": truth["found"][is_clear],
        "  of those not on a real line": truth["found"][is_clear & ~truth["on_line"]],
        "Purity of what the injections add": is_true,
    }
    is_sure = new["status"] == "detected"
    sure = matches(truth, found[found["status"] == "detected"])[is_clear]
    print(f"Without the ambiguous rows: {sure.sum()} of {sure.size} recovered, and", end=" ")
    print(f"{is_true[is_sure].sum()} of {is_sure.sum()} true")
    met = [
        report(what, f"{own.sum()} of {own.size} = {own.mean():.1%}", "95%", own.mean() >= 0.95)
        for what, own in shares.items()
    ]
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "inject"))
    parser.add_argument("spectra", type=Path)
    parser.add_argument("-n", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parsed = parser.parse_args()
    sys.exit(not {"speed": speed, "inject": inject}[parsed.what](parsed))
