"""Files with a row for each fibre: DESI's coadds and spectra, and WEAVE's L1 products."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from linenest.errors import InputError
from linenest.io.resolution import from_matrix
from linenest.io.spectra.arm import ASSUMED_VACUUM, Spectrum, error_from_ivar, floats
from linenest.io.spectra.contents import Columns, Contents, ManyTargets, Target, sky_position
from linenest.io.spectra.fits_file import FitsFile, column_names
from linenest.io.spectra.wavelengths import header_axis, header_medium


def read_desi(file: FitsFile, _: Columns | None) -> Contents | None:
    hdus = {hdu.name: hdu for hdu in file.hdus}
    cameras = [name.removesuffix("_WAVELENGTH") for name in hdus if name.endswith("_WAVELENGTH")]
    if "FIBERMAP" not in hdus or not cameras:
        return None
    _require(file, hdus, [f"{camera}_{part}" for camera in cameras for part in ("FLUX", "IVAR")])
    fibres = _columns(file, hdus["FIBERMAP"], "TARGETID", "TARGET_RA", "TARGET_DEC", "OBJTYPE")
    targets = [
        Target(name, sky_position(ra, dec)) if name and use != "SKY" else None
        for name, ra, dec, use in zip(*fibres, strict=True)
    ]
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


def read_weave(file: FitsFile, _: Columns | None) -> Contents | None:
    hdus = {hdu.name: hdu for hdu in file.hdus}
    cameras = [camera for camera in ("BLUE", "RED") if f"{camera}_DATA" in hdus]
    if "FIBTABLE" not in hdus or not cameras:
        return None
    _require(file, hdus, [f"{camera}_IVAR" for camera in cameras])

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
            **_identity(fibres.rows[row]),
        )

    fibres = _WeaveFibres(file, hdus["FIBTABLE"], lambda row: [read_arm(c, row) for c in cameras])
    return fibres


class _WeaveFibres(ManyTargets):
    """A TARGID is a survey's own label, which others may use too. A CNAME is unique on the sky."""

    def __init__(
        self, file: FitsFile, table: Any, read_row: Callable[[int], list[Spectrum]]
    ) -> None:
        keys = ("TARGID", "CNAME", "TARGRA", "TARGDEC", "TARGUSE", "STATUS")
        fibres = list(zip(*_columns(file, table, *keys), strict=True))
        objects = {
            (label, cname or (ra, dec)) for label, cname, ra, dec, use, _ in fibres if use != "S"
        }
        n_objects = Counter(label for label, _ in objects)
        self.rows: list[Target | None] = [None] * len(fibres)
        self._names: dict[str, set[str]] = defaultdict(set)  # by TARGID and by CNAME
        self._inactive: dict[str, str] = {}
        for row, (label, cname, ra, dec, use, status) in enumerate(fibres):
            if use == "S" or not (label or cname):
                continue
            name = label if label and n_objects[label] == 1 else cname or f"{label}:{row + 1}"
            if status.upper() not in ("", "A"):
                self._inactive |= dict.fromkeys((label, cname, name), status)
                continue
            self.rows[row] = Target(name, sky_position(ra, dec))
            for key in (label, cname, name):
                self._names[key].add(name)
        self._shared = {label for label, count in n_objects.items() if count > 1}
        super().__init__(file.label, self.rows, read_row)

    def arms(self, target: str | None) -> Sequence[Spectrum]:
        names = sorted(self._names.get(target or "", ())) if target else []
        if names and target in self._shared:
            raise InputError(
                f"{self._label} has several objects with the TARGID {target}. Choose one by its "
                f"own name: {', '.join(names[:5])}{', ...' * (len(names) > 5)}."
            )
        if target and not names and target in self._inactive:
            raise InputError(
                f"{self._label}: the fibre of {target} has STATUS {self._inactive[target]}, not A "
                "(active), so it did not observe its target. Give another exposure."
            )
        return super().arms(names[0] if names else target)


def _require(file: FitsFile, hdus: dict[str, Any], names: list[str]) -> None:
    file.require_whole()
    if missing := [name for name in names if name not in hdus]:
        raise InputError(f"{file.label} lacks {', '.join(missing)}. Copy or download it again.")


def _columns(file: FitsFile, table: Any, *keys: str) -> list[list[str]]:
    """Return columns of the fibres' table as text, which is empty where one is missing."""
    rows, present = file.rows(table), column_names(table)
    columns = (rows[key].tolist() if key in present else [""] * len(rows) for key in keys)
    return [[str(cell).strip() for cell in column] for column in columns]


def _identity(target: Target | None) -> dict[str, Any]:
    return {"target": target.name, "sky_deg": target.sky_deg} if target else {}
