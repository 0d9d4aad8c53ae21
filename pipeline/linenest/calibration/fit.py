"""Calibrating on a cube's own noise: collect it, inject lines, refit and count."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.units import Unit

from linenest.calibration import rates
from linenest.calibration.injections import MEASURED, CalibrateJob, plan_trials, split_trials
from linenest.calibration.noise_pool import collect_noise
from linenest.calibration.options import CalibrateOptions
from linenest.calibration.results import CalibrationResult
from linenest.cube.inputs import opened_cube, prepare_fits
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.layout import unit_of
from linenest.io.hdf5 import create_result, printable, write_table
from linenest.options.parsing import parse_options
from linenest.options.paths import files_among
from linenest.options.running import RunOptions
from linenest.paths import PathLike, file_of, picture_beside
from linenest.runner import Output, claim_output, on_root, run_tasks
from linenest.runner.stored import store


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
    parsed = parse_options(CalibrateOptions, options)
    running = RunOptions(workers=workers, overwrite=overwrite, quiet=quiet)
    return on_root(lambda: run_calibration(source, output, parsed, running))


def run_calibration(
    source: Any, path: PathLike | None, options: CalibrateOptions, running: RunOptions
) -> CalibrationResult:
    """Do the work of `calibrate`, on the root."""
    inputs, overwrite = [file_of(source)], running.overwrite
    with (
        claim_output(path, inputs=inputs, overwrite=overwrite) as output,
        claim_output(path and picture_beside(path), inputs=inputs, overwrite=overwrite) as picture,
    ):
        result = _inject_and_refit(source, output, options, running)
        if picture.path:
            with picture.writing() as partial:
                result.plot(partial)
    return result


def _inject_and_refit(
    source: Any, output: Output, options: CalibrateOptions, running: RunOptions
) -> CalibrationResult:
    with opened_cube(source, options, output.scratch) as cube:
        options, noise, notes = prepare_fits(cube, options, quiet=running.quiet)
        pool = collect_noise(cube, noise)
        checksum = cube.checksum()
    trials = plan_trials(pool, cube.velocity_kms, options)
    tasks = split_trials(trials, options)
    journal = run_tasks(
        CalibrateJob(
            pool, trials, tasks, cube.velocity_kms, noise.rho.astype(float), options, running.quiet
        ),
        [task.stop - task.start for task in tasks],
        output=output,
        fingerprint={"input": checksum, **options.model_dump(mode="json")},
        workers=running.workers,
        quiet=running.quiet,
    )
    table = rates.trial_table(trials, np.concatenate([task["records"] for task in journal]), pool)
    tables = {
        "rates": rates.false_rates(table),
        "recovery": rates.recovery(table),
        "coverage": rates.coverage(table),
        "trials": table,
    }
    for name in MEASURED:
        for column in (f"true_{name}", name, f"{name}_err"):
            table[column].unit = Unit(unit_of(name, cube.unit), parse_strict="silent")

    def write(target: Path | IO[bytes]) -> None:
        name, arguments = Path(cube.name).name, files_among(cube=source)
        with create_result(target, "calibration", options, name, checksum, arguments) as file:
            file.attrs.update(notes=printable("\n".join(notes)), whole_spectra=pool.is_whole)
            CubeHeader.of(cube, noise).write(file)
            for name, content in tables.items():
                write_table(file, name, content)

    return CalibrationResult.read(store(output, write))
