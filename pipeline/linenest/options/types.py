"""Validators that let an option be given as users have it: a Quantity, an array or text."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveFloat


def in_unit(unit: str) -> BeforeValidator:
    """Convert a Quantity to a number in `unit`; a bare number is taken to be in it already."""
    return BeforeValidator(lambda value: value_in(value, unit))


def value_in(value: Any, unit: str) -> Any:
    """Convert a Quantity, a table's column or a sequence of Quantities to numbers in `unit`."""
    if type(value) in (tuple, list):
        return type(value)(value_in(part, unit) for part in value)
    if getattr(value, "unit", None) is None:
        return value
    return getattr(value, "quantity", value).to_value(unit)


def _one_or_more(value: Any) -> Any:
    return value if hasattr(value, "__iter__") and not isinstance(value, str) else [value]


def _as_numbers(value: Any) -> Any:
    return [number for part in _one_or_more(value) for number in str(part).split(",")]


def _as_beam(value: Any) -> Any:
    parts = (value.major, value.minor, value.pa) if hasattr(value, "major") else value
    if not hasattr(parts, "__len__") or len(parts) != 3:
        raise ValueError("give BMAJ and BMIN in arcsec and BPA in degrees")
    return tuple(map(value_in, parts, ("arcsec", "arcsec", "deg")))


AS_TEXT = BeforeValidator(str)
AS_NUMBERS = BeforeValidator(_as_numbers)
"""A number, a sequence of them, or text with commas between them."""
ONE_OR_MORE = BeforeValidator(_one_or_more)
"""A sequence, or a lone value that stands for a sequence of one."""
BeamShape = Annotated[tuple[PositiveFloat, PositiveFloat, float], BeforeValidator(_as_beam)]
"""Three numbers or Quantities, or a radio_beam.Beam."""
