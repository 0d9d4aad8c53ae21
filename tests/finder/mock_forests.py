"""Quasars behind a clustered Lyman forest and its metals, which share no code with the product."""

import mock_quasars as mock
import numpy as np
from scipy import ndimage, special

C_KMS = mock.C_KMS
# Wavelength and f, the strongest first.
LINES = {ion: [line[:2] for line in lines] for ion, lines in mock.LINES.items()} | {
    "HI": [
        *[(1215.67, 0.4164), (1025.722, 0.0791), (972.537, 0.029), (949.743, 0.01395)],
        *[(937.803, 0.0078), (930.748, 0.00482), (926.226, 0.00319), (923.15, 0.00222)],
    ],
    "OVI": [(1031.926, 0.1325), (1037.617, 0.0658)],
    "CIII": [(977.02, 0.757)],
    "AlII": [(1670.789, 1.74)],
    "AlIII": [(1854.718, 0.559), (1862.791, 0.278)],
    "SII": [(1259.518, 0.0166), (1253.805, 0.0109), (1250.578, 0.00543)],
    "FeII": [line[:2] for line in mock.twin.LINES["FeII"]],
}
LINES["SiII"] += [(1193.29, 0.582), (1190.416, 0.292)]
# Usual columns, in dex over that of the first ion.
HOT = {"OVI": 0.0, "NV": -0.9, "CIV": -0.6, "HI": 0.6, "CIII": -0.9}
WARM = {"CIV": 0.0, "SiIV": -0.8, "CIII": 0.0, "SiIII": -0.7, "HI": 1.7}
COOL = {"MgII": 0.0, "FeII": -0.3, "AlII": -0.9, "AlIII": -0.9, "SiII": 0.2, "CII": 0.9}
COOL |= {"MgI": -1.8, "CIV": 0.2, "SiIV": -0.3, "SiIII": 0.2, "OI": 0.7, "SII": -0.2, "HI": 3.8}


def _clouds(z_qso, rng):
    """Yield an ion, c ln(1 + z), log N and b for each cloud, and the centre of its system."""
    length_kms = C_KMS * np.log1p(z_qso)

    def places(rate_at_0, slope):
        """dN/dz is the first times (1 + z) to the second."""
        most = rate_at_0 * (1 + z_qso) ** (slope + 1) * length_kms / C_KMS
        at_kms = rng.uniform(0, length_kms, rng.poisson(most))
        return at_kms[rng.random(at_kms.size) < np.exp((slope + 1) * (at_kms - length_kms) / C_KMS)]

    for centre_kms in places(110, 1.0):
        for at_kms in centre_kms + rng.normal(0, 90, rng.geometric(0.65)):
            logn = min(12.4 + rng.exponential(0.72), 17.0)
            yield "HI", at_kms, logn, 28 * np.exp(rng.normal(0, 0.35)), None
    families = [(HOT, 15, 0.2, 13.3, 24), (WARM, 3, 1.0, 12.8, 14), (COOL, 1.5, 0.5, 12.4, 8)]
    for ions, rate, slope, least, b_kms in families:
        systems = [(at_kms, least + rng.exponential(0.4)) for at_kms in places(rate, slope)]
        for centre_kms, logn in [*systems, *[(0.0, 14.3)] * (ions is COOL)]:  # our own galaxy
            n, offsets = rng.geometric(0.45), rng.normal(0, 0.45, len(ions))
            for at_kms in centre_kms + rng.normal(0, 15 * min(n - 1, 3), n):
                own, b = logn + rng.normal(0, 0.25), b_kms * np.exp(rng.normal(0, 0.35))
                for (ion, ratio), offset in zip(ions.items(), offsets, strict=True):
                    column = own + ratio + offset * (1 + (ion == "HI")) * (ratio != 0)
                    shift_kms = rng.normal(0, 0.3 * b)
                    width = np.hypot(b, 20 * (ion == "HI"))
                    yield ion, at_kms + shift_kms, min(column, 18.0), width, centre_kms


def sightline(z_qso, low_aa, high_aa, fwhm_kms, snr, seed):
    """Return wavelength, flux and error, and the ion, z and second line's S/N of each system."""
    rng, n_fine = np.random.default_rng(seed), int(np.ceil(fwhm_kms / 7.5))
    step_kms = fwhm_kms / 2.5 / n_fine
    fine_kms = np.arange(C_KMS * np.log(low_aa), C_KMS * np.log(high_aa), step_kms)
    fine_kms = fine_kms[: fine_kms.size // n_fine * n_fine]
    tau, seconds, reach = np.zeros(fine_kms.size), {}, int(400 / step_kms)
    for ion, shift_kms, logn, b_kms, centre_kms in _clouds(z_qso, rng):
        for index, (line_aa, f) in enumerate(LINES[ion]):
            at_kms = C_KMS * np.log(line_aa) + shift_kms
            middle = np.searchsorted(fine_kms, at_kms)
            if reach <= middle < tau.size - reach:
                near = slice(middle - reach, middle + reach)
                shape = special.voigt_profile(fine_kms[near] - at_kms, b_kms / np.sqrt(2), 0.003)
                tau[near] += (own := 2.654e-15 * 10**logn * f * line_aa * shape)
                if index == 1 and centre_kms is not None:
                    seconds.setdefault((ion, centre_kms), []).append((near, own))

    def seen(depth):
        light = ndimage.gaussian_filter1d(np.exp(-depth), fwhm_kms / 2.355 / step_kms)
        return light.reshape(-1, n_fine).mean(axis=1)

    wave_aa = np.exp(fine_kms.reshape(-1, n_fine).mean(axis=1) / C_KMS)
    level, passed, truth = mock.continuum(wave_aa, z_qso), seen(tau), []
    error = np.sqrt(level * (0.3 + 0.7 * passed) * np.median(level)) / snr
    for (ion, centre_kms), parts in seconds.items():
        z = np.expm1(centre_kms / C_KMS)
        if ion in ("OVI", "NV", "AlIII", "FeII"):
            alone, first_aa = np.zeros(tau.size), LINES[ion][0][0]
            for near, own in parts:
                alone[near] += own
            bluest_aa = low_aa if first_aa < 1250 else max(low_aa, 1220 * (1 + z_qso))
            signal = np.linalg.norm((1 - seen(alone)) * snr * np.sqrt(level / np.median(level)))
            truth.append((ion, z, signal * (first_aa * (1 + z) > bluest_aa)))
    return (wave_aa, level * passed + error * rng.normal(size=error.size), error), truth
