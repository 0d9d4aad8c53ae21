"""An MC-ALF configuration, read as an `absorber` job with the meanings that MC-ALF gives it."""

import configparser
import math
from collections.abc import Sequence
from pathlib import Path

from linenest.api.foreign.mcalf_outputs import FILLER_REST_AA, Outputs
from linenest.api.job import Keys
from linenest.api.job_file import JobFile, read_text, starting_folder, unused_notes
from linenest.atomic.lines import LineList, Transition
from linenest.constants import C_KMS
from linenest.errors import InputError
from linenest.options.paths import absolute

_EDGE_AA = 0.25  # by default, centres keep this far inside the first range of wavelengths
_SAMPLER_KEYS = {
    "polychord": {
        "live_points": ("pc_settings.nlive", "100"),
        "repeats": ("pc_settings.num_repeats", "20"),
        "tolerance": ("pc_settings.precision_criterion", "0.001"),
    },
    "multinest": {"live_points": ("mn_settings.nlive", "1000")},
}
_WHY_UNUSED = {
    "The likelihood is the plain Gaussian one. Give unrelated lines fillers, or leave them out "
    "of wavefit.": "input.asymmlike",
    "The sampler of this run does not take them.": (
        "run.device pc_settings.* mn_settings.* jaxns_settings.* pcsettings.* mnsettings.*"
    ),
    "The figure lays itself out; `linenest plot` draws others.": "plots.nmaxcols plots.yrange",
    "Give --quiet to print no progress.": "run.showprogress",
}


class _Config:
    """The keys of a file, as `section.key`. Each is removed as it is honoured."""

    def __init__(self, path: Path, settings: Keys) -> None:
        parser = configparser.ConfigParser(inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(read_text(path), path.name)
            self.left = {
                f"{section.strip().lower()}.{key}": value.strip("\"'")
                for section in parser.sections()
                for key, value in parser.items(section)
            }
        except configparser.Error as error:
            cause = " ".join(str(error).split())
            raise InputError(f"it cannot be read as MC-ALF's INI format: {cause}") from None
        self._settings = settings

    def has(self, key: str) -> bool:
        return bool(self.left.get(key)) or key.partition(".")[2] in self._settings

    def text(self, key: str, default: str | None = None) -> str:
        section, _, name = key.partition(".")
        written = self.left.pop(key, "")
        value = self._settings.pop(name, written)
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        if text not in ("", None):
            return str(text)
        if default is None:
            raise InputError(f"{name} is missing. Add it under [{section}].")
        return default

    def names(self, key: str, default: str | None = None) -> list[str]:
        return [name.strip() for name in self.text(key, default).split(",") if name.strip()]

    def numbers(self, key: str, counts: Sequence[int], default: str | None = None) -> list[float]:
        """Return one of `counts` numbers, or any number of pairs if there are no `counts`."""
        texts = self.names(key, default)
        try:
            numbers = [float(text) for text in texts]
        except ValueError:
            numbers = []
        is_counted = len(numbers) in counts if counts else len(numbers) % 2 == 0
        if not (numbers and is_counted and all(map(math.isfinite, numbers))):
            wanted = " or ".join(map(str, counts)) or "pairs of"
            raise InputError(
                f"{key.partition('.')[2]} = {', '.join(texts)} cannot be read. Give {wanted} "
                f"number{'' if wanted == '1' else 's, with commas between them'}."
            )
        return numbers

    def pairs(self, key: str, default: str | None = None) -> list[list[float]]:
        numbers = self.numbers(key, (), default)
        return [sorted(pair) for pair in zip(numbers[::2], numbers[1::2], strict=True)]

    def limits(self, key: str, default: str) -> list[float]:
        return sorted(self.numbers(key, (2,), default))

    def is_true(self, key: str, default: str) -> bool:
        text = self.text(key, default)
        if (value := configparser.ConfigParser.BOOLEAN_STATES.get(text.lower())) is None:
            raise InputError(
                f"{key.partition('.')[2]} = {text} cannot be read. Give True or False."
            )
        return value


def read_mcalf(path: Path, settings: Keys) -> JobFile:
    """Translate what has a counterpart, and name the rest."""
    config, notes = _Config(path, settings), list[str]()
    spectrum = _joined(config.text("pathing.datadir", ""), config.text("input.specfile"))
    folder, ranges_aa = starting_folder(path, spectrum), config.pairs("input.wavefit")
    line_list = LineList.load(settings.get("line_list"))
    lines = [_transition(line_list, name) for name in config.names("input.linelist")]
    if not lines:
        raise InputError("linelist is empty. Name its lines, as in CIV 1548, CIV 1550.")
    filler_shift = _filler_shift(lines)
    ncomp = sorted(config.numbers("components.ncomp", (1, 2), "1"))
    keys: Keys = {
        "command": "absorber",
        "spectrum": spectrum,
        "columns": config.names("input.coldef", "Wave, Flux, Err"),
        "ion": list(dict.fromkeys(line.ion for line in lines)),
        "lines": [line.name for line in lines],
        "tie": "all",
        "method": "paper",
        "fit_range": ranges_aa,
        "logn_range": config.limits("components.nrange", "11.5, 16"),
        "b_range": config.limits("components.brange", "1, 30"),
        **_fixed_or_free(config, "input.specres", "7", "fwhm"),
        **_fixed_or_free(config, "components.contval", "1", "continuum"),
        **_numbers_of_components(ncomp, notes),
        **_window(config, ranges_aa[0], lines[0], notes),
        **_fillers(config, filler_shift),
        **_sampler(config, settings, notes),
    }
    chain_root, plot_root = _roots(config, keys["fillers"])
    outputs = Outputs(
        chain_root=Path(absolute(chain_root, folder)),
        plot_root=Path(absolute(plot_root, folder)),
        n_triples=int(ncomp[-1]),
        filler_shift=filler_shift,
        fits=config.is_true("run.dofit", "True"),
        plots=config.is_true("run.doplot", "True"),
        insists_on_sampler="sampler" in settings,
    )
    keys["output"] = f"{outputs.chain_root}.h5"
    for key in ("input.asymmlike", "run.showprogress"):
        if config.is_true(key, "False"):
            config.left[key] = "True"
    notes += unused_notes(config.left, _WHY_UNUSED, "MC-ALF has no such keys; check the spelling.")
    return JobFile(keys, folder, notes, outputs.run)


def _joined(folder: str, name: str) -> str:
    """MC-ALF joins paths as plain text, so a folder with no final slash is a prefix."""
    return name if Path(name).is_absolute() and folder in ("", "./") else folder + name


def _roots(config: _Config, n_fillers: int) -> list[str]:
    """Return the paths of the chain files and of the plot, less their endings."""
    pattern, folder = (
        config.text("pathing.chainfmt", "pc_fits_{0}"),
        config.text("pathing.outdir", ""),
    )
    try:
        root = pattern.format(n_fillers)
    except (LookupError, ValueError, AttributeError, TypeError):
        raise InputError(
            f"chainfmt = {pattern} cannot be filled in. Use only {{0}}, which becomes nfill."
        ) from None
    folders = config.text("pathing.chaindir", "fits/"), config.text("pathing.plotdir", "plots/")
    return [_joined(folder, each) + root for each in folders]


def _transition(line_list: LineList, name: str) -> Transition:
    if (line := line_list.named(name)) is None:
        raise InputError(f"linelist: '{name}' lacks a wavelength. Name a line, as in CIV 1548.")
    return line


def _fixed_or_free(config: _Config, key: str, default: str, option: str) -> Keys:
    values = sorted(set(config.numbers(key, (1, 2), default)))
    return {option: values[0]} if len(values) == 1 else {f"{option}_range": values}


def _numbers_of_components(numbers: list[float], notes: list[str]) -> Keys:
    least, most = numbers[0], max(numbers[-1] - 1, numbers[0])
    if least < numbers[-1]:
        notes.append(
            f"ncomp means {least:g} to {most:g} components: MC-ALF never reaches its upper limit."
        )
    return {"min_components": least, "max_components": most}


def _window(config: _Config, first_aa: list[float], line: Transition, notes: list[str]) -> Keys:
    inside_aa = first_aa[0] + _EDGE_AA, first_aa[1] - _EDGE_AA
    default = ",".join(repr(wave_aa / line.wavelength_aa - 1) for wave_aa in inside_aa)
    pairs = config.pairs("components.zrange", default)
    low, high = min(pair[0] for pair in pairs), max(pair[1] for pair in pairs)
    if not -1 < low < high:
        raise InputError(f"zrange runs from {low:g} to {high:g}. Give two different redshifts.")
    if any(pair != [low, high] for pair in pairs):
        notes.append(
            "Not used: zrange's limits for each component. All components share one range, "
            f"from {low:g} to {high:g}."
        )
    half_kms = 0.5 * C_KMS * math.log((1 + high) / (1 + low))
    return {"z": math.sqrt((1 + low) * (1 + high)) - 1, "window": [-half_kms, half_kms]}


def _filler_shift(lines: list[Transition]) -> float:
    """Return our log N of a filler less MC-ALF's, at the same optical depth.

    Ours has the f and wavelength of the strongest line. MC-ALF's has the first line's f, at 250 A.
    """
    strongest = max(line.f * line.wavelength_aa for line in lines if line.ion == lines[0].ion)
    return math.log10(lines[0].f * FILLER_REST_AA / strongest)


def _fillers(config: _Config, shift: float) -> Keys:
    (number,) = config.numbers("components.nfill", (1,), "0")
    logn_range = config.limits("components.nrangefill", "11.5, 16")
    keys: Keys = {
        "filler_logn_range": [logn + shift for logn in logn_range],
        "filler_b_range": config.limits("components.brangefill", "1, 30"),
    }
    if config.has("components.wrangefill"):
        keys["filler_range"] = config.pairs("components.wrangefill")
    return {"fillers": int(number) if number.is_integer() else number, **(keys if number else {})}


def _sampler(config: _Config, settings: Keys, notes: list[str]) -> Keys:
    solver = config.text("input.solver", "polychord").lower()
    solver = settings.get("sampler") or solver
    if solver not in (*_SAMPLER_KEYS, "native"):
        notes.append(f"linenest lacks the solver {solver}, so its native sampler is used.")
        solver = "native"
    elif solver != "native" and "sampler" not in settings:
        notes.append(f"The solver is {solver}; --set sampler=native is hundreds of times faster.")
    sections = {key.partition(".")[0] for key in config.left}
    return {"sampler": solver} | {
        option: config.numbers(key, (1,), default)[0]
        for option, (key, default) in _SAMPLER_KEYS.get(solver, {}).items()
        if key.partition(".")[0] in sections
    }
