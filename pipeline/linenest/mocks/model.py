"""A trained model of profile shapes, and its file."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from linenest.errors import InputError
from linenest.io.hdf5 import ResultFile, read_table
from linenest.mocks.factors import Factorisation, Part
from linenest.mocks.nmfpm import read_dictionary
from linenest.mocks.widths import Widths
from linenest.notices import labelled
from linenest.paths import PathLike, expanded
from linenest.runner.stored import StoredResult

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

KIND = "profile_model"
LEAST_P = 0.1  # a KS test is passed with a p above this
BUILT_IN = Path(__file__).with_name("simulated_model.h5")


@dataclass(frozen=True, eq=False)
class ProfileModel(StoredResult):
    """NMF decompositions of a library's profiles, in bins of delta-v90."""

    parts: tuple[Part, ...]

    @classmethod
    def read(cls, stored: ResultFile) -> ProfileModel:
        parts = []
        with stored.open() as file:
            for index, row in enumerate(file["bins"][()]):
                factors = Factorisation(file[f"weights/{index}"][()], file[f"basis/{index}"][()])
                parts.append(Part(row["low_kms"], row["high_kms"], row["share"], factors))
        return cls(stored, tuple(parts))

    @property
    def bins(self) -> Table:
        """The chosen decomposition of each bin, or of each half of a split one."""
        return self._table("bins")

    @property
    def trials(self) -> Table:
        """Every decomposition that was tried, with its tests."""
        return self._table("trials")

    @property
    def profiles(self) -> Table:
        """The library's profiles that were used."""
        return self._table("profiles")

    @property
    def components(self) -> Table:
        """Their Voigt components."""
        return self._table("components")

    def _table(self, name: str) -> Table:
        with self.stored.open() as file:
            return read_table(file, name)

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the tests of the training; save the figure to `path` if any."""
        from linenest.mocks.training.plots import plot_training
        from linenest.plotting.figures import finish

        return finish(plot_training(self), path)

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

    __repr__ = summary


@dataclass(frozen=True)
class OpenModel:
    """What mocks need of a model, whatever file it came from."""

    name: str
    checksum: str
    parts: Sequence[Part]
    widths: Widths | None  # the library's, if mocks follow them by default


def open_model(model: Any) -> OpenModel:
    """Open a `ProfileModel`, its file or NMF-PM's dictionary; None is the built-in model."""
    if model is None:
        return _built_in()
    if not isinstance(model, ProfileModel):
        path = expanded(model)
        if path.is_file() and not h5py.is_hdf5(path):
            return _opened(path.name, read_dictionary(path), None)
        stored = ResultFile.at(path)
        if (kind := stored.attributes["kind"]) != KIND:
            raise InputError(
                f"{path} holds a result of kind '{kind}', not a model of profiles. "
                "Give a file from `linenest mock train`."
            )
        model = ProfileModel.read(stored)
    with model.stored.open() as file:
        dv90_kms = file["profiles"]["dv90"]
    name = model.stored.path.name if model.stored.path else f"a model of {model.name}"
    return _opened(name, model.parts, Widths.of_histogram(dv90_kms, np.ones_like(dv90_kms), name))


@functools.cache
def _built_in() -> OpenModel:
    parts = ProfileModel.read(ResultFile.at(BUILT_IN)).parts
    return _opened("the built-in model (trained on simulated systems)", parts, None)


def _opened(name: str, parts: Sequence[Part], widths: Widths | None) -> OpenModel:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.factors.weights.tobytes() + part.factors.basis.tobytes())
    return OpenModel(name, digest.hexdigest(), parts, widths)
