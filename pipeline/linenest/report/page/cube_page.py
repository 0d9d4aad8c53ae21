"""A cube's part of the page: figures, maps to click on, and the spectra behind them."""

from __future__ import annotations

import math
from typing import Any

import h5py
import numpy as np

from linenest.cube.options import CubeOptions
from linenest.cube.result.catalogue import class_names
from linenest.cube.result.maps import MOMENTS, ROWS, ShownMaps, quantity_of, structure_title
from linenest.cube.result.results import CubeResult
from linenest.cube.spectrum.records import Flag, Objection
from linenest.errors import InputError
from linenest.io.hdf5 import read_table
from linenest.io.units import unit_text
from linenest.plotting.sky_axes import Scale, SkyView
from linenest.report.page.content import Content, flag_words
from linenest.report.page.cube_spectra import TILE, add_spectra, describe_line
from linenest.report.page.packing import to_bits, to_step

_SIDE_AT_50_MB = 600  # pixels; then maps with gas everywhere take under half of the page
_CLASSES = ("bulk", "non_circular", "high_velocity", "cold", "cool", "warm", "hot", "foreground")
_MOST_STRUCTURES = 12
_MESH_NODES = 33
_RESIDUAL = "rings/residual"


def add_cube(result: CubeResult, content: Content, moved_cube: Any) -> None:
    try:
        cube = result.input_cube(moved_cube)
    except InputError as error:
        if moved_cube is not None:
            raise
        cube = None
        content.left_out.append(f"Pixels show their fits without the data. {error}")
    content.explorer, content.facts = "cube", _facts(result)
    with result.stored.open() as file:
        side = round(_SIDE_AT_50_MB * math.sqrt(content.max_bytes / 50e6))
        maps = ShownMaps(file, side)
        grid, groups = maps.grid, _add_maps(file, maps, content)
        if grid.step > 1:
            content.left_out.append(
                f"The map to click on shows one pixel in {grid.step} along each axis. "
                "`linenest export` writes the maps whole."
            )
        kept = add_spectra(file, result, grid, cube, content)
        snr = np.where(kept, np.nan_to_num(maps["maps/snr"]), -1)
        codes = np.unique(grid.read(file["components/class"]))
    wave_aa = result.options.line_model.wavelength_aa(result.header.velocity_kms)
    content.add_block(
        "cube",
        {
            "grid": {"x0": grid.box.x0, "y0": grid.box.y0, "step": grid.step, "tile": TILE}
            | {"whole": result.n_gauss.shape[::-1]}
            | dict(zip(("ny", "nx"), kept.shape, strict=True)),
            "sky": _sky(maps.view),
            "groups": groups,
            "kept": kept,
            "first": snr.argmax(),
            "velocity": result.header.velocity_kms.tolist(),
            "wavelength": None if wave_aa is None else wave_aa.tolist(),
            "objections": _objections(result.options),
            "ripple_kms": result.header.noise.baseline.ripple_kms,
            "weight": (1 / result.header.noise.channel).round(3).tolist(),
            "unit": result.header.unit,
            "line": describe_line(result.options.line_model, result.header.unit),
            "select": result.options.select,
            "flags": {int(flag): flag_words(flag) for flag in Flag},
            "classes": {int(code): class_names(code) for code in codes},
        },
    )


def _objections(options: CubeOptions) -> dict[int, str]:
    """Return, by the code of `/maps/objection`, why a fit that scores best was ruled out."""
    faint = "a component of it is under the least S/N (--min-snr)"
    unrecorded = f"{faint}, or another cut applied; this result is too old to say which"
    if options.min_peak_snr is not None:
        cuts = f"under a peak S/N of {options.min_peak_snr:g} or narrower than a channel"
        unrecorded = f"components {cuts} are dropped"
    elif options.select != "bic":
        unrecorded = faint
    return {
        Objection.NONE: unrecorded,
        Objection.FAINT: faint,
        Objection.ADDS_LITTLE: "what it adds to the chosen fit is not significant",
        Objection.UNLIKELY_BASELINE: "its baseline is unlikely in this cube, which the BIC ignores",
    }


def _facts(result: CubeResult) -> dict[str, str]:
    n_gauss, rings, beam = result.n_gauss, result.rings, result.header.beam
    flux = result.totals[list(result.totals["name"]).index("model")]
    facts = {
        "Pixels with lines": f"{np.count_nonzero(n_gauss > 0):,} of {n_gauss.size:,}",
        "With two or more": f"{np.count_nonzero(n_gauss > 1):,}",
        f"Flux ({unit_text(flux.table['flux'].unit)})": _with_error(flux["flux"], flux["flux_err"]),
    }
    if beam is not None:
        facts["Beam (arcsec)"] = f"{beam.major_arcsec:.3g} by {beam.minor_arcsec:.3g}"
    if rings.trustworthy:
        facts |= {
            "Systemic (km/s)": f"{rings.vsys:.1f} ± {rings.vsys_err:.1f}",
            "Position angle": f"{rings.pa:.1f}° ± {rings.pa_err:.1f}°",
            "Inclination": f"{rings.inc:.1f}° ± {rings.inc_err:.1f}°",
        }
    return facts


def _with_error(value: float, error: float) -> str:
    places = 1 - math.floor(math.log10(error)) if 0 < error < math.inf else 0
    form = f".{max(places, 0)}f" if abs(places) < 6 else ".3g"
    return f"{value:{form}} ± {error:{form}}"


def _add_maps(file: h5py.File, maps: ShownMaps, content: Content) -> list[dict[str, Any]]:
    """Pack each map that is not blank; return the menu of them."""
    menu: dict[str, Any] = {
        maps.title_of(name): [f"maps/{name}/{row}" for row in ROWS]
        for name in ("single", *_CLASSES)
        if name in file["maps"]
    }
    menu = (
        {"Moments": MOMENTS}
        | menu
        | {"Fit": ["maps/n_gauss", "maps/snr", "maps/rms", "maps/noise"]}
    )
    menu["Lines"] = of_line = maps.of_line()
    menu["Ring model"] = ["maps/reference", "maps/beam_smearing", _RESIDUAL]
    menu["Fit"] += ["maps/joint"] * ("independent" in file)
    made = {_RESIDUAL: maps["maps/bulk/velocity"] - maps["maps/reference"]}
    for row in read_table(file, "structures")[:_MOST_STRUCTURES]:
        paths = menu[structure_title(row)] = [f"structure-{row['id']}/{name}" for name in ROWS]
        made |= dict(zip(paths, maps.of_structure(row["id"]), strict=True))
    groups = []
    for title, paths in menu.items():
        entries = []
        for path in paths:
            values = made[path] if path in made else maps[path]
            if not np.isfinite(values).any() and path != "maps/n_gauss":
                continue
            quantity = quantity_of(path)
            if path == _RESIDUAL:
                reach_kms = float(np.nanpercentile(np.abs(values), 98)) or 1.0
                scale = Scale("Bulk less model (km/s)", "PuOr_r", -reach_kms, reach_kms)
            else:
                scale = maps.scale(f"components/{quantity}" if path in made else path, [values])
            if path in made and quantity == "velocity":  # it may lie far from the bulk
                scale = Scale.spanning(scale.label, scale.colours, values, 1)
            step = (scale.high - scale.low) / 2000
            content.add_block(
                path, to_step(values, step) if quantity == "velocity" else to_bits(values, 11)
            )
            name = of_line.get(path) or maps.name_of(path)
            entries.append({"block": path, "name": name, "quantity": quantity, **scale.listed()})
        groups += [{"title": title, "maps": entries}] if entries else []
    return groups


def _sky(view: SkyView) -> dict[str, Any]:
    """Describe the sky for sky.js, which interpolates between directions on a mesh."""
    outline = view.beam_outline()
    sky = {
        "aspect": view.pixel_aspect,
        "beam": None if outline is None else outline.T.tolist(),
        "names": view.axis_names(),
        "alongX": view.world_along_x(),
    }
    if view.wcs is None:
        return sky
    x, y = (np.linspace(part.start - 0.5, part.stop, _MESH_NODES) for part in (view.x, view.y))
    world, axes = view.wcs.pixel_to_world_values(*np.meshgrid(x, y)), view.wcs.wcs
    lon, lat = np.radians([world[axes.lng], world[axes.lat]])
    directions = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
    return sky | {
        "mesh": {"x": x.tolist(), "y": y.tolist()},
        "directions": np.ma.masked_invalid(directions).tolist(),
        "longitude": axes.lng,
        "inHours": axes.lngtyp == "RA",
    }
