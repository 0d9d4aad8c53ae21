"""The native sampler against two long runs of nested sampling, on real spectra.

    python benchmarks/sampler_agreement.py FOLDER    pick spectra from its cubes, run, compare
    python benchmarks/sampler_agreement.py           compare with the runs saved so far

The two runs of `reference_sampler.py` differ in their seed, which shows how far the reference
agrees with itself. MultiNest at 100 live points is there for comparison. Each run is saved in
--cache and never repeated. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import reference_sampler

from linenest.arrays import Floats
from linenest.cube.noise.baseline import BaselinePrior
from linenest.cube.noise.look import first_look
from linenest.cube.noise.measure import measure_cube_noise
from linenest.cube.noise.model import SpectralNoise
from linenest.cube.options import CubeFitOptions, ProfileOptions
from linenest.cube.spectrum.decompose import decompose, settings_for
from linenest.cube.spectrum.model import Axis, as_spectra, normalise
from linenest.io.cube import open_cube
from linenest.samplers import make_sampler
from linenest_kernels.models.spectrum.model import Spectra
from linenest_kernels.models.spectrum.shapes.protocol import CENTRE, LN_SIGMA, PEAK
from linenest_kernels.sampler.workspace import Fits, Settings

BLOCK_SIZE = len(ProfileOptions().line_model.parameters)

MODELS = (1, 2, 3)
MARGIN, SKIP_MARGIN = 10.0, 14.0  # in ln Z behind the best model: compared, and run at all
MEAN_SIGMAS, WIDTH_SHARE = 0.25, 0.2
LONG = ("long", "long-2")
RUNS = (*LONG, "multinest-100")
PAIRS = [*itertools.product(("native", "multinest-100"), LONG), LONG]
N_SAMPLES = 4000  # of equal weight, from every run
N_LIVE = 4096  # of a long run, and twice that for the chosen model


class Spectrum(NamedTuple):
    name: str
    key: int
    flux: Floats
    velocity_kms: Floats
    rho: Floats

    @property
    def noise(self) -> SpectralNoise:
        """Even noise and a flat prior on the baseline, which is the harder one to sample."""
        return SpectralNoise.even(self.velocity_kms, self.rho, BaselinePrior.about_zero("free", 0))

    def as_batch(self) -> Spectra:
        axis, look = Axis.of(self.noise), first_look(self.flux[None], self.noise)
        return as_spectra(normalise(look, axis, self.noise), axis, self.rho, ProfileOptions())

    def n_chosen(self, options: ProfileOptions) -> int:
        look, keys = first_look(self.flux[None], self.noise), np.array([self.key])
        return int(decompose(look, keys, self.noise, options, skip_empty=True)["n_gauss"][0])

    def fit_natively(self, options: ProfileOptions) -> Fits:
        settings = settings_for(options)
        return make_sampler(options).fit(self.as_batch(), np.array([self.key]), settings, N_SAMPLES)


class Posterior(NamedTuple):
    ln_evidence: float
    ln_likelihood: float
    best: Floats  # (m, BLOCK_SIZE)
    samples: Floats  # (samples, m, BLOCK_SIZE)

    @classmethod
    def of(cls, fits: Fits, m: int, n_shared: int) -> "Posterior":
        size = n_shared + m * BLOCK_SIZE
        points = fits.best[0, m, n_shared:size], fits.samples[0, m, n_shared:size]
        return cls.of_points(fits.ln_evidence[0, m], fits.ln_likelihood[0, m], *points)

    @classmethod
    def of_points(cls, ln_z: float, ln_l: float, best: Floats, samples: Floats) -> "Posterior":
        blocks = best.reshape(-1, BLOCK_SIZE)
        return cls(ln_z, ln_l, blocks, samples.T.reshape(-1, *blocks.shape))


class Case(NamedTuple):
    """One spectrum with one number of components, by every sampler."""

    name: str
    m: int
    is_chosen: bool
    posteriors: dict[str, Posterior]


def require_same_model(folder: Path, batch: Spectra, fits: Fits) -> None:
    """Refuse saved runs of another prior or likelihood, told by the box and the baseline's ln L."""
    marks, path = (
        np.r_[batch.lower[0], batch.upper[0], fits.ln_likelihood[0, 0]],
        folder / "model.npy",
    )
    if not path.exists():
        np.save(path, marks)
    if not np.allclose(np.load(path), marks, rtol=0, atol=0.05):
        sys.exit(f"{folder} holds runs of another prior or likelihood. Use an empty --cache.")


def save(path: Path, record: Spectrum | Posterior) -> None:
    partial = path.with_name("partial.npz")
    np.savez(partial, **record._asdict())
    partial.replace(path)


def load(path: Path) -> dict:
    with np.load(path) as file:
        return {name: array[()] for name, array in file.items()}


def spectra_with_lines(path: Path, options: ProfileOptions) -> Iterator[Spectrum]:
    with open_cube(path) as cube:
        rho, (_, ny, nx) = measure_cube_noise(cube, CubeFitOptions()).spectral.rho, cube.shape
        for key in np.random.default_rng(0).permutation(ny * nx):
            y, x = divmod(int(key), nx)
            flux = cube.read_pixels(y, x)[:, 0].astype(float)
            spectrum = Spectrum(f"{path.stem}[{y},{x}]", int(key), flux, cube.velocity_kms, rho)
            if spectrum.n_chosen(options) > 0:
                yield spectrum


def pick_spectra(cubes: Path, cache: Path, n_spectra: int, options: ProfileOptions) -> None:
    """Take from each cube in turn, so that the first few already cover them all."""
    paths = sorted(path for path in cubes.glob("*.fits") if "mask" not in path.name)
    if not paths:
        sys.exit(f"{cubes} holds no *.fits cubes.")
    turns = itertools.zip_longest(*(spectra_with_lines(path, options) for path in paths))
    picked = filter(None, itertools.chain.from_iterable(turns))
    for index, spectrum in enumerate(itertools.islice(picked, n_spectra)):
        folder = cache / f"{index:03d}"
        if not (folder / "spectrum.npz").exists():
            folder.mkdir(parents=True, exist_ok=True)
            save(folder / "spectrum.npz", spectrum)


def run_references(folder: Path, options: ProfileOptions) -> None:
    spectrum = Spectrum(**load(folder / "spectrum.npz"))
    batch, keys = spectrum.as_batch(), np.array([spectrum.key])
    native, n_chosen = spectrum.fit_natively(options), spectrum.n_chosen(options)
    require_same_model(folder, batch, native)
    for m, run in itertools.product(MODELS, RUNS):
        path = folder / f"{run}-{m}.npz"
        if path.exists() or native.ln_evidence[0, m] < native.ln_evidence.max() - SKIP_MARGIN:
            continue
        if run in LONG:
            n_live = N_LIVE * (2 if m == n_chosen else 1)
            ln_z, samples, ln_l = reference_sampler.nest(batch, m, LONG.index(run), n_live)
            blocks = samples[batch.n_shared :]
            save(path, Posterior.of_points(ln_z, ln_l.max(), blocks[:, ln_l.argmax()], blocks))
            continue
        sampler = make_sampler(ProfileOptions(sampler="multinest", live_points=100, seed=1))
        fits = sampler.fit(batch, keys, Settings(min_components=m, max_components=m), 2000)
        if not fits.failure[0]:
            save(path, Posterior.of(fits, m, batch.n_shared))
    print(folder.name, spectrum.name, file=sys.stderr)


def cases_of(folder: Path, options: ProfileOptions) -> list[Case]:
    """Return the finished models that the long run puts within the margin of the best."""
    spectrum, cases = Spectrum(**load(folder / "spectrum.npz")), []
    fits, n_chosen = spectrum.fit_natively(options), spectrum.n_chosen(options)
    require_same_model(folder, spectrum.as_batch(), fits)
    for m in MODELS:
        paths = {run: folder / f"{run}-{m}.npz" for run in RUNS}
        if all(path.exists() for path in paths.values()):
            posteriors = {run: Posterior(**load(path)) for run, path in paths.items()}
            posteriors["native"] = Posterior.of(fits, m, spectrum.as_batch().n_shared)
            cases.append(Case(f"{folder.name} {spectrum.name}", m, m == n_chosen, posteriors))
    ln_z = [case.posteriors["long"].ln_evidence for case in cases]
    return [case for case, own in zip(cases, ln_z, strict=True) if own >= max(ln_z) - MARGIN]


def half_range(samples: Floats) -> Floats:
    low, high = np.percentile(samples, [16, 84], axis=0)
    return (high - low) / 2


def matched(samples: Floats, best: Floats, scale: Floats) -> Floats:
    """Put each sample's components in the order that is nearest to `best`, in units of `scale`."""
    orders = samples[:, list(itertools.permutations(range(len(best))))]
    costs = (((orders - best) / scale) ** 2).sum(axis=(2, 3))
    return orders[np.arange(len(samples)), costs.argmin(axis=1)]


def moments(case: Case) -> dict[str, tuple[Floats, Floats]]:
    """Return each sampler's means and widths of peak, centre and dispersion, by component."""
    long_runs = [case.posteriors[run] for run in LONG]
    best = max(long_runs, key=lambda posterior: posterior.ln_likelihood).best
    pooled = np.concatenate([posterior.samples for posterior in long_runs])
    scale = np.ones_like(best)
    scale[:, PEAK], scale[:, CENTRE] = best[:, PEAK].max(), np.exp(best[:, LN_SIGMA])
    for _ in range(3):  # the widths and the matching depend on each other
        scale = half_range(matched(pooled, best, scale))
    found = {}
    for run, posterior in case.posteriors.items():
        samples = matched(posterior.samples, best, scale)
        samples[..., LN_SIGMA] = np.exp(samples[..., LN_SIGMA])
        found[run] = samples.mean(axis=0), half_range(samples)
    return found


def agreement(found: dict[str, tuple[Floats, Floats]], run: str, reference: str) -> np.ndarray:
    """Return whether all three means agree, and all three widths, shape (components, 2)."""
    (mean, width), (true_mean, true_width) = found[run], found[reference]
    means_agree = np.abs(mean - true_mean) <= MEAN_SIGMAS * true_width
    widths_agree = np.abs(width - true_width) <= WIDTH_SHARE * true_width
    return np.stack([means_agree.all(axis=1), widths_agree.all(axis=1)], axis=1)


def report_evidence(cases: list[Case]) -> bool:
    ln_z = {
        run: np.array([case.posteriors[run].ln_evidence for case in cases])
        for run in ("native", *RUNS)
    }
    ms, medians = np.array([case.m for case in cases]), {}
    print(f"\n{'ln Z':28}median |difference|, then by m with the median difference")
    for run, reference in PAIRS:
        difference = ln_z[run] - ln_z[reference]
        medians[run, reference] = np.median(np.abs(difference))
        by_model = (
            f"m={m}: {np.median(np.abs(part)):.2f} ({np.median(part):+.2f})"
            for m in MODELS
            if (part := difference[ms == m]).size
        )
        print(f"{f'{run} - {reference}':28}{medians[run, reference]:.2f}", *by_model, sep="   ")
    return all(medians["native", run] <= min(0.5, medians["multinest-100", run]) for run in LONG)


def report_posteriors(title: str, cases: list[Case]) -> bool:
    found, shares = [moments(case) for case in cases], {}
    print(f"\n{title}: {sum(case.m for case in cases)} components\n{'':28}means  widths  both")
    for run, reference in PAIRS if cases else ():
        agrees = np.concatenate([agreement(each, run, reference) for each in found])
        (means, widths), shares[run, reference] = agrees.mean(axis=0), agrees.all(axis=1).mean()
        print(f"{f'{run} - {reference}':28}{means:5.0%}{widths:8.0%}{shares[run, reference]:6.0%}")
    return all(shares.get(("native", run), 0.0) >= 0.9 for run in LONG)


def report_each(cases: list[Case]) -> None:
    print("* chosen; ln Z of a long run, then the others less that, and the components that agree")
    for case in cases:
        found, reference = moments(case), case.posteriors["long"].ln_evidence
        others = (
            f"{run} {case.posteriors[run].ln_evidence - reference:+5.2f} "
            f"{agreement(found, run, 'long').all(axis=1).sum()}/{case.m}"
            for run in ("native", *RUNS[1:])
        )
        print(
            f"{case.name:26} m={case.m}{' *'[case.is_chosen]} {reference:7.2f}", *others, sep="  "
        )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cubes", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--cache", type=Path, default=Path("build/agreement"))
    parser.add_argument("--spectra", type=int, default=40)
    parser.add_argument("--effort", type=float, default=1.0, help="of the native sampler")
    parser.add_argument("--seed", type=int, default=0, help="of the native sampler")
    parser.add_argument("--each", action="store_true", help="list every spectrum and model")
    flags = parser.parse_args()
    options = ProfileOptions(max_components=max(MODELS), effort=flags.effort, seed=flags.seed)
    if flags.cubes:
        pick_spectra(flags.cubes, flags.cache, flags.spectra, options)
    folders = sorted(path.parent for path in flags.cache.glob("*/spectrum.npz"))[: flags.spectra]
    for folder in folders if flags.cubes else ():
        run_references(folder, options)
    cases = [case for folder in folders for case in cases_of(folder, options)]
    if not cases:
        parser.error(f"{flags.cache} holds no finished runs: give a folder of cubes")
    if flags.each:
        report_each(cases)
    n_spectra = len({case.name for case in cases})
    print(f"{n_spectra} spectra, {len(cases)} models within {MARGIN:g} of the best")
    evidence_agrees = report_evidence(cases)
    chosen_agree = report_posteriors("Chosen models", [case for case in cases if case.is_chosen])
    report_posteriors("All those models", cases)
    return 0 if evidence_agrees and chosen_agree else 1


if __name__ == "__main__":
    sys.exit(main())
