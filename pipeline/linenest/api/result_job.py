"""The job that made a result file."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py

from linenest.api.job import Keys, stored_keys, workflow_of
from linenest.api.job_file import JobFile
from linenest.options.paths import IN_MEMORY
from linenest.results.file import ResultFile


def read_result(path: Path, settings: Keys) -> JobFile:
    """Return all that a result records of its job, and a note on whatever it does not."""
    stored = ResultFile.at(path)
    with stored.open() as file:
        keys = stored_keys(file.attrs)
        notes = [f"The job that made {path.name}, with linenest {file.attrs['linenest_version']}."]
        notes += filter(None, [file.attrs.get("job_note")])
        keys |= dict.fromkeys(json.loads(file.attrs.get("from_memory", "[]")), IN_MEMORY)
        notes += _further_steps(file, keys)
    for name in list(workflow_of(keys).inputs)[:1]:
        keys[name] = keys.get(name) or IN_MEMORY
    notes += [
        f"{name} was an object in memory. Save it, and give its path."
        for name, value in keys.items()
        if value == IN_MEMORY
    ]
    return JobFile(keys | {"output": str(path.absolute())}, path.absolute().parent, notes)


def _further_steps(file: h5py.File, keys: Keys) -> Iterator[str]:
    """`classify` may have sampled the rings in another way than the spectra were."""
    sampling = json.loads(file["rings"].attrs.get("sampling", "{}")) if "rings" in file else {}
    if changed := [name for name, value in sampling.items() if value != keys.get(name, value)]:
        given = ", ".join(f"{name} = {sampling[name]}" for name in changed)
        yield f"Its rings were then redone by `linenest classify`, with {given}."
