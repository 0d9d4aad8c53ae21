"""Maps of the HI column density."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from astropy.io import fits

from linenest.cube.result.flux_scale import NHI_CM2_PER_MSUN_PC2, hi_msun_pc2
from linenest.cube.result.results import CubeResult
from linenest.cube.result.totals import without_foreground
from linenest.report.export.fits_files import STRIP_VALUES, ImageFile, cards


def column_density_paths(result: CubeResult) -> dict[str, str]:
    """Return the map of intensity behind each file; none unless the line is known to be HI."""
    if _cm2_per_intensity(result) is None:
        return {}
    classes = [name for name in result.totals["name"] if name not in ("data", "model", "single")]
    paths = {"": "maps/moment0"} | {f"{name}_": f"maps/{name}/intensity" for name in classes}
    return {
        f"{start}column_density{end}.fits": path + end
        for start, path in paths.items()
        for end in ("", "_err")
    }


def write_column_density(
    result: CubeResult, path: str, name: str, shared: fits.Header, folder: Path
) -> None:
    """Write a map as atoms a square cm along the line of sight, for optically thin gas."""
    header = cards({"BUNIT": "cm-2", "BTYPE": "HI column density"}) + shared
    factor = _cm2_per_intensity(result) or 0.0
    with result.stored.open() as file:
        ny, nx = file[path].shape
        height = max(STRIP_VALUES // nx, 1)
        with ImageFile(folder / name, (ny, nx), np.float32, header) as image:
            for top in range(0, ny, height):
                strip = without_foreground(file, path, np.s_[top : top + height, :])
                image.write(factor * strip[None], top, ny)


def _cm2_per_intensity(result: CubeResult) -> float | None:
    rings = result.rings
    vsys_kms = rings.vsys if rings.trustworthy else None
    density = hi_msun_pc2(result.header, result.options.distance, vsys_kms)
    return density and density * NHI_CM2_PER_MSUN_PC2
