"""A ring fit as 3D-Barolo takes it: its own table of rings, and a parameter file that reads it."""

import math
from pathlib import Path

import numpy as np

from linenest.report.export.fits_files import header_text
from linenest.rings.results import RingFit

NAMES = RINGS_NAME, PARAMETERS_NAME = "barolo_rings.txt", "barolo.par"
_DEFAULT_DISPERSION_KMS = 8.0  # 3D-Barolo's


def write_barolo(rings: RingFit, distance_mpc: float | None, cube: str, folder: Path) -> None:
    """Write both files. 3D-Barolo stops reading a row at a NaN, so there are none."""
    table = rings.table[np.isfinite(rings.table["vrot"])]
    dispersion_kms = np.full(len(table), _DEFAULT_DISPERSION_KMS)
    for name in ("dispersion", "dispersion_corrected") if "dispersion" in table.colnames else ():
        dispersion_kms = np.where(np.isfinite(table[name]), table[name], dispersion_kms)
    kpc_per_arcsec = 1e3 * (distance_mpc or 0.0) * math.radians(1 / 3600)
    # Each heading, with the keyword that reads the column and its values.
    columns = {
        "RAD(Kpc)": ("", kpc_per_arcsec * table["radius_arcsec"]),
        "RAD(arcs)": ("RADII", table["radius_arcsec"]),
        "VROT(km/s)": ("VROT", table["vrot"]),
        "DISP(km/s)": ("VDISP", dispersion_kms),
        "INC(deg)": ("INC", table["inc"]),
        "P.A.(deg)": ("PA", np.unwrap(table["pa"], period=360)),
        "Z0(pc)": ("", 0.0),
        "Z0(arcs)": ("", 0.0),
        "SIG(E20)": ("", 1.0),
        "XPOS(pix)": ("XPOS", rings.x0),
        "YPOS(pix)": ("YPOS", rings.y0),
        "VSYS(km/s)": ("VSYS", rings.vsys),
        "VRAD(km/s)": ("VRAD", table["vexp"] if "vexp" in table.colnames else 0.0),
    }
    rows = np.column_stack(np.broadcast_arrays(*(values for _, values in columns.values())))
    heading = " ".join(f"{name:11}" for name in columns).rstrip()
    np.savetxt(folder / RINGS_NAME, rows, "%-11.4f", header=heading, comments="#")
    settings = {"FITSFILE": header_text(cube), "3DFIT": "true", "FREE": "VROT VDISP"} | {
        keyword: f"file({RINGS_NAME},{number})"
        for number, (keyword, _) in enumerate(columns.values(), 1)
        if keyword
    }
    text = "".join(f"{keyword:10}{value}\n" for keyword, value in settings.items())
    (folder / PARAMETERS_NAME).write_text(text)
