"""Writing the arrays of many systems into one result file, with flat memory."""

from collections.abc import Iterable, Iterator

import h5py
import numpy as np

from linenest.absorbers.records import Arrays, Flag
from linenest.absorbers.result.abundances import COLUMNS_READ, abundances
from linenest.io.hdf5 import describe_codes

_UNITS = {
    "absorbers": "ew_rest, ew_rest_err: Angstrom; dv90, dv90_err: km/s; logn_*: log10(cm-2)",
    "abundances": "value*, uncorrected: dex over solar; solar: 12 + log10(X/H)",
    "components": "logn: log10(cm-2); b: km/s",
    "lines": "ew_*, wavelength: Angstrom; gamma: 1/s; logn_aod: log10(cm-2)",
    "neighbours": "wave: Angstrom; logn: log10(cm-2); b: km/s",
    "pixels": "wave, wave_low, wave_high: Angstrom; flux, error, continuum, model: the input's",
    "samples/components": "logn: log10(cm-2); b: km/s",
    "samples/logn_total": "log10(cm-2)",
}


def join(arrays: Arrays) -> Arrays:
    """Replace each `counts/NAME` by `starts/NAME`: the first row of each system, then the end."""
    joined = {name: array for name, array in arrays.items() if not name.startswith("counts/")}
    for name in arrays.keys() - joined.keys():
        joined[name.replace("counts/", "starts/")] = np.concatenate([[0], np.cumsum(arrays[name])])
    if "absorbers" in joined:
        joined["abundances"] = abundances(joined["absorbers"])
    return joined


def _in_groups(chunks: Iterable[Arrays]) -> Iterator[list[Arrays]]:
    """Gather small chunks, since a write costs HDF5 about the same whatever its size."""
    group, n_bytes = [], 0
    for chunk in chunks:
        group.append(chunk)
        if (n_bytes := n_bytes + sum(array.nbytes for array in chunk.values())) > 2**21:
            yield group
            group, n_bytes = [], 0
    yield group


def write_chunks(file: h5py.File, chunks: Iterable[Arrays]) -> None:
    """Write the chunks' arrays end to end, after a first pass that sizes the datasets."""
    blanks: Arrays = {}
    lengths: dict[str, int] = {}
    for chunk in chunks:
        for name, array in chunk.items():
            # Joining widens the text columns.
            blanks[name] = np.concatenate([blanks.get(name, array[:0]), array[:0]])
            lengths[name] = lengths.get(name, 0) + len(array)
    counts = {name: np.empty(n, np.int64) for name, n in lengths.items() if "counts/" in name}
    datasets = {
        name: file.create_dataset(name, (lengths[name], *blank.shape[1:]), blank.dtype)
        for name, blank in blanks.items()
        if name not in counts
    } | counts
    written = dict.fromkeys(datasets, 0)
    for group in _in_groups(chunks):
        for name, blank in blanks.items():
            parts = [chunk[name].astype(blank.dtype) for chunk in group if name in chunk]
            if n_rows := sum(map(len, parts)):
                rows = slice(written[name], written[name] + n_rows)
                datasets[name][rows], written[name] = np.concatenate(parts), rows.stop
    for name, starts in join(counts).items():
        file[name] = starts
    file["abundances"] = abundances(file["absorbers"].fields(COLUMNS_READ)[()])
    for name, unit in _UNITS.items():
        file[name].attrs["unit"] = unit
    describe_codes(file["absorbers"], Flag)
