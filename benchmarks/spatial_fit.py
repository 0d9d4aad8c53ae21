"""What the spatial fit gains, what it must not harm, and what it costs.

    python benchmarks/spatial_fit.py mocks [--side 40] [--seed 7]
    python benchmarks/spatial_fit.py real CUBE [--mask MASK] [--region X0 X1 Y0 Y1] [--noisier]
    python benchmarks/spatial_fit.py memory
    python benchmarks/spatial_fit.py picture RESULT.h5 OUT.png

Times are CPU times in one process, as a share of the first stage's. The exit status is 1 if a
target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import spatial_mocks as mocks
from astropy.io import fits
from cube_resources import fit_command
from scipy import ndimage
from table import cost, report

import linenest
from linenest.cube.job import CubeJob
from linenest.cube.spatial.job import SpatialJob

FIT = {"spatial": "on", "reference": "none", "workers": 1, "quiet": True}
CPU_S = Counter()


def time_tasks(job):
    run_task = job.run_task

    def timed(self, index):
        start_s = time.process_time()
        arrays = run_task(self, index)
        CPU_S[job] += time.process_time() - start_s
        return arrays

    job.run_task = timed


def fit(name, cube, **options):
    """Return the result, its joint and its lone components, and whether it was quick enough."""
    CPU_S.clear()
    result = linenest.fit_cube(cube, **FIT, **options)
    share = CPU_S[SpatialJob] / CPU_S[CubeJob]
    times = f"{share:.2f} of {CPU_S[CubeJob]:.1f} s"
    is_quick = report(f"{name}: time of the second stage", times, "<= 0.6", share <= 0.6)
    return result, mocks.components(result), mocks.components(result, "independent/"), is_quick


def listed(values):
    return " ".join(f"{value:.2f}" for value in values)


def on_mocks(side, seed):
    for name, make in mocks.MOCKS.items():
        mock = make(np.random.default_rng(seed), side)
        result, joint, alone, is_quick = fit(name, mock.hdu())
        yield is_quick
        if make in mocks.EXTENDED:
            ratio = mocks.map_errors(joint, mock) / mocks.map_errors(alone, mock)
            yield report(
                f"{name}: errors over lone ones", listed(ratio), "<= 0.6", max(ratio) <= 0.6
            )
            shares = mocks.coverage(joint, mock)
            is_met = 0.6 <= shares.mean() <= 0.76
            yield report(f"{name}: coverage of I, v, sigma", listed(shares), "0.60 to 0.76", is_met)
        elif make is mocks.clouds:
            kept = [mocks.cloud_peaks(each, mock).mean() for each in (alone, joint)]
            yield report(
                f"{name}: peak kept, alone and joint", listed(kept), ">= 0.85", kept[1] >= 0.85
            )
        else:
            counts, true = (result["independent/n_gauss"], result.n_gauss), (mock.peak > 0.1).sum(0)
            wrong = [int((each != true).sum()) for each in counts]
            yield report(
                f"{name}: wrong N, alone and joint", str(wrong), "no more", wrong[1] <= wrong[0]
            )


def model_of(components, velocity_kms):
    peak, centre, sigma = (components[name][:, None] for name in ("peak", "velocity", "dispersion"))
    return np.nansum(peak * np.exp(-0.5 * ((velocity_kms[:, None, None] - centre) / sigma) ** 2), 0)


def on_real_cube(path, mask, region, is_noisier):
    name = Path(path).stem
    result, joint, alone, is_quick = fit(name, path, mask=mask, region=region)
    yield is_quick
    data, model = result.totals["flux"][:2]
    shares = [
        model / data * np.nansum(c["intensity"]) / np.nansum(joint["intensity"])
        for c in (alone, joint)
    ]
    yield report(f"{name}: flux held, alone and joint", listed(shares), ">= 0.9", shares[1] >= 0.9)
    before, after = map(mocks.without_counterpart, (alone, joint))
    if np.isfinite(before + after):
        text = f"{before:.3f} to {after:.3f}: {after / before:.2f}"
        yield report(f"{name}: blended with no counterpart", text, "<= 0.33", after <= before / 3)

    cube, velocity_kms = result.input_cube().read(), result.header.velocity_kms
    basis, used = (
        result.header.noise.basis,
        (result.n_gauss > 0) | (result["independent/n_gauss"] > 0),
    )
    residuals = []
    for components, prefix in (alone, "independent/"), (joint, ""):
        terms = np.concatenate([result[f"{prefix}baseline"], result["ripple"]])[: len(basis)]
        left = cube - model_of(components, velocity_kms) - np.einsum("ic,iyx->cyx", basis, terms)
        residuals.append(np.where(used, np.nan_to_num(left), 0))
    rise = np.sqrt(np.sum(residuals[1] ** 2) / np.sum(residuals[0] ** 2)) - 1
    yield report(f"{name}: rise of the residuals' rms", f"{rise:+.1%}", "< 3%", rise < 0.03)
    smooth = [np.std(ndimage.gaussian_filter(each, (1.5, 3, 3))) for each in residuals]
    rise = smooth[1] / smooth[0] - 1
    yield report(f"{name}: the same once smoothed", f"{rise:+.1%}", "< 3%", rise < 0.03)
    if is_noisier:
        yield from with_more_noise(name, path, mask, region, result, alone)


def with_more_noise(name, path, mask, region, result, original):
    """Add three times the variance, correlated as the cube's own noise is."""
    with fits.open(path) as hdus:
        hdu = fits.PrimaryHDU(hdus[0].data.astype("f4"), hdus[0].header)
    header = result.header
    lengths = 1 + 2 * header.rho.sum(), *[np.sqrt(header.pixels_per_independent_beam)] * 2
    sigmas = [each / (2 * np.sqrt(np.pi)) * (each > 1.1) for each in lengths]
    noise = np.random.default_rng(0).standard_normal(hdu.data.shape[-3:])
    noise = ndimage.gaussian_filter(noise, sigmas, mode="wrap")
    hdu.data += np.sqrt(3) * np.nanmedian(result["maps/noise"]) * noise / noise.std()
    _, joint, alone, _ = fit(f"{name}, noisier", hdu, mask=mask, region=region)
    wanted, ratios = moments(original), []
    for true, one, other in zip(wanted, moments(joint), moments(alone), strict=True):
        both = np.isfinite(true + one + other)
        ratios.append(np.abs(one - true)[both].mean() / np.abs(other - true)[both].mean())
    yield report(
        f"{name}: I, v, sigma off, joint over lone", listed(ratios), "< 1", max(ratios) < 1
    )


def moments(components):
    """Return the intensity, velocity and dispersion of each pixel's components together."""
    intensity, velocity = components["intensity"], components["velocity"]
    total = np.nansum(intensity, axis=0)
    share = intensity / np.where(total > 0, total, np.nan)
    mean = np.where(total > 0, np.nansum(share * velocity, axis=0), np.nan)
    variance = np.nansum(share * (components["dispersion"] ** 2 + (velocity - mean) ** 2), axis=0)
    return total, mean, np.where(total > 0, np.sqrt(variance), np.nan)


def memory():
    """Repeat a field of noise with one disc in it, as in a survey's cube."""
    rng, peaks_mb = np.random.default_rng(0), []
    hdu = mocks.noise(rng, 64).hdu()
    hdu.data[:, :24, :24] = mocks.disc(rng, 24).data
    with tempfile.TemporaryDirectory() as folder:
        cube, output = Path(folder, "cube.fits"), Path(folder, "out.h5")
        for repeats in (1, 2, 1), (1, 4, 5):
            fits.writeto(cube, np.tile(hdu.data, repeats), hdu.header, overwrite=True)
            command = [
                *fit_command(cube, output),
                "--spatial=on",
                "--reference=none",
                "--workers=1",
            ]
            peaks_mb.append(cost(command)[1])
    text = "{:.0f} MB, then {:.0f} MB".format(*peaks_mb)
    yield report(
        "peak memory at ten times the area", text, "flat", peaks_mb[1] < 1.25 * peaks_mb[0]
    )


def picture(path, output):
    """Draw the number of components, and the narrowest one's intensity and width."""
    import matplotlib.pyplot as plt

    result = linenest.load(path)
    y, x = (slice(each.min(), each.max() + 1) for each in np.nonzero(result.n_gauss > 0))
    figure, rows = plt.subplots(2, 3, figsize=(9.6, 5.9), layout="constrained")
    titles = "Number of components", "Brightest: velocity (km/s)", "Brightest: dispersion (km/s)"
    for axes, prefix, label in zip(
        rows, ("independent/", ""), ("Each spectrum alone", "Neighbours together"), strict=True
    ):
        found = {name: each[:, y, x] for name, each in mocks.components(result, prefix).items()}
        which = np.nan_to_num(found["peak"]).argmax(axis=0)[None]
        maps = [np.take_along_axis(found[name], which, 0)[0] for name in ("velocity", "dispersion")]
        if prefix:
            limits = [
                (-0.5, len(found["peak"]) + 0.5),
                *(np.nanpercentile(m, [1, 99]) for m in maps),
            ]
        colours = plt.get_cmap("YlGnBu", len(found["peak"]) + 1), "RdBu_r", "viridis"
        maps.insert(0, np.isfinite(found["peak"]).sum(axis=0))
        for each, values, colour, limit in zip(axes, maps, colours, limits, strict=True):
            each.imshow(values, colour, clim=limit, origin="lower")
            each.set(xticks=[], yticks=[])
        axes[0].set_ylabel(label, size="large")
    for column, title in zip(rows.T, titles, strict=True):
        column[0].set_title(title)
        figure.colorbar(column[0].images[0], ax=column, location="bottom", pad=0.02, shrink=0.85)
    figure.savefig(output, dpi=100)
    yield True


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["mocks", "real", "memory", "picture"])
    parser.add_argument("files", nargs="*")
    parser.add_argument("--mask")
    parser.add_argument("--region", type=int, nargs=4)
    parser.add_argument("--noisier", action="store_true")
    parser.add_argument("--side", type=int, default=40)
    parser.add_argument("--seed", type=int, default=7)
    given = parser.parse_args()
    for job in CubeJob, SpatialJob:
        time_tasks(job)
    parts = {
        "mocks": lambda: on_mocks(given.side, given.seed),
        "real": lambda: on_real_cube(*given.files, given.mask, given.region, given.noisier),
        "memory": memory,
        "picture": lambda: picture(*given.files),
    }
    met = list(parts[given.part]())
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
