"""Structures: components that are continuous in position, velocity and width.

Components of adjacent pixels are joined, the most alike first, unless that would give a structure
two components in one pixel. Blocks of sky are linked alone, and their pieces then in the same way.
"""

from typing import NamedTuple

import astropy.units as u
import h5py
import numpy as np
from astropy.table import Table

from linenest.arrays import Floats, Indices, Reals
from linenest.cube.cubelets import BLOCK_PIXELS, Box, blocks
from linenest.cube.result.catalogue import ComponentClass, class_names
from linenest.cube.result.flux_scale import flux_scale
from linenest.cube.result.header import CubeHeader
from linenest.cube.result.totals import pooling
from linenest.cube.spectrum.layout import create_map, line_of
from linenest.io.hdf5 import write_table

_PART_PIXELS = 2 * BLOCK_PIXELS
_WIDTH_RATIO = 1.5  # widths that differ so much are as unlike as velocities a dispersion apart
_LEAST_PIXELS, _LEAST_BEAMS = 3, 1 / 3
_N_MOMENTS = 5  # a structure's sums of intensity times the products of 1, x, y, velocity and width
_BITS = np.array(list(ComponentClass))


class _Links(NamedTuple):
    pairs: Indices  # (n, 2)
    distance: Reals
    rivals: Indices  # (n, 2): pairs that share a pixel


def write_structures(file: h5py.File) -> None:
    """Write `/structures`, brightest first, and `/components/structure`. The classes come first."""
    header, shape = CubeHeader.read(file), file["components/velocity"].shape
    labels = create_map(file, "components/structure", shape, "i4", blank=-1)
    parts = [b for b in blocks(shape[1:], _PART_PIXELS) if file["maps/n_gauss"][b.slices].max() > 0]
    none = np.zeros((0, 2), int)
    sums, links = [np.zeros((0, 2 + _N_MOMENTS**2 + len(_BITS)))], [_Links(none, np.zeros(0), none)]
    for box in parts:
        n_before = sum(map(len, sums))
        pieces, across = _link_part(file, labels, box, n_before)
        sums.append(pieces)
        links.append(across)
    pieces = np.concatenate(sums)
    whole = _join(len(pieces), _Links._make(map(np.concatenate, zip(*links, strict=True))))
    totals = np.zeros((whole.max(initial=-1) + 1, pieces.shape[1]))
    np.add.at(totals, whole, pieces)
    order = np.argsort(-totals[:, 2], kind="stable")
    least = max(_LEAST_PIXELS, _LEAST_BEAMS * header.pixels_per_independent_beam)
    order = order[(totals[order, 0] >= least) & (totals[order, 2] > 0)]
    row = np.full(len(totals), -1)
    row[order] = np.arange(len(order))
    row = np.append(row[whole], -1)
    for box in parts:
        labels[(..., *box.slices)] = row[labels[(..., *box.slices)]]
    write_table(file, "structures", _table(totals[order], header))


def _link_part(
    file: h5py.File, labels: h5py.Dataset, box: Box, first: int
) -> tuple[Floats, _Links]:
    """Number a part's pieces from `first`. Return their sums, and their links to earlier parts."""
    wider = box._replace(y0=max(box.y0 - 1, 0), x0=max(box.x0 - 1, 0))
    velocity, dispersion, intensity, error, codes = (
        file[f"components/{name}"][(..., *wider.slices)]
        for name in ("velocity", "dispersion", "intensity", "intensity_err", "class")
    )
    width = np.hypot(dispersion, line_of(file).blur_kms)
    inner, node = (..., *box.within(wider)), np.full(velocity.shape, -1)
    _, y, x = where = np.nonzero(np.isfinite(velocity[inner]))
    node[inner][where] = np.arange(len(y))
    piece = _join(len(y), _links(node, velocity, width))
    node = labels[(..., *wider.slices)].astype(int)
    node[inner][where] = first + piece
    labels[(..., *box.slices)] = node[inner]
    pairs, distance, rivals = _links(node, velocity, width)
    crosses = (pairs.min(axis=1) < first) & (pairs.max(axis=1) >= first)

    flux, *measured = (
        each[inner][where].astype(float) for each in (intensity, velocity, dispersion)
    )
    terms = np.stack([1 + 0 * flux, x + box.x0, y + box.y0, *measured])
    variance = error[inner][where].astype(float) ** 2 * pooling(file, box)[y, x]
    products = (terms[:, None] * terms).reshape(_N_MOMENTS**2, -1)
    columns = [
        terms[0],
        variance,
        *(flux * products),
        *(flux * (codes[inner][where] & _BITS[:, None] > 0)),
    ]
    sums = np.stack([np.bincount(piece, column) for column in columns], axis=1, dtype=float)
    return sums, _Links(pairs[crosses], distance[crosses], np.unique(rivals, axis=0))


def _links(node: Indices, velocity: Reals, dispersion: Reals) -> _Links:
    """Return the links between components, given their numbers in a stack of maps, or -1."""
    pairs, distances = [], []
    for here, there in (np.s_[:, 1:], np.s_[:, :-1]), (np.s_[:, :, 1:], np.s_[:, :, :-1]):
        one, other = dispersion[here][:, None], dispersion[there]
        distance = (velocity[here][:, None] - velocity[there]) ** 2 / (one * other)
        distance += (np.log(one / other) / np.log(_WIDTH_RATIO)) ** 2
        ends = np.broadcast_arrays(node[here][:, None], node[there])
        is_near = (distance < 1) & (np.minimum(*ends) >= 0)
        pairs.append(np.stack([end[is_near] for end in ends], axis=1))
        distances.append(distance[is_near])
    rivals = node[np.array(np.triu_indices(len(node), 1))].reshape(2, -1).T
    return _Links(np.concatenate(pairs), np.concatenate(distances), rivals[rivals.min(axis=1) >= 0])


def _join(n_nodes: int, links: _Links) -> Indices:
    """Return each node's group, by Kruskal's algorithm. No group holds two rivals."""
    parent, rivals = list(range(n_nodes)), [set[int]() for _ in range(n_nodes)]
    for one, other in links.rivals.tolist():
        rivals[one].add(other)
        rivals[other].add(one)

    def root(node: int) -> int:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for one, other in links.pairs[np.argsort(links.distance, kind="stable")].tolist():
        kept, merged = root(one), root(other)
        if kept == merged or merged in rivals[kept]:
            continue
        if len(rivals[kept]) < len(rivals[merged]):
            kept, merged = merged, kept
        parent[merged] = kept
        for rival in rivals[merged]:
            rivals[rival].remove(merged)
            rivals[rival].add(kept)
        rivals[kept] |= rivals[merged]
        rivals[merged].clear()
    return np.unique(np.array(list(map(root, range(n_nodes))), int), return_inverse=True)[1]


def _table(sums: Floats, header: CubeHeader) -> Table:
    """Turn the sums of pixels, variance, moments and flux in each class into rows."""
    n_pixels, variance, intensity = sums[:, :3].T
    moments = (
        sums[:, 2 : -len(_BITS)].reshape(-1, _N_MOMENTS, _N_MOMENTS) / intensity[:, None, None]
    )
    mean = moments[:, 0]
    covariance = moments - mean[:, :, None] * mean[:, None]
    # A pixel's own extent keeps the plane through a row of pixels from being singular.
    slope = np.linalg.solve(covariance[:, 1:3, 1:3] + np.eye(2) / 12, covariance[:, 1:3, 3:4])
    _, x, y, velocity_kms, dispersion_kms = mean.T
    ra, dec = np.full((2, len(x)), np.nan)
    if header.wcs is not None and len(x):
        place = header.wcs.pixel_to_world(x, y)
        if hasattr(place, "icrs"):
            ra, dec = place.icrs.ra.deg, place.icrs.dec.deg
    pixel = header.pixel_arcsec * u.arcsec if header.pixel_arcsec else u.pix
    scale = flux_scale(header, None, None)
    error = np.sqrt(variance * np.minimum(header.pixels_per_independent_beam, n_pixels))
    codes = (sums[:, -len(_BITS) :] > intensity[:, None] / 2) @ _BITS
    table = Table({"id": np.arange(len(x)), "n_pixels": n_pixels.astype(int), "x": x, "y": y})
    table["ra"], table["dec"] = ra * u.deg, dec * u.deg
    table["velocity"], table["dispersion"] = velocity_kms * u.km / u.s, dispersion_kms * u.km / u.s
    table["gradient"] = np.hypot(*slope[..., 0].T) * u.km / u.s / pixel
    for name, values in ("flux", intensity), ("flux_err", error):
        table[name] = scale.flux * values
        table[name].unit = u.Unit(scale.flux_unit, parse_strict="silent")
    table["class"] = np.array(list(map(class_names, codes)), str)
    return table
