"""A line's formula as a list of steps, so that the page can draw a shape it knows nothing of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from linenest.lines.model import LineModel

OPERATIONS = {
    *("add", "subtract", "multiply", "divide", "negative", "square", "power"),
    *("absolute", "minimum", "maximum", "sqrt", "exp", "expm1", "log"),
}
"""The NumPy functions that the page's script can repeat."""


@dataclass(eq=False)
class _Recorded(NDArrayOperatorsMixin):
    """Stands for an array, and notes each NumPy function that is applied to it."""

    steps: list[list[Any]]
    index: int

    def __array_ufunc__(self, function: np.ufunc, _: str, *inputs: Any, **options: Any) -> Any:
        if function.__name__ not in OPERATIONS:
            raise TypeError(f"the page cannot repeat np.{function.__name__}")
        operands = [
            each if isinstance(each, _Recorded) else _record(self.steps, "number", float(each))
            for each in inputs
        ]
        return _record(self.steps, function.__name__, *(each.index for each in operands))


def _record(steps: list[list[Any]], *step: Any) -> _Recorded:
    steps.append(list(step))
    return _Recorded(steps, len(steps) - 1)


def formula_steps(line: LineModel) -> list[list[Any]]:
    """Return the steps of `line.evaluate`, of which the last gives its value.

    A step is `["channel"]` for the velocity, `["parameter", name]`, `["number", value]`, or one of
    OPERATIONS with the indices of the earlier steps that it acts on.
    """
    steps: list[list[Any]] = []
    values = {name: _record(steps, "parameter", name) for name in line.parameters}
    line.evaluate(_record(steps, "channel"), values)
    return steps
