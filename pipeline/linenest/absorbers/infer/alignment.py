"""Velocity offsets between the spectra of one fit.

The arms of one spectrograph are calibrated apart, and can differ by half a resolution element.
Tied components cannot absorb that, so it is measured on a quick fit and taken out.
"""

from dataclasses import replace

import numpy as np

from linenest.absorbers.infer.initial_fit import InitialFit, InitialFitter
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.options import AbsorberOptions
from linenest.absorbers.prepare.system import System
from linenest.arrays import Floats
from linenest.constants import C_KMS

_N_COMPONENTS, _N_ROUNDS = 4, 6
_TRIALS = np.linspace(-1.0, 1.0, 81)  # in units of the FWHM
_LEAST_GAIN = 16.0  # in chi-square, over the misfit per pixel


def align(system: System, ratios: Floats, options: AbsorberOptions) -> System:
    """Return the system with every arm on the wavelength scale of the one that shows it best."""
    if not options.preset.aligns_arms or len(np.unique(system.pixels["arm"])) < 2:
        return system
    fitter = InitialFitter(Model.of(system, options, ratios), options)
    fit = fitter.blank()
    for _ in range(_N_COMPONENTS):
        if (more := fitter.with_component(fit, 2)).score < fit.score + 5.0:
            break
        fit = more
    for _ in range(_N_ROUNDS if fit.n_components else 0):
        if not (offsets_kms := _offsets_kms(fit)):
            break
        system = _shifted(system, offsets_kms)
        fitter = InitialFitter(Model.of(system, options, ratios), options)
        fit = fitter.settle(fitter.model, fit.theta)
    return system


def _offsets_kms(fit: InitialFit) -> dict[int, float]:
    """Return by how much the lines of each arm lie too far to the red, where that is clear."""
    system, kernel = fit.model.system, fit.model.kernel
    best, pixels = fit.model.predict(fit.theta[None]), system.pixels
    trials_kms = _TRIALS * system.fwhm_kms[1]
    velocity_kms = C_KMS * np.log(pixels["wave"])
    weight = kernel.precision**2 * system.by_region(
        [region.line_weight for region in system.regions]
    )
    offsets_kms, signals = {}, {}
    for arm in np.unique(pixels["arm"]).tolist():
        in_arm = pixels["arm"] == arm
        passed = np.interp(
            velocity_kms[in_arm] - trials_kms[:, None], velocity_kms[in_arm], best.passed[0, in_arm]
        )
        chi2 = (kernel.flux[in_arm] - best.continuum[0, in_arm] * passed) ** 2 @ weight[in_arm]
        signals[arm] = (1.0 - best.passed[0, in_arm]) ** 2 @ weight[in_arm]
        is_clear = chi2[len(chi2) // 2] - chi2.min() > _LEAST_GAIN * max(
            chi2.min() / in_arm.sum(), 1.0
        )
        offsets_kms[arm] = float(trials_kms[np.argmin(chi2)]) * is_clear
    reference_kms = offsets_kms[max(signals, key=signals.__getitem__)]
    return {
        arm: offset_kms - reference_kms
        for arm, offset_kms in offsets_kms.items()
        if offset_kms != reference_kms
    }


def _shifted(system: System, offsets_kms: dict[int, float]) -> System:
    regions = []
    for region in system.regions:
        pixels, offset_kms = (
            region.pixels.copy(),
            offsets_kms.get(int(region.pixels["arm"][0]), 0.0),
        )
        for name in ("wave", "wave_low", "wave_high"):
            pixels[name] *= np.exp(-offset_kms / C_KMS)
        regions.append(replace(region, pixels=pixels, shift_kms=region.shift_kms - offset_kms))
    return replace(system, regions=tuple(regions))
