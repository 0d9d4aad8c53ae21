"""A baygaud-PI parameter file, read as a `cube` job."""

from pathlib import Path
from typing import Any

import yaml

from linenest.api.job import Keys
from linenest.api.job_file import JobFile, read_text, starting_folder, unused_notes
from linenest.driver import Request
from linenest.errors import InputError

_REGION = ("naxis1_s0", "naxis1_e0", "naxis2_s0", "naxis2_e0")
_LIMITS = ("g_sigma_lower", "g_sigma_upper", "g_vlos_lower", "g_vlos_upper")
_HVC_LIMITS = [f"{limit}_hvc" for limit in _LIMITS]
_UNLIMITED_KMS = [-999.0, 999.0]  # the shipped values, whatever the galaxy's velocity
_SWITCHES = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_WHY_UNUSED = {
    "These are read from the cube.": (
        "naxis1 naxis2 naxis3 cdelt1 cdelt2 cdelt3 vel_min vel_max _rms_med _bg_med"
    ),
    "The noise and its correlation between channels are measured; `rho` can give the latter.": (
        "num_hanning_passes robust_rms.*"
    ),
    "They tune dynesty, and the sampler here is `native`.": (
        "_dynesty_class_ nlive sample dlogz maxiter maxcall update_interval vol_dec vol_check "
        "facc fmove walks rwalk max_move bound"
    ),
    "The lowest BIC gives the number of Gaussians, or the highest evidence with "
    "--set select=evidence.": "bayes_factor_limit",
    "Components are cut on their matched-filter S/N, by `min_snr`. With --set method=paper that "
    "is their peak S/N.": "mom0_nrms_limit peak_sn_pass_for_ng_opt peak_sn_limit int_sn_limit",
    "The priors span the cube's band, and the search finds its own starts.": (
        f"{' '.join(_LIMITS)} matched_filter.* sgfit_bounds.* priors priors.*"
    ),
    "The bulk component may lie `bulk_within` km/s from the reference.": (
        "_bulk_delv_limit _bulk_delv_limit_factor"
    ),
    "High-velocity gas is defined from the reference field, by `high_velocity_beyond`.": (
        " ".join(_HVC_LIMITS)
    ),
    "Components are stored by increasing velocity.": " ".join(
        f"_sort_gauss_wrt_{order}" for order in ("integrated_int", "vdisp", "peak_amp", "vlos")
    ),
    "`linenest plot` and `linenest report` show any pixel.": "_i0 _j0",
    "The work is split and journalled automatically, with one thread for each worker.": (
        "_segdir y_chunk_size gather_batch numba_num_threads threading.*"
    ),
    "The 3D mask is used instead.": "_cube_mask_2d_fits",
}


class _Parameters:
    """The keys of a file. Each is removed as it is honoured, which leaves those to be named."""

    def __init__(self, values: dict[str, Any], settings: Keys) -> None:
        self.left = values | {name: settings.pop(name) for name in values.keys() & settings.keys()}

    def text(self, name: str, default: str | None = None) -> str:
        value = self.left.pop(name, None)
        value = default if value in (None, "", "null", "~") else value
        if value is None or isinstance(value, list | dict):
            raise InputError(f"{name} is missing, or is not one value. Set it.")
        return str(value).strip()

    def number(self, name: str, default: str | None = None) -> float:
        text = self.text(name, default)
        try:
            return float(text)
        except ValueError:
            raise InputError(f"{name}: {text} is not a number. Correct it.") from None

    def is_on(self, switch: str, *dependents: str) -> bool:
        """Read a 'Y' or 'N'. With 'N' the dependent keys mean nothing, in baygaud-PI too."""
        if (text := self.text(switch, "N")).lower() not in _SWITCHES:
            raise InputError(f"{switch}: {text} is neither 'Y' nor 'N'. Give one of them.")
        for name in () if _SWITCHES[text.lower()] else dependents:
            self.left.pop(name, None)
        return _SWITCHES[text.lower()]


def read_baygaud(path: Path, settings: Keys) -> JobFile:
    """Translate what has a counterpart, and name the rest."""
    given = _Parameters(_load(path), settings)
    folder = Path(given.text("wdir", "."))
    keys: Keys = {
        "command": "cube",
        "cube": str(folder / given.text("input_datacube")),
        "output": str(folder / f"{Path(given.text('_combdir', 'segmts_merged_n_classified'))}.h5"),
        "max_components": given.number("max_ngauss"),
        "mask": _mask(given, folder),
        "reference": _reference(given),
        **{name: _class_limits(given, name) for name in ("cool", "warm", "hot")},
    }
    notes = []
    if given.left.keys() & _REGION:
        x0, x1, y0, y1 = keys["region"] = [given.number(name) for name in _REGION]
        notes.append(
            f"Fitting x from {x0:g} to {x1 - 1:g} and y from {y0:g} to {y1 - 1:g}: like "
            "baygaud-PI's code, this leaves out naxis1_e0 and naxis2_e0 themselves."
        )
    if "num_cpus_ray" in given.left:
        cores_each = given.number("num_cpus_nested_sampling", "1")
        keys["workers"] = given.number("num_cpus_ray") * cores_each
    given.is_on("_hvc_extraction", *_HVC_LIMITS)  # if it is, they are left to be named
    notes += unused_notes(given.left, _WHY_UNUSED, "linenest knows no such keys of baygaud-PI.")
    return JobFile(keys, starting_folder(path, keys["cube"]), notes, _run)


def _run(request: Request[Any]) -> Any:
    """The output lies in `wdir` too, and a wrong `wdir` must not be blamed on it."""
    cube = request.inputs["cube"]
    if isinstance(cube, str) and not (folder := Path(cube).parent).is_dir():
        raise InputError(
            f"{folder}, the folder of the cube, is not there. Correct wdir, or add --set wdir=PATH."
        )
    return request.run()


def _load(path: Path) -> dict[str, Any]:
    """Return the values as text, with those of a block under `block.key`."""
    try:
        # The base loader builds no objects, and leaves a name such as 0123 or `no` as it is.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(content, dict):
        raise InputError("it holds no `key: value` lines. Give baygaud-PI's parameter file.")
    values: dict[str, Any] = {}
    for name, value in content.items():
        if isinstance(value, dict) and value:
            values |= {f"{name}.{inner}".lower(): each for inner, each in value.items()}
        else:
            values[name.lower()] = value
    return values


def _mask(given: _Parameters, folder: Path) -> str | None:
    in_2d, in_3d = (given.is_on(f"_cube_mask_{n}d", f"_cube_mask_{n}d_fits") for n in (2, 3))
    if not (in_2d or in_3d):
        return None
    return str(folder / given.text("_cube_mask_3d_fits" if in_3d else "_cube_mask_2d_fits"))


def _reference(given: _Parameters) -> str:
    names = "_bulk_model_dir", "_bulk_ref_vf", "_bulk_delv_limit", "_bulk_delv_limit_factor"
    if not given.is_on("_bulk_extraction", *names):
        return "none"
    return str(Path(given.text("_bulk_model_dir", "."), given.text("_bulk_ref_vf")))


def _class_limits(given: _Parameters, kind: str) -> list[float] | None:
    names = [f"{limit}_{kind}" for limit in _LIMITS]
    if not given.is_on(f"_{kind}_extraction", *names):
        return None
    limits = [given.number(name) for name in names]
    return limits[:2] if limits[2:] == _UNLIMITED_KMS else limits
