"""The manual's walk-throughs run as written, and its links, imports and paths lead somewhere."""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELLS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}
FILE_SUFFIXES = (".def", ".sif")  # of the container, whose files are named after the package


def walk_through(name):
    text = (ROOT / "docs" / name).read_text()
    section = text.split("\n## Walk-through\n")[1].split("\n## ")[0]
    return re.findall(r"^```(sh|python)\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "name",
    [
        "cubes.md",
        "lines.md",
        "absorbers.md",
        "absorber-models.md",
        "mock-profiles.md",
        "clusters.md",
    ],
)
def test_a_walk_through_runs_in_an_empty_folder(name, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in walk_through(name):
        done = subprocess.run(
            [*SHELLS[language], code],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"
    assert list(tmp_path.rglob("*.h5"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def names_in(page):
    """Yield the dotted names of the package that a page imports or mentions."""
    text = page.read_text()
    yield from re.findall(r"(?<![\w/.-])linenest(?:_kernels)?(?:\.[A-Za-z_]\w*)+", text)
    for module, names in re.findall(r"\bfrom (linenest[\w.]*) import ([\w, ]+)", text):
        yield from (f"{module}.{name.split()[0]}" for name in names.split(","))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_import_and_dotted_name_resolves(page):
    missing = []
    for name in sorted(set(names_in(page))):
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            if not name.endswith(FILE_SUFFIXES):
                missing.append(name)
    assert missing == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_path_into_the_project_exists(page):
    folders = "benchmarks|containers|jobs|kernels|linenest|linenest_kernels|pipeline|slurm|tests"
    paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/-]+\.\w+", page.read_text())
    roots = [ROOT, ROOT / "pipeline", ROOT / "kernels", ROOT / "pipeline" / "linenest"]
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
