"""A job as flat keys, which is how job files and result files hold it."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, create_model

from linenest.driver import Request
from linenest.errors import InputError
from linenest.options.fitting import Options
from linenest.options.parsing import parse_options, require_known
from linenest.options.paths import File
from linenest.options.types import ONE_OR_MORE
from linenest.workflows import WORKFLOW_OF_KIND, WORKFLOWS, Workflow, imported

Keys = dict[str, Any]
"""`command`, then its inputs and options by name."""

_KEY_TYPES: dict[Any, Any] = {
    Path: File,
    list[Path]: Annotated[list[File], ONE_OR_MORE, Field(min_length=1)],
    Path | list[Path]: File | list[File],
    list[str]: Annotated[list[str], ONE_OR_MORE],
    float: float,
}


def workflow_of(keys: Mapping[str, Any]) -> Workflow:
    """Return the workflow that the key `command` names."""
    if not keys.get("command"):
        raise InputError(f'command is missing. Add command = "NAME", of {", ".join(WORKFLOWS)}.')
    command = " ".join(str(keys["command"]).lower().replace("_", " ").replace("-", " ").split())
    require_known([command], WORKFLOWS, "a command", "commands")
    return WORKFLOWS[command]


def make_request(
    keys: Mapping[str, Any], folders: Mapping[str, Path] | None = None
) -> Request[Any]:
    """Validate keys. `folders` says, by key, where a relative path starts."""
    workflow = workflow_of(keys)
    inputs = {name: keys[name] for name in workflow.inputs if name in keys}
    others = {name: value for name, value in keys.items() if name not in ("command", *inputs)}
    options = parse_options(imported(workflow.options), others, folders)
    parsed = parse_options(_inputs_model(workflow.command), inputs, folders)
    return Request(workflow, parsed.model_dump(), options)


@functools.cache
def _inputs_model(command: str) -> type[Options]:
    fields: dict[str, Any] = {
        name: (_KEY_TYPES[each.type] | None, None)
        if each.is_optional
        else (_KEY_TYPES[each.type], ...)
        for name, each in WORKFLOWS[command].inputs.items()
    }
    return create_model("Inputs", __base__=Options, **fields)


def stored_keys(attributes: Mapping[str, Any]) -> Keys:
    """Return what a result's root attributes record of the job that made it."""
    if (kind := attributes["kind"]) not in WORKFLOW_OF_KIND:
        raise InputError(f"a result of kind '{kind}' is made by no command, so it has no job.")
    arguments, options = (json.loads(attributes[name]) for name in ("arguments", "options"))
    options.pop("line_table", None)  # it records what the fit found, and is found again
    return {"command": WORKFLOW_OF_KIND[kind].command, **arguments, **options}
