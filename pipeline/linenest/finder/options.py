"""What the user sets for a search."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from linenest.absorbers.options import AbsorberOptions, Intervals, Names, Pair, Powers, Widths
from linenest.finder.detect.species import IONS, USUAL_IONS
from linenest.options.fitting import FitOptions
from linenest.options.paths import File
from linenest.options.types import in_unit


def as_ions(names: tuple[str, ...]) -> tuple[str, ...]:
    wanted = {"".join(filter(str.isalnum, name)).lower() for name in names}
    ions = tuple(ion for ion in IONS if ion.lower() in wanted)
    if not ions or len(ions) < len(wanted):
        raise ValueError(f"choose among {', '.join(IONS)}")
    return ions


def _as_widths(pair: Pair) -> Pair:
    if not 1e-4 <= pair[0] < pair[1] <= 10.0:
        raise ValueError("give the lower limit first, and both from 0.0001 to 10")
    return pair


class SearchOptions(FitOptions):
    """How quasars are searched for absorbers."""

    ion: Annotated[Names, AfterValidator(as_ions)] = USUAL_IONS
    """The doublets to list: CIV, MgII, SiIV, FeII, AlIII, OVI, NV, NeVIII, PV, SVI, CaII, ZnII, NaI
    or KI. It may be repeated."""
    link_kms: Annotated[float, in_unit("km/s")] = Field(500.0, ge=50, le=3000)
    """Components of one ion within this many km/s of each other are one system."""
    proximate_kms: Annotated[float, in_unit("km/s")] = Field(5000.0, ge=0, le=100_000)
    """Systems within this many km/s of the quasar are marked, and the path ends there."""
    min_odds: float = Field(1.0, ge=0.1, le=1e6)
    """How much likelier a doublet must be than unrelated lines, or nothing."""
    completeness: int = Field(0, ge=0, le=10_000)
    """Mock systems to inject into each quasar for each ion, to measure the share recovered."""
    injected_ew: Annotated[Pair, in_unit("Angstrom"), AfterValidator(_as_widths)] = (0.03, 3.0)
    """Limits of their rest equivalent width in Angstrom, which is even in its logarithm."""
    omega_matter: float = Field(0.3, ge=0.01, le=1)
    """Of the flat universe in which the path dX is measured."""
    fwhm: Widths = ()
    """Resolution: the FWHM in km/s, where the catalogue has no fwhm_kms (default: the file's)."""
    resolving_power: Powers = ()
    """Resolution: the wavelength over that FWHM."""
    lsf: File | None = None
    """Resolution: a table of the line-spread function."""
    medium: Literal["air", "vacuum"] | None = None
    """What the wavelengths are in (default: what each file says, or else vacuum)."""
    columns: tuple[str, str, str] | None = None
    """Names of the spectra's wavelength, flux and error columns, if they are not the usual."""
    exclude: Intervals = ()
    """Observed wavelengths LO HI, in Angstrom, to leave out. It may be repeated."""
    max_components: int = Field(15, ge=1, le=30)
    """Most components of a system. Above 3, no more are tried than the spectrum resolves."""
    samples: int = Field(100, ge=1, le=100_000)
    """Posterior samples stored for each system."""

    @model_validator(mode="after")
    def _has_one_resolution(self) -> Self:
        if sum(map(bool, (self.fwhm, self.resolving_power, self.lsf))) > 1:
            raise ValueError("give only one of --fwhm, --resolving-power and --lsf")
        return self

    def of_fits(self) -> AbsorberOptions:
        """Return the options with which each system is fitted."""
        return AbsorberOptions(**self.model_dump(include=set(AbsorberOptions.model_fields)))
