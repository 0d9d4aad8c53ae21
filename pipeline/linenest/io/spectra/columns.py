"""From named columns to arms: the one place that knows what columns are called."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from itertools import compress, count, pairwise
from typing import Any

import numpy as np

from linenest.arrays import Bools, Floats
from linenest.errors import InputError
from linenest.io.spectra.arm import Spectrum, cover_the_same, error_from_ivar, floats
from linenest.io.spectra.contents import Columns
from linenest.io.spectra.wavelengths import stated_medium
from linenest.io.tables.text_table import plain_name
from linenest.io.units import aa_per_word

Places = dict[str, int]
"""Which column holds each kind of value: the wavelength, flux and noise, then any extras."""

_OBSERVED = r"((obs(erved)?|vac(uum)?|air)_?)*"
_WAVE = r"(wave_?(len(gth)?)?s?|wav|wa|wv|wvl|wl|lam(bda)?|λ)"
_WAVE_TAGS = r"([_/]?(obs(erved)?|vac|vacuum|air|helio|bary|aa?|å|ang\w*|nm|[uµμ]m|microns?|in))*"
_SIGMA = r"(err(or)?s?|er|sig(ma)?|noise|unc\w*|std(_?dev|ev)?)"
_FLUX = r"(flux(_density)?|f_?lam(bda)?|flx|fl|fx|f)"
_NORM = r"norm[a-z]*"
WAVELENGTH_NAMES = rf"{_OBSERVED}{_WAVE}{_WAVE_TAGS}|spectral_axis"
_KINDS = {
    "wavelength": WAVELENGTH_NAMES,
    "loglam": rf"log(10)?_?{_WAVE}",
    "flux": rf"({_NORM}_?|n)?{_FLUX}(_?{_NORM})?",
    "error": rf"({_NORM}_?|n)?({_FLUX}_?)?{_SIGMA}(_?({_FLUX}|{_NORM}))*|[ed]_?flux",
    "ivar": r"(flux_?)?(ivar|inv(erse)?_?var(iance)?)",
    "variance": r"(flux_?)?var(iance)?",
    "continuum": r"co|cont(i|inuum)?",
    "bad": r"(is_?)?bad(_?pix(els?)?)?|bpm",
    "quality": r"qual(ity)?|dq",
    "good": r"(is_?)?(good|valid)|gpm",
    "mask": r"mask(ed)?|flags?|status",
}
_AXES, _NOISES = ("wavelength", "loglam"), ("error", "ivar", "variance")
_EXTRAS = ("continuum", "bad", "good", "quality", "mask")
_MIN_ORDER_PIXELS = 20
_CLEAR_MAJORITY = 0.6
_FLUX_OVER_CONTINUUM = (0.3, 2.0)  # where a spectrum is least absorbed


def recognise(names: Sequence[str], kinds: dict[str, str] = _KINDS) -> dict[str, list[int]]:
    """Return the places of the names that match each kind's pattern."""
    return {kind: list(places) for kind, places in _matches(tuple(names), tuple(kinds.items()))}


@functools.lru_cache(64)  # the files of a survey all have the same names
def _matches(
    names: tuple[str, ...], kinds: tuple[tuple[str, str], ...]
) -> list[tuple[str, list[int]]]:
    plain = [plain_name(name) for name in names]
    return [
        (kind, places)
        for kind, pattern in kinds
        if (places := list(compress(count(), map(re.compile(pattern).fullmatch, plain))))
    ]


def kinds_of(names: Sequence[str]) -> list[str | None]:
    found = {place: kind for kind, places in recognise(names).items() for place in places}
    return [found.get(place) for place in range(len(names))]


def names_a_spectrum(names: Sequence[str], chosen: Columns | None) -> bool:
    """Whether these are the columns that the user chose or, failing that, a spectrum's."""
    if chosen:
        return all(_places_of(names, choice) for choice in chosen)
    found = recognise(names)
    return "flux" in found and any(kind in found for kind in _AXES)


def find_columns(names: Sequence[str], chosen: Columns | None, label: str) -> Places:
    """Return where the wavelength, the flux, one measure of its noise and any extras are."""
    found = recognise(names)
    if chosen:
        found = {kind: found[kind] for kind in _EXTRAS if kind in found} | {
            _kind_of(choice, kinds): _places_of(names, choice)
            for choice, kinds in zip(chosen, (_AXES, ("flux",), _NOISES), strict=True)
        }
    axis, noise = (next((k for k in kinds if k in found), kinds[0]) for kinds in (_AXES, _NOISES))
    _prefer(found, names, [axis], lambda name: stated_medium(name) != "air")
    _prefer(found, names, ["flux", noise], lambda name: not _is_normalised(name))
    for kind in (axis, "flux", noise):
        if len(found.get(kind, [])) != 1:
            raise InputError(
                f"{label} has {'more than one' if found.get(kind) else 'no'} {kind} column among "
                f"{', '.join(names[:40])}. A fit needs wavelength, flux and error: add what is "
                "missing, or name them with --columns WAVE FLUX ERROR."
            )
    places = {kind: found[kind][0] for kind in (axis, "flux", noise)}
    if _is_normalised(names[places["flux"]]):
        found.pop("continuum", None)  # it belongs to the flux before normalisation
    extras = {kind: found[kind][0] for kind in _EXTRAS if kind in found}
    return places | {kind: at for kind, at in extras.items() if at not in places.values()}


def set_aside_flags(values: dict[str, Any], names: Sequence[str], places: Places) -> list[str]:
    """Remove the unclear flags of a table that a user made, and say what became of each kind.

    In such a table a `mask` could equally mark the absorption lines, or an earlier fit's pixels.
    """
    unclear = {kind: values.pop(kind) for kind in ("quality", "mask") if kind in values}
    clear = {kind: values[kind] for kind in ("bad", "good") if kind in values}
    unused = "is not used. To leave pixels out by it, rename it `bad` or `good`, after what 1 means"
    return [
        f"The column {names[places[kind]]} {unused if kind in unclear else 'leaves pixels out'}."
        for kind, column in (unclear | clear).items()
        if column is not None and len(set(np.ravel(column).tolist())) > 1
    ]


def _is_normalised(name: str) -> bool:
    return bool(re.search(r"norm|^n(?!oise)", plain_name(name)))


def _places_of(names: Sequence[str], choice: str) -> list[int]:
    """Find a column by name, or as col1, col2 and so on. A tag after a colon is not its name."""
    plain = [plain_name(name) for name in names]
    for wanted in map(plain_name, (choice, choice.rpartition(":")[0] or choice)):
        if wanted in plain:
            return [i for i, name in enumerate(plain) if name == wanted]
        if (number := re.fullmatch(r"col(\d{1,4})", wanted)) and 0 < int(number[1]) <= len(names):
            return [int(number[1]) - 1]
    return []


def _kind_of(choice: str, kinds: Sequence[str]) -> str:
    last = choice.rpartition(":")[2].lower()
    found = recognise(["loglam" if last == "log" else last, *last.split("_")[-1:]])
    return next((kind for kind in kinds[1:] if kind in found), kinds[0])


def _prefer(
    found: dict[str, list[int]],
    names: Sequence[str],
    kinds: list[str],
    is_better: Callable[[str], bool],
) -> None:
    """Where each of `kinds` comes in several versions, keep the better ones."""
    if all(len(found.get(kind, [])) > 1 for kind in kinds):
        for kind in kinds:
            found[kind] = [at for at in found[kind] if is_better(names[at])] or found[kind]


def describe_axis(names: Sequence[str], places: Places, chosen: Columns | None) -> str:
    """Return the words that may give the wavelengths' unit and medium, the user's first."""
    name = names[places.get("wavelength", places.get("loglam", 0))]
    return f"{chosen[0].rpartition(':')[2]} {name}" if chosen else name


def named_unit_aa(description: str) -> float | None:
    words = re.findall(r"[^\W\d_]+", re.sub(_WAVE, " ", description.lower()))
    size_aa = next((size for word in words if (size := aa_per_word(word))), None)
    return 1.0 if re.search(r"(?<![\d.])0\.1 ?nm", description) else size_aa  # VizieR's Angstrom


def arms_of(
    label: str,
    values: dict[str, Any],
    description: str = "",
    *,
    unit_aa: float | None = None,
    is_bad: Any = False,
    **facts: Any,
) -> list[Spectrum]:
    """Make arms of columns given by kind. `description` is that of `describe_axis`."""
    if medium := stated_medium(description):
        facts["medium"] = medium
    try:
        wave, error = _wavelengths(values, description, unit_aa), _errors(values)
    except (TypeError, ValueError) as cause:
        raise InputError(f"{label}: {cause}. Give wavelengths, fluxes and errors.") from None
    extras = {kind: _per_pixel(values.get(kind), wave.shape) for kind in _EXTRAS}
    if extras["continuum"] is not None and _is_continuum(extras["continuum"], values["flux"]):
        facts["continuum"] = extras["continuum"]
    is_bad = is_bad | _flagged(extras, error, label)
    is_plain = wave.ndim == 1 and wave.shape == np.shape(values["flux"]) == np.shape(error)
    if not (is_plain and (orders := _orders(wave, label))):
        return [Spectrum.of(label, wave, values["flux"], error, is_bad=is_bad, **facts)]
    facts["is_bad"] = np.broadcast_to(is_bad, wave.shape)
    return [
        Spectrum.of(
            f"{label}[{number}]",
            *(column[part] for column in (wave, values["flux"], error)),
            **{
                key: fact[part] if isinstance(fact, np.ndarray) else fact
                for key, fact in facts.items()
            },
        )
        for number, part in enumerate(orders, start=1)
    ]


def _wavelengths(values: dict[str, Any], description: str, unit_aa: float | None) -> Floats:
    if "loglam" in values:
        with np.errstate(over="ignore"):
            return np.asarray((unit_aa or 1.0) * 10.0 ** floats(values["loglam"]))
    wave = values["wavelength"]
    if unit := getattr(wave, "unit", None):  # perhaps one that astropy does not know, as `microns`
        return np.asarray(floats(wave) * (aa_per_word(str(unit)) or unit.to("Angstrom")))
    return floats(wave) * (named_unit_aa(description) or unit_aa or 1.0)


def _errors(values: dict[str, Any]) -> Any:
    if "ivar" in values:
        return error_from_ivar(values["ivar"])
    with np.errstate(invalid="ignore"):
        return np.sqrt(floats(values["variance"])) if "variance" in values else values["error"]


def _per_pixel(column: Any, shape: tuple[int, ...]) -> Floats | None:
    """Return an extra column, unless it is text or describes the spectrum as a whole."""
    if column is None or np.shape(column) != shape or np.asarray(column).dtype.kind not in "biuf":
        return None
    return floats(column)


def _is_continuum(continuum: Floats, flux: Any) -> bool:
    """Whether the flux follows this column, and has not already been divided by it."""
    flux = _per_pixel(flux, continuum.shape)
    if flux is None or not (has_flux := np.isfinite(flux) & (flux != 0)).any():
        return False
    is_known = has_flux & np.isfinite(continuum) & (continuum > 0)
    if is_known.sum() < 0.9 * has_flux.sum():  # the other pixels would be lost
        return False
    level, ratio = _top(flux[is_known]), _top(flux[is_known] / continuum[is_known])
    return _FLUX_OVER_CONTINUUM[0] < ratio < _FLUX_OVER_CONTINUUM[1] and (
        abs(ratio - 1) < abs(level - 1) + 0.1
    )


def _top(values: Floats) -> float:
    """Return the level of the least absorbed stretches, which noise hardly raises."""
    stretches = np.array_split(values, np.clip(values.size // 50, 1, 30))
    return float(np.percentile([np.median(part) for part in stretches], 90))


def _flagged(extras: dict[str, Floats | None], error: Any, label: str) -> Bools:
    is_bad = np.zeros((), bool)
    for bad in (extras["bad"], extras["quality"]):
        if bad is not None:
            is_bad = is_bad | (np.nan_to_num(bad) != 0)
    if (good := extras["good"]) is not None:
        is_bad = is_bad | (good == 0)
    if (mask := extras["mask"]) is not None and mask.shape == np.shape(error):
        is_bad = is_bad | _masked(np.nan_to_num(mask), floats(error), label)
    return is_bad


def _masked(mask: Floats, error: Floats, label: str) -> Bools:
    """Programs differ on whether 0 or 1 marks a good pixel, but most pixels are good."""
    measured = mask[np.isfinite(error) & (error > 0)]
    n_zeros, n_ones = np.count_nonzero(measured == 0), np.count_nonzero(measured == 1)
    if max(n_zeros, n_ones) < _CLEAR_MAJORITY * (n_zeros + n_ones):
        raise InputError(
            f"{label} has a mask of {n_zeros} zeros and {n_ones} ones, so either could mark the "
            "good pixels. Rename the column to `good` or `bad`, after what 1 means."
        )
    if not n_zeros + n_ones:
        return np.zeros(mask.shape, bool)
    return np.asarray(mask <= 0 if n_ones > n_zeros else mask != 0)


def _orders(wave: Floats, label: str) -> list[slice]:
    """Split orders or arms that were saved end to end and overlap. Sorting would merge them."""
    (known,) = np.nonzero(np.isfinite(wave) & (wave > 0))
    if known.size < 2 * _MIN_ORDER_PIXELS:
        return []
    steps = np.diff(wave[known])
    if steps.min() >= 0.0:
        return []
    starts = np.flatnonzero(steps * np.sign(np.median(steps)) < 0) + 1
    edges = np.concatenate([[0], starts, [known.size]])
    if np.diff(edges).min() < _MIN_ORDER_PIXELS:
        return []
    spans = sorted(sorted(wave[known[[first, last - 1]]]) for first, last in pairwise(edges))
    if all(blue[1] < red[0] for blue, red in pairwise(spans)):
        return []
    if any(cover_the_same(np.array(blue), np.array(red)) for blue, red in pairwise(spans)):
        raise InputError(
            f"{label} holds {len(spans)} spectra end to end that cover the same wavelengths more "
            "than once. Save each quasar or exposure in a file of its own."
        )
    return [slice(known[first], known[last - 1] + 1) for first, last in pairwise(edges)]
