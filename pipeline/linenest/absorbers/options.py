"""What the user sets for one absorber or for a catalogue of them."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from linenest.options.fitting import FitOptions
from linenest.options.types import AS_TEXT, in_unit

MAX_WINDOW_KMS = 5000.0
MAX_FWHM_KMS = 3000.0
_MAX_FWHM_RATIO = 4.0


def _rising_within(least: float, most: float) -> AfterValidator:
    def check(pair: tuple[float, float]) -> tuple[float, float]:
        if not least <= pair[0] < pair[1] <= most:
            raise ValueError(f"give the lower limit first, and both from {least:g} to {most:g}")
        return pair

    return AfterValidator(check)


def _as_names(value: Any) -> Any:
    parts = [value] if isinstance(value, str | float | int) else value
    return [name.strip() for part in parts for name in str(part).split(",")]


def _as_pairs(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value if isinstance(value, tuple | list) else [value]
    numbers = [n for part in value for n in (part if isinstance(part, tuple | list) else [part])]
    if len(numbers) % 2:
        raise ValueError("give pairs of wavelengths")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


Pair = tuple[float, float]
Kms = Annotated[float, in_unit("km/s")]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Window = Annotated[Pair, in_unit("km/s"), _rising_within(-MAX_WINDOW_KMS, MAX_WINDOW_KMS)]
LognRange = Annotated[Pair, _rising_within(8.0, 23.0)]
BRange = Annotated[Pair, in_unit("km/s"), _rising_within(0.5, 1000.0)]
Interval = Annotated[Pair, _rising_within(0.0, 1e6)]


class AbsorberOptions(FitOptions):
    """How an absorber is fitted."""

    window: Window | None = None
    """Velocities in km/s, about z, between which components lie (default: -300 to 300, grown
    where absorption runs across its edge)."""
    fwhm: Kms | None = Field(None, gt=0, le=MAX_FWHM_KMS)
    """Resolution: the FWHM in km/s of a Gaussian line-spread function."""
    resolving_power: float | None = Field(None, ge=100)
    """Resolution: the wavelength over that FWHM."""
    fwhm_range: Annotated[Pair, in_unit("km/s"), _rising_within(0.1, MAX_FWHM_KMS)] | None = None
    """Resolution: fit the FWHM, between these limits in km/s."""
    min_components: int = Field(0, ge=0, le=30)
    """Fewest components of an absorber. No absorber at all remains a candidate."""
    max_components: int = Field(15, ge=1, le=30)
    """Most components tried."""
    logn_range: LognRange | None = None
    """Limits of a component's log N (default: 11 or less, to 22.5)."""
    b_range: BRange | None = None
    """Limits of a component's Doppler parameter in km/s (default: 1 to 150)."""
    fillers: int = Field(0, ge=0, le=10)
    """Unrelated single lines to fit, anywhere in the fitted pixels."""
    filler_logn_range: LognRange | None = None
    """As --logn-range, for fillers, which have the f of the ion's strongest fitted line."""
    filler_b_range: BRange | None = None
    """As --b-range, for fillers."""
    continuum: float | None = Field(None, ge=0.5, le=2)
    """Fix the continuum at this level (default: fit a level in each region)."""
    continuum_range: Annotated[Pair, _rising_within(0.5, 2.0)] | None = None
    """Limits of the fitted level (default: 0.8 to 1.2)."""
    lines: Names = ()
    """Fit only these transitions, such as 1548,1550 (default: all that the spectrum covers)."""
    skip_lines: Names = ()
    """Transitions to leave out."""
    line_list: Annotated[str, AS_TEXT] | None = None
    """A table of ion, wavelength, f and gamma, whose ions replace or add to the built-in ones."""
    exclude: Annotated[tuple[Interval, ...], BeforeValidator(_as_pairs)] = ()
    """Observed wavelengths LO HI, in Angstrom, to leave out. It may be repeated."""
    z_qso: float | None = Field(None, ge=0, le=20)
    """The quasar's redshift. Transitions in its Lyman-alpha forest are left out if others serve."""
    error_scale: float = Field(1.0, ge=0.01, le=100)
    """Multiplies the errors."""
    columns: tuple[str, str, str] | None = None
    """Names of the spectrum's wavelength, flux and error columns, if they are not the usual."""
    limit_b: Kms = Field(10.0, ge=0.5, le=1000)
    """The Doppler parameter in km/s that upper limits assume."""
    samples: int | None = Field(None, ge=1, le=100_000)
    """Posterior samples stored for each system (default: 1000 for one, 100 in a survey)."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [self.fwhm, self.resolving_power, self.fwhm_range].count(None) < 2:
            raise ValueError("give only one of --fwhm, --resolving-power and --fwhm-range")
        if self.fwhm_range and self.fwhm_range[1] > _MAX_FWHM_RATIO * self.fwhm_range[0]:
            raise ValueError(f"give a --fwhm-range within a factor of {_MAX_FWHM_RATIO:g}")
        if self.continuum and self.continuum_range:
            raise ValueError("give only one of --continuum and --continuum-range")
        if self.min_components > self.max_components:
            raise ValueError("give a --min-components no larger than --max-components")
        return self
