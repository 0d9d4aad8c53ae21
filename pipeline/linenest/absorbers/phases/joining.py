"""The rows and arrays of a system's separate fits, as those of one system."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from linenest.absorbers.infer.describe import Parts
from linenest.absorbers.records import SAMPLED_COMPONENT


def join_fits(fits: Sequence[Parts], ions: Sequence[str]) -> Parts:
    """Join fits of different ions, with their rows in the order of `ions`.

    What belongs to no ion, such as the odds of each number of components, is the first fit's.
    """
    joined = dict(fits[0])
    for name in ("absorbers", "components", "lines"):
        rows = [row | {"fit": k} for k, fit in enumerate(fits) for row in fit[name]]
        joined[name] = sorted(rows, key=lambda row: ions.index(row["ion"]))
    joined["neighbours"] = sorted(
        (row for fit in fits for row in fit["neighbours"]), key=lambda row: row["wave"]
    )
    pixels, n_regions = [fit["pixels"].copy() for fit in fits], 0
    for k, of_fit in enumerate(pixels):
        of_fit["fit"], of_fit["region"] = k, of_fit["region"] + n_regions
        n_regions = of_fit["region"].max(initial=n_regions - 1) + 1
    joined["pixels"] = np.concatenate(pixels)
    fitted = [fit for fit in fits if len(fit["pixels"])]
    joined["systems"] = [_system([fit["systems"][0] for fit in fitted])]
    return joined | _samples(fitted, joined["absorbers"])


def _system(rows: list[dict[str, Any]]) -> dict[str, Any]:
    row = dict(rows[0])
    row |= {name: min(one[name] for one in rows) for name in ("vmin_kms", "fwhm_min_kms", "ess")}
    row |= {name: max(one[name] for one in rows) for name in ("vmax_kms", "fwhm_max_kms")}
    for name in ("medium", "resolution"):
        row[name] = ", ".join(dict.fromkeys(text for one in rows for text in one[name].split(", ")))
    return row


def _samples(fits: Sequence[Parts], rows: list[dict[str, Any]]) -> Parts:
    """Give each sample as many places as its richest fit needs. An empty one has a log N of 0."""
    every = [row["ion"] for row in rows]
    held = [row["ion"] for row in rows if row["status"] != "failed"]
    counts = np.vstack([fit["samples/n_components"] for fit in fits])
    n_samples = counts.shape[1]
    # Each fit's samples come by increasing number, which must not pair up with another's.
    orders = np.random.default_rng(0).permuted(np.indices(counts.shape)[1], axis=1)
    numbers = np.take_along_axis(counts, orders, axis=1).max(axis=0)
    orders, numbers = orders[:, np.argsort(numbers, kind="stable")], np.sort(numbers)
    places = np.zeros((n_samples, numbers.max(), len(held)), SAMPLED_COMPONENT)
    places["z"], places["b"] = fits[0]["systems"][0]["z"], 1.0
    totals = np.full((len(every), n_samples), np.nan, np.float32)
    for fit, count, order in zip(fits, counts, orders, strict=True):
        named = [row["ion"] for row in fit["absorbers"]]
        totals[[every.index(ion) for ion in named]] = fit["samples/logn_total"][:, order]
        columns = [held.index(ion) for ion in named if ion in held]
        own = places[:, :, columns].copy()
        own[np.arange(places.shape[1]) < count[:, None]] = fit["samples/components"].reshape(
            -1, len(columns)
        )
        places[:, :, columns] = own[order]
    places["ion"] = [every.index(ion) for ion in held]
    return {
        "samples/n_components": numbers[None],
        "samples/logn_total": totals,
        "samples/components": places[np.arange(places.shape[1]) < numbers[:, None]].ravel(),
        "samples/shared": fits[0]["samples/shared"].reshape(n_samples, -1)[orders[0]].ravel(),
    }
