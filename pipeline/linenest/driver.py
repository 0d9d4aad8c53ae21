"""The one way in which a workflow is run: claim the output, run stages of tasks, store the result.

A workflow's `run` function looks like this::

    def run_thing(request: Request[ThingOptions]) -> ThingResult | None:
        with drive(request, ThingResult) as run:
            stage = run.stage("fit", sizes, {"input": checksum})
            journal = stage.run(job, run.running, unit="rows")
            if run.is_shard:
                return None
            return run.store(name, checksum, lambda file: write_thing(file, journal))

A later stage is another `run.stage`, whose job holds `journal.frozen()` and reads from it what it
needs. After shards, the merge runs it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from linenest.options.parsing import parse_options
from linenest.options.paths import files_among, files_by_option, flattened
from linenest.options.running import RunOptions, ShardOptions
from linenest.paths import PathLike, file_of, picture_beside, size_and_time
from linenest.results.base import OptionsT, Result
from linenest.results.file import ResultFile, UnwrittenFile, Writer, root_attributes, write_result
from linenest.runner import Command, Output, Stage, claim_output, claim_run, on_root
from linenest.runner.output import Files
from linenest.workflows import WORKFLOWS, Workflow, imported

ResultT = TypeVar("ResultT", bound=Result[Any])


@dataclass(frozen=True)
class Request(Generic[OptionsT]):
    """All that a user asks for, be it by a command, a job file or a call."""

    workflow: Workflow
    inputs: Mapping[str, Any]
    """By their names in the workflow's declaration; None for one that was not given."""
    options: OptionsT
    path: PathLike | None = None
    running: RunOptions = field(default_factory=RunOptions)

    @classmethod
    def of(
        cls,
        command: str,
        inputs: Mapping[str, Any],
        path: PathLike | None,
        keywords: Mapping[str, Any],
        running: Mapping[str, Any],
    ) -> Request[Any]:
        """Validate the arguments of a call from Python."""
        workflow = WORKFLOWS[command]
        options = parse_options(imported(workflow.options), keywords)
        return cls(workflow, inputs, options, path, ShardOptions(**running))

    def run(self) -> Any | None:
        """Do the work and return the result. Under MPI all ranks but the root get None."""
        work = imported(f"{self.workflow.module}:{self.workflow.run}")
        return on_root(lambda: work(self)) if self.workflow.fits else work(self)

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=changes))

    @property
    def arguments(self) -> dict[str, Any]:
        """The inputs as a result records them."""
        declared = self.workflow.inputs
        files = {name: self.inputs[name] for name in declared if declared[name].names_files}
        return files_among(**files) | {n: self.inputs[n] for n in declared if n not in files}

    def files(self) -> list[Path]:
        """Return the files that the inputs and the options name."""
        sources = [self.inputs[n] for n, each in self.workflow.inputs.items() if each.names_files]
        sources += files_by_option(self.options.model_dump()).values()
        return list(filter(None, map(_file_behind, flattened(sources))))


def _file_behind(source: Any) -> Path | None:
    """Return the file of a path, or that from which astropy opened an HDU or a list of them."""
    hdu = source[0] if isinstance(source, list) and source else source
    if hasattr(hdu, "header") and hasattr(hdu, "fileinfo") and (place := hdu.fileinfo()):
        source = getattr(place["file"], "name", None)
    return file_of(source)


class Run(Generic[OptionsT, ResultT]):
    """A request whose output is claimed. `drive` makes one."""

    def __init__(
        self,
        request: Request[OptionsT],
        result_class: type[ResultT],
        output: Output,
        picture: Output,
    ) -> None:
        self.inputs, self.running, self.output = request.inputs, request.running, output
        self.options = request.options
        """A workflow that settles an option from its data puts the new options here."""
        self.is_shard = output.shard is not None
        self.arguments, self.result_class, self._picture = request.arguments, result_class, picture

    def also_reads(self, files: Files) -> str:
        """Declare files that an input lists, before they are read, as `Output.add_inputs` does."""
        files = list(files)
        if self._picture.path is not None:
            self._picture.add_inputs(files)
        return self.output.add_inputs(files)

    def stage(
        self,
        name: str,
        task_sizes: Iterable[int],
        depends_on: Mapping[str, Any],
        *,
        ignoring: Collection[str] = (),
        **keywords: Any,
    ) -> Stage:
        """Resume or begin a stage of tasks. The `keywords` are those of `Stage`.

        Saved tasks are kept only if they were made with the same options, less those that it is
        `ignoring`, with the same files behind those options, and with all else that it
        `depends_on`, such as the checksum of the main input.
        """
        options = self.options.model_dump(mode="json", exclude=set(ignoring))
        files = {
            f"{option} file": list(map(size_and_time, paths))
            for option, paths in files_by_option(options).items()
        }
        return Stage(self.output, name, task_sizes, {**options, **files, **depends_on}, **keywords)

    def store(self, name: str, checksum: str, write: Writer, *, is_small: bool = False) -> ResultT:
        """Let `write` fill the result file, and return the result.

        `name` and `checksum` are the main input's. With no output the file is a temporary one,
        or if it `is_small` is made in memory when it is first read.
        """
        root = root_attributes(self.result_class.kind, self.options, name, checksum, self.arguments)
        if self.output.path is not None:
            with self.output.writing() as partial:
                write_result(partial, root, write)
            stored = ResultFile.at(self.output.path)
        else:
            stored = UnwrittenFile(root, write) if is_small else ResultFile.temporary(root, write)
            self.output.inputs.check()
        result = self.result_class.read(stored)
        if self._picture.path is not None:
            with self._picture.writing() as partial:
                result.plot(partial)
            result.picture = self._picture.path
        return result


@contextmanager
def drive(
    request: Request[OptionsT], result_class: type[ResultT], *, picture: str = "", files: Files = ()
) -> Iterator[Run[OptionsT, ResultT]]:
    """Claim the output of a request, before any long work.

    Parameters
    ----------
    picture
        The suffix of a figure of the result that goes beside it, if there is to be one.
    files
        Inputs that the request does not name.
    """
    path, running, inputs = request.path, request.running, [*request.files(), *files]
    beside = picture and path and not running.parsed_shard() and picture_beside(path, picture)
    command = Command(result_class.kind, request.arguments, request.options)
    with (
        claim_run(path, command, running, inputs=inputs) as output,
        claim_output(beside or None, inputs=inputs, overwrite=running.overwrite) as picture_output,
    ):
        yield Run(request, result_class, output, picture_output)
