"""A job as flat keys, which is how job files and result files hold it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from linenest.api.commands import COMMANDS, Job
from linenest.errors import InputError
from linenest.options.fitting import Options
from linenest.options.parsing import parse_options, require_known

Keys = dict[str, Any]
"""`command`, then its inputs and options by name."""


def job_type(keys: Mapping[str, Any]) -> type[Job]:
    """Return the kind of job that the key `command` names."""
    if not keys.get("command"):
        raise InputError(f'command is missing. Add command = "NAME", of {", ".join(COMMANDS)}.')
    command = " ".join(str(keys["command"]).lower().replace("_", " ").replace("-", " ").split())
    require_known([command], COMMANDS, "a command", "commands")
    return COMMANDS[command]


def input_names(job: type[Job]) -> list[str]:
    """Return the names of a job's inputs, the main one first."""
    return [name for name in job.model_fields if name != "options"]


def options_type(job: type[Job]) -> type[Options]:
    """Return the model of a job's options."""
    return cast("type[Options]", job.model_fields["options"].annotation)


def make_job(keys: Mapping[str, Any], folders: Mapping[str, Path] | None = None) -> Job:
    """Validate keys. `folders` says, by key, where a relative path starts."""
    job = job_type(keys)
    inputs = {name: keys[name] for name in input_names(job) if name in keys}
    others = {name: value for name, value in keys.items() if name not in ("command", *inputs)}
    options = parse_options(options_type(job), others, folders)
    return parse_options(job, inputs | {"options": options}, folders)


def stored_keys(attributes: Mapping[str, Any]) -> Keys:
    """Return what a result's root attributes record of the job that made it."""
    commands = {job.kind: command for command, job in COMMANDS.items()} | {"cubes": "cube"}
    if (kind := attributes["kind"]) not in commands:
        raise InputError(f"a result of kind '{kind}' is made by no command, so it has no job.")
    arguments = json.loads(attributes.get("arguments", "{}"))
    return {"command": commands[kind], **arguments, **json.loads(attributes["options"])}


def stored_job(attributes: Mapping[str, Any]) -> Job:
    """Return the job in the root attributes `kind`, `arguments` and `options`."""
    return make_job(stored_keys(attributes))
