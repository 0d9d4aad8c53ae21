"""The line shapes that a spectrum can be split into."""

from linenest.lines.gaussian import GaussianLine
from linenest.lines.hermite import HermiteLine
from linenest.lines.model import LineModel

LINES: dict[str, LineModel] = {"gaussian": GaussianLine(), "hermite": HermiteLine()}
"""The single lines, by the name that `--line` takes, in lower case."""
MULTIPLETS = {name.lower(): name for name in ("NH3-11", "N2H+-10", "HCN-10", "halpha", "oiii")}
"""The built-in tables, which lie in `tables` under their names in lower case."""


def known_lines() -> str:
    return ", ".join([*LINES, *MULTIPLETS.values()])
