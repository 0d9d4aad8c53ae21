"""Searching one chunk of a catalogue's quasars, in a worker."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linenest.absorbers.infer.solve import Parts, Target, failed, load_kernels
from linenest.absorbers.records import Gathered
from linenest.arrays import Floats
from linenest.constants import C_KMS
from linenest.finder.detect.find import Finder, System
from linenest.finder.detect.sightline import Sightline
from linenest.finder.detect.spans import inside
from linenest.finder.detect.species import IONS, doublet, shift_kms
from linenest.finder.options import SearchOptions
from linenest.finder.records import TABLES, Row, records
from linenest.finder.survey import path
from linenest.finder.survey.completeness import try_mocks
from linenest.finder.survey.quasar import Entry, fit_system
from linenest.io.catalogue import Catalogue
from linenest.io.spectrum import Spectrum
from linenest.runner import TaskArrays
from linenest.runner.job import cause_of_failure

_SYSTEMS_PER_ROW = 100_000  # a fit's random draws are keyed on its quasar's row and its place there


@dataclass(frozen=True, eq=False)
class SearchJob:
    """A task counts `sightline`, `group` and `system` on its own, until the result is written."""

    catalogue: Catalogue
    rows_per_task: int
    options: SearchOptions
    quiet: bool

    def warm_up(self) -> None:
        load_kernels(self.options.of_fits(), quiet=self.quiet)

    def run_task(self, index: int) -> TaskArrays:
        first, chunk = index * self.rows_per_task, _Chunk(self.options)
        for number, row in enumerate(self.catalogue.rows(first, first + self.rows_per_task), first):
            by_id = defaultdict(list)
            for other in map(int, row["rows"].split()):
                (cells,) = self.catalogue.rows(other, other + 1)
                by_id[cells["id"]].append(cells)
            if by_id:
                chunk.add(number, list(by_id.values()), self.catalogue)
        return chunk.arrays()


class _Chunk:
    """The rows that some quasars add to each table."""

    def __init__(self, options: SearchOptions) -> None:
        self._options, self._fit_options = options, options.of_fits()
        self._fits: list[Parts] = []
        self._rows: dict[str, list[Row]] = {name: [] for name in TABLES}
        self._n_groups = 0

    def arrays(self) -> TaskArrays:
        gathered = Gathered()
        for parts in self._fits or [failed(Target(0, "", "", "CIV", 0.0), "", self._fit_options)]:
            gathered.add(parts)
        kept = slice(None if self._fits else 0)  # with no system, the tables have just columns
        fitted = {name: array[kept] for name, array in gathered.arrays().items()}
        return fitted | {name: records(name, rows) for name, rows in self._rows.items()}

    def add(
        self, number: int, rows_by_id: list[list[dict[str, str]]], catalogue: Catalogue
    ) -> None:
        """Search one quasar. If that goes wrong in any way, it alone fails."""
        sizes = [(rows, len(rows)) for rows in (self._fits, *self._rows.values())]
        try:
            self._search(
                number, [Entry.read(rows, catalogue, self._fit_options) for rows in rows_by_id]
            )
        except Exception as error:  # noqa: BLE001
            cause = cause_of_failure(error)
            for rows, size in sizes:
                del rows[size:]
            firsts = (rows[0] for rows in rows_by_id)
            self._search(
                number,
                [Entry(row["id"], row["spectrum"], (), math.nan, False, cause) for row in firsts],
            )

    def _search(self, number: int, entries: list[Entry]) -> None:
        """Search a quasar's arms together, and credit each stretch to its best entry."""
        distinct: dict[str, tuple[int, Spectrum]] = {}
        for owner, entry in enumerate(entries):
            for arm in entry.arms:
                distinct.setdefault(arm.checksum(), (owner, arm))
        arms = [arm for _, arm in distinct.values()]
        z_qso = next((entry.z_qso for entry in entries if entry.arms), 0.0)
        sightline = Sightline.of(arms, z_qso, self._options.ion)
        finder = Finder(
            sightline, self._options.min_odds, self._options.link_kms, self._options.ion
        )
        systems, wrong = finder.systems(), finder.at_wrong_spacings()
        keys = itertools.count(number * _SYSTEMS_PER_ROW)
        shares_kms = path.share_out(
            sightline, [owner for owner, _ in distinct.values()], len(entries)
        )
        groups = self._group(systems)
        for owner, (entry, own_kms) in enumerate(zip(entries, shares_kms, strict=True)):
            for ion in self._options.ion:
                label = {"sightline": len(self._rows["sightlines"]), "id": entry.id, "ion": ion}
                path_z = path.path_z(sightline, doublet(ion), self._options.proximate_kms, own_kms)
                self._add_sightline(label, entry, sightline, path_z)
                for system in _among(systems, ion, own_kms):
                    target = Target(next(keys), entry.id, entry.spectrum, ion, system.z)
                    if parts := fit_system(arms, system, target, z_qso, self._fit_options):
                        self._add_system(label | {"group": groups[system]}, system, parts, z_qso)
                self._rows["false_positives"] += [
                    label | _describe_wrong(pair) for pair in _among(wrong, ion, own_kms)
                ]
                seed = [self._options.seed, number, owner, IONS.index(ion)]
                tried = try_mocks(arms, z_qso, sightline, systems, ion, path_z, self._options, seed)
                self._rows["injections"] += [label | row for row in tried]

    def _group(self, systems: list[System]) -> dict[System, int]:
        """Number the systems so that those of any ions within the linking length share a number."""
        groups, reached_kms = {}, -math.inf
        for system in sorted(systems, key=lambda system: system.low_kms):
            self._n_groups += system.low_kms > reached_kms + self._options.link_kms
            groups[system], reached_kms = self._n_groups, max(reached_kms, system.high_kms)
        return groups

    def _add_sightline(
        self, label: Row, entry: Entry, sightline: Sightline, path_z: Floats
    ) -> None:
        row = label | {"status": "searched" if entry.arms else "failed", "message": entry.failure}
        row |= {"spectrum": entry.spectrum, "z_qso": entry.z_qso, "z_doubtful": entry.is_z_doubtful}
        row |= {"target": entry.target, "fwhm_kms": entry.fwhm_kms}
        if entry.arms:
            pixels = sightline.pixels
            on_path = inside(pixels["position_kms"], doublet(label["ion"]).position_kms(path_z))
            row["snr"] = (
                math.sqrt(np.median(pixels["weight"][on_path])) if on_path.any() else math.nan
            )
            row["bal"], row["checksum"] = (
                bool(sightline.outflows_kms.size),
                entry.arms[0].checksum()[:16],
            )
            row["ra"], row["dec"] = next(
                (arm.sky_deg for arm in entry.arms if arm.sky_deg), (math.nan,) * 2
            )
            if not path_z.size and not entry.failure:
                row["message"] = "no usable pixels lie where this ion is sought"
        self._rows["sightlines"].append(row)
        self._rows["path"] += [label | {"z_min": low, "z_max": high} for low, high in path_z]

    def _add_system(self, label: Row, system: System, parts: Parts, z_qso: float) -> None:
        self._fits.append(parts)
        v_qso = float(shift_kms(parts["absorbers"][0]["z"]) - shift_kms(z_qso))
        self._rows["detections"].append(
            label
            | {"z_qso": z_qso, "v_qso": v_qso, "proximate": v_qso > -self._options.proximate_kms}
            | {"guided": system.is_guided, "ln_odds": system.ln_odds}
            | {"ln_odds_none": system.ln_odds_none}
            | {"snr_strong": system.snr[0], "snr_weak": system.snr[1]}
        )


def _among(systems: list[System], ion: str, own_kms: Floats) -> Iterator[System]:
    for system in systems:
        position_kms = np.array(system.doublet.rest_kms + system.centre_kms)
        if system.doublet.ion == ion and inside(position_kms, own_kms):
            yield system


def _describe_wrong(system: System) -> Row:
    ew_rest = system.area_kms * system.doublet.rest_aa / C_KMS
    return {
        "spacing_kms": system.doublet.spacing_kms,
        "z": system.z,
        "ew_rest": ew_rest,
        "ln_odds": system.ln_odds,
    }
