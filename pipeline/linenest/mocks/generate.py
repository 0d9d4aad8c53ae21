"""Making mock profiles, a batch at a time, straight into their file."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.driver import Request, drive
from linenest.errors import InputError
from linenest.io.hdf5 import printable, write_array
from linenest.mocks.noise import add_noise
from linenest.mocks.options import LIMITS, UNITS, MockProfileOptions
from linenest.mocks.plan import Arrays, Plan
from linenest.mocks.results import MockProfiles
from linenest.mocks.shapes import ShapeMaker, stream
from linenest.options.presets import PRESETS
from linenest.options.types import value_in
from linenest.paths import PathLike
from linenest.runner.progress import Tally, show_progress

_MAX_BATCH = 8192
_MAX_BATCH_VALUES = 2**22
_TRUTH_UNITS = "logn: log10(cm-2); dv90, fwhm_kms: km/s; ew_rest, wavelength_aa: Angstrom"


def mock_profiles(
    n: int | None = None,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> MockProfiles:
    """Make `n` absorption profiles with a known truth.

    Parameters
    ----------
    output
        The HDF5 file to write. Without it the profiles are kept in a temporary file.
    options
        The fields of `MockProfileOptions`, which are the flags of `linenest mock profiles`.
        `logn`, `snr`, `fwhm` and `dv90` each take a value, a tuple (LO, HI) or an array with a
        value for each profile, and `ion` a name or one for each. `snr=None` adds no noise.
        `model` may be a `ProfileModel`, and `distribution` a table or (dv90, weights).
    """
    if "snr" in options and options["snr"] is None:
        del options["snr"]
        options["no_noise"] = True
    given = {
        name: options.pop(name)
        for name in ("model", "distribution")
        if not isinstance(options.get(name), str | os.PathLike | None)
    }
    given |= _take_arrays(options, n)
    chosen = {name for name, value in (options | given).items() if value is not None}
    if len(chosen & {"family", "distribution", "dv90"}) > 1:
        raise InputError("Give only one of family, distribution and dv90.")
    running = {"overwrite": overwrite, "quiet": quiet}
    return run_profiles(Request.of("mock profiles", {}, output, options | {"n": n}, running), given)


def _take_arrays(options: dict[str, Any], n: int | None) -> Arrays:
    """Remove from the options, and return, those that have a value for each profile."""
    arrays = {}
    for name in ("ion", *LIMITS):
        value = options.get(name)
        try:
            bare, kind = value_in(value, UNITS.get(name, "")), str if name == "ion" else float
            values: NDArray[Any] = np.asarray(np.ma.array(bare, kind).filled(np.nan))
        except (TypeError, ValueError):
            continue  # the options' validators say what is wrong
        is_range = values.size == 2 and name != "ion" and (isinstance(value, tuple) or n != 2)
        if values.ndim and not is_range and (values.size != 1 or name == "ion"):
            arrays[name] = values
            del options[name]
    return arrays


def run_profiles(
    request: Request[MockProfileOptions], given: Mapping[str, Any] | None = None
) -> MockProfiles:
    """Do the work of `mock_profiles`. `given` holds its inputs that are not files."""
    given = given or {}
    models = [given["model"].stored.path] if hasattr(given.get("model"), "stored") else []
    with drive(request, MockProfiles, files=models) as run:
        plan, path = Plan(run.options, given), run.output.path
        maker = _Maker(plan)
        _require_room(maker, path.parent if path else Path(tempfile.gettempdir()))

        def write(file: h5py.File) -> None:
            file.attrs["from_memory"] = json.dumps(sorted(given))
            _write(file, maker, quiet=run.running.quiet)

        return run.store(plan.model.name, plan.model.checksum, write)


class _Maker:
    """Makes the rows of every dataset, in order."""

    def __init__(self, plan: Plan) -> None:
        self.plan, options = plan, plan.options
        self._rngs = {name: stream(options.seed, name) for name in LIMITS}
        match = PRESETS[options.method].matches_dv90
        self._shapes = ShapeMaker(plan.model.parts, options.seed, plan.reach_kms, match=match)
        low, high = plan.pixels.low_kms[0], plan.pixels.high_kms[-1]
        self.native_kms = np.arange(math.ceil(low), math.floor(high) + 1.0)
        self.lengths = dict.fromkeys(("flux", "error", "noise_free"), plan.velocity_kms.size)
        if options.keep_native:
            self.lengths |= dict.fromkeys(("native/flux", "native/depth"), self.native_kms.size)
        self.stored = {
            name: length
            for name, length in self.lengths.items()
            if name != "noise_free" or options.keep_noise_free
        }
        columns: list[Any] = [(name, float) for name in ("logn", "snr", "dv90", "ew_rest")]
        if plan.pixels.fwhm_range_kms:
            columns.append(("fwhm_kms", float))
        self._ions = np.char.encode([species.anchor.ion for species in plan.species])
        if len(plan.species) > 1:
            columns += [("ion", self._ions.dtype), ("wavelength_aa", float)]
        self.truth = np.dtype(columns)

    def batches(self) -> Iterator[tuple[slice, Arrays]]:
        # Unless native rows are kept, only the shapes have cells, and those are mostly untouched.
        longest = max(species.observer.native_kms.size for species in self.plan.species)
        longest //= 1 if self.plan.options.keep_native else 4
        size = int(
            np.clip(_MAX_BATCH_VALUES // max(longest, *self.lengths.values()), 1, _MAX_BATCH)
        )
        buffers = {name: np.empty((size, n), np.float32) for name, n in self.lengths.items()}
        for first in range(0, self.plan.n, size):
            rows = slice(first, min(first + size, self.plan.n))
            made = {name: buffer[: rows.stop - first] for name, buffer in buffers.items()}
            yield rows, self._batch(rows, made)

    def _values(self, name: str, rows: slice) -> Floats:
        if name in self.plan.arrays:
            return np.asarray(self.plan.arrays[name][rows])
        low, high = self.plan.limits(name)
        return np.asarray(self._rngs[name].uniform(low, high, rows.stop - rows.start))

    def _batch(self, rows: slice, made: Arrays) -> Arrays:
        plan, n = self.plan, rows.stop - rows.start
        logn, snr, fwhm = (self._values(name, rows) for name in ("logn", "snr", "fwhm"))
        which = plan.which[rows] if len(plan.species) > 1 else np.zeros(n, int)
        if "dv90" in plan.arrays:
            wanted_kms = plan.arrays["dv90"][rows]
        else:
            shares = self._rngs["dv90"].random(n)
            wanted_kms = np.array([ion.widths.at(shares) for ion in plan.species])[which, range(n)]
        shapes, truth = self._shapes.draw(wanted_kms), np.empty(n, self.truth)
        for index, species in enumerate(plan.species):
            chosen = which == index if len(plan.species) > 1 else slice(None)
            observer, native = species.observer, plan.options.keep_native
            seen = observer.observe(shapes[chosen], logn[chosen], fwhm[chosen], native=native)
            made["noise_free"][chosen], truth["ew_rest"][chosen] = seen.flux, seen.ew_rest_aa
            if native:
                cells = np.isin(observer.native_kms, self.native_kms)
                made["native/depth"][chosen] = seen.native_depth[:, cells]
                made["native/flux"][chosen] = np.exp(-seen.native_depth[:, cells])
        noisy = made["flux"], made["error"]
        columns = {
            "logn": logn,
            "snr": add_noise(made["noise_free"], snr, rows.start, plan.options, noisy),
            "dv90": shapes.dv90_kms,
            "fwhm_kms": fwhm,
            "ion": self._ions[which],
            "wavelength_aa": np.array([ion.anchor.wavelength_aa for ion in plan.species])[which],
        }
        for name in columns.keys() & set(self.truth.names or ()):
            truth[name] = columns[name]
        return made | {"truth": truth}


def _require_room(maker: _Maker, folder: Path) -> None:
    needed = maker.plan.n * (4 * sum(maker.stored.values()) + maker.truth.itemsize)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{maker.plan.n:,} profiles need {needed / 1e9:,.1f} GB, and {folder} has "
            f"{free / 1e9:,.1f} GB free. Make fewer, or choose another folder with -o."
        )


def _write(file: h5py.File, maker: _Maker, *, quiet: bool) -> None:
    plan, anchor = maker.plan, maker.plan.species[0].anchor
    names = dict.fromkeys(line.name for species in plan.species for line in species.lines)
    file.attrs.update(
        ion=anchor.ion,
        z=plan.options.z,
        wavelength_aa=anchor.wavelength_aa,
        fwhm_kms=np.mean(plan.limits("fwhm")),
        pixel_kms=plan.pixels.high_kms[0] - plan.pixels.low_kms[0],
        lines=printable(",".join(names)),
    )
    write_array(file, "velocity", plan.velocity_kms, "km/s")
    if plan.options.keep_native:
        write_array(file, "native/velocity", maker.native_kms, "km/s")
    datasets = {
        name: file.create_dataset(name, (plan.n, length), np.float32)
        for name, length in maker.stored.items()
    }
    datasets["truth"] = file.create_dataset("truth", (plan.n,), maker.truth)
    datasets["truth"].attrs["unit"] = _TRUTH_UNITS
    with show_progress(Tally(plan.n, 0, "profiles"), quiet=quiet or plan.n <= 10**5) as advance:
        for rows, made in maker.batches():
            for name, dataset in datasets.items():
                dataset[rows] = made[name]
            advance(rows.stop - rows.start)
