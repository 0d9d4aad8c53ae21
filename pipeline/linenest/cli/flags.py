"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.options.running import RunOptions, ShardOptions

FLATTEN = Parameter(name="*")
"""Turns each field of an options model into a flag: `Annotated[Model, FLATTEN]`."""
FLATTEN_LISTS = Parameter(name="*", consume_multiple=True)
"""The same, but a flag of many values takes all that follow it, as in `--lines 1548 1550`."""

Overwrite = Annotated[bool, Parameter(help="Replace what exists of the output.")]
Quiet = Annotated[bool, Parameter(help="Print no progress.")]

Output = Annotated[Path, Parameter(name=["--output", "-o"], help="The file to write.")]
Running = Annotated[RunOptions, Parameter(name="*", group="Running")]
DEFAULT_RUNNING = RunOptions()
Sharding = Annotated[ShardOptions, Parameter(name="*", group="Running")]
DEFAULT_SHARDING = ShardOptions()
