"""The known lines: which are added where, and the task that adds and refits them."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import product

import numpy as np
from numpy.typing import NDArray

from linenest.arrays import Floats
from linenest.calibration.noise_pool import NoisePool
from linenest.calibration.options import CalibrateOptions
from linenest.cube.job import load_kernels
from linenest.cube.noise.look import first_look
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.spectrum.decompose import decompose
from linenest.lines.model import LineModel, Values
from linenest.runner import TaskArrays

MEASURED = ("intensity", "velocity", "dispersion")
SINGLE_SNR = (2, 3, 5, 10, 20, 50)
SINGLE_SIGMA_CHANNELS = (1, 2, 4, 8)
PAIR_SNR = (5, 10, 20, 50)
PAIR_SEPARATIONS_SIGMA = (1.5, 2, 2.5, 3, 4, 6)
PAIR_SIGMA_CHANNELS = 2.0
BROAD_RATIO = 3.0
SINGLE_SHARE = 0.65  # single lines also give the false extras and the coverage
MARGIN_SIGMA = 2.5  # between a line's centre and the end of its stretch


class Kind(IntEnum):
    NOISE = 0
    SINGLE = 1
    PAIR = 2  # two equal lines
    NARROW_ON_BROAD = 3  # with one centre and one height


TRIAL_DTYPE = np.dtype(
    [
        ("kind", "u1"),
        ("spectrum", "i4"),  # row of the pool
        ("peak_snr", "f8"),
        ("sigma_channels", "f8"),
        ("separation_sigma", "f8"),
        ("n_true", "i1"),
        *[(name, "f8", (2,)) for name in ("peak", *MEASURED)],  # NaN for an absent line
    ]
)
Trials = NDArray[np.void]


def plan_trials(pool: NoisePool, velocity_kms: Floats, options: CalibrateOptions) -> Trials:
    """Return every spectrum of the pool once as it is, then the injections."""
    rng = np.random.default_rng(options.seed)
    n_injections = options.injections or int(np.clip(360_000 // len(velocity_kms), 1200, 3000))
    room = float(np.median(np.diff(pool.stretch)))
    sigma = min(PAIR_SIGMA_CHANNELS, room / (2 * MARGIN_SIGMA * BROAD_RATIO + 1))
    singles = [
        (Kind.SINGLE, snr, width, 0)
        for snr, width in product(SINGLE_SNR, SINGLE_SIGMA_CHANNELS)
        if 8 * width <= room
    ]
    doubles = [
        (Kind.PAIR if apart else Kind.NARROW_ON_BROAD, snr, sigma, apart)
        for snr, apart in product(PAIR_SNR, (0, *PAIR_SEPARATIONS_SIGMA))
    ]
    n_single = round(SINGLE_SHARE * n_injections)
    cases = np.concatenate(
        [np.resize(singles, (n_single, 4)), np.resize(doubles, (n_injections - n_single, 4))]
    )
    trials = np.zeros(len(pool.flux) + n_injections, TRIAL_DTYPE)
    trials["spectrum"][: len(pool.flux)] = np.arange(len(pool.flux))
    for name in ("peak", *MEASURED):
        trials[name] = np.nan
    injected = trials[len(pool.flux) :]
    for name, column in zip(
        ("kind", "peak_snr", "sigma_channels", "separation_sigma"), cases.T, strict=True
    ):
        injected[name] = column
    _place(injected, pool, velocity_kms, rng)
    line = options.line_model
    trials["intensity"] = line.derive(_true_values(trials, line))["intensity"][..., 0]
    return trials


def _place(trials: Trials, pool: NoisePool, velocity_kms: Floats, rng: np.random.Generator) -> None:
    """Give each trial a spectrum with room for its lines, and those lines' parameters."""
    kind, sigma = trials["kind"], trials["sigma_channels"]
    second = np.select([kind == Kind.PAIR, kind == Kind.NARROW_ON_BROAD], [1, BROAD_RATIO], np.nan)
    widths = np.stack([sigma, second * sigma], axis=1)
    half_gap = trials["separation_sigma"] * sigma / 2
    margin = half_gap + MARGIN_SIGMA * np.nanmax(widths, axis=1)

    lengths = np.diff(pool.stretch)[:, 0]
    by_length = np.argsort(lengths, kind="stable")
    first_roomy = np.searchsorted(lengths[by_length], 2 * margin + 1)
    trials["spectrum"] = rows = by_length[rng.integers(first_roomy, len(lengths))]
    start, stop = pool.stretch[rows].T
    middle = start + margin + rng.random(len(rows)) * (stop - start - 1 - 2 * margin)
    centres = middle[:, None] + half_gap[:, None] * [-1, 1] + 0 * widths

    channel_kms = np.median(np.abs(np.diff(velocity_kms)))
    trials["n_true"] = np.isfinite(widths).sum(axis=1)
    trials["velocity"] = np.interp(centres, np.arange(len(velocity_kms)), velocity_kms)
    trials["dispersion"] = widths * channel_kms
    trials["peak"] = (trials["peak_snr"] * pool.rms[rows])[:, None] + 0 * widths


def _true_values(trials: Trials, line: LineModel) -> Values:
    """Return the lines' parameters, with a last axis for the channels."""
    placed = {name: trials[name][..., None] for name in ("peak", "velocity", "dispersion")}
    return {**placed, **line.typical()}


def add_lines(trials: Trials, pool: NoisePool, velocity_kms: Floats, line: LineModel) -> Floats:
    """Return the spectra of the trials, shape (n, n_channels)."""
    lines = line.evaluate(velocity_kms, _true_values(trials, line))
    return np.asarray(pool.flux[trials["spectrum"]] + np.nansum(lines, axis=1))


def split_trials(trials: Trials, options: CalibrateOptions) -> list[slice]:
    """Return tasks of a fraction of a second with the native sampler; noise alone is quick."""
    size = 100 if options.sampler == "native" else 1
    n_noise = int((trials["kind"] == Kind.NOISE).sum())
    starts = [*range(0, n_noise, 20 * size), *range(n_noise, len(trials), size)]
    return list(map(slice, starts, [*starts[1:], len(trials)]))


@dataclass(frozen=True, eq=False)
class CalibrateJob:
    """What a worker needs to fit any of the trials, as `linenest cube` would."""

    pool: NoisePool
    trials: Trials
    tasks: list[slice]
    noise: SpectralNoise
    options: CalibrateOptions
    quiet: bool

    def warm_up(self) -> None:
        load_kernels(self.options, quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        rows = self.tasks[index]
        trials, pool = self.trials[rows], self.pool
        flux = add_lines(trials, pool, self.noise.velocity_kms, self.options.line_model)
        sigma = None if pool.sigma is None else pool.sigma[trials["spectrum"]]
        look, keys = first_look(flux, self.noise, sigma), np.arange(rows.start, rows.stop)
        return {"records": decompose(look, keys, self.noise, self.options, skip_empty=True)}
