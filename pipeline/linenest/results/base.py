"""The base of every result, and opening a file of any kind."""

from __future__ import annotations

import filecmp
import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from linenest.errors import InputError
from linenest.io.hdf5 import dataset_paths, read_table, short_name
from linenest.options.fitting import Options
from linenest.options.paths import files_by_option, flattened
from linenest.paths import PathLike, expanded, file_of
from linenest.plotting.look import Look
from linenest.results.file import ResultFile
from linenest.runner import claim_output
from linenest.workflows import RESULT_CLASSES, WORKFLOW_OF_KIND, imported

if TYPE_CHECKING:
    from astropy.table import Table
    from matplotlib.figure import Figure

    from linenest.io.fits.beam import Beam

OptionsT = TypeVar("OptionsT", bound=Options)


class Outcome(NamedTuple):
    """How many items a run fitted, and a line on each that failed."""

    n_items: int
    unit: str
    failures: list[str]


class Sky(NamedTuple):
    """What the headers of a result's maps say of them."""

    cards: str
    """The sky WCS as a FITS header; empty if there is none."""
    beam: Beam | None
    convention: str
    frame: str | None = None
    rest_frequency_hz: float | None = None


class Result(Generic[OptionsT]):
    """A view of a result file. `result["maps/cold/velocity"]` reads any of its arrays.

    Each kind says here what it holds, so that the commands and the report need not know it.
    """

    kind: ClassVar[str]
    options_class: ClassVar[type[Options]]
    exports: ClassVar[tuple[str, ...]] = ("maps", "tables")
    """The exporters of `report.export.plan` that apply to it."""
    explorer: ClassVar[str] = ""
    """The interactive part of its page, from those of `report.page.write`."""
    picture: Path | None = None
    """The figure that the run which made this object left beside its file."""

    def __init__(self, stored: ResultFile, options: OptionsT | None = None) -> None:
        self.stored = stored
        self.name: str = stored.attributes["input_name"]
        recorded: Any = options or self.options_class.model_validate_json(
            stored.attributes["options"]
        )
        self.options: OptionsT = recorded

    @classmethod
    def read(cls, stored: ResultFile) -> Self:
        return cls(stored)

    @classmethod
    def at(cls, path: PathLike) -> Self:
        """Open a file that must be of this kind."""
        stored = ResultFile.at(path)
        if (kind := stored.attributes["kind"]) != cls.kind:
            raise InputError(
                f"{path} holds a result of kind '{kind}'. Give one from "
                f"`linenest {WORKFLOW_OF_KIND[cls.kind].command}`."
            )
        return cls.read(stored)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `linenest.load` opens."""
        self.protect_inputs(path)
        with (
            claim_output(path, overwrite=overwrite) as output,
            output.writing() as partial,
            partial.open("wb") as file,
        ):
            self.stored.copy_to(file)

    def summary(self) -> str:
        """Return a few lines on what was fitted and found."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary()

    @property
    def title(self) -> str:
        return self.name or (self.stored.path.name if self.stored.path else self.kind)

    @property
    def all_failed(self) -> bool:
        """Whether fits were tried and every one failed."""
        outcome = self.outcome()
        return outcome is not None and len(outcome.failures) >= outcome.n_items

    def outcome(self) -> Outcome | None:
        """Return what `linenest status` tells of the finished run, if it fitted many items."""
        return None

    def fault(self) -> str:
        """Say why the command that made this result should end with status 1, if it should."""
        status = f"linenest status {shlex.quote(str(self.stored.path))}"
        return f"every fit failed; `{status}` says why." if self.all_failed else ""

    def input_files(self) -> Iterator[Path]:
        """Yield every file that it was made from, at the place recorded. Some may be gone."""
        root = self.stored.attributes
        arguments, options = (json.loads(root[name]) for name in ("arguments", "options"))
        named = [*flattened(arguments.values()), *flattened(files_by_option(options).values())]
        files = [file_of(name) or Path(name) for name in named if isinstance(name, str)]
        yield from files
        for name in filter(None, (root["input_name"], root.get("mask_name"))):
            beside = (self.stored.path or Path()).parent / name
            if found := file_of(beside):
                yield found
            elif all(not name.startswith(file.name) for file in files):  # it may end in [HDU]
                yield beside

    def inputs_among(self, paths: Iterable[PathLike]) -> Iterator[Path]:
        """Yield those of these files that are inputs, or may be moved or copied inputs."""
        by_name, by_identity = defaultdict(list), {}
        for path in filter(Path.is_file, map(expanded, paths)):
            by_name[path.name].append(path)
            by_identity[_identity(path)] = path
        for file in self.input_files() if by_name else ():
            if (identity := _identity(file)) in by_identity:
                yield by_identity[identity]
            for path in by_name.get(file.name, ()):
                if identity is None or (file.is_file() and filecmp.cmp(file, path, shallow=False)):
                    yield path

    def protect_inputs(self, *targets: PathLike) -> None:
        """Refuse to go on if any of these files, which are to be written, is an input."""
        for target in self.inputs_among(targets):
            raise InputError(f"{target} is an input of this result. Choose another output with -o.")

    def _arrays(self) -> AbstractContextManager[Mapping[str, Any]]:
        file: AbstractContextManager[Any] = self.stored.open()
        return file

    def keys(self) -> list[str]:
        """Return the paths of all arrays."""
        with self.stored.open() as file:
            return dataset_paths(file)

    def rows(self, path: str, which: Any = ()) -> NDArray[Any]:
        """Read part of an array, as in `rows("flux", slice(0, 100))`. Indices must increase."""
        with self._arrays() as arrays:
            array: Any = arrays.get(path.lstrip("/"))
            if hasattr(array, "dtype"):
                return np.array(array[which], copy=isinstance(array, np.ndarray) or None)
        raise KeyError(f"{path} is not in the result, which has: {', '.join(self.keys())}")

    def __getitem__(self, path: str) -> NDArray[Any]:
        return self.rows(path)

    def _paths(self, is_wanted: Callable[[Any], bool]) -> dict[str, str]:
        with self.stored.open() as file:
            return {short_name(path): path for path in dataset_paths(file) if is_wanted(file[path])}

    def map_paths(self) -> dict[str, str]:
        """Return the path of each array that is exported as an image, by its short name."""
        return self._paths(lambda array: array.dtype.kind in "iuf" and array.size and array.ndim)

    def sky(self) -> Sky | None:
        """Return where its maps lie, if they are of the sky."""
        return None

    def table_paths(self) -> dict[str, str]:
        """Return the path of each table that a user would want, by its short name."""
        return self._paths(lambda array: array.dtype.names and array.ndim == 1)

    def read_table(self, path: str) -> Table:
        with self.stored.open() as file:
            return read_table(file, path)

    @property
    def tables(self) -> dict[str, Table]:
        """Every table of the result, by name."""
        return {name: self.read_table(path) for name, path in self.table_paths().items()}

    def derived_tables(self) -> dict[str, Callable[[], Table]]:
        """Return what makes each further table that an export holds."""
        return {}

    def figures(self) -> dict[str, dict[str, Any]]:
        """Return the title of each figure on its page, with the keywords of `plot` that draw it."""
        return {"Figure": {}}

    def plot(self, path: PathLike | None = None, **look: Unpack[Look]) -> Figure:
        """Draw the result's figure, and save it to `path` if there is one."""
        from linenest.plotting.figures import finish

        return finish(self._figure(), path, **look)

    def _figure(self) -> Figure:
        raise NotImplementedError


def _identity(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def load(path: PathLike) -> Any:
    """Return the result in an HDF5 file that linenest wrote. Large arrays are read on use."""
    stored = ResultFile.at(path)
    if (kind := stored.attributes["kind"]) not in RESULT_CLASSES:
        raise InputError(
            f"{path} holds a result of kind '{kind}', and this linenest loads only "
            f"{', '.join(RESULT_CLASSES)}. Upgrade linenest, or open the file with h5py."
        )
    return imported(RESULT_CLASSES[kind]).read(stored)
