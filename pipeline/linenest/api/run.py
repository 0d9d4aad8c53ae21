"""Running a job from a file of any of the formats."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
from pydantic import create_model

from linenest.api.foreign.baygaud import read_baygaud
from linenest.api.foreign.mcalf import read_mcalf
from linenest.api.job import Keys, make_request, workflow_of
from linenest.api.job_file import JobFile
from linenest.api.result_job import read_result
from linenest.api.toml_job import format_toml, read_toml
from linenest.driver import Request
from linenest.errors import InputError, naming
from linenest.notices import print_notes
from linenest.options.fitting import Options
from linenest.options.parsing import parse_options, require_known
from linenest.options.paths import File, absolute
from linenest.options.running import ShardOptions
from linenest.paths import PathLike
from linenest.runner import on_root
from linenest.workflows import imported

# Each reader takes the settings that name keys of its own format out of the mapping.
_READERS: dict[str, Callable[[Path, Keys], JobFile]] = {
    ".toml": read_toml,
    **dict.fromkeys((".cfg", ".ini"), read_mcalf),
    **dict.fromkeys((".yaml", ".yml"), read_baygaud),
}
_RUNNING: dict[str, Any] = {f.name: (f.type, f.default) for f in dataclasses.fields(ShardOptions)}
_Running = create_model("Running", __base__=Options, output=(File | None, None), **_RUNNING)


def run(job: PathLike, output: PathLike | None = None, **settings: Any) -> Any:
    """Run a job file, and return what its command makes.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    job
        A TOML job file, an MC-ALF configuration, a baygaud-PI YAML file, or a result to make again.
    output
        The file to write, in place of the job's.
    settings
        Keys in place of the job's, such as `seed=1`, `workers=4` or `overwrite=True`. None
        returns a key to its default.
    """
    given = settings if output is None else settings | {"output": output}
    return on_root(lambda: run_job_file(job, given))


def run_job_file(path: PathLike, settings: Keys) -> Any:
    """Do the work of `run`, on the root."""
    with naming(path):
        source, keys, folders = _read(path, settings)
        request, how = _validate(keys, folders)
        if "output" not in how:
            raise InputError('it names no output. Add output = "NAME" to it, or give -o.')
        output, running = Path(how.pop("output")), ShardOptions(**how)
        if running.shard and not request.workflow.has_shards:
            raise InputError(
                f"a `{request.workflow.command}` job cannot be split. Leave out --shard."
            )
        if output.exists() and output.samefile(absolute(path)) and not _is_result(path):
            raise InputError("it would be replaced by its own output. Choose another with -o.")
    print_notes(source.notes, quiet=running.quiet)
    return source.run(dataclasses.replace(request, path=output, running=running))


def print_job(path: PathLike, settings: Keys) -> str:
    """Return a job as the text of a TOML file, with every option spelt out."""
    with naming(path):
        source, keys, folders = _read(path, settings)
        if _is_result(path) and not settings:
            return format_toml(keys, source.notes)  # as recorded, even if it could not be run
        request, how = _validate(keys, folders)
    inputs = {"command": request.workflow.command, **request.inputs}
    return format_toml(inputs | how | request.options.model_dump(mode="json"), source.notes)


def _is_result(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".h5" or bool(h5py.is_hdf5(absolute(path)))


def _read(path: PathLike, settings: Keys) -> tuple[JobFile, Keys, dict[str, Path]]:
    """Return the file, its keys under the settings, and where each path in it starts."""
    file, settings = Path(absolute(path)), dict(settings)
    reader = read_result if _is_result(file) else _READERS.get(file.suffix.lower())
    if reader is None:
        raise InputError(
            "its name does not say what it is. Give a job file (.toml), an MC-ALF configuration "
            "(.cfg), a baygaud-PI one (.yaml) or a result (.h5)."
        )
    try:
        source = reader(file, settings)
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None
    merged = source.keys | settings
    workflow = workflow_of({name: value for name, value in merged.items() if value is not None})
    options = imported(workflow.options).model_fields
    known = ["command", *workflow.inputs, *_Running.model_fields, *options]
    require_known(merged, dict.fromkeys(known), f"a key of a `{workflow.command}` job", "keys")
    keys = {name: value for name, value in merged.items() if value is not None}
    return source, keys, dict.fromkeys(source.keys.keys() - settings.keys(), source.folder)


def _validate(keys: Keys, folders: dict[str, Path]) -> tuple[Request[Any], Keys]:
    """Return the job, and the keys that say where and how it is run."""
    how = {name: value for name, value in keys.items() if name in _Running.model_fields}
    request = make_request(
        {name: value for name, value in keys.items() if name not in how}, folders
    )
    return request, parse_options(_Running, how, folders).model_dump(exclude_unset=True)
