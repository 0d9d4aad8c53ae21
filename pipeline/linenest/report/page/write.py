"""Writing a result as one HTML page."""

from __future__ import annotations

import base64
import hashlib
import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from linenest.plotting.figures import COLOURS
from linenest.report.options import ReportOptions
from linenest.report.page.content import Content
from linenest.report.subject import Subject
from linenest.runner import claim_output

_SCRIPTS = {
    "": ("data", "table"),
    "cube": ("data", "table", "chart", "sky", "map", "spectrum", "cube"),
    "absorbers": ("data", "table", "chart", "absorbers"),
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


def run_report(subject: Subject, path: Path, options: ReportOptions, *, overwrite: bool) -> Report:
    with claim_output(path, inputs=subject.inputs, overwrite=overwrite) as output:
        content = Content(1e6 * options.max_mb)
        _gather(subject, content)
        with output.writing() as partial:
            _render(subject, content, partial)
    return Report(path, content.left_out)


def _gather(subject: Subject, content: Content) -> None:
    for name, path in subject.table_names().items():
        if not (subject.has_systems and name == "absorbers") and len(table := subject.table(path)):
            content.add_table(name, table)
    if subject.kind == "cube":
        from linenest.report.page.cube_page import add_cube

        add_cube(subject, content)
    elif subject.has_systems:
        from linenest.report.page.absorber_page import add_absorbers

        add_absorbers(subject, content)
    else:
        content.add_figure("Figure", subject.result)


def _render(subject: Subject, content: Content, path: Path) -> None:
    assets, root = files("linenest.report.page") / "assets", subject.stored.attributes
    names = _SCRIPTS[content.explorer]
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in names)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("linenest.report.page", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").stream(
        name=subject.name,
        root=root,
        content=content,
        summary=subject.result.summary(),
        options=json.loads(root["options"]),
        colours=COLOURS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    page.dump(str(path), "utf-8", "backslashreplace")
