"""From refitted trials to rates with their errors."""

import math

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from linenest.arrays import Bools, Reals
from linenest.calibration.injections import MEASURED, Kind, Trials
from linenest.calibration.noise_pool import NoisePool

CLEAR_SNR = 5  # fainter lines are found only when noise helps, which biases what is measured
RESOLVED_SIGMA = 4


def rate_with_error(hit: Bools, cell: NDArray[np.intp]) -> tuple[float, float]:
    """Return the share of hits and its binomial error, widened if hits cluster in cells of sky.

    The error is half the Wilson interval, which stays above zero when there is no hit.
    """
    if not hit.size:
        return math.nan, math.nan
    rate = float(hit.mean())
    binomial = hit.size * rate * (1 - rate)
    clustered = float(np.sum(np.bincount(cell, hit - rate) ** 2))
    n_independent = hit.size * (binomial / clustered if clustered > binomial else 1.0)
    return rate, math.sqrt(n_independent * rate * (1 - rate) + 0.25) / (n_independent + 1)


def trial_table(trials: Trials, records: NDArray[np.void], pool: NoisePool) -> Table:
    """Return a row per trial: where its noise came from, the truth, and the fit if N is right."""
    rows = trials["spectrum"]
    table = Table({"kind": np.array([kind.name.lower() for kind in Kind])[trials["kind"]]})
    table["y"], table["x"] = pool.pixel[rows].T
    table["cell"], table["band_share"] = pool.cell[rows], pool.band_share[rows]
    for name in ("peak_snr", "sigma_channels", "separation_sigma", "n_true"):
        table[name] = trials[name]
    table["n_gauss"], table["flags"] = records["n_gauss"], records["flags"]

    def first_two(name: str) -> Reals:
        return np.pad(records[name], ((0, 0), (0, 1)), constant_values=np.nan)[:, :2]

    def falls(velocity: Reals, dispersion: Reals) -> Bools:
        is_nested = (trials["kind"] == Kind.NARROW_ON_BROAD)[:, None]
        return np.diff(np.where(is_nested, dispersion, velocity)) < 0

    is_swapped = falls(first_two("velocity"), first_two("dispersion")) != falls(
        trials["velocity"], trials["dispersion"]
    )
    is_right = (records["n_gauss"] == trials["n_true"])[:, None]
    for name in MEASURED:
        table[f"true_{name}"] = trials[name]
        for column in (name, f"{name}_err"):
            fitted = first_two(column)
            table[column] = np.where(
                is_right, np.where(is_swapped, fitted[:, ::-1], fitted), np.nan
            )
    return table


def false_rates(trials: Table) -> Table:
    """Return how often noise gets a line, and how often one clear line gets more than one."""
    noise = trials[trials["kind"] == "noise"]
    single = trials[(trials["kind"] == "single") & (trials["peak_snr"] >= CLEAR_SNR)]
    # Part of a band has fewer places for a false line than the whole has.
    per_band = np.divide(_rate(noise, noise["n_gauss"] > 0), noise["band_share"].mean())
    rows = [
        ("false_line", len(noise), *np.minimum(per_band, 1.0)),
        ("false_extra", len(single), *_rate(single, single["n_gauss"] > 1)),
        ("failed", len(trials), *_rate(trials, trials["n_gauss"] < 0)),
    ]
    return Table(rows=rows, names=("name", "n_trials", "rate", "rate_err"))


def recovery(trials: Table) -> Table:
    """Return, for each kind of injection, how often N came out right, too low and too high."""
    keys = ["kind", "sigma_channels", "separation_sigma", "peak_snr"]
    rows = []
    for group in trials[trials["kind"] != "noise"].group_by(keys).groups:
        row = {key: group[key][0] for key in keys} | {"n_trials": len(group)}
        excess = group["n_gauss"] - group["n_true"]
        for name, hit in (("right", excess == 0), ("fewer", excess < 0), ("more", excess > 0)):
            row[name], row[f"{name}_err"] = _rate(group, hit)
        rows.append(row)
    return Table(rows)


def coverage(trials: Table) -> Table:
    """Return how often the truth lies within one error bar, among clear lines with N right."""
    clear = trials[(trials["peak_snr"] >= CLEAR_SNR) & (trials["n_gauss"] == trials["n_true"])]
    # A blend is split only when noise helps, so it too is a biased sample.
    is_blend = (clear["kind"] == "pair") & (clear["separation_sigma"] < RESOLVED_SIGMA)
    is_blend |= (clear["n_true"] > 1) & (clear["peak_snr"] < 2 * CLEAR_SNR)
    clear = clear[~is_blend]
    names = [name + suffix for name in MEASURED for suffix in ("", "_err")]
    table = Table(
        names=["kind", "sigma_channels", "n_lines", *names], dtype=["U16", float, int, *[float] * 6]
    )
    for group in clear.group_by(["kind", "sigma_channels"]).groups if len(clear) else ():
        present = np.isfinite(group["true_velocity"])
        cells = np.broadcast_to(group["cell"][:, None], present.shape)[present]
        rates: list[float] = []
        for name in MEASURED:
            inside = np.abs(group[name] - group[f"true_{name}"]) <= group[f"{name}_err"]
            rates += rate_with_error(np.asarray(inside)[present], cells)
        table.add_row((group["kind"][0], group["sigma_channels"][0], present.sum(), *rates))
    return table[np.argsort(table["kind"] != "single", kind="stable")]


def _rate(group: Table, hit: Bools) -> tuple[float, float]:
    return rate_with_error(np.asarray(hit), np.asarray(group["cell"]))
