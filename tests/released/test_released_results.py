"""Files that released versions wrote, from mocks, open whole. Never write these files again.

| Folder | Written by commit |
|---|---|
| format1 | 585a813 |
| format1-0.2.0 | 71569af |
"""

from pathlib import Path

import h5py
import numpy as np
import pytest

import linenest

FOLDER = Path(__file__).parent
RESULTS = sorted(FOLDER.glob("format*/*.h5"))


def contents(path):
    found = {}

    def add(name, node):
        if isinstance(node, h5py.Dataset):
            found[name] = np.asarray(node[()]).tobytes()

    with h5py.File(path) as file:
        file.visititems(add)
    return found


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_result_is_summarised_drawn_and_saved_whole(path, tmp_path):
    result = linenest.load(path)
    assert len(repr(result).splitlines()) > 1
    result.plot(tmp_path / "figure.png")
    assert (tmp_path / "figure.png").stat().st_size > 10_000
    result.save(tmp_path / "copy.h5")
    assert contents(path).items() <= contents(tmp_path / "copy.h5").items()


def test_a_released_survey_keeps_its_values():
    survey = linenest.load(FOLDER / "format1" / "survey.h5")
    assert list(survey.absorbers["status"]) == ["detected", "upper_limit", "failed"]
    true_total = np.log10(10**13.9 + 10**13.6)
    assert survey.absorbers["logn_total"][0] == pytest.approx(true_total, abs=0.1)
    assert survey.samples(0)["sample"].max() == 29
