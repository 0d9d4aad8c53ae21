"""Standard output and error that outlive their reader, as when they are piped to `head`."""

import io
import sys
from typing import Any


class _Pipe(io.FileIO):
    _has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # A full disk is raised once. Python's last flush would only repeat it as a traceback.
            if self._has_failed or isinstance(error, BrokenPipeError):
                return len(data)
            self._has_failed = True
            raise


def ignore_closed_pipes() -> None:
    """Let the command finish its work, and end with its own status, when nobody reads any more."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)
