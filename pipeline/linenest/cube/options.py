"""What the user sets for a cube or a single spectrum."""

from typing import Literal

from pydantic import Field, PositiveFloat

from linenest.options.fitting import FitOptions, Options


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
    spectra, about 4). With `--method paper` it is the least peak S/N (default 3)."""


class ClassOptions(Options):
    """How fitted components are classed and summed. These can change without a refit."""

    reference: Literal["none"] = "none"
    """The velocity field that picks the bulk component."""
    cold_below: float | None = Field(None, gt=0)
    """Call a component cold if its dispersion is under this many km/s, and warm otherwise
    (default: cold is the narrowest and warm the widest of two or more)."""
    distance: float | None = Field(None, gt=0)
    """Distance in Mpc, which adds HI masses to the totals."""


class CubeOptions(ClassOptions, ProfileOptions):
    """How a cube is read, fitted and classed."""

    convention: Literal["radio", "optical", "relativistic"] | None = None
    """Velocity convention (default: that of a velocity axis; radio for a frequency axis)."""
    rest_frequency: str | None = None
    """Rest frequency of the line, such as 1420.405752MHz, in place of the header's."""
    beam: tuple[PositiveFloat, PositiveFloat, float] | None = None
    """BMAJ and BMIN in arcsec and BPA in degrees, in place of the header's."""
