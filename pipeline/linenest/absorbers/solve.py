"""Fit one system, with any sampler, and return its rows of the result."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linenest.absorbers import measures
from linenest.absorbers.model import Model, compiled, readout_arguments
from linenest.absorbers.options import AbsorberOptions, Pair
from linenest.absorbers.posterior import Posterior, mix, percentiles, sample_posterior, thin
from linenest.absorbers.records import SAMPLED_COMPONENT, Flag, blank_arrays
from linenest.absorbers.system import System, cut_system, not_normalised
from linenest.atomic.instrument import Floats, width_at
from linenest.atomic.lines import LineList, Transition
from linenest.io.spectrum import Spectrum
from linenest.samplers import make_sampler
from linenest_kernels.cache import ensure_compiled
from linenest_kernels.voigt import readout
from linenest_kernels.workspace import new_labels

DEFAULT_WINDOW_KMS = (-300.0, 300.0)
_GROWTH_KMS, _MAX_GROWTHS = 150.0, 4
_WING_DEPTH = 0.03  # the fitted pixels reach to where damping wings are this faint
_MAX_WINGS_KMS = 20_000.0
Parts = dict[str, Any]


@dataclass(frozen=True)
class Target:
    """A system as the user names it."""

    system: int
    id: str
    spectrum: str
    ion: str
    z: float


def load_kernels(options: AbsorberOptions, *, quiet: bool) -> None:
    """Check that the sampler is there and load the kernels, saying so if they must be compiled."""
    _load_kernels(options.sampler, quiet)


@functools.cache
def _load_kernels(sampler: Any, quiet: bool) -> None:
    @functools.cache
    def announce() -> None:
        if not quiet:
            message = "Compiling the kernels. This takes about a minute, once."
            print(message, file=sys.stderr, flush=True)

    kernel = _any_model().kernel
    make_sampler(AbsorberOptions(sampler=sampler)).warm_up(kernel, announce)
    points = np.zeros((1, kernel.n_shared))
    for function in (readout.predict_fluxes, readout.measure_widths):
        ensure_compiled(compiled(function), readout_arguments(kernel, points, 1), announce)
    ensure_compiled(compiled(readout.match_blocks), (kernel, 0, new_labels(1, 1), points), announce)


@functools.cache
def _any_model() -> Model:
    plain = AbsorberOptions(fwhm=60.0)
    spectrum = Spectrum.of("", np.linspace(1545.0, 1555.0, 100), np.ones(100), 0.1)
    system = cut_system(spectrum, "CIV", 0.0, DEFAULT_WINDOW_KMS, 0.0, LineList.load(), plain)
    return Model.of(system, plain)


def failed(target: Target, message: str, options: AbsorberOptions) -> Parts:
    """Return the rows and arrays of a system that could not be fitted."""
    row = {"system": target.system, "id": target.id, "ion": target.ion, "z": target.z}
    return {
        "absorbers": [row | {"status": "failed", "message": message, "n_components": -1}],
        "components": [],
        "lines": [],
        "systems": [{"system": target.system, "spectrum": target.spectrum, "z": target.z}],
        **blank_arrays(options.max_components, options.samples or 1),
    }


def solve(
    spectrum: Spectrum,
    target: Target,
    line_list: LineList,
    options: AbsorberOptions,
    *,
    quiet: bool,
) -> Parts:
    """Return a list of rows for each table, and the system's arrays."""
    named = line_list.named(target.ion)

    def cut(window_kms: Pair, wings_kms: float) -> System:
        return cut_system(spectrum, target.ion, target.z, window_kms, wings_kms, line_list, options)

    posterior, chosen, ranges, has_grown = _fit_growing(cut, target.system, options, quiet)
    model, m = posterior.model, posterior.n_components
    system, kernel, mixture = model.system, model.kernel, mix(posterior, chosen)
    if options.continuum_range is None:
        _require_continuum_within_prior(spectrum, model, chosen)
    totals = measures.totals(model, mixture)
    if m:
        row = measures.describe_detection(model, np.vstack(list(totals.values())), ranges[1])
        widths_aa, width_errors_aa = measures.equivalent_widths_aa(model, mixture)
    else:
        limit, widths_aa = measures.upper_limit(posterior, options.limit_b)
        row = {"status": "upper_limit", "z": target.z, "logn_total": limit}
        width_errors_aa = np.full_like(widths_aa, np.nan)
    squares = ((kernel.flux - model.fluxes(posterior.best(m)[None])[0]) * kernel.precision) ** 2
    measured = {
        line: {"ew_rest": width_aa, "ew_rest_err": error_aa}
        for line, width_aa, error_aa in zip(system.used, widths_aa, width_errors_aa, strict=True)
    }
    quoted = named if named in measured else system.used[0]
    flags = measures.find_flags(posterior, ranges, squares.sum(), options)
    joins = {"system": target.system, "ion": quoted.ion}
    row |= {
        **joins,
        **measured[quoted],
        "id": target.id,
        "p_detect": posterior.p_detect,
        "n_components": ranges.shape[1],
        "ew_line": quoted.name,
        "ln_evidence": posterior.ln_evidence,
        "chi2": squares.sum(),
        "n_pixels": len(squares),
        "error_scale": options.error_scale,
        "flags": flags | Flag.REGION_GROWN * has_grown,
    }
    return {
        "absorbers": [row],
        "components": [own | joins for own in measures.describe_components(model, ranges)],
        "lines": [own | joins for own in _describe_lines(model, measured, squares)],
        "systems": [_describe_system(target, posterior, chosen)],
        **_arrays(posterior, mixture, totals, options),
    }


def _fit_growing(
    cut: Callable[[Pair, float], System], key: int, options: AbsorberOptions, quiet: bool
) -> tuple[Posterior, Floats, Floats, bool]:
    """Fit, and fit again with more pixels while the absorption runs out of them.

    Also returns the likeliest model's samples, its components' percentiles and whether it grew.
    """
    window_kms, wings_kms = options.window or DEFAULT_WINDOW_KMS, 0.0
    for n_growths in range(_MAX_GROWTHS + 1):  # noqa: B007
        system = cut(window_kms, wings_kms)
        model = Model.of(system, options)
        load_kernels(options, quiet=quiet)  # only now, so that bad input is refused at once
        posterior = sample_posterior(model, key, options)
        chosen = posterior.matched(posterior.n_components)
        sources = model.sources(chosen)
        ranges = measures.located(model, percentiles(sources), options.min_components)
        before = window_kms, wings_kms
        if options.window is None and system.window_kms == window_kms:
            blue, red = measures.edges_reached(model, ranges)
            window_kms = window_kms[0] - _GROWTH_KMS * blue, window_kms[1] + _GROWTH_KMS * red
        reach_kms = _reach_of_wings_kms(system.used[0], sources)
        if reach_kms > 1.5 * wings_kms + window_kms[1] - window_kms[0]:
            wings_kms = reach_kms
        if (window_kms, wings_kms) == before:
            break
    return posterior, chosen, ranges, n_growths > 0


def _reach_of_wings_kms(line: Transition, sources: Floats) -> float:
    column = percentiles(np.sum(10.0 ** sources[..., measures.LOGN], axis=1))[0]
    depth_kms2 = column * line.area_kms_cm2 * line.damping_kms / math.pi  # times 1 / v^2
    return min(math.sqrt(depth_kms2 / _WING_DEPTH), _MAX_WINGS_KMS)


def _require_continuum_within_prior(spectrum: Spectrum, model: Model, points: Floats) -> None:
    kernel = model.kernel
    levels = percentiles(points[:, : len(kernel.basis)])[1]
    for region, level, most in zip(model.system.regions(), levels, kernel.upper, strict=False):
        if kernel.basis.any() and abs(level) > 0.95 * most:
            raise not_normalised(spectrum.name, np.median(region["flux"]), region["wave"].mean())


def _describe_lines(
    model: Model, measured: dict[Transition, Parts], squares: Floats
) -> list[Parts]:
    rows = []
    for line, reason in zip(model.system.lines, model.system.reasons, strict=True):
        row: Parts = {"line": line.name, "used": not reason, "reason": reason, "f": line.f}
        row |= {"wavelength": line.wavelength_aa, "gamma": line.gamma_per_s, "source": line.source}
        if not reason:
            row |= measured[line] | {"chi2": measures.chi2_in_window(model, line, squares)}
        rows.append(row)
    return rows


def _describe_system(target: Target, posterior: Posterior, points: Floats) -> Parts:
    system, kernel = posterior.model.system, posterior.model.kernel
    n_terms, shared = len(kernel.basis), points[:, : kernel.n_shared].mean(axis=0)
    resolution = shared[n_terms] if len(kernel.weights) > 1 else 0.0
    return {
        "system": target.system,
        "spectrum": target.spectrum,
        "z": target.z,
        "vmin_kms": system.window_kms[0],
        "vmax_kms": system.window_kms[1],
        "fwhm_min_kms": system.fwhm_kms[0],
        "fwhm_max_kms": system.fwhm_kms[1],
        "fwhm_kms": float(width_at(np.asarray(resolution), system.fwhm_kms)),
        "continuum": kernel.level + float(np.mean(shared[:n_terms] @ kernel.basis)),
        "ess": posterior.ess,
    }


def _arrays(
    posterior: Posterior,
    mixture: dict[int, Floats],
    totals: dict[int, Floats],
    options: AbsorberOptions,
) -> Parts:
    """Return the pixels, the evidences and the thinned samples."""
    model, n_kept = posterior.model, options.samples or 1
    arrays, n_tried = blank_arrays(options.max_components, n_kept), len(posterior.probability)
    arrays["pixels"], arrays["models/probability"][:] = model.system.pixels, 0.0
    arrays["models/probability"][0, :n_tried] = posterior.probability
    arrays["models/ln_evidence"][0, :n_tried] = posterior.fits.ln_evidence[0]
    arrays["models/ln_evidence_err"][0, :n_tried] = posterior.fits.ln_evidence_err[0]

    numbers = np.repeat(list(mixture), [len(points) for points in mixture.values()])
    kept = thin(len(numbers), n_kept)
    arrays["samples/n_components"][0] = numbers[kept]
    sources, shared = [], []
    for m, points in mixture.items():
        is_own = numbers[kept] == m
        rows = kept[is_own] - np.searchsorted(numbers, m)
        shared.append(points[rows, : model.kernel.n_shared].ravel())
        sources.append(model.sources(points[rows]).reshape(-1, 3))
        if m:
            arrays["samples/logn_total"][0, is_own] = totals[m][rows, 0]
    logn, velocity_kms, b_kms = np.concatenate(sources).T
    components = arrays["samples/components"] = np.empty(len(logn), SAMPLED_COMPONENT)
    components["z"] = model.system.redshift(velocity_kms)
    components["logn"], components["b"] = logn, b_kms
    arrays["samples/shared"] = np.concatenate(shared, dtype=np.float32)
    return arrays
