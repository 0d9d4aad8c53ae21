"""Figures of mock profiles."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linenest.arrays import Records
from linenest.mocks.options import MockProfileOptions
from linenest.plotting.figures import styled
from linenest.results.base import Result

_N_SHOWN = 9
_LABELS = {
    "dv90": r"$\Delta v_{90}$ (km/s)",
    "logn": r"log $N$ (cm$^{-2}$)",
    "ew_rest": r"Rest equivalent width ($\AA$)",
}


@styled
def plot_mocks(mocks: Result[MockProfileOptions], n_profiles: int, truth: Records) -> Figure:
    """Draw the first profiles, above the distributions of the truth."""
    n_shown = min(n_profiles, _N_SHOWN)
    n_rows = 1 + -(-n_shown // 3)
    figure, axes = plt.subplots(n_rows, 3, figsize=(12, 2.4 * n_rows), layout="constrained")
    figure.suptitle(mocks.summary().partition("\n")[0], parse_math=False)
    for index, axis in enumerate(axes[:-1].flat):
        if index < n_shown:
            _draw_profile(axis, mocks, index)
        else:
            axis.remove()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    for axis, (name, label) in zip(axes[-1], _LABELS.items(), strict=True):
        axis.hist(truth[name].round(3), 40, weights=np.full(truth.size, n_profiles / truth.size))
        axis.set(xlabel=label, ylabel="Profiles")
        axis.locator_params("x", nbins=5)
    return figure


@styled
def plot_one(mocks: Result[MockProfileOptions], index: int) -> Figure:
    figure, axis = plt.subplots(figsize=(8, 4), layout="constrained")
    _draw_profile(axis, mocks, index)
    axis.legend()
    return figure


def _draw_profile(axis: Axes, mocks: Result[MockProfileOptions], index: int) -> None:
    truth, velocity_kms = mocks.rows("truth", index), mocks["velocity"]
    axis.step(velocity_kms, mocks.rows("flux", index), "0.45", where="mid", lw=0.8, label="mock")
    if mocks.options.keep_native:
        native = mocks.rows("native/flux", index)
        axis.plot(mocks["native/velocity"], native, "C1", lw=0.7, label="native")
    if mocks.options.keep_noise_free:
        axis.plot(velocity_kms, mocks.rows("noise_free", index), "C0", label="noise-free")
    title = rf"{index}: log $N$ {truth['logn']:.2f}, $\Delta v_{{90}}$ {truth['dv90']:.0f} km/s"
    title += "" if mocks.options.no_noise else f", S/N {truth['snr']:.3g}"
    axis.set(title=title, xlabel="Velocity (km/s)", ylabel="Flux")
    axis.margins(x=0)
