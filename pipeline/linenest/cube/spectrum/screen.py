"""The quick test that spares empty sky a fit."""

import math

import numpy as np

from linenest.arrays import Bools, Floats, Reals
from linenest.cube.noise.blanks import between_windows
from linenest.cube.noise.level import correlation_factor
from linenest.cube.noise.look import OWN_WIDTH, Look
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.model import Axis, as_spectra, least_snr, normalise
from linenest.cube.spectrum.readout import blocks_of, in_physical_units
from linenest.lines.model import Pattern
from linenest.samplers.devices import CPU, Call, Device
from linenest.samplers.native import NativeSampler
from linenest.samplers.protocol import Method
from linenest_kernels.backend.jit import Ints
from linenest_kernels.backend.primitives import PACK_LANES
from linenest_kernels.models.spectrum.model import CLEAR, DOUBTFUL, EMPTY
from linenest_kernels.models.spectrum.screen import MAX_REACH, Filters, new_rows, screen_range
from linenest_kernels.sampler.workspace import Settings

_WIDTH_STEP = 1.7  # between filters; a line midway loses 2% of its S/N
# The share of the cut that a filter must reach, by its sigma in channels. The fit finds a better
# width, and a free baseline absorbs much of two broad lines until both are fitted.
_SIGMAS, _SLACKS, _SLACKS_IF_FIXED = (1.0, 3.0), (0.86, 0.62), (0.86, 0.78)
_CLEAR = 1.6  # times the cut: noise does not take the matched filters this high
_LIKELY = 1.3  # and from here on, too many are lines for a smaller search to save time
_REACH_SIGMAS = 3.0
_KEPT_IN_BINS = 0.98  # of a line's S/N, with two to four bins to a sigma

Bumps = tuple[Floats, Floats]
"""The places in channels and the heights of the lines that were stacked."""
_ONE_LINE: Bumps = np.zeros(1), np.ones(1)


def judge(
    look: Look,
    keys: Ints,
    axis: Axis,
    noise: SpectralNoise,
    options: ProfileOptions,
    device: Device,
) -> Ints:
    """Say which spectra are EMPTY, which CLEAR, and which DOUBTFUL until searched in full."""
    strength, least = _strength(look, axis, noise, options, device)
    verdict = np.select([strength >= _CLEAR, strength >= least], [CLEAR, DOUBTFUL], EMPTY)
    # Only the sampler can do without an rms, or keep it from falling to that of a mask's zeros.
    is_plain = (look.rms > 0) & (noise.masked_rms == 0)
    verdict[~is_plain & (verdict == EMPTY)] = DOUBTFUL
    if device is not CPU:  # a card would compile a second sampler for the smaller search
        return verdict
    # A search for one line costs a tenth of the full one. If that line fails the cuts, more can
    # pass only if it leaves a second behind.
    is_faint = is_plain & (verdict == DOUBTFUL) & (strength < _LIKELY)
    for rows in map(np.flatnonzero, (is_faint & look.is_own, is_faint & ~look.is_own)):
        if rows.size:
            some = look.rows(rows)
            passes, line = _best_line(some, keys[rows], axis, noise, options)
            left = some._replace(flux=some.flux - line.astype(some.flux.dtype))
            second = _strength(left, axis, noise, options, device)[0]
            # A third line, as faint as the cut allows, would raise the noise that the filters see.
            n_valid = np.count_nonzero(some.weight, axis=1)
            third = least_snr(options, n_valid, noise.rho) ** 2 * correlation_factor(noise.rho)
            has_second = second * np.sqrt(1 + third / n_valid) >= least[rows]
            verdict[rows[~passes & ~has_second]] = EMPTY
    return verdict


def _best_line(
    look: Look, keys: Ints, axis: Axis, noise: SpectralNoise, options: ProfileOptions
) -> tuple[Bools, Floats]:
    """Return whether each spectrum's best single line is kept, and that line in every channel."""
    scaled, line = normalise(look, axis, noise), options.line_model
    batch = as_spectra(scaled, axis, noise.rho, options)
    batch = batch._replace(quick_test=np.full(len(keys), DOUBTFUL))
    settings = Settings(max_components=1, by_evidence=options.select == "evidence", n_starts=6)
    fits = NativeSampler(options).fit(batch, keys, settings._replace(target_ess=20.0), 1)
    values = in_physical_units(line, blocks_of(fits.best[:, 1], batch), axis, scaled.span)
    return fits.method[:, 1] != Method.NOT_FITTED, line.evaluate(noise.velocity_kms, values)


def _strength(
    look: Look, axis: Axis, noise: SpectralNoise, options: ProfileOptions, device: Device
) -> tuple[Floats, Floats]:
    """Return the filters' best S/N over the cut, and the least that a line may have of that."""
    weight, rho = look.fitted_weight, noise.rho
    n_valid = np.count_nonzero(weight, axis=1)
    level = least_snr(options, n_valid, rho)
    if options.min_peak_snr is not None:
        # A line that passes a cut on its peak has at least that matched-filter S/N.
        level += options.min_peak_snr
    if not options.preset.correlated_channels:
        rho = rho[:0]
    # The filters allow for the terms that are nearly free. Otherwise a broad line may have raised
    # the level, so they take the lower of that and the prior's.
    is_loose = noise.baseline.width > OWN_WIDTH
    level_below = np.minimum(look.terms, look.terms if is_loose[0] else look.centre)[:, 0]
    lowered = np.column_stack([level_below, look.terms[:, 1:]])
    snr = look._replace(terms=lowered, weight=weight).snr(noise.basis).take(axis.order, axis=1)
    line, velocity_kms = options.line_model, noise.velocity_kms[axis.order]
    wanted = ~between_windows(velocity_kms, line.windows_kms)
    # A multiplet's lines are stacked. Its ratios may be unusual, so each line is tried alone too.
    tried = [(snr, _ONE_LINE)]
    if line.is_multiplet:
        scale, shift_kms, height = line.pattern
        bumps = shift_kms / scale / axis.channel_kms, height
        tried.append((_stacked(snr, velocity_kms, line.pattern), bumps))
    best = np.zeros(len(snr))
    for spectra, bumps in tried:
        inside = spectra if wanted.all() else spectra[:, wanted]
        call = screening(inside, axis.basis[is_loose][:, wanted], rho, bumps)
        device.run(call, len(snr))
        best = np.maximum(best, call.output)
    weight = weight if wanted.all() else weight[:, axis.order[wanted]]
    # The filters assume even noise, so blank or noisy channels hide a little of a line beside them.
    is_even = weight.min(axis=1) > 0.8 * weight.max(axis=1)
    strength = np.divide(best, level, out=np.full(len(best), np.inf), where=level > 0)
    return strength, np.where(is_even, 1.0, 0.9 * n_valid / wanted.sum())


def _stacked(snr: Reals, velocity_kms: Floats, pattern: Pattern) -> Reals:
    """Return the S/N of the pattern, were its main line in each channel."""
    total, squares = np.zeros_like(snr), np.zeros(len(velocity_kms))
    for scale, shift_kms, height in zip(*pattern, strict=True):
        place = np.interp(
            (velocity_kms - shift_kms) / scale, velocity_kms, np.arange(len(squares)), -1, -1
        )
        share = np.where(place >= 0, height, 0.0)
        total += share.astype(snr.dtype) * snr[:, np.rint(place).astype(int)]
        squares += share**2
    return np.asarray(total / np.sqrt(np.maximum(squares, 1e-30)).astype(snr.dtype))


def screening(snr: Reals, basis: Floats, rho: Floats, bumps: Bumps = _ONE_LINE) -> Call:
    """Return the call whose output is a generous estimate of each spectrum's best S/N."""
    inputs = np.ascontiguousarray(snr, np.float32), _filters(basis, rho, bumps)
    return Call(screen_range, new_rows(snr.shape[1]), inputs, np.zeros(len(snr)))


def _filters(basis: Floats, rho: Floats, bumps: Bumps) -> Filters:
    """Return matched filters from a third of a channel to a quarter of the band.

    They allow for the part of a broad line that the baseline absorbs.
    """
    n_channels, lags = basis.shape[1], np.arange(1, len(rho) + 1)
    polynomials = np.linalg.qr(basis.T)[0].T
    sigmas = 0.35 * _WIDTH_STEP ** np.arange(np.log(n_channels / 1.4) / np.log(_WIDTH_STEP))
    # Only a narrow line loses much by lying between two channels.
    lines = [(0.6, 0.5), *((sigma, 0.0) for sigma in sigmas)]
    filters = Filters(
        bin_channels=np.zeros(len(lines), np.int64),
        reach=np.zeros(len(lines), np.int64),
        taps=np.zeros((len(lines), 2 * MAX_REACH + 1), np.float32),
        norms=np.zeros((len(lines), n_channels + PACK_LANES), np.float32),
        credit=np.zeros(len(lines)),
        polynomials=np.ascontiguousarray(polynomials, np.float32),
        lag=len(rho) + 1,
    )
    for row, (sigma, centre) in enumerate(lines):
        width = 2 ** max(math.ceil(math.log2(_REACH_SIGMAS * sigma / MAX_REACH)), 0)
        reach = math.ceil(_REACH_SIGMAS * sigma / width)
        taps = np.exp(-0.5 * ((np.arange(-reach, reach + 1) - centre) * width / sigma) ** 2)
        energy = _slide(taps**2, np.ones(n_channels), width)
        energy -= sum(_slide(taps, polynomial, width) ** 2 for polynomial in polynomials)
        gain = max(1.0 + 2.0 * np.sum(rho * np.exp(-0.25 * (lags / sigma) ** 2)), 1.0)
        # Under a wide filter, the lines of a stack share their noise.
        overlap = np.exp(-0.25 * (np.subtract.outer(bumps[0], bumps[0]) / sigma) ** 2)
        gain *= np.sum(np.outer(bumps[1], bumps[1]) * overlap) / np.sum(bumps[1] ** 2)
        slack = np.interp(sigma, _SIGMAS, _SLACKS if len(basis) else _SLACKS_IF_FIXED)
        slack *= _KEPT_IN_BINS if width > 1 else 1.0
        filters.bin_channels[row], filters.reach[row] = width, reach
        filters.taps[row, : len(taps)] = taps
        filters.norms[row, : len(energy)] = np.maximum(energy, 1e-3) ** -0.5
        filters.credit[row] = 1.0 / (math.sqrt(gain) * slack)
    return filters


def _slide(taps: Floats, values: Floats, width: int) -> Floats:
    binned, reach = np.add.reduceat(values, np.arange(0, len(values), width)), len(taps) // 2
    return np.correlate(binned, taps, "full")[reach : reach + len(binned)]
