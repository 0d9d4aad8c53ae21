"""What the user sets for a cube or a single spectrum."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from linenest.options.fitting import FitOptions, Options
from linenest.options.types import AS_BEAM, AS_NUMBERS, AS_TEXT, in_unit


class ProfileOptions(FitOptions):
    """How one spectrum is split into Gaussians."""

    max_components: int = Field(4, ge=1, le=12)
    """Most Gaussians tried in a spectrum."""
    baseline_order: int = Field(0, ge=0, le=5)
    """Order of the polynomial baseline."""
    select: Literal["bic", "evidence"] = "bic"
    """What chooses the number of Gaussians."""
    min_snr: float | None = Field(None, ge=0)
    """Least matched-filter S/N of a component (default: the level that noise passes in 0.3% of
    spectra, about 4.6). With `--method paper` it is the least peak S/N (default 3)."""


class ClassOptions(Options):
    """How fitted components are classed and summed. These can change without a refit."""

    reference: Literal["none"] = "none"
    """The velocity field that picks the bulk component."""
    cold_below: Annotated[float, in_unit("km/s")] | None = Field(None, gt=0)
    """Call a component cold if its dispersion is under this many km/s, and warm otherwise
    (default: cold is the narrowest and warm the widest of two or more)."""
    distance: Annotated[float, in_unit("Mpc")] | None = Field(None, gt=0)
    """Distance in Mpc, which adds HI masses to the totals."""


class SpectrumOptions(ProfileOptions):
    """How spectra are fitted, with what is known of their noise."""

    rho: Annotated[tuple[float, ...], AS_NUMBERS] | None = None
    """Noise correlation at lags of 1, 2, ... channels, such as 0.667,0.167 after Hanning
    smoothing, or 0 for none (default: measured)."""

    @field_validator("rho")
    @classmethod
    def _is_a_correlation(cls, rho: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if rho is None:
            return None
        if len(rho) > 32 or not all(abs(value) < 1 for value in rho) or sum(rho) < 0:
            raise ValueError("give up to 32 values between -1 and 1 whose sum is not negative")
        return rho if any(rho) else ()


class CubeFitOptions(SpectrumOptions):
    """How a cube is read and fitted."""

    baseline_order: int | None = Field(None, ge=0, le=5)  # type: ignore[assignment]
    """Order of the polynomial baseline (default: 0, or 1 if the cube's empty spectra slope)."""
    convention: Literal["radio", "optical", "relativistic"] | None = None
    """Velocity convention (default: that of a velocity axis; radio for a frequency axis)."""
    rest_frequency: Annotated[str, AS_TEXT] | None = None
    """Rest frequency of the line, such as 1420.405752MHz, in place of the header's."""
    beam: Annotated[tuple[PositiveFloat, PositiveFloat, float], AS_BEAM] | None = None
    """BMAJ and BMIN in arcsec and BPA in degrees, in place of the header's."""

    def for_reading(self) -> dict[str, Any]:
        """Return the keywords of `open_cube`."""
        return self.model_dump(include={"convention", "rest_frequency", "beam"})


class CubeOptions(ClassOptions, CubeFitOptions):
    """How a cube is read, fitted and classed."""
