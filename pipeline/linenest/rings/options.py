"""What the user sets for a tilted-ring fit."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from linenest.options.fitting import FitOptions, Options
from linenest.options.paths import File
from linenest.options.types import BeamShape, in_unit, value_in

GEOMETRY = {"x0": "pix", "y0": "pix", "vsys": "km/s", "pa": "deg", "inc": "deg"}
"""What places the whole disc, with the units."""
UNITS = GEOMETRY | {"vrot": "km/s", "vexp": "km/s", "smearing": ""}
"""The parameters that can be fixed or given a prior."""
_LIMITS = {"inc": (1.0, 89.0), "vrot": (0.0, 1e5), "smearing": (0.0, 4.0)}


class Prior(NamedTuple):
    """A range, or a Gaussian. A fixed value is a range of no width."""

    low: float = -math.inf
    high: float = math.inf
    mean: float = 0.0
    sigma: float = math.inf

    @property
    def middle(self) -> float:
        return self.mean if math.isfinite(self.sigma) else 0.5 * (self.low + self.high)


def _as_assignments(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return [value] if isinstance(value, str) else value
    return [f"{name}={_as_text(given, UNITS.get(name, ''))}" for name, given in value.items()]


def _as_text(given: Any, unit: str) -> str:
    if isinstance(given, tuple | list):
        return ",".join(_as_text(part, unit) for part in given)
    return str(value_in(given, unit))


def _parse(text: str, *, is_fixed: bool) -> tuple[str, Prior]:
    name, _, rest = (part.strip() for part in text.lower().partition("="))
    if name not in UNITS:
        raise ValueError(f"'{text}' names no ring parameter. Use one of {', '.join(UNITS)}")
    try:
        numbers = [float(part) for part in re.split(r":|,|\+-", rest)]
    except ValueError:
        numbers = []
    if len(numbers) != (1 if is_fixed else 2) or not all(map(math.isfinite, numbers)):
        form = f"{name}=VALUE" if is_fixed else f"{name}=MEAN,SIGMA or {name}=LOW:HIGH"
        raise ValueError(f"'{text}' cannot be read. Write {form}")
    first, last = numbers[0], numbers[-1]
    is_range = is_fixed or ":" in rest
    if not is_fixed and last <= (first if is_range else 0.0):
        raise ValueError(f"'{text}' has no width. Give a positive sigma, or LOW below HIGH")
    least, most = _LIMITS.get(name, (-1e6, 1e6))
    if name == "inc" and is_range and not is_fixed and 0 <= first < most and least < last <= 90:
        first, last = max(first, least), min(last, most)
    if not (least <= first <= most and (not is_range or last <= most)):
        raise ValueError(f"'{text}' is out of range. Keep {name} between {least:g} and {most:g}")
    return name, Prior(first, last) if is_range else Prior(mean=first, sigma=last)


class RingOptions(Options):
    """The tilted-ring model."""

    ring_width: Annotated[float, in_unit("arcsec")] | None = Field(None, gt=0)
    """Width of a ring in arcsec (default: a beam, or more to keep to 20 rings)."""
    pa_order: int | None = Field(None, ge=0, le=6)
    """Order of the B-spline of position angle with radius: 0 is constant, 1 linear, and so on
    (default: chosen by evidence)."""
    inc_order: int | None = Field(None, ge=0, le=6)
    """The same for the inclination."""
    expansion: bool = False
    """Also fit a radial velocity in the plane of the disc."""
    fix: Annotated[tuple[str, ...], BeforeValidator(_as_assignments)] = ()
    """Fix a ring parameter, as in inc=66: x0, y0 (pixels), vsys, pa, inc, vrot, vexp or smearing.
    May be repeated."""
    prior: Annotated[tuple[str, ...], BeforeValidator(_as_assignments)] = ()
    """A prior for a ring parameter: inc=60,5 is a Gaussian and inc=50:70 a range. May be
    repeated."""

    def priors(self) -> dict[str, Prior]:
        """Return what `fix` and `prior` say, by parameter."""
        parsed = [_parse(text, is_fixed=True) for text in self.fix]
        parsed += [_parse(text, is_fixed=False) for text in self.prior]
        if len(priors := dict(parsed)) < len(parsed):
            raise ValueError("a ring parameter is fixed or given a prior twice. Name each once")
        return priors

    def with_priors(self, changes: Mapping[str, Prior]) -> Self:
        """Return these options with other priors on some parameters."""
        fix, prior = [], []
        for name, (low, high, mean, sigma) in (self.priors() | dict(changes)).items():
            if low == high:
                fix.append(f"{name}={low}")
            else:
                prior.append(
                    f"{name}={mean},{sigma}" if sigma < math.inf else f"{name}={low}:{high}"
                )
        return self.model_copy(update={"fix": tuple(fix), "prior": tuple(prior)})

    def stated(self) -> dict[str, float]:
        """Return the middle of what `fix` and `prior` allow, by parameter."""
        return {name: prior.middle for name, prior in self.priors().items()}

    @model_validator(mode="after")
    def _priors_can_be_read(self) -> Self:
        self.priors()
        return self


class FieldOptions(RingOptions, FitOptions):
    """How a velocity field is read and fitted."""

    intensity: File | None = None
    """A FITS map of the line's brightness, such as moment 0, for the correction for beam smearing
    (default: the gas is taken to fade towards its outline)."""
    beam: BeamShape | None = None
    """BMAJ and BMIN in arcsec and BPA in degrees, in place of the header's."""
