"""Files with a row for each fibre: DESI's coadds and spectra, and WEAVE's L1 products."""

from __future__ import annotations

from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.resolution import from_matrix
from linenest.io.spectra.arm import ASSUMED_VACUUM, Spectrum, error_from_ivar, floats
from linenest.io.spectra.contents import Contents, ManyTargets, Request, Target, sky_position
from linenest.io.spectra.fits_file import FitsFile, column_names
from linenest.io.spectra.wavelengths import header_axis, header_medium


def read_desi(file: FitsFile, _: Request) -> Contents | None:
    hdus = {hdu.name: hdu for hdu in file.hdus}
    cameras = [name.removesuffix("_WAVELENGTH") for name in hdus if name.endswith("_WAVELENGTH")]
    if "FIBERMAP" not in hdus or not cameras:
        return None
    _require(file, hdus, [f"{camera}_{part}" for camera in cameras for part in ("FLUX", "IVAR")])
    targets = _targets(
        file, hdus["FIBERMAP"], ("TARGETID", "TARGET_RA", "TARGET_DEC"), ("OBJTYPE", "SKY")
    )
    waves_aa = {camera: file.vector(hdus[f"{camera}_WAVELENGTH"]) for camera in cameras}

    def read_arm(camera: str, row: int) -> Spectrum:
        mask, matrix = hdus.get(f"{camera}_MASK"), hdus.get(f"{camera}_RESOLUTION")
        wave_aa = waves_aa[camera]
        return Spectrum.of(
            f"{file.label}[{camera}]",
            wave_aa,
            file.vector(hdus[f"{camera}_FLUX"], row),
            error_from_ivar(file.vector(hdus[f"{camera}_IVAR"], row)),
            is_bad=mask is not None and file.vector(mask, row) != 0,
            resolution=matrix and from_matrix(wave_aa, floats(matrix.section[row])),
            medium="vacuum",
            **_identity(targets[row]),
        )

    return ManyTargets(file.label, targets, lambda row: [read_arm(c, row) for c in cameras])


def read_weave(file: FitsFile, _: Request) -> Contents | None:
    hdus = {hdu.name: hdu for hdu in file.hdus}
    cameras = [camera for camera in ("BLUE", "RED") if f"{camera}_DATA" in hdus]
    if "FIBTABLE" not in hdus or not cameras:
        return None
    _require(file, hdus, [f"{camera}_IVAR" for camera in cameras])
    targets = _targets(file, hdus["FIBTABLE"], ("TARGID", "TARGRA", "TARGDEC"), ("TARGUSE", "S"))

    def read_arm(camera: str, row: int) -> Spectrum:
        data, response = hdus[f"{camera}_DATA"], hdus.get(f"{camera}_SENSFUNC")
        scale: Any = 1.0
        if response is not None:
            scale = file.vector(response, row if len(response.shape) > 1 else None)
        counts, medium = file.vector(data, row), header_medium(data.header, file.header)
        with np.errstate(invalid="ignore"):
            flux = scale * counts
            error = scale * error_from_ivar(file.vector(hdus[f"{camera}_IVAR"], row))
        return Spectrum.of(
            f"{file.label}[{camera}]",
            header_axis(data.header, flux.size, file.label),
            flux,
            error,
            is_bad=counts == 0,  # the gap between the CCDs
            # WEAVE's own analysis pipeline takes L1 wavelengths to be in air.
            medium="air (assumed)" if medium == ASSUMED_VACUUM else medium,
            **_identity(targets[row]),
        )

    return ManyTargets(file.label, targets, lambda row: [read_arm(c, row) for c in cameras])


def _require(file: FitsFile, hdus: dict[str, Any], names: list[str]) -> None:
    file.require_whole()
    if missing := [name for name in names if name not in hdus]:
        raise InputError(f"{file.label} lacks {', '.join(missing)}. Copy or download it again.")


def _targets(
    file: FitsFile, table: Any, keys: tuple[str, str, str], sky_mark: tuple[str, str]
) -> list[Target | None]:
    """Read the fibres' names and positions; `sky_mark` is a column and its value for blank sky."""
    rows, present = file.rows(table), column_names(table)
    names, ras, decs, uses = (
        rows[key].tolist() if key in present else [""] * len(rows) for key in (*keys, sky_mark[0])
    )
    return [
        Target(str(name).strip(), sky_position(ra, dec))
        if str(name).strip() and use.strip() != sky_mark[1]
        else None
        for name, ra, dec, use in zip(names, ras, decs, uses, strict=True)
    ]


def _identity(target: Target | None) -> dict[str, Any]:
    return {"target": target.name, "sky_deg": target.sky_deg} if target else {}
