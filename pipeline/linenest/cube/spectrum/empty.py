"""The fit of a baseline alone, to many spectra at once, with Laplace's evidence.

The likelihood and the priors are the sampler's. A few parameters, each measured by every channel,
have a posterior so nearly Gaussian that draws from it would only add noise.
"""

import numpy as np

from linenest.arrays import Floats, Indices, Reals, Records
from linenest.cube.noise.baseline import evaluate_baseline, solve_baseline
from linenest.cube.noise.look import Look
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.model import MIN_SCALE, noise_model
from linenest.cube.spectrum.records import Flag
from linenest.samplers.protocol import Method
from linenest_kernels.numerics.student_t import StudentT

_MOST_STEPS = 18  # enough to reach the least scale that the sampler allows
_LAST_GAIN = 0.4  # in ln L: a Newton step that promises less lands on the peak
_LONGEST_STEP = 0.7  # in ln(scale)
_FIXED = 1e-7  # in rms: a prior this narrow stands for a term that is not fitted


def fill_baselines(
    records: Records, look: Look, noise: SpectralNoise, options: ProfileOptions
) -> None:
    """Write into blank records the fits of spectra that hold no line, and have an rms."""
    tails, temper, _ = noise_model(options, noise.rho)
    weight, unit = look.fitted_weight, look.rms
    n_valid, width = np.count_nonzero(weight, axis=1), look.width / unit[:, None]
    flux = look.flux - evaluate_baseline(look.centre.astype(look.flux.dtype), noise.basis)
    flux[look.absorbed] = 0
    flux = (flux / unit[:, None].astype(flux.dtype)).astype(np.float32, copy=False)
    weight = weight.astype(np.float32, copy=False)
    # Terms that every spectrum fixes stay in, so that a spectrum's digits do not depend on others.
    precision = np.maximum(width, _FIXED) ** -2.0
    terms = np.nan_to_num((look.terms - look.centre) / unit[:, None]) * (width > 0)
    ln_scale = np.full(len(flux), np.log(tails.scale_per_rms))
    ln_l, ln_volume = np.zeros((2, len(flux)))
    rows = np.arange(len(flux))
    for _ in range(_MOST_STEPS):
        some = slice(None) if len(rows) == len(flux) else rows
        given = flux[some], weight[some], n_valid[some], precision[some] * temper
        terms[some], ln_scale[some], ln_l[some], ln_volume[some], gain = _step(
            *given, terms[some], ln_scale[some], noise.basis, tails
        )
        if not (rows := rows[gain > _LAST_GAIN]).size:
            break

    is_flat, n_terms = np.isinf(width), np.count_nonzero(width, axis=1)
    if is_flat.any():  # such a prior reaches the spectrum's range to each side
        span = np.ptp(np.where(weight > 0, flux, terms[:, :1]), axis=1)
        ln_volume += is_flat.sum(axis=1) * np.log(np.sqrt(2 * np.pi) / (2 * span))
    ln_volume += 0.5 * np.log(np.where(is_flat, 1, precision) * temper).sum(axis=1)
    ln_volume += 0.5 * np.log(2 * np.pi * temper) - np.log(np.log(2 / MIN_SCALE))
    # The likelihood is a density, so it changes with the unit of flux and with the weights.
    (uneven,) = np.nonzero((weight != 1).any(axis=1))
    ln_l[uneven] += np.log(np.where(weight[uneven] > 0, weight[uneven], 1)).sum(axis=1, dtype=float)
    ln_l = (ln_l - n_valid * np.log(unit)) / temper
    n_independent = np.maximum(n_valid / temper, 2)
    kept = np.maximum(1 - n_terms * temper / n_valid, 0.25)

    records["n_gauss"], records["ln_likelihood"][:, 0] = 0, ln_l
    records["flags"] |= np.uint16(Flag.SKIPPED_EMPTY)
    records["rms"] = unit * np.exp(ln_scale) / tails.scale_per_rms / np.sqrt(kept)
    fitted = np.pad(look.centre + terms * (width > 0) * unit[:, None], [(0, 0), (0, 2)])
    n_powers = records["baseline"].shape[1]
    records["baseline"], records["ripple"] = fitted[:, :n_powers], fitted[:, n_powers:][:, :2]
    records["bic"][:, 0] = (1 + n_terms) * np.log(n_independent) - 2 * ln_l
    records["ln_evidence"][:, 0] = ln_l - 0.5 * (precision * terms**2).sum(axis=1) + ln_volume
    records["ln_evidence_err"][:, 0] = (1 + n_terms) ** 1.5 / n_independent
    records["method"][:, 0] = Method.ROUGH


def _step(
    flux: Reals,
    weight: Reals,
    n_valid: Indices,
    precision: Floats,
    terms: Floats,
    ln_scale: Floats,
    basis: Reals,
    tails: StudentT,
) -> tuple[Floats, ...]:
    """Take a Newton step on the untempered likelihood times the prior.

    Return the terms, ln(scale), ln L, ln of the product of the posterior's widths, and the gain.
    """
    baseline = evaluate_baseline(terms.astype(np.float32), basis)
    residual = flux - baseline
    scaled = weight * (np.exp(-ln_scale) / tails.width).astype(np.float32)[:, None]
    spread = np.square(residual * scaled) + 1
    damped = 1 / spread
    n_channels, twice = flux.shape[1], 2 * tails.power
    damping, squares = np.einsum("nc->n", damped), np.einsum("nc,nc->n", damped, damped)
    pull = twice * (n_channels - damping.astype(float)) - n_valid
    bend = np.maximum(2 * twice * (damping.astype(float) - squares), 0.7 * n_valid)
    ln_l = n_valid * (tails.ln_norm - ln_scale) - tails.power * np.einsum("nc->n", np.log(spread))
    factor = twice * tails.curvature_per_weight
    target = baseline + residual * np.float32(1 / tails.curvature_per_weight)
    found, inverse = solve_baseline(target, damped * np.square(scaled), basis, precision / factor)
    step, stretch = found - terms, np.clip(pull / bend, -_LONGEST_STEP, _LONGEST_STEP)
    variance = np.einsum("nii->ni", inverse) / factor
    gain = 0.5 * (pull * stretch + (step**2 / variance).sum(axis=1))
    ln_l += gain + 0.5 * (precision * (found**2 - terms**2)).sum(axis=1)
    ln_volume = 0.5 * (np.linalg.slogdet(inverse / factor)[1] - np.log(bend))
    return found, ln_scale + stretch, ln_l, ln_volume, gain
