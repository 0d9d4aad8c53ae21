"""Options shared by every workflow that fits."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from linenest.options.presets import PRESETS, Preset


class Options(BaseModel):
    """A frozen set of options, from which the flags and the copy in a result both come."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class FitOptions(Options):
    """How each fit is sampled."""

    sampler: Literal["native", "multinest", "polychord"] = "native"
    """Which sampler gives the evidence and the posterior."""
    method: Literal["default", "paper"] = "default"
    """`paper` uses the published likelihood and cuts, for comparison with published results."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seed of all random draws."""
    effort: float = Field(1.0, ge=0.25, le=100)
    """Scales the starts and draws of the native sampler."""
    live_points: int | None = Field(None, ge=20, le=100_000)
    """Live points of MultiNest or PolyChord (default: 400 and 25 per parameter)."""
    repeats: int | None = Field(None, ge=1, le=10_000)
    """Slice steps per new point of PolyChord (default: 5 per parameter)."""
    tolerance: float | None = Field(None, gt=0)
    """Stopping tolerance of MultiNest (default 0.5) or PolyChord (default 0.001)."""

    @property
    def preset(self) -> Preset:
        """The settings that the method stands for."""
        return PRESETS[self.method]
