"""One-dimensional images, with the errors in another extension or another file (KODIAQ, MagE)."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from linenest.arrays import Floats
from linenest.errors import InputError
from linenest.io.spectra.columns import arms_of, describe_axis, find_columns, kinds_of, recognise
from linenest.io.spectra.contents import Columns, Contents, OneTarget
from linenest.io.spectra.fits_file import FitsFile, reading
from linenest.io.spectra.wavelengths import has_axis, header_axis, header_medium
from linenest.io.units import aa_per_word

_FITS_NAME = re.compile(r"(.+)(\.(?:fits?|fts)(?:\.gz)?)", re.IGNORECASE)
_ERROR_WORDS = ("err", "error", "sig", "sigma", "ivar", "var")
_VARIANCE_NAME = re.compile(r"(i|inv(erse)?_?)?var(iance)?(?=[_.-]|$)", re.IGNORECASE)
# How the two names of a pair end, before `.fits`.
_PAIRS = (
    *((f"{mark}f", f"{mark}e") for mark in "_.-"),
    ("F", "E"),
    *(("flux", word) for word in _ERROR_WORDS),
    *(("FLUX", word.upper()) for word in _ERROR_WORDS),
    *(("", mark + word) for mark in "_." for word in (*_ERROR_WORDS, "e")),
)


def partner_names(name: str, *, of_errors: bool = False) -> list[str]:
    """Return what the file of a flux's errors may be called, or the other way round."""
    if not (parts := _FITS_NAME.fullmatch(name)):
        return []
    stem, suffix = parts.groups()
    endings = (pair[::-1] for pair in _PAIRS) if of_errors else _PAIRS
    return [stem.removesuffix(end) + other + suffix for end, other in endings if stem.endswith(end)]


def partner(path: Path, *, of_errors: bool = False) -> Path | None:
    candidates = (path.parent / name for name in partner_names(path.name, of_errors=of_errors))
    return next(filter(os.path.isfile, candidates), None)


def vectors(file: FitsFile) -> dict[int, Any]:
    """Return the images that have one axis, or whose other axes have a length of 1."""
    return {i: hdu for i, hdu in file.images().items() if math.prod(hdu.shape[:-1]) == 1}


def read_images(
    file: FitsFile, chosen: Columns | None, error_file: Path | None = None
) -> Contents | None:
    if not (images := vectors(file)):
        return None
    hdus, label = list(images.values()), file.label
    names = [f"hdu{i}" if hdu.name in ("", "PRIMARY") else hdu.name for i, hdu in images.items()]
    found = recognise(names)
    if chosen:  # an image that has a name may be chosen by its number
        name_of = dict(zip((f"hdu{i}" for i in images), names, strict=True))
        parts = (choice.partition(":") for choice in chosen)
        wave, flux, error = (name_of.get(n.lower(), n) + colon + tag for n, colon, tag in parts)
        chosen = wave, flux, error
    if not chosen and "flux" not in found:
        kinds = kinds_of(names)  # the first image of no known kind, whatever it is called
        names[kinds.index(None) if None in kinds else 0] = "flux"
    has_noise = bool(chosen or {"error", "ivar", "variance"} & set(found))
    error_file = error_file or (None if has_noise else partner(file.path))
    if not (has_noise or error_file):
        _refuse_lone_image(file)
        return None
    if chosen or not {"wavelength", "loglam"} & set(found):
        names.append("header" if chosen else "wavelength")
    if error_file and not has_noise:
        names.append("error")
    places = find_columns(names, chosen, label)
    flux_hdu = hdus[min(places["flux"], len(hdus) - 1)]
    header = flux_hdu.header if has_axis(flux_hdu.header) else file.header
    values = {kind: file.vector(hdus[at]) for kind, at in places.items() if at < len(hdus)}
    axis, _, noise = list(places)[:3]
    unit_aa = None
    if axis in values:
        unit_aa = aa_per_word(str(hdus[places[axis]].header.get("BUNIT", "")))
    else:
        values["wavelength"] = header_axis(header, flux_hdu.shape[-1], label)
    if error_file:
        values.pop(noise, None)
        values |= _read_errors(error_file, header, flux_hdu.shape[-1], label)
    facts = file.identity(flux_hdu.header) | {"medium": header_medium(header, file.header)}
    description = describe_axis(names, places, chosen)
    return OneTarget(arms_of(label, values, description, unit_aa=unit_aa, **facts), error_file)


def _refuse_lone_image(file: FitsFile) -> None:
    if flux_file := partner(file.path, of_errors=True):
        raise InputError(f"{file.label} holds the errors of {flux_file.name}. Give that file.")
    if len(vectors(file)) == 1:
        raise InputError(
            f"{file.label} holds one image and no errors, and no file beside it is named as its "
            "partner (as q_e.fits is for q_f.fits). Name the errors' file with --error-file."
        )


def _read_errors(path: Path, header: Any, n_pixels: int, label: str) -> dict[str, Floats]:
    with reading(str(path)):
        file = FitsFile(path)
        image = next(iter(vectors(file).values()), None)
        is_matched = image is not None and image.shape[-1] == n_pixels
        if image is not None and is_matched and has_axis(header) and has_axis(image.header):
            one, other = (header_axis(cards, n_pixels, label) for cards in (header, image.header))
            is_matched = np.allclose(one, other, rtol=1e-6, atol=0)
        if image is None or not is_matched:
            raise InputError(
                f"{path} does not have the pixels of {label}. Name the file that holds its errors "
                "with --error-file."
            )
        return {_kind_of_errors(image.name, path.name): file.vector(image)}


def _kind_of_errors(image_name: str, file_name: str) -> str:
    """Return what an image of errors holds, by its own name or else by its file's."""
    ending = _VARIANCE_NAME.search(file_name)
    named = kinds_of([image_name, ending[0] if ending else "error"])
    return next(kind for kind in named if kind in ("error", "ivar", "variance"))
