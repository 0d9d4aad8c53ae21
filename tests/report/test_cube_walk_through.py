"""The commands and the Python of docs/cubes.md, run as written."""

import re
import shlex
from pathlib import Path

import numpy as np
from astropy.io import fits
from report_samples import command

PAGE = Path(__file__).parents[2] / "docs" / "cubes.md"


def test_the_walk_through_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line)
            in_this_process = ["--workers", 1] if arguments[0] == "cube" else []
            assert (program, command(*arguments, *in_this_process)) == ("linenest", 0), line

    assert "Note:" not in capsys.readouterr().out
    assert Path("galaxy.html").read_text().count('src="data:image/png') == 2
    assert np.nanmax(fits.getdata("maps/cold_dispersion.fits")) < 6
    truth = fits.getdata("galaxy.fits", "TRUE_BULK_VELOCITY")
    assert np.nanmedian(abs(fits.getdata("maps/bulk_velocity.fits") - truth)) < 2
    assert names["fit"].n_gauss == names["alone"].n_gauss > 0
