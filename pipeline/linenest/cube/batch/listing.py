"""Which cubes a folder or a list names, and the mask of each."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from linenest.cube.batch import priors
from linenest.errors import InputError
from linenest.io.tables import text_table
from linenest.io.tables.named_columns import read_named_columns
from linenest.io.tables.text_table import FITS_START, SEPARATORS, holds_data, plain_name
from linenest.notices import print_notes
from linenest.options.paths import absolute
from linenest.paths import file_of

_FITS = re.compile(r"\.(fits?|fts)(\.(gz|fz))?(\[[^\]]*\])?$", re.IGNORECASE)
# What SoFiA writes beside a cube. Names of the second kind may also be those of real cubes.
_NEVER_A_CUBE = re.compile(r"_(mask(-2d|-raw)?|mom[012]|chan|snr|pv(_min)?)$", re.IGNORECASE)
_BY_PRODUCT = re.compile(r"_(spec|noise|filtered)$", re.IGNORECASE)
_HAS_FITS = re.compile(r"\.(fits?|fts)\b", re.IGNORECASE)
_LIST_SUFFIXES = {".txt", ".lis", ".list", ".lst", ".dat", ".cat", ".csv", ".tsv", ".ecsv"}
_CUBE_COLUMN = ("cube", "cubelet", "file", "filename", "path")
_OPTIONAL_COLUMNS = {"mask": (), "id": ("name",), "distance_mpc": ("distance",)} | priors.COLUMNS
_MAX_ID_LETTERS = 60  # of up to four bytes each, in a file name of up to 255


@dataclass(frozen=True)
class Source:
    """One cube of many. Paths are absolute, and `id` also names its result file."""

    id: str
    cube: str
    mask: str | None
    distance_mpc: str = ""  # as the list has it, so that a bad one fails only its own cube
    geometry: dict[str, tuple[str, str]] = field(default_factory=dict)  # cells, with their units


def is_many(source: Any) -> bool:
    """Tell a folder, a list file or several paths from one cube."""
    if not isinstance(source, str | os.PathLike):
        return type(source) in (list, tuple)  # an HDUList is a list too
    path = Path(absolute(source))
    if path.is_file() and path.suffix.lower() in _LIST_SUFFIXES:
        return not text_table.starts_with(path, FITS_START)
    return os.path.isdir(path)  # noqa: PTH112 (Path's can raise)


def find_sources(source: Any, mask: Any, *, quiet: bool = True) -> list[Source]:
    """Return the cubes in order. `mask` is None, a folder of masks, or one mask for all."""
    given = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(path, str | os.PathLike) for path in [*given, *[mask] * bool(mask)]):
        raise InputError("Many cubes and their masks must be files. Give their paths.")
    if mask and not (os.path.isdir(mask := absolute(mask)) or file_of(mask)):  # noqa: PTH112
        raise InputError(f"{mask} is neither a mask nor a folder of masks. Check the path.")
    rows = _only_cubes([row for path in given for row in _rows_of(Path(absolute(path)), quiet)])
    if not rows:
        raise InputError(
            f"{', '.join(map(str, given[:3])) or 'The list'} holds no FITS cube. Give SoFiA's "
            "`_cubelets` folder, or a list of cubes. Export a CASA or MIRIAD image to FITS."
        )
    masks = _Masks(mask)
    sources = [
        Source(
            row.get("id") or _id_of(row["cube"]),
            row["cube"],
            row.get("mask") or masks.of(row["cube"]),
            row.get("distance_mpc", ""),
            {name: (row[name], row[f"{name} unit"]) for name in priors.COLUMNS if row.get(name)},
        )
        for row in rows
    ]
    return list(_with_unique_ids(sources))


def _rows_of(path: Path, quiet: bool) -> list[dict[str, str]]:
    if is_many(path) and path.is_file():
        return list(_read_list(path, quiet))
    files = _fits_files(path) if is_many(path) else [path]
    return [{"cube": str(file)} for file in files]


def _only_cubes(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Leave out SoFiA's other files, which a folder and `*.fits` both hold."""
    ids = {_id_of(row["cube"]) for row in rows}

    def is_cube(stem: str) -> bool:
        by_product = _BY_PRODUCT.search(stem)
        return not (
            _NEVER_A_CUBE.search(stem) or (by_product and stem[: by_product.start()] in ids)
        )

    return [row for row in rows if "is_named" in row or is_cube(_stem(row["cube"]))]


def _fits_files(folder: Path) -> list[Path]:
    """List a folder's FITS files, with source 2 before source 10."""

    def by_number(file: Path) -> list[Any]:
        parts = re.split(r"(\d+)", file.name)
        return [(int(part), part) if place % 2 else part for place, part in enumerate(parts)]

    files = (file for file in folder.glob("[!.]*") if _FITS.search(file.name))
    return sorted(files, key=by_number)


def _read_list(path: Path, quiet: bool) -> Iterator[dict[str, str]]:
    """Yield the rows of a table with named columns, or of bare lines: a cube, then its mask."""
    lines = text_table.read_lines(path)
    if any(_is_header(lines[n], names) for n, _, names in text_table.possible_headers(lines)):
        columns = read_named_columns(path, {"cube": _CUBE_COLUMN[1:]}, _OPTIONAL_COLUMNS)
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        units = {f"{name} unit": priors.unit_in(title) for name, title in columns.titles.items()}
        rows = [row | units | {"is_named": ""} for row in rows]  # a cube, whatever it is called
        if unused := ", ".join(name[:40] for name in columns.ignored[:30]):
            print_notes([f"{path.name}: these columns are not used: {unused}."], quiet=quiet)
    else:
        rows = [_bare_row(line, path, n) for n, line in enumerate(lines, 1) if holds_data(line)]
    for row in rows:
        paths = {key: absolute(row[key], path.parent) for key in ("cube", "mask") if row.get(key)}
        if "cube" not in paths:
            raise InputError(f"{path} has a row with no cube. Give its file, or remove it.")
        yield row | paths


def _is_header(line: str, names: list[str]) -> bool:
    """Whether a line is a header. In a comment every word must be a name: prose speaks of cubes."""
    known = {*_CUBE_COLUMN, *_OPTIONAL_COLUMNS}.union(*_OPTIONAL_COLUMNS.values())
    plain = {*map(plain_name, names)} - {""}
    has_cube = bool(plain & {*_CUBE_COLUMN}) and not _HAS_FITS.search(line)
    return has_cube and (holds_data(line) or plain <= known)


def _bare_row(line: str, path: Path, number: int) -> dict[str, str]:
    if file_of(absolute(whole := line.strip(' \t"\xa0'), path.parent)):
        return {"cube": whole}
    for separator in SEPARATORS if _HAS_FITS.search(line) else ():
        fields = list(filter(None, text_table.split_fields(line, separator)))
        if len(fields) == len(_HAS_FITS.findall(line)) <= 2 and all(map(_FITS.search, fields)):
            return dict(zip(("cube", "mask"), fields, strict=False))
    raise InputError(
        f"{path}, line {number}: '{line.strip()[:200]}' is not a FITS cube, nor a cube and its "
        "mask. Start other lines with #, or name the columns (cube, mask) in a first row."
    )


class _Masks:
    """Finds `NAME_mask.fits` for `NAME_cube.fits` or `NAME.fits`, listing each folder once."""

    def __init__(self, given: str | None) -> None:
        self._given = given
        self._by_folder: dict[Path, dict[str, str]] = {}

    def of(self, cube: str) -> str | None:
        if self._given and file_of(self._given):
            return self._given
        folder = Path(self._given) if self._given else Path(cube).parent
        if folder not in self._by_folder:
            files = reversed(_fits_files(folder))
            self._by_folder[folder] = {_stem(file).lower(): str(file) for file in files}
        names = (f"{name}_mask".lower() for name in (_id_of(cube), _stem(cube)))
        return next(filter(None, map(self._by_folder[folder].get, names)), None)


def _stem(path: str | Path) -> str:
    return _FITS.sub("", Path(path).name)


def _id_of(cube: str) -> str:
    return re.sub(r"(?<=.)_cube$", "", _stem(cube), flags=re.IGNORECASE)


def _with_unique_ids(sources: list[Source]) -> Iterator[Source]:
    """Make each id fit for a file name, and unlike the others even where case is ignored."""
    n_uses: dict[str, int] = {}
    for source in sources:
        name = base = re.sub(r"[^\w+.-]|^\.", "_", source.id[-_MAX_ID_LETTERS:])
        while name.casefold() in n_uses:
            n_uses[base.casefold()] += 1
            name = f"{base}-{n_uses[base.casefold()]}"
        n_uses[name.casefold()] = 1
        yield replace(source, id=name)
