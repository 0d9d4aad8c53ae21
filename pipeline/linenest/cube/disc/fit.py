"""Fitting a thick disc to a galaxy in a cube, with no starting values."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from linenest.arrays import Bools, Singles
from linenest.cube.disc.cutout import Cutout, Observation
from linenest.cube.disc.model import with_a_beam
from linenest.cube.disc.posterior import Posterior
from linenest.cube.disc.quality import UNEVEN, leans_on_uneven_gas, why_unreliable
from linenest.cube.disc.results import DiscFit
from linenest.cube.disc.solve import first_problem, solve
from linenest.cube.disc.start import Gas, first_disc
from linenest.cube.disc.table import gas_profiles, ring_table, ring_width_arcsec, whole_disc
from linenest.cube.options import ClassifyOptions
from linenest.notices import announcer
from linenest.options.fitting import FitOptions
from linenest.rings.field import Frame
from linenest.rings.fit import MIN_ESS
from linenest.rings.quality import OVERRULED
from linenest.samplers import make_sampler
from linenest_kernels.models.disc.model import LAG_SHARE, LAG_SPEED, LN_BRIGHTNESS, LN_HEIGHT

_LOOSE_SPEED = 0.15  # its relative error from the inclination alone


def fit_disc(
    gas: Gas, footprint: Bools, frame: Frame, seen: Observation, options: ClassifyOptions
) -> DiscFit:
    """Fit the disc that some components belong to. A hopeless one gives a fit with a `reason`."""
    # The kernels work in single precision, so the fit is made in units of a bright line's peak.
    unit = float(np.percentile(gas.flux / gas.dispersion_kms, 90))
    guess = first_disc(
        gas._replace(flux=gas.flux / unit), with_a_beam(frame), seen.channel_kms, options
    )

    def read(y: slice, x: slice) -> tuple[Singles, Singles]:
        flux, noise = seen.read(y, x)
        return flux / np.float32(unit), noise / np.float32(unit)

    with threadpool_limits(1):  # threads change the order of sums, and so the last digits
        posterior = solve(guess, seen._replace(read=read), options)
        if isinstance(posterior, str):
            return DiscFit(galaxy=footprint, reason=posterior)
        is_known_disc = bool({"pa", "inc"} & options.priors().keys())
        if reason := why_unreliable(posterior, is_known_disc=is_known_disc):
            return DiscFit(galaxy=footprint, reason=reason)
        fit = _described(posterior, unit, footprint, options)
        doubt = why_unreliable(posterior, is_known_disc=False).partition(" If it is a disc")[0]
        return replace(fit, notes=(f"{OVERRULED} {doubt}", *fit.notes)) if doubt else fit


def load_kernels(sampling: FitOptions, *, quiet: bool) -> None:
    """Check that the sampler is there and load the kernels, saying so if they must be compiled."""
    announce = announcer(
        "Compiling the disc kernels. This takes about a minute, once.", quiet=quiet
    )
    x, y, velocity_kms = np.indices((4, 4, 4), float).reshape(3, -1)
    gas = Gas(x, y, velocity_kms, *np.ones((2, x.size)))
    disc = first_disc(gas, Frame(np.zeros(2), np.eye(2), np.eye(2)), 1.0, ClassifyOptions())
    ones = np.ones((4, 4, 4), np.float32)
    seen = Observation(np.arange(4.0), 1.0, (4, 4), lambda y, x: (ones[:, y, x],) * 2)
    problem = first_problem(disc, Cutout.around(disc, seen, 1.0))
    free = problem.parameters.free
    model = problem.for_kernels(disc.values[None], free, np.eye(disc.values.size)[:, free])
    for options in (sampling, FitOptions()):
        make_sampler(options).warm_up(model, announce)


def fill_cache(_: object) -> None:
    """Compile the kernels, as the job of a child process."""
    load_kernels(FitOptions(), quiet=True)


def _described(
    posterior: Posterior, unit: float, footprint: Bools, options: ClassifyOptions
) -> DiscFit:
    disc, rows = posterior.problem.disc, posterior.rows
    width_arcsec = ring_width_arcsec(disc, options.ring_width)
    table = ring_table(posterior, width_arcsec, expands=options.expansion)
    middles = np.asarray(table["radius_arcsec"])
    table.update(gas_profiles(posterior, middles, unit))
    values = disc.values.copy()
    values[disc.places(LN_BRIGHTNESS)] += math.log(unit)
    heights, n_beams = np.exp(rows[:, LN_HEIGHT]), footprint.sum() / disc.frame.pixels_per_beam
    fit = DiscFit(
        **whole_disc(posterior, middles),
        smearing=1.0,
        smearing_err=0.0,
        height_arcsec=float(heights[0]),
        height_arcsec_err=float(heights[1:].std()),
        lagging_share=float(rows[0, LAG_SHARE]) * disc.lags,
        table=table,
        galaxy=footprint,
        converged=bool(posterior.ess >= MIN_ESS),
        scatter_kms=posterior.linear.texture.scatter_kms,
        ring_width_arcsec=width_arcsec,
        n_beams=n_beams,
        n_independent=n_beams,
        ln_evidence=posterior.ln_evidence,
        disc=disc.with_values(values),
        values=values,
    )
    notes = {
        posterior.note: bool(posterior.note),
        f"{UNEVEN}, and in so small a disc a bar or arms can pass for a tilt. The inclination may "
        "be off by more than its error; if it is known, give it with --fix or --prior.": (
            "inc" not in options.priors() and leans_on_uneven_gas(posterior)
        ),
        f"{fit.lagging_share:.0%} of the gas turns at {rows[0, LAG_SPEED]:.0%} of the disc's "
        "speed. It is fitted as a separate layer, and is no part of the curve.": fit.lagging_share
        > 0,
        f"The rings were widened to {width_arcsec:.3g} arcsec to limit their number.": (
            width_arcsec > (options.ring_width or math.inf)
        ),
        "This cube barely separates inclination from rotation, so vrot is uncertain. If the "
        "inclination is known, give it with --fix or --prior.": (
            math.radians(fit.inc_err) / math.tan(math.radians(fit.inc)) > _LOOSE_SPEED
        ),
        "The sampler found few independent samples, so the errors are rough. Raise --effort.": (
            not fit.converged
        ),
    }
    return replace(fit, notes=tuple(note for note, applies in notes.items() if applies))
