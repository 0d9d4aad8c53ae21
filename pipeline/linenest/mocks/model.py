"""The model of profile shapes that mocks are drawn from, whatever file it is in."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from linenest.mocks.factors import Part
from linenest.mocks.nmfpm import read_dictionary
from linenest.mocks.training.results import ProfileModel
from linenest.mocks.widths import Widths
from linenest.paths import expanded

BUILT_IN = Path(__file__).with_name("simulated_model.h5")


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
        model = ProfileModel.at(path)
    with model.stored.open() as file:
        dv90_kms = file["profiles"]["dv90"]
    name = model.stored.path.name if model.stored.path else f"a model of {model.name}"
    return _opened(name, model.parts, Widths.of_histogram(dv90_kms, np.ones_like(dv90_kms), name))


@functools.cache
def _built_in() -> OpenModel:
    parts = ProfileModel.at(BUILT_IN).parts
    return _opened("the built-in model (trained on simulated systems)", parts, None)


def _opened(name: str, parts: Sequence[Part], widths: Widths | None) -> OpenModel:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.factors.weights.tobytes() + part.factors.basis.tobytes())
    return OpenModel(name, digest.hexdigest(), parts, widths)
