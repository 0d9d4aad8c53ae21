"""The command of any workflow, made from its declaration, and how such a command ends."""

from inspect import Parameter as Argument
from inspect import Signature
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from linenest.cli.flags import OUTPUT_NAMES, Overwrite, Quiet, Running, Sharding
from linenest.options.running import RunOptions, ShardOptions
from linenest.runner import RunError
from linenest.workflows import WORKFLOWS, Input, Workflow, imported

_TYPED = r"^(?!line_table$)"  # the options that have flags; that one only records what a fit found


def __getattr__(command: str) -> App:
    """Make a command when it is asked for by name, so that only its own options are imported."""
    if command not in WORKFLOWS:
        raise AttributeError(command)
    workflow = WORKFLOWS[command]

    def run(*files: Path, output: Path | None = None, options: Any = None, **given: Any) -> None:
        from linenest.driver import Request

        inputs = {name: given.pop(name, None) for name in workflow.inputs}
        for name, first in list(workflow.inputs.items())[:1]:
            inputs[name] = list(files) if len(files) > 1 or first.type == list[Path] else files[0]
        running = given.get("running") or RunOptions(**given)
        options = options or imported(workflow.options)()
        conclude(Request(workflow, inputs, options, output, running).run())

    arguments = _arguments(workflow)
    run.__signature__ = Signature(arguments)  # type: ignore[attr-defined]
    run.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    return App(name=command.split()[-1], help=workflow.help, default_command=run)


def _arguments(workflow: Workflow) -> list[Argument]:
    def flag(name: str, annotation: Any, default: Any) -> Argument:
        return Argument(name, Argument.KEYWORD_ONLY, default=default, annotation=annotation)

    def input_flag(name: str, each: Input, /, **settings: Any) -> Argument:
        annotation = each.type | None if each.is_optional else each.type
        default = None if each.is_optional else Argument.empty
        return flag(name, Annotated[annotation, Parameter(help=each.help, **settings)], default)

    arguments = [input_flag("output", workflow.output, name=OUTPUT_NAMES)]
    for place, (name, each) in enumerate(workflow.inputs.items()):
        if place == 0:
            kind = Argument.POSITIONAL_ONLY if each.type is Path else Argument.VAR_POSITIONAL
            annotation = Annotated[Path, Parameter(help=each.help, required=not each.is_optional)]
            arguments.insert(0, Argument(name, kind, annotation=annotation))
        else:
            arguments.append(input_flag(name, each, consume_multiple=each.type == list[str]))
    options = imported(workflow.options)
    flattened = Parameter(name="*", consume_multiple=workflow.takes_lists, parse=_TYPED)
    arguments.append(flag("options", Annotated[options, flattened], options()))
    if workflow.has_shards:
        return [*arguments, flag("running", Sharding, ShardOptions())]
    if workflow.fits:
        return [*arguments, flag("running", Running, RunOptions())]
    return [*arguments, flag("overwrite", Overwrite, False), flag("quiet", Quiet, False)]


def conclude(outcome: Any) -> None:
    """Print the summary of what was made, and raise `RunError` if it is a result of no use."""
    from linenest.results.base import Result

    if outcome is not None:  # a shard makes nothing
        print(outcome.summary())
    if isinstance(outcome, Result):
        if outcome.picture is not None:
            print(f"  Picture     {outcome.picture}")
        if fault := outcome.fault():
            raise RunError(fault)
