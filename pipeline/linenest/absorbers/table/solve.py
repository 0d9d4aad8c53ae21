"""Fit a table model, with any sampler, and return its systems as ordinary records."""

from __future__ import annotations

import functools
import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from linenest.absorbers.infer.solve import Parts, Target, labelled, name_ions
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.arms import with_resolutions, without_copies
from linenest.absorbers.table.annealing import Draws, Mode, Report, anneal, climb
from linenest.absorbers.table.components import Range, TableModel
from linenest.absorbers.table.describe import TableFit, describe
from linenest.absorbers.table.files import read_model
from linenest.absorbers.table.likelihood import Data, Group, Problem
from linenest.absorbers.table.parameters import to_values
from linenest.absorbers.table.pixels import cut_about_lines, cut_ranges, once_each, range_of
from linenest.absorbers.table.search import Peak, best_mode, grown
from linenest.atomic.lines import LineList
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum
from linenest.notices import announcer, tell
from linenest.paths import file_of
from linenest.runner import RunError
from linenest.runner.progress import Tally, show_progress
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Failure
from linenest_kernels.sampler.workspace import Settings

_LEAST_SAMPLES = 1000
_WATCHED = 30  # a fit of more parameters shows its progress
_INSTEAD = {
    "fillers": "Add a row of the ion ?? for each",
    "continuum_range": "Add a row of the ion <>, with logn_min and logn_max",
    "fwhm_range": "Give one --fwhm",
    "phase": "Its columns z_tie and b_tie say which rows share what",
    "tie": "Its columns z_tie and b_tie say which rows share what",
    "min_components": "Add rows to it",
}
_REGIONS_INSTEAD = dict.fromkeys(
    ("lines", "skip_lines", "window"), "Edit its regions, or give --exclude or --fit-range"
)


def model_for(
    source: object, ions: Sequence[str], line_list: LineList, options: AbsorberOptions
) -> TableModel:
    """Read a model, and refuse the options that it would overrule."""
    model = read_model(source, line_list)
    overruled = _INSTEAD | (_REGIONS_INSTEAD if model.ranges else {})
    for name, remedy in overruled.items():
        if getattr(options, name) not in (AbsorberOptions.model_fields[name].default, 0):
            raise InputError(f"--{name.replace('_', '-')} does not go with this model. {remedy}.")
    for ion in name_ions(",".join(ions), line_list) if ions else ():
        if all(row.ion != ion for row in model.rows):
            raise InputError(f"--ion {ion} is not in the model. Add a row for it there.")
    return model


def named_spectra(model: TableModel) -> list[str]:
    """Return the spectra that a model names, all of which must be there."""
    for each in model.ranges:
        if not file_of(each.spectrum):
            cause = (
                f"the spectrum {each.spectrum} is missing" if each.spectrum else "it names no file"
            )
            raise InputError(f"{each.place}: {cause}. Give the spectra on the command line.")
    if not model.ranges:
        raise InputError("no spectrum is given, and the model names none. Give one or more.")
    return list(dict.fromkeys(each.spectrum for each in model.ranges))


def pose(
    arms: Sequence[Spectrum], model: TableModel, line_list: LineList, options: AbsorberOptions
) -> tuple[Problem, TableModel]:
    """Cut the pixels, and return the problem and the model as it lies on them."""
    if options.fit_range:
        if named := [row for row in model.rows if row.region]:
            raise named[0].refusal("it names a region, which --fit-range would replace.")
        ranges = (Range("", *pair, place="--fit-range") for pair in options.fit_range)
        model = replace(model, ranges=tuple(ranges))
    if model.ranges:
        regions, model = cut_ranges(arms, model, line_list, options)
    else:
        cut = cut_about_lines(with_resolutions(arms, options), model, line_list, options)
        regions = list(filter(None, once_each(cut)))
        model = replace(model, ranges=tuple(range_of(region, arms) for region in regions))
    problem = Problem(model.rows, Data(regions, model.ranges, line_list, options))
    if not any(line and row.is_ion for row, line in zip(model.rows, problem.seen, strict=True)):
        raise model.rows[0].refusal("no ion of the model has a line in its regions. Check each z.")
    return problem, model


def fit_table(
    arms: Sequence[Spectrum],
    model: TableModel,
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    *,
    quiet: bool,
) -> list[Parts]:
    """Return the records of each system. The first is that nearest to the target, if it has a z."""
    arms = without_copies(arms)
    problem, model = pose(arms, model, line_list, options)
    announce = announcer("Compiling the kernels. This takes a minute, once.", quiet=quiet)
    problem.groups[0].load(announce)
    if options.sampler != "native":
        make_sampler(options).warm_up(problem.groups[0].kernel, announce)
    n_free = sum(group.size for group in problem.groups)
    is_silent = quiet or (n_free <= _WATCHED and options.sampler == "native")
    tell(f"Fitting {n_free} parameters to {problem.data.whole.starts[-1]} pixels.", quiet=is_silent)
    rng = np.random.default_rng(options.seed)
    with closing(_in_turn(problem.groups, "placed", quiet=is_silent)) as groups:
        peak = Peak(problem, {each.key: best_mode(each, rng, report) for each, report in groups})
    if not options.model_only:
        peak = grown(peak, functools.partial(tell, quiet=quiet))
    fit = _sample(peak, rng, quiet=is_silent)
    return [
        labelled(parts, replace(target, system=k, id=str(k), z=parts["systems"][0]["z"]))
        for k, parts in enumerate(describe(fit, arms, model, target.z))
    ]


def _in_turn(
    groups: Sequence[Group], doing: str, *, quiet: bool
) -> Generator[tuple[Group, Report], None, None]:
    """Yield each group, with what shows the share of its work that is done."""
    tally = Tally(sum(group.size for group in groups), 0, f"parameters {doing}")
    with show_progress(tally, quiet=quiet) as advance:

        def report(before: int, size: int, share: float) -> None:
            advance(max(before + min(int(share * size), size - 1) - tally.done, 0))

        for group in groups:
            end = tally.done + group.size
            yield group, functools.partial(report, tally.done, group.size)
            advance(end - tally.done)


def _sample(peak: Peak, rng: np.random.Generator, *, quiet: bool) -> TableFit:
    """Sample each group alone. Their posteriors are independent, and their evidences multiply."""
    problem, best = peak.problem, peak.values
    n_samples = max(problem.data.options.samples or 0, _LEAST_SAMPLES)
    values, drawn = np.tile(best, (n_samples, 1)), []
    with closing(_in_turn(problem.groups, "sampled", quiet=quiet)) as groups:
        for group, report in groups:
            mode = peak.modes[group.key]
            drawn.append(_draw(group, mode, n_samples, rng, report))
            points = values[:, group.free] = rng.permutation(drawn[-1].points)
            # A sampler may have found higher ground than the search did.
            rivals = np.vstack([mode.position, group.position_of(points[:64])])
            highest = rivals[np.argmax(group.density(rivals, with_gradient=False)[0])]
            best[group.free] = group.values_at(climb(group, highest, 0.01).position)
    ln_z, errors, ess = np.transpose([each[1:] for each in drawn])
    if not ln_z.sum() > -1e29:
        raise RunError("the sampler found no finite evidence. Check the flux and its errors.")
    return TableFit(problem, values, best, ln_z.sum(), math.hypot(*errors), ess.min())


def _draw(group: Group, mode: Mode, n: int, rng: np.random.Generator, report: Report) -> Draws:
    """Return samples of a group's free values."""
    options = group.problem.data.options
    if not group.size:
        return Draws(np.empty((n, 0)), mode.ln_density, 0.0, math.inf)
    if options.sampler == "native":
        draws = anneal(group, mode, n, options.effort, rng, report)
        return draws._replace(points=group.values_at(draws.points))
    fits = make_sampler(options).fit(group.kernel, np.array(group.regions[:1]), Settings(), n)
    if failure := Failure(fits.failure[0]):
        raise RunError(f"{options.sampler} {failure.name.lower()}. Try --sampler native.")
    points = to_values(group.kernel.maps, fits.samples[0, 0].T.astype(float))[0]
    return Draws(points, fits.ln_evidence[0, 0], fits.ln_evidence_err[0, 0], fits.ess[0, 0])
