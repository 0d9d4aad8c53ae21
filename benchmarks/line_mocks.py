"""Mock spectra of multiplets and Gauss-Hermite lines. They share no code with linenest."""

import csv
from dataclasses import dataclass
from importlib import resources

import numpy as np
from astropy.io import fits
from scipy import special

C_KMS = 299_792.458
REDSHIFT, FWHM_KMS = 0.03, 115.0
# In vacuum: [N II] 6548, H-alpha, [N II] 6583, and [S II] 6716 and 6731.
OPTICAL_AA = np.array([6549.86, 6564.608, 6585.27, 6718.295, 6732.674])


@dataclass(frozen=True)
class Case:
    """One kind of spectrum. A component's parameters begin with height, velocity and dispersion."""

    line: str
    axis: np.ndarray
    cards: dict
    options: dict
    lower: tuple
    upper: tuple
    counts: tuple = (0, 1, 2)

    def baseline(self):
        """Return the terms of the baseline, shape (terms, channels)."""
        return np.zeros((0, len(self.axis)))

    def noise(self):
        return np.ones(len(self.axis))

    def cube(self, rng, n_spectra):
        """Return a cube of one row, and the parameters of each spectrum's components."""
        truths = [self.draw(rng, self.counts[i % len(self.counts)]) for i in range(n_spectra)]
        noise, terms = self.noise(), self.baseline()
        flux = np.array([sum(map(self.curve, truth), 0 * noise) for truth in truths])
        flux += noise * rng.normal(size=flux.shape)
        flux += rng.uniform(0, 5, (n_spectra, len(terms))) @ terms
        hdus = fits.HDUList([fits.PrimaryHDU(flux.T[:, None], fits.Header(self.cards))])
        if np.ptp(noise):
            variance = np.broadcast_to(noise[:, None, None] ** 2, hdus[0].shape)
            hdus.append(fits.ImageHDU(variance.copy(), name="STAT"))
        return hdus, truths


def _log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


class Halpha(Case):
    """As MUSE sees it: a continuum, sky lines in the variance, and lines binned in wavelength."""

    def baseline(self):
        return np.array([1 + 0 * self.axis, (self.axis - self.axis.mean()) / np.ptp(self.axis)])

    def noise(self):
        rng = np.random.default_rng(1)
        at, height = rng.uniform(self.axis[0], self.axis[-1], 14), rng.uniform(3, 25, 14)
        return np.sqrt(1 + np.exp(-0.5 * ((self.axis[:, None] - at) / 1.1) ** 2) @ height)

    def draw(self, rng, count):
        def ratios():
            return _log_uniform(rng, 0.1, 2), _log_uniform(rng, 0.08, 0.8), rng.uniform(0.7, 1.4)

        first = _log_uniform(rng, 4, 80), rng.uniform(-250, 250), _log_uniform(rng, 25, 120)
        second = first[0] * rng.uniform(0.15, 0.8), first[1] + rng.uniform(-400, 400)
        return np.array([[*first, *ratios()], [*second, _log_uniform(rng, 60, 350), *ratios()]])[
            :count
        ]

    def curve(self, values):
        _, velocity, sigma, nii, sii, doublet = values
        centre = OPTICAL_AA * (1 + REDSHIFT) * (1 + velocity / C_KMS)
        width = OPTICAL_AA * (1 + REDSHIFT) * np.hypot(sigma, FWHM_KMS / 2.35482) / C_KMS
        flux = np.array([0.34 * nii, 1, nii, sii, sii * doublet]) * self.halpha(values)
        edges = np.append(self.axis - 0.625, self.axis[-1] + 0.625)
        below = special.ndtr((edges[:, None] - centre) / width) @ flux
        return np.diff(below) / 1.25 * OPTICAL_AA[1] * (1 + REDSHIFT) / C_KMS

    def halpha(self, values):
        return np.sqrt(2 * np.pi) * values[0] * np.hypot(values[2], FWHM_KMS / 2.35482)

    def measured(self, values):
        return {
            "velocity": values[1],
            "dispersion": values[2],
            "lines/Halpha/intensity": self.halpha(values),
            "ratios/NII_Halpha": values[3],
            "ratios/SII_Halpha": values[4] * (1 + values[5]),
        }


@dataclass(frozen=True)
class Hyperfine(Case):
    def __post_init__(self):
        text = (
            resources.files("linenest.lines")
            .joinpath(f"tables/{self.line.lower()}.csv")
            .read_text()
        )
        rows = list(csv.reader(line for line in text.splitlines() if line[0] != "#"))[1:]
        mhz, weights = np.array([row[1:3] for row in rows], float).T
        offsets = C_KMS * (1 - 1e6 * mhz / self.cards["RESTFRQ"])
        vars(self).update(offsets=offsets, weights=weights / weights.sum())

    def draw(self, rng, count):
        def component(height, velocity):
            return height, velocity, _log_uniform(rng, 0.1, 0.7), _log_uniform(rng, 0.5, 12)

        first = component(_log_uniform(rng, 3, 40), rng.uniform(-2, 2))
        apart = rng.choice([-1, 1]) * rng.uniform(0.2, 2.5)
        return np.array([first, component(first[0] * rng.uniform(0.2, 1), first[1] + apart)])[
            :count
        ]

    def curve(self, values):
        height, velocity, sigma, tau = values
        u = (self.axis[:, None] - velocity - self.offsets) / sigma
        depth = tau * np.exp(-0.5 * np.minimum(u * u, 100)) @ self.weights
        return height * np.expm1(-depth) / np.expm1(-0.4 * tau)

    def measured(self, values):
        area = self.curve(values).sum() * (self.axis[1] - self.axis[0])
        return {"velocity": values[1], "dispersion": values[2], "tau": values[3], "intensity": area}


class Hermite(Case):
    def draw(self, rng, count):
        line = _log_uniform(rng, 5, 60), rng.uniform(-60, 60), _log_uniform(rng, 8, 24)
        return np.array([[*line, rng.uniform(-0.15, 0.15), rng.uniform(-0.08, 0.15)]])[:count]

    def curve(self, values, axis=None):
        height, centre, sigma, h3, h4 = values
        u = ((self.axis if axis is None else axis) - centre) / sigma
        series = [1, 0, 0, h3 / np.sqrt(48), h4 / np.sqrt(384)]
        return height * np.exp(-0.5 * u * u) * np.polynomial.hermite.hermval(u, series)

    def measured(self, values):
        fine = values[1] + values[2] * np.linspace(-1, 1, 4001)
        return {
            "velocity": fine[self.curve(values, fine).argmax()],
            "dispersion": values[2],
            "h3": values[3],
            "h4": values[4],
            "intensity": self.curve(values).sum() * (self.axis[1] - self.axis[0]),
        }


def _cards(kind, unit, axis, **more):
    return {
        "CTYPE3": kind,
        "CUNIT3": unit,
        "CRPIX3": 1,
        "CRVAL3": axis[0],
        "CDELT3": axis[1] - axis[0],
    } | more


def _hyperfine(line, rest_hz, n_channels):
    axis = 0.08 * (np.arange(n_channels) - n_channels / 2)
    cards = _cards("VRAD", "km/s", axis, RESTFRQ=rest_hz, BUNIT="K")
    return Hyperfine(line, axis, cards, {}, (0, -10, 0.024, 0.01), (np.inf, 10, 10, 40))


_WAVE_AA, _KMS = 6690 + 1.25 * np.arange(242), 4.0 * np.arange(-50, 50)
CASES = {
    "halpha": Halpha(
        "halpha",
        _WAVE_AA,
        _cards("WAVE", "Angstrom", _WAVE_AA),
        {"z": REDSHIFT, "fwhm": FWHM_KMS},
        (0, -750, 7, 0, 0, 0.69),
        (np.inf, 750, 830, 6, 4, 2.29),
    ),
    "NH3-11": _hyperfine("NH3-11", 23.6944955e9, 640),
    "N2H+-10": _hyperfine("N2H+-10", 93173.7637e6, 360),
    "hermite": Hermite(
        "hermite",
        _KMS,
        _cards("VRAD", "km/s", _KMS),
        {},
        (0, -200, 1.2, -0.4, -0.17),
        (np.inf, 200, 100, 0.4, 0.4),
        (0, 1, 1),
    ),
}
