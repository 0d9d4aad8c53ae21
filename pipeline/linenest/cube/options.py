"""What the user sets for a cube or a single spectrum."""

from typing import Literal

from pydantic import Field

from linenest.options.fitting import FitOptions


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
