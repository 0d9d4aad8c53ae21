"""What each `--method` stands for. No other code asks which method was chosen.

A result stores the method's name, not these settings.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Preset:
    """The settings in which the methods differ, with the values of the default method."""

    # Spectra of cubes
    likelihood_dof: float = 8.0  # of Student's t, for independent channels
    correlated_channels: bool = True  # the likelihood allows for correlated noise
    weighs_channels: bool = True  # by their noise; otherwise a spectrum has one noise level
    baseline: Literal["auto", "free"] = "auto"  # its prior: measured over the cube, or flat
    fits_jointly: bool = True  # --spatial auto fits neighbouring spectra together
    # Cut components after the fit on this peak S/N and a dispersion of a channel. With None, the
    # choice of their number cuts on matched-filter S/N instead. --min-snr sets either level.
    min_peak_snr: float | None = None

    # The galaxy in a cube
    warps_by_evidence: bool = True  # otherwise the angles are constant unless given an order
    thick_disc: bool = True  # `--disc auto` may fit the cube itself
    # Bulk, cold and warm allow for the beam and the errors. Otherwise bulk is one component, and
    # the narrowest and widest of any two are cold and warm.
    classes_by_model: bool = True

    # Absorbers: the priors
    flat_logn_b_ranges: tuple[tuple[float, float], tuple[float, float]] | None = None
    ion_ratio_prior: bool = True  # an ion's column is expected near a ratio to the first ion's
    groups_ions: bool = True  # into phases; otherwise all that are named share their components
    clumps_components: bool = True  # few, and near z and each other; otherwise even priors
    widens_saturated: bool = True  # their intervals hold for any structure
    local_continuum: bool = True  # each region has its own; otherwise all share one level
    finds_neighbours: bool = True  # fit the unrelated lines that the data show
    finds_companions: bool = True  # other ions with a line among the fitted ones are neighbours

    # Absorbers: preparing the pixels
    aligns_arms: bool = True
    finds_zero_level: bool = True  # light that fills in the cores of black lines
    rescales_errors: bool = True
    clips_outliers: bool = True  # the gross ones are always left out
    infers_forest: bool = True  # avoid the Lyman-alpha forest even without --z-qso
    avoids_tellurics: bool = True

    # Mock profiles
    matches_dv90: bool = True  # otherwise a drawn delta-v90 only chooses the bin


PRESETS = {
    "default": Preset(),
    # As published for BAYGAUD (Oh et al. 2019), and MC-ALF and NMF-PM (Longobardi et al. 2023).
    "paper": Preset(
        likelihood_dof=3.0,
        correlated_channels=False,
        weighs_channels=False,
        baseline="free",
        fits_jointly=False,
        min_peak_snr=3.0,
        warps_by_evidence=False,
        thick_disc=False,
        classes_by_model=False,
        flat_logn_b_ranges=((11.5, 16.0), (1.0, 30.0)),
        ion_ratio_prior=False,
        groups_ions=False,
        clumps_components=False,
        widens_saturated=False,
        local_continuum=False,
        finds_neighbours=False,
        finds_companions=False,
        aligns_arms=False,
        finds_zero_level=False,
        rescales_errors=False,
        clips_outliers=False,
        infers_forest=False,
        avoids_tellurics=False,
        matches_dv90=False,
    ),
}
