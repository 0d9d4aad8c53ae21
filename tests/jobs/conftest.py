import pytest

import linenest
from linenest.cli import run


@pytest.fixture
def command(capsys):
    """Run a command line in this process; return its output, or its error if it should fail."""

    def call(*arguments, status=0):
        ended = run([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert ended == status, captured.err
        return captured.err if status else captured

    return call


@pytest.fixture(scope="session")
def small_cube(tmp_path_factory):
    path = tmp_path_factory.mktemp("cube") / "galaxy.fits"
    linenest.mock_cube(n_pixels=12, n_channels=60, radius_arcsec=55, vmax=60, vsys=1500).save(path)
    return path
