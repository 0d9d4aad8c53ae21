"""The job that made a result file."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py

from linenest.api.job import Keys, input_names, job_type, stored_keys
from linenest.api.job_file import JobFile
from linenest.io.hdf5 import ResultFile
from linenest.options.paths import IN_MEMORY


def read_result(path: Path, settings: Keys) -> JobFile:
    """Return all that a result records of its job, and a note on whatever it does not."""
    stored = ResultFile.at(path)
    with stored.open() as file:
        keys = stored_keys(file.attrs)
        notes = [f"The job that made {path.name}, with linenest {file.attrs['linenest_version']}."]
        if "arguments" not in file.attrs:
            inputs, unrecorded = _inputs_by_name(file, keys)
            keys, notes = {"command": keys["command"]} | inputs | keys, notes + unrecorded
        keys |= dict.fromkeys(json.loads(file.attrs.get("from_memory", "[]")), IN_MEMORY)
        notes += _further_steps(file, keys)
    for name in input_names(job_type(keys))[:1]:
        keys[name] = keys.get(name) or IN_MEMORY
    notes += [
        f"{name} was an object in memory. Save it, and give its path."
        for name, value in keys.items()
        if value == IN_MEMORY
    ]
    return JobFile(keys | {"output": str(path.absolute())}, path.absolute().parent, notes)


def _inputs_by_name(file: h5py.File, keys: Keys) -> tuple[Keys, list[str]]:
    """Recover the inputs of a file from before the attribute `arguments`."""
    root, names = file.attrs, input_names(job_type(keys))
    inputs = {names[0]: root.get("input_path", root["input_name"])}
    if "mask_name" in root:
        inputs["mask"] = root["mask_name"]
    bare = [name for name, value in inputs.items() if not Path(value).is_absolute()]
    notes = [f"The folder of the {name} was not recorded. Check its path." for name in bare]
    if "errors" in names:
        notes.append("Whether a map of errors was given was not recorded. If one was, add it.")
    if "ion" in names:
        inputs |= {"ion": file["absorbers"][0]["ion"].decode(), "z": float(file["systems"][0]["z"])}
    return inputs, notes


def _further_steps(file: h5py.File, keys: Keys) -> Iterator[str]:
    """`classify` may have sampled the rings in another way than the spectra were."""
    sampling = json.loads(file["rings"].attrs.get("sampling", "{}")) if "rings" in file else {}
    if changed := [name for name, value in sampling.items() if value != keys.get(name, value)]:
        given = ", ".join(f"{name} = {sampling[name]}" for name in changed)
        yield f"Its rings were then redone by `linenest classify`, with {given}."
