"""Training a model of profile shapes on a library of fitted systems."""

import json
from collections import Counter
from typing import Any

import h5py
import numpy as np
from astropy.table import Table
from threadpoolctl import threadpool_limits

from linenest.arrays import Floats
from linenest.driver import Request, drive
from linenest.io.hdf5 import write_table
from linenest.mocks.factors import Part, dv90_of
from linenest.mocks.options import TrainOptions
from linenest.mocks.shapes import ShapeMaker, reach_for, stream
from linenest.mocks.training.library import Library, read_library
from linenest.mocks.training.results import ProfileModel
from linenest.mocks.training.selection import N_DRAWS, Selection, Trial, median_ks_p
from linenest.mocks.widths import Widths
from linenest.paths import PathLike
from linenest.runner.progress import Tally, show_progress


def train_profiles(
    library: Any,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> ProfileModel:
    """Train a model for `mock_profiles` on fitted absorbers.

    Parameters
    ----------
    library
        A table of Voigt components (`id`, `dv_kms` or `z`, `logn`, `b`; optionally `ion` and
        `saturated`) or a survey's result, each as an object or a path.
    output
        The HDF5 file to write.
    options
        The fields of `TrainOptions`, which are the flags of `linenest mock train`.
    """
    running = {"overwrite": overwrite, "quiet": quiet}
    return run_training(Request.of("mock train", {"library": library}, output, options, running))


def run_training(request: Request[TrainOptions]) -> ProfileModel:
    """Do the work of `train_profiles`."""
    with drive(request, ProfileModel) as run:
        library = read_library(run.inputs["library"], run.options)
        selection = Selection(library, run.options)
        tally = Tally(len(library.shapes), 0, "profiles")
        with (
            show_progress(tally, quiet=run.running.quiet) as advance,
            threadpool_limits(1),  # the matrices are small, and threads would change their sums
        ):
            chosen = selection.run(advance)

        def write(file: h5py.File) -> None:
            _write_model(file, library, chosen, run.options.seed)
            kept = [trial.record() for trial in chosen]
            trials = [record | {"chosen": record in kept} for record in selection.records]
            write_table(file, "trials", Table(trials))

        return run.store(library.name, library.checksum, write)


def _write_model(file: h5py.File, library: Library, chosen: list[Trial], seed: int) -> None:
    n_in_bin = Counter(t.candidate.low_kms for t in chosen for _ in t.candidate.rows)
    profiles, parts = Table(library.profiles), []
    profiles["bin"], profiles["dv90_reconstructed"] = 0, 0.0
    for index, trial in enumerate(chosen):
        candidate, factors = trial.candidate, trial.factors
        share = candidate.rows.size / n_in_bin[candidate.low_kms]
        parts.append(Part(candidate.low_kms, candidate.high_kms, share, factors))
        file.create_dataset(f"weights/{index}", data=factors.weights, compression="gzip")
        file.create_dataset(f"basis/{index}", data=factors.basis, compression="gzip")
        profiles["bin"][candidate.rows] = index
        profiles["dv90_reconstructed"][candidate.rows] = dv90_of(factors.weights @ factors.basis)
    bins = Table([trial.record() for trial in chosen])
    bins["share"] = [part.share for part in parts]
    write_table(file, "bins", bins)
    write_table(file, "profiles", profiles)
    write_table(file, "components", Table(library.components))
    file.attrs["left_out"] = json.dumps(library.left_out)
    for name, match in (("p_default", True), ("p_paper", False)):
        file.attrs[name] = _p_of_mocks(parts, library.profiles["dv90"], seed, match=match)


def _p_of_mocks(parts: list[Part], known_kms: Floats, seed: int, *, match: bool) -> float:
    """Return the median KS p of the library's widths against sets of mocks of the same size."""
    widths = Widths.of_histogram(known_kms, np.ones_like(known_kms), "the library")
    maker = ShapeMaker(parts, seed, reach_for(known_kms.max()), match=match)
    rng = stream(seed, "dv90")
    draws = [maker.draw(widths.at(rng.random(known_kms.size))).dv90_kms for _ in range(N_DRAWS)]
    return median_ks_p(known_kms, np.array(draws))
