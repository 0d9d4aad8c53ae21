"""How a command that fits ends."""

import shlex
from pathlib import Path
from typing import Any

from linenest.runner import RunError


def conclude(result: Any, output: Path) -> None:
    """Print a result's summary, and raise `RunError` if it is of no use. A shard has no result."""
    if result is None:
        return
    print(result.summary())
    if getattr(result, "all_failed", False):
        raise RunError(f"every fit failed; `linenest status {shlex.quote(str(output))}` says why.")
    if getattr(result, "ring_step_failed", False):
        raise RunError(f"the ring step failed; {output} has the components, but no bulk field.")
