"""A trained model of profile shapes, and its file."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np

from linenest.mocks.factors import LEAST_P, Factorisation, Part
from linenest.mocks.options import TrainOptions
from linenest.notices import labelled
from linenest.results.base import Result
from linenest.results.file import ResultFile

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure


class ProfileModel(Result[TrainOptions]):
    """NMF decompositions of a library's profiles, in bins of delta-v90."""

    kind, options_class = "profile_model", TrainOptions

    def __init__(self, stored: ResultFile) -> None:
        super().__init__(stored)
        parts = []
        with stored.open() as file:
            for index, row in enumerate(file["bins"][()]):
                factors = Factorisation(file[f"weights/{index}"][()], file[f"basis/{index}"][()])
                parts.append(Part(row["low_kms"], row["high_kms"], row["share"], factors))
        self.parts = tuple(parts)

    @property
    def bins(self) -> Table:
        """The chosen decomposition of each bin, or of each half of a split one."""
        return self.read_table("bins")

    @property
    def trials(self) -> Table:
        """Every decomposition that was tried, with its tests."""
        return self.read_table("trials")

    @property
    def profiles(self) -> Table:
        """The library's profiles that were used."""
        return self.read_table("profiles")

    @property
    def components(self) -> Table:
        """Their Voigt components."""
        return self.read_table("components")

    def _figure(self) -> Figure:
        from linenest.mocks.training.plots import plot_training

        return plot_training(self, self.parts)

    def summary(self) -> str:
        """Return what was trained, and how well it reproduces the library."""
        bins, attributes = self.bins, self.stored.attributes
        left_out = json.loads(attributes["left_out"])
        n_bins = len(set(bins["low_kms"]))
        lines = {
            "Left out": "; ".join(f"{n:,} {why}" for why, n in left_out.items()),
            "Bins": f"{n_bins} up to a dv90 of {bins['high_kms'].max():.0f} km/s, "
            f"{len(bins) - n_bins} of them split by number of Voigt components",
            "NMF": f"{bins['n_components'].min()} to {bins['n_components'].max()} components; of "
            f"{len(bins)} models, {np.sum(bins['p_reconstructed'] > LEAST_P)} pass the KS test of "
            f"reconstruction and {bins['passed'].sum()} also that of simulation",
            "Library": f"median KS p of dv90 against the mocks' {attributes['p_default']:.2f} "
            f"({attributes['p_paper']:.2f} with --method paper)",
            "Result": str(self.stored.path or ""),
        }
        return labelled(f"{self.name}: a model of {bins['n_profiles'].sum():,} profiles", lines)
