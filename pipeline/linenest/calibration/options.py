"""What the user sets for a calibration."""

from pydantic import Field

from linenest.cube.options import SpatialOptions


class CalibrateOptions(SpatialOptions):
    """The options of the cube's own fit, and the size of the test."""

    injections: int | None = Field(None, ge=100, le=1_000_000)
    """Spectra with known lines to fit (default: 3000, or fewer for a band of over 120 channels)."""
