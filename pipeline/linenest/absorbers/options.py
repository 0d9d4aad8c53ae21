"""What the user sets for one absorber or for a catalogue of them."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from linenest.options.fitting import FitOptions
from linenest.options.paths import File
from linenest.options.types import AS_NUMBERS, AS_TEXT, in_unit, value_in

MAX_WINDOW_KMS = 5000.0
MAX_FWHM_KMS = 3000.0
MOST_COMPONENTS = 30
_MAX_FWHM_RATIO = 4.0
_MOST_PHASES = 12


def _rising_within(least: float, most: float) -> AfterValidator:
    def check(pair: tuple[float, float]) -> tuple[float, float]:
        if not least <= pair[0] < pair[1] <= most:
            raise ValueError(f"give the lower limit first, and both from {least:g} to {most:g}")
        return pair

    return AfterValidator(check)


def _as_names(value: Any) -> Any:
    parts = [value] if isinstance(value, str | float | int) else value
    return [name.strip() for part in parts for name in str(part).split(",")]


def _as_phases(value: Any) -> Any:
    """Each phase is a text that lists its ions, or a list of them."""
    phases = [value] if isinstance(value, str) else value or []
    try:
        texts = [phase if isinstance(phase, str) else ",".join(phase) for phase in phases]
    except TypeError:
        texts = [""]
    if not all(map(str.strip, texts)) or len(texts) > _MOST_PHASES:
        raise ValueError(f"give up to {_MOST_PHASES} phases, each with its ions, as in 'HI SiIII'")
    return texts


def _as_plain(value: Any, unit: str) -> Any:
    """Return the numbers of a Quantity or an array, or of lists of them, in one flat list."""
    value = value_in(value, unit)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, tuple | list):
        return [number for part in value for number in _as_plain(part, unit)]
    return [] if value is None else [value]


def _as_pairs(value: Any) -> Any:
    numbers = _as_plain(value, "Angstrom")
    if len(numbers) % 2:
        raise ValueError("give pairs of wavelengths")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _as_files(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value or []


def _as_scale(value: Any) -> Any:
    try:
        if value == "auto" or 0.01 <= float(value) <= 100:
            return value if value == "auto" else float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError("give auto, or a factor from 0.01 to 100")


Pair = tuple[float, float]
Kms = Annotated[float, in_unit("km/s")]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Window = Annotated[Pair, in_unit("km/s"), _rising_within(-MAX_WINDOW_KMS, MAX_WINDOW_KMS)]
LognRange = Annotated[Pair, _rising_within(8.0, 23.0)]
BRange = Annotated[Pair, in_unit("km/s"), _rising_within(0.5, 1000.0)]
Intervals = Annotated[
    tuple[Annotated[Pair, _rising_within(0.0, 1e6)], ...], BeforeValidator(_as_pairs)
]
_FLAT_KMS = BeforeValidator(lambda value: _as_plain(value, "km/s"))
Widths = Annotated[
    tuple[Annotated[float, Field(gt=0, le=MAX_FWHM_KMS)], ...], AS_NUMBERS, _FLAT_KMS
]
_FLAT = BeforeValidator(lambda value: _as_plain(value, ""))
Powers = Annotated[tuple[Annotated[float, Field(ge=100)], ...], AS_NUMBERS, _FLAT]
NO_RESOLUTION: dict[str, Any] = {"fwhm": (), "resolving_power": (), "lsf": (), "fwhm_range": None}


class AbsorberOptions(FitOptions):
    """How an absorber is fitted."""

    window: Window | None = None
    """Velocities in km/s, about z, between which components lie (default: -300 to 300, grown
    where absorption runs across its edge)."""
    fwhm: Widths = ()
    """Resolution: the FWHM in km/s of a Gaussian line-spread function, one for all spectra or one
    for each (default: the file's own resolution)."""
    resolving_power: Powers = ()
    """Resolution: the wavelength over that FWHM."""
    lsf: Annotated[tuple[File, ...], BeforeValidator(_as_files)] = ()
    """Resolution: a table of the line-spread function, one for all spectra or one for each."""
    fwhm_range: Annotated[Pair, in_unit("km/s"), _rising_within(0.1, MAX_FWHM_KMS)] | None = None
    """Resolution: fit the FWHM, between these limits in km/s."""
    phase: Annotated[tuple[str, ...], BeforeValidator(_as_phases)] = ()
    """Ions that share their components, in quotes, such as "HI SiIII". Repeat it for each phase;
    an ion may be in several (default: hydrogen, and the low, high and hot ions)."""
    tie: Literal["auto", "z,b", "z", "thermal", "all"] = "auto"
    """What a component's ions share: z and b; z alone; z, a temperature and a turbulent b; or all
    of z, b and N. auto is thermal with hydrogen or where the data ask for it, and else z,b. Any
    other choice makes one phase of the named ions, unless --phase is given."""
    model_only: bool = False
    """Fit just the components of --model (default: more are added where the evidence asks)."""
    min_components: int = Field(0, ge=0, le=MOST_COMPONENTS)
    """Fewest components of an absorber. No absorber at all remains a candidate."""
    max_components: int = Field(15, ge=1, le=MOST_COMPONENTS)
    """Most components tried."""
    logn_range: LognRange | None = None
    """Limits of a component's log N (default: 11 or less, to 17; to 22.5 for H and for the low
    ions of C, N and O)."""
    b_range: BRange | None = None
    """Limits of a component's Doppler parameter in km/s (default: 1 to 150)."""
    fillers: int | None = Field(None, ge=0, le=10)
    """Fit just this many unrelated single lines (default: the neighbours that the data show)."""
    filler_range: Intervals = ()
    """Observed wavelengths LO HI, in Angstrom, between which --fillers lie: once for all, or once
    for each (default: anywhere in the fitted pixels)."""
    filler_logn_range: LognRange | None = None
    """As --logn-range, for fillers, which have the f of the ion's strongest fitted line."""
    filler_b_range: BRange | None = None
    """As --b-range, for fillers."""
    continuum: float | None = Field(None, ge=0.5, le=2)
    """Fix the continuum of a normalised spectrum at this level (default: a local fit)."""
    continuum_range: Annotated[Pair, _rising_within(0.5, 2.0)] | None = None
    """Fit the continuum of a normalised spectrum as a constant between these limits."""
    lines: Names = ()
    """Fit just these transitions, such as 1548,1550 or FeII1608 (default: all that are usable)."""
    skip_lines: Names = ()
    """Transitions to leave out."""
    line_list: File | None = None
    """A table of ion, wavelength, f and gamma, whose ions replace or add to the built-in ones."""
    f_values: Literal["cashman", "morton"] = "cashman"
    """The built-in oscillator strengths: those of Cashman et al. (2017) where they supersede
    Morton's (2003), or Morton's throughout."""
    exclude: Intervals = ()
    """Observed wavelengths LO HI, in Angstrom, to leave out. It may be repeated."""
    fit_range: Intervals = ()
    """Observed wavelengths LO HI, in Angstrom, to fit. It may be repeated (default: each line's
    window and a margin)."""
    z_qso: float | None = Field(None, ge=0, le=20)
    """The quasar's redshift. Transitions in its Lyman-alpha forest are left out if others serve."""
    error_scale: Annotated[Literal["auto"] | float, BeforeValidator(_as_scale)] = "auto"
    """auto measures the errors' scale and correlation near each window. A number multiplies the
    errors, and pixels are then independent."""
    columns: tuple[str, str, str] | None = None
    """Names of the spectrum's wavelength, flux and error columns, if they are not the usual."""
    target: Annotated[str, AS_TEXT] | None = None
    """Which spectrum to take from a file of many."""
    error_file: File | None = None
    """The errors of a FITS image, if their file is not named as its partner."""
    medium: Literal["air", "vacuum"] | None = None
    """What the wavelengths are in (default: what the file says, or else vacuum)."""
    limit_b: Annotated[Kms, Field(ge=0.5, le=1000)] | None = None
    """Give the classical upper limit, of one line at z with this Doppler parameter in km/s
    (default: a limit that holds anywhere in the window, for any likely b)."""
    samples: int | None = Field(None, ge=1, le=100_000)
    """Posterior samples stored for each system (default: 1000 for one, 100 in a survey)."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(bool(getattr(self, name)) for name in NO_RESOLUTION) > 1:
            raise ValueError("give only one of --fwhm, --resolving-power, --lsf and --fwhm-range")
        if self.filler_range and (
            not self.fillers or len(self.filler_range) not in (1, self.fillers)
        ):
            raise ValueError("give --fillers, and --filler-range once for all or once for each")
        if self.fwhm_range and self.fwhm_range[1] > _MAX_FWHM_RATIO * self.fwhm_range[0]:
            raise ValueError(f"give a --fwhm-range within a factor of {_MAX_FWHM_RATIO:g}")
        if self.continuum and self.continuum_range:
            raise ValueError("give only one of --continuum and --continuum-range")
        if self.min_components > self.max_components:
            raise ValueError("give a --min-components no larger than --max-components")
        return self

    @property
    def levels(self) -> Pair | None:
        """The limits of a constant continuum, equal if it is fixed; None for a local fit."""
        if self.continuum is not None:
            return self.continuum, self.continuum
        return self.continuum_range or (None if self.preset.local_continuum else (1.0, 1.0))

    @property
    def finds_neighbours(self) -> bool:
        return self.fillers is None and self.preset.finds_neighbours
