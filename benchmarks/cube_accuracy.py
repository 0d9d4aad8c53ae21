"""How often the default settings give the right components and honest errors.

    python benchmarks/cube_accuracy.py [PART ...] [--cubes FOLDER] [--figure FIGURE.png]

The parts `search` and `flux` need a folder of real cubes; a mask beside CUBE.fits is named
CUBE_mask.fits.gz. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from real_spectra import spectra_with_a_line
from scipy import optimize
from table import report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "kernels"))

import line_twin
from line_twin import HANNING, WHITE, channels, lines, noise

import linenest
from linenest.cube.noise.look import first_look
from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.decompose import settings_for, summarise
from linenest.cube.spectrum.model import Axis, as_spectra, normalise
from linenest.samplers import make_sampler

NOISES = {"white": WHITE, "Hanning": HANNING}
X = channels(80)
N_LINES = 5000  # for each coverage, whose error is then 0.7 points
DEFAULT = ProfileOptions()
# Peak relative to the weakest, centre and sigma in channels: a blend like the paper's figure 1.
FIVE = np.array([[1.6, -42, 7], [3.2, -18, 4], [2.4, 0, 9], [4.0, 22, 3], [1.0, 42, 6]]).T


def fit(flux: np.ndarray, rho: np.ndarray, **options: int) -> np.ndarray:
    return line_twin.fit(flux, channels(flux.shape[1]), rho, **options)


def search(arguments: argparse.Namespace) -> list[bool]:
    """Against 30 times the starts from 4 times the parents."""
    met = []
    for name in ("ngc2403.fits", "eso121-g6.fits", "grs_10x10.fits"):
        sample = spectra_with_a_line(arguments.cubes / name, 300, DEFAULT)
        axis, look = Axis.of(sample.noise), first_look(sample.flux, sample.noise)
        scaled = normalise(look.rows(~look.is_own), axis, sample.noise)
        batch, usual = as_spectra(scaled, axis, sample.noise.rho, DEFAULT), settings_for(DEFAULT)
        flux = scaled.flux
        wide = usual._replace(
            n_starts=30 * usual.n_starts, n_parents=4 * usual.n_parents, n_modes=24
        )
        ours, best = (
            summarise(batch, make_sampler(DEFAULT).fit(batch, keys, settings, 8), DEFAULT).chosen
            for settings, keys in ((usual, np.arange(len(flux))), (wide, -np.arange(len(flux))))
        )
        share = np.mean(ours == best)
        what = f"N as an exhaustive search, {name}"
        met.append(report(what, f"{share:.1%} of {len(flux)}", "97%", share >= 0.97))
    return met


def _draw_as_in_paper(rng: np.random.Generator, n_components: int) -> np.ndarray:
    """Return a parent line with a cold and a warm one (section 3.1), shape (components, 3)."""
    peak, centre, sigma = rng.choice([4, 8, 16, 32]), rng.uniform(-8, 8), rng.uniform(2, 3.5)
    blocks = [(peak, centre, sigma)]
    for widths in rng.permutation([(0.2, 0.7), (1.5, 2.0)]):
        ratio = rng.uniform(*widths)
        shifted = centre + rng.uniform(-5, 5) * sigma
        blocks.append((peak * rng.uniform(0.2, 2.0) / ratio, shifted, sigma * ratio))
    return np.reshape(blocks[:n_components], (-1, 3))


def _cost_and_gradient(theta: np.ndarray, flux: np.ndarray, dof: float) -> tuple[float, np.ndarray]:
    """Return minus the Student-t ln L, less a constant."""
    peak, centre, ln_sigma = theta[1:].reshape(-1, 3).T[..., None]
    offset = (X - centre) / np.exp(ln_sigma)
    shape = np.exp(-0.5 * offset**2)
    residual, reach = (
        flux - np.sum(peak * shape, axis=0),
        np.exp(2 * theta[0]) * (dof - 2),
    )
    pull = (dof + 1) * residual / (reach + residual**2)
    slopes = np.stack(
        [shape, peak * shape * offset / np.exp(ln_sigma), peak * shape * offset**2], 1
    )
    cost = X.size * theta[0] + 0.5 * (dof + 1) * np.log1p(residual**2 / reach).sum()
    return cost, np.array([X.size - pull @ residual, *(-slopes @ pull).ravel()])


def truth(_: argparse.Namespace) -> list[bool]:
    """The yardstick knows the truth: the zero baseline, where to start, and when to stop."""
    met = []
    for name, rho in NOISES.items():
        rng, n_true = np.random.default_rng(1), np.arange(600) % 4
        truths = [_draw_as_in_paper(rng, count) for count in n_true]
        flux = np.array([lines(X, *blocks.T) for blocks in truths]) + noise(rng, (600, 80), rho)
        model = line_twin.noise_model(flux, X, rho)
        ours = np.mean(line_twin.fit(flux, X, rho, model=model)["n_gauss"] == n_true)
        span = np.ptp(flux, axis=1)
        scaled = flux / span[:, None]
        batch = line_twin.batch_of(scaled, rho, width=0.0)
        fits = make_sampler(DEFAULT).fit(batch, np.arange(600), settings_for(DEFAULT), 8)
        dof = 2.0 * batch.noise.tails.power - 1.0
        for row, blocks in enumerate(truths):
            m, own = len(blocks), [0, *[1, 2, 3] * len(blocks)]
            start = np.column_stack([blocks[:, 0] / span[row], blocks[:, 1], np.log(blocks[:, 2])])
            found = optimize.minimize(
                _cost_and_gradient,
                [-np.log(span[row]), *start.ravel()],
                (scaled[row], dof),
                jac=True,
                bounds=np.column_stack([batch.lower[row, own], batch.upper[row, own]]),
            )
            ln_l = line_twin.ln_likelihood(found.x, X, scaled[row], dof, batch.noise.temper, -1)
            fits.best[row, m, : len(own)], fits.ln_likelihood[row, m] = found.x, ln_l
            fits.ln_likelihood[row, m + 1 :] = -np.inf
        informed = np.mean(summarise(batch, fits, DEFAULT).chosen == n_true)
        measured = f"{ours:.1%}; from the truth {informed:.1%}"
        met.append(report(f"right N, {name}", measured, "2 points", ours >= informed - 0.02))
    return met


def errors(_: argparse.Namespace) -> list[bool]:
    """Single lines have a peak S/N from 5 to 50, even in its logarithm."""
    met = []
    for name, rho in NOISES.items():
        rng, extras = np.random.default_rng(2), []
        rate = np.mean(fit(noise(rng, (20_000, 80), rho), rho)["n_gauss"] > 0)
        met.append(report(f"false line, {name}", f"{rate:.2%}", "0.5%", rate <= 0.005))
        for widths in ((1, 2), (2, 4), (4, 8)):
            peak, centre = (
                5 * 10 ** rng.uniform(size=(N_LINES, 1)),
                rng.uniform(-15, 15, (N_LINES, 1)),
            )
            sigma = rng.uniform(*widths, (N_LINES, 1))
            found = fit(lines(X, peak, centre, sigma) + noise(rng, (N_LINES, 80), rho), rho)
            extras.append(np.mean(found["n_gauss"] > 1))
            area = np.sqrt(2 * np.pi) * peak * sigma
            true = {"intensity": area, "peak": peak, "velocity": centre, "dispersion": sigma}
            inside = [
                np.mean((abs(found[key] - value) < found[f"{key}_err"])[found["n_gauss"] == 1, 0])
                for key, value in true.items()
            ]
            what = f"coverage, {name}, sigma {widths[0]} to {widths[1]}"
            measured = ", ".join(f"{share:.1%}" for share in inside)
            met.append(
                report(what, measured, "63% to 73%", 0.63 <= min(inside) <= max(inside) <= 0.73)
            )
        measured = ", ".join(f"{rate:.2%}" for rate in extras)
        met.append(report(f"false extra, {name}, by sigma", measured, "2%", max(extras) <= 0.02))
    return met


def concentric(_: argparse.Namespace) -> list[bool]:
    flux = lines(X, [20, 10], [0, 0], [2, 7]) + noise(np.random.default_rng(3), (600, 80))
    found = fit(flux, WHITE)
    widths = np.sort(found["dispersion"][found["n_gauss"] == 2, :2], axis=1)
    bias = widths.mean(axis=0) / [2, 7] - 1
    measured = f"{bias[0]:+.1%}, {bias[1]:+.1%}; N = 2 in {len(widths) / 600:.0%}"
    return [report("bias of sigma 2 and 7 at one centre", measured, "2%", max(abs(bias)) < 0.02)]


def five(arguments: argparse.Namespace) -> list[bool]:
    met, x = [], channels(160)
    rng = np.random.default_rng(4)
    for snr in (3, 5, 7, 9):
        flux = snr * lines(x, *FIVE) + noise(rng, (200, 160))
        share = np.mean(fit(flux, WHITE, max_components=7)["n_gauss"] == 5)
        met.append(
            report(f"five components, weakest at S/N {snr}", f"{share:.1%}", "most", share > 0.5)
        )
        if arguments.figure:
            name = arguments.figure.with_stem(f"{arguments.figure.stem}-{snr}")
            linenest.fit_profile(4.0 * x, flux[0], max_components=7).plot(name)
    return met


def flux(arguments: argparse.Namespace) -> list[bool]:
    met = []
    for name, mask in [
        ("ngc2903", False),
        ("eso121-g6", False),
        *(("eridanus20", m) for m in (False, True)),
    ]:
        mask_path = arguments.cubes / f"{name}_mask.fits.gz" if mask else None
        result = linenest.fit_cube(
            arguments.cubes / f"{name}.fits",
            mask=mask_path,
            reference="none",
            workers=1,
            quiet=True,
        )
        totals = {row["name"]: row["flux"] for row in result.totals}
        ratio = totals["model"] / totals["data"]
        what = f"flux of model over data, {name}{', masked' if mask else ''}"
        met.append(report(what, f"{ratio:.3f}", "within 15%", abs(ratio - 1) <= 0.15))
    return met


PARTS = {part.__name__: part for part in (truth, errors, concentric, five, search, flux)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--cubes", type=Path, default=Path("../shared/data/cubes"))
    parser.add_argument("--figure", type=Path)
    parsed = parser.parse_args()
    results = [met for name in parsed.parts for met in PARTS[name](parsed)]
    sys.exit(0 if all(results) else 1)
