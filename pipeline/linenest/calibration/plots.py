"""The figure of a calibration."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from linenest.calibration.injections import MEASURED
from linenest.calibration.targets import COVERAGE_RANGE, HIGHEST_RATES, line_label
from linenest.plotting.figures import styled

_TARGET: dict[str, Any] = {"color": "tab:green", "alpha": 0.15, "lw": 0}


@styled
def plot_calibration(
    name: str, recovery: Table, false_rates: list[tuple[float, float]], coverage: Table
) -> Figure:
    """Draw right N against S/N and separation, the false rates and the coverage."""
    figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    figure.suptitle(f"{name}: known lines in its own noise", parse_math=False)
    is_single = recovery["kind"] == "single"
    _plot_singles(axes[0, 0], recovery[is_single])
    _plot_pairs(axes[0, 1], recovery[~is_single])
    _plot_false(axes[1, 0], false_rates)
    _plot_coverage(axes[1, 1], coverage)
    for axis in axes.flat:
        axis.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _plot_singles(axis: Axes, table: Table) -> None:
    for rows in table.group_by("sigma_channels").groups:
        label = line_label("single", rows["sigma_channels"][0])
        axis.errorbar(rows["peak_snr"], rows["right"], rows["right_err"], fmt="o-", label=label)
    levels = np.unique(table["peak_snr"])
    axis.set(
        xscale="log", xlabel="Peak S/N", ylabel="Right N", title="One line", ylim=(-0.03, 1.03)
    )
    axis.set_xticks(levels, [f"{snr:g}" for snr in levels])
    axis.minorticks_off()
    axis.legend()


def _plot_pairs(axis: Axes, table: Table) -> None:
    for index, rows in enumerate(table.group_by("peak_snr").groups):
        for kind, style in (("pair", "o-"), ("narrow_on_broad", "s")):
            part = rows[rows["kind"] == kind]
            label = f"peak S/N {rows['peak_snr'][0]:g}" if kind == "pair" else None
            points = part["separation_sigma"], part["right"], part["right_err"]
            axis.errorbar(*points, fmt=style, color=f"C{index}", label=label)
    axis.set_xticks(range(7), ["narrow\non broad", *map(str, range(1, 7))])
    title = f"Two lines of sigma {table['sigma_channels'][0]:.2g} channels"
    axis.set(xlabel="Separation (sigma)", ylabel="Right N", title=title, ylim=(-0.03, 1.03))
    axis.legend()


def _plot_false(axis: Axes, false_rates: list[tuple[float, float]]) -> None:
    axis.bar(range(2), list(HIGHEST_RATES.values()), 0.6, label="target", **_TARGET)
    rates, errors = np.transpose(false_rates)
    axis.errorbar(range(2), rates, errors, fmt="ko", capsize=4)
    axis.set_xticks(range(2), ["A line in noise", "An extra component in one line"])
    axis.set(ylabel="Share of spectra", title="False components", ylim=(0, None))
    axis.legend(loc="upper center")


def _plot_coverage(axis: Axes, table: Table) -> None:
    axis.axhspan(*COVERAGE_RANGE, label="target", **_TARGET)
    places = np.arange(len(table))
    for shift, name in zip((-0.15, 0, 0.15), MEASURED, strict=True):
        axis.errorbar(places + shift, table[name], table[f"{name}_err"], fmt="o", label=name)
    labels = [line_label(*row) for row in table.iterrows("kind", "sigma_channels")]
    axis.set_xticks(places, [label.replace(" ", "\n", 1) for label in labels])
    axis.set(ylabel="Truth within one error bar", title="Coverage", ylim=(0, 1))
    axis.legend(ncols=2, loc="lower center")
