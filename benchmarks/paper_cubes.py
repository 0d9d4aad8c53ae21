"""The mock cubes of Oh, Staveley-Smith & For (2019), section 3, and other tests of the bulk field.

    python benchmarks/paper_cubes.py [paper] [crowded] [dispersion] [real --data FOLDER]

Results and figures go to `--output`. Decompositions found there are kept, and only classified
again. The exit status is 1 if a target is missed. `--quick` only shows that the script works.
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from table import report

import linenest

BEAMS_ACROSS = (4, 6, 7, 8, 9, 10, 11, 12, 16)
INCLINATIONS = (10, 20, 30, 40, 50, 60, 85, 88, 90)
VMAX_KMS = {"solid": 60, "rising": 120, "flat": 200}
CHANNEL_KMS, BEAM_ARCSEC, PIXELS_PER_BEAM = 4.0, 30.0, 3
PAPER_GAS = {"cold_share": 0.7, "warm_share": 0.7, "max_shift": 5, "patch_beams": 0}
QUANTITIES = {
    "baseline": r"$\Delta b_0$ / rms",
    "peak": r"$\Delta a$ / rms",
    "dispersion": r"$\Delta\sigma$ / channel",
    "velocity": r"$\Delta\mu$ / channel",
}
CLASSES = ("bulk", "cold", "warm")
CROWDED = {
    "displaced gas over 40%": {"displaced_share": 0.4},
    "foreground over the field": {"foreground_snr": 30},
    "foreground at vsys": {"foreground_snr": 30, "foreground_kms": 0},
    "brighter companion": {"companion_snr": 40},
    "all three": {"displaced_share": 0.4, "foreground_snr": 30, "companion_snr": 40},
}
# vsys, pa and inc: FAT's model of its test cube, and the starting values of BBarolo's example.
PUBLISHED = {"ngc2903": (556.4, 202.3, 69.0), "ngc2403": (132.8, 123.7, 60.0)}


def fitted(source, name: str, arguments: argparse.Namespace, mask=None):
    path = arguments.output / f"{name.replace(' ', '-')}.h5"
    if path.exists():
        return linenest.classify(path, cube=source, quiet=True)
    return linenest.fit_cube(source, path, mask, arguments.workers, quiet=True)


def turn_deg(angle: float) -> float:
    return (angle + 180) % 360 - 180


def median(values) -> float:
    return np.nanmedian(values) if np.isfinite(values).any() else np.nan


def paper_cases() -> list[dict]:
    """Vary size, inclination and S/N in turn over the paper's table 1; one more disc is warped."""
    sizes = [
        (curve, beams, inc, 8)
        for curve, inc in (("solid", 50), ("rising", 40), ("flat", 60))
        for beams in BEAMS_ACROSS
    ]
    tilts = [(*disc, inc, 8) for disc in (("rising", 12), ("flat", 16)) for inc in INCLINATIONS]
    depths = [(curve, 12, 60, snr) for curve in ("solid", "flat") for snr in (2, 4, 16)]
    names = ("curve", "beams", "inc", "snr", "warp")
    rows = [(*row, 0) for row in sizes + tilts + depths] + [("flat", 16, 50, 8, 10)]
    return [
        dict(zip(names, row, strict=True), seed=seed, pa=(45, 55)[seed % 2])
        for seed, row in enumerate(rows)
    ]


def paper_mock(case: dict):
    vmax = VMAX_KMS[case["curve"]]
    return linenest.mock_cube(
        n_pixels=PIXELS_PER_BEAM * (case["beams"] + 3),
        n_channels=2 * round((vmax * np.sin(np.radians(case["inc"])) + 110) / CHANNEL_KMS),
        radius_arcsec=case["beams"] * BEAM_ARCSEC / 2,
        thickness_arcsec=max(2.5, 0.3 * case["beams"]),
        rotation_curve=case["curve"],
        vmax=vmax,
        warp_pa=case["warp"],
        **{name: case[name] for name in ("inc", "pa", "snr", "seed")},
        **PAPER_GAS,
    )


def compare(mock, result) -> dict:
    """Return the rings' errors and, as in the paper, each class's mean residuals at S/N over 3."""
    rings, truth, rms = result.rings, mock.options, mock.options.rms
    clear = mock.disc & (result["maps/snr"] > 3)
    miss_kms = np.abs(result["maps/bulk/velocity"] - mock.maps["bulk"].velocity)[clear]
    # The component nearest the truth shows what any rule for picking the bulk could reach.
    misses_kms = np.abs(result["components/velocity"] - mock.maps["bulk"].velocity)
    least_kms = np.fmin.reduce(misses_kms)[clear]
    row = {
        "bulk_share": np.isfinite(miss_kms).mean(),
        "bulk_error_channels": median(miss_kms) / CHANNEL_KMS,
        "least_error_channels": np.median(least_kms) / CHANNEL_KMS,
        "quoted_channels": median(result["maps/bulk/velocity_err"][clear]) / CHANNEL_KMS,
        "pa_error": turn_deg(rings.pa - np.mean(mock.rings["pa"])),
        "inc_error": rings.inc - truth.inc,
        "inc_sigma": rings.inc_err,
        "method": rings.method,
        "reason": rings.reason[:24],
    }
    for kind in CLASSES:
        true = mock.maps[kind]
        area, velocity, sigma = (
            result[f"maps/{kind}/{name}"] for name in ("intensity", "velocity", "dispersion")
        )
        both = clear & np.isfinite(true.velocity + velocity)
        residuals = (
            -result["baseline"][0] / rms,
            (true.peak - area / sigma / np.sqrt(2 * np.pi)) / rms,
            (true.dispersion - sigma) / CHANNEL_KMS,
            (true.velocity - velocity) / CHANNEL_KMS,
        )
        for name, values in zip(QUANTITIES, residuals, strict=True):
            row[f"{kind}_{name}"] = values[both].mean() if both.any() else np.nan
    return row


def plot_residuals(table: Table, path: Path) -> None:
    figure, axes = plt.subplots(
        4, 3, figsize=(11, 9), sharex=True, sharey="row", layout="constrained"
    )
    for (row, name), (column, kind) in product(enumerate(QUANTITIES), enumerate(CLASSES)):
        axis = axes[row, column]
        axis.axhline(0, color="0.7", lw=0.8)
        for index, (inc, marker) in enumerate(zip(INCLINATIONS, "ov^<>sPX*", strict=True)):
            some = table[table["inc"] == inc]
            radius = some["beams"] / 2 + 0.03 * (index - 4)  # apart, so that none hides another
            axis.plot(radius, some[f"{kind}_{name}"], marker, mfc="none", label=f"{inc}°")
        axis.set_xticks(np.unique(table["beams"]) / 2)
        axes[row, 0].set_ylabel(QUANTITIES[name])
        axes[0, column].set_title(f"Input - {kind}")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside right", title="Inclination")
    figure.supxlabel("Beams along the semi-major axis")
    figure.savefig(path, dpi=110)
    plt.close(figure)


def paper(arguments: argparse.Namespace) -> bool:
    start_s, rows = time.perf_counter(), []
    for case in paper_cases()[:: 17 if arguments.quick else 1]:
        mock = paper_mock(case)
        rows.append(case | compare(mock, fitted(mock.hdus(), f"paper-{case['seed']}", arguments)))
    minutes, table = (time.perf_counter() - start_s) / 60, Table(rows)
    table.write(arguments.output / "paper.ecsv", overwrite=True)
    shown = table[table.colnames[:16]]
    shown.round(2)
    shown.pprint_all()
    plot_residuals(table[table["beams"] < 14], arguments.output / "figure4.png")
    plot_residuals(table[table["beams"] >= 14], arguments.output / "figure5.png")

    good = table[(table["inc"] >= 30) & (table["inc"] <= 60) & (table["beams"] > 8)]
    turning, solid = good[good["curve"] != "solid"], good[good["curve"] == "solid"]
    checks = {
        "Median bulk velocity error (channels)": (good["bulk_error_channels"], 0.25),
        "Position angle error (degrees)": (good["pa_error"], 2),
        "Inclination error, curve turns (degrees)": (turning["inc_error"], 5),
        "Inclination error, solid body (sigma)": (solid["inc_error"] / solid["inc_sigma"], 2),
    }
    met = [report(f"{len(table)} cubes", f"{minutes:.1f} minutes", "under 15", minutes < 15)]
    for what, (errors, limit) in checks.items():
        if len(sizes := np.abs(errors)):
            n_met = np.sum(sizes < limit)
            measured = f"median {np.nanmedian(sizes):.2f}; {n_met} of {len(sizes)} within"
            met.append(report(what, measured, f"under {limit}", n_met == len(sizes)))
    for what, column in (
        ("the component nearest the truth", "least_error_channels"),
        ("the quoted 1-sigma error", "quoted_channels"),
        ("the paper's measure, a cube's mean residual", "bulk_velocity"),
    ):
        print(f"For comparison, {what}: median {median(np.abs(good[column])):.2f} channels")
    misses = np.abs(table["inc_error"][table["inc"] > 80])
    measured = f"{np.sum(misses < 10)} of {len(misses)} within"
    return all(
        [*met, report("Inclination error, edge-on (degrees)", measured, "10", all(misses < 10))]
    )


def crowded(arguments: argparse.Namespace) -> bool:
    """Count the disc's pixels at which each field is within a channel of the truth."""
    met = []
    for name, gas in list(CROWDED.items())[-1 if arguments.quick else 0 :]:
        mock = linenest.mock_cube(n_pixels=48, radius_arcsec=180, cold_share=0, warm_share=0, **gas)
        mask = mock.hdus()["TRUE_DISC"]
        for label, given in ((name, None), (f"{name}, masked", mask)):
            result = fitted(mock.hdus(), label, arguments, given)
            bulk, moment1 = (
                np.mean(np.abs(result[path] - mock.maps["bulk"].velocity)[mock.disc] < CHANNEL_KMS)
                for path in ("maps/bulk/velocity", "maps/moment1")
            )
            pa_error = turn_deg(result.rings.pa - mock.options.pa)
            measured = f"{bulk:.0%} (moment 1 {moment1:.0%}), pa {pa_error:+.1f}"
            met.append(report(label, measured, "85%, pa 2", bulk > 0.85 and abs(pa_error) < 2))
    return all(met)


def dispersion(arguments: argparse.Namespace) -> bool:
    """A disc of 10 km/s everywhere, with the beam, size and rotation of NGC 2903's cube."""
    seen = {"pixel_arcsec": 20, "beam_arcsec": 57.4, "beam_axis_ratio": 0.84, "n_channels": 120}
    disc = {"radius_arcsec": 700, "vmax": 190, "inc": 66, "pa": 202, "dispersion": 10}
    mock = linenest.mock_cube(n_pixels=80, cold_share=0, warm_share=0, **seen, **disc)
    table = fitted(mock.hdus(), "dispersion", arguments).rings.table
    table["radius_arcsec", "dispersion", "dispersion_corrected"].pprint_all()
    outer = table["dispersion_corrected"][table["radius_arcsec"] > 2 * seen["beam_arcsec"]]
    measured = f"{outer.min():.1f} to {outer.max():.1f} km/s"
    return report(
        "Corrected dispersion past two beams", measured, "8 to 12", all(abs(outer - 10) < 2)
    )


def real(arguments: argparse.Namespace) -> bool:
    met = []
    for name, published in PUBLISHED.items():
        start_s = time.process_time()
        result = linenest.fit_cube(arguments.data / f"{name}.fits", workers=1, quiet=True)
        whole_s, rings = time.process_time() - start_s, result.rings
        for what, value, limit in zip(("vsys", "pa", "inc"), published, (6, 5, 5), strict=True):
            found = getattr(rings, what)
            measured = f"{found:.1f} +- {getattr(rings, f'{what}_err'):.1f}"
            met.append(
                report(
                    f"{name} {what}", measured, f"{value} +- {limit}", abs(found - value) < limit
                )
            )
        if name == "ngc2903":
            start_s = time.process_time()
            linenest.classify(result, quiet=True)
            share = (time.process_time() - start_s) / whole_s
            measured = f"{share:.0%} of {whole_s:.1f} CPU seconds"
            met.append(report(f"{name} rings and classes", measured, "under 20%", share < 0.2))
    return all(met)


def main() -> int:
    parts = {"paper": paper, "crowded": crowded, "dispersion": dispersion, "real": real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/paper-cubes"))
    parser.add_argument("--data", type=Path, help="a folder with ngc2903.fits and ngc2403.fits")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--quick", action="store_true", help="fit only a few of the cubes")
    arguments = parser.parse_args()
    chosen = arguments.parts or [name for name in parts if name != "real" or arguments.data]
    if "real" in chosen and not arguments.data:
        parser.error("the real cubes need --data")
    arguments.output.mkdir(parents=True, exist_ok=True)
    met = [parts[name](arguments) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
