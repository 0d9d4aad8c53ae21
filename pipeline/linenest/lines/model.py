"""All that the pipeline knows of a line shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from linenest.arrays import Floats

Values = Mapping[str, Any]
"""Arrays that describe components, by the names of a line's quantities, in physical units."""

_MIN_SIGMA_CHANNELS = 0.3  # a line that fills one channel has this dispersion
_MAX_PEAK = 2.0  # of the spectrum's range
_POWERS = {"intensity": (1, 1), "peak": (1, 0), "velocity": (0, 1), "dispersion": (0, 1)}
_POWERS["amplitude"] = _POWERS["peak"]


def unit_powers(quantity: str) -> tuple[int, int]:
    """Return the powers of the flux unit and of km/s in a quantity's unit.

    The last part of its name decides, so `lines/NII/intensity` is an intensity.
    """
    return _POWERS.get(quantity.rpartition("/")[2].removesuffix("_err"), (0, 0))


def label_of(quantity: str) -> str:
    """Return a quantity's name for a reader: `NII6583` for that line's intensity, and so on."""
    group, _, rest = quantity.partition("/")
    if group == "ratios":
        return rest.replace("_", " / ")
    return rest.removesuffix("/intensity") if group == "lines" else quantity.replace("/", " ")


class Pattern(NamedTuple):
    """A line's separate bumps. A channel at velocity v sees the gas that has v * scale + shift."""

    scale: Floats
    shift_kms: Floats
    height: Floats


class LineModel(ABC):
    """A line shape. It drives the priors, records, file, plots, exports, injections and page.

    Every line has a peak, a velocity and a dispersion, and is proportional to its peak.
    """

    noun: str
    """What one component is called."""
    reach_sigmas: float
    """How far to either side of its centre a component is worth drawing, in dispersions."""
    extras: Mapping[str, tuple[float, float]] = MappingProxyType({})
    """Further parameters, which have no unit, and the limits of their flat priors."""
    derived: tuple[str, ...] = ("intensity",)
    """Values that are stored with their errors, in the order of the kernel's. The area is first."""
    totals: tuple[str, ...] = ()
    """Those of them, besides the area, that are also stored for all components together."""
    span_kms: tuple[float, float] = (0.0, 0.0)
    """The offsets of the outermost lines of a multiplet."""
    blur_kms: float = 0.0
    """The sigma that the instrument adds to the dispersion, if that is intrinsic."""
    windows_kms: tuple[tuple[float, float], ...] = ()
    """The ranges that are fitted, each with its own baseline; none for the whole band."""

    @abstractmethod
    def kernel_shape(self, channel_kms: float, middle_kms: float) -> Any:
        """Return the kernels' shape, for positions in channels from `middle_kms`.

        Import it here, so that opening a result needs no Numba.
        """

    @abstractmethod
    def profile(self, offset_kms: Any, values: Values) -> Any:
        """Return the line over its peak, at offsets from its velocity.

        Use only arithmetic and the functions in `formula.OPERATIONS`: the page repeats the steps.
        """

    @abstractmethod
    def derive(self, values: Values) -> dict[str, Any]:
        """Return the `derived` values, given the `parameters`."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """In the order of the kernel's block."""
        return "peak", "velocity", "dispersion", *self.extras

    @property
    def quantities(self) -> tuple[str, ...]:
        """All that is stored of a component, in the order of tables."""
        return self.derived[0], *self.parameters, *self.derived[1:]

    @property
    def fields(self) -> list[str]:
        """The quantities, each followed by its error."""
        return [name + suffix for name in self.quantities for suffix in ("", "_err")]

    def evaluate(self, velocity_kms: Any, values: Values) -> Any:
        """Return components at some velocities, against which their `parameters` broadcast."""
        return values["peak"] * self.profile(velocity_kms - values["velocity"], values)

    def as_one_line(self, velocity_kms: Any, values: Values) -> Any:
        """As `evaluate`, but a multiplet is one Gaussian of its intensity and intrinsic dispersion.

        This takes its place wherever velocities are read off the data, as in moments and the disc.
        """
        return self.evaluate(velocity_kms, values)

    def total(self, values: Values) -> dict[str, Any]:
        """Return the `totals` of the components along the last axis, where NaN is none."""
        return {}

    def unmeasured(self, values: Values) -> dict[str, Any]:
        """Given components' `fields`, mark those whose value of some quantity is the prior's."""
        return {}

    def line_names(self) -> dict[str, float]:
        """Return the velocity offset of each line that a figure should name."""
        return {}

    def wavelength_aa(self, velocity_kms: Any) -> Any:
        """Return the observed vacuum wavelength at some velocities; None unless it is optical."""
        return None

    def flux_per_kms(self) -> tuple[float, str] | None:
        """Return the factor from an optical line's intensity to its flux, and the factor's unit."""
        return None

    @property
    def pattern(self) -> Pattern:
        """What the quick test looks for."""
        return Pattern(np.ones(1), np.zeros(1), np.ones(1))

    @property
    def is_multiplet(self) -> bool:
        return len(self.pattern.height) > 1

    def typical(self) -> dict[str, float]:
        """Return the extra parameters of a usual line, such as is injected."""
        return {name: 0.5 * (low + high) for name, (low, high) in self.extras.items()}

    def limits(self, x: Floats, channel_kms: float, middle_kms: float) -> list[tuple[float, float]]:
        """Return the prior's box in the kernel's units, for channels at the positions `x`."""
        ln_sigma = math.log(_MIN_SIGMA_CHANNELS), math.log((x[-1] - x[0] + 1.0) / 4.0)
        return [(0.0, _MAX_PEAK), (x[0] - 0.5, x[-1] + 0.5), ln_sigma, *self.extras.values()]
