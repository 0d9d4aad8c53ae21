"""A whole run on a mock galaxy."""

import io
from pathlib import Path

from linenest.cube.mock.generate import mock_cube
from linenest.cube.mock.truth import MockCube
from linenest.cube.options import CubeOptions
from linenest.cube.result.plots import plot_maps
from linenest.driver import Request
from linenest.options.fitting import FitOptions
from linenest.options.running import RunOptions
from linenest.paths import make_folder
from linenest.plotting.figures import finish
from linenest.runner import claim_output
from linenest.workflows import WORKFLOWS


def run_demo(folder: Path, options: FitOptions, running: RunOptions) -> str:
    """Leave a mock cube, its result and a picture in `folder`, and return a summary."""
    make_folder(folder, "Choose another with -o.")
    cube, result_path, picture = (folder / f"galaxy.{end}" for end in ("fits", "h5", "png"))
    with claim_output(picture, overwrite=running.overwrite) as picture_output:
        mock = mock_cube()
        _write_mock(mock, cube, running.overwrite)
        inputs, cube_options = {"cube": cube, "mask": None}, CubeOptions(**dict(options))
        result = Request(WORKFLOWS["cube"], inputs, cube_options, result_path, running).run()
        assert result is not None  # only a shard has none
        with picture_output.writing() as partial:
            finish(plot_maps(result, mock.maps["bulk"]), partial)
    return f"{result.summary()}\n  Picture     {picture.absolute()}"


def _write_mock(mock: MockCube, path: Path, overwrite: bool) -> None:
    content = io.BytesIO()
    mock.hdus().writeto(content)
    if path.is_file() and path.read_bytes() == content.getvalue():
        return  # left by an interrupted demo, which can then resume
    with claim_output(path, overwrite=overwrite) as output, output.writing() as partial:
        partial.write_bytes(content.getvalue())
