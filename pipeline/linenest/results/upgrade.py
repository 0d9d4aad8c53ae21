"""Bringing a file of an earlier release to today's layout. No other code knows an old one.

0.1.0 and 0.2.0 both wrote format 1. Whatever changes what a result holds adds a step to
`_from_0_2_0`. The steps use nothing of today's models, so that no later change alters them.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
from astropy.table import Column, Table
from numpy.lib import recfunctions
from numpy.typing import ArrayLike

from linenest.arrays import Floats, Records
from linenest.constants import C_KMS, FWHM_PER_SIGMA
from linenest.io.hdf5 import read_table, write_table

_FIRST_INPUTS = {"cube": "cube", "calibration": "cube", "rings": "field"} | {
    "absorber": "spectrum",
    "survey": "catalogue",
}
_FIRST_LEVELS = (0.8, 1.2)  # the limits of 0.1.0's continuum by default
_AREA_KMS_CM2 = 2.6540e-15  # a line's optical depth over velocity, per unit N f wavelength
_MODEL_STEP_KMS = 0.25
_TENTATIVE = 8192  # a flag of 0.2.0's search
_GALAXY_UNITS = {"w50": "km/s", "w20": "km/s", "hi_radius_arcsec": "arcsec", "vflat": "km/s"} | {
    "dynamical_mass": "solMass"
}


def upgrade(file: h5py.File) -> None:
    """Change a writable copy of a file of format 1."""
    if "arguments" not in file.attrs:
        _from_0_1_0(file, file.attrs["kind"])
    _from_0_2_0(file, file.attrs["kind"])


def _from_0_2_0(file: h5py.File, kind: str) -> None:
    if kind == "profile":
        file.attrs.setdefault("key", 0)
    if "rings" in file:
        # With no redshift, the speeds are understood to be those along the spectral axis.
        file["rings"].attrs.update(method="2d", redshift=math.nan, ln_odds_rotation=math.nan)
    if "rings/model" in file:
        file["rings/model/drift_kms"] = 0.0
    if kind in ("cube", "cubes", "rings"):
        # An order of 0 was the default, which is now to choose by evidence.
        options = json.loads(file.attrs["options"])
        options |= {name: options[name] or None for name in ("pa_order", "inc_order")}
        file.attrs["options"] = json.dumps(options)
    if kind == "cube":
        file["components/class"].attrs["by_model"] = False
        reference = file["maps/reference"].attrs
        reference["foreground_ranges_kms"] = np.outer(reference.get("foreground_kms", []), [1, 1])
        _add_blank_galaxy(file)
        _add_no_structures(file)
    if kind in ("cube", "profile"):  # why a lowest BIC lost was not recorded
        file.create_dataset("maps/objection", file["maps/failure"].shape, "u1")
    if kind == "cubes":
        _add_blank_columns(file, "cubes", _GALAXY_UNITS, quality="", method="")
    if kind in ("cube", "cubes", "calibration"):
        file.attrs["options"] = json.dumps(json.loads(file.attrs["options"]) | {"spatial": "off"})
    if kind == "calibration":
        names = "found_alone", "found_joint", "error_alone", "error_joint", "coverage_joint"
        file["spatial"] = np.empty(0, [("layer", "S1"), *((name, float) for name in names)])
    if kind in ("cube", "profile", "calibration"):
        _add_noise_model(file)
    if kind in ("absorber", "survey", "mock_profiles"):  # so that its job gives the same columns
        file.attrs["options"] = json.dumps(
            json.loads(file.attrs["options"]) | {"f_values": "morton"}
        )
    if "sightlines" in file:
        add_columns(file, "sightlines", target=b"", fwhm_kms=b"")
    if "absorbers" in file:
        _absorbers_from_0_2_0(file)


def _absorbers_from_0_2_0(file: h5py.File) -> None:
    """What is `ambiguous` now was, in a search, `detected` with a flag. New measures are blank."""
    rows = file["absorbers"][()]
    if (is_tentative := (rows["flags"] & _TENTATIVE) > 0).any():
        rows = rows.astype(
            [(n, "S11" if n == "status" else rows.dtype[n]) for n in rows.dtype.names]
        )
        rows["status"][is_tentative], rows["flags"] = b"ambiguous", rows["flags"] & ~_TENTATIVE
        replace_array(file, "absorbers", rows)
    limit = np.where(rows["status"] == b"upper_limit", rows["logn_total"], math.nan)
    add_columns(file, "absorbers", logn_limit=limit, logn_sys=math.nan, dv90_err=math.nan, fit=0)
    add_columns(file, "pixels", fit=np.int16(0))
    found = file["components"][()]
    shifts = (1.0 + found["z"]) / (1.0 + file["systems"]["z"][found["system"]])
    add_columns(file, "components", velocity=C_KMS * np.log(shifts), phase=b"")
    direct = "logn_aod", "logn_aod_err", "ew_direct", "ew_direct_err", "vmin_kms", "vmax_kms"
    add_columns(
        file, "lines", **dict.fromkeys(direct, math.nan), aod_is_limit=False, zero_level=0.0
    )


def _add_blank_galaxy(file: h5py.File) -> None:
    """The galaxy as a whole was not measured. `linenest classify` does that."""
    _add_blank_columns(file, "rings/table", {"radius_kpc": "kpc"}, has_errors=False)
    _add_blank_columns(file, "rings/table", {"surface_density": "solMass / pc2", "vcirc": "km/s"})
    profile = Table({"velocity": file["spectral_axis"][()]}, units={"velocity": "km/s"})
    for name in ("flux", "flux_err", "model"):
        profile[name] = math.nan
    write_table(file, "profile", profile)
    file["profile"].attrs["origin"] = "none"
    write_table(file, "galaxy", Table({"quality": [""]}))
    _add_blank_columns(file, "galaxy", _GALAXY_UNITS | {"flux_profile": None})


def _add_blank_columns(
    file: h5py.File,
    path: str,
    units: Mapping[str, str | None],
    *,
    has_errors: bool = True,
    **texts: str,
) -> None:
    table = read_table(file, path)
    for name, unit in units.items():
        for column in (name, f"{name}_err") if has_errors else (name,):
            table[column] = Column(np.full(len(table), math.nan), unit=unit)
    for name, text in texts.items():
        table[name] = text
    write_table(file, path, table)


def _add_no_structures(file: h5py.File) -> None:
    """Components were not linked. `linenest classify` links them."""
    like = file["components/class"]
    file.create_dataset("components/structure", like.shape, "i4", chunks=like.chunks, fillvalue=-1)
    names = "x", "y", "ra", "dec", "velocity", "dispersion", "gradient", "flux", "flux_err"
    columns = [("id", int), ("n_pixels", int), *((name, float) for name in names), ("class", "S1")]
    file["structures"] = np.empty(0, columns)


def _add_noise_model(file: h5py.File) -> None:
    """The noise was even and not told from the misfit, and the baseline's prior was flat."""
    options, noise = json.loads(file.attrs["options"]), file.create_group("noise")
    order = len(file["baseline"]) - 1 if "baseline" in file else options["baseline_order"] or 0
    noise["channel"], noise["given_channel"] = np.ones((2, len(file["spectral_axis"])))
    noise["baseline_centre"], noise["baseline_width"] = np.full((order + 1, 2), [0, math.inf]).T
    noise["baseline_windows_kms"] = np.zeros((0, 2))
    noise.attrs.update(zero_run=len(noise["channel"]) + 1, sharpness=0.0, masked_rms=0.0)
    noise.attrs.update(given_factor=1.0, was_used=False, baseline_kind="free")
    noise.attrs.update(baseline_order=order, baseline_ripple_kms=0.0, baseline_hidden=0.0)
    if "baseline" in file:
        file.copy("maps/rms", "maps/noise")
        shape = 2, *file["baseline"].shape[1:]
        file.create_dataset("ripple", shape, "f4").attrs.update(file["baseline"].attrs)


def _from_0_1_0(file: h5py.File, kind: str) -> None:
    root, arguments = file.attrs, dict[str, Any]()
    if kind in _FIRST_INPUTS:
        arguments[_FIRST_INPUTS[kind]] = root.get("input_path", root["input_name"])
    if "mask_name" in root:
        arguments["mask"] = root["mask_name"]
    bare = [name for name, path in arguments.items() if not path.startswith("/")]
    notes = [f"The folder of the {name} was not recorded. Check its path." for name in bare]
    if kind == "rings":
        notes.append("Whether a map of errors was given was not recorded. If one was, add it.")
    root["job_note"] = " ".join(notes)
    if kind == "absorber":
        arguments |= {"ion": file["absorbers"][0]["ion"].decode(), "z": file["systems"][0]["z"]}
    root["arguments"] = json.dumps(arguments)
    if "absorbers" in file:
        _absorbers_from_0_1_0(file)


def add_columns(file: h5py.File, path: str, **columns: ArrayLike) -> None:
    """Add columns to a plain table. Each is one value for all rows, or a value for each."""
    old, new = file[path][()], {name: np.asarray(values) for name, values in columns.items()}
    kept = [(name, old.dtype[name]) for name in old.dtype.names]
    added = [(name, values.dtype) for name, values in new.items()]
    table = recfunctions.require_fields(old, [*kept, *added])
    for name, values in new.items():
        table[name] = values
    replace_array(file, path, table)


def replace_array(file: h5py.File, path: str, values: ArrayLike) -> None:
    """Put other values in a dataset's place, with its attributes."""
    attributes = dict(file.pop(path).attrs)
    file.create_dataset(path, data=values).attrs.update(attributes)


def _absorbers_from_0_1_0(file: h5py.File) -> None:
    """A system had one ion and one spectrum, and neither its continuum nor its model was stored."""
    rows, options = file["absorbers"][()], json.loads(file.attrs["options"])
    for name in ("absorbers", "samples/logn_total"):
        file[f"starts/{name}"] = np.arange(len(rows) + 1)
    file["starts/neighbours"] = np.zeros(len(rows) + 1, int)
    numbers = [(name, float) for name in ("wave", "logn", "b")]
    file["neighbours"] = np.empty(0, [("system", int), ("ion", "S1"), *numbers])
    owners = rows[file["lines"]["system"]]
    add_columns(file, "lines", ion=owners["ion"], error_scale=owners["error_scale"], shift_kms=0.0)
    add_columns(file, "samples/components", ion=np.int8(0))
    unknown = dict.fromkeys(("ln_bayes_none", "ln_bayes_singles"), math.nan)
    add_columns(file, "systems", medium=b"vacuum", resolution=b"given", **unknown)
    modelled = dict.fromkeys(("continuum", "model", "neighbours", "fwhm_kms"), np.float32(1))
    add_columns(file, "pixels", arm=np.int16(0), **modelled)

    names = "pixels", "lines", "components", "samples/shared"
    parts = [np.split(file[name][()], file[f"starts/{name}"][1:-1]) for name in names]
    kept = [
        _add_model(system, pixels, lines, found, shared, options) if len(pixels) else shared
        for system, pixels, lines, found, shared in zip(file["systems"][()], *parts, strict=True)
    ]
    replace_array(file, "pixels", np.concatenate(parts[0]))
    replace_array(file, "samples/shared", np.concatenate(kept))
    replace_array(file, "starts/samples/shared", np.cumsum([0, *map(len, kept)]))


def _add_model(
    system: Any, pixels: Records, lines: Records, found: Records, shared: Floats, options: Any
) -> Floats:
    """Fill in one system's pixels, and return the shared samples that today's model has.

    A sample began with the continuum's offset in each region, or with one idle term if that was
    fixed. The resolution followed if it was free, and then three values for each filler.
    """
    shared, is_paper = shared.reshape(options["samples"], -1), options["method"] == "paper"
    level, limits = options["continuum"], options["continuum_range"]
    low, high = (level, level) if level else limits or ((1, 1) if is_paper else _FIRST_LEVELS)
    regions, region = np.unique(pixels["region"], return_inverse=True)
    middle, n_levels = np.median(shared, axis=0), len(regions) if low < high else 1
    pixels["continuum"] = 0.5 * (low + high) + (middle[region] if low < high else 0.0)
    pixels["fwhm_kms"] = system["fwhm_kms"]

    used = lines[lines["used"]]
    strongest = used[np.argmax(used["f"] * used["wavelength"])]
    logn, place_kms, b_kms = middle[len(middle) - 3 * options["fillers"] :].reshape(-1, 3).T
    if not is_paper:  # these were in the coordinates in which their priors were flat
        typical = np.log10(20.0 / (_AREA_KMS_CM2 * strongest["f"] * strongest["wavelength"]))
        logn, b_kms = typical + logn / (1 - logn**2), 15.0 * ((1 + b_kms) / (1 - b_kms)) ** 0.4
    for number in regions:
        inside = pixels["region"] == number
        first_kms, last_kms = C_KMS * np.log(
            [pixels["wave_low"][inside][0], pixels["wave_high"][inside][-1]]
        )
        here = (place_kms >= 0) & (place_kms < last_kms - first_kms)
        fillers = [
            (strongest, *filler)
            for filler in zip(logn[here], first_kms + place_kms[here], b_kms[here], strict=True)
        ]
        place_kms = place_kms - (last_kms - first_kms)  # it ran along the regions, end to end
        components = [
            (line, row["logn"], C_KMS * np.log(line["wavelength"] * (1 + row["z"])), row["b"])
            for line in lines
            for row in found
        ]
        pixels["neighbours"][inside] = _transmission(pixels[inside], fillers)
        pixels["model"][inside] = _transmission(pixels[inside], fillers + components)
    pixels["model"] *= pixels["continuum"]
    n_kept = 0 if not limits else 1 if is_paper else n_levels
    return np.hstack([shared[:, :n_kept], shared[:, n_levels:]]).ravel()


def _transmission(pixels: Records, absorptions: list[tuple[Any, float, float, float]]) -> Floats:
    """Return the flux left by Voigt lines, each as its atomic data, log N, c ln(centre) and b."""
    from scipy import signal, special

    sigma_kms = float(pixels["fwhm_kms"][0]) / FWHM_PER_SIGMA
    low_kms, high_kms = C_KMS * np.log([pixels["wave_low"], pixels["wave_high"]])
    grid_kms = np.arange(low_kms[0] - 6 * sigma_kms, high_kms[-1] + 6 * sigma_kms, _MODEL_STEP_KMS)
    depth = np.zeros(len(grid_kms))
    for line, logn, centre_kms, b_kms in absorptions:
        damping_kms = line["gamma"] * line["wavelength"] * 1e-13 / (4 * math.pi)
        shape = special.voigt_profile(grid_kms - centre_kms, b_kms / math.sqrt(2), damping_kms)
        depth += 10.0**logn * _AREA_KMS_CM2 * line["f"] * line["wavelength"] * shape
    width = sigma_kms / _MODEL_STEP_KMS
    blur = signal.windows.gaussian(2 * int(5 * width) + 1, width)
    absorbed = np.cumsum(signal.fftconvolve(-np.expm1(-depth), blur / blur.sum(), "same"))
    before, after = np.interp([low_kms, high_kms], grid_kms + _MODEL_STEP_KMS / 2, absorbed)
    return np.asarray(1 - (after - before) * _MODEL_STEP_KMS / (high_kms - low_kms))
