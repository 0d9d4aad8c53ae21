"""Calibrating on a cube's own noise: collect it, inject lines, refit and count."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.units import Unit

from linenest.calibration import rates
from linenest.calibration.extended import inject_layers, no_comparison
from linenest.calibration.injections import MEASURED, CalibrateJob, plan_trials, split_trials
from linenest.calibration.noise_pool import collect_noise
from linenest.calibration.options import CalibrateOptions
from linenest.calibration.results import CalibrationResult
from linenest.cube.inputs import open_inputs, prepare_fits
from linenest.cube.result.header import CubeHeader
from linenest.cube.spectrum.layout import unit_of
from linenest.driver import Request, Run, drive
from linenest.io.hdf5 import printable, write_table
from linenest.paths import PathLike

_MOST_PATCH_PIXELS = 80**2


def calibrate(
    source: Any,
    output: PathLike | None = None,
    workers: int | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> CalibrationResult | None:
    """Measure how far the decomposition can be trusted on the noise of this cube.

    Under an MPI launcher every rank must call this; all but the root get None.

    Parameters
    ----------
    source
        A FITS file, an HDU or a SpectralCube.
    output
        The HDF5 file to write. A picture goes beside it, with `.png` for its suffix.
    workers
        Processes that fit (default: the cores this process may use).
    options
        The fields of `CalibrateOptions`, which are the flags of `linenest calibrate`.
    """
    running = {"workers": workers, "overwrite": overwrite, "quiet": quiet}
    return Request.of("calibrate", {"cube": source}, output, options, running).run()


def run_calibration(request: Request[CalibrateOptions]) -> CalibrationResult:
    """Do the work of `calibrate`, on the root."""
    with drive(request, CalibrationResult, picture=".png") as run:
        return _inject_and_refit(run)


def _inject_and_refit(run: Run[CalibrateOptions, CalibrationResult]) -> CalibrationResult:
    with open_inputs(run.inputs["cube"], None, run.options, run.output.scratch)[0] as cube:
        options, noise, notes = prepare_fits(cube, run.options, quiet=run.running.quiet)
        pool = collect_noise(cube, noise, options.line_model)
        checksum, run.options = cube.checksum(), options
        trials = plan_trials(pool, cube.velocity_kms, options)
        n_pixels, patch = min((len(trials) - len(pool.flux)) // 3, _MOST_PATCH_PIXELS), None
        if options.fits_jointly:
            patch = inject_layers(cube, noise, options, n_pixels, quiet=run.running.quiet)
    tasks = split_trials(trials, options)
    job = CalibrateJob(pool, trials, tasks, noise.spectral, options, run.running.quiet)
    stage = run.stage("fit", [task.stop - task.start for task in tasks], {"input": checksum})
    journal = stage.run(job, run.running, unit="spectra")
    table = rates.trial_table(trials, np.concatenate([task["records"] for task in journal]), pool)
    tables = {
        "rates": rates.false_rates(table),
        "recovery": rates.recovery(table),
        "coverage": rates.coverage(table),
        "trials": table,
        "spatial": no_comparison(),
    }
    if patch:
        stage = run.stage("extended", map(len, patch.tasks), {"input": checksum})
        journal = stage.run(patch, run.running, unit="spectra")
        tables["spatial"] = patch.compare(np.concatenate([task["records"] for task in journal]))
    for name in MEASURED:
        for column in (f"true_{name}", name, f"{name}_err"):
            table[column].unit = Unit(unit_of(name, cube.unit), parse_strict="silent")

    def write(file: h5py.File) -> None:
        file.attrs.update(notes=printable("\n".join(notes)), whole_spectra=pool.is_whole)
        CubeHeader.of(cube, noise).write(file)
        for name, content in tables.items():
            write_table(file, name, content)

    return run.store(Path(cube.name).name, checksum, write)
