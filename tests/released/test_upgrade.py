"""What the upgrade adds to the files of earlier releases."""

import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import linenest

FIRST = Path(__file__).parent / "format1"


def test_the_old_file_is_left_alone_and_a_saved_one_has_todays_format(tmp_path):
    old = shutil.copy(FIRST / "survey.h5", tmp_path / "old.h5")
    pickle.loads(pickle.dumps(linenest.load(old))).save(tmp_path / "new.h5")
    assert old.read_bytes() == (FIRST / "survey.h5").read_bytes()
    with h5py.File(tmp_path / "new.h5") as file:
        assert (file.attrs["format_version"], file.attrs["linenest_version"]) == (2, "0.1.0")


@pytest.mark.parametrize(
    ("name", "model", "fillers", "tolerance"),
    [
        ("survey", [0.39556, 0.61230], [1, 1], 1e-4),
        # Its resolution was free. 0.2.0 took the samples' median, and the upgrade the stored one.
        ("absorber", [0.38722, 0.60732], [0.95443, 0.96958], 5e-3),
    ],
)
def test_the_model_of_a_first_release_is_the_one_that_0_2_0_drew(name, model, fillers, tolerance):
    """The expected values are the least in each panel, from the kernels of 0.2.0."""
    panels = linenest.load(FIRST / f"{name}.h5").panels(0)
    np.testing.assert_allclose([panel.model.min() for panel in panels], model, atol=tolerance)
    np.testing.assert_allclose([p.neighbours.min() for p in panels], fillers, atol=tolerance / 10)
