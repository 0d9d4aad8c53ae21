"""Fitting tilted rings to a velocity field, with no starting values."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ContextDecorator
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from linenest.arrays import Bools
from linenest.notices import announcer
from linenest.options.fitting import FitOptions
from linenest.rings.evidence import ln_odds_of_rotation
from linenest.rings.field import Field, Frame
from linenest.rings.galaxy import MIN_PIXELS, Galaxy, find_galaxy
from linenest.rings.initial_fit import InitialDisc, fit_initial_disc, half_span, robust_rms
from linenest.rings.model.cells import Cells, bin_galaxy
from linenest.rings.model.disc import Disc
from linenest.rings.model.lopsided import Drift
from linenest.rings.model.posterior import Posterior
from linenest.rings.model.priors import plan_parameters, plan_rings
from linenest.rings.model.problem import Problem
from linenest.rings.model.smearing import Patches, brightness_if_deep
from linenest.rings.model.solve import (
    CLEAR_GAIN,
    SMEARING_GUESSED,
    SMEARING_MAPPED,
    Alternatives,
    solve,
)
from linenest.rings.model.warps import MAX_ORDERS, Warps
from linenest.rings.options import FieldOptions, RingOptions
from linenest.rings.quality import (
    Picking,
    weigh_doubts,
    why_a_cloud,
    why_contradicted,
    why_edge_on,
    why_poor,
    why_unresolved,
)
from linenest.rings.results import RingFit
from linenest.rings.table import ring_table, whole_disc
from linenest.samplers import make_sampler
from linenest_kernels.models.rings.model import INC, PA, ROTATION

MIN_ESS = 30.0
_LOOSE_INC_DEG = 10.0
_ANGLES = {PA: "pa", INC: "inc"}
_WARP_KNOTS = 5  # a curve with fewer coefficients has too few rings to show a warp
_Builder = Callable[[RingOptions], tuple[Alternatives, float]]

# Threads change the order of sums, and so the last digits.
_on_one_thread: ContextDecorator = threadpool_limits.wrap(limits=1)


@_on_one_thread
def fit_field(
    field: Field,
    options: RingOptions,
    sampling: FitOptions,
    *,
    hint: RingFit | None = None,
    quick: bool = False,
    picked_from: Picking | None = None,
) -> RingFit:
    """Find the galaxy in a field and fit it. One that cannot be fitted gets a `reason`.

    Parameters
    ----------
    hint
        A fit to a similar field on the same grid, from which the search for the galaxy starts.
    quick
        Return the best fit, with errors from its curvature, and do not sample.
    picked_from
        What is known of a cube's source, if the field is only its gas that lies near a model.
    """
    usable = field.usable
    if reason := why_hopeless(field, usable):
        return RingFit.blank(usable.shape, reason)
    velocity_kms = np.where(usable, field.velocity_kms, np.nan).astype(np.float64)
    frame = Frame.of(field, usable)
    is_warped = bool(options.pa_order or options.inc_order or _open_angles(options, sampling))
    stated, start = options.stated(), _initial_disc_of(hint, frame)
    galaxy = find_galaxy(
        velocity_kms,
        frame,
        stated,
        is_warped=is_warped,
        is_one_source=field.is_one_source,
        start=start,
    )
    if reason := why_hopeless(field, galaxy.pixels):
        return RingFit.blank(usable.shape, reason)
    posterior, cells, width_arcsec = _solve(
        _likelier_builder(field, frame, galaxy, options), options, sampling, quick
    )
    problem = posterior.problem
    table = ring_table(posterior, galaxy.pixels, width_arcsec)
    found = whole_disc(posterior, np.asarray(table["radius_arcsec"]))
    residual_kms = posterior.linear.residual_kms
    ln_odds = ln_odds_of_rotation(cells, problem.disc.frame, field.dispersion_kms)
    rotation_kms, scatter_kms = (
        half_span(cells.velocity_kms - residual_kms),
        robust_rms(residual_kms),
    )
    share = galaxy.share_followed
    if picked_from is not None:
        ln_odds, share = (ln_odds + picked_from.ln_odds) / 2, min(share, picked_from.share)
    poor = why_poor(rotation_kms, scatter_kms, share)
    doubt, overruled = weigh_doubts(why_a_cloud(ln_odds), poor, stated)
    fit = RingFit(
        **found,
        table=table,
        galaxy=galaxy.pixels,
        reason=why_contradicted(stated, galaxy, velocity_kms)
        or why_unresolved(field, galaxy.pixels, stated)
        or (doubt if ln_odds < 0 else "")
        or why_edge_on(found["inc"], found["inc_err"])
        or doubt,
        ln_odds_rotation=ln_odds,
        converged=posterior.ess >= MIN_ESS,
        scatter_kms=scatter_kms,
        ring_width_arcsec=width_arcsec,
        n_beams=galaxy.pixels.sum() / problem.disc.frame.pixels_per_beam,
        n_independent=problem.cells.x.size / problem.temper,
        ln_evidence=posterior.ln_evidence,
        disc=replace(problem.disc, flat_beyond_arcsec=len(table) * width_arcsec),
        values=posterior.values,
    )
    return replace(fit, notes=(*overruled, *_notes(fit, field, galaxy, options)))


def load_kernels(sampling: FitOptions, *, quiet: bool) -> None:
    """Check that the sampler is there and load the kernels, saying so if they must be compiled."""
    message = "Compiling the ring kernels. This takes about a minute, once."
    announce = announcer(message, quiet=quiet)
    y, x = np.indices((6, 6)) - 2.5
    field, pixels = Field(x + 0.1 * y), np.ones(x.shape, bool)
    galaxy = Galaxy(pixels, InitialDisc(0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0))
    problem = _model_builder(field, Frame.of(field, pixels), galaxy)(RingOptions())[0].general
    for options in (sampling, FitOptions()):
        make_sampler(options).warm_up(problem.for_kernels(problem.parameters.start[None]), announce)


def why_hopeless(field: Field, pixels: Bools) -> str:
    """Return why no rings can be fitted to some pixels, or nothing if they can."""
    if (count := pixels.sum()) < MIN_PIXELS:
        return f"Too few pixels: {count} have a usable velocity, and rings need {MIN_PIXELS}."
    if np.ptp(np.percentile(field.velocity_kms[pixels], [1, 99])) == 0:
        return "No rotating disc: the velocity is the same everywhere."
    if np.linalg.eigvalsh(np.cov(np.nonzero(pixels)))[0] < 0.1:
        return "Too few pixels: those with a velocity lie on one line."
    return ""


def _initial_disc_of(hint: RingFit | None, frame: Frame) -> InitialDisc | None:
    if hint is None or not hint.trustworthy:
        return None
    y, x = np.array(np.nonzero(hint.galaxy), np.float64)
    return fit_initial_disc(frame.to_sky(x, y), hint.model_field(x, y))


def _solve(
    build: _Builder,
    options: RingOptions,
    sampling: FitOptions,
    quick: bool,
) -> tuple[Posterior, Cells, float]:
    """Choose the warp and lopsidedness; return the posterior, the data and the ring width."""
    alternatives, width_arcsec = build(options)
    cells, n_knots = (
        alternatives.general.cells,
        alternatives.general.disc.splines.places(ROTATION).size,
    )
    if not sampling.preset.warps_by_evidence or n_knots < _WARP_KNOTS:
        return solve(alternatives, sampling, quick=quick), cells, width_arcsec
    angles = _open_angles(options, sampling)
    freest = build(_with_orders(options, {each: MAX_ORDERS[each] for each in angles}))[0].general
    drift, best = Drift.of(freest, freest.search(freest.parameters.start[None])[0])
    warps = (
        Warps.of(drift.applied(freest), best, angles, alternatives.smearing_err) if angles else None
    )
    chosen = build(_with_orders(options, warps.likeliest))[0] if warps else alternatives
    chosen = replace(
        chosen, general=drift.applied(chosen.general), solid=drift.applied(chosen.solid)
    )
    posterior = drift.widen(solve(chosen, sampling, quick=quick), sampling.seed)
    return warps.widen(posterior, sampling.seed) if warps else posterior, cells, width_arcsec


def _open_angles(options: RingOptions, sampling: FitOptions) -> list[int]:
    """Return the angles whose order is left to the evidence."""
    fixed = [name for name, prior in options.priors().items() if prior.low == prior.high]
    if options.expansion:  # radial flow turns the field as a twist does, so no evidence parts them
        fixed.append("pa")
    return [
        profile
        for profile, name in _ANGLES.items()
        if getattr(options, f"{name}_order") is None
        and name not in fixed
        and sampling.preset.warps_by_evidence
    ]


def _with_orders(options: RingOptions, orders: dict[int, int]) -> RingOptions:
    return options.model_copy(update={f"{_ANGLES[each]}_order": n for each, n in orders.items()})


def _likelier_builder(field: Field, frame: Frame, galaxy: Galaxy, options: RingOptions) -> _Builder:
    """With no map of the intensity, let the velocities say whether the gas ends at the outline."""
    builders = [_model_builder(field, frame, galaxy)]
    is_guessed = field.intensity is None and frame.has_beam and "smearing" not in options.priors()
    if not is_guessed or (deep := brightness_if_deep(field, frame)) is None:
        return builders[0]
    builders.append(_model_builder(replace(field, intensity=deep), frame, galaxy))
    problems = (build(options)[0].general for build in builders)
    usual, with_wings = (each.search(each.parameters.start[None])[1] for each in problems)
    return builders[with_wings > usual + CLEAR_GAIN]


def _model_builder(field: Field, frame: Frame, galaxy: Galaxy) -> _Builder:
    """Return what gives, for any options, the models to be fitted and the ring width in arcsec."""
    cells = bin_galaxy(field, frame, galaxy)
    centre = frame.origin + np.linalg.solve(frame.matrix, galaxy.initial[:2])
    # North is taken at the galaxy, which may be far from the middle of the field.
    frame = Frame.of(field, galaxy.pixels)
    east, north = frame.to_sky(*centre)
    initial = galaxy.initial._replace(east=east, north=north)
    patches = Patches.of(field, frame, galaxy.pixels)
    temper = max(2 * frame.pixels_per_beam * frame.has_beam / cells.side_pixels**2, 1.0)

    def build(options: RingOptions) -> tuple[Alternatives, float]:
        smearing, *errors = SMEARING_GUESSED if field.intensity is None else SMEARING_MAPPED
        if not frame.has_beam or "smearing" in options.priors():
            smearing, errors = float(frame.has_beam), [0.0, 0.0]
        problems = []
        for is_solid in (False, True):
            splines, width_arcsec = plan_rings(cells, initial, frame, options, is_solid=is_solid)
            disc = Disc(frame, splines, patches, initial.vsys)
            parameters = plan_parameters(disc, cells, initial, options, smearing)
            problems.append(Problem(disc, cells, parameters, temper))
        return Alternatives(problems[0], problems[1], errors[0], errors[1]), width_arcsec

    return build


def _notes(fit: RingFit, field: Field, galaxy: Galaxy, options: RingOptions) -> list[str]:
    n_left_out = int((field.usable & ~fit.galaxy).sum())
    foregrounds = " and ".join(f"{each.velocity_kms:.0f}" for each in galaxy.foregrounds)
    drift_kms = fit.disc.drift_kms if fit.disc else 0.0
    notes = {
        "The field has no sky WCS: north is taken as up, east as left and a pixel as one arcsec.": (
            field.wcs is None
        ),
        "The beam is unknown, so the intensity map is not used. Give it with --beam.": (
            isinstance(options, FieldOptions)
            and options.intensity is not None
            and field.beam is None
        ),
        f"Foreground gas at {foregrounds} km/s is not part of the disc, and is left out.": bool(
            foregrounds
        ),
        f"{n_left_out} pixels are apart from the galaxy or far from its rotation, and are left "
        "out.": n_left_out > 0.05 * fit.galaxy.sum(),
        f"The rings were widened to {fit.ring_width_arcsec:.3g} arcsec to limit their number.": (
            fit.ring_width_arcsec > (options.ring_width or math.inf)
        ),
        f"The disc is lopsided: its systemic velocity drifts by {drift_kms:+.2g} km/s from the "
        "centre, where vsys holds, to the edge. vrot is the mean of the two sides.": bool(
            drift_kms
        ),
        "This field barely separates inclination from rotation, so vrot is uncertain. If the "
        "inclination is known, give it with --fix or --prior.": fit.inc_err > _LOOSE_INC_DEG,
        "The sampler found few independent samples, so the errors are rough. Raise --effort.": (
            not fit.converged
        ),
    }
    return [note for note, applies in notes.items() if applies]


def fill_cache(_: object) -> None:
    """Compile the kernels, as the job of a child process."""
    load_kernels(FitOptions(), quiet=True)
