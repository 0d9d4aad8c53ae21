"""Fit one system, with any sampler, and return its rows of the result."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from linenest.absorbers.entries import compiled
from linenest.absorbers.infer.describe import Description, Parts
from linenest.absorbers.infer.initial_fit import new_work
from linenest.absorbers.infer.neighbours import pose
from linenest.absorbers.infer.posterior import sample_posterior
from linenest.absorbers.infer.window import DEFAULT_WINDOW_KMS, Prepared, first_cut, prepare
from linenest.absorbers.model.voigt import Model, readout_arguments
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.prepare.arms import with_resolutions, without_copies
from linenest.absorbers.prepare.system import Plan, System
from linenest.absorbers.records import TABLES, blank_arrays, usual_phase
from linenest.atomic.lines import LineList, Transition, split_ions
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.io.spectrum import Spectrum
from linenest.notices import announcer
from linenest.samplers import make_sampler
from linenest_kernels.absorption.measures import measure_extents, sum_apparent_depths
from linenest_kernels.backend.cache import ensure_compiled
from linenest_kernels.models.voigt import readout
from linenest_kernels.models.voigt.initial_fit import settle

__all__ = ["DEFAULT_WINDOW_KMS", "Parts", "Target", "failed", "load_kernels", "name_ions", "solve"]

MAX_IONS = 20
_FITS_IN_TURNS = 16
_SMALL_SPECTRUM, _SMALL_SYSTEM = 50_000, 1000  # in pixels

Steps = Generator[bool, None, Parts]
"""A fit that pauses between steps, saying whether it holds little enough memory to wait."""


@dataclass(frozen=True)
class Target:
    """A system as the user names it. `ion` may list several, such as `FeII,MgI`."""

    system: int
    id: str
    spectrum: str
    ion: str
    z: float
    least_p_kept: float = 0.8  # the `p_detect` above which a faint system keeps its fit
    room_kms: Pair = (-math.inf, math.inf)  # that the other systems of a catalogue leave it


def load_kernels(options: AbsorberOptions, *, quiet: bool) -> None:
    """Check that the sampler is there and load the kernels, saying so if they must be compiled."""
    _load_kernels(options.sampler, quiet)


@functools.cache
def _load_kernels(sampler: Any, quiet: bool) -> None:
    announce = announcer(
        "Compiling the kernels. This takes about half a minute, once.", quiet=quiet
    )
    plain = AbsorberOptions(fwhm=(60.0,), sampler=sampler)
    arms = with_resolutions([Spectrum.of("", np.linspace(1545, 1555, 99), np.ones(99), 0.1)], plain)
    model = Model.of(first_cut(arms, ["CIV"], 0.0, LineList.load(), plain)[1], plain)
    kernel, work, table = model.kernel, new_work(model, 1), np.zeros((1, 0))
    make_sampler(plain).warm_up(kernel, announce)
    row, rows, few = table[0], table.astype(np.float32), np.zeros((0, 0, 0), np.float32)
    for function, arguments in {
        readout.predict_pixels: readout_arguments(kernel, table, 1),
        readout.measure_widths: readout_arguments(kernel, table, 1),
        readout.match_blocks: (kernel, 0, work.labels, table),
        settle: (kernel, 0, row, table, table, work.stream, work.local, work.scratch),
        measure_extents: (few, rows, 0.0, rows, table),
        sum_apparent_depths: (few, row, row, 0.0, rows, row),
    }.items():
        ensure_compiled(compiled(function), arguments, announce)


def failed(target: Target, message: str, options: AbsorberOptions) -> Parts:
    """Return the rows and arrays of a system that could not be fitted."""
    ions = split_ions(target.ion)[:MAX_IONS]
    row = {"z": target.z, "status": "failed", "message": message, "n_components": -1}
    tables: Parts = {name: [] for name in TABLES}
    tables |= {"absorbers": [row | {"ion": ion} for ion in ions], "systems": [{"z": target.z}]}
    arrays = blank_arrays(options.max_components, options.samples or 1, len(ions))
    return labelled(tables | arrays, target)


def name_ions(text: str, line_list: LineList) -> dict[str, Transition | None]:
    """Return the ions of a list, each with the line that it names, if any."""
    ions: dict[str, Transition | None] = {}
    for name in split_ions(text):
        ions.setdefault(line_list.of_ion(name)[0].ion, line_list.named(name))
    if len(ions) > MAX_IONS:
        raise InputError(f"{len(ions)} ions are listed. Give at most {MAX_IONS} for one fit.")
    return ions


def solve(
    arms: Sequence[Spectrum],
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    *,
    quiet: bool,
) -> Parts:
    """Return a list of rows for each table, and the system's arrays."""
    return next(in_turns([solve_in_steps(arms, target, line_list, options, quiet=quiet)]))


def solve_in_steps(
    arms: Sequence[Spectrum],
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    *,
    quiet: bool,
) -> Steps:
    """Do the work of `solve`, with pauses for `in_turns`."""
    is_small = sum(len(arm.flux) for arm in arms) < _SMALL_SPECTRUM
    yield is_small
    quoted = name_ions(target.ion, line_list)
    arms = without_copies(with_resolutions(arms, options))
    plan, system = _checked_cut(arms, list(quoted), target, line_list, options, quiet)
    yield is_small
    prepared = prepare(arms, plan, system, line_list, options)
    is_small &= len(prepared.fit.model.kernel.flux) < _SMALL_SYSTEM
    yield is_small
    problem = pose(prepared, options, target.least_p_kept)
    yield is_small
    posterior = sample_posterior(problem, target.system, options)
    yield is_small
    description = Description(prepared, posterior, options)
    yield is_small
    return labelled(description.parts(arms, quoted), target)


def in_turns(fits: Iterable[Steps]) -> Iterator[Parts]:
    """Take several fits through each step before the next, and give their results in order.

    A step's code then stays in the CPU's caches, which saves a small fit a quarter of its time.
    """
    fits = iter(fits)
    while group := list(itertools.islice(fits, _FITS_IN_TURNS)):
        waiting, results = dict(enumerate(group)), {}
        while waiting:
            for index, steps in list(waiting.items()):
                try:
                    while not next(steps):
                        pass
                except StopIteration as finished:
                    results[index] = finished.value
                    del waiting[index]
        yield from (results[index] for index in range(len(group)))


def prepared_for(
    arms: Sequence[Spectrum],
    ions: Sequence[str],
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    quiet: bool,
) -> Prepared:
    plan, system = _checked_cut(arms, ions, target, line_list, options, quiet)
    return prepare(arms, plan, system, line_list, options)


def _checked_cut(
    arms: Sequence[Spectrum],
    ions: Sequence[str],
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    quiet: bool,
) -> tuple[Plan, System]:
    if not 0.0 <= (z := target.z) + 0.01 <= 20.0:
        raise InputError(f"{arms[0].name}: z = {z} is not a redshift. Give one from -0.01 to 20.")
    cut = first_cut(arms, ions, z, line_list, options, target.room_kms)
    load_kernels(options, quiet=quiet)  # only now, so that bad input is refused at once
    return cut


def labelled(parts: Parts, target: Target) -> Parts:
    """Add what each row can tell from its system."""
    for row in parts["components"]:
        row.setdefault("velocity", C_KMS * math.log((1.0 + row["z"]) / (1.0 + target.z)))
        row.setdefault("phase", usual_phase(row["ion"]))
    label = {"system": target.system, "id": target.id, "spectrum": target.spectrum}
    return parts | {name: [row | label for row in parts[name]] for name in TABLES}
