"""Validators that let an option be given as users have it: a Quantity, an array or text."""

from typing import Any

from pydantic import BeforeValidator


def in_unit(unit: str) -> BeforeValidator:
    """Convert a Quantity to a number in `unit`; a bare number is taken to be in it already."""
    return BeforeValidator(lambda value: _value_in(value, unit))


def _value_in(value: Any, unit: str) -> Any:
    return value.to_value(unit) if hasattr(value, "to_value") else value


def _as_numbers(value: Any) -> Any:
    parts = value if hasattr(value, "__iter__") and not isinstance(value, str) else [value]
    return [number for part in parts for number in str(part).split(",")]


def _as_beam(value: Any) -> Any:
    parts = (value.major, value.minor, value.pa) if hasattr(value, "major") else value
    if not hasattr(parts, "__len__") or len(parts) != 3:
        raise ValueError("give BMAJ and BMIN in arcsec and BPA in degrees")
    return tuple(map(_value_in, parts, ("arcsec", "arcsec", "deg")))


AS_TEXT = BeforeValidator(str)
AS_NUMBERS = BeforeValidator(_as_numbers)
"""A number, a sequence of them, or text with commas between them."""
AS_BEAM = BeforeValidator(_as_beam)
"""Three numbers or Quantities, or a radio_beam.Beam."""
