"""What `linenest report` and `linenest export` cost on large results, tiled from small ones.

    python benchmarks/report_size.py [cube] [survey] [--quick]

Times are CPU seconds, each beside that of the same command on the small result. Needs Playwright,
`chromium` on PATH and 2 GB in the temporary folder. The exit status is 1 if a target is missed.
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from astropy.io import fits
from astropy.table import Table
from playwright.sync_api import sync_playwright
from table import report

import linenest

SIDE, N_SYSTEMS, MAX_MB = 50, 50, 50
# A fresh, small parent is needed: a child's peak starts from what its parent held at the fork.
COST_OF = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
)
BROWSER_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def cost(*arguments: object) -> tuple[float, float]:
    """Return the CPU seconds and the peak MiB of a command."""
    command = [
        sys.executable,
        "-c",
        COST_OF,
        sys.executable,
        "-m",
        "linenest",
        *map(str, arguments),
    ]
    done = subprocess.run([*command, "--overwrite"], check=True, capture_output=True, text=True)
    for line in done.stderr.splitlines():
        if line.startswith("Note: The page"):
            print(f"  {line.partition('. ')[0]}")
    cpu_s, peak_mib = map(float, done.stdout.split())
    return cpu_s, peak_mib


def small_cube(folder: Path) -> Path:
    """A galaxy that fills its field, since pixels with lines take the most room."""
    linenest.mock_cube(n_pixels=SIDE, radius_arcsec=245, inc=35).save(folder / "cube.fits")
    linenest.fit_cube(folder / "cube.fits", folder / "cube.h5", workers=1, quiet=True)
    return folder / "cube.h5"


def tiled_cube(small: Path, n: int) -> Path:
    cube, result = (small.with_name(f"cube{n}{suffix}") for suffix in (".fits", ".h5"))
    data, header = fits.getdata(small.with_suffix(".fits"), header=True)
    fits.writeto(cube, np.tile(data, (n, n)), header)
    shutil.copy(small, result)
    with h5py.File(result, "r+") as file, cube.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
        file.attrs.update(input_path=str(cube), input_checksum=checksum)
        for path in linenest.load(small).keys():  # noqa: SIM118
            if (old := file[path]).shape[-2:] != (SIDE, SIDE):
                continue
            # Each copy differs a little, or the page would compress far better than a real one.
            values = np.tile(old[()], (n, n))
            if values.dtype.kind == "f":
                values *= 1 + 0.01 * np.random.default_rng(0).random(values.shape, np.float32)
            if path == "rings/galaxy":
                values[SIDE:], values[:, SIDE:] = 0, 0
            del file[path]
            chunks = (*values.shape[:-2], 64, 64)
            new = file.create_dataset(path, data=values, chunks=chunks, compression=1, shuffle=True)
            new.attrs.update(old.attrs)
    return result


def small_survey(folder: Path) -> Path:
    """C IV doublets as X-shooter sees them."""
    mocks = linenest.mock_profiles(N_SYSTEMS, ion="CIV", fwhm=30, pixel_kms=10)
    names = [f"{index}.txt" for index in range(N_SYSTEMS)]
    for index, name in enumerate(names):
        np.savetxt(folder / name, np.transpose(mocks.spectrum(index)))
    catalogue = Table({"spectrum": names})
    catalogue["ion"], catalogue["z"] = "CIV", mocks.stored.attributes["z"]
    catalogue.write(folder / "list.csv")
    linenest.fit_survey(folder / "list.csv", folder / "survey.h5", fwhm=30, workers=1, quiet=True)
    return folder / "survey.h5"


def tiled_survey(small: Path, n: int) -> Path:
    result = Path(shutil.copy(small, small.with_name(f"survey{n}.h5")))
    with h5py.File(result, "r+") as file:
        file.visit((paths := []).append)
        for path in (path for path in paths if isinstance(file[path], h5py.Dataset)):
            old = file[path]
            if path.startswith("starts/"):
                values = np.r_[0, np.cumsum(np.tile(np.diff(old[()]), n))]
            else:
                values = np.concatenate([old[()]] * n)
            if "system" in (values.dtype.names or ()):
                values["system"] += N_SYSTEMS * np.repeat(np.arange(n), len(old))
            del file[path]
            file.create_dataset(path, data=values).attrs.update(old.attrs)
    return result


def browse(page_path: Path, action: str) -> tuple[float, float]:
    """Return the wall seconds to open a page, and then to show another fit."""
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS).new_page()
        start_s = time.perf_counter()
        page.goto(page_path.as_uri())
        first = page.wait_for_selector("#explore .model", state="attached")
        opened_s = time.perf_counter()
        page.evaluate(action)
        first.wait_for_element_state("hidden")
        return opened_s - start_s, time.perf_counter() - opened_s


def measure_report(what: str, small: Path, large: Path, action: str) -> list[bool]:
    page = large.with_suffix(".html")
    (base_s, _), (cpu_s, peak_mib) = (cost("report", one, "-o", page) for one in (small, large))
    size_mb, (open_s, show_s) = page.stat().st_size / 1e6, browse(page, action)
    print(f"  In Chromium it opens in {open_s:.1f} s, and shows another fit in {show_s:.2f} s")
    times = f"{cpu_s:.1f} s; small: {base_s:.1f} s"
    return [
        report(f"report of {what}: size", f"{size_mb:.1f} MB", "<= 55 MB", size_mb < 1.1 * MAX_MB),
        report(f"report of {what}: time", times, "<= 15 x small", cpu_s < 15 * base_s),
        report(f"report of {what}: memory", f"{peak_mib:.0f} MiB", "<= 1 GiB", peak_mib < 1024),
    ]


def measure_cube(folder: Path, quick: bool) -> list[bool]:
    small, n = small_cube(folder), 2 if quick else 10
    medium, large = tiled_cube(small, n), tiled_cube(small, 2 * n)
    elsewhere = "x.value = 75; y.value = 75; y.dispatchEvent(new Event('change'))"
    met = measure_report(f"{n * SIDE} x {n * SIDE} x 100", small, medium, elsewhere)
    parts = "--only", "maps", "--only", "cubes"
    (medium_s, medium_mib), (large_s, large_mib) = (
        cost("export", one, "-o", folder / "files", *parts) for one in (medium, large)
    )
    what = "export of 4 times the pixels"
    times, peaks = f"{medium_s:.1f} to {large_s:.1f} s", f"{medium_mib:.0f} to {large_mib:.0f} MiB"
    return [
        *met,
        report(f"{what}: time", times, "<= 4.5 x", large_s < 4.5 * medium_s),
        report(f"{what}: memory", peaks, "<= 1.2 x", large_mib < 1.2 * medium_mib),
    ]


def measure_survey(folder: Path, quick: bool) -> list[bool]:
    small, n = small_survey(folder), 4 if quick else 200
    sort_and_pick = (
        "document.querySelectorAll('#absorbers th button')[3].click();"
        "document.querySelector('#absorbers tbody tr').click()"
    )
    return measure_report(
        f"{n * N_SYSTEMS:,} systems", small, tiled_survey(small, n), sort_and_pick
    )


def main() -> int:
    parts = {"cube": measure_cube, "survey": measure_survey}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=" or ".join(parts), default=parts)
    parser.add_argument("--quick", action="store_true", help="only show that the script works")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [one for name in flags.parts for one in parts[name](Path(folder), flags.quick)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
