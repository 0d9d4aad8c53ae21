"""What the user sets for a cube or a single spectrum."""

import math
import operator
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from linenest.constants import C_KMS, FWHM_PER_SIGMA
from linenest.options.fitting import FitOptions
from linenest.options.line_table import Line, LineTable
from linenest.options.paths import as_file
from linenest.options.types import AS_NUMBERS, AS_TEXT, BeamShape, in_unit, value_in
from linenest.rings.options import GEOMETRY, RingOptions

if TYPE_CHECKING:
    from linenest.lines.model import LineModel


class ProfileOptions(FitOptions):
    """How one spectrum is split into components."""

    line: str = "gaussian"
    """What a component is: `gaussian`, `hermite` (Gauss-Hermite), one of the multiplets `NH3-11`,
    `N2H+-10`, `HCN-10`, `halpha` and `oiii`, or a table of lines."""
    max_components: int = Field(4, ge=1, le=12)
    """Most components tried in a spectrum."""
    baseline_order: int = Field(0, ge=0, le=5)
    """Order of the polynomial baseline."""
    select: Literal["bic", "evidence"] = "bic"
    """What chooses the number of components."""
    min_snr: float | None = Field(None, ge=0)
    """Least matched-filter S/N of a component (default: the level that noise passes in 0.3% of
    spectra, about 4.6). With `--method paper` it is the least peak S/N (default 3)."""
    z: float | None = Field(None, gt=-0.01, le=30)
    """The redshift about which velocities are counted (default: none, but for optical lines, whose
    redshift is found in the summed spectrum)."""
    fwhm: Annotated[float, in_unit("km/s")] | None = Field(None, gt=0, le=1e4)
    """The instrument's FWHM in km/s. With it dispersions are intrinsic, and lines are integrated
    over each channel."""
    resolving_power: float | None = Field(None, ge=30)
    """The wavelength over that FWHM."""
    opacity: Literal["auto", "on", "off"] = "auto"
    """Whether a multiplet's optical depth is fitted. `auto` fits it for a table of frequencies with
    fixed ratios."""
    window: Annotated[float, in_unit("km/s")] | None = Field(None, gt=0, le=3e4)
    """Fit only the channels within this many km/s of a line (default: 2500 for optical lines, and
    otherwise the whole band)."""
    medium: Literal["air", "vacuum"] | None = None
    """What the wavelengths are in (default: what the header says, or else vacuum)."""
    line_table: LineTable | None = Field(None, repr=False)
    """The lines as they lie in the band. The fit sets it, for its result to keep."""

    @field_validator("line", mode="before")
    @classmethod
    def _is_known(cls, name: Any, info: ValidationInfo) -> str:
        from linenest.lines import LINES, MULTIPLETS, known_lines  # so that --help needs no NumPy

        if isinstance(name, str) and name.strip().lower() in (*LINES, *MULTIPLETS):
            return name.strip().lower()
        path = as_file(name, info)
        if os.sep not in os.fspath(name) and not Path(path).is_file():
            raise ValueError(f"give one of {known_lines()}, or the path of a table of lines")
        return path

    @model_validator(mode="after")
    def _suits_the_line(self) -> Self:
        if self.fwhm and self.resolving_power:
            raise ValueError("give only one of --fwhm and --resolving-power")
        if self.instrument_kms or self.opacity == "on":
            from linenest.lines import LINES

            if self.line in LINES and (self.line != "gaussian" or self.opacity == "on"):
                flag = "--opacity on" if self.opacity == "on" else "--fwhm or --resolving-power"
                raise ValueError(f"{flag} does not apply to --line {self.line}: leave it out")
        return self

    @property
    def instrument_kms(self) -> float:
        """The sigma of the line-spread function; 0 if it was not given."""
        return (self.fwhm or C_KMS / (self.resolving_power or math.inf)) / FWHM_PER_SIGMA

    @property
    def line_model(self) -> "LineModel":
        from linenest.lines import LINES
        from linenest.lines.multiplet import multiplet_line

        if self.line in LINES and not self.instrument_kms:
            return LINES[self.line]
        table = self.line_table or self.unplaced_table()
        return multiplet_line(table, self.instrument_kms, self.is_thick(table))

    def unplaced_table(self) -> LineTable:
        """Read the table that `line` names. A single line's has one row, of any frequency."""
        from linenest.lines import LINES
        from linenest.lines.table import line_table

        if self.line in LINES:
            return LineTable(lines=(Line(name="line", frequency_hz=1.0, weight=1.0),))
        return line_table(self.line)

    def is_thick(self, table: LineTable) -> bool:
        is_usual = not table.is_optical and not any(line.limits for line in table.lines)
        return self.opacity == "on" or (
            self.opacity == "auto" and is_usual and len(table.lines) > 1
        )

    @property
    def min_peak_snr(self) -> float | None:
        """The cut on a component's peak S/N, or None if the cut is on matched-filter S/N."""
        usual = self.preset.min_peak_snr
        return usual if usual is None or self.min_snr is None else self.min_snr


def _as_reference(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str | os.PathLike):
        word = os.fspath(value).lower()
        return word if word in ("auto", "none") else as_file(value, info)
    raise ValueError("give auto, none or the path of a FITS file")


def _require_ranges(limits: tuple[float, ...]) -> tuple[float, ...]:
    if len(limits) not in (2, 4) or any(map(operator.ge, limits[::2], limits[1::2])):
        raise ValueError("give LOW,HIGH of the dispersion, then optionally of the velocity")
    return limits


Limits = Annotated[tuple[float, ...], AS_NUMBERS, AfterValidator(_require_ranges)]


class ClassOptions(RingOptions):
    """How fitted components are classed and summed. These can change without a refit."""

    reference: Annotated[str, BeforeValidator(_as_reference)] = "auto"
    """The velocity field that picks the bulk component: `auto` iterates with tilted rings, `none`
    makes no bulk field, and anything else is a FITS map, on any sky grid."""
    disc: Literal["auto", "2d", "3d"] = "auto"
    """What gives the rings: a fit to the bulk velocity field (`2d`), or a thick disc fitted to the
    cube (`3d`). `auto` takes the disc if the galaxy is small or inclined, or the rings fail."""
    pa_either_side: bool = False
    """A given `pa` may point to either end of the major axis, as one from an image does."""
    max_iterations: int = Field(8, ge=2, le=100)
    """Most ring fits in that iteration."""
    bulk_within: Annotated[float, in_unit("km/s")] | None = Field(None, gt=0)
    """Farthest that a bulk component may lie from the reference, in km/s (default: 2.5 times the
    galaxy's median dispersion and the beam smearing, added in quadrature)."""
    high_velocity_beyond: Annotated[float, in_unit("km/s")] = Field(50.0, ge=0)
    """Gas is high-velocity if it lies this many km/s outside the range from the systemic velocity
    to the reference."""
    cold_below: Annotated[float, in_unit("km/s")] | None = Field(None, gt=0)
    """Call a component cold if its dispersion is under this many km/s, and warm otherwise
    (default: a pixel's narrowest and widest, if errors and beam do not explain the gap)."""
    cool: Limits | None = None
    """Add a class of the components with a dispersion in LOW,HIGH km/s; baygaud-PI uses 5,12. Two
    more numbers also limit the velocity."""
    warm: Limits | None = None
    """Define the warm class in the same way; baygaud-PI uses 12,40."""
    hot: Limits | None = None
    """Add a hot class in the same way; baygaud-PI uses 40,999."""
    distance: Annotated[float, in_unit("Mpc")] | None = Field(None, gt=0)
    """Luminosity distance in Mpc, which adds HI masses, radii in kpc and a dynamical mass."""

    @model_validator(mode="after")
    def _suits_a_thick_disc(self) -> Self:
        if self.disc == "3d" and self.reference != "auto":
            raise ValueError(
                "a thick disc makes its own reference: leave out --reference or --disc"
            )
        if self.disc == "3d" and self.priors().keys() - GEOMETRY.keys():
            raise ValueError(
                f"a thick disc takes priors on {', '.join(GEOMETRY)} only: leave out the others, "
                "or give --disc 2d"
            )
        return self


class ClassifyOptions(ClassOptions, FitOptions):
    """How components are classed, and how the rings are sampled."""

    @property
    def may_fit_disc(self) -> bool:
        """Whether a thick disc is asked for, or is allowed where the galaxy needs one."""
        is_free = self.reference == "auto" and self.priors().keys() <= GEOMETRY.keys()
        return self.disc == "3d" or (self.disc == "auto" and self.preset.thick_disc and is_free)


class ReclassifyOptions(ClassifyOptions):
    """What changes in a stored result. Options that are not given stay as they were there."""

    reset: bool = False
    """Drop the result's earlier options, all but its distance, for their defaults."""


def _as_ranges(value: Any) -> Any:
    """Take pairs, or their ends one after another, as numbers in km/s or as Quantities."""

    def ends(part: Any) -> list[Any]:
        if isinstance(part := value_in(part, "km/s"), str):
            return list(part.split(","))
        return [end for each in part for end in ends(each)] if hasattr(part, "__len__") else [part]

    if len(flat := [] if value is None else ends(value)) % 2:
        raise ValueError("give pairs of velocities, LO HI, in km/s")
    return list(zip(flat[::2], flat[1::2], strict=True))


def _as_noise(value: Any, info: ValidationInfo) -> str:
    try:
        return repr(float(value))
    except (TypeError, ValueError):
        return as_file(value, info)


class SpectrumOptions(ProfileOptions):
    """How spectra are fitted, with what is known of their noise."""

    baseline_order: int | None = Field(None, ge=0, le=5)  # type: ignore[assignment]
    """Order of the polynomial baseline (default: a level and a slope, each where the data call
    for it; for optical lines, a parabola in each window)."""
    baseline: Literal["auto", "zero", "free"] | None = None
    """The prior on the baseline: `auto` (the default) is measured over the cube, `zero` fixes it
    at zero, and `free` is flat."""
    exclude: Annotated[tuple[tuple[float, float], ...], BeforeValidator(_as_ranges)] = ()
    """Leave out the channels from LO to HI km/s. Repeat it for several ranges."""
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

    noise: Annotated[str, BeforeValidator(_as_noise)] | None = None
    """The rms in the cube's unit: a FITS map, spectrum or cube, or a number (default: the cube's
    variance, inverse-variance or error extension if it has one, and otherwise measured)."""
    convention: Literal["radio", "optical", "relativistic"] | None = None
    """Velocity convention (default: that of a velocity axis; radio for a frequency axis)."""
    rest_frequency: Annotated[str, AS_TEXT] | None = None
    """Rest frequency of the line, such as 1420.405752MHz, in place of the header's."""
    beam: BeamShape | None = None
    """BMAJ and BMIN in arcsec and BPA in degrees, in place of the header's."""

    def for_reading(self) -> dict[str, Any]:
        """Return the keywords of `open_cube`."""
        from linenest.lines import LINES

        keywords = self.model_dump(include={"convention", "rest_frequency", "beam"})
        if self.line not in LINES:
            keywords["line_hz"] = (self.line_table or self.unplaced_table()).lines[0].frequency_hz
        return keywords


class SpatialOptions(CubeFitOptions):
    """Whether a second stage follows the fits of lone spectra."""

    spatial: Literal["auto", "on", "off"] = "auto"
    """Fit neighbouring spectra together, after each has been fitted alone. `auto` does so with the
    native sampler and the default method."""

    @property
    def fits_jointly(self) -> bool:
        is_usual = self.sampler == "native" and self.preset.fits_jointly
        return self.spatial == "on" or (self.spatial == "auto" and is_usual)


class CubeOptions(ClassifyOptions, SpatialOptions):
    """How a cube is read, fitted and classed."""

    region: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None
    """Fit only the pixels from X0 up to X1 and from Y0 up to Y1, ends excluded: X0 X1 Y0 Y1."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the spectra are fitted. `cuda` takes NVIDIA GPUs; it has not yet been run on a card."""

    @model_validator(mode="after")
    def _runs_there(self) -> Self:
        if self.device == "cuda" and self.sampler != "native":
            raise ValueError(f"{self.sampler} cannot run on a GPU: leave out --device or --sampler")
        return self
