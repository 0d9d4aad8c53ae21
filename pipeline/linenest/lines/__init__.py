"""The line shapes that a spectrum can be split into."""

from linenest.lines.gaussian import GaussianLine
from linenest.lines.model import LineModel

LINES: dict[str, LineModel] = {"gaussian": GaussianLine()}
"""By the name that `--line` takes, in lower case."""
