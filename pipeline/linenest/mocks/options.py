"""What the user sets to train a model of profiles, and to make mocks from one."""

from typing import Annotated, Literal, Self

from cyclopts import Parameter
from pydantic import AfterValidator, Field, model_validator

from linenest.options.fitting import Options
from linenest.options.paths import File
from linenest.options.types import AS_NUMBERS, ONE_OR_MORE, in_unit

LIMITS = {
    "logn": (8.0, 22.5),
    "snr": (0.01, 1e5),
    "fwhm": (2.0, 3000.0),
    "dv90": (2.0, 2000.0),
}
"""Of each number that may differ from profile to profile."""
UNITS = {"logn": "dex(cm-2)", "snr": "", "fwhm": "km/s", "dv90": "km/s"}
MAX_WINDOW_KMS = 30_000.0

Family = Literal["moderate", "low"]


def _within(name: str) -> AfterValidator:
    least, most = LIMITS[name]

    def check(values: tuple[float, ...]) -> tuple[float, ...]:
        if name == "fwhm" and values == (0.0,):
            return values
        if not (1 <= len(values) <= 2 and least <= values[0] <= values[-1] <= most):
            raise ValueError(f"give one value or LO HI, from {least:g} to {most:g}")
        return values

    return AfterValidator(check)


Span = Annotated[tuple[float, ...], AS_NUMBERS]
"""One value for all profiles, or the limits of a uniform draw."""


class MockProfileOptions(Options):
    """Which profiles to make, and how they are observed."""

    n: Annotated[int | None, Parameter(name=["--n", "-n"])] = Field(None, ge=1, le=10**9)
    """Number of profiles (default: 1000, or the rows of --per-profile)."""
    ion: str = "CIV"
    """The ion, or a line such as "CIV 1550" to put at velocity 0 in place of the strongest."""
    single: bool = False
    """Only that line, without its doublet partner or the ion's other lines nearby."""
    z: float = Field(3.0, ge=0, le=20)
    """The redshift of velocity 0."""
    logn: Annotated[Span, in_unit(UNITS["logn"]), _within("logn")] = (13.0, 15.5)
    """Total log column density: one value, or LO HI for a uniform draw."""
    snr: Annotated[Span, _within("snr")] = (2.5, 15.0)
    """S/N of the continuum in a pixel: one value, or LO HI."""
    fwhm: Annotated[Span, in_unit("km/s"), _within("fwhm")] = (60.0,)
    """Resolution in km/s: one value, or LO HI. 0 leaves the profiles unconvolved."""
    pixel_kms: Annotated[float, in_unit("km/s")] | None = Field(None, ge=0.1)
    """Width of a pixel (default: 4/15 of the least FWHM; 1 if unconvolved)."""
    window: Annotated[tuple[float, float], in_unit("km/s")] | None = None
    """Velocities in km/s that the pixels cover (default: all the absorption)."""
    family: Family | None = None
    """Whose delta-v90 distribution to follow (default: that of a trained model's library; else
    low for neutral and singly ionised species, and moderate for the others)."""
    distribution: File | None = None
    """Your own distribution instead: a table of dv90 and weight."""
    dv90: Annotated[Span, in_unit("km/s"), _within("dv90")] | None = None
    """Or the delta-v90 itself in km/s: one value, or LO HI."""
    per_profile: File | None = None
    """A table with a row for each profile: its logn, and any of ion, snr, fwhm_kms and dv90.
    They override the options."""
    sky_share: float | None = Field(None, ge=0, le=1)
    """The share of the continuum's variance that is the sky's, not the source's (default 0.5)."""
    sigma_sky: float | None = Field(None, ge=0, le=1e10)
    """Or the sky's noise in counts, as in NMF-PM: the source alone then has --snr squared."""
    no_noise: bool = False
    """Add no noise."""
    keep_noise_free: bool = False
    """Also store the profiles without their noise."""
    keep_native: bool = False
    """Also store the profiles at 1 km/s, before the instrument."""
    model: File | None = None
    """A file from `linenest mock train`, or NMF-PM's dictionary (default: the built-in model,
    which was trained on simulated systems)."""
    line_list: File | None = None
    """A table of ion, wavelength, f and gamma, whose ions replace or add to the built-in ones."""
    f_values: Literal["cashman", "morton"] = "cashman"
    """The built-in oscillator strengths: those of Cashman et al. (2017) where they supersede
    Morton's (2003), or Morton's throughout."""
    method: Literal["default", "paper"] = "default"
    """With `paper` a drawn delta-v90 only chooses the bin, and the profile is not matched to it."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seed of all random draws."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [self.family, self.distribution, self.dv90].count(None) < 2:
            raise ValueError("give only one of --family, --distribution and --dv90")
        if None not in (self.sky_share, self.sigma_sky):
            raise ValueError("give only one of --sky-share and --sigma-sky")
        if self.window and not -MAX_WINDOW_KMS <= self.window[0] < self.window[1] <= MAX_WINDOW_KMS:
            raise ValueError(
                f"give a --window with its lower limit first, and within {MAX_WINDOW_KMS:g} km/s"
            )
        return self


class TrainOptions(Options):
    """How a model of profiles is trained."""

    ion: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Train only on these ions (default: all in the library)."""
    max_components: int = Field(30, ge=2, le=30)
    """Most NMF components tried in a bin."""
    max_profiles: int = Field(2000, ge=20, le=20_000)
    """A larger library is sampled down to this many profiles."""
    line_list: File | None = None
    """A table of ion, wavelength, f and gamma, whose ions replace or add to the built-in ones."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seed of all random draws."""
