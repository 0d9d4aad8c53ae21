"""The part of the page for many cubes: their table, and the galaxy behind each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from linenest.cube.batch.results import CubesResult
from linenest.cube.result.figures.galaxy import ShownGalaxy
from linenest.cube.result.figures.position_velocity import Slice, slice_of
from linenest.cube.result.figures.sheet import main_maps, outline
from linenest.cube.result.results import CubeResult
from linenest.errors import InputError
from linenest.io.units import unit_text
from linenest.report.page.content import Content, leading
from linenest.report.page.packing import to_bits, to_step

_LEADING = "id", "quality", "vflat", "inc", "w50", "pa", "vsys", "method", "flux_data", "message"
_GRADES = "good", "fair", "poor", "not graded", "failed"
_MOST_POINTS = 100  # along a side of a map or a slice


def add_galaxies(result: CubesResult, content: Content, _: None) -> None:
    table = result.table.copy()
    table["quality"] = grades = [
        "failed" if row["status"] == "failed" else row["quality"] or "not graded" for row in table
    ]
    table["quality_order"] = list(map(_GRADES.index, grades))
    content.explorer = "cubes"
    content.facts = {"Cubes": f"{len(table):,}"} | {
        grade.capitalize(): f"{grades.count(grade):,}" for grade in _GRADES if grade in grades
    }
    n_rows = content.add_table("cubes", leading(table, _LEADING), listed=False)
    fitted, largest_bytes = np.flatnonzero(table["result"][:n_rows] != ""), 0.0
    for count, row in enumerate(fitted):
        if (spare_bytes := content.spare_bytes) < largest_bytes:
            content.left_out.append(
                f"The page holds the first {count:,} of the {len(fitted):,} galaxies. --max-mb "
                "makes room for more, and `linenest report` on a cube's own result shows any."
            )
            break
        try:
            galaxy = _galaxy(result[table["id"][row]])
        except InputError as error:  # it has no line, or its file has gone
            galaxy = {"note": str(error)}
        content.add_block(f"galaxy-{row}", galaxy)
        largest_bytes = max(largest_bytes, spare_bytes - content.spare_bytes)


def _galaxy(result: CubeResult) -> dict[str, Any]:
    galaxy = result.shown()
    view, beam = galaxy.view, galaxy.view.beam_outline()
    some = _thinned(max(len(np.r_[view.x]), len(np.r_[view.y])))
    found = {
        "x": np.r_[view.x][some],
        "y": np.r_[view.y][some],
        "aspect": view.pixel_aspect,
        "beam": None if beam is None else list(beam),
        "maps": [
            {"values": to_step(values[some, some], (s.high - s.low) / 256), "scale": s.listed()}
            for values, s in main_maps(galaxy)
        ],
        "slices": [],
    }
    if galaxy.has_curve:
        found["ring"] = list(outline(galaxy))
        found["curve"] = [
            galaxy.rings.table[n].value for n in ("radius_arcsec", "vrot", "vrot_err")
        ]
    if np.isfinite((profile := result.global_profile)["flux"]).any():
        velocity_kms, *fluxes = (column.value for column in profile.itercols())
        columns = [velocity_kms, *(to_bits(flux, 10) for flux in fluxes)]
        found["profile"] = {"columns": columns, "unit": unit_text(profile["flux"].unit)}
    if (cube := result.cube_if_found()) is None:
        return found | {"note": "The cube has moved or changed, so it has no slices here."}
    cuts = (slice_of(galaxy, cube, is_major=is_major) for is_major in (True, False))
    return found | {"slices": [_packed(cut, galaxy) for cut in cuts]}


def _thinned(n_points: int) -> slice:
    return slice(None, None, math.ceil(n_points / _MOST_POINTS) or 1)


def _packed(cut: Slice, galaxy: ShownGalaxy) -> dict[str, Any]:
    """Keep the channels about the galaxy, by rising velocity."""
    velocity_kms, (low, high) = galaxy.header.velocity_kms, galaxy.span_kms
    channels = np.flatnonzero((velocity_kms >= low) & (velocity_kms <= high))
    channels = channels[np.argsort(velocity_kms[channels])][_thinned(len(channels) // 2)]
    some = _thinned(len(cut.offset))
    data, model = (
        None if values is None else to_step(values[channels, some], cut.levels[0] / 16)
        for values in (cut.data, cut.model)
    )
    return {
        "title": cut.title,
        "label": cut.label,
        "offset": cut.offset[some],
        "velocity": velocity_kms[channels],
        "data": data,
        "model": model,
        "levels": cut.levels,
        "scale": cut.shades.listed(),
        "speeds": cut.speeds,
    }
