"""The result of a run on many cubes: one table, and a folder with each cube's own result."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from astropy.table import Table

from linenest.cube.batch.listing import Source
from linenest.cube.galaxy.write import UNITS as GALAXY_UNITS
from linenest.cube.options import ClassOptions, CubeOptions
from linenest.cube.result.catalogue import ComponentClass
from linenest.cube.result.results import CubeResult
from linenest.cube.spectrum.records import Flag
from linenest.errors import InputError
from linenest.io.hdf5 import printable
from linenest.notices import labelled
from linenest.paths import PathLike, file_of
from linenest.plotting.look import Look
from linenest.results.base import Outcome, Result
from linenest.rings.options import GEOMETRY
from linenest.runner import TaskArrays
from linenest.runner.failures import describe_failed_rows
from linenest.runner.workers.worker import N_FAILURES_SHOWN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FLUXES = ("data", "model", "bulk", "non_circular", "high_velocity", "cold", "warm")
_NUMBERS = {
    "ra": "deg",
    "dec": "deg",
    "velocity": "km/s",
    "dispersion": "km/s",
    **{
        name + suffix: unit
        for name, unit in {
            **dict.fromkeys((f"flux_{name}" for name in _FLUXES), ""),
            "hi_mass": "solMass",
            **GEOMETRY,
            "vrot_outer": "km/s",
            **GALAXY_UNITS,
        }.items()
        for suffix in ("", "_err")
    },
}
_BLANK_ROW: dict[str, Any] = {
    **dict.fromkeys(("id", "status", "message"), ""),
    **dict.fromkeys(("n_pixels", "n_lines", "n_blends", "n_failed"), 0),
    "has_bulk": False,
    **dict.fromkeys(("quality", "method"), ""),
    **dict.fromkeys(_NUMBERS, math.nan),
    **dict.fromkeys(("flux_unit", "convention", "result", "cube", "mask", "checksum"), ""),
}


def results_folder(path: Path) -> Path:
    """Return the folder for each cube's result: `field_cubes` for `field.h5`."""
    return path.with_name(f"{path.name.removesuffix('.h5')}_cubes")


def describe_cube(result: CubeResult) -> dict[str, Any]:
    """Return the measured part of a cube's row."""
    n_gauss, rings, totals = result.n_gauss, result.rings, result.totals
    attributes, galaxy = result.stored.attributes, result.galaxy[0]
    notes = [rings.reason, *rings.notes, *attributes["notes"].splitlines()]
    row = {
        "status": "failed" if result.all_failed else "fitted",
        "message": "Every fit failed." if result.all_failed else " ".join(filter(None, notes)),
        "n_pixels": np.count_nonzero(n_gauss >= 0),
        "n_lines": np.count_nonzero(n_gauss > 0),
        "n_blends": np.count_nonzero(n_gauss > 1),
        "n_failed": np.count_nonzero(result["maps/flags"] & int(Flag.FAILED)),
        "has_bulk": result.has_bulk,
        "flux_unit": str(totals["flux"].unit or ""),
        "convention": result.header.convention,
        "checksum": attributes["input_checksum"],
        "quality": galaxy["quality"],
        "method": rings.method if rings.trustworthy else "",
        **_centroid(result),
    }
    by_name = {total["name"]: dict(total) for total in totals}
    for suffix in ("", "_err"):
        row |= {f"flux_{n}{suffix}": by_name[n][f"flux{suffix}"] for n in _FLUXES if n in by_name}
        row[f"hi_mass{suffix}"] = by_name["data"].get(f"hi_mass{suffix}", math.nan)
        row |= {name + suffix: getattr(rings, name + suffix) for name in GEOMETRY}
        row |= {name + suffix: galaxy[name + suffix] for name in GALAXY_UNITS}
        if len(rings.table):
            row[f"vrot_outer{suffix}"] = rings.table[f"vrot{suffix}"][-1]
    return {name: type(_BLANK_ROW[name])(value) for name, value in row.items()}


def _centroid(result: CubeResult) -> dict[str, float]:
    """Return the means of the components' places and velocities, weighted by intensity."""
    weights, codes = result["components/intensity"].astype(float), result["components/class"]
    present = np.isfinite(weights) & (codes & int(ComponentClass.FOREGROUND) == 0)
    if not present.any():
        return {}
    _, y, x = np.nonzero(present)
    values = [x, y, result["components/velocity"][present]]
    x0, y0, velocity_kms = np.average(values, axis=1, weights=weights[present])
    dispersion_kms = np.median(result["components/dispersion"][present])
    place = {"velocity": velocity_kms, "dispersion": dispersion_kms}
    if (wcs := result.wcs) and hasattr(sky := wcs.pixel_to_world(x0, y0), "icrs"):
        place |= {"ra": sky.icrs.ra.deg, "dec": sky.icrs.dec.deg}
    return place


def summary_table(sources: list[Source], tasks: Iterable[TaskArrays], folder_name: str) -> Table:
    """Return a row for each cube, in order."""
    rows = []
    for source, task in zip(sources, tasks, strict=True):
        row = _BLANK_ROW | {"id": source.id, "cube": source.cube, "mask": source.mask or ""}
        if "row" in task:
            row |= json.loads(task["row"].item()) | {"result": f"{folder_name}/{source.id}.h5"}
        else:
            row |= {"status": "failed", "message": task["message"].item()}
        rows.append({k: printable(v) if isinstance(v, str) else v for k, v in row.items()})
    table = Table(rows)
    flux_units = set(table["flux_unit"][table["result"] != ""])
    for name, unit in _NUMBERS.items():
        is_common_flux = name.startswith("flux_") and len(flux_units) == 1
        table[name].unit = (min(flux_units) if is_common_flux else unit) or None
    return table


class CubesResult(Result[CubeOptions]):
    """Many decomposed cubes. `result["id"]` opens the result of one."""

    kind, options_class, explorer = "cubes", CubeOptions, "cubes"

    @cached_property
    def table(self) -> Table:
        """A row for each cube."""
        return self.read_table("cubes")

    def outcome(self) -> Outcome:
        rows = self.rows("cubes")
        return Outcome(len(rows), "cubes", describe_failed_rows(rows, "id"))

    def input_files(self) -> Iterator[Path]:
        """Each cube's own result counts too, since the table is made from those."""
        yield from super().input_files()
        for row in self.table:
            yield from (file_of(name) or Path(name) for name in (row["cube"], row["mask"]) if name)
            if row["result"] and self.stored.path:
                yield self.stored.path.resolve().parent / row["result"]

    def __getitem__(self, name: str) -> CubeResult:  # type: ignore[override]
        rows = self.table[self.table["id"] == name]
        if not len(rows) or not rows["result"][0]:
            raise KeyError(f"{name}: {rows['message'][0] if len(rows) else 'no cube has this id'}")
        assert self.stored.path is not None
        path = self.stored.path.resolve().parent / rows["result"][0]
        result, options = CubeResult.at(path), self.options
        # These are set by `classify`, or settled by each cube.
        free = {*ClassOptions.model_fields, "baseline", "baseline_order", "z", "line_table"}
        is_same = result.options.model_dump(exclude=free) == options.model_dump(exclude=free)
        if not is_same or result.stored.attributes["input_checksum"] != rows["checksum"][0]:
            raise InputError(
                f"{path} is from another run than {self.stored.path}. Keep each table beside "
                "the folder that was written with it."
            )
        return result

    def summary(self) -> str:
        """Return a few lines on what was fitted and what failed."""
        table = self.table
        failed, fitted = (table[table["status"] == status] for status in ("failed", "fitted"))
        causes = [f"{row['id']}: {row['message']}" for row in failed[:N_FAILURES_SHOWN]]
        lines = {"Failed": "\n".join([f"{len(failed):,}", *causes]) if causes else ""}
        if len(fitted):
            lines = _describe_fitted(fitted) | lines
        lines["Table"] = f"/cubes in {self.stored.path}"
        return labelled(f"{self.name}: {len(table):,} cubes", lines)

    def figures(self) -> dict[str, dict[str, Any]]:
        return {"Contact sheet": {}}

    def plot(
        self,
        path: PathLike | None = None,
        *,
        show: str = "sheet",
        page: int = 1,
        **look: Unpack[Look],
    ) -> Figure:
        """Draw a page of the contact sheet, and save it to `path` if there is one."""
        from linenest.cube.batch.plots import plot_contact_sheet
        from linenest.plotting.figures import finish

        if show != "sheet":
            raise InputError(
                f"The result of many cubes has only --show sheet. Draw '{show}' from the result "
                "of one of them."
            )
        return finish(
            plot_contact_sheet(self.table, lambda name: self[name].shown(), self.name, page),
            path,
            **look,
        )


def _describe_fitted(table: Table) -> dict[str, str]:
    n_spectra, n_lines, n_blends = (
        table[f"n_{name}"].sum() for name in ("pixels", "lines", "blends")
    )
    return {
        "Fitted": f"{len(table):,}, of which {np.sum(table['mask'] != ''):,} with a mask",
        "Velocity": f"{' and '.join(sorted(set(table['convention'])))} convention",
        "Spectra": f"{n_spectra:,}; {n_lines:,} with lines, {n_blends:,} with two or more",
        "Bulk": f"{table['has_bulk'].sum():,} cubes have a bulk field",
        "Curves": ", ".join(
            f"{count:,} {name}"
            for name in ("good", "fair", "poor")
            if (count := np.sum(table["quality"] == name))
        ),
        "Results": f"one for each cube in {Path(table['result'][0]).parent}, beside the table",
    }
