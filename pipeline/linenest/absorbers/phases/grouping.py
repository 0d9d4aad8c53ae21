"""Which ions share their components: the user's phases, or those that ionisation suggests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from linenest.absorbers.infer.solve import name_ions
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.records import usual_phase
from linenest.atomic.lines import LineList, Transition, split_ions
from linenest.errors import InputError


@dataclass(frozen=True)
class Phase:
    name: str
    ions: tuple[str, ...]


@dataclass(frozen=True)
class Requested:
    """The ions of a system, each with the line whose width is quoted, and their phases."""

    quoted: dict[str, Transition | None]
    phases: tuple[Phase, ...]
    optional: frozenset[str]  # the ions of `all`, which get no row unless they have a usable line


def listed_ions(ion: Any) -> list[str]:
    """Return the `ion` of a call, which is a name, a list of them or None, as a list."""
    ions = [ion] if isinstance(ion, str) or not hasattr(ion, "__iter__") else list(ion)
    if ion is not None and not (ions and all(isinstance(name, str) for name in ions)):
        raise InputError(f"ion={ion!r} is not valid. Give one ion, such as 'CIV', or a list.")
    return [] if ion is None else ions


def requested(text: str, line_list: LineList, options: AbsorberOptions) -> Requested:
    """`text` lists ions, and may hold `all`. It may be empty if the options give phases."""
    names = split_ions(text) if text.strip() or not options.phase else []
    given = [name for name in names if name.lower() != "all"]
    quoted = name_ions(",".join(given), line_list) if given else {}
    phases: dict[frozenset[str], Phase] = {}
    for listed in options.phase:
        ions = name_ions(listed, line_list)
        phases.setdefault(frozenset(ions), Phase(" ".join(ions), tuple(ions)))
        quoted |= {ion: quoted.get(ion) or line for ion, line in ions.items()}
    optional = []
    if len(given) < len(names):  # D I hides in H I, unless the user knows better
        optional = [ion for ion in line_list.by_ion if ion not in quoted and ion != "DI"]
        quoted |= dict.fromkeys(optional)
    rest = [ion for ion in quoted if not any(ion in members for members in phases)]
    usual = _usual_phases(rest)
    # A tie that the user chose is meant for all the ions that the user named.
    is_one = options.tie != "auto" or not options.preset.groups_ions
    if is_one and len(usual) > 1 and not (phases or optional):
        usual = [Phase(" ".join(rest), tuple(rest))]
    return Requested(quoted, (*phases.values(), *usual), frozenset(optional))


def _usual_phases(ions: Iterable[str]) -> list[Phase]:
    members = defaultdict(list)
    for ion in ions:
        members[usual_phase(ion)].append(ion)
    return [Phase(name, tuple(of_phase)) for name, of_phase in members.items()]


def linked(phases: Sequence[Phase]) -> list[list[Phase]]:
    """Return the phases in sets, such that no ion is in two sets."""
    sets: list[list[Phase]] = []
    for phase in phases:
        met = [one for one in sets if any(set(other.ions) & set(phase.ions) for other in one)]
        place = sets.index(met[0]) if met else len(sets)
        sets = [one for one in sets if one not in met]
        sets.insert(place, [*(other for one in met for other in one), phase])
    return sets
