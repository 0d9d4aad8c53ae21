"""Flags that several commands share."""

from typing import Annotated

from cyclopts import Parameter

from linenest.options.running import RunOptions, ShardOptions

OUTPUT_NAMES = ["--output", "-o"]

Overwrite = Annotated[bool, Parameter(help="Replace what exists of the output.")]
Quiet = Annotated[bool, Parameter(help="Print no progress.")]
Running = Annotated[RunOptions, Parameter(name="*", group="Running")]
DEFAULT_RUNNING = RunOptions()
Sharding = Annotated[ShardOptions, Parameter(name="*", group="Running")]
DEFAULT_SHARDING = ShardOptions()
