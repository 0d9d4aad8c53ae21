"""Writing a result as one HTML page."""

from __future__ import annotations

import base64
import hashlib
import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from linenest.driver import Request
from linenest.paths import PathLike, expanded
from linenest.plotting.figures import COLOURS
from linenest.report.options import ReportOptions
from linenest.report.page.content import Content
from linenest.report.source import open_source, writing_from
from linenest.results.base import Result
from linenest.workflows import imported

# For each interactive part: what packs its data, and the scripts that show it.
_EXPLORERS = {
    "cube": ("report.page.cube_page:add_cube", ("chart", "sky", "map", "spectrum", "cube")),
    "cubes": ("report.page.galaxies_page:add_galaxies", ("chart", "cubes")),
    "absorbers": ("report.page.absorber_page:add_absorbers", ("chart", "absorbers")),
}


@dataclass(frozen=True, repr=False)
class Report:
    """A page that was written, and what it had no room or no data for."""

    path: Path
    left_out: list[str]

    def summary(self) -> str:
        heading = f"{self.path}: {self.path.stat().st_size / 1e6:.1f} MB"
        return "\n".join([heading, *(f"Note: {note}" for note in self.left_out)])

    __repr__ = summary


def write_report(
    result: Any, path: PathLike, *, cube: Any = None, overwrite: bool = False, **options: Any
) -> Report:
    """Write one HTML page that needs no server and no network.

    Parameters
    ----------
    result
        A result, or its file.
    cube
        The input of a cube's result, if it has moved.
    options
        `max_mb`, as for `linenest report`.
    """
    inputs = {"result": result, "cube": cube}
    return run_report(Request.of("report", inputs, path, options, {"overwrite": overwrite}))


def run_report(request: Request[ReportOptions]) -> Report:
    """Do the work of `write_report`."""
    assert request.path is not None
    path, cube = expanded(request.path), request.inputs["cube"]
    result = open_source(request.inputs["result"], cube)
    content = Content(1e6 * request.options.max_mb)
    with writing_from(result, cube, path, overwrite=request.running.overwrite) as partial:
        for name, table_path in result.table_paths().items():
            # An explorer shows the table of its name itself.
            if name != result.explorer and len(table := result.read_table(table_path)):
                content.add_table(name, table)
        for title, keywords in result.figures().items():
            content.add_figure(title, result, **keywords | ({} if cube is None else {"cube": cube}))
        if result.explorer:
            imported(_EXPLORERS[result.explorer][0])(result, content, cube)
        _render(result, content, partial)
    return Report(path, content.left_out)


def _render(result: Result[Any], content: Content, path: Path) -> None:
    assets, root = files("linenest.report.page") / "assets", result.stored.attributes
    names = (
        "data",
        "address",
        "table",
        *(_EXPLORERS[content.explorer][1] if content.explorer else ()),
    )
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in names)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("linenest.report.page", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").stream(
        name=result.title,
        root=root,
        content=content,
        summary=result.summary(),
        options=json.loads(root["options"]),
        colours=COLOURS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    page.dump(str(path), "utf-8", "backslashreplace")
